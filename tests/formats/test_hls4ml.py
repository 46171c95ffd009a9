"""hls4ml's configurations, against the layers that hls4ml builds from them and its C simulation."""

import copy
import json
import os
import shutil
import warnings

import numpy as np
import pytest
import yaml

import prover
from prover.formats.hls4ml import precision
from tests.support.documents import command
from tests.support.qonnx_models import LAST, Net, sums, wrapped

WEIGHTS = np.array([[3, -2], [3, 1], [-1, 2], [2, -4]])
BIAS = np.array([5.28125, -0.5])


def dense(x_scale=0.5, scale=0.25, bias=None, after="Relu"):
    """Its integer sum lies in -71..64."""
    net = Net()
    y = net("MatMul", net.quant(net.input((1, 4)), x_scale), net.quant(WEIGHTS * scale, scale, 3))
    y = y if bias is None else net("Add", y, bias(net))
    if after:
        y = net("Relu", y) if after == "Relu" else net.normalise(y, 2, np.random.default_rng(0))
    net.quant(y, 0.125, 9)
    return net


def binary(both):
    net = Net()
    x = net("BipolarQuant", net.input((1, 4)), 1) if both else net.quant(net.input((1, 4)), 2)
    net("MatMul", x, net("BipolarQuant", WEIGHTS, 1))
    return net


def convolution(scale=0.25, pool=False):
    net, rng = Net(), np.random.default_rng(0)
    window = {"kernel_shape": [2], "pads": [0, 0], "strides": [1], "dilations": [1], "group": 1, "domain": LAST}
    x, weights = net.quant(net.input((1, 3, 2)), 0.5), net.quant(rng.normal(size=(2, 2, 2)), scale, 3)
    if pool:
        x = net("MaxPool", net.quant(x, 0.3), kernel_shape=[2], strides=[1], pads=[0, 0], domain=LAST)
    net("Conv", x, weights, BIAS, **window)
    return net


def unquantised_input():
    net = Net()
    net("MatMul", net.input((1, 4)), net.quant(WEIGHTS, 1, 3))
    return net


NETS = {
    "plain": dense,
    "straight_into_a_quantiser": lambda: dense(after=""),
    "moved_scales": lambda: dense(0.3, 0.7, lambda net: BIAS),
    "float_bias": lambda: dense(bias=lambda net: BIAS + 1e-4),
    "quantised_bias": lambda: dense(bias=lambda net: net.quant(BIAS, 2**-5, 9)),
    "bias_before_normalisation": lambda: dense(bias=lambda net: BIAS, after="BatchNormalization"),
    "binary_weights": lambda: binary(False),
    "binary_both": lambda: binary(True),
    "convolution": convolution,
    "convolution_with_a_moved_scale": lambda: convolution(0.3),
    "unquantised_input": unquantised_input,
}


def cleaned(path):
    from qonnx.util.cleanup import cleanup_model

    with warnings.catch_warnings(action="ignore"):
        cleanup_model(wrapped(path)).save(path.with_name("clean.onnx"))
    return path.with_name("clean.onnx")


def generated(path, granularity="name", **options):
    import hls4ml

    return hls4ml.utils.config_from_onnx_model(wrapped(path), granularity, "Vitis", **options)


def built(path, config, folder):
    import hls4ml

    with warnings.catch_warnings(action="ignore"):
        options = {"hls_config": copy.deepcopy(config), "output_dir": str(folder), "backend": "Vitis"}
        return hls4ml.converters.convert_from_onnx_model(wrapped(path), **options)


def simulated(path, config, folder, inputs):
    if not shutil.which("g++") and not os.environ.get("CI"):
        pytest.skip("hls4ml's C simulation needs g++")
    model = built(path, config, folder)
    model.compile()
    return model.predict(np.ascontiguousarray(np.concatenate(inputs), np.float64)).reshape(len(inputs), -1)


def saved(folder, config, name="config.json"):
    (folder / name).write_text(json.dumps(config, indent="\t"))
    return folder / name


def audit(path, config):
    return prover.prove(prover.load(path, hls4ml=saved(path.parent, config)))


def with_types(**types):
    return {"Model": {"Precision": "fixed<32,16>", "ReuseFactor": 1}, "LayerName": {"MatMul_0": {"Precision": types}}}


def agrees_with_hls4ml(path, config, folder):
    """The accumulator's type and the bias in it are those of hls4ml's own layer."""
    layers = built(path, config, folder).get_layers()
    (layer,) = (layer for layer in layers if layer.class_name in ("Dense", "Conv1D"))
    graph = prover.load(path, hls4ml=saved(folder, config))
    report = prover.prove(graph)
    (acc,), node = sums(report), graph.nodes[sums(report)[0].node]
    assert acc.claim.rule.endswith(f"accum_t, {precision.parse(str(layer.types['accum_t'].precision))}")
    for result in (result for result in report.claims if result.site == "result"):
        assert result.claim.rule.endswith(f"result_t, {precision.parse(str(layer.types['result_t'].precision))}")
    exponent = int(acc.claim.rule.split("2^")[1].split(",")[0])
    bias = graph.tensors[node.inputs[2]].data * 2.0**exponent if len(node.inputs) > 2 else 0
    assert np.abs(layer.weights["bias"].data - bias).max() < 2**-10
    # With one type for the whole model, the input is held in that and not in its quantiser's.
    if layer.weights["weight"].type.precision.width > 1 and "LayerName" in config:
        per_level = 2.0**exponent * np.abs(graph.tensors[node.inputs[1]].data).sum()
        x_step = 2.0 ** -layer.get_input_variable().type.precision.fractional
        assert per_level == np.abs(layer.weights["weight"].data).sum() * x_step
    assert not report.not_modelled


@pytest.mark.parametrize("name", NETS)
def test_a_sum_is_placed_as_hls4ml_places_it(tmp_path, name):
    path = cleaned(NETS[name]().save(tmp_path))
    agrees_with_hls4ml(path, generated(path), tmp_path)
    agrees_with_hls4ml(path, generated(path, "model", default_precision="ap_fixed<24,9>"), tmp_path)


@pytest.mark.parametrize(
    "layers",
    [
        {"LayerType": {"Dense": {"Precision": {"accum": "ac_fixed<19,8,true>"}}}},
        {"LayerType": {"MatMul": {"Precision": "ap_fixed<19, 8, AP_RND, AP_SAT>"}}},
        {"LayerName": {"Dense_MatMul_0": {"Precision": {"accum": "ufixed<19,8>"}}}},
        {"LayerName": {"MatMul_0": {"Precision": {"accum": "fixed<20,9>"}, "accum_t": "fixed<19,8>"}}},
        {
            "LayerName": {"MatMul_0": {"Precision": {"default": "fixed<19,8>"}}},
            "LayerType": {"Dense": {"Precision": {"accum": "fixed<9,6>"}}},
        },
        {
            "Model": {
                "Precision": {"default": "fixed<16,6>", "accum": "auto", "result": "auto", "maximum": "fixed<12,5>"},
                "ReuseFactor": 1,
            }
        },
    ],
)
def test_a_type_is_looked_up_as_hls4ml_does(tmp_path, layers):
    config = {"Model": {"Precision": "fixed<16,6>", "ReuseFactor": 1}, "LayerName": {}} | layers
    if not config["LayerName"]:
        del config["LayerName"]
    path = cleaned(dense().save(tmp_path))
    (layer,) = (layer for layer in built(path, config, tmp_path).get_layers() if layer.class_name == "Dense")
    assert sums(audit(path, config))[0].claim.rule.endswith(str(precision.parse(str(layer.types["accum_t"].precision))))


@pytest.mark.parametrize(
    ("types", "verdict", "broken"),
    [
        ({"accum": "fixed<8,5>"}, "proved", []),
        ({"accum": "fixed<8,4>"}, "refuted", ["matmul.acc"]),
        ({"accum": "ufixed<16,8>"}, "refuted", ["matmul.acc"]),
        ({"accum": "fixed<8,4,TRN,SAT>"}, "refuted", ["matmul.partial", "matmul.acc"]),
        ({"result": "fixed<4,4>"}, "refuted", ["result"]),
        # Two fractional bits round each product, so only a gross overflow is certain.
        ({"accum": "fixed<18,16>"}, "unknown", []),
        ({"accum": "fixed<4,2>"}, "refuted", ["matmul.acc"]),
    ],
)
def test_no_sum_may_wrap_or_saturate(tmp_path, types, verdict, broken):
    report = audit(dense().save(tmp_path), with_types(**types))
    assert (report.verdict, [result.site for result in report.claims if result.verdict != "proved"]) == (
        verdict,
        broken,
    )


def test_a_scale_that_hls4ml_cannot_move_leaves_the_model_unknown(tmp_path):
    report = audit(convolution(pool=True).save(tmp_path), {"Model": {"Precision": "fixed<32,16>"}})
    assert report.verdict == "unknown" and "cannot move a scale past MaxPool" in report.warnings[0]


@pytest.mark.parametrize(
    ("accum", "verdict"), [("auto", "proved"), ("fixed<7,6>", "proved"), ("fixed<6,5>", "refuted")]
)
def test_an_average_has_an_accumulator_too(tmp_path, accum, verdict):
    net = Net()
    net("GlobalAveragePool", net.quant(net.input((1, 2, 8)), 0.5))
    config = {"Model": {"Precision": {"default": "fixed<8,4>", "accum": accum}}}
    assert audit(net.save(tmp_path), config).verdict == verdict


@pytest.mark.parametrize("rounding", ["TRN", "TRN_ZERO", "RND", "RND_ZERO", "RND_INF", "RND_MIN_INF", "RND_CONV"])
@pytest.mark.parametrize("spelling", ["fixed<3,2,{},SAT_SYM>", "ufixed<2,2,{},WRAP>", "fixed<4,-1,{},SAT>"])
def test_a_type_holds_just_the_values_that_round_into_it(rounding, spelling):
    kind = precision.parse(spelling.format(rounding))
    x = np.arange(-64, 64) * 2.0 ** (-3 - kind.exponent)
    rounded = {
        "TRN": np.floor(x),
        "TRN_ZERO": np.trunc(x),
        "RND": np.floor(x + 0.5),
        "RND_ZERO": np.sign(x) * np.ceil(np.abs(x) - 0.5),
        "RND_INF": np.sign(x) * np.floor(np.abs(x) + 0.5),
        "RND_MIN_INF": np.ceil(x - 0.5),
        "RND_CONV": np.rint(x),
    }[rounding]
    held = np.arange(-64, 64)[(kind.limit[0] <= rounded) & (rounded <= kind.limit[1])]
    assert kind.holds(-3) == (held.min(), held.max())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Model: [1", "it is not valid YAML"),
        ("- 1", "must be a mapping"),
        ("Backend: Vitis", "it is not an hls4ml configuration"),
        ("Model: {Precision: {accum: 16}}", "each precision must be text"),
        ("Model: {Precision: {accum: fixd<3>}}", "'fixd<3>' is not a precision"),
        ("Model: {Precision: {accum: float}}", "is not a fixed-point type"),
        ("Model: {Precision: {accum: 'fixed<0,3>'}}", "needs 1 to 1024 bits"),
        ("LayerName: {MatMul_7: {Precision: {accum: auto}}}", "give the model that it was made for"),
    ],
)
def test_a_bad_configuration_gets_one_message(tmp_path, capsys, text, message):
    (tmp_path / "config.yml").write_text(text)
    assert command(capsys, dense().save(tmp_path), "--hls4ml", tmp_path / "config.yml").refuses(message)


def test_a_project_s_own_file_is_read_and_rewritten_with_all_else_kept(tmp_path, capsys):
    path = cleaned(dense().save(tmp_path))
    config = generated(path)
    config["LayerName"]["MatMul_0"]["Precision"]["accum"] = "fixed<8,4>"
    built(path, config, tmp_path / "project").write()
    theirs, ours, out = tmp_path / "project" / "hls4ml_config.yml", tmp_path / "sized.yml", ("--out", tmp_path / "out")
    assert "!!python" in theirs.read_text()
    assert command(capsys, path, "--hls4ml", theirs, *out).code == 1
    assert command(capsys, "widths", path, "--hls4ml", theirs, "-o", theirs).refuses("would overwrite an input")
    assert command(capsys, "widths", path, "--hls4ml", theirs, "-o", ours, *out).code == 0
    assert command(capsys, path, "--hls4ml", ours, *out).code == 0
    before, after = (yaml.load(file.read_text(), yaml.BaseLoader) for file in (theirs, ours))
    for name in "MatMul_0", "Dense_MatMul_0":
        before["HLSConfig"]["LayerName"][name]["Precision"]["accum"] = "fixed<8,5>"
    assert before == after and ours.read_text().count("!!python") == theirs.read_text().count("!!python")


def resized(config, change):
    """With other accumulators, and results that never overflow."""
    config = copy.deepcopy(config)
    for layer in config["LayerName"].values():
        types = layer["Precision"]
        if types.get("accum", "auto") != "auto":
            types |= {
                key: change(precision.parse(text))
                for key, text in types.items()
                if key in ("accum", "result") and text != "auto"
            }
    return config


@pytest.mark.slow
@pytest.mark.parametrize("name", ["float_bias", "zoo_tfc_1w2a"])
def test_the_written_accumulators_simulate_as_wide_ones_do_and_one_bit_less_does_not(tmp_path, capsys, request, name):
    if name in NETS:
        source = NETS[name]().save(tmp_path)
    else:
        source = shutil.copy(request.getfixturevalue("shared") / "data" / "published" / f"{name}.onnx", tmp_path)
    path, written = cleaned(tmp_path / source), tmp_path / "sized.yml"
    assert command(capsys, "widths", source, "-o", written, "--out", tmp_path / "out", "--timeout", 3).code == 0
    config = yaml.safe_load(written.read_text())
    witnesses = [array for file in (tmp_path / "out").glob("*.acc-*.npz") for array in np.load(file).values()]
    assert witnesses

    def outputs(label, config):
        return simulated(path, config, tmp_path / label, witnesses)

    wide = outputs("wide", resized(config, lambda kind: "fixed<48,24>"))
    np.testing.assert_array_equal(outputs("ours", config), wide)
    if name == "float_bias":
        narrower = resized(config, lambda kind: f"fixed<{kind.width - 1},{kind.whole_bits - 1}>")
        assert audit(path, narrower).verdict == "refuted" and (outputs("narrow", narrower) != wide).any()
