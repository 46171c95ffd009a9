"""Curved activations. With 8-bit data each is a table of what its kernel gives."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.reading.call import need
from prover.formats.tflite.call import Call, Operand, Translation, translates
from prover.formats.tflite.scaling import away, power_of_two, split
from prover_encodings.floats import Floats
from prover_encodings.operators import fixed_point
from prover_encodings.operators.pointwise import Table
from prover_encodings.operators.sigmoid import Sigmoid16
from prover_encodings.stage import clamp, constant


def centred_values(x: Operand) -> NDArray[np.int64]:
    """Every value of the type, less the zero point."""
    return np.arange(x.limit[0], x.limit[1] + 1, dtype=np.int64) - x.zero


def tabulated(x: Operand, results: NDArray[Any]) -> Translation:
    """From one result for each value of the type, which is clamped to the type."""
    need((np.abs(results) < 1 << 31).all(), "its scales make a result that does not fit an int32")
    return Translation(Table(tuple(np.clip(results, *x.limit).astype(int).tolist()), x.limit[0]), [x])


def _in_fixed_point(x: Operand, tanh: bool) -> NDArray[Any]:
    """TFLite Micro's, which never looks at the output's scale. Within the radius nothing can overflow."""
    fraction, exponent = math.frexp(x.scale * (1 << 27))
    need(0 <= exponent <= 30, "its input's scale is outside what the kernel can apply")
    d, radius = centred_values(x), (15 << 27) >> exponent
    real = fixed_point.times(constant(np.clip(d, -radius, radius)) << exponent, round(fraction * (1 << 31)))
    if tanh:
        inner = fixed_point.shift_down(fixed_point.tanh(real), 24)
    else:
        inner = fixed_point.shift_down(fixed_point.logistic(real), 23) - 128
    return np.where(d <= -radius, -128, np.where(d >= radius, 127, inner.known))


def _rounded(function: Callable[[float], float], x: Floats) -> Floats:
    """A float32 function of the C library's."""
    return np.array([function(value) for value in x.tolist()], np.float32)


def _exp(x: Floats) -> Floats:
    return _rounded(math.exp, np.minimum(x, 100))


def _gelu(call: Call, x: Floats) -> Floats:
    if call.option("Approximate"):
        return 0.5 * x * (1 + _rounded(math.tanh, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * _rounded(math.erfc, x * -math.sqrt(0.5))


def _elu(call: Call, x: Floats) -> Floats:
    return np.where(x < 0, _exp(x) - 1 if call.micro else _rounded(math.expm1, np.minimum(x, 0)), x)


_CURVES: dict[str, Callable[[Call, Floats], Floats]] = {
    "LOGISTIC": lambda _, x: 1 / (1 + _exp(-x)),
    "TANH": lambda _, x: _rounded(math.tanh, x),
    "EXP": lambda _, x: _exp(x),
    "ELU": _elu,
    "GELU": _gelu,
}


@translates("EXP", "ELU", GELU="GeluOptions")
def in_floats(call: Call) -> Translation:
    """The kernel fills a table in float32."""
    x, y = call[0], call.output
    call.typed(x, among=("int8", "uint8"))
    curve = _CURVES[call.name](call, x.scale * centred_values(x).astype(np.float32))
    return tabulated(x, away(curve * (1 / np.float32(y.scale))) + y.zero)


def _sigmoid16(x: Operand, tanh: bool) -> Sigmoid16:
    exponent = power_of_two(x.scale)
    if exponent is not None and exponent in ((-12, -11) if tanh else (-12,)):
        return Sigmoid16(3 << exponent + 12, 0, tanh)
    factor, shift = x.scale * 3 * 4096, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    need(1 <= factor < 1 << 31, "its input's scale is outside what the kernel can apply")
    return Sigmoid16(int(factor), shift, tanh)


@translates("LOGISTIC", "TANH")
def sigmoid(call: Call) -> Translation:
    x, tanh = call[0], call.name == "TANH"
    if call.typed(x) == "int16":
        need(x.zero == call.output.zero == 0, "int16 needs zero points of 0")
        return Translation(_sigmoid16(x, tanh), [x])
    return tabulated(x, _in_fixed_point(x, tanh)) if call.micro else in_floats(call)


def _split16(call: Call, factor: float) -> tuple[int, int]:
    multiplier, exponent = split(factor if call.micro else float(np.float32(factor)))
    need(-15 < exponent <= 30, "its scales are outside what the kernel can apply")
    return min((multiplier + (1 << 15)) >> 16, 32767), exponent


@translates("HARD_SWISH")
def hard_swish(call: Call) -> Translation:
    """All in int16: the input times a gate that rises from 0 at -3 to 1 at 3."""
    x, y = call[0], call.output
    call.typed(x, among=("int8", "uint8"))
    fine, fine_scale = constant(centred_values(x) << 7), x.scale / 128
    multiplier, exponent = _split16(call, fine_scale / (3 / 32768))
    gate = fixed_point.times(fixed_point.shift_up(fine, max(exponent - 1, 0), 16), multiplier, 16)
    gate = fixed_point.shift_up(gate, 1, 16) if exponent > 0 else fixed_point.shift_down(gate, -exponent)
    multiplier, exponent = _split16(call, fine_scale / y.scale)
    need(exponent <= 0, "its output's scale is so small that the runtime refuses it")
    product = ((gate + (1 << 15)) >> 1) * fixed_point.times(fine, multiplier, 16)
    results = fixed_point.shift_down(clamp(product, -1, 1) * (abs(product) >> 15), -exponent).known + y.zero
    need(abs(results).max() < 1 << 15, "its result may not fit the kernel's int16")
    return tabulated(x, results)
