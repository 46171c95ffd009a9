"""Rearrangements, which never look at the values that they move."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from ..algebra import Algebra, Ints, T
from ..shapes import Shape, Shapes, fixed, free_axes, is_fixed, size
from .base import Elements, Footprint, Primitive

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


class Move(Primitive):
    def rearrange(self, shape: Shape, *args: Ints) -> Ints:
        """`shape` is the result's."""
        raise NotImplementedError

    def sources(self, shapes: Shapes) -> Elements:
        """For each element, its place among the elements of all the arguments in a row."""
        if "_sources" not in vars(self):
            starts = accumulate(map(size, shapes.args), initial=0)
            places = (np.arange(size(s)).reshape(fixed(s)) + i for s, i in zip(shapes.args, starts, strict=False))
            self._sources = np.ravel(self.rearrange(shapes.result, *places))
        return self._sources

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        runs = max(map(len, args))
        rows = [np.broadcast_to(a.reshape(len(a), -1), (runs, a[0].size if a.ndim > 1 else 1)) for a in args]
        joined = np.concatenate(rows, 1) if len(rows) > 1 else rows[0]
        return joined.take(self.sources(shapes), 1).reshape(runs, *fixed(shapes.result))

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        source, reads = int(self.sources(shapes)[element]), []
        for count in map(size, shapes.args):
            reads.append(np.array([source] if 0 <= source < count else [], np.intp))
            source -= count
        return reads

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        return next(source for sources in operands for source in sources)

    def footprints(self, shapes: Shapes) -> list[Footprint] | None:
        return [] if all(map(is_fixed, shapes.args)) else self.free_footprints(shapes)

    def free_footprints(self, shapes: Shapes) -> list[Footprint] | None:
        return None


class Reshape(Move):
    """Row-major, to the stage's own shape."""

    def rearrange(self, shape: Shape, *args: Ints) -> Ints:
        return args[0].reshape(fixed(shape))


@dataclass(eq=False)
class Transpose(Move):
    axes: tuple[int, ...]

    def rearrange(self, shape: Shape, *args: Ints) -> Ints:
        return args[0].transpose(self.axes)


@dataclass(eq=False)
class Slice(Move):
    """For each axis a start, a stop and a step, as in Python; then the axes in `drop` go.

    A free axis is kept whole, or else halved by a step of 2 from 0 or 1.
    """

    ranges: tuple[tuple[int | None, int | None, int], ...]
    drop: tuple[int, ...] = ()

    def rearrange(self, shape: Shape, *args: Ints) -> Ints:
        return args[0][(*(slice(*r) for r in self.ranges), ...)].squeeze(self.drop)

    def free_footprints(self, shapes: Shapes) -> list[Footprint]:
        steps = (step for (_, _, step), n in zip(self.ranges, shapes.args[0], strict=True) if n is None)
        return [Footprint(Fraction(1, step)) for step in steps]


@dataclass(eq=False)
class Pad(Move):
    """The modes are numpy's. The second argument is the scalar that "constant" fills with."""

    widths: tuple[tuple[int, int], ...]
    mode: PadMode = "constant"

    def rearrange(self, shape: Shape, *args: Ints) -> Ints:
        options: dict[str, Any] = {"constant_values": args[1]} if self.mode == "constant" else {}
        return np.pad(args[0], self.widths, self.mode, **options)


@dataclass(eq=False)
class Concatenate(Move):
    axis: int

    def rearrange(self, shape: Shape, *args: Ints) -> Ints:
        return np.concatenate(args, self.axis)

    def free_footprints(self, shapes: Shapes) -> list[Footprint] | None:
        return None if shapes.result[self.axis] is None else [Footprint() for _ in free_axes(shapes.result)]


@dataclass(eq=False)
class Gather(Move):
    """Along each axis, the elements at some places; or all, where that is None."""

    places: tuple[Elements | None, ...]

    def rearrange(self, shape: Shape, *args: Ints) -> Ints:
        lists = [np.arange(n) if p is None else p for p, n in zip(self.places, args[0].shape, strict=True)]
        return args[0][(*np.ix_(*lists), ...)]


@dataclass(eq=False)
class PixelShuffle(Move):
    """`y[c, h*r + i, w*r + j] = x[(c*r + i)*r + j, h, w]`. Reshapes could not say so of a free height and width."""

    factor: int

    def rearrange(self, shape: Shape, *args: Ints) -> Ints:
        (_, height, width), r = args[0].shape, self.factor
        return args[0].reshape(-1, r, r, height, width).transpose(0, 3, 1, 4, 2).reshape(-1, height * r, width * r)

    def free_footprints(self, shapes: Shapes) -> list[Footprint]:
        return [Footprint(Fraction(self.factor)) for _ in free_axes(shapes.result)]
