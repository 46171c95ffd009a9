"""`prove`, `prove audit` and `prove widths`: many models in, a report for each out."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from prover import interrupts
from prover.claims.request import Request, claims_request
from prover.cli.batch import Batch, Ending
from prover.cli.failures import Failure
from prover.cli.output import (
    exit_code,
    other_files,
    print_json,
    print_line,
    print_other_files,
    print_report,
    print_rich,
)
from prover.cli.streams import complain
from prover.decide.decider import Settings
from prover.errors import InputError
from prover.formats.certificate import Certificate, read_certificate
from prover.formats.folders import find_models
from prover.formats.models import file_and_array
from prover.graph.model import Graph
from prover.guard import keep_inputs, plan_outputs
from prover.jobs import Job, Order, Outcome, expect_ignored, perform, with_certificate
from prover.outputs.files import write_bytes
from prover.outputs.found import save_inputs
from prover.report.fpga import NotProved, Resizing
from prover.sources.source import Reading, reading_of
from prover.verdicts.results import REPORT, Report
from prover.workers import Processes, Workers

_LEAST_SECONDS_TO_READ_BACK = 10


def _stem(model: str | Path) -> str:
    file, array = file_and_array(Path(model))
    return re.sub(r"[^\w-]+", "_", f"{file.stem}-{array}" if array else file.stem)[:80] or "model"


@dataclass
class Verification:
    models: tuple[Path, ...]
    runtime: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]
    input_ranges: dict[str, tuple[int | float, int | float]]
    hls4ml: Path | None
    feedback: dict[str, str]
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
    data: tuple[Path, ...] = ()
    plugins: tuple[Path, ...] = ()
    then: tuple[Path, ...] = ()
    cert: Path | None = None
    profiles: tuple[str, ...] = ()
    bits: int | None = None
    kernels: Path | None = None
    ignore: tuple[str, ...] = ()
    widths: bool = False
    output: Path | None = None
    _published: list[Outcome] = field(default_factory=list)
    _unread: list[tuple[str, str]] = field(default_factory=list)
    """The models that have no report, and the outputs that failed, each with its message."""
    _endings: list[Report | str] = field(default_factory=list)
    """Each model's report or, if it has none, its name."""
    _codes: list[int] = field(default_factory=list)
    _other_files: list[str] = field(default_factory=list)
    _folders: set[str] = field(default_factory=set)

    @property
    def _reports(self) -> list[Report]:
        return [outcome.report for outcome in self._published]

    @property
    def _files(self) -> dict[str, Path | None]:
        return {"--html": self.html, "--junit": self.junit, "-o": self.output}

    def run(self) -> int:
        plan_outputs(self._files, {"--out": self.out, "--proof": self.proof})
        found = find_models(self.models)
        self.models, self._other_files = tuple(found.models), list(map(str, found.others))
        keep_inputs(file_and_array(model)[0] for model in self.models)
        if self.output and len(self.models) > 1:
            raise InputError(f"-o writes the widths of one model, and there are {len(self.models)}")
        reading = reading_of(
            self.runtime,
            self.hls4ml,
            self.plugins,
            self.then,
            shapes=self.shapes,
            input_ranges=self.input_ranges,
            feedback=self.feedback,
        )
        resizing = Resizing.asked(self.models[0], self.output, reading, self.hls4ml) if self.output else None
        request = Request(widths=True) if self.widths else claims_request(self.profiles, self.bits, self.kernels)
        request = request.ignoring(self.ignore, is_shared=len(self.models) > 1)
        certificate = read_certificate(self.cert) if self.cert else None
        settings = Settings.given(self.timeout, self.seed, self.exhaustive, self.data)
        if self.proof and len(self.models) == 1:
            from prover.bundles.bundle import expect_replaceable

            expect_replaceable(self.proof)
        order = Order(request, settings, audits=bool(self.cert), bundled=bool(self.proof), sketched=bool(self.html))
        if len(self.models) <= 1 and not self.as_json:
            print_other_files(self._other_files, self.verbose)
        workers = self._workers()
        with interrupts.deferred():
            try:
                with closing(workers):
                    self._decide(workers, order, resizing.reading if resizing else reading, certificate)
                with self._writing("--ignore"):
                    expect_ignored(request, self._reports, len(self.models))
            finally:
                self._write_files(certificate, resizing, order)
        code = exit_code([0, *self._codes])
        if len(self.models) > 1 and self._other_files and not self.as_json:
            print_line("")
            print_other_files(self._other_files, self.verbose)
        if len(self._endings) > 1 and not self.as_json:
            from prover.report.summary import show_summary

            others = len(self._unread) - sum(isinstance(ending, str) for ending in self._endings)
            print_rich(lambda console: show_summary(console, self._endings, others, code))
        return code

    def _workers(self) -> Workers:
        if self.scheduler:
            from prover.cluster import Cluster

            return Cluster(self.scheduler, self.jobs, lambda warning: complain(Failure(warning)))
        return Processes(self.jobs) if self.jobs > 1 else Workers()

    def _decide(self, workers: Workers, order: Order, reading: Reading, certificate: Certificate | None) -> None:
        batch = Batch(workers)
        jobs: Iterable[Job | Ending] = (batch.read(model, reading, order) for model in self.models)
        alone: Iterable[Report] = ()
        if certificate:
            jobs, alone = _audited(list(jobs), certificate)
        spread = batch.side_by_side if len(self.models) > 1 and not workers.is_local else batch.in_turn
        for model, ending in zip(self.models, spread(jobs), strict=True):
            if isinstance(ending, Failure):
                self._refuse(str(model), ending)
            else:
                self._publish(ending)
        for report in alone:
            self._publish(Outcome(report))

    def _fail(self, model: str, failure: Failure) -> None:
        self._unread.append((model, failure.message))
        self._codes.append(failure.code)
        complain(failure)

    def _refuse(self, model: str, failure: Failure) -> None:
        self._fail(model, failure)
        self._endings.append(model)
        if self.as_json and len(self.models) > 1:
            entry = {"report": REPORT, "model": model, "verdict": "error", "reason": failure.message}
            print_json(entry | {"not_modelled": [], "claims": []} | other_files(self._other_files, self.verbose))

    @contextmanager
    def _writing(self, name: object) -> Iterator[None]:
        """An output that fails costs no other."""
        try:
            yield
        except Exception as error:
            self._fail(str(name), Failure.of(error, str(name)))

    def _publish(self, outcome: Outcome) -> None:
        report, folder = outcome.report, self._folder(outcome.report.model)
        report.other_files = self._other_files
        if self.proof and outcome.bundle:
            from prover.bundles.bundle import write_bundle

            with self._writing(report.model):
                if folder and (self.proof / folder).is_symlink():
                    raise InputError(f"--proof: {self.proof / folder} is a link, and what it leads to was not named")
                write_bundle(self.proof / folder, outcome.bundle)
        elif self.proof and report.verdict != "unknown" and report.claims:
            self._fail(report.model, Failure(f"{report.model}: there is not enough memory for its bundle"))
        elif self.proof and report.stopped and not report.claims:
            report.warnings.append(f"no bundle was written to {self.proof / folder}")
        with self._writing(report.model):
            save_inputs(report, self.out / folder)
        if self._published and not self.as_json:
            print_line("")
        self._published.append(Outcome(report, sketch=outcome.sketch))
        self._endings.append(report)
        self._codes.append(report.exit_code)
        print_report(report, self.as_json, self.verbose)

    def _folder(self, model: str) -> str:
        """Each of several models gets a folder of its own."""
        if len(self.models) <= 1:
            return ""
        stem = name = _stem(model)
        numbers = itertools.count(2)
        while name.lower() in self._folders:
            name = f"{stem}-{next(numbers)}"
        self._folders.add(name.lower())
        return name

    def _write_files(self, certificate: Certificate | None, resizing: Resizing | None, order: Order) -> None:
        makers: dict[str, Callable[[], bytes | None]] = {
            "--html": lambda: self._page(certificate),
            "--junit": self._junit,
            "-o": lambda: self._widths(resizing, order),
        }
        for option, path in self._files.items():
            was_refused = any(f"{option} {path} would overwrite" in message for _, message in self._unread)
            if path and not was_refused:
                with self._writing(path):
                    if data := makers[option]():
                        write_bytes(path, data)

    def _page(self, certificate: Certificate | None) -> bytes:
        from prover.report.page import Section, page
        from prover.report.sketch import Sketch, sketch_of_entry

        entries = {entry.name: sketch_of_entry(entry) for entry in certificate.graphs} if certificate else {}
        sections = [Section(o.report, o.sketch or entries.get(o.report.model, Sketch())) for o in self._published]
        return page(sections, self._unread, self._other_files)

    def _junit(self) -> bytes:
        from prover.report.junit import junit

        return junit(self._reports, self._unread, self._other_files, self.verbose)

    def _widths(self, resizing: Resizing | None, order: Order) -> bytes | None:
        """A run that stopped before it knew the stages must not replace an earlier one's widths."""
        from prover.report.widths import widths_profile

        report = next((report for report in self._reports if report.was_read), None)
        if report is None or resizing is None:
            return widths_profile(report) if report else None

        def decided(request: Request, graph: Graph) -> Report:
            settings = replace(order.settings, timeout=max(self.timeout, _LEAST_SECONDS_TO_READ_BACK))
            return perform(Order(request.ignoring(self.ignore, is_shared=True), settings).job(graph, Reading())).report

        try:
            return resizing.contents(report, partial(decided, Request(widths=True)), partial(decided, Request()))
        except NotProved as error:
            self._fail(str(self.output), Failure(f"-o {self.output} is not written: {error}", error.report.exit_code))
            return None


def _audited(read: list[Job | Ending], certificate: Certificate) -> tuple[list[Job | Ending], Iterable[Report]]:
    """An entry that seems to have no model is reported only if every model was read."""
    jobs, alone = with_certificate([job for job in read if isinstance(job, Job)], certificate)
    audited = iter(jobs)
    return [next(audited) if isinstance(job, Job) else job for job in read], alone if len(jobs) == len(read) else ()
