"""Decides one request about one graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from prover import interrupts, solver
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime, Progress
from prover.decide.ledger import Ledger
from prover.graph.model import Graph
from prover.verdicts.conclude import conclude
from prover.verdicts.judge import Judge
from prover.verdicts.oracle import Oracle
from prover.verdicts.results import STOPPED, Report
from prover.workers import Workers

if TYPE_CHECKING:
    from prover.data import DataSource, Named

STOPS = OutOfTime, KeyboardInterrupt, MemoryError
"""What cuts work short without making it void."""


def cause_of(stop: BaseException) -> str:
    """As a report's `stopped` has it."""
    if isinstance(stop, KeyboardInterrupt):
        return "interrupt"
    return "memory" if isinstance(stop, MemoryError) else "timeout"


@dataclass(frozen=True)
class Settings:
    """`data` is what `load_data` gives: the user's own inputs, from which the search starts."""

    timeout: float = 60
    seed: int = 0
    exhaustive: bool = False
    data: "tuple[Named, ...]" = ()

    @staticmethod
    def given(timeout: float, seed: int, exhaustive: bool, data: "Sequence[DataSource]") -> "Settings":
        """From the options that a user gives."""
        if not data:
            return Settings(timeout, seed, exhaustive)
        from prover.data import load_data

        return Settings(timeout, seed, exhaustive, load_data(data))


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
    solver.warm_up()
    oracle = Oracle(workers or Workers(), deadline)
    with interrupts.allowed(), deadline.enforced():
        program, data = request.lower(graph), None
        if settings.data:
            from prover.data import data_for

            data = data_for(program.graph, settings.data)
        demands, rounds, stopped = request.demands(program), None, ""
        judge = Judge(program, demands, deadline, settings.exhaustive, oracle)
        ledger = Ledger(judge, deadline)
    try:
        with interrupts.allowed(), deadline.enforced():
            ledger.seal(progress)
            if request.widths or not ledger.meets_every_limit:
                from prover.decide.rounds import Rounds  # slow to import, and most proofs end here

                rounds = Rounds(ledger, request, demands.claims, settings.seed, progress, data)
                rounds.work()
    except STOPS as stop:
        stopped = cause_of(stop)
    report = conclude(model, judge, rounds.witnesses.broken if rounds else {}, ledger.methods)
    if stopped:  # the judge knows only that it was stopped, and takes that for the deadline
        usual, cause = STOPPED["timeout"], STOPPED[stopped]
        report.claims = [replace(result, reason=result.reason.replace(usual, cause)) for result in report.claims]
    report.stopped, report.profiles = stopped, tuple(profile.name for profile in request.profiles)
    if data:
        report.data_given, report.warnings = len(data.inputs) + len(data.outside), report.warnings + data.warnings
    return Decision(rounds.annotate(report) if rounds else report, judge)
