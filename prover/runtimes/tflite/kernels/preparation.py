"""Checks that many kernels make before they run."""

from collections.abc import Mapping

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, Outcome, refuted_outside, refuted_unless
from prover.runtimes.tflite.call import QUANTISED, Call, Operand
from prover.runtimes.tflite.kernels.scaling import fused_ends
from prover.words import names

BROADCASTING = names(
    """ADD DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM MUL NOT_EQUAL PRELU
    SELECT_V2 SQUARED_DIFFERENCE SUB"""
)

SYMMETRIC = names("ABS BATCH_MATMUL CONCATENATION LOGISTIC MUL RELU RSQRT SOFTMAX TANH")
"""On int16, these need zero points of 0 in every runtime."""


_STATES = {"LSTM": (18, 19), "RNN": (4,), "SVDF": (4,), "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19)}
_CLAMPING = names("AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED L2_POOL_2D MAX_POOL_2D TRANSPOSE_CONV")


def check_any_type(call: Call) -> None:
    """What every runtime asks of an operator on floats as on integers."""
    for x in filter(None, map(call.optional, _STATES.get(call.name, ()))):
        refuted_unless("state", x.variable, f"its state {x.name!r} must be a variable tensor", STOPS)
    if call.name == "DEPTHWISE_CONV_2D" and len(call.inputs) == 3:
        refuted_unless("bias", call.optional(2), "it must have a bias, or list only two inputs", STOPS)
    if call.name == "RESIZE_BILINEAR":
        both = call.option("HalfPixelCenters") and call.option("AlignCorners")
        refuted_unless("options", not both, "it must not set both align_corners and half_pixel_centers", STOPS)
    if call.name in _CLAMPING and call.data_type == "float32":
        fused_ends(call)


def check_axes(call: Call, most: Mapping[str, int]) -> None:
    if call.name in most and call.given:
        rank, outcome = max(len(x.shape) for x in call.given), MISCOMPUTES if call.name in BROADCASTING else STOPS
        refuted_outside("axes", rank, (0, most[call.name]), f"it may have at most {most[call.name]} axes", outcome)


def check_symmetry(call: Call, outcome: Outcome = STOPS) -> None:
    for x in (*call.given, *call.outputs) if call.data_type == "int16" else ():
        if x.dtype == "int16":
            rule = f"the zero point of int16 tensor {x.name!r} must be 0"
            refuted_outside("zero_point", call.quantisation(x)[1], (0, 0), rule, outcome)


def check_all_alike(call: Call) -> None:
    """For a kernel that needs one scale and zero point for its data and its results."""
    for x in call.given if call.data_type in QUANTISED else ():
        for y in call.outputs if x.dtype == call.data_type else ():
            check_alike(call, x, y, 1e-6 if "POOL" in call.name else 0)


def check_alike(call: Call, x: Operand, y: Operand, tolerance: float = 0) -> None:
    (x_scale, x_zero), (y_scale, y_zero) = call.quantisation(x), call.quantisation(y)
    pair = f"tensors {x.name!r} and {y.name!r}"
    rule = f"{pair} must have one scale, not {x_scale!s} and {y_scale!s}"
    refuted_unless("scale", x_scale == y_scale or float(abs(x_scale - y_scale)) <= tolerance, rule, STOPS)
    refuted_outside("zero_point", y_zero, (x_zero, x_zero), f"{pair} must have one zero point", STOPS)


def check_output(call: Call, steps: int | None = None, zero: int | None = None, tolerance: float = 0) -> None:
    """For a kernel whose result has a fixed zero point, or a fixed number of steps to the unit."""
    found_scale, found_zero = call.quantisation(call.output)
    if zero is not None:
        refuted_outside("zero_point", found_zero, (zero, zero), f"its output's zero point must be {zero}", STOPS)
    if steps is not None:
        rule = f"its output's scale must be 1/{steps}, not {found_scale!s}"
        refuted_unless("scale", abs(float(found_scale) * steps - 1) <= tolerance, rule, STOPS)


def unknown_unless_zero_points_fit(call: Call) -> None:
    """For a kernel of which some builds hold the zero points of int8 in 8 or 16 bits."""
    for x in call.given:
        fits = x.dtype != "int8" or x.limit[0] <= call.quantisation(x)[1] <= x.limit[1]
        unknown_unless(fits, f"the zero point of tensor {x.name!r} lies outside its type, where the builds differ")
