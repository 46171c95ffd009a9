"""Models as users have them: in folders, as C arrays, and as pointers that were never fetched."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import prover
from tests.support.documents import EXAMPLES

SYNTH = EXAMPLES / "synth.whg"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 123456\n"


def as_c(path):
    return f"const unsigned char model[] = {{{', '.join(map(hex, Path(path).read_bytes()))}}};\n"


@pytest.fixture
def folder(prove):
    """Its first model needs 8 bits, and its second 16."""
    Path("models/deep/.cache").mkdir(parents=True)
    net = prover.Builder()
    prover.save(net.build(net.dense(net.input([1], 0, 9), [[9]])), "models/a.bin")
    Path("models/deep/model_data.cc").write_text(as_c(SYNTH))
    others = {"deep/model_data.h": "extern char model[];", "a.json": '{"blocks": 3}', "a.png": POINTER, "empty": ""}
    for name, text in others.items():
        Path("models", name).write_text(text)
    shutil.copy(SYNTH, "models/deep/.cache")
    Path("models/deep/up").symlink_to("..")
    return "models"


def test_a_folder_is_its_models_and_not_its_bundles(prove, folder):
    assert prove(folder, "--proof", "models/proofs").code == 0
    reports = [json.loads(line) for line in prove(folder, "--json").out.splitlines()]
    assert [report["model"] for report in reports] == ["models/a.bin", "models/deep/model_data.cc"]
    assert prove("certify", folder, "-o", "cert").code == 0 and prover.audit("cert", folder).verdict == "proved"


def test_a_command_for_one_model_takes_a_folder_of_one(prove, folder):
    Path("empty").mkdir()
    assert prove("empty").refuses("empty", "no model")
    assert prove("convert", folder, "-o", "g").refuses("2 models")
    assert prove("widths", folder, "-o", "w").refuses("one model")
    Path("models/a.bin").unlink()
    assert prove("convert", folder, "-o", "g").code == 0 and Path("g").read_bytes() == SYNTH.read_bytes()


def test_a_c_array_has_the_hash_of_its_bytes(prove):
    Path("synth.h").write_text(as_c(SYNTH))
    assert prove("audit", EXAMPLES / "synth.cert.json", "synth.h").code == 0
    assert prover.certify("synth.h") == prover.certify(SYNTH)
    assert prove(SYNTH, "--proof", "bundle").code == 0 and prove("check", "bundle", "--model", "synth.h").code == 0


@pytest.mark.parametrize(
    ("options", "code", "last"),
    [
        ((), 0, "proved: all 2 models"),
        (("--input-range", "0:1"), 0, "proved: all 2 models, under 2 assumptions"),
        (("--bits", 9), 1, "refuted: of 2 models, 1 refuted, 1 proved"),
        (("--timeout", 0), 3, "unknown: of 2 models, 2 unknown"),
        (("gone.tflite",), 2, "error: of 3 models, 1 with no verdict, 2 proved"),
        (("--html", "models/empty/page"), 2, "error: of 2 models, 2 proved; 1 error in the options or outputs"),
    ],
)
def test_several_models_end_with_a_table_and_the_verdict_of_the_exit_code(prove, folder, options, code, last):
    ran = prove(*options, folder)
    *_, first, second, line = ran.out.splitlines()
    assert (ran.code, line) == (code, last)
    assert [row.split()[0] for row in (first, second)] == ["models/a.bin", "models/deep/model_data.cc"]


def test_a_pointer_is_named_and_never_passed_over(prove, folder):
    Path("models/b.tflite").write_text(POINTER)
    assert prove(folder).refuses("models/b.tflite", "Git LFS pointer", "git lfs pull")


@pytest.mark.parametrize("count", [4, 400])
def test_external_data_that_is_a_pointer_is_named(prove, count):
    x, y = (helper.make_tensor_value_info(name, TensorProto.INT32, [count]) for name in "xy")
    weights = [numpy_helper.from_array(np.ones(count, np.int32), "w")]
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], weights)
    onnx.save(helper.make_model(graph), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    Path("m.data").write_text(POINTER)
    assert prove("m.onnx").refuses("'m.data' is a Git LFS pointer")
