"""Operators that hold integer sums amid floats. The sums are claimed, and the results are any floats."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prover.formats.onnx.catalogue import DEQUANTISE
from prover.formats.onnx.faults import refuted_unless
from prover.formats.onnx.protos import Array
from prover.formats.onnx.quantised import dynamic
from prover.formats.onnx.values import BYTES, NIBBLES, Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.errors import expect
from prover_encodings.operators.pointwise import Clamp
from prover_encodings.shapes import Shape, fixed

from . import sums
from .call import Call, Handler
from .sums import KernelOperands

_DEFAULT_BLOCK = 32
_INT8_ACCURACY = 4


def _floats(call: Call, shapes: Sequence[Shape | None], dtype: str = "float32") -> list[Value]:
    return [call.anything(dtype, shape) for shape in shapes[: len(call.node.outputs)]]


def _named(call: Call, part: str) -> Call:
    return replace(call, node=replace(call.node, name=f"{call.node.name}/{part}"))


def _lstm(call: Call) -> list[Value]:
    """Each direction quantises the whole input, and at each step its own last result, before it multiplies them."""
    x, (directions, depth, gates), hidden = call[0], fixed(_three(call[1].dims)), _three(call[2].dims)[1]
    expect(call[2].shape == (directions, hidden, gates) and gates / 4 == hidden, "its weights do not suit each other")
    steps, batch, _ = _three(x.shape or (None,) * 3)
    # With a length for each sequence, it is only some part of the input that is quantised.
    whole = x.shape is not None and x.shape[-1] == depth and not call.optional(4)
    sources = {"input": x if whole else call.anything("float32", (1, 2, depth)), "state": None}
    for direction in range(directions):
        for (part, source), place, zeros in zip(sources.items(), (1, 2), (9, 11), strict=True):
            inner = _named(call, part + " backwards" * direction)
            values, _, zero = dynamic(inner, source or inner.anything("float32", (2, hidden)))
            expect(call.constant(zeros).shape[:1] == (directions,), "it needs zero points for each direction")
            _check_one_zero(call.constant(zeros))
            weights, weight_zero = (Value.of(call.constant(p)[direction, ...]) for p in (place, zeros))
            sums.matmul(inner, KernelOperands(values, weights, None, zero, weight_zero))
    state = directions, batch, hidden
    return _floats(call, [(steps, *state), state, state])


def _check_one_zero(zeros: Array) -> None:
    alike = zeros.ndim < 2 or (zeros == (zeros.flat[0] if zeros.dtype == np.uint8 else 0)).all()
    rule = "the runtime raises an error unless all channels have one zero point, which for int8 weights is 0"
    refuted_unless("zero_point.single", alike, rule)


def _three(shape: Shape) -> Shape:
    expect(len(shape) == 3, "its input and its weights must have three axes")
    return shape


def _attention(call: Call) -> list[Value]:
    """Only the product that makes the queries, keys and values is in integers."""
    unknown_unless(not call.node.has("qkv_hidden_sizes"), "of its options")
    acc = sums.matmul(call, KernelOperands(call[0], call[1], None, call.optional(6), call.optional(7)))
    shape = acc.shape and (*acc.dims[:-1], fixed(acc.dims[-1:])[0] // 3)
    return _floats(call, [shape, None], call[2].dtype)


def _few_bits(call: Call) -> Value:
    """It sums in floats, unless it is asked for the speed of int8."""
    x, bits, block, columns = call[0], call.get("bits", 4), call.get("block_size", 0), call.get("N", 0)
    if call.get("accuracy_level", 0) == _INT8_ACCURACY:
        expect(bits in (2, 4, 8) and block > 0 and columns > 0, "it needs 2, 4 or 8 bits, a block size and N")
        unknown_unless(not call.get("weight_prepacked", 0), "its weights are packed for one device")
        weights = _unpacked(call.constant(1), bits)
        expect(weights.size and weights.size % (columns * block) == 0, "its weights are not whole blocks")
        blocks, zero = weights.size // (columns * block), np.array(1 << bits - 1, np.uint8)
        if call.optional(3):
            unknown_unless(call[3].dtype == "uint8", "its zero points are floats")
            zero = _unpacked(call.constant(3), bits)
            expect(zero.size % columns == 0 and zero.size >= columns * blocks, "its zero points do not suit its blocks")
            zero = zero.reshape(columns, -1)[:, :blocks]
        _block_sums(call, weights.reshape(-1, block), zero.ravel())
    return call.anything(x.dtype, x.shape and (*x.shape[:-1], columns))


def _unpacked(packed: Array, bits: int) -> Array:
    expect(packed.dtype == np.uint8, "its weights and zero points must be packed in uint8")
    return (packed.reshape(-1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).ravel()


def _block_sums(call: Call, blocks: Array, zero: Array) -> None:
    """Each block of the input gets a scale of its own, so any block may hold any values from -127 to 127."""
    x = call.emit(Clamp(-127, 127), call.anything("int8", (1, blocks.shape[1])))
    sums.matmul(call, KernelOperands(x, Value.of(blocks.T), None, None, Value.of(zero), kernels={}, exact_on_x86=True))


def weights_alone(call: Call) -> Value | None:
    """The runtime makes a MatMulNBits of a product of floats and constant, dequantised weights."""
    writer = call.scope.writers.get(call.node.inputs[1]) if call.optional(1) else None
    if call.node.op == "Gemm" and (call.get("transA", 0) or call.get("transB", 0)):
        return None
    if not writer or writer.op not in DEQUANTISE or call[0].dequantised:
        return None
    source = call.at(writer)
    if source[0].data is None or source[0].dtype not in (*BYTES, *NIBBLES) or len(source[0].dims) != 2:
        return None
    weights, block = source.constant(0), source.get("block_size", 0)
    if source.constant(1).size > 1 and source.get("axis", 1) % 2 != (0 if block else 1):
        return None
    zero = source.constant(2) if source.optional(2) else np.zeros((), weights.dtype)
    (depth, columns), block = weights.shape, min(block or _DEFAULT_BLOCK, weights.shape[0])
    count = -(-depth // block)
    expect(zero.size == 1 or zero.shape in ((columns,), (count, columns)), "its zero points do not suit its weights")
    zero = np.broadcast_to(zero, (count, columns))
    filled = np.concatenate([weights, np.broadcast_to(zero[-1], (count * block - depth, columns))])
    _block_sums(call, filled.reshape(count, block, columns).swapaxes(1, 2).reshape(-1, block), zero.ravel())
    return call.anything(call[0].dtype, call[0].shape and (*call[0].shape[:-1], columns))


HANDLERS: dict[str, Handler] = {
    "com.microsoft.DynamicQuantizeLSTM": _lstm,
    "com.microsoft.MatMulNBits": _few_bits,
    "com.microsoft.QAttention": _attention,
}
