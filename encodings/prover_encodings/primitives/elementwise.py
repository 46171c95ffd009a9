"""Primitives on single elements, with broadcasting. `apply` runs on arrays and on terms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..algebra import Algebra, Interval, Ints, T, clamp
from ..exact import EXACT
from ..shapes import Shapes, fixed, free_axes
from .base import Elements, Footprint, Primitive, aligned


class Elementwise(Primitive):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        raise NotImplementedError

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        result = self.apply(EXACT, *(aligned(a, len(shapes.result)) for a in args))
        return np.broadcast_to(result, (len(result), *fixed(shapes.result)))

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        reads = []
        for shape in shapes.args:
            rest, source, stride = element, 0, 1
            for length, own in zip(reversed(fixed(shapes.result)), reversed(fixed(shape)), strict=False):
                rest, position = divmod(rest, length)
                source, stride = source + position % own * stride, stride * own
            reads.append(np.array([source]))
        return reads

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        return self.apply(ops, *(only for (only,) in operands))

    def footprints(self, shapes: Shapes) -> list[Footprint] | None:
        axes = free_axes(shapes.result)
        return [Footprint() for _ in axes] if all(free_axes(a) in ((), axes) for a in shapes.args) else None


class Add(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.add(*args)


class Subtract(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.subtract(*args)


class Multiply(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.multiply(*args)


class ShiftRight(Elementwise):
    """Rounds down. A negative amount counts as 0."""

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.shift_right(args[0], ops.maximum(args[1], ops.constant(0)))


class Divide(Elementwise):
    """Rounds down. A divisor below 1 counts as 1."""

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.divide(args[0], ops.maximum(args[1], ops.constant(1)))


class Minimum(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.minimum(*args)


class Maximum(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.maximum(*args)


class Absolute(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.maximum(args[0], ops.subtract(ops.constant(0), args[0]))


class Less(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.less(*args)


class Select(Elementwise):
    """The second argument where the first is positive, otherwise the third."""

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.select(ops.less(ops.constant(0), args[0]), *args[1:])


class BitAnd(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.bit_and(*args)


@dataclass(eq=False)
class Wrap(Elementwise):
    """What a two's-complement or unsigned register keeps."""

    register: Interval

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.wrap(args[0], self.register)


@dataclass(eq=False)
class Lookup(Elementwise):
    """An index outside the table reads its nearest end."""

    table: Any

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.lookup(self.table, clamp(ops, args[0], 0, len(self.table) - 1))
