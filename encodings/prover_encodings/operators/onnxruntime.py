"""onnxruntime's quantised kernels, other than convolutions and matrix products.

They rescale in float32. Each rounds in an order of its own, which is that of the x86 kernels.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..algebra import Interval, Ints
from ..errors import expect
from ..floats import ORDINALS, Floats, round_to_integers, to_ordinals
from ..primitives.elementwise import Multiply
from ..shapes import fixed
from ..sites import INTEGER_TYPES, Recorder, Role, opaque
from ..stage import Stage, clamp, constant, elementwise, float32, ieee, maximum, peak, select
from ..window import Slide, Taps
from .accumulation import Accumulator, window_sum
from .base import Operator, Parameters
from .floating import pooled
from .requantisers import Float32

WRAPPING_INT32 = Accumulator(bits=32, term_bits=0, wraps=True)

_LARGEST = float(np.finfo(np.float32).max)


def _is_float32(value: float) -> bool:
    return abs(value) <= _LARGEST and float(np.float32(value)) == value


class Affine(Parameters, frozen=True):
    """An 8-bit value `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        expect(self.scale > 0 and _is_float32(self.scale), "a scale must be a positive float32")
        expect(-128 <= self.zero_point <= 255, "a zero point must fit 8 bits")


def _byte_limit(at: Recorder) -> Interval:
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
        lo, hi = _byte_limit(at)
        return lo + self.offset, hi + self.offset

    def _zero(self, affine: Affine) -> np.float32:
        return np.float32(affine.zero_point + self.offset)


def fused_multiply_add(a: Floats | np.float32, b: Floats | float, c: Floats | np.float32 | float) -> Floats:
    """Float32 with one rounding; a float64 holds the product exactly."""
    return np.asarray(np.asarray(a, np.float64) * b + c, np.float32)


class QLinearAdd(_Kernel, frozen=True):
    """`round(fma(a, ra, fma(b, rb, k)))`, saturated, where `ra` and `rb` are ratios of scales."""

    name = "qlinear_add"
    opcode = 0xB0
    arity = (2, 2)

    a: Affine
    b: Affine

    @property
    def converts(self) -> bool:
        """Whether the result always fits the int32 that the kernel converts it to."""
        return (self.a.scale + self.b.scale) / self.output.scale < 1 << 21

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(self.converts, "the scales are too far apart")
        limit, (a, b) = self._limit(at), (x + self.offset for x in inputs)
        ra, rb = (np.float32(x.scale) / np.float32(self.output.scale) for x in (self.a, self.b))
        k = self._zero(self.output) - fused_multiply_add(ra, float(self._zero(self.a)), rb * self._zero(self.b))
        # Over this denominator every float is an integer, so only the roundings are steps.
        unit = max(float(value).as_integer_ratio()[1] for value in (ra, rb, k))
        expect(unit <= 1 << 96, "the scales are too far apart")
        whole_a = int(float(ra) * unit)
        reach = 1 << unit.bit_length() + (int(rb) * 256 + abs(int(k)) + 257).bit_length()
        # A float64 holds the product exactly, so this is a fused multiply-add.
        inner = ieee(
            b,
            ("multiply", rb),
            ("add", k),
            "narrow",
            ("multiply", float(unit)),
            precision="float64",
            rounding="even",
            limit=(-reach, reach),
        )
        return ieee(a * whole_a + inner, ("multiply", 1 / unit), rounding="even", limit=limit) - self.offset


class QLinearMultiply(_Kernel, frozen=True):
    """`round(float(product) * ratio + zero_point)`, saturated; both float operations round."""

    name = "qlinear_multiply"
    opcode = 0xB1
    arity = (2, 2)

    a: Affine
    b: Affine

    @property
    def converts(self) -> bool:
        product = self.a.scale * self.b.scale
        return product < _LARGEST and product / self.output.scale < 1 << 14

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(self.converts, "the scales are too far apart")
        limit, (a, b) = self._limit(at), inputs
        ratio = np.float32(self.a.scale) * np.float32(self.b.scale) / np.float32(self.output.scale)
        product = at.register("mul.p", (a - self.a.zero_point) * (b - self.b.zero_point), 32, Role.TERM)
        scaled = ieee(product, ("multiply", ratio), ("add", self._zero(self.output)), rounding="even", limit=limit)
        return scaled - self.offset


class QLinearGlobalPool(Operator, frozen=True):
    """Each channel's int32 sum over the image, rescaled. The first axis is the batch."""

    name = "qlinear_global_pool"
    opcode = 0xB2

    input: Affine
    output: Affine
    channels_last: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), limit = inputs, _byte_limit(at)
        expect(len(x.shape) >= 3, "the input must have a batch, channels and an image")
        axis, image = (-1, x.shape[1:-1]) if self.channels_last else (1 - len(x.shape), x.shape[2:])
        acc = window_sum(at, "pool", x - self.input.zero_point, tuple(map(Slide, fixed(image))), axis, WRAPPING_INT32)
        with np.errstate(over="ignore"):
            divisor = np.float32(self.output.scale) * np.float32(math.prod(fixed(image)))
            factor = float(np.float32(self.input.scale) / divisor)
        return Float32((factor,), zero_point=self.output.zero_point, clamp=limit).lower(at, acc, axis)


class QLinearAveragePool(_Kernel, frozen=True):
    """Dequantises, and sums in floats. With `counted`, the divisor is the number of taps inside the
    image once that window's padding is added to it; otherwise of those inside the image."""

    name = "qlinear_average_pool"
    opcode = 0xB3

    input: Affine
    window: tuple[Slide, ...]
    axis: int = -3
    counted: tuple[Slide, ...] = ()

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), _ = inputs, self._limit(at)
        taps = Taps(self.window, self.axis, Taps(self.window, self.axis).channels(x.shape))
        return opaque(at.outputs[0].dtype, taps.result(x.shape, taps.groups), x, estimator=self)

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        with np.errstate(all="ignore"):
            real = (args[0].astype(np.float32) - np.float32(self.input.zero_point)) * np.float32(self.input.scale)
            mean = pooled(real, Taps(self.window, self.axis), self.counted)
            scaled = np.nan_to_num(mean / np.float32(self.output.scale) + self._zero(self.output))
        return round_to_integers(scaled, "even", (limit[0] + self.offset, limit[1] + self.offset)) - self.offset


class QLinearSoftmax(Operator, frozen=True):
    """A float softmax over `axes`. The kernel multiplies by `floor(1 / scale)` to quantise."""

    name = "qlinear_softmax"
    opcode = 0xB4

    input: Affine
    output: Affine
    axes: tuple[int, ...] = (-1,)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), _ = inputs, _byte_limit(at)
        expect(set(self.axes) <= set(range(-len(x.shape), 0)), f"there are no axes {list(self.axes)}")
        return opaque(at.outputs[0].dtype, x.shape, x, estimator=self)

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        (x,), axes = args, tuple(set(self.axes))
        powers = np.exp((x.astype(np.float64) - x.max(axes, keepdims=True)) * self.input.scale)
        levels = math.floor(np.float32(min(1 / self.output.scale, _LARGEST)))
        shares = round_to_integers(powers * float(levels) / powers.sum(axes, keepdims=True), "even", (0, 255))
        return np.clip(shares + self.output.zero_point, *limit)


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
        (x,), byte = inputs, INTEGER_TYPES["uint8"]
        expect(at.inputs[0].dtype == "float32", "the input must be float32")
        below, above = maximum(peak(elementwise(Multiply(), x, -1, is_float=True)), 0), maximum(peak(x), 0)
        span = maximum(float32("add", above, below), 0)  # never negative, which the maximum tells the intervals
        scale = select(span, ieee(span, ("divide", 255)), constant(to_ordinals(1), is_float=True))
        # The runtime's clamps send a NaN to the top in the zero point, and to the bottom in the values.
        zero = ieee(float32("divide", below, scale, nan=ORDINALS[1]), rounding="even", limit=byte)
        steps = ieee(float32("divide", x, scale, nan=ORDINALS[0]), rounding="even", limit=(-255, 255))
        return [clamp(steps + zero, *byte), scale, zero]
