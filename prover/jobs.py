"""One model's whole job, as a value that can go to another process and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from prover.claims.audit import audits
from prover.claims.claim import Finding
from prover.claims.request import Request
from prover.clock import Progress
from prover.decide.decider import Decision, Settings, decide
from prover.decide.ledger import ranges_alone
from prover.errors import within
from prover.formats.certificate import Certificate
from prover.formats.sources import Source, as_certified
from prover.verdicts.results import Report
from prover.workers import Workers

if TYPE_CHECKING:
    from prover.report.sketch import Sketch


@dataclass(frozen=True)
class Job:
    source: Source
    request: Request
    settings: Settings
    bundled: bool = False
    sketched: bool = False


@dataclass(frozen=True)
class Outcome:
    """`bundle` holds a proof bundle's files and `sketch` what a page draws, if they were asked for."""

    report: Report
    bundle: dict[str, bytes] | None = None
    sketch: "Sketch | None" = None


def perform(job: Job, workers: Workers | None = None, progress: Progress | None = None) -> Outcome:
    source = job.source
    with within(source.name):
        decision = decide(source.name, source.graph, job.request, job.settings, workers, progress)
    outcome = _bundled(job, decision) if job.bundled else Outcome(decision.report)
    if not job.sketched:
        return outcome
    from prover.report.sketch import sketch_of_proof

    return replace(outcome, sketch=sketch_of_proof(decision.report, decision.judge))


def _bundled(job: Job, decision: Decision) -> Outcome:
    from prover.check import bundle

    report, judge = decision.report, decision.judge
    if judge.sealed is None:
        judge.sealed = ranges_alone(judge.program)  # a bundle has ranges, however soon its run ended
    return Outcome(report, bundle.contents(job.source, job.request, judge, report))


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
