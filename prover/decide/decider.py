"""Decides one request about one graph."""

from dataclasses import dataclass, replace

from prover import interrupts
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime, Progress
from prover.decide.ledger import Ledger
from prover.decide.oracle import Oracle
from prover.graph.model import Graph
from prover.verdicts.conclude import conclude
from prover.verdicts.judge import Judge
from prover.verdicts.results import STOPPED, Report
from prover.workers import Workers

STOPS = OutOfTime, KeyboardInterrupt, MemoryError
"""What cuts work short without making it void."""


def cause_of(stop: BaseException) -> str:
    """As a report's `stopped` has it."""
    if isinstance(stop, KeyboardInterrupt):
        return "interrupt"
    return "memory" if isinstance(stop, MemoryError) else "timeout"


@dataclass(frozen=True)
class Settings:
    timeout: float = 60
    seed: int = 0
    exhaustive: bool = False


@dataclass(frozen=True)
class Decision:
    report: Report
    judge: Judge


def decide(
    model: str,
    graph: Graph,
    request: Request,
    settings: Settings,
    workers: Workers | None = None,
    progress: Progress | None = None,
) -> Decision:
    """At the deadline or on Ctrl-C, what has been decided so far stands. If the claims are not yet known, it raises."""
    deadline, progress = Deadline.after(settings.timeout), progress or (lambda *_: None)
    oracle = Oracle(workers or Workers(), deadline)
    with interrupts.allowed(), deadline.enforced():
        program = request.lower(graph)
        demands, rounds, stopped = request.demands(program), None, ""
        judge = Judge(program, demands, oracle.statuses, deadline, settings.exhaustive)
        ledger = Ledger(judge, deadline)
    try:
        with interrupts.allowed(), deadline.enforced():
            ledger.seal(progress)
            if request.widths or not ledger.meets_every_limit:
                from prover.decide.rounds import Rounds  # slow to import, and most proofs end here

                rounds = Rounds(ledger, request, demands.claims, oracle, settings.seed, progress)
                rounds.work()
    except STOPS as stop:
        stopped = cause_of(stop)
    report = conclude(model, judge, rounds.witnesses.broken if rounds else {}, ledger.methods)
    if stopped:  # the judge knows only that it was stopped, and takes that for the deadline
        usual, cause = STOPPED["timeout"], STOPPED[stopped]
        report.claims = [replace(result, reason=result.reason.replace(usual, cause)) for result in report.claims]
    report.stopped, report.profiles = stopped, tuple(profile.name for profile in request.profiles)
    return Decision(rounds.annotate(report) if rounds else report, judge)
