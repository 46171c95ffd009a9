"""`prove explain`: one model and one input in, an explanation out."""

from pathlib import Path
from typing import Any

from prover.claims.request import claims_request
from prover.cli.documents import Documents
from prover.cli.output import print_json, print_report, print_rich, progress_bar
from prover.clock import OutOfTime
from prover.data import arrays_in
from prover.decide.decider import Settings
from prover.errors import InputError
from prover.explanation.explaining import claim_options, explain_model
from prover.formats.certificate import read_certificate
from prover.guard import keep_inputs, plan_outputs
from prover.outputs.files import write_bytes
from prover.report.cases import Case, Record
from prover.report.explanation import show
from prover.sources.source import reading_of
from prover.verdicts.results import Report


def explain_input(
    model: Path, inputs: Path, cert: Path | None, profiles: tuple[str, ...], bits: int | None, kernels: Path | None,
    timeout: float, seed: int, out: Path, as_json: bool, html: Path | None, verbose: bool,
    ignore: tuple[str, ...], **options: Any,
) -> int:  # fmt: skip
    plan_outputs({"--html": html}, {"--out": out})
    keep_inputs([model, inputs, cert])
    request, reading = claims_request(profiles, bits, kernels, ignore), reading_of(**options)
    arrays = arrays_in(inputs, model, reading)
    asked = reading, request, read_certificate(cert) if cert else None
    words = claim_options(profile=profiles, bits=bits, kernels=kernels, ignore=ignore)
    try:
        with progress_bar() as progress:
            report, replay = explain_model(model, *asked, words, arrays, str(inputs), Settings(timeout, seed), progress)
    except OutOfTime:
        print_report(unread := Report.cut_short(str(model), "timeout"), as_json, verbose)
        return unread.exit_code
    unsaved = None
    try:
        report.save_shrunk(out)
    except InputError as error:
        unsaved = error
    if as_json:
        print_json(report.to_dict())
    else:
        print_rich(lambda console: show(console, report, report.explanation, verbose))
    if html:
        from prover.report.sketch import sketch_of_run

        record = Record.of(Case(report, str(model), (), question="Does this input break a claim, and why?"))
        for _, path, make in Documents(html).makers(
            record, [sketch_of_run(report, replay)], verbose, report.explanation
        ):
            write_bytes(path, make())
    if unsaved:  # which is no reason to lose the explanation
        raise unsaved
    return report.exit_code
