"""TFLite's softmaxes, over the last axis.

Intervals cannot see that `x - max(x)` is never positive, or that one term of the sum is `exp(0)`.
Such facts are stated as minima and maxima, which change no value unless the sum has wrapped.
"""

import numpy as np

from ..algebra import signed, unsigned
from ..errors import expect
from ..sites import Recorder, Role, hold, type_limit
from ..stage import Stage, bit_length, clamp, constant, largest, lookup, maximum, minimum, power_of_two, select, wrap
from ..window import Taps
from . import fixed_point
from .accumulation import Accumulator, axes_sum
from .base import Operator
from .requantisers import Double

UNSAFE_CLASSES = 512
"""It takes so many to bring the 8-bit kernel's last shift past 31."""


def below_largest(at: Recorder, x: Stage) -> Stage:
    return at.register("softmax.d", minimum(x - largest(x, Taps()), 0), 32)


def _total(at: Recorder, terms: Stage, largest_term: int) -> Stage:
    """The kernels count its leading zeros as those of a uint32."""
    return maximum(wrap(axes_sum(at, "softmax", terms, (-1,), Accumulator(32, 32)), unsigned(32)), largest_term)


def _rounded(x: Stage, shift: Stage) -> Stage:
    return (x + power_of_two(shift - 1)) >> shift


class _Exponential8(Operator, frozen=True):
    """For 8-bit inputs. `multiplier * 2^(exponent - 31)` takes a difference to Q5.26."""

    multiplier: int
    exponent: int

    def _terms(self, at: Recorder, x: Stage) -> tuple[Stage, Stage, Stage, Stage]:
        """The differences within the radius in Q5.26, and each element's place among them, counted from 1;
        their exponentials; and the sum of those in Q12.19."""
        expect(
            0 <= self.multiplier < 1 << 31 and 0 <= self.exponent <= 31, "the multiplier or exponent is out of range"
        )
        expect(at.inputs[0].dtype in ("int8", "uint8"), "the input must have 8 bits")
        d, radius = below_largest(at, x), min((31 << 26) >> self.exponent, 255)
        at.register("softmax.shifted", maximum(d, -radius) << self.exponent, 32)
        # A difference past the radius is dropped, which comes to the same as an exponential of 0.
        scaled = fixed_point.times(constant(np.arange(-radius, 1)) << self.exponent, self.multiplier)
        table = constant(np.concatenate([[0], fixed_point.exp_of_negative(scaled, 5).known]))
        index = d + (radius + 1)
        return scaled, index, table, _total(at, lookup(fixed_point.shift_down(table, 12).known, index), 1 << 19)


class Softmax8(_Exponential8, frozen=True):
    """The output spreads 0 to 1 over its whole type.

    At a last shift past 31 it aborts, unless it is `unchecked`. A run then takes the count's low five bits.
    """

    name = "softmax8"
    opcode = 0xA0

    unchecked: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(at.outputs[0].dtype in ("int8", "uint8", "int16"), "the output must have 8 or 16 bits")
        (_, index, table, total), (lo, hi) = self._terms(at, inputs[0]), type_limit(at.outputs[0].dtype)
        shift = bit_length(total) + (11 - (hi - lo).bit_length())
        if self.unchecked:
            rule = "the last shift must not pass 31, or C leaves its result undefined"
            shift = hold(at.mark("softmax.shift", shift, limit=unsigned(5), rule=rule), unsigned(5))
        else:
            at.require("softmax.shift", shift, (0, 31), "the last shift must not pass 31, or the runtime aborts")
        p = at.register("softmax.p", lookup(table.known, index) * fixed_point.reciprocal(total), 64, Role.PRODUCT)
        high = at.register("softmax.high", (p + (1 << 30)) >> 31, 32)
        y = (
            minimum(_rounded(high, shift), high) if self.unchecked else _rounded(high, shift)
        )  # a shift of 0 adds nothing
        return clamp(at.register("softmax.y", y + lo, 32), lo, hi)


class LogSoftmax8(_Exponential8, frozen=True):
    """The output spreads -16 to 0 over its whole type. The kernel gives the least value for what would pass -32."""

    name = "log_softmax8"
    opcode = 0xE7

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(at.outputs[0].dtype in ("int8", "uint8"), "the output must have 8 bits")
        (scaled, index, _, total), (lo, hi) = self._terms(at, inputs[0]), type_limit(at.outputs[0].dtype)
        logarithm = fixed_point.logarithm(minimum(total, fixed_point.ONE))
        y = fixed_point.shift_down(lookup(scaled.known, index - 1) - logarithm, 22) + hi
        return clamp(select(index, y, lo), lo, hi)


def _interpolate(table: tuple[int, ...], x: Stage) -> Stage:
    """An entry for every 128th int16, and straight lines between them."""
    x = clamp(x, -32768, 32767)
    index = (x >> 7) + 256
    y = lookup(table, index) + ((lookup(np.diff(table), index) * (x & 127) + 64) >> 7)
    return clamp(y, min(table), max(table))


def normalised_sum(total: Stage) -> Stage:
    """A sum shifted up to 31 bits, plus half of the 14 bits that are then dropped.

    The last axis takes the sum to have 1 to 31 bits in turn. Past a length the value falls away
    again, so that only the true length can pass int32, intervals see which sums stay short of it,
    and a search is led to the few that do not.
    """
    lengths = np.arange(1, 32, dtype=np.int64)
    fitted = minimum(total, (1 << lengths) - 1)
    excess = maximum(total - ((1 << lengths) - 1), 0) << np.maximum(lengths - 18, 0)
    return (maximum(fitted - excess, 0) << 31 - lengths) + (1 << 13)


class Softmax16(Operator, frozen=True):
    """For int16. `factor` takes a difference of -10 to -65535. The tables hold `exp` from -10 to 0
    and `1 / (1 + x)` from 0 to 1, in Q0.15.

    One that is `narrow` rounds its normalised sum in int32, and has no last clamp.
    """

    name = "softmax16"
    opcode = 0xA1

    factor: Double
    exponentials: tuple[int, ...]
    reciprocals: tuple[int, ...]
    narrow: bool = False

    def __post_init__(self) -> None:
        for table in self.exponentials, self.reciprocals:
            expect(len(table) == 513 and min(table) >= 0 and max(table) < 1 << 15, "a table needs 513 entries of Q0.15")

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        scaled = self.factor.scale(at, below_largest(at, inputs[0]), -1, "rq")
        terms = _interpolate(self.exponentials, at.register("softmax.centred", scaled + 32767, 32))
        top = _interpolate(self.exponentials, constant(32767)).known
        total = _total(at, at.register("softmax.exp", terms, 16), int(top))
        shift = at.require("softmax.shift", bit_length(total) - 1, (1, 30), "the sum must be a positive int32")
        normal = clamp(((total << 30 - shift) + (1 << 13)) >> 14, 1 << 16, 1 << 17)
        if self.narrow:
            rule = "the normalised sum is rounded in int32, and if that overflows every output doubles"
            at.mark("softmax.rounded", normalised_sum(total), limit=signed(32), rule=rule)
            normal = select(normal - ((1 << 17) - 1), 1 << 16, normal)
        scale = _interpolate(self.reciprocals, at.register("softmax.normal", normal, 32) - (3 << 15))
        p = at.register("softmax.p", terms * at.register("softmax.reciprocal", scale, 16), 64, Role.PRODUCT)
        if self.narrow and inputs[0].shape[-1] == 1:  # with more classes, or after a doubling, the clamp does nothing
            return at.register("softmax.y", _rounded(p, shift), 16, rule="there is no last clamp for a single class")
        return clamp(at.register("softmax.y", _rounded(p, shift), 32), 0, 32767)
