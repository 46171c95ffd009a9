"""Pools, and reductions over axes."""

import math

import numpy as np

from prover.formats.reading.call import axis_of, unknown_unless
from prover.runtimes.faults import STOPS, refuted_unless
from prover.runtimes.multipliers import split_all
from prover.runtimes.tflite.call import INDICES, QUANTISED, Call, Kernel, Translation
from prover.runtimes.tflite.kernels.meaning import written_in
from prover.runtimes.tflite.kernels.scaling import fused_range, no_activation, ratio, short
from prover.runtimes.tflite.kernels.windows import pool_window
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.arithmetic import Divide
from prover_encodings.operators.averages import InsideAveragePool, RescaledSum
from prover_encodings.operators.integers import MOST_FACTORS, Product
from prover_encodings.operators.logic import width
from prover_encodings.operators.movement import Reshape, Transpose
from prover_encodings.operators.normalising import L2Normalise
from prover_encodings.operators.pooling import MaxPool
from prover_encodings.operators.ranking import ExtremeAlong, PlaceOfExtreme
from prover_encodings.operators.reduction import ReduceSum
from prover_encodings.operators.requantisers import Double


def average_pool(call: Call) -> Translation:
    call.typed(call[0])
    return Translation(InsideAveragePool(pool_window(call, call[0].shape), fused_range(call)), [call[0]])


def max_pool(call: Call) -> Translation:
    floats = call.typed(call[0], among=(*QUANTISED, "float32")) == "float32"
    unknown_unless(not (floats and call.option("FusedActivationFunction")), "it has a fused activation on floats")
    return Translation(MaxPool(pool_window(call, call[0].shape), -1, None if floats else fused_range(call)), [call[0]])


def reduced(call: Call) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes that go, and the result's shape."""
    shape, keep = call[0].shape, "ARG" not in call.name and call.option("KeepDims")
    refuted_unless("type", call[1].dtype == "int32" or "ARG" in call.name, "its axes must be int32", STOPS)
    axes = {axis_of(axis, len(shape)) for axis in call[1].integers()}
    return tuple(sorted(axes)), tuple(1 if a in axes else n for a, n in enumerate(shape) if keep or a not in axes)


def _plain_total(call: Call, axes: tuple[int, ...], shape: tuple[int, ...]) -> Translation:
    """A mean is summed in int64."""
    x, dtype = call[0], "int64" if call.name == "MEAN" else call[0].dtype
    unknown_unless(0 not in x.shape, "its input is empty")
    order, count = [a for a in range(len(x.shape)) if a not in axes] + list(axes), math.prod(x.shape[a] for a in axes)
    rows = Translation(Reshape((*shape, count)), [Translation(Transpose(tuple(order)), [x])])
    total = Translation(ReduceSum(-1, Accumulator(width(dtype))), [rows], dtype=dtype)
    if call.name == "MEAN":
        total = Translation(Divide(), [total, np.array(count, np.int64)])
    return Translation(Reshape(shape), [total])


def product(call: Call) -> Translation:
    x, y = call[0], call.output
    axes, shape = reduced(call)
    count = math.prod(x.shape[axis] for axis in axes)
    unknown_unless(0 < count <= MOST_FACTORS, f"it has no factor, or more than {MOST_FACTORS}")
    if call.typed(x, among=("int8", "int16", *INDICES)) in INDICES:
        return Translation(Product(axes), [x], shape)
    requantiser = short(call, [ratio(x.scale, y.scale ** (1 / count))], y.limit)
    return Translation(Product(axes, x.zero, requantiser), [x], shape)


def mean_or_sum(call: Call) -> Translation:
    x, y = call[0], call.output
    axes, shape = reduced(call)
    if call.typed(x, among=(*QUANTISED, *INDICES)) in INDICES:
        return _plain_total(call, axes, shape)
    (multiplier,), (exponent,) = split_all([ratio(x.scale, y.scale)])
    if call.name == "MEAN":  # the division is folded into the multiplier
        count = math.prod(x.shape[axis] for axis in axes) or 1
        room = min(count.bit_length() - 1, 31 + exponent)
        multiplier, exponent = (multiplier << room) // count, exponent - room
    requantiser = Double((multiplier,), (exponent,), zero_point=y.zero, clamp=y.limit)
    return Translation(RescaledSum(axes, x.zero, requantiser), [x], shape)


def extreme_along(call: Call) -> Translation:
    call.typed(call[0], among=(*QUANTISED, *INDICES, "bool"))
    axes, shape = reduced(call)
    return Translation(ExtremeAlong(axes, call.name in ("REDUCE_ALL", "REDUCE_MIN")), [call[0]], shape)


def place_of_extreme(call: Call) -> Translation:
    call.typed(among=INDICES)
    unknown_unless(
        call[0].dtype in (*QUANTISED, "int32", "float32") and 0 not in call[0].shape, f"it works on {call[0].dtype}"
    )
    call[1].integer()
    (axis,), shape = reduced(call)
    return Translation(PlaceOfExtreme(axis, call.name == "ARG_MIN"), [call[0]], shape)


def l2_normalise(call: Call) -> Translation:
    call.typed(call[0], among=("int8", "uint8"))
    no_activation(call)
    least, most = call.output.limit
    unit = 1 / 128, (least + most + 1) // 2
    return Translation(L2Normalise(call[0].zero), [call[0]]).checking(*written_in(unit, call.output))


KERNELS: dict[str, Kernel] = {
    "ARG_MAX": place_of_extreme,
    "ARG_MIN": place_of_extreme,
    "AVERAGE_POOL_2D": average_pool,
    "L2_NORMALIZATION": l2_normalise,
    "MAX_POOL_2D": max_pool,
    "MEAN": mean_or_sum,
    "REDUCE_ALL": extreme_along,
    "REDUCE_ANY": extreme_along,
    "REDUCE_MAX": extreme_along,
    "REDUCE_MIN": extreme_along,
    "REDUCE_PROD": product,
    "SUM": mean_or_sum,
}
