"""Plain operators on integers. Casts too."""

from collections.abc import Callable, Container
from dataclasses import replace

import numpy as np

from prover.formats.reading.call import unknown_unless
from prover.graph.draft import Output
from prover_encodings.algebra import contains
from prover_encodings.errors import expect
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.arithmetic import Absolute, Divide
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Dequantise
from prover_encodings.operators.linear import MatMul
from prover_encodings.operators.logic import Cast
from prover_encodings.operators.onnx_integers import (
    MOST_RUNNING_FACTORS,
    Remainder,
    Running,
    UnsignedShift,
)
from prover_encodings.operators.pointwise import Add, Clamp, Multiply, Subtract
from prover_encodings.operators.ranking import ExtremeAlong, PlaceOfExtreme
from prover_encodings.shapes import fixed
from prover_encodings.sites import INTEGER_TYPES

from .faults import refuted_unless
from .origins import is_claimed
from .protos import TYPE_NAMES, Array
from .scope import Call, Handler, from_end
from .values import BYTES, Value

_ARITHMETIC: dict[str, Operator] = {
    "Abs": Absolute(),
    "Add": Add(),
    "Div": Divide(),
    "Mul": Multiply(),
    "Neg": Subtract(),
    "Sub": Subtract(),
}
_NUMPY_TYPES = {*INTEGER_TYPES, "float16", "float32", "float64"} - {"int4", "uint4", "int48"}


def _unknown_unless_alike(call: Call) -> None:
    unknown_unless(is_claimed(call), "it is index arithmetic")
    alike = all(value.dtype == call[0].dtype and value.shape is not None for value in call.given)
    unknown_unless(alike and call.opset >= 7, "of its operands")


def _arithmetic(call: Call) -> Value:
    _unknown_unless_alike(call)
    operands = [Value.of(np.zeros((), call[0].dtype)), *call.given] if call.node.op == "Neg" else call.given
    return call.emit(_ARITHMETIC[call.node.op], *operands, zero=0)


def _matmul(call: Call) -> Value:
    unknown_unless(call[0].dtype == call[1].dtype in ("int32", "uint32", "int64"), f"it multiplies {call[0].dtype}")
    return matmul(call, call[0], call[1])


def matmul(call: Call, a: Value, b: Value) -> Value:
    # A vector is a matrix with one row or column, which the result then lacks.
    row, column = len(a.dims) == 1, len(b.dims) == 1
    y = product(call, call.reshaped(a, (1, *a.dims)) if row else a, call.reshaped(b, (*b.dims, 1)) if column else b)
    *batch, rows, columns = y.dims
    return call.reshaped(y, (*batch, *(rows,)[row:], *(columns,)[column:])) if row or column else y


def product(call: Call, a: Value, b: Value) -> Value:
    """Of two matrices. An accumulator is signed, so it is the result that holds a uint32 to its type."""
    dtype = "int32" if a.dtype == "int16" else a.dtype
    accumulator = Accumulator(32 if dtype == "int32" else 64, 0, wraps=True)
    return call.emit(MatMul(accumulator=accumulator), a, b, dtype=dtype, zero=0)


def _running(call: Call) -> Value:
    unknown_unless(is_claimed(call), "it is index arithmetic")
    x, is_sum = call[0], call.node.op == "CumSum"
    expect(len(call.integers(1)) == 1, "it needs one axis")
    axis = from_end(call.integers(1)[0], len(x.dims))
    (length,) = fixed((x.dims[axis],))
    unknown_unless(is_sum or length <= MOST_RUNNING_FACTORS, "it has too many factors")
    exclusive, reverse = bool(call.get("exclusive", 0)), bool(call.get("reverse", 0))
    return call.emit(Running("sum" if is_sum else "product", axis, exclusive, reverse), x, zero=0)


def _shift(call: Call) -> Value:
    _unknown_unless_alike(call)
    unknown_unless(call[0].dtype.startswith("uint"), f"it shifts {call[0].dtype}")
    expect(call.get("direction", "") in ("LEFT", "RIGHT"), "its direction must be LEFT or RIGHT")
    return call.emit(UnsignedShift(left=call.get("direction", "") == "LEFT"), call[0], call[1], zero=0)


def _sign(call: Call) -> Value:
    unknown_unless(call[0].known is call[0].data, "a length is free")
    return call.move(Clamp(-1, 1), call[0])[0]


def _remainder(call: Call) -> Value:
    _unknown_unless_alike(call)
    return call.emit(Remainder(bool(call.get("fmod", 0))), call[0], call[1], zero=0)


def _extreme(call: Call) -> Value:
    """Against one constant, it is a clamp."""
    unknown_unless(len(call.given) == 2 and call[0].dtype == call[1].dtype != "bool", "of its operands")
    place = 1 if call[0].data is None else 0
    x, end = call[1 - place], call.constant(place)
    unknown_unless(x.known is None and end.size == 1 and end.ndim <= len(x.dims), "no operand is one constant")
    (lo, hi), value = INTEGER_TYPES[x.dtype], end.item()
    return call.emit(Clamp(value, hi) if call.node.op == "Max" else Clamp(lo, value), x)


def reduce(call: Call, dtypes: Container[str], operator: Callable[[tuple[int, ...]], Operator]) -> Value:
    """`operator` is given the axes, counted from the end."""
    x, given = call[0], call.integers(1, "axes")
    unknown_unless(is_claimed(call) and x.dtype in dtypes, f"it reduces {x.dtype}")
    unknown_unless(given or not call.get("noop_with_empty_axes", 0), "it has no axes")
    shape = fixed(x.dims)
    axes = tuple(sorted({from_end(axis, len(shape)) for axis in given or range(len(shape))}))
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape, -len(shape)))
    (y,) = call.scope.node(operator(axes), [x], [Output(x.dtype, shape=kept)], call.node.name, call.node.op)
    rest = tuple(n for axis, n in enumerate(shape, -len(shape)) if axis not in axes)
    return y if call.get("keepdims", 1) else call.reshaped(y, rest)


def _extreme_along(call: Call) -> Value:
    return reduce(call, ("int32", "int64", *BYTES), lambda axes: ExtremeAlong(axes, call.node.op == "ReduceMin"))


def cast(call: Call) -> Value:
    x = call[0]
    dtype = call[1].dtype if call.node.op == "CastLike" else TYPE_NAMES.get(call.get("to", 0), "")
    expect(dtype, "there is no such type")
    if dtype == x.dtype:
        return replace(x, stored=replace(x.stored, fuses=False)) if x.stored else x
    unknown_unless(dtype in _NUMPY_TYPES and x.dtype in _NUMPY_TYPES, "of its types")
    if x.data is not None and (x.is_integer or dtype not in INTEGER_TYPES or _fits(x.data, dtype)):
        with np.errstate(all="ignore"):
            return Value.of(x.data.astype(dtype))
    if not x.is_integer:
        return _from_float(call, x, dtype)
    if dtype not in INTEGER_TYPES:
        unknown_unless(dtype == "float32", "of its types")
        return call.emit(Dequantise((1.0,)), x, dtype=dtype)
    widens = dtype == "bool" or contains(INTEGER_TYPES[dtype], INTEGER_TYPES[x.dtype])
    unknown_unless(widens or is_claimed(call), "it is index arithmetic")
    return call.emit(Cast(), x, dtype=dtype)


def _fits(floats: Array, dtype: str) -> bool:
    (lo, hi), whole = INTEGER_TYPES[dtype], np.trunc(floats.astype(np.float64))
    return dtype == "bool" or bool(((float(lo) <= whole) & (whole < float(hi + 1))).all())


def _from_float(call: Call, x: Value, dtype: str) -> Value:
    unknown_unless(dtype in INTEGER_TYPES and dtype != "bool", "of its types")
    if x.data is not None:
        refuted_unless("cast.fits", False, f"a constant must fit the {dtype} that it is converted to")
    unknown_unless(is_claimed(call), "it is index arithmetic")
    # Any other float is held as any float32, whose infinities stand for all that does not fit.
    x = x if x.dtype == "float32" else call.anything("float32", x.shape)
    return call.emit(call.scope.dialect.truncate, x, dtype=dtype)


def place_of_extreme(call: Call) -> Value:
    x, node = call[0], call.node
    axis, keep = from_end(call.get("axis", 0), len(x.dims)), call.get("keepdims", 1)
    unknown_unless(
        not call.get("select_last_index", 0) and (x.is_integer or x.dtype == "float32") and all(x.dims),
        "of its options",
    )
    shape = tuple(1 if a == axis else n for a, n in enumerate(x.dims, -len(x.dims)) if keep or a != axis)
    operator = PlaceOfExtreme(axis, least=node.op == "ArgMin")
    return call.scope.node(operator, [x], [Output("int64", shape=shape)], node.name, node.op)[0]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme_along),
    **dict.fromkeys(("Max", "Min"), _extreme),
    **dict.fromkeys(("CumProd", "CumSum"), _running),
    "MatMul": _matmul,
    "BitShift": _shift,
    "Mod": _remainder,
    "Sign": _sign,
}
"""For nodes whose first operand is an integer."""
