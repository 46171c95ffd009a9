"""Operators on floats. Their bounds are the reference kernels', but sums are taken in another order."""

from dataclasses import replace
from typing import Any

from prover.runtimes.tflite.call import Call, Translation
from prover.runtimes.tflite.kernels import floats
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


KERNELS = {name: kernel for name, kernel in floats.KERNELS.items() if "CONV" not in name} | {"ADD": _add}
