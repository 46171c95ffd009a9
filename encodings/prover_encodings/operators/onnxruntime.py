"""onnxruntime's quantised kernels, other than convolutions and matrix products.

They rescale in float32. Each rounds in an order of its own, which is that of the x86 kernels.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..algebra import Bounds, Interval, Ints
from ..errors import expect
from ..floats import FINITE_ORDINALS, ORDINALS, Floats, from_bits, round_to_integers, to_bits, to_ordinals
from ..primitives.elementwise import Multiply
from ..primitives.sources import Choice, Opaque
from ..shapes import fixed
from ..sites import INTEGER_TYPES, Recorder, Role, hold, opaque
from ..stage import (
    Stage,
    along,
    any_between,
    apply,
    clamp,
    constant,
    dot,
    elementwise,
    float32,
    ieee,
    maximum,
    peak,
    roughly,
    select,
)
from ..tolerance import Enclosure
from ..window import Slide, Taps
from .accumulation import Accumulator, window_counts, window_sum
from .base import Operator, Parameters
from .conversion import beyond, cast
from .floating import FloatFunction, pooled
from .requantisers import Float32

WRAPPING_INT32 = Accumulator(bits=32, term_bits=0, wraps=True)

_LARGEST = float(np.finfo(np.float32).max)

_CAST: Interval = (-(1 << 31), beyond()[1])
"""Any float outside int32 is converted to -2^31. That is the right end for one below, so only the top is at stake."""


def _is_float32(value: float) -> bool:
    return abs(value) <= _LARGEST and float(np.float32(value)) == value


class Affine(Parameters, frozen=True):
    """An 8-bit value `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        expect(self.scale > 0 and _is_float32(self.scale), "a scale must be a positive float32")
        expect(-128 <= self.zero_point <= 255, "a zero point must fit 8 bits")


def byte_limit(at: Recorder) -> Interval:
    types = {tensor.dtype for tensor in (*at.inputs, *at.outputs)}
    expect(types in ({"int8"}, {"uint8"}), "the operands and the result must all be int8, or all uint8")
    return INTEGER_TYPES[types.pop()]


class _Kernel(Operator, frozen=True, kw_only=True):
    """`offset` is added to every stored value and zero point first, and taken off the result: the
    runtime may hold int8 tensors as uint8, and then rounds a little differently."""

    output: Affine
    offset: int = 0

    def _limit(self, at: Recorder) -> Interval:
        expect(self.offset in (0, 128), "the offset must be 0 or 128")
        lo, hi = byte_limit(at)
        return lo + self.offset, hi + self.offset

    def _zero(self, affine: Affine) -> np.float32:
        return np.float32(affine.zero_point + self.offset)


def fused_multiply_add(a: Floats | np.float32, b: Floats | float, c: Floats | np.float32 | float) -> Floats:
    """Float32 with one rounding; a float64 holds the product exactly."""
    return np.asarray(np.asarray(a, np.float64) * b + c, np.float32)


def _cast_and_saturated(at: Recorder, site: str, rounded: Stage, limit: Interval) -> Stage:
    """For kernels that convert to int32 before they saturate. `rounded` saturates at `_CAST`."""
    return clamp(cast(at, site, rounded), *limit)


def _ratio(scale: float, unit: float) -> np.float32:
    with np.errstate(all="ignore"):
        return np.float32(scale) / np.float32(unit)


class QLinearAdd(_Kernel, frozen=True):
    """`round(fma(a, ra, fma(b, rb, k)))`, saturated, where `ra` and `rb` are ratios of scales."""

    name = "qlinear_add"
    opcode = 0xB0
    arity = (2, 2)

    a: Affine
    b: Affine

    @property
    def constants(self) -> tuple[np.float32, ...]:
        """`ra`, `rb` and `k`."""
        ra, rb = (_ratio(x.scale, self.output.scale) for x in (self.a, self.b))
        with np.errstate(all="ignore"):
            k = self._zero(self.output) - fused_multiply_add(ra, float(self._zero(self.a)), rb * self._zero(self.b))
        return ra, rb, np.float32(k)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(np.isfinite(self.constants).all(), "the scales are too far apart")
        limit, (total, unit) = self._limit(at), self._total(*(x + self.offset for x in inputs))
        always_fits = (self.a.scale + self.b.scale) / self.output.scale < 1 << 21
        y = ieee(total, ("multiply", 1 / unit), rounding="even", limit=limit if always_fits else _CAST)
        return (y if always_fits else _cast_and_saturated(at, "add.q", y, limit)) - self.offset

    def _total(self, a: Stage, b: Stage) -> tuple[Stage, int]:
        """The outer sum before it is rounded, and its denominator. Over that, only the roundings are steps."""
        ra, rb, k = self.constants
        ra = ra if ra >= 2.0**-40 else np.float32(0)  # too little to move any float that is not rounded to 0
        rb = rb if float(rb) >= abs(float(k)) * 2.0**-34 else np.float32(0)  # too little to move k
        finest = max(float(value).as_integer_ratio()[1] for value in (ra, rb, k))
        unit = min(finest, 1 << 96)
        reach = 1 << unit.bit_length() + (int(rb) * 256 + abs(int(k)) + 257).bit_length()
        reach <<= 128 if ra > 2.0**100 else 0  # an inner sum that is infinite outweighs the other term
        # A float64 holds the product exactly, so this is a fused multiply-add.
        fma: Any = ("multiply", rb), ("add", k), "narrow"
        inner = ieee(b, *fma, ("multiply", float(unit)), precision="float64", rounding="even", limit=(-reach, reach))
        if finest > unit:  # what is left of a tiny inner sum still breaks a tie
            half: Any = "multiply", 2.0**75
            sign = ieee(b, *fma, half, half, precision="float64", rounding="even", limit=(-1, 1))
            inner = select(abs(inner), inner, sign)
        return a * int(float(ra) * unit) + inner, unit


class QLinearMultiply(_Kernel, frozen=True):
    """`round(float(product) * ratio + zero_point)`, saturated; both float operations round."""

    name = "qlinear_multiply"
    opcode = 0xB1
    arity = (2, 2)

    a: Affine
    b: Affine

    @property
    def constants(self) -> tuple[np.float32, ...]:
        """The ratio."""
        return (_ratio(self.a.scale * self.b.scale, self.output.scale),)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        limit, (a, b), (ratio,) = self._limit(at), inputs, self.constants
        expect(np.isfinite(ratio), "the scales are too far apart")
        product = at.register("mul.p", (a - self.a.zero_point) * (b - self.b.zero_point), 32, Role.TERM)
        always_fits, zero = ratio <= 1 << 14, self._zero(self.output)
        y = ieee(product, ("multiply", ratio), ("add", zero), rounding="even", limit=limit if always_fits else _CAST)
        return (y if always_fits else _cast_and_saturated(at, "mul.q", y, limit)) - self.offset


class QLinearGlobalPool(Operator, frozen=True):
    """Each channel's int32 sum over the image, rescaled. The first axis is the batch.

    A runtime that sums in floats may be off by up to `slack` units.
    """

    name = "qlinear_global_pool"
    opcode = 0xB2

    input: Affine
    output: Affine
    channels_last: bool = False
    slack: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), limit = inputs, byte_limit(at)
        expect(len(x.shape) >= 3, "the input must have a batch, channels and an image")
        axis, image = (-1, x.shape[1:-1]) if self.channels_last else (1 - len(x.shape), x.shape[2:])
        acc = window_sum(at, "pool", x - self.input.zero_point, tuple(map(Slide, fixed(image))), axis, WRAPPING_INT32)
        acc = roughly(acc, self.slack) if self.slack else acc
        factor = self.factor(math.prod(fixed(image)))
        return Float32((factor,), zero_point=self.output.zero_point, clamp=limit).lower(at, acc, axis)

    def factor(self, pixels: int) -> float:
        return float(_ratio(self.input.scale, self.output.scale * float(np.float32(pixels))))


class QLinearAveragePool(_Kernel, frozen=True):
    """Dequantises, and sums in floats. With `counted`, the divisor is the number of taps inside the
    image once that window's padding is added to it; otherwise of those inside the image.

    It converts the mean to an int32, which it must fit unless that `saturates`.
    """

    name = "qlinear_average_pool"
    opcode = 0xB3

    input: Affine
    window: tuple[Slide, ...]
    axis: int = -3
    counted: tuple[Slide, ...] = ()
    saturates: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), _ = inputs, self._limit(at)
        taps = Taps.depthwise(self.window, self.axis, x.shape)
        y = opaque(at.outputs[0].dtype, taps.result(x.shape, taps.groups), x, estimator=self)
        if self.saturates or self.always_fits:
            return y
        cast(at, "pool.q", self._before_the_cast(x, taps))
        return hold(y, byte_limit(at), at.sites[-1:])

    @property
    def always_fits(self) -> bool:
        return self.input.scale / self.output.scale < 1 << 21

    def _before_the_cast(self, x: Stage, taps: Taps) -> Stage:
        """The kernel's float sum lies close to the exact one. A proof allows for its most; a run takes its least."""
        counts = constant(math.prod(taps.kernel)) if self.counted else window_counts(x.shape, self.window, self.axis)
        ones, centred = constant(np.ones((taps.groups, *taps.kernel, 1), np.int8)), x - self.input.zero_point
        # In units of 2^-24, which is the most that one rounding loses of what it rounds.
        total, error = dot(centred, ones, taps) << 24, dot(abs(centred), ones, taps) * (math.prod(taps.kernel) + 8)
        steps: Any = ("multiply", self.input.scale / self.output.scale / (1 << 24)), ("add", self._zero(self.output))
        least, most = (
            ieee(mean, *steps, precision="float64", rounding="even", limit=_CAST)
            for mean in ((total - error) // counts, (total + error + counts - 1) // counts)
        )
        return any_between(least, most, least)

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        with np.errstate(all="ignore"):
            real = (args[0].astype(np.float32) - np.float32(self.input.zero_point)) * np.float32(self.input.scale)
            mean = pooled(real, Taps(self.window, self.axis), self.counted)
            scaled = mean / np.float32(self.output.scale) + self._zero(self.output)
        scaled = np.where(self.saturates | (scaled < 2.0**31), scaled, -(2.0**31))
        return round_to_integers(scaled, "even", (limit[0] + self.offset, limit[1] + self.offset)) - self.offset

    def enclose(self, limit: Interval, *args: Bounds[Ints]) -> Bounds[Ints]:
        taps, real = Taps(self.window, self.axis), _dequantised(args[0], self.input)
        mean = real.blended(lambda x: pooled(x, taps, self.counted), math.prod(taps.kernel))
        return (mean / self.output.scale + float(self._zero(self.output)) - self.offset).rounded(limit)


def _dequantised(x: Bounds[Ints], affine: Affine) -> Enclosure:
    return (Enclosure(x.lo.astype(float), x.hi.astype(float)) - affine.zero_point) * affine.scale


class QLinearSoftmax(Operator, frozen=True):
    """A float softmax over `axes`. The kernel multiplies by `floor(1 / scale)` to quantise."""

    name = "qlinear_softmax"
    opcode = 0xB4

    input: Affine
    output: Affine
    axes: tuple[int, ...] = (-1,)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), _ = inputs, byte_limit(at)
        expect(set(self.axes) <= set(range(-len(x.shape), 0)), f"there are no axes {list(self.axes)}")
        return opaque(at.outputs[0].dtype, x.shape, x, estimator=self)

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        (x,), axes = args, tuple(set(self.axes))
        powers = np.exp((x.astype(np.float64) - x.max(axes, keepdims=True)) * self.input.scale)
        shares = round_to_integers(powers * self._levels / powers.sum(axes, keepdims=True), "even", (0, 255))
        return np.clip(shares + self.output.zero_point, *limit)

    def enclose(self, limit: Interval, *args: Bounds[Ints]) -> Bounds[Ints]:
        softmax = FloatFunction("softmax", self.axes).compute(_dequantised(args[0], self.input))
        shares = (softmax * self._levels).rounded((0, 255))
        return Bounds(*(np.clip(end + self.output.zero_point, *limit) for end in (shares.lo, shares.hi)))

    @property
    def _levels(self) -> float:
        return float(math.floor(np.float32(min(1 / self.output.scale, _LARGEST))))


class FloatSum(Operator, frozen=True):
    """What a runtime gets when it forms in floats the sum that is the operand, of which a unit is worth `factor`.

    A run takes what an integer back end gets. A proof takes any finite float, and so covers both.
    """

    name = "float_sum"
    opcode = 0xE8

    factor: tuple[float, ...]
    axis: int = -1

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (acc,) = inputs
        factor = from_bits(along(to_bits(self.factor), self.axis, acc.shape))
        usual = ieee(acc * np.where(factor < 0, -1, 1), ("multiply", np.abs(factor)))
        lo, hi = (constant(end, is_float=True) for end in FINITE_ORDINALS)
        return clamp(apply(Choice(), [usual], usual.shape, is_float=True), lo, hi)


class Unchanged:
    """An estimator whose result is its operand."""

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        return args[0]

    def enclose(self, limit: Interval, *args: Bounds[Ints]) -> Bounds[Ints]:
        return args[0]


def _stateable(x: Stage) -> Stage:
    """A counterexample can state only opaque stages. So floats that follow from one become one."""
    pending, seen = list(x.args), set(x.args)
    while pending and not isinstance(x.primitive, Opaque):
        stage = pending.pop()
        if isinstance(stage.primitive, Opaque):
            return opaque("float32", x.shape, x, estimator=Unchanged())
        fresh = set(stage.args) - seen
        seen |= fresh
        pending += fresh
    return x


class DynamicQuantise(Operator, frozen=True):
    """The uint8 values, the scale and the zero point that cover a float tensor and 0.

    A proof takes the values and the zero point to be any bytes.
    """

    name = "dynamic_quantise"
    opcode = 0xB5
    takes_floats = True

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        x, byte = _stateable(*inputs), INTEGER_TYPES["uint8"]
        expect(at.inputs[0].dtype == "float32", "the input must be float32")
        below, above = maximum(peak(elementwise(Multiply(), x, -1, is_float=True)), 0), maximum(peak(x), 0)
        span = maximum(float32("add", above, below), 0)  # never negative, which the maximum tells the intervals
        scale = select(span, ieee(span, ("divide", 255)), constant(to_ordinals(1), is_float=True))
        # The runtime's clamps send a NaN to the top in the zero point, and to the bottom in the values.
        zero = ieee(float32("divide", below, scale, nan=ORDINALS[1]), rounding="even", limit=byte)
        steps = ieee(float32("divide", x, scale, nan=ORDINALS[0]), rounding="even", limit=(-255, 255))
        return [clamp(steps + zero, *byte), scale, zero]
