"""The runtime cmsis-nn against recorded outputs, and on each side of each of its rules.

What is expected is what TFLite Micro 90b983c2 did with CMSIS-NN 99f736a6, built in plain C, with DSP and with MVE,
and run under qemu. A layer with no broken claim gave `prove run`'s result in all three, and each other one failed in
at least one. The exceptions are the rules for reading or writing past a buffer, which come from the source.
"""

import json

import numpy as np
import pytest

import prover
from prover.graph.likeness import are_alike
from prover.graph.run import run_graph
from prover_encodings.operators.faults import KernelFault
from tests.conftest import SHARED
from tests.support.documents import EXAMPLES, command
from tests.support.tflite_files import write
from tests.support.tflite_layers import Layer
from tests.support.tflite_recurrent import Draw, lstm, svdf
from tests.support.tflite_runtimes import read

CONV, DEPTHWISE, TRANSPOSED, DENSE = "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"
WIDE, INT4 = {"dtype": "int16"}, {"weights": "int4"}

CASES = [
    # Sums
    (Layer(DENSE, (1, 512), fill=-128, **WIDE), "dense.first512.partial"),
    (Layer(DENSE, (1, 611), 1, fill=[-128] * 511 + [0] + [-128] * 99, **WIDE), ""),
    (Layer(DENSE, (1, 600), fill=127, bias=None, **WIDE), ""),
    (Layer(DENSE, (1, 1), fill=0, offset=1 << 30, factor=1, **WIDE), "rq.scaled"),
    (Layer(DENSE, (1, 1), fill=0, offset=(1 << 30) - 1, factor=1, **WIDE), ""),
    (Layer(CONV, (1, 1, 1, 600), fill=127, **WIDE), "conv.last_pixel"),
    (Layer(CONV, (1, 1, 2, 600), fill=127, **WIDE), ""),
    (Layer(CONV, (1, 1, 2, 600), fill=127, bias=None, **WIDE), "conv.partial conv.acc"),
    (Layer(DEPTHWISE, (1, 30, 30, 2), 1, (30, 30), fill=127, **WIDE), ""),
    (Layer(TRANSPOSED, (1, 2, 2, 600), 1, fill=127, **WIDE), ""),
    (Layer("BATCH_MATMUL", (2, 600), other=(600, 2), weights="int16", variable=1, **WIDE), ""),
    (Layer("SOFTMAX", (1, 1, 1, 1, 2, 3)), ""),
    (Layer("SOFTMAX", (1, 1, 1, 1, 1, 2, 3)), "kernel.axes"),
    (Layer("SOFTMAX", (1, 511)), ""),
    (Layer("SOFTMAX", (1, 512)), "softmax.shift"),
    (Layer("SOFTMAX", (1, 8), **WIDE), ""),
    (Layer("SOFTMAX", (3, 1), **WIDE), "softmax.y"),
    # Biases, groups and types
    (Layer(CONV, (1, 2, 2, 3), bias="int32", **WIDE), ""),
    (Layer(CONV, (1, 2, 2, 4), groups=2), ""),
    (Layer(CONV, (1, 2, 2, 4), groups=2, bias=None), "kernel.bias"),
    (Layer(CONV, (1, 2, 2, 4), groups=2, **WIDE), "kernel.groups"),
    (Layer(CONV, (1, 2, 2, 4), groups=2, **INT4), "kernel.groups"),
    (Layer(DEPTHWISE, (1, 2, 2, 124), 1, bias=None), ""),
    (Layer(DEPTHWISE, (1, 2, 2, 125), 1, bias=None), "kernel.bias"),
    (Layer(DEPTHWISE, (1, 3, 3, 4), 2, (2, 2), **INT4), ""),
    (Layer(DEPTHWISE, (1, 3, 3, 3), 2, (2, 2), **INT4), "kernel.nibbles"),
    (Layer(CONV, (1, 2, 3, 601), 3, **WIDE), "kernel.odd_channel"),
    (Layer(CONV, (1, 2, 3, 601), 4, **WIDE), ""),
    (Layer(DENSE, (1, 8), per_channel=True), ""),
    (Layer(DENSE, (1, 8), per_channel=True, **WIDE), "kernel.scales"),
    (Layer(DENSE, (1, 1, 1, 1, 8)), "kernel.axes"),
    (Layer(TRANSPOSED, (1, 2, 2, 2), activation=1), "meaning.steps"),
    (Layer(DENSE, (1, 2, 8)), "kernel.scratch"),
    (Layer(DENSE, (1, 2, 7)), ""),
    (Layer(DENSE, (1, 2, 8), per_channel=True), ""),
    # One row, with MVE
    (Layer(CONV, (1, 1, 9, 4), 2, (1, 5), (1, 2)), ""),
    (Layer(CONV, (1, 1, 8, 4), 2, (1, 5), (1, 2)), "kernel.row_end"),
    (Layer(CONV, (1, 1, 8, 3), 2, (1, 5), (1, 2)), ""),
    (Layer(CONV, (1, 1, 12, 8), 2, (1, 3), (1, 2), same=True), ""),
    (Layer(CONV, (1, 1, 12, 8), 2, (1, 5), (1, 2), same=True), "kernel.row_end"),
    (Layer(CONV, (1, 1, 12, 8), 2, (1, 5), (1, 2), same=True, **INT4), ""),
    (Layer(CONV, (1, 1, 3, 4), 2, (1, 9), same=True), ""),
    (Layer(CONV, (1, 1, 3, 4), 2, (1, 9), same=True, **INT4), "kernel.row_end"),
    (Layer(DEPTHWISE, (1, 1, 10, 1), 9, (1, 5), (1, 4)), "kernel.row_end"),
    # The ring of a transposed convolution
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (3, 3), (2, 2), same=True), ""),
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (3, 3), (2, 2), other=(1, 1)), ""),
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (3, 3), (2, 2)), "kernel.ring"),
    (Layer(TRANSPOSED, (1, 3, 3, 17), 2, (3, 3), (2, 2)), ""),
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (2, 2), (2, 2), same=True, other=(1, 0)), "kernel.ring"),
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (1, 1), (1, 2), same=True), "kernel.ring"),
    # Long axes
    (Layer(CONV, (1, 1, 32772, 1), 1, stride=(1, 32768)), ""),
    (Layer(CONV, (1, 1, 65535, 1), 1, (1, 3)), ""),
    (Layer(CONV, (1, 1, 65536, 1), 1, (1, 3)), "kernel.size"),
    (Layer(CONV, (1, 1, 65536, 1), 1), ""),
    (Layer(CONV, (1, 1, 65536, 1), 1, dilation=(1, 2)), "kernel.size"),
    (Layer(TRANSPOSED, (1, 1, 32768, 17), 1, (1, 2), (1, 2), same=True), "kernel.size"),
    (Layer(DEPTHWISE, (1, 1, 32768, 2), 1), ""),
    (Layer(DEPTHWISE, (1, 1, 32769, 2), 1), "conv.position"),
    (Layer(DEPTHWISE, (1, 3, 32800, 1), 1, (3, 3)), ""),
    (Layer(DEPTHWISE, (1, 1, 32800, 2), 4, (1, 2)), ""),
    (Layer(DEPTHWISE, (1, 1, 32800, 2), 4, (1, 2), **INT4), "kernel.position"),
    # Layers with no sum
    (Layer("TRANSPOSE", (8, 9362), other=(1, 0)), ""),
    (Layer("TRANSPOSE", (8, 9363), other=(1, 0)), "kernel.size"),
    (Layer("TRANSPOSE", (5, 3), other=(0, 1)), "kernel.order"),
    (Layer("TRANSPOSE", (2,) * 5, other=(1, 0, 2, 3, 4)), "kernel.axes"),
    (Layer("MAXIMUM", (3, 4, 1), other=(3, 4, 2)), ""),
    (Layer("MAXIMUM", (1, 1, 1, 2), other=(2,), **WIDE), ""),
    (Layer("MAXIMUM", (1, 1, 1, 1, 2), other=(2,), **WIDE), "kernel.axes"),
    (Layer("MINIMUM", (3, 1, 1), other=(3, 4, 2)), "kernel.broadcast"),
]


def broken_sites(report):
    return {result.site for result in report.claims if result.verdict == "refuted"}


@pytest.mark.parametrize(("layer", "broken"), CASES, ids=[f"{n}-{case[0].op}" for n, case in enumerate(CASES)])
def test_a_layer_breaks_just_these_claims(layer, broken):
    report = prover.prove(read(layer.write(), "cmsis-nn"))
    assert report.verdict == ("refuted" if broken else "proved")
    assert {result.site for result in report.claims if result.verdict != "proved"} == set(broken.split())


@pytest.mark.parametrize(
    "layer",
    [
        Layer(CONV, (1, 2, 2, 20000), 1, (2, 2)),
        Layer(CONV, (1, 1, 8, 1), 2, (1, 5), (1, 4), same=True, **INT4),
        Layer(DEPTHWISE, (2, 4, 4, 3), 1, (3, 3), same=True, **INT4),
    ],
)
def test_a_layer_that_goes_wrong_for_some_sizes_is_unknown(layer):
    report = prover.prove(read(layer.write(), "cmsis-nn"))
    assert report.verdict == "unknown" and "CMSIS-NN" in report.reason


def test_the_profile_does_not_speak_for_another_runtime():
    report = prover.prove(read(Layer(DENSE, (1, 1)).write(), "litert"), profiles="cmsis-nn")
    assert report.verdict == "unknown" and "--runtime cmsis-nn" in report.reason


def test_the_profile_does_not_speak_for_another_format():
    report = prover.prove(EXAMPLES / "synth.whg", profiles="cmsis-nn")
    assert report.verdict == "unknown"
    assert "CMSIS-NN does not run models of this format" in {finding.message for finding in report.findings}


@pytest.mark.parametrize("layer", [Layer(CONV, (1, 2, 2, 4), **WIDE, **INT4), Layer(TRANSPOSED, (1, 2, 2, 4), **INT4)])
def test_weights_that_it_has_no_kernel_for(layer):
    report = prover.prove(read(layer.write(), "cmsis-nn"))
    assert report.verdict == "refuted" and broken_sites(report) == {"kernel.missing"}


def test_the_int16_dense_kernel_reads_any_bias_as_int64():
    """What else breaks depends on the bytes that follow the bias."""
    layer = Layer(DENSE, (1, 8), bias="int32", **WIDE)
    assert "kernel.bias_type" in broken_sites(prover.prove(read(layer.write(), "cmsis-nn")))


@pytest.mark.parametrize(("convolutions", "broken"), [(3, {"kernel.scratch"}), (4, set())])
def test_a_dense_layer_counts_the_scratch_buffers_before_it(convolutions, broken):
    earlier = [Layer(CONV, (1, 3, 3, 2), kernel=(2, 2))._conv_2d() for _ in range(convolutions)]
    pointwise = Layer(CONV, (1, 3, 3, 2))._conv_2d()
    data = write(*earlier, pointwise, Layer(DENSE, (1, 2, 8))._fully_connected())
    assert broken_sites(prover.prove(read(data, "cmsis-nn"))) == broken


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_lstm_is_refuted_for_forgetting_its_state(dtype):
    data = write(lstm(Draw(1), dtype, steps=2))
    graph = read(data, "cmsis-nn")
    report = prover.prove(graph)
    (failure,) = (result for result in report.claims if result.verdict != "proved")
    assert (failure.verdict, failure.site) == ("refuted", "kernel.state") and "forgets" in failure.claim.rule
    (x,), y = graph.inputs, graph.labels[graph.outputs[0]]
    twice = {graph.labels[x]: np.full((2, *graph.tensors[x].shape), 100, dtype)}
    (first, second), kept = run_graph(graph, twice)[y], run_graph(read(data), twice)[y]
    assert np.array_equal(first, second) and not np.array_equal(*kept)


def test_an_int8_svdf_wraps_what_tflite_micro_clamps():
    layer = svdf(Draw(3), "int8")
    layer.inputs[4].zero, layer.inputs[0].scale = 0, 1.0
    assert prover.prove(read(write(layer))).verdict == "proved"
    assert broken_sites(prover.prove(read(write(layer), "cmsis-nn"))) == {"feature.stored"}


@pytest.mark.parametrize("name", ["anomaly", "kws", "resnet8", "vww"])
def test_the_mlperf_models_are_as_on_tflite_micro(shared, name):
    data = (shared / f"data/models/mlperf_{name}.tflite").read_bytes()
    graph = read(data, "cmsis-nn")
    assert are_alike(graph, read(data)) and prover.prove(graph).verdict == "proved"


def listed(folder):
    path = SHARED / "data" / folder / "index.json"
    index = json.loads(path.read_text()) if path.is_file() else []
    return index["cases"] if isinstance(index, dict) else index


FAULTS = [
    pytest.param(f"{folder}/{case['file']}", case["witness"], marks=[pytest.mark.slow] * ("softmax" in case["file"]))
    for folder in ("faults", "edges")
    for case in listed(folder)
    if "cmsis-nn" in (case.get("profile"), *case.get("args", ())) and case["verdict"] != "proved"
]


@pytest.mark.parametrize(("name", "witness"), FAULTS)
@pytest.mark.long
def test_the_plain_command_finds_each_fault(shared, capsys, tmp_path, name, witness):
    ran = command(capsys, shared / "data" / name, "--json", "--out", tmp_path)
    verdicts = {each["name"]: each["verdict"] for each in ran.report["runtimes"]}
    assert (ran.code, verdicts["micro"], verdicts["cmsis-nn"]) == (1, "proved", "refuted")
    model = shared / "data" / name
    assert command(capsys, "explain", model, model.with_name(witness), "--runtime", "cmsis-nn").code == 1


RECORDED = listed("recorded")
UNDEFINED = ("logistic_coarse_overflow", "logistic_fine_overflow", "multiplier16_overflow", "multiplier8_overflow")
"""Each shifts by a count that C leaves undefined, so what was recorded is only what x86 made of it."""

WIDER_INPUTS = {"quantize_mask_overflow": "-1000000000:0", "quantize_range_overflow": "0:1000000"}


@pytest.mark.parametrize("case", [case for case in RECORDED if case["cmsis-nn"] == "ran"], ids=lambda c: c["data"])
@pytest.mark.slow
def test_a_run_gives_what_was_recorded(shared, capsys, tmp_path, case):
    model, recorded = shared / "data" / case["model"], np.load(shared / "data/recorded" / case["data"])
    graph = read(model.read_bytes(), "cmsis-nn")
    if model.stem in UNDEFINED:
        assert [node.operator.site for node in graph.nodes if isinstance(node.operator, KernelFault)] == [
            "kernel.exponent"
        ]
        return
    options = [f"--input-range={WIDER_INPUTS[model.stem]}"] if case["witness"] and model.stem in WIDER_INPUTS else []
    inputs = {graph.labels[x]: recorded[f"in_{n}"] for n, x in enumerate(graph.inputs) if graph.tensors[x].data is None}
    for calls in [slice(None)] if graph.states else range(len(recorded["in_0"])):
        np.savez(tmp_path / "in.npz", **{name: values[calls] for name, values in inputs.items()})
        command(capsys, "run", model, tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--runtime=cmsis-nn", *options)
        ours = np.load(tmp_path / "out.npz")
        for place, y in enumerate(graph.outputs):
            np.testing.assert_array_equal(ours[graph.labels[y]], recorded[f"cmsis-nn_{place}"][calls], strict=True)
        (tmp_path / "out.npz").unlink()


@pytest.mark.parametrize("case", [case for case in RECORDED if case["cmsis-nn"] != "ran"], ids=lambda c: c["data"])
def test_what_was_refused_or_crashed_is_refuted(shared, case):
    report = prover.prove(shared / "data" / case["model"], runtime="cmsis-nn")
    assert report.verdict == "refuted"
    fails_at_load = case["cmsis-nn"] == "refused" or "at load" in case["message"]["cmsis-nn"]
    assert fails_at_load == any(site.startswith("kernel.") for site in broken_sites(report))
    assert case["cmsis-nn"] == "refused" or "kernel.missing" not in broken_sites(report)
