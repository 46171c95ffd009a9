"""`prove explain`: one model and one input in, an explanation out."""

import time
from pathlib import Path
from typing import Any

from prover.claims.request import claims_request
from prover.cli.output import print_json, print_rich, progress_bar
from prover.decide.decider import Settings
from prover.explain.explainer import explain
from prover.explain.story import Failure
from prover.formats.certificate import read_certificate
from prover.formats.files import expect_apart, is_among, write_bytes
from prover.formats.npz import pack_arrays, read_arrays
from prover.formats.sources import open_for_inputs, open_model, reading_of
from prover.jobs import Job, with_certificate
from prover.report.explanation import show


def explain_input(
    model: Path, inputs: Path, cert: Path | None, profiles: tuple[str, ...], bits: int | None, kernels: Path | None,
    timeout: float, seed: int, out: Path, as_json: bool, html: Path | None, verbose: bool, **options: Any,
) -> int:  # fmt: skip
    started, reading = time.monotonic(), reading_of(**options)
    expect_apart({"--html": html}, [model, inputs, cert, kernels, *profiles])
    request, arrays = claims_request(profiles, bits, kernels), read_arrays(inputs)
    source = open_for_inputs(model, reading, arrays)
    if cert:
        hashed = Job(open_model(model, reading, hashed=True), request, Settings())
        request = with_certificate([hashed], read_certificate(cert))[0][0].request
    settings = Settings(timeout - (time.monotonic() - started), seed)
    with progress_bar() as progress:
        explained = explain(source.name, source.graph, request, arrays, str(inputs), settings, progress)
    report, explanation = explained.report, explained.explanation
    if explanation.failure:
        _save(explanation.failure, out, inputs)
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
    return report.exit_code


def _save(failure: Failure, folder: Path, given: Path) -> None:
    result, sample = failure.result, failure.shrunk.input
    path = folder / f"{result.file_stem}-shrunk.npz"
    if is_among(path, [given]):
        path = path.with_stem(f"{path.stem}+")
    write_bytes(path, pack_arrays(sample.arrays))
    sample.path = str(path)
