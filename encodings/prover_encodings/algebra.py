"""The integer operations that meanings and range rules are written in.

Code written against `Algebra` runs on arrays (`exact.EXACT`) and on bit-vector terms
(`bitvectors.Script`), so the rule that Z3 proves is the rule that ships. No operation wraps.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import msgspec
from numpy.typing import NDArray

T = TypeVar("T")

Ints = NDArray[Any]
"""An array of any integer dtype, or of Python ints where 64 bits are too few."""

Interval = tuple[int, int]
"""An inclusive range of integers."""

StepFunction = Callable[..., Ints]
"""`f(x, *constants)` on arrays, never decreasing in `x`."""


class Bounds(msgspec.Struct, Generic[T], frozen=True, eq=False, weakref=True):
    lo: T
    hi: T


class Algebra(Protocol[T]):
    def constant(self, value: int) -> T: ...
    def add(self, a: T, b: T) -> T: ...
    def subtract(self, a: T, b: T) -> T: ...
    def multiply(self, a: T, b: T) -> T: ...
    def minimum(self, a: T, b: T) -> T: ...
    def maximum(self, a: T, b: T) -> T: ...
    def bit_and(self, a: T, b: T) -> T: ...

    def less(self, a: T, b: T) -> T:
        """1 or 0."""

    def select(self, condition: T, a: T, b: T) -> T:
        """`a` where the condition is not 0, otherwise `b`."""

    def shift_right(self, a: T, amount: T) -> T:
        """Rounds down. The amount is not negative."""

    def divide(self, a: T, divisor: T) -> T:
        """Rounds down. The divisor is positive."""

    def wrap(self, a: T, register: Interval) -> T:
        """The low bits of `a`, read as the signed or unsigned register reads them."""

    def lookup(self, table: Sequence[Any] | Ints, index: T) -> T:
        """The index lies within the table."""

    def steps(self, function: StepFunction, x: T, *constants: T) -> T: ...


def signed(bits: int) -> Interval:
    return -(1 << bits - 1), (1 << bits - 1) - 1


def unsigned(bits: int) -> Interval:
    return 0, (1 << bits) - 1


def signed_bits(*values: int) -> int:
    """The narrowest two's-complement width that holds all the values."""
    return max((~v if v < 0 else v).bit_length() for v in values) + 1


def contains(outer: Interval, inner: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def clamp(ops: Algebra[T], x: T, lo: int, hi: int) -> T:
    return ops.minimum(ops.maximum(x, ops.constant(lo)), ops.constant(hi))


def total(ops: Algebra[T], terms: Sequence[T]) -> T:
    """Adds in a balanced tree, which keeps bit-vector widths small."""
    if len(terms) <= 1:
        return terms[0] if terms else ops.constant(0)
    half = len(terms) // 2
    return ops.add(total(ops, terms[:half]), total(ops, terms[half:]))
