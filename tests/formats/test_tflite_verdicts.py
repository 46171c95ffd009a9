"""Verdicts on TFLite models, with each counterexample confirmed by the real runtime."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import prover
from tests.conftest import ROOT
from tests.support.tflite_cases import CASES, Draw
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import RUNTIMES, assert_same_run, read, sample_inputs

FAULTS = {
    "bias": "conv.acc",
    "dense16": "dense.acc",
    "left_shift": "rq.shifted",
    "mean16": "sum.acc",
    "softmax": "softmax.shift",
}
both_runtimes = pytest.mark.parametrize("runtime", RUNTIMES)


def verdicts(report):
    return [(claim["node"], claim["site"], claim["verdict"]) for claim in report.to_dict()["claims"]]


def refuted(model, site, folder, **options):
    report = prover.prove(model, out=folder, **options)
    (claim,) = (claim for claim in report.to_dict()["claims"] if claim["site"] == site)
    assert (report.verdict, claim["verdict"]) == ("refuted", "refuted")
    return claim


def published(shared, name):
    entries = json.loads((shared / "data" / "faults" / "index.json").read_text())
    return shared / "data" / "faults" / name, next(entry for entry in entries if entry["file"] == name)


def converted(graph, folder):
    prover.save(graph, folder / "graph.whg")
    return prover.load(folder / "graph.whg")


@both_runtimes
@pytest.mark.parametrize("fault", FAULTS)
def test_the_safe_twin_of_a_fault_is_proved(shared, fault, runtime):
    path, entry = published(shared, f"{fault}_safe.tflite")
    assert prover.prove(path, runtime=runtime).verdict == entry["verdict"] == "proved"


@both_runtimes
@pytest.mark.parametrize("fault", ["bias", "dense16", "left_shift", "mean16"])
def test_a_counterexample_turns_the_runtimes_output_round(shared, tmp_path, fault, runtime):
    path, entry = published(shared, f"{fault}_overflow.tflite")
    claim = refuted(path, FAULTS[fault], tmp_path, runtime=runtime)
    (output,) = RUNTIMES[runtime](path.read_bytes(), dict(np.load(claim["counterexample"]))).values()
    assert claim["verdict"] == entry["verdict"]
    assert np.sign(output.flat[-1]) == -np.sign(int(claim["failure"]["value"]))


def assert_softmax_aborts(path, folder, runtime, read_for):
    found = refuted(path, FAULTS["softmax"], folder, runtime=read_for, timeout=600)["counterexample"]
    script = (
        "import resource, sys, numpy; from tests.support.tflite_runtimes import RUNTIMES;"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "RUNTIMES[sys.argv[1]](open(sys.argv[2], 'rb').read(), dict(numpy.load(sys.argv[3])))"
    )
    ended = subprocess.run([sys.executable, "-c", script, runtime, path, found], cwd=ROOT, capture_output=True)
    assert ended.returncode == -signal.SIGABRT


@both_runtimes
def test_the_softmaxs_counterexample_aborts_the_runtime(shared, tmp_path, runtime):
    assert_softmax_aborts(published(shared, "softmax_overflow.tflite")[0], tmp_path, runtime, runtime)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coral_mobilenet_v1_025_uint8", "coral_mobilenet_v2_int8"])
def test_an_image_aborts_the_softmax_of_a_published_classifier(shared, tmp_path, name):
    assert_softmax_aborts(shared / "data" / "models" / f"{name}.tflite", tmp_path, "litert", "litert")


def overflowing_layer(x):
    """Its sum passes int32 only if both inputs are nearly 127, and the output is then -64, not 64."""
    weights, bias = constant([[127, 127]], "int8", 1.0), constant([(1 << 31) - 32000], "int32", x.scale)
    return Op("FULLY_CONNECTED", [x, weights, bias], [T("int8", (1, 1), x.scale * 2**25)], "FullyConnected")


def test_a_counterexample_for_a_float_input_runs_on_the_runtime(tmp_path):
    x = T("int8", (1, 2), 0.01)
    data = write(Op("QUANTIZE", [T("float32", (1, 2))], [x]), overflowing_layer(x))
    arrays = dict(np.load(refuted(read(data), "dense.acc", tmp_path)["counterexample"]))
    assert arrays["t0"].dtype == np.float32
    assert RUNTIMES["micro"](data, arrays)["t4"].item() == -64


def test_a_layer_behind_a_float_operator_is_refuted_within_a_tolerance():
    real, x = T("float32", (1, 2)), T("int8", (1, 2), 0.005)
    data = write(Op("SIN", [T("float32", (1, 2))], [real]), Op("QUANTIZE", [real], [x]), overflowing_layer(x))
    report = prover.prove(read(data), timeout=5)
    assert (report.verdict, report.assumptions[-1].kind) == ("refuted", "tolerance")


def test_a_float_model_is_not_proved():
    x, y = T("float32", (1, 2)), T("float32", (1, 2))
    report = prover.prove(read(write(Op("SIN", [T("float32", (1, 2))], [x]), Op("RELU", [x], [y]))))
    assert (report.verdict, verdicts(report)) == ("unknown", [])


@pytest.mark.parametrize(
    ("site", "op"),
    [
        ("pool.t", Op("AVERAGE_POOL_2D", [T("int16", (1, 256, 256, 1), 1.0)], [T("int16", (1, 1, 1, 1), 1.0)], "Pool2D",
                      {"padding": 1, "filterHeight": 256, "filterWidth": 256, "strideH": 1, "strideW": 1})),
        ("rq.shifted", Op("MUL", [T("int16", (2,), 1.0), T("int16", (2,), 1.0)], [T("int16", (2,), 1.0)])),
        ("sigmoid.size", Op("TANH", [T("int16", (2,), 16 / 3)], [T("int16", (2,), 2**-15)])),
        ("above.shifted", Op("LEAKY_RELU", [T("int16", (2,), 1.0)], [T("int16", (2,), 2**-17)])),
    ],
)  # fmt: skip
def test_other_intermediates_overflow_as_on_the_runtime(tmp_path, site, op):
    data = write(op)
    assert_same_run(data, read(data), "micro", dict(np.load(refuted(read(data), site, tmp_path)["counterexample"])))


@pytest.mark.parametrize("name", CASES)
def test_each_operator_survives_conversion(tmp_path, name):
    generator, types = CASES[name]
    for dtype in types["litert"]:
        graph = read(write(*generator(Draw(name, dtype, "litert", 0))), "litert")
        arrays = next(sample_inputs(graph))
        np.testing.assert_equal(prover.run(converted(graph, tmp_path), arrays), prover.run(graph, arrays))


@pytest.mark.parametrize(
    "name",
    [
        "seanet_add0",
        "seanet_transpose_conv0",
        "arm_kws_dnn_s",
        "tflm_micro_speech",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("arm_ds_cnn_s_int16", "mlperf_resnet8")),
    ],
)
def test_a_model_is_proved_before_and_after_conversion(shared, tmp_path, name):
    graph = prover.load(shared / "data" / "models" / f"{name}.tflite")
    before, after = prover.prove(graph, runtime=graph.runtime), prover.prove(converted(graph, tmp_path))
    assert before.verdict == after.verdict == "proved"
    assert verdicts(before) == verdicts(after)
