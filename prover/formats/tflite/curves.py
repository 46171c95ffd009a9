"""Curved activations. With 8-bit data each is a table of what its kernel gives."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.reading.call import need
from prover.formats.tflite.call import Call, Operand, Translation, translates
from prover.formats.tflite.faults import MISCOMPUTES, STOPS, fit
from prover.formats.tflite.preparation import check_output
from prover.formats.tflite.scaling import away, finite, power_of_two, ratio, split, split_all
from prover_encodings.algebra import contains, signed
from prover_encodings.floats import Floats
from prover_encodings.operators import fixed_point
from prover_encodings.operators.conversion import NarrowedTable, beyond
from prover_encodings.operators.pointwise import Table
from prover_encodings.operators.sigmoid import Sigmoid16
from prover_encodings.stage import Stage, clamp, constant, select


def centred_values(x: Operand) -> NDArray[np.int64]:
    """Every value of the type, less the zero point."""
    return np.arange(x.limit[0], x.limit[1] + 1, dtype=np.int64) - x.zero


def tabulated(x: Operand, results: NDArray[Any], bits: int = 32) -> Translation:
    """From one result for each value of the type, which must fit `bits` and is then clamped to the type."""
    entries = np.clip(np.nan_to_num(results, nan=beyond()[0]), *beyond()).astype(np.int64)
    if contains(signed(bits), (entries.min(), entries.max())):
        return Translation(Table(tuple(np.clip(entries, *x.limit).tolist()), x.limit[0]), [x])
    return Translation(NarrowedTable(tuple(entries.tolist()), x.limit[0], bits, results.dtype.kind == "f"), [x])


def _in_fixed_point(x: Operand, tanh: bool) -> NDArray[Any]:
    """TFLite Micro's, which never looks at the output's scale. Within the radius nothing can overflow."""
    fraction, exponent = math.frexp(x.scale * (1 << 27))
    fit("exponent", exponent, (0, 30), "its input's scale must be at least 2^-28 and below 8", MISCOMPUTES)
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
    real, gain = x.scale * centred_values(x).astype(np.float32), 1 / np.float32(y.scale)
    finite(float(gain))
    curve = _CURVES[call.name](call, real)

    def stored(values: Floats) -> Floats:
        return away(np.clip(values * gain, *beyond())) + y.zero

    doubt = np.where((real >= 0) & (call.name == "ELU"), 0, 2 * np.spacing(curve))
    least, most = (np.clip(stored(curve + error), *y.limit) for error in (-doubt, doubt))
    if (abs(most - least) > 0).any():
        call.draft.assume("runtime", f"the C library rounds correctly, which decides an entry of a {call.name} table")
    saturates = x.dtype == "int8" and not call.micro  # before it casts
    return tabulated(x, np.clip(stored(curve), *y.limit) if saturates else stored(curve))


_AS_POWER_OF_TWO = 2**1e-3 - 1


def _sigmoid16(x: Operand, tanh: bool) -> Sigmoid16:
    exponent = power_of_two(x.scale)
    if exponent is not None and exponent in ((-12, -11) if tanh else (-12,)):
        return Sigmoid16(3 << exponent + 12, 0, tanh)
    factor, shift = x.scale * 3 * 4096, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    fit("multiplier", int(factor), (1, signed(32)[1]), "its input's scale must give a positive int32", MISCOMPUTES)
    return Sigmoid16(int(factor), shift, tanh)


@translates("LOGISTIC", "TANH")
def sigmoid(call: Call) -> Translation:
    x, tanh = call[0], call.name == "TANH"
    if call.typed(x) == "int16":
        check_output(call, 1 << 15, tolerance=_AS_POWER_OF_TWO if call.micro or tanh else 0)
        return Translation(_sigmoid16(x, tanh), [x])
    if not tanh:
        check_output(call, *((None, -128) if call.micro else (256, None)))
    return tabulated(x, _in_fixed_point(x, tanh)) if call.micro else in_floats(call)


def _split16(call: Call, factor: float) -> tuple[int, int]:
    multiplier, exponent = split(factor if call.micro else float(np.float32(factor)))
    return min((multiplier + (1 << 15)) >> 16, 32767), exponent


def _shift_down16(x: Stage, amount: int) -> Stage:
    """Past 15 places its mask no longer fits an int16, and it rounds everything away from zero."""
    return fixed_point.shift_down(x, amount) if amount <= 15 else select(x + 1, 1, -1)


@translates("HARD_SWISH")
def hard_swish(call: Call) -> Translation:
    """All in int16: the input times a gate that rises from 0 at -3 to 1 at 3."""
    x, y = call[0], call.output
    call.typed(x, among=("int8", "uint8"))
    fine, fine_scale = constant(centred_values(x) << 7), x.scale / 128
    need(contains(x.limit, (x.zero, x.zero)), "its input's zero point lies outside its type")
    fit("zero_point", y.zero, signed(16), "its output's zero point must fit an int16", MISCOMPUTES)
    multiplier, exponent = _split16(call, fine_scale / (3 / 32768))
    fit("exponent", exponent, (-31, 31), "its input's scale must give a shift within an int32", MISCOMPUTES)
    gate = fixed_point.times(fixed_point.shift_up(fine, max(exponent - 1, 0), 16), multiplier, 16)
    gate = fixed_point.shift_up(gate, 1, 16) if exponent > 0 else _shift_down16(gate, -exponent)
    multiplier, exponent = _split16(call, ratio(fine_scale, y.scale))
    fit("exponent", exponent, (-31, 0), "its output's scale must be above 1/128 of its input's", STOPS)
    fit("exponent", exponent, (-15, 0), "its scales must give a shift within an int16", MISCOMPUTES)
    product = ((gate + (1 << 15)) >> 1) * fixed_point.times(fine, multiplier, 16)
    results = fixed_point.shift_down(clamp(product, -1, 1) * (abs(product) >> 15), -exponent).known + y.zero
    return tabulated(x, results, 16)


@translates("RSQRT")
def inverse_root(call: Call) -> Translation:
    """In fixed point, with 20 bits kept between its two multiplications."""
    x, y = call[0], call.output
    need(call.typed(x, among=("int8", "int16")) == "int8" or call.micro, "it is on int16")
    (multiplier,), (exponent,) = split_all([ratio(1, math.sqrt(x.scale) * y.scale)], 50)
    fit("exponent", exponent, (-11, 30), "its scales must give a shift within an int32", MISCOMPUTES)
    values = centred_values(x)
    root, shift = fixed_point.inverse_root(constant(np.maximum(values, 0)))
    shifted = fixed_point.times(constant(1) << 20 - shift, root) << max(exponent - 20, 0)
    scaled = fixed_point.shift_down(fixed_point.times(shifted, multiplier), max(20 - exponent, 0)).known + y.zero
    entries = np.where(values > 0, scaled, y.limit[1])
    return Translation(NarrowedTable(tuple(entries.tolist()), x.limit[0], from_floats=False, least=x.zero), [x])
