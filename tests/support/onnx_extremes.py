"""Random one-operator ONNX models with extreme scales, zero points and biases."""

import numpy as np
import onnx

from tests.support.onnx_models import Net

f32 = np.float32


class Extreme(Net):
    """Each quantised operator comes as one node, or as a QDQ group."""

    def __init__(self, seed):
        super().__init__(21, seed)
        self.dtype, self.is_group = self.pick("uint8", "uint8", "int8"), self.pick(False, True)
        self.kind = self.pick(*KINDS)
        KINDS[self.kind](self)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def scale(self, shape=()):
        spread = self.pick(1, 1, 4, 12, 12, 40, 140)
        with np.errstate(over="ignore"):
            scale = np.exp2(self.random.uniform(-spread, spread, shape) - 4)
            scale = self.pick(scale, scale, np.exp2(np.rint(np.log2(scale))))
            return np.asarray(scale * self.pick(*[1] * 40, 0, -1, np.inf), f32)

    def extreme(self, dtype, shape=()):
        lo, hi = np.iinfo(dtype).min, np.iinfo(dtype).max
        near = np.array([lo, hi, 0, lo + 1, hi - 1, hi // 2, lo // 2, hi - hi // 2**12], dtype)
        return np.where(self.random.random(shape) < 0.5, self.random.choice(near, shape), self.values(dtype, shape))

    def operand(self, shape, dtype=None):
        return self.input(dtype or self.dtype, shape), self.scale(), self.extreme(dtype or self.dtype)

    def output(self):
        return self.scale(), self.extreme(self.dtype)

    def weights(self, shape, channels):
        """int8 weights keep to 7 bits, so that the runtime is exact without VNNI too."""
        dtype, channels = self.pick("int8", self.dtype), self.pick((), (channels,))
        weights = self.extreme(dtype, shape) // np.array(2 if dtype == "int8" else 1, dtype)
        return weights, self.scale(channels), self.pick(self.extreme(dtype, channels), np.zeros(channels, dtype))

    def bias(self, count):
        return self.extreme("int32", count) >> np.int32(self.pick(0, 0, 1, 16))

    def kernel(self, op, *operands, **options):
        if self.is_group:
            floats = [self("DequantizeLinear", *operand) for operand in operands]
            return self("QuantizeLinear", self(op, *floats, **options), *self.output())
        flat, options = (
            [x for operand in operands for x in operand],
            options | {"opset": 21} if op == "Softmax" else options,
        )
        if op == "Concat":
            return self("com.microsoft.QLinearConcat", *self.output(), *flat, **options)
        return self(f"com.microsoft.QLinear{op}", *flat, *self.output(), **options)

    def layer(self, op, x, weights, axis, bias, **options):
        if not self.is_group:
            y, rest = self.output(), [] if bias is None else [bias]
            if op == "Gemm":
                return self("com.microsoft.QGemm", *x, *weights, bias, *self.pick(y, y, ()), **options)
            return self(f"QLinear{op}", *x, *weights, *y, *rest, **options)
        operands = [self("DequantizeLinear", *x), self("DequantizeLinear", *weights, axis=axis)]
        if bias is not None:
            with np.errstate(all="ignore"):
                unit = x[1] * weights[1]
                real = (bias * unit * f32(self.pick(1, 1.001, 2))).astype(f32)
            operands.append(real if self.pick(0, 1) else self("DequantizeLinear", bias, unit, axis=0))
        return self("QuantizeLinear", self(op, *operands, **options), *self.output())


def _conv(n):
    groups, outputs = n.pick((1, 3), (1, 16), (16, 16))
    inputs, pad = 16 if groups > 1 else n.pick(3, 8), n.pick(0, 1)
    x, weights = n.operand((1, inputs, 3, 4)), n.weights((outputs, inputs // groups, 3, 3), outputs)
    n.layer("Conv", x, weights, 0, n.pick(None, n.bias(outputs), n.bias(outputs)), group=groups, pads=[pad] * 4)


def _product(op):
    def make(n):
        bias = n.pick(None, n.bias(5)) if op == "Gemm" else None
        options = {"alpha": float(n.scale())} if op == "Gemm" and bias is None else {}
        n.layer(op, n.operand((3, 9)), n.weights((9, 5), 5), 1, bias, **options)

    return make


def _integer_sum(n):
    op, shape, kernel = n.pick(("ConvInteger", (1, 3, 4), (2, 3, 2)), ("MatMulInteger", (2, 9), (9, 3)))
    x, (weights, _, zero) = n.operand(shape), n.weights(kernel, kernel[0 if op == "ConvInteger" else 1])
    y = n(op, x[0], weights, x[2], zero)
    n("Add", y, n.bias(()))


def _average_pool(n):
    options = n.pick({}, {"pads": [1, 0, 1, 1]}, {"strides": [2, 2], "ceil_mode": 1})
    kernel = n.pick([2, 2], [3, 4], [2, 3])
    n.kernel("AveragePool", n.operand((1, 2, 3, 4)), kernel_shape=kernel, count_include_pad=n.pick(0, 1), **options)


def _quantise(n):
    dtype, channels = n.pick("uint8", "int8", "int16", "uint16"), n.pick((), (37,))
    x = n("QuantizeLinear", n.input("float32", (2, 37)), n.scale(channels), n.extreme(dtype, channels))
    n("Add", n("Cast", x, to=onnx.TensorProto.INT32), np.int32(1))


def _cast(n):
    x = n("DequantizeLinear", *n.operand((9,), n.pick("uint8", "int8", "int16", "int32"))[:2])
    rounding, to = n.pick("Identity", "Floor", "Ceil", "Round"), n.pick("INT8", "UINT16", "INT32", "UINT32", "INT64")
    n("Cast", n(rounding, x), to=getattr(onnx.TensorProto, to))


KINDS = {
    "conv": _conv,
    "gemm": _product("Gemm"),
    "matmul": _product("MatMul"),
    "integer sum": _integer_sum,
    "add": lambda n: n.kernel("Add", *(n.operand(n.pick((5, 37), (37,), (5, 1), ())) for _ in range(2))),
    "mul": lambda n: n.kernel("Mul", *(n.operand(n.pick((5, 37), (37,), (5, 1), ())) for _ in range(2))),
    "global pool": lambda n: n.kernel("GlobalAveragePool", n.operand((1, 3, n.pick(1, 7), 5))),
    "average pool": _average_pool,
    "sigmoid": lambda n: n.kernel("Sigmoid", n.operand((99,))),
    "leaky relu": lambda n: n.kernel("LeakyRelu", n.operand((99,)), alpha=float(n.scale())),
    "softmax": lambda n: n.kernel("Softmax", n.operand((3, n.pick(1, 2, 40)))),
    "concat": lambda n: n.kernel("Concat", n.operand((40,)), n.operand((9,)), axis=0),
    "quantise": _quantise,
    "cast": _cast,
}
