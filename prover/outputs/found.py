"""The folder of inputs that runs have found. Runs share it, so none replaces or removes another's file."""

import hashlib
from pathlib import Path

from prover.errors import InputError
from prover.formats.npz import pack_arrays
from prover.outputs.files import write_if_free
from prover.verdicts.results import Report, Sample


def save_inputs(report: Report, folder: Path) -> None:
    for name, sample in report.samples():
        save_input(sample, folder, name)


def save_input(sample: Sample, folder: Path, name: str) -> None:
    """Under that name or, if another input has it, with a hash added."""
    data = pack_arrays(sample.arrays)
    for path in folder / f"{name}.npz", folder / f"{name}-{hashlib.sha256(data).hexdigest()[:12]}.npz":
        if write_if_free(path, data):
            sample.path = str(path)
            return
    raise InputError(f"cannot write {path}: another file has that name")
