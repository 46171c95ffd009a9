"""The parts of a convolution's or a matrix product's kernel."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite import TensorType

from prover.errors import bad_input_unless
from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, Outcome, off_by, refuted_outside, refuted_unless
from prover.runtimes.multipliers import finite, split_all
from prover.runtimes.tflite.call import QUANTISED, Call, Operand, Translation
from prover.runtimes.tflite.kernels.scaling import fused_range, ratio, short
from prover.runtimes.tflite.kernels.windows import transposed_window, window
from prover.words import counted
from prover_encodings.algebra import signed
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.faults import Check, Miscomputation
from prover_encodings.operators.linear import Conv, Dense, MatMul
from prover_encodings.operators.requantisers import Double, Reduced, Requantiser
from prover_encodings.operators.scattering import ScatteredConvTranspose
from prover_encodings.window import Slide

LAYERS = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"

_WEIGHTS = {"int8": ("int8", "int4"), "uint8": ("uint8",), "int16": ("int8", "int4")}
_BIAS_OPTIONS = {TensorType.INT32: "int32", TensorType.INT64: "int64"}


@dataclass(frozen=True)
class WeightedLayer:
    """One of `LAYERS`. A kernel checks it, chooses an accumulator and a requantiser, and has it `summed`."""

    call: Call

    @property
    def x(self) -> Operand:
        return self.call[2 if self.call.name == "TRANSPOSE_CONV" else 0]

    @property
    def weights(self) -> Operand:
        return self.call[1]

    @property
    def bias(self) -> Operand | None:
        return self.call.optional(3 if self.call.name == "TRANSPOSE_CONV" else 2)

    @property
    def is_dense(self) -> bool:
        return self.call.name == "FULLY_CONNECTED"

    @property
    def axis(self) -> int:
        """The weights' axis of output channels."""
        return 3 if self.call.name == "DEPTHWISE_CONV_2D" else 0

    @property
    def channels(self) -> int:
        return self.weights.shape[self.axis]

    @property
    def taps(self) -> int:
        return math.prod(self.weights.shape) // self.channels

    @cached_property
    def window(self) -> tuple[Slide, ...]:
        call, kernel = self.call, self.weights.shape[1:3]
        if call.name != "TRANSPOSE_CONV":
            return window(call, self.x.shape, kernel, dilated=True)
        result = call.output.shape if call.keeps_shapes else tuple(call[0].integers())
        return transposed_window(call, self.x.shape, kernel, result)

    @property
    def weight_zero(self) -> int:
        """As the kernel takes it off. The signed convolutions never read it."""
        is_read = len(self.weights.scales) == 1 if self.is_dense else self.x.dtype == "uint8"
        return self.weights.zero if is_read else 0

    @property
    def named_bias_type(self) -> str | None:
        """What the option quantized_bias_type says, if the layer has it."""
        option = self.call.name != "DEPTHWISE_CONV_2D" and self.call.option("QuantizedBiasType")
        return _BIAS_OPTIONS.get(option, "another") if option else None

    def check_types(self) -> None:
        call, x, weights = self.call, self.x, self.weights
        known, types = weights.dtype in _WEIGHTS[call.typed(x)], f"{x.dtype} data and {weights.dtype} weights"
        has_kernel = self.is_dense and x.dtype == weights.dtype == "int16"
        unknown_unless(known or (weights.dtype in QUANTISED and not has_kernel), f"it has {types}")
        refuted_unless("type", known, f"it must not have {types}", MISCOMPUTES)
        unpacks = call.name != "TRANSPOSE_CONV" and (call.name, x.dtype) != ("DEPTHWISE_CONV_2D", "int16")
        refuted_unless("type", unpacks or weights.dtype != "int4", "its weights must have 8 bits, not 4", MISCOMPUTES)
        if self.is_dense:
            bad_input_unless(len(weights.shape) == 2 and 0 not in weights.shape, "its weights are not a matrix")
        else:
            has_four = len(x.shape) == len(weights.shape) == 4 and 0 not in x.shape + weights.shape
            bad_input_unless(has_four, "its operands need four axes")

    def sum_bits(self, may_be_narrow: bool = True) -> int:
        """A sum has the type of its bias. For int16 data that is int64, unless the kernel has both."""
        is_narrow = (self.bias.dtype if self.bias else self.named_bias_type) == "int32"
        return 32 if self.x.dtype != "int16" or (is_narrow and may_be_narrow) else 64

    def check_bias_type(self, bits: int) -> None:
        if self.bias:
            rule = f"its bias must be the int{bits} that the kernel reads it as, not {self.bias.dtype}"
            refuted_unless("bias_type", self.bias.dtype == f"int{bits}", rule, MISCOMPUTES)

    def check_scales(self, on_wrong_axis: Outcome) -> None:
        weights, scales = self.weights, self.weights.channel_scales()
        if len(scales) > 1:
            refuted_unless("scales", weights.dtype != "uint8", "its uint8 weights must have one scale", STOPS)
            axes = self.axis, weights.quantised_axis
            suits = all(0 <= a < len(weights.shape) and weights.shape[a] == len(scales) for a in axes)
            rule = f"its weights' scales must lie along axis {self.axis}, one for each output channel"
            refuted_unless("axis", suits, rule, on_wrong_axis)
        if self.bias and (self.x.dtype == "uint8" or (self.is_dense and len(scales) == 1)):
            found, wanted = self.call.quantisation(self.bias)[0], self.x.scale * weights.scale
            margin = f"2% of its output's, {self.call.output.scale:.6g}"
            rule = f"its bias's scale, {found:.9g}, must be sx * sw = {wanted:.9g} to within {margin}"
            refuted_unless("scale", ratio(abs(wanted - float(found)), self.call.output.scale) <= 0.02, rule, STOPS)

    @cached_property
    def factors(self) -> list[float]:
        """`sx * sw / sy` in float64: one, or one for each channel."""
        input_scale, output_scale = self.x.scale, self.call.output.scale
        products = input_scale * self.weights.channel_scales().astype(np.float64)
        return finite(products / output_scale if output_scale else products * math.inf).tolist()

    def summed(self, accumulator: Accumulator, requantiser: Requantiser) -> Translation:
        call, x, weights, bias = self.call, self.x, self.weights, self.bias
        bad_input_unless(
            not bias or math.prod(bias.shape) == self.channels,
            f"its bias does not suit {counted(self.channels, 'channel')}",
        )
        operands = _operands(x, weights, bias, self.weight_zero)
        fields: dict[str, Any] = {"accumulator": accumulator, "requantiser": requantiser}
        if self.is_dense:
            refuted_outside(
                "weights_format", call.option("WeightsFormat"), (0, 0), "its weights must not be shuffled", MISCOMPUTES
            )
            found = Translation(Dense(rows=True, **fields), operands, self.dense_shape())
        elif call.name == "CONV_2D":
            found = Translation(Conv(self.window, -1, x.shape[3] // weights.shape[3], **fields), operands)
        elif call.name == "DEPTHWISE_CONV_2D":
            rule = "its depth multiplier must fit an int16"
            refuted_outside("depth_multiplier", self.channels // x.shape[3], signed(16), rule, MISCOMPUTES)
            found = Translation(Conv(self.window, -1, x.shape[3], weight_axes=(3, 1, 2, 0), **fields), operands)
        else:
            found = Translation(ScatteredConvTranspose(self.window, -1, **fields), operands)
        return found.checking(*self._misread_weights(), *self._misread_bias())

    def dense_shape(self) -> tuple[int, ...]:
        x, stored = self.x, self.call.output.shape
        rows = x.shape[:-1] if self.call.option("KeepNumDims") else (math.prod(x.shape) // self.taps,)
        shape = (*rows, self.channels)
        return stored if self.call.keeps_shapes and math.prod(stored) == math.prod(shape) else shape

    def _misread_weights(self) -> Iterator[Check]:
        weights, (lo, hi), zero = self.weights, self.x.limit, self.x.zero
        if weights.quantised_axis != self.axis and len(set(weights.scales.tolist())) > 1:
            rule = (
                f"its weights' scales lie along axis {weights.quantised_axis}, but are applied along axis {self.axis}"
            )
            yield Miscomputation("kernel.axis", rule)
        if (left_out := np.abs(weights.zero_points - self.weight_zero)).any():
            steps = np.resize(left_out, len(self.factors)) * self.factors * self.taps * max(hi - zero, zero - lo)
            yield from off_by(steps.max(), "zero_point", "the kernel ignores the zero point of its weights")

    def _misread_bias(self) -> Iterator[Check]:
        """The kernels take a bias to be in steps of `sx * sw`, with no zero point."""
        bias = self.bias
        if not bias or len(bias.scales) not in (1, self.channels) or not self.call.output.scale:
            return
        stored = np.ravel(bias.data).astype(float) if bias.data is not None else np.array([float(bias.limit[1])])
        zeros = bias.zero_points
        zeros = zeros if len(zeros) == len(bias.scales) else np.resize(zeros, len(bias.scales))
        meant = (stored - zeros) * bias.scales / self.call.output.scale
        errors = np.abs(meant - stored * self.factors) - np.abs(meant) * 2.0**-22  # the scale is rounded to float32
        cause = "the kernel takes its bias to have scale sx * sw and no zero point, and the file gives it others"
        yield from off_by(errors.max(initial=0), "bias_scale", cause)


def fixed_point(call: Call, bits: int, factors: Iterable[float]) -> Double | Reduced:
    """The reference requantisation of a sum of so many bits."""
    if bits == 64:
        return short(call, factors, fused_range(call))
    return Double(*split_all(factors), zero_point=call.output.zero, clamp=fused_range(call))


def _operands(x: Operand, weights: Operand, bias: Operand | None, weight_zero: int) -> list[Operand | NDArray[Any]]:
    return [x, weights, bias or np.array(0, np.int32), np.array(x.zero, np.int32), np.array(weight_zero, np.int32)]


def batch_matmul(call: Call) -> Translation:
    """It has no kernel for a scale per channel, and takes whatever one the runtime sees."""
    a, b = call[0], call[1]
    bits = 32 if call.typed(a, among=("int8", "int16")) == "int8" else 64
    refuted_unless("type", b.dtype in (a.dtype, "int8"), f"it must not multiply {a.dtype} by {b.dtype}", STOPS)
    scale, zero = call.quantisation(b) if len(b.channel_scales()) > 1 else (b.scale, b.zero)
    if bits == 64:
        refuted_outside("zero_point", zero, (0, 0), "with int16 data, its second operand's zero point must be 0", STOPS)
    operator = MatMul(
        swap_x=bool(call.option("AdjX")),
        swap_weights=bool(call.option("AdjY")),
        accumulator=Accumulator(bits, bits),
        requantiser=fixed_point(call, bits, [ratio(a.scale * float(scale), call.output.scale)]),
    )
    return Translation(operator, _operands(a, b, None, zero)).checking(*_misread_scales(call, float(scale), zero))


def _misread_scales(call: Call, scale: float, zero: int) -> Iterator[Check]:
    """By how far the greatest sum is from its meaning, within the output's type."""
    a, b, y = call[0], call[1], call.output
    if len(b.scales) == 1:
        return
    unknown_unless(
        len(set(b.zero_points.tolist())) == 1 and b.zero_points[0] == zero, "its zero points differ by channel"
    )
    weights = np.abs(np.asarray(b.data if b.data is not None else np.full(b.shape, b.limit[0]), float) - zero)
    sums = weights.sum(-1 if call.option("AdjY") else -2).max() * (a.limit[1] - a.limit[0]) / 2
    given, meant = (np.minimum(ratio(sums * a.scale, y.scale) * s, y.limit[1]) for s in (scale, b.scales))
    steps = np.abs(np.minimum(given, meant) * (b.scales / scale - 1) if scale else meant).max()
    yield from off_by(steps, "scales", f"the kernel takes every scale of {b.name!r} for {scale:.6g}")
