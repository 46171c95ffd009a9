"""Every shared model's certificate passes its audit."""

import pytest

import prover
from prover.decide.certify import NotCertified
from tests.conftest import SHARED

DATA = SHARED / "data"
QUICK_BYTES = 20_000
DEAR_TO_SOLVE = {"logistic16.tflite"}


def models():
    files = (path for suffix in ("onnx", "tflite", "whg") for path in DATA.rglob(f"*.{suffix}"))
    for path in sorted(files):
        is_quick = path.stat().st_size < QUICK_BYTES and path.name not in DEAR_TO_SOLVE
        yield pytest.param(path, id=str(path.relative_to(DATA)), marks=() if is_quick else pytest.mark.slow)
    for path in sorted(DATA.glob("tosa/*/graph.json")):
        yield pytest.param(path, id=path.parent.name, marks=pytest.mark.slow)


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("model", list(models()))
@pytest.mark.long
def test_a_certificate_passes_its_audit(model):
    graph = prover.load(model)
    try:
        certificate = prover.certify(graph, timeout=300)
    except NotCertified as refusal:
        assert "nothing to certify" in str(refusal)
        return
    report = prover.audit(certificate, graph, timeout=300)
    assert not report.findings and all(result.verdict == "proved" for result in report.claims)
    assert report.verdict == ("unknown" if report.not_modelled else "proved")
    assert prover.audit(certificate).verdict == "unknown"
