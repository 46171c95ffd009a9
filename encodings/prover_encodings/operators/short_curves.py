"""The 16-bit fixed-point logistic and tanh of LiteRT's LSTM, as tables of every int16. Results are in Q0.15."""

import math
from functools import cache

import numpy as np

from ..algebra import Ints
from ..stage import Operand, Stage, clamp, constant, lookup, minimum, select
from . import fixed_point
from .fixed_point import shift_down

ONE = (1 << 15) - 1
_VALUES = np.arange(-ONE - 1, ONE + 1)


def _raw(value: float, integer_bits: int = 0) -> int:
    """The constants are the 32-bit ones, rounded again."""
    return int(shift_down(constant(round(value * (1 << 31 - integer_bits))), 16).known)


def _times(a: Stage, b: Operand) -> Stage:
    return fixed_point.times(a, b, 16)


def _shift_up(x: Stage, amount: int) -> Stage:
    return fixed_point.shift_up(x, amount, 16)


def _exp_of_negative(x: Stage, integer_bits: int) -> Stage:
    """Unlike the 32-bit one it saturates near 1, and takes all below -32 to be 0."""
    quarter = 1 << 13 - integer_bits
    fraction = (x & quarter - 1) - quarter
    t = _shift_up(fraction, integer_bits) + _raw(1 / 8)
    square = _times(t, t)
    tail = shift_down(_times(shift_down(_times(square, square), 2) + _times(square, t), _raw(1 / 3)) + square, 1)
    centre = _raw(math.exp(-1 / 8))
    result = minimum(_times(t + tail, centre) + centre, ONE)
    for bit in range(min(integer_bits, 5) + 2):
        result = select((fraction - x) & quarter << bit, _times(result, _raw(math.exp(-(2**bit) / 4))), result)
    return select(abs(x), select(x + 128 * quarter + 1, result, 0), ONE)


def _two_over_one_plus(x: Stage) -> Stage:
    """Q0 to Q2, by three of Newton's steps."""
    half = (x + (ONE + 1)) >> 1
    guess = _times(half, _raw(-32 / 17, 2)) + _raw(48 / 17, 2)
    for _ in range(3):
        guess = guess + _shift_up(_times(guess, _raw(1, 2) - _times(half, guess)), 2)
    return guess


@cache
def _logistic_table() -> Ints:
    x = constant(_VALUES)
    upper = _shift_up(_two_over_one_plus(_exp_of_negative(-abs(x), 3)), 1)
    return select(abs(x), select(x, upper, ONE - upper), 1 << 14).known


@cache
def _tanh_table(integer_bits: int) -> Ints:
    x = constant(_VALUES)
    size = _shift_up(_two_over_one_plus(_exp_of_negative(-abs(x), integer_bits + 1)) - _raw(1, 2), 2)
    return (clamp(x, -1, 1) * size).known


def logistic(x: Stage) -> Stage:
    """Of a Q3.12."""
    return lookup(_logistic_table(), x + (ONE + 1))


def tanh(x: Stage, integer_bits: int) -> Stage:
    return lookup(_tanh_table(integer_bits), x + (ONE + 1))
