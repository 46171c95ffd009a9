"""One TFLite layer of stated sizes, for the targets that choose a kernel by them."""

import math
from dataclasses import dataclass

import numpy as np

from tests.support.tflite_files import Op, T, constant, write


@dataclass(frozen=True)
class Layer:
    """`shape` is the input's. Weights are random unless `fill` gives them, and so is the bias unless `offset` does.

    `outputs` counts channels; for a depthwise layer it is the multiplier. `other` is a second operand's shape.
    The operand in place `variable` is an input of the graph, and no constant.
    """

    op: str
    shape: tuple
    outputs: int = 2
    kernel: tuple = (1, 1)
    stride: tuple = (1, 1)
    dilation: tuple = (1, 1)
    same: bool = False
    groups: int = 1
    dtype: str = "int8"
    weights: str = "int8"
    bias: str | None = "usual"
    zero: int = 3
    weight_zero: int = 0
    per_channel: bool = False
    activation: int = 0
    other: tuple = ()
    fill: object = None
    offset: int | None = None
    factor: float | None = None
    variable: int | None = None

    def write(self):
        return write(getattr(self, f"_{self.op.lower()}")())

    def _tensor(self, shape, scale=1.0):
        return T(self.dtype, tuple(shape), scale, {"int8": self.zero, "uint8": 128 + self.zero}.get(self.dtype, 0))

    def _window(self):
        """The options, and the result's height and width."""
        spans = np.multiply(np.subtract(self.kernel, 1), self.dilation) + 1
        covered = self.shape[1:3] if self.same else self.shape[1:3] - spans + 1
        options = {"padding": int(not self.same), "strideH": self.stride[0], "strideW": self.stride[1]}
        if "CONV_2D" in self.op:
            options |= {"dilationHFactor": self.dilation[0], "dilationWFactor": self.dilation[1]}
        size = [math.ceil(n / step) for n, step in zip(covered, self.stride, strict=True)]
        return options | {"fusedActivationFunction": self.activation}, size

    def _operands(self, shape, axis, result):
        """The input, the weights and any bias; and the output, whose scale suits random sums."""
        random, channels = np.random.default_rng(0), shape[axis]
        lo, hi = {"int4": (-8, 7), "int8": (-127, 127), "uint8": (0, 255), "int16": (-32767, 32767)}[self.weights]
        values = random.integers(lo, hi + 1, shape) if self.fill is None else np.resize(self.fill, shape)
        scales = 2.0**-10 * (1 + np.arange(channels if self.per_channel else 1) % 3 / 4)
        operands = [self._tensor(self.shape), constant(values, self.weights, scales, self.weight_zero, axis)]
        if self.bias:
            usual = "int64" if self.dtype == "int16" else "int32"
            biases = random.integers(-99, 99, channels) if self.offset is None else [self.offset] * channels
            operands.append(constant(biases, usual if self.bias == "usual" else self.bias, scales))
        if self.variable:
            operands[self.variable].data = None
        factor = self.factor or 0.7 / hi / math.sqrt(math.prod(shape) / channels)
        return operands, self._tensor(result, 2.0**-10 / factor)

    def _conv_2d(self):
        options, size = self._window()
        shape = self.outputs, *self.kernel, self.shape[3] // self.groups
        operands, y = self._operands(shape, 0, (self.shape[0], *size, self.outputs))
        return Op(self.op, operands, [y], "Conv2D", options)

    def _depthwise_conv_2d(self):
        (options, size), channels = self._window(), self.shape[3] * self.outputs
        operands, y = self._operands((1, *self.kernel, channels), 3, (self.shape[0], *size, channels))
        return Op(self.op, operands, [y], "DepthwiseConv2D", options | {"depthMultiplier": self.outputs})

    def _transpose_conv(self):
        """`other` is how much of the largest result is cut off, along height and width."""
        overhang = 0 if self.same else np.subtract(self.kernel, 1)
        size = np.multiply(self.shape[1:3], self.stride) + overhang - (self.other or 0)
        result = self.shape[0], *size.tolist(), self.outputs
        (x, weights, *bias), y = self._operands((self.outputs, *self.kernel, self.shape[3]), 0, result)
        return Op(self.op, [constant(result), weights, x, *bias], [y], "TransposeConv", self._window()[0])

    def _fully_connected(self):
        operands, y = self._operands((self.outputs, self.shape[-1]), 0, (*self.shape[:-1], self.outputs))
        options = {"keepNumDims": True, "fusedActivationFunction": self.activation}
        return Op(self.op, [*operands, None][:3], [y], "FullyConnected", options)

    def _batch_matmul(self):
        batch = np.broadcast_shapes(self.shape[:-2], self.other[:-2])
        (x, weights, *_), y = self._operands(self.other, -1, (*batch, self.shape[-2], self.other[-1]))
        weights.axis = 0
        return Op(self.op, [x, weights], [y], "BatchMatMul")

    def _average_pool_2d(self):
        options, size = self._window()
        options |= {"filterHeight": self.kernel[0], "filterWidth": self.kernel[1]}
        y = self._tensor((self.shape[0], *size, self.shape[3]))
        return Op(self.op, [self._tensor(self.shape)], [y], "Pool2D", options)

    _max_pool_2d = _average_pool_2d

    def _mean(self):
        """`other` is the axes."""
        result = [1 if axis in self.other else n for axis, n in enumerate(self.shape)]
        operands = [self._tensor(self.shape), constant(self.other)]
        return Op(self.op, operands, [self._tensor(result, 1 / (self.factor or 1))], "Reducer", {"keepDims": True})

    _sum = _mean

    def _softmax(self):
        y = T(self.dtype, self.shape, *{"int8": (2**-8, -128), "uint8": (2**-8, 0), "int16": (2**-15, 0)}[self.dtype])
        x = self._tensor(self.shape, self.factor or 8 / np.iinfo(self.dtype).max)
        return Op(self.op, [x], [y], "Softmax", {"beta": 1.0})

    def _maximum(self):
        y = self._tensor(np.broadcast_shapes(self.shape, self.other), 1 / (self.factor or 1))
        return Op(self.op, [self._tensor(self.shape), self._tensor(self.other)], [y])

    _minimum = _add = _mul = _maximum

    def _transpose(self):
        """`other` is the order."""
        y = self._tensor(np.take(self.shape, self.other))
        return Op(self.op, [self._tensor(self.shape), constant(self.other)], [y])
