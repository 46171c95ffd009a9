"""Published faults and models, mended and then run on the real runtimes."""

import json

import numpy as np
import onnx
import pytest

import prover
from prover.analysis.arithmetics import exact_run
from prover.graph.inputs import bind_inputs
from prover.graph.program import Program, from_integers
from tests.conftest import SHARED
from tests.support.onnx_cpus import run_on
from tests.support.onnx_models import SIGNED, make_resnet, runtime
from tests.support.tflite_runtimes import read, run_micro, sample_inputs

SHUFFLENET = "data/models/onnxzoo_shufflenet_v2_int8.onnx"
INDEXES = [SHARED / f"data/{folder}/index.json" for folder in ("faults", "edges")]
CASES = {
    case["file"]: case | {"path": index.with_name(case["file"])}
    for index in INDEXES
    for case in (json.loads(index.read_text()) if index.exists() else [])
    if case["verdict"] != "proved"
}

# What is done to each, and how many steps that may cost.
MENDED = {
    "dense16_overflow.tflite": ("bias_type", 1),
    "bias_overflow.tflite": ("bias", 0),
    "left_shift_overflow.tflite": ("factor", 0),
    "cmsis16_overflow.tflite": ("rescale", 1),
    "litert_default_overflow.tflite": ("bias_type", 1),
    "multiplier8_overflow.tflite": ("factor", 0),
    "multiplier16_overflow.tflite": ("amplify", 0),
    "bias_type.tflite": ("bias_type", 1),  # LiteRT rounds an int64 sum in another way
    "last_pixel.tflite": ("rescale", 1),
    "dense_bias.tflite": ("bias_type", 0),
    "weight_total.tflite": ("rescale", 1),
    "dead_channel_qdq_overflow.onnx": ("bias", 0),
    "dead_channel_qoperator_overflow.onnx": ("bias", 0),
    "needle_overflow.onnx": ("bias", 0),
    "float_bias_overflow.onnx": ("rescale", 0),
    "waveform.onnx": ("bias", 0),
    "times_one.onnx": ("bias", 0),
    "pair_overflow.onnx": ("weight_type", 0),
    "gemm_transpose.onnx": ("weight_type", 0),
    "export_attention_dynamic.onnx": ("weight_type", 0),
    "neon_overflow.onnx": ("weight_type", 0),
    "neon_72_channels.onnx": ("weight_type", 0),
    "neon_depthwise_24_overflow.onnx": ("weight_type", 0),
}
ALSO_SATURATE = "dead_channel_qdq_overflow.onnx", "dead_channel_qoperator_overflow.onnx"  # on x86-avx2
# These have no exact run, since their kernels cannot run at all. The values are worked out from their constants.
IDEAL = {
    "multiplier8_overflow.tflite": [127],
    "multiplier16_overflow.tflite": [32767],
    "bias_type.tflite": [5, 0],
    "float_bias_overflow.onnx": [100],
}
TFLITE_KERNELS = "micro", "litert", "litert-optimised", "litert-default"
REASONS = {
    "softmax_overflow.tflite": "no convolution",
    "float32_overflow.onnx": "no scale to change",
    "long_stride.tflite": "whatever the layer's weights and bias are",
    "grouped.tflite": "whatever the layer's weights and bias are",
    "neon_conv_integer.onnx": "may move the node's output by 256 steps",
}


def arguments(case):
    return case.get("args") or (["--profile", case["profile"]] if case.get("profile") else [])


def ideal(case, inputs):
    """The last output, if nothing overflowed."""
    if case["file"] in IDEAL:
        return np.array(IDEAL[case["file"]])
    shapes, kernels = {name: x.shape for name, x in inputs.items()}, "litert" if "litert" in arguments(case) else None
    program = Program(graph := prover.load(case["path"], runtime=kernels, shapes=shapes))
    values = exact_run(program, bind_inputs(graph, inputs)).value(program.tensors[graph.outputs[-1]])
    return from_integers(graph.tensors[graph.outputs[-1]], values).ravel()


def marked(name):
    is_long = not name.startswith(("dense16", "bias", "multiplier", "dead_channel", "float_bias", "pair"))
    return pytest.param(name, marks=[pytest.mark.slow] * is_long)


@pytest.mark.parametrize("name", list(map(marked, MENDED)))
@pytest.mark.slow
def test_the_runtime_gives_the_ideal_output_on_the_witness(shared, prove, child, tmp_path, name):
    case, output = CASES[name], tmp_path / name
    done = prove("fix", case["path"], *arguments(case), "-o", output, "--json", "--timeout", 30)
    expected = {MENDED[name], *[("weight_type", 0)] * (name in ALSO_SATURATE)}
    assert done.code == 0 and {(change["kind"], change["steps"]) for change in done.report["changes"]} == expected
    if not case["witness"]:
        assert_same_on_seeded_inputs(case["path"], output)
        return
    inputs = dict(np.load(case["path"].with_name(case["witness"])))
    if name.endswith(".onnx"):
        # Without VNNI, only the runtime's setting makes the pairs exact; new weights must do so by themselves.
        results = [runtime(onnx.load(output), settings=SIGNED if MENDED[name][0] == "weight_type" else None)(inputs)]
    else:
        results = [child.run(kernels, output.read_bytes(), inputs)[0] for kernels in TFLITE_KERNELS]
    wanted = ideal(case, inputs)
    assert wanted[-1] == pytest.approx(case.get("ideal_last_output", wanted[-1]), abs=1e-3)
    for result in results:
        assert np.abs(list(result.values())[-1].ravel().astype(float) - wanted).max() <= MENDED[name][1]


def assert_same_on_seeded_inputs(original, mended):
    before, after, graph = runtime(onnx.load(original)), runtime(onnx.load(mended)), prover.load(original)
    for inputs in sample_inputs(graph):
        np.testing.assert_equal(after(inputs), before(inputs))


def assert_refused(prove, tmp_path, name):
    done = prove("fix", CASES[name]["path"], *arguments(CASES[name]), "-o", name, "--json", "--timeout", 2)
    assert done.code in (1, 3) and not list(tmp_path.iterdir()), name
    assert done.report["unmended"] and all(each["reason"] and each["advice"] for each in done.report["unmended"])
    return done.report["unmended"][0]["reason"]


@pytest.mark.parametrize("name", REASONS)
def test_a_refusal_names_its_cause(shared, prove, tmp_path, name):
    assert REASONS[name] in assert_refused(prove, tmp_path, name)


@pytest.mark.slow
def test_all_the_rest_are_refused(shared, prove, tmp_path):
    rest = CASES.keys() - MENDED.keys() - REASONS.keys()
    assert len(rest) >= 25
    for name in rest:
        assert_refused(prove, tmp_path, name)


@pytest.mark.slow
def test_shufflenet_is_mended_without_loss(shared, tmp_path):
    report = prover.fix(model := shared / SHUFFLENET, tmp_path / "out.onnx", runtime="onnxruntime")
    assert [(change.kind, change.steps) for change in report.changes] == [("bias", 0)] * 5
    assert_same_on_seeded_inputs(model, tmp_path / "out.onnx")


@pytest.fixture(scope="module")
def resnet18(shared, tmp_path_factory):
    return make_resnet(shared, tmp_path_factory.mktemp("resnet"), "--format", "qoperator")


@pytest.mark.slow
@pytest.mark.long
def test_resnet18s_dead_channel_stays_at_zero(resnet18, tmp_path):
    (change,) = prover.fix(resnet18, tmp_path / "out.onnx", runtime="onnxruntime").changes
    (layer,) = (node.output[0] for node in onnx.load(resnet18).graph.node if node.name == change.name)
    inputs = next(iter(sample_inputs(prover.load(resnet18))))
    before, after = (runtime(onnx.load(path), [layer])(inputs)[layer][0] for path in (resnet18, tmp_path / "out.onnx"))
    assert change.channels == (52,) and change.steps == 0
    assert (before[52].max(), after[52].max()) == (38, 0)
    np.testing.assert_equal(np.delete(after, 52, 0), np.delete(before, 52, 0))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shufflenet", "resnet18"])
@pytest.mark.long
def test_a_model_mended_for_avx2_computes_exact_products_without_vnni(shared, request, tmp_path, name):
    path = request.getfixturevalue(name) if name == "resnet18" else shared / SHUFFLENET
    report = prover.fix(path, tmp_path / "out.onnx", profiles=["x86-avx2"])
    assert report.changes and not any(change.steps for change in report.changes)
    original, inputs = onnx.load(path), next(iter(sample_inputs(prover.load(path))))
    reals = run_on("x86-avx2", [(original, [inputs]), (onnx.load(tmp_path / "out.onnx"), [inputs])])
    (saturated,), (mended,) = (real.values() for (real,) in reals)
    (exact,) = runtime(original)(inputs).values()
    assert np.array_equal(mended, exact) and not np.array_equal(saturated, exact)


@pytest.mark.slow
def test_visual_wake_words_is_mended_for_24_bits(shared, tmp_path):
    report = prover.fix(model := shared / "data/models/mlperf_vww.tflite", tmp_path / "out.tflite", bits=24)
    before, after = model.read_bytes(), (tmp_path / "out.tflite").read_bytes()
    assert report.changes and not any(change.steps for change in report.changes) and len(after) == len(before)
    for inputs in sample_inputs(read(before)):
        np.testing.assert_equal(run_micro(after, inputs), run_micro(before, inputs))


def test_tosa_and_qonnx_files_are_not_changed(shared, prove):
    tosa = next((shared / "data/tosa").glob("*_conv2d_*/*.tosa"))
    for model, words in (tosa, "is TOSA"), (shared / "data/published/zoo_tfc_1w2a.onnx", "prove widths"):
        done = prove("fix", model, "--bits", 2, "-o", "out")
        assert done.code == 1 and words in done.out
