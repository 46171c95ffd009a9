"""What a replay found."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

Outcome = Literal["agrees", "differs", "unknown", "not run"]
Number = str
"""In decimals, since an integer may be too large for JSON."""


class Place(Struct, frozen=True):
    """An element of a tensor. In a stream, `step` counts from 0."""

    tensor: str
    index: tuple[int, ...]
    step: int | None


class Difference(Struct, frozen=True):
    """`elements` of the tensor's `size` are not what we say, and `place` is the furthest off."""

    node: int | None
    node_place: str
    place: Place
    elements: int
    size: int
    real: Number
    allowed: tuple[Number, Number] | str
    """Both are words where it is the type or the shape that differs."""


class Broken(Struct, frozen=True):
    """A claim that the input breaks. After a `fatal` one we say nothing of any value."""

    node: int
    node_place: str
    site: str
    value: Number
    limit: tuple[Number, Number]
    rule: str
    fatal: bool
    step: int | None


class Contrast(Struct, frozen=True):
    """Where a tensor is furthest from its exact value. Each number is None if it is not known."""

    place: Place
    exact: Number | None
    predicted: Number | None
    real: Number | None


class Tally(Struct):
    """Counts tensors. Those `within` what we say of them have no one exact result."""

    equal: int = 0
    within: int = 0
    differing: int = 0
    not_judged: int = 0
    not_shown: int = 0

    @property
    def compared(self) -> int:
        return self.equal + self.within + self.differing


class Attempt(Struct):
    """One input on one runtime. `failure` is how the real one failed, and `saved` where an input of ours now is."""

    input: str
    outcome: Outcome
    reason: str = ""
    tensors: Tally = msgspec.field(default_factory=Tally)
    difference: Difference | None = None
    failure: str = ""
    broken: Broken | None = None
    values: list[Contrast] = []
    exact_from: str = ""
    """The other runtime whose arithmetic gives the exact values, if this one's does not."""
    saved: str = ""


class Row(Struct):
    name: str
    outcome: Outcome
    reason: str
    inputs: list[Attempt] = []


class Replayed(Struct):
    model: str
    outcome: Outcome
    runtimes: list[Row]
    warnings: list[str] = []
    header: str = ""

    @property
    def exit_code(self) -> int:
        return {"agrees": 0, "differs": 1}.get(self.outcome, 3)

    def to_dict(self) -> dict[str, Any]:
        return {"report": "prover-replay/1", **msgspec.to_builtins(self)}


def worst(outcomes: list[Outcome]) -> Outcome:
    return min(outcomes, key=["differs", "not run", "unknown", "agrees"].index)
