"""Decides one request about one graph."""

from dataclasses import dataclass, replace

from prover.claims.claim import Demands
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime, Progress
from prover.decide.oracle import Oracle
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.proof.ledger import Ledger
from prover.verdicts.conclude import conclude, open_ledger, outline
from prover.verdicts.results import Report, Result
from prover.workers import Workers

__all__ = ["Decision", "Progress", "Settings", "decide"]


@dataclass(frozen=True)
class Settings:
    timeout: float = 60
    seed: int = 0
    exhaustive: bool = False


@dataclass(frozen=True)
class Decision:
    """There is no ledger if the time ran out before the ranges were known."""

    report: Report
    ledger: Ledger | None


def decide(
    model: str,
    graph: Graph,
    request: Request,
    settings: Settings,
    workers: Workers | None = None,
    progress: Progress | None = None,
) -> Decision:
    """At the deadline or on Ctrl-C, what has been decided so far stands."""
    deadline, progress = Deadline.after(settings.timeout), progress or (lambda *_: None)
    oracle = Oracle(workers or Workers(), deadline, len(graph.nodes))
    program = request.lower(graph)
    demands, ledger, rounds, stopped = request.demands(program), None, None, ""
    try:
        ledger = open_ledger(program, demands, oracle.prove_all, deadline, settings.exhaustive)
        if demands.claims:
            ledger.seal(progress)
        if request.widths or not ledger.meets_every_limit:
            from prover.decide.rounds import Rounds  # slow to import, and most proofs end here

            rounds = Rounds(ledger, request, demands.claims, oracle, settings.seed, progress)
            rounds.work()
    except OutOfTime:
        stopped = "timeout"
    except KeyboardInterrupt:
        stopped = "interrupt"
    if ledger is None:
        return Decision(replace(_unbounded(model, program, demands), stopped=stopped), None)
    report = replace(conclude(model, ledger, demands, rounds.witnesses.broken if rounds else {}), stopped=stopped)
    return Decision(rounds.annotate(report) if rounds else report, ledger)


def _unbounded(model: str, program: Program, demands: Demands) -> Report:
    graph, reason = program.graph, "the run ended before the bounds were known"
    report = outline(model, graph, demands)
    for claim in demands.claims:
        node, site = graph.nodes[claim.node], program.nodes[claim.node].site(claim.site)
        report.claims.append(
            Result(claim, graph.node_name(claim.node), node.operator.name, site.role, "unknown", None, reason=reason)
        )
    return report
