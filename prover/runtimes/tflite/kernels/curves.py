"""Curved activations. With 8-bit data each is a table of what its kernel gives."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside
from prover.runtimes.multipliers import away, finite, split, split_all
from prover.runtimes.tflite.call import Call, Operand, Translation
from prover.runtimes.tflite.kernels.meaning import may_be_off_by
from prover.runtimes.tflite.kernels.preparation import check_output
from prover.runtimes.tflite.kernels.scaling import power_of_two, ratio
from prover_encodings.algebra import Ints, contains, signed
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


def rounded(function: Callable[[float], float], x: Floats) -> Floats:
    """A float32 function of the C library's."""
    return np.array([function(value) for value in x.tolist()], np.float32)


def exp(x: Floats) -> Floats:
    return rounded(math.exp, np.minimum(x, 100))


def in_floats(call: Call, function: Callable[[Floats], Floats], saturates: bool = False) -> Translation:
    """The kernel fills a table in float32. It casts each entry to an int32 first, unless it `saturates` before."""
    x, y = call[0], call.output
    call.typed(x, among=("int8", "uint8"))
    real, gain = x.scale * centred_values(x).astype(np.float32), 1 / np.float32(y.scale)
    finite(float(gain))
    curve = function(real)

    def stored(values: Floats) -> Floats:
        return away(np.clip(values * gain, *beyond())) + y.zero

    doubt = np.where((real >= 0) & (call.name == "ELU"), 0, 2 * np.spacing(curve))
    least, most = (np.clip(stored(curve + error), *y.limit) for error in (-doubt, doubt))
    if (abs(most - least) > 0).any():
        call.draft.assume("runtime", f"the C library rounds correctly, which decides an entry of a {call.name} table")
    return tabulated(x, np.clip(stored(curve), *y.limit) if saturates else stored(curve))


AS_POWER_OF_TWO = 2**1e-3 - 1
"""How far a scale may be from a power of two for the kernels to take it for that."""


def _sigmoid16(x: Operand, tanh: bool) -> Sigmoid16:
    exponent = power_of_two(x.scale)
    if exponent is not None and exponent in ((-12, -11) if tanh else (-12,)):
        return Sigmoid16(3 << exponent + 12, 0, tanh)
    factor, shift = x.scale * 3 * 4096, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    refuted_outside(
        "multiplier", int(factor), (1, signed(32)[1]), "its input's scale must give a positive int32", MISCOMPUTES
    )
    return Sigmoid16(int(factor), shift, tanh)


def assume_interpolated(call: Call) -> None:
    text = f"an int16 {call.name} is meant to be its kernel's interpolated table, some steps from the real curve"
    call.draft.assume("unclaimed", text)


def sigmoid16(call: Call, tolerance: float) -> Translation:
    """LOGISTIC or TANH on int16. The output's scale must be within the tolerance of 2^-15."""
    check_output(call, 1 << 15, tolerance=tolerance)
    assume_interpolated(call)
    return Translation(_sigmoid16(call[0], call.name == "TANH"), [call[0]])


def _split16(factor: np.floating[Any]) -> tuple[int, int]:
    multiplier, exponent = split(float(factor))
    return min((multiplier + (1 << 15)) >> 16, 32767), exponent


def _shift_down16(x: Stage, amount: int) -> Stage:
    """Past 15 places its mask no longer fits an int16, and it rounds everything away from zero."""
    return fixed_point.shift_down(x, amount) if amount <= 15 else select(x + 1, 1, -1)


def hard_swish(call: Call, real: type[np.floating[Any]]) -> Translation:
    """All in int16: the input times a gate that rises from 0 at -3 to 1 at 3. Its factors have the type `real`."""
    x, y = call[0], call.output
    call.typed(x, among=("int8", "uint8"))
    fine_scale = x.scale / 128
    unknown_unless(contains(x.limit, (x.zero, x.zero)), "its input's zero point lies outside its type")
    refuted_outside("zero_point", y.zero, signed(16), "its output's zero point must fit an int16", MISCOMPUTES)
    to_gate = _split16(real(fine_scale / (3 / 32768)))
    refuted_outside(
        "exponent", to_gate[1], (-31, 31), "its input's scale must give a shift within an int32", MISCOMPUTES
    )
    to_output = _, exponent = _split16(real(ratio(fine_scale, y.scale)))
    refuted_outside("exponent", exponent, (-31, 0), "its output's scale must be above 1/128 of its input's", STOPS)
    refuted_outside("exponent", exponent, (-15, 0), "its scales must give a shift within an int16", MISCOMPUTES)
    return tabulated(x, _gated(x.limit[0] - x.zero, to_gate, to_output) + y.zero, 16)


@lru_cache(maxsize=64)  # every runtime asks for the same
def _gated(least: int, to_gate: tuple[int, int], to_output: tuple[int, int]) -> Ints:
    """Of each byte from `least` on. Both factors are a multiplier and an exponent."""
    fine, (multiplier, exponent) = constant(np.arange(least, least + 256) << 7), to_gate
    gate = fixed_point.times(fixed_point.shift_up(fine, max(exponent - 1, 0), 16), multiplier, 16)
    gate = fixed_point.shift_up(gate, 1, 16) if exponent > 0 else _shift_down16(gate, -exponent)
    multiplier, exponent = to_output
    product = ((gate + (1 << 15)) >> 1) * fixed_point.times(fine, multiplier, 16)
    return fixed_point.shift_down(clamp(product, -1, 1) * (abs(product) >> 15), -exponent).known


def inverse_root(call: Call) -> Translation:
    """In fixed point, with 20 bits kept between its two multiplications."""
    x, y = call[0], call.output
    call.typed(x, among=("int8", "int16"))
    (multiplier,), (exponent,) = split_all([ratio(1, math.sqrt(x.scale) * y.scale)], 50)
    refuted_outside("exponent", exponent, (-11, 30), "its scales must give a shift within an int32", MISCOMPUTES)
    values = centred_values(x)
    root, shift = fixed_point.inverse_root(constant(np.maximum(values, 0)))
    shifted = fixed_point.times(constant(1) << 20 - shift, root) << max(exponent - 20, 0)
    scaled = fixed_point.shift_down(fixed_point.times(shifted, multiplier), max(20 - exponent, 0)).known + y.zero
    entries = np.where(values > 0, scaled, y.limit[1])
    table = NarrowedTable(tuple(entries.tolist()), x.limit[0], from_floats=False, least=x.zero)
    meant = np.rint(1 / (np.sqrt(values * x.scale) * y.scale)) + y.zero
    errors = np.abs(np.clip(entries, *y.limit) - np.clip(meant, *y.limit))[values > 0]
    return Translation(table, [x]).doubting(*may_be_off_by(errors.max(initial=0), "the kernel keeps only 20 bits"))
