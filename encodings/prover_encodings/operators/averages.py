"""TFLite's pools and reductions, which sum the stored values in an int32."""

from ..errors import expect
from ..shapes import size
from ..sites import Recorder
from ..stage import Stage, clamp, maximum, reshape
from ..window import Slide
from .accumulation import Accumulator, axes_sum, window_counts, window_sum
from .base import Operator
from .requantisers import Double, FloatLine

_INT32 = Accumulator(32, 32)


class InsideAveragePool(Operator, frozen=True):
    """The mean of the taps inside the input, ties away from zero. Channels come last."""

    name = "inside_average_pool"
    opcode = 0xA7

    window: tuple[Slide, ...]
    clamp: tuple[int, int]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(self.clamp[0] <= self.clamp[1], f"the clamp {self.clamp} is empty")
        acc = window_sum(at, "pool", inputs[0], self.window, -1, _INT32)
        count = window_counts(inputs[0].shape, self.window, -1)
        t = at.register("pool.t", acc + (clamp(acc, 0, 1) * 2 - 1) * (count >> 1), 32)
        return clamp(maximum(t, 0) // count - maximum(-t, 0) // count, *self.clamp)


class RescaledSum(Operator, frozen=True):
    """The sum over some axes, in the output tensor's shape. For a mean, the requantiser divides."""

    name = "rescaled_sum"
    opcode = 0xA8

    axes: tuple[int, ...]
    input_zero: int
    requantiser: Double | FloatLine

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        acc = axes_sum(at, "sum", inputs[0], self.axes, _INT32)
        centred = at.register("sum.centred", acc - size(inputs[0].shape) // size(acc.shape) * self.input_zero, 32)
        return reshape(self.requantiser.lower(at, centred, -1), at.outputs[0].shape)
