"""Operators on single elements. Two operands broadcast as in numpy."""

from ..errors import expect
from ..floats import to_ordinals
from ..sites import Recorder, Role
from ..stage import Stage, clamp, constant, lookup, maximum, minimum
from .base import Operator
from .requantisers import Requantiser


class Requantise(Operator, frozen=True):
    """Takes off the input's zero point, then scales; per-channel values lie along `axis`."""

    name = "requantise"
    opcode = 0x84

    requantiser: Requantiser
    axis: int = -3
    input_zero: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        at.axis = self.axis if -len(inputs[0].shape) <= self.axis < 0 else None
        return self.requantiser.lower(at, inputs[0] - self.input_zero, self.axis)


class Relu(Operator, frozen=True):
    name = "relu"
    opcode = 0x85
    takes_floats = True

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return maximum(inputs[0], 0)


class LeakyRelu(Operator, frozen=True):
    """`x` from 0 up, and `(x * multiplier) >> shift` below."""

    name = "leaky_relu"
    opcode = 0x86

    multiplier: int
    shift: int

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(0 <= self.shift <= 63, "a shift must lie between 0 and 63")
        product = at.register("leaky.p", minimum(inputs[0], 0) * self.multiplier, 64, Role.PRODUCT)
        return maximum(inputs[0], 0) + (product >> self.shift)


class Clamp(Operator, frozen=True):
    name = "clamp"
    opcode = 0x87
    takes_floats = True

    lo: int | float
    hi: int | float

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), ends = inputs, (self.lo, self.hi)
        expect(self.lo <= self.hi, f"lo {self.lo} is above hi {self.hi}")
        expect(x.is_float or all(isinstance(end, int) for end in ends), "an integer tensor needs integer ends")
        return clamp(x, *(constant(to_ordinals(end), True) if x.is_float else constant(end) for end in ends))


class Add(Operator, frozen=True):
    name = "add"
    opcode = 0x88
    arity = (2, 2)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return inputs[0] + inputs[1]


class Subtract(Operator, frozen=True):
    name = "subtract"
    opcode = 0x89
    arity = (2, 2)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return inputs[0] - inputs[1]


class Multiply(Operator, frozen=True):
    name = "multiply"
    opcode = 0x8A
    arity = (2, 2)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return inputs[0] * inputs[1]


class Table(Operator, frozen=True):
    """`entries[x - first]`. An input past either end reads that end."""

    name = "table"
    opcode = 0x8B

    entries: tuple[int, ...]
    first: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return lookup(self.entries, inputs[0] - self.first)
