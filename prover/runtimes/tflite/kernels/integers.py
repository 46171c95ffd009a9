"""Integers that have no scale: their arithmetic, comparisons and casts."""

import math
from collections.abc import Callable

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, Outcome, refuted_unless
from prover.runtimes.tflite.call import INDICES, MOVABLE, QUANTISED, Call, Kernel, Operand, Translation
from prover.runtimes.tflite.kernels.scaling import below_one, double, fused_ends
from prover_encodings.operators.arithmetic import Absolute, Divide
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Dequantise, Truncate
from prover_encodings.operators.integers import FloorDivide
from prover_encodings.operators.logic import Cast, Compare, Not, Select
from prover_encodings.operators.movement import Reshape
from prover_encodings.operators.pointwise import Add, Clamp, Multiply, Requantise, Subtract
from prover_encodings.operators.rescaled import Extreme
from prover_encodings.sites import INTEGER_TYPES

_ARITHMETIC: dict[str, Operator] = {"ADD": Add(), "SUB": Subtract(), "MUL": Multiply(), "DIV": Divide()}


def _divisor(x: Operand, other: Operand) -> Operand | None:
    """`n`, if the other is `x // n * n`. Ranges alone would not show that this is near `x`."""
    if not (other.source and other.source.operator == Multiply()):
        return None
    for quotient, n in other.source.operands, other.source.operands[::-1]:
        step = quotient.source if isinstance(quotient, Operand) else None
        if step and step.operator == FloorDivide() and step.operands[0] is x and _same(step.operands[1], n):
            return n if isinstance(n, Operand) else None
    return None


def _same(a: object, b: object) -> bool:
    if isinstance(a, Operand) and isinstance(b, Operand) and a.data is not None and b.data is not None:
        return np.array_equal(a.data, b.data)
    return a is b


def plain(call: Call) -> Translation:
    operands = call.given
    call.typed(*operands, among=("int16", *INDICES))
    if call.name == "ABS":
        return Translation(Absolute(), operands)
    if call.name == "SQUARED_DIFFERENCE":
        return Translation(Multiply(), [Translation(Subtract(), operands)] * 2)
    if call.name == "SUB" and not call.option("FusedActivationFunction") and (divisor := _divisor(call[0], call[1])):
        return Translation(FloorDivide(remainder=True), [call[0], divisor])
    result, (lo, hi) = Translation(_ARITHMETIC[call.name], operands), fused_ends(call)
    return result if lo == -math.inf else Translation(Clamp(int(lo), int(min(hi, call.output.limit[1]))), [result])


def negate(call: Call) -> Translation:
    return Translation(Subtract(), [np.zeros((), call.typed(call[0], among=INDICES)), call[0]])


def floor_divide(call: Call) -> Translation:
    call.typed(call[0], call[1], among=("int8", "int16", *INDICES))
    return Translation(FloorDivide(call.name == "FLOOR_MOD"), [call[0], call[1]])


def cast(call: Call) -> Translation:
    x, y = call[0], call.output
    types = f"it goes from {x.dtype} to {y.dtype}"
    unknown_unless({x.dtype, y.dtype} <= {*INTEGER_TYPES, "float32"} - {"int4", "uint4"}, types)
    if x.dtype != "float32":
        return Translation(Dequantise((1.0,)) if y.dtype == "float32" else Cast(), [x])
    unknown_unless(y.dtype != "bool", types)
    return Translation(Reshape(x.shape) if y.dtype == "float32" else Truncate(saturates=True), [x])


def in_256ths(x: Operand, past_one: Outcome) -> Operand | Translation:
    """A quantised value is compared in 256ths of a real unit. `past_one` is what becomes of a scale of 1 or more."""
    if x.dtype not in QUANTISED:
        return x
    centred = Translation(Subtract(), [x, np.array(x.zero, np.int32)], dtype="int32")
    shifted = Translation(Multiply(), [centred, np.array(256, np.int32)], dtype="int32")
    return Translation(Requantise(double(below_one(x.scale, past_one)), -1), [shifted], dtype="int32")


RELATIONS: dict[str, Callable[[Operand | Translation, Operand | Translation], Translation]] = {
    "EQUAL": lambda a, b: Translation(Compare("=="), [a, b]),
    "NOT_EQUAL": lambda a, b: Translation(Not(), [Translation(Compare("=="), [a, b])]),
    "GREATER": lambda a, b: Translation(Compare(">"), [a, b]),
    "GREATER_EQUAL": lambda a, b: Translation(Compare(">="), [a, b]),
    "LESS": lambda a, b: Translation(Compare(">"), [b, a]),
    "LESS_EQUAL": lambda a, b: Translation(Compare(">="), [b, a]),
}


def compare(call: Call, comparable: Callable[[Operand], Operand | Translation]) -> Translation:
    a, b = call[0], call[1]
    call.typed(among=("bool",))
    refuted_unless(
        "type", a.dtype == b.dtype, f"its operands must have one type, not {a.dtype} and {b.dtype}", MISCOMPUTES
    )
    unknown_unless(a.dtype in (*QUANTISED, *INDICES, "bool"), f"it compares {a.dtype}")
    left, right = comparable(a), comparable(b)
    found = RELATIONS[call.name](left, right)
    if left is not a and max(a.scale, b.scale) < 1 / 512:
        return found.doubting("the kernel compares in 256ths, so values two steps apart may pass for equal")
    return found


def logical(call: Call) -> Translation:
    call.typed(*call.given, among=("bool",))
    return Translation(Not() if call.name == "LOGICAL_NOT" else Extreme(call.name == "LOGICAL_AND"), call.given)


def select(call: Call) -> Translation:
    condition: Operand | Translation = call[0]
    a, b = call[1], call[2]
    unknown_unless(call.typed(a, b, among=MOVABLE) != "float32", "it picks floats")
    bad_input_unless(call[0].dtype == "bool", "its condition is not bool")
    if call.name == "SELECT" and len(call[0].shape) == 1 < len(a.shape):  # it then picks along the first axis
        condition = Translation(Reshape((-1, *(1,) * (len(a.shape) - 1))), [condition], dtype="bool")
    return Translation(Select(), [condition, a, b])


KERNELS: dict[str, Kernel] = {
    "CAST": cast,
    "FLOOR_DIV": floor_divide,
    "FLOOR_MOD": floor_divide,
    "LOGICAL_AND": logical,
    "LOGICAL_NOT": logical,
    "LOGICAL_OR": logical,
    "NEG": negate,
    "SELECT": select,
    "SELECT_V2": select,
}
