"""The 16-bit fixed-point logistic and tanh of LiteRT's LSTM, as tables of every int16. Results are in Q0.15."""

import math
from functools import cache

import numpy as np

from ..algebra import Ints
from ..stage import Stage, clamp, constant, lookup, minimum, select
from .fixed_point import exp_of_last_quarter, raw, shift_up, times, two_over_one_plus

ONE = (1 << 15) - 1
_VALUES = np.arange(-ONE - 1, ONE + 1)


def _exp_of_negative(x: Stage, integer_bits: int) -> Stage:
    """Unlike the 32-bit one it saturates near 1, and takes all below -32 to be 0."""
    quarter = 1 << 13 - integer_bits
    fraction = (x & quarter - 1) - quarter
    result = minimum(exp_of_last_quarter(shift_up(fraction, integer_bits, 16), 16), ONE)
    for bit in range(min(integer_bits, 5) + 2):
        factor = raw(math.exp(-(2**bit) / 4), 0, 16)
        result = select((fraction - x) & quarter << bit, times(result, factor, 16), result)
    return select(abs(x), select(x + 128 * quarter + 1, result, 0), ONE)


@cache
def _logistic_table() -> Ints:
    x = constant(_VALUES)
    upper = shift_up(two_over_one_plus(_exp_of_negative(-abs(x), 3), 16), 1, 16)
    return select(abs(x), select(x, upper, ONE - upper), 1 << 14).known


@cache
def _tanh_table(integer_bits: int) -> Ints:
    x = constant(_VALUES)
    size = shift_up(two_over_one_plus(_exp_of_negative(-abs(x), integer_bits + 1), 16) - raw(1, 2, 16), 2, 16)
    return (clamp(x, -1, 1) * size).known


def logistic(x: Stage) -> Stage:
    """Of a Q3.12."""
    return lookup(_logistic_table(), x + (ONE + 1))


def tanh(x: Stage, integer_bits: int) -> Stage:
    return lookup(_tanh_table(integer_bits), x + (ONE + 1))
