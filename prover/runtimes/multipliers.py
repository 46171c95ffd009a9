"""A real factor as an int32 multiplier and a shift, as TFLite and CMSIS-NN prepare it."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from prover.runtimes.faults import MISCOMPUTES, refuted_outside, refuted_unless

T = TypeVar("T", bound=ArrayLike)


def away(values: Any) -> Any:
    """C's `round`, in the values' own type."""
    whole = np.trunc(values)
    return whole + np.trunc((values - whole) * np.float32(2))


def finite(factors: T) -> T:
    refuted_unless(
        "multiplier", bool(np.isfinite(factors).all()), "its scales must give a finite multiplier", MISCOMPUTES
    )
    return factors


def split(factor: float) -> tuple[int, int]:
    (multiplier,), (exponent,) = _split([factor])
    return multiplier, exponent


def _split(factors: Sequence[float]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each factor, `m` and `e` such that it is close to `m * 2^(e - 31)`."""
    fractions, exponents = np.frexp(finite(np.array(factors, np.float64)))
    multipliers = (fractions * (1 << 31) + np.copysign(0.5, fractions)).astype(np.int64)
    rounded_up = multipliers == 1 << 31
    multipliers, exponents = multipliers >> rounded_up, exponents + rounded_up
    is_kept = exponents >= -31
    return tuple((multipliers * is_kept).tolist()), tuple((exponents * is_kept).tolist())


def split_all(factors: Iterable[float], most: int = 30) -> tuple[tuple[int, ...], tuple[int, ...]]:
    multipliers, exponents = _split(list(factors))
    rule = f"its scales must give a multiplier below 2^{most}, for the sake of the shift that applies it"
    refuted_outside("exponent", max(exponents), (-31, most), rule, MISCOMPUTES)
    return multipliers, exponents
