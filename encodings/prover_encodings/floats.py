"""Floats inside an integer program.

A float32 tensor is held as *ordinals*: integers in the same order as the floats. Moving and
comparing floats is then integer work, and quantising is a non-decreasing step function.
NaN has no ordinal; both zeros have ordinal 0.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .algebra import Interval, Ints

Floats = NDArray[np.floating[Any]]
Ties = Literal["even", "away"]
Rounding = Literal["even", "away", "truncate"]

ORDINALS: Interval = (-0x7F800000, 0x7F800000)
"""From minus to plus infinity."""

FINITE_ORDINALS: Interval = (ORDINALS[0] + 1, ORDINALS[1] - 1)

_MANY = 1 << 12  # values for which it pays to look whether any needs clipping


def to_ordinals(values: ArrayLike) -> Ints:
    bits = np.asarray(values, np.float32).view(np.int32)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def from_ordinals(ordinals: Ints) -> Floats:
    size = np.asarray(np.abs(ordinals), np.int32).view(np.float32)
    return np.where(ordinals < 0, -size, size)


def to_bits(values: ArrayLike) -> Ints:
    """Float64 bit patterns, which let a scale travel as a constant stage."""
    return np.asarray(values, np.float64).view(np.int64)


def from_bits(bits: Ints) -> Floats:
    return np.asarray(bits, np.int64).view(np.float64)


def nearest_float(x: Ints, dtype: type[np.floating[Any]]) -> Floats:
    """Rounds once, ties to even, as a C cast from an integer does."""
    if x.dtype != object:
        return x.astype(dtype)

    def rounded(value: int) -> float:
        # Round to odd at 60 bits, so that the cast below is the only rounding that counts.
        dropped = max(abs(value).bit_length() - 60, 0)
        kept = abs(value) >> dropped | bool(abs(value) % (1 << dropped))
        return float(np.array(kept if value >= 0 else -kept, np.int64).astype(dtype)) * 2.0**dropped

    with np.errstate(over="ignore"):
        return np.vectorize(rounded, [np.float64])(x).astype(dtype)


def round_to_integers(values: Floats, rounding: Rounding, limit: Interval) -> Ints:
    """Rounds, and saturates at a limit whose ends a float64 holds exactly."""
    size = max(map(abs, limit))
    if values.size > _MANY and limit[0] <= float(values.min()) and float(values.max()) <= limit[1]:
        clipped = values
    else:
        clipped = np.clip(values.astype(np.float64) if size > 1 << 24 else values, float(limit[0]), float(limit[1]))
    whole = np.rint(clipped) if rounding == "even" else np.trunc(clipped)
    if rounding == "away":
        whole = whole + np.trunc(2 * (clipped - whole))
    if size < 1 << 63:
        return np.asarray(whole).astype(np.int32 if size < 1 << 31 else np.int64)
    return np.vectorize(int, [object])(whole)
