"""Conversions from floats, and kernels' limits on their constants, are claims. onnxruntime confirms each refutation."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import prover
from prover.cli import execute
from tests.conftest import SHARED
from tests.support.onnx_models import SIGNED, Net, assert_runs_alike, read, runtime

f32, i32, i8, u8 = np.float32, np.int32, np.int8, np.uint8
ONE = f32(1)

INDEX = SHARED / "data/edges/index.json"
EDGES = [c for c in json.loads(INDEX.read_text()) if c["file"].endswith(".onnx")] if INDEX.exists() else []
ELSEWHERE = ("export_attention_dynamic", "neon_")
CASES = {case["file"]: case for case in EDGES if not case["file"].startswith(ELSEWHERE)}
EXIT_CODES = {"proved": {0}, "refuted": {1}, "not proved": {1, 3}}


@pytest.mark.parametrize("name", CASES or ["none"])
def test_each_edge_gets_its_verdict(shared, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    case = CASES[name]
    first = [] if "--profile" in case["args"] else ["--runtime", "onnxruntime"]
    assert execute([str(shared / "data/edges" / name), *case["args"], *first]) in EXIT_CODES[case["verdict"]]


def refuted(report):
    return [claim for claim in report.to_dict()["claims"] if claim["verdict"] == "refuted"]


def counterexample(model, tmp_path, site):
    (claim,) = refuted(prover.prove(read(model), out=tmp_path))
    assert claim["site"] == site
    with np.load(claim["counterexample"]) as inputs:
        return dict(inputs)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
@pytest.mark.parametrize("fits", [True, False])
def test_a_cast_is_decided_at_the_end_of_its_type(tmp_path, dtype, fits):
    net, past = Net(), f32(np.iinfo(dtype).max + 1)
    x = net("DequantizeLinear", net.input("uint8", (2,)), past / f32(128))
    top = np.nextafter(past, f32(0)) if fits else past
    y = net("Cast", net("Clip", x, f32(0), top), to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    if fits:
        assert prover.prove(assert_runs_alike(net.model())).verdict == "proved"
    else:
        inputs = counterexample(net.model(), tmp_path, "cast.q")
        assert runtime(net.model())(inputs)[y][inputs["x"].argmax()] <= 0


@pytest.mark.parametrize("source", ["float16", "float64", "approximate"])
@pytest.mark.slow
def test_a_cast_of_a_float_that_is_not_computed_exactly_stays_open(source):
    net = Net()
    x = net("Exp", net.input("float32", (2,))) if source == "approximate" else net.input(source, (2,))
    net("Cast", x, to=TensorProto.INT32)
    report = prover.prove(read(net.model()), timeout=5)
    assert [(claim.site, claim.verdict) for claim in report.claims] == [("cast.q", "unknown")]


def test_a_float_input_is_assumed_to_fit_only_without_a_range():
    net = Net()
    net("Cast", net.input("float32", (2,)), to=TensorProto.INT8)
    graph = read(net.model())
    assert graph.assumes("conversion") and prover.prove(graph).verdict == "proved"
    assert prover.prove(prover.load(graph, input_ranges={"x": (0, 128)})).verdict == "refuted"


CONSTANTS = {
    "cast.fits": lambda n: n("Cast", f32([1, 3e9]), to=TensorProto.INT32),
    "out": lambda n: n("Mul", n("Cast", n("Shape", "x"), to=TensorProto.INT32), i32(2**30)),
}


@pytest.mark.parametrize("site", CONSTANTS)
def test_a_constant_that_does_not_fit_refutes(tmp_path, site):
    net = Net()
    net.input("uint8", (1, 2))
    y = CONSTANTS[site](net)
    assert runtime(net.model())(counterexample(net.model(), tmp_path, site))[y].min() == -(2**31)


def _binary(op):
    return lambda n, x, ratio, zero: n(f"com.microsoft.{op}", x, f32(ratio), zero, x, ONE, zero, ONE, zero)


def _pool(n, x, ratio, zero):
    return n("com.microsoft.QLinearAveragePool", x, f32(ratio), zero, ONE, zero, kernel_shape=[2], pads=[1, 0])


CASTS = {"add.q": (_binary("QLinearAdd"), 255), "mul.q": (_binary("QLinearMul"), 255**2), "pool.q": (_pool, 255)}


@pytest.mark.parametrize("site", CASTS)
@pytest.mark.parametrize("dtype", [u8, i8])
def test_a_kernels_cast_is_decided_near_its_limit(tmp_path, site, dtype):
    def model(share):
        net, (make, reach) = Net(), CASTS[site]
        make(net, net.input(dtype, (1, 1, 3)), share * 2**31 / reach, dtype(np.iinfo(dtype).min))
        return net.model()

    assert prover.prove(assert_runs_alike(model(0.9999))).verdict == "proved"
    inputs = counterexample(model(1.0001), tmp_path, site)
    (y,) = runtime(model(1.0001))(inputs).values()
    assert np.iinfo(dtype).min in y[inputs["x"] == np.iinfo(dtype).max]
    assert_runs_alike(model(1.0001), [inputs])


def test_a_cast_that_can_only_leave_int32_at_the_bottom_saturates_rightly():
    net = Net()
    _binary("QLinearAdd")(net, net.input("uint8", (9,)), 1e9, u8(255))
    assert prover.prove(assert_runs_alike(net.model())).verdict == "proved"


def _conv(n, x=u8, weights=u8, y=None, sx=ONE, sw=ONE, bias=()):
    operands = n.input(x, (1, 1, 2)), sx, x(0), np.ones((2, 1, 1), weights), sw, weights(0)
    return n("QLinearConv", *operands, ONE, (y or x)(9), *bias)


def _global_pool(n, ratio, side=2):
    n(
        "com.microsoft.QLinearGlobalAveragePool",
        n.input(u8, (1, 1, side, side)),
        f32(ratio * side**2),
        u8(0),
        ONE,
        u8(0),
    )


REFUSED = [
    ("kernel.missing", lambda n: _conv(n, x=i8)),
    ("kernel.missing", lambda n: _conv(n, y=i8)),
    ("scales.single", lambda n: _conv(n, sx=f32([1, 1]))),
    ("scales.count", lambda n: _conv(n, sw=f32([1, 1, 1]))),
    ("bias.count", lambda n: _conv(n, bias=[i32([1])])),
    ("zero_point.single", lambda n: n("MatMulInteger", n.input(u8, (2, 3)), np.ones((3, 1), u8), u8([1, 2]))),
    (
        "zero_point.single",
        lambda n: n("ConvInteger", n.input(u8, (1, 1, 2)), np.ones((2, 1, 1), u8), u8(0), u8([1, 1])),
    ),
    ("pool.exponent", lambda n: _global_pool(n, 256)),
    ("pool.exponent", lambda n: _global_pool(n, 0.999 * 2**-32)),
    ("divisor.nonzero", lambda n: n("Add", n.input(i32, (1,)), n("Div", i32(1), i32(0)))),
]


@pytest.mark.parametrize(("site", "make"), REFUSED)
def test_what_the_runtime_refuses_is_refuted(tmp_path, site, make):
    net = Net()
    make(net)
    inputs = counterexample(net.model(), tmp_path, site)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        runtime(net.model(), settings=SIGNED)(inputs)


def test_an_image_too_large_for_the_global_pool():
    net = Net()
    _global_pool(net, 1e-3, side=4096)
    graph = read(net.model())
    assert [node.operator.site for node in graph.nodes] == ["pool.pixels"]
    with pytest.raises(Exception, match="too large"):
        runtime(net.model())({"x": np.zeros((1, 1, 4096, 4096), u8)})


def test_an_infinite_multiplier_loses_the_zero_point(tmp_path):
    net = Net()
    y = _conv(net, sx=f32(1e30), sw=f32(1e30))
    counterexample(net.model(), tmp_path, "scales.finite")
    assert not runtime(net.model())({"x": np.zeros((1, 1, 2), u8)})[y].any()


@pytest.mark.parametrize(
    "make",
    [
        lambda n: _global_pool(n, 255.99),
        lambda n: _global_pool(n, 2**-32),
        lambda n: _conv(n, sw=f32([-0.3, 0])),
        lambda n: _conv(n, sx=f32(-1e30)),
    ],
)
def test_constants_just_inside_the_limits_are_proved(make):
    net = Net()
    make(net)
    assert prover.prove(assert_runs_alike(net.model())).verdict == "proved"


def test_a_sum_of_stored_bytes_that_vnni_would_saturate_is_refuted():
    def verdict(depth):
        net, weights = Net(), (np.full((8, depth, 1), 127, i8), ONE, i8(0))
        net("QLinearConv", net.input(u8, (1, depth, 1)), ONE, u8(128), *weights, ONE, u8(7))
        return prover.prove(read(net.model())).verdict

    assert (verdict(66308), verdict(66312)) == ("proved", "refuted")


@pytest.mark.slow
def test_a_nearly_silent_input_takes_a_dynamic_bias_past_int32(shared, tmp_path):
    path = shared / "data/edges/dynamic_bias.onnx"
    with np.load(path.with_name("dynamic_bias_witness.npz")) as witness:
        assert_runs_alike(onnx.load(path), [dict(witness), {"x": f32([[[[1, 2], [-3, 4]]]])}])
    claim, *_ = refuted(prover.prove(prover.load(path, input_ranges={"x": (0, 1e-4)}), out=tmp_path))
    with np.load(claim["counterexample"]) as inputs:
        assert claim["site"] == "cast.q" and runtime(onnx.load(path), ["bq"])(inputs)["bq"] == -(2**31)


def test_a_float_input_beside_an_integer_one_gets_all_its_guesses():
    net = Net()
    x, other = net.input(f32, (2,)), net.input(u8, (2,))
    quiet = net("Cast", net("Div", f32(1), net("DynamicQuantizeLinear", x, outputs=3)[1]), to=onnx.TensorProto.INT32)
    total = net("MatMulInteger", other, np.full((2, 1), 100, u8))
    assert prover.prove(read(net.model(quiet, total))).verdict == "refuted"


@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize("scales", [(1, 1, 1.7, 3), (1, 2.3, 0.6, 1)])
@pytest.mark.parametrize("transform", ["half_pixel", "align_corners", "asymmetric"])
def test_a_linear_resize_of_bytes_cannot_wrap(dtype, scales, transform):
    net, ends = Net(), np.iinfo(dtype)
    x = net.input(dtype, (1, 5, 5, 5))
    net("Resize", x, None, f32(scales), mode="linear", coordinate_transformation_mode=transform)
    assert all(node.operator.modelled for node in read(net.model()).nodes)
    for end in ends.min, ends.max:
        (theirs,) = runtime(net.model())({x: np.full((1, 5, 5, 5), end, dtype)}).values()
        assert np.abs(theirs.astype(int) - end).max() <= 1
