"""Operators that are quantised in the file: the QOperator format, and dynamic quantisation."""

from collections.abc import Sequence
from functools import partial

from prover.formats.onnx.faults import refuted_unless
from prover.formats.onnx.inference import broadcast
from prover.formats.onnx.quantised import dynamic, operand, scaling
from prover.formats.onnx.scope import from_end
from prover.formats.onnx.values import Quantised, Value
from prover.formats.reading.call import unknown_unless
from prover.formats.reading.scaling import Scaling
from prover_encodings.operators.conversion import Dequantise
from prover_encodings.operators.floating import FloatArithmetic
from prover_encodings.operators.logic import Select
from prover_encodings.operators.movement import Concat
from prover_encodings.shapes import is_fixed, size

from . import kernels, sums
from .call import Call, Handler
from .sums import KernelOperands


def _qlinear_sum(call: Call) -> Value:
    x, weights = operand(call, 0), operand(call, 3)
    y = scaling(call, 6, x.value.dtype)
    sums.check_kernel_types(x.value.dtype, weights.value.dtype, y.dtype)
    kernel = sums.conv if call.node.op.endswith("Conv") else sums.matmul
    return kernel(call, KernelOperands.of(x, weights, call.optional(8)), sums.factors(x, weights, y), y)


def _qgemm(call: Call) -> Value:
    x, weights = operand(call, 0), operand(call, 3)
    unknown_unless(
        bool(call.optional(7)) == bool(call.optional(8)), "its output has a scale or a zero point, but not both"
    )
    y = scaling(call, 7, x.value.dtype) if call.optional(7) else None
    sums.check_kernel_types(x.value.dtype, weights.value.dtype, y.dtype if y else None)
    factor = sums.factors(x, weights, y, call.get("alpha", 1.0))
    return sums.matmul(call, KernelOperands.of(x, weights, call.optional(6)), factor, y)


def _integer_sum(call: Call) -> Value:
    kernel = sums.conv if call.node.op == "ConvInteger" else sums.matmul
    single = call.node.op != "ConvInteger" or not call.optional(3) or size(call[3].dims) == 1
    refuted_unless(
        "zero_point.single", single, "the runtime's ConvInteger raises an error for a zero point for each channel"
    )
    return kernel(call, KernelOperands(call[0], call[1], None, call.optional(2), call.optional(3)))


def _to_float(call: Call, operands: KernelOperands, scales: Sequence[Value], bias: Value | None) -> Value:
    """What the runtime's optimiser makes of MatMulInteger and the float operators after it."""
    unknown_unless(all(v.dtype == "float32" for v in (*scales, bias) if v), "it is not float32")
    acc = call.emit(Dequantise((1.0,)), sums.matmul(call, operands), dtype="float32")
    result = call.emit(FloatArithmetic("multiply"), acc, call.emit(FloatArithmetic("multiply"), *scales))
    return call.emit(FloatArithmetic("add"), result, bias) if bias else result


def _matmul_to_float(call: Call) -> Value:
    operands = KernelOperands(call[0], call[1], None, call.optional(4), call.optional(5))
    sums.check_kernel_types(call[0].dtype, call[1].dtype, None)
    return _to_float(call, operands, [call[2], call[3]], call.optional(6))


def _dynamic_matmul(call: Call) -> Value:
    x, scale, zero = dynamic(call, call[0])
    return _to_float(call, KernelOperands(x, call[1], None, zero, call.optional(3)), [scale, call[2]], call.optional(4))


def _kernel(count: int, kernel: kernels.Kernel, call: Call) -> Value:
    operands = [operand(call, 3 * place) for place in range(count)]
    return kernel(call, scaling(call, 3 * count, operands[0].value.dtype), *operands)


def _concat(call: Call) -> Value:
    operands = [operand(call, place) for place in range(2, max(len(call.inputs), 3), 3)]
    y = scaling(call, 0, operands[0].value.dtype)
    axis = from_end(call.get("axis", 0), min(len(x.value.dims) for x in operands))
    return call.emit(Concat(axis), *_rescaled(call, y, operands), zero=kernels.affine(y).zero_point)


def _where(call: Call) -> Value:
    operands = [operand(call, place) for place in (1, 4)]
    y, shapes = scaling(call, 7, call[1].dtype), [call[place].dims for place in (0, 1, 4)]
    if not all(map(is_fixed, shapes)):
        return call.anything(y.dtype, broadcast(shapes))
    return call.emit(Select(), call[0], *_rescaled(call, y, operands), dtype=y.dtype, zero=kernels.affine(y).zero_point)


def _rescaled(call: Call, y: Scaling, operands: Sequence[Quantised]) -> list[Value]:
    return [x.value if x.scaling.same(y) else kernels.table(call, y, x) for x in operands]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("QLinearConv", "com.microsoft.QLinearConv", "QLinearMatMul"), _qlinear_sum),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _integer_sum),
    **{f"com.microsoft.QLinear{op}": partial(_kernel, *entry) for op, entry in kernels.KERNELS.items()},
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": _matmul_to_float,
    "com.microsoft.QGemm": _qgemm,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearWhere": _where,
}
