"""Works out how far a layer's output can move when its constants change. It guides the search for a mend, and the
checker has the last word.

A requantisation is a line, an error and a clamp. Two layers' lines differ by a linear function of the input, whose
range follows from the input's. All of it is worked out in exact fractions, with no register that could wrap.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from types import NoneType

import numpy as np

from prover_encodings.algebra import Bounds, Interval, Ints
from prover_encodings.operators.requantisers import (
    Double,
    Either,
    Float32,
    Float64,
    Reduced,
    Requantiser,
    Shift,
    Short,
    Single,
)

_HALF = Fraction(1, 2)


@dataclass(frozen=True)
class Line:
    """The output is `clamp(slope * sum + offset + e)`, an integer, for some `e` no larger than `error`."""

    slope: Fraction
    offset: Fraction
    error: Fraction
    clamp: Interval | None

    @staticmethod
    def of(requantiser: Requantiser | None, channel: int) -> "Line":
        def own(values: tuple[float, ...]) -> Fraction:
            return Fraction(values[channel % len(values)])

        if requantiser is None:
            return Line(Fraction(1), Fraction(0), Fraction(0), None)
        offset, error, clamp = Fraction(requantiser.zero_point), _HALF, requantiser.clamp
        match requantiser:
            case Shift():
                unit = _HALF ** int(own(requantiser.shift))
                slope, error = own(requantiser.multiplier) * unit, (1 - unit) / 2
                offset += own(requantiser.offset) * unit - error
            case Double():
                exponent = int(own(requantiser.exponent))
                slope = own(requantiser.multiplier) * _HALF ** (31 - exponent)
                error += _HALF ** (1 - exponent) if exponent < 0 else 0  # it rounds twice
                error *= 2 ** max(exponent, 0) if requantiser.coarse else 1
            case Single():
                slope = own(requantiser.multiplier) * _HALF ** (31 - int(own(requantiser.exponent)))
            case Short():
                share = own(requantiser.multiplier) * _HALF**15
                slope = share * _HALF ** -int(own(requantiser.exponent))
                error += share / 2  # it rounds twice
            case Either():
                usual, *others = (Line.of(each, channel) for each in (requantiser.usual, *requantiser.others))
                slope, reach = usual.slope, _reach(clamp, offset) + 1
                apart = (other.error + abs(other.slope / slope - 1) * reach for other in others if slope)
                error = max([usual.error, *apart])
            case Reduced():
                slope = own(requantiser.short) * _HALF ** (15 - int(own(requantiser.exponent)))
            case Float32():
                slope = Fraction(float(np.float32(own(requantiser.factor))))
                error += _reach(clamp, offset) * _HALF**22  # the sum and the product are each rounded to a float
            case Float64():
                slope = own(requantiser.factor)
                error += _reach(clamp, offset) * _HALF**51
        if (
            clamp and slope.denominator == 1 and error < 1 and not isinstance(requantiser, Shift | Either)
        ):  # there is nothing to round
            error = Fraction(0)
        return Line(slope, offset, error, clamp)

    def outputs(self, sums: Interval) -> Interval:
        least, most = sorted(self.slope * end + self.offset for end in sums)
        lo, hi = math.ceil(least - self.error), math.floor(most + self.error)
        return (lo, hi) if self.clamp is None else (_clamped(lo, self.clamp), _clamped(hi, self.clamp))


def _reach(clamp: Interval | None, offset: Fraction) -> Fraction:
    """A product that is larger than this is clamped, however it was rounded."""
    return max(abs(end - offset) for end in clamp or (1 << 62,)) + 2


def _clamped(value: int, clamp: Interval) -> int:
    return min(max(value, clamp[0]), clamp[1])


@dataclass(frozen=True, eq=False)
class Channel:
    """`sum(weights * x) + bias`, and then the line. Two with the same `rounding` and line compute the same."""

    weights: Ints
    bias: int
    line: Line
    rounding: type

    def rescaled(self, ratio: Fraction) -> "Channel":
        line = replace(self.line, slope=self.line.slope * ratio, error=max(self.line.error, _HALF))
        return self if ratio == 1 else replace(self, line=line)


@dataclass(frozen=True, order=True)
class Movement:
    """No output moves by more than `steps`. Before rounding it moves by at most `drift`, which breaks ties."""

    steps: int = 0
    drift: Fraction = Fraction(0)


@dataclass(frozen=True, eq=False)
class Sums:
    """A layer, with its centred weights as (output channel, tap). `ratio` is what else a channel is scaled by."""

    weights: Ints
    bias: Ints
    requantiser: Requantiser | None
    ratio: Callable[[int], Fraction] = lambda _: Fraction(1)

    def channel(self, channel: int) -> Channel:
        line, rounding = Line.of(self.requantiser, channel), type(self.requantiser)
        return Channel(self.weights[channel], int(self.bias[channel]), line, rounding).rescaled(self.ratio(channel))


@dataclass(frozen=True, eq=False)
class Effect:
    """A layer before and after a change, on the same input. `x` has the range of each tap, as (group, tap)."""

    old: Sums
    new: Sums
    x: Bounds[Ints]

    def taps(self, channel: int) -> Bounds[Ints]:
        group = channel * len(self.x.lo) // len(self.new.bias)
        return Bounds(self.x.lo[group], self.x.hi[group])

    def movement(self, channel: int) -> Movement:
        return _movement(self.old.channel(channel), self.new.channel(channel), self.taps(channel))

    def is_none(self, channel: int) -> bool:
        """Whether the channel has the very constants that it had."""
        return _are_same(self.old.channel(channel), self.new.channel(channel))


def _has_same_sum(old: Channel, new: Channel) -> bool:
    return old.bias == new.bias and np.array_equal(old.weights, new.weights)


def _are_same(old: Channel, new: Channel) -> bool:
    return _has_same_sum(old, new) and (old.line, old.rounding) == (new.line, new.rounding)


def _span(weights: Ints, bias: int, x: Bounds[Ints]) -> Interval:
    at_lo, at_hi = (weights.astype(object) * end.astype(object) for end in (x.lo, x.hi))
    return int(np.minimum(at_lo, at_hi).sum()) + bias, int(np.maximum(at_lo, at_hi).sum()) + bias


def _apart(a: Interval, b: Interval) -> int:
    return max(a[1] - b[0], b[1] - a[0])


def _movement(old: Channel, new: Channel, x: Bounds[Ints]) -> Movement:
    """For the same input, whose taps lie in `x`."""
    has_same_sum = _has_same_sum(old, new)
    if _are_same(old, new):
        return Movement()
    if old.rounding is NoneType and old.line != new.line:  # floats scale these sums, and round in their own way
        return Movement(math.floor(drift := _drift(old, new, x)) + 1, drift)
    lo, hi = sums = _span(new.weights, new.bias, x)
    if has_same_sum:  # so a line that saturates on both sides of 0 may be as steep as it likes
        pieces = [
            piece for piece in ((lo, min(hi, -1)), (max(lo, 0), min(hi, 0)), (max(lo, 1), hi)) if piece[0] <= piece[1]
        ]
        steps = max(_apart(old.line.outputs(piece), new.line.outputs(piece)) for piece in pieces)
    else:
        steps = _apart(old.line.outputs(_span(old.weights, old.bias, x)), new.line.outputs(sums))
    if steps == 0 or old.line.clamp != new.line.clamp:
        return Movement(steps, Fraction(steps))
    drift = _drift(old, new, x)
    if has_same_sum and (nearer := _drift_within_clamp(old.line, new.line)) is not None:
        drift = min(drift, nearer)
    return Movement(min(steps, math.floor(drift + old.line.error + new.line.error)), drift)


def _drift(old: Channel, new: Channel, x: Bounds[Ints]) -> Fraction:
    """The most that the two lines lie apart."""
    scale = math.lcm(old.line.slope.denominator, new.line.slope.denominator)
    before, after = int(old.line.slope * scale), int(new.line.slope * scale)
    weights = old.weights.astype(object) * before - new.weights.astype(object) * after
    ends = _span(weights, old.bias * before - new.bias * after, x)
    return max(abs(Fraction(end, scale) + old.line.offset - new.line.offset) for end in ends)


def _drift_within_clamp(old: Line, new: Line) -> Fraction | None:
    """Of two lines over the same sum. Once the new one is past the clamp, the old one only comes nearer to it."""
    if not (new.clamp and old.slope * new.slope > 0):
        return None
    return abs(old.slope / new.slope - 1) * _reach(new.clamp, new.offset) + abs(old.offset - new.offset)
