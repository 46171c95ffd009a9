"""One operator of a file as its translator sees it, and how a translator declines it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from prover.errors import bad_input_unless
from prover.graph.draft import Draft
from prover_encodings.errors import InvalidOperator

V = TypeVar("V")

LONGEST_LIST = 1 << 20
"""Not modelled past it: in TFLite, an axis of a resize, which lists every place along it."""


class NotModelled(Exception):
    """The operator may be valid, but has no model with these types and options. A message says why."""


def unknown_unless(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotModelled(otherwise)


@dataclass(frozen=True)
class BaseCall(Generic[V]):
    """A reader adds its format's attributes, and has its own kind of value.

    `place` names the operator in a message. Among the `inputs`, None is one that is left out.
    """

    draft: Draft
    place: str
    inputs: Sequence[V | None]

    @property
    def given(self) -> list[V]:
        return [value for value in self.inputs if value is not None]

    def optional(self, index: int) -> V | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> V:
        value = self.optional(index)
        if value is None:
            raise InvalidOperator(f"it lacks input {index}")
        return value

    def warn_not_modelled(self, reason: object, topic: object = None) -> None:
        self.draft.warn(f"{self.place} is not modelled: {reason}", topic)


def axis_of(axis: int, rank: int) -> int:
    bad_input_unless(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return axis % rank
