"""The kernels for convolutions and matrix products, for QOperator nodes and fused QDQ groups alike."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from prover.formats.onnx import sums
from prover.formats.onnx.faults import require
from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Quantised, Value
from prover.formats.reading.scaling import Scaling
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.linear import Conv, MatMul
from prover_encodings.operators.requantisers import Float32
from prover_encodings.shapes import size

from .call import Call


@dataclass(frozen=True)
class Sum(sums.Operands):
    in_floats: bool = False
    exact_on_x86: bool = False

    @staticmethod
    def of(x: Quantised, weights: Quantised, bias: Value | None) -> "Sum":
        zeros = (replace(Value.of(q.scaling.zero), dtype=q.scaling.dtype) for q in (x, weights))
        return Sum(x.value, weights.value, bias, next(zeros), next(zeros))

    def check_kernel(self) -> None:
        self.check(any_width=self.in_floats)
        rule = "the runtime raises an error unless the input has one zero point"
        require("zero_point.single", not self.x_zero or size(self.x_zero.dims) == 1, rule)

    def emit_kernel(self, call: Call, operator: Conv | MatMul, factor: Array | None, y: Scaling | None) -> Value:
        operator = msgspec.structs.replace(
            operator,
            accumulator=self.accumulator,
            requantiser=_requantiser(factor, y),
            in_floats=self.in_floats,
            exact_on_x86=self.exact_on_x86,
        )
        dtype, zero = (y.dtype, y.zero.item()) if y else (f"int{self.accumulator.bits}", 0)
        return self.emit(call, operator, dtype, zero)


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
    def kernel(operator: Conv | MatMul, x: Value, weights: Value) -> Value:
        _require_channels(operands, factor, weights.dims[0])
        rule = "the runtime raises an error unless a convolution's bias has one value for each output channel"
        require("bias.count", not operands.bias or operands.bias.shape == weights.dims[:1], rule)
        if y:
            _doubt_the_clamp(call, operands)
        return replace(operands, x=x).emit_kernel(call, operator, factor, y)

    operands.check_kernel()
    return sums.conv(call, operands.x, operands.weights, kernel)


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
    def kernel(operator: Conv | MatMul, x: Value, weights: Value) -> Value:
        return replace(operands, x=x, weights=weights).emit_kernel(call, operator, factor, y)

    operands.check_kernel()
    return sums.conv_transpose(call, operands.x, operands.weights, kernel)


def matmul(call: Call, operands: Sum, factor: Array | None = None, y: Scaling | None = None) -> Value:
    """With factors but no output scaling, the result is float32."""

    def kernel(operator: Conv | MatMul, x: Value, weights: Value) -> Value:
        _require_channels(operands, factor, weights.dims[-2 if call.get("transB", 0) else -1])
        result = replace(operands, x=x, weights=weights).emit_kernel(call, operator, factor, y)
        if factor is None or y:
            return result
        scaling = Scaling(factor, np.zeros(1, np.int32))
        return call.scope.dequantised(result, scaling, call.node.name, call.node.proto.op_type)

    operands.check_kernel()
    return sums.matmul(call, operands.x, operands.weights, kernel)
