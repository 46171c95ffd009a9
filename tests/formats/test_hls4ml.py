"""hls4ml's configurations, against the layers that hls4ml builds from them."""

import re

import numpy as np
import pytest
import yaml

import prover
from prover.formats.hls4ml import precision
from prover.graph.program import lowered
from tests.support.documents import command
from tests.support.hls4ml_designs import built, cleaned, generated, saved
from tests.support.hls4ml_draws import ROUNDINGS, Draw
from tests.support.qonnx_models import LAST, Net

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


def convolution(scale=0.25):
    net, rng = Net(), np.random.default_rng(0)
    window = {"kernel_shape": [2], "pads": [0, 0], "strides": [1], "dilations": [1], "group": 1, "domain": LAST}
    x, weights = net.quant(net.input((1, 3, 2)), 0.5), net.quant(rng.normal(size=(2, 2, 2)), scale, 3)
    net("Conv", x, weights, BIAS, **window)
    return net


def unquantised_input():
    net = Net()
    net("MatMul", net.input((1, 4)), net.quant(WEIGHTS, 1, 3))
    return net


def exported_image():
    """With its channels first and a Gemm, as an exporter leaves it."""
    net, rng = Net(), np.random.default_rng(0)
    window = {"kernel_shape": [2, 2], "pads": [0] * 4, "strides": [1, 1]}
    x = net.quant(net.input((1, 2, 4, 4)), 0.3)
    x = net("Conv", x, net.quant(rng.normal(size=(3, 2, 2, 2)), 0.4), dilations=[1, 1], group=1, **window)
    x = net("MaxPool", net.quant(net("Relu", net.normalise(x, 3, rng)), 0.7), **window)
    net("Gemm", net("Flatten", x, axis=1), net.quant(rng.normal(size=(2, 12)), 0.5), BIAS, transB=1)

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


def audit(path, config, **options):
    return prover.prove(prover.load(path, hls4ml=saved(path.parent, config)), **options)


def broken(report):
    return [result.site for result in report.claims if result.verdict != "proved"]


def with_types(name="MatMul_0", **types):
    return {"Model": {"Precision": "fixed<32,16>", "ReuseFactor": 1}, "LayerName": {name: {"Precision": types}}}


def claimed_types(path, config):
    """By hls4ml's layer and variable. A softmax's differences and a table's index have no type of their own there."""
    graph = prover.load(path, hls4ml=saved(path.parent, config))
    found = (re.search(r"(\w+)'s (\w+)_t, (\S+>)", site.rule) for _, site in lowered(graph).sites())
    return graph, {(f[1], f[2]): f[3] for f in found if f and f[2] not in ("index", "inp_norm")}


def has_hls4ml_s_types(path, config, clean=None):
    """Each claim names a type of hls4ml's own layer, and each of its layers that computes has a claim."""
    graph, claimed = claimed_types(path, config)
    assert all(node.operator.modelled for node in graph.nodes)
    layers = {layer.name: layer for layer in built(clean or path, config, path.parent / "project").get_layers()}
    for (name, variable), text in claimed.items():
        kind = layers[name].get_output_variable().type if variable == "result" else layers[name].types[f"{variable}_t"]
        assert str(precision.parse(str(kind.precision))) == text, (name, variable)
    computing = {name for name, layer in layers.items() if re.search("Dense|Conv|Merge|Softmax", layer.class_name)}
    assert computing <= {name for name, _ in claimed}


@pytest.mark.parametrize("name", NETS)
@pytest.mark.slow
def test_the_types_are_those_that_hls4ml_gives(tmp_path, name):
    path = cleaned(NETS[name]().save(tmp_path))
    has_hls4ml_s_types(path, generated(path))
    has_hls4ml_s_types(path, generated(path, "model", default_precision="ap_fixed<24,9>"))


@pytest.mark.parametrize("seed", [0, 1, 3, 5, 7, 9, 26, 37])
def test_so_are_those_of_a_drawn_design(tmp_path, seed):
    draw = Draw(seed)
    path = cleaned(draw.net.save(tmp_path))
    has_hls4ml_s_types(path, draw.configuration(path))


def test_an_exported_model_is_read_as_qonnx_would_clean_it(tmp_path):
    path = exported_image().save(tmp_path)
    clean = cleaned(path)
    for config in generated(clean), generated(clean, "model"):
        has_hls4ml_s_types(path, config, clean)
        ours, theirs = (claimed_types(model, config)[1] for model in (path, clean))
        assert ours == {key: text for key, text in theirs.items() if key[0] != "Transpose_0"}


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
    has_hls4ml_s_types(path, config)


@pytest.mark.parametrize(
    ("types", "sites"),
    [
        ({"accum": "fixed<8,5>"}, []),
        ({"accum": "fixed<8,4>"}, ["matmul.acc"]),
        ({"accum": "ufixed<16,8>"}, ["matmul.acc"]),
        ({"accum": "fixed<8,4,TRN,SAT>"}, ["matmul.partial", "matmul.acc"]),
        ({"result": "fixed<4,4>"}, ["result"]),
        # Each product is rounded to two fractional bits.
        ({"accum": "fixed<7,5>"}, []),
        ({"accum": "fixed<6,4>"}, ["matmul.acc"]),
    ],
)
@pytest.mark.slow
def test_no_sum_may_wrap_or_saturate(tmp_path, types, sites):
    report = audit(dense().save(tmp_path), with_types(**types))
    assert (report.verdict, broken(report)) == ("refuted" if sites else "proved", sites)


def after_a_quantiser(operate, shape=(1, 4), scale=1):
    net = Net()
    operate(net, net.quant(net.input(shape), scale))
    return net


def pooled(op, **options):
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0] * 4, "domain": LAST} | options
    return after_a_quantiser(lambda net, x: net(op, x, **window), (1, 2, 2, 1))


def normalised(gain, beta=0):
    return lambda net, x: net("BatchNormalization", x, np.full(4, gain), np.full(4, beta), np.zeros(4), np.ones(4))


TYPES = {
    "weight": (lambda: after_a_quantiser(lambda net, x: net("MatMul", x, WEIGHTS)), "MatMul_0", "fixed<3,3>"),
    "bias": (lambda: after_a_quantiser(normalised(1.5, -4)), "BatchNormalization_0", "fixed<3,3>"),
    "scale": (lambda: after_a_quantiser(lambda net, x: net("Mul", x, -4)), "Mul_0", "fixed<3,3>"),
    "param": (lambda: after_a_quantiser(lambda net, x: net("LeakyRelu", x, alpha=0.25)), "LeakyRelu_0", "fixed<2,0>"),
    "accum": (lambda: pooled("MaxPool"), "MaxPool_0", "fixed<4,4>"),
    "result": (lambda: after_a_quantiser(lambda net, x: net("Mul", x, x)), "Mul_0", "fixed<8,8>"),
}


@pytest.mark.parametrize("variable", TYPES)
def test_each_kind_of_type_is_a_claim_that_one_bit_less_breaks(tmp_path, variable):
    net, name, text = TYPES[variable]
    path, kind = net().save(tmp_path), precision.parse(text)
    assert audit(path, with_types(name, **{variable: text})).verdict == "proved"
    narrower = f"fixed<{kind.width - 1},{kind.whole_bits - 1}>"
    assert broken(audit(path, with_types(name, **{variable: narrower}))) == [variable]


def test_a_scale_must_not_vanish(tmp_path):
    path = after_a_quantiser(lambda net, x: net("Mul", x, 1e-4)).save(tmp_path)
    assert broken(audit(path, {"Model": {"Precision": "fixed<16,6>"}})) == ["scale.steps"]
    report = audit(path, {"Model": {"Precision": "fixed<24,6>"}})
    assert report.verdict == "proved" and "bn_Mul_0's scale_t, fixed<24,6>, rounds" in report.warnings[0]


def test_an_input_with_a_range_of_its_own_must_fit_its_type(tmp_path):
    path, config = unquantised_input().save(tmp_path), saved(tmp_path, with_types())
    for most, verdict in (32767, "proved"), (32768, "refuted"):
        graph = prover.load(
            path, hls4ml=saved(tmp_path, with_types(default="fixed<48,32>")), input_ranges={"": (0, most)}
        )
        assert prover.prove(graph).verdict == verdict
    assert "holds only values of its type" in prover.load(path, hls4ml=config).assumptions[-1].text


def binary_depthwise():
    net = Net()
    window = {"kernel_shape": [2, 2], "pads": [0] * 4, "strides": [1, 1], "dilations": [1, 1], "domain": LAST}
    x, weights = (net("BipolarQuant", values, 1) for values in (net.input((1, 3, 3, 2)), np.ones((2, 2, 2, 1))))
    net("Conv", x, weights, group=2, **window)
    return net


MISCOMPILED = {
    "taps": binary_depthwise,
    "direction": lambda: after_a_quantiser(lambda net, x: net("BipolarQuant", normalised(-1)(net, x), 1)),
    "weight": lambda: after_a_quantiser(
        lambda net, x: net("MatMul", net("BipolarQuant", normalised(2)(net, x), 1), net("BipolarQuant", WEIGHTS, 1))
    ),
    "channels": lambda: after_a_quantiser(lambda net, x: net("GlobalAveragePool", x), (1, 2, 3)),
}


@pytest.mark.parametrize("site", MISCOMPILED)
def test_a_layer_that_hls4ml_gets_wrong_is_refuted(tmp_path, site):
    assert broken(audit(MISCOMPILED[site]().save(tmp_path), with_types())) == [site]


def two_readers(net, x):
    net("Add", *(net("MatMul", x, net.quant(WEIGHTS)) for _ in range(2)))


@pytest.mark.parametrize(
    ("net", "config", "reason"),
    [
        (after_a_quantiser(two_readers, scale=0.3), {}, "loses a scale at a branch"),
        (
            after_a_quantiser(lambda net, x: net("MatMul", x, net.quant(WEIGHTS, [0.3, 0.4]))),
            {},
            "cannot move the scales",
        ),
        (after_a_quantiser(lambda net, x: net.quant(x, 0.5, zero=1)), {}, "drops a zero point"),
        (after_a_quantiser(lambda net, x: net("Relu", net("BipolarQuant", x, 1))), {}, "stands for -1 to be 0"),
        (after_a_quantiser(lambda net, x: net("Elu", x)), {}, "is not known"),
        (dense(), {"Backend": "Quartus"}, "of the backend Quartus"),
    ],
)
def test_what_hls4ml_is_not_known_to_build_leaves_the_design_unknown(tmp_path, net, config, reason):
    report = audit(net.save(tmp_path), config | {"HLSConfig": with_types()})
    assert report.verdict == "unknown" and any(reason in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("accum", "verdict"), [("auto", "proved"), ("fixed<7,6>", "proved"), ("fixed<6,5>", "refuted")]
)
def test_an_average_has_an_accumulator_too(tmp_path, accum, verdict):
    net = after_a_quantiser(lambda net, x: net("GlobalAveragePool", x), (1, 1, 8), 0.5)
    config = {"Model": {"Precision": {"default": "fixed<10,6>", "accum": accum}}}
    assert audit(net.save(tmp_path), config).verdict == verdict


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_constants_and_values_round_by_their_type_s_mode(tmp_path, rounding):
    x = np.arange(-24, 25) / 8
    rounded = {
        "TRN": np.floor(x),
        "TRN_ZERO": np.trunc(x),
        "RND": np.floor(x + 0.5),
        "RND_ZERO": np.sign(x) * np.ceil(np.abs(x) - 0.5),
        "RND_INF": np.sign(x) * np.floor(np.abs(x) + 0.5),
        "RND_MIN_INF": np.ceil(x - 0.5),
        "RND_CONV": np.rint(x),
    }[rounding]
    kind = precision.parse(f"fixed<4,3,{rounding}>")
    x /= 2
    assert [kind.level(value) for value in x.tolist()] == rounded.tolist()
    for annotation in None, "FIXED<8,4>":
        net = Net()
        y = net.quant(net("Max", *[net.input((1, len(x)), annotation)] * 2), 0.125, 8)
        for name in "global_in", "Max_0":
            graph = prover.load(net.save(tmp_path), hls4ml=saved(tmp_path, with_types(name, result=str(kind))))
            assert prover.run(graph, {"x": x[None].astype(np.float32)})[y].tolist() == [(rounded / 2).tolist()]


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


@pytest.mark.slow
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
        before["HLSConfig"]["LayerName"][name]["Precision"] |= {"accum": "fixed<8,5>", "result": "fixed<8,5>"}
    assert before == after and ours.read_text().count("!!python") == theirs.read_text().count("!!python")


def sized(capsys, path, *options):
    """The configuration that `prove widths -o` writes."""
    output = path.parent / "sized.yml"
    ran = command(capsys, "widths", path, "-o", output, "--out", path.parent / "out", "--timeout", 2, *options)
    assert output.exists(), ran.err
    return yaml.safe_load(output.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["hls4ml_bias_behind_unit_mul", "hls4ml_reciprocal_scale_wraps", "hls4ml_add_result_wraps", "hls_batch_norm_fault"],
)
def test_the_written_types_mend_a_reported_design_and_give_the_model_s_own_results(tmp_path, capsys, shared, name):
    source = shared / "data" / "reported" / name
    path = tmp_path / "net.onnx"
    path.write_bytes(source.with_suffix(".onnx").read_bytes())
    config = sized(capsys, path, "--hls4ml", source.with_suffix(".json"))
    has_hls4ml_s_types(path, config)
    graph = prover.load(path, hls4ml=saved(tmp_path, config))
    for value in -31, -1.25, 0.5, 7, 31:
        inputs = {"global_in": np.full(graph.tensors[graph.inputs[0]].shape, value, np.float32)}
        np.testing.assert_allclose(*(prover.run(each, inputs)["global_out"] for each in (graph, path)), rtol=1e-6)


@pytest.mark.slow
def test_a_softmax_s_sum_is_widened(tmp_path, capsys, shared):
    source = shared / "data" / "reported" / "hls_softmax_fault"
    path = tmp_path / "net.onnx"
    path.write_bytes(source.with_suffix(".onnx").read_bytes())
    config = sized(capsys, path, "--hls4ml", source.with_suffix(".json"))
    has_hls4ml_s_types(path, config)
    assert config["LayerName"]["Softmax_0"]["inv_inp_t"] == "fixed<20,10,RND,SAT>"


@pytest.mark.slow
def test_types_that_cannot_mend_a_design_are_not_written(tmp_path, capsys):
    output = tmp_path / "sized.yml"
    ran = command(
        capsys, "widths", binary_depthwise().save(tmp_path), "-o", output, "--out", tmp_path / "out", "--timeout", 1
    )
    assert ran.code == 1 and "is not written: with those types the design is refuted" in " ".join(ran.err.split())
    assert not output.exists()
