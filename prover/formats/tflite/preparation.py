"""What a runtime checks before it runs an operator, where many operators share the check."""

from prover.formats.tflite.call import QUANTISED, Call, Operand
from prover.formats.tflite.faults import MISCOMPUTES, STOPS, fit, insist
from prover.formats.tflite.kernels import LITERT_LACKS, data_type


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BOTH_SYMMETRIC = _names("ABS BATCH_MATMUL CONCATENATION LOGISTIC MUL RELU RSQRT SOFTMAX TANH")
_MICRO_SYMMETRIC = _BOTH_SYMMETRIC | {"SQUARED_DIFFERENCE"}
_MICRO_IGNORES_ZEROS = _names("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV")
_LITERT_SYMMETRIC = (_BOTH_SYMMETRIC | _MICRO_IGNORES_ZEROS).union(
    _names("ADD BATCH_TO_SPACE_ND DEQUANTIZE EXP EXPAND_DIMS FULLY_CONNECTED LEAKY_RELU MEAN MIRROR_PAD QUANTIZE"),
    _names("REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU6 SPACE_TO_BATCH_ND SUB SUM"),
)
"""On int16, these need zero points of 0."""

_MICRO_ALIKE = _names("AVERAGE_POOL_2D MAX_POOL_2D REDUCE_MAX REDUCE_MIN")
_LITERT_ALIKE = _names("BATCH_TO_SPACE_ND EXPAND_DIMS MIRROR_PAD PACK REDUCE_MAX REDUCE_MIN SPACE_TO_BATCH_ND UNPACK")
"""These need one scale and zero point for their data and their results."""

_BROADCASTING = _names("ADD DIV MAXIMUM MINIMUM MUL PRELU SQUARED_DIFFERENCE SUB")
_BROADCASTING |= _names("EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL SELECT_V2")
_BOTH_AXES = {"BATCH_MATMUL": 5, "PAD": 5, "PADV2": 5}
_MICRO_AXES = _BOTH_AXES | dict.fromkeys((*_BROADCASTING, "CONCATENATION", "REVERSE_V2"), 6)
_MICRO_AXES |= {"L2_NORMALIZATION": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 5}
_LITERT_AXES = _BOTH_AXES | dict.fromkeys((*_BROADCASTING, "REVERSE_V2", "SQUEEZE", "TRANSPOSE"), 8)


def check_loading(call: Call) -> None:
    """LiteRT checks every tensor's scales when it opens a file."""
    for x in (x for x in (*call.given, *call.outputs) if len(x.scales) and x.shape):
        axis, count = x.quantised_axis, len(x.scales)
        fit("axis", axis, (0, len(x.shape) - 1), f"tensor {x.name!r} must have the axis that its scales name", STOPS)
        rule = f"tensor {x.name!r} must have one scale, or one for each index of axis {axis}"
        insist("scales", count in (1, x.shape[axis]), rule, STOPS)
        rule = f"tensor {x.name!r} must have as many zero points as scales"
        fit("zero_points", len(x.zero_points), (count, count), rule, STOPS)


def check_preparation(call: Call) -> None:
    dtype = data_type(call.name, call.inputs)
    has_kernel = call.micro or dtype not in LITERT_LACKS.get(call.name, ())
    insist("type", has_kernel, f"its data must have a type for which there is a kernel, not {dtype}", STOPS)
    if most := (_MICRO_AXES if call.micro else _LITERT_AXES).get(call.name):
        rank, outcome = max(len(x.shape) for x in call.given), MISCOMPUTES if call.name in _BROADCASTING else STOPS
        fit("axes", rank, (0, most), f"it may have at most {most} axes", outcome)
    if dtype == "int16":
        _check_symmetry(call)
    joins_int8 = call.name == "CONCATENATION" and dtype == "int8"
    if dtype in QUANTISED and (joins_int8 or call.name in (_MICRO_ALIKE if call.micro else _LITERT_ALIKE)):
        for x in (x for x in call.given if x.dtype == dtype):
            for y in call.outputs:
                check_alike(call, x, y, 1e-6 if "POOL" in call.name else 0)


def _check_symmetry(call: Call) -> None:
    ignores = call.micro and call.name in _MICRO_IGNORES_ZEROS
    converts = call.name == "QUANTIZE" and call.output.dtype != "int16"
    if ignores or (call.name in (_MICRO_SYMMETRIC if call.micro else _LITERT_SYMMETRIC) and not converts):
        for x in (x for x in (*call.given, *call.outputs) if x.dtype == "int16"):
            rule = f"the zero point of int16 tensor {x.name!r} must be 0"
            fit("zero_point", call.quantisation(x)[1], (0, 0), rule, MISCOMPUTES if ignores else STOPS)


def check_alike(call: Call, x: Operand, y: Operand, tolerance: float = 0) -> None:
    (x_scale, x_zero), (y_scale, y_zero) = call.quantisation(x), call.quantisation(y)
    pair = f"tensors {x.name!r} and {y.name!r}"
    rule = f"{pair} must have one scale, not {x_scale!s} and {y_scale!s}"
    insist("scale", x_scale == y_scale or float(abs(x_scale - y_scale)) <= tolerance, rule, STOPS)
    fit("zero_point", y_zero, (x_zero, x_zero), f"{pair} must have one zero point", STOPS)


def check_output(call: Call, steps: int | None = None, zero: int | None = None, tolerance: float = 0) -> None:
    """For a kernel whose result has a fixed zero point, or a fixed number of steps to the unit."""
    found_scale, found_zero = call.quantisation(call.output)
    if zero is not None:
        fit("zero_point", found_zero, (zero, zero), f"its output's zero point must be {zero}", STOPS)
    if steps is not None:
        rule = f"its output's scale must be 1/{steps}, not {found_scale!s}"
        insist("scale", abs(float(found_scale) * steps - 1) <= tolerance, rule, STOPS)
