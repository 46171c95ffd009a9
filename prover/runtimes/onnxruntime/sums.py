"""The kernels for convolutions and matrix products, for QOperator nodes and fused QDQ groups alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from prover.formats.onnx import sums
from prover.formats.onnx.faults import refuted_unless, unsupported_unless
from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Quantised, Value
from prover.formats.reading.call import unknown_unless
from prover.formats.reading.scaling import Scaling
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.inner_registers import Pairs
from prover_encodings.operators.linear import Conv, MatMul
from prover_encodings.operators.requantisers import Float32
from prover_encodings.shapes import filled, fixed, size
from prover_encodings.sites import INTEGER_TYPES

from .call import Call
from .optimisers import EVERY, Optimiser
from .products import Product


@dataclass(frozen=True)
class KernelOperands(sums.Operands):
    """`kernels` has the types of the input and the weights, on each kind of CPU that multiplies them as bytes. By
    default those are the file's, everywhere. The other fields are the operator's."""

    kernels: Mapping[Optimiser, tuple[str, str]] | None = None
    slack: tuple[int, ...] = ()
    in_floats: bool = False
    exact_on_x86: bool = False

    @staticmethod
    def of(x: Quantised, weights: Quantised, bias: Value | None) -> "KernelOperands":
        zeros = (replace(Value.of(q.scaling.zero), dtype=q.scaling.dtype) for q in (x, weights))
        return KernelOperands(x.value, weights.value, bias, next(zeros), next(zeros))

    def check_kernel(self) -> None:
        self.check(any_width=self.in_floats)
        rule = "the runtime raises an error unless the input has one zero point"
        refuted_unless("zero_point.single", not self.x_zero or size(self.x_zero.dims) == 1, rule)

    def emit_kernel(self, call: Call, operator: Conv | MatMul, factor: Array | None, y: Scaling | None) -> Value:
        products = self._products(call, operator)
        raw_sum, is_modelled = call.runtime.raw_sum(products)
        if not is_modelled:
            call.warn_not_modelled("with VNNI, a running sum of its stored bytes may saturate")
            call.scope.unknown([], [Value("int32", ())], Foreign(), call.node.name, call.node.proto.op_type)
        operator = msgspec.structs.replace(
            operator,
            accumulator=self.accumulator,
            requantiser=_requantiser(factor, y),
            pairs=self._pairs(call, operator, products),
            raw_sum=raw_sum,
            slack=self.slack,
            in_floats=self.in_floats,
            exact_on_x86=self.exact_on_x86,
        )
        dtype, zero = (y.dtype, y.zero.item()) if y else (f"int{self.accumulator.bits}", 0)
        return self.emit(call, operator, dtype, zero)

    def _products(self, call: Call, operator: Conv | MatMul) -> dict[Optimiser, Product]:
        stored, dims = (self.x.dtype, self.weights.dtype), self.weights.dims
        kernels = dict.fromkeys(EVERY, stored) if self.kernels is None else self.kernels
        if isinstance(operator, Conv):
            order, groups = operator.weight_axes or tuple(range(len(dims))), operator.groups
            shape = tuple(fixed(dims)[axis] for axis in order)
        else:
            order, groups = (*range(len(dims) - 2), *((-2, -1) if operator.swap_weights else (-1, -2))), 1
            shape = size(filled(dims, 1)) // (dims[order[-1]] or 1), dims[order[-1]] or 1
        weights = None if self.weights.data is None else self.weights.data.transpose(order).reshape(shape)
        zeros = [zero.data if zero else np.zeros(()) for zero in (self.x_zero, self.weight_zero)]
        return {
            optimiser: Product(call.node.op, call.opset, types, stored, shape, groups, weights, *zeros)
            for optimiser, types in kernels.items()
            if optimiser in call.runtime.optimisers
        }

    def _pairs(self, call: Call, operator: Conv | MatMul, products: dict[Optimiser, Product]) -> Pairs | None:
        """Those that no bytes can overflow are left out, so that the layer is the same on every runtime."""
        pairs = call.runtime.pairs(products) if products else None
        if not pairs:
            return None
        product = next(iter(products.values()))
        if product.weights is not None and not pairs.can_overflow(INTEGER_TYPES[self.x.dtype], product.weights):
            return None
        pads = isinstance(operator, Conv) and any(slide.pads for slide in operator.window)
        unknown_unless(product.x_zero is not None or not pads, "its padding, which takes part in pairs, is no constant")
        return pairs


def factors(x: Quantised, weights: Quantised, y: Scaling | None, alpha: float = 1) -> Array:
    """What one unit of the sum is worth, rounded as the runtime rounds it."""
    single = x.scaling.is_single and (not y or y.is_single)
    refuted_unless(
        "scales.single", single, "the runtime raises an error unless the input and the output have one scale each"
    )
    with np.errstate(all="ignore"):
        product = np.float32(alpha) * x.scaling.scale * weights.scaling.scale
        result = product / y.scale if y else product
    rule = "the multiplier sx * sw / sy must be finite in float32, or a sum of 0 becomes a NaN"
    refuted_unless("scales.finite", np.isfinite(result).all(), rule)
    return result


def _requantiser(factor: Array | None, y: Scaling | None) -> Float32 | None:
    if factor is None or y is None:
        return None
    return Float32(tuple(factor.tolist()), zero_point=y.zero.item(), clamp=y.limit)


def check_kernel_types(x: str, weights: str, y: str | None) -> None:
    """For the operators with scales. ONNX allows any mix of int8 and uint8."""
    exists = y in (None, x) and (x, weights) != ("int8", "uint8")
    unsupported_unless(exists, f"onnxruntime has no kernel that multiplies {x} by {weights} into {y or 'floats'}")


def _check_channels(operands: KernelOperands, factor: Array | None, channels: int | None) -> None:
    counts = {1 if factor is None else factor.size, size(operands.weight_zero.dims) if operands.weight_zero else 1}
    rule = "the runtime raises an error unless the weights have one scale and zero point, or one for each output"
    refuted_unless("scales.count", channels is None or counts <= {1, channels}, rule)


def conv(call: Call, operands: KernelOperands, factor: Array | None = None, y: Scaling | None = None) -> Value:
    def kernel(operator: Conv | MatMul, x: Value, weights: Value) -> Value:
        _check_channels(operands, factor, weights.dims[0])
        rule = "the runtime raises an error unless a convolution's bias has one value for each output channel"
        refuted_unless("bias.count", not operands.bias or operands.bias.shape == weights.dims[:1], rule)
        return replace(operands, x=x).emit_kernel(call, operator, factor, y)

    operands.check_kernel()
    return sums.conv(call, operands.x, operands.weights, kernel)


def conv_transpose(
    call: Call, operands: KernelOperands, factor: Array | None = None, y: Scaling | None = None
) -> Value:
    def kernel(operator: Conv | MatMul, x: Value, weights: Value) -> Value:
        return replace(operands, x=x, weights=weights).emit_kernel(call, operator, factor, y)

    operands.check_kernel()
    return sums.conv_transpose(call, operands.x, operands.weights, kernel)


def matmul(call: Call, operands: KernelOperands, factor: Array | None = None, y: Scaling | None = None) -> Value:
    """With factors but no output scaling, the result is float32."""

    def kernel(operator: Conv | MatMul, x: Value, weights: Value) -> Value:
        _check_channels(operands, factor, weights.dims[-2 if call.get("transB", 0) else -1])
        result = replace(operands, x=x, weights=weights).emit_kernel(call, operator, factor, y)
        if factor is None or y:
            return result
        scaling = Scaling(factor, np.zeros(1, np.int32))
        return call.scope.dequantised(result, scaling, call.node.name, call.node.proto.op_type)

    operands.check_kernel()
    return sums.matmul(call, operands.x, operands.weights, kernel)
