"""Convolutions and matrix products of dequantised values.

Each has an integer sum: that of the runtime's kernel or, where it leaves the layer in floats, an integer back end's.
"""

from dataclasses import replace

import numpy as np

from prover.formats.onnx import movement
from prover.formats.onnx.catalogue import QUANTISE
from prover.formats.onnx.faults import Refused, refuted_unless
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import FileNode
from prover.formats.onnx.values import Quantised, Value
from prover.formats.reading.call import unknown_unless
from prover.formats.reading.scaling import Scaling
from prover_encodings.operators.floating import FloatArithmetic
from prover_encodings.operators.onnxruntime import FloatSum
from prover_encodings.operators.pointwise import Clamp
from prover_encodings.shapes import fixed

from . import biases, floats, meaning, sums
from .call import Call
from .groups import Ending, dequantised, ending, moved
from .optimisers import EVERY, X86
from .sums import KernelOperands

LAYERS = {"Conv": sums.conv, "ConvTranspose": sums.conv_transpose, "Gemm": sums.matmul, "MatMul": sums.matmul}

_DEEPEST = 16
_SAFE_FLOAT = 1e25  # no float sum of so small terms is infinite


def layer(call: Call) -> Value | None:
    """None if an operand is not made of integers."""
    x = _integers(call, 0) if call.optional(1) else None
    if not x:
        return None
    if not call[1].dequantised and call[1].data is None:
        return None
    op, end = call.node.op, ending(call)
    # The runtime itself quantises the float constants of such a layer.
    completes = bool(end) and op != "MatMul" and x.fuses and x.scaling.is_single
    weights = _integers(call, 1) or (_quantised_weights(call) if completes else None)
    if not weights:
        return None
    by_output = _by_output(call, weights)
    bias = biases.of_layer(call, x.scaling, by_output, completes and weights.fuses)
    y = end.scaling if end and end.fuses else None
    is_group = _is_group(call, x, weights, end) and (bias.fuses or not call.optional(2))
    if is_group and (result := _group(call, x, weights, bias, y)):
        return result
    unknown_unless(by_output and x.scaling.is_single, "no one scale suits all the terms of a sum")
    assert by_output
    return _in_floats(call, x, replace(weights, scaling=by_output), bias)


def _integers(call: Call, place: int, depth: int = 0) -> Quantised | None:
    """The integers of which an operand is a multiple. The runtime does not look for them as far as this does."""
    value, writer = call[place], call.scope.writers.get(call.node.inputs[place])
    if value.stored or not (value.dequantised and writer) or depth > _DEEPEST or len(writer.outputs) > 1:
        return value.stored
    before = call.at(writer)
    first = int(writer.op == "Mul" and before[0].data is not None)
    x = _integers(before, first, depth + 1)
    if not (x and x.scaling.is_single and x.scaling.is_positive):
        return None
    x, zero = replace(x, fuses=False), x.scaling.zero
    if writer.op in ("Mul", "Div") and (factor := before[1 - first].data) is not None and np.unique(factor).size == 1:
        with np.errstate(all="ignore"):
            scale = (np.multiply if writer.op == "Mul" else np.divide)(x.scaling.scale, factor.ravel()[:1])
        return replace(x, scaling=replace(x.scaling, scale=scale)) if value.shape == x.value.shape else None
    if writer.op == "Relu":
        return replace(x, value=before.move(Clamp(zero.item(), x.scaling.limit[1]), x.value)[0])
    if writer.op == "Pad" and movement.pads_with_zero(before):
        operands = x.value, before.optional(1), Value(x.value.dtype, (), zero.reshape(())), before.optional(3)
        return replace(x, value=movement.pad(replace(before, inputs=operands))[0])
    return next(iter(moved(before, x) or ()), None)


def _quantised_weights(call: Call) -> Quantised | None:
    """To int8, with one scale that spans them and 0."""
    data = call[1].data
    if data is None or data.dtype != np.float32 or not data.size:
        return None
    lo, hi = min(data.min(), np.float32(0)), max(data.max(), np.float32(0))
    with np.errstate(all="ignore"):
        scale = np.array([1 if lo == hi else (hi - lo) / np.float32(255)], np.float32)
    unknown_unless(
        0 < scale.item() < np.inf, "the runtime quantises its weights with a scale that is not a positive number"
    )
    found = Scaling(scale, np.rint(np.clip(-128 - lo / scale, -128, 127)).astype(np.int8))
    return Quantised(Value.of(found.quantise(data)), found)


def _by_output(call: Call, weights: Quantised) -> Scaling | None:
    """The weights' scaling, if it is the same for all the terms of each sum."""
    found, op, shape = weights.scaling, call.node.op, weights.value.dims
    if found.is_single:
        return found
    if op != "ConvTranspose":
        channels = -len(shape) if op == "Conv" else -2 if call.get("transB", 0) else -1
        return found if found.axis == channels and len(shape) > 1 else None
    # Its weights are (input channels, outputs of a group, *kernel).
    groups, zero = call.get("group", 1), np.broadcast_to(found.zero, found.scale.shape)
    if found.axis == 1 - len(shape):
        return replace(found, scale=np.tile(found.scale, groups), zero=np.tile(zero, groups))
    if found.axis == -len(shape) and shape[0] == groups:
        return replace(found, scale=found.scale.repeat(fixed(shape)[1]), zero=zero.repeat(fixed(shape)[1]))
    return None


def _is_group(call: Call, x: Quantised, weights: Quantised, end: Ending | None) -> bool:
    """Whether the runtime fuses the layer, if its types and its bias allow it."""
    op, scope = call.node.op, call.scope
    quantised = end or any(reader.op in QUANTISE for name in call.node.outputs for reader in scope.readers[name])
    if op == "ConvTranspose" or not (x.fuses and weights.fuses) or (quantised and not (end and end.fuses)):
        return False
    writer = scope.writers.get(call.node.inputs[1])
    if op == "MatMul" and not weights.scaling.is_single and writer and writer.op == "Transpose":
        return False
    if op == "Conv" or (op == "MatMul" and not end):
        return op == "MatMul" or bool(end)
    if not x.scaling.is_single or (end and not end.scaling.is_single):
        return False
    if op == "MatMul":
        return weights.scaling.is_single or (len(weights.value.dims) == 2 and weights.scaling.axis == -1)
    outputs = weights.value.dims[0 if call.get("transB", 0) else -1]
    return weights.scaling.scale.size in (1, outputs) and not transpose_after(call)


def transpose_after(call: Call) -> FileNode | None:
    """The Transpose that the runtime folds into a Gemm, by swapping the operands."""
    node, reader = call.node, call.groups.only_reader(call.node)
    if node.op != "Gemm" or len(node.inputs) > 2 or node.outputs[0] in call.scope.outputs:
        return None
    if not reader or reader.op != "Transpose" or reader.get("perm", (1, 0)) != (1, 0):
        return None
    # If only another rewrite made the two neighbours, a QuantizeLinear has been carried in between them by then.
    in_the_file = node.proto.output[:1] == reader.proto.input[:1]
    return reader if in_the_file or not ending(call) else None


def _group(call: Call, x: Quantised, weights: Quantised, bias: biases.Bias, y: Scaling | None) -> Value | None:
    """A layer that is fused on any kind of CPU is one node on all. Where it stays in floats, its sum has some slack."""
    scalings = [x.scaling, weights.scaling, *([y] if y else [])]
    kernels = {
        each: (each.held(x.scaling), each.held(weights.scaling))
        for each in EVERY
        if each.fuses_layer(call.node.op, scalings)
    }
    if not kernels:
        return None
    if call.node.op == "Gemm" and not (x.scaling.has_zero and weights.scaling.has_zero):  # which QGemm must be given
        kernels = {}
    exact = weights.scaling.dtype == "int8" and kernels.get(X86) != ("uint8", "int8")
    operands = replace(
        KernelOperands.of(x, weights, bias.integers), kernels=kernels, in_floats=not kernels, exact_on_x86=exact
    )
    unfused = [each for each in call.runtime.optimisers if each not in kernels]
    is_fused = len(unfused) < len(call.runtime.optimisers)
    if bias.integers and not (is_fused or bias.suits):
        return None
    if unfused and x.scaling.is_single and _by_output(call, weights):
        _float_factor(call, x, weights)
        operands = replace(operands, slack=floats.slack(call, x, weights, bias.integers, np.abs(bias.error)))
        _note_floats(call, f"{unfused[0].place}, the runtime by default" if kernels else "the runtime")
    elif not is_fused:
        return None
    try:
        return _fused(call, operands, x, weights, y, bias.error if is_fused else np.zeros(1))
    except Refused:
        if is_fused:
            raise
        return None


def _fused(
    call: Call, operands: KernelOperands, x: Quantised, weights: Quantised, y: Scaling | None, bias_error: Array
) -> Value:
    factor = sums.factors(x, weights, y, call.get("alpha", 1.0))
    if call.node.op == "MatMul" and not weights.scaling.is_single:
        rule = "the runtime fuses it, and then raises an error for a batch of matrices with a list of scales"
        refuted_unless("scales.count", len(weights.value.dims) <= 2, rule)
    result = LAYERS[call.node.op](call, operands, factor, y)
    if _by_output(call, weights):
        meaning.check_bias(call, operands, factor, y, bias_error)
    else:
        meaning.check_axis(call, x, weights, y)
    return dequantised(Quantised(result, y, early=True)) if y else result


def _float_factor(call: Call, x: Quantised, weights: Quantised) -> Array:
    with np.errstate(all="ignore"):
        factor = np.float32(call.get("alpha", 1.0)) * x.scaling.scale * weights.scaling.scale
        finite = all((np.abs(a) < _SAFE_FLOAT).all() for a in (x.scaling.scale, weights.scaling.scale, factor * 2**16))
    unknown_unless(finite, "the runtime's float sum may be infinite")
    return factor


def _note_floats(call: Call, who: str) -> None:
    note = "it and any others are claimed as an integer back end would sum them"
    call.draft.warn(f"{who} leaves {call.place} in floats; {note}", topic=who)


def _in_floats(call: Call, x: Quantised, weights: Quantised, bias: biases.Bias) -> Value:
    op = call.node.op
    factor = _float_factor(call, x, weights)
    operands = replace(KernelOperands.of(x, weights, bias.integers if bias.suits else None), kernels={}, in_floats=True)
    acc = LAYERS[op](call, operands)
    _note_floats(call, "the runtime")
    axis = 1 - len(acc.dims) if "Conv" in op else -1
    result = call.emit(FloatSum(tuple(factor.tolist()), axis), acc, dtype="float32")
    rest = call.optional(2)
    if not rest or operands.bias:
        return result
    if "Conv" in op:
        rest = call.reshaped(rest, (*rest.dims, *(1,) * (-1 - axis)))
    if (beta := call.get("beta", 1.0)) != 1:
        rest = call.emit(FloatArithmetic("multiply"), rest, Value.of(np.array(beta, np.float32)))
    return call.emit(FloatArithmetic("add"), result, rest)
