"""Integer convolutions and matrix products, for QOperator nodes and fused QDQ groups alike."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from prover.formats.reading.call import need
from prover_encodings.errors import expect
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.linear import Conv, ConvTranspose, MatMul
from prover_encodings.operators.movement import Transpose
from prover_encodings.operators.onnxruntime import WRAPPING_INT32
from prover_encodings.operators.requantisers import Float32
from prover_encodings.shapes import fixed, size

from .protos import Array
from .refusals import require
from .scope import Call
from .values import BYTES, NIBBLES, Quantised, Scaling, Value
from .windows import layout, transposed_window, window


@dataclass(frozen=True)
class Sum:
    """The operands of `sum((x - x_zero) * (weights - weight_zero)) + bias`."""

    x: Value
    weights: Value
    bias: Value | None = None
    x_zero: Value | None = None
    weight_zero: Value | None = None
    in_floats: bool = False
    exact_on_x86: bool = False

    @staticmethod
    def of(x: Quantised, weights: Quantised, bias: Value | None) -> "Sum":
        zeros = (replace(Value.of(q.scaling.zero), dtype=q.scaling.dtype) for q in (x, weights))
        return Sum(x.value, weights.value, bias, next(zeros), next(zeros))

    @property
    def accumulator(self) -> Accumulator:
        narrow = {self.x.dtype, self.weights.dtype} <= {*BYTES, *NIBBLES}
        return WRAPPING_INT32 if narrow else Accumulator(bits=64, term_bits=0, wraps=True)

    def check(self) -> None:
        need(self.in_floats or {self.x.dtype, self.weights.dtype} <= set(BYTES), "its operands are not 8-bit")
        for value, dtype in (self.bias, "int32"), (self.x_zero, self.x.dtype), (self.weight_zero, self.weights.dtype):
            expect(not value or value.dtype == dtype, f"a bias or zero point must be {dtype}")
        rule = "the runtime raises an error unless the input has one zero point"
        require("zero_point.single", not self.x_zero or size(self.x_zero.dims) == 1, rule)
        for value in filter(None, (self.bias, self.weight_zero)):
            need(size(value.dims[:-1]) == 1, "its bias or its weights' zero point varies along more than the channels")

    def emit(self, call: Call, operator: Conv | MatMul, x: Value, weights: Value, y: Scaling | None) -> Value:
        operator = msgspec.structs.replace(
            operator, accumulator=self.accumulator, in_floats=self.in_floats, exact_on_x86=self.exact_on_x86
        )
        optional = (self.bias, "int32"), (self.x_zero, x.dtype), (self.weight_zero, weights.dtype)
        rest = [value or Value.of(np.zeros((), dtype)) for value, dtype in optional]
        if self.x_zero and self.x_zero.data is not None:
            call.scope.change(x, zero_point=self.x_zero.data.item())
        dtype, zero = (y.dtype, y.zero.item()) if y else (f"int{self.accumulator.bits}", 0)
        return call.emit(operator, x, weights, *rest, dtype=dtype, zero=zero)


def factors(x: Quantised, weights: Quantised, y: Scaling | None, alpha: float = 1) -> Array:
    """What one unit of the sum is worth, rounded as the runtime rounds it."""
    single = x.scaling.is_single and (not y or y.is_single)
    require("scales.single", single, "the runtime raises an error unless the input and the output have one scale each")
    with np.errstate(all="ignore"):
        product = np.float32(alpha) * x.scaling.scale * weights.scaling.scale
        result = product / y.scale if y else product
    rule = "the multiplier sx * sw / sy must be finite in float32, or a sum of 0 becomes a NaN"
    require("scales.finite", np.isfinite(result).all(), rule)
    return result


def _requantiser(factor: Array | None, y: Scaling | None) -> Float32 | None:
    if factor is None or y is None:
        return None
    return Float32(tuple(factor.tolist()), zero_point=y.zero.item(), clamp=y.limit)


def require_kernel(x: str, weights: str, y: str | None) -> None:
    """For the operators with scales. ONNX allows any mix of int8 and uint8."""
    exists = y in (None, x) and (x, weights) != ("int8", "uint8")
    rule = f"the runtime has no kernel that multiplies {x} by {weights} into {y or 'floats'}, so it refuses the model"
    require("kernel.exists", exists, rule)


def _require_channels(operands: Sum, factor: Array | None, channels: int | None) -> None:
    counts = {1 if factor is None else factor.size, size(operands.weight_zero.dims) if operands.weight_zero else 1}
    rule = "the runtime raises an error unless the weights have one scale and zero point, or one for each output"
    require("scales.count", channels is None or counts <= {1, channels}, rule)


def conv(call: Call, operands: Sum, factor: Array | None = None, y: Scaling | None = None) -> Value:
    operands.check()
    shape, groups = fixed(operands.weights.dims), call.get("group", 1)
    expect(len(shape) >= 3 and groups >= 1, "its weights or its number of groups make no convolution")
    x = call.suited(operands.x, layout(call, shape)[0], shape[1] * groups, len(shape))
    axis, image = layout(call, x.dims)
    _require_channels(operands, factor, shape[0])
    rule = "the runtime raises an error unless a convolution's bias has one value for each output channel"
    require("bias.count", not operands.bias or operands.bias.shape == shape[:1], rule)
    operator = Conv(
        window(call, image, shape[2:]),
        axis,
        groups,
        weight_axes=(0, *range(2, len(shape)), 1),
        requantiser=_requantiser(factor, y),
    )
    if y:
        _doubt_the_clamp(call, operands)
    return operands.emit(call, operator, x, operands.weights, y)


def _doubt_the_clamp(call: Call, operands: Sum) -> None:
    """With VNNI, some kernels saturate the sum of the stored bytes, before the zero point is taken off."""
    weights = operands.weights.data
    if weights is None or weights.dtype != np.int8 or weights[0].size <= 2**31 // (255 * 128):
        return
    rows = weights.reshape(len(weights), -1)
    largest = max(np.abs(part.sum(1, dtype=np.int64)).max() for part in (rows.clip(0), rows.clip(None, 0)))
    if largest * 255 >= 2**31:
        call.warn_not_modelled("with VNNI, the sum of its stored bytes may saturate")
        call.scope.unknown([], [Value("int32", ())], Foreign(), call.node.name, call.node.proto.op_type)


def conv_transpose(call: Call, operands: Sum, factor: Array | None = None, y: Scaling | None = None) -> Value:
    """The weights are (input channels, outputs of a group, *kernel)."""
    operands.check()
    shape, groups = fixed(operands.weights.dims), call.get("group", 1)
    suits = len(shape) >= 3 and groups >= 1 and shape[0] % groups == 0
    expect(suits, "its weights or its number of groups make no convolution")
    inputs, outputs, *kernel = shape
    grouped = call.reshaped(operands.weights, (groups, inputs // groups, outputs, *kernel))
    (ordered,) = call.move(Transpose((0, *range(2, len(shape) + 1), 1)), grouped)
    weights = call.reshaped(ordered, (groups * outputs, *kernel, inputs // groups))
    x = call.suited(operands.x, 1 - len(shape), inputs, len(shape))
    axis, image = layout(call, x.dims)
    slides = transposed_window(call, image, shape[2:])
    return operands.emit(call, ConvTranspose(slides, axis, groups, requantiser=_requantiser(factor, y)), x, weights, y)


def matmul(call: Call, operands: Sum, factor: Array | None = None, y: Scaling | None = None) -> Value:
    """With factors but no output scaling, the result is float32."""
    operands.check()
    x, weights = operands.x, operands.weights
    swap_x, swap_weights = bool(call.get("transA", 0)), bool(call.get("transB", 0))
    # A vector is a matrix with one row or column, which the result then lacks.
    row, column = x.shape is not None and len(x.shape) == 1, len(weights.dims) == 1
    x = call.reshaped(x, (1, *x.dims)) if row else x
    weights = call.reshaped(weights, (*weights.dims, 1)) if column else weights
    expect(len(weights.dims) >= 2, "a matrix has at least two axes")
    (depth,) = fixed((weights.dims[-1 if swap_weights else -2],))
    _require_channels(operands, factor, weights.dims[-2 if swap_weights else -1])
    need(x.shape is not None or len(weights.dims) == 2, "the shape of an operand is not known")
    x = call.suited(x, -2 if swap_x else -1, depth, 2)
    operator = MatMul(swap_x, swap_weights, requantiser=_requantiser(factor, y))
    result = operands.emit(call, operator, x, weights, y)
    if factor is not None and y is None:
        result = call.scope.dequantised(
            result, Scaling(factor, np.zeros(1, np.int32)), call.node.name, call.node.proto.op_type
        )
    if operands.x.shape is None:
        return replace(result, shape=None)
    *batch, rows, columns = result.dims
    return call.reshaped(result, (*batch, *(rows,)[row:], *(columns,)[column:])) if row or column else result
