"""One model's whole job, as a value that can go to another process and back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from prover import interrupts
from prover.claims.audit import audits
from prover.claims.claim import Finding
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime, Progress
from prover.decide.decider import Decision, Settings, cause_of, decide
from prover.decide.ledger import ranges_alone
from prover.errors import within
from prover.formats.certificate import Certificate
from prover.formats.sources import Model, Reading, Source, as_certified, open_model
from prover.verdicts.results import STOPPED, Report
from prover.workers import Workers

if TYPE_CHECKING:
    from prover.report.sketch import Sketch

_BUNDLING_SECONDS = 5


@dataclass(frozen=True)
class Job:
    source: Source
    request: Request
    settings: Settings
    bundled: bool = False
    sketched: bool = False


@dataclass(frozen=True)
class Order:
    """What is to be done with each model."""

    request: Request
    settings: Settings
    hashed: bool = False
    bundled: bool = False
    sketched: bool = False

    def job(self, model: Model, reading: Reading) -> Job:
        """Reading the model spends its budget, and raises `OutOfTime` at the end of that."""
        deadline = Deadline.after(self.settings.timeout)
        with interrupts.allowed(), deadline.enforced():
            source = open_model(model, reading, self.hashed or self.bundled)
        return Job(source, self.request, replace(self.settings, timeout=deadline.left), self.bundled, self.sketched)


@dataclass(frozen=True)
class Outcome:
    """`bundle` holds a proof bundle's files and `sketch` what a page draws, if they were asked for."""

    report: Report
    bundle: dict[str, bytes] | None = None
    sketch: "Sketch | None" = None


def cut_short(model: str, stop: BaseException) -> Outcome:
    return Outcome(Report.cut_short(model, cause_of(stop)))


def perform(job: Job, workers: Workers | None = None, progress: Progress | None = None) -> Outcome:
    source = job.source
    try:
        with within(source.name):
            decision = decide(source.name, source.graph, job.request, job.settings, workers, progress)
    except (OutOfTime, KeyboardInterrupt) as stop:
        return cut_short(source.name, stop)
    outcome = _bundled(job, decision) if job.bundled else Outcome(decision.report)
    if not job.sketched:
        return outcome
    from prover.report.sketch import sketch_of_proof

    with suppress(MemoryError):  # the page does without its drawings
        outcome = replace(outcome, sketch=sketch_of_proof(decision.report, decision.judge))
    return outcome


def _bundled(job: Job, decision: Decision) -> Outcome:
    from prover.bundles import bundle

    report, judge = decision.report, decision.judge
    try:
        if judge.sealed is None:  # a bundle has ranges, however soon its run ended
            with Deadline.after(_BUNDLING_SECONDS).enforced():
                judge.sealed = ranges_alone(judge.program)
        return Outcome(report, bundle.contents(job.source, job.request, judge, report))
    except (OutOfTime, MemoryError) as stop:
        report.warnings.append(f"{STOPPED[cause_of(stop)]} before a bundle was made")
        return Outcome(report)


def expect_ignored(request: Request, reports: Sequence[Report], models: int) -> None:
    """Each pattern must match in one of the models. That is only known if the claims of all were listed."""
    listed = [report for report in reports[:models] if report.was_read]
    if request.ignore and len(listed) == models:
        from prover.claims.ignoring import expect_matches

        expect_matches(request.ignore, (each for report in listed for each in report.ignored))


def with_certificate(jobs: Sequence[Job], certificate: Certificate) -> tuple[list[Job], Iterator[Report]]:
    """The jobs, each also auditing its entry; and reports on the entries that have no model."""
    hashes = [entry.graph_sha256.lower() for entry in certificate.graphs]
    jobs = [replace(job, source=as_certified(job.source, hashes)) for job in jobs]
    paired, alone = audits(certificate, [job.source.sha256 for job in jobs])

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

    audited = [replace(job, request=job.request.auditing(audit)) for job, audit in zip(jobs, paired, strict=True)]
    return audited, reports()
