"""A ramp: a rising line with some error, between two clamps. Linear bounds see a requantisation so."""

from dataclasses import dataclass
from typing import Generic

from .algebra import Algebra, Bounds, T


@dataclass(frozen=True, eq=False)
class Ramp(Generic[T]):
    """Says that `y = clamp(slope * x + e, limit.lo, limit.hi)` for some `e` in `error`."""

    slope: T
    error: Bounds[T]
    limit: Bounds[T]


def mirrored(ops: Algebra[T], ramp: Ramp[T]) -> Ramp[T]:
    """The ramp from `-x` to `-y`, whose ceilings are this one's floors."""
    return Ramp(ramp.slope, negated(ops, ramp.error), negated(ops, ramp.limit))


def negated(ops: Algebra[T], x: Bounds[T]) -> Bounds[T]:
    return Bounds(ops.subtract(ops.constant(0), x.hi), ops.subtract(ops.constant(0), x.lo))


def height(ops: Algebra[T], line: T, limit: Bounds[T]) -> T:
    return ops.minimum(ops.maximum(line, limit.lo), limit.hi)


def offset_after(ops: Algebra[T], slope: T, top: T, pivot: T) -> T:
    """A `t` with `y <= slope * x + t` from the pivot on, where `y <= top`."""
    return ops.subtract(top, ops.multiply(pivot, slope))


def offset_before(ops: Algebra[T], rest: T, error: T, pivot: T) -> T:
    """A `t` with `(slope + rest) * x + error <= slope * x + t` up to the pivot."""
    return ops.add(ops.multiply(pivot, rest), error)


def ceiling(ops: Algebra[T], ramp: Ramp[T], x: Bounds[T], slope: T, pivot: T) -> T:
    """A `t` with `y <= slope * x + t` all over `x`, for a slope from 0 up to the ramp's own.

    Any pivot is sound; the upper knee is the best. Before it, `y` is under the lower clamp or
    under the ramp's line.
    """
    top = height(ops, ops.add(ops.multiply(x.hi, ramp.slope), ramp.error.hi), ramp.limit)
    before = ops.maximum(
        offset_after(ops, slope, ramp.limit.lo, x.lo),
        offset_before(ops, ops.subtract(ramp.slope, slope), ramp.error.hi, pivot),
    )
    return ops.minimum(ops.maximum(before, offset_after(ops, slope, top, pivot)), offset_after(ops, slope, top, x.lo))
