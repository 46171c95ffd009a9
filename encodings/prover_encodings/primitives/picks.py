"""Primitives that pick one of several elements by value, or by a variable index."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..algebra import Algebra, Bounds, Ints, T, clamp
from ..exact import EXACT, hull, uniform
from ..floats import Floats
from ..shapes import Shapes, fixed
from ..window import Taps
from .base import Elements, Footprint, Grain, Primitive, stretched
from .sums import per_channel, to_channel_axis, window_footprints


class Take(Primitive):
    """`values[..., index]` for a variable index; the other axes broadcast against the index.

    An index outside the last axis reads its nearest end.
    """

    def _places(self, shapes: Shapes, values: Ints, index: Ints) -> tuple[Ints, Elements]:
        runs, length = max(len(values), len(index)), values.shape[-1]
        rows = np.arange(values[0].size // length).reshape(values.shape[1:-1]) * length
        places = rows + np.clip(index, 0, length - 1).astype(np.intp)
        places = np.broadcast_to(places, (runs, *fixed(shapes.result))).reshape(runs, -1)
        return np.broadcast_to(values.reshape(len(values), -1), (runs, values[0].size)), places

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return np.take_along_axis(*self._places(shapes, *args), 1).reshape(-1, *fixed(shapes.result))

    def bounds(self, shapes: Shapes, grain: Grain, *args: Bounds[Ints]) -> Bounds[Ints]:
        rows = hull(args[0], [-1])
        return Bounds(rows.lo[..., 0], rows.hi[..., 0])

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

    def slopes(self, shapes: Shapes, pull: Floats, leak: float, *args: Ints) -> list[Floats | None]:
        rows, places = self._places(shapes, *args)
        pulled = np.zeros(rows.shape, pull.dtype)
        np.add.at(pulled, (np.arange(len(rows))[:, None], places), pull.reshape(len(pull), -1))
        return [pulled.reshape(-1, *args[0].shape[1:]), None]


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

    def bounds(self, shapes: Shapes, grain: Grain, *args: Bounds[Ints]) -> Bounds[Ints]:
        if grain is Grain.ELEMENT:
            x = stretched(args[0], shapes.args[0])
            return Bounds(self.value(shapes, x.lo[None])[0], self.value(shapes, x.hi[None])[0])
        x = per_channel(self.taps, shapes.args[0], args[0])
        return to_channel_axis(self.taps, Bounds(x.lo.max(-1), x.hi.max(-1)), len(shapes.result))

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        _, sources = self.taps.sources(shapes.args[0], shapes.result, element)
        return [sources[sources >= 0]]

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        return reduce(ops.maximum, operands[0])

    def slopes(self, shapes: Shapes, pull: Floats, leak: float, *args: Ints) -> list[Floats | None]:
        patches = self.taps.patches(EXACT.add(args[0], EXACT.constant(0)), int(args[0].min()))
        share = np.where(patches == patches.max(-1, keepdims=True), 1, leak).astype(pull.dtype)
        return [self.taps.scatter(share * np.moveaxis(pull, self.taps.axis, -1)[..., None], args[0].shape)]

    def footprints(self, shapes: Shapes) -> list[Footprint] | None:
        return None if any(s.dilation > 1 for s in self.taps.window) else window_footprints(self.taps, shapes.args[0])


class Peak(Primitive):
    """The greatest element of a whole tensor, whose shape may be free."""

    posable = False

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return args[0].reshape(len(args[0]), -1).max(1)

    def bounds(self, shapes: Shapes, grain: Grain, *args: Bounds[Ints]) -> Bounds[Ints]:
        return uniform((int(args[0].lo.max()), int(args[0].hi.max())))
