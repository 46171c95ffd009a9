"""Values that a user feeds back, or on to another model, and the claim that their input takes them."""

from collections.abc import Sequence

import numpy as np

from ..errors import expect
from ..floats import FINITE_ORDINALS, from_ordinals
from ..shapes import size
from ..sites import Recorder
from ..stage import Stage, concatenate, gather, ieee, less, reshape
from .base import Operator

_MOST_STEPS = 1 << 40
_OF_STATE = {"start": "the state's first value", "fed": "the state's next value"}


class Join(Operator, frozen=True):
    """One model's output as the next one's input. A second operand holds earlier outputs, flat and oldest first.

    They then go in front, and a second result holds those that the next step needs.
    """

    name = "join"
    arity = (1, 2)
    takes_floats = True

    shape: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        newest, *earlier = (reshape(x, (size(x.shape),)) for x in inputs)
        if not earlier:
            return [reshape(newest, self.shape)]
        window = concatenate([*earlier, newest], 0)
        return reshape(window, self.shape), gather(window, {0: np.arange(size(newest.shape), size(window.shape))})


class Fed(Operator, frozen=True):
    """Operands: a state's initial value and its next, or else one value that another model hands on. Each must lie
    within `limit`, which for floats is in ordinals.

    With a `step`, floats must also be `origin` plus a multiple of it. There is no result.
    """

    name = "fed"
    arity = (1, 2)
    takes_floats = True

    limit: tuple[int, int]
    step: float = 0
    origin: float = 0

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        expect(self.limit[0] <= self.limit[1], f"the limit {self.limit} is empty")
        subjects = _OF_STATE if len(inputs) > 1 else {"fed": "the value that is handed on"}
        for (site, subject), x in zip(subjects.items(), inputs, strict=True):
            if not x.is_float:
                at.premise(f"{site}.value", x, self.limit, f"{subject} must lie in the range of its input")
            elif self.step:
                self._on_grid(at, site, subject, x)
            else:
                self._in_range(at, site, subject, x)
        return []

    def _in_range(self, at: Recorder, site: str, subject: str, x: Stage) -> None:
        """Where a device may have a NaN, a proof has an infinity among the values."""
        lo, hi = from_ordinals(np.array(self.limit))
        wanted = "be finite" if self.limit == FINITE_ORDINALS else f"lie in {lo!s}..{hi!s}"
        outside = less(x, self.limit[0]) + less(self.limit[1], x)
        at.premise(f"{site}.outside", outside, (0, 0), f"{subject} must {wanted}, as was assumed of its input")

    def _on_grid(self, at: Recorder, site: str, subject: str, x: Stage) -> None:
        lo, hi = (round((end - self.origin) / self.step) for end in from_ordinals(np.array(self.limit)).tolist())
        steps = ieee(
            x, ("add", -self.origin), ("divide", self.step), rounding="even", limit=(-_MOST_STEPS, _MOST_STEPS)
        )
        at.premise(f"{site}.value", steps, (lo, hi), f"{subject}, in steps of its input's type, must fit that type")
        nearest = ieee(steps, ("multiply", self.step), ("add", self.origin))
        between = less(x, nearest) + less(nearest, x)
        at.premise(f"{site}.between", between, (0, 0), f"{subject} must not lie between two values of its input's type")
