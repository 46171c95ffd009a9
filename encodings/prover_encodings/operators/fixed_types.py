"""Arithmetic in the fixed-point types of high-level synthesis, which say how they round and how they overflow."""

from typing import Literal

import numpy as np

from ..algebra import Interval
from ..errors import expect
from ..primitives.subsums import Prefixes
from ..shapes import fixed
from ..sites import Mac, Recorder, Role, Site, Sizing, hold
from ..stage import Stage, clamp, constant, dot, gather, less, lookup, maximum, minimum, reshape, select
from ..window import Taps
from .accumulation import subsums
from .base import Operator

Quantisation = Literal["TRN", "TRN_ZERO", "RND", "RND_ZERO", "RND_INF", "RND_MIN_INF", "RND_CONV"]
Overflow = Literal["WRAP", "SAT", "SAT_SYM", "SAT_ZERO"]

_MOST_DROPPED = 1 << 12
_MOST_TAPS = 1 << 12


def rounded(x: Stage, dropped: int, mode: Quantisation) -> Stage:
    """Without its lowest bits."""
    expect(0 <= dropped <= _MOST_DROPPED, f"it must drop 0 to {_MOST_DROPPED} bits")
    if not dropped:
        return x
    step, half = 1 << dropped, 1 << dropped - 1
    if mode == "RND_CONV":
        return x + (half - 1) + ((x >> dropped) & 1) >> dropped
    carry_above_0, carry_below_0 = {
        "TRN": (0, 0),
        "TRN_ZERO": (0, step - 1),
        "RND": (half, half),
        "RND_ZERO": (half - 1, half),
        "RND_INF": (half, half - 1),
        "RND_MIN_INF": (half - 1, half - 1),
    }[mode]
    if carry_above_0 == carry_below_0:
        return x + carry_above_0 >> dropped
    return (maximum(x, 0) + carry_above_0 >> dropped) + (minimum(x, 0) + carry_below_0 >> dropped)


def fitted(x: Stage, limit: Interval, mode: Overflow) -> Stage:
    """What a register with that limit keeps."""
    lo, hi = limit
    if mode == "WRAP":
        expect((hi - lo + 1).bit_count() == 1 and lo in (0, -1 - hi), f"no register wraps at {limit}")
        return hold(x, limit)
    if mode == "SAT_ZERO":
        return select(less(x, lo) + less(hi, x), 0, clamp(x, lo, hi))
    return clamp(x, lo, hi)


class FixedCast(Operator, frozen=True):
    """Rounds off some bits, and then overflows at `limit`. With a `site`, it claims by `rule` that it does not.

    `overflow` is None where the operand's own type shows that it fits.
    """

    name = "fixed_cast"
    opcode = 0xFA

    limit: tuple[int, int]
    dropped: int = 0
    rounding: Quantisation = "TRN"
    overflow: Overflow | None = None
    site: str = ""
    rule: str = ""

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(self.limit[0] <= self.limit[1], f"the limit {self.limit} is empty")
        expect(self.site or self.overflow, "it must claim its limit, or keep to it")
        x = rounded(inputs[0], self.dropped, self.rounding)
        if self.site:
            at.mark(self.site, x, Role.VALUE, self.limit, self.rule)
        return fitted(x, self.limit, self.overflow) if self.overflow else x


class FixedFunction(Operator, frozen=True):
    """Of two operands, with no rounding. A quotient is cut towards 0, and a lookup's second operand is its table."""

    name = "fixed_function"
    opcode = 0xFB
    arity = (2, 2)

    function: Literal["maximum", "minimum", "product", "quotient", "lookup"]

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        a, b = inputs
        if self.function == "lookup":
            expect(b.data is not None and len(b.shape) == 1, "its table must be a list of constants")
            return lookup(b.known, a)
        if self.function == "quotient":
            expect(b.data is not None and (b.data > 0).all(), "its divisor must be a positive constant")
            return maximum(a, 0) // b + (minimum(a, 0) + (b - 1)) // b
        return a * b if self.function == "product" else (maximum if self.function == "maximum" else minimum)(a, b)


class FixedSum(Operator, frozen=True):
    """A sum that starts from its bias, and rounds each product before it adds it.

    Operands: the input as (rows, groups, taps), the weights as (outputs, taps), and a bias for each output.
    With a `saturation`, that is applied to each product and running sum. Otherwise the result is left exact.
    """

    name = "fixed_sum"
    opcode = 0xFC
    arity = (3, 3)

    prefix: Literal["conv", "matmul", "pool", "softmax"]
    sizing: Sizing
    dropped: int = 0
    rounding: Quantisation = "TRN"
    saturation: Literal["SAT", "SAT_SYM", "SAT_ZERO"] | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, weights, bias = inputs
        expect([len(stage.shape) for stage in inputs] == [3, 2, 1], "its operands have the wrong ranks")
        (rows, groups, taps), (outputs, _) = fixed(x.shape), fixed(weights.shape)
        expect(outputs % groups == 0 and (weights.shape[1], *bias.shape) == (taps, outputs), "its operands do not suit")
        at.axis = -1
        self._record_operands(at, reshape(x, (rows, -1)), weights, bias, groups)
        products = reshape(x, (rows, groups, 1, taps)) * reshape(weights, (groups, -1, taps))
        terms = reshape(rounded(products, self.dropped, self.rounding), (rows, outputs, taps))
        row, ones, each = reshape(terms, (rows, -1)), constant(np.ones((outputs, taps), np.int8)), Taps((), -1, outputs)
        limit = self.sizing.budget.limit if self.saturation else None
        at.record(Site(f"{self.prefix}.term", Role.TERM, terms, limit, rule="each product must fit", axis=-2))
        running, rule = subsums(row, ones, each, Prefixes(), bias), "every running sum must fit the accumulator"
        at.record(Site(f"{self.prefix}.partial", Role.PARTIAL, running, limit, rule=rule, axis=-2))
        exact = at.sized(f"{self.prefix}.acc", dot(row, ones, each) + bias, self.sizing)
        return _saturated_sum(terms, bias, self.sizing.budget.limit, self.saturation) if self.saturation else exact

    def _record_operands(self, at: Recorder, x: Stage, weights: Stage, bias: Stage, groups: int) -> None:
        weighted = self.prefix in ("conv", "matmul")
        at.sums.append(Mac(self.prefix, Taps((), -1, groups), x, weights, x, weights, constant(0), bias, weighted))
        if weighted:
            at.mark(f"{self.prefix}.x", x, Role.ACTIVATION)
            at.record(Site(f"{self.prefix}.w", Role.WEIGHT, weights, axis=-2))
            at.mark(f"{self.prefix}.bias", bias, Role.BIAS)


def _saturated_sum(terms: Stage, bias: Stage, limit: Interval, mode: Overflow) -> Stage:
    rows, outputs, taps = fixed(terms.shape)
    expect(taps <= _MOST_TAPS, f"a sum that saturates has at most {_MOST_TAPS} terms")
    terms, total = fitted(terms, limit, mode), fitted(reshape(bias, (-1, 1)), limit, mode)
    for tap in range(taps):
        total = fitted(total + gather(terms, {2: [tap]}), limit, mode)
    return reshape(total, (rows, outputs))
