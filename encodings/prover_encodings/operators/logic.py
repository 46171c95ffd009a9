"""Comparisons, choices and operations on bits. A bool is 0 or 1, and operands broadcast as in numpy."""

from typing import Literal

from ..algebra import contains, unsigned
from ..errors import expect
from ..sites import Recorder, type_limit
from ..stage import Stage, bit_length, clamp, less, minimum, select, wrap
from .base import Operator


class Compare(Operator, frozen=True):
    name = "compare"
    opcode = 0xC2
    arity = (2, 2)

    relation: Literal["==", ">", ">="]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        a, b = inputs
        if self.relation == "==":
            return less(abs(a - b), 1)
        return less(b, a) if self.relation == ">" else 1 - less(a, b)


class Select(Operator, frozen=True):
    """The second operand where the first is true, otherwise the third."""

    name = "select"
    opcode = 0xC3
    arity = (3, 3)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return select(*inputs)


class Bitwise(Operator, frozen=True):
    name = "bitwise"
    opcode = 0xC4
    arity = (2, 2)

    gate: Literal["and", "or", "xor"]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        a, b = inputs
        expect(at.inputs[0].dtype == at.inputs[1].dtype, "its operands must have one type")
        result = a & b if self.gate == "and" else -1 - ((-1 - a) & (-1 - b))
        if self.gate == "xor":
            result &= -1 - (a & b)
        # No gate leaves its operands' type, but the range rule of `&` cannot see that.
        return clamp(result, *type_limit(at.inputs[0].dtype))


class Not(Operator, frozen=True):
    """Flips every bit of the input's type."""

    name = "not"
    opcode = 0xC5

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return sum(type_limit(at.inputs[0].dtype)) - inputs[0]


class LeadingZeros(Operator, frozen=True):
    """Counted in the width of the input's type."""

    name = "leading_zeros"
    opcode = 0xC6

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        bits = width(at.inputs[0].dtype)
        return bits - bit_length(wrap(inputs[0], unsigned(bits)))


class Cast(Operator, frozen=True):
    """To the output's type: a narrower one keeps the low bits, and bool says whether any is set.
    With `input_unsigned`, the input's bits are read as unsigned."""

    name = "cast"
    opcode = 0xC7

    input_unsigned: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), register = inputs, type_limit(at.outputs[0].dtype)
        source = type_limit(at.inputs[0].dtype)
        if self.input_unsigned:
            source = unsigned(width(at.inputs[0].dtype))
            x = wrap(x, source)
        if contains(register, source):
            return x
        if at.outputs[0].dtype == "bool":
            return minimum(abs(x), 1)
        return at.wraps("cast.x", x, register, "a cast to a narrower type drops the high bits")


def width(dtype: str) -> int:
    lo, hi = type_limit(dtype)
    return (hi - lo).bit_length()
