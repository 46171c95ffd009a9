"""From scales to multipliers, shifts and clamps, as the kernels prepare them.

The kernels work out factors in float64, from scales that are float32. Where they stay in float32,
`np.float32` says so.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from tflite import ActivationFunctionType as Fused

from prover.formats.reading.call import need
from prover.formats.tflite.call import Call, Operand
from prover_encodings.algebra import Interval
from prover_encodings.operators.requantisers import Double

_FUSED = {
    Fused.NONE: (-math.inf, math.inf),
    Fused.RELU: (0, math.inf),
    Fused.RELU_N1_TO_1: (-1, 1),
    Fused.RELU6: (0, 6),
}


def away(values: Any) -> Any:
    """C's `round`, in the values' own type."""
    whole = np.trunc(values)
    return whole + np.trunc((values - whole) * np.float32(2))


def split(factor: float) -> tuple[int, int]:
    """`m` and `e` such that the factor is close to `m * 2^(e - 31)`."""
    need(math.isfinite(factor), "its scales give a factor that is not finite")
    fraction, exponent = math.frexp(factor)
    multiplier = int(away(np.float64(fraction * (1 << 31))))
    if multiplier == 1 << 31:
        multiplier, exponent = multiplier >> 1, exponent + 1
    return (0, 0) if exponent < -31 else (multiplier, exponent)


def split_all(factors: Iterable[float], most: int = 30) -> tuple[tuple[int, ...], tuple[int, ...]]:
    multipliers, exponents = zip(*map(split, factors), strict=True)
    need(max(exponents) <= most, f"its scales give a factor of 2^{most} or more, which the kernel cannot apply")
    return multipliers, exponents


def double(factor: float, output: Operand | None = None, clamp: Interval | None = None) -> Double:
    """A bare factor; or, given an output, a whole requantisation to it."""
    if output is None:
        return Double(*split_all([factor]))
    return Double(*split_all([factor]), zero_point=output.zero, clamp=clamp or output.limit)


def quantised_range(tensor: Operand, lo: float, hi: float) -> Interval:
    """The stored values that stand for the reals from `lo` to `hi`."""

    def stored(real: float, otherwise: int) -> int:
        if math.isinf(real):
            return otherwise
        steps = away(np.float32(real) / tensor.scale)
        need(abs(steps) < (1 << 31) - (1 << 16), "its activation's limit does not fit an int32")
        return min(max(tensor.zero + int(steps), tensor.limit[0]), tensor.limit[1])

    return stored(lo, tensor.limit[0]), stored(hi, tensor.limit[1])


def fused_range(call: Call) -> Interval:
    need(call.option("FusedActivationFunction") in _FUSED, "its fused activation is not a clamp")
    return quantised_range(call.output, *_FUSED[call.option("FusedActivationFunction")])


def power_of_two(scale: float) -> int | None:
    """The scale's exponent, if the kernels take it for a power of two."""
    exponent = np.float32(math.log(scale)) * (1 / np.float32(math.log(2)))
    return int(away(exponent)) if abs(exponent - away(exponent)) < np.float32(1e-3) else None
