"""Where LiteRT's other optimised kernels differ from its reference ones."""

import math
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from prover.formats.reading.call import unknown_unless
from prover.runtimes.litert import LiteRt
from prover.runtimes.litert_default.delegate import lost_in_floats
from prover.runtimes.litert_default.partition import BYTES
from prover.runtimes.litert_default.vectors import broadcast_run, check_zero_points, lanes
from prover.runtimes.multipliers import finite, split_all
from prover.runtimes.tflite.call import QUANTISED, Call, Kernel, Translation
from prover.runtimes.tflite.kernels import curves, reductions, resizing
from prover.runtimes.tflite.kernels.meaning import written_in
from prover.runtimes.tflite.kernels.preparation import check_output
from prover.runtimes.tflite.kernels.scaling import power_of_two
from prover.runtimes.tflite.kernels.softmax import NEARLY
from prover_encodings.floats import Floats
from prover_encodings.operators import short_curves
from prover_encodings.operators.averages import RescaledSum
from prover_encodings.operators.conversion import Quantise
from prover_encodings.operators.faults import Miscomputation
from prover_encodings.operators.lanes import Lanes
from prover_encodings.operators.movement import Pick
from prover_encodings.operators.pointwise import Requantise
from prover_encodings.operators.requantisers import Double, FloatLine
from prover_encodings.operators.rescaled import RescaledAdd, RescaledMultiply, VectorFactors
from prover_encodings.operators.table_softmax import LONGEST_ROW, SCALES, FloatLogSoftmax, FloatSoftmax
from prover_encodings.stage import clamp, constant


def reference(call: Call) -> Translation:
    found = LiteRt.kernels[call.name](call)
    assert isinstance(found, Translation)
    return found


def add(call: Call) -> Translation:
    """Vectors round each operand in their own way, and hold an 8-bit result in an int16."""
    found, y = reference(call), call.output
    if not isinstance(operator := found.operator, RescaledAdd):
        return found
    run, is_single = broadcast_run(call)
    sizes = {math.prod(x.shape) for x in (call[0], call[1])}
    if y.dtype == "int16" and sizes != {math.prod(run)}:
        return found
    is_short = y.dtype == "uint8" or (y.dtype == "int8" and is_single)
    if not (vectors := lanes(8 if is_short else 16, run, y)):
        return found
    check_zero_points(*call.given, y)
    requantiser = changed(operator.requantiser, narrow=vectors if y.dtype in BYTES else None)
    return replace(
        found, operator=changed(operator, vectors=VectorFactors(vectors, not is_short), requantiser=requantiser)
    )


def multiply(call: Call) -> Translation:
    """Vectors hold the result in an int16. All but one kernel saturate it before they add the zero point."""
    found, y = reference(call), call.output
    if not isinstance(operator := found.operator, RescaledMultiply) or y.dtype not in BYTES:
        return found
    run, is_single = broadcast_run(call)
    if not (vectors := lanes(8 if y.dtype == "uint8" else 16, run, y)):
        return found
    check_zero_points(*call.given, y)
    requantiser = changed(operator.requantiser, narrow=vectors, saturating=not (is_single and y.dtype == "uint8"))
    return replace(found, operator=changed(operator, requantiser=requantiser))


def quantise(call: Call) -> Translation:
    found, x, y = reference(call), call[0], call.output
    operator = found.operator
    if isinstance(operator, Quantise):
        unknown_unless(np.isfinite(1 / np.float32(y.scale)), "its scale has no reciprocal")
        vectors = lanes(8, x.shape, y) or Lanes(8, len(x.shape))
        return replace(found, operator=changed(operator, reciprocal=vectors))
    assert isinstance(operator, Requantise) and isinstance(operator.requantiser, Double)
    if x.dtype not in BYTES or y.dtype not in BYTES or operator.requantiser.exponent[0] >= 0:
        return found
    requantiser = changed(operator.requantiser, upward=lanes(16, x.shape, y))
    return replace(found, operator=changed(operator, requantiser=requantiser))


def dequantise(call: Call) -> Translation:
    found, x = reference(call), call[0]
    unknown_unless(
        not x.zero or x.data is not None, "XNNPACK does not take it, and the optimised kernel rounds its zero point"
    )
    return found


def mean(call: Call) -> Translation:
    """Over an image whose axes stay, it takes the zero point off after it has scaled the sum."""
    found, x, y = reference(call), call[0], call.output
    if not (
        x.dtype in BYTES and len(x.shape) == 4 and call.option("KeepDims") and sorted(call[1].integers()) == [1, 2]
    ):
        return found
    unknown_unless(0 not in x.shape, "its input is empty")
    check_zero_points(x, y)
    x_scale, y_scale = np.float32(x.scale), np.float32(y.scale)
    zero = finite(np.float32(x.zero) * x_scale / y_scale)
    unknown_unless(abs(zero) < 1 << 22, "its scales are so far apart that a float32 loses its zero point")
    offset = y.zero - int(zero + np.copysign(np.float32(0.5), zero))
    factor = x_scale / (np.float32(math.prod(x.shape[1:3])) * y_scale)
    requantiser = Double(*split_all([float(factor)]), upward=lanes(16, x.shape[3:]), zero_point=offset, clamp=y.limit)
    return replace(found, operator=RescaledSum((1, 2), 0, requantiser))


def total(call: Call, fused: bool = False) -> Translation:
    """It scales the sum in float32."""
    x, y = call[0], call.output
    if x.dtype not in QUANTISED:
        return reference(call)
    call.typed(x)
    check_zero_points(x, y)
    axes, shape = reductions.reduced(call)
    count, factor = math.prod(x.shape[axis] for axis in axes), np.float32(x.scale) / np.float32(y.scale)
    offset = finite(np.float32(-x.zero) * finite(factor) * np.float32(count))
    line = FloatLine((float(factor),), float(offset), fused, "away", False, zero_point=y.zero, clamp=y.limit)
    operator = RescaledSum(axes, 0, line)
    return Translation(operator, [x], shape).checking(*lost_in_floats(call, operator, count))


def sigmoid(call: Call) -> Translation:
    """For int16 with a scale of 2^-12, or 2^-11 for TANH, it has the LSTM's fixed-point curves."""
    found, x = reference(call), call[0]
    exponent = power_of_two(x.scale) if x.dtype == "int16" else None
    if exponent is None or exponent not in ((-12, -11) if call.name == "TANH" else (-12,)):
        return found
    values = constant(curves.centred_values(x))
    if call.name == "LOGISTIC":
        return curves.tabulated(x, short_curves.logistic(values).known)
    return curves.tabulated(x, short_curves.tanh(clamp(values << exponent + 12, *x.limit), 3).known)


def exponentials(call: Call) -> Floats:
    """The table of an 8-bit softmax."""
    x, y = call[0], call.output
    unknown_unless(y.dtype in (x.dtype, "int16"), f"it goes from {x.dtype} to {y.dtype}")
    if y.dtype == "int8":
        check_output(call, 256, -128, NEARLY)
    step = np.float32(x.scale) * np.float32(call.option("Beta"))
    unknown_unless(0 <= step < np.inf, "its beta is negative, or too large")
    unknown_unless(SCALES[0] <= y.scale <= SCALES[1], "its output's scale is far from the usual one")
    unknown_unless(x.shape and x.shape[-1] <= LONGEST_ROW, "its rows are too long")
    return curves.exp(-step * np.arange(256, dtype=np.float32))


def softmax(call: Call) -> Translation:
    """It goes by its output's scale, but takes a uint8's zero point to be 0."""
    if call[0].dtype not in BYTES:
        return reference(call)
    table, y = exponentials(call), call.output
    zero = 0 if y.dtype == "uint8" else y.zero
    operator = FloatSoftmax(exponentials=tuple(table.tolist()), scale=y.scale, zero_point=zero)
    return Translation(operator, [call[0]]).checking(*written_in((y.scale, zero), y))


def log_softmax(call: Call) -> Translation:
    x = call[0]
    call.typed(x, among=BYTES)
    check_output(call, 16, x.limit[1])
    unknown_unless(0 < x.scale < 16 and x.shape, "its input's scale is 0, or so large that float32 decides the result")
    return Translation(FloatLogSoftmax(x.scale), [x])


def nearest(call: Call) -> Translation:
    """For 8 bits with no options, it steps through the input in 65536ths, and a little too fast."""
    found = reference(call)
    if call[0].dtype not in BYTES or call.option("AlignCorners") or call.option("HalfPixelCenters"):
        return found
    places, is_wrong = [], False
    for old, new, _ in resizing.axes(call):
        picked = np.minimum(np.arange(new) * ((old << 16) // new + 1) >> 16, old - 1)
        is_wrong |= bool((picked != np.arange(new) * old // new).any())
        places.append(tuple(picked.tolist()))
    found = replace(found, operator=Pick((None, *places, None)))
    rule = "the optimised kernel rounds its step to 65536ths, and so picks a wrong row or column"
    return found.checking(Miscomputation("kernel.place", rule)) if is_wrong else found


def bilinear(call: Call) -> Translation:
    unknown_unless(
        call[0].dtype != "uint8", "XNNPACK does not take it, and the optimised kernel blends uint8 in its own way"
    )
    return reference(call)


KERNELS: dict[str, Kernel] = {
    "ADD": add,
    "DEQUANTIZE": dequantise,
    "LOG_SOFTMAX": log_softmax,
    "LOGISTIC": sigmoid,
    "MEAN": mean,
    "MUL": multiply,
    "QUANTIZE": quantise,
    "RESIZE_BILINEAR": bilinear,
    "RESIZE_NEAREST_NEIGHBOR": nearest,
    "SOFTMAX": softmax,
    "SUM": total,
    "TANH": sigmoid,
}
