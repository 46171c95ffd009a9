"""Operators on one element of each operand."""

import math

import numpy as np

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import (
    MISCOMPUTES,
    STOPS,
    Outcome,
    refuted_outside,
    refuted_unless,
    unsupported_unless,
)
from prover.runtimes.tflite.call import INDICES, MOVABLE, QUANTISED, Call, Kernel, Translation
from prover.runtimes.tflite.kernels.floats import RELUS
from prover.runtimes.tflite.kernels.integers import plain
from prover.runtimes.tflite.kernels.meaning import may_be_off_by
from prover.runtimes.tflite.kernels.scaling import below_one, double, fused_range, quantised_range, ratio
from prover_encodings.operators.arithmetic import Absolute
from prover_encodings.operators.conversion import Dequantise, Quantise
from prover_encodings.operators.integers import RescaledDivide
from prover_encodings.operators.pointwise import Requantise, Subtract
from prover_encodings.operators.requantisers import Double
from prover_encodings.operators.rescaled import Extreme, RescaledAdd, RescaledLeakyRelu, RescaledMultiply

_NO_REQUANTISATION = {("int16", "uint8"), ("int32", "uint8"), ("uint8", "int32"), ("int32", "int32")}


def check_zero_points(call: Call) -> None:
    for x in call[0], call[1], call.output:
        refuted_outside("zero_point", x.zero, x.limit, f"the zero point of tensor {x.name!r} must fit its type", STOPS)


def _to_common_scale(call: Call, common: float) -> tuple[Double, Double]:
    return double(below_one(ratio(call[0].scale, common))), double(below_one(ratio(call[1].scale, common)))


def add(call: Call, past_one: Outcome = STOPS) -> Translation:
    """ADD or SUB. `past_one` is what becomes of a last factor of 1 or more."""
    a, b, y = call[0], call[1], call.output
    if y.dtype in INDICES:
        return plain(call)
    shift, common = 15 if call.typed(a, b) == "int16" else 20, 2 * max(a.scale, b.scale)
    factors, last = _to_common_scale(call, common), below_one(ratio(common, y.scale * (1 << shift)), past_one)
    operator = RescaledAdd((a.zero, b.zero), shift, factors, double(last, y, fused_range(call)), call.name == "SUB")
    return Translation(operator, [a, b])


def squared_difference(call: Call, only_shrinks: bool = False) -> Translation:
    a, b, y = call[0], call[1], call.output
    if y.dtype in INDICES:
        return plain(call)
    shift, common = 7 if call.typed(a, b, among=("int8", "int16")) == "int8" else 0, 2 * max(a.scale, b.scale)
    check_zero_points(call)
    factors, last = _to_common_scale(call, common), ratio(common * common, y.scale * 4**shift)
    if only_shrinks:
        below_one(last)
    found = Translation(RescaledAdd((a.zero, b.zero), shift, factors, double(last, y), True, square=True), [a, b])
    if shift and a.scale == b.scale:  # both are then scaled exactly
        return found
    widest = min(math.sqrt(ratio(y.limit[1] - y.zero, last)), (a.limit[1] - a.limit[0]) << shift)
    return found.doubting(*may_be_off_by(2 * widest * last, "the kernel rounds its operands before it squares"))


def multiply(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if y.dtype in INDICES:
        return plain(call)
    call.typed(a, b)
    factor = ratio(a.scale * b.scale, y.scale)
    return Translation(RescaledMultiply((a.zero, b.zero), double(factor, y, fused_range(call))), [a, b])


def extreme(call: Call) -> Translation:
    call.typed(call[0], call[1], among=MOVABLE)
    return Translation(Extreme(call.name == "MINIMUM"), [call[0], call[1]])


def relu(call: Call) -> Translation:
    x, y, ends = call[0], call.output, RELUS[call.name]
    call.typed(x)
    return Translation(Requantise(double(ratio(x.scale, y.scale), y, quantised_range(y, *ends)), -1, x.zero), [x])


def leaky_relu(call: Call) -> Translation:
    x, y, alpha = call[0], call.output, call.option("Alpha")
    call.typed(x)
    above, below = double(ratio(x.scale, y.scale)), double(ratio(x.scale * abs(alpha), y.scale))
    return Translation(RescaledLeakyRelu((x.zero, 0), above, below, y.zero, y.limit, alpha < 0), [x])


def prelu(call: Call) -> Translation:
    x, alpha, y = call[0], call[1], call.output
    wanted = call.typed(x).replace("16", "8")
    refuted_unless("type", alpha.dtype == wanted, f"its slopes must be {wanted}, not {alpha.dtype}", MISCOMPUTES)
    above, below = double(ratio(x.scale, y.scale)), double(ratio(x.scale * alpha.scale, y.scale))
    return Translation(RescaledLeakyRelu((x.zero, alpha.zero), above, below, y.zero, y.limit), [x, alpha])


def quantise(call: Call) -> Translation:
    x, y = call[0], call.output
    if x.dtype == "float32":
        call.typed()
        refuted_unless("scale", y.scale > 0, "the scale that it divides by must not be 0", MISCOMPUTES)
        return Translation(Quantise((y.scale,), (y.zero,), ties="away", through_int32=True), [x])
    unknown_unless({x.dtype, y.dtype} <= {*QUANTISED, "int32"}, f"it goes from {x.dtype} to {y.dtype}")
    unsupported_unless((x.dtype, y.dtype) not in _NO_REQUANTISATION, f"QUANTIZE from {x.dtype} to {y.dtype}")
    unknown_unless(x.dtype != "int32" or x.zero == 0, "int32 needs a zero point of 0")
    return Translation(Requantise(double(ratio(x.scale, y.scale), y), -1, x.zero), [x])


def dequantise(call: Call) -> Translation:
    x = call[0]
    unknown_unless(
        x.dtype in QUANTISED and call.output.dtype == "float32", f"it goes from {x.dtype} to {call.output.dtype}"
    )
    zero = x.zero
    unknown_unless(x.scale > 0, "its scale is 0")
    return Translation(Dequantise((x.scale,), (zero,)), [x])


def divide(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if y.dtype in INDICES:
        return plain(call)
    call.typed(a, b)
    factor = double(ratio(a.scale, b.scale * y.scale), y, fused_range(call))
    return Translation(RescaledDivide((a.zero, b.zero), factor), [a, b])


def absolute(call: Call) -> Translation:
    x, y = call[0], call.output
    if y.dtype in INDICES or (y.dtype == "int16" and not len(x.scales)):
        return plain(call)
    call.typed(x, among=("int8", "int16"))
    centred = Translation(Subtract(), [x, np.array(x.zero, np.int32)], dtype="int32")
    factor = 1 if x.scale == y.scale else ratio(x.scale, y.scale)
    return Translation(Requantise(double(factor, y), -1), [Translation(Absolute(), [centred], dtype="int32")])


KERNELS: dict[str, Kernel] = {
    "ABS": absolute,
    "ADD": add,
    "DEQUANTIZE": dequantise,
    "DIV": divide,
    "LEAKY_RELU": leaky_relu,
    "MAXIMUM": extreme,
    "MINIMUM": extreme,
    "MUL": multiply,
    "PRELU": prelu,
    "QUANTIZE": quantise,
    "SQUARED_DIFFERENCE": squared_difference,
    "SUB": add,
    **dict.fromkeys(RELUS, relu),
}
