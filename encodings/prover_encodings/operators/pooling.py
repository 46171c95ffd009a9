"""Pools. `axis` is the channel axis, counted from the end."""

import math

from ..errors import expect
from ..sites import Recorder
from ..stage import Stage, clamp, largest
from ..window import Slide, Taps
from .accumulation import Accumulator, window_sum
from .base import Operator


class MaxPool(Operator, frozen=True):
    """Padding takes no part."""

    name = "max_pool"
    opcode = 0x8C
    takes_floats = True

    window: tuple[Slide, ...]
    axis: int = -3
    clamp: tuple[int, int] | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), at.axis = inputs, self.axis
        expect(self.clamp is None or self.clamp[0] <= self.clamp[1], f"the clamp {self.clamp} is empty")
        y = largest(x, Taps.depthwise(self.window, self.axis, x.shape))
        return clamp(y, *self.clamp) if self.clamp else y


class AveragePool(Operator, frozen=True):
    """WHG's: the sum over the whole window, with padding as 0, divided to the nearest, ties up."""

    name = "average_pool"
    opcode = 0x8D

    window: tuple[Slide, ...]
    axis: int = -3

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        count = math.prod(slide.kernel for slide in self.window)
        acc = window_sum(at, "pool", inputs[0], self.window, self.axis, Accumulator())
        return at.register("pool.t", acc + count // 2, 64) // count
