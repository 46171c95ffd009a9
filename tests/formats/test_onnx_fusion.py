"""QDQ files have a sum exactly where onnxruntime fuses one; and what its quantiser emits is read."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

from tests.support.onnx_models import SIGNED, Net, assert_runs_alike, fused_operators, read, samples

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
    return [node for node in graph.nodes if node.operator.name in ("conv", "matmul", "qlinear_global_pool")]


@pytest.mark.parametrize("case", FUSED)
def test_groups_that_the_runtime_fuses(case):
    net = Qdq()
    model = net.model(FUSED[case](net))
    graph = assert_runs_alike(model, inner=False, settings={})
    assert len(sums(graph)) == sum(op in SUMS for op in fused_operators(model)) == 1
    (main,) = (node for node in net.nodes if node.op_type in ("Conv", "Gemm", "MatMul", "GlobalAveragePool"))
    assert (sums(graph)[0].name, sums(graph)[0].source_op) == (main.name, main.op_type)


NOT_MODELLED = {
    "float output": lambda n: n.conv(),
    "relu that matters": lambda n: n.end(n("Relu", n.conv())),
    "clip that matters": lambda n: n.end(n("Clip", n.conv(), f32(0), f32(6)), 0),
    "bias of another scale": lambda n: n.end(n("Conv", n.start(), n.weights(), n.bias(f32(0.3)))),
    "bias past int32": lambda n: n.end(n("Conv", n.start(), n.weights(), f32([0, 0, 0, 1e9]))),
    "float weights": lambda n: n.end(n("Conv", n.start(), n.values("float32", (4, 4, 1, 1)))),
    "scales by input channel": lambda n: n.end(n("Conv", n.start(), n.weights(axis=1))),
    "16 bits": lambda n: n.end(n.conv(n.start(dtype="int16")), 0, "int16"),
    "transposed conv": lambda n: n.end(n("ConvTranspose", n.start(), n.weights())),
    "padded first": lambda n: n.end(n.conv(n("Pad", n.start(), i64([0, 0, 1, 1] * 2)))),
    "flattened first": lambda n: n.end(n("MatMul", n("Flatten", n.start()), n.weights((144, 4)))),
    "weights alone": lambda n: n("MatMul", n.input("float32", (3, 6)), n.weights((6, 4))),
    "add of a batch": lambda n: n.end(n("Add", n("MatMul", n.start(), n.weights((6, 4))), n.values("float32", 4))),
    "two pairs": lambda n: n.end(n.conv(n.requantised(n.start(), (X * 2, np.uint8(7))))),
}


@pytest.mark.parametrize("case", NOT_MODELLED)
def test_a_sum_that_the_runtime_might_make_is_never_passed_over(case):
    net = Qdq(21)
    graph = read(net.model(NOT_MODELLED[case](net)))
    hidden = [node for node in graph.nodes if not node.operator.modelled]
    assert hidden and hidden[0].name in graph.warnings[0]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("op", ["Add", "Mul", "Sub"])
@pytest.mark.parametrize("second", ["input", "shared", "constant"])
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
