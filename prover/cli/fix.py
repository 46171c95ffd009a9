"""`prove fix`: one model in, the mended model out."""

from pathlib import Path
from typing import Any

from prover.claims.request import claims_request
from prover.cli.output import print_json, print_rich, progress_bar
from prover.decide.decider import Settings
from prover.formats.certificate import read_certificate
from prover.guard import keep_inputs, plan_outputs
from prover.mend.agreeing.agreer import Agreement
from prover.mend.fixing import fix_model
from prover.report.mending import show
from prover.sources.source import reading_of


def fix(
    model: Path, output: Path, cert: Path | None, profiles: tuple[str, ...], bits: int | None, kernels: Path | None,
    max_steps: int, data: tuple[Path, ...], timeout: float, seed: int, as_json: bool, verbose: bool,
    ignore: tuple[str, ...], agree: bool, at: tuple[str, ...], **options: Any,
) -> int:  # fmt: skip
    plan_outputs({"-o": output})
    keep_inputs([model, cert])
    request, certificate = claims_request(profiles, bits, kernels, ignore), read_certificate(cert) if cert else None
    reading, settings = reading_of(**options), Settings.given(timeout, seed, False, data)
    agreement = Agreement.asked(agree, at)
    with progress_bar() as progress:
        mending = fix_model(model, reading, request, certificate, output, settings, max_steps, progress, agreement)
    if as_json:
        print_json(mending.to_dict())
    else:
        print_rich(lambda console: show(console, mending, verbose))
    return mending.exit_code
