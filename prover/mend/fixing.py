"""A model's file in, and the mended file out."""

from dataclasses import replace
from pathlib import Path

from prover import interrupts
from prover.claims.audit import audit_of
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime, Progress
from prover.decide.decider import Settings
from prover.editing import container_of
from prover.editing.c_source import with_contents
from prover.editing.layer import Files
from prover.errors import InputError, within
from prover.formats.certificate import BoundsCertificate
from prover.formats.embedded import embedded_model
from prover.formats.files import read_bytes
from prover.formats.models import C_SUFFIXES, file_and_array
from prover.graph.model import Graph
from prover.guard import expect_unused, is_stream
from prover.mend.agreeing.agreer import Agreement, Agreer
from prover.mend.mender import Mender
from prover.mend.results import Mending
from prover.outputs.files import descriptor, write_bytes, write_new
from prover.sources.source import Model, Opened, Reading, open_runtimes
from prover.verdicts.coverage import coverage
from prover.verdicts.results import Report

_SUFFIXES = ".onnx", ".pt2", ".pte", ".tflite", ".tosa", ".whg"


def fix_model(
    model: Model, reading: Reading, request: Request, certificate: BoundsCertificate | None, output: Path,
    settings: Settings, max_steps: int, progress: Progress | None = None, agreement: Agreement | None = None,
) -> Mending:  # fmt: skip
    """Writes `output` only if the model in it is proved. With an `agreement`, that its runtimes agree."""
    if max_steps < 0:
        raise InputError("the steps that an output may move cannot be fewer than 0")
    if reading.then:
        raise InputError("a chain of models is not mended; mend each by itself, within the --input-range that it gets")
    if agreement and (certificate or request.ignore or not request.asks_nothing):
        raise InputError("--agree takes no claims of its own; mend the model for those first")
    mender: Mender | Agreer
    try:
        with (deadline := Deadline.after(settings.timeout)).enforced():
            opened = _opened(model, reading, request, hashed=bool(certificate))
            source = opened.first()
            if certificate:
                request = request.auditing(audit_of(certificate, source))
            settings = replace(settings, timeout=deadline.left)
            if agreement:
                mender = Agreer(opened, agreement, settings, max_steps, progress)
            else:
                mender = Mender(opened, request, settings, max_steps, progress)
    except OutOfTime:
        return Report.cut_short("graph" if isinstance(model, Graph) else str(model), "timeout").extended(Mending)
    file, name = file_and_array(source.path) if source.path else (None, "")
    array = embedded_model(read_bytes(file), name) if file else None
    if output.is_dir():
        raise InputError(f"{output} is a folder; give the mended model a file name")
    if output.suffix.lower() in C_SUFFIXES and not array:
        raise InputError(f"{output} would be C source, but the model did not come from a C array")
    if output.suffix.lower() in C_SUFFIXES and array and array.width > 1:
        raise InputError(
            f"an array of {8 * array.width}-bit words is not written back; name a model's file as the output"
        )
    if output.suffix.lower() in _SUFFIXES and output.suffix[1:].lower() != (own := container_of(source.contents())):
        raise InputError(f"{output} would be misnamed: the model is {own.upper()}, and is written as that")
    expect_unused(output)
    with within(source.name):
        mending, files = mender.run(output.name)
    if files is None:
        return mending
    if array and output.suffix.lower() in C_SUFFIXES:
        assert file
        text = with_contents(array, files.model) if mending.changes else read_bytes(file)
        assert (written := embedded_model(text, name)) and written.read() == files.model, "the array does not read back"
        files = Files(text, files.beside)
    with interrupts.deferred():
        _write(files, output)
    mending.output = str(output)
    return mending


def _opened(model: Model, reading: Reading, request: Request, hashed: bool) -> Opened:
    """A graph is written as WHG, which has the arithmetic of one runtime."""
    opened = open_runtimes(model, reading, hashed)
    if isinstance(model, Graph) and len(opened.possible) > 1:
        return open_runtimes(replace(coverage(opened, request).questions[0].source.graph), Reading(), hashed)
    return opened


def _write(files: Files, output: Path) -> None:
    """Another model may rest on a file that has the name of this one's external data. Then it takes another."""
    if files.beside and (is_stream(output) or descriptor(output) is not None):
        raise InputError(f"the model has external data, which cannot go beside {output}; name a file")
    if any(output.parent / name == output for name in files.beside):
        raise InputError(f"{output.name} is the name of the model's external data; give the model another")
    moved = {}
    for name, data in files.beside.items():
        if (place := write_new(output.parent / name, data)) != output.parent / name:
            moved[name] = Path(name).with_name(place.name).as_posix()
    if moved:
        from prover.editing.onnx_model import relocated

        write_bytes(output, relocated(files.model, moved))
    else:
        write_bytes(output, files.model)
