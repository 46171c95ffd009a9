"""Primitives that pick elements and compute nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate

import numpy as np

from ..algebra import Algebra, Ints, Range, T, clamp
from ..exact import EXACT, ends, hull, uniform
from ..floats import Floats
from ..shapes import Shapes, filled, fixed, free_axes, is_fixed, size
from ..window import Taps
from .base import Elements, Footprint, Grain, Primitive, compressed, stretched
from .sums import per_channel, to_channel_axis, window_footprints


@dataclass(eq=False)
class Move(Primitive):
    """Rearranges its arguments by a numpy function that never looks at the values.

    `sample` is a length for free axes at which the function shows all that it does; without one,
    any element may go anywhere. `footprint` is its effect along each free axis, if it has one.
    """

    function: Callable[..., Ints]
    sample: int | None = None
    footprint: Footprint | None = None
    _sources: Elements | None = field(default=None, init=False, repr=False)

    def sources(self, shapes: Shapes) -> Elements:
        """For each element, its place among the elements of all the arguments in a row."""
        if self._sources is None:
            starts = accumulate(map(size, shapes.args), initial=0)
            places = (np.arange(size(s)).reshape(fixed(s)) + i for s, i in zip(shapes.args, starts, strict=False))
            self._sources = np.ravel(self.function(*places))
        return self._sources

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        runs = max(map(len, args))
        rows = [np.broadcast_to(a.reshape(len(a), -1), (runs, a[0].size if a.ndim > 1 else 1)) for a in args]
        joined = np.concatenate(rows, 1) if len(rows) > 1 else rows[0]
        return joined.take(self.sources(shapes), 1).reshape(runs, *fixed(shapes.result))

    def bounds(self, shapes: Shapes, grain: Grain, *args: Range[Ints]) -> Range[Ints]:
        limits = {ends(a) for a in args}
        alike = len(limits) == 1 and all(a.lo.size == a.hi.size == 1 for a in args)
        if alike or not (self.sample or all(map(is_fixed, shapes.args))):
            return uniform((min(lo for lo, _ in limits), max(hi for _, hi in limits)), len(shapes.result))
        dtype = np.result_type(*(end for a in args for end in (a.lo, a.hi)))
        samples = [
            stretched(Range(a.lo.astype(dtype), a.hi.astype(dtype)), filled(shape, self.sample or 1))
            for a, shape in zip(args, shapes.args, strict=True)
        ]
        lo, hi = self.function(*(a.lo for a in samples)), self.function(*(a.hi for a in samples))
        moved = hull(Range(np.asarray(lo, dtype), np.asarray(hi, dtype)), free_axes(shapes.result))
        return Range(compressed(moved.lo), compressed(moved.hi))

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        source, reads = int(self.sources(shapes)[element]), []
        for count in map(size, shapes.args):
            reads.append(np.array([source] if 0 <= source < count else [], np.intp))
            source -= count
        return reads

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        return next(source for sources in operands for source in sources)

    def transposed(self, shapes: Shapes, pull: Ints) -> list[Ints]:
        """Adds each element of a batch to the element that it came from."""
        counts = [size(shape) for shape in shapes.args]
        joined = np.zeros(len(pull) * sum(counts), pull.dtype)
        np.add.at(joined, (np.arange(len(pull))[:, None] * sum(counts) + self.sources(shapes)).ravel(), pull.ravel())
        parts = np.split(joined.reshape(len(pull), -1), np.cumsum(counts)[:-1], 1)
        return [part.reshape(len(pull), *fixed(shape)) for part, shape in zip(parts, shapes.args, strict=True)]

    def slopes(self, shapes: Shapes, pull: Floats, leak: float, *args: Ints) -> list[Floats | None]:
        return list(self.transposed(shapes, pull))

    def footprints(self, shapes: Shapes) -> list[Footprint] | None:
        if all(map(is_fixed, shapes.args)):
            return []
        return [self.footprint for _ in free_axes(shapes.result)] if self.footprint else None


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

    def bounds(self, shapes: Shapes, grain: Grain, *args: Range[Ints]) -> Range[Ints]:
        rows = hull(args[0], [-1])
        return Range(rows.lo[..., 0], rows.hi[..., 0])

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

    def bounds(self, shapes: Shapes, grain: Grain, *args: Range[Ints]) -> Range[Ints]:
        if grain is Grain.ELEMENT:
            x = stretched(args[0], shapes.args[0])
            return Range(self.value(shapes, x.lo[None])[0], self.value(shapes, x.hi[None])[0])
        x = per_channel(self.taps, shapes.args[0], args[0])
        return to_channel_axis(self.taps, Range(x.lo.max(-1), x.hi.max(-1)), len(shapes.result))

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
