"""Sums of several tensors, and running sums along an axis."""

import numpy as np
from numpy.typing import NDArray

from prover.errors import bad_input_unless
from prover.formats.reading.call import axis_of, unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, off_by, refuted_outside, refuted_unless
from prover.runtimes.tflite.call import INDICES, Call, Kernel, Operand, Translation
from prover.runtimes.tflite.kernels.movement import reshaped
from prover.runtimes.tflite.kernels.preparation import check_alike
from prover.runtimes.tflite.kernels.scaling import below_one, double, ratio
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.linear import Dense
from prover_encodings.operators.logic import width
from prover_encodings.operators.movement import Concat
from prover_encodings.operators.pointwise import Multiply, Requantise
from prover_encodings.operators.reduction import ReduceSum

_LONGEST = 1 << 12
"""Not modelled past it: in TFLite, the axis of a CUMSUM."""

_HEADROOM = 19
_ONCE_TOO_OFTEN = "the kernel takes its input's zero point off once too often"


def _summed(call: Call, x: Operand, terms: Operand | Translation, weights: NDArray[np.int8], axis: int) -> Translation:
    """The sums of int8 start from minus the zero point and not from 0."""
    refuted_outside("zero_point", x.zero, x.limit, "its input's zero point must fit its type", MISCOMPUTES)
    refuted_unless("scale", x.scale > 0, "its input's scale must not be 0", STOPS)
    factor = below_one(ratio(x.scale, call.output.scale * (1 << _HEADROOM)))
    start, zero = np.array(-x.zero, np.int32), np.array(x.zero, np.int32)
    total = Translation(Dense(axis, accumulator=Accumulator(32, 32)), [terms, weights, start, zero], dtype="int32")
    shifted = Translation(Multiply(), [total, np.array(1 << _HEADROOM, np.int32)], dtype="int32")
    bias = off_by(ratio(x.zero * x.scale, call.output.scale), "zero_point", _ONCE_TOO_OFTEN)
    return Translation(Requantise(double(factor, call.output), -1), [shifted]).checking(*bias)


def add_all(call: Call) -> Translation:
    first, *others = parts = call.given
    dtype = call.typed(*parts, among=("int8", "int32"))
    bad_input_unless(others and all(x.shape == first.shape for x in others), "it needs two or more inputs of one shape")
    unknown_unless(len(parts) <= Concat.arity[1], f"it has more than {Concat.arity[1]} inputs")
    stacked = Translation(Concat(-1), [reshaped(x, (*x.shape, 1)) for x in parts])
    if dtype == "int32":
        return reshaped(Translation(ReduceSum(-1, Accumulator(32)), [stacked]), first.shape)
    for x in others:
        check_alike(call, first, x)
    return reshaped(_summed(call, first, stacked, np.ones((1, len(parts)), np.int8), -1), first.shape)


def running_sum(call: Call) -> Translation:
    """As a triangular matrix. Each running sum is an output, so the order of its terms does not matter."""
    x = call[0]
    dtype, axis = call.typed(x, among=("int8", *INDICES)), axis_of(call[1].integer(), len(x.shape))
    unknown_unless(0 < x.shape[axis] <= _LONGEST, f"its axis is empty, or longer than {_LONGEST}")
    lower = np.tri(x.shape[axis], k=-bool(call.option("Exclusive")), dtype=np.int8)
    weights, axis = lower.T.copy() if call.option("Reverse") else lower, axis - len(x.shape)
    if dtype == "int8":
        return _summed(call, x, x, weights, axis)
    return Translation(Dense(axis, accumulator=Accumulator(width(dtype), 0, wraps=True)), [x, weights])


KERNELS: dict[str, Kernel] = {
    "ADD_N": add_all,
    "CUMSUM": running_sum,
}
