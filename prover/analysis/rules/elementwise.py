"""The rules of the primitives on single elements. They run on arrays, and on terms for their lemmas."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np

from prover_encodings.algebra import Algebra, Bounds, T, clamp
from prover_encodings.primitives import elementwise as each


def rule(primitive: each.Elementwise, ops: Algebra[T], *args: Bounds[T]) -> Bounds[T]:
    at, a, b = partial(primitive.apply, ops), args[0], args[-1]
    match primitive:
        case each.Add() | each.Minimum() | each.Maximum():
            return Bounds(at(a.lo, b.lo), at(a.hi, b.hi))
        case each.Subtract():
            return Bounds(at(a.lo, b.hi), at(a.hi, b.lo))
        case each.Less():
            return Bounds(at(a.hi, b.lo), at(a.lo, b.hi))
        case each.Multiply():
            return product_rule(ops, a, b)
        case each.ShiftRight() | each.Divide() if b.lo is not b.hi:  # for any one `a`, these are monotone in `b`
            return Bounds(ops.minimum(at(a.lo, b.lo), at(a.lo, b.hi)), ops.maximum(at(a.hi, b.lo), at(a.hi, b.hi)))
        case each.Select():
            lo = ops.minimum(at(a.lo, args[1].lo, b.lo), at(a.hi, args[1].lo, b.lo))
            return Bounds(lo, ops.maximum(at(a.lo, args[1].hi, b.hi), at(a.hi, args[1].hi, b.hi)))
        case each.Absolute():
            return _absolute_rule(ops, a)
        case each.BitAnd():
            return _bit_and_rule(ops, a, b)
        case each.Wrap():
            return _wrap_rule(primitive, ops, a)
        case each.Lookup():
            first, last = (clamp(ops, end, 0, len(primitive.table) - 1) for end in (a.lo, a.hi))
            return Bounds(*(_extreme(primitive.table, ops, pick, first, last) for pick in (ops.minimum, ops.maximum)))
    # The others never decrease in any argument that varies.
    return Bounds(at(*(arg.lo for arg in args)), at(*(arg.hi for arg in args)))


def product_rule(ops: Algebra[T], a: Bounds[T], b: Bounds[T]) -> Bounds[T]:
    factors = (b.lo,) if b.lo is b.hi else (b.lo, b.hi)
    corners = [ops.multiply(x, y) for x in (a.lo, a.hi) for y in factors]
    return Bounds(reduce(ops.minimum, corners), reduce(ops.maximum, corners))


def _absolute_rule(ops: Algebra[T], a: Bounds[T]) -> Bounds[T]:
    zero = ops.constant(0)
    nearest = ops.maximum(ops.maximum(a.lo, ops.subtract(zero, a.hi)), zero)
    return Bounds(nearest, ops.maximum(a.hi, ops.subtract(zero, a.lo)))


def _bit_and_rule(ops: Algebra[T], a: Bounds[T], b: Bounds[T]) -> Bounds[T]:
    zero = ops.constant(0)
    a_signed, b_signed = ops.less(a.lo, zero), ops.less(b.lo, zero)
    # Clearing bits lowers a value, unless it clears the sign.
    hi = ops.minimum(
        ops.select(a_signed, ops.maximum(a.hi, b.hi), a.hi), ops.select(b_signed, ops.maximum(a.hi, b.hi), b.hi)
    )
    return Bounds(ops.select(ops.minimum(a_signed, b_signed), ops.add(a.lo, b.lo), zero), hi)


def _wrap_rule(wrap: each.Wrap, ops: Algebra[T], a: Bounds[T]) -> Bounds[T]:
    lo, hi = wrap.apply(ops, a.lo), wrap.apply(ops, a.hi)
    if lo is a.lo and hi is a.hi:
        return a
    torn = ops.less(ops.subtract(hi, lo), ops.subtract(a.hi, a.lo))
    least, most = map(ops.constant, wrap.register)
    return Bounds(ops.select(torn, least, lo), ops.select(torn, most, hi))


def _extreme(table: Any, ops: Algebra[T], pick: Callable[[T, T], T], first: T, last: T) -> T:
    """Covers the entries with two runs whose length is a power of two, as a sparse table does."""
    runs = [table]
    for level in range(len(table).bit_length() - 1):
        runs.append(_pairwise(pick, runs[-1][: -(1 << level)], runs[-1][1 << level :]))
    sparse = np.concatenate(runs) if isinstance(table, np.ndarray) else list(chain(*runs))
    # For each distance from the first entry to the last: the level that covers it, and where that starts.
    levels = np.frexp(np.arange(len(table)) + 1)[1] - 1
    starts = np.cumsum([0, *map(len, runs)])[levels]
    distance = ops.subtract(last, first)
    head = ops.add(ops.lookup(starts, distance), first)
    tail = ops.add(ops.lookup(starts + 1 - (1 << levels), distance), last)
    return pick(ops.lookup(sparse, head), ops.lookup(sparse, tail))


def _pairwise(pick: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return pick(a, b) if isinstance(a, np.ndarray) else list(map(pick, a, b))
