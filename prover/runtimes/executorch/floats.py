"""The float operators between a network's integer parts. Nothing is claimed of them."""

import math
from functools import partial

import numpy as np

from prover.formats.aten import UNMODELLED, Value
from prover.formats.reading.call import axis_of, unknown_unless
from prover.graph.model import FLOAT_TYPES
from prover.runtimes.executorch.call import Call, Held, Kernel, View
from prover.runtimes.executorch.layers import Lengths, TorchLayer, aten_layers, window
from prover.words import names
from prover_encodings.operators.floating import (
    Arithmetic,
    FloatArithmetic,
    FloatAveragePool,
    FloatConv,
    FloatFunction,
    FloatMatMul,
    FloatReduce,
    Reduction,
)
from prover_encodings.window import Slide

_REALS = *FLOAT_TYPES, "bfloat16"
_SELECTING = names(
    """aten::arange aten::argmax aten::argmin aten::full aten::max aten::max_pool2d_with_indices aten::min aten::sort
    aten::topk quantized_decomposed::choose_qparams xnnpack::ArgMaxPooling2d"""
)
"""Their integer results are places, constants or zero points, which are no arithmetic of the network's."""
_IN_FLOATS = "aten::", "dim_order_ops::", "quantized_decomposed::", "xnnpack::"


def is_harmless(call: Call) -> bool:
    """Whether a step is known to hold no integer arithmetic, though its result is not modelled."""
    step = call.step
    if not step.op.startswith(_IN_FLOATS) or step.op.endswith("_") or UNMODELLED in step.keywords:
        return False
    if not all(map(call.has, step.operands)):
        return False
    if step.op.startswith("xnnpack::") and any(x.dtype not in _REALS for x in step.operands):
        return False
    return step.op in _SELECTING or all(y.dtype in (*_REALS, "bool") for y in step.results)


def _in_float32(call: Call) -> None:
    types = {x.dtype for x in (*call.step.operands, *call.step.results)}
    unknown_unless(types == {"float32"}, f"it works on {' and '.join(sorted(types))}")


def _number(value: float) -> Value:
    return Value("", "float32", (), np.array(value, np.float32))


def arithmetic(kind: Arithmetic, call: Call, a: Value, b: Value | float, alpha: float | None = None) -> Held:
    _in_float32(call)
    unknown_unless(alpha in (None, 1), "it scales an operand")
    return call.elementwise(FloatArithmetic(kind, enclosed=True), a, b if isinstance(b, Value) else _number(b))


def function(kind: str, call: Call, x: Value, *parameters: float) -> Held:
    _in_float32(call)
    return call.elementwise(FloatFunction(kind, enclosed=True), x, *map(_number, parameters))


def _plain_function(kind: str, call: Call, x: Value) -> Held:
    return function(kind, call, x)


def _leaky_relu(call: Call, x: Value, negative_slope: float = 0.01) -> Held:
    return function("leaky_relu", call, x, negative_slope)


def _elu(call: Call, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Held:
    unknown_unless(alpha == scale == input_scale == 1, "it is scaled")
    return function("elu", call, x)


def _layer_norm(
    call: Call,
    x: Value,
    normalized_shape: list[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Held:
    _in_float32(call)
    operator = FloatFunction("normalise", tuple(range(-len(normalized_shape), 0)))
    y = call.emit(operator, call.read(x), call.read(_number(eps)))
    y = call.emit(FloatArithmetic("multiply"), y, call.read(weight)) if weight else y
    return Held(call.emit(FloatArithmetic("add"), y, call.read(bias)) if bias else y)


def _hard_sigmoid(call: Call, x: Value) -> Held:
    return function("hard_sigmoid", call, x, 1 / 6, 0.5)


def _gelu(call: Call, x: Value, approximate: str = "none") -> Held:
    unknown_unless(approximate == "none", "it is approximate")
    return function("gelu", call, x)


def _silu(call: Call, x: Value) -> Held:
    gate = function("sigmoid", call, x)
    return Held(call.emit(FloatArithmetic("multiply", enclosed=True), call.read(x, gate.view), gate.index), gate.view)


def softmax(kind: str, call: Call, x: Value, dim: int, widened: object = None) -> Held:
    _in_float32(call)
    operator = FloatFunction(kind, (axis_of(dim, x.rank) - x.rank,), enclosed=True)
    return Held(call.emit(operator, call.read(x)))


def reduce(
    kind: Reduction, call: Call, x: Value, dim: Lengths = None, keepdim: bool = False, dtype: object = None
) -> Held:
    _in_float32(call)
    axes = tuple(axis_of(axis, x.rank) - x.rank for axis in dim or range(x.rank))
    return Held(call.emit(FloatReduce(kind, axes, call.y.rank == x.rank, enclosed=True), call.read(x)))


def _adaptive_average(call: Call, x: Value, output_size: list[int]) -> Held:
    unknown_unless(math.prod(output_size) == 1, "it has more than one window")
    return reduce("mean", call, x, list(range(-len(output_size), 0)))


def averaged(call: Call, x: Value, slides: tuple[Slide, ...], counted: tuple[Slide, ...], view: View | None) -> Held:
    _in_float32(call)
    return Held(call.emit(FloatAveragePool(slides, -3, counted, enclosed=True), call.read(x, view)), view)


def _average_pool(
    call: Call,
    x: Value,
    kernel_size: list[int],
    stride: Lengths = None,
    padding: Lengths = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: None = None,
) -> Held:
    slides = window(call, x, (kernel_size * 2)[:2], stride or kernel_size, padding)
    counted = tuple(Slide(1, before=slide.before, after=slide.before) for slide in slides)
    return averaged(call, x, slides, counted if count_include_pad else (), None)


def matmul(call: Call, a: Value, b: Value) -> Held:
    _in_float32(call)
    unknown_unless(min(a.rank, b.rank) >= 2, "an operand is no matrix")
    return Held(call.emit(FloatMatMul(enclosed=True), call.read(a), call.read(b)))


def layer(found: TorchLayer) -> Held:
    call, weights, rank = found.call, found.call.constant(found.weights), found.x.rank
    _in_float32(call)
    unknown_unless(
        rank >= 2 and not any(slide.transposed for slide in found.window), "it is transposed, or has no batch"
    )
    call.draft.warn(f"layers such as {call.step.name!r} run in float32, so no sum of theirs is claimed", "floats")
    x = call.read(found.x, found.view)
    if found.window:
        stored = call.stored(np.moveaxis(weights, -1, 1), found.weights.name)
        y = call.emit(FloatConv(found.window, found.groups, enclosed=True), x, stored)
    else:
        y = call.emit(FloatMatMul(enclosed=True), x, call.stored(weights.T, found.weights.name))
    if found.bias:
        bias = call.stored(call.constant(found.bias).reshape(-1, *(1,) * len(found.window)), found.bias.name)
        y = call.emit(FloatArithmetic("add", enclosed=True), y, bias)
    return Held(y, found.view)


FUNCTIONS = {name: name for name in names("abs ceil cos erf exp floor log reciprocal rsqrt sigmoid sin sqrt tanh")}
FUNCTIONS |= {"hardswish": "hard_swish", "neg": "negative", "round": "rint", "square": "square"}

KERNELS: dict[str, Kernel] = {
    **aten_layers("aten", layer),
    **{f"aten::{name}": partial(_plain_function, kind) for name, kind in FUNCTIONS.items()},
    **dict.fromkeys(("aten::_log_softmax", "aten::log_softmax"), partial(softmax, "log_softmax")),
    **dict.fromkeys(("aten::_softmax", "aten::softmax"), partial(softmax, "softmax")),
    **dict.fromkeys(("aten::_adaptive_avg_pool2d", "aten::adaptive_avg_pool2d"), _adaptive_average),
    **dict.fromkeys(("aten::bmm", "aten::matmul"), matmul),
    **dict.fromkeys(("aten::layer_norm", "aten::native_layer_norm"), _layer_norm),
    "aten::add": partial(arithmetic, "add"),
    "aten::amax": partial(reduce, "max"),
    "aten::amin": partial(reduce, "min"),
    "aten::avg_pool2d": _average_pool,
    "aten::div": partial(arithmetic, "divide"),
    "aten::elu": _elu,
    "aten::gelu": _gelu,
    "aten::hardsigmoid": _hard_sigmoid,
    "aten::leaky_relu": _leaky_relu,
    "aten::mean": partial(reduce, "mean"),
    "aten::mul": partial(arithmetic, "multiply"),
    "aten::silu": _silu,
    "aten::sub": partial(arithmetic, "subtract"),
    "aten::sum": partial(reduce, "sum"),
}
