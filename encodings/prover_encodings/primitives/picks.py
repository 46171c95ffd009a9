"""Primitives that pick one of several elements by value, or by a variable index."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..algebra import Algebra, Ints, T, clamp
from ..shapes import Shapes, fixed
from ..window import Taps
from .base import Elements, Footprint, Primitive
from .sums import window_footprints


class Take(Primitive):
    """`values[..., index]` for a variable index; the other axes broadcast against the index.

    An index outside the last axis reads its nearest end.
    """

    def places(self, shapes: Shapes, values: Ints, index: Ints) -> tuple[Ints, Elements]:
        runs, length = max(len(values), len(index)), values.shape[-1]
        rows = np.arange(values[0].size // length).reshape(values.shape[1:-1]) * length
        places = rows + np.clip(index, 0, length - 1).astype(np.intp)
        places = np.broadcast_to(places, (runs, *fixed(shapes.result))).reshape(runs, -1)
        return np.broadcast_to(values.reshape(len(values), -1), (runs, values[0].size)), places

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return np.take_along_axis(*self.places(shapes, *args), 1).reshape(-1, *fixed(shapes.result))

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        values, index = map(fixed, shapes.args)
        place = np.unravel_index(element, fixed(shapes.result))
        row, own = (np.ravel_multi_index(place, shape, mode="clip") for shape in (values[:-1], index))
        return [row * values[-1] + np.arange(values[-1]), np.array([own])]

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        values, (index,) = operands
        index, result = clamp(ops, index, 0, len(values) - 1), values[0]
        for place, value in enumerate(values[1:], 1):
            result = ops.select(ops.less(index, ops.constant(place)), result, value)
        return result


@dataclass(eq=False)
class Largest(Primitive):
    """The greatest element that each group's window holds. Padding takes no part."""

    taps: Taps

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        x = np.moveaxis(args[0], self.taps.axis, -1)
        if x.shape[-1] != self.taps.groups:
            x = x.reshape(*x.shape[:-1], self.taps.groups, -1).max(-1)
        result = np.full((len(x), *fixed(self.taps.channels_last(shapes.result))), x.min(), x.dtype)
        for _, writes, reads in self.taps.slices(fixed(self.taps.spatial(shapes.args[0]))):
            result[writes] = np.maximum(result[writes], x[reads])
        return np.moveaxis(result, -1, self.taps.axis)

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        _, sources = self.taps.sources(shapes.args[0], shapes.result, element)
        return [sources[sources >= 0]]

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        return reduce(ops.maximum, operands[0])

    def footprints(self, shapes: Shapes) -> list[Footprint] | None:
        return None if any(s.dilation > 1 for s in self.taps.window) else window_footprints(self.taps, shapes.args[0])


class Peak(Primitive):
    """The greatest element of a whole tensor, whose shape may be free."""

    posable = False

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return args[0].reshape(len(args[0]), -1).max(1)
