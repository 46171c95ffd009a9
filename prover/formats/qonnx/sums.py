"""Convolutions and matrix products of quantised tensors, as the integer sums that hardware forms."""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Value
from prover.formats.onnx.windows import window
from prover.formats.reading.call import NotModelled, unknown_unless
from prover_encodings.errors import expect
from prover_encodings.operators.linear import Conv, ConvTranspose, MatMul
from prover_encodings.operators.movement import Transpose
from prover_encodings.shapes import fixed

from .accumulators import Accumulation
from .context import QonnxNode, Translator
from .curves import Curve, whole
from .operands import aligned, bipolar, plain
from .signals import Signal


def _annotated(layer: QonnxNode, total: Accumulation, curve: Curve) -> Signal:
    """An integer type that the file gives the result is the sum's own, if that is not scaled."""
    kind = layer.network.types.get(layer.output)
    if kind is None or kind.unit != 1 or curve.operations:
        return replace(total.emit(layer.call), curve=curve)
    return total.emit(layer.call, kind.budget("its finn_datatype"))


def _operands(layer: QonnxNode) -> tuple[Signal, Signal] | None:
    call, x, weights = layer.call, layer.signal(0), layer.signal(1)
    if x.root.data is not None and weights.root.data is not None:
        return None
    if x.is_quantised and weights.is_quantised:
        return x, weights
    unknown_unless(
        layer.network.lost.isdisjoint(call.node.inputs[:2]), "the integers of an operand could not be followed"
    )
    lacking = "its input is" if weights.is_quantised else "its weights are" if x.is_quantised else "its operands are"
    call.draft.assume("unclaimed", f"{call.place} is a float sum, as {lacking} not quantised")
    return None


def _finished(
    layer: QonnxNode, total: Accumulation, scale: Array, bias: Value | None, axis: int, beta: float = 1
) -> Value:
    """`scale` broadcasts against the result, whose channels lie on `axis`."""
    if bias is not None and bias.data is None:
        raise NotModelled("its bias is not a constant")
    real = np.zeros(()) if bias is None or bias.data is None else bias.data.astype(np.float64) * beta
    outputs = total.weights.root.dims[total.output_axis]
    if isinstance(total.operator, Conv):
        real = real.reshape(-1, *(1,) * (-1 - axis))
    suits = real.shape[axis:][:1] in ((), (1,), (outputs,)) and real.ndim <= len(total.x.root.dims)
    expect(suits, f"its bias does not suit {outputs} channels")
    curve = Curve().then("multiply", scale)
    levels = whole(real / scale) if scale.all() else None
    if levels is None or levels.size not in (1, *levels.shape[axis:][:1]):
        curve = curve.then("add", real)
    elif levels.any():
        total = replace(total, bias=levels.ravel())
    return layer.give(_annotated(layer, total, curve), "acc")


def _conv(layer: QonnxNode) -> Value | None:
    if not (operands := _operands(layer)):
        return None
    call, last = layer.call, layer.is_channels_last
    dims, shape, groups = operands[0].root.dims, fixed(operands[1].root.dims), call.get("group", 1)
    rank = len(shape)
    expect(rank == len(dims) >= 3 and groups >= 1, "its weights or its number of groups make no convolution")
    axis, image, kernel = (-1, dims[1:-1], shape[1:-1]) if last else (1 - rank, dims[2:], shape[2:])
    is_depthwise = groups == dims[axis] == shape[0]
    x, x_scale = aligned(call, operands[0], [a for a in range(-rank, 0) if a != axis or not is_depthwise], "its input")
    weights, scale = aligned(call, operands[1], range(1 - rank, 0), "its weights")
    operator = Conv(window(call, image, kernel), axis, groups, weight_axes=() if last else (0, *range(2, rank), 1))
    scale = x_scale * scale.reshape(-1, *(1,) * (-1 - axis))
    return _finished(layer, Accumulation(operator, x, weights, 0), scale, call.optional(2), axis)


def _conv_transpose(layer: QonnxNode) -> Value | None:
    if not (operands := _operands(layer)):
        return None
    call, dims, shape = layer.call, operands[0].root.dims, fixed(operands[1].root.dims)
    rank, axis = len(shape), 1 - len(shape)
    expect(rank == len(dims) >= 3, "its weights make no convolution")
    explicit = call.get("auto_pad", "NOTSET") == "NOTSET" and not call.node.has("output_shape")
    unknown_unless(explicit and call.get("group", 1) == 1, "it has groups, or pads that are not given")
    x, x_scale = aligned(call, operands[0], range(-rank, 0), "its input")
    weights, scale = aligned(call, operands[1], [-rank, *range(2 - rank, 0)], "its weights")
    (ordered,) = call.move(Transpose((1, *range(2, rank), 0)), weights.root)
    extra = call.get("output_padding", ()) or (0,) * (rank - 2)
    expect(len(extra) == rank - 2, "its output_padding does not suit its kernel")
    slides = zip(window(call, dims[2:], shape[2:]), extra, strict=True)
    operator = ConvTranspose(tuple(changed(s, after=s.after - n, transposed=True) for s, n in slides), axis)
    total = Accumulation(operator, x, replace(weights, root=ordered), 0)
    return _finished(layer, total, x_scale * scale, call.optional(2), axis)


def _matmul(layer: QonnxNode) -> Value | None:
    if not (operands := _operands(layer)):
        return None
    call = layer.call
    unknown_unless(min(len(operand.root.dims) for operand in operands) >= 2, "an operand is a vector")
    swap_x, swap_weights = bool(call.get("transA", 0)), bool(call.get("transB", 0))
    x, x_scale = aligned(call, operands[0], [-2 if swap_x else -1], "its input")
    weights, scale = aligned(call, operands[1], [-1 if swap_weights else -2], "its weights")
    if swap_x:
        x_scale = np.atleast_2d(x_scale).T
    if swap_weights:
        scale = np.atleast_2d(scale).T
    total = Accumulation(MatMul(swap_x, swap_weights), x, weights, -2 if swap_weights else -1)
    scale = x_scale * scale * call.get("alpha", 1.0)
    return _finished(layer, total, scale, call.optional(2), -1, call.get("beta", 1.0))


def _xnor_popcount(layer: QonnxNode) -> Value:
    call = layer.call
    x, weights = (bipolar(call, plain(call, layer.signal(place), "an operand")) for place in range(2))
    return layer.give(_annotated(layer, Accumulation(MatMul(), x, weights, -1).counting(), Curve()), "acc")


def _unsupported(layer: QonnxNode) -> None:
    if _operands(layer):
        raise NotModelled("it is an integer sum of a kind that is not read")


TRANSLATORS: dict[str, Translator] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Einsum": _unsupported,
    "Gemm": _matmul,
    "MatMul": _matmul,
    "XnorPopcountMatMul": _xnor_popcount,
}
