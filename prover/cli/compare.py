"""`prove compare`: one or two models in, and whether they give the same answer."""

from pathlib import Path
from typing import Any

from prover.bundles.bundle import contents, expect_replaceable, write_bundle
from prover.cli.documents import Documents
from prover.cli.output import print_json, print_report, print_rich, progress_bar
from prover.clock import OutOfTime
from prover.comparison import comparing
from prover.decide.decider import Settings
from prover.formats.models import file_and_array
from prover.guard import keep_inputs, plan_outputs
from prover.outputs.files import write_bytes
from prover.outputs.found import save_inputs
from prover.report.cases import Case, Record
from prover.report.comparison import case_of, show
from prover.sources.pairing import pairings
from prover.sources.source import reading_of
from prover.verdicts.results import Report


def compare(
    model: Path, other: Path | None, tolerance: int, at: tuple[str, ...], data: tuple[Path, ...], timeout: float,
    seed: int, out: Path, proof: Path | None, as_json: bool, html: Path | None, junit: Path | None, verbose: bool,
    sarif: Path | None, markdown: Path | None, **options: Any,
) -> int:  # fmt: skip
    documents = Documents(html, junit, sarif, markdown)
    plan_outputs(documents.by_option, {"--out": out, "--proof": proof})
    keep_inputs(file_and_array(each)[0] for each in (model, other) if each)
    if proof:
        expect_replaceable(proof)
    settings = Settings.given(timeout, seed, False, data)
    sides = pairings(model, other, reading_of(**options), at, hashed=bool(proof))
    try:
        with progress_bar() as progress:
            compared = comparing.compare(sides, tolerance, settings, progress)
    except OutOfTime:
        print_report(unread := Report.cut_short(sides.name, "timeout"), as_json, verbose)
        _write_files(documents, Case.of(unread, str(model)))
        return unread.exit_code

    report = compared.report
    is_sealed = all(decision.judge.sealed for decision in compared.decisions)
    if proof and not is_sealed:
        report.warnings.append(f"no bundle was written to {proof}")
    try:
        save_inputs(report, out)
    finally:  # a file that cannot be written is no reason to lose the verdict
        if as_json:
            print_json(report.to_dict())
        else:
            print_rich(lambda console: show(console, report, verbose))
    if proof and is_sealed:
        write_bundle(proof, contents(compared.coverage, compared.decisions))
    _write_files(documents, case_of(report, str(model)))
    return report.exit_code


def _write_files(documents: Documents, case: Case) -> None:
    for _, path, make in documents.makers(Record.of(case), [None], verbose=False):
        write_bytes(path, make())
