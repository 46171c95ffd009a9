"""Has the checker accept what some links show of a difference."""

from collections.abc import Sequence

from prover.analysis.facts import Fact
from prover.clock import Deadline
from prover.comparison.aligning import aligned
from prover.comparison.sides import Sides
from prover.decide.ledger import Ledger, ranges_alone
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.sources.joining import joined
from prover_checker.alignment import Relations
from prover_checker.evidence import Alignment, Link
from prover_checker.integers import Array, Bounds, span
from prover_encodings import algebra
from prover_encodings.exact import integers
from prover_encodings.stage import Stage


def gap_of(relations: Relations, difference: Stage) -> Bounds | None:
    return relations.gap(difference.args[1].index, difference.args[0].index) if difference.args else None


def admit(ledger: Ledger, links: Sequence[Link], difference: Stage, gap: Bounds, by_element: bool = False) -> None:
    ends: list[Array] = list(gap) if by_element else [integers(end) for end in span(gap)]
    bounds = algebra.Bounds(
        *(end.reshape((1,) * (len(difference.shape) - 1) + (-1,) * bool(difference.shape)) for end in ends)
    )
    ledger.admit([Fact(Alignment(tuple(links)), difference, bounds, ledger.ranges)])


def checked_range(ledger: Ledger, stage: Stage) -> Bounds:
    ledger.seal()
    assert ledger.judge.sealed
    return ledger.judge.sealed.checked.ranges[stage.index]


def steps_apart(a: Graph, b: Graph, deadline: Deadline) -> int:
    """A checked bound on two small graphs' outputs, by alignment alone."""
    ledger = ranges_alone(Program((joint := joined(a, b)).graph), deadline)
    sides = Sides(joint, ledger.program, ledger.judge.export.stages)
    assert ledger.judge.sealed
    aligner = aligned(sides, ledger.judge.sealed.checked.ranges, deadline.check, isolates=False)
    for stage in sides.differences:
        if gap := gap_of(aligner.relations, stage):
            admit(ledger, aligner.links, stage, gap)
    return max(abs(end) for stage in sides.differences for end in span(checked_range(ledger, stage)))
