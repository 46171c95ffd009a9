"""The changes that can mend one layer.

A search is a generator: it yields a changed layer, and is sent what the bench found of it. So all the layers of a
model are searched side by side, and share each reading of the file.
"""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from prover.editing.layer import Constants, differ
from prover.mend.effect import Movement
from prover.mend.version import Excess
from prover_encodings.algebra import Ints
from prover_encodings.sites import Role, type_limit

Kind = Literal["bias_type", "weight_type", "bias", "symmetric", "factor", "amplify", "rescale", "agree"]
Mask = NDArray[np.bool_]
T = TypeVar("T")

_MOST_TRIES = 6
_RATIOS = 8
_PROBES = 2.0**-16, 2.0**-40
_ADDED_TO = Role.ACC, Role.BIAS


@dataclass(frozen=True, eq=False)
class Tried:
    """A layer, the claims that are still not met, and a way to learn how far some of its channels have moved."""

    layer: Constants
    excesses: Sequence[Excess]
    movements: Callable[[Sequence[int]], list[Movement]]
    output_span: int | None
    factors: NDArray[np.float64] | None
    """What a unit of each channel's sum is worth in steps of the output, if that is known."""
    ratios: Mapping[int, float] = field(default_factory=dict)
    """What some channels have been divided by."""

    @property
    def failing(self) -> Mask:
        return np.any([np.zeros(len(self.layer.weights), bool), *(excess.channels for excess in self.excesses)], 0)


Search = Generator[Constants, Tried | None, T]
"""It is sent None for a layer that the runtime would not take."""


@dataclass(frozen=True, eq=False)
class Mend:
    """A changed layer, and the channels that each kind of change was made to. Others may still be `failing`."""

    layer: Constants
    changes: dict[Kind, list[int]]
    failing: Mask
    steps: int


def mend(start: Tried) -> Search[Mend]:
    """First the changes of type, which lose nothing. Then each channel takes what moves its output least."""
    changes: dict[Kind, list[int]] = {}
    every = list(range(len(start.layer.weights)))
    for kind, retype in _RETYPINGS.items():
        layer = retype(start.layer) if start.excesses else None
        if layer and (tried := (yield layer)) and _claims(tried) < _claims(start):
            start, changes[kind] = tried, every
    best: dict[int, tuple[Movement, Kind, Constants]] = {}
    for kind, search in _SEARCHES.items():
        wanted = [c for c in np.flatnonzero(start.failing).tolist() if c not in best or best[c][0].steps]
        tried = (yield from search(start)) if wanted else None
        if tried:
            _keep_the_best(best, start, tried, kind, wanted)
    layer = start.layer
    for kind in _SEARCHES:
        if channels := [channel for channel, (_, chosen, _) in best.items() if chosen == kind]:
            layer, earlier = _with_rows(layer, best[channels[0]][2], channels), layer
            changes[kind] = _differing(earlier, layer)
    final = (yield layer) if best else start
    if final is None:
        return Mend(start.layer, {}, start.failing, 0)
    changed = sorted({channel for channels in changes.values() for channel in channels})
    steps = max(final.movements(changed)).steps if changed else 0
    return Mend(layer, {kind: channels for kind, channels in changes.items() if channels}, final.failing, steps)


def _differing(old: Constants, new: Constants) -> list[int]:
    pairs = (old.weights, new.weights), (old.bias, new.bias), (old.scales, new.scales)
    masks = [(a != b).reshape(len(a), -1).any(1) for a, b in pairs if a is not None]
    return np.flatnonzero(np.any(masks, 0)).tolist()


def is_about_constants(start: Tried) -> Search[bool]:
    """Whether the claims are met once nothing is left of the weights, the bias and their scale."""
    layer = start.layer
    blank = replace(
        layer,
        weights=np.broadcast_to(layer.zero[:, None], layer.weights.shape).astype(layer.weights.dtype),
        bias=None if layer.bias is None else layer.bias * 0,
    )
    for ratio in (1, *_PROBES) if layer.scales is not None else (1,):
        probe = replace(blank, scales=None if layer.scales is None else _scaled(layer.scales, ratio))
        if (tried := (yield _with_kernels_bias(probe) or probe)) and not tried.excesses:
            return True
    return False


def _claims(tried: Tried) -> tuple[bool, int]:
    """A kernel that cannot run hides all its other claims."""
    return tried.factors is None, len(tried.excesses)


def _keep_the_best(
    best: dict[int, tuple[Movement, Kind, Constants]], start: Tried, tried: Tried, kind: Kind, wanted: list[int]
) -> None:
    fitting = ~tried.failing
    if start.layer.has_one_scale and differ(start.layer.scales, tried.layer.scales):  # all channels change, or none
        every = list(range(len(fitting)))
        movements, is_done = tried.movements(every), len(best) == start.failing.sum()
        if fitting.all() and not (is_done and max(found[0] for found in best.values()) <= max(movements)):
            best.update((channel, (movements[channel], kind, tried.layer)) for channel in every)
        return
    channels = [channel for channel in wanted if fitting[channel]]
    for channel, movement in zip(channels, tried.movements(channels) if channels else [], strict=True):
        if channel not in best or movement < best[channel][0]:
            best[channel] = movement, kind, tried.layer


def _with_rows(layer: Constants, other: Constants, channels: list[int]) -> Constants:
    def mixed(ours: Any, theirs: Any) -> Any:
        if ours is not None:
            ours = ours.copy()
            ours[channels] = theirs[channels]
        return ours

    parts = {name: mixed(getattr(layer, name), getattr(other, name)) for name in ("weights", "bias", "scales")}
    return replace(layer, **parts)


def _with_kernels_bias(layer: Constants) -> Constants | None:
    """A missing bias is all 0."""
    bias = np.zeros(len(layer.weights), np.int64) if layer.bias is None else layer.bias
    if layer.kernel_bias in ("", layer.bias_type) or not _fits(bias, layer.kernel_bias).all():
        return None
    return replace(layer, bias=bias, bias_type=layer.kernel_bias)


def _with_other_sign(layer: Constants) -> Constants | None:
    """Weights and zero point move by 128 together, which gives the layer to other kernels."""
    if not layer.takes_either_sign or layer.weights.itemsize > 1:
        return None
    shift, dtype = (128, np.uint8) if layer.weights.dtype == np.int8 else (-128, np.int8)
    return replace(layer, weights=(layer.weights.astype(np.int16) + shift).astype(dtype), zero=layer.zero + shift)


def _fits(values: Ints, dtype: str) -> Mask:
    lo, hi = type_limit(dtype)
    return np.asarray((values.astype(object) >= lo) & (values.astype(object) <= hi), bool)


def moved_bias(start: Tried) -> Search[Tried | None]:
    """The nearest bias that leaves room for all that the products can add."""
    tried, layer = start, start.layer
    for attempt in range(_MOST_TRIES):
        excesses = [excess for excess in tried.excesses if excess.role in _ADDED_TO and excess.claim.limit]
        if layer.bias is None or not excesses:
            break
        up = np.max([np.maximum(e.claim.limit[0] - e.lo, 0) for e in excesses if e.claim.limit], 0)
        down = np.max([np.maximum(e.hi - e.claim.limit[1], 0) for e in excesses if e.claim.limit], 0)
        # A bias that is stored as a float may not move as finely as it is asked to.
        step = np.where((up > 0) & (down > 0), 0, up - down) * (1 << 3 * attempt)
        bias = np.where(_fits(layer.bias + step, layer.bias_type), layer.bias + step, layer.bias).astype(np.int64)
        if (bias == layer.bias).all() or not (again := (yield replace(layer, bias=bias))):
            break
        if not (tried.failing & ~again.failing).any() and attempt > 2:
            break
        tried, layer = again, again.layer
    return None if tried is start else tried


def symmetric_weights(start: Tried) -> Search[Tried | None]:
    """Two products of -128 and -128 are one too many for an int16."""
    layer = start.layer
    lowest = (layer.weights == -128) & start.failing[:, None]
    if layer.weights.dtype.kind != "i" or not lowest.any():
        return None
    return (yield replace(layer, weights=layer.weights + lowest))


def gentler_factor(start: Tried) -> Search[Tried | None]:
    """Where any sum but 0 saturates the output, a smaller scale does the same."""
    layer, factors, span = start.layer, start.factors, start.output_span
    if layer.scales is None or layer.is_coarse:
        return None
    for ratio in _PROBES:  # a kernel that cannot run has no factors, but may with a much smaller scale
        if factors is None and (probe := (yield replace(layer, scales=_scaled(layer.scales, ratio)))):
            assert probe.factors is not None
            factors, span = probe.factors / ratio, probe.output_span
    if factors is None or not span:
        return None
    sizes = np.abs(factors)
    ratios = np.where(start.failing & (sizes > span + 1), (span + 0.75) / np.maximum(sizes, 1), 1)
    if (ratios == 1).all():
        return None
    return (yield replace(layer, scales=_scaled(layer.scales, ratios.min() if layer.has_one_scale else ratios)))


def amplified(start: Tried) -> Search[Tried | None]:
    """Where a kernel cannot apply so large a scale, small weights can take a power of two from it."""
    layer = start.layer
    if layer.scales is None or start.factors is not None:
        return None
    for times in 2, 4, 8, 16, 32, 64:
        fits = _fits(layer.centred * times + layer.zero[:, None], layer.weights.dtype.name).all(1)
        if layer.bias is not None:
            fits &= _fits(layer.bias.astype(object) * times, layer.bias_type)
        if not (fits.all() if layer.has_one_scale else fits.any()):
            break
        if tried := (yield _divided(layer, np.where(fits, 1 / times, 1), round)):
            return tried
    return None


def rescaled(start: Tried, by_hand: bool = False) -> Search[Tried | None]:
    """Divides weights and bias, and multiplies the scale to match.

    A person who does that `by_hand` is given powers of two, and rounds toward 0.
    """
    layer, tried = start.layer, start
    if layer.scales is None and not by_hand:  # a person can find the scale further on
        return None
    ratios = np.ones(len(layer.weights))
    for attempt in range(_MOST_TRIES):
        needs = np.where(tried.failing, ratios * _overshoot(tried) * (1 + attempt**2 / 256), ratios)
        if (needs == ratios).all() or not np.isfinite(needs).all():
            break
        if by_hand:
            ratios = np.exp2(np.ceil(np.log2(needs)))
        elif layer.has_one_scale:
            ratios = np.full(len(ratios), _best_ratio(layer.centred.ravel(), needs.max(), layer.is_coarse))
        else:
            rows = zip(layer.centred, needs, tried.failing, ratios, strict=True)
            ratios = np.array(
                [_best_ratio(row, need, layer.is_coarse) if fails else old for row, need, fails, old in rows]
            )
        again = yield _divided(layer, ratios, math.trunc if by_hand else round)
        if not again:
            break
        if attempt and again.failing.any() and (_overshoot(again) >= _overshoot(tried))[again.failing].all():
            break
        tried = replace(again, ratios={c: ratio for c, ratio in enumerate(ratios.tolist()) if ratio != 1})
    return None if tried is start else tried


def _overshoot(tried: Tried) -> NDArray[np.float64]:
    """How many times too large each channel's values are. It is 1 where no smaller value would help."""
    most, layer = np.ones(len(tried.layer.weights)), tried.layer
    for excess in tried.excesses:
        for ends, limit in zip((excess.lo, excess.hi), excess.claim.limit or (), strict=False):
            if limit and excess.role is not Role.CONDITION:
                most = np.maximum(most, ends.astype(float) / float(limit) * (1 + 2.0**-40))
    if layer.bias is not None and layer.bias_type:  # which a runtime may work out from a float
        most = np.maximum(most, np.abs(layer.bias.astype(float)) / (type_limit(layer.bias_type)[1] + 1))
    return most


def _best_ratio(weights: Ints, need: float, is_coarse: bool) -> float:
    """Of some ratios from `need` up, the one that rounds the weights least."""
    if need <= 1:
        return 1
    largest = int(np.abs(weights).max())
    ratios = [float(math.ceil(need)), 2.0 ** math.ceil(math.log2(need))]
    if not is_coarse:
        tops = range(math.floor(largest / need), 0, -1)[:_RATIOS]
        ratios += [need * (1 + 2.0**-20), *(largest / top for top in tops)]
    return min(ratios, key=lambda ratio: round(float(np.abs(weights - ratio * np.rint(weights / ratio)).sum()), 6))


def _scaled(scales: NDArray[np.float64], ratios: Any) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        return np.asarray(scales * ratios).astype(np.float32).astype(np.float64)


def _divided(layer: Constants, ratios: NDArray[np.float64], rounding: Callable[[Fraction], int]) -> Constants:
    old = np.ones(len(ratios)) if layer.scales is None else layer.scales
    scales, centred = np.where(ratios == 1, old, _scaled(old, ratios)), layer.centred
    weights, bias = layer.weights.copy(), None if layer.bias is None else layer.bias.copy()
    for channel in np.flatnonzero((ratios != 1) & (old != 0) & np.isfinite(scales)):
        ratio = Fraction(scales[channel]) / Fraction(old[channel])
        values, places = np.unique(centred[channel], return_inverse=True)
        weights[channel] = np.array([rounding(int(value) / ratio) for value in values])[places] + layer.zero[channel]
        if bias is not None:
            bias[channel] = rounding(int(bias[channel]) / ratio)
    return replace(layer, weights=weights, bias=bias, scales=None if layer.scales is None else scales)


_RETYPINGS: dict[Kind, Callable[[Constants], Constants | None]] = {
    "bias_type": _with_kernels_bias,
    "weight_type": _with_other_sign,
}
_SEARCHES: dict[Kind, Callable[[Tried], Search[Tried | None]]] = {
    "bias": moved_bias,
    "symmetric": symmetric_weights,
    "factor": gentler_factor,
    "amplify": amplified,
    "rescale": rescaled,
}
