"""`prove`, `prove audit` and `prove widths`: many models in, a report for each out."""

import itertools
import re
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from prover.claims.request import Request, claims_request
from prover.cli.output import exit_code, print_json, print_line, print_report, progress_bar
from prover.clock import Progress
from prover.decide.decider import Settings
from prover.errors import InputError
from prover.formats.certificate import Certificate, read_certificate
from prover.formats.files import expect_apart, write_bytes
from prover.formats.sources import Reading, open_model, reading_of
from prover.jobs import Job, Outcome, perform, with_certificate
from prover.report.fpga import Resizing
from prover.verdicts.results import REPORT, Report
from prover.workers import Workers, open_workers


@dataclass(frozen=True)
class _Refused:
    """Why a model has no report. It stands in for one, so that the other models' results are not lost."""

    model: str
    message: str
    code: int = 2

    @staticmethod
    def by(model: str, error: Exception) -> "_Refused":
        if isinstance(error, InputError):
            return _Refused(model, str(error))
        if isinstance(error, MemoryError):
            return _Refused(model, f"{model}: there is not enough memory for this model")
        traceback.print_exception(error)
        return _Refused(model, f"{model}: internal error; no verdict was reached", 4)


def _attempt(job: Job, workers: Workers | None = None, progress: Progress | None = None) -> Outcome | _Refused:
    try:
        return perform(job, workers, progress)
    except Exception as error:
        return _Refused.by(job.source.name, error)


@dataclass
class Verification:
    models: tuple[Path, ...]
    runtime: str | None
    shapes: dict[str, tuple[int, ...]]
    input_ranges: dict[str, tuple[int | float, int | float]]
    hls4ml: Path | None
    timeout: float
    seed: int
    exhaustive: bool
    jobs: int
    scheduler: str | None
    out: Path
    proof: Path | None
    as_json: bool
    html: Path | None
    junit: Path | None
    verbose: bool
    cert: Path | None = None
    profiles: tuple[str, ...] = ()
    bits: int | None = None
    kernels: Path | None = None
    widths: bool = False
    output: Path | None = None
    _published: list[Outcome] = field(default_factory=list)
    _refused: list[_Refused] = field(default_factory=list)
    _folders: set[str] = field(default_factory=set)

    @property
    def _reports(self) -> list[Report]:
        return [outcome.report for outcome in self._published]

    @property
    def _unread(self) -> list[tuple[str, str]]:
        return [(refused.model, refused.message) for refused in self._refused]

    def run(self) -> int:
        outputs = {"--html": self.html, "--junit": self.junit, "-o": self.output}
        expect_apart(outputs, [*self.models, self.cert, self.kernels, self.hls4ml, *self.profiles])
        reading = reading_of(self.hls4ml, runtime=self.runtime, shapes=self.shapes, input_ranges=self.input_ranges)
        resizing = Resizing.asked(self.models[0], self.output, reading, self.hls4ml) if self.output else None
        request = Request(widths=True) if self.widths else claims_request(self.profiles, self.bits, self.kernels)
        certificate = read_certificate(self.cert) if self.cert else None
        if self.proof and len(self.models) == 1:
            from prover.check.bundle import expect_replaceable

            expect_replaceable(self.proof)
        jobs: Iterator[Job] | list[Job] = self._jobs(request, resizing.reading if resizing else reading)
        alone: Iterator[Report] = iter(())
        if certificate:
            jobs, alone = with_certificate(list(jobs), certificate)
        with open_workers(self.jobs, self.scheduler) as workers:
            for outcome in self._outcomes(jobs, workers):
                if isinstance(outcome, _Refused):
                    self._refuse(outcome)
                else:
                    self._publish(outcome)
        for report in () if self._unread else alone:
            self._publish(Outcome(report))
        self._write_files(certificate, resizing)
        skipped = len(self._reports) + len(self._unread) < len(self.models)
        return exit_code(
            [*(report.exit_code for report in self._reports), *(r.code for r in self._refused), 3 * skipped]
        )

    def _jobs(self, request: Request, reading: Reading) -> Iterator[Job]:
        for path in self.models:
            started = time.monotonic()
            try:
                source = open_model(path, reading, hashed=bool(self.cert or self.proof))
            except Exception as error:
                self._refuse(_Refused.by(str(path), error))
            else:
                settings = Settings(self.timeout - (time.monotonic() - started), self.seed, self.exhaustive)
                yield Job(source, request, settings, bundled=bool(self.proof), sketched=bool(self.html))

    def _outcomes(self, jobs: Iterator[Job] | list[Job], workers: Workers) -> Iterator[Outcome | _Refused]:
        """Workers take whole models if there are several, and otherwise one model's queries and searches."""
        try:
            if len(self.models) > 1 and not workers.is_local:
                yield from workers.map(_attempt, jobs)
                return
            for job in jobs:
                with progress_bar() as progress:
                    outcome = _attempt(job, workers, progress)
                yield outcome
                if isinstance(outcome, Outcome) and outcome.report.stopped == "interrupt":
                    return
        except KeyboardInterrupt:
            print_line("prove: interrupted", error=True)

    def _refuse(self, refused: _Refused) -> None:
        self._refused.append(refused)
        print_line(f"prove: {refused.message}", error=True)
        if self.as_json and len(self.models) > 1:
            entry = {"report": REPORT, "model": refused.model, "verdict": "error", "reason": refused.message}
            print_json(entry | {"not_modelled": [], "claims": []})

    def _publish(self, outcome: Outcome) -> None:
        report, folder = outcome.report, self._folder(outcome.report.model)
        try:
            report.save_inputs(self.out / folder)
            if self.proof and outcome.bundle:
                from prover.check.bundle import write_bundle

                write_bundle(self.proof / folder, outcome.bundle)
        except InputError as error:
            self._refused.append(_Refused(report.model, str(error)))
            print_line(f"prove: {error}", error=True)
        if self._published and not self.as_json:
            print_line("")
        self._published.append(Outcome(report, sketch=outcome.sketch))
        print_report(report, self.as_json, self.verbose)

    def _folder(self, model: str) -> str:
        """Each of several models gets a folder of its own."""
        if len(self.models) <= 1:
            return ""
        stem = name = re.sub(r"[^\w-]+", "_", Path(model).stem)[:80] or "model"
        numbers = itertools.count(2)
        while name.lower() in self._folders:
            name = f"{stem}-{next(numbers)}"
        self._folders.add(name.lower())
        return name

    def _write_files(self, certificate: Certificate | None, resizing: Resizing | None) -> None:
        if self.html:
            from prover.report.page import Section, page
            from prover.report.sketch import sketch_of_entry

            # A report has no sketch only if it is on a certificate's entry with no model.
            entries = {entry.name: entry for entry in certificate.graphs} if certificate else {}
            sections = [
                Section(o.report, o.sketch or sketch_of_entry(entries[o.report.model])) for o in self._published
            ]
            write_bytes(self.html, page(sections, self._unread))
        if self.junit:
            from prover.report.junit import junit

            write_bytes(self.junit, junit(self._reports, self._unread))
        if self.output and self._reports:
            from prover.report.widths import widths_profile

            write_bytes(self.output, (resizing.contents if resizing else widths_profile)(self._reports[0]))
