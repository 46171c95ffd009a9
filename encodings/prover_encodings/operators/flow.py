"""What a reader adds to the body of a loop or a branch. None of it is arithmetic of the network's."""

from typing import Literal

from ..errors import expect
from ..shapes import is_fixed, size
from ..sites import Recorder, type_limit
from ..stage import Stage, clamp, maximum, minimum, reshape
from .base import Operator


class Guarded(Operator, frozen=True):
    """The first operand, moved as little as it takes to stand in `relation` to the second, within its type.

    On a turn that runs it stands so already. This shows a proof what the loop's condition says.
    """

    name = "guarded"
    opcode = 0xF8
    arity = (2, 2)

    relation: Literal["<", "<=", ">", ">="]

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x, bound), gap = inputs, int("=" not in self.relation)
        expect(is_fixed(bound.shape) and size(bound.shape) == 1, "its bound must be one value")
        bound = reshape(bound, ())
        moved = minimum(x, bound - gap) if "<" in self.relation else maximum(x, bound + gap)
        return clamp(moved, *type_limit(at.outputs[0].dtype))


class NextTurn(Operator, frozen=True):
    """A runtime's own count of a loop's turns. It stays at the end of its type, which no run lives to see."""

    name = "next_turn"
    opcode = 0xF9

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return clamp(inputs[0] + 1, *type_limit(at.outputs[0].dtype))
