"""The convolutions and matrix products that XNNPACK runs."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless
from prover.runtimes.litert.hybrid import finished
from prover.runtimes.tflite.call import Call, Operand, Translation
from prover.runtimes.tflite.kernels.linear import WeightedLayer
from prover.runtimes.tflite.kernels.scaling import fused_ends
from prover.runtimes.xnnpack.arithmetic import Xnnpack, check_factors, factors
from prover.runtimes.xnnpack.values import Value, check_scales
from prover_encodings.operators.hybrid import Hybrid
from prover_encodings.operators.linear import Conv, Dense, Linear, MatMul
from prover_encodings.operators.scattering import ScatteredConvTranspose


def value(x: Operand) -> Value:
    return Value(x.name, x.dtype, x.scales[0], int(x.zero_points[0]))


def weighted_sum(xnnpack: Xnnpack, call: Call) -> Translation:
    layer = WeightedLayer(call)
    weights, bias = layer.weights, layer.bias
    if layer.x.dtype == "float32":
        return _dynamic(xnnpack, layer)
    x, y = value(layer.x), value(call.output)
    suits = x.dtype == y.dtype == weights.dtype.replace("int4", "int8") and not weights.blocks
    refuted_unless("type", suits, f"XNNPACK needs it not to have {x.dtype} data and {weights.dtype} weights", STOPS)
    _check_weights(layer)
    if bias:
        refuted_unless(
            "bias_type", bias.dtype == "int32", f"XNNPACK needs its bias to be int32, not {bias.dtype}", STOPS
        )
        refuted_unless("zero_point", not bias.zero_points.any(), "XNNPACK needs its bias's zero points to be 0", STOPS)
        if not layer.is_dense or x.dtype == "uint8":
            rule = "XNNPACK needs its bias to have as many scales as its weights"
            refuted_outside("scales", len(bias.scales), (len(weights.scales),) * 2, rule, STOPS)
    if call.name == "DEPTHWISE_CONV_2D":
        wanted, rule = layer.channels // layer.x.shape[3], "its option depth_multiplier must suit its channels"
        refuted_outside("depth_multiplier", call.option("DepthMultiplier"), (wanted, wanted), rule, MISCOMPUTES)
    found = factors(x, weights.scales, y)
    check_factors(found)
    summed = layer.summed(xnnpack.accumulator(weights.dtype), xnnpack.requantiser(found, y, fused_ends(call)))
    assert isinstance(summed.operator, Linear)
    return replace(summed, operator=xnnpack.with_lanes(summed.operator, weights.dtype, weights.data))


def _check_weights(layer: WeightedLayer) -> None:
    weights = layer.weights
    refuted_unless("scale", len(weights.scales), f"XNNPACK needs tensor {weights.name!r} to have a scale", STOPS)
    check_scales(weights.name, weights.scales)
    if weights.dtype == "uint8":
        value(weights)
    elif weights.dtype == "int4":
        unknown_unless(not weights.zero_points.any(), "its int4 weights have a zero point")
    elif layer.is_dense or len(weights.scales) > 1:
        refuted_unless(
            "zero_point", not weights.zero_points.any(), "XNNPACK needs its weights' zero points to be 0", STOPS
        )


def batch_matmul(xnnpack: Xnnpack, call: Call) -> Translation:
    a, b = call[0], call[1]
    swaps = {"swap_x": bool(call.option("AdjX")), "swap_weights": bool(call.option("AdjY"))}
    if a.dtype == "float32":
        unknown_unless(not call.option("AdjX"), "it is a hybrid kernel with a transposed input")
        is_one = math.prod(b.shape[:-2]) == 1 and len(b.shape) <= len(a.shape)
        unknown_unless(is_one and b.data is not None, "it is a hybrid kernel with variable weights, or a batch of them")
        refuted_unless("zero_point", not b.zero_points.any(), "XNNPACK needs its weights' zero points to be 0", STOPS)
        matmul = MatMul(swap_weights=swaps["swap_weights"], accumulator=xnnpack.accumulator(b.dtype))
        return finished(call, _hybrid(a.shape[-1], b.scales, matmul=matmul), [a, b])
    refuted_unless("type", a.dtype == call.output.dtype == "int8", "XNNPACK needs its tensors to be int8", STOPS)
    x, y = value(a), value(call.output)
    found = factors(x, b.scales, y)
    check_factors(found)
    requantiser = xnnpack.requantiser(found, y, fused_ends(call))
    operator = MatMul(
        swap_x=swaps["swap_x"],
        swap_weights=swaps["swap_weights"],
        accumulator=xnnpack.accumulator(b.dtype),
        requantiser=requantiser,
    )
    return Translation(
        xnnpack.with_lanes(operator, b.dtype, b.data),
        [a, b, np.array(0, np.int32), np.array(x.zero, np.int32), np.array(0, np.int32)],
    )


def _hybrid(row: int, scales: Any, **fields: Any) -> Hybrid:
    return Hybrid(row, tuple(scales.tolist()), asymmetric=True, gain=True, reordered=True, **fields)


def _dynamic(xnnpack: Xnnpack, layer: WeightedLayer) -> Translation:
    """It quantises each row of a dense layer's input, and each image of a convolution's."""
    call, x, weights, bias = layer.call, layer.x, layer.weights, layer.bias
    bad_input_unless(x.shape and 0 not in x.shape, "its input is empty")
    refuted_unless("bias_type", not bias or bias.dtype == "float32", "XNNPACK needs its bias to be float32", STOPS)
    unknown_unless(not bias or bias.data is not None, "it is a hybrid kernel with a variable bias")
    operands, accumulator = [x, weights, bias] if bias else [x, weights], xnnpack.accumulator(weights.dtype)
    if blocks := weights.blocks:
        count = layer.taps // blocks.size if blocks.size > 0 else 0
        suits = blocks.scales is not None and (len(blocks.scales), layer.taps) == (
            layer.channels * count,
            count * blocks.size,
        )
        unknown_unless(
            suits and weights.dtype == "int4" and not blocks.has_zero_points, "its blocks are not plain rows of int4"
        )
        assert blocks.scales is not None
        check_scales(weights.name, blocks.scales)
        dense = Dense(rows=True, accumulator=accumulator)
        operator = _hybrid(layer.taps, xnnpack.block_scales(blocks.scales), dense=dense, blocks=count)
        return finished(call, operator, operands, layer.dense_shape())
    _check_weights(layer)
    unknown_unless(not weights.zero_points.any(), "it is a hybrid kernel whose weights have a zero point")
    if layer.is_dense:
        operator = _hybrid(layer.taps, weights.scales, dense=Dense(rows=True, accumulator=accumulator))
        return finished(call, operator, operands, layer.dense_shape())
    image = math.prod(x.shape[1:])
    if call.name == "CONV_2D":
        conv = Conv(layer.window, -1, x.shape[3] // weights.shape[3], accumulator=accumulator)
        return finished(call, _hybrid(image, weights.scales, conv=conv), operands)
    transposed = ScatteredConvTranspose(layer.window, -1, accumulator=accumulator)
    return finished(call, _hybrid(image, weights.scales, transposed=transposed), operands)
