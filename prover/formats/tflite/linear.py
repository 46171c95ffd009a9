"""Convolutions and matrix products."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite import TensorType

from prover.formats.reading.call import need
from prover.formats.tflite.call import QUANTISED, Call, Operand, Translation, translates, valid
from prover.formats.tflite.faults import MISCOMPUTES, STOPS, fit, insist
from prover.formats.tflite.hybrid import hybrid, is_hybrid
from prover.formats.tflite.scaling import finite, fused_range, ratio, short, split_all
from prover.formats.tflite.windows import transposed_window, window
from prover_encodings.algebra import signed
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.linear import Conv, Dense, MatMul
from prover_encodings.operators.requantisers import Double, Float64, Reduced
from prover_encodings.operators.scattering import ScatteredConvTranspose

_WEIGHTS = {"int8": ("int8", "int4"), "uint8": ("uint8",), "int16": ("int8", "int4")}
_BIAS_OPTIONS = {TensorType.INT32: "int32", TensorType.INT64: "int64"}


def _check_types(call: Call, x: Operand, weights: Operand) -> None:
    known, types = weights.dtype in _WEIGHTS[call.typed(x)], f"{x.dtype} data and {weights.dtype} weights"
    has_kernel = (call.name, x.dtype, weights.dtype) == ("FULLY_CONNECTED", "int16", "int16")
    need(known or (weights.dtype in QUANTISED and not has_kernel), f"it has {types}")
    insist("type", known, f"it must not have {types}", MISCOMPUTES)
    unpacks = call.name != "TRANSPOSE_CONV" and (call.name, x.dtype) != ("DEPTHWISE_CONV_2D", "int16")
    insist("type", unpacks or weights.dtype != "int4", "its weights must have 8 bits, not 4", MISCOMPUTES)
    if not call.micro and (call.name == "CONV_2D" or (call.name, weights.dtype) == ("FULLY_CONNECTED", "int4")):
        symmetric = weights.dtype == "uint8" or not weights.zero_points.any()
        insist("zero_point", symmetric, "its signed weights' zero points must be 0", STOPS)


def _sum_bits(call: Call, x: Operand, bias: Operand | None, may_be_narrow: bool = True) -> int:
    """A sum has the type of its bias. For int16 data that is int64, unless the kernel has both."""
    option = call.name != "DEPTHWISE_CONV_2D" and call.option("QuantizedBiasType")
    named = _BIAS_OPTIONS.get(option)
    narrow = (bias.dtype if bias else named) == "int32"
    bits = 32 if x.dtype != "int16" or (narrow and may_be_narrow) else 64
    if not call.micro and x.dtype == "int16" and option:
        agrees = named and (not bias or bias.dtype == named)
        insist("bias_type", agrees, "its option quantized_bias_type must name the bias's type", STOPS)
    if bias:
        rule = f"its bias must be the int{bits} that the kernel reads it as, not {bias.dtype}"
        insist("bias_type", _reads_alike(call, bias, bits), rule, MISCOMPUTES)
    return bits


def _reads_alike(call: Call, bias: Operand, bits: int) -> bool:
    if bias.dtype == f"int{bits}" or (call.micro and (call.name, bias.dtype, bits) == ("TRANSPOSE_CONV", "int16", 64)):
        return True
    unchecked = call.micro and (bias.dtype, bits) == ("int64", 32) and bias.data is not None
    values = np.ravel(np.asarray(bias.data)) if unchecked else None
    return values is not None and np.array_equal(values.view(np.int32)[: len(values)], values)


def _check_bias(call: Call, x: Operand, weights: Operand, bias: Operand) -> None:
    scale, zero = call.quantisation(bias)
    dense = call.name == "FULLY_CONNECTED"
    if not (call.micro or dense or (call.name, x.dtype) == ("TRANSPOSE_CONV", "uint8")):
        fit("zero_point", zero, (0, 0), "its bias's zero point must be 0", STOPS)
    if x.dtype == "uint8" or (dense and len(weights.scales) == 1):
        wanted = x.scale * weights.scale
        margin = f"2% of its output's, {call.output.scale:.6g}"
        rule = f"its bias's scale, {scale:.9g}, must be sx * sw = {wanted:.9g} to within {margin}"
        insist("scale", ratio(abs(wanted - float(scale)), call.output.scale) <= 0.02, rule, STOPS)


def _factors(call: Call, x: Operand, weights: Operand, bias: Operand | None, axis: int) -> list[float]:
    scales, dense = weights.channel_scales(), call.name == "FULLY_CONNECTED"
    if len(scales) > 1:
        insist("scales", weights.dtype != "uint8", "its uint8 weights must have one scale", STOPS)
        axes = (axis, weights.quantised_axis)
        suits = all(0 <= a < len(weights.shape) and weights.shape[a] == len(scales) for a in axes)
        rule = f"its weights' scales must lie along axis {axis}, one for each output channel"
        insist("axis", suits, rule, MISCOMPUTES if call.micro else STOPS)
        insist("axis", call.micro or not dense or weights.quantised_axis == axis, rule, STOPS)
    if bias:
        _check_bias(call, x, weights, bias)
    input_scale, output_scale = x.scale, call.output.scale
    return finite([ratio(input_scale * scale, output_scale) for scale in scales.tolist()])


def _fixed_point(call: Call, bits: int, factors: Iterable[float]) -> Double | Reduced:
    if bits == 64:
        return short(call, factors, fused_range(call))
    return Double(*split_all(factors), zero_point=call.output.zero, clamp=fused_range(call))


def _operands(
    x: Operand, weights: Operand, bias: Operand | None, weight_zero: int, channels: int
) -> list[Operand | NDArray[Any]]:
    valid(not bias or math.prod(bias.shape) == channels, f"its bias does not suit {channels} channels")
    return [x, weights, bias or np.array(0, np.int32), np.array(x.zero, np.int32), np.array(weight_zero, np.int32)]


def _convolution(
    call: Call, x: Operand, weights: Operand, bias: Operand | None, axis: int, may_be_narrow: bool
) -> tuple[dict[str, Any], list[Operand | NDArray[Any]]]:
    """The fields and the operands that all convolutions have. `axis` is the weights' output axis."""
    _check_types(call, x, weights)
    valid(len(x.shape) == len(weights.shape) == 4 and 0 not in x.shape + weights.shape, "its operands need four axes")
    bits = _sum_bits(call, x, bias, may_be_narrow)
    requantiser = _fixed_point(call, bits, _factors(call, x, weights, bias, axis))
    weight_zero = weights.zero if x.dtype == "uint8" else 0  # the signed kernels never read it
    fields = {"axis": -1, "accumulator": Accumulator(bits, 32), "requantiser": requantiser}
    return fields, _operands(x, weights, bias, weight_zero, weights.shape[axis])


@translates(CONV_2D="Conv2DOptions")
def conv(call: Call) -> Translation:
    x, weights = call[0], call[1]
    if is_hybrid(x, weights):
        return hybrid(call, x, weights, call.optional(2))
    fields, operands = _convolution(call, x, weights, call.optional(2), 0, may_be_narrow=True)
    insist("bias", call.micro or call.optional(2), "it must have a bias", STOPS)
    slides = window(call, x.shape, weights.shape[1:3], dilated=True)
    return Translation(Conv(slides, groups=x.shape[3] // weights.shape[3], **fields), operands)


@translates(DEPTHWISE_CONV_2D="DepthwiseConv2DOptions")
def depthwise_conv(call: Call) -> Translation:
    x, weights = call[0], call[1]
    if is_hybrid(x, weights):
        return hybrid(call, x, weights, call.optional(2))
    fields, operands = _convolution(call, x, weights, call.optional(2), 3, may_be_narrow=False)
    multiplier = weights.shape[3] // x.shape[3]
    fit("depth_multiplier", multiplier, signed(16), "its depth multiplier must fit an int16", MISCOMPUTES)
    if call.micro:  # LiteRT works it out
        rule = "its depth multiplier must agree with its weights"
        fit("depth_multiplier", call.option("DepthMultiplier"), (multiplier, multiplier), rule, MISCOMPUTES)
    slides = window(call, x.shape, weights.shape[1:3], dilated=True)
    return Translation(Conv(slides, groups=x.shape[3], weight_axes=(3, 1, 2, 0), **fields), operands)


@translates(TRANSPOSE_CONV="TransposeConvOptions")
def transpose_conv(call: Call) -> Translation:
    weights, x = call[1], call[2]
    fields, operands = _convolution(call, x, weights, call.optional(3), 0, may_be_narrow=not call.micro)
    result = call.output.shape if call.trusts_shapes else tuple(call[0].integers())
    slides = transposed_window(call, x.shape, weights.shape[1:3], result)
    return Translation(ScatteredConvTranspose(slides, **fields), operands)


@translates(FULLY_CONNECTED="FullyConnectedOptions")
def fully_connected(call: Call) -> Translation:
    x, weights, bias = call[0], call[1], call.optional(2)
    if is_hybrid(x, weights):
        return hybrid(call, x, weights, bias)
    _check_types(call, x, weights)
    shuffled = call.option("WeightsFormat")
    need(not shuffled or call.micro or x.dtype != "uint8", "its weights are shuffled")
    fit("weights_format", shuffled, (0, 0), "its weights must not be shuffled", MISCOMPUTES)
    valid(len(weights.shape) == 2 and 0 not in weights.shape, "its weights are not a matrix")
    (channels, depth), bits, factors = weights.shape, _sum_bits(call, x, bias), _factors(call, x, weights, bias, 0)
    requantiser: Double | Reduced | Float64
    if call.micro:
        requantiser = _fixed_point(call, bits, factors)
    else:
        requantiser = Float64(tuple(factors), zero_point=call.output.zero, clamp=fused_range(call))
    rows = x.shape[:-1] if call.option("KeepNumDims") else (math.prod(x.shape) // depth,)
    shape = (*rows, channels)
    if call.trusts_shapes and math.prod(call.output.shape) == math.prod(shape):
        shape = call.output.shape
    operator = Dense(rows=True, accumulator=Accumulator(bits, 32), requantiser=requantiser)
    return Translation(operator, _operands(x, weights, bias, weights.zero if len(factors) == 1 else 0, channels), shape)


@translates(BATCH_MATMUL="BatchMatMulOptions")
def batch_matmul(call: Call) -> Translation:
    a, b = call[0], call[1]
    if is_hybrid(a, b):
        return hybrid(call, a, b, None)
    bits = 32 if call.typed(a, among=("int8", "int16")) == "int8" else 64
    insist("type", b.dtype in (a.dtype, "int8"), f"it must not multiply {a.dtype} by {b.dtype}", STOPS)
    if bits == 64:
        fit("zero_point", b.zero, (0, 0), "with int16 data, its second operand's zero point must be 0", STOPS)
    operator = MatMul(
        swap_x=bool(call.option("AdjX")),
        swap_weights=bool(call.option("AdjY")),
        accumulator=Accumulator(bits, bits),
        requantiser=_fixed_point(call, bits, [ratio(a.scale * b.scale, call.output.scale)]),
    )
    return Translation(operator, _operands(a, b, None, b.zero, 1))
