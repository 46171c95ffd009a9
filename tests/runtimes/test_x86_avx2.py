"""The pairs of x86 without VNNI, against onnxruntime under valgrind."""

import itertools

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import prover
from tests.support.documents import command
from tests.support.onnx_cpus import run_on
from tests.support.onnx_models import Net, read

U8, S8, ONE = np.uint8, np.int8, np.float32(1)
AVX2 = "x86-avx2"


def layer(op, x_type, weights, groups=1, opset=19, variable=False):
    """One layer, whose output steps are 512 of its sum. QDQ layers have floats at both ends."""
    net, is_conv = Net(opset), "Conv" in op
    shape = (1, weights.shape[1] * groups, *weights.shape[2:]) if is_conv else (1, len(weights))
    x_zero, w_zero, attributes = x_type(0), weights.dtype.type(0), {"group": groups} if is_conv else {}
    y = np.float32(512), x_type(0)
    weights = net.input(weights.dtype, weights.shape, "w") if variable else weights
    if op.endswith("Integer"):
        net(op, net.input(x_type, shape, "x"), weights, x_zero, w_zero, **attributes)
    elif op.startswith("QLinear"):
        net(op, net.input(x_type, shape, "x"), ONE, x_zero, weights, ONE, w_zero, *y, **attributes)
    else:
        x = net.requantised(net.input("float32", shape, "x"), (ONE, x_zero))
        net.requantised(net(op, x, net("DequantizeLinear", weights, ONE, w_zero), **attributes), y)
    return net.model()


def pair_weights(op, dtype, shape, groups):
    """A weight tensor for each pair of taps, with the type's largest value at both."""
    for pair in itertools.combinations(range(np.prod(shape)), 2):
        weights = np.zeros((1, np.prod(shape)), dtype)
        weights[0, pair] = np.iinfo(dtype).max
        yield weights.reshape(1, *shape).repeat(groups, 0) if "Conv" in op else weights.T


# The operator, the types, one output's weights, the groups, the outputs, and how many pairs of taps saturate.
X86 = [
    ("MatMulInteger", U8, S8, (5,), 1, 1, 2),
    ("MatMulInteger", U8, U8, (3,), 1, 1, 0),
    ("MatMulInteger", S8, S8, (3,), 1, 1, 0),
    ("MatMulInteger", S8, U8, (3,), 1, 1, 0),
    ("QLinearMatMul", U8, S8, (4,), 1, 1, 2),
    ("QLinearConv", U8, S8, (3, 1, 2), 1, 1, 3),
    ("QLinearConv", U8, S8, (4, 2, 1), 1, 16, 4),
    ("QLinearConv", U8, S8, (3, 2, 1), 2, 2, 3),
    ("QLinearConv", U8, S8, (1, 2, 2), 16, 16, 0),
    ("QLinearConv", U8, S8, (1, 2, 2), 1, 1, 0),
    ("QLinearConv", U8, S8, (1, 2, 2), 2, 4, 2),
    ("QLinearConv", S8, S8, (2, 1, 2), 1, 1, 0),
    ("ConvInteger", U8, S8, (2, 1, 2), 1, 1, 0),
    ("ConvInteger", S8, U8, (3, 1, 2), 1, 1, 3),
    ("Conv", S8, S8, (3, 1, 2), 1, 1, 3),
    ("Conv", U8, S8, (2, 1, 2), 1, 1, 2),
    ("Conv", S8, S8, (1, 2, 2), 3, 3, 0),
    ("MatMul", S8, S8, (4,), 1, 1, 2),
    ("Gemm", S8, S8, (4,), 1, 1, 2),
]


def quantised(folder, reduce_range):
    """A small float network, as onnxruntime's own tool quantises it."""
    net = Net(opset=13)
    x, shapes = net.input("float32", [1, 3, 8, 8]), [(8, 3, 3, 3), (4, 8, 3, 3)]
    for shape in shapes:
        x = net("Conv", x, net.values("float32", shape) / 9, net.values("float32", shape[:1]), pads=[1] * 4)
    model = net.model()
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, 4, 8, 8]))
    batches = iter([{"x": net.values("float32", (1, 3, 8, 8))} for _ in range(4)])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx", path := folder / f"{reduce_range}.onnx", reader, quantization.QuantFormat.QOperator,
        per_channel=True, reduce_range=reduce_range, activation_type=quantization.QuantType.QUInt8,
    )  # fmt: skip
    return path


def result(model, inputs, runtime=AVX2):
    (values,) = prover.run(read(model, runtime=runtime), inputs).values()
    return values


@pytest.mark.slow
def test_the_pairs_that_saturate_are_onnxruntimes(tmp_path):
    cases = []
    for op, x_type, w_type, shape, groups, outputs, count in X86:
        saturating = 0
        for weights in pair_weights(op, w_type, shape, outputs):
            graph = read(model := layer(op, x_type, weights, groups), runtime=AVX2)
            x = graph.tensors[graph.inputs[0]]
            inputs = {x.name: np.full(x.shape, np.iinfo(x_type).max, x.dtype)}
            differs = (result(model, inputs) != result(model, inputs, "onnxruntime")).any()
            assert prover.prove(graph).verdict == ("refuted" if differs else "proved")
            saturating += differs
            cases.append((model, [inputs]))
        assert saturating == count, op
    for (model, (inputs,)), (real,) in zip(cases, run_on(AVX2, cases), strict=True):
        np.testing.assert_array_equal(result(model, inputs), *real.values())


@pytest.mark.slow
def test_the_session_option_is_a_remedy_only_where_it_helps():
    cases, advised = [], []
    for op, opset, variable in itertools.product(["MatMulInteger", "QLinearMatMul", "MatMul"], [19, 21], [False, True]):
        model = layer(op, U8, weights := np.full((2, 1), 127, S8), opset=opset, variable=variable)
        graph = read(model, runtime=AVX2)
        x = np.full((1, 2), 255, graph.tensors[graph.inputs[-1]].dtype)
        (failure,) = (r for r in prover.prove(graph).claims if r.counterexample)
        cases.append((model, [{"x": x} | ({"w": weights} if variable else {})]))
        advised.append("x64quantprecision" in failure.claim.remedy)
    results = run_on(AVX2, cases, {"session.x64quantprecision": "1"})
    exact = [result(model, inputs, "onnxruntime") for model, (inputs,) in cases]
    assert advised == [np.array_equal(ours, *real.values()) for ours, (real,) in zip(exact, results, strict=True)]


@pytest.mark.slow
def test_counterexamples_change_the_runtimes_result_and_reduce_range_mends_it(tmp_path):
    full, reduced = quantised(tmp_path, False), quantised(tmp_path, True)
    report = prover.prove(full)
    assert [row.verdict for row in report.runtimes] == ["proved", "refuted", "proved"]
    failures = [r for r in report.claims if r.counterexample]
    assert [(r.site, r.runtimes) for r in failures] == [("conv.pair", (AVX2,))] * 2
    assert "reduce_range" in failures[0].claim.remedy
    assert prover.prove(reduced).verdict == "proved"
    inputs = [failure.counterexample.inputs for failure in failures]
    cases = [(onnx.load(path), inputs) for path in (full, reduced)]
    for (model, _), reals, is_exact in zip(cases, run_on(AVX2, cases), (False, True), strict=True):
        for arrays, real in zip(inputs, reals, strict=True):
            np.testing.assert_array_equal(result(model, arrays), *real.values())
            assert np.array_equal(result(model, arrays, "onnxruntime"), *real.values()) == is_exact


def test_a_pair_that_the_ranges_keep_small_is_a_plain_sum_to_a_proof(tmp_path):
    onnx.save(layer("MatMulInteger", U8, np.full((4, 1), 127, S8)), path := tmp_path / "model.onnx")
    for most, verdict in (129, "proved"), (130, "refuted"):
        report = prover.prove(prover.load(path, input_ranges={"x": (0, most)}), runtime=AVX2)
        (out,) = (r for r in report.claims if r.site == "out")
        assert report.verdict == verdict
        assert out.proved == ((0, 4 * 127 * most) if verdict == "proved" else (-(2**31), 2**31 - 1))


@pytest.mark.slow
def test_a_claim_that_only_exact_pairs_would_break_is_not_refuted():
    """The saturated sum is at most 32,767, and then the Add fits."""
    net = Net()
    total = net("MatMulInteger", net.input(U8, (1, 2)), np.full((2, 1), 127, S8))
    net("Add", total, np.int32(2**31 - 40000), name="add")
    verdicts = {}
    for runtime in "onnxruntime", AVX2:
        claims = prover.prove(read(net.model(), runtime=runtime), timeout=20).claims
        verdicts[runtime] = next(r.verdict for r in claims if r.name == "add")
    assert verdicts["onnxruntime"] == "refuted" and verdicts[AVX2] != "refuted"


@pytest.mark.slow
def test_a_claim_that_only_saturated_pairs_break_is_not_proved():
    net = Net()
    x = net.input(U8, (1, 2))
    saturated = net("MatMulInteger", x, np.full((2, 1), 127, S8))
    exact = net("MatMulInteger", x, np.full((2, 1), 127, U8))
    net("Sub", net("Sub", saturated, exact), np.int32(2**31 - 1), name="difference")
    claims = prover.prove(read(net.model(), runtime=AVX2), timeout=20).claims
    assert next(r.verdict for r in claims if r.name == "difference") != "proved"


def test_an_int8_qdq_layer_that_x86_leaves_in_floats_has_no_pairs():
    net = Net()
    x, weights = (net("DequantizeLinear", v, ONE, S8(0)) for v in (net.input(S8, [1, 2]), np.full((2, 1), 127, S8)))
    net.requantised(net("MatMul", x, weights), (np.float32(512), S8(0)))
    graph = read(net.model(), runtime=AVX2)
    assert prover.prove(graph).verdict == "proved" and "in floats" in graph.warnings[0]
    assert result(net.model(), {"x": np.full((1, 2), 127, S8)}) == 512 * 63


@pytest.mark.parametrize(("op", "x_type", "flag"), [("MatMul", S8, "exact_on_x86"), ("ConvTranspose", U8, "in_floats")])
@pytest.mark.parametrize("runtime", ["onnxruntime", AVX2, "arm-neon"])
def test_formulas_say_the_same_of_a_layer_on_every_runtime(tmp_path, op, x_type, flag, runtime):
    net, shape = Net(), (1, 1, 1)[: 2 + ("Conv" in op)]
    x, weights = (
        net("DequantizeLinear", net.input(x_type, shape), ONE),
        net("DequantizeLinear", np.ones(shape, S8), ONE),
    )
    net("QuantizeLinear", net(op, x, weights), ONE, x_type(0))
    (profile := tmp_path / "own.toml").write_text(f'[[rule]]\nstages = ["acc"]\nbits = 2\nwhen.formula = "{flag}"\n')
    assert prover.prove(read(net.model(), runtime=runtime), profiles=profile).verdict == "refuted"


@pytest.mark.parametrize(("weight", "codes"), [(64, {0}), (127, {1, 3})])
def test_a_comparison_is_proved_only_where_no_pair_saturates(capsys, tmp_path, weight, codes):
    onnx.save(layer("MatMulInteger", U8, np.full((2, 1), weight, S8)), tmp_path / "model.onnx")
    assert command(capsys, "compare", tmp_path / "model.onnx", "--out", tmp_path, "--timeout", 20).code in codes
