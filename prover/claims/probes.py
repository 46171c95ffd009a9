"""Builds the stages that a profile's probes describe, from a node's sum."""

import numpy as np

from prover.claims.profile import Operands, Probe
from prover.graph.model import Node
from prover_encodings.operators.accumulation import subsums
from prover_encodings.operators.requantisers import Reduced
from prover_encodings.primitives.subsums import AnyOrder, Family, Groups, Prefixes
from prover_encodings.shapes import fixed, size
from prover_encodings.sites import Mac, Recorder, Role, Site, type_limit
from prover_encodings.stage import Stage, constant, dot, reshape
from prover_encodings.window import Taps


def probe_site(probe: Probe, name: str, node: Node, at: Recorder, mac: Mac) -> Site | None:
    """None where the node's arithmetic has no such intermediate, or it cannot be stated."""
    if probe.kind == "weight-total":
        rows = reshape(abs(mac.weights), (mac.weights.shape[0], -1))
        return Site(name, Role.PROBE, dot(rows, constant(np.ones((1, size(rows.shape[1:])), np.int8)), Taps()), axis=-2)
    if probe.kind == "reduced-product":
        requantiser = getattr(node.operator, "requantiser", None)
        acc = next(site for site in at.sites if site.name == f"{mac.prefix}.acc")
        if not isinstance(requantiser, Reduced):
            return None
        return Site(name, Role.PROBE, requantiser.before_last_halving(acc.stage, mac.taps.axis), axis=mac.taps.axis)
    x, weights, fill = mac.x, mac.weights, 0
    if probe.weights != "centred" and mac.weighted:
        weights = mac.stored_weights + _offset(probe.weights, at.inputs[1].dtype)
    if probe.input != "centred":
        # Padding holds the zero point, which a sum's stages can state only if it is a constant.
        if mac.x_zero.data is None and mac.taps.pads():
            return None
        offset = _offset(probe.input, at.inputs[0].dtype)
        x, fill = mac.stored_x + offset, 0 if mac.x_zero.data is None else int(mac.x_zero.data) + offset
    sums = subsums(x, weights, mac.taps, _family(probe, weights), mac.bias if probe.bias else None, fill)
    return Site(name, Role.PROBE, sums, axis=mac.taps.axis - 1)


def _offset(form: Operands, dtype: str) -> int:
    """What turns a stored value into the form that a kernel multiplies."""
    lo, hi = type_limit(dtype)
    return {"unsigned": -lo, "signed": -(hi + lo + 1) // 2}.get(form, 0)


def _family(probe: Probe, weights: Stage) -> Family:
    if probe.kind == "running":
        return Prefixes(probe.first)
    if probe.kind == "any-order":
        return AnyOrder()
    length = size(weights.shape[1:])
    order = np.arange(length)
    if probe.channel_first:
        order = order.reshape(-1, fixed(weights.shape)[-1]).T.ravel()
    if probe.taps:
        widest = max(map(len, probe.taps))
        groups = np.array([[*group, *[length] * (widest - len(group))] for group in probe.taps], object)
    else:
        firsts = np.flatnonzero(np.arange(length) // min(probe.distance, length) % 2 == 0)
        groups = np.stack([firsts, firsts + min(probe.distance, length)], 1)
    return Groups(np.append(order, -1)[np.minimum(groups, length).astype(np.intp)])
