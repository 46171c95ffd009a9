"""Random QDQ graphs around one layer, and the sums in the graph that onnxruntime makes of each."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

from tests.support.onnx_models import Net

f32, i64 = np.float32, np.int64
SIDE = 4

# Each keeps the shape of a tensor whose axes all have the length SIDE.
_NEUTRAL = [
    lambda n, x: n("Mul", x, f32(1)),
    lambda n, x: n("Mul", f32([1]), x),
    lambda n, x: n("Add", f32(0), x),
    lambda n, x: n("Sub", x, n("Sub", f32(2), f32(2))),
    lambda n, x: n("Div", x, f32([[1]])),
    lambda n, x: n("Cast", x, to=TensorProto.FLOAT),
    lambda n, x: n("Dropout", x),
    lambda n, x: n("Expand", x, i64([1, SIDE])),
    lambda n, x: n("Identity", x),
]
_MOVES = [
    lambda n, x: n("Reshape", x, i64([SIDE] * (n.rank - 1) + [-1])),
    lambda n, x: n("Transpose", x),
    lambda n, x: n("Slice", x, i64([-1]), i64([-9]), i64([1]), i64([-1])),
    lambda n, x: n("Squeeze", n("Unsqueeze", x, i64([0])), i64([0])),
    lambda n, x: n("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1]) if n.rank == 4 else x,
    lambda n, x: n("Gather", x, i64([1, 0, 3, 2]), axis=1),
]
_OTHERS = [
    lambda n, x: n("Relu", x),
    lambda n, x: n("Clip", x, f32(-1e3), f32(1e3)),
    lambda n, x: n("Mul", x, f32(0.5)),
    lambda n, x: n("Mul", x, np.ones(SIDE, f32)),
    lambda n, x: n("Sum", x),
    lambda n, x: n("Neg", n("Neg", x)),
    lambda n, x: n("Cast", n("Cast", x, to=TensorProto.DOUBLE), to=TensorProto.FLOAT),
]


class Layered(Net):
    def __init__(self, seed):
        super().__init__(seed=seed)
        self.opset, self.op = self.pick(13, 17, 19, 21), self.pick("Conv", "Conv", "Gemm", "MatMul", "ConvTranspose")
        self.rank = 4 if "Conv" in self.op else 2 if self.op == "Gemm" else self.pick(2, 3)
        self.dtype, self.extra = self.pick("uint8", "int8"), []
        self.built = self.model(*dict.fromkeys([self._ending(self._layer()), *self.extra]))

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def chance(self, share):
        return self.random.random() < share

    def _scaling(self, scale):
        dtype = self.pick("uint8", "int8") if self.chance(0.1) else self.dtype
        zero = self.pick(np.iinfo(dtype).min, self.values(dtype))
        return self.scaling(dtype, scale)[0], np.array(zero, dtype)

    def _disturbed(self, x):
        while self.chance(0.4):
            x = self.pick(*self.pick(_NEUTRAL, _NEUTRAL, _MOVES, _MOVES, _OTHERS))(self, x)
        if self.chance(0.07):
            self.extra.append(x if self.chance(0.5) else self("Abs", x))
        return x

    def _activation(self, rank):
        scaling, shape = self._scaling(0.05), (SIDE,) * rank
        if self.chance(0.15):
            return self("DequantizeLinear", self.input(scaling[1].dtype, shape), *scaling), scaling[0]
        x = self.input("float32", shape)
        if self.chance(0.1):
            x = self.requantised(x, self._scaling(0.05))
        return self.requantised(x, scaling), scaling[0]

    def _weights(self, shape, axis):
        if "Conv" not in self.op and self.chance(0.3):
            x, scale = self._activation(self.rank)
            return self._disturbed(x), scale
        if self.chance(0.1):
            return self.constant(self.values("float32", shape) / f32(9)), None
        dtype, channels = self.pick("int8", "int8", "uint8"), self.pick((), (SIDE,))
        scaling = self.scaling(dtype, 0.01, channels)[0], np.full(channels, 128 * (dtype == "uint8"), dtype)
        stored = self.values(dtype, shape)
        if self.chance(0.2):
            stored = self("QuantizeLinear", self.values("float32", shape) / f32(3), *scaling, axis=axis)
        turned = len(shape) == 2 and isinstance(stored, np.ndarray) and self.chance(0.15)
        weights = self("DequantizeLinear", stored, *scaling, axis=1 - axis if turned else axis)
        weights = self("Transpose", weights) if turned else weights
        return self.pick(*_NEUTRAL[:7])(self, weights) if self.chance(0.1) else weights, scaling[0]

    def _bias(self, x_scale, weight_scale):
        if weight_scale is None or self.chance(0.4):
            return self.constant(self.values("float32", SIDE))
        scale = x_scale * weight_scale * f32(self.pick(1, 1, 1, 1, 1.005, 1.5))
        return self("DequantizeLinear", self.values("int16", SIDE).astype(np.int32), scale, axis=0)

    def _layer(self):
        x, x_scale = self._activation(self.rank)
        x, options = self._disturbed(x), {}
        if "Conv" in self.op:
            weights, scale = self._weights((SIDE, SIDE, 3, 3), int(self.op != "Conv"))
            options = {"pads": [1] * 4}
            if self.op == "Conv" and self.chance(0.2):
                x, options = self("Pad", x, i64([0, 0, 1, 1] * 2), *self.pick((), (f32(0),), (f32(1),))), {}
        else:
            options = {"transA": self.pick(0, 0, 1), "transB": self.pick(0, 1)} if self.op == "Gemm" else {}
            weights, scale = self._weights((SIDE, SIDE), 1 - options.get("transB", 0))
        bias = [self._bias(x_scale, scale)] if self.chance(0.5) else []
        if self.op == "MatMul" or (self.op == "Gemm" and self.chance(0.3)):
            y = self(self.op, x, weights, name="layer", **options)
            return self("Add" if self.op == "MatMul" else "Sum", y, *bias) if bias else y
        return self(self.op, x, weights, *bias, name="layer", **options)

    def _ending(self, y):
        y = self._disturbed(self("Transpose", y) if self.op == "Gemm" and self.chance(0.2) else y)
        if self.chance(0.15):
            return y
        scaling = self._scaling(0.3)
        if self.chance(0.1):
            self.extra.append(self("Abs", self.requantised(y, self.pick(scaling, self._scaling(0.3)))))
        y = self.requantised(y, scaling)
        return self.requantised(y, self._scaling(0.3)) if self.chance(0.1) else y


_ZERO_POINTS = {"QLinearConv": (2, 5), "QLinearMatMul": (2, 5), "QGemm": (2, 5), "MatMulIntegerToFloat": (4, 5)}
_BIASES = {"QLinearConv": 8, "QGemm": 6}


def optimised(model):
    """The graph that the runtime saves, with its default options."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath).graph


def integer_sum(graph):
    """The types of the kernel's two operands, and its bias; None if the layer stays in floats."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type in _ZERO_POINTS:
            types = tuple(constants[node.input[place]].dtype.name for place in _ZERO_POINTS[node.op_type])
            bias = node.input[_BIASES.get(node.op_type, 99) :][:1]
            return types, constants[bias[0]] if bias and bias[0] else None
    return None
