"""What `prove compare` reports."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from prover.claims.claim import Verdict
from prover.verdicts.results import Report, Sample


@dataclass(frozen=True)
class LayerGap:
    """How many steps apart a layer's results are: `local` for equal operands, and `proved` from the inputs on, are
    bounds; `reached` is what an input has shown. A proved bound `is_trivial` if the two ranges alone give it."""

    node: int
    name: str
    op: str
    local: int
    proved: int
    reached: int | None
    is_trivial: bool


@dataclass(frozen=True)
class First:
    """The first node that can differ."""

    node: int
    name: str
    op: str
    why: str


@dataclass(frozen=True)
class DataShare:
    """Of the user's inputs that were run, how many have other outputs, and another top class."""

    inputs: int
    differ: int
    top_class: int | None


@dataclass
class Pair:
    """Two sides. Their outputs are `proved` to be at most so many steps apart, and an input has `reached` so many."""

    sides: tuple[str, str]
    verdict: Verdict = "unknown"
    reason: str = ""
    proved: int | None = None
    is_trivial: bool = False
    reached: int | None = None
    first: First | None = None
    layers: list[LayerGap] = field(default_factory=list)
    counterexample: Sample | None = None
    for_second: Sample | None = None
    """The counterexample as the second side takes it, if that is otherwise."""
    top_class: Sample | None = None
    classes: tuple[int, int] | None = None
    data: DataShare | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "sides": list(self.sides),
            "steps": {"proved": self.proved, "is_trivial": self.is_trivial, "reached": self.reached},
            "first": self.first and asdict(self.first),
            "counterexample": self.counterexample and self.counterexample.path,
            "counterexample_for_second": self.for_second and self.for_second.path,
            "top_class": self.top_class and self.top_class.path,
            "classes": self.classes and list(self.classes),
            "on_data": self.data and asdict(self.data),
            "layers": list(map(asdict, self.layers)),
        }


@dataclass
class Comparison(Report):
    """It has a pair for each two sides, and its own `first`, `layers` and inputs are those of the `worst`."""

    pairs: list[Pair] = field(default_factory=list)
    tolerance: int = 0

    @property
    def worst(self) -> Pair:
        return min(self.pairs, key=lambda pair: (pair.verdict != self.verdict, -(pair.reached or 0)))

    @property
    def first(self) -> First | None:
        return self.worst.first

    @property
    def layers(self) -> list[LayerGap]:
        return self.worst.layers

    @property
    def counterexample(self) -> Sample | None:
        return self.worst.counterexample

    @property
    def top_class(self) -> Sample | None:
        return self.worst.top_class

    @property
    def reason(self) -> str:
        return self.worst.reason if self.worst.verdict == self.verdict else super().reason

    def samples(self) -> Iterator[tuple[str, Sample]]:
        seen = set()
        for pair in self.pairs:
            suffix = f"-{pair.sides[1]}" * (len(self.pairs) > 1)
            found = {"differs": pair.counterexample, "differs-second": pair.for_second, "top-class": pair.top_class}
            for name, sample in found.items():
                if sample and sample not in seen:
                    seen.add(sample)
                    yield name + suffix, sample
        yield from ((name, sample) for name, sample in super().samples() if sample not in seen)

    def to_dict(self) -> dict[str, Any]:
        pairs = [pair.to_dict() | {"verdict": pair.verdict, "reason": pair.reason} for pair in self.pairs]
        return super().to_dict() | self.worst.to_dict() | {"tolerance": self.tolerance, "pairs": pairs}
