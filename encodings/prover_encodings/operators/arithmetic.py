"""Arithmetic that is defined for only some operands, as TOSA has it. Operands broadcast as in numpy."""

from typing import Literal

from ..algebra import Interval, contains, signed, unsigned
from ..errors import expect
from ..sites import Recorder, Role, type_limit
from ..stage import Stage, clamp, less, maximum, minimum, power_of_two, reshape, select, wrap
from .base import Operator
from .logic import width


def require_parameter(at: Recorder, name: str, parameter: Stage, limit: Interval, rule: str) -> None:
    """A constant parameter is worth a claim only if it breaks the rule."""
    data = parameter.data
    if data is None or not contains(limit, (int(data.min()), int(data.max()))):
        at.require(name, parameter, limit, rule)


def divisor_size(at: Recorder, divisor: Stage, most: int | None = None) -> Stage:
    """Requires that it is not 0. By default it may be as large as the second operand's type allows."""
    allowed = 1, most or max(map(abs, type_limit(at.inputs[1].dtype)))
    return at.require("divide.abs_divisor", abs(divisor), allowed, "the divisor must not be zero")


class RequireZero(Operator, frozen=True):
    """Passes on a variable zero point that may have no bit of `mask` set."""

    name = "require_zero"
    opcode = 0xC8

    rule: str
    mask: int = -1

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,) = inputs
        at.require("zero_point", x if self.mask == -1 else x & self.mask, (0, 0), self.rule)
        return x


class Absolute(Operator, frozen=True):
    name = "absolute"
    opcode = 0xC9

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return abs(inputs[0])


class Negate(Operator, frozen=True):
    """`output_zero - (x - input_zero)` in int32, saturated. The operands are x and those zero points."""

    name = "negate"
    opcode = 0xCA
    arity = (3, 3)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, input_zero, output_zero = inputs
        negated = reshape(input_zero, ()) + reshape(output_zero, ()) - x
        y = at.register("negate.y", negated, 32, rule="the negated value must fit int32")
        return clamp(y, *type_limit(at.outputs[0].dtype))


class Divide(Operator, frozen=True):
    """Rounds toward zero."""

    name = "divide"
    opcode = 0xCB
    arity = (2, 2)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        a, b = inputs
        size = divisor_size(at, b)
        return (maximum(a, 0) // size - maximum(-a, 0) // size) * clamp(b, -1, 1)


class ShiftedMultiply(Operator, frozen=True):
    """`a * b`, shifted right by the third operand with ties up. With a shift of 0 it wraps to int32.

    Only int32 operands may have another shift.
    """

    name = "shifted_multiply"
    opcode = 0xCC
    arity = (3, 3)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        a, b, shift = *inputs[:2], reshape(inputs[2], ())
        if at.inputs[0].dtype == "int32":
            require_parameter(at, "mul.shift", shift, (0, 63), "the shift must lie between 0 and 63")
        else:
            require_parameter(at, "mul.shift", shift, (0, 0), "the shift must be 0 unless the inputs are int32")
        product = at.mark("mul.p", a * b, Role.PRODUCT)
        if shift.data is not None:
            return self._shifted(at, product, shift) if shift.data > 0 else self._wrapped(at, product)
        shifts = less(0, shift)
        return select(shifts, self._shifted(at, product * shifts, shift), self._wrapped(at, product * (1 - shifts)))

    def _shifted(self, at: Recorder, product: Stage, shift: Stage) -> Stage:
        rounded = (product + (power_of_two(shift) >> 1)) >> shift
        return at.register("mul.q", rounded, 32, rule="the shifted product must fit int32")

    def _wrapped(self, at: Recorder, product: Stage) -> Stage:
        return at.wraps("mul.low", product, signed(32), "with a shift of 0, the product keeps its low 32 bits")


class BitShift(Operator, frozen=True):
    """Shifts the first operand, in the width of its type, by the second, which lies in 0..`most`.

    To the right, "logical" fills with zeros, "arithmetic" rounds down, and "rounding" rounds ties up.
    """

    name = "bit_shift"
    opcode = 0xCD
    arity = (2, 2)

    kind: Literal["left", "logical", "arithmetic", "rounding"]
    most: int

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x, amount), dtype = inputs, at.inputs[0].dtype
        expect(0 <= self.most <= 63, "a shift must lie between 0 and 63")
        at.require("shift.amount", amount, (0, self.most), f"the shift amount must lie between 0 and {self.most}")
        match self.kind:
            case "left":
                shifted = x << minimum(amount, self.most)
                return at.wraps("shift.left", shifted, type_limit(dtype), "a left shift drops the high bits")
            case "logical":
                return wrap(wrap(x, unsigned(width(dtype))) >> amount, type_limit(dtype))
            case "arithmetic":
                return x >> amount
        # The amount appears once, which keeps intervals exact.
        return (((x * 2) >> amount) + 1) >> 1
