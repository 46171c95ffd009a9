"""Constants, and shape arithmetic, which is folded."""

import math
from collections.abc import Callable
from functools import reduce
from pathlib import Path

import numpy as np
from onnx import AttributeProto, TensorProto

from prover.formats.reading.call import NotModelled, unknown_unless
from prover_encodings.errors import expect
from prover_encodings.shapes import filled, fixed, is_fixed
from prover_encodings.sites import INTEGER_TYPES

from . import protos
from .faults import refuted_outside, refuted_unless
from .movement import lengths
from .origins import leave_unclaimed
from .protos import TYPE_NAMES, Array
from .scope import Call, Handler, Scope
from .values import FREE, Value

_MOST_FOLDED = 1 << 16
"""Given up past it: in ONNX, elements of a constant that is worked out from shapes while reading."""

_MOST_FILLED = 1 << 20
"""Given up past it: in ONNX, elements of a ConstantOfShape whose value is kept."""


def stored_value(tensor: TensorProto, raw: memoryview | None, folder: Path | None) -> Value:
    data = protos.array(tensor, raw, folder)
    return Value(TYPE_NAMES[tensor.data_type], tuple(tensor.dims), data)


def _attribute_value(scope: Scope, attribute: AttributeProto) -> Value:
    if attribute.type == AttributeProto.TENSOR:
        return stored_value(attribute.t, None, scope.file.folder)
    plain = {
        AttributeProto.INT: (attribute.i, np.int64),
        AttributeProto.INTS: (attribute.ints, np.int64),
        AttributeProto.FLOAT: (attribute.f, np.float32),
        AttributeProto.FLOATS: (attribute.floats, np.float32),
    }
    unknown_unless(attribute.type in plain, "it is sparse, or text")
    return Value.of(np.array(*plain[attribute.type]))


def _constant(call: Call) -> Value:
    expect(len(call.node.proto.attribute) == 1, "it must have one value")
    return _attribute_value(call.scope, call.node.proto.attribute[0])


def _constant_of_shape(call: Call) -> Value:
    shape, given = lengths(call[0]), call.node.proto.attribute
    fill = _attribute_value(call.scope, given[0]) if given else Value.of(np.zeros(1, np.float32))
    expect(min(filled(shape, 0), default=0) >= 0, "a length is negative")
    if fill.data is None or not is_fixed(shape) or math.prod(n or 1 for n in shape) > _MOST_FILLED:
        return call.anything(fill.dtype, shape)
    expect(fill.data.size == 1, "it must have one value")
    return Value.of(np.full(protos.checked_shape(fixed(shape)), fill.data.ravel()[0]))


def _shape(call: Call) -> Value:
    dims = call[0].dims
    return Value.of(np.array(filled(dims, FREE), np.int64)[call.get("start", 0) : call.get("end", len(dims))])


def _size(call: Call) -> Value:
    return Value.of(np.array(math.prod(fixed(call[0].dims)) if is_fixed(call[0].dims) else FREE))


def _range(call: Call) -> Value:
    ends = [call.constant(place) for place in range(3)]
    expect(all(a.size == 1 for a in ends) and ends[2].all(), "it needs a start, a limit and a step that is not 0")
    start, limit, step = (a.item() for a in ends)
    unknown_unless(
        ends[0].dtype.kind == "i" and abs((limit - start) / step) <= _MOST_FOLDED, "it is long, or not whole"
    )
    return Value.of(np.arange(start, limit, step).astype(ends[0].dtype))


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_FOLDED: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "Less": np.less,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": lambda condition, a, b: np.where(condition, a, b),
}


_UNBOUNDED = {op: _FOLDED[op] for op in ("Abs", "Add", "Mul", "Neg", "Sub")} | {"Div": np.floor_divide}
"""On Python's integers, these leave a type just where the operator does."""


def fold(call: Call) -> Value | None:
    """The result of arithmetic on constants and shapes; None for any other node."""
    op, arrays = call.node.op, [value.known for value in call.given if value.known is not None]
    if op not in _FOLDED or not arrays or len(arrays) < len(call.inputs) or call.node.proto.attribute:
        return None
    try:
        shape = np.broadcast_shapes(*(a.shape for a in arrays))
        if math.prod(shape) > max(_MOST_FOLDED, *(a.size for a in arrays)):
            return None
        divides_integers = op in ("Div", "Mod") and arrays[-1].dtype.kind != "f"
        refuted_unless(
            "divisor.nonzero", not divides_integers or arrays[-1].all(), "a constant divisor must not be zero"
        )
        # One operand too many would be taken for the place of the result.
        expect(len(arrays) == getattr(_FOLDED[op], "nin", len(arrays)), "it has the wrong number of operands")
        with np.errstate(all="ignore"):
            result = np.asarray(_FOLDED[op](*arrays))
    except (TypeError, ValueError):
        raise NotModelled("its operands do not suit it") from None
    free = [a == FREE for a in arrays if a.dtype == np.int64]
    if op == "Where" or not any(mask.any() for mask in free):
        if op in _UNBOUNDED and result.dtype.kind in "iu" and result.size:
            exact = np.asarray(_UNBOUNDED[op](*(a.astype(object) for a in arrays)))
            for end in exact.min(), exact.max():
                refuted_outside("out", int(end), INTEGER_TYPES[result.dtype.name], "a constant must fit its type")
        return Value.of(result)
    if op == "Equal" and all(((a < 0) & (a != FREE)).all() for a in arrays[1:]):
        return Value.of(result)  # exporters ask whether a length is -1, which a free one never is
    if result.dtype != np.int64:
        return None
    leave_unclaimed(call)
    return Value.of(np.where(reduce(np.logical_or, free), FREE, result))


HANDLERS: dict[str, Handler] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": _size,
}
