"""Published and quantised models: runs and verdicts, each confirmed by onnxruntime."""

import json

import numpy as np
import onnx
import pytest

import prover
from prover.graph.run import run_graph
from tests.support.onnx_models import Net, assert_runs_alike, integer_tensors, make_resnet, runtime, samples, true_sums

SHUFFLENET = "data/models/onnxzoo_shufflenet_v2_int8.onnx"
FAULTS = ["dead_channel_qdq", "dead_channel_qoperator", "needle"]


def sums(report, verdict):
    claims = report.to_dict()["claims"]
    return {claim["name"]: claim for claim in claims if claim["site"].endswith(".acc") and claim["verdict"] == verdict}


def assert_overflows(model, claim):
    """From the tensor that onnxruntime itself feeds the layer."""
    with np.load(claim["counterexample"]) as inputs:
        found = true_sums(model, claim["name"], dict(inputs))
    assert found.min() < -(2**31) or found.max() >= 2**31


def converted(path, folder):
    prover.save(prover.load(path), folder / "converted.whg")
    return folder / "converted.whg"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_witness_wraps_as_it_does_in_the_runtime(shared, fault):
    with np.load(shared / f"data/faults/{fault}_witness.npz") as witness:
        assert_runs_alike(onnx.load(shared / f"data/faults/{fault}_overflow.onnx"), [dict(witness)])


@pytest.mark.parametrize("as_whg", [False, True])
@pytest.mark.parametrize("name", [*(f"{f}_{kind}" for f in FAULTS for kind in ("overflow", "safe")), "correlated_safe"])
def test_each_fault_gets_its_verdict(shared, tmp_path, name, as_whg):
    path = shared / f"data/faults/{name}.onnx"
    (case,) = (case for case in json.loads(path.with_name("index.json").read_text()) if case["file"] == path.name)
    report = prover.prove(converted(path, tmp_path) if as_whg else path, out=tmp_path, runtime="onnxruntime")
    assert report.verdict == case["verdict"]
    assert len(sums(report, "refuted")) == (case["verdict"] == "refuted")
    for claim in sums(report, "refuted").values():
        assert_overflows(onnx.load(path), claim)


@pytest.mark.parametrize(("depth", "verdict"), [(33025, "proved"), (33026, "refuted")])
def test_dynamic_quantisation_is_decided_for_every_zero_point(tmp_path, depth, verdict):
    """Each product can be 255 * 255, and 33,026 of those pass int32."""
    net = Net()
    x, _, zero = net("DynamicQuantizeLinear", net.input("float32", (2, depth)), outputs=3)
    y = net("MatMulInteger", x, np.full((depth, 1), 255, np.uint8), zero, name="product")
    onnx.save(net.model(), tmp_path / "dynamic.onnx")
    report = prover.prove(tmp_path / "dynamic.onnx", out=tmp_path)
    assert report.verdict == verdict
    for claim in sums(report, "refuted").values():
        with np.load(claim["counterexample"]) as inputs:
            real = runtime(net.model(), [x, zero])(inputs)
        exact = (real[x].astype(np.int64) - real[zero]).sum(1, keepdims=True) * 255
        assert (exact != real[y]).any()


@pytest.mark.parametrize(("op", "verdict"), [("Relu", "refuted"), ("Tanh", "refuted"), ("Softsign", "unknown")])
def test_a_layer_is_refuted_only_behind_what_is_replayed_or_enclosed(tmp_path, op, verdict):
    net, scaling = Net(), (np.float32(0.001), np.uint8(0))
    x = net("QuantizeLinear", net(op, net.input("float32", (1, 1, 1, 1))), *scaling)
    net("QLinearConv", x, *scaling, np.ones((1, 1, 1, 1), np.uint8), *scaling, *scaling, np.int32([2**31 - 9]))
    onnx.save(net.model(), tmp_path / "behind.onnx")
    report = prover.prove(tmp_path / "behind.onnx", out=tmp_path, timeout=10)
    assert report.verdict == verdict
    for claim in sums(report, "refuted").values():
        assert_overflows(net.model(), claim)


def test_a_float_model_is_not_proved(tmp_path):
    net = Net()
    net("Relu", net("MatMul", net.input("float32", (1, 3)), net.values("float32", (3, 2))))
    onnx.save(net.model(), tmp_path / "float.onnx")
    report = prover.prove(tmp_path / "float.onnx", out=tmp_path)
    assert (report.verdict, report.to_dict()["claims"]) == ("unknown", [])


def test_shufflenet_runs_bit_for_bit_up_to_its_float_mean(shared, tmp_path):
    model, graph = onnx.load(shared / SHUFFLENET), prover.load(converted(shared / SHUFFLENET, tmp_path))
    names = integer_tensors(graph)
    mean, oracle = names.index("611_quantized"), runtime(model, names)
    assert mean == 100
    for inputs in samples(graph):
        ours, theirs = run_graph(graph, inputs, every_tensor=True), oracle(inputs)
        for place, name in enumerate(names):
            assert np.abs(ours[name].astype(int) - theirs[name]).max() <= (place >= mean), name


@pytest.mark.slow
def test_shufflenet_overflows_in_four_layers(shared, tmp_path):
    refuted = sums(prover.prove(shared / SHUFFLENET, runtime="onnxruntime", timeout=60, out=tmp_path), "refuted")
    assert len(refuted) >= 4
    for claim in refuted.values():
        assert_overflows(onnx.load(shared / SHUFFLENET), claim)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["qoperator", "qdq"])
def test_resnet18_overflows_in_its_first_block(shared, tmp_path, form):
    path = make_resnet(shared, tmp_path, "--format", form)
    model = onnx.load(path)
    assert_runs_alike(model)
    refuted = sums(prover.prove(path, runtime="onnxruntime", timeout=60, out=tmp_path), "refuted")
    assert any(name.startswith("layer1.0.conv1") for name in refuted)
    for claim in refuted.values():
        assert_overflows(model, claim)


@pytest.mark.slow
def test_resnet50_runs_bit_for_bit(shared, tmp_path):
    model = onnx.load(make_resnet(shared, tmp_path, "--depth", "50", "--format", "qoperator", "--images", "1"))
    assert len(integer_tensors(assert_runs_alike(model))) == 74


@pytest.mark.slow
def test_minilm_is_proved_at_any_length(tmp_path):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    report = prover.prove(path, out=tmp_path, runtime="onnxruntime")
    assert report.verdict == "proved"
    products = {node.name for node in onnx.load(path).graph.node if node.op_type == "MatMulInteger"}
    assert {claim["name"] for claim in report.to_dict()["claims"]} == set(sums(report, "proved")) == products
    assert len(products) == 36
