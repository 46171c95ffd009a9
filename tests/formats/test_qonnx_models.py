"""The published QONNX and FINN models."""

import json
import warnings

import numpy as np
import onnx
import pytest

import prover
from prover.graph.program import Program
from prover_encodings.algebra import signed_bits
from prover_encodings.sites import register_bits
from tests.support.documents import command
from tests.support.qonnx_models import oracle, sums, wrapped

MODELS = {
    "zoo_tfc_1w2a": lambda rng, shape: rng.random(shape),
    "finn_tfc_w1a1": lambda rng, shape: rng.integers(0, 256, shape),
    "finn_cybsec_hw": lambda rng, shape: rng.choice([-1, 1], shape),
    "mlperf_kws_w3a3": lambda rng, shape: rng.normal(size=shape) * 10,
    "radioml_vgg10_w8a8": lambda rng, shape: rng.normal(size=shape),
    "qonnx_espcn_nn_resize": lambda rng, shape: rng.random(shape),
}
QUANTISERS = "Quant", "BipolarQuant", "MultiThreshold"


@pytest.fixture
def published(shared):
    return shared / "data" / "published"


def listed(published, name):
    entries = json.loads((published / "index.json").read_text())
    return next(entry["sums"] for entry in entries if entry["file"] == f"{name}.onnx")


@pytest.mark.parametrize("name", MODELS)
def test_each_is_proved_in_no_more_bits_than_the_tools_give(published, name):
    report = prover.prove(published / f"{name}.onnx")
    assert report.verdict == "proved"
    for result, theirs in zip(sums(report), listed(published, name), strict=True):
        assert result.claim.limit == (-(2**31), 2**31 - 1)
        assert signed_bits(*result.proved) <= min(theirs["finn_bits"], theirs.get("range_analysis_bits", 64))


@pytest.mark.parametrize("name", MODELS)
def test_the_width_by_type_is_finn_s(published, name):
    graph = prover.load(published / f"{name}.onnx")
    sizings = [site.sizing for _, site in Program(graph).sites() if site.sizing]
    assert [register_bits(sizing.by_type) for sizing in sizings] == [s["finn_bits"] for s in listed(published, name)]


def as_plain_qonnx(path, folder):
    """FINN's units as the matrix products and thresholds that they were made from."""
    model = onnx.load(path)
    nodes = []
    for node in model.graph.node:
        if not node.op_type.startswith("MVAU"):
            nodes.append(node)
            continue
        given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        scale, bias = (2.0, -1.0) if given["outputDataType"] == b"BIPOLAR" else (1.0, float(given["ActVal"]))
        steps = {"out_dtype": given["outputDataType"], "out_scale": scale, "out_bias": bias}
        acc = f"{node.output[0]}.acc"
        nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [acc]))
        nodes.append(onnx.helper.make_node("MultiThreshold", [acc, node.input[2]], node.output, **steps))
    plain = onnx.helper.make_graph(nodes, "plain", model.graph.input, model.graph.output, model.graph.initializer)
    model.graph.ClearField("node")
    model.graph.node.extend(plain.node)
    onnx.save(model, folder / "plain.onnx")
    return folder / "plain.onnx"


def agrees_layer_by_layer(path, reference, draw):
    """qonnx gets our levels before each node, so that one which its float sums put a step off does not spread."""
    from qonnx.core.onnx_exec import execute_node

    model = wrapped(reference)
    (source,) = (info.name for info in model.graph.input if model.get_initializer(info.name) is None)
    inputs = {source: draw(np.random.default_rng(0), model.get_tensor_shape(source)).astype(np.float32)}
    ours, context = prover.run(path, inputs, every_tensor=True), model.make_empty_exec_context() | inputs
    versions, compared = {opset.domain: opset.version for opset in model.model.opset_import}, 0
    for node in model.graph.node:
        with warnings.catch_warnings(action="ignore"):
            execute_node(node, context, model.graph, versions.get(node.domain) or versions[""])
        name = node.output[-1]
        if name not in ours:
            assert node.op_type not in QUANTISERS or model.get_initializer(node.input[0]) is not None
            continue
        error, compared = np.abs(ours[name] - context[name]), compared + 1
        if node.op_type == "Quant":
            assert error.max() <= 1.001 * context[node.input[1]].max() and np.mean(error > 1e-6) < 1e-4, name
        else:
            assert error.max() <= 1e-5 * np.abs(context[name]).max(), name
        context[name] = ours[name].astype(context[name].dtype)
    assert model.graph.output[0].name in ours and compared >= 8


@pytest.mark.parametrize("name", [*list(MODELS)[:-1], pytest.param("qonnx_espcn_nn_resize", marks=pytest.mark.slow)])
def test_a_run_agrees_with_qonnx(published, tmp_path, name):
    path = published / f"{name}.onnx"
    agrees_layer_by_layer(path, as_plain_qonnx(path, tmp_path), MODELS[name])


@pytest.mark.slow
def test_qonnx_s_own_channels_last_form_has_the_same_sums(published, tmp_path):
    from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
    from qonnx.util.cleanup import cleanup_model

    path, converted = published / "radioml_vgg10_w8a8.onnx", tmp_path / "last.onnx"
    with warnings.catch_warnings(action="ignore"):
        cleanup_model(wrapped(path)).transform(ConvertToChannelsLastAndClean(make_input_channels_last=True)).save(
            converted
        )
    assert sum("channels_last" in node.domain for node in onnx.load(converted).graph.node) >= 14
    first, last = prover.prove(path), prover.prove(converted)
    assert last.verdict == "proved" and [r.proved for r in sums(first)] == [r.proved for r in sums(last)]


def test_an_accumulator_one_bit_too_narrow_is_refuted_by_an_input_that_qonnx_confirms(published, tmp_path):
    model = onnx.load(published / "finn_cybsec_hw.onnx")
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("accDataType", "INT7"))
    onnx.save(model, tmp_path / "narrow.onnx")
    report = prover.prove(tmp_path / "narrow.onnx")
    (broken,) = (result for result in sums(report) if result.verdict == "refuted")
    found = broken.counterexample
    assert "accDataType, INT7" in broken.claim.rule and not -64 <= found.value <= 63
    assert found.inputs["global_in"].dtype == np.float32 and set(found.inputs["global_in"].flat) == {-1, 1}
    theirs = oracle(wrapped(as_plain_qonnx(tmp_path / "narrow.onnx", tmp_path)), found.inputs)
    assert theirs["MultiThreshold_1_out0.acc"][found.index] == found.value


@pytest.mark.slow
def test_the_written_model_is_proved_and_computes_the_same(published, tmp_path, capsys):
    from qonnx.core.modelwrapper import ModelWrapper

    path, written = published / "finn_cybsec_hw.onnx", tmp_path / "sized.onnx"
    ran = command(capsys, "widths", path, "-o", written, "--out", tmp_path / "out", "--timeout", 4, "--json")
    sizes = [claim["sizing"] for claim in json.loads(ran.out)["claims"] if "sizing" in claim]
    assert [size["by_type_bits"] for size in sizes] == [9, 8, 7, 7] and {size["declared_bits"] for size in sizes} == {
        32
    }
    nodes = ModelWrapper(str(written)).graph.node
    assert [onnx.helper.get_node_attr_value(n, "accDataType") for n in nodes] == [b"INT9", b"INT8", b"INT7", b"UINT5"]
    report = prover.prove(written)
    assert report.verdict == "proved"
    assert all(register_bits(result.proved) == register_bits(result.claim.limit) for result in sums(report))
    for witness in (tmp_path / "out").glob("*.acc-*.npz"):
        before, after = (prover.run(model, dict(np.load(witness)), every_tensor=True) for model in (path, written))
        assert all(np.array_equal(before[name], after[name]) for name in before)


@pytest.mark.slow
def test_a_binary_layer_that_is_one_step_from_its_next_bit_is_closed(published, tmp_path):
    """Only the finest slopes show that the last sum never gets to 64."""
    graph = prover.load(published / "finn_tfc_w1a1.onnx")
    last = sums(prover.prove(graph))[-1]
    profile = f'version = 1\n[[rule]]\nlayers = ["{last.name}"]\nstages = ["matmul.acc"]\nbits = 7\n'
    assert last.proved[1] == 64
    (tmp_path / "seven.toml").write_text(profile)
    assert prover.prove(graph, profiles=[tmp_path / "seven.toml"]).verdict == "proved"
