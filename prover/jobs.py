"""One model's whole job, as a value that can go to another process and back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from prover import interrupts
from prover.claims.audit import Audit, audits
from prover.claims.claim import Finding
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime, Progress
from prover.decide.decider import Decision, Settings, decide_covered
from prover.decide.ledger import ranges_alone
from prover.decide.turns import cause_of
from prover.errors import within
from prover.formats.certificate import BoundsCertificate
from prover.sources.source import Model, Reading, Source, as_certified, open_runtimes
from prover.verdicts.coverage import Coverage, coverage
from prover.verdicts.results import STOPPED, Report
from prover.workers import Workers

if TYPE_CHECKING:
    from prover.report.sketch import Sketch

_BUNDLING_SECONDS = 5


@dataclass(frozen=True)
class Job:
    coverage: Coverage
    settings: Settings
    bundled: bool = False
    sketched: bool = False

    @property
    def source(self) -> Source:
        """The model on the first of its runtimes."""
        return self.coverage.questions[0].source


@dataclass(frozen=True)
class Order:
    """What is to be done with each model."""

    request: Request
    settings: Settings
    audits: bool = False
    bundled: bool = False
    sketched: bool = False

    def job(self, model: Model, reading: Reading) -> Job:
        """Reading the model spends its budget, and raises `OutOfTime` at the end of that."""
        deadline = Deadline.after(self.settings.timeout)
        with interrupts.allowed(), deadline.enforced():
            covered = coverage(open_runtimes(model, reading, self.audits or self.bundled), self.request, self.audits)
        return Job(covered, replace(self.settings, timeout=deadline.left), self.bundled, self.sketched)


@dataclass(frozen=True)
class Outcome:
    """`bundle` holds a proof bundle's files and `sketch` what a page draws, if they were asked for."""

    report: Report
    bundle: dict[str, bytes] | None = None
    sketch: "Sketch | None" = None


def cut_short(model: str, stop: BaseException) -> Outcome:
    return Outcome(Report.cut_short(model, cause_of(stop)))


def perform(job: Job, workers: Workers | None = None, progress: Progress | None = None) -> Outcome:
    name, covered = job.source.name, job.coverage
    try:
        with within(name):
            decisions, report = decide_covered(covered, job.settings, workers, progress)
    except (OutOfTime, KeyboardInterrupt) as stop:
        return cut_short(name, stop)
    outcome = _bundled(covered, decisions, report) if job.bundled else Outcome(report)
    if not job.sketched:
        return outcome
    from prover.report.sketch import sketch_of_proof

    drawn = next((each for each in decisions if each.report.verdict == report.verdict), decisions[0])
    with suppress(MemoryError):  # the page does without its drawings
        outcome = replace(outcome, sketch=sketch_of_proof(drawn.report, drawn.judge))
    return outcome


def _bundled(covered: Coverage, decisions: Sequence[Decision], report: Report) -> Outcome:
    from prover.bundles import bundle

    try:
        for judge in (decision.judge for decision in decisions if decision.judge.sealed is None):
            with Deadline.after(_BUNDLING_SECONDS).enforced():  # a bundle has ranges, however soon its run ended
                judge.sealed = ranges_alone(judge.program, Deadline()).judge.sealed
        return Outcome(report, bundle.contents(covered, decisions))
    except (OutOfTime, MemoryError) as stop:
        report.warnings.append(f"{STOPPED[cause_of(stop)]} before a bundle was made")
        return Outcome(report)


def expect_ignored(request: Request, reports: Sequence[Report], models: int) -> None:
    """Each pattern must match in one of the models. That is only known if the claims of all were listed."""
    listed = [report for report in reports[:models] if report.was_read]
    if request.ignore and len(listed) == models:
        from prover.claims.ignoring import expect_matches

        expect_matches(request.ignore, (each for report in listed for each in report.ignored))


def with_certificate(jobs: Sequence[Job], certificate: BoundsCertificate) -> tuple[list[Job], Iterator[Report]]:
    """The jobs, each also auditing its entry; and reports on the entries that have no model."""
    hashes = [entry.graph_sha256.lower() for entry in certificate.graphs]
    sources = [as_certified(job.source, hashes) for job in jobs]
    paired, alone = audits(certificate, [source.sha256 for source in sources])

    def reports() -> Iterator[Report]:
        for audit in alone:
            demands, name = audit.alone(), audit.entry.name
            consistent = (
                "" if any(f.verdict == "refuted" for f in demands.findings) else "the certificate is consistent, but "
            )
            missing = f"{consistent}its ranges cannot be decided without the graph {name!r}"
            yield Report(
                name,
                findings=[Finding("unknown", missing, source="certificate"), *demands.findings],
                notes=demands.notes,
            )

    return list(map(_auditing, jobs, sources, paired)), reports()


def _auditing(job: Job, source: Source, audit: Audit) -> Job:
    first, *others = job.coverage.questions
    audited = replace(first, source=source, request=first.request.auditing(audit))
    return replace(job, coverage=replace(job.coverage, questions=(audited, *others)))
