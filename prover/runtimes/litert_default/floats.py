"""Operators on floats. Their bounds are the reference kernels', but sums are taken in another order."""

from dataclasses import replace
from typing import Any

from prover.runtimes.tflite.call import Call, Translation
from prover.runtimes.tflite.kernels import floats
from prover_encodings.operators.conversion import Dequantise
from prover_encodings.operators.floating import FloatArithmetic
from prover_encodings.operators.replayed import ReplayedArithmetic


def _unreplayed(found: Any) -> Any:
    if not isinstance(found, Translation):
        return found
    if isinstance(found.operator, ReplayedArithmetic):
        return replace(found, operator=FloatArithmetic(found.operator.kind, enclosed=True))
    return replace(found, operands=[_unreplayed(x) for x in found.operands])


def _add(call: Call) -> Translation:
    """Unlike the reference kernel, XNNPACK lets a sum become infinite."""
    return _unreplayed(floats.KERNELS["ADD"](call))


def assume_short_sums(call: Call) -> None:
    """XNNPACK may quantise the first operand of a float matrix product whose second one it has dequantised."""
    source = call[1].source if call.name == "BATCH_MATMUL" else None
    if source and isinstance(source.operator, Dequantise) and max(call[1].shape, default=0) > 1 << 16:
        call.draft.assume("unclaimed", f"the sums of {call.place} fit an int32, if XNNPACK works them out in one")


KERNELS = {name: kernel for name, kernel in floats.KERNELS.items() if "CONV" not in name} | {"ADD": _add}
