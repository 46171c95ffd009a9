"""After `--agree`, the real runtimes give the same outputs, and those are near the original's."""

import numpy as np
import pytest

import prover
from prover.editing.tflite import FileEditor
from prover.formats.tflite import parse
from prover.mend.agreeing import nudging
from prover.replay.real import run_real
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_layers import Layer
from tests.support.tflite_runtimes import read

RUNTIMES = ["micro", "litert-default"]


def pictures(model, count):
    """Half of them noise, and half smooth."""
    graph, random = prover.load(model), np.random.default_rng(1)
    x = graph.tensors[graph.inputs[0]]
    rows = random.uniform(-128, 127, (count, np.prod(x.shape)))
    rows[::2] = [np.convolve(row, np.ones(9) / 4, "same").clip(-128, 127) for row in rows[::2]]
    return [{x.name: row.astype(np.int8).reshape(x.shape)} for row in rows]


def real(model, runtime, inputs, tensor=None):
    results = run_real(model.read_bytes(), runtime, inputs, inner=[tensor] if tensor else [])
    return np.stack([each[tensor or next(iter(each))] for each in results]).astype(int)


@pytest.mark.parametrize(
    "layer",
    [
        Layer("CONV_2D", (1, 8, 8, 3), outputs=8, kernel=(2, 2), per_channel=True),
        Layer("DEPTHWISE_CONV_2D", (1, 8, 8, 4), kernel=(2, 2), factor=0.083, per_channel=True, activation=1),
        Layer("FULLY_CONNECTED", (40, 700), outputs=5, factor=0.00009),
    ],
    ids=lambda layer: layer.op,
)
@pytest.mark.slow
def test_one_layer_moves_no_further_than_is_said(tmp_path, layer):
    (model := tmp_path / "model.tflite").write_bytes(layer.write())
    assert prover.compare(model, runtime=RUNTIMES, timeout=20).verdict == "refuted"
    report = prover.fix(model, agreed := tmp_path / "agreed.tflite", agree=True, runtime=RUNTIMES, max_steps=255)
    assert report.verdict == "proved", report.unmended

    inputs = pictures(model, 40)
    before, after = real(model, "micro", inputs), real(agreed, "micro", inputs)
    assert np.array_equal(after, real(agreed, "litert-default", inputs))
    assert np.abs(after - before).max() <= report.changes[0].steps


@pytest.mark.slow
def test_an_add_agrees_on_every_pair(tmp_path):
    a, b, y = (T("int8", (256, 256), scale, zero) for scale, zero in [(0.0371, -128), (0.1043, 5), (0.0512, -20)])
    (model := tmp_path / "model.tflite").write_bytes(write(Op("ADD", [a, b], [y], "Add")))
    assert prover.fix(model, agreed := tmp_path / "agreed.tflite", agree=True, runtime=RUNTIMES).changes

    graph = prover.load(model)
    pairs = np.meshgrid(*[np.arange(-128, 128).astype(np.int8)] * 2)
    every = [{graph.tensors[index].name: values for index, values in zip(graph.inputs, pairs, strict=True)}]
    assert not np.array_equal(*(real(model, runtime, every) for runtime in RUNTIMES))
    assert np.array_equal(*(real(agreed, runtime, every) for runtime in RUNTIMES))


def test_it_needs_leave_and_says_how_much(prove, tmp_path):
    layer = Layer("CONV_2D", (1, 4, 4, 8), outputs=4, kernel=(2, 2), factor=0.047)
    (tmp_path / "model.tflite").write_bytes(layer.write())
    arguments = "fix", "model.tflite", "-o", "out.tflite", "--agree", "--json"
    refused = prove(*arguments)
    assert refused.code == 1 and not (tmp_path / "out.tflite").exists()
    leave = refused.report["unmended"][0]["steps"]
    assert prove(*arguments, "--max-steps", leave).report["changes"][0]["steps"] <= leave
    assert prove("compare", "out.tflite").code == 0


def test_a_softmax_is_named_with_the_tensor_in_front_of_it(prove, shared):
    model = shared / "data/models/tflm_micro_speech.tflite"
    arguments = "fix", model, "-o", "out.tflite", "--agree", "--runtime", RUNTIMES[0], "--runtime", RUNTIMES[1]
    assert prove(*arguments).says("SOFTMAX", "cannot be made to agree", "--at 'add_1'")
    assert prove(*arguments, "--at", "add_1", "--max-steps", 255).code == 0


@pytest.mark.parametrize(
    ("arguments", "words"), [(["--at", "y"], "needs --agree"), (["--agree", "--bits", 8], "claims")]
)
def test_bad_usage(prove, shared, arguments, words):
    assert prove("fix", shared / "data/pairs/hello.tflite", "-o", "out.tflite", *arguments).refuses(words)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "logits"),
    [("pairs/kws_logits", None), ("models/mlperf_resnet8", "model/dense/MatMul;model/dense/BiasAdd")],
)
def test_published_logits(shared, tmp_path, name, logits):
    model, agreed = shared / f"data/{name}.tflite", tmp_path / "agreed.tflite"
    report = prover.fix(model, agreed, agree=True, at=logits or (), runtime=RUNTIMES, max_steps=255)
    assert report.verdict == "proved"
    inputs = pictures(model, 100)
    after = real(agreed, "micro", inputs, logits)
    assert np.array_equal(after, real(agreed, "litert-default", inputs, logits))
    assert np.abs(after - real(model, "micro", inputs, logits)).mean() <= 2


def test_an_operator_that_is_cut_out_is_read_as_in_the_whole_file():
    """Its operand's stored shape is stale, and a mean's factor depends on the true one."""
    x, stale, y = T("int8", (1, 5, 7, 2), 0.1), T("int8", (1, 1, 1, 2), 0.1), T("int8", (1, 2), 0.03, 4)
    data = write(Op("RELU", [x], [stale]), Op("MEAN", [stale, constant([1, 2])], [y], "Reducer"))
    names, place = ["litert", "litert-default"], (0, 1)
    for ratio in nudging.RATIOS[:3]:
        whole = FileEditor(data, None).with_output_scales({place: ratio})
        cut = nudging.cut_out(parse(data), read(data, "litert"), place)
        for name, graph in zip(names, nudging.rescaled(cut, ratio, names), strict=True):
            assert [node.operator for node in graph.nodes] == [read(whole, name).nodes[-1].operator]
