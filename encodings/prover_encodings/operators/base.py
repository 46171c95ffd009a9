"""What every operator provides."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec

from ..sites import Recorder
from ..stage import Stage


class Parameters(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Fields are stored in graph files by name, so none is ever renamed or given another default."""


class Operator(Parameters, frozen=True):
    name: ClassVar[str]
    """Graph files store it, so it never changes."""

    opcode: ClassVar[int]
    """Only the oldest operators have one, which graph files store in place of their names."""

    arity: ClassVar[tuple[int, int]] = (1, 1)
    """The fewest and the most operands."""

    takes_floats: ClassVar[bool] = False
    """Whether an operand may be a float tensor."""

    @property
    def modelled(self) -> bool:
        """False if it may hide integer arithmetic, which leaves a run unknown."""
        return True

    @property
    def computes(self) -> bool:
        """False if it is no integer arithmetic of the network's, so that nothing is claimed of it."""
        return True

    def outline(self) -> "Operator":
        """One that is quicker to lower, with results of the same shapes whose elements read the same elements."""
        return self

    def lower(self, at: Recorder, *inputs: Stage) -> Stage | Sequence[Stage]:
        """Writes the operator as stages, names those that claims are about, and returns its outputs."""
        raise NotImplementedError
