"""The value and the range rule of each primitive that works on single elements."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import product

import numpy as np

from .errors import require
from .evidence import Stage
from .integers import (
    Array,
    Bounds,
    absolute,
    add,
    array,
    clip,
    exactly,
    fits,
    magnitude,
    multiply,
    span,
    subtract,
    widened,
)

INFINITY = 0x7F800000  # the greatest *ordinal*: a float32 is held as an integer in the same order
STEPS = "thresholds", "square_root", "ieee"  # these never decrease in their first argument; any others are constants


def to_float(ordinals: Array) -> Array:
    size = np.minimum(absolute(ordinals), np.int64(INFINITY)).astype(np.int32).view(np.float32)
    return np.where(ordinals < 0, -size, size)


def to_ordinal(floats: Array) -> Array:
    size = np.abs(floats.astype(np.float32)).view(np.int32)
    return np.where(floats < 0, -size, size)


def _rounded(value: int, digits: int) -> float:
    """To so many binary digits, ties to even."""
    dropped = max(abs(value).bit_length() - digits, 0)
    return round(Fraction(value, 1 << dropped)) * 2.0**dropped


@np.errstate(all="ignore")
def _ieee(stage: Stage, x: Array, *constants: Array) -> Array:
    source, rounding, operands = stage.params["source"], stage.params["rounding"], list(constants)
    if x.dtype == object and source != "ordinal":  # which numpy would round twice
        x = np.vectorize(_rounded, [np.float64])(x, 24 if source == "float32" else 53)
    value = to_float(x) if source == "ordinal" else x.astype(source)
    for operation in stage.params["operations"]:
        if operation == "narrow":
            value = value.astype(np.float32)
            continue
        operand = operands.pop(0).astype(np.int64).view(np.float64).astype(value.dtype)
        require(np.isfinite(operand).all(), "a float constant is not finite")
        require(operation == "add" or (operand >= 0).all(), "a float scale is negative")
        require(operation != "divide" or (operand > 0).all(), "a float divisor is 0")
        value = {"add": np.add, "multiply": np.multiply, "divide": np.divide}[operation](value, operand)
    require(not np.isnan(value).any(), "a float operation gives NaN")
    if rounding is None:
        return to_ordinal(value)
    lo, hi = stage.params["limit"]
    value = np.clip(value.astype(np.float64), float(lo), float(hi))
    rounded = np.rint(value) if rounding == "even" else np.trunc(value)
    if rounding == "away":
        rounded = rounded + np.sign(value) * (np.abs(value - rounded) >= 0.5)
    return rounded.astype(np.int64) if max(-lo, hi) < 1 << 62 else np.vectorize(int, [object])(rounded)


def _thresholds(stage: Stage, x: Array, row: Array) -> Array:
    none = np.zeros(np.broadcast_shapes(x.shape, row.shape), np.int64)
    if row.size == 1:
        return none + np.searchsorted(np.sort(stage.params["table"][row.item()]), x, "right")
    return sum((column[row.astype(np.intp)] <= x for column in stage.params["table"].T), none)


def _square_root(stage: Stage, a: Array) -> Array:
    return array([math.isqrt(max(n, 0)) for n in a.ravel().tolist()]).reshape(a.shape)


def _wrap(stage: Stage, a: Array) -> Array:
    lo, hi = stage.params["register"]
    if fits(span(Bounds(a, a)), (lo, hi)):
        return a
    wrapped = (a.astype(object) - lo) % (hi - lo + 1) + lo
    return widened(wrapped, magnitude(wrapped))


VALUES: dict[str, Callable[..., Array]] = {
    "add": lambda _, a, b: add(a, b),
    "subtract": lambda _, a, b: subtract(a, b),
    "multiply": lambda _, a, b: multiply(a, b),
    "shift_right": lambda _, a, amount: exactly(np.right_shift, a, clip(amount, 0, magnitude(a).bit_length())),
    "divide": lambda _, a, divisor: exactly(np.floor_divide, a, np.maximum(divisor, 1)),
    "minimum": lambda _, a, b: np.minimum(a, b),
    "maximum": lambda _, a, b: np.maximum(a, b),
    "absolute": lambda _, a: absolute(a),
    "less": lambda _, a, b: (a < b).astype(np.int8),
    "select": lambda _, condition, a, b: np.where(condition > 0, a, b),
    "bit_and": lambda _, a, b: a & b,
    "wrap": _wrap,
    "lookup": lambda stage, index: stage.params["table"][clip(index, 0, len(stage.params["table"]) - 1)],
    "thresholds": _thresholds,
    "square_root": _square_root,
    "ieee": _ieee,
}
"""Each takes the stage, and arrays of at least one axis that broadcast against each other."""


def _corners(stage: Stage, *args: Bounds) -> Bounds:
    """For a primitive that is monotone in each argument while the others stand still."""
    corners = product(*([lo] if lo is hi else [lo, hi] for lo, hi in args))
    values = [VALUES[stage.op](stage, *corner) for corner in corners]
    return Bounds(reduce(np.minimum, values), reduce(np.maximum, values))


def _rising(stage: Stage, a: Bounds, b: Bounds) -> Bounds:
    """For a primitive that never falls when an argument grows."""
    return Bounds(VALUES[stage.op](stage, a.lo, b.lo), VALUES[stage.op](stage, a.hi, b.hi))


def _absolute_rule(stage: Stage, a: Bounds) -> Bounds:
    return Bounds(absolute(np.clip(np.zeros_like(a.lo), a.lo, a.hi)), np.maximum(absolute(a.lo), absolute(a.hi)))


def _bit_and_rule(stage: Stage, a: Bounds, b: Bounds) -> Bounds:
    """An operand that cannot be negative is a ceiling. Of two negative ones, `a & b` is at least `a + b`."""
    hi = np.maximum(a.hi, b.hi)
    hi = np.where(a.lo >= 0, np.minimum(hi, a.hi), hi)
    hi = np.where(b.lo >= 0, np.minimum(hi, b.hi), hi)
    lo = np.where((a.lo < 0) & (b.lo < 0), add(a.lo, b.lo), 0)
    is_point, value = (a.lo == a.hi) & (b.lo == b.hi), a.lo & b.lo
    return Bounds(np.where(is_point, value, lo), np.where(is_point, value, hi))


def _wrap_rule(stage: Stage, a: Bounds) -> Bounds:
    lo, hi = _wrap(stage, a.lo), _wrap(stage, a.hi)
    if lo is a.lo and hi is a.hi:
        return a
    same_turn = subtract(hi, lo) == subtract(a.hi, a.lo)
    least, most = array(stage.params["register"])[:, None]
    return Bounds(np.where(same_turn, lo, least), np.where(same_turn, hi, most))


def _lookup_rule(stage: Stage, index: Bounds) -> Bounds:
    table = stage.params["table"]
    keys = clip(index.lo, 0, len(table) - 1) * len(table) + clip(index.hi, 0, len(table) - 1)
    distinct, which = np.unique(keys, return_inverse=True)
    first, last = np.divmod(distinct, len(table))
    # Every other slice of these edges is one that is wanted.
    edges, padded = np.stack([first, last + 1], 1).ravel(), np.concatenate([table, table[:1]])
    lo, hi = np.minimum.reduceat(padded, edges)[::2], np.maximum.reduceat(padded, edges)[::2]
    return Bounds(lo[which].reshape(keys.shape), hi[which].reshape(keys.shape))


_RULES: dict[str, Callable[..., Bounds]] = {
    **dict.fromkeys(("add", "minimum", "maximum"), _rising),
    "absolute": _absolute_rule,
    "bit_and": _bit_and_rule,
    "wrap": _wrap_rule,
    "lookup": _lookup_rule,
}


def rule(stage: Stage, args: Sequence[Bounds]) -> Bounds:
    """A range that holds the value whenever the arguments are in theirs."""
    raised = []
    rank = max([max(lo.ndim, hi.ndim) for lo, hi in args]) + 1  # one spare axis keeps scalars arrays
    for lo, hi in args:
        low = np.array(lo, ndmin=rank, copy=None)
        raised.append(Bounds(low, low if lo is hi else np.array(hi, ndmin=rank, copy=None)))
    lo, hi = _RULES.get(stage.op, _corners)(stage, *raised)
    return Bounds(lo[0, ...], hi[0, ...])


def staircase(stage: Stage, x: tuple[int, int], constants: Sequence[int], most: int) -> tuple[Array, Bounds]:
    """Halves `x` until the stage is constant on each piece, or there are over `most`: their starts, and its ranges."""
    points = [Bounds(*[array(value)] * 2) for value in constants]
    starts, last = array([x[0]]), array([x[1]])
    while True:
        stops = np.concatenate([subtract(starts, array([1]))[1:], last])
        y = rule(stage, [Bounds(starts, stops), *points])
        flat = y.lo == y.hi
        is_new = np.concatenate([[True], ~(flat[1:] & flat[:-1] & (y.lo[1:] == y.lo[:-1]))])
        if flat.all() or is_new.sum() > most:
            return starts[is_new], Bounds(y.lo[is_new], y.hi[is_new])
        middles = add(starts, stops)[~flat] // 2 + 1
        starts = np.sort(np.concatenate([starts[is_new], middles]))
