"""The tensors that a description computes with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from prover_encodings.errors import InvalidOperator, expect
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

if TYPE_CHECKING:
    from prover.plugins.op import Op

_SHIFTS = 0, 64
_DIVISORS = 1, (1 << 64) - 1


@dataclass(frozen=True)
class Declared:
    """What a file says of an operand or a result. ONNX does not say a result's shape."""

    dtype: str
    shape: tuple[int, ...] | None
    data: NDArray[Any] | None = None
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()


class Value:
    """A tensor of unbounded integers, with numpy's broadcasting and indexing, and Python's arithmetic."""

    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(self, op: Op, number: int, stage: Stage, declared: Declared | None = None) -> None:
        self.op, self.number, self.stage = op, number, stage
        self.dtype = declared.dtype if declared else ""
        self.scales = declared.scales if declared else ()
        self.zero_points = declared.zero_points if declared else ()

    @property
    def shape(self) -> tuple[int, ...]:
        return fixed(self.stage.shape)

    @property
    def size(self) -> int:
        return size(self.shape)

    @property
    def data(self) -> NDArray[Any] | None:
        """A constant's elements, in a type that is wide enough to compute with."""
        data = self.stage.data
        return None if data is None else data.astype(object if data.dtype == object else np.int64)

    def __bool__(self) -> NoReturn:
        raise InvalidOperator("a value depends on the input, so Python cannot branch on it; use op.select")

    def __iter__(self) -> Iterator[Value]:
        expect(self.shape, "a scalar has no axis to go along")
        return (self[place] for place in range(self.shape[0]))

    def __getitem__(self, index: Any) -> Value:
        if not isinstance(index, Value):
            return self._rearranged(self._places[index])
        expect(len(self.shape) == 1, "only a table of one axis takes a variable index")
        self.op.require("index", index, 0, self.size - 1, f"an index must lie within its table of {self.size}")
        return self.op.apply("pick", self, index)

    def reshape(self, *shape: Any) -> Value:
        return self._rearranged(self._places.reshape(*shape))

    def transpose(self, *axes: Any) -> Value:
        return self._rearranged(self._places.transpose(*axes))

    @property
    def _places(self) -> NDArray[np.intp]:
        return np.arange(self.size).reshape(self.shape)

    def _rearranged(self, places: NDArray[np.intp]) -> Value:
        if np.array_equal(places.ravel(), self._places.ravel()):
            return self.op.apply("reshape", self, numbers=places.shape)
        return self.op.apply("pick", self, places)

    def _within(self, name: str, operand: Any, ends: tuple[int, int], rule: str) -> Value:
        """Where an operation means something for only some operands, it is claimed that it gets no other."""
        value = self.op.value(operand)
        if value.data is None:
            return self.op.require(name, value, *ends, rule)
        expect(ends[0] <= value.data.min() and value.data.max() <= ends[1], rule)
        return value

    def _count(self, count: Any) -> Value:
        return self._within("count", count, _SHIFTS, f"a shift's count must lie in {_SHIFTS[0]}..{_SHIFTS[1]}")

    def __add__(self, other: Any) -> Value:
        return self.op.apply("add", self, other)

    def __sub__(self, other: Any) -> Value:
        return self.op.apply("subtract", self, other)

    def __mul__(self, other: Any) -> Value:
        if other is self:  # written so, ranges see that a square is not negative
            return self.op.apply("multiply", *[abs(self)] * 2)
        return self.op.apply("multiply", self, other)

    def __floordiv__(self, other: Any) -> Value:
        return self.op.apply("divide", self, self._within("divisor", other, _DIVISORS, "a divisor must be positive"))

    def __mod__(self, other: Any) -> Value:
        return self.op.minimum(self.op.maximum(self - self // other * other, 0), self.op.value(other) - 1)

    def __lshift__(self, count: Any) -> Value:
        return self.op.apply("shift_left", self, self._count(count))

    def __rshift__(self, count: Any) -> Value:
        return self.op.apply("shift_right", self, self._count(count))

    def __and__(self, other: Any) -> Value:
        return self.op.apply("bit_and", self, other)

    def __or__(self, other: Any) -> Value:
        return self + other - (self & other)

    def __xor__(self, other: Any) -> Value:
        return self + other - (self & other) * 2

    def __neg__(self) -> Value:
        return self.op.apply("subtract", 0, self)

    def __invert__(self) -> Value:
        return self.op.apply("subtract", -1, self)

    def __abs__(self) -> Value:
        return self.op.apply("absolute", self)

    def __lt__(self, other: Any) -> Value:
        return self.op.apply("less", self, other)

    def __gt__(self, other: Any) -> Value:
        return self.op.apply("less", other, self)

    def __le__(self, other: Any) -> Value:
        return 1 - (self > other)

    def __ge__(self, other: Any) -> Value:
        return 1 - (self < other)

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return abs(self - other) < 1

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return abs(self - other) > 0

    def __rsub__(self, other: Any) -> Value:
        return self.op.value(other) - self

    def __rfloordiv__(self, other: Any) -> Value:
        return self.op.value(other) // self

    def __rmod__(self, other: Any) -> Value:
        return self.op.value(other) % self

    def __rlshift__(self, other: Any) -> Value:
        return self.op.value(other) << self

    def __rrshift__(self, other: Any) -> Value:
        return self.op.value(other) >> self

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__
