"""Operators on one element of each operand."""

import math

from prover.formats.reading.call import need
from prover.formats.tflite.call import INDICES, MOVABLE, QUANTISED, Call, Translation, translates
from prover.formats.tflite.scaling import double, fused_range, power_of_two, quantised_range
from prover_encodings.operators.conversion import Dequantise, Quantise
from prover_encodings.operators.pointwise import Add, Clamp, Multiply, Relu, Requantise, Subtract
from prover_encodings.operators.rescaled import Extreme, RescaledAdd, RescaledLeakyRelu, RescaledMultiply, ShiftedAdd

_RELUS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_ON_INDICES = {"ADD": Add, "SUB": Subtract, "MUL": Multiply}


def _on_indices(call: Call) -> Translation:
    call.typed(call[0], call[1], among=INDICES)
    need(call.option("FusedActivationFunction") == 0, "it has a fused activation on plain integers")
    return Translation(_ON_INDICES[call.name](), [call[0], call[1]])


def _shifted_add(call: Call) -> ShiftedAdd | None:
    """LiteRT's shortcut for int16 scales that are all powers of two."""
    if call.micro or call.output.dtype != "int16" or not call.option("PotScaleInt16"):
        return None
    a, b, y = (power_of_two(operand.scale) for operand in (call[0], call[1], call.output))
    if a is None or b is None or y is None:
        return None
    need(max(a, b) == y and y - min(a, b) < 15, "its power-of-two scales do not suit LiteRT's kernel")
    need(call.name == "SUB" or call[0].shape == call[1].shape, "LiteRT cannot broadcast with power-of-two scales")
    return ShiftedAdd((y - a, y - b), fused_range(call), call.name == "SUB")


@translates(ADD="AddOptions", SUB="SubOptions")
def add(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if y.is_index:
        return _on_indices(call)
    shift, subtract = 15 if call.typed(a, b) == "int16" else 20, call.name == "SUB"
    need(call.micro or shift == 20 or a.zero == b.zero == y.zero == 0, "int16 needs zero points of 0")
    if shortcut := _shifted_add(call):
        return Translation(shortcut, [a, b])
    common = 2 * max(a.scale, b.scale)
    last = common / (y.scale * (1 << shift))
    need(last < 1 or (subtract and not call.micro), "its output's scale is so small that the runtime aborts")
    factors = double(a.scale / common), double(b.scale / common)
    operator = RescaledAdd((a.zero, b.zero), shift, factors, double(last, y, fused_range(call)), subtract)
    return Translation(operator, [a, b])


@translates("SQUARED_DIFFERENCE")
def squared_difference(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    shift, common = 7 if call.typed(a, b, among=("int8", "int16")) == "int8" else 0, 2 * max(a.scale, b.scale)
    factors, last = (double(a.scale / common), double(b.scale / common)), common * common / (y.scale * 4**shift)
    return Translation(RescaledAdd((a.zero, b.zero), shift, factors, double(last, y), True, square=True), [a, b])


@translates(MUL="MulOptions")
def multiply(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if y.is_index:
        return _on_indices(call)
    call.typed(a, b)
    factor = a.scale * b.scale / y.scale
    return Translation(RescaledMultiply((a.zero, b.zero), double(factor, y, fused_range(call))), [a, b])


@translates("MAXIMUM", "MINIMUM")
def extreme(call: Call) -> Translation:
    call.typed(call[0], call[1], among=MOVABLE)
    return Translation(Extreme(call.name == "MINIMUM"), [call[0], call[1]])


@translates(*_RELUS)
def relu(call: Call) -> Translation:
    x, y, ends = call[0], call.output, _RELUS[call.name]
    if call.typed(x, among=(*QUANTISED, "float32")) == "float32":
        return Translation(Relu() if call.name == "RELU" else Clamp(*map(float, ends)), [x])
    if call.name == "RELU6" and call.micro:  # it never looks at the output's scale
        return Translation(Clamp(*quantised_range(x, *ends)), [x])
    return Translation(Requantise(double(x.scale / y.scale, y, quantised_range(y, *ends)), -1, x.zero), [x])


@translates(LEAKY_RELU="LeakyReluOptions")
def leaky_relu(call: Call) -> Translation:
    x, y, alpha = call[0], call.output, call.option("Alpha")
    call.typed(x)
    above, below = double(x.scale / y.scale), double(x.scale * abs(alpha) / y.scale)
    return Translation(RescaledLeakyRelu((x.zero, 0), above, below, y.zero, y.limit, alpha < 0), [x])


@translates("PRELU")
def prelu(call: Call) -> Translation:
    x, alpha, y = call[0], call[1], call.output
    need(alpha.dtype == call.typed(x).replace("16", "8"), f"it has {x.dtype} data and {alpha.dtype} slopes")
    above, below = double(x.scale / y.scale), double(x.scale * alpha.scale / y.scale)
    return Translation(RescaledLeakyRelu((x.zero, alpha.zero), above, below, y.zero, y.limit), [x, alpha])


@translates("QUANTIZE")
def quantise(call: Call) -> Translation:
    x, y = call[0], call.output
    if x.dtype == "float32":
        call.typed()
        return Translation(Quantise((y.scale,), (y.zero,), ties="away", through_int32=True), [x])
    need({x.dtype, y.dtype} <= {*QUANTISED, "int32"}, f"it goes from {x.dtype} to {y.dtype}")
    need(x.dtype != "int32" or x.zero == 0, "int32 needs a zero point of 0")
    return Translation(Requantise(double(x.scale / y.scale, y), -1, x.zero), [x])


@translates("DEQUANTIZE")
def dequantise(call: Call) -> Translation:
    x = call[0]
    need(x.dtype in QUANTISED and call.output.dtype == "float32", f"it goes from {x.dtype} to {call.output.dtype}")
    return Translation(Dequantise((x.scale,), (x.zero,)), [x])
