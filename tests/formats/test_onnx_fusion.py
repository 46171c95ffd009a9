"""QDQ files have a sum exactly where onnxruntime fuses one; and what its quantiser emits is read."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

import prover
from prover.graph.program import Program
from tests.support.onnx_models import SIGNED, Net, assert_runs_alike, fused_operators, read, runtime, samples

f32, i64 = np.float32, np.int64
X, W, Y = f32(0.05), f32(0.01), f32(0.4)
SUMS = {"QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat", "QLinearGlobalAveragePool"}


class Qdq(Net):
    def start(self, shape=(1, 4, 6, 6), dtype="uint8"):
        return self.requantised(self.input("float32", shape), (X, np.array(100, dtype)))

    def weights(self, shape=(4, 4, 3, 3), axis=None):
        channels = () if axis is None else shape[axis]
        scaling = np.full(channels, W), np.zeros(channels, np.int8)
        return self("DequantizeLinear", self.values("int8", shape), *scaling, axis=axis or 0)

    def bias(self, scale=X * W):
        return self("DequantizeLinear", self.values("int16", 4).astype(np.int32), scale)

    def conv(self, x=None):
        return self("Conv", x or self.start(), self.weights(), self.bias(), pads=[1, 1, 1, 1])

    def end(self, x, zero=100, dtype="uint8"):
        return self.requantised(x, (Y, np.array(zero, dtype)))


def _two_quantisers(n):
    x, y = n.conv(), (n.constant(Y), n.constant(np.uint8(100)))
    return n("Concat", n.requantised(x, y), n.requantised(x, y), axis=0)


def _quantised_in_training(n):
    weights = n.requantised(n.values("float32", (4, 4, 3, 3)), (f32(0.06), np.int8(0)))
    return n.end(n("Conv", n.start(), weights, n.values("float32", 4)))


def _residual(n):
    x = n.start()
    return n.end(n("Relu", n("Add", n.end(n.conv(x)), x)), 0)


CROSSED = [
    lambda n, x: n("Reshape", x, i64([1, 4, 4, 9])),
    lambda n, x: n("Transpose", x, perm=[0, 1, 3, 2]),
    lambda n, x: n("MaxPool", x, kernel_shape=[2, 2]),
    lambda n, x: n("Slice", x, i64([1]), i64([5]), i64([2])),
    lambda n, x: n("Identity", x),
]
FUSED = {
    "conv": lambda n: n.end(n.conv()),
    "by channel, no bias": lambda n: n.end(n("Conv", n.start(), n.weights(axis=0))),
    "int8": lambda n: n.end(n.conv(n.start(dtype="int8")), 5, "int8"),
    "float bias": lambda n: n.end(n("Conv", n.start(), n.weights(axis=0), n.values("float32", 4))),
    "float weights that are quantised": _quantised_in_training,
    "relu": lambda n: n.end(n("Relu", n.conv()), 0),
    "clip": lambda n: n.end(n("Clip", n.conv(), f32(0), f32(102)), 0),
    "clip within half a step": lambda n: n.end(n("Clip", n.conv(), f32(0), f32(101.9)), 0),
    "relu and pool": lambda n: n.end(n("MaxPool", n("Relu", n.conv()), kernel_shape=[2, 2]), 0),
    "two like quantisers": _two_quantisers,
    "residual": _residual,
    "float weights": lambda n: n.end(n("Conv", n.start(), n.values("float32", (4, 4, 1, 1)), n.values("float32", 4))),
    "padded first": lambda n: n.end(n.conv(n("Pad", n.start(), i64([0, 0, 1, 2] * 2)))),
    "times one, plus zero": lambda n: n.end(n("Add", n.conv(n("Mul", n.start(), f32(1))), f32(0))),
    "two pairs": lambda n: n.end(n("Conv", n.requantised(n.start(), (X * 2, np.uint8(7))), n.weights())),
    "add of a batch": lambda n: n.end(n("Add", n("MatMul", n.start(), n.weights((6, 4))), n.values("float32", 4))),
    "gemm and sum": lambda n: n.end(n("Sum", n.bias(), n("Gemm", n.start((3, 6)), n.weights((6, 4))))),
    **{f"move {i} before": lambda n, move=move: n.end(n.conv(move(n, n.start()))) for i, move in enumerate(CROSSED)},
    **{f"move {i} after": lambda n, move=move: n.end(move(n, n.conv())) for i, move in enumerate(CROSSED)},
    "matmul": lambda n: n.end(n("MatMul", n.start(), n.weights((6, 4), axis=1))),
    "matmul to floats": lambda n: n("MatMul", n.start(), n.weights((6, 4))),
    "matmul of activations": lambda n: n.end(n("MatMul", n.start(), n.start())),
    "matmul, transposed": lambda n: n.end(n("MatMul", n.start(), n("Transpose", n.weights((4, 6))))),
    "matmul and add": lambda n: n.end(
        n("Add", n("MatMul", n.start((3, 6)), n.weights((6, 4))), n.values("float32", 4))
    ),
    "gemm": lambda n: n.end(n("Gemm", n.start((3, 6)), n.weights((4, 6), axis=0), n.bias(), transB=1)),
    "gemm with alpha": lambda n: n.end(n("Gemm", n.start((3, 6)), n.weights((6, 4)), alpha=0.3)),
    "gemm to floats": lambda n: n("Gemm", n.start((3, 6)), n.weights((6, 4)), n.bias()),
    "global pool": lambda n: n.end(n("GlobalAveragePool", n.start())),
}


def sums(graph):
    return [
        node
        for node in graph.nodes
        if node.operator.name in ("conv", "conv_transpose", "matmul", "qlinear_global_pool")
    ]


@pytest.mark.parametrize("case", FUSED)
def test_groups_that_the_runtime_fuses(case):
    net = Qdq()
    model = net.model(FUSED[case](net))
    graph = assert_runs_alike(model, inner=False, settings={})
    assert len(sums(graph)) == sum(op in SUMS for op in fused_operators(model)) == 1
    (main,) = (node for node in net.nodes if node.op_type in ("Conv", "Gemm", "MatMul", "GlobalAveragePool"))
    assert (sums(graph)[0].name, sums(graph)[0].source_op) == (main.name, main.op_type)


def _nibbles(n, dtype, shape):
    values = n.random.integers(-8, 8, shape) + 8 * (dtype == TensorProto.UINT4)
    n.initialisers.append(helper.make_tensor(f"c{len(n.initialisers)}", dtype, shape, values.ravel().tolist()))
    return n("DequantizeLinear", n.initialisers[-1].name, W)


def _transposed(shape, axis=None, **options):
    return lambda n: n("ConvTranspose", n.start(), n.weights(shape, axis), **options)


IN_FLOATS = {
    "float output": lambda n: n.conv(),
    "relu that matters": lambda n: n("Relu", n.conv()),
    "bias of another scale": lambda n: n("Conv", n.start(), n.weights(), n.bias(f32(0.3))),
    "float bias": lambda n: n("Conv", n.start(), n.weights(axis=0), f32([1, 2, 3, 1e9])),
    "16 bits": lambda n: n.conv(n.start(dtype="int16")),
    "4 bits": lambda n: n("Conv", n.start(), _nibbles(n, TensorProto.INT4, (3, 4, 3, 1))),
    "4 bits, unsigned": lambda n: n("Conv", n.start((1, 3, 6, 6)), _nibbles(n, TensorProto.UINT4, (3, 3, 3, 1))),
    "negative and zero scales": lambda n: n(
        "Conv",
        n.start(),
        n("DequantizeLinear", n.values("int8", (3, 4, 1, 1)), f32([W, 0, -W]), np.int8([0] * 3), axis=0),
    ),
    "flattened first": lambda n: n("MatMul", n("Flatten", n.start()), n.start((144, 4))),
    "relu first": lambda n: n.conv(n("Relu", n.start())),
    "scaled first": lambda n: n("MatMul", n("Transpose", n("Div", n.start(), f32(8)), perm=[0, 1, 3, 2]), n.start()),
    "reflected first": lambda n: n.conv(n("Pad", n.start(), i64([0, 0, 1, 1] * 2), mode="reflect")),
    "alpha and beta": lambda n: n("Gemm", n.start((3, 6)), n.weights((6, 4)), n.bias(), alpha=0.5, beta=2.0),
    "transposed conv": _transposed((4, 3, 3, 2), 1, strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0]),
    "transposed conv in groups": _transposed((4, 3, 2, 2), 1, group=2, dilations=[2, 1]),
    "transposed conv by depth": _transposed((4, 2, 2, 2), 0, group=4),
    "transposed conv, upper": _transposed((4, 3, 3, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    "transposed conv, lower": _transposed((4, 3, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    "transposed conv to a shape": _transposed((4, 3, 3, 4), strides=[2, 2], output_shape=[12, 11]),
}


@pytest.mark.parametrize("case", IN_FLOATS)
def test_a_layer_that_the_runtime_leaves_in_floats_has_a_back_ends_sum(case):
    net = Qdq(21)
    model = net.model(IN_FLOATS[case](net))
    graph = assert_runs_alike(model, [next(samples(read(model)))], inner=False, tolerance=1e-3)
    ((site,), (node,)) = [site for _, site in Program(graph).sites() if site.role == "acc"], sums(graph)
    assert node.operator.in_floats and not SUMS.intersection(fused_operators(model))
    assert site.limit[1] == (2**63 if case == "16 bits" else 2**31) - 1
    assert any("in floats" in warning and node.name in warning for warning in graph.warnings)
    assert prover.prove(graph).verdict == "proved"


def test_a_sum_is_refuted_behind_a_layer_in_floats():
    net = Qdq()
    x = net.end(net("Relu", net.conv()))
    bias = net("DequantizeLinear", np.full(4, 2**31 - 9, np.int32), Y * W)
    net.end(net("Conv", x, net.weights(), bias))
    assert prover.prove(read(net.model())).verdict == "refuted"


@pytest.mark.parametrize(
    "tail", [lambda n, y: n.end(y), lambda n, y: n.end(n("Relu", y)), lambda n, y: n.end(y, 0, "int16")]
)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_float_bias_that_the_runtime_converts_must_fit(op, tail):
    net = Qdq(21)
    y = tail(net, net(op, net.start(), net.weights(), f32([1e9] * 4)))
    assert [claim.site for claim in prover.prove(read(net.model())).claims if claim.verdict == "refuted"] == ["bias.q"]
    assert runtime(net.model())({"x": np.zeros((1, 4, 6, 6), f32)})[y].max() <= 0


BREAK_THE_SPECIFICATION = {
    "scale sx * sw": lambda n: n("Gemm", n.start((3, 6)), n.weights((6, 4)), n.bias(f32(0.3))),
    "zero point 0": lambda n: n(
        "Gemm", n.start((3, 6)), n.weights((6, 4)), n("DequantizeLinear", np.int32([9000] * 4), X * W, np.int32(9000))
    ),
    "another axis": lambda n: n(
        "Conv", n.start(), n("DequantizeLinear", n.values("int8", (4, 4, 1, 1)), W * f32([1, 2, 3, 4]), axis=1)
    ),
}


@pytest.mark.parametrize("fault", BREAK_THE_SPECIFICATION)
def test_a_layer_that_breaks_the_specification_runs_as_in_the_runtime_and_is_refuted(fault):
    net = Qdq()
    net.end(BREAK_THE_SPECIFICATION[fault](net))
    report = prover.prove(assert_runs_alike(net.model(), inner=False))
    (broken,) = (result for result in report.claims if result.verdict == "refuted")
    assert fault in broken.claim.rule


def _by_channel(n, shape):
    return n("DequantizeLinear", n.input("uint8", shape), np.full(shape[1], X), np.zeros(shape[1], np.uint8))


FUSED_AND_THEN_REFUSED = {
    "input by channel": lambda n: n.end(n("Conv", _by_channel(n, (1, 4, 6, 6)), n.weights())),
    "input by column": lambda n: n("MatMul", _by_channel(n, (3, 6)), n.weights((6, 4))),
    "table by channel": lambda n: n.end(n("Sigmoid", _by_channel(n, (3, 6)))),
    "output by channel": lambda n: n("QuantizeLinear", n.conv(), np.full(4, Y), np.zeros(4, np.uint8)),
    "scales for the inputs": lambda n: n.end(n("Conv", n.start(), n.weights((5, 4, 3, 3), axis=1))),
    "matrices by column": lambda n: n("MatMul", n.start((2, 3, 6)), n.weights((2, 6, 4), axis=2)),
    "dilations": lambda n: n.end(n("AveragePool", n.start(), kernel_shape=[2, 2], dilations=[1, 1])),
}


@pytest.mark.parametrize("case", FUSED_AND_THEN_REFUSED)
def test_a_group_that_the_runtime_fuses_and_cannot_run_is_refuted(case):
    net = Qdq()
    graph = read(net.model(FUSED_AND_THEN_REFUSED[case](net)))
    assert prover.prove(graph).verdict == "refuted"
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        runtime(net.model())(next(samples(graph)))


NOT_MODELLED = {
    "scales by input channel": lambda n: n("Conv", n.start(), n.weights(axis=1)),
    "weights alone": lambda n: n("MatMul", n.input("float32", (3, 6)), n("Transpose", n.weights((4, 6)))),
    "shifted first": lambda n: n.end(n.conv(n("Add", n.start(), f32(1)))),
    "float weights and a factor": lambda n: n.end(
        n("Mul", n("Conv", n.start(), n.values("float32", (4, 4, 1, 1))), f32(2))
    ),
    "a large addend of a batch": lambda n: n.end(
        n("Add", n("MatMul", n.start(("n", 3, 6)), n.weights((6, 4))), f32([0, 0, 0, 1e9]))
    ),
    "a variable scale": lambda n: n.end(
        n("Add", n("DequantizeLinear", n.input("uint8", (6,)), n.input("float32", ())), n.start())
    ),
    "einsum": lambda n: n("Einsum", n.start((3, 6)), n.weights((6, 4)), equation="ij,jk"),
}


@pytest.mark.parametrize("case", NOT_MODELLED)
def test_a_sum_that_the_runtime_might_make_is_never_passed_over(case):
    net = Qdq(21)
    graph = read(net.model(NOT_MODELLED[case](net)))
    hidden = [node for node in graph.nodes if not node.operator.modelled]
    assert hidden and hidden[0].name in graph.warnings[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: n("Conv", n.start(), n.values("float32", (4, 4, 1, 1))),
        lambda n: n.end(n("Conv", n.input("float32", (1, 4, 6, 6)), n.weights())),
        lambda n: n.end(n("MatMul", n("Softmax", n.input("float32", (3, 6))), n.start((6, 4)))),
        lambda n: n.end(n("MatMul", n.start(), n.values("float32", (6, 4)))),
    ],
)
def test_a_layer_with_a_float_operand_has_no_sum(make):
    net = Qdq(21)
    graph = read(net.model(make(net)))
    assert all(node.operator.modelled for node in graph.nodes) and not sums(graph)
    assert not {*SUMS, "MatMulNBits"}.intersection(fused_operators(net.model()))


@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_uint8_is_fused_with_int8_that_the_runtime_holds_as_uint8(op):
    net = Qdq()
    net.end(net(op, net.start((64, 64)), net.start((64, 64), "int8")), 3, "int8")
    graph = assert_runs_alike(net.model(), inner=False)
    assert f"QLinear{op}" in fused_operators(net.model())
    assert any(node.operator.name.startswith("qlinear") for node in graph.nodes)


@pytest.mark.parametrize("pool", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize("options", [{}, {"pads": [1, 0, 0, 1]}])
def test_zeros_before_a_pool(pool, options):
    net = Qdq()
    net.end(net(pool, net("Pad", net.start(), i64([0, 0, 1, 1] * 2)), kernel_shape=[3, 3], **options))
    assert_runs_alike(net.model(), inner=False)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("op", ["Add", "Mul", "Sub"])
@pytest.mark.parametrize("second", ["input", "shared", "constant"])
@pytest.mark.slow
def test_binary_groups_round_as_the_runtime_does(dtype, op, second):
    """On x86, int8 tensors become uint8 or stay as they are, and a mix is left in floats."""
    net, shape = Qdq(), (256, 256)
    x, other, outputs = net.input("float32", shape), net.input("float32", shape), []
    for _ in range(6):
        first, scaling, y = ((f32(0.013) * f32(net.random.integers(1, 13)), net.values(dtype)) for _ in range(3))
        a = net.requantised(x, first)
        b = net("DequantizeLinear", net.values(dtype, shape), *scaling) if second == "constant" else None
        b = b or net.requantised(other, scaling)
        outputs += [net.requantised(net(op, a, b), y), *([net("Neg", b)] if second == "shared" else [])]
    assert_runs_alike(net.model(*outputs), inner=False, settings=SIGNED)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("op", "options"), [("Sigmoid", {}), ("LeakyRelu", {"alpha": 0.1}), ("AveragePool", {"kernel_shape": [2, 2]})]
)
def test_unary_groups(dtype, op, options):
    net = Qdq()
    net.requantised(net(op, net.start((1, 8, 16, 16), dtype), **options), (X, np.array(3, dtype)))
    assert f"QLinear{op}" in fused_operators(net.model())
    assert_runs_alike(net.model(), inner=False)


def float_network():
    """Has most of the operators that the quantiser knows."""
    n = Net(17)

    def conv(x, outputs, inputs, size, **options):
        weights = n.values("float32", (outputs, inputs, size, size)) / f32(3 * size * inputs**0.5)
        return n("Conv", x, weights, n.values("float32", outputs) / f32(9), pads=[size // 2] * 4, **options)

    x = n("MaxPool", n("Relu", conv(n.input("float32", (1, 3, 16, 16)), 8, 3, 3)), kernel_shape=[2, 2], strides=[2, 2])
    y = n("Clip", conv(x, 8, 1, 3, group=8), f32(0), f32(6))
    y = n("Mul", y, n("Sigmoid", conv(n("GlobalAveragePool", y), 8, 8, 1)))
    left, right = n("Split", n("Add", x, conv(y, 8, 8, 1)), axis=1, outputs=2)
    x = n("Concat", n("LeakyRelu", conv(left, 4, 4, 3)), right, axis=1)
    x = n("Pad", n("Resize", x, None, f32([1, 1, 2, 2]), mode="nearest"), i64([0, 0, 1, 1] * 2))
    x = n("AveragePool", conv(x, 4, 8, 3, strides=[2, 2]), kernel_shape=[3, 3], strides=[3, 3])
    x = n("Reshape", n("Transpose", x, perm=[0, 2, 3, 1]), i64([1, 9, 4]))
    x = n("Add", n("MatMul", x, n.values("float32", (4, 5))), n.values("float32", 5))
    n("Gemm", n("Flatten", x), n.values("float32", (6, 45)), n.values("float32", 6), transB=1)
    model = n.model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(n.nodes[-1].output[0], TensorProto.FLOAT, (1, 6)))
    return model


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.inputs = (next(samples(read(model), seed)) for seed in range(4))

    def get_next(self):
        return next(self.inputs, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        ("QOperator", "QUInt8", "QInt8"),
        ("QOperator", "QInt8", "QInt8"),
        ("QDQ", "QUInt8", "QInt8"),
        ("QDQ", "QUInt8", "QUInt8"),
        ("QDQ", "QInt8", "QInt8"),
    ],
)
@pytest.mark.slow
def test_what_the_static_quantiser_emits(tmp_path, form, activations, weights, per_channel):
    source, path = float_network(), tmp_path / "quantised.onnx"
    onnx.save(source, tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        path,
        Calibration(source),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        per_channel=per_channel,
    )
    # By default, x86 leaves in floats each group whose int8 input has a second use.
    settings = {"session.qdqisint8allowed": "1", **SIGNED} if activations == "QInt8" else {}
    graph = assert_runs_alike(onnx.load(path), settings=settings)
    assert len(sums(graph)) == 9


def test_what_the_dynamic_quantiser_emits(tmp_path):
    net = Net(17)
    x = net("Conv", net.input("float32", (1, 3, 8, 8)), net.values("float32", (4, 3, 3, 3)), net.values("float32", 4))
    x = net("MatMul", net("Flatten", net("Relu", x)), net.values("float32", (144, 9)))
    net("Gemm", net("Relu", x), net.values("float32", (9, 5)), net.values("float32", 5))
    model = net.model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(net.nodes[-1].output[0], TensorProto.FLOAT, (1, 5)))
    onnx.save(model, tmp_path / "float.onnx")
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", tmp_path / "q.onnx", weight_type=quantization.QuantType.QUInt8
    )
    graph = assert_runs_alike(onnx.load(tmp_path / "q.onnx"))
    assert [node.source_op for node in sums(graph)] == ["ConvInteger", "MatMulInteger", "MatMulInteger"]
    assert all(graph.tensors[node.inputs[3]].data is None for node in sums(graph))
