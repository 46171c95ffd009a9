"""The fixed-point functions inside TFLite's kernels, on arrays of int32 values held as int64.

None of them can overflow: each step saturates, or stays small by construction. "Qn" is a number
with n integer bits and 31 - n fractional ones.
"""

import math

import numpy as np

from ..algebra import Ints

ONE = (1 << 31) - 1
"""As near to 1 as Q0 gets."""


def _raw(value: float, integer_bits: int = 0) -> int:
    return round(value * (1 << 31 - integer_bits))


def times(a: Ints, b: Ints | int, bits: int = 32) -> Ints:
    """The rounded high half of the doubled product."""
    return np.minimum((a * b + (1 << bits - 2)) >> bits - 1, (1 << bits - 1) - 1)


def shift_down(x: Ints, amount: int) -> Ints:
    """To the nearest integer, ties away from zero."""
    return (x + (1 << amount - 1) - (x < 0)) >> amount if amount else x


def shift_up(x: Ints, amount: int, bits: int = 32) -> Ints:
    """Saturates."""
    return np.clip(x << amount, -(1 << bits - 1), (1 << bits - 1) - 1)


def exp_of_negative(x: Ints, integer_bits: int) -> Ints:
    """In Q0: a Taylor series about -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = 1 << 29 - integer_bits
    fraction = (x & quarter - 1) - quarter
    t = shift_up(fraction, integer_bits) + _raw(1 / 8)
    square = times(t, t)
    tail = shift_down(times(shift_down(times(square, square), 2) + times(square, t), _raw(1 / 3)) + square, 1)
    centre = _raw(math.exp(-1 / 8))
    result = centre + times(t + tail, centre)
    for bit in range(integer_bits + 2):
        result = np.where((fraction - x) & quarter << bit, times(result, _raw(math.exp(-(2**bit) / 4))), result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: Ints) -> Ints:
    """Q0 to Q2, by three of Newton's steps."""
    half = (x + ONE + 1) >> 1
    guess = _raw(48 / 17, 2) + times(half, _raw(-32 / 17, 2))
    for _ in range(3):
        guess = guess + shift_up(times(guess, _raw(1, 2) - times(half, guess)), 2)
    return guess


def one_over_one_plus(x: Ints) -> Ints:
    """Q0 to Q0, for `x` that is not negative."""
    return shift_up(_two_over_one_plus(x), 1)


def logistic(x: Ints) -> Ints:
    """Q4 to Q0."""
    upper = one_over_one_plus(exp_of_negative(-abs(x), 4))
    return np.where(x == 0, 1 << 30, np.where(x > 0, upper, ONE - upper))


def tanh(x: Ints) -> Ints:
    """Q4 to Q0. Read as Q5, the same bits are twice the value."""
    return np.sign(x) * shift_up(_two_over_one_plus(exp_of_negative(-abs(x), 5)) - _raw(1, 2), 2)


def inverse_root(x: Ints) -> tuple[Ints, Ints]:
    """For an integer: `m` in Q0 and a right shift, by five of Newton's steps. Below 2, `m` is 1."""
    _, length = np.frexp(np.maximum(x, 2).astype(np.float64))
    pairs = (29 - length.astype(np.int64)) >> 1  # of bits, which bring x to between 2^27 and 2^29
    half = shift_down((x << 2 * np.maximum(pairs, 0) >> 2 * np.maximum(-pairs, 0)) >> 1, 1)
    guess = np.full_like(x, _raw(1, 3))
    for _ in range(5):
        cube = shift_up(times(times(guess, guess), guess), 6)
        guess = shift_up(times(guess, _raw(1.5, 3)) - times(half, cube), 3)
    multiplier = times(guess, _raw(math.sqrt(0.5))) << np.maximum(pairs - 11, 0)
    return np.where(x < 2, ONE, multiplier), np.maximum(11 - pairs, 0)
