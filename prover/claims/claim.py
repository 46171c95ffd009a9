"""Claims, and findings that need no solver."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from prover_checker.solver import Query
from prover_encodings.algebra import Interval
from prover_encodings.sites import Sizing

Verdict = Literal["proved", "refuted", "unknown", "rejected"]
"""Only a bundle is ever rejected, which says nothing of its model."""


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict of a whole. Nothing at all is not a proof."""
    found = set(verdicts)
    if "rejected" in found:
        return "rejected"
    return "refuted" if "refuted" in found else "proved" if found == {"proved"} else "unknown"


class Claim(msgspec.Struct, frozen=True):
    """One site of one node stays within a limit, for all inputs. `source` says who claims it.

    With no limit it only asks for the site's range. Claims with an `option` are alternatives: of
    those with the same node and source, it is enough that all of one option hold. Options are
    listed from the most to the least wanted.
    """

    node: int
    site: str
    limit: Interval | None
    source: str
    rule: str = ""
    remedy: str = ""
    unconfirmed: str = ""
    saturates: bool = False
    option: str = ""
    sizing: Sizing | None = None

    @property
    def key(self) -> tuple[int, str]:
        return self.node, self.site


@dataclass(frozen=True)
class Finding:
    """Something settled by reading alone, such as a field of a certificate that contradicts another."""

    verdict: Verdict
    message: str
    node: int | None = None
    source: str = ""


@dataclass(frozen=True)
class Theorem:
    """A query that must hold for the claims on its node to be proved."""

    node: int
    source: str
    statement: str
    query: Query


@dataclass(frozen=True)
class Ignored:
    """What one pattern of `--ignore` sets aside: claims by node and site, and nodes whose arithmetic is not known.

    `text` is the assumption that this makes.
    """

    pattern: str
    claims: tuple[tuple[int, str], ...]
    nodes: tuple[int, ...]
    text: str


@dataclass
class Demands:
    """`notes` are for the reader, and change no verdict."""

    claims: list[Claim] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    theorems: list[Theorem] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)

    def extend(self, other: "Demands") -> None:
        self.claims += other.claims
        self.findings += other.findings
        self.notes += other.notes
        self.theorems += other.theorems
