"""TFLite's arithmetic on single elements, all in int32. Two operands broadcast as in numpy.

`zeros` are the operands' zero points. Of a `Double` that is only a factor, the zero point and the
clamp play no part.
"""

from ..errors import expect
from ..sites import Recorder
from ..stage import Stage, clamp, constant, maximum, minimum
from .base import Operator
from .pointwise import Add
from .requantisers import Double, divide_away


def _clamped(y: Stage, ends: tuple[int, int]) -> Stage:
    expect(ends[0] <= ends[1], f"the clamp {ends} is empty")
    return clamp(y, *ends)


class RescaledAdd(Operator, frozen=True):
    """Each operand is shifted left and brought to a common scale by its factor. With `square`, it is
    the square of the sum or difference that is requantised."""

    name = "rescaled_add"
    opcode = 0xA2
    arity = (2, 2)

    zeros: tuple[int, int]
    shift: int
    factors: tuple[Double, Double]
    requantiser: Double
    subtract: bool = False
    square: bool = False

    def outline(self) -> Operator:
        return Add()

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(0 <= self.shift <= 30, "the shift must lie between 0 and 30")
        a, b = (
            factor.scale(at, at.register(f"{side}.x", (x - zero) << self.shift, 32), -1, side)
            for side, x, zero, factor in zip("ab", inputs, self.zeros, self.factors, strict=True)
        )
        total = at.register("add.sum", a - b if self.subtract else a + b, 32)
        return self.requantiser.lower(at, at.register("add.square", total * total, 32) if self.square else total, -1)


class ShiftedAdd(Operator, frozen=True):
    """For scales that are powers of two: each operand is shifted right, ties away from zero."""

    name = "shifted_add"
    opcode = 0xA3
    arity = (2, 2)

    shifts: tuple[int, int]
    clamp: tuple[int, int]
    subtract: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(min(self.shifts) >= 0 and max(self.shifts) <= 31, "a shift must lie between 0 and 31")
        a, b = (divide_away(x, constant(shift)) for x, shift in zip(inputs, self.shifts, strict=True))
        return _clamped(at.register("add.sum", a - b if self.subtract else a + b, 32), self.clamp)


class RescaledMultiply(Operator, frozen=True):
    name = "rescaled_multiply"
    opcode = 0xA4
    arity = (2, 2)

    zeros: tuple[int, int]
    requantiser: Double

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        product = (inputs[0] - self.zeros[0]) * (inputs[1] - self.zeros[1])
        return self.requantiser.lower(at, at.register("mul.p", product, 32), -1)


class RescaledLeakyRelu(Operator, frozen=True):
    """One factor from the zero point up, and another below it. A second operand multiplies the values
    below before they are scaled; with `negate`, they change sign afterwards."""

    name = "rescaled_leaky_relu"
    opcode = 0xA5
    arity = (1, 2)

    zeros: tuple[int, int]
    above: Double
    below: Double
    zero_point: int
    clamp: tuple[int, int]
    negate: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x = inputs[0] - self.zeros[0]
        low = minimum(x, 0)
        if len(inputs) > 1:
            low = at.register("leaky.p", low * (inputs[1] - self.zeros[1]), 32)
        high, low = self.above.scale(at, maximum(x, 0), -1, "above"), self.below.scale(at, low, -1, "below")
        y = high - low if self.negate else high + low
        return _clamped(at.register("leaky.y", y + self.zero_point, 32), self.clamp)


class Extreme(Operator, frozen=True):
    """The greater operand, or with `least` the lesser."""

    name = "extreme"
    opcode = 0xA6
    arity = (2, 2)
    takes_floats = True

    least: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(inputs[0].is_float == inputs[1].is_float, "it cannot compare a float with an integer")
        return (minimum if self.least else maximum)(*inputs)
