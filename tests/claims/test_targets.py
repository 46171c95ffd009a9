"""The built-in profiles, against published cases and each rule's own edge."""

import json
import subprocess
import sys

import pytest

import prover
from tests.support.tflite_layers import Layer
from tests.support.tflite_runtimes import read as read_tflite


def broken(report):
    return {result.site for result in report.claims if result.verdict != "proved"}


def test_published_faults_get_their_verdicts(shared):
    folder = shared / "data/faults"
    cases = [case for case in json.loads((folder / "index.json").read_text()) if case["profile"]]
    found = {case["file"]: prover.prove(folder / case["file"], profiles=case["profile"]).verdict for case in cases}
    assert len(found) >= 8 and found == {case["file"]: case["verdict"] for case in cases}


@pytest.mark.parametrize("profile", ["arm-neon", "x86-avx2"])
def test_onnxruntime_says_nothing_of_other_formats(profile):
    report = prover.prove(read_tflite(Layer("FULLY_CONNECTED", (1, 8)).write()), profiles=profile)
    assert (report.verdict, report.reason) == ("unknown", "onnxruntime runs only ONNX models")


@pytest.mark.parametrize(("profile", "bits"), [("ethos-u55", 40), ("ethos-u85", 48), ("dsp48", 48)])
def test_wide_accumulators_end_at_their_width(profile, bits):
    for excess, verdict in (0, "proved"), (1, "refuted"):
        bias = (1 << bits - 1) - 32768 + excess
        dense = Layer("FULLY_CONNECTED", (1, 1), 1, dtype="int16", fill=1, offset=bias, factor=2**-22)
        report = prover.prove(read_tflite(dense.write()), profiles=profile)
        assert report.verdict == verdict
        assert any(result.get("unconfirmed") for result in report.to_dict()["claims"])


@pytest.mark.parametrize(
    ("profile", "most", "weight", "bias", "verdict"),
    [
        ("int32-strict", (1 << 30) - 1, 1, -5, "proved"),
        ("int32-strict", 1 << 30, 1, -5, "refuted"),
        ("fp32", 1 << 23, 1, -5, "proved"),
        ("fp32", 1 << 23, 1, 1, "refuted"),
        ("dsp48", (1 << 26) - 1, -(1 << 17), 0, "proved"),
        ("dsp48", 1 << 26, 1, 0, "refuted"),
        ("dsp48", 1, 1 << 17, 0, "refuted"),
        ("npu", 32767, -128, 0, "proved"),
        ("npu", 32768, 1, 0, "refuted"),
        ("npu", 1, 128, 0, "refuted"),
        ("acc32", 1 << 30, 1, -5, "refuted"),
        ("acc64", 1 << 30, 1, -5, "proved"),
        ("x86-avx2", 1, 1, 0, "unknown"),
    ],
)
def test_edges_of_a_sum_of_two_terms(profile, most, weight, bias, verdict):
    net = prover.Builder()
    graph = net.build(net.dense(net.input([2], 0, most), [[weight, weight]], bias))
    assert prover.prove(graph, profiles=profile).verdict == verdict


def test_fp32_covers_tensors_outside_sums():
    net = prover.Builder()
    graph = net.build(net.multiply(net.input([1], 0, 4097), net.input([1], 0, 4097)))
    assert broken(prover.prove(graph, profiles="fp32")) == {"out"}


def test_several_profiles_make_one_table_with_remedies(shared, tmp_path):
    command = [sys.executable, "-m", "prover", shared / "data/faults/pair_overflow.onnx"]
    command += ["--profile", "x86-avx2", "--profile", "arm-neon", "--profile", "fp32"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert done.returncode == 1
    (_, _, *targets), (_, *verdicts) = (next(row for row in rows if row[:1] == [word]) for word in ("node", "all"))
    assert dict(zip(targets, verdicts, strict=True)) == {"x86-avx2": "refuted", "arm-neon": "proved", "fp32": "proved"}
    assert "reduce_range" in done.stdout and "u8u8" in done.stdout
