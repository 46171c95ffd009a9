"""`prove compare` as a user meets it, and what its bundles are tied to."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import prover
from tests.support.documents import command
from tests.support.tflite_layers import Layer

TWO = "--runtime", "micro", "--runtime", "litert"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dense.tflite").write_bytes(Layer("FULLY_CONNECTED", (1, 12), outputs=4, factor=0.013).write())
    for name, bias, length in ("a", 0, 40), ("b", 3, 40), ("short", 0, 2):
        net = prover.Builder()
        x = net.input([length], 0, 255, name="x")
        prover.save(
            net.build(net.dense(x, [[3] * length, [-2] * length], [bias, 0], shift=2, name="<b>")), f"{name}.whg"
        )


def test_one_model_is_held_against_each_other_runtime(capsys):
    ran = command(capsys, "compare", "dense.tflite", "--json")
    verdicts = {tuple(pair["sides"]): pair["verdict"] for pair in ran.report["pairs"]}
    assert (ran.code, verdicts["micro", "litert"], verdicts["micro", "cmsis-nn"]) == (1, "refuted", "proved")
    assert ran.report["layers"][0] | {"name": ""} == {
        "node": 0, "name": "", "op": "FULLY_CONNECTED", "local": 1, "proved": 1, "reached": 1, "is_trivial": False
    }  # fmt: skip
    last = command(capsys, "compare", "dense.tflite").out.splitlines()[-1]
    assert last.startswith("micro: proved equal to cmsis-nn")


def test_the_tolerance_is_decided_by_the_bound(capsys):
    assert command(capsys, "compare", "a.whg", "b.whg").code == 1
    assert command(capsys, "compare", "a.whg", "b.whg", "--tolerance", 1).says("proved: the outputs are within 1 step")


def test_the_share_of_the_users_inputs(capsys):
    inputs = np.random.default_rng(0).integers(0, 256, (30, 40))
    np.savez("mine.npz", x=inputs)
    differ = sum(3 * total >> 2 != (3 * total + 3) >> 2 for total in inputs.sum(1).tolist())
    report = command(capsys, "compare", "a.whg", "b.whg", "--data", "mine.npz", "--json").report
    assert report["on_data"] == {"inputs": 30, "differ": differ, "top_class": 0}


def test_the_page_and_junit(capsys):
    assert command(capsys, "compare", "a.whg", "b.whg", "--html", "page.html", "--junit", "junit.xml").code == 1
    page = Path("page.html").read_text()
    assert "Steps apart, by layer" in page
    assert "<b>" not in page
    assert ElementTree.parse("junit.xml").getroot().get("failures") == "1"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.whg"], "give a second file"),
        (["a.whg", "short.whg"], "cannot be compared"),
        (["a.whg", "b.whg", "--at", "nowhere"], "no tensor or operator 'nowhere'"),
        (["a.whg", "b.whg", "--runtime", "micro"], "micro does not run either file"),
        (["dense.tflite", "--runtime", "micro", "--runtime", "onnxruntime"], "onnxruntime does not run"),
        (["a.whg", "b.whg", "--html", "b.whg"], "b.whg"),
    ],
)
def test_bad_input(capsys, arguments, words):
    assert command(capsys, "compare", *arguments).refuses(words)


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        (["--model", "a.whg", "--other", "b.whg", "--tolerance", 1], "proved"),
        (["--model", "a.whg", "--other", "b.whg"], "rejected"),
        (["--model", "a.whg", "--other", "a.whg", "--tolerance", 1], "rejected"),
        (["--model", "a.whg"], "rejected"),
        (["--bits", 32], "rejected"),
    ],
)
def test_a_bundle_answers_only_its_own_files_and_tolerance(capsys, arguments, verdict):
    assert command(capsys, "compare", "a.whg", "b.whg", "--tolerance", 1, "--proof", "proof").code == 0
    assert command(capsys, "check", "proof", *arguments, "--json").report["verdict"] == verdict


def test_a_bundle_answers_only_its_own_runtimes(capsys):
    command(capsys, "compare", "dense.tflite", "--runtime", "micro", "--runtime", "cmsis-nn", "--proof", "proof")
    assert command(capsys, "check", "proof", "--model", "dense.tflite").code == 0
    assert command(capsys, "check", "proof", "--model", "dense.tflite", *TWO, "--json").report["verdict"] == "rejected"


def test_a_bundle_has_a_part_for_each_pair(capsys):
    assert command(capsys, "compare", "dense.tflite", "--tolerance", 1, "--proof", "proof").code == 0
    assert command(capsys, "check", "proof", "--model", "dense.tflite", "--tolerance", 1, *TWO).code == 0


def test_a_proof_of_safety_is_no_comparison(capsys):
    assert command(capsys, "a.whg", "--proof", "proof").code == 0
    assert command(capsys, "check", "proof", "--tolerance", 0, "--json").report["verdict"] == "rejected"
