"""Where TFLite Micro's other kernels differ from the reference, or ask more of an operator."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless
from prover.runtimes.tflite.call import INDICES, Call, Kernel, Operand, Translation
from prover.runtimes.tflite.kernels import curves, integers, movement, pointwise, slicing, softmax, svdf
from prover.runtimes.tflite.kernels.curves import centred_values
from prover.runtimes.tflite.kernels.meaning import unit_of, written_in
from prover.runtimes.tflite.kernels.preparation import check_alike, check_output
from prover.runtimes.tflite.kernels.recurrent import unset_zero_point
from prover.runtimes.tflite.kernels.scaling import fused_ends, quantised_range
from prover_encodings.operators import fixed_point
from prover_encodings.operators.pointwise import Clamp
from prover_encodings.stage import constant


def add(call: Call) -> Translation:
    if call.output.dtype in INDICES:
        refuted_unless(
            "activation", fused_ends(call)[0] == -math.inf, "on int32 it must have no fused activation", MISCOMPUTES
        )
    return pointwise.add(call)


def relu6(call: Call) -> Translation:
    """It never looks at the output's scale."""
    x = call[0]
    call.typed(x)
    refuted_outside("zero_point", x.zero, x.limit, "its input's zero point must fit its type", MISCOMPUTES)
    return Translation(Clamp(*quantised_range(x, 0, 6)), [x]).checking(*written_in(unit_of(x), call.output))


def compare(call: Call) -> Translation:
    return integers.compare(call, partial(integers.in_256ths, past_one=STOPS))


def sigmoid(call: Call) -> Translation:
    """LOGISTIC or TANH. On int8 it never looks at the output's scale."""
    x, tanh = call[0], call.name == "TANH"
    if call.typed(x) == "int16":
        return curves.sigmoid16(call, curves.AS_POWER_OF_TWO)
    if not tanh:
        check_output(call, zero=-128)
    unit = (1 / 128, 0) if tanh else (1 / 256, -128)
    return curves.tabulated(x, _in_fixed_point(x, tanh)).checking(*written_in(unit, call.output))


def _in_fixed_point(x: Operand, tanh: bool) -> NDArray[Any]:
    """Within the radius nothing can overflow."""
    fraction, exponent = math.frexp(x.scale * (1 << 27))
    refuted_outside("exponent", exponent, (0, 30), "its input's scale must be at least 2^-28 and below 8", MISCOMPUTES)
    d, radius = centred_values(x), (15 << 27) >> exponent
    real = fixed_point.times(constant(np.clip(d, -radius, radius)) << exponent, round(fraction * (1 << 31)))
    if tanh:
        inner = fixed_point.shift_down(fixed_point.tanh(real), 24)
    else:
        inner = fixed_point.shift_down(fixed_point.logistic(real), 23) - 128
    return np.where(d <= -radius, -128, np.where(d >= radius, 127, inner.known))


def elu(call: Call) -> Translation:
    return curves.in_floats(call, lambda x: np.where(x < 0, curves.exp(x) - 1, x))


def checked_softmax(call: Call) -> Translation:
    y = call.output
    if call[0].dtype == "int8" and y.dtype in ("int8", "int16"):
        check_output(call, y.limit[1] - y.limit[0] + 1, y.limit[0], 0 if y.dtype == "int8" else softmax.NEARLY)
    return softmax.softmax(call, np.float32)


def transpose(call: Call) -> Translation:
    refuted_outside(
        "axis", min(call[1].integers(), default=0), (0, len(call[0].shape)), "its axes must not be negative", STOPS
    )
    return movement.transpose(call)


def concatenation(call: Call) -> Translation:
    refuted_outside("inputs", len(call.inputs), (1, 10), "it may have at most 10 inputs", STOPS)
    return movement.concatenation(call)


def pad(call: Call) -> Translation:
    fill, y = call.optional(2), call.output
    if fill and fill.dtype == y.dtype == "int8":
        check_alike(call, fill, y)
    if not fill and y.dtype == "int16":
        rule = "its int16 output's zero point must be the 0 that it pads with"
        refuted_outside("zero_point", call.quantisation(y)[1], (0, 0), rule, MISCOMPUTES)
    return movement.pad(call)


def space_to_batch(call: Call) -> Translation:
    rule = "it must not pad, since the kernel never sets the value that it pads with"
    refuted_outside("padding", max([0, *call[2].integers()]), (0, 0), rule, MISCOMPUTES)
    return movement.space_to_batch(call)


def strided_slice(call: Call) -> Translation:
    found, count = slicing.strided_slice(call), len(call[1].integers())
    ellipsis, fresh = call.option("EllipsisMask") % (1 << count), call.option("NewAxisMask") % (1 << count)
    is_whole = ellipsis & call.option("BeginMask") & call.option("EndMask") == ellipsis
    rule = "it must give a range for each axis and add none, since the kernel ignores ellipses and new axes"
    refuted_unless("options", count == len(call[0].shape) and is_whole and not fresh, rule, MISCOMPUTES)
    has_offsets = call.option("Offset") and any(call[1].integers())
    refuted_unless("options", not has_offsets, "its stops must not be offsets", MISCOMPUTES)
    return found


def checked_svdf(call: Call) -> Translation:
    call = svdf.checked(call, STOPS)
    refuted_unless("bias", call.optional(svdf.BIAS), "it must have a bias", STOPS)
    found, wanted = float(call.quantisation(call[svdf.BIAS])[0]), float(svdf.sum_scale(call))
    rule = f"its bias's scale, {found:.6g}, must be that of its sums, {wanted:.6g}, to within 0.00001"
    refuted_unless("scale", abs(found - wanted) < 1e-5, rule, STOPS)
    state = call[svdf.STATE]
    return svdf.svdf(call, state.zero, bias_first=True).doubting(*unset_zero_point(state))


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(integers.RELATIONS, compare),
    "ADD": add,
    "CONCATENATION": concatenation,
    "ELU": elu,
    "HARD_SWISH": partial(curves.hard_swish, real=np.float64),
    "LOGISTIC": sigmoid,
    "PAD": pad,
    "PADV2": pad,
    "RELU6": relu6,
    "RSQRT": curves.inverse_root,
    "SOFTMAX": checked_softmax,
    "SPACE_TO_BATCH_ND": space_to_batch,
    "STRIDED_SLICE": strided_slice,
    "SVDF": checked_svdf,
    "TANH": sigmoid,
    "TRANSPOSE": transpose,
}
