"""TFLite's arithmetic on single elements, all in int32. Two operands broadcast as in numpy.

`zeros` are the operands' zero points. Of a `Double` that is only a factor, the zero point and the
clamp play no part.
"""

from ..errors import expect
from ..sites import Recorder
from ..stage import Stage, any_between, clamp, constant, maximum, minimum, select
from .base import Operator, Parameters
from .lanes import Lanes
from .pointwise import Add, Multiply
from .requantisers import Double, Float32, Shift, Single, divide_away


def _clamped(y: Stage, ends: tuple[int, int]) -> Stage:
    expect(ends[0] <= ends[1], f"the clamp {ends} is empty")
    return clamp(y, *ends)


class VectorFactors(Parameters, frozen=True):
    """In some lanes of an addition, an operand's right shift rounds down. It comes `first`, or after the product."""

    lanes: Lanes
    first: bool

    def scale(self, shifted: Stage, factor: Double) -> Stage:
        expect(
            len(factor.exponent) == len(factor.multiplier) == 1 and factor.exponent[0] <= 0, "it needs one right shift"
        )
        before, after = (-factor.exponent[0], 0) if self.first else (0, -factor.exponent[0])
        return ((shifted >> before) * factor.multiplier[0] + (1 << 30)) >> 31 + after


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
    vectors: VectorFactors | None = None

    def outline(self) -> Operator:
        return Add()

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(0 <= self.shift <= 30, "the shift must lie between 0 and 30")
        shifted, scaled = [], []
        for side, x, zero, factor in zip("ab", inputs, self.zeros, self.factors, strict=True):
            shifted.append(at.register(f"{side}.x", (x - zero) << self.shift, 32))
            scaled.append(factor.scale(at, shifted[-1], -1, side))
        total = self._joined(*scaled)
        if self.vectors:
            in_vectors = self._joined(*map(self.vectors.scale, shifted, self.factors))
            total = select(self.vectors.lanes.mask(total.shape), in_vectors, total)
        total = at.register("add.sum", total, 32)
        return self.requantiser.lower(at, at.register("add.square", total * total, 32) if self.square else total, -1)

    def _joined(self, a: Stage, b: Stage) -> Stage:
        return a - b if self.subtract else a + b


class WeightedAdd(Operator, frozen=True):
    """XNNPACK's: each operand has an integer multiplier, and only their sum is rounded."""

    name = "weighted_add"
    arity = (2, 2)

    zeros: tuple[int, int]
    multipliers: tuple[int, int]
    requantiser: Shift

    def outline(self) -> Operator:
        return Add()

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        a, b = ((x - zero) * m for x, zero, m in zip(inputs, self.zeros, self.multipliers, strict=True))
        return self.requantiser.lower(at, at.register("add.sum", a + b, 32), -1)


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
    requantiser: Double | Single | Float32

    def outline(self) -> Operator:
        return Multiply()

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


class Between(Operator, frozen=True):
    """For a layer that a runtime may compute in either of two ways. A proof covers both, and a run takes the first."""

    name = "between"
    arity = (2, 2)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return any_between(minimum(*inputs), maximum(*inputs), inputs[0])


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
