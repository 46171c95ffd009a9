import onnx
import pytest

import prover
from tests.support.documents import command


@pytest.fixture
def prove(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    return lambda *arguments: command(capsys, *arguments)


@pytest.fixture
def mended(tmp_path):
    """Mends a file's bytes or an ONNX model. Returns the report, and the result in the same form or None."""

    def run(model, **options):
        is_onnx = isinstance(model, onnx.ModelProto)
        (tmp_path / "model").write_bytes(model.SerializeToString() if is_onnx else model)
        (output := tmp_path / "mended").unlink(missing_ok=True)
        report = prover.fix(tmp_path / "model", output, **options)
        assert output.exists() == (report.verdict == "proved")
        data = output.read_bytes() if output.exists() else None
        return report, onnx.ModelProto.FromString(data) if is_onnx and data else data

    return run
