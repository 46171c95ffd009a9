"""Between floats and integers, and operators that are not modelled."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from ..algebra import Interval, Ints, contains, signed, unsigned
from ..errors import expect
from ..exact import integers, thresholds
from ..floats import FINITE_ORDINALS, ORDINALS, Floats, Rounding, Ties, from_bits, to_bits, to_ordinals
from ..primitives.elementwise import Absolute
from ..sites import Recorder, Role, hold, opaque, type_limit
from ..stage import Stage, along, clamp, constant, elementwise, ieee, less, lookup, maximum, minimum, peak, select, wrap
from ..stage import thresholds as count_thresholds
from . import enclosures
from .base import Operator, Parameters
from .lanes import Lanes

CastBits = Literal[16, 32, 64]

_INT32 = signed(32)
_LAST_GAP = 1 << 39
"""Between the float32s just below 2^63."""
_APART = 2
"""In ordinals, how far a product with a reciprocal can be from the quotient."""


def beyond(register: Interval = _INT32) -> Interval:
    """Where to saturate a rounded float, so that it still shows as outside the register. Within int64 is faster."""
    reach = 1 << (60 if register[1] < 1 << 60 else 65)
    return -reach, reach


def cast(at: Recorder, site: str, rounded: Stage, register: Interval = _INT32, on_arm: bool = False) -> Stage:
    """C's conversion of a rounded float, which is claimed to fit. Where it does not, a run takes the CPU's result."""
    at.mark(site, rounded, limit=register, rule="a float must fit the integer type that it is converted to")
    if on_arm:  # whose instruction saturates, at 32 bits or more
        word = _INT32 if register[0] < 0 else unsigned(32)
        return at.keep(wrap(clamp(rounded, *(word if contains(word, register) else register)), register), register)
    least, most = signed(32 if contains(_INT32, register) else 64)  # the instruction's own result
    most = max(most, register[1])
    result = select(less(rounded, least) + less(most, rounded), least, rounded)
    return at.keep(wrap(result, register), register)


class Conversion(Operator, frozen=True):
    """From one float operand to integers."""

    takes_floats = True

    @property
    def computes(self) -> bool:
        return False

    def defined(self, dtype: str) -> Interval:
        """The ordinals of the floats that it can convert, for an output of that type."""
        raise NotImplementedError


def _quotient_within(limit: Interval, scale: float, rounding: Rounding) -> Interval:
    """The ordinals of the floats for which the rounded `x / scale` lies within the limit."""

    def quotient(x: Ints) -> Ints:
        return ieee(constant(x, is_float=True), ("divide", scale), rounding=rounding, limit=beyond(limit)).known

    first, past = thresholds(quotient, ORDINALS, integers([limit[0], limit[1] + 1])).tolist()
    return max(first, FINITE_ORDINALS[0]), min(past - 1, FINITE_ORDINALS[1])


def _exact_quotient(x: Stage, scale: float, limit: Interval) -> Stage:
    """Of a float32, ties away from zero. A float64 holds each tie exactly."""
    ties = (np.arange(*limit) + 0.5) * scale
    with np.errstate(over="ignore"):
        nearest = ties.astype(np.float32)
    is_short = np.where(ties > 0, nearest < ties, nearest <= ties)
    return count_thresholds(x, to_ordinals(nearest) + is_short) + limit[0]


class Truncate(Conversion, frozen=True):
    """A cast of a float32, towards zero. Unless it `saturates`, it is plain C, on x86 or `on_arm`."""

    name = "truncate"
    opcode = 0xE0

    saturates: bool = False
    on_arm: bool = False

    def defined(self, dtype: str) -> Interval:
        return FINITE_ORDINALS if self.saturates else _quotient_within(type_limit(dtype), 1, "truncate")

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(at.inputs[0].dtype == "float32", "the input must be float32")
        register = type_limit(at.outputs[0].dtype)
        whole = ieee(inputs[0], rounding="truncate", limit=beyond(register))
        return clamp(whole, *register) if self.saturates else cast(at, "cast.q", whole, register, self.on_arm)


class _Scaled(Operator, frozen=True):
    """One scale and zero point, or one of each for every index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...] = (0,)
    axis: int = -1

    def __post_init__(self) -> None:
        most = float(np.finfo(np.float32).max)
        expect(all(0 < s <= most and np.float32(s) > 0 for s in self.scale), "a scale must be a positive float32")
        expect(all(abs(z) <= 1 << 31 for z in self.zero_point), "a zero point must fit 32 bits")

    def _constants(self, x: Stage) -> tuple[Floats, Ints]:
        return from_bits(along(to_bits(self.scale), self.axis, x.shape)), along(self.zero_point, self.axis, x.shape)

    @property
    def computes(self) -> bool:
        return False


def _require_numbers(at: Recorder, x: Stage, radicands: Sequence[Stage]) -> None:
    if radicands:
        # A device may flush a subnormal to 0. This is a step function, so that a search knows where to look.
        signs = [peak(-ieee(root, ("divide", 2**-126), rounding="truncate", limit=(-1, 0))) for root in radicands]
        rule = "a root or a logarithm of a negative number must not reach it, since a CAST of NaN is unpredictable"
        at.require("cast.negative", reduce(maximum, signs), (0, 0), rule)
    # An infinity may be cast, so no run settles this.
    doubt = minimum(enclosures.is_infinite(x), opaque("bool", ()))
    at.require("cast.nan", doubt, (0, 0), "no NaN may reach it, since a CAST of NaN is unpredictable")


class Quantise(_Scaled, Conversion, frozen=True):
    """`round(x / scale) + zero_point` with a float32 division, saturated to the output's type.

    With `through_int32`, the rounded quotient is cast to an int32 and gets its zero point there, before it saturates.
    Its `cast_bits` may be 64 instead; or 16, where only a vector build narrows it, so that a run keeps to 32.
    If it `refuses_nan`, the input is claimed to be finite, since an infinity stands for a NaN too; and any more
    operands, whose roots or logarithms reach the input, are claimed not to be negative.

    The `reciprocal` lanes multiply by `1 / scale` instead, and send ties to even. The others then divide exactly.
    """

    name = "quantise"
    opcode = 0x96
    arity = (1, 16)

    ties: Ties = "even"
    through_int32: bool = False
    refuses_nan: bool = False
    reciprocal: Lanes | None = None
    cast_bits: CastBits = 32

    def defined(self, dtype: str) -> Interval:
        if not self.through_int32:
            return FINITE_ORDINALS
        lo, hi = _quotient_within(self._room(self.cast_bits), self.scale[0], self.ties)
        return (lo + _APART, hi - _APART) if self.reciprocal else (lo, hi)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x, *radicands), (lo, hi) = inputs, type_limit(at.outputs[0].dtype)
        expect(all(operand.dtype == "float32" for operand in at.inputs), "the input must be float32")
        expect(self.refuses_nan or not radicands, f"it takes 1 operand, not {len(inputs)}")
        if self.refuses_nan:
            _require_numbers(at, x, radicands)
        scale, zero = self._constants(x)
        reach = max(lo - max(self.zero_point), -(1 << 40)), min(hi - min(self.zero_point), 1 << 40)
        y = self._quotient(x, scale, reach) + zero
        y = y if zero.size == 1 else clamp(y, lo, hi)
        return self._unless_stray(at, x, y, (lo, hi)) if self.through_int32 else y

    def _quotient(self, x: Stage, scale: Floats | float, limit: Interval) -> Stage:
        if not self.reciprocal:
            return ieee(x, ("divide", scale), rounding=self.ties, limit=limit)
        expect(len(self.scale) == 1 and self.ties == "away", "a reciprocal needs one scale, and other ties away from 0")
        mask = self.reciprocal.mask(x.shape)
        product = ieee(x, ("multiply", np.float32(1 / np.float64(scale))), rounding="even", limit=limit)
        if mask.data is not None and mask.data.all():
            return product
        if max(map(abs, limit)) > 1 << 16:  # which is about the cast alone
            return select(mask, product, ieee(x, ("divide", scale), rounding=self.ties, limit=limit))
        return select(mask, product, _exact_quotient(x, self.scale[0], limit))

    def _room(self, bits: int) -> Interval:
        """The quotients that fit so many bits, with the zero point and without."""
        expect(len(self.scale) == len(self.zero_point) == 1, "a cast through int32 needs one scale and one zero point")
        (least, most), (zero,) = signed(bits), self.zero_point
        if bits == 64:  # the zero point is added while it is a float32, and is lost there
            return least, most + 1 - _LAST_GAP
        return least - min(zero, 0), most - max(zero, 0)

    def _unless_stray(self, at: Recorder, x: Stage, y: Stage, rails: Interval) -> Stage:
        """The site is the quotient where that does not fit, and otherwise 0. The quotient itself would
        have a step for nearly every float, so that an input could no longer be tried level by level."""
        room = self._room(self.cast_bits)
        stray, is_stray = self._stray(x, room)
        rule = f"x / scale must fit the int{self.cast_bits} that the kernel casts it to before it saturates"
        at.mark("quantise.stray", stray, Role.CONDITION, room, rule)
        is_stray = self._stray(x, self._room(32))[1] if self.cast_bits < 32 else is_stray
        # On x86 the cast then gives the least integer, which a negative zero point wraps round to the top of an int32.
        rail = rails[self.zero_point[0] < 0 and self.cast_bits < 64]
        return hold(select(is_stray, rail, y), rails, at.sites[-1:])

    def _stray(self, x: Stage, room: Interval) -> tuple[Stage, Stage]:
        """And whether there is one."""
        (least, most), (lowest, highest) = room, beyond(room)

        def past(end: int, limit: Interval) -> Stage:
            return self._quotient(x, self.scale[0], limit) - end

        gap = _LAST_GAP if most >> 32 else 1
        below, above = -past(least, (least - gap, least)), past(most, (most, most + gap))
        below, above = (below // gap, above // gap) if gap > 1 else (below, above)
        return past(least, (lowest, least)) + below * least + past(most, (most, highest)) + above * most, below + above


class NarrowedTable(Operator, frozen=True):
    """`entries[x - first]`, which a kernel holds in `bits` before it saturates it to the output's type.
    With `from_floats`, it gets there by a cast. The kernel stops at an input below `least`."""

    name = "narrowed_table"
    opcode = 0xE1

    entries: tuple[int, ...]
    first: int = 0
    bits: int = 32
    from_floats: bool = True
    least: int | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(1 <= self.bits <= 64, "a register has 1 to 64 bits")
        if self.least is not None:
            rule = "the input must not lie below its zero point, or the runtime stops with an error"
            at.require("table.x", inputs[0], (self.least, max(self.least, type_limit(at.inputs[0].dtype)[1])), rule)
        y = lookup(self.entries, inputs[0] - self.first)
        y = cast(at, "table.y", y, signed(self.bits)) if self.from_floats else at.register("table.y", y, self.bits)
        return clamp(y, *type_limit(at.outputs[0].dtype))


class Dequantise(_Scaled, frozen=True):
    """`float32(x - zero_point) * scale`, in float32."""

    name = "dequantise"
    opcode = 0x97

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        scale, zero = self._constants(inputs[0])
        return ieee(inputs[0] - zero, ("multiply", scale))


class Growth(Parameters, frozen=True):
    """No result is larger than `gain` times the largest float operand, plus `offset`. An average has `terms`.

    None is below `least` while no operand is negative; and none is negative if they are `magnitudes`.
    """

    gain: float
    offset: float = 0
    terms: int = 1
    least: float | None = None
    magnitudes: bool = False

    def enclose(self, anything: Stage, operands: Sequence[Stage]) -> Stage:
        expect(min(self.gain, self.offset, self.terms - 1) >= 0, "a growth must not be negative")
        ends = [end for x in operands for end in enclosures.span(x)]
        largest = elementwise(Absolute(), reduce(maximum, map(abs, ends)), is_float=True)
        rounding = 1 if self == Growth(1) else 1.125
        gain = max(self.gain * rounding, float(np.finfo(np.float32).tiny))
        size = ieee(largest, ("multiply", gain), ("add", self.offset * rounding))
        lowest = 0 if self.magnitudes else -size
        if self.least is not None:
            lowest = select(less(reduce(minimum, ends), 0), lowest, int(to_ordinals(self.least)))
        return enclosures.enclose(anything, (lowest, size), ieee(size, ("multiply", self.terms)))


class Foreign(Operator, frozen=True):
    """A source operator that is not modelled: each output is any value of its type.

    It is `harmless` only if it is known to hold no integer arithmetic of the network's. Otherwise `reason` may
    say what is not known.
    """

    name = "foreign"
    opcode = 0x98
    arity = (0, 255)
    takes_floats = True

    harmless: bool = False
    growth: Growth | None = None
    reason: str = ""

    @property
    def modelled(self) -> bool:
        return self.harmless

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        results, floats = [opaque(t.dtype, t.shape) for t in at.outputs], [x for x in inputs if x.is_float]
        return [self.growth.enclose(y, floats) if self.growth and floats and y.is_float else y for y in results]
