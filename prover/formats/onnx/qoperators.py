"""Operators that are quantised in the file: conversions, the QOperator format and dynamic quantisation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from prover.formats.reading.call import NotModelled, need
from prover_encodings.algebra import signed
from prover_encodings.errors import NeedsShape, expect
from prover_encodings.operators.conversion import Dequantise, Quantise
from prover_encodings.operators.floating import FloatArithmetic
from prover_encodings.operators.logic import Select
from prover_encodings.operators.movement import Concat, Pick
from prover_encodings.operators.onnxruntime import DynamicQuantise
from prover_encodings.operators.pointwise import Subtract
from prover_encodings.shapes import fixed, is_fixed, size

from . import kernels, sums
from .catalogue import DEQUANTISE, QUANTISE
from .inference import broadcast
from .protos import TYPE_NAMES
from .refusals import require, require_within
from .scope import Call, Handler, Scope, from_end
from .sums import Sum
from .values import NARROW, NIBBLES, HidesIntegers, Quantised, Scaling, Value


def scaling(call: Call, place: int, dtype: str) -> Scaling:
    """The scale at an input, and the zero point after it, whose type is `dtype` if it is left out."""
    scale = call.constant(place)
    zero = call.constant(place + 1) if call.optional(place + 1) else None
    dtype = dtype if zero is None else call[place + 1].dtype
    need(scale.dtype == np.float32 and dtype in (*NARROW, "int32"), f"{dtype} with {scale.dtype}")
    need(scale.ndim <= 1 and not call.get("block_size", 0), "it is quantised in blocks")
    expect(scale.size and (zero is None or zero.size), "a scale or zero point is empty")
    zeros = np.zeros(1, dtype.replace("4", "8")) if zero is None else zero.ravel()
    return Scaling(scale.ravel(), zeros, has_zero=zero is not None, nibbles=dtype in NIBBLES)


def _operand(call: Call, place: int) -> Quantised:
    """An input that is followed by its scale and zero point."""
    x = call[place]
    found = scaling(call, place + 1, x.dtype)
    need(x.is_integer, "the type of an operand is not known")
    expect(found.dtype == x.dtype, f"input {place} is {x.dtype}, but its zero point is {found.dtype}")
    if found.is_single and x.known is None:
        scale = found.scale.item()
        call.scope.change(x, zero_point=found.zero.item(), scale=scale if 0 < scale < np.inf else None)
    return Quantised(x, found)


def _along_axis(call: Call, found: Scaling) -> Scaling:
    if found.is_single:
        return found
    axis = from_end(call.get("axis", 1), len(call[0].dims))
    suits = call[0].dims[axis] in (None, found.scale.size) and found.zero.size in (1, found.scale.size)
    expect(suits, f"{found.scale.size} scales and {found.zero.size} zero points do not suit its input")
    need(call[0].dims[axis], "the length of its axis is free")
    return replace(found, axis=axis)


def quantised_type(call: Call) -> str:
    return TYPE_NAMES.get(call.get("output_dtype", 0) or -1, "uint8")


def is_widened(scope: Scope, name: str) -> bool:
    """Whether x86 runtimes hold an int8 tensor as uint8: it joins one QuantizeLinear to one use."""
    writer, readers = scope.writers.get(name), scope.followers(name)
    if not (writer and writer.op in QUANTISE and len(readers) == 1 and readers[0].op in DEQUANTISE):
        return False
    first, second = (zero.data if (zero := scope.call_of(node).optional(2)) else None for node in (writer, readers[0]))
    if first is None or second is None or not first.size == second.size == 1 or first != second:
        return False
    return sum(len(scope.readers[n]) + (n in scope.outputs) for n in readers[0].outputs) == 1


def _quantise(call: Call) -> Value:
    x, y = call[0], _along_axis(call, scaling(call, 1, quantised_type(call)))
    need(x.dtype == "float32" and y.dtype != "int32" and call.get("precision", 0) in (0, 1), "it is not float32")
    if x.stored and x.stored.scaling.same(y) and (x.stored.early or _round_trips(y)):
        return x.stored.value
    _need_scales(call, y.is_positive and np.isfinite(y.scale).all())
    operator = Quantise(tuple(y.scale.tolist()), tuple(y.zero.tolist()), y.axis)
    (result,) = call.move(operator, x, dtype=y.dtype)
    call.scope.change(result, zero_point=y.zero.item() if y.is_single else 0)
    return result


def _need_scales(call: Call, usable: object) -> None:
    if not usable:
        warning = f"{call.place} has a scale that is not a positive number, so its result may be anything"
        call.draft.warn(warning, topic="scale")
        raise NotModelled


def _round_trips(scaling: Scaling) -> bool:
    return bool(0 < scaling.scale[0] < 1e30)


def _dequantise(call: Call) -> Value:
    """Makes no floats yet, unless the integers may wrap on their way: a fused group never needs them."""
    centred = _centred(call)
    need(call.get("output_dtype", 0) in (0, 1), "it is not float32")
    x = _operand(call, 0)
    # Only weights and biases may have other scales: the largest of some integers would not be the largest float.
    usable = np.isfinite(x.scaling.scale).all() and (x.scaling.is_positive or x.value.data is not None)
    _need_scales(call, usable)
    widened = x.value.dtype == "int8" and x.value.data is None and is_widened(call.scope, call.node.inputs[0])
    found = replace(_along_axis(call, x.scaling), widened=widened)
    need(0 not in (x.value.shape or ()), "an operand is empty")
    result = Value("float32", x.value.shape, stored=Quantised(x.value, found, call.node.name))
    if centred:
        scales = replace(found, zero=np.zeros_like(found.zero))
        floats = call.scope.dequantised(centred, scales, call.node.name, call.node.proto.op_type)
        return replace(floats, stored=result.stored)
    return result


def _centred(call: Call) -> Value | None:
    """The runtime takes a zero point off in int32, where only an int32 can wrap. None if nothing can.

    It is claimed whatever the scales are, and even if the floats are not modelled.
    """
    x, zero = call[0], call.optional(2)
    if not zero or zero.dtype != "int32" or (zero.data is not None and not zero.data.any()):
        return None
    try:
        need(x.dtype == "int32" and x.shape is not None, "the type or the shape of an operand is not known")
        zero = _spread(call, zero)
        if x.data is None or zero.data is None:
            return call.emit(Subtract(), x, zero, zero=0)
    except NotModelled as error:
        raise HidesIntegers(*error.args) from None
    except NeedsShape:
        raise HidesIntegers(call.scope.ask_for_shape()) from None
    exact = x.data.astype(np.int64) - zero.data
    for end in exact.min(initial=0), exact.max(initial=0):
        require_within("out", int(end), signed(32), "a constant less its zero point must fit int32")
    return None


def _spread(call: Call, zero: Value) -> Value:
    """A zero point for the tensor, for each index of an axis or for each block, shaped to suit the first operand."""
    dims, block = call[0].dims, call.get("block_size", 0)
    if size(fixed(zero.dims)) == 1:
        return call.reshaped(zero, ()) if zero.dims else zero
    axis = from_end(call.get("axis", 1), len(dims))
    (length,) = fixed((dims[axis],))
    if not block:
        expect(zero.dims == (length,), "its zero points do not suit its input")
        return call.reshaped(zero, (length, *(1,) * (-1 - axis)))
    blocks = [-(-n // block) if a == axis else n for a, n in enumerate(fixed(dims), -len(dims))]
    expect(block > 0 and list(zero.dims) == blocks, "its zero points do not suit its blocks")
    places = tuple(place // block for place in range(length))
    return call.move(Pick(tuple(places if a == axis else None for a in range(-len(dims), 0))), zero)[0]


def _qlinear_sum(call: Call) -> Value:
    x, weights = _operand(call, 0), _operand(call, 3)
    y = scaling(call, 6, x.value.dtype)
    sums.require_kernel(x.value.dtype, weights.value.dtype, y.dtype)
    kernel = sums.conv if call.node.op.endswith("Conv") else sums.matmul
    return kernel(call, Sum.of(x, weights, call.optional(8)), sums.factors(x, weights, y), y)


def _qgemm(call: Call) -> Value:
    x, weights = _operand(call, 0), _operand(call, 3)
    need(bool(call.optional(7)) == bool(call.optional(8)), "its output has a scale or a zero point, but not both")
    y = scaling(call, 7, x.value.dtype) if call.optional(7) else None
    sums.require_kernel(x.value.dtype, weights.value.dtype, y.dtype if y else None)
    factor = sums.factors(x, weights, y, call.get("alpha", 1.0))
    return sums.matmul(call, Sum.of(x, weights, call.optional(6)), factor, y)


def _integer_sum(call: Call) -> Value:
    kernel = sums.conv if call.node.op == "ConvInteger" else sums.matmul
    single = call.node.op != "ConvInteger" or not call.optional(3) or size(call[3].dims) == 1
    require("zero_point.single", single, "the runtime's ConvInteger raises an error for a zero point for each channel")
    return kernel(call, Sum(call[0], call[1], None, call.optional(2), call.optional(3)))


def dynamic(call: Call, x: Value) -> list[Value]:
    need(x.dtype == "float32", "it is not float32")
    values, scale, zero = call.emit_many(DynamicQuantise(), [x], ["uint8", "float32", "uint8"])
    return [values, replace(scale, shape=()), replace(zero, shape=())]


def _to_float(call: Call, operands: Sum, scales: Sequence[Value], bias: Value | None) -> Value:
    """What the runtime's optimiser makes of MatMulInteger and the float operators after it."""
    need(all(v.dtype == "float32" for v in (*scales, bias) if v), "it is not float32")
    acc = call.emit(Dequantise((1.0,)), sums.matmul(call, operands), dtype="float32")
    result = call.emit(FloatArithmetic("multiply"), acc, call.emit(FloatArithmetic("multiply"), *scales))
    return call.emit(FloatArithmetic("add"), result, bias) if bias else result


def _matmul_to_float(call: Call) -> Value:
    operands = Sum(call[0], call[1], None, call.optional(4), call.optional(5))
    sums.require_kernel(call[0].dtype, call[1].dtype, None)
    return _to_float(call, operands, [call[2], call[3]], call.optional(6))


def _dynamic_matmul(call: Call) -> Value:
    x, scale, zero = dynamic(call, call[0])
    return _to_float(call, Sum(x, call[1], None, zero, call.optional(3)), [scale, call[2]], call.optional(4))


def _kernel(count: int, kernel: kernels.Kernel, call: Call) -> Value:
    operands = [_operand(call, 3 * place) for place in range(count)]
    return kernel(call, scaling(call, 3 * count, operands[0].value.dtype), *operands)


def _concat(call: Call) -> Value:
    operands = [_operand(call, place) for place in range(2, max(len(call.inputs), 3), 3)]
    y = scaling(call, 0, operands[0].value.dtype)
    axis = from_end(call.get("axis", 0), min(len(x.value.dims) for x in operands))
    return call.emit(Concat(axis), *_rescaled(call, y, operands), zero=y.affine.zero_point)


def _where(call: Call) -> Value:
    operands = [_operand(call, place) for place in (1, 4)]
    y, shapes = scaling(call, 7, call[1].dtype), [call[place].dims for place in (0, 1, 4)]
    if not all(map(is_fixed, shapes)):
        return call.anything(y.dtype, broadcast(shapes))
    return call.emit(Select(), call[0], *_rescaled(call, y, operands), dtype=y.dtype, zero=y.affine.zero_point)


def _rescaled(call: Call, y: Scaling, operands: Sequence[Quantised]) -> list[Value]:
    return [x.value if x.scaling.same(y) else kernels.table(call, y, x) for x in operands]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(QUANTISE, _quantise),
    **dict.fromkeys(DEQUANTISE, _dequantise),
    **dict.fromkeys(("QLinearConv", "com.microsoft.QLinearConv", "QLinearMatMul"), _qlinear_sum),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _integer_sum),
    **{f"com.microsoft.QLinear{op}": partial(_kernel, *entry) for op, entry in kernels.KERNELS.items()},
    "DynamicQuantizeLinear": lambda call: dynamic(call, call[0]),
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": _matmul_to_float,
    "com.microsoft.QGemm": _qgemm,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearWhere": _where,
}
