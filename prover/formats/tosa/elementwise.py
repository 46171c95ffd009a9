"""Operators on single elements."""

from typing import Literal

import numpy as np

from prover.formats.tosa.document import enum_name
from prover.formats.tosa.operation import Operation, error_if
from prover.formats.tosa.schema import ROUNDING_MODES
from prover.formats.tosa.values import BITS
from prover_encodings.algebra import Ints
from prover_encodings.operators import arithmetic, logic, pointwise
from prover_encodings.operators.base import Operator
from prover_encodings.operators.indexing import InterpolatedTable, VariableTable
from prover_encodings.operators.rescaled import Extreme
from prover_encodings.operators.rescaling import Rescale

_PLAIN: dict[str, Operator] = {
    "ADD": pointwise.Add(),
    "SUB": pointwise.Subtract(),
    "INTDIV": arithmetic.Divide(),
    "ABS": arithmetic.Absolute(),
    "MAXIMUM": Extreme(),
    "MINIMUM": Extreme(least=True),
    "BITWISE_AND": logic.Bitwise("and"),
    "BITWISE_OR": logic.Bitwise("or"),
    "BITWISE_XOR": logic.Bitwise("xor"),
    "BITWISE_NOT": logic.Not(),
    "LOGICAL_AND": Extreme(least=True),
    "LOGICAL_OR": Extreme(),
    "LOGICAL_XOR": logic.Bitwise("xor"),
    "LOGICAL_NOT": logic.Not(),
    "CLZ": logic.LeadingZeros(),
    "EQUAL": logic.Compare("=="),
    "GREATER": logic.Compare(">"),
    "GREATER_EQUAL": logic.Compare(">="),
    "SELECT": logic.Select(),
}
_ROUNDINGS: dict[str, Literal["single", "double", "inexact"]] = {
    "SINGLE_ROUND": "single",
    "DOUBLE_ROUND": "double",
    "INEXACT_ROUND": "inexact",
}


def _broadcast(op: Operation) -> tuple[int, ...]:
    return op.broadcast(op.inputs[: len(op.signature.inputs)])


def plain(op: Operation) -> None:
    op.emit(_PLAIN[op.name], op.inputs, _broadcast(op))


def cast(op: Operation) -> None:
    op.emit(logic.Cast(op.attributes.input_unsigned), op.inputs, op.inputs[0].dims)


def shift(op: Operation) -> None:
    most = BITS[op.inputs[0].type] - 1
    if op.name == "ARITHMETIC_RIGHT_SHIFT":
        operator = arithmetic.BitShift("rounding" if op.attributes.round else "arithmetic", most)
    else:  # before 1.0, a logical shift may go up to 31 in any type
        kind: Literal["left", "logical"] = "left" if op.name == "LOGICAL_LEFT_SHIFT" else "logical"
        operator = arithmetic.BitShift(kind, 31 if op.version < (1, 0) else most)
    op.emit(operator, op.inputs, _broadcast(op))


def multiply(op: Operation) -> None:
    a, b = op.inputs[:2]
    amount = op.parameter("shift", "INT8", 1)
    if a.type != "INT32" and amount.data is not None and not amount.data.any():
        op.emit(pointwise.Multiply(), [a, b], _broadcast(op))
    else:  # from 0.70 on, this is a requirement instead
        error_if(a.type != "INT32" and op.version < (0, 70), "the shift must be 0 unless the inputs are INT32")
        op.emit(arithmetic.ShiftedMultiply(), [a, b, amount], _broadcast(op))


def negate(op: Operation) -> None:
    x = op.inputs[0]
    op.emit(arithmetic.Negate(), [x, op.zero_point("input1_zp", x), op.zero_point("output_zp", op.output)], x.dims)


def clamp(op: Operation) -> None:
    given = op.attributes
    lo, hi = op.scalar("min_val", given.min_val, given.min_int), op.scalar("max_val", given.max_val, given.max_int)
    error_if(hi < lo, f"max_val {hi} must not be below min_val {lo}")
    op.emit(pointwise.Clamp(lo, hi), op.inputs, op.inputs[0].dims)


def table(op: Operation) -> None:
    x = op.inputs[0]
    entries = op.parameter("table", x.type, 256 if x.type == "INT8" else 513)
    if entries.data is not None and not op.input_for("table") and _holds_halves(entries.data):
        op.warn(
            "every odd entry of the table is the sign of the entry before it, as if 32-bit words had been written into"
            " its 16-bit vector, which Arm's serializer did up to 0.80.0; the table is read literally, entry by entry"
        )
    if x.type == "INT16":
        op.emit(InterpolatedTable(), [x, entries], x.dims)
    elif entries.data is None:
        op.emit(VariableTable(-128), [x, entries], x.dims)
    else:
        op.emit(pointwise.Table(tuple(entries.data.tolist()), -128), [x], x.dims)


def _holds_halves(entries: Ints) -> bool:
    low, high = entries[:-1:2], entries[1::2]
    return np.array_equal(high, np.where(low < 0, -1, 0)) and not np.array_equal(low, high)


def rescale(op: Operation) -> None:
    x, y, given = op.inputs[0], op.output, op.attributes
    input_unsigned = given.input_unsigned or x.type.startswith("U")
    output_unsigned = given.output_unsigned or y.type.startswith("U")
    for end, other, unsigned in ((x, y, input_unsigned), (y, x, output_unsigned)):
        error_if(unsigned and BITS[end.type] > 16, f"an {end.type} end cannot be unsigned")
        too_wide = BITS[other.type] > 16 if op.version >= (1, 0) else (end.type, other.type) == ("INT16", "INT32")
        error_if(unsigned and too_wide, f"with an unsigned {end.type} end, the other cannot be {other.type}")
    error_if(input_unsigned and output_unsigned and op.version >= (1, 0), "only one end may be unsigned")
    rounding = _rounding(op)
    error_if(given.scale32 and x.type == "INT48", "scale32 must be false for an INT48 input")
    error_if(rounding == "double" and not given.scale32, "DOUBLE_ROUND needs scale32")
    error_if(given.per_channel and not x.dims, "per_channel needs an input of rank 1 or more")
    channels = x.dims[-1] if given.per_channel else 1
    operands = [
        x,
        op.parameter("multiplier", "INT32" if given.scale32 else "INT16", channels),
        op.parameter("shift", "INT8", channels),
        op.zero_point("input_zp", x, input_unsigned),
        op.zero_point("output_zp", y, output_unsigned),
    ]
    op.emit(Rescale(given.scale32, rounding, input_unsigned, output_unsigned), operands, x.dims)


def _rounding(op: Operation) -> Literal["single", "double", "inexact"]:
    mode = enum_name(op.attributes.rounding_mode, ROUNDING_MODES)
    if mode == "UNKNOWN" and (op.attributes.double_round is not None or not op.translation.document.is_stable):
        return "double" if op.attributes.double_round else "single"
    error_if(mode not in _ROUNDINGS, f"rounding_mode must be one of {', '.join(_ROUNDINGS)}, not {mode}")
    return _ROUNDINGS[mode]


TRANSLATORS = {
    **dict.fromkeys(_PLAIN, plain),
    **dict.fromkeys(("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"), shift),
    "CAST": cast,
    "CLAMP": clamp,
    "MUL": multiply,
    "NEGATE": negate,
    "RESCALE": rescale,
    "TABLE": table,
}
