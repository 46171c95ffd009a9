"""What a runtime gets wrong: a node that it cannot run, or one that does not compute what the file means."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..algebra import Interval, Ints, contains
from ..errors import expect
from ..sites import Recorder, Role, opaque, type_limit
from ..stage import Stage, constant, lookup
from .base import Operator, Parameters


class _Failure(Operator, frozen=True):
    """Nothing is known of its results, so other claims about the model stay unknown."""

    arity = (0, 255)
    takes_floats = True

    @property
    def modelled(self) -> bool:
        return False

    @property
    def computes(self) -> bool:
        return False


class NoKernel(_Failure, frozen=True):
    """The runtime cannot load the model, whatever is asked of it. `rule` says what it lacks."""

    name = "no_kernel"
    site: ClassVar[str] = "kernel.missing"

    rule: str

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        at.premise(self.site, constant(1), (0, 0), self.rule)
        return [opaque(tensor.dtype, tensor.shape) for tensor in at.outputs]


class KernelFault(_Failure, frozen=True):
    """The kernel works out `value` from constants, and aborts, refuses or miscomputes because it lies outside `limit`.

    That is a claim at `site`, which every input breaks. `rule` gives the cause in words.
    """

    name = "kernel_fault"
    opcode = 0xFE

    site: str
    value: int
    limit: tuple[int, int]
    rule: str

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        expect(self.limit[0] <= self.limit[1], f"the limit {self.limit} is empty")
        expect(not contains(self.limit, (self.value, self.value)), "the value lies within its limit")
        at.require(self.site, constant(self.value), self.limit, self.rule)
        return [opaque(tensor.dtype, tensor.shape) for tensor in at.outputs]


FAILURES = KernelFault | NoKernel


class Miscomputation(Parameters, frozen=True, tag="miscomputation", tag_field="kind"):
    """The node's operator is what the kernel computes, and that is not what the file means, for the cause in `rule`."""

    site: str
    rule: str

    def lower(self, at: Recorder, results: Sequence[Stage]) -> None:
        _claim(at, self.site, constant(1), (0, 0), self.rule)


class Misreading(Parameters, frozen=True, tag="misreading", tag_field="kind"):
    """Claims that a result, or an operand that is handed on, is within a step of what the file means.

    Where the kernel has `q`, the file means `(q - zero) * factor + zero_point`, rounded, within the clamp.
    """

    rule: str
    place: int = 0
    is_operand: bool = False
    factor: float = 1
    zero: int = 0
    zero_point: int = 0
    clamp: tuple[int, int] = (-(1 << 15), (1 << 15) - 1)

    def can_fail(self, values: Interval) -> bool:
        return bool(np.abs(self._errors(values)).max() > 1)

    def _errors(self, values: Interval) -> Ints:
        expect(values[1] - values[0] < 1 << 16 and 0 < self.factor < np.inf, "it needs a short type and a factor")
        stored = np.arange(values[0], values[1] + 1, dtype=np.int64)
        meant = np.rint((stored - float(self.zero)) * self.factor) + float(self.zero_point)
        return stored - np.clip(meant, *self.clamp).astype(np.int64)

    def lower(self, at: Recorder, results: Sequence[Stage]) -> None:
        stages, tensors = (at.operands, at.inputs) if self.is_operand else (results, at.outputs)
        expect(0 <= self.place < len(stages), f"it has no tensor {self.place} to check")
        values = type_limit(tensors[self.place].dtype)
        _claim(at, "meaning.steps", lookup(self._errors(values), stages[self.place] - values[0]), (-1, 1), self.rule)


Check = Miscomputation | Misreading


def _claim(at: Recorder, site: str, stage: Stage, limit: Interval, rule: str) -> None:
    """A node may have several checks of a kind."""
    earlier = sum(other.name == site or other.name.startswith(f"{site}.") for other in at.sites)
    at.axis = None
    at.mark(f"{site}.{earlier}" if earlier else site, stage, Role.CONDITION, limit, rule)
