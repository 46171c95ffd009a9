"""Reductions over one axis."""

from ..sites import Recorder
from ..stage import Stage, reshape
from .accumulation import Accumulator, axes_sum, gather_axes
from .base import Operator
from .ranking import first_maximum


class ReduceSum(Operator, frozen=True):
    """Adds by rising index. The axis stays, with length 1."""

    name = "reduce_sum"
    opcode = 0xD0

    axis: int
    accumulator: Accumulator = Accumulator()

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return axes_sum(at, "sum", inputs[0], (self.axis,), self.accumulator)


class FirstMaximum(Operator, frozen=True):
    """The index of the first greatest element. The axis goes."""

    name = "first_maximum"
    opcode = 0xD2

    axis: int

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        rows, _ = gather_axes(inputs[0], (self.axis,))
        return reshape(first_maximum(rows), rows.shape[:-1])
