"""Exact integer arithmetic on numpy arrays.

Each operation bounds its result from its operands and takes a dtype that holds it: int32, int64
or Python ints. So numpy never wraps.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .algebra import Bounds, Interval, Ints, StepFunction

FLOAT32_EXACT = 1 << 24
FLOAT64_EXACT = 1 << 53
_SHORTEST_FLOAT32_BLOCK = 64
_SMALL = 4096


def dtype_for(magnitude: int) -> Any:
    return np.int32 if magnitude < 1 << 31 else np.int64 if magnitude < 1 << 63 else object


def integers(values: Any) -> Ints:
    """Python ints, nested lists of them or an integer array, as an array that holds them."""
    if type(values) is int:
        return np.array(values, dtype_for(abs(values)))
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "iu" and values.dtype != np.uint64:
        return np.asarray(values)
    if type(values) in (tuple, list) and set(map(type, values)) == {int}:
        return np.array(values, dtype_for(max(max(values), -min(values))))
    array = np.array(values.tolist() if isinstance(values, np.ndarray) else values, dtype=object)
    return array.astype(dtype_for(magnitude(array)))


def magnitude(a: Ints) -> int:
    """An upper bound on the absolute values."""
    if a.itemsize == 1:
        return 128 if a.dtype.kind == "i" else 255
    if a.size <= 1:
        return abs(int(a.item())) if a.size else 0
    return max(greatest(a), -least(a))


def least(a: Ints) -> int:
    """Most arrays are a value for each channel, and on those `argmin` is several times as quick as `min`."""
    return int(a.item(a.argmin()) if a.size < _SMALL else a.min())


def greatest(a: Ints) -> int:
    return int(a.item(a.argmax()) if a.size < _SMALL else a.max())


def _apply(function: np.ufunc, bound: int, a: Ints, b: Ints) -> Ints:
    dtype = dtype_for(bound)
    return np.asarray(function(a, b, dtype=dtype, casting="unsafe"), dtype)


def _no_wider(function: Callable[..., Any], a: Ints, b: Ints) -> Ints:
    """For results that fit the operands' common type."""
    if a.dtype is b.dtype:
        return np.asarray(function(a, b), a.dtype)
    dtype = np.promote_types(a.dtype, b.dtype)
    return np.asarray(function(a.astype(dtype, copy=False), b.astype(dtype, copy=False)), dtype)


@lru_cache(maxsize=1024)
def number(value: int) -> Ints:
    """A few numbers, such as 0 and the 31 of a shift, are most of all constants."""
    array = integers(value)
    array.setflags(write=False)
    return array


def _cuts_bytes_at_zero(a: Ints, b: Ints) -> bool:
    """Splitting weights by sign is most of the work on a large model; so they stay bytes, and it is quick."""
    return a.itemsize == 1 and a.ndim > 0 and b.ndim == 0 and b == 0


class Exact:
    """The `Algebra` of arrays."""

    def constant(self, value: int) -> Ints:
        return number(int(value))

    def add(self, a: Ints, b: Ints) -> Ints:
        return _apply(np.add, magnitude(a) + magnitude(b), a, b)

    def subtract(self, a: Ints, b: Ints) -> Ints:
        return _apply(np.subtract, magnitude(a) + magnitude(b), a, b)

    def multiply(self, a: Ints, b: Ints) -> Ints:
        return _apply(np.multiply, (magnitude(a) or 1) * (magnitude(b) or 1), a, b)

    def minimum(self, a: Ints, b: Ints) -> Ints:
        return a * (a < 0) if _cuts_bytes_at_zero(a, b) else _no_wider(np.minimum, a, b)

    def maximum(self, a: Ints, b: Ints) -> Ints:
        return a * (a > 0) if _cuts_bytes_at_zero(a, b) else _no_wider(np.maximum, a, b)

    def bit_and(self, a: Ints, b: Ints) -> Ints:
        return _no_wider(np.bitwise_and, a, b)

    def less(self, a: Ints, b: Ints) -> Ints:
        return np.asarray(np.less(a, b), np.int8)

    def select(self, condition: Ints, a: Ints, b: Ints) -> Ints:
        return _no_wider(lambda a, b: np.where(condition != 0, a, b), a, b)

    def shift_right(self, a: Ints, amount: Ints) -> Ints:
        # numpy fills with the sign when the amount passes the width.
        return _no_wider(np.right_shift, a, amount)

    def divide(self, a: Ints, divisor: Ints) -> Ints:
        return _no_wider(np.floor_divide, a, divisor)

    def wrap(self, a: Ints, register: Interval) -> Ints:
        lo, hi = register
        if a.size == 0 or (lo <= least(a) and greatest(a) <= hi):
            return a
        low_bits = self.bit_and(self.subtract(a, self.constant(lo)), self.constant(hi - lo))
        return narrow(self.add(low_bits, self.constant(lo)))

    def lookup(self, table: Sequence[Any] | Ints, index: Ints) -> Ints:
        entries = table if isinstance(table, np.ndarray) else integers(table)
        return np.asarray(entries[index.astype(np.intp)], entries.dtype)

    def steps(self, function: StepFunction, x: Ints, *constants: Ints) -> Ints:
        return integers(function(x, *constants))


EXACT = Exact()


def narrow(a: Ints) -> Ints:
    return a.astype(dtype_for(magnitude(a)), copy=False)


def widen(a: Ints, terms: int) -> Ints:
    """`a` in a dtype that holds any sum of that many of its elements."""
    return a.astype(dtype_for(magnitude(a) * max(terms, 1)), copy=False)


def summed(a: Ints, axis: int) -> Ints:
    wide = widen(a, a.shape[axis])
    return np.asarray(wide.sum(axis, dtype=wide.dtype), wide.dtype)


def matmul(a: Ints, b: Ints) -> Ints:
    """`a @ b`. BLAS does it only where every partial sum is an integer that its floats hold."""
    length, size_a, size_b = a.shape[-1], magnitude(a) or 1, magnitude(b) or 1
    term = size_a * size_b
    dtype = dtype_for(term * length)
    block = FLOAT32_EXACT // term
    if block >= min(length, _SHORTEST_FLOAT32_BLOCK) and block > 0:
        left, right = a.astype(np.float32), b.astype(np.float32)
        result = (left[..., :block] @ right[..., :block, :]).astype(dtype)
        for start in range(block, length, block):
            result += (left[..., start : start + block] @ right[..., start : start + block, :]).astype(dtype)
        return result
    if term * length <= FLOAT64_EXACT:
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype)
    # Too wide for floats: split the wider operand into a high and a low half.
    half = max(size_a, size_b).bit_length() // 2
    wide, scale = (a if size_a >= size_b else b), EXACT.constant(1 << half)
    halves = EXACT.shift_right(wide, EXACT.constant(half)), EXACT.bit_and(wide, EXACT.constant((1 << half) - 1))
    high, low = (matmul(part, b) if size_a >= size_b else matmul(a, part) for part in map(narrow, halves))
    return EXACT.add(EXACT.multiply(high, scale), low)


def ends(bounds: Bounds[Ints]) -> Interval:
    """The one range that holds every element."""
    return least(bounds.lo), greatest(bounds.hi)


def hull(bounds: Bounds[Ints], axes: Sequence[int] | None = None) -> Bounds[Ints]:
    """Merges the ranges along some axes, or all, leaving those of size 1."""
    if bounds.lo.ndim == 0:
        return bounds
    over = None if axes is None else tuple(axes)
    if over is not None and all(bounds.lo.shape[axis] == bounds.hi.shape[axis] == 1 for axis in over):
        return bounds
    return Bounds(bounds.lo.min(over, keepdims=True), bounds.hi.max(over, keepdims=True))


def spread(a: Ints, shape: tuple[int, ...]) -> Ints:
    """`np.broadcast_to`, which is slow to find that it has nothing to do."""
    return a if a.shape == shape else np.broadcast_to(a, shape)


def uniform(limit: Interval, rank: int = 0) -> Bounds[Ints]:
    return Bounds(EXACT.constant(limit[0]).reshape((1,) * rank), EXACT.constant(limit[1]).reshape((1,) * rank))


def union(a: Bounds[Ints], b: Bounds[Ints]) -> Bounds[Ints]:
    return Bounds(EXACT.minimum(a.lo, b.lo), EXACT.maximum(a.hi, b.hi))


def intersection(a: Bounds[Ints], b: Bounds[Ints]) -> Bounds[Ints]:
    return Bounds(EXACT.maximum(a.lo, b.lo), EXACT.minimum(a.hi, b.hi))


def thresholds(function: Callable[[Ints], Ints], domain: Interval, levels: Ints) -> Ints:
    """For each level, the least x in the domain at which a non-decreasing function reaches it."""
    dtype = dtype_for(2 * max(map(abs, domain)) + 2)
    below, above = (np.full(levels.shape, end, dtype) for end in (domain[0] - 1, domain[1]))
    for _ in range((domain[1] - domain[0] + 1).bit_length()):
        middle = (below + above + 1) >> 1
        reached = function(middle) >= levels
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return above
