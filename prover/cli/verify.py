"""`prove`, `prove audit` and `prove widths`: many models in, a report for each out."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from prover import interrupts
from prover.claims.request import Request
from prover.cli.asking import Asked, Wishes
from prover.cli.batch import Batch, Ending
from prover.cli.documents import Documents
from prover.cli.failures import UNKNOWN, Failure
from prover.cli.output import (
    exit_code,
    other_files,
    print_case,
    print_json,
    print_line,
    print_other_files,
    print_rich,
)
from prover.cli.streams import complain
from prover.errors import InputError
from prover.formats.certificate import BoundsCertificate
from prover.formats.models import file_and_array
from prover.graph.model import Graph
from prover.guard import keep_inputs, plan_outputs
from prover.jobs import Job, Order, Outcome, expect_ignored, perform, with_certificate
from prover.outputs.files import write_bytes
from prover.outputs.found import save_inputs
from prover.report.baseline import Baseline, baseline_of
from prover.report.cases import Case, Record, question_of
from prover.report.fpga import NotProved, Resizing
from prover.sources.source import Reading
from prover.verdicts.results import REPORT, Report
from prover.words import counted
from prover.workers import Processes, Workers

if TYPE_CHECKING:
    from prover.report.sketch import Sketch

_LEAST_SECONDS_TO_READ_BACK = 10


def _stem(model: str | Path) -> str:
    file, array = file_and_array(Path(model))
    return re.sub(r"[^\w-]+", "_", f"{file.stem}-{array}" if array else file.stem)[:80] or "model"


def verify(wishes: Wishes) -> int:
    options = wishes.for_the_run
    documents = Documents(**{name: options.pop(name) for name in vars(Documents())})
    return Verification(wishes, documents, **options).run()


@dataclass
class Verification:
    wishes: Wishes
    documents: Documents
    jobs: int
    scheduler: str | None
    out: Path
    proof: Path | None
    as_json: bool
    verbose: bool
    baseline: Path | None = None
    save_baseline: Path | None = None
    output: Path | None = None
    _count: int = 0
    """Of the models."""
    _known: Baseline | None = None
    _resizing: Resizing | None = None
    _record: Record = field(default_factory=Record)
    _sketches: "list[Sketch | None]" = field(default_factory=list)
    _endings: list[Case | str] = field(default_factory=list)
    """Each model's case or, if it has no report, its name."""
    _folders: set[str] = field(default_factory=set)

    def run(self) -> int:
        groups = self._prepare()
        if self._count <= 1 and not self.as_json:
            print_other_files(self._record.other_files, self.verbose)
        if self._count <= 1 or self.as_json:
            self._print_gone()
        workers = self._workers()
        with interrupts.deferred():
            try:
                with closing(workers):
                    batch = Batch(workers)
                    reports = [self._decide(batch, asked, not workers.is_local) for asked in groups]
                with self._writing("--ignore"):
                    _expect_ignored(groups, reports)
            finally:
                self._write_files(groups[0])
        if len(self._endings) > 1 and not self.as_json:
            self._print_summary()
        return self._record.exit_code

    def _prepare(self) -> list[Asked]:
        """Refuses all that it can before the work."""
        files = self.documents.by_option | {"-o": self.output, "--save-baseline": self.save_baseline}
        plan_outputs(files, {"--out": self.out, "--proof": self.proof})
        found, configuration = self.wishes.found(), self.wishes.configuration
        self._count, self._record.other_files = len(found.models), list(map(str, found.others))
        keep_inputs(
            [configuration.path if configuration else None, *(file_and_array(model)[0] for model in found.models)]
        )
        if self.output and self._count > 1:
            raise InputError(f"-o writes the widths of one model, and there are {self._count}")
        groups = self.wishes.asked(found.models)
        if self.output:
            hls4ml = self.wishes.arguments["hls4ml"]
            self._resizing = Resizing.asked(found.models[0], self.output, groups[0].reading, hls4ml)
        if self.baseline:
            self._known = Baseline(self.baseline)
            self._record.gone = self._known.gone()
        if self.proof and self._count == 1:
            from prover.bundles.bundle import expect_replaceable

            expect_replaceable(self.proof)
        return groups

    def _workers(self) -> Workers:
        if self.scheduler:
            from prover.cluster import Cluster

            return Cluster(self.scheduler, self.jobs, lambda warning: complain(Failure(warning)))
        return Processes(self.jobs) if self.jobs > 1 else Workers()

    def _decide(self, batch: Batch, asked: Asked, has_workers: bool) -> list[Report]:
        """Returns the reports on the models."""
        audits, reading = bool(asked.certificate), self._resizing.reading if self._resizing else asked.reading
        settings = replace(asked.settings, wants_every_fault=bool(self.baseline or self.save_baseline))
        order = Order(asked.request, settings, audits, bool(self.proof), sketched=bool(self.documents.html))
        jobs: Iterable[Job | Ending] = (batch.read(model, reading, order) for model in asked.models)
        alone: Iterable[Report] = ()
        if asked.certificate:
            jobs, alone = _audited(list(jobs), asked.certificate)
        spread = batch.side_by_side if len(asked.models) > 1 and has_workers else batch.in_turn
        reports = []
        for model, ending in zip(asked.models, spread(jobs), strict=True):
            if isinstance(ending, Failure):
                self._refuse(str(model), ending)
            else:
                self._publish(ending, asked, str(model))
                reports.append(ending.report)
        for report in alone:
            self._publish(Outcome(report, sketch=self._sketch_of_entry(asked, report)), asked, report.model)
        return reports

    def _sketch_of_entry(self, asked: Asked, report: Report) -> "Sketch | None":
        if not (self.documents.html and asked.certificate):
            return None
        from prover.report.sketch import sketch_of_entry

        return next(sketch_of_entry(entry) for entry in asked.certificate.graphs if entry.name == report.model)

    def _count_in(self, code: int) -> None:
        self._record.exit_code = exit_code([self._record.exit_code, code])

    def _fail(self, what: str, failure: Failure) -> None:
        self._record.errors.append((what, failure.message))
        self._count_in(failure.code)
        complain(failure)

    def _refuse(self, model: str, failure: Failure) -> None:
        self._record.unread.append((model, failure.message))
        self._count_in(failure.code)
        complain(failure)
        self._endings.append(model)
        if self.as_json and self._count > 1:
            entry = {"report": REPORT, "model": model, "verdict": "error", "reason": failure.message}
            print_json(entry | {"not_modelled": [], "claims": []} | other_files(self._record.other_files, self.verbose))

    @contextmanager
    def _writing(self, name: object) -> Iterator[None]:
        """An output that fails costs no other."""
        try:
            yield
        except Exception as error:
            self._fail(str(name), Failure.of(error, str(name)))

    def _publish(self, outcome: Outcome, asked: Asked, file: str) -> None:
        report, folder = outcome.report, self._folder(outcome.report.model)
        report.other_files = self._record.other_files
        if self.proof:
            self._write_bundle(outcome, self.proof, folder)
        with self._writing(report.model):
            save_inputs(report, self.out / folder)
        if self._record.cases and not self.as_json:
            print_line("")
        case = Case.of(report, file, question_of(asked.request, bool(asked.certificate)), asked.words)
        case = self._known.applied(case) if self._known else case
        self._record.cases.append(case)
        self._sketches.append(outcome.sketch)
        self._endings.append(case)
        self._count_in(case.exit_code)
        print_case(case, self.as_json, self.verbose, self._count > 1)

    def _write_bundle(self, outcome: Outcome, proof: Path, folder: str) -> None:
        report = outcome.report
        if outcome.bundle:
            from prover.bundles.bundle import write_bundle

            with self._writing(report.model):
                if folder and (proof / folder).is_symlink():
                    raise InputError(f"--proof: {proof / folder} is a link, and what it leads to was not named")
                write_bundle(proof / folder, outcome.bundle)
        elif report.verdict != "unknown" and report.claims:
            self._fail(report.model, Failure(f"{report.model}: there is not enough memory for its bundle"))
        elif report.stopped and not report.claims:
            report.warnings.append(f"no bundle was written to {proof / folder}")

    def _folder(self, model: str) -> str:
        """Each of several models gets a folder of its own."""
        if self._count <= 1:
            return ""
        stem = name = _stem(model)
        numbers = itertools.count(2)
        while name.lower() in self._folders:
            name = f"{stem}-{next(numbers)}"
        self._folders.add(name.lower())
        return name

    def _print_gone(self) -> None:
        for line in self._record.gone:
            print_line(f"stale in the baseline: {line}", error=self.as_json)

    def _print_summary(self) -> None:
        from prover.report.summary import show_summary

        if self._count > 1 and (self._record.other_files or self._record.gone):
            print_line("")
            print_other_files(self._record.other_files, self.verbose)
            self._print_gone()
        print_rich(lambda console: show_summary(console, self._record, self._endings))

    def _write_files(self, first: Asked) -> None:
        """The documents come last, since they tell of the others' failures."""
        if self.save_baseline:
            with self._writing(self.save_baseline):
                self._write_baseline(self.save_baseline)
        makers: list[tuple[str, Path | None, Callable[[], bytes | None]]] = [
            ("-o", self.output, lambda: self._widths(first)),
            *self.documents.makers(self._record, self._sketches, self.verbose),
        ]
        for option, path, make in makers:
            failures = self._record.unread + self._record.errors
            if path and not any(f"{option} {path} would overwrite" in message for _, message in failures):
                with self._writing(path):
                    if data := make():
                        write_bytes(path, data)

    def _write_baseline(self, path: Path) -> None:
        """A run that has not seen every model's findings must not replace an earlier one's."""
        cases = self._record.cases
        unseen = sum(case.report.stopped == "interrupt" or not case.is_finished for case in cases)
        if missing := unseen + max(self._count - len(cases), len(self._record.unread)):
            cause = f"the work on {counted(missing, 'model')} was not finished"
            self._fail("--save-baseline", Failure(f"--save-baseline {path} is not written: {cause}", UNKNOWN))
            return
        write_bytes(path, baseline_of(cases, path))
        count = sum(len(case.new) + len(case.known) for case in cases)
        print_line(f"wrote {path} with {counted(count, 'finding')}", error=True)

    def _widths(self, asked: Asked) -> bytes | None:
        """A run that stopped before it knew the stages must not replace an earlier one's widths."""
        from prover.report.widths import widths_profile

        report = next((case.report for case in self._record.cases if case.report.was_read), None)
        if report is None or self._resizing is None:
            return widths_profile(report) if report else None

        def decided(request: Request, graph: Graph) -> Report:
            settings = replace(asked.settings, timeout=max(asked.settings.timeout, _LEAST_SECONDS_TO_READ_BACK))
            order = Order(request.ignoring(asked.request.ignore, is_shared=True), settings)
            return perform(order.job(graph, Reading())).report

        try:
            return self._resizing.contents(report, partial(decided, Request(widths=True)), partial(decided, Request()))
        except NotProved as error:
            self._fail(str(self.output), Failure(f"-o {self.output} is not written: {error}", error.report.exit_code))
            return None


def _expect_ignored(groups: list[Asked], reports: list[list[Report]]) -> None:
    """Each pattern must match in one of the models that it is given for."""
    for pattern in sorted({pattern for asked in groups for pattern in asked.request.ignore}):
        given = [place for place, asked in enumerate(groups) if pattern in asked.request.ignore]
        theirs = [report for place in given for report in reports[place]]
        expect_ignored(Request(ignore=(pattern,)), theirs, sum(len(groups[place].models) for place in given))


def _audited(read: list[Job | Ending], certificate: BoundsCertificate) -> tuple[list[Job | Ending], Iterable[Report]]:
    """An entry that seems to have no model is reported only if every model was read."""
    jobs, alone = with_certificate([job for job in read if isinstance(job, Job)], certificate)
    audited = iter(jobs)
    return [next(audited) if isinstance(job, Job) else job for job in read], alone if len(jobs) == len(read) else ()
