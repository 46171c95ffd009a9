"""Puts a proposed change to `decide`. No remedy is offered on any other ground."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
from msgspec.structs import asdict

from prover.analysis.ranges import RangeAnalysis
from prover.claims.claim import Claim, Demands, Verdict, worst
from prover.claims.request import Request
from prover.clock import Deadline
from prover.decide.decider import Settings, decide
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.verdicts.results import Result
from prover_encodings.algebra import contains
from prover_encodings.operators.loops import LoopBegin


class Unproved(Exception):
    """There is a change that should help, but it was not proved in time."""


class _Listed(Request, frozen=True):
    """A request's probes and sizes, with just these claims."""

    claims: tuple[Claim, ...] = ()

    def demands(self, program: Program) -> Demands:
        return Demands(list(self.claims))


@dataclass(frozen=True)
class Trial:
    """`failed` is the claim to mend, and `claims` all that the user asked for."""

    graph: Graph
    request: Request
    failed: Claim
    claims: Sequence[Claim]
    seed: int
    deadline: Deadline

    def ranges(self, graph: Graph, claims: Sequence[Claim]) -> RangeAnalysis:
        """Quick bounds, to choose a change by."""
        return RangeAnalysis(self.request.lower(_up_to(graph, claims)))

    def asking(self, claims: Sequence[Claim]) -> Request:
        return _Listed(**asdict(self.request), claims=tuple(claims))

    def promising(self, graph: Graph, claims: Sequence[Claim]) -> bool:
        ranges = self.ranges(graph, claims)
        return not any(in_doubt(ranges, claim) for claim in claims)

    def results(self, graph: Graph, claims: Sequence[Claim], share: float = 1) -> dict[Claim, Result]:
        """Spends at most that share of the time left."""
        self.deadline.check()
        plain = {msgspec.structs.replace(claim, option=""): claim for claim in claims}
        request = self.asking(list(plain))
        report = decide("", _up_to(graph, claims), request, Settings(self.deadline.left * share, self.seed)).report
        if report.stopped == "interrupt":
            raise KeyboardInterrupt
        return {plain[result.claim]: result for result in report.claims}

    def verdict(self, graph: Graph, claims: Sequence[Claim], share: float = 1) -> Verdict:
        results = self.results(graph, claims, share)
        return worst(results[claim].verdict for claim in claims)


def in_doubt(ranges: RangeAnalysis, claim: Claim) -> bool:
    stage = ranges.program.nodes[claim.node].site(claim.site).stage
    return claim.limit is not None and not contains(claim.limit, ranges.ends(stage))


def _up_to(graph: Graph, claims: Sequence[Claim]) -> Graph:
    """Unless something is carried, later nodes change nothing in earlier ones, and would cost the solver time."""
    last = max(claim.node for claim in claims)
    carries = graph.states or any(isinstance(node.operator, LoopBegin) for node in graph.nodes)
    if carries or any(source > last >= target for source, target in graph.edges):
        return graph
    return replace(graph, nodes=graph.nodes[: last + 1], outputs=graph.nodes[last].outputs)
