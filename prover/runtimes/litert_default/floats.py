"""Operators on floats. Their bounds are the reference kernels', but sums are taken in another order."""

from dataclasses import replace
from typing import Any

from prover.runtimes.faults import doubted_unless
from prover.runtimes.litert.catalogue import KNOWN, TYPES
from prover.runtimes.tflite.call import Call, Translation
from prover.runtimes.tflite.kernels import floats
from prover.words import names
from prover_encodings.operators.conversion import Dequantise
from prover_encodings.operators.floating import FloatArithmetic
from prover_encodings.operators.replayed import ReplayedArithmetic

_ON_HALVES = names(
    """ABS AVERAGE_POOL_2D BATCH_MATMUL CEIL CONV_2D DEPTH_TO_SPACE DEPTHWISE_CONV_2D DIV ELU EXP FULLY_CONNECTED
    HARD_SWISH LEAKY_RELU LOG MEAN PRELU REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_N1_TO_1 RSQRT SPLIT SQRT SQUARE
    SQUARED_DIFFERENCE SUB SUM"""
)


def _unreplayed(found: Any) -> Any:
    if not isinstance(found, Translation):
        return found
    if isinstance(found.operator, ReplayedArithmetic):
        return replace(found, operator=FloatArithmetic(found.operator.kind, enclosed=True))
    return replace(found, operands=[_unreplayed(x) for x in found.operands])


def _add(call: Call) -> Translation:
    """Unlike the reference kernel, XNNPACK lets a sum become infinite."""
    return _unreplayed(floats.KERNELS["ADD"](call))


def check_halves(call: Call) -> None:
    """XNNPACK has kernels on float16 that LiteRT lacks, and which of them the delegate takes is not modelled."""
    is_lacking = call.data_type == "float16" and "float16" not in TYPES.get(call.name, KNOWN)
    doubted_unless(not (is_lacking and call.name in _ON_HALVES), "only XNNPACK may have a kernel for it on float16")


def assume_short_sums(call: Call) -> None:
    """XNNPACK may quantise the first operand of a float matrix product whose second one it has dequantised."""
    source = call[1].source if call.name == "BATCH_MATMUL" else None
    if source and isinstance(source.operator, Dequantise) and max(call[1].shape, default=0) > 1 << 16:
        call.draft.assume("unclaimed", f"the sums of {call.place} fit an int32, if XNNPACK works them out in one")


KERNELS = {name: kernel for name, kernel in floats.KERNELS.items() if "CONV" not in name} | {"ADD": _add}
