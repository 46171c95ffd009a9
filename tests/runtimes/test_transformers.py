"""Pairs that lie deep behind floats are refuted from a real run. DISTILGPT2=1 tries the published weights too."""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import prover
from prover.decide import real_runs
from prover.verdicts.observed import OBSERVED
from tests.support.bundles import whg_check
from tests.support.documents import command
from tests.support.onnx_models import runtime
from tests.support.onnx_transformers import quantised_gpt2, random_weights


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return quantised_gpt2(tmp_path_factory.mktemp("gpt2"), random_weights(layers=1), heads=2)


def assert_pairs_overflow(path, report):
    """From the bytes that onnxruntime gives each layer when they are outputs."""
    model, failures = onnx.load(path), [result for result in report.claims if result.counterexample]
    nodes = {node.name: node for node in model.graph.node}
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    operands = [nodes[result.name].input[0] for result in failures]
    real = runtime(model, operands, {"session.x64quantprecision": "0"})(failures[0].counterexample.inputs)
    for result, operand in zip(failures, operands, strict=True):
        row, column, pair = result.counterexample.index
        weights, taps = onnx.numpy_helper.to_array(constants[nodes[result.name].input[1]]), [2 * pair, 2 * pair + 1]
        value = real[operand][row, taps].astype(int) @ weights[taps, column]
        assert abs(result.counterexample.value) >= 1 << 15 and abs(value - result.counterexample.value) < 1000


@pytest.mark.slow
def test_a_real_run_refutes_a_pair_and_the_report_says_so(small, capsys, tmp_path):
    report = prover.prove(small, runtime="x86-avx2", timeout=30)
    assert command(capsys, small, "--runtime", "x86-avx2", "--proof", tmp_path / "bundle", "--out", tmp_path).code == 1
    assert report.verdict == "refuted" and OBSERVED in report.assumptions
    assert {(r.site, r.method) for r in report.claims if r.counterexample} == {("matmul.pair", "a real run")}
    assert_pairs_overflow(small, report)
    code, said = whg_check(capsys, tmp_path / "bundle")
    assert code == 1 and "not checked in full" in said and OBSERVED.text in said and ": refuted: " in said
    checked = command(capsys, "check", tmp_path / "bundle", "--model", small, "--json")
    assert checked.report["verdict"] == "refuted" and OBSERVED.text in checked.out


def test_without_onnxruntime_the_operator_in_the_way_is_named(small, monkeypatch):
    monkeypatch.setattr(real_runs, "_native_runtime", lambda: "")
    report = prover.prove(small, runtime="x86-avx2", timeout=10)
    reasons = [result.reason for result in report.claims if result.site == "matmul.pair"]
    assert report.verdict == "unknown" and len(reasons) == 4
    assert all("stands in the way" in reason and "onnxruntime installed" in reason for reason in reasons)


def test_seven_bit_weights_are_proved_on_every_runtime(tmp_path):
    report = prover.prove(quantised_gpt2(tmp_path, random_weights(layers=1), heads=2, reduce_range=True))
    assert [row.verdict for row in report.runtimes] == ["proved"] * 3


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("DISTILGPT2"), reason="it downloads 350 MB")
def test_an_ordinary_sentence_saturates_distilgpt2(tmp_path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights, words = (hf_hub_download("distilbert/distilgpt2", name) for name in ("model.safetensors", "vocab.json"))
    weights = {name.removeprefix("transformer."): array for name, array in load_file(weights).items()}
    path, numbers = quantised_gpt2(tmp_path, weights, heads=12), json.loads(Path(words).read_text())
    sentence = re.findall("Ġ?[^Ġ]+", "The quick brown fox jumps over the lazy dog".replace(" ", "Ġ"))
    np.savez(tmp_path / "sentence.npz", input_ids=[[numbers[word] for word in sentence]])
    report = prover.prove(path, runtime="x86-avx2", data=tmp_path / "sentence.npz", timeout=300)
    assert report.verdict == "refuted" and OBSERVED in report.assumptions
    assert_pairs_overflow(path, report)
