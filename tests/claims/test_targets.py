"""The built-in profiles, against published cases, the real onnxruntime, and each rule's own edge."""

import itertools
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import prover
from prover.claims.request import claims_request
from prover.graph.inputs import bind_inputs
from prover.graph.run import Run
from tests.support.kernels_x86 import run_without_vnni
from tests.support.onnx_models import Net, read
from tests.support.tflite_layers import Layer
from tests.support.tflite_runtimes import read as read_tflite

U8, S8, ONE = np.uint8, np.int8, np.float32(1)


def broken(report):
    return {result.site for result in report.claims if result.verdict != "proved"}


def test_published_faults_get_their_verdicts(shared):
    folder = shared / "data/faults"
    cases = [case for case in json.loads((folder / "index.json").read_text()) if case["profile"]]
    found = {case["file"]: prover.prove(folder / case["file"], profiles=case["profile"]).verdict for case in cases}
    assert len(found) >= 8 and found == {case["file"]: case["verdict"] for case in cases}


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


def test_x86_pairs_and_exemptions_are_onnxruntimes():
    """On the largest input, the runtime differs from exact arithmetic just where a pair's claim is broken."""
    request, cases, expected = claims_request(["x86-avx2"], None, None), [], []
    for op, x_type, w_type, shape, groups, outputs, count in X86:
        for weights in pair_weights(op, w_type, shape, outputs):
            graph = read(model := layer(op, x_type, weights, groups))
            x = graph.tensors[graph.inputs[0]]
            inputs = {x.name: np.full(x.shape, np.iinfo(x_type).max, x.dtype)}
            program = request.lower(graph)
            run = Run.single(program, bind_inputs(graph, inputs))
            claims = [(c, program.nodes[c.node].site(c.site)) for c in request.demands(program).claims]
            assert not any(claim.unconfirmed for claim, _ in claims)
            cases.append((model, inputs))
            saturates = any(run.extremes(site.stage).hi[0] > claim.limit[1] for claim, site in claims)
            expected.append((saturates, *prover.run(graph, inputs).values(), (op, x_type, weights)))
        assert sum(saturates for saturates, *_ in expected[-len(list(pair_weights(op, w_type, shape, 1))) :]) == count
    for (real,), (saturates, exact, case) in zip(run_without_vnni(cases), expected, strict=True):
        assert (real != exact).any() == saturates, case


@pytest.mark.slow
def test_the_session_option_is_a_remedy_only_where_it_helps():
    cases, advised = [], []
    for op, opset, variable in itertools.product(["MatMulInteger", "QLinearMatMul", "MatMul"], [19, 21], [False, True]):
        model = layer(op, U8, weights := np.full((2, 1), 127, S8), opset=opset, variable=variable)
        graph = read(model)
        inputs = {"x": np.full((1, 2), 255, graph.tensors[graph.inputs[-1]].dtype)} | (
            {"w": weights} if variable else {}
        )
        (failure,) = (r for r in prover.prove(graph, profiles="x86-avx2").claims if r.counterexample)
        cases.append((model, inputs))
        advised.append(("x64quantprecision" in failure.claim.remedy, (op, opset, variable)))
    results = run_without_vnni(cases, {"session.x64quantprecision": "1"})
    for (model, inputs), (real,), (is_advised, case) in zip(cases, results, advised, strict=True):
        helps = np.array_equal(real, *prover.run(read(model), inputs).values())
        # A graph does not keep its opset, so no QLinearMatMul gets the advice.
        assert is_advised == helps or (helps and case == ("QLinearMatMul", 19, False)), case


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


def test_an_x86_counterexample_changes_the_runtimes_result_and_reduce_range_mends_it(tmp_path):
    full, reduced = quantised(tmp_path, False), quantised(tmp_path, True)
    failure = next(r for r in prover.prove(full, profiles="x86-avx2").claims if r.counterexample)
    assert failure.site == "conv.pair" and "reduce_range" in failure.claim.remedy
    assert prover.prove(reduced, profiles="x86-avx2").verdict == "proved"
    inputs = failure.counterexample.inputs
    real = run_without_vnni([(onnx.load(path), inputs) for path in (full, reduced)])
    exact = [list(prover.run(path, inputs).values()) for path in (full, reduced)]
    assert list(map(np.array_equal, real, exact)) == [False, True]


def test_an_int8_qdq_layer_that_x86_leaves_in_floats_has_no_pairs():
    net = Net()
    x, weights = (net("DequantizeLinear", v, ONE, S8(0)) for v in (net.input(S8, [1, 2]), np.full((2, 1), 127, S8)))
    net.requantised(net("MatMul", x, weights), (np.float32(512), S8(0)))
    graph, inputs = read(net.model()), {"x": np.full((1, 2), 127, S8)}
    assert prover.prove(graph, profiles="x86-avx2").verdict == "proved"
    assert np.array_equal(run_without_vnni([(net.model(), inputs)])[0], list(prover.run(graph, inputs).values()))


@pytest.mark.parametrize("profile", ["arm-neon", "x86-avx2"])
def test_a_target_for_bytes_says_nothing_of_int16_layers(profile):
    report = prover.prove(read_tflite(Layer("FULLY_CONNECTED", (1, 8), dtype="int16").write()), profiles=profile)
    assert (report.verdict, report.reason) == ("unknown", "it does not know how this target multiplies int16 by int8")


@pytest.mark.parametrize(("profile", "bits"), [("ethos-u55", 40), ("ethos-u85", 48), ("dsp48", 48)])
def test_wide_accumulators_end_at_their_width(profile, bits):
    for excess, verdict in (0, "proved"), (1, "refuted"):
        bias = (1 << bits - 1) - 32768 + excess
        dense = Layer("FULLY_CONNECTED", (1, 1), 1, dtype="int16", fill=1, offset=bias, factor=2**-22)
        report = prover.prove(read_tflite(dense.write()), profiles=profile)
        assert report.verdict == verdict
        assert any(result.get("unconfirmed") for result in report.to_dict()["claims"])


@pytest.mark.parametrize(
    ("profile", "most", "weight", "bias", "verdict"),
    [
        ("int32-strict", (1 << 30) - 1, 1, -5, "proved"),
        ("int32-strict", 1 << 30, 1, -5, "refuted"),
        ("fp32", 1 << 23, 1, -5, "proved"),
        ("fp32", 1 << 23, 1, 1, "refuted"),
        ("dsp48", (1 << 26) - 1, -(1 << 17), 0, "proved"),
        ("dsp48", 1 << 26, 1, 0, "refuted"),
        ("dsp48", 1, 1 << 17, 0, "refuted"),
        ("npu", 32767, -128, 0, "proved"),
        ("npu", 32768, 1, 0, "refuted"),
        ("npu", 1, 128, 0, "refuted"),
        ("acc32", 1 << 30, 1, -5, "refuted"),
        ("acc64", 1 << 30, 1, -5, "proved"),
        ("x86-avx2", 1, 1, 0, "unknown"),
    ],
)
def test_edges_of_a_sum_of_two_terms(profile, most, weight, bias, verdict):
    net = prover.Builder()
    graph = net.build(net.dense(net.input([2], 0, most), [[weight, weight]], bias))
    assert prover.prove(graph, profiles=profile).verdict == verdict


def test_fp32_covers_tensors_outside_sums():
    net = prover.Builder()
    graph = net.build(net.multiply(net.input([1], 0, 4097), net.input([1], 0, 4097)))
    assert broken(prover.prove(graph, profiles="fp32")) == {"out"}


def test_several_profiles_make_one_table_with_remedies(shared, tmp_path):
    command = [sys.executable, "-m", "prover", shared / "data/faults/pair_overflow.onnx"]
    command += ["--profile", "x86-avx2", "--profile", "arm-neon", "--profile", "fp32"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert done.returncode == 1
    (_, _, *targets), (_, *verdicts) = (next(row for row in rows if row[:1] == [word]) for word in ("node", "all"))
    assert dict(zip(targets, verdicts, strict=True)) == {"x86-avx2": "refuted", "arm-neon": "proved", "fp32": "proved"}
    assert "reduce_range" in done.stdout and "u8u8" in done.stdout
