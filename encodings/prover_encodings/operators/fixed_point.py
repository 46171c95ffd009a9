"""The fixed-point functions inside TFLite's kernels, on int32 values.

None of them can overflow: each step saturates, or stays small by construction. "Qn" is a number
with n integer bits and 31 - n fractional ones.
"""

import math

from ..stage import Operand, Stage, bit_length, clamp, constant, less, maximum, minimum, select

ONE = (1 << 31) - 1
"""As near to 1 as Q0 gets."""


def _raw(value: float, integer_bits: int = 0) -> int:
    return round(value * (1 << 31 - integer_bits))


def times(a: Stage, b: Operand, bits: int = 32) -> Stage:
    """The rounded high half of the doubled product."""
    return minimum((a * b + (1 << bits - 2)) >> bits - 1, (1 << bits - 1) - 1)


def shift_down(x: Stage, amount: int) -> Stage:
    """To the nearest integer, ties away from zero."""
    return (x + (1 << amount - 1) - less(x, 0)) >> amount if amount else x


def shift_up(x: Stage, amount: int, bits: int = 32) -> Stage:
    """Saturates."""
    return clamp(x << amount, -(1 << bits - 1), (1 << bits - 1) - 1)


def exp_of_negative(x: Stage, integer_bits: int) -> Stage:
    """In Q0: a Taylor series about -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = 1 << 29 - integer_bits
    fraction = (x & quarter - 1) - quarter
    t = shift_up(fraction, integer_bits) + _raw(1 / 8)
    square = times(t, t)
    tail = shift_down(times(shift_down(times(square, square), 2) + times(square, t), _raw(1 / 3)) + square, 1)
    centre = _raw(math.exp(-1 / 8))
    result = times(t + tail, centre) + centre
    for bit in range(integer_bits + 2):
        result = select((fraction - x) & quarter << bit, times(result, _raw(math.exp(-(2**bit) / 4))), result)
    return select(abs(x), result, ONE)


def _two_over_one_plus(x: Stage) -> Stage:
    """Q0 to Q2, by three of Newton's steps."""
    half = (x + (ONE + 1)) >> 1
    guess = times(half, _raw(-32 / 17, 2)) + _raw(48 / 17, 2)
    for _ in range(3):
        guess = guess + shift_up(times(guess, _raw(1, 2) - times(half, guess)), 2)
    return guess


def one_over_one_plus(x: Stage) -> Stage:
    """Q0 to Q0, for `x` that is not negative. Nor is the result, which the maximum tells the intervals."""
    return maximum(shift_up(_two_over_one_plus(x), 1), 0)


def reciprocal(x: Stage) -> Stage:
    """In Q0, of a positive integer once that is shifted to lie between 1 and 2."""
    return one_over_one_plus(clamp((x << 32 - bit_length(x)) - (1 << 31), 0, ONE))


def logarithm(x: Stage) -> Stage:
    """Q12 to Q5, for `x` of 1 or more: a power of two, and a rational function about the fourth root of a half."""
    root, fourth = _raw(math.sqrt(0.5)), 2**0.25
    left, lowered_left = 31 - bit_length(x), 31 - bit_length(times(x, root))
    r = minimum(shift_up(times(x << left, root), 1), minimum(x << lowered_left, ONE))
    power = maximum(((11 - left) << 25) + (1 << 23), ((12 - lowered_left) << 25) - (1 << 23))
    centre = _raw(1 / fourth)
    p, q = (r + centre + 1) >> 1, (r - centre) * 2
    square = times(q, q)
    above = times(q, r) + times(times(q, square), _raw(11 / 240 * fourth))
    below = times(p, q + _raw(2 / fourth - fourth) + times(square, _raw(fourth / 20))) + times(q, _raw(fourth / 4))
    return shift_up(times(power, _raw(math.log(2))) + times(shift_down(above, 6), one_over_one_plus(below)), 1)


def logistic(x: Stage) -> Stage:
    """Q4 to Q0."""
    upper = one_over_one_plus(exp_of_negative(-abs(x), 4))
    return select(abs(x), select(x, upper, ONE - upper), 1 << 30)


def tanh(x: Stage) -> Stage:
    """Q4 to Q0. Read as Q5, the same bits are twice the value."""
    return clamp(x, -1, 1) * shift_up(_two_over_one_plus(exp_of_negative(-abs(x), 5)) - _raw(1, 2), 2)


def inverse_root(x: Stage) -> tuple[Stage, Stage]:
    """For an integer: `m` in Q0 and a right shift, by five of Newton's steps. Below 2, `m` is 1."""
    pairs = (29 - bit_length(maximum(x, 2))) >> 1  # of bits, which bring x to between 2^27 and 2^29
    normal = minimum((maximum(x, 0) << maximum(pairs, 0) * 2) >> maximum(-pairs, 0) * 2, 1 << 29)
    half, guess = shift_down(normal >> 1, 1), constant(_raw(1, 3))
    for _ in range(5):
        cube = shift_up(times(times(guess, guess), guess), 6)
        guess = shift_up(times(guess, _raw(1.5, 3)) - times(half, cube), 3)
    multiplier = times(guess, _raw(math.sqrt(0.5))) << maximum(pairs - 11, 0)
    # Like the minimum above, the clamp changes no value; it tells the intervals what Newton's steps hide.
    return select(x - 1, clamp(multiplier, 0, ONE), ONE), maximum(11 - pairs, 0)
