"""Builds the stages that a profile's probes describe."""

import numpy as np

from prover.claims.layer import ClaimedNode, Lacking
from prover.claims.profile import Operands, Probe
from prover_encodings.operators.accumulation import subsums
from prover_encodings.operators.inner_registers import grouped_taps
from prover_encodings.operators.narrowing import sum_at_last_pixel
from prover_encodings.operators.requantisers import Reduced
from prover_encodings.operators.softmax import normalised_sum
from prover_encodings.primitives.subsums import AnyOrder, Family, Groups, Prefixes
from prover_encodings.shapes import fixed, size
from prover_encodings.sites import Mac, Role, Site, type_limit
from prover_encodings.stage import Stage, along, constant, dot, reshape
from prover_encodings.window import Taps

_AFTER_THE_SUM = ("reduced-product", "shifted-sum", "normalised-sum")


def add_probe(layer: ClaimedNode, name: str, probe: Probe, mac: Mac | None) -> None:
    """Adds nothing where the node's arithmetic has no such intermediate, or it cannot be stated."""
    try:
        stage, axis = _of_sum(layer, probe, mac) if mac else (constant([layer.value(probe.formula)]), None)
    except Lacking:
        return
    # A later failure in the node must not hide this one.
    names = [site.name for site in layer.at.sites]
    place = len(names) if probe.kind in _AFTER_THE_SUM else names.index(f"{mac.prefix}.partial") if mac else 0
    layer.at.sites.insert(place, Site(name, Role.PROBE, stage, axis=axis))


def _of_sum(layer: ClaimedNode, probe: Probe, mac: Mac) -> tuple[Stage, int | None]:
    """The stage, and its channel axis."""
    acc, axis = next(site.stage for site in layer.at.sites if site.name == f"{mac.prefix}.acc"), mac.taps.axis
    match probe.kind:
        case "weight-total":
            rows = reshape(abs(mac.weights), (mac.weights.shape[0], -1))
            return dot(rows, constant(np.ones((1, size(rows.shape[1:])), np.int8)), Taps()), -2
        case "reduced-product":
            if not isinstance(layer.requantiser, Reduced):
                raise Lacking
            return layer.requantiser.before_last_halving(acc, axis), axis
        case "shifted-sum":
            return acc << along([max(exponent, 0) for exponent in layer.exponents], axis, acc.shape), axis
        case "normalised-sum":
            return normalised_sum(acc), None
        case "last-pixel":
            layer.undecided_unless_fixed()
            return sum_at_last_pixel(mac), axis
    return _inside(layer, probe, mac), axis - 1


def _inside(layer: ClaimedNode, probe: Probe, mac: Mac) -> Stage:
    x, weights, fill = mac.x, mac.weights, 0
    if probe.weights != "centred" and mac.weighted:
        weights = mac.stored_weights + _offset(probe.weights, layer.at.inputs[1].dtype)
    if probe.input != "centred":
        # Padding holds the zero point, which a sum's stages can state only if it is a constant.
        if mac.x_zero.data is None and mac.taps.pads():
            raise Lacking
        offset = _offset(probe.input, layer.at.inputs[0].dtype)
        x, fill = mac.stored_x + offset, 0 if mac.x_zero.data is None else int(mac.x_zero.data) + offset
    return subsums(x, weights, mac.taps, _family(probe, weights), mac.bias if probe.bias else None, fill)


def _offset(form: Operands, dtype: str) -> int:
    """What turns a stored value into the form that a kernel multiplies."""
    lo, hi = type_limit(dtype)
    return {"unsigned": -lo, "signed": -(hi + lo + 1) // 2}.get(form, 0)


def _family(probe: Probe, weights: Stage) -> Family:
    if probe.kind == "running":
        return Prefixes(probe.first)
    if probe.kind == "any-order":
        return AnyOrder()
    return Groups(grouped_taps(fixed(weights.shape), probe.distance, probe.taps, probe.channel_first, probe.restart))
