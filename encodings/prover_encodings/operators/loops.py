"""The two ends of a loop in a graph. The nodes between them are its body; a branch is a loop of at most one turn."""

from collections.abc import Sequence

from ..errors import expect
from ..loops import carried, finals
from ..sites import Recorder, type_limit
from ..stage import Stage
from .base import Operator


class _End(Operator, frozen=True):
    arity = 1, 255
    takes_floats = True

    @property
    def computes(self) -> bool:
        return False


class LoopBegin(_End, frozen=True):
    """From the initial values, those at the start of a turn. The body may read nothing else but constants."""

    name = "loop_begin"
    opcode = 0xD9

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        expect([x.dtype for x in at.inputs] == [y.dtype for y in at.outputs], "its outputs need its operands' types")
        return [carried(x, type_limit(declared.dtype)) for x, declared in zip(inputs, at.inputs, strict=True)]


class LoopEnd(_End, frozen=True):
    """From the condition, all the outputs of a `loop_begin` and the next value of each: their final values."""

    name = "loop_end"
    opcode = 0xDA

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        types, count = [y.dtype for y in at.outputs], len(at.outputs)
        expect([x.dtype for x in at.inputs[1:]] == types * 2, "each carried value must keep its type")
        expect(not inputs[0].is_float, "its condition cannot be a float")
        return finals(inputs[0], inputs[1 : 1 + count], inputs[1 + count :])
