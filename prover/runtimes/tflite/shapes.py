"""The true shapes of the results of operators that are not translated. The file's may be stale."""

import math
from collections.abc import Callable

from tflite import Padding

from prover.formats.reading.call import axis_of, unknown_unless
from prover.runtimes.tflite.call import Call, Operand, broadcast_shape
from prover.runtimes.tflite.kernels.preparation import BROADCASTING
from prover.words import names
from prover_encodings.shapes import broadcast, fixed

_Shape = tuple[int, ...]

_UNARY = names(
    """ABS CAST CEIL COMPLEX_ABS COS DENSIFY DEQUANTIZE ELU EXP FAKE_QUANT FLOOR GELU HARD_SWISH IMAG L2_NORMALIZATION
    LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX LOGICAL_NOT LOGISTIC NEG REAL RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND RSQRT SIGN SIN SOFTMAX SQRT SQUARE TANH ZEROS_LIKE"""
)

_SHAPING: dict[str, tuple[int, ...]] = {"STRIDED_SLICE": (1, 2, 3)}
_SHAPING |= dict.fromkeys(("FILL", "SPLIT"), (0,))
_SHAPING |= dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND", "SPLIT_V"), (1, 2))
_SHAPING |= dict.fromkeys(names("BROADCAST_TO EXPAND_DIMS MIRROR_PAD ONE_HOT PAD PADV2 TILE TRANSPOSE"), (1,))
"""For operators that have no rule here: the operands whose values decide the shape."""


def true_shapes(call: Call) -> list[_Shape] | None:
    """None if only the file says. Operands that do not suit each other are not modelled."""
    if call.name not in _RULES:
        for x in filter(None, map(call.optional, _SHAPING.get(call.name, ()))):
            unknown_unless(x.data is not None, f"the shape of its result depends on the values of {x.name!r}")
        return None
    shape = _RULES[call.name](call)
    unknown_unless(min(shape, default=1) > 0, "its result is empty")
    return [shape] * len(call.outputs)


def _unknown_unless_suited(condition: object) -> None:
    unknown_unless(condition, "its operands do not suit each other")


def _unary(call: Call) -> _Shape:
    _unknown_unless_suited(len(call.inputs) == 1)
    return call[0].shape


def _broadcast(call: Call) -> _Shape:
    _unknown_unless_suited(len(call.inputs) == 2 + (call.name == "SELECT_V2"))
    return broadcast_shape(*call.given)


def _slid(call: Call, kernel: _Shape, channels: int, dilated: bool = False) -> _Shape:
    batch, *image, _ = call[0].shape
    lengths = []
    for axis, length, taps in zip("HW", image, kernel, strict=True):
        stride, dilation = call.option(f"Stride{axis}"), call.option(f"Dilation{axis}Factor") if dilated else 1
        _unknown_unless_suited(min(stride, dilation, taps) > 0)
        covered = length if call.option("Padding") == Padding.SAME else length - (taps - 1) * dilation
        lengths.append(-(-covered // stride))
    return batch, *lengths, channels


def _check_bias(bias: Operand | None, channels: int) -> None:
    _unknown_unless_suited(not bias or math.prod(bias.shape) == channels)


def _convolution(call: Call) -> _Shape:
    x, weights = call[0].shape, call[1].shape
    _unknown_unless_suited(len(x) == len(weights) == 4 and 0 not in x + weights)
    if call.name == "CONV_2D":
        channels = weights[0]
        _unknown_unless_suited(x[3] % weights[3] == 0 and channels % (x[3] // weights[3]) == 0)
    else:
        channels = weights[3]
        _unknown_unless_suited(weights[0] == 1 and channels % x[3] == 0)
    _check_bias(call.optional(2), channels)
    return _slid(call, weights[1:3], channels, dilated=True)


def _pool(call: Call) -> _Shape:
    _unknown_unless_suited(len(call[0].shape) == 4)
    return _slid(call, (call.option("FilterHeight"), call.option("FilterWidth")), call[0].shape[3])


def _transposed_convolution(call: Call) -> _Shape:
    weights, x = call[1].shape, call[2].shape
    shape = call.output.shape if call.keeps_shapes else tuple(call[0].integers())
    _unknown_unless_suited(
        len(x) == len(weights) == len(shape) == 4 and (x[0], x[3], weights[0]) == (shape[0], weights[3], shape[3])
    )
    _check_bias(call.optional(3), weights[0])
    return shape


def _dense(call: Call) -> _Shape:
    x, weights, stored = call[0].shape, call[1].shape, call.output.shape
    _unknown_unless_suited(len(weights) == 2 and weights[1] and math.prod(x) % weights[1] == 0)
    _check_bias(call.optional(2), weights[0])
    rows = math.prod(x) // weights[1]
    if call.keeps_shapes and (math.prod(stored[:-1]), stored[-1:]) == (rows, weights[:1]):
        return stored
    _unknown_unless_suited(not call.option("KeepNumDims") or x[-1:] == weights[1:])
    return *(x[:-1] if call.option("KeepNumDims") else (rows,)), weights[0]


def _matrix_product(call: Call) -> _Shape:
    a, b = call[0].shape, call[1].shape
    _unknown_unless_suited(min(len(a), len(b)) >= 2)
    rows, depth = a[:-3:-1] if call.option("AdjX") else a[-2:]
    other_depth, columns = b[:-3:-1] if call.option("AdjY") else b[-2:]
    _unknown_unless_suited(depth == other_depth)
    return *fixed(broadcast([a[:-2], b[:-2]])), rows, columns


def _reduction(call: Call) -> _Shape:
    shape, keeps = call[0].shape, "ARG" not in call.name and call.option("KeepDims")
    axes = {axis_of(axis, len(shape)) for axis in call[1].integers()} if shape else set()
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape) if keeps or axis not in axes)


def _resized(call: Call) -> _Shape:
    shape, size = call[0].shape, call[1].integers()
    _unknown_unless_suited(len(shape) == 4 and len(size) == 2)
    return shape[0], *size, shape[3]


def _reshaped(call: Call) -> _Shape:
    given, count = call.optional(1), math.prod(call[0].shape)
    if call.keeps_shapes:
        shape = list(call.output.stored_shape)
    else:
        shape = given.integers() if given and len(given.shape) == 1 else call.listed("NewShape")
    shape = [count // max(-math.prod(shape), 1) if n == -1 else n for n in shape]
    _unknown_unless_suited(math.prod(shape) == count)
    return tuple(shape)


def _slice(call: Call) -> _Shape:
    x, sizes = call[0].shape, call[2].integers()
    starts = call[1].integers() if -1 in sizes else [0] * len(x)
    _unknown_unless_suited(len(starts) == len(sizes) == len(x))
    return tuple(n - start if size == -1 else size for n, start, size in zip(x, starts, sizes, strict=True))


def _gathered(call: Call) -> _Shape:
    x, places = call[0].shape, call[1].shape
    axis = axis_of(call.option("Axis"), len(x))
    return x[:axis] + places[call.option("BatchDims") :] + x[axis + 1 :]


def _lstm(call: Call) -> _Shape:
    """The output gate's weights say how many cells and outputs there are."""
    x, weights, recurrent = call[0].shape, call[4].shape, call[8].shape
    _unknown_unless_suited(len(x) >= 2 and len(weights) == len(recurrent) == 2 and weights == (recurrent[0], x[-1]))
    batch = x[1] if len(x) == 3 and call.options.get("TimeMajor") else x[0]
    _unknown_unless_suited([math.prod(call[place].shape) for place in (19, 18)] == [batch * n for n in recurrent])
    return *x[:-1], recurrent[1]


def _svdf(call: Call) -> _Shape:
    x, features, times, rank = call[0].shape, call[1].shape, call[2].shape, call.option("Rank")
    _unknown_unless_suited(len(x) == len(features) == len(times) == 2 and features == (times[0], x[1]))
    _unknown_unless_suited(rank > 0 and times[0] % rank == 0 and call[4].shape == (x[0], math.prod(times)))
    _check_bias(call.optional(3), times[0] // rank)
    return x[0], times[0] // rank


_RULES: dict[str, Callable[[Call], _Shape]] = {
    **dict.fromkeys(_UNARY, _unary),
    **dict.fromkeys((*BROADCASTING, "ATAN2", "LOGICAL_AND", "LOGICAL_OR", "POW"), _broadcast),
    **dict.fromkeys(("ADD_N", "CUMSUM", "DYNAMIC_UPDATE_SLICE", "REVERSE_SEQUENCE"), lambda call: call[0].shape),
    **dict.fromkeys(names("ARG_MAX ARG_MIN MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM"), _reduction),
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), _pool),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), _lstm),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resized),
    "BATCH_MATMUL": _matrix_product,
    "FULLY_CONNECTED": _dense,
    "GATHER": _gathered,
    "RESHAPE": _reshaped,
    "RFFT2D": lambda call: (*call[0].shape[:-2], call[1].integers()[0], call[1].integers()[-1] // 2 + 1),
    "SELECT": lambda call: call[1].shape,
    "SLICE": _slice,
    "SVDF": _svdf,
    "TOPK_V2": lambda call: (*call[0].shape[:-1], call[1].integer()),
    "TRANSPOSE_CONV": _transposed_convolution,
}
