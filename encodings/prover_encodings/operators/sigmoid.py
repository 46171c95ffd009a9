"""TFLite's logistic and tanh for int16, which interpolate in one table."""

import math

from ..algebra import signed
from ..errors import expect
from ..sites import Recorder
from ..stage import Stage, lookup, minimum, select
from .base import Operator


def _entry(i: int) -> int:
    """`logistic(i / 24)` in Q0.16, raised by half of what the line to the next entry misses."""
    here, middle, after = (65536 / (1 + math.exp(-(i + offset) / 24)) for offset in (0, 0.5, 1))
    return round(here + (middle - (here + after) / 2) / 2)


_TABLE = [*map(_entry, range(255)), 65535]
_RISES = [*(_TABLE[i + 1] - _TABLE[i] for i in range(255)), 0]


class Sigmoid16(Operator, frozen=True):
    """`x * multiplier / 2^shift` is the real input in steps of 1/12288. The output is in Q0.15."""

    name = "sigmoid16"
    opcode = 0xAA

    multiplier: int
    shift: int
    tanh: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(0 <= self.shift <= 31, "the shift must lie between 0 and 31")
        x = at.register("sigmoid.p", inputs[0] * self.multiplier + (1 << self.shift >> 1), 32) >> self.shift
        # tanh(x) is 2 * logistic(2 * x) - 1, so it walks the table twice as fast.
        bits, top = (8, 0xFFFF << 8) if self.tanh else (9, 0x7FFF << 10)
        size = at.mark("sigmoid.size", abs(x), limit=signed(32))  # then kept in a uint32, which holds 2^31 too
        index = size >> bits
        between = lookup(_TABLE, index) * (1 << bits) + (size & (1 << bits) - 1) * lookup(_RISES, index)
        # No line between two entries reaches the last one, which the minimum tells the intervals.
        upper = select(index - 254, top, minimum(between, (0xFFFF << bits) - 1))
        if self.tanh:
            return select(x + 1, upper - (1 << 23) + 128, (1 << 23) + 127 - upper) >> 8
        return select(x + 1, upper + 512, (1 << 25) + 511 - upper) >> 10
