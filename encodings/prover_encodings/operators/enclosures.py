"""Loose bounds on float results that no two devices share: enough to show that a later conversion is defined.

They are worked out on ordinals, which are nearly logarithms. An infinite result stands for a NaN too, so it bounds
nothing that is computed from it.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ..floats import ORDINALS, Floats, from_ordinals, to_ordinals
from ..stage import Operand, Stage, clamp, less, lookup, maximum, minimum, peak, select, staged

_INFINITY = ORDINALS[1]
_DOUBLING = 1 << 23
_ONE = 127 * _DOUBLING
_BUCKET_BITS = 20
_SLACK = _DOUBLING // 4
"""More than the ordinals of two floats fall short of their logarithms."""


def is_infinite(x: Stage) -> Stage:
    return less(_INFINITY - 1, abs(x))


def enclose(anything: Stage, ends: tuple[Operand, Operand], *operands: Stage) -> Stage:
    """Between the ends, if the operands are finite."""
    wild = reduce(maximum, map(is_infinite, operands))
    lo, hi = (clamp(staged(end), *ORDINALS) for end in ends)
    return clamp(anything, select(wild, -_INFINITY, lo), select(wild, _INFINITY, hi))


def span(x: Stage) -> tuple[Stage, Stage]:
    """The least and the greatest of all the elements."""
    return -peak(-x), peak(x)


def doubled(ends: tuple[Stage, Stage], times: int = 1) -> tuple[Stage, Stage]:
    """Each end moves outwards, if that is away from 0."""
    lo, hi = ends
    return lo + clamp(lo, -1, 0) * (times * _DOUBLING), hi + clamp(hi, 0, 1) * (times * _DOUBLING)


def of_arithmetic(kind: str, a: Stage, b: Stage) -> tuple[Operand, Operand]:
    if kind in ("add", "subtract"):
        b = b if kind == "add" else -b
        return doubled((minimum(a, b), maximum(a, b)))
    if kind == "multiply":
        size = maximum(abs(a) + abs(b) + (_SLACK - _ONE), _DOUBLING)
        return (0 if a is b else clamp(minimum(a, b), -1, 0) * size), size
    size = select(less(abs(b), _DOUBLING), _INFINITY, maximum(abs(a) - abs(b) + (_ONE + _SLACK), _DOUBLING))
    return -size, size


def of_curves(x: Stage, *curves: Callable[[Floats], Floats]) -> tuple[Stage, Stage]:
    """For a result that lies between some curves, none of which turns back within an eighth of a binade."""
    first = -_INFINITY >> _BUCKET_BITS
    starts = np.arange(first, 1 - first) << _BUCKET_BITS
    edges = from_ordinals(np.clip([starts, starts + (1 << _BUCKET_BITS) - 1], *ORDINALS)).astype(float)
    with np.errstate(all="ignore"):
        values = np.concatenate([np.broadcast_to(curve(edges), edges.shape) for curve in curves])
        least, most = (to_ordinals(np.nan_to_num(end)).astype(np.int64) for end in (values.min(0), values.max(0)))
    undefined, margin = ~np.isfinite(values).all(0), 1 << _BUCKET_BITS
    least = np.where(undefined, -_INFINITY, np.where(least >= 0, np.maximum(least - margin, 0), least - margin))
    most = np.where(undefined, _INFINITY, most + margin)
    bucket = (x >> _BUCKET_BITS) - first
    return lookup(least, bucket), lookup(most, bucket)
