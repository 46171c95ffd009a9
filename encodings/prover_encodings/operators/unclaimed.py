"""Moving integers that are no part of a network's arithmetic: indices, masks, or a float model's pixels."""

from collections.abc import Sequence

import msgspec

from ..errors import expect
from ..sites import Recorder, Role
from ..stage import Stage
from .base import Operator
from .logic import Cast, Compare, Not, Select
from .movement import Concat, Pad, Pick, Reshape, Slice, Split, Transpose
from .pointwise import Clamp, Relu
from .pooling import MaxPool
from .rescaled import Extreme


class Unclaimed(Operator, frozen=True):
    """Runs the one operator that is set, and claims nothing of it. Fields are named as the operators are."""

    name = "unclaimed"
    opcode = 0xB7
    arity = (1, 255)

    cast: Cast | None = None
    clamp: Clamp | None = None
    compare: Compare | None = None
    concat: Concat | None = None
    extreme: Extreme | None = None
    max_pool: MaxPool | None = None
    not_: Not | None = None
    pad: Pad | None = None
    pick: Pick | None = None
    relu: Relu | None = None
    reshape: Reshape | None = None
    select: Select | None = None
    slice: Slice | None = None
    split: Split | None = None
    transpose: Transpose | None = None

    @staticmethod
    def around(operator: Operator) -> "Unclaimed | None":
        """None for an operator that does more than move, compare or convert."""
        field = "not_" if isinstance(operator, Not) else operator.name
        if field not in Unclaimed.__struct_fields__:
            return None
        return msgspec.structs.replace(Unclaimed(), **{field: operator})

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage | Sequence[Stage]:
        chosen: list[Operator] = [operator for operator in msgspec.structs.astuple(self) if operator]
        expect(len(chosen) == 1, "it must hold one operator")
        expect(chosen[0].arity[0] <= len(inputs) <= chosen[0].arity[1], f"{len(inputs)} operands do not suit it")
        expect(all(0 not in x.shape for x in inputs), "an operand is empty")
        return chosen[0].lower(at, *inputs)


class Held(Operator, frozen=True):
    """Names an operand that a target must hold in a register, where no other site does, and passes it on.

    `place` is its place among the operands of the file's node. The format itself claims nothing of it.
    """

    name = "held"
    opcode = 0xBF

    place: int = 0

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return at.mark(f"in.{self.place}" if self.place else "in", inputs[0], Role.INPUT)
