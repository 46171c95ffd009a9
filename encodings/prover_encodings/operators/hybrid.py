"""LiteRT's hybrid kernels, which quantise a float input afresh on each run and sum it in int32."""

import numpy as np

from ..algebra import signed
from ..errors import expect
from ..floats import to_ordinals
from ..primitives.elementwise import Multiply
from ..shapes import fixed
from ..sites import Declared, Recorder
from ..stage import Stage, constant, elementwise, float32, ieee, largest, less, maximum, reshape, select
from ..window import Taps
from .base import Operator
from .linear import Conv, Dense, MatMul


def _floats(values: object) -> Stage:
    return constant(to_ordinals(np.asarray(values, np.float32)), is_float=True)


def _negated(x: Stage) -> Stage:
    return elementwise(Multiply(), x, -1, is_float=True)


class Hybrid(Operator, frozen=True):
    """Each `row` elements of the input get their own scale. The one layer that is set sums them with the
    weights, and the sums are scaled back to floats; `scales` are the weights'. Then comes the bias, if there is one.
    """

    name = "hybrid"
    opcode = 0xE5
    arity = (2, 3)
    takes_floats = True

    row: int
    scales: tuple[float, ...]
    asymmetric: bool = False
    dense: Dense | None = None
    conv: Conv | None = None
    matmul: MatMul | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, weights, *bias = inputs
        layers = [layer for layer in (self.dense, self.conv, self.matmul) if layer]
        expect(len(layers) == 1 and self.row > 0, "it must hold one layer, and have rows")
        expect(x.is_float and not weights.is_float and all(b.is_float for b in bias), "only its weights are integers")
        centred, scale = self._quantised(reshape(x, (-1, self.row)))
        at.outputs = [Declared("int32", y.shape) for y in at.outputs]
        sums = layers[0].lower(at, reshape(centred, x.shape), weights)
        assert isinstance(sums, Stage)
        rows, channels = fixed(scale.shape)[0], fixed(sums.shape)[-1]
        expect(len(self.scales) in (1, channels), "its scales do not suit its channels")
        y = self._scaled(ieee(reshape(sums, (rows, -1, channels))), reshape(scale, (rows, 1, 1)))
        return reshape(float32("add", y, reshape(bias[0], (-1,))) if bias else y, sums.shape)

    def _quantised(self, rows: Stage) -> tuple[Stage, Stage]:
        """With the zero point taken off; and each row's scale."""
        below, above = (maximum(largest(side, Taps()), 0) for side in (_negated(rows), rows))
        if not self.asymmetric:
            reach = maximum(below, above)
            gain = float32("divide", _floats(127), reach)
            steps = ieee(float32("multiply", rows, gain), rounding="away", limit=(-127, 127))
            return steps, select(reach, ieee(reach, ("divide", 127)), _floats(1))
        span = float32("add", below, above)
        scale = select(span, ieee(span, ("divide", 255)), _floats(1))
        low, high = (float32("divide", end, scale) for end in (below, above))
        from_low = less(ieee(low, ("add", 128)), ieee(high, ("add", 127)))  # which the kernel takes to err less
        nudged = select(from_low, ieee(low, ("add", -128)), ieee(_negated(high), ("add", 127)))
        zero = ieee(nudged, rounding="away", limit=signed(8))
        real = float32("add", ieee(zero), float32("multiply", rows, float32("divide", _floats(1), scale)))
        return ieee(real, rounding="away", limit=signed(8)) - zero, scale

    def _scaled(self, sums: Stage, scale: Stage) -> Stage:
        """In the kernel's own order."""
        weights = _floats(self.scales)
        if self.conv and self.asymmetric and not self.conv.weight_axes:
            return float32("multiply", float32("multiply", sums, weights), scale)
        return float32("multiply", sums, float32("multiply", scale, weights))
