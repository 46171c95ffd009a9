"""The ways to scale an accumulator down to an output.

Multipliers, shifts and scales are tuples of one value, or of one for each channel.
"""

import math
from functools import reduce
from typing import Any, Literal

import numpy as np

from ..algebra import signed
from ..errors import expect
from ..floats import Floats, Ties, from_bits, to_bits
from ..sites import Recorder, Role
from ..stage import Operand, Stage, along, any_between, clamp, constant, ieee, maximum, minimum, power_of_two, select
from .base import Parameters
from .conversion import beyond, cast
from .lanes import Lanes


class _Requantiser(Parameters, frozen=True, kw_only=True, tag_field="kind"):
    """After scaling, each adds the zero point and then applies the clamp, if it has one."""

    zero_point: int = 0
    clamp: tuple[int, int] | None = None

    def lower(self, at: Recorder, x: Stage, axis: int, prefix: str = "rq") -> Stage:
        expect(self.clamp is None or self.clamp[0] <= self.clamp[1], f"the clamp {self.clamp} is empty")
        y = self._offset(at, self.scale(at, x, axis, prefix) + self.zero_point, f"{prefix}.y")
        return y if self.clamp is None else clamp(y, *self.clamp)

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        raise NotImplementedError

    def _offset(self, at: Recorder, y: Stage, name: str) -> Stage:
        return at.register(name, y, 32)


def _within(values: tuple[int, ...], lo: int, hi: int, what: str) -> None:
    expect(values and lo <= min(values) and max(values) <= hi, f"{what} must lie between {lo} and {hi}")


class Shift(_Requantiser, frozen=True, tag="shift"):
    """WHG's: `(x * multiplier + offset) >> shift`, in int64."""

    multiplier: tuple[int, ...] = (1,)
    shift: tuple[int, ...] = (0,)
    offset: tuple[int, ...] = (0,)

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        _within(self.shift, 0, 63, "a shift")
        p = at.register(f"{prefix}.p", x * along(self.multiplier, axis, x.shape), 64, Role.PRODUCT)
        t = at.register(f"{prefix}.t", p + along(self.offset, axis, x.shape), 64, Role.PRODUCT)
        return at.register(f"{prefix}.q", t >> along(self.shift, axis, x.shape), 64)

    def _offset(self, at: Recorder, y: Stage, name: str) -> Stage:
        return at.register(name, y, 64)


def divide_away(x: Stage, exponent: Stage, where: Operand = 1) -> Stage:
    """`x / 2^exponent` to the nearest integer, ties away from zero; but upwards where `where` is 0."""
    below_zero = clamp(x, -1, 0) * (clamp(exponent, 0, 1) * where)
    return (x + (power_of_two(exponent) >> 1) + below_zero) >> exponent


class Double(_Requantiser, frozen=True, tag="double"):
    """TFLite's two roundings. The factor is `multiplier * 2^(exponent - 31)`.

    In the `upward` lanes the second rounding sends ties upwards. The `narrow` ones add the zero point in an int16,
    to which they cut the result, unless they are `saturating`. A `coarse` one shifts left only after it has rounded.
    """

    multiplier: tuple[int, ...]
    exponent: tuple[int, ...]
    upward: Lanes | None = None
    narrow: Lanes | None = None
    saturating: bool | None = None
    adds_half: bool = False
    """Whether some build adds the second rounding's half in int32. That is claimed, and changes no value."""
    coarse: bool | None = None

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        # With a multiplier above -2^31, the high half of the product cannot saturate.
        _within(self.multiplier, -(1 << 31) + 1, (1 << 31) - 1, "a multiplier")
        _within(self.exponent, -31, 30, "an exponent")
        exponent = constant(along(self.exponent, axis, x.shape))
        shifted = x if self.coarse else at.register(f"{prefix}.shifted", x << maximum(exponent, 0), 32)
        p = at.register(f"{prefix}.p", shifted * along(self.multiplier, axis, x.shape), 64, Role.PRODUCT)
        high = at.register(f"{prefix}.high", (p + (1 << 30)) >> 31, 32)
        if self.adds_half:
            raised = high + (power_of_two(maximum(-exponent, 0)) >> 1)
            at.mark(f"{prefix}.raised", raised, limit=signed(32), rule="the last rounding adds its half in int32")
        away = 1 - self.upward.mask(x.shape) if self.upward else 1
        q = divide_away(high, maximum(-exponent, 0), away)
        return at.register(f"{prefix}.q", clamp(q << maximum(exponent, 0), *signed(16)) if self.coarse else q, 32)

    def _offset(self, at: Recorder, y: Stage, name: str) -> Stage:
        y = at.register(name, y, 32)
        if not self.narrow:
            return y
        mask = self.narrow.mask(y.shape)
        lane = clamp(y, *(end + self.zero_point for end in signed(16))) if self.saturating else y
        rule = "the vector kernel holds the result in an int16 before it clamps"
        return select(mask, at.register(f"{name}16", lane * mask, 16, rule=rule), y)


class Single(_Requantiser, frozen=True, tag="single"):
    """One rounding, ties upwards. The factor is `multiplier * 2^(exponent - 31)`.

    A large result goes wrong in a `cast` to int32, or in a left `shift` of the sum; or it saturates to an int16.
    """

    multiplier: tuple[int, ...]
    exponent: tuple[int, ...]
    overflow: Literal["cast", "shift", "saturate"] = "cast"

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        _within(self.multiplier, 0, (1 << 31) - 1, "a multiplier")
        _within(self.exponent, -31, 30, "an exponent")
        exponent = constant(along(self.exponent, axis, x.shape))
        if self.overflow == "shift":
            x = at.register(f"{prefix}.shifted", x << maximum(exponent + 1, 0), 32)
            exponent = minimum(exponent, -1)
        p = at.register(f"{prefix}.p", x * along(self.multiplier, axis, x.shape), 64, Role.PRODUCT)
        q = (p + power_of_two(30 - exponent)) >> 31 - exponent
        return at.register(f"{prefix}.q", clamp(q, *signed(16)) if self.overflow == "saturate" else q, 32)


class Short(_Requantiser, frozen=True, tag="short"):
    """XNNPACK's in 16 bits: the sum times `2^exponent` is rounded and saturated to an int16, and then multiplied by
    `multiplier * 2^-15`. Ties go upwards."""

    multiplier: tuple[int, ...]
    exponent: tuple[int, ...]

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        _within(self.multiplier, 0, (1 << 15) - 1, "a multiplier")
        _within(self.exponent, -31, 30, "an exponent")
        exponent = constant(along(self.exponent, axis, x.shape))
        left, right = maximum(exponent, 0), maximum(-exponent, 0)
        short = clamp(((x << left) + (power_of_two(right) >> 1)) >> right, *signed(16))
        return at.register(f"{prefix}.q", (short * along(self.multiplier, axis, x.shape) + (1 << 14)) >> 15, 32)


class Either(_Requantiser, frozen=True, tag="either"):
    """For CPUs that round one factor in different ways. A proof covers them all, and a run takes the `usual` one.

    Only that one's registers are claimed, so no other may overflow before it does.
    """

    usual: Double | Single
    others: tuple[Double | Single | Short, ...]

    @property
    def exponent(self) -> tuple[int, ...]:
        return self.usual.exponent

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        usual = self.usual.scale(at, x, axis, prefix)
        results = [usual, *(other.scale(Recorder(), x, axis, prefix) for other in self.others)]
        return any_between(reduce(minimum, results), reduce(maximum, results), usual)


class Reduced(_Requantiser, frozen=True, tag="reduced"):
    """TFLite's for int64 sums: the multiplier is cut to 16 bits, and there is one rounding.

    One that `halves` shifts by a place less, and then adds 1 and halves in int32.
    """

    multiplier: tuple[int, ...]
    exponent: tuple[int, ...]
    halves: bool = False

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        _within(self.multiplier, 0, (1 << 31) - 1, "a multiplier")
        _within(self.exponent, -31, 14, "an exponent")
        product, shift = self._product(x, axis)
        if self.halves:
            p = at.register(f"{prefix}.p", product, 64, Role.PRODUCT)
            rule = "the scaled sum is narrowed to int32 before its last halving"
            return at.mark(f"{prefix}.q", at.register(f"{prefix}.scaled", (p >> shift - 1) + 1, 32, rule=rule) >> 1)
        at.require(f"{prefix}.x", x, (-(1 << 47), (1 << 47) - 1), "the sum must fit 48 bits", Role.PRODUCT)
        p = at.register(f"{prefix}.p", product + power_of_two(shift - 1), 64, Role.PRODUCT)
        return at.register(f"{prefix}.q", p >> shift, 32)

    def before_last_halving(self, x: Stage, axis: int) -> Stage:
        """CMSIS-NN rounds by shifting one place less, adding 1 and halving."""
        product, shift = self._product(x, axis)
        short = product >> shift - 1
        return short + clamp(short, 0, 1)  # whichever of it and its successor lies further out

    @property
    def short(self) -> tuple[int, ...]:
        return tuple(min((m + (1 << 15)) >> 16, 32767) for m in self.multiplier)

    def _product(self, x: Stage, axis: int) -> tuple[Stage, Stage]:
        return x * along(self.short, axis, x.shape), 15 - constant(along(self.exponent, axis, x.shape))


def _factors(factors: tuple[float, ...], axis: int, x: Stage) -> Floats:
    return from_bits(along(to_bits(factors), axis, x.shape))


class Float64(_Requantiser, frozen=True, tag="float64"):
    """LiteRT's for dense layers: a float64 product, ties away from zero, converted to int32.

    Unless that `saturates`, it is a C cast.
    """

    factor: tuple[float, ...]
    saturates: bool = False

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        factors = _factors(self.factor, axis, x)
        scaled = ieee(x, ("multiply", factors), precision="float64", rounding="away", limit=(-(1 << 62), 1 << 62))
        return cast(at, f"{prefix}.q", clamp(scaled, *signed(32)) if self.saturates else scaled)


class Float32(_Requantiser, frozen=True, tag="float32"):
    """onnxruntime's and XNNPACK's: a float32 product, clamped while still a float, ties to even.

    One that `casts` converts it to int32 first.
    """

    factor: tuple[float, ...]
    casts: bool = False

    def lower(self, at: Recorder, x: Stage, axis: int, prefix: str = "rq") -> Stage:
        assert self.clamp is not None
        limit = self.clamp[0] - self.zero_point, self.clamp[1] - self.zero_point
        factors = _factors(self.factor, axis, x)
        reach = beyond() if self.casts else limit
        scaled = ieee(x * np.where(factors < 0, -1, 1), ("multiply", np.abs(factors)), rounding="even", limit=reach)
        if self.casts:
            return clamp(cast(at, f"{prefix}.q", scaled), *limit) + self.zero_point
        return at.mark(f"{prefix}.q", scaled) + self.zero_point

    def __post_init__(self) -> None:
        ends = (*(self.clamp or (math.inf,)), self.zero_point)
        expect(max(map(abs, ends)) <= 1 << 23, "a float32 requantisation needs a clamp within 24 bits")
        expect(ends[0] <= ends[1], f"the clamp {self.clamp} is empty")
        expect(max(map(abs, self.factor), default=0) <= float(np.finfo(np.float32).max), "a scale must fit float32")


class FloatLine(_Requantiser, frozen=True, tag="float_line"):
    """`x * factor + offset` in float32, with one rounding if it is `fused`; and then to the nearest integer.

    Unless that `saturates`, it is a C cast to int32.
    """

    factor: tuple[float, ...]
    offset: float
    fused: bool = False
    ties: Ties = "even"
    saturates: bool = True

    def scale(self, at: Recorder, x: Stage, axis: int, prefix: str) -> Stage:
        return cast(at, f"{prefix}.q", self.rounded(x, axis))

    def rounded(self, x: Stage, axis: int) -> Stage:
        steps: Any = ("multiply", _factors(self.factor, axis, x)), ("add", self.offset)
        limit = (-(1 << 30), 1 << 30) if self.saturates else beyond()
        if not self.fused:
            return ieee(x, *steps, rounding=self.ties, limit=limit)
        x = ieee(x, rounding="even", limit=beyond())  # a float64 holds the product of two float32s exactly
        return ieee(x, *steps, "narrow", precision="float64", rounding=self.ties, limit=limit)


Requantiser = Shift | Double | Single | Short | Either | Reduced | Float64 | Float32
