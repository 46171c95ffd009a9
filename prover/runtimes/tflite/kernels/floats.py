"""Operators on floats. Nothing is claimed of them, but their bounds decide a later conversion."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.reading.call import axis_of, unknown_unless
from prover.runtimes.tflite.call import Call, Operand, Translation
from prover.runtimes.tflite.kernels.scaling import fused_ends
from prover.runtimes.tflite.kernels.windows import window
from prover_encodings.operators.conversion import Growth
from prover_encodings.operators.floating import Arithmetic, FloatArithmetic, FloatFunction, FloatReduce, Reduction
from prover_encodings.operators.pointwise import Clamp, Relu
from prover_encodings.operators.replayed import ReplayedArithmetic, ReplayedConv, ReplayedLeakyRelu
from prover_encodings.operators.rescaled import Extreme

RELUS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}

_ARITHMETIC: dict[str, Arithmetic] = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide"}
_REDUCTIONS: dict[str, Reduction] = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}
_FUNCTIONS = {name: name.lower() for name in ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOG")}
_FUNCTIONS |= {name: name.lower() for name in ("RSQRT", "SIN", "SQRT", "SQUARE", "TANH")}
_FUNCTIONS |= {"LOGISTIC": "sigmoid", "NEG": "negative", "ROUND": "rint"}

_MOST_REPLAYED = 1 << 22
"""Given up past it: in TFLite, taps times values of a float convolution that is run as the runtime does."""

_Value = Operand | Translation | NDArray[Any]


def _function(kind: str, *operands: _Value, axes: tuple[int, ...] = ()) -> Translation:
    return Translation(FloatFunction(kind, axes, enclosed=True), operands, rough=True)


def _number(value: float) -> NDArray[np.float32]:
    return np.array(value, np.float32)


def clamped(x: Operand | Translation, lo: float, hi: float) -> Operand | Translation:
    """A NaN may pass a clamp, so an exact one is only for a value that is none."""
    if not x.rough and lo > -math.inf:
        return Translation(Relu() if hi == math.inf else Clamp(float(lo), float(hi)), [x])
    for kind, end in ("maximum", lo), ("minimum", hi):
        x = _function(kind, x, _number(end)) if math.isfinite(end) else x
    return x


def _arithmetic(kind: Arithmetic, a: Operand, b: Operand) -> Translation:
    operator = (ReplayedArithmetic if kind == "add" else FloatArithmetic)(kind, enclosed=True)
    return Translation(operator, [a, b], rough=a.rough or b.rough or not operator.is_exact(a.data, b.data))


def _extreme(call: Call) -> Translation:
    a, b = call[0], call[1]
    return (
        _function(call.name.lower(), a, b) if a.rough or b.rough else Translation(Extreme("MIN" in call.name), [a, b])
    )


def _reduction(call: Call) -> Translation:
    rank = len(call[0].shape)
    axes = tuple(sorted({axis_of(axis, rank) - rank for axis in call[1].integers()}))
    operator = FloatReduce(_REDUCTIONS[call.name], axes, bool(call.option("KeepDims")), enclosed=True)
    return Translation(operator, [call[0]], rough=True)


def _softmax(call: Call) -> Translation:
    scaled = Translation(FloatArithmetic("multiply"), [call[0], _number(call.option("Beta"))])
    return _function("softmax", call[0] if call.option("Beta") == 1 else scaled, axes=(-1,))


def _leaky_relu(call: Call) -> Translation:
    operator = ReplayedLeakyRelu("leaky_relu", enclosed=True)
    return Translation(operator, [call[0], _number(call.option("Alpha"))], rough=True)


def _convolution(call: Call) -> Translation:
    """Only a small one with no activation is replayed. Any other has the same bounds, and no value."""
    x, weights, bias, bounds = call[0], call[1], call.optional(2), growth(call, selects=False)
    plain = bias and not call.option("FusedActivationFunction") and not call.output.free
    unknown_unless(bounds and plain and len(x.shape) == len(weights.shape) == 4, "")
    assert bounds and bias
    axes = (0, 1, 2, 3) if call.name == "CONV_2D" else (3, 1, 2, 0)
    outputs, *_, depth = (weights.shape[axis] for axis in axes)
    groups, taps = x.shape[3] // depth, math.prod(weights.shape) // outputs
    held = math.prod(call.output.shape[:3]) * (groups * taps + outputs)
    unknown_unless(not call.resized and taps * held <= _MOST_REPLAYED, "")
    operator = ReplayedConv(window(call, x.shape, weights.shape[1:3], dilated=True), bounds, groups, axes)
    return Translation(operator, [x, weights, bias], rough=True)


def _fused(call: Call) -> Operand | Translation:
    return clamped(_arithmetic(_ARITHMETIC[call.name], call[0], call[1]), *fused_ends(call))


KERNELS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(_ARITHMETIC, _fused),
    **dict.fromkeys(_FUNCTIONS, lambda call: _function(_FUNCTIONS[call.name], call[0])),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(RELUS, lambda call: clamped(call[0], *RELUS[call.name])),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), _extreme),
    "LEAKY_RELU": _leaky_relu,
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    "SOFTMAX": _softmax,
    "SQUARED_DIFFERENCE": lambda call: _function("square", _arithmetic("subtract", call[0], call[1])),
}


def is_float(call: Call) -> bool:
    data = call.given[: 1 if call.name in _REDUCTIONS else None]
    return call.name in KERNELS and all(x.dtype == "float32" and 0 not in x.shape for x in (*data, *call.outputs))


_LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
"""The weights' axis of output channels."""

_BLENDS = ("AVERAGE_POOL_2D", "GELU", "MAX_POOL_2D", "RESIZE_BILINEAR")


def growth(call: Call, selects: bool) -> Growth | None:
    """For a float operator that is not translated."""
    if selects or call.name in _BLENDS:
        pools = call.name in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
        terms = call.option("FilterHeight") * call.option("FilterWidth") if pools else 1
        return Growth(1, terms=max(terms, 1))
    if call.name == "L2_NORMALIZATION":
        return Growth(0, 1)
    if call.name not in (*_LAYERS, "PRELU"):
        return None
    weights, bias = call.optional(1), call.optional(3 if call.name == "TRANSPOSE_CONV" else 2)
    if not weights or weights.dtype != "float32" or weights.data is None or (bias and bias.data is None):
        return None
    sizes = np.abs(weights.data.astype(float))
    others = tuple(axis for axis in range(sizes.ndim) if axis != _LAYERS.get(call.name, axis))
    gain = max(float(sizes.sum(others).max(initial=0)), float(call.name == "PRELU"))
    offset = float(np.abs(np.asarray(bias.data if bias else 0)).max(initial=0))
    floor = float(np.min(bias.data)) if bias and bias.data is not None and bias.data.size else 0
    only_adds = call.name != "PRELU" and floor >= 0 and (weights.data >= 0).all()
    least = min(floor / 2, 1) if only_adds else None  # an activation may clamp at 1
    return Growth(gain, offset, least=least) if gain + offset < np.finfo(np.float32).max else None


def signal_of(call: Call) -> Operand | None:
    """The real tensor whose spectrum an operator gives."""
    if call.name == "RFFT2D" and call[0].dtype == "float32":
        return call[0]
    return call[0].signal if call.name in ("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE") else None


def spectrum_growth(signal: Operand) -> Growth:
    """No magnitude passes the sum of all in a frame."""
    return Growth(math.prod(signal.shape[-2:]), magnitudes=True)
