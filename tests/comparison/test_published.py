"""The shared pairs and MLPerf Tiny. The real runtimes confirm each input that is said to differ."""

import json

import numpy as np
import pytest

import prover
from prover.replay.real import run_real
from tests.support.bundles import whg_check
from tests.support.documents import command

MLPERF = ["kws", "anomaly", *(pytest.param(name, marks=pytest.mark.slow) for name in ("resnet8", "vww"))]


def real_output(model, runtime, arrays):
    (outputs,) = run_real(model.read_bytes(), runtime, [arrays])
    (output,) = outputs.values()
    return output.astype(int)


@pytest.mark.parametrize("number", range(6))
@pytest.mark.slow
def test_a_shared_pair(shared, tmp_path, capsys, number):
    folder = shared / "data/pairs"
    case = json.loads((folder / "index.json").read_text())[number]
    files, bundle = [folder / case["a"], folder / case["b"]], tmp_path / "proof"
    runtimes = [word for name in case["runtimes"] for word in ("--runtime", name)]
    report = command(capsys, "compare", *files, *runtimes, "--proof", bundle, "--out", tmp_path, "--json").report

    assert report["verdict"] == case["verdict"]
    code = {"proved": 0, "refuted": 1}[case["verdict"]]
    assert whg_check(capsys, bundle)[0] == code
    assert command(capsys, "check", bundle, "--model", files[0], "--other", files[1]).code == code
    if code:
        arrays = dict(np.load(report["counterexample"]))
        a, b = (real_output(*side, arrays) for side in zip(files, (case["runtimes"] * 2)[:2], strict=True))
        assert np.abs(a - b).max() == report["steps"]["reached"] > 0


def test_the_one_sum_that_differs_is_named(shared):
    report = prover.compare(shared / "data/pairs/dnn.tflite", shared / "data/pairs/dnn_scale.tflite")
    assert (report.first.node, report.first.why) == (2, "the scales differ; sum 44871 gives 106 and 107")


@pytest.mark.parametrize("name", MLPERF)
def test_micro_equals_cmsis_nn(shared, name):
    model = shared / f"data/models/mlperf_{name}.tflite"
    assert prover.compare(model, runtime=["micro", "cmsis-nn"]).verdict == "proved"


@pytest.mark.parametrize("name", MLPERF)
@pytest.mark.slow
def test_micro_differs_from_default_litert(shared, name):
    model, runtimes = shared / f"data/models/mlperf_{name}.tflite", ["micro", "litert-default"]
    report = prover.compare(model, runtime=runtimes)
    a, b = (real_output(model, runtime, report.counterexample.arrays) for runtime in runtimes)
    assert np.abs(a - b).max() == report.worst.reached > 0
    assert report.first.node == 0
    if report.top_class:
        classes = tuple(real_output(model, runtime, report.top_class.arrays).argmax() for runtime in runtimes)
        assert classes == report.worst.classes
    assert report.top_class or name in ("anomaly", "vww")


@pytest.mark.parametrize("name", [each for each in MLPERF if each != "anomaly"])
def test_the_logits_of_micro_and_litert_are_within_a_step(shared, name):
    model = shared / f"data/models/mlperf_{name}.tflite"
    assert prover.compare(model, runtime=["micro", "litert"], at="softmax", tolerance=1).verdict == "proved"


@pytest.mark.parametrize("name", ["kws", "resnet8"])
@pytest.mark.slow
def test_a_rare_step_in_a_score_is_found_behind_the_softmax(shared, name):
    model, runtimes = shared / f"data/models/mlperf_{name}.tflite", ["micro", "litert"]
    report = prover.compare(model, runtime=runtimes)
    a, b = (real_output(model, runtime, report.counterexample.arrays) for runtime in runtimes)
    assert np.abs(a - b).max() == report.worst.reached > 0
