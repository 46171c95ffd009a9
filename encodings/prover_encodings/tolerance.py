"""Enclosures: what a float computation may give on any device, for one input.

An `Enclosure` stands in for an array in numpy's arithmetic, so an operator's one formula also gives its enclosure.
Each operation widens the real result by its tolerance. A NaN at the ends means that nothing is known.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .algebra import Bounds, Interval, Ints
from .floats import ORDINALS, Floats, from_ordinals, round_to_integers, to_ordinals

STATEMENT = (
    "behind float operators, arithmetic errs by at most 2^-21 of its result, a function such as exp or tanh by 2^-18, "
    "and a sum of n terms by (n + 8) * 2^-24 of their sizes"
)
_ARITHMETIC_ERROR, _FUNCTION_ERROR, _ROUNDING = 2.0**-21, 2.0**-18, 2.0**-24
_LEAST_NORMAL, _GREATEST = (float(getattr(np.finfo(np.float32), end)) for end in ("tiny", "max"))

erf = np.frompyfunc(math.erf, 1, 1)

_EXACT = np.maximum, np.minimum, np.floor, np.ceil, np.rint, np.negative
_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide, np.sqrt
_CURVES = np.tanh, np.log, np.expm1, erf  # near 0, their error is no share of the result, so it is taken of 1


@dataclass(frozen=True, eq=False)
class Enclosure(NDArrayOperatorsMixin):
    lo: Floats
    hi: Floats

    @staticmethod
    def of(values: Any) -> "Enclosure":
        return values if isinstance(values, Enclosure) else Enclosure(*[np.asarray(values, np.float64)] * 2)

    @staticmethod
    def of_ordinals(bounds: Bounds[Ints]) -> "Enclosure":
        """An infinite ordinal stands for a NaN too."""
        return Enclosure(*(from_ordinals(end).astype(np.float64) for end in (bounds.lo, bounds.hi))).widened(0)

    def ordinals(self) -> Bounds[Ints]:
        ends = []
        for side, end in (-1, self.lo), (1, self.hi):
            nearest = end.astype(np.float32)
            outwards = to_ordinals(nearest) + side * (side * nearest < side * end)
            ends.append(np.where(np.isnan(end), side * ORDINALS[1], outwards))
        return Bounds(*ends)

    def rounded(self, limit: Interval) -> Bounds[Ints]:
        """To the nearest integers, saturated. Past an int32 a conversion may give anything."""
        is_wild = ~(self.size < 2.0**31)
        ends = np.where(is_wild, -np.inf, self.lo), np.where(is_wild, np.inf, self.hi)
        return Bounds(*(round_to_integers(end, "even", limit) for end in ends))

    @property
    def size(self) -> Floats:
        return np.maximum(np.abs(self.lo), np.abs(self.hi))

    def widened(self, error: Any) -> "Enclosure":
        """A device may also flush a subnormal to 0, and an overflow may lead to anything."""
        lo, hi = self.lo - error, self.hi + error
        lo, hi = (
            np.where(abs(lo) < _LEAST_NORMAL, np.minimum(lo, 0), lo),
            np.where(abs(hi) < _LEAST_NORMAL, np.maximum(hi, 0), hi),
        )
        is_known = (lo >= -_GREATEST) & (hi <= _GREATEST)
        return Enclosure(np.where(is_known, lo, np.nan), np.where(is_known, hi, np.nan))

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> "Enclosure":
        if method != "__call__" or options:
            return NotImplemented
        a, b = Enclosure.of(inputs[0]), Enclosure.of(inputs[-1])
        if ufunc is np.absolute:
            return Enclosure(np.maximum(np.maximum(a.lo, -a.hi), 0), a.size)
        if ufunc is np.square:
            return abs(a) * abs(a)
        if ufunc is np.reciprocal:
            return 1 / a
        if ufunc is np.power:
            return _power(a, b)
        if ufunc in (np.sin, np.cos):  # neither is steeper than 1, and a large angle loses digits
            return Enclosure.of(ufunc(a.lo)).widened(a.hi - a.lo + _FUNCTION_ERROR * (1 + a.size))
        if ufunc not in (*_EXACT, *_ARITHMETIC, *_CURVES, np.exp):
            return NotImplemented
        real = _at_corners(ufunc, *[a, b][: ufunc.nin])
        if ufunc is np.divide:
            real = real.widened(np.where((b.lo > 0) | (b.hi < 0), 0, np.nan))
        share = 0 if ufunc in _EXACT else _ARITHMETIC_ERROR if ufunc in _ARITHMETIC else _FUNCTION_ERROR
        return real.widened(share * np.maximum(real.size, ufunc in _CURVES))

    def max(self, axes: tuple[int, ...], keepdims: bool) -> "Enclosure":
        return Enclosure(self.lo.max(axes, keepdims=keepdims), self.hi.max(axes, keepdims=keepdims))

    def min(self, axes: tuple[int, ...], keepdims: bool) -> "Enclosure":
        return Enclosure(self.lo.min(axes, keepdims=keepdims), self.hi.min(axes, keepdims=keepdims))

    def sum(self, axes: tuple[int, ...], keepdims: bool) -> "Enclosure":
        return self.blended(lambda x: x.sum(axes, keepdims=keepdims), self._count(axes))

    def mean(self, axes: tuple[int, ...], keepdims: bool) -> "Enclosure":
        return self.sum(axes, keepdims) / self._count(axes)

    def var(self, axes: tuple[int, ...], keepdims: bool) -> "Enclosure":
        """Some kernels subtract the square of the mean from the mean of the squares, which loses more."""
        variance = np.square(self - self.mean(axes, True)).mean(axes, keepdims)
        return variance.widened(3 * _share(self._count(axes)) * np.square(self.size).mean(axes, keepdims=keepdims))

    def _count(self, axes: tuple[int, ...]) -> int:
        return math.prod(self.lo.shape[axis] for axis in axes)

    def blended(self, blend: Callable[[Floats], Floats], terms: int) -> "Enclosure":
        """Through sums of so many terms, with no negative weight."""
        return _summed(Enclosure(blend(self.lo), blend(self.hi)), blend(self.size), terms)


def bilinear(products: Callable[[Floats, Floats], Floats], a: Enclosure, b: Enclosure, terms: int) -> Enclosure:
    """Through sums of so many products, each of an element of `a` and one of `b`."""
    (middle_a, radius_a), (middle_b, radius_b) = (((x.hi + x.lo) / 2, (x.hi - x.lo) / 2) for x in (a, b))
    middle, radius = products(middle_a, middle_b), products(radius_a, b.size) + products(abs(middle_a), radius_b)
    return _summed(Enclosure(middle - radius, middle + radius), products(a.size, b.size), terms)


def _share(terms: int) -> float:
    return (terms + 8) * _ROUNDING


def _summed(real: Enclosure, sizes: Floats, terms: int) -> Enclosure:
    """In any order of adding, so no running sum may overflow, and any term may be flushed."""
    return real.widened(
        np.where(sizes < _GREATEST, _share(terms) * sizes + terms * _LEAST_NORMAL * (sizes > 0), np.nan)
    )


def _at_corners(ufunc: np.ufunc, *args: Enclosure) -> Enclosure:
    """For a function that is monotone in each argument while the other stands still."""
    corners = product(*((arg.lo, arg.hi) for arg in args))
    values = np.array(np.broadcast_arrays(*(ufunc(*corner) for corner in corners)), np.float64)
    return Enclosure(values.min(0), values.max(0))


def _power(base: Enclosure, exponent: Enclosure) -> Enclosure:
    """A whole power is monotone on either side of 0. Any other is known only for a positive base."""
    real, is_whole = _at_corners(np.power, base, exponent), (exponent.lo == exponent.hi) & (exponent.lo % 1 == 0)
    spans_zero = (base.lo <= 0) & (base.hi >= 0)
    is_known = (base.lo > 0) | (is_whole & ~(spans_zero & (exponent.lo <= 0)))
    real = Enclosure(np.where(spans_zero, np.minimum(real.lo, 0), real.lo), real.hi)
    return real.widened(np.where(is_known & ~np.isnan(base.lo + exponent.lo), _FUNCTION_ERROR * real.size, np.nan))
