"""Float operators, which are read so that `run` can compute a model's outputs."""

from functools import partial
from typing import cast

import numpy as np

from prover.formats.reading.call import unknown_unless
from prover_encodings.errors import expect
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
from prover_encodings.operators.movement import Transpose
from prover_encodings.operators.onnx_integers import Quotient, Whole
from prover_encodings.shapes import fixed

from .protos import TYPE_NAMES
from .scope import Call, FileNode, Handler, Scope, from_end
from .values import Value
from .windows import counted_window, layout, pool_window, window

_ARITHMETIC: dict[str, Arithmetic] = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}

_WHOLE = {"Ceil": Whole("ceil"), "Floor": Whole("floor"), "Round": Whole("round")}

# For each operator: its function, and the attributes that become further operands, with their defaults.
_FUNCTIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{op: (op.lower(), {}) for op in ("Abs", "Cos", "Erf", "Exp", "Gelu", "Log", "Reciprocal")},
    **{op: (op.lower(), {}) for op in ("Sigmoid", "Sin", "Sqrt", "Tanh")},
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("hard_swish", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Max": ("maximum", {}),
    "Min": ("minimum", {}),
    "Neg": ("negative", {}),
    "Pow": ("power", {}),
    "PRelu": ("leaky_relu", {}),
    "com.microsoft.Gelu": ("gelu", {}),
}
_BOUNDED = "cos", "erf", "hard_sigmoid", "sigmoid", "sin", "softmax", "tanh"
_LAYERS = {f"{prefix}{op}" for op in ("Conv", "MatMul") for prefix in ("", "QLinear")}
_LAYERS |= {"ConvInteger", "ConvTranspose", "Gemm", "MatMulInteger", "com.microsoft.QGemm"}


def _number(value: float) -> Value:
    return Value.of(np.array(value, np.float32))


def _affine(call: Call, x: Value, scale: Value, bias: Value | None) -> Value:
    return call.emit(FloatFunction("affine"), x, scale, bias or _number(0))


def _arithmetic(call: Call) -> Value:
    unknown_unless(call.opset >= 7, "it broadcasts by older rules")
    if call.node.op == "Div" and call[1].data is None and _is_converted(call.scope, call.node):
        return call.emit(Quotient(), call[0], call[1])
    return call.emit(FloatArithmetic(_ARITHMETIC[call.node.op]), call[0], call[1])


def _is_converted(scope: Scope, node: FileNode) -> bool:
    """Whether a result is only cast to integers, at once or after rounding."""
    readers = [reader for name in node.outputs for reader in scope.followers(name)]
    if len(readers) == 1 and readers[0].op in _WHOLE and node.op not in _WHOLE:
        return _is_converted(scope, readers[0])
    return bool(readers) and all(r.op == "Cast" and "int" in TYPE_NAMES.get(r.get("to", 0), "") for r in readers)


def _function(kind: str, attributes: dict[str, float], call: Call) -> Value:
    unknown_unless(call.get("approximate", "none") == "none", "of its options")
    unknown_unless(call.node.op not in ("Max", "Min") or len(call.given) == 2, "it has not two operands")
    operator = FloatFunction(kind, enclosed=_is_enclosed(kind, call))
    return call.emit(operator, *call.given, *(_number(call.get(*item)) for item in attributes.items()))


def _is_enclosed(kind: str, call: Call) -> bool:
    """Whether a proof can use a function's bounds: its operand is a number, and a quantised layer follows."""
    is_useful = kind in _BOUNDED and not call[0].may_be_nan and call.scope.reaches(call.node, _LAYERS)
    if is_useful:
        call.scope.draft.assume("tolerance", "each float operator comes within 6% of its real result")
    return is_useful


def softmax_axes(call: Call, rank: int, opset: int) -> tuple[int, ...]:
    """Before operator set 13, a softmax takes in all later axes too."""
    axis = from_end(call.get("axis", 1 if opset < 13 and "QLinear" not in call.node.op else -1), rank)
    return tuple(range(axis, 0)) if opset < 13 else (axis,)


def _softmax(kind: str, call: Call) -> Value:
    axes = softmax_axes(call, len(call[0].dims), call.opset)
    return call.emit(FloatFunction(kind, axes, enclosed=_is_enclosed(kind, call)), call[0])


def _layer_normalisation(call: Call) -> Value:
    axes = tuple(range(from_end(call.get("axis", -1), len(call[0].dims)), 0))
    normalised = call.emit(FloatFunction("normalise", axes), call[0], _number(call.get("epsilon", 1e-5)))
    return _affine(call, normalised, call[1], call.optional(2))


def _by_channel(call: Call, value: Value, rank: int) -> Value:
    return call.reshaped(value, (*value.dims, *(1,) * (rank - 2)))


def _batch_normalisation(call: Call) -> Value:
    gain, bias, mean, variance = (call.constant(place) for place in range(1, 5))
    unknown_unless(
        not call.get("training_mode", 0) and gain.shape == bias.shape == mean.shape == variance.shape, "of its options"
    )
    with np.errstate(all="ignore"):
        gain = gain / np.sqrt(variance + np.float32(call.get("epsilon", 1e-5)))
        scale, offset = (_by_channel(call, Value.of(a), len(call[0].dims)) for a in (gain, bias - mean * gain))
    return _affine(call, call[0], scale, offset)


def _reduce(call: Call) -> Value:
    rank, given = len(call[0].dims), call.integers(1, "axes")
    every = () if call.get("noop_with_empty_axes", 0) else range(rank)
    axes, kind = tuple(from_end(axis, rank) for axis in given or every), call.node.op.removeprefix("Reduce").lower()
    return call.emit(FloatReduce(cast(Reduction, kind), axes, bool(call.get("keepdims", 1))), call[0])


def _global_pool(kind: Reduction, call: Call) -> Value:
    return call.emit(FloatReduce(kind, tuple(range(2 - len(call[0].dims), 0))), call[0])


def _average_pool(call: Call) -> Value:
    axis, image = layout(call, call[0].dims)
    return call.emit(FloatAveragePool(pool_window(call, image), axis, counted_window(call, image)), call[0])


def _conv(call: Call) -> Value:
    x, weights, bias = call[0], call[1], call.optional(2)
    operator = FloatConv(window(call, layout(call, x.dims)[1], fixed(weights.dims)[2:]), call.get("group", 1))
    result = call.emit(operator, x, weights)
    return call.emit(FloatArithmetic("add"), result, _by_channel(call, bias, len(x.dims))) if bias else result


def _matmul(call: Call) -> Value:
    unknown_unless(min(len(call[0].dims), len(call[1].dims)) >= 2, "an operand is a vector")
    return call.emit(FloatMatMul(), call[0], call[1])


def _gemm(call: Call) -> Value:
    expect(len(call[0].dims) == len(call[1].dims) == 2, "its operands must be matrices")
    swaps = call.get("transA", 0), call.get("transB", 0)
    a, b = (call.move(Transpose((1, 0)), call[i])[0] if swap else call[i] for i, swap in enumerate(swaps))
    bias = call.optional(2) and _affine(call, call[2], _number(call.get("beta", 1.0)), None)
    return _affine(call, call.emit(FloatMatMul(), a, b), _number(call.get("alpha", 1.0)), bias)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), _reduce),
    **{op: partial(_function, *entry) for op, entry in _FUNCTIONS.items()},
    **dict.fromkeys(_WHOLE, lambda call: call.emit(_WHOLE[call.node.op], call[0])),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_normalisation,
    "Conv": _conv,
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "LayerNormalization": _layer_normalisation,
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "MatMul": _matmul,
    "Softmax": partial(_softmax, "softmax"),
}
"""For nodes all of whose data is float32."""
