"""The rules of the weighted sum, and of the greatest element in a window."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from prover.analysis.rules.elementwise import product_rule
from prover.analysis.rules.grain import Grain
from prover.analysis.rules.moves import stretched
from prover_encodings.algebra import Algebra, Bounds, Ints, T
from prover_encodings.exact import EXACT, greatest, hull, least, matmul, spread, summed, uniform, union
from prover_encodings.primitives.picks import Largest
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import Shape, Shapes, fixed, is_fixed
from prover_encodings.window import Pattern, Taps

_MOST_PATTERNS = 4096
_CACHED = 1 << 17  # weights that fit a processor's cache as floats


def dot_bounds(dot: Dot, shapes: Shapes, grain: Grain, x: Bounds[Ints], weights: Bounds[Ints]) -> Bounds[Ints]:
    if grain is Grain.ELEMENT and weights.lo is weights.hi and is_fixed(shapes.result):
        full, x = np.broadcast_to(weights.lo, fixed(shapes.args[1])), stretched(x, shapes.args[0])
        return weighted_rule(EXACT, lambda a, w: dot.value(shapes, a[None], w[None])[0], full, x)
    return to_channel_axis(dot.taps, sum_bounds(dot.taps, shapes.args, grain, x, weights), len(shapes.result))


def largest_bounds(largest: Largest, shapes: Shapes, grain: Grain, x: Bounds[Ints]) -> Bounds[Ints]:
    if grain is Grain.ELEMENT:
        x = stretched(x, shapes.args[0])
        return Bounds(largest.value(shapes, x.lo[None])[0], largest.value(shapes, x.hi[None])[0])
    x = per_channel(largest.taps, shapes.args[0], x)
    return to_channel_axis(largest.taps, Bounds(x.lo.max(-1), x.hi.max(-1)), len(shapes.result))


def weighted_rule(ops: Algebra[T], weigh: Callable[[T, T], T], weights: T, x: Bounds[T]) -> Bounds[T]:
    """The range of `weigh(x, weights)`, which is a product or any sum of products."""
    zero = ops.constant(0)
    positive, negative = ops.maximum(weights, zero), ops.minimum(weights, zero)
    return Bounds(
        ops.add(weigh(x.lo, positive), weigh(x.hi, negative)), ops.add(weigh(x.hi, positive), weigh(x.lo, negative))
    )


def per_channel(taps: Taps, shape: Shape, x: Bounds[Ints]) -> Bounds[Ints]:
    """One range for each channel, as (group, channel of the group)."""
    merged = hull(x, [axis for axis in range(-len(shape), 0) if axis != taps.axis])
    channels = (taps.channels(shape),)
    lo, hi = spread(merged.lo.ravel(), channels), spread(merged.hi.ravel(), channels)
    return Bounds(lo.reshape(taps.groups, -1), hi.reshape(taps.groups, -1))


def to_channel_axis(taps: Taps, bounds: Bounds[Ints], rank: int) -> Bounds[Ints]:
    shape = [1] * rank
    shape[taps.axis] = -1
    return Bounds(bounds.lo.reshape(shape), bounds.hi.reshape(shape))


def grouped(taps: Taps, weights: Ints) -> Ints:
    """The weights as (group, output of the group, tap, channel of the group)."""
    return weights.reshape(taps.groups, len(weights) // taps.groups, math.prod(taps.kernel), -1)


def term_bounds(taps: Taps, shape: Shape, x: Bounds[Ints], weights: Bounds[Ints]) -> Bounds[Ints]:
    """The range of every product, laid out as `grouped` weights, from `per_channel` ranges."""
    full = stretched(weights, shape)
    lo = grouped(taps, full.lo)
    factors = Bounds(lo, lo if weights.lo is weights.hi else grouped(taps, full.hi))
    return product_rule(EXACT, Bounds(x.lo[:, None, None], x.hi[:, None, None]), factors)


def holds(x: Bounds[Ints], value: int) -> bool:
    return greatest(x.lo) <= value <= least(x.hi)


def deciding_patterns(taps: Taps, shape: Shape, x: Bounds[Ints], fill: int = 0) -> tuple[Bounds[Ints], list[Pattern]]:
    """The borders and phases at which a sum can be extreme, and the channel ranges to use there.

    If a real tap can do all that padding does, only the fullest patterns matter. If there are too
    many patterns, the ranges are widened to make that so.
    """
    if not holds(x, fill) and taps.pads() and taps.count_patterns(shape) > _MOST_PATTERNS:
        x = union(x, uniform((fill, fill)))
    return x, taps.patterns(shape, maximal=holds(x, fill) or not taps.pads())


@lru_cache(maxsize=1)  # a sum and its running sums ask one after the other
def sum_bounds(
    taps: Taps, shapes: tuple[Shape, ...], grain: Grain, x: Bounds[Ints], weights: Bounds[Ints]
) -> Bounds[Ints]:
    """One range for each output channel."""
    if grain is Grain.TENSOR:
        x = per_channel(taps, shapes[0], union(hull(x), uniform((0, 0))) if taps.pads() else hull(x))
        masks = np.ones((math.prod(taps.kernel), 1), np.int8)
    else:
        x, patterns = deciding_patterns(taps, shapes[0], per_channel(taps, shapes[0], x))
        masks = np.array([pattern.inside for pattern in patterns], np.int8).T
    if weights.lo is weights.hi and weights.lo.shape == shapes[1] and shapes[1][-1] != 1:
        per_tap = _tap_bounds(x, np.ascontiguousarray(grouped(taps, weights.lo)))
    else:
        terms = term_bounds(taps, shapes[1], x, weights)
        per_tap = Bounds(summed(terms.lo, -1), summed(terms.hi, -1))
    return Bounds(matmul(per_tap.lo, masks).min(-1).ravel(), matmul(per_tap.hi, masks).max(-1).ravel())


def _tap_bounds(x: Bounds[Ints], weights: Ints) -> Bounds[Ints]:
    """`weighted_rule` for each tap of `grouped` weights. Both ends of `x` go through each matrix together."""
    rows, both, zero = (
        weights.reshape(len(weights), -1, weights.shape[-1]),
        np.stack([x.lo, x.hi], -1),
        EXACT.constant(0),
    )
    step, pieces = max(_CACHED // rows[:, 0].size, 1), []
    for first in range(0, rows.shape[1], step):
        some = rows[:, first : first + step]
        positive, negative = matmul(EXACT.maximum(some, zero), both), matmul(EXACT.minimum(some, zero), both)
        pieces.append(EXACT.add(positive, negative[..., ::-1]))
    sums = np.concatenate(pieces, 1).reshape(*weights.shape[:-1], 2)
    return Bounds(sums[..., 0], sums[..., 1])
