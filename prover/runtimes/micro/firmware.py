"""Where firmware stops though the Python package runs on. That is built with NDEBUG; the Makefile's default is not."""

import math

from prover.runtimes.faults import MISCOMPUTES, doubted_unless, refuted_outside
from prover.runtimes.tflite.call import Call
from prover.words import names

_MOST_AXES = 6

_COPY_SHAPES = names(
    """ADD_N ARG_MAX ARG_MIN CAST CEIL CUMSUM DEQUANTIZE ELU EXP EXPAND_DIMS FILL FLOOR FULLY_CONNECTED HARD_SWISH
    LEAKY_RELU LOG_SOFTMAX NEG RELU RELU6 ROUND SOFTMAX ZEROS_LIKE"""
)
"""On every type. Those that broadcast, and those with a lower limit of their own, are checked with the others."""

_COPY_NO_SHAPE = names(
    """ABS ASSIGN_VARIABLE COS GATHER GATHER_ND LOG LOGICAL_NOT PACK READ_VARIABLE RESHAPE RSQRT SHAPE SIN SPLIT SPLIT_V
    SQRT SQUARE SQUEEZE UNPACK"""
)


def check_axes(call: Call) -> None:
    """Most kernels copy a shape into room for six axes. With no assertion to stop them, they write past it."""
    rank = max((len(x.shape) for x in (*call.given, *call.outputs)), default=0)
    if call.name in _COPY_SHAPES:
        rule = f"it may have at most {_MOST_AXES} axes, since the kernel has room for no more"
        refuted_outside("axes", rank, (0, _MOST_AXES), rule, MISCOMPUTES)
    doubted_unless(rank <= _MOST_AXES or call.name in _COPY_NO_SHAPE, f"most kernels fail on over {_MOST_AXES} axes")


def failed_assertion(call: Call) -> str | None:
    """What a portable kernel asserts in vain, and then computes rightly without. It completes "it stops at"."""
    x, other, dtype = call.optional(0), call.optional(1), call.data_type
    if not x or not call.outputs:
        return None
    if call.name in ("LOGISTIC", "TANH") and dtype == "int16" and float(call.quantisation(x)[0]) * 3 * 4096 >= 1 << 15:
        return f"an int16 {call.name} whose input's scale is 8/3 or more"
    if not other:
        return None
    if call.name == "DEPTHWISE_CONV_2D" and not call.optional(2) and other.shape[-1:] != (1,):
        return "a DEPTHWISE_CONV_2D with no bias"
    if call.name == "FULLY_CONNECTED" and dtype != "float32" and call.quantisation(other)[1]:
        return "a FULLY_CONNECTED whose weights have a zero point"
    if call.name == "SLICE" and any(len(each.shape) != 1 for each in call.given[1:]):
        return "a SLICE whose starts or sizes are not one list"
    if allowed := _asserted_zero_points(call):
        tensors = (x, other, call.outputs[0]) if call.name == "DIV" else (x, other)
        if any(call.quantisation(each)[1] not in allowed for each in tensors):
            return f"an {dtype} {call.name} with a zero point outside {allowed[0]}..{allowed[-1]}"
    return None


def _asserted_zero_points(call: Call) -> range | None:
    broadcasts = len({math.prod(x.shape) for x in (*call.given, *call.outputs)}) > 1
    match call.name, call.data_type:
        case "ADD", "int8":
            return range(-128, 128)
        case "DIV", "int8":
            return range(-128, 129)
        case "SUB", "int8" if not broadcasts:
            return range(-128, 129)
        case "ADD", "int16" if not broadcasts:
            return range(-32766, 32767)
        case "SUB", "int16" if not broadcasts:
            return range(1)
    return None
