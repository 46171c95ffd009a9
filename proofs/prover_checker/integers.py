"""Arithmetic on integer arrays that never wraps: in int64 where that suffices, and in Python's ints elsewhere."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Interval = tuple[int, int]

_SMALL = 1 << 12
_NARROW = frozenset(map(np.dtype, ["int8", "uint8", "int16", "uint16", "int32"]))  # int64 holds any product of two


class Bounds(NamedTuple):
    """A range for each element of a tensor. Both arrays have its rank, and length 1 where they do not vary."""

    lo: Array
    hi: Array


def magnitude(a: Array) -> int:
    """At least 1, and at least every absolute value."""
    if a.itemsize == 1 or not a.size:
        return 256
    if a.size == 1:
        return int(abs(a.item())) or 1
    least, most = span(Bounds(a, a))
    return max(most, -least, 1)


def widened(a: Array, most: int) -> Array:
    """`a` in a type that holds magnitudes up to `most`."""
    return a.astype(np.int64 if most < 1 << 62 else object, copy=False)


def array(values: Any) -> Array:
    exact = np.array(values, object)
    return widened(exact, magnitude(exact))


def exactly(operation: np.ufunc, a: Array, b: Array) -> Array:
    if a.dtype in _NARROW and b.dtype in _NARROW:
        return operation(a, b, dtype=np.int64)
    most = magnitude(a) * magnitude(b) if operation is np.multiply else magnitude(a) + magnitude(b)
    return operation(widened(a, most), widened(b, most))


add, subtract, multiply = (partial(exactly, operation) for operation in (np.add, np.subtract, np.multiply))


def clip(a: Array, lo: int, hi: int) -> Array:
    return np.minimum(np.maximum(widened(a, magnitude(a)), lo), hi).astype(np.intp)


def absolute(a: Array) -> Array:
    return np.abs(a).view(np.uint8) if a.itemsize == 1 else np.abs(widened(a, magnitude(a)))  # -128 gives 128


def summable(a: Array) -> Array:
    """`a` in a type that holds any sum along its last axis."""
    return widened(a, magnitude(a) * a.shape[-1])


def matmul(a: Array, b: Array) -> Array:
    """Floats hold every partial sum exactly if it is an integer of at most 53 bits."""
    size_a, size_b = magnitude(a), magnitude(b)
    if size_a * size_b * a.shape[-1] <= 1 << 53:
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
    if size_a < size_b:
        return matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    base = 1 << size_a.bit_length() // 2
    wide = widened(a, size_a)
    return add(multiply(matmul(wide // base, b), array([base])), matmul(wide % base, b))


def span(bounds: Bounds) -> Interval:
    """On a small array, `argmin` is several times as quick as `min`."""
    lo, hi = bounds
    if lo.size >= _SMALL:
        return int(lo.min()), int(hi.max())
    return int(lo.item(lo.argmin())), int(hi.item(hi.argmax()))


def spread(a: Array, shape: tuple[int, ...]) -> Array:
    return a if a.shape == shape else np.broadcast_to(a, shape)  # which is slow to find that it has nothing to do


def uniform(interval: Interval, rank: int) -> Bounds:
    return Bounds(array(interval[0]).reshape((1,) * rank), array(interval[1]).reshape((1,) * rank))


def hull(bounds: Bounds, axes: Iterable[int]) -> Bounds:
    """Merges the ranges along some axes, which keep length 1."""
    over = tuple([axis for axis in axes if bounds.lo.shape[axis] * bounds.hi.shape[axis] > 1])
    return Bounds(bounds.lo.min(over, keepdims=True), bounds.hi.max(over, keepdims=True)) if over else bounds


def within(inner: Bounds, outer: Bounds) -> bool:
    return inner is outer or not (np.count_nonzero(inner.lo < outer.lo) or np.count_nonzero(outer.hi < inner.hi))


def fits(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
