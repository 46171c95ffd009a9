"""Where LiteRT's other kernels differ from the reference, or ask more of an operator."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from tflite import ActivationFunctionType as Fused

from prover.formats.reading.call import unknown_unless
from prover.formats.tflite import File
from prover.runtimes.faults import (
    MISCOMPUTES,
    STOPS,
    doubted_unless,
    refuted_outside,
    refuted_unless,
    unsupported_unless,
)
from prover.runtimes.tflite.call import QUANTISED, Call, Kernel, Translation, broadcast_shape
from prover.runtimes.tflite.kernels import curves, integers, movement, pointwise, reductions, softmax, svdf
from prover.runtimes.tflite.kernels.curves import exp, rounded
from prover.runtimes.tflite.kernels.preparation import check_alike, check_output, check_symmetry
from prover.runtimes.tflite.kernels.recurrent import check_type
from prover.runtimes.tflite.kernels.scaling import fused_range, power_of_two
from prover_encodings.floats import Floats
from prover_encodings.operators.faults import Miscomputation
from prover_encodings.operators.rescaled import ShiftedAdd


def add(call: Call) -> Translation:
    """ADD or SUB. On int16 with no scales, ADD is plain."""
    a, y = call[0], call.output
    if call.name == "ADD" and y.dtype == "int16" and not (len(a.scales) or len(y.scales)):
        return integers.plain(call)
    if y.dtype in QUANTISED and call.typed(a, call[1]) and (shortcut := _shifted_add(call)):
        return Translation(shortcut, [a, call[1]])
    if call.name == "SUB" and y.dtype in QUANTISED:
        pointwise.check_zero_points(call)
    return pointwise.add(call, MISCOMPUTES if call.name == "SUB" else STOPS)


def _shifted_add(call: Call) -> ShiftedAdd | None:
    """The shortcut for int16 scales that are all powers of two."""
    if call.output.dtype != "int16" or not call.option("PotScaleInt16"):
        return None
    a, b, y = (power_of_two(operand.scale) for operand in (call[0], call[1], call.output))
    if a is None or b is None or y is None:
        return None
    refuted_outside(
        "exponent", max(a, b) - y, (0, 0), "of power-of-two scales, the greater input's must be the output's", STOPS
    )
    refuted_outside(
        "exponent", min(a, b) - y, (-15, 0), "its power-of-two scales must give a shift within an int16", MISCOMPUTES
    )
    sizes = {math.prod(shape) for shape in (call[0].shape, call[1].shape, broadcast_shape(call[0], call[1]))}
    refuted_unless(
        "shape", call.name == "SUB" or len(sizes) == 1, "it must not broadcast power-of-two scales", MISCOMPUTES
    )
    return ShiftedAdd((y - a, y - b), fused_range(call), call.name == "SUB")


def multiply(call: Call) -> Translation:
    types = sorted({x.dtype for x in (*call.given, call.output)})
    unknown_unless(len(types) == 1, f"it works on {' and '.join(types)}")
    if call.output.dtype == "int16" and not len(call.output.scales):
        return integers.plain(call)
    return pointwise.multiply(call)


def quantise(call: Call) -> Translation:
    unsupported_unless((call[0].dtype, call.output.dtype) != ("int8", "int32"), "QUANTIZE from int8 to int32")
    if call.output.dtype == "int16":
        check_symmetry(call)
    return pointwise.quantise(call)


def compare(call: Call) -> Translation:
    """It orders int16 values as they are stored."""
    if call[0].dtype != "int16" or call.name in ("EQUAL", "NOT_EQUAL"):
        return integers.compare(call, partial(integers.in_256ths, past_one=MISCOMPUTES))
    found = integers.compare(call, lambda x: x)
    if call.quantisation(call[0]) == call.quantisation(call[1]):
        return found
    rule = "its operands must have one scale and zero point, since the kernel compares int16 values as they are stored"
    return found.checking(Miscomputation("kernel.scale", rule))


def _gelu(call: Call, x: Floats) -> Floats:
    if call.option("Approximate"):
        return 0.5 * x * (1 + rounded(math.tanh, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * rounded(math.erfc, x * -math.sqrt(0.5))


_CURVES: dict[str, Callable[[Call, Floats], Floats]] = {
    "ELU": lambda _, x: np.where(x < 0, rounded(math.expm1, np.minimum(x, 0)), x),
    "EXP": lambda _, x: exp(x),
    "GELU": _gelu,
    "LOGISTIC": lambda _, x: 1 / (1 + exp(-x)),
    "TANH": lambda _, x: rounded(math.tanh, x),
}


def curve(call: Call) -> Translation:
    return curves.in_floats(call, partial(_CURVES[call.name], call), saturates=call[0].dtype == "int8")


def sigmoid(call: Call) -> Translation:
    if call.typed(call[0]) == "int16":
        return curves.sigmoid16(call, curves.AS_POWER_OF_TWO if call.name == "TANH" else 0)
    if call.name == "LOGISTIC":
        check_output(call, 256)
    return curve(call)


def inverse_root(call: Call) -> Translation:
    unknown_unless(call[0].dtype != "int16", "it is on int16")
    return curves.inverse_root(call)


def checked_softmax(call: Call) -> Translation:
    if call[0].dtype == call.output.dtype == "int8":
        check_output(call, 256, -128, softmax.NEARLY)
    return softmax.softmax(call, np.float64)


def l2_normalise(call: Call) -> Translation:
    found = reductions.l2_normalise(call)
    check_output(call, 128, call.output.limit[0] + 128)
    return found


def pad(call: Call) -> Translation:
    """Signed data with no scale is padded as plain integers."""
    x, fill, y = call[0], call.optional(2), call.output
    unknown_unless(
        len(x.scales) or x.dtype not in ("int8", "int16") or not call.quantisation(y)[1], "only its result has a scale"
    )
    if fill and fill.dtype == x.dtype and (x.dtype == "uint8" or (x.dtype in QUANTISED and len(x.scales))):
        check_alike(call, fill, y)
    return movement.pad(call)


def checked_svdf(call: Call) -> Translation:
    """It leaves its state's zero point out where it writes and where it reads, so the result is right."""
    call = svdf.checked(call, MISCOMPUTES)
    check_type(call[svdf.STATE], "int16", MISCOMPUTES)
    rule = "its fused activation must be RELU"
    refuted_outside("activation", call.option("FusedActivationFunction"), (Fused.RELU, Fused.RELU), rule, STOPS)
    return svdf.svdf(call, state_zero=0, bias_first=False)


def check_svdf_states(file: File) -> None:
    read = [*file.outputs, *(index for operator in file.operators for index in operator.inputs)]
    for operator in file.operators:
        for index in operator.inputs[svdf.STATE :] if operator.name == "SVDF" else ():
            is_misread = index >= 0 and read.count(index) > 1 and file.tensors[index].zero_points.any()
            doubted_unless(not is_misread, "an SVDF writes its state with no zero point, and it is also read elsewhere")


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(integers.RELATIONS, compare),
    "ADD": add,
    "ELU": curve,
    "EXP": curve,
    "GELU": curve,
    "HARD_SWISH": partial(curves.hard_swish, real=np.float32),
    "L2_NORMALIZATION": l2_normalise,
    "LOGISTIC": sigmoid,
    "MUL": multiply,
    "PAD": pad,
    "PADV2": pad,
    "QUANTIZE": quantise,
    "RSQRT": inverse_root,
    "SOFTMAX": checked_softmax,
    "SQUARED_DIFFERENCE": partial(pointwise.squared_difference, only_shrinks=True),
    "SUB": add,
    "SVDF": checked_svdf,
    "TANH": sigmoid,
}
