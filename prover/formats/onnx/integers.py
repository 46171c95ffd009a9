"""Plain operators on integers. Casts too."""

import math
from dataclasses import replace

import numpy as np

from prover.formats.reading.call import need
from prover.graph.draft import Output
from prover_encodings.algebra import contains
from prover_encodings.errors import expect
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.arithmetic import Absolute, Divide
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Dequantise, Truncate
from prover_encodings.operators.linear import MatMul
from prover_encodings.operators.logic import Cast
from prover_encodings.operators.onnx_integers import MOST_FACTORS, IntegerReduce, Reduction, Remainder
from prover_encodings.operators.pointwise import Add, Clamp, Multiply, Subtract
from prover_encodings.operators.ranking import ExtremeAlong, PlaceOfExtreme
from prover_encodings.shapes import fixed
from prover_encodings.sites import INTEGER_TYPES

from .origins import is_claimed
from .protos import TYPE_NAMES, Array
from .refusals import require
from .scope import Call, Handler, from_end
from .values import Value

_ARITHMETIC: dict[str, Operator] = {
    "Abs": Absolute(),
    "Add": Add(),
    "Div": Divide(),
    "Mul": Multiply(),
    "Neg": Subtract(),
    "Sub": Subtract(),
}
_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": "l1",
    "ReduceMean": "mean",
    "ReduceProd": "product",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum_square",
}
_NUMPY_TYPES = {*INTEGER_TYPES, "float16", "float32", "float64"} - {"int4", "uint4", "int48"}


def _need_alike(call: Call) -> None:
    need(is_claimed(call), "it is index arithmetic")
    alike = all(value.dtype == call[0].dtype and value.shape is not None for value in call.given)
    need(alike and call.opset >= 7, "of its operands")


def _arithmetic(call: Call) -> Value:
    _need_alike(call)
    operands = [Value.of(np.zeros((), call[0].dtype)), *call.given] if call.node.op == "Neg" else call.given
    return call.emit(_ARITHMETIC[call.node.op], *operands, zero=0)


def _matmul(call: Call) -> Value:
    a, b = call[0], call[1]
    need(a.dtype == b.dtype and a.dtype in ("int32", "int64"), f"it multiplies {a.dtype}")
    need(min(len(a.dims), len(b.dims)) >= 2, "an operand is a vector")
    return call.emit(MatMul(accumulator=Accumulator(int(a.dtype[3:]), 0, wraps=True)), a, b, zero=0)


def _remainder(call: Call) -> Value:
    _need_alike(call)
    need(not call.get("fmod", 0) or "64" not in call[0].dtype, "the runtime computes it in float64")
    return call.emit(Remainder(bool(call.get("fmod", 0))), call[0], call[1], zero=0)


def _extreme(call: Call) -> Value:
    """Against one constant, it is a clamp."""
    need(len(call.given) == 2 and call[0].dtype == call[1].dtype != "bool", "of its operands")
    place = 1 if call[0].data is None else 0
    x, end = call[1 - place], call.constant(place)
    need(x.known is None and end.size == 1 and end.ndim <= len(x.dims), "no operand is one constant")
    (lo, hi), value = INTEGER_TYPES[x.dtype], end.item()
    return call.emit(Clamp(value, hi) if call.node.op == "Max" else Clamp(lo, value), x)


def _power(call: Call) -> Value:
    """The runtime multiplies for a square or a cube, and uses floats for any other power."""
    need(is_claimed(call), "it is index arithmetic")
    x, exponent = call[0], call.constant(1)
    need(exponent.size == 1 and exponent.ndim <= len(x.dims) and exponent.item() in (2, 3), "it is no square or cube")
    square = call.emit(Multiply(), x, x, zero=0)
    return square if exponent.item() == 2 else call.emit(Multiply(), square, x, zero=0)


def _reduce(call: Call) -> Value:
    x, op, given = call[0], call.node.op, call.integers(1, "axes")
    need(is_claimed(call) and x.dtype in ("int32", "int64"), f"it reduces {x.dtype}")
    need(given or not call.get("noop_with_empty_axes", 0), "it has no axes")
    shape = fixed(x.dims)
    axes = tuple(sorted({from_end(axis, len(shape)) for axis in given or range(len(shape))}))
    need(op != "ReduceProd" or math.prod(shape[axis] for axis in axes) <= MOST_FACTORS, "it has too many factors")
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape, -len(shape)))
    operator = IntegerReduce(_REDUCTIONS[op], axes) if op in _REDUCTIONS else ExtremeAlong(axes, op == "ReduceMin")
    (y,) = call.scope.node(operator, [x], [Output(x.dtype, shape=kept)], call.node.name, op)
    rest = tuple(n for axis, n in enumerate(shape, -len(shape)) if axis not in axes)
    return y if call.get("keepdims", 1) else call.reshaped(y, rest)


def cast(call: Call) -> Value:
    x = call[0]
    dtype = call[1].dtype if call.node.op == "CastLike" else TYPE_NAMES.get(call.get("to", 0), "")
    expect(dtype, "there is no such type")
    if dtype == x.dtype:
        return replace(x, stored=replace(x.stored, fuses=False)) if x.stored else x
    need(dtype in _NUMPY_TYPES and x.dtype in _NUMPY_TYPES, "of its types")
    if x.data is not None and (x.is_integer or dtype not in INTEGER_TYPES or _fits(x.data, dtype)):
        with np.errstate(all="ignore"):
            return Value.of(x.data.astype(dtype))
    if not x.is_integer:
        return _from_float(call, x, dtype)
    if dtype not in INTEGER_TYPES:
        need(dtype == "float32", "of its types")
        return call.emit(Dequantise((1.0,)), x, dtype=dtype)
    widens = dtype == "bool" or contains(INTEGER_TYPES[dtype], INTEGER_TYPES[x.dtype])
    need(widens or is_claimed(call), "it is index arithmetic")
    return call.emit(Cast(), x, dtype=dtype)


def _fits(floats: Array, dtype: str) -> bool:
    (lo, hi), whole = INTEGER_TYPES[dtype], np.trunc(floats.astype(np.float64))
    return dtype == "bool" or bool(((float(lo) <= whole) & (whole < float(hi + 1))).all())


def _from_float(call: Call, x: Value, dtype: str) -> Value:
    need(dtype in INTEGER_TYPES and dtype != "bool", "of its types")
    if x.data is not None:
        require("cast.fits", False, f"a constant must fit the {dtype} that it is converted to")
    need(is_claimed(call), "it is index arithmetic")
    # Any other float is held as any float32, whose infinities stand for all that does not fit.
    x = x if x.dtype == "float32" else call.anything("float32", x.shape)
    return call.emit(Truncate(), x, dtype=dtype)


def place_of_extreme(call: Call) -> Value:
    x, node = call[0], call.node
    axis, keep = from_end(call.get("axis", 0), len(x.dims)), call.get("keepdims", 1)
    need(
        not call.get("select_last_index", 0) and (x.is_integer or x.dtype == "float32") and all(x.dims),
        "of its options",
    )
    shape = tuple(1 if a == axis else n for a, n in enumerate(x.dims, -len(x.dims)) if keep or a != axis)
    operator = PlaceOfExtreme(axis, least=node.op == "ArgMin")
    return call.scope.node(operator, [x], [Output("int64", shape=shape)], node.name, node.op)[0]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys((*_REDUCTIONS, "ReduceMax", "ReduceMin"), _reduce),
    **dict.fromkeys(("Max", "Min"), _extreme),
    "MatMul": _matmul,
    "Mod": _remainder,
    "Pow": _power,
}
"""For nodes whose first operand is an integer."""
