"""Operators on floats. Nothing is claimed of them, but a CAST of a NaN is unpredictable, so their bounds matter."""

import numpy as np

from prover.formats.tosa.operation import Operation
from prover.formats.tosa.values import Floating, Value, is_float
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Dequantise, Foreign, Growth, Quantise
from prover_encodings.operators.floating import Arithmetic, FloatArithmetic, FloatFunction

_INTEGERS = ("INT8", "INT16", "INT32")
_ARITHMETIC: dict[str, Arithmetic] = {"ADD": "add", "SUB": "subtract", "MUL": "multiply"}
_FUNCTIONS = {name: name.lower() for name in ("ABS", "CEIL", "COS", "ERF", "EXP", "FLOOR", "LOG", "MAXIMUM", "MINIMUM")}
_FUNCTIONS |= {name: name.lower() for name in ("RECIPROCAL", "RSQRT", "SIGMOID", "SIN", "TANH")} | {
    "NEGATE": "negative"
}

_REARRANGE = ("CONCAT", "IDENTITY", "RESHAPE", "REVERSE", "TILE", "TRANSPOSE")
_MOVES = (*_REARRANGE, "MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN", "SELECT", "SLICE")
_KEEP_KIND = (*_MOVES, "ABS", "CEIL", "CLAMP", "ERF", "FLOOR", "MAXIMUM", "MINIMUM", "NEGATE", "SIGMOID", "TANH")
_KEEP_NUMBERS = ("CAST", "EXP", "PAD", "RECIPROCAL")
"""These may make an infinity, but no NaN."""

_PASS_EVERY_NAN = (*_ARITHMETIC, *_FUNCTIONS.keys() - {"MAXIMUM", "MINIMUM"}, *_REARRANGE)


def translate_floats(op: Operation, harmless: bool) -> None:
    data = [value for value in op.inputs if is_float(value.type)]
    if op.name == "CAST" and not is_float(op.output.type):
        _to_integers(op)
        return
    exact = (
        _emit_known(op, data)
        if harmless and op.has_shapes and all(v.type == "FP32" for v in (*data, *op.outputs))
        else None
    )
    if exact is None:
        moves = op.name in _MOVES and op.has_shapes and op.output.type == "FP32"
        op.foreign(Foreign(harmless, Growth(1) if moves else None))
    for result in op.outputs:
        result.floating = _kind(op, data, bool(exact))
        roots = data if op.name in ("LOG", "RSQRT") and data[0].type == "FP32" else []
        passed = [root for value in data for root in value.radicands] if op.name in _PASS_EVERY_NAN else []
        result.radicands = tuple(dict.fromkeys([*roots, *passed]))


def _emit_known(op: Operation, data: list[Value]) -> bool | None:
    """Whether its result is exact; None for an operator that is not known."""
    operator: Operator
    if op.name == "CAST" and op.inputs[0].type in _INTEGERS and not op.attributes.input_unsigned:
        operator, data, exact = Dequantise((1.0,)), op.inputs, True
    elif op.name in _ARITHMETIC:
        operator = FloatArithmetic(_ARITHMETIC[op.name], enclosed=True)
        exact = operator.is_exact(data[0].data, data[1].data)
    elif op.name in _FUNCTIONS:
        operator, exact = FloatFunction(_FUNCTIONS[op.name], enclosed=True), False
        data = data[:1] if op.name == "NEGATE" else data  # the others are zero points, which must be 0
    else:
        return None
    op.emit(operator, data, op.broadcast(data))
    return exact


def _kind(op: Operation, data: list[Value], exact: bool) -> Floating:
    worst = max((kind_of(value) for value in data), default=Floating.FINITE)
    if op.name in _KEEP_KIND or (not data and op.output.type == "FP32"):
        return worst
    if exact or op.name in _KEEP_NUMBERS or (op.name in _ARITHMETIC and worst is Floating.FINITE):
        return max(worst, Floating.NUMBER)
    return Floating.FINITE if op.name in ("COS", "SIN") and worst is Floating.FINITE else Floating.ANY


def kind_of(value: Value) -> Floating:
    if value.data is None:
        return value.floating
    return Floating.ANY if np.isnan(value.data).any() else Floating(not np.isfinite(value.data).all())


def _to_integers(op: Operation) -> None:
    (x,) = op.inputs
    doubtful = kind_of(x) is Floating.ANY
    for value in op.translation.float_inputs:
        op.draft.assume("conversion", f"input {value.name!r} lies in the finite floats, and holds no NaN", value.name)
    if doubtful:
        op.draft.assume("tolerance", "each float operator comes within 6% of its real result")
    if x.type == "FP32" and op.output.type in _INTEGERS and op.has_shapes:
        radicands = x.radicands[: Quantise.arity[1] - 1] if doubtful else ()
        return op.emit(Quantise((1.0,), refuses_nan=doubtful), [x, *radicands], x.dims)
    reason = f"its {x.type} input may hold a NaN" * doubtful
    if reason:
        op.warn_not_modelled(reason)
    return op.foreign(Foreign(not doubtful, reason=reason))
