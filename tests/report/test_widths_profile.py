"""Whatever the model, the file that `widths -o` writes is a profile, and says only what is known."""

from dataclasses import replace

import pytest

import prover
from prover.claims.profile_files import parse_profile
from prover.claims.request import claims_request
from prover.report.widths import widths_profile
from prover.sources.source import Reading, open_model
from tests.support import tflite_files
from tests.support.documents import command
from tests.support.tflite_files import Op, T


def dense(name):
    net = prover.Builder()
    return net.build(net.dense(net.input([2], 0, 9), [[3, -4]], shift=1, name=name))


@pytest.mark.parametrize("name", ['a "b" \\ c', "two\nlines\x7f\x00", "größe*[0]", "\U0001f600"])
def test_the_widths_are_proved_whatever_a_layer_is_called(tmp_path, name):
    (tmp_path / "w.toml").write_bytes(widths_profile(prover.widths(dense(name))))
    assert prover.prove(dense(name), profiles=tmp_path / "w.toml").verdict == "proved"


def test_a_stage_whose_name_is_also_a_kind_keeps_its_rule(shared, tmp_path):
    model = shared / "data/published/finn_cybsec_hw.onnx"
    (tmp_path / "w.toml").write_bytes(widths_profile(prover.widths(model, timeout=2)))
    request = claims_request([tmp_path / "w.toml"], None, None)
    demands = request.demands(request.lower(open_model(model, Reading()).graph))
    assert not demands.findings and {"input", "output"} <= {claim.site for claim in demands.claims}


def test_a_model_with_no_stage_gives_a_profile(capsys, tmp_path):
    model, written = tmp_path / "m.tflite", tmp_path / "w.toml"
    model.write_bytes(tflite_files.write(Op("COS", [T("float32", (2,))], [T("float32", (2,))])))
    command(capsys, "widths", model, "-o", written, "--out", tmp_path)
    assert parse_profile(written.read_text(), "w").native


def test_a_stage_that_no_input_was_tried_on_says_so():
    report = prover.widths(dense("d"))
    report.claims = [replace(result, witnessed={}) for result in report.claims]
    text = widths_profile(report).decode()
    assert "no input was tried" in text and "known to need" not in text and "the least" not in text


def test_a_stage_with_no_proved_width_keeps_a_rule():
    report = prover.widths(dense("d"))
    count = len(parse_profile(widths_profile(report).decode(), "w").rule)
    for proved in None, (0, 1 << 300):
        report.claims = [replace(result, proved=proved) for result in report.claims]
        assert len(parse_profile(widths_profile(report).decode(), "w").rule) == count
