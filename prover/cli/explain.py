"""`prove explain`: one model and one input in, an explanation out."""

from pathlib import Path
from typing import Any

from prover.claims.request import claims_request
from prover.cli.output import print_json, print_report, print_rich, progress_bar
from prover.clock import Deadline, OutOfTime
from prover.decide.decider import Settings
from prover.errors import InputError
from prover.explanation.explainer import explain
from prover.explanation.story import Failure
from prover.formats.certificate import read_certificate
from prover.formats.files import keep_inputs, plan_outputs, write_bytes
from prover.formats.found import save_input
from prover.formats.npz import read_arrays
from prover.formats.sources import open_for_inputs, open_model, reading_of
from prover.jobs import Job, with_certificate
from prover.report.explanation import show
from prover.verdicts.results import Report


def explain_input(
    model: Path, inputs: Path, cert: Path | None, profiles: tuple[str, ...], bits: int | None, kernels: Path | None,
    timeout: float, seed: int, out: Path, as_json: bool, html: Path | None, verbose: bool, **options: Any,
) -> int:  # fmt: skip
    plan_outputs({"--html": html}, {"--out": out})
    keep_inputs([model, inputs, cert])
    deadline, reading = Deadline.after(timeout), reading_of(**options)
    request, arrays = claims_request(profiles, bits, kernels), read_arrays(inputs)
    try:
        with deadline.enforced():
            source = open_for_inputs(model, reading, arrays)
            if cert:
                hashed = Job(open_model(model, reading, hashed=True), request, Settings())
                request = with_certificate([hashed], read_certificate(cert))[0][0].request
        settings = Settings(deadline.left, seed)
        with progress_bar() as progress:
            explained = explain(source.name, source.graph, request, arrays, str(inputs), settings, progress)
    except OutOfTime:
        print_report(report := Report.cut_short(str(model), "timeout"), as_json, verbose)
        return report.exit_code
    report, explanation = explained.report, explained.explanation
    unsaved = None
    if explanation.failure:
        try:
            _save(explanation.failure, out, source.name)
        except InputError as error:
            unsaved = error
        if explanation.failure.remedies and source.reading.shapes != reading.shapes:
            report.warnings.append("the remedies are proved only for inputs of this one's shape")
    if as_json:
        print_json(explained.to_dict())
    else:
        print_rich(lambda console: show(console, report, explanation, verbose))
    if html:
        from prover.report.page import Section, page
        from prover.report.sketch import sketch_of_run

        write_bytes(html, page([Section(report, sketch_of_run(report, explained.replay), explanation)]))
    if unsaved:  # which is no reason to lose the explanation
        raise unsaved
    return report.exit_code


def _save(failure: Failure, folder: Path, model: str) -> None:
    result, sample = failure.result, failure.shrunk.input
    against = [(result.claim.key, result.claim.source)]
    sample.path = str(save_input(folder, f"{result.file_stem}-shrunk", sample.arrays, model, against))
