"""Layers with float data and quantised weights."""

import math
from typing import Any

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless
from prover.runtimes.tflite.call import Call, Operand, Translation
from prover.runtimes.tflite.kernels.floats import clamped
from prover.runtimes.tflite.kernels.scaling import fused_ends
from prover.runtimes.tflite.kernels.windows import window
from prover_encodings.algebra import signed
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.hybrid import Hybrid
from prover_encodings.operators.linear import Conv, Dense, MatMul

_INT32 = Accumulator(32, 32)
_LANES = 8


def is_hybrid(x: Operand, weights: Operand) -> bool:
    return x.dtype == "float32" and weights.dtype in ("int4", "int8", "uint8")


def _check_x86(weights: Operand, asymmetric: bool) -> None:
    """The limits of the matrix kernel that even the reference resolver uses there."""
    unknown_unless(weights.data is not None, "it is a hybrid kernel whose weights are variable")
    rows = np.asarray(weights.data).reshape(weights.shape[0], -1)
    refuted_outside("weight", rows.min(), (-127, 127), "no weight of a hybrid kernel may be -128 on x86", MISCOMPUTES)
    if asymmetric:
        whole = rows[:, : rows.shape[1] // 16 * 16]
        lanes = whole.reshape(len(rows), -1, _LANES, 2).sum((1, 3), np.int64) if whole.size else np.zeros(1, int)
        for total in lanes.min(), lanes.max():
            refuted_outside(
                "weight_sum",
                total,
                signed(16),
                "on x86, each eighth of a row's weights must sum to an int16",
                MISCOMPUTES,
            )


def _check_per_channel(weights: Operand) -> None:
    suits = (len(weights.scales),) == weights.shape[weights.quantised_axis :][:1]
    refuted_unless("scales", suits, "its weights must have a scale for each channel", STOPS)


def hybrid(call: Call, x: Operand, weights: Operand, bias: Operand | None) -> Translation:
    unknown_unless(weights.dtype != "uint8", "it is a hybrid kernel with uint8 weights")
    call.typed(x, *([bias] if bias else []), among=("float32",))
    bad_input_unless(0 not in x.shape + weights.shape and x.shape, "an operand is empty")
    scales = weights.channel_scales()
    layer = _dense(call, x, weights) if call.name == "FULLY_CONNECTED" else _other(call, x, weights)
    shape = layer.pop("shape", None)
    operands = [x, weights, bias] if bias else [x, weights]
    return finished(call, Hybrid(scales=tuple(scales.tolist()), **layer), operands, shape)


def finished(call: Call, layer: Hybrid, operands: list[Operand], shape: tuple[int, ...] | None = None) -> Translation:
    """With its activation, and what it takes for granted."""
    text = "no row of a hybrid kernel's input is infinite, or so near 0 that its scale has no reciprocal"
    call.draft.assume("conversion", text)
    clamp = clamped(Translation(layer, operands, shape, rough=True), *fused_ends(call))
    assert isinstance(clamp, Translation)
    return clamp


def _dense(call: Call, x: Operand, weights: Operand) -> dict[str, Any]:
    bad_input_unless(len(weights.shape) == 2, "its weights are not a matrix")
    unknown_unless(call.option("WeightsFormat") == 0, "its weights are shuffled")
    (channels, depth), asymmetric = weights.shape, bool(call.option("AsymmetricQuantizeInputs"))
    _check_x86(weights, asymmetric)
    rows = x.shape[:-1] if call.option("KeepNumDims") else (math.prod(x.shape) // depth,)
    dense = Dense(rows=True, accumulator=_INT32)
    return {"row": depth, "asymmetric": asymmetric, "dense": dense, "shape": (*rows, channels)}


def _other(call: Call, x: Operand, weights: Operand) -> dict[str, Any]:
    if call.name == "BATCH_MATMUL":
        unknown_unless(
            not call.option("AdjX") and weights.dtype == "int8", "it is a hybrid kernel with a transposed input"
        )
        unknown_unless(
            math.prod(weights.shape[:-2]) == 1 and len(weights.shape) <= len(x.shape),
            "it is a hybrid kernel with a batch of weights",
        )
        matmul = MatMul(swap_weights=bool(call.option("AdjY")), accumulator=_INT32)
        return {"row": x.shape[-1], "asymmetric": bool(call.option("AsymmetricQuantizeInputs")), "matmul": matmul}
    bad_input_unless(len(x.shape) == len(weights.shape) == 4, "its operands need four axes")
    image, kernel = math.prod(x.shape[1:]), weights.shape[1:3]
    slides = window(call, x.shape, kernel, dilated=True)
    if call.name == "DEPTHWISE_CONV_2D":
        refuted_unless("type", weights.dtype == "int8", "its weights must have 8 bits, not 4", STOPS)
        _check_per_channel(weights)
        conv = Conv(slides, -1, x.shape[3], weight_axes=(3, 1, 2, 0), accumulator=_INT32)
        return {"row": image, "asymmetric": True, "conv": conv}
    groups = x.shape[3] // weights.shape[3]
    asymmetric = groups > 1 or len(set(weights.scales.tolist())) > 1
    if asymmetric:
        _check_per_channel(weights)
    else:
        _check_x86(weights, asymmetric)
    return {"row": image, "asymmetric": asymmetric, "conv": Conv(slides, -1, groups, accumulator=_INT32)}
