"""Where a kernel runs, but does not compute what the file's scales mean. A result may be one step from that."""

from collections.abc import Iterator

from prover.formats.tflite import FileTensor
from prover.runtimes.tflite.call import QUANTISED, Call, Operand, Translation
from prover.words import names
from prover_encodings.operators.faults import Check, Misreading
from prover_encodings.sites import type_limit

UNSCALED = names(
    """AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EMBEDDING_LOOKUP EXPAND_DIMS FILL
    GATHER GATHER_ND MAX_POOL_2D MAXIMUM MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT
    SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK ASSIGN_VARIABLE READ_VARIABLE"""
)
"""These hand stored values on, whatever the scale of their result."""

Unit = tuple[float, int]
"""A scale and a zero point."""


def unit_of(x: FileTensor) -> Unit | None:
    """None for a tensor of which the file does not say what one step is worth."""
    is_said = x.dtype in QUANTISED and len(x.scales) == len(x.zero_points) == 1 and 0 < x.scales[0] < float("inf")
    return (float(x.scales[0]), int(x.zero_points[0])) if is_said else None


def written_in(unit: Unit | None, y: FileTensor, place: int = 0) -> Iterator[Check]:
    """For a kernel that writes its result `y` in a unit of its own."""
    return _misreadings(unit, y, "its result", place, is_operand=False)


def unscaled(call: Call, translation: Translation, outputs: list[Operand]) -> Translation:
    """For an operator that hands stored values on. If its operands' units differ, each is claimed by itself."""
    if call.name == "CONCATENATION" and call.data_type == "uint8":  # the one that rescales
        return translation
    checks: list[Check] = []
    for place, y in enumerate(outputs):
        units = {unit_of(x) for x in call.given if x.dtype == y.dtype} - {None}
        if len(units) == 1:
            checks += written_in(units.pop(), y, place)
        elif units:
            for slot, x in enumerate(map(_origin, translation.operands)):
                checks += _misreadings(unit_of(x), y, f"tensor {x.name!r}", slot, is_operand=True) if x else ()
    return translation.checking(*checks)


def _origin(operand: object) -> Operand | None:
    while isinstance(operand, Translation):
        operand = operand.operands[0]
    return operand if isinstance(operand, Operand) else None


def _misreadings(unit: Unit | None, y: FileTensor, what: str, place: int, is_operand: bool) -> Iterator[Check]:
    if unit and (wanted := unit_of(y)) and unit != wanted:
        limit = type_limit(y.dtype)
        rule = f"{what} has {_said(unit)}, and is not rescaled to the file's {_said(wanted)}; it may be 1 step off"
        check = Misreading(rule, place, is_operand, unit[0] / wanted[0], unit[1], wanted[1], limit)
        if check.can_fail(limit):
            yield check


def may_be_off_by(steps: float, cause: str) -> Iterator[str]:
    """A doubt, for an error that only some inputs show."""
    if not abs(steps) <= 1:
        yield f"{cause}, which may move its result by {abs(steps):.3g} steps"


def _said(unit: Unit) -> str:
    return f"scale {unit[0]:.6g} and zero point {unit[1]}"
