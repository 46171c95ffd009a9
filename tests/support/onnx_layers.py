"""Layers, and chains of them, whose weights and inputs are mostly at the ends of their types: many pairs overflow."""

import numpy as np

from tests.support.onnx_models import Net

U8, S8, ONE = np.uint8, np.int8, np.float32(1)
STEP = np.float32(1 << 15)
OPERATORS = ["QLinearConv"] * 5 + ["Conv"] * 2 + ["ConvInteger"] * 2
OPERATORS += ["MatMulInteger", "QLinearMatMul", "com.microsoft.QGemm", "MatMul", "Gemm"]


def stored(signed, dtype):
    return np.asarray(signed + (128 if dtype == U8 else 0)).astype(dtype)


def conv_shapes(pick):
    kernel = pick(
        [(1, 1), (3, 3), (3, 3), (2, 2), (5, 5), (1, 9), (1, 3), (3, 2), (7, 7), (9,), (4,), (25,), (2, 2, 3)]
    )
    groups, channels, outputs = pick([
        (pick([1, 3, 8, 12, 16, 24, 32, 40]), 1, 1),
        (1, pick([56, 64, 68, 72, 80, 88, 128, 136]), pick([4, 8, 12, 16, 24])),
        (pick([1, 1, 2, 8]), pick([1, 2, 3, 8, 9, 17, 24, 72]), pick([1, 2, 5, 8])),
    ])  # fmt: skip
    attributes = {"group": groups, "pads": [pick([0, 0, 1]) * (n > 1) for n in kernel * 2]}
    attributes |= {"strides": [pick([1, 1, 2]) for _ in kernel], "dilations": [pick([1, 1, 1, 2]) for _ in kernel]}
    image = [(n - 1) * d + pick([1, 2, 3]) for n, d in zip(kernel, attributes["dilations"], strict=True)]
    return (pick([1, 1, 2]), groups * channels, *image), (groups * outputs, channels, *kernel), attributes


def drawn(seed):
    """A layer, and its inputs."""
    net = Net(opset=19, seed=seed)

    def pick(options):
        return options[net.random.integers(len(options))]

    op = OPERATORS[seed % len(OPERATORS)]
    depth = pick([7, 9, 16, 17, 24, 31, 64, 72, 130, 385, 400, 790])
    rows, columns = pick([1, 2, 3, 5, 13]), pick([1, 3, 4, 9, 16])
    x_shape, w_shape, attributes = conv_shapes(pick) if "Conv" in op else ((rows, depth), (depth, columns), {})
    x_type, w_type = pick([(U8, S8), (U8, S8), (S8, S8), (S8, S8), (U8, U8), *[(S8, U8)] * ("Integer" in op)])
    taps = np.prod(w_shape[1:]) if "Conv" in op else depth
    # Few enough products that an 8-bit result holds their sum.
    large_weights, large_inputs = pick([([-128], [-128]), ([-128, 127, 100], [127, 127, 90, -128])])
    is_large = net.random.random(w_shape) < min(0.8, 90 / taps)
    weights = stored(net.random.choice(large_weights, w_shape) * is_large, w_type)
    inputs = {"x": stored(net.random.choice(large_inputs, x_shape) * (net.random.random(x_shape) < 0.85), x_type)}
    x_zero, w_zero = stored(pick([0, 0, -128, 127]), x_type), stored(pick([0, 0, 0, -1]), w_type)
    y = STEP, stored(0, x_type)

    def operand(value):
        """Now and then a constant is an input of the graph, which sends the runtime to another kernel."""
        if pick([True] + [False] * 5):
            inputs[name := net.input(value.dtype, value.shape)] = value
            return name
        return value

    if op in ("Conv", "MatMul", "Gemm"):
        x = net.requantised(net.input("float32", x_shape), (ONE, x_zero))
        inputs["x"] = inputs["x"].astype(np.float32) - x_zero
        net("QuantizeLinear", net(op, x, net("DequantizeLinear", operand(weights), ONE, w_zero), **attributes), *y)
        return net.model(), inputs
    x = net.input(x_type, x_shape)
    if op.endswith("Integer") and not any(attributes.get("pads", ())):
        x_zero = operand(x_zero)
    if op.endswith("Integer"):
        net(op, x, operand(weights), x_zero, w_zero, **attributes)
        return net.model(), inputs
    no_bias = [None] * op.endswith("QGemm")
    net(op, x, ONE, x_zero, operand(weights), ONE, w_zero, *no_bias, *y, **attributes)
    return net.model(), inputs


class Chain(Net):
    """Some QOperator layers or QDQ groups in a row, with a skip, in a batch that may be free."""

    def __init__(self, seed):
        super().__init__((13, 17, 19)[seed % 3], seed)
        self.dtype, self.is_group = self.pick(U8, U8, S8), self.pick(False, True)
        self.most, self.channels = self.pick(63, 127, 128), self.pick(3, 8, 16)
        scaling = self.scaling(self.dtype, 0.05)
        self.shape = self.pick(1, 2), self.channels, 5, 4
        x = self.input("float32", (self.pick("batch", self.shape[0]), *self.shape[1:]))
        first = x = self("QuantizeLinear", x, *scaling), *scaling
        for _ in range(self.pick(2, 3, 4)):
            x = self.pick(self._conv, self._conv, self._depthwise, self._binary, self._curve)(x, first)
        self._dense(self._kernel("GlobalAveragePool", x))

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def _weights(self, shape):
        weights = self.values(S8, shape).astype(int) * self.pick(1, 2)
        return weights.clip(-self.most, min(self.most, 127)).astype(S8), np.float32(0.004), S8(0)

    def _layer(self, op, x, weights, bias=None, **options):
        y, rest = self.scaling(self.dtype, 0.1), [] if bias is None else [bias]
        if not self.is_group:
            return self(f"QLinear{op}", *x, *weights, *y, *rest, **options), *y
        operands = [self("DequantizeLinear", *each) for each in (x, weights)]
        operands += [self("DequantizeLinear", bias, x[1] * weights[1]) for bias in rest]
        return self("QuantizeLinear", self(op, *operands, **options), *y), *y

    def _kernel(self, op, *operands):
        y = self.scaling(self.dtype, 0.1)
        if not self.is_group:
            return self(f"com.microsoft.QLinear{op}", *(part for x in operands for part in x), *y), *y
        return self("QuantizeLinear", self(op, *(self("DequantizeLinear", *x) for x in operands)), *y), *y

    def _conv(self, x, _):
        side, bias = self.pick(1, 3), self.values("int16", self.channels).astype(np.int32)
        weights = self._weights((self.channels, self.channels, side, side))
        return self._layer("Conv", x, weights, bias, pads=[side // 2] * 4)

    def _depthwise(self, x, _):
        return self._layer("Conv", x, self._weights((self.channels, 1, 3, 3)), pads=[1] * 4, group=self.channels)

    def _binary(self, x, first):
        return self._kernel(self.pick("Add", "Add", "Mul"), x, first)

    def _curve(self, x, _):
        return self._kernel(self.pick("Sigmoid", "LeakyRelu"), x)

    def _dense(self, x):
        rows = self("Flatten", x[0]), *x[1:]
        return self._layer("MatMul", rows, self._weights((self.channels, 5)))
