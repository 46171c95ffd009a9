"""Primitives on single elements, with broadcasting. `apply` and `rule` run on arrays and on terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ..algebra import Algebra, Bounds, Interval, Ints, T, clamp
from ..exact import EXACT
from ..floats import Floats
from ..shapes import Shapes, fixed, free_axes
from .base import Elements, Footprint, Grain, Primitive, aligned, pulled_back


class Elementwise(Primitive):
    lemma_bits = 128
    """The width of the operands for which `lemmas` proves the rule."""

    nonlinear = False

    def apply(self, ops: Algebra[T], *args: T) -> T:
        raise NotImplementedError

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        """By default, for a primitive that never decreases in any argument."""
        return Bounds(self.apply(ops, *(a.lo for a in args)), self.apply(ops, *(a.hi for a in args)))

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        raise NotImplementedError

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        result = self.apply(EXACT, *(aligned(a, len(shapes.result)) for a in args))
        return np.broadcast_to(result, (len(result), *fixed(shapes.result)))

    def bounds(self, shapes: Shapes, grain: Grain, *args: Bounds[Ints]) -> Bounds[Ints]:
        return self.rule(EXACT, *args)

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

    def slopes(self, shapes: Shapes, pull: Floats, leak: float, *args: Ints) -> list[Floats | None]:
        derivatives = self.derivatives(leak, *(aligned(a, len(shapes.result)) for a in args))
        return [pulled_back(pull, slope, arg) for arg, slope in zip(args, derivatives, strict=True)]

    def footprints(self, shapes: Shapes) -> list[Footprint] | None:
        axes = free_axes(shapes.result)
        return [Footprint() for _ in axes] if all(free_axes(a) in ((), axes) for a in shapes.args) else None


def _spanning(ops: Algebra[T], candidates: Sequence[T]) -> Bounds[T]:
    return Bounds(reduce(ops.minimum, candidates), reduce(ops.maximum, candidates))


class Add(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.add(*args)

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return 1, 1


class Subtract(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.subtract(*args)

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        a, b = args
        return Bounds(ops.subtract(a.lo, b.hi), ops.subtract(a.hi, b.lo))

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return 1, -1


class Multiply(Elementwise):
    lemma_bits = 64
    nonlinear = True

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.multiply(*args)

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        a, b = args
        factors = (b.lo,) if b.lo is b.hi else (b.lo, b.hi)
        return _spanning(ops, [ops.multiply(x, y) for x in (a.lo, a.hi) for y in factors])

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return args[1], args[0]


class _Quotient(Elementwise):
    """Grows with its first argument, and for any one value of that is monotone in its second."""

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        a, b = args
        return Bounds(
            ops.minimum(self.apply(ops, a.lo, b.lo), self.apply(ops, a.lo, b.hi)),
            ops.maximum(self.apply(ops, a.hi, b.lo), self.apply(ops, a.hi, b.hi)),
        )


class ShiftRight(_Quotient):
    """Rounds down. A negative amount counts as 0."""

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.shift_right(args[0], ops.maximum(args[1], ops.constant(0)))

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        scale = np.exp2(-np.clip(args[1].astype(float), 0, 120))
        return scale, -np.log(2) * args[0].astype(float) * scale


class Divide(_Quotient):
    """Rounds down. A divisor below 1 counts as 1."""

    lemma_bits = 64
    nonlinear = True

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.divide(args[0], ops.maximum(args[1], ops.constant(1)))

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        divisor = np.maximum(args[1].astype(float), 1)
        return 1 / divisor, -args[0].astype(float) / divisor**2


class Minimum(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.minimum(*args)

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return np.where(args[0] <= args[1], 1, leak), np.where(args[1] < args[0], 1, leak)


class Maximum(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.maximum(*args)

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return np.where(args[0] >= args[1], 1, leak), np.where(args[1] > args[0], 1, leak)


class Absolute(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.maximum(args[0], ops.subtract(ops.constant(0), args[0]))

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        (a,), zero = args, ops.constant(0)
        nearest = ops.maximum(ops.maximum(a.lo, ops.subtract(zero, a.hi)), zero)
        return Bounds(nearest, ops.maximum(a.hi, ops.subtract(zero, a.lo)))

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return (np.sign(args[0]),)


class Less(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.less(*args)

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        a, b = args
        return Bounds(ops.less(a.hi, b.lo), ops.less(a.lo, b.hi))

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        nearness = 1 / (1 + np.abs(args[0].astype(float) - args[1].astype(float)))
        return -nearness, nearness


class Select(Elementwise):
    """The second argument where the first is positive, otherwise the third."""

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.select(ops.less(ops.constant(0), args[0]), *args[1:])

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        condition, a, b = args
        ends = condition.lo, condition.hi
        return Bounds(
            ops.minimum(*(self.apply(ops, end, a.lo, b.lo) for end in ends)),
            ops.maximum(*(self.apply(ops, end, a.hi, b.hi) for end in ends)),
        )

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return args[1].astype(float) - args[2].astype(float), args[0] > 0, args[0] <= 0


class BitAnd(Elementwise):
    lemma_bits = 64

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.bit_and(*args)

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        (a, b), zero = args, ops.constant(0)
        a_signed, b_signed = ops.less(a.lo, zero), ops.less(b.lo, zero)
        # Clearing bits lowers a value, unless it clears the sign.
        hi = ops.minimum(
            ops.select(a_signed, ops.maximum(a.hi, b.hi), a.hi), ops.select(b_signed, ops.maximum(a.hi, b.hi), b.hi)
        )
        return Bounds(ops.select(ops.minimum(a_signed, b_signed), ops.add(a.lo, b.lo), zero), hi)

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return 0.5, 0.5


@dataclass(eq=False)
class Wrap(Elementwise):
    """What a two's-complement or unsigned register keeps."""

    register: Interval

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.wrap(args[0], self.register)

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        (a,) = args
        lo, hi = self.apply(ops, a.lo), self.apply(ops, a.hi)
        if lo is a.lo and hi is a.hi:
            return a
        torn = ops.less(ops.subtract(hi, lo), ops.subtract(a.hi, a.lo))
        least, most = map(ops.constant, self.register)
        return Bounds(ops.select(torn, least, lo), ops.select(torn, most, hi))

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        return (1,)


@dataclass(eq=False)
class Lookup(Elementwise):
    """An index outside the table reads its nearest end."""

    table: Any

    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.lookup(self.table, clamp(ops, args[0], 0, len(self.table) - 1))

    def rule(self, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
        first, last = (clamp(ops, end, 0, len(self.table) - 1) for end in (args[0].lo, args[0].hi))
        return Bounds(self._extreme(ops, ops.minimum, first, last), self._extreme(ops, ops.maximum, first, last))

    def _extreme(self, ops: Algebra[T], pick: Callable[[T, T], T], first: T, last: T) -> T:
        """Covers the entries with two runs whose length is a power of two."""
        runs, length, result = self.table, 1, ops.lookup(self.table, first)
        while 2 * length <= len(self.table):
            runs = _pairwise(pick, runs[:-length], runs[length:])
            length *= 2
            tail = ops.subtract(last, ops.constant(length - 1))
            both = pick(*(ops.lookup(runs, clamp(ops, start, 0, len(runs) - 1)) for start in (first, tail)))
            result = ops.select(ops.less(tail, first), result, both)
        return result

    @cached_property
    def _smoothed_slopes(self) -> Floats:
        places, reach = np.arange(len(self.table)), max(len(self.table) // 64, 1)
        left, right = np.maximum(places - reach, 0), np.minimum(places + reach, places[-1])
        return (self.table[right].astype(float) - self.table[left].astype(float)) / np.maximum(right - left, 1)

    def derivatives(self, leak: float, *args: Ints) -> Sequence[Any]:
        overall = (float(self.table[-1]) - float(self.table[0])) / len(self.table)
        return (self._smoothed_slopes[np.clip(args[0], 0, len(self.table) - 1).astype(np.intp)] + leak * overall,)


def _pairwise(pick: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return pick(a, b) if isinstance(a, np.ndarray) else list(map(pick, a, b))
