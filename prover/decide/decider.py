"""Decides requests about graphs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from prover import interrupts, solver
from prover.analysis.ranges import Rulings
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.clock import Deadline, Progress
from prover.decide.ledger import Ledger
from prover.decide.turns import take_turns
from prover.graph.model import Graph
from prover.sources.source import Source
from prover.verdicts.combining import combined
from prover.verdicts.conclude import conclude
from prover.verdicts.coverage import Coverage
from prover.verdicts.judge import Judge, Precedents
from prover.verdicts.oracle import Oracle
from prover.verdicts.results import STOPPED, Counterexample, Report
from prover.workers import Workers

if TYPE_CHECKING:
    from prover.data import DataSource, Named
    from prover.decide.rounds import Rounds


@dataclass(frozen=True)
class Settings:
    """`data` is what `load_data` gives: the user's own inputs, from which the search starts. A run that
    `wants_every_fault` goes on in a large model after the first.
    """

    timeout: float = 60
    seed: int = 0
    exhaustive: bool = False
    data: "tuple[Named, ...]" = ()
    wants_every_fault: bool = False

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
    (decision,) = decide_each(model, [(graph, request)], settings, workers, progress)
    return decision


def decide_covered(
    covered: Coverage, settings: Settings, workers: Workers | None = None, progress: Progress | None = None
) -> tuple[list[Decision], Report]:
    """A decision for each question, and the report on them all."""
    first, questions = covered.questions[0].source, [(each.source.graph, each.request) for each in covered.questions]
    decisions = decide_each(first.name, questions, settings, workers, progress, first)
    parts = [(question.runtimes, each.report) for question, each in zip(covered.questions, decisions, strict=True)]
    report = combined(parts, covered.order, covered.left_out)
    if covered.request.ignore and not covered.request.is_shared:
        from prover.claims.ignoring import expect_matches

        expect_matches(covered.request.ignore, report.ignored, first.graph)
    return decisions, report


def decide_each(
    model: str,
    questions: Sequence[tuple[Graph, Request]],
    settings: Settings,
    workers: Workers | None = None,
    progress: Progress | None = None,
    source: Source | None = None,
) -> list[Decision]:
    """The graphs are one model's, on several runtimes. They share the time, like stages and counterexamples.

    The model's `source` lets a real runtime be asked what a layer gets behind float operators.

    At the deadline or on Ctrl-C, what has been decided so far stands. If the claims are not yet known, it raises.
    """
    deadline = Deadline.after(settings.timeout)
    solver.warm_up()
    precedents = Precedents(Oracle(workers or Workers(), deadline))
    rulings = Rulings(precedents.interner) if len(questions) > 1 else None
    common = _Common(source, settings, deadline, progress or (lambda *_: None), precedents, rulings)
    with interrupts.allowed(), deadline.enforced():
        works = [_Work(graph, request, common) for graph, request in questions]

    def turn(work: _Work) -> None:
        work.take_turn([other.broken for other in works if other is not work])

    stopped = take_turns(works, turn, deadline)
    return [work.decision(model, "" if work.is_finished else stopped) for work in works]


class _Common(NamedTuple):
    """To the work on all of a model's graphs."""

    source: Source | None
    settings: Settings
    deadline: Deadline
    progress: Progress
    precedents: Precedents
    rulings: Rulings | None


class _Work:
    """That on one graph, which can be done a turn at a time."""

    def __init__(self, graph: Graph, request: Request, common: _Common) -> None:
        program, settings, deadline = request.lower(graph), common.settings, common.deadline
        self._request, self._common, self._data = request, common, None
        if settings.data:
            from prover.data import data_for

            self._data = data_for(program.graph, settings.data)
        self._judge = Judge(program, request.demands(program), deadline, settings.exhaustive, common.precedents)
        self._ledger = Ledger(self._judge, deadline, rulings=common.rulings)
        self._rounds: Rounds | None = None
        self._turns = self._work()
        self.is_finished = False

    def _work(self) -> Iterator[None]:
        settings, progress, source = self._common.settings, self._common.progress, self._common.source
        self._ledger.seal(progress)
        if self._request.widths or not self._ledger.meets_every_limit:
            from prover.decide.rounds import Rounds  # slow to import, and most proofs end here

            claims, seed = self._judge.demands.claims, settings.seed
            timeout = math.inf if settings.wants_every_fault else settings.timeout
            self._rounds = Rounds(self._ledger, self._request, claims, seed, progress, self._data, source, timeout)
            yield
            yield from self._rounds.turns()
        self.is_finished = True

    @property
    def broken(self) -> Mapping[Claim, Counterexample]:
        return self._rounds.witnesses.broken if self._rounds else {}

    def take_turn(self, hints: Sequence[Mapping[Claim, Counterexample]]) -> None:
        if self._rounds:
            for failures in hints:
                self._rounds.try_out(failures)
        next(self._turns, None)

    def decision(self, model: str, stopped: str) -> Decision:
        rounds, request, data = self._rounds, self._request, self._data
        report = conclude(model, self._judge, self.broken, self._ledger.methods)
        if stopped:  # the judge knows only that it was stopped, and takes that for the deadline
            usual, cause = STOPPED["timeout"], STOPPED[stopped]
            report.claims = [replace(result, reason=result.reason.replace(usual, cause)) for result in report.claims]
        report.stopped, report.profiles = stopped, tuple(profile.name for profile in request.profiles)
        report.only_widths = request.asks_only_bits
        for failure in self.broken.values():
            from prover.data import audio_input

            failure.sample.audio = audio_input(self._judge.program.graph, self._common.settings.data)
        if data:
            report.data_given, report.warnings = len(data.inputs) + len(data.outside), report.warnings + data.warnings
        return Decision(rounds.annotate(report) if rounds else report, self._judge)
