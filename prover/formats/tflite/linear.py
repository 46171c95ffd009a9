"""Convolutions and matrix products."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite import TensorType

from prover.formats.reading.call import need
from prover.formats.tflite.call import Call, Operand, Translation, translates, valid
from prover.formats.tflite.scaling import fused_range, split_all
from prover.formats.tflite.windows import transposed_window, window
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.linear import Conv, Dense, MatMul
from prover_encodings.operators.requantisers import Double, Float64, Reduced
from prover_encodings.operators.scattering import ScatteredConvTranspose

_WEIGHTS = {"int8": ("int8", "int4"), "uint8": ("uint8",), "int16": ("int8", "int4")}


def _check_types(call: Call, x: Operand, weights: Operand) -> None:
    need(x.dtype != "float32" or weights.dtype == "float32", "it is a hybrid kernel, with integer sums between floats")
    need(weights.dtype in _WEIGHTS[call.typed(x)], f"it has {x.dtype} data and {weights.dtype} weights")


def _sum_bits(call: Call, x: Operand, bias: Operand | None, may_be_narrow: bool = True) -> int:
    """A sum has the type of its bias. For int16 data that is int64, unless the kernel has both."""
    narrow = bias.dtype == "int32" if bias else call.option("QuantizedBiasType") == TensorType.INT32
    bits = 32 if x.dtype != "int16" or (narrow and may_be_narrow) else 64
    need(not bias or bias.dtype == f"int{bits}", f"its kernel reads the bias as int{bits}, which it is not")
    return bits


def _factors(call: Call, x: Operand, weights: Operand, axis: int) -> list[float]:
    scales = weights.channel_scales()
    suits = weights.dtype != "uint8" and (len(scales),) == weights.shape[axis:][:1]
    need(len(scales) == 1 or suits, "its weights have neither one scale nor one for each output channel")
    return [x.scale * scale / call.output.scale for scale in scales.tolist()]


def _fixed_point(call: Call, bits: int, factors: Iterable[float]) -> Double | Reduced:
    kind, most = (Double, 30) if bits == 32 else (Reduced, 7)
    return kind(*split_all(factors, most), zero_point=call.output.zero, clamp=fused_range(call))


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
    need(x.dtype != "int16" or x.zero == call.output.zero == 0, "int16 needs zero points of 0")
    bits = _sum_bits(call, x, bias, may_be_narrow)
    requantiser = _fixed_point(call, bits, _factors(call, x, weights, axis))
    weight_zero = weights.zero if x.dtype == "uint8" else 0  # the signed kernels never read it
    fields = {"axis": -1, "accumulator": Accumulator(bits, 32), "requantiser": requantiser}
    return fields, _operands(x, weights, bias, weight_zero, weights.shape[axis])


@translates(CONV_2D="Conv2DOptions")
def conv(call: Call) -> Translation:
    x, weights = call[0], call[1]
    fields, operands = _convolution(call, x, weights, call.optional(2), 0, may_be_narrow=True)
    slides = window(call, x.shape, weights.shape[1:3], dilated=True)
    return Translation(Conv(slides, groups=x.shape[3] // weights.shape[3], **fields), operands)


@translates(DEPTHWISE_CONV_2D="DepthwiseConv2DOptions")
def depthwise_conv(call: Call) -> Translation:
    x, weights = call[0], call[1]
    fields, operands = _convolution(call, x, weights, call.optional(2), 3, may_be_narrow=False)
    agrees = call.option("DepthMultiplier") * x.shape[3] == weights.shape[3]
    need(agrees or not call.micro, "its depth multiplier contradicts its weights")  # LiteRT works it out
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
    _check_types(call, x, weights)
    need(call.option("WeightsFormat") == 0, "its weights are shuffled")
    valid(len(weights.shape) == 2 and 0 not in weights.shape, "its weights are not a matrix")
    (channels, depth), bits, factors = weights.shape, _sum_bits(call, x, bias), _factors(call, x, weights, 0)
    requantiser: Double | Reduced | Float64
    if call.micro and (weights.dtype != "int4" or (x.dtype == "int8" and len(factors) == 1)):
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
    need(a.dtype != "float32" or b.dtype == "float32", "it is a hybrid kernel, with integer sums between floats")
    bits = 32 if call.typed(a, among=("int8", "int16")) == "int8" else 64
    need(b.dtype in (a.dtype, "int8"), f"it multiplies {a.dtype} by {b.dtype}")
    operator = MatMul(
        swap_x=bool(call.option("AdjX")),
        swap_weights=bool(call.option("AdjY")),
        accumulator=Accumulator(bits, bits),
        requantiser=_fixed_point(call, bits, [a.scale * b.scale / call.output.scale]),
    )
    return Translation(operator, _operands(a, b, None, b.zero, 1))
