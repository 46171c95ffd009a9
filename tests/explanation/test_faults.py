"""Explanations of the published faults, against their index and the real runtimes."""

import json
import platform

import numpy as np
import onnx
import onnxruntime
import pytest

import prover
from prover.analysis.arithmetics import exact_run, target_run
from prover.claims.request import claims_request
from prover.cli import execute
from prover.graph.inputs import bind_inputs
from tests.support import onnx_models
from tests.support.onnx_cpus import run_on
from tests.support.tflite_runtimes import run_micro

CAUSES = {
    "bias_overflow.tflite": "bias",
    "cmsis16_overflow.tflite": "products",
    "dead_channel_qdq_overflow.onnx": "bias",
    "dead_channel_qoperator_overflow.onnx": "bias",
    "dense16_overflow.tflite": "products",
    "float32_overflow.onnx": "products",
    "left_shift_overflow.tflite": "scaling",
    "mean16_overflow.tflite": "products",
    "needle_overflow.onnx": "bias",
    "neon_overflow.onnx": "products",
    "pair_overflow.onnx": "products",
    "softmax_overflow.tflite": "products",
}


def fault(shared, name):
    folder = shared / "data/faults"
    entry = next(entry for entry in json.loads((folder / "index.json").read_text()) if entry["file"] == name)
    return entry, folder / name, folder / entry["witness"], ["--profile", entry["profile"]] if entry["profile"] else []


@pytest.mark.parametrize("name", CAUSES)
@pytest.mark.slow
def test_the_cause_and_both_outputs_are_the_published_ones(shared, explain, name):
    entry, model, witness, options = fault(shared, name)
    code, report = explain(model, witness, *options, "--timeout", 0)
    told = report["explanation"]
    assert (code, report["report"], report["verdict"], told["cause"]["kind"]) == (
        1,
        "prover/1",
        "refuted",
        CAUSES[name],
    )
    assert told["remedies"] == [], "with no time, nothing is proved, so nothing may be offered"
    assert told["steps"][-1]["value"] == told["value"]
    if isinstance(entry.get("runtime_last_output"), str):  # the runtime aborts
        assert (told["effect"]["moves"], told["effect"]["outputs"]) == (None, [])
        return
    assert told["effect"]["moves"] is True
    if "ideal_last_output" in entry:
        (output,) = told["effect"]["outputs"]
        assert float(output["exact"]) == pytest.approx(entry["ideal_last_output"], abs=1e-3)
        assert float(output["target"]) == pytest.approx(entry["runtime_last_output"], abs=1e-3)


@pytest.mark.parametrize("name", ["bias_overflow.tflite", "dead_channel_qdq_overflow.onnx", "pair_overflow.onnx"])
def test_prove_agrees_with_the_input_range_offered(shared, explain, name, tmp_path):
    _, model, witness, options = fault(shared, name)
    told = explain(model, witness, *options)[1]["explanation"]
    (remedy,) = (remedy for remedy in told["remedies"] if remedy["kind"] == "input_range")
    assert remedy["tight"]
    assert execute([str(model), *options, *remedy["options"], "--out", str(tmp_path)]) == 0


def test_the_shrunk_input_still_wraps_in_onnxruntime_and_the_bias_offered_stops_that(shared, explain):
    _, path, witness, _ = fault(shared, "dead_channel_qoperator_overflow.onnx")
    told, model = explain(path, witness)[1]["explanation"], onnx.load(path)
    shrunk = dict(np.load(told["shrunk"]["input"]))
    assert np.count_nonzero(shrunk["x"]) == told["shrunk"]["count"] < told["shrunk"]["before"]
    assert onnx_models.runtime(model)(shrunk)["y"].ravel()[-1] < 0

    (remedy,) = (remedy for remedy in told["remedies"] if remedy["kind"] == "bias")
    conv = next(node for node in model.graph.node if node.op_type == "QLinearConv")
    stored = next(tensor for tensor in model.graph.initializer if tensor.name == conv.input[-1])
    bias = onnx.numpy_helper.to_array(stored).copy()
    bias[remedy["channels"]] = list(map(int, remedy["values"]))
    stored.CopyFrom(onnx.numpy_helper.from_array(bias, stored.name))
    assert onnx_models.runtime(model)(dict(np.load(witness)))["y"].ravel()[-1] == pytest.approx(1, abs=0.01)
    assert prover.prove(onnx_models.read(model)).verdict == "proved"


def test_the_targets_output_is_tflite_micros(shared, explain):
    _, model, witness, _ = fault(shared, "dense16_overflow.tflite")
    (output,) = explain(model, witness, "--timeout", 0)[1]["explanation"]["effect"]["outputs"]
    real = run_micro(model.read_bytes(), dict(np.load(witness)))[output["name"]]
    assert int(output["target"]) == real[tuple(output["index"])]


def test_an_input_that_breaks_nothing_is_no_proof(shared, explain):
    folder = shared / "data/faults"
    code, said = explain(folder / "bias_safe.tflite", folder / "bias_witness.npz", text=True)
    assert code == 3
    assert "no claim fails on this input" in said and "no proof" in said
    report = explain(folder / "bias_safe.tflite", folder / "bias_witness.npz")[1]
    assert {claim["verdict"] for claim in report["claims"]} == {report["verdict"]} == {"unknown"}
    assert report["explanation"]["fails"] is False


def test_a_failure_that_was_not_asked_about_is_a_note(shared, explain):
    _, model, witness, _ = fault(shared, "bias_overflow.tflite")
    code, said = explain(model, witness, "--bits", 40, text=True)
    assert code == 3
    assert "the format's own claim on conv.acc of node 0 fails on this input" in said


@pytest.mark.slow
def test_shufflenet_fits_one_screen(shared, explain, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(shared / "data/models")
    dark = {"input": np.full((1, 3, 224, 224), -3, np.float32)}
    code, said = explain("onnxzoo_shufflenet_v2_int8.onnx", dark, "--timeout", 600, text=True)
    *lines, command = said.splitlines()  # which stays in one piece, to be copied
    screen = [line for line in lines if not line.endswith(".npz")]  # a path is as long as it is
    assert code == 1
    assert command == "prove fix onnxzoo_shufflenet_v2_int8.onnx -o onnxzoo_shufflenet_v2_int8-fixed.onnx"
    assert len(screen) < 22 and max(map(len, screen)) <= 80
    assert "cause    the bias" in said and "does NOT move" in said
    assert "proved: move the bias of channels 88, 115" in said


@pytest.mark.slow
def test_the_clamped_pairs_give_what_onnxruntime_gives_without_vnni():
    net, one = onnx_models.Net(), np.float32(1)
    x, weights = net.input("uint8", [1, 6, 7, 7]), net.values("int8", (8, 6, 3, 3))
    scalings = (one, np.uint8(200)), (one, np.int8(0)), (np.float32(1000), np.uint8(128))
    net("QLinearConv", x, *scalings[0], weights, *scalings[1], *scalings[2], pads=[1] * 4)
    model, arrays = net.model(), {"x": net.values("uint8", (1, 6, 7, 7))}
    graph, request = onnx_models.read(model, runtime="x86-avx2"), claims_request(["x86-avx2"], None, None)
    program, inputs = request.lower(graph), bind_inputs(graph, arrays)
    output = program.tensors[graph.outputs[0]]
    (real,) = run_on("x86-avx2", [(model, [arrays])])[0][0].values()
    (exact,) = onnx_models.runtime(model)(arrays).values()
    assert not np.array_equal(real, exact)
    assert np.array_equal(target_run(program, inputs, request.demands(program).claims).value(output)[0], real)
    assert np.array_equal(exact_run(program, inputs).value(output)[0], exact)


def test_a_float_that_does_not_fit_becomes_the_least_int32(explain, shared):
    model, inputs = (shared / f"data/mishaps/large_product.{suffix}" for suffix in ("onnx", "npz"))
    _, said = explain(model, inputs, "--timeout", 2, "-v", text=True)
    (real,) = onnxruntime.InferenceSession(model).run(None, dict(np.load(inputs)))
    said = " ".join(said.split())
    assert "it becomes -2147483648" in said and "node 2[0,0]: exact 127, target -128" in said
    if platform.machine() == "x86_64":
        assert f"exact 0.0622559, target {real[0, 0]:.6g} " in said
