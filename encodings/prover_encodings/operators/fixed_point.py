"""The fixed-point functions inside TFLite's kernels, on int32 values.

None of them can overflow: each step saturates, or stays small by construction. "Qn" is a number
with n integer bits and 31 - n fractional ones.
"""

import math

from ..stage import Operand, Stage, bit_length, clamp, constant, less, maximum, minimum, select

ONE = (1 << 31) - 1
"""As near to 1 as Q0 gets."""


def raw(value: float, integer_bits: int = 0, bits: int = 32) -> int:
    """A narrower constant is the 32-bit one, rounded again."""
    wide = round(value * (1 << 31 - integer_bits))
    return wide if bits == 32 else int(shift_down(constant(wide), 32 - bits).known)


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
    """In Q0: that of the last quarter, times a constant for each higher bit."""
    quarter = 1 << 29 - integer_bits
    fraction = (x & quarter - 1) - quarter
    result = exp_of_last_quarter(shift_up(fraction, integer_bits))
    for bit in range(integer_bits + 2):
        result = select((fraction - x) & quarter << bit, times(result, raw(math.exp(-(2**bit) / 4))), result)
    return select(abs(x), result, ONE)


def exp_of_last_quarter(x: Stage, bits: int = 32) -> Stage:
    """Q0 to Q0, from -1/4 to 0, by a Taylor series about -1/8."""
    t = x + raw(1 / 8, 0, bits)
    square = times(t, t, bits)
    higher = shift_down(times(square, square, bits), 2) + times(square, t, bits)
    tail = shift_down(times(higher, raw(1 / 3, 0, bits), bits) + square, 1)
    centre = raw(math.exp(-1 / 8), 0, bits)
    return times(t + tail, centre, bits) + centre


def two_over_one_plus(x: Stage, bits: int = 32) -> Stage:
    """Q0 to Q2, by three of Newton's steps."""
    half = (x + (1 << bits - 1)) >> 1
    guess = times(half, raw(-32 / 17, 2, bits), bits) + raw(48 / 17, 2, bits)
    for _ in range(3):
        error = raw(1, 2, bits) - times(half, guess, bits)
        guess = guess + shift_up(times(guess, error, bits), 2, bits)
    return guess


def one_over_one_plus(x: Stage) -> Stage:
    """Q0 to Q0, for `x` that is not negative. Nor is the result, which the maximum tells the intervals."""
    return maximum(shift_up(two_over_one_plus(x), 1), 0)


def reciprocal(x: Stage) -> Stage:
    """In Q0, of a positive integer once that is shifted to lie between 1 and 2."""
    return one_over_one_plus(clamp((x << 32 - bit_length(x)) - (1 << 31), 0, ONE))


def logarithm(x: Stage) -> Stage:
    """Q12 to Q5, for `x` of 1 or more: a power of two, and a rational function about the fourth root of a half."""
    root, fourth = raw(math.sqrt(0.5)), 2**0.25
    left, lowered_left = 31 - bit_length(x), 31 - bit_length(times(x, root))
    r = minimum(shift_up(times(x << left, root), 1), minimum(x << lowered_left, ONE))
    power = maximum(((11 - left) << 25) + (1 << 23), ((12 - lowered_left) << 25) - (1 << 23))
    centre = raw(1 / fourth)
    p, q = (r + centre + 1) >> 1, (r - centre) * 2
    square = times(q, q)
    above = times(q, r) + times(times(q, square), raw(11 / 240 * fourth))
    below = times(p, q + raw(2 / fourth - fourth) + times(square, raw(fourth / 20))) + times(q, raw(fourth / 4))
    return shift_up(times(power, raw(math.log(2))) + times(shift_down(above, 6), one_over_one_plus(below)), 1)


def logistic(x: Stage) -> Stage:
    """Q4 to Q0."""
    upper = one_over_one_plus(exp_of_negative(-abs(x), 4))
    return select(abs(x), select(x, upper, ONE - upper), 1 << 30)


def tanh(x: Stage) -> Stage:
    """Q4 to Q0. Read as Q5, the same bits are twice the value."""
    return clamp(x, -1, 1) * shift_up(two_over_one_plus(exp_of_negative(-abs(x), 5)) - raw(1, 2), 2)


def inverse_root(x: Stage) -> tuple[Stage, Stage]:
    """For an integer: `m` in Q0 and a right shift, by five of Newton's steps. Below 2, `m` is 1."""
    pairs = (29 - bit_length(maximum(x, 2))) >> 1  # of bits, which bring x to between 2^27 and 2^29
    normal = minimum((maximum(x, 0) << maximum(pairs, 0) * 2) >> maximum(-pairs, 0) * 2, 1 << 29)
    half, guess = shift_down(normal >> 1, 1), constant(raw(1, 3))
    for _ in range(5):
        cube = shift_up(times(times(guess, guess), guess), 6)
        guess = shift_up(times(guess, raw(1.5, 3)) - times(half, cube), 3)
    multiplier = times(guess, raw(math.sqrt(0.5))) << maximum(pairs - 11, 0)
    # Like the minimum above, the clamp changes no value; it tells the intervals what Newton's steps hide.
    return select(x - 1, clamp(multiplier, 0, ONE), ONE), maximum(11 - pairs, 0)
