"""What the delegate asks of XNNPACK for each operator that it takes."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import STOPS, BrokenLimit, off_by, refuted_outside
from prover.runtimes.litert_default import delegated_sums
from prover.runtimes.litert_default.delegated_sums import value
from prover.runtimes.litert_default.partition import MOST_AXES
from prover.runtimes.tflite.call import Call, Translation
from prover.runtimes.tflite.kernels import reductions, resizing
from prover.runtimes.tflite.kernels.linear import LAYERS
from prover.runtimes.tflite.kernels.scaling import fused_ends
from prover.runtimes.tflite.kernels.table import REFERENCE
from prover.runtimes.tflite.kernels.windows import pool_window
from prover.runtimes.xnnpack import arithmetic
from prover.runtimes.xnnpack.arithmetic import Xnnpack
from prover.runtimes.xnnpack.values import Refused, Value, check_alike
from prover.words import names
from prover_encodings.operators.averages import RescaledSum
from prover_encodings.operators.faults import Check
from prover_encodings.operators.pooling import MaxPool
from prover_encodings.operators.rescaled import Between

_CURVES = {"ELU": "elu", "LOGISTIC": "sigmoid", "TANH": "tanh"}
_MOVES = names("CONCATENATION DEPTH_TO_SPACE PAD RESHAPE SLICE SPACE_TO_DEPTH SPLIT STRIDED_SLICE TRANSPOSE")


def translate(xnnpack: Xnnpack, call: Call) -> Translation | list[Translation]:
    rank = max(len(shape) for x in (*call.given, *call.outputs) for shape in (x.shape, x.file_shape))
    refuted_outside("axes", rank, (0, MOST_AXES), f"XNNPACK needs it to have at most {MOST_AXES} axes", STOPS)
    try:
        return _KERNELS[call.name](xnnpack, call)
    except Refused as refusal:
        raise BrokenLimit(refusal.site, refusal.value, refusal.limit, refusal.rule, STOPS) from None


def _ends(call: Call) -> tuple[Value, Value]:
    """The first operand and the result."""
    unknown_unless(call[0].dtype == call.output.dtype, f"it goes from {call[0].dtype} to {call.output.dtype}")
    return value(call[0]), value(call.output)


def _add(xnnpack: Xnnpack, call: Call) -> Translation:
    a, y = _ends(call)
    return Translation(xnnpack.add(a, value(call[1]), y, fused_ends(call), call.name == "SUB"), call.given)


def _multiply(xnnpack: Xnnpack, call: Call) -> Translation:
    """A square comes from a table, unless XNNPACK has first fused it with the operator in front."""
    (a, y), ends = _ends(call), fused_ends(call)
    product = Translation(xnnpack.multiply(a, value(call[1]), y, ends), call.given)
    if call[0].index != call[1].index:
        return product
    square = Translation(xnnpack.table("square", a, y, y.clamp(ends)), [call[0]])
    return Translation(Between(), [square, product]) if call[0].source else square


def _curve(xnnpack: Xnnpack, call: Call) -> Translation:
    lower, table, higher = (xnnpack.table(_CURVES[call.name], *_ends(call), ulps=ulps) for ulps in (-2, 0, 2))
    if lower != higher:
        call.draft.assume("runtime", f"the C library rounds correctly, which decides an entry of a {call.name} table")
    return Translation(table, [call[0]])


def _leaky_relu(xnnpack: Xnnpack, call: Call) -> Translation:
    return Translation(xnnpack.leaky_relu(*_ends(call), call.option("Alpha")), [call[0]])


def _quantise(xnnpack: Xnnpack, call: Call) -> Translation:
    is_float = call[0].dtype == "float32"
    return Translation(
        xnnpack.quantise(value(call.output)) if is_float else xnnpack.requantise(*_ends(call)), [call[0]]
    )


def _dequantise(xnnpack: Xnnpack, call: Call) -> Translation:
    return Translation(xnnpack.dequantise(value(call[0])), [call[0]])


def _total(xnnpack: Xnnpack, call: Call) -> Translation:
    (x, y), (axes, shape) = _ends(call), reductions.reduced(call)
    count = math.prod(call[0].shape[axis] for axis in axes)
    unknown_unless(0 < count < 1 << 23, "it sums no value, or too many for a float32 to count")
    operator = xnnpack.total(x, y, axes, count, call.name == "MEAN")
    unknown_unless(
        np.isfinite(x.scale / y.scale * np.float32(count << 9)), "its scales are so far apart that a float32 overflows"
    )
    return Translation(operator, [call[0]], shape).checking(*lost_in_floats(call, operator, count))


def lost_in_floats(call: Call, operator: RescaledSum, count: int) -> Iterator[Check]:
    """For a sum from which a large multiple of the zero point is taken in float32."""
    x, y = call[0], call.output
    factor = x.scale / y.scale / (count if call.name == "MEAN" else 1)
    yield from off_by(arithmetic.lost_in_floats(operator, factor, count, x, y), "zero_point", arithmetic.LOST_IN_FLOATS)


def _extreme(xnnpack: Xnnpack, call: Call) -> Translation:
    _ends(call)
    return reductions.extreme_along(call)


def _max_pool(xnnpack: Xnnpack, call: Call) -> Translation:
    x, y = _ends(call)
    if call.option("FilterHeight") == call.option("FilterWidth") == 1:  # a clamp, which may be merged away
        unknown_unless((x.scale, x.zero) == (y.scale, y.zero), "its window is one value, and its scales differ")
    check_alike(x, y)
    return Translation(MaxPool(pool_window(call, call[0].shape), -1, y.clamp(fused_ends(call))), [call[0]])


def _resize(xnnpack: Xnnpack, call: Call) -> Translation:
    check_alike(*_ends(call))
    old, new, _ = zip(*resizing.axes(call), strict=True)
    options = bool(call.option("AlignCorners")), bool(call.option("HalfPixelCenters"))
    return Translation(xnnpack.bilinear(old, new, *options), [call[0]])


def _move(xnnpack: Xnnpack, call: Call) -> Translation | list[Translation]:
    for x in call.given if call.name == "CONCATENATION" else [call[call.name == "SPLIT"]]:
        for y in call.outputs:
            if x.dtype != y.dtype:
                raise Refused("type", f"XNNPACK needs tensors {x.name!r} and {y.name!r} to have one type")
            check_alike(value(x), value(y))
    return REFERENCE[call.name](call)


_KERNELS: dict[str, Callable[[Xnnpack, Call], Translation | list[Translation]]] = {
    **dict.fromkeys(_CURVES, _curve),
    **dict.fromkeys(_MOVES, _move),
    **dict.fromkeys(LAYERS, delegated_sums.weighted_sum),
    "ADD": _add,
    "BATCH_MATMUL": delegated_sums.batch_matmul,
    "DEQUANTIZE": _dequantise,
    "LEAKY_RELU": _leaky_relu,
    "MAX_POOL_2D": _max_pool,
    "MEAN": _total,
    "MUL": _multiply,
    "QUANTIZE": _quantise,
    "REDUCE_MAX": _extreme,
    "REDUCE_MIN": _extreme,
    "RESIZE_BILINEAR": _resize,
    "SUB": _add,
    "SUM": _total,
}
