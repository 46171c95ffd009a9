"""`prove replay`: one model in, and whether the real runtime does what we say."""

from pathlib import Path
from typing import Any

from prover.cli.output import print_json, print_line
from prover.data import Named, load_file
from prover.formats.models import file_and_array
from prover.formats.npz import read_arrays
from prover.guard import keep_inputs, plan_outputs
from prover.replay.replaying import Replaying
from prover.report.replay import lines
from prover.sources.source import reading_of


def replay(
    model: Path, inputs: Path | None, recorded: Path | None, header: Path | None,
    timeout: float, seed: int, out: Path, as_json: bool, verbose: bool, **options: Any,
) -> int:  # fmt: skip
    plan_outputs({"--c": header}, {"--out": out})
    keep_inputs([file_and_array(model)[0], inputs, recorded])
    given = load_file(inputs) if inputs else None
    outputs = Named(str(recorded), read_arrays(recorded)) if recorded else None
    reading = reading_of(**options)
    replayed = Replaying(model, reading, given, outputs, header, out, timeout, seed, options["hls4ml"]).run()
    if as_json:
        print_json(replayed.to_dict())
        return replayed.exit_code
    for warning in replayed.warnings:
        print_line(f"warning: {warning}", error=True)
    for line in lines(replayed, verbose):
        print_line(line)
    return replayed.exit_code
