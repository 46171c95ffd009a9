"""What `prove fix` reports."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from prover.mend.mends import Kind
from prover.verdicts.results import Report
from prover.words import counted

Number = int | float


@dataclass(frozen=True)
class Change:
    """For the same input, no output of these channels is more than `steps` from the original's exact result."""

    node: int
    name: str
    op: str
    kind: Kind
    tensor: str
    channels: tuple[int, ...]
    steps: int
    text: str

    @property
    def effect(self) -> str:
        return f"at most {counted(self.steps, 'step')}" if self.steps else "none"


@dataclass(frozen=True)
class Obstacle:
    """What keeps a model from being proved. `steps` is the leave that would let it be mended."""

    node: int | None
    what: str
    reason: str
    advice: str = ""
    steps: int | None = None


@dataclass(frozen=True)
class Cost:
    """Of `count` inputs, so many have outputs that are `changed`, or another `top` score. So many more were
    `skipped`. If all were, there is no element.

    The rest is the element that moves most. `before` is what the original gives, and `exact` what it would if nothing
    overflowed; each is None if that is not known.
    """

    inputs: str
    count: int
    changed: int | None
    top_changed: int | None
    output: str
    index: tuple[int, ...]
    before: Number | None
    exact: Number | None
    after: Number | None
    skipped: int = 0
    mean: float | None = None
    """How far an element of that output moves on average."""


@dataclass
class Mending(Report):
    """The report on the mended model if one was written to `output`, and otherwise on the original."""

    output: str = ""
    changes: Sequence[Change] = field(default_factory=list)
    unmended: Sequence[Obstacle] = field(default_factory=list)
    comparisons: Sequence[Cost] = field(default_factory=list)
    agreement: str = ""
    """With `--agree`, what the comparison of its runtimes says."""

    @property
    def reason(self) -> str:
        return self.agreement or super().reason

    def to_dict(self) -> dict[str, Any]:
        values = "before", "exact", "after"
        comparisons = [
            {key: str(value) if key in values and value is not None else value for key, value in asdict(each).items()}
            for each in self.comparisons
        ]
        return super().to_dict() | {
            "output": self.output or None,
            "changes": [asdict(c) | {"channels": list(c.channels), "effect": c.effect} for c in self.changes],
            "unmended": [asdict(obstacle) for obstacle in self.unmended],
            "comparisons": [each | {"index": list(each["index"])} for each in comparisons],
        }
