"""Operators on one element of each operand."""

import math

import numpy as np

from prover.formats.reading.call import need
from prover.formats.tflite.call import MOVABLE, QUANTISED, Call, Translation, broadcast_shape, translates
from prover.formats.tflite.faults import MISCOMPUTES, STOPS, fit, insist
from prover.formats.tflite.floats import RELUS
from prover.formats.tflite.integers import is_plain, plain
from prover.formats.tflite.scaling import below_one, double, fused_range, power_of_two, quantised_range, ratio
from prover_encodings.operators.arithmetic import Absolute
from prover_encodings.operators.conversion import Dequantise, Quantise
from prover_encodings.operators.integers import RescaledDivide
from prover_encodings.operators.pointwise import Clamp, Requantise, Subtract
from prover_encodings.operators.requantisers import Double
from prover_encodings.operators.rescaled import Extreme, RescaledAdd, RescaledLeakyRelu, RescaledMultiply, ShiftedAdd

_NO_REQUANTISATION = {("int16", "uint8"), ("int32", "uint8"), ("uint8", "int32"), ("int32", "int32")}
_LITERT_LACKS = {*_NO_REQUANTISATION, ("int8", "int32")}


def _shifted_add(call: Call) -> ShiftedAdd | None:
    """LiteRT's shortcut for int16 scales that are all powers of two."""
    if call.micro or call.output.dtype != "int16" or not call.option("PotScaleInt16"):
        return None
    a, b, y = (power_of_two(operand.scale) for operand in (call[0], call[1], call.output))
    if a is None or b is None or y is None:
        return None
    fit("exponent", max(a, b) - y, (0, 0), "of power-of-two scales, the greater input's must be the output's", STOPS)
    fit("exponent", min(a, b) - y, (-15, 0), "its power-of-two scales must give a shift within an int16", MISCOMPUTES)
    sizes = {math.prod(shape) for shape in (call[0].shape, call[1].shape, broadcast_shape(call[0], call[1]))}
    insist("shape", call.name == "SUB" or len(sizes) == 1, "it must not broadcast power-of-two scales", MISCOMPUTES)
    return ShiftedAdd((y - a, y - b), fused_range(call), call.name == "SUB")


def _to_common_scale(call: Call, common: float) -> tuple[Double, Double]:
    if call.name == "SQUARED_DIFFERENCE" or (call.name == "SUB" and not call.micro):
        for x in call[0], call[1], call.output:
            fit("zero_point", x.zero, x.limit, f"the zero point of tensor {x.name!r} must fit its type", STOPS)
    return double(below_one(ratio(call[0].scale, common))), double(below_one(ratio(call[1].scale, common)))


@translates(ADD="AddOptions", SUB="SubOptions")
def add(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if is_plain(call):
        return plain(call)
    shift, subtract = 15 if call.typed(a, b) == "int16" else 20, call.name == "SUB"
    if shortcut := _shifted_add(call):
        return Translation(shortcut, [a, b])
    common = 2 * max(a.scale, b.scale)
    factors, last = _to_common_scale(call, common), ratio(common, y.scale * (1 << shift))
    below_one(last, MISCOMPUTES if subtract and not call.micro else STOPS)
    operator = RescaledAdd((a.zero, b.zero), shift, factors, double(last, y, fused_range(call)), subtract)
    return Translation(operator, [a, b])


@translates("SQUARED_DIFFERENCE")
def squared_difference(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if is_plain(call):
        return plain(call)
    shift, common = 7 if call.typed(a, b, among=("int8", "int16")) == "int8" else 0, 2 * max(a.scale, b.scale)
    factors, last = _to_common_scale(call, common), ratio(common * common, y.scale * 4**shift)
    if not call.micro:
        below_one(last)
    return Translation(RescaledAdd((a.zero, b.zero), shift, factors, double(last, y), True, square=True), [a, b])


@translates(MUL="MulOptions")
def multiply(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if is_plain(call):
        return plain(call)
    call.typed(a, b)
    factor = ratio(a.scale * b.scale, y.scale)
    return Translation(RescaledMultiply((a.zero, b.zero), double(factor, y, fused_range(call))), [a, b])


@translates("MAXIMUM", "MINIMUM")
def extreme(call: Call) -> Translation:
    call.typed(call[0], call[1], among=MOVABLE)
    return Translation(Extreme(call.name == "MINIMUM"), [call[0], call[1]])


@translates(*RELUS)
def relu(call: Call) -> Translation:
    x, y, ends = call[0], call.output, RELUS[call.name]
    call.typed(x)
    if call.name == "RELU6" and call.micro:  # it never looks at the output's scale
        fit("zero_point", x.zero, x.limit, "its input's zero point must fit its type", MISCOMPUTES)
        return Translation(Clamp(*quantised_range(x, *ends)), [x])
    return Translation(Requantise(double(ratio(x.scale, y.scale), y, quantised_range(y, *ends)), -1, x.zero), [x])


@translates(LEAKY_RELU="LeakyReluOptions")
def leaky_relu(call: Call) -> Translation:
    x, y, alpha = call[0], call.output, call.option("Alpha")
    call.typed(x)
    above, below = double(ratio(x.scale, y.scale)), double(ratio(x.scale * abs(alpha), y.scale))
    return Translation(RescaledLeakyRelu((x.zero, 0), above, below, y.zero, y.limit, alpha < 0), [x])


@translates("PRELU")
def prelu(call: Call) -> Translation:
    x, alpha, y = call[0], call[1], call.output
    wanted = call.typed(x).replace("16", "8")
    insist("type", alpha.dtype == wanted, f"its slopes must be {wanted}, not {alpha.dtype}", MISCOMPUTES)
    above, below = double(ratio(x.scale, y.scale)), double(ratio(x.scale * alpha.scale, y.scale))
    return Translation(RescaledLeakyRelu((x.zero, alpha.zero), above, below, y.zero, y.limit), [x, alpha])


@translates("QUANTIZE")
def quantise(call: Call) -> Translation:
    x, y = call[0], call.output
    if x.dtype == "float32":
        call.typed()
        insist("scale", y.scale > 0, "the scale that it divides by must not be 0", MISCOMPUTES)
        return Translation(Quantise((y.scale,), (y.zero,), ties="away", through_int32=True), [x])
    need({x.dtype, y.dtype} <= {*QUANTISED, "int32"}, f"it goes from {x.dtype} to {y.dtype}")
    has_kernel = (x.dtype, y.dtype) not in (_NO_REQUANTISATION if call.micro else _LITERT_LACKS)
    insist("type", has_kernel, f"it must not go from {x.dtype} to {y.dtype}", STOPS)
    need(x.dtype != "int32" or x.zero == 0, "int32 needs a zero point of 0")
    return Translation(Requantise(double(ratio(x.scale, y.scale), y), -1, x.zero), [x])


@translates("DEQUANTIZE")
def dequantise(call: Call) -> Translation:
    x = call[0]
    need(x.dtype in QUANTISED and call.output.dtype == "float32", f"it goes from {x.dtype} to {call.output.dtype}")
    zero = x.zero
    need(x.scale > 0, "its scale is 0")
    return Translation(Dequantise((x.scale,), (zero,)), [x])


@translates(DIV="DivOptions")
def divide(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if is_plain(call):
        return plain(call)
    call.typed(a, b)
    factor = double(ratio(a.scale, b.scale * y.scale), y, fused_range(call))
    return Translation(RescaledDivide((a.zero, b.zero), factor), [a, b])


@translates("ABS")
def absolute(call: Call) -> Translation:
    x, y = call[0], call.output
    if is_plain(call):
        return plain(call)
    call.typed(x, among=("int8", "int16"))
    centred = Translation(Subtract(), [x, np.array(x.zero, np.int32)], dtype="int32")
    factor = 1 if x.scale == y.scale else ratio(x.scale, y.scale)
    return Translation(Requantise(double(factor, y), -1), [Translation(Absolute(), [centred], dtype="int32")])
