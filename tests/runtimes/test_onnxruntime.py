"""What onnxruntime loads, VNNI's saturating sum, and where its fused kernels are not what the file means."""

import json
import os

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import TensorProto

import prover
from prover.runtimes.onnxruntime import catalogue
from tests.conftest import SHARED
from tests.support.documents import command
from tests.support.onnx_cpus import RUNTIMES, run_on
from tests.support.onnx_kernels import lacks_kernel, one_node, refusal
from tests.support.onnx_models import Net, read, samples
from tests.support.onnx_models import runtime as real_runtime
from tests.support.onnx_optimised import optimised

U8, S8, f32 = np.uint8, np.int8, np.float32


def verdicts(folder, model, **options):
    onnx.save(model, folder / "model.onnx")
    report = prover.prove(folder / "model.onnx", **options)
    return [row.verdict for row in report.runtimes], {r.site for r in report.claims if r.verdict == "refuted"}


def shared_faults():
    for folder in "faults", "edges":
        index = SHARED / "data" / folder / "index.json"
        for case in json.loads(index.read_text()) if index.exists() else ():
            for name in {case.get("profile"), *case.get("args", ())} & {"x86-avx2", "arm-neon"}:
                marks = [pytest.mark.slow] * ("attention" in case["file"])  # whose other claims stay open
                yield pytest.param(index.with_name(case["file"]), name, case["verdict"], id=case["file"], marks=marks)


@pytest.mark.parametrize(("path", "runtime", "verdict"), list(shared_faults()))
def test_the_plain_command_finds_what_a_profile_did(path, runtime, verdict):
    rows = {row.name: row.verdict for row in prover.prove(path, timeout=10).runtimes}
    assert tuple(rows) == RUNTIMES and rows[runtime] == verdict
    assert rows["onnxruntime"] == ("refuted" if "depthwise_24_overflow" in path.name else "proved")


@pytest.mark.slow
@pytest.mark.long
def test_the_table_of_kernels_is_the_runtimes():
    wrong = [
        (op, dtype, opset)
        for op in catalogue.SINCE
        for opset in range(catalogue.LEAST_OPSET, catalogue.MOST_OPSETS[""] + 1)
        for dtype in catalogue.TYPES
        if catalogue.takes(op, dtype, opset) == lacks_kernel(op, catalogue.data_place(op), dtype, opset)
    ]
    assert not wrong


@pytest.mark.parametrize(
    ("op", "dtype", "opset", "loads"),
    [("Add", "int8", 13, False), ("Add", "int8", 14, True), ("Max", "int16", 19, False), ("Add", "int32", 29, False)],
)
def test_a_model_with_no_kernel_is_unsupported(tmp_path, op, dtype, opset, loads):
    net = Net(opset)
    net(op, net.input(dtype, [2]), net.input(dtype, [2]))
    assert (verdicts(tmp_path, net.model())[0] == ["unsupported"] * 3) == bool(refusal(net.model())) != loads


def test_the_newest_versions_are_the_runtimes():
    for excess in 0, 1:
        models = [one_node("Identity", 0, "int32", 13) for _ in range(len(catalogue.MOST_OPSETS) + 1)]
        models[-1].ir_version = catalogue.MOST_IR_VERSION + excess
        for model, (domain, most) in zip(models, catalogue.MOST_OPSETS.items(), strict=False):
            (model.opset_import.add(domain=domain) if domain else model.opset_import[0]).version = most + excess
        for model in models:
            for each in model.graph.input:
                each.type.tensor_type.shape.dim.add(dim_value=1)
            assert bool(read(model).missing_kernel) == bool(refusal(model)) == bool(excess)


@pytest.mark.parametrize(("opset", "named", "moves"), [(19, 0, 1), (21, 0, 1), (21, 1, 0), (21, 0, 0)])
def test_x86_refuses_an_int8_quantiser_that_names_its_type(tmp_path, opset, named, moves):
    net, scaling = Net(opset), (f32(0.1), S8(1))
    options = {"output_dtype": TensorProto.INT8} if named else {}
    x = net("DequantizeLinear", net("QuantizeLinear", net.input("float32", (2, 2)), *scaling, **options), *scaling)
    x = net("Reshape", x, np.int64([1, 4])) if moves else x
    weights = net("DequantizeLinear", np.ones((2 + 2 * moves, 1), S8), f32(1), S8(0))
    net.requantised(net("MatMul", x, weights), scaling)
    is_refused = opset == 21 and bool(named or moves)
    assert bool(refusal(net.model())) == is_refused
    assert verdicts(tmp_path, net.model())[0] == ["refuted" if is_refused else "proved"] * 2 + ["proved"]


def long_sum(op, taps, outputs, x_zero, weight, weight_zero):
    net, weights = Net(), np.full((outputs, taps, 1, 1) if "Conv" in op else (taps, outputs), weight)
    x, zeros = (
        net.input(U8, (1, taps, 1, 1) if "Conv" in op else (1, taps)),
        (U8(x_zero), weights.dtype.type(weight_zero)),
    )
    if op == "MatMulInteger":
        net(op, x, weights, *zeros)
    else:
        net(op, x, f32(1), zeros[0], weights, f32(1), zeros[1], f32(2**18), U8(128))
    return net.model()


LONG_SUMS = [
    (("MatMulInteger", 66400, 2, 255, S8(127), 127), True),
    (("MatMulInteger", 66400, 2, 255, U8(255), 255), False),
    (("MatMulInteger", 66000, 1, 255, S8(-128), -128), True),
    (("MatMulInteger", 68000, 1, 255, S8(127), 127), False),
    (("QLinearMatMul", 66400, 1, 255, S8(127), 127), True),
    (("QLinearConv", 66400, 2, 255, S8(127), 127), True),
    (("QLinearConv", 66400, 2, 255, S8(127), 0), True),
    (("QLinearConv", 66400, 8, 128, S8(127), 0), True),
    (("QLinearConv", 66308, 8, 128, S8(127), 0), False),
    (("QLinearConv", 66400, 4, 128, S8(127), 0), True),
    (("QLinearConv", 66400, 2, 128, S8(127), 0), False),
    (("QLinearConv", 66402, 8, 128, S8(127), 0), False),
]


@pytest.mark.parametrize(("options", "saturates"), LONG_SUMS)
def test_vnni_saturates_the_sum_of_the_stored_bytes(options, saturates):
    graph = read(model := long_sum(*options))
    report = prover.prove(graph, timeout=20)
    assert any(r.site.endswith(".raw") and r.verdict == "refuted" for r in report.claims) == saturates
    assert saturates or report.verdict == "proved"
    inputs = list(samples(graph))
    for arrays, real in zip(inputs, *run_on("onnxruntime", [(model, inputs)]), strict=True):
        np.testing.assert_array_equal(*prover.run(graph, arrays).values(), *real.values())


def test_a_running_sum_that_may_turn_back_is_not_modelled():
    weights = np.full(66500, 127, S8)
    weights[7] = -1
    assert prover.prove(read(long_sum("MatMulInteger", 66500, 1, 255, weights[:, None], 127))).verdict != "proved"


def biased(stored, scale, zero=0):
    net = Net()
    x = net("DequantizeLinear", net.input(U8, (1, 2)), f32(0.01), U8(0))
    weights = net("DequantizeLinear", np.ones((2, 1), S8), f32(0.01), S8(0))
    bias = net("DequantizeLinear", np.int32([stored]), f32(1e-4 * scale), np.int32(zero))
    net("QuantizeLinear", net("Gemm", x, weights, bias), f32(0.01), U8(0))
    return net.model()


def unfused(model, inputs):
    """What the file means, in floats."""
    return onnx.reference.ReferenceEvaluator(model).run(None, inputs)[0].astype(int)


@pytest.mark.parametrize(
    ("bias", "is_wrong"),
    [((5000, 1.5), True), ((5000, 1, 900), True), ((5000, 1.005), False), ((10, 1.5), False), ((10**7, 1.5), False)],
)
def test_a_bias_in_another_unit_is_refuted_if_that_shows(tmp_path, bias, is_wrong):
    model, inputs = biased(*bias), {"x": U8([[9, 200]])}
    (real,) = run_on("onnxruntime", [(model, [inputs])])[0][0].values()
    assert (np.abs(real - unfused(model, inputs)).max() > 1) == is_wrong
    assert verdicts(tmp_path, model)[1] == ({"bias.scale"} if is_wrong else set())


@pytest.mark.parametrize(("side", "is_wrong"), [(5, True), (4, False)])
def test_a_pool_that_counts_past_its_padding_is_refuted(tmp_path, side, is_wrong):
    net, inputs = Net(), {"x": np.full((1, 1, side, side), 200, U8)}
    x = net("DequantizeLinear", net.input(U8, (1, 1, side, side)), f32(1), U8(0))
    pooled = net("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, count_include_pad=1)
    net("QuantizeLinear", pooled, f32(1), U8(0))
    (real,) = run_on("onnxruntime", [(net.model(), [inputs])])[0][0].values()
    assert (real != 200).any() == is_wrong
    assert verdicts(tmp_path, net.model())[1] == ({"pool.count"} if is_wrong else set())


def test_a_proof_allows_for_the_float_sum_where_x86_does_not_fuse():
    """The greatest sum, 254, rounds down at a tie. In floats it may round up."""
    net = Net()
    x, weights = (net("DequantizeLinear", v, f32(1), S8(0)) for v in (net.input(S8, (1, 2)), np.ones((2, 1), S8)))
    net("QuantizeLinear", net("MatMul", x, weights), f32(508), S8(0))
    most = {}
    for runtime in RUNTIMES:
        (most[runtime],) = (
            r.proved[1] for r in prover.prove(read(net.model(), runtime=runtime)).claims if r.site == "out"
        )
    assert most == {"onnxruntime": 1, "x86-avx2": 1, "arm-neon": 0}


@pytest.mark.parametrize(("x_zero", "weight_zero"), [(1, 1), (0, 1), (1, 0)])
def test_a_gemm_with_a_zero_point_left_out_stays_in_floats(tmp_path, x_zero, weight_zero):
    net = Net()
    x = net("DequantizeLinear", net.input(U8, (1, 2)), f32(1), *[U8(0)] * x_zero)
    net("Gemm", x, net("DequantizeLinear", np.full((2, 1), 127, S8), f32(1), *[S8(0)] * weight_zero))
    is_fused = any(node.op_type == "QGemm" for node in optimised(net.model()).node)
    assert is_fused == bool(x_zero and weight_zero)
    assert verdicts(tmp_path, net.model())[1] == ({"matmul.pair"} if is_fused else set())


def moved_about(seed):
    """Dequantised int8 values that go through some moves, and on the way may be quantised again or read twice."""
    net = Net(21, seed)
    scaling, random, outputs = (f32(0.1), S8(1)), net.random, []
    x = net.requantised(net("Sin", net.input("float32", (1, 2, 3, 3))), scaling)
    steps = [
        lambda x: net("Reshape", x, np.int64([1, 2, 3, 3])),
        lambda x: net("Slice", x, np.int64([-1]), np.int64([-9]), np.int64([1]), np.int64([-1])),
        lambda x: net("Transpose", x, perm=[0, 1, 3, 2]),
        lambda x: net("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1]),
        lambda x: net.requantised(x, scaling),
        lambda x: net.requantised(x, (f32(0.3), S8(5))),
        lambda x: net("Cos", x),
    ]
    others = lambda x: x, lambda x: net("Abs", x), lambda x: net("QuantizeLinear", x, f32(0.7), S8(3))
    for step in random.permutation(len(steps))[: random.integers(1, 5)]:
        if random.random() < 0.2:
            outputs.append(others[random.integers(3)](x))
        x = steps[step](x)
    return net.model(x, *outputs)


def test_x86_refuses_just_the_moves_that_we_say():
    said, wrong = [], []
    for seed in range(int(os.environ.get("ONNX_MODELS", 1)) * 200):
        model = moved_about(seed)
        said.append(any(node.operator.name == "kernel_fault" for node in read(model).nodes))
        wrong += [seed] * (said[-1] != bool(refusal(model)))
    assert not wrong and 0.1 < np.mean(said) < 0.9


def joining(op, shapes=((1, 2, 3, 3),) * 2, seed=0, dtype=U8):
    net = Net(seed=seed)
    operands = [net("DequantizeLinear", net.input(dtype, shape), *net.scaling(dtype)) for shape in shapes]
    net("QuantizeLinear", net(op, *operands), *net.scaling(dtype, 0.1))
    return net.model()


def assumed(folder, model, **options):
    onnx.save(model, folder / "model.onnx")
    return " ".join(each.text for each in prover.prove(folder / "model.onnx", **options).assumptions)


@pytest.mark.parametrize("op", ["Add", "Mul"])
@pytest.mark.parametrize("dtype", [U8, S8])
def test_x86s_rounding_is_stated_until_arms_is_covered_too(tmp_path, op, dtype):
    def is_stated(**options):
        return "round as on x86" in assumed(tmp_path, joining(op, dtype=dtype), **options)

    assert is_stated(runtime="onnxruntime") and is_stated(runtime=["x86-avx2", "onnxruntime"])
    assert is_stated(profiles=["acc32", "arm-neon"]), "Arm is not asked about acc32"
    assert not (is_stated() or is_stated(runtime="x86-avx2") or is_stated(runtime=["onnxruntime", "arm-neon"]))


def test_a_comparison_and_a_bundle_state_x86s_rounding(tmp_path, capsys):
    onnx.save(joining("Add"), path := tmp_path / "model.onnx")
    assert (
        command(capsys, path, "--profile", "acc32", "--profile", "arm-neon", "--proof", tmp_path / "bundle").code == 0
    )
    for report in prover.check(tmp_path / "bundle"), prover.compare(path):
        assert any("round as on x86" in each.text for each in report.assumptions)


def test_a_layer_that_rounds_alike_assumes_nothing(tmp_path):
    assert not assumed(tmp_path, joining("Sigmoid", [(4,)]), runtime="onnxruntime")


def test_a_layout_is_assumed_just_where_the_order_of_an_adds_operands_shows():
    """The kernel takes the operand that is constant along its inner loop second."""
    values, found = np.arange(256, dtype=U8), []
    for seed in range(12):
        model = joining("Add", [(256, 1), (1, 256)], seed)
        by_rows = real_runtime(model)({"x": values[:, None], "x1": values[None]})
        by_columns = real_runtime(joining("Add", [(1, 256), (256, 1)], seed))(
            {"x": values[None], "x1": values[:, None]}
        )
        (first,), (second,) = by_rows.values(), by_columns.values()
        found.append(not np.array_equal(first, second.T))
        assert read(model, runtime="x86-avx2").assumes("runtime") == found[-1]
        assert not read(joining("Add", seed=seed), runtime="x86-avx2").assumptions
    assert 0 < sum(found) < len(found)
