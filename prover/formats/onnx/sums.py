"""Integer convolutions and matrix products, for QOperator nodes and fused QDQ groups alike."""

from dataclasses import dataclass, replace

import numpy as np

from prover.formats.reading.call import need
from prover_encodings.errors import expect
from prover_encodings.operators.conversion import Dequantise
from prover_encodings.operators.linear import Conv, MatMul
from prover_encodings.operators.onnxruntime import WRAPPING_INT32
from prover_encodings.operators.requantisers import Float32
from prover_encodings.shapes import fixed, size

from .protos import Array
from .scope import Call
from .values import BYTES, Quantised, Scaling, Value
from .windows import layout, window


@dataclass(frozen=True)
class Sum:
    """The operands of `sum((x - x_zero) * (weights - weight_zero)) + bias`."""

    x: Value
    weights: Value
    bias: Value | None = None
    x_zero: Value | None = None
    weight_zero: Value | None = None

    def __post_init__(self) -> None:
        need(self.x.dtype in BYTES and self.weights.dtype in BYTES, "its operands are not 8-bit")
        for value, dtype in (self.bias, "int32"), (self.x_zero, self.x.dtype), (self.weight_zero, self.weights.dtype):
            expect(not value or value.dtype == dtype, f"a bias or zero point must be {dtype}")
        need(not self.x_zero or size(self.x_zero.dims) == 1, "its input has a zero point for each row")
        for value in filter(None, (self.bias, self.weight_zero)):
            need(size(value.dims[:-1]) == 1, "its bias or its weights' zero point varies along more than the channels")

    @staticmethod
    def of(x: Quantised, weights: Quantised, bias: Value | None) -> "Sum":
        need(x.scaling.is_single, "its input has more than one scale")
        return Sum(x.value, weights.value, bias, Value.of(x.scaling.zero), Value.of(weights.scaling.zero))

    def emit(self, call: Call, operator: Conv | MatMul, x: Value, weights: Value, y: Scaling | None) -> Value:
        optional = (self.bias, "int32"), (self.x_zero, x.dtype), (self.weight_zero, weights.dtype)
        rest = [value or Value.of(np.zeros((), dtype)) for value, dtype in optional]
        if self.x_zero and self.x_zero.data is not None:
            call.scope.change(x, zero_point=self.x_zero.data.item())
        return call.emit(operator, x, weights, *rest, dtype=y.dtype if y else "int32", zero=y.zero.item() if y else 0)


def factors(x: Quantised, weights: Quantised, y: Scaling | None, alpha: float = 1) -> Array:
    """What one unit of the sum is worth, rounded as the runtime rounds it."""
    need(x.scaling.is_single and (not y or y.is_single), "its input or its output has more than one scale")
    with np.errstate(all="ignore"):
        product = np.float32(alpha) * x.scaling.scale * weights.scaling.scale
        result = product / y.scale if y else product
    need(np.isfinite(result).all() and (result >= 0).all(), "its scales give a negative or infinite factor")
    return result


def _requantiser(factor: Array | None, y: Scaling | None) -> Float32 | None:
    if factor is None or y is None:
        return None
    return Float32(tuple(factor.tolist()), zero_point=y.affine.zero_point, clamp=y.limit)


def conv(call: Call, operands: Sum, factor: Array | None = None, y: Scaling | None = None) -> Value:
    shape, groups = fixed(operands.weights.dims), call.get("group", 1)
    expect(len(shape) >= 3 and groups >= 1, "its weights or its number of groups make no convolution")
    x = call.suited(operands.x, layout(call, shape)[0], shape[1] * groups, len(shape))
    axis, image = layout(call, x.dims)
    operator = Conv(
        window(call, image, shape[2:]),
        axis,
        groups,
        weight_axes=(0, *range(2, len(shape)), 1),
        accumulator=WRAPPING_INT32,
        requantiser=_requantiser(factor, y),
    )
    return operands.emit(call, operator, x, operands.weights, y)


def matmul(call: Call, operands: Sum, factor: Array | None = None, y: Scaling | None = None) -> Value:
    """With factors but no output scaling, the result is float32."""
    need(factor is None or y or factor.all(), "its scales give a factor of 0")
    x, weights = operands.x, operands.weights
    swap_x, swap_weights = bool(call.get("transA", 0)), bool(call.get("transB", 0))
    # A vector is a matrix with one row or column, which the result then lacks.
    row, column = x.shape is not None and len(x.shape) == 1, len(weights.dims) == 1
    x = call.reshaped(x, (1, *x.dims)) if row else x
    weights = call.reshaped(weights, (*weights.dims, 1)) if column else weights
    expect(len(weights.dims) >= 2, "a matrix has at least two axes")
    (depth,) = fixed((weights.dims[-1 if swap_weights else -2],))
    call.check_depth(weights, depth)
    need(x.shape is not None or len(weights.dims) == 2, "the shape of an operand is not known")
    x = call.suited(x, -2 if swap_x else -1, depth, 2)
    operator = MatMul(swap_x, swap_weights, accumulator=WRAPPING_INT32, requantiser=_requantiser(factor, y))
    result = operands.emit(call, operator, x, weights, y)
    if factor is not None and y is None:
        result = call.emit(Dequantise(tuple(factor.tolist())), result, dtype="float32")
    if operands.x.shape is None:
        return replace(result, shape=None)
    *batch, rows, columns = result.dims
    return call.reshaped(result, (*batch, *(rows,)[row:], *(columns,)[column:])) if row or column else result
