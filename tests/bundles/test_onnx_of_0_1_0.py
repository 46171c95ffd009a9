"""What release 0.1.0 wrote for ONNX models, before it had today's nodes and before `x86-avx2` was a runtime."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.documents import command


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).with_name("stored") / "onnx.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize(("name", "verdict"), [("safe", "proved"), ("saturating", "refuted")])
@pytest.mark.parametrize("profile", [[], ["--profile", "x86-avx2"]])
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_bundle_keeps_its_verdict(stored, capsys, name, verdict, profile, is_tied):
    model = ["--model", stored / f"{name}.onnx"] * is_tied
    report = command(capsys, "check", stored / name, *model, *profile, "--json").report
    assert report["verdict"] == verdict
    assert report["runtime"] == ("x86-avx2" if profile and is_tied else "onnxruntime")


def test_a_certificate_is_held_against_the_nodes_that_it_meant(stored, capsys, tmp_path):
    def audited(change):
        certificate = json.loads((stored / "table.json").read_text())
        change(certificate["graphs"][0]["nodes"])
        (tmp_path / "changed.json").write_text(json.dumps(certificate))
        return command(capsys, "audit", tmp_path / "changed.json", stored / "table.onnx", "--out", tmp_path)

    def narrow(nodes):
        (product,) = (node for node in nodes if node["op"] == "matmul")
        product["intermediates"]["matmul.acc"] = {"lo": "-1", "hi": "0", "bits": "1"}

    def hide(nodes):
        (product,) = (node for node in nodes if node["op"] == "matmul")
        product["op"] = "foreign"

    whole = audited(lambda nodes: None)
    assert whole.code == 0 and "as release 0.1.0 did" in whole.out
    assert audited(narrow).code == audited(hide).code == 1
    assert audited(list.pop).code != 0
