"""From scales to multipliers, shifts and clamps, as the kernels prepare them.

The kernels work out factors in float64, from scales that are float32. Where they stay in float32,
`np.float32` says so.
"""

import math
from collections.abc import Iterable

import numpy as np
from tflite import ActivationFunctionType as Fused

from prover.runtimes.faults import MISCOMPUTES, STOPS, Outcome, refuted_outside, refuted_unless
from prover.runtimes.multipliers import away, split, split_all
from prover.runtimes.tflite.call import Call, Operand
from prover_encodings.algebra import Interval, signed
from prover_encodings.operators.requantisers import Double, Reduced

_FUSED = {
    Fused.NONE: (-math.inf, math.inf),
    Fused.RELU: (0, math.inf),
    Fused.RELU_N1_TO_1: (-1, 1),
    Fused.RELU6: (0, 6),
}


def ratio(dividend: float, divisor: float) -> float:
    """As C divides, by 0 too."""
    return dividend / divisor if divisor else dividend * math.inf


def below_one(factor: float, otherwise: Outcome = STOPS) -> float:
    """For a kernel that only ever shifts right."""
    rule = "its scales must give multipliers between 0 and 1"
    refuted_unless("multiplier", 0 < factor < math.inf, rule, STOPS)
    refuted_outside("exponent", split(factor)[1], (-31, 0), rule, otherwise)
    return factor


def double(factor: float, output: Operand | None = None, clamp: Interval | None = None) -> Double:
    """A bare factor; or, given an output, a whole requantisation to it."""
    if output is None:
        return Double(*split_all([factor]))
    return Double(*split_all([factor]), zero_point=output.zero, clamp=clamp or output.limit)


def short(call: Call, factors: Iterable[float], clamp: Interval) -> Reduced:
    """The requantisation of an int64 to the output."""
    multipliers, exponents = split_all(factors, 14)
    if max(exponents) > 7:
        text = (
            f"{call.runtime.title} is built without C's assert, which stops at an int64 sum's multiplier of 2^7 or more"
        )
        call.draft.assume("runtime", text)
    return Reduced(multipliers, exponents, zero_point=call.output.zero, clamp=clamp)


def quantised_range(tensor: Operand, lo: float, hi: float) -> Interval:
    """The stored values that stand for the reals from `lo` to `hi`."""

    def stored(real: float, otherwise: int) -> int:
        if math.isinf(real):
            return otherwise
        steps = away(np.float32(real) / np.float32(tensor.scale))
        rule = f"its activation's limit, {real} / scale, must fit an int32"
        refuted_unless("clamp", np.isfinite(steps), rule, MISCOMPUTES)
        for value in int(steps), int(steps) + tensor.zero:
            refuted_outside("clamp", value, signed(32), rule, MISCOMPUTES)
        return value

    least, most = max(stored(lo, tensor.limit[0]), tensor.limit[0]), min(stored(hi, tensor.limit[1]), tensor.limit[1])
    refuted_unless("clamp", least <= most, f"some result of its activation must fit {tensor.dtype}", MISCOMPUTES)
    return least, most


def fused_ends(call: Call) -> tuple[float, float]:
    """The kernels leave out any other activation without a word."""
    fused = 0 if call.name == "BATCH_MATMUL" else call.option("FusedActivationFunction")
    refuted_outside(
        "activation", fused, (min(_FUSED), max(_FUSED)), "its fused activation must be a clamp", MISCOMPUTES
    )
    return _FUSED[fused]


def fused_range(call: Call) -> Interval:
    return quantised_range(call.output, *fused_ends(call))


def no_activation(call: Call) -> None:
    refuted_outside(
        "activation", call.option("FusedActivationFunction"), (0, 0), "it may have no fused activation", STOPS
    )


def power_of_two(scale: float) -> int | None:
    """The scale's exponent, if the kernels take it for a power of two."""
    if not 0 < scale < math.inf:
        return None
    exponent = np.float32(math.log(scale)) * (1 / np.float32(math.log(2)))
    return int(away(exponent)) if abs(exponent - away(exponent)) < np.float32(1e-3) else None
