"""Some pairings in, and one comparison out."""

from dataclasses import dataclass

from prover import interrupts, solver
from prover.claims.request import Request
from prover.clock import Deadline, Progress
from prover.comparison.deciding import PairWork
from prover.comparison.results import Comparison
from prover.decide.decider import Decision, Settings
from prover.decide.turns import take_turns
from prover.graph.likeness import are_alike
from prover.sources.pairing import Pairing, Pairings
from prover.verdicts.combining import combined
from prover.verdicts.coverage import Coverage, Question
from prover.verdicts.oracle import Oracle
from prover.verdicts.results import RuntimeVerdict
from prover.workers import Workers


@dataclass(frozen=True)
class Compared:
    """The report, and what a bundle is made from."""

    report: Comparison
    coverage: Coverage
    decisions: list[Decision]


def compare(
    pairings: Pairings, tolerance: int, settings: Settings, progress: Progress | None = None, far: bool = True
) -> Compared:
    """The pairs take turns, so that each gets a share of the time. Going `far` seeks the furthest difference."""
    request, deadline = Request(tolerance=tolerance), Deadline.after(settings.timeout)
    solver.warm_up()
    shared = request, settings, Oracle(Workers(), deadline), deadline, progress or (lambda *_: None), far
    with interrupts.allowed(), deadline.enforced():
        works: list[PairWork] = []
        for pairing in pairings.each:
            earlier = zip(pairings.each, works, strict=False)
            alike = (work for other, work in earlier if are_alike(other.b.graph, pairing.b.graph))
            works.append(next(alike, None) or PairWork(pairing.joint, *shared))
    stopped = take_turns(list(dict.fromkeys(works)), lambda work: next(work.turns, None), deadline)
    results = [
        work.result(pairings.name, pairing.names, "" if work.is_finished else stopped)
        for pairing, work in zip(pairings.each, works, strict=True)
    ]
    decisions, pairs = [decision for decision, _ in results], [pair for _, pair in results]

    questions = tuple(Question(pairing.source, request, _runtimes(pairing)) for pairing in pairings.each)
    report = combined([(question.runtimes, each.report) for question, each in zip(questions, decisions, strict=True)])
    rows = [RuntimeVerdict(pair.sides[1], pair.verdict, pair.reason) for pair in pairs if questions[0].runtimes]
    rows += [RuntimeVerdict(name, "unsupported", reason) for name, reason in pairings.unsupported.items()]
    comparison = report.extended(Comparison, runtimes=rows, pairs=pairs, tolerance=tolerance)
    return Compared(comparison, Coverage(request, questions, ()), decisions)


def _runtimes(pairing: Pairing) -> tuple[str, ...]:
    """Where the sides are one model's runtimes, a pair goes by the name of its second."""
    return (pairing.b.graph.runtime,) if pairing.names[1] == pairing.b.graph.runtime else ()
