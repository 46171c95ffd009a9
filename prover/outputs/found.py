"""The folder of inputs that runs have found. Runs share it, so none replaces or removes another's file."""

from pathlib import Path

from prover.formats import wav
from prover.formats.npz import pack_arrays
from prover.outputs.files import write_new
from prover.verdicts.results import Report, Sample


def save_inputs(report: Report, folder: Path) -> None:
    for name, sample in report.samples():
        save_input(sample, folder, name)


def save_input(sample: Sample, folder: Path, name: str) -> None:
    sample.path = str(write_new(folder / f"{name}.npz", pack_arrays(sample.arrays)))
    if sample.audio:
        recording = wav.pack_wav(sample.arrays[sample.audio])
        sample.wav_path = str(write_new(Path(sample.path).with_suffix(wav.SUFFIX), recording))
