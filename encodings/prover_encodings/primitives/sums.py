"""The weighted sum behind convolutions, matrix products and sum pools.

Its arguments are the input and the weights, laid out as (outputs, *kernel, channels of a group).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..algebra import Algebra, Bounds, Ints, T, total
from ..exact import EXACT, dtype_for, hull, magnitude, matmul, summed, uniform, union
from ..floats import Floats
from ..shapes import Shape, Shapes, fixed, is_fixed
from ..window import Pattern, Taps
from .base import Elements, Footprint, Grain, Primitive, stretched
from .elementwise import Multiply

_MOST_PATTERNS = 4096
_CACHED = 1 << 17  # weights that fit a processor's cache as floats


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
    lo, hi = (np.broadcast_to(end.ravel(), taps.channels(shape)) for end in (merged.lo, merged.hi))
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
    return Multiply().rule(EXACT, Bounds(x.lo[:, None, None], x.hi[:, None, None]), factors)


def holds(x: Bounds[Ints], value: int) -> bool:
    return int(x.lo.max()) <= value <= int(x.hi.min())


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
    if weights.lo is weights.hi and weights.lo.shape == shapes[1]:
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


def window_footprints(taps: Taps, shape: Shape) -> list[Footprint]:
    lengths = taps.channels_last(shape)[:-1]
    footprints = [Footprint()] * (len(lengths) - len(taps.window))
    for s in taps.window:
        if s.transposed:
            reach = -(-max(s.span - 1 - min(s.before, s.after), 0) // s.stride)
            footprints.append(Footprint(Fraction(s.stride), reach))
        else:
            footprints.append(Footprint(Fraction(1, s.stride), max(s.before, s.after, 0)))
    return [footprint for footprint, n in zip(footprints, lengths, strict=True) if n is None]


Product = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]


@dataclass(eq=False)
class Dot(Primitive):
    """Each output is the sum of its taps times its weights. A tap outside the input adds nothing."""

    taps: Taps

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return self.convolve(shapes, args[0], args[1], matmul)

    def convolve(self, shapes: Shapes, x: NDArray[Any], weights: NDArray[Any], product: Product) -> NDArray[Any]:
        """For integers with an exact product, or for floats with numpy's."""
        taps, result = self.taps, fixed(self.taps.channels_last(shapes.result))
        if self._is_depthwise(shapes):
            x, weights = _summable(np.moveaxis(x, taps.axis, -1), weights)
            sums = np.zeros((max(len(x), len(weights)), *result), x.dtype)
            by_tap = weights.reshape(len(weights), *(1,) * (len(result) - 1), taps.groups, -1)
            for tap, writes, reads in taps.slices(fixed(taps.spatial(shapes.args[0]))):
                sums[writes] += x[reads] * by_tap[..., tap]
        else:
            patches = taps.patches(x)
            rows = patches.reshape(len(x), -1, *patches.shape[-2:]).swapaxes(1, 2)
            columns = weights.reshape(len(weights), taps.groups, -1, patches.shape[-1]).swapaxes(2, 3)
            if len(weights) == taps.groups == 1:  # one large product is quicker than a stack of them
                rows = rows.reshape(1, 1, -1, rows.shape[-1])
            sums = product(rows, columns).swapaxes(1, 2).reshape(-1, *result)
        return np.moveaxis(sums, -1, taps.axis)

    def transposed(self, shapes: Shapes, pull: NDArray[Any], weights: NDArray[Any], product: Product) -> NDArray[Any]:
        """The coefficients on the input of the sum of `pull` times the result."""
        taps, shape = self.taps, (len(pull), *fixed(shapes.args[0]))
        pull = np.moveaxis(pull, taps.axis, -1)
        if self._is_depthwise(shapes):
            pull, weights = _summable(pull, weights)
            pulled = np.zeros(fixed(taps.channels_last(shape)), pull.dtype)
            by_tap = weights.reshape(len(weights), *(1,) * (pull.ndim - 2), taps.groups, -1)
            for tap, writes, reads in taps.slices(fixed(taps.spatial(shape))):
                pulled[reads] += pull[writes] * by_tap[..., tap]
            return np.moveaxis(pulled, -1, taps.axis)
        columns = weights.reshape(len(weights), taps.groups, pull.shape[-1] // taps.groups, -1)
        rows = pull.reshape(len(weights), -1, *columns.shape[1:3]).swapaxes(1, 2)
        patches = product(rows, columns).swapaxes(1, 2).reshape(*pull.shape[:-1], taps.groups, -1)
        if patches.dtype.kind != "f":
            patches = patches.astype(dtype_for(magnitude(patches) * math.prod(taps.kernel)), copy=False)
        return taps.scatter(patches, shape)

    def _is_depthwise(self, shapes: Shapes) -> bool:
        one_each = (shapes.args[1][0], shapes.args[1][-1]) == (self.taps.groups, 1)
        return one_each and not self.taps.spans(self.taps.spatial(shapes.args[0]))

    def bounds(self, shapes: Shapes, grain: Grain, *args: Bounds[Ints]) -> Bounds[Ints]:
        x, weights = args
        if grain is Grain.ELEMENT and weights.lo is weights.hi and is_fixed(shapes.result):
            full = np.broadcast_to(weights.lo, fixed(shapes.args[1]))
            return weighted_rule(
                EXACT, lambda a, w: self.value(shapes, a[None], w[None])[0], full, stretched(x, shapes.args[0])
            )
        return to_channel_axis(self.taps, sum_bounds(self.taps, shapes.args, grain, x, weights), len(shapes.result))

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        channel, sources = self.taps.sources(shapes.args[0], shapes.result, element)
        (inside,) = np.nonzero(sources >= 0)
        return [sources[inside], channel * len(sources) + inside]

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        return total(ops, list(map(ops.multiply, *operands)))

    def slopes(self, shapes: Shapes, pull: Floats, leak: float, *args: Ints) -> list[Floats | None]:
        x, weights = args
        on_x = self.transposed(shapes, pull, weights.astype(pull.dtype, copy=False), np.matmul)
        if len(weights) != len(pull):
            return [on_x, None]
        patches = self.taps.patches(x.astype(pull.dtype))
        rows = patches.reshape(len(x), -1, *patches.shape[-2:]).swapaxes(1, 2)
        pulls = np.moveaxis(pull, self.taps.axis, -1).reshape(len(pull), rows.shape[2], self.taps.groups, -1)
        return [on_x, (pulls.transpose(0, 2, 3, 1) @ rows).reshape(weights.shape)]

    def footprints(self, shapes: Shapes) -> list[Footprint]:
        return window_footprints(self.taps, shapes.args[0])


def _summable(x: NDArray[Any], weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Depthwise operands in a type that holds their sums."""
    if x.dtype.kind == "f":
        return x, weights
    dtype = dtype_for((magnitude(x) or 1) * (magnitude(weights) or 1) * weights[0, 0].size)
    return x.astype(dtype, copy=False), weights.astype(dtype)
