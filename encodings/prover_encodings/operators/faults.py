"""A node that its runtime cannot run, whatever the input."""

from collections.abc import Sequence

from ..algebra import contains
from ..errors import expect
from ..sites import Recorder, opaque
from ..stage import Stage, constant
from .base import Operator


class KernelFault(Operator, frozen=True):
    """The kernel works out `value` from constants, and aborts, refuses or miscomputes because it lies outside `limit`.

    That is a claim at `site`, which every input breaks. `rule` gives the cause in words. Nothing is
    known of the results, so other claims about the model stay unknown.
    """

    name = "kernel_fault"
    opcode = 0xFE
    arity = (0, 255)
    takes_floats = True

    site: str
    value: int
    limit: tuple[int, int]
    rule: str

    @property
    def modelled(self) -> bool:
        return False

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        expect(self.limit[0] <= self.limit[1], f"the limit {self.limit} is empty")
        expect(not contains(self.limit, (self.value, self.value)), "the value lies within its limit")
        at.require(self.site, constant(self.value), self.limit, self.rule)
        return [opaque(tensor.dtype, tensor.shape) for tensor in at.outputs]
