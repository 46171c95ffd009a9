"""Each operator's options, on small files, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.support.onnx_models import Net, assert_runs_alike, read, samples

f32, i64 = np.float32, np.int64
BYTES = ["uint8", "int8"]
TYPE_PAIRS = [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8")]

CONVOLUTIONS = [
    ((1, 3, 7, 8), (4, 3, 3, 3), {}),
    ((2, 3, 7, 8), (4, 3, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 3]}),
    ((1, 4, 9, 8), (6, 2, 3, 3), {"group": 2, "dilations": [2, 1], "pads": [2, 1, 2, 1]}),
    ((1, 16, 6, 6), (16, 1, 3, 3), {"group": 16, "pads": [1, 1, 1, 1]}),
    ((1, 3, 6, 6), (6, 1, 3, 3), {"group": 3, "kernel_shape": [3, 3]}),
    ((1, 2, 8, 7), (3, 2, 3, 4), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 2, 8, 7), (3, 2, 3, 4), {"auto_pad": "SAME_LOWER", "strides": [2, 1]}),
    ((1, 2, 8, 8), (3, 2, 1, 1), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ((1, 2, 8, 7), (3, 2, 2, 2), {"auto_pad": "VALID"}),
    ((1, 2, 4, 4), (3, 2, 1, 1), {"pads": [2, 2, 2, 2]}),
    ((2, 3, 11), (4, 3, 3), {"pads": [1, 2], "strides": [2]}),
    ((1, 2, 4, 5, 4), (3, 2, 2, 3, 2), {"pads": [1, 1, 0, 0, 1, 1]}),
]


@pytest.mark.parametrize(("x_type", "w_type"), TYPE_PAIRS)
@pytest.mark.parametrize(("shape", "kernel", "options"), CONVOLUTIONS)
def test_convolutions(x_type, w_type, shape, kernel, options):
    net = Net()
    x, outputs = net.input(x_type, shape), kernel[:1]
    for channels, bias in ((), None), (outputs, net.values("int16", outputs).astype(np.int32)):
        scale, zero = net.scaling(w_type, 0.01, channels)
        zero = np.full(channels, zero.flat[0] if w_type == "uint8" else 0, w_type)
        operands = x, *net.scaling(x_type), net.values(w_type, kernel), scale, zero, *net.scaling(x_type, 0.3)
        net("QLinearConv", *operands, *([] if bias is None else [bias]), **options)
    net("ConvInteger", x, net.values(w_type, kernel), net.values(x_type), net.values(w_type), **options)
    net("ConvInteger", x, net.values(w_type, kernel), **options)
    assert_runs_alike(net.model(*(node.output[0] for node in net.nodes)))


def test_a_convolution_with_its_channels_last():
    net = Net()
    operands = net.input("uint8", (1, 6, 5, 3)), *net.scaling("uint8"), net.values("uint8", (4, 3, 3, 2))
    x = net("com.microsoft.QLinearConv", *operands, *net.scaling("uint8"), *net.scaling("uint8", 2), channels_last=1)
    net("com.microsoft.NhwcMaxPool", x, kernel_shape=[2, 2])
    assert_runs_alike(net.model())


def test_requantising_rounds_as_the_runtime_does_in_a_million_sums():
    net = Net()
    weights = net.values("int8", (256, 8, 1, 1)), net.scaling("int8", 0.01, 256)[0], np.zeros(256, np.int8)
    x = net.input("uint8", (1, 8, 64, 64))
    net("QLinearConv", x, *net.scaling("uint8"), *weights, *net.scaling("uint8", 0.3))
    model = net.model()
    assert_runs_alike(model, [next(samples(read(model), seed)) for seed in range(3)])


def test_a_sum_past_int32_wraps():
    net = Net()
    one, zero, bias = f32(1), np.uint8(0), np.int32([2**31 - 300, -(2**31) + 300])
    weights = np.uint8([255, 0]).reshape(2, 1, 1, 1), one, np.uint8(128)
    net("QLinearConv", net.input("uint8", (1, 1, 4, 4)), one, zero, *weights, f32(2**25), np.uint8(128), bias)
    assert_runs_alike(net.model())


@pytest.mark.parametrize(("x_type", "w_type"), TYPE_PAIRS)
@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 9), (9, 4)), ((2, 3, 9), (9, 4)), ((2, 1, 3, 9), (3, 9, 4)), ((9,), (9, 4)), ((3, 9), (9,)), ((9,), (9,))],
)
def test_matrix_products(x_type, w_type, left, right):
    net = Net()
    x, columns = net.input(x_type, left), right[1:] if len(right) == 2 else ()
    for weights, channels in (net.values(w_type, right), columns), (net.input(w_type, right), ()):
        if isinstance(weights, str) and (x_type, w_type) == ("uint8", "int8"):
            weights = net.values(w_type, right)  # the runtime makes only constant int8 weights exact
        scaling = net.scaling(w_type, 0.01, channels)
        net("QLinearMatMul", x, *net.scaling(x_type), weights, *scaling, *net.scaling(x_type, 0.3))
        net("MatMulInteger", x, weights, net.values(x_type), net.values(w_type, channels))
    assert_runs_alike(net.model(*(node.output[0] for node in net.nodes)))


@pytest.mark.parametrize(("x_type", "w_type"), TYPE_PAIRS)
@pytest.mark.parametrize("options", [{}, {"transB": 1}, {"transA": 1, "alpha": 0.37}])
@pytest.mark.parametrize("bias", [None, (), (4,), (1, 4)])
def test_gemm(x_type, w_type, options, bias):
    net = Net()
    x = net.input(x_type, (9, 3) if "transA" in options else (3, 9))
    weights = net.values(w_type, (4, 9) if "transB" in options else (9, 4))
    bias = None if bias is None else net.values("int16", bias).astype(np.int32)
    for channels, y in ((4,), net.scaling(x_type, 0.3)), ((), ()):
        operands = x, *net.scaling(x_type), weights, *net.scaling(w_type, 0.01, channels), bias, *y
        net("com.microsoft.QGemm", *operands, **options)
    assert_runs_alike(net.model(*(node.output[0] for node in net.nodes)))


def every_pair(dtype, left, right):
    """Inputs that together hold all pairs of bytes."""
    values = np.arange(256).astype(dtype)
    return [{"x": np.broadcast_to(values[:, None], left).copy(), "x1": np.broadcast_to(values, right).copy()}]


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("shapes", [((256, 256), (256, 256)), ((256, 1), (256, 256)), ((256, 256), (256,))])
@pytest.mark.parametrize("order", [1, -1])
def test_binary_kernels_on_every_pair_of_bytes(op, dtype, shapes, order):
    net = Net()
    a, b = [net.input(dtype, shape) for shape in shapes][::order]
    # Scales in small whole ratios put many results next to a tie, where the order of roundings shows.
    for _ in range(12):
        sa, sb, sy = (f32(0.013) * f32(n) for n in net.random.integers(1, 13, 3))
        operands = a, sa, net.values(dtype), b, sb, net.values(dtype), sy, net.values(dtype)
        net(f"com.microsoft.{op}", *operands)
    zero = np.zeros((), dtype)
    net(f"com.microsoft.{op}", a, f32(1e-9), zero, b, f32(3), zero, f32(2), zero)
    assert_runs_alike(net.model(*(node.output[0] for node in net.nodes)), every_pair(dtype, *shapes))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("op", "options"), [("Sigmoid", {}), ("LeakyRelu", {}), ("LeakyRelu", {"alpha": -0.3})])
def test_tables(dtype, op, options):
    net = Net()
    x = net.input(dtype, (256,))
    for scale in np.geomspace(0.003, 0.5, 60):
        y = (f32(1 / 256), np.iinfo(dtype).min + np.zeros((), dtype)) if op == "Sigmoid" else net.scaling(dtype, scale)
        net(f"com.microsoft.QLinear{op}", x, *net.scaling(dtype, scale), *y, **options)
    assert_runs_alike(net.model(*(node.output[0] for node in net.nodes)), [{x: np.arange(256).astype(dtype)}])


@pytest.mark.parametrize("dtype", BYTES)
def test_concat_rescales(dtype):
    net = Net()
    y, (a, b) = net.scaling(dtype), (net.input(dtype, (2, n, 50)) for n in (3, 4))
    net("com.microsoft.QLinearConcat", *y, a, *y, b, *net.scaling(dtype), a, *net.scaling(dtype), axis=-2)
    assert_runs_alike(net.model())


@pytest.mark.parametrize("dtype", BYTES)
def test_where_rescales(dtype):
    net = Net()
    y, (a, b) = net.scaling(dtype), (net.input(dtype, shape) for shape in ((4, 50), (50,)))
    net("com.microsoft.QLinearWhere", net.input("bool", (4, 50)), a, *y, b, *net.scaling(dtype), *y)
    assert_runs_alike(net.model())


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("shape", "last"), [((2, 40, 7, 7), 0), ((2, 5, 6, 40), 1), ((1, 30, 9), 0)])
def test_global_average_pool(dtype, shape, last):
    net = Net()
    operands = net.input(dtype, shape), *net.scaling(dtype), *net.scaling(dtype)
    net("com.microsoft.QLinearGlobalAveragePool", *operands, channels_last=last)
    assert_runs_alike(net.model())


POOLS = [
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 1, 1, 0]},
    {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [8, 7]},
]


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("options", POOLS)
@pytest.mark.parametrize("padding_counts", [0, 1])
def test_average_pool(dtype, options, padding_counts):
    net = Net()
    operands = net.input(dtype, (1, 5, 8, 7)), *net.scaling(dtype), *net.scaling(dtype)
    net("com.microsoft.QLinearAveragePool", *operands, count_include_pad=padding_counts, **options)
    graph = assert_runs_alike(net.model())
    assert (graph.nodes[0].operator.name == "qlinear_global_pool") == (options["kernel_shape"] == [8, 7])


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("options", [{"opset": 13}, {"opset": 13, "axis": 1}, {"opset": 11, "axis": 1}, {"opset": 11}])
def test_softmax_is_within_a_step(dtype, options):
    net = Net()
    y = f32(1 / 256), np.array(np.iinfo(dtype).min, dtype)
    net("com.microsoft.QLinearSoftmax", net.input(dtype, (2, 5, 6)), *net.scaling(dtype, 0.02), *y, **options)
    assert_runs_alike(net.model(), tolerance=1)


@pytest.mark.parametrize("dtype", [*BYTES, "int16", "uint16"])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_quantise_and_dequantise(dtype, axis):
    net, shape = Net(21), (3, 4, 50)
    scaling, options = net.scaling(dtype, 0.05, () if axis is None else shape[axis]), {"axis": axis or 0}
    x = net("QuantizeLinear", net.input("float32", shape), *scaling, **options)
    net("DequantizeLinear", x, *scaling, **options)
    ties = (np.arange(600).reshape(shape) - 300.5).astype(f32) * scaling[0].flat[0]
    limits = np.resize(f32([np.inf, -np.inf, 3e38, -3e38, 1e-45, -0.0]), shape)
    assert_runs_alike(net.model(), [{"x": ties}, {"x": limits}, {"x": net.values("float32", shape)}])


def test_quantise_and_dequantise_without_a_zero_point():
    net = Net(21)
    x = net.input("float32", (40,))
    unsigned = net("DequantizeLinear", net("QuantizeLinear", x, f32(0.1)), f32(0.1))
    signed = net("QuantizeLinear", x, f32(0.1), output_dtype=TensorProto.INT8)
    assert_runs_alike(net.model(unsigned, signed, net("DequantizeLinear", net.input("int32", (40,)), f32(0.3))))


@pytest.mark.parametrize(
    "ends", [(-3, 5), (0, 0), (2, 9), (-9, -2), (-3e38, 3e38), (0, 1e-44), (-1e-44, 1e-44), (-np.inf, 1), (-1, np.inf)]
)
def test_dynamic_quantisation(ends):
    net = Net()
    x, scale, zero = net("DynamicQuantizeLinear", net.input("float32", (8, 8)), outputs=3)
    product = net("MatMulInteger", x, net.values("int8", (8, 3)), zero, np.int8(0))
    values = net.random.uniform(*np.clip(ends, -3e38, 3e38), (8, 8)).astype(f32)
    values[0, :2] = ends
    assert_runs_alike(net.model(product, scale), [{"x": values}])


def test_the_runtimes_own_dynamic_products():
    net = Net()
    x, weights, bias = net.input("float32", (2, 3, 8)), net.values("uint8", (8, 4)), net.values("float32", 4)
    scale, zero = net.scaling("uint8", 0.01, 4)
    fused = net("com.microsoft.DynamicQuantizeMatMul", x, weights, scale, zero, bias)
    operands = net.input("uint8", (3, 8)), weights, f32(0.2), scale, np.uint8(9), zero, bias
    graph = assert_runs_alike(net.model(fused, net("com.microsoft.MatMulIntegerToFloat", *operands)), tolerance=1e-5)
    assert [node.operator.name for node in graph.nodes].count("matmul") == 2


MOVES = [
    ("Identity", [], {}),
    ("Reshape", [i64([0, -1, 7])], {}),
    ("Flatten", [], {}),
    ("Flatten", [], {"axis": 0}),
    ("Flatten", [], {"axis": -1}),
    ("Squeeze", [], {}),
    ("Squeeze", [i64([-4])], {}),
    ("Unsqueeze", [i64([-1, 1])], {}),
    ("Transpose", [], {}),
    ("Transpose", [], {"perm": [0, 2, 3, 1]}),
    ("Concat", ["x", "x"], {"axis": -2}),
    ("Split", [i64([1, 3])], {"axis": 1, "outputs": 2}),
    ("Split", [], {"axis": 3, "outputs": 3, "num_outputs": 3}),
    ("Slice", [i64([0, 1]), i64([5, -1])], {}),
    ("Slice", [i64([-1, -99]), i64([-(2**63), 2**63 - 1]), i64([2, -1]), i64([-2, 3])], {}),
    ("Slice", [i64([99, -99]), i64([1, -99]), i64([2, 3]), i64([-1, -1])], {}),
    ("Pad", [i64([0, 1, 2, 0, 0, 0, 1, 3])], {}),
    ("Pad", [i64([0, 0, -2, 1, 0, -1, 1, -3]), "fill"], {}),
    *(("Pad", [i64([2, 1, 0, 3]), None, i64([2, -1])], {"mode": mode}) for mode in ("reflect", "edge", "wrap")),
    ("Gather", [i64([[0, -1], [2, 2]])], {"axis": 2}),
    ("Gather", [i64(1)], {"axis": 1}),
    ("Expand", [i64([2, 3, 1, 1, 7])], {}),
    ("Tile", [i64([2, 1, 1, 3])], {}),
    ("ArgMax", [], {"axis": -2, "keepdims": 0}),
    ("ArgMin", [], {"axis": 1}),
    ("Clip", ["fill"], {}),
    ("Clip", [None, "fill"], {}),
    ("MaxPool", [], {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [1, 1, 1, 1]}),
    ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}),
    *(("MaxPool", [], options) for options in POOLS),
]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(("op", "operands", "options"), MOVES)
def test_movement(dtype, op, operands, options):
    net = Net()
    operands = [np.array(2, dtype) if isinstance(x, str) and x == "fill" else x for x in operands]
    net(op, net.input(dtype, (1, 4, 8, 7)), *operands, **options)
    assert_runs_alike(net.model())


def test_older_operator_sets_take_attributes():
    net = Net(9)
    x = net("Pad", net.input("float32", (1, 4, 6)), pads=[0, 1, 0, 0, 1, 2], value=1.5)
    x = net("Slice", net("Clip", x, min=-1.0, max=2.0), starts=[1], ends=[-1], axes=[2])
    x = net("Unsqueeze", net("Squeeze", net("Relu", net("Dropout", x)), axes=[0]), axes=[2])
    assert_runs_alike(net.model(*net("Split", x, axis=0, split=[2, 4], outputs=2), *net("Split", x, outputs=3)))


@pytest.mark.parametrize(
    ("op", "options"), [("DepthToSpace", {}), ("DepthToSpace", {"mode": "CRD"}), ("SpaceToDepth", {})]
)
def test_blocks(op, options):
    net = Net()
    net(op, net.input("float32", (2, 8, 4, 6)), blocksize=2, **options)
    assert_runs_alike(net.model())


@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
@pytest.mark.parametrize("nearest", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_resize(transform, nearest):
    net = Net()
    x, options = (
        net.input("uint8", (1, 2, 6, 10)),
        {"coordinate_transformation_mode": transform, "nearest_mode": nearest},
    )
    for scales in (2, 2), (3, 0.5), (1.5, 0.7), (1.1, 1.05), (1.1, 2):
        net("Resize", x, None, f32([1, 1, *scales]), **options)
    for sizes in (1, 25), (9, 4), (20, 13), (14, 6), (13, 26):
        net("Resize", x, None, None, i64([1, 2, *sizes]), **options)
    assert_runs_alike(net.model(*(node.output[0] for node in net.nodes)))


def test_plain_integer_arithmetic_wraps():
    net = Net()
    x = net("Cast", net.input("int8", (3, 5)), to=TensorProto.INT32)
    x = net("MatMul", net("Sub", x, np.int32(3)), net.values("int32", (5, 4)))
    x = net("Relu", net("Add", net("Mul", x, net.values("int32", 4)), x))
    assert_runs_alike(net.model(net("Cast", x, to=TensorProto.UINT8), net("Cast", x, to=TensorProto.FLOAT)))


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
def test_float_arithmetic_is_exact(op):
    net = Net()
    x, constant = net.input("float32", (6, 30)), net.values("float32", 30)
    results = net(op, x, constant), net(op, constant, x), net(op, x, net.input("float32", (6, 1)))
    assert_runs_alike(net.model(*results))


FLOATS = [
    *((op, [], {}) for op in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish")),
    *((op, [], {}) for op in ("LeakyRelu", "Neg", "Reciprocal", "Round", "Sigmoid", "Sin", "Softmax", "Tanh")),
    *((op, [], {}) for op in ("GlobalAveragePool", "GlobalMaxPool", "ReduceMax")),
    *((op, [(7,)], {}) for op in ("Max", "Min", "PRelu", "LayerNormalization")),
    *(("AveragePool", [], {**options, "count_include_pad": n}) for options in POOLS for n in (0, 1)),
    ("LogSoftmax", [], {"axis": 1}),
    ("ReduceMean", [i64([2, 3])], {"keepdims": 0}),
    ("ReduceSum", [i64([-3])], {}),
    ("MatMul", [(4, 7, 3)], {}),
    ("Conv", [(6, 2, 3, 3), (6,)], {"group": 2, "pads": [1, 0, 1, 1], "strides": [2, 1]}),
    ("Conv", [(4, 1, 3, 3)], {"group": 4}),
    ("BatchNormalization", [(4,), (4,), (4,), f32([1, 2, 3, 4])], {}),
]


@pytest.mark.parametrize(("op", "operands", "options"), FLOATS)
def test_other_float_operators_are_close(op, operands, options):
    net, shape = Net(20), (1, 4, 8, 7)
    operands = [net.values("float32", x) if isinstance(x, tuple) else x for x in operands]
    net(op, net.input("float32", shape), *operands, **options)
    assert_runs_alike(net.model(), [{"x": net.values("float32", shape)}], tolerance=1e-4)


def test_a_float_gemm_and_an_embedding():
    net = Net()
    x = net("Gather", net.values("float32", (10, 6)), net.input("int64", (3,)))
    net("Gemm", x, net.values("float32", (4, 6)), net.values("float32", 4), transB=1, alpha=0.5, beta=2.0)
    assert_runs_alike(net.model(), [{"x": i64([0, 9, -2])}], tolerance=1e-4)
