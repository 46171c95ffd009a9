"""Integer convolutions and matrix products: their shapes, and the exact sums of ConvInteger and MatMulInteger."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from prover.formats.reading.call import unknown_unless
from prover_encodings.errors import expect
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.linear import Conv, ConvTranspose, MatMul
from prover_encodings.operators.movement import Transpose
from prover_encodings.shapes import fixed, size

from .scope import Call, Handler
from .values import BYTES, NIBBLES, Value
from .windows import layout, transposed_window, window

Kernel = Callable[[Conv | MatMul, Value, Value], Value]
"""Emits a sum, given an operator that has only its geometry, and the input and the weights in shapes that suit it."""


@dataclass(frozen=True)
class Operands:
    """Of `sum((x - x_zero) * (weights - weight_zero)) + bias`."""

    x: Value
    weights: Value
    bias: Value | None = None
    x_zero: Value | None = None
    weight_zero: Value | None = None

    @property
    def accumulator(self) -> Accumulator:
        narrow = {self.x.dtype, self.weights.dtype} <= {*BYTES, *NIBBLES}
        return Accumulator(bits=32 if narrow else 64, term_bits=0, wraps=True)

    def check(self, any_width: bool = False) -> None:
        unknown_unless(any_width or {self.x.dtype, self.weights.dtype} <= set(BYTES), "its operands are not 8-bit")
        for value, dtype in (self.bias, "int32"), (self.x_zero, self.x.dtype), (self.weight_zero, self.weights.dtype):
            expect(not value or value.dtype == dtype, f"a bias or zero point must be {dtype}")
        for value in filter(None, (self.bias, self.weight_zero)):
            unknown_unless(
                size(value.dims[:-1]) == 1, "its bias or its weights' zero point varies along more than the channels"
            )

    def emit(self, call: Call, operator: Conv | MatMul, dtype: str, zero: int = 0) -> Value:
        optional = (self.bias, "int32"), (self.x_zero, self.x.dtype), (self.weight_zero, self.weights.dtype)
        rest = [value or Value.of(np.zeros((), dtype)) for value, dtype in optional]
        if self.x_zero and self.x_zero.data is not None:
            call.scope.change(self.x, zero_point=self.x_zero.data.item())
        return call.emit(operator, self.x, self.weights, *rest, dtype=dtype, zero=zero)


def conv(call: Call, x: Value, weights: Value, kernel: Kernel) -> Value:
    shape, groups = fixed(weights.dims), call.get("group", 1)
    expect(len(shape) >= 3 and groups >= 1, "its weights or its number of groups make no convolution")
    x = call.suited(x, layout(call, shape)[0], shape[1] * groups, len(shape))
    axis, image = layout(call, x.dims)
    operator = Conv(window(call, image, shape[2:]), axis, groups, weight_axes=(0, *range(2, len(shape)), 1))
    return kernel(operator, x, weights)


def conv_transpose(call: Call, x: Value, weights: Value, kernel: Kernel) -> Value:
    """The weights are (input channels, outputs of a group, *window)."""
    shape, groups = fixed(weights.dims), call.get("group", 1)
    suits = len(shape) >= 3 and groups >= 1 and shape[0] % groups == 0
    expect(suits, "its weights or its number of groups make no convolution")
    inputs, outputs, *lengths = shape
    grouped = call.reshaped(weights, (groups, inputs // groups, outputs, *lengths))
    (ordered,) = call.move(Transpose((0, *range(2, len(shape) + 1), 1)), grouped)
    weights = call.reshaped(ordered, (groups * outputs, *lengths, inputs // groups))
    x = call.suited(x, 1 - len(shape), inputs, len(shape))
    axis, image = layout(call, x.dims)
    return kernel(ConvTranspose(transposed_window(call, image, shape[2:]), axis, groups), x, weights)


def matmul(call: Call, x: Value, weights: Value, kernel: Kernel) -> Value:
    swap_x, swap_weights, is_ranked = bool(call.get("transA", 0)), bool(call.get("transB", 0)), x.shape is not None
    # A vector is a matrix with one row or column, which the result then lacks.
    row, column = is_ranked and len(x.dims) == 1, len(weights.dims) == 1
    x = call.reshaped(x, (1, *x.dims)) if row else x
    weights = call.reshaped(weights, (*weights.dims, 1)) if column else weights
    expect(len(weights.dims) >= 2, "a matrix has at least two axes")
    (depth,) = fixed((weights.dims[-1 if swap_weights else -2],))
    unknown_unless(is_ranked or len(weights.dims) == 2, "the shape of an operand is not known")
    result = kernel(MatMul(swap_x, swap_weights), call.suited(x, -2 if swap_x else -1, depth, 2), weights)
    if not is_ranked:
        return replace(result, shape=None)
    *batch, rows, columns = result.dims
    return call.reshaped(result, (*batch, *(rows,)[row:], *(columns,)[column:])) if row or column else result


def _exact(call: Call) -> Value:
    operands = Operands(call[0], call[1], None, call.optional(2), call.optional(3))
    operands.check()
    unknown_unless(not operands.x_zero or size(operands.x_zero.dims) == 1, "its input has a zero point for each row")

    def kernel(operator: Conv | MatMul, x: Value, weights: Value) -> Value:
        operator = msgspec.structs.replace(operator, accumulator=operands.accumulator)
        return replace(operands, x=x, weights=weights).emit(call, operator, "int32")

    return (conv if call.node.op == "ConvInteger" else matmul)(call, call[0], call[1], kernel)


HANDLERS: dict[str, Handler] = dict.fromkeys(("ConvInteger", "MatMulInteger"), _exact)
