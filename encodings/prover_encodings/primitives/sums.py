"""The weighted sum behind convolutions, matrix products and sum pools.

Its arguments are the input and the weights, laid out as (outputs, *kernel, channels of a group).
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..algebra import Algebra, Ints, T, total
from ..exact import dtype_for, magnitude, matmul
from ..shapes import Shape, Shapes, fixed
from ..window import Taps
from .base import Elements, Footprint, Primitive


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
        if self.is_depthwise(shapes):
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

    def is_depthwise(self, shapes: Shapes) -> bool:
        one_each = (shapes.args[1][0], shapes.args[1][-1]) == (self.taps.groups, 1)
        return one_each and not self.taps.spans(self.taps.spatial(shapes.args[0]))

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        channel, sources = self.taps.sources(shapes.args[0], shapes.result, element)
        (inside,) = np.nonzero(sources >= 0)
        return [sources[inside], channel * len(sources) + inside]

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        return total(ops, list(map(ops.multiply, *operands)))

    def footprints(self, shapes: Shapes) -> list[Footprint]:
        return window_footprints(self.taps, shapes.args[0])


def _summable(x: NDArray[Any], weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Depthwise operands in a type that holds their sums."""
    if x.dtype.kind == "f":
        return x, weights
    dtype = dtype_for((magnitude(x) or 1) * (magnitude(weights) or 1) * weights[0, 0].size)
    return x.astype(dtype, copy=False), weights.astype(dtype)
