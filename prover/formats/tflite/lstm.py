"""UNIDIRECTIONAL_SEQUENCE_LSTM on integers."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from tflite import ActivationFunctionType as Fused

from prover.formats.reading.call import need
from prover.formats.tflite.call import Call, Operand, Translation, translates, valid
from prover.formats.tflite.faults import MISCOMPUTES, STOPS, fit, insist
from prover.formats.tflite.recurrent import check_type, one_scale, without_states
from prover.formats.tflite.scaling import away, double, power_of_two, ratio, short, split, split_all
from prover_encodings.algebra import signed
from prover_encodings.operators.lstm import Gate, LiteRtLstm, MicroLstm
from prover_encodings.operators.requantisers import Double, Reduced
from prover_encodings.shapes import describe

# The places of the operands. Each of the first four is that of the input gate's, which the other gates' follow.
_WEIGHTS, _RECURRENT, _BIAS, _NORM = 1, 5, 12, 20
_PEEPHOLES = (9, 10, None, 11)
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = 16, 17, 18, 19

_GATE_SCALE = 2.0**-12
_CURVE_SCALE = 2.0**-15


@translates(UNIDIRECTIONAL_SEQUENCE_LSTM="UnidirectionalSequenceLSTMOptions")
def lstm(call: Call) -> Translation:
    x = call[0]
    need(x.dtype in ("int8", "int16") and len(x.shape) == 3, f"its input is {x.dtype} {describe(x.shape)}")
    insist("inputs", len(call.inputs) in ((24,) if call.micro else (20, 24)), "it must have 24 inputs", STOPS)
    call = without_states(call, _HIDDEN, _CELL)
    need(all(w.data is not None for w in call.given[1:] if not w.variable), "its weights are not constants")
    insist("type", call.micro or x.dtype == "int8", "its data must be int8", MISCOMPUTES)
    for tensor, dtype in (call.output, x.dtype), (call[_HIDDEN], x.dtype), (call[_CELL], "int16"):
        check_type(tensor, dtype, STOPS if call.micro else MISCOMPUTES)
    rule = "its fused activation must be TANH"
    fit("activation", call.option("FusedActivationFunction"), (Fused.TANH, Fused.TANH), rule, MISCOMPUTES)
    fields = {"input_zero": x.zero, "hidden_zero": call[_HIDDEN].zero, "time_major": bool(call.option("TimeMajor"))}
    operator, weights = (_for_micro if call.micro else _for_litert)(call, fields)
    return Translation(operator, [x, *weights, call[_HIDDEN], call[_CELL]])


def _gate_operands(call: Call, gate: int) -> list[Operand]:
    weights, bias, recurrent = (call[first + gate] for first in (_WEIGHTS, _BIAS, _RECURRENT))
    for matrix in weights, recurrent:
        check_type(matrix, "int8", MISCOMPUTES)
    check_type(bias, "int64" if call[0].dtype == "int16" else "int32", MISCOMPUTES)
    valid(bias.shape == weights.shape[:1] == recurrent.shape[:1], "a gate's weights and its bias do not agree")
    return [weights, bias, recurrent]


def _cell_clip(steps: Any) -> int:
    return int(min(steps, signed(16)[1]))


def _for_micro(call: Call, fields: dict[str, Any]) -> tuple[MicroLstm, list[Operand | NDArray[Any]]]:
    h, cell_scale = call[_HIDDEN], float(one_scale(call[_CELL]))
    plain = {0, _HIDDEN, _CELL, *(first + gate for first in (_WEIGHTS, _RECURRENT, _BIAS) for gate in range(4))}
    rule = "it must have all four gates, and no peephole, projection or layer normalisation"
    insist("inputs", {place for place, x in enumerate(call.inputs) if x} == plain, rule, STOPS)
    insist("state", h.shape[1:2] == call[_RECURRENT].shape[:1], "its hidden state must be (batch, cells)", STOPS)

    def scaling(x: Operand, weights: Operand) -> Double | Reduced:
        rule = f"the zero point of its weights {weights.name!r} must be 0"
        fit("zero_point", call.quantisation(weights)[1], (0, 0), rule, MISCOMPUTES)
        factor = float(one_scale(x)) * float(one_scale(weights)) / _GATE_SCALE
        return double(factor) if x.dtype == "int8" else replace(short(call, [factor], signed(16)), zero_point=0)

    operands = [_gate_operands(call, gate) for gate in range(4)]
    i, f, g, o = (Gate(scaling(call[0], weights), scaling(h, recurrent)) for weights, _, recurrent in operands)
    insist("scale", cell_scale > 0, "its cell's scale must be positive", MISCOMPUTES)
    exponent = int(away(np.float32(math.log(cell_scale)) * (1 / np.float32(math.log(2)))))
    fit("exponent", exponent, (-43, 17), "its cell's scale must give a shift within an int32", MISCOMPUTES)
    if power_of_two(cell_scale) is None:
        call.draft.warn(f"{call.place} takes its cell's scale, {cell_scale:.6g}, for 2^{exponent} in the last tanh")
    clip = call.option("CellClip")
    operator = MicroLstm(
        gates=(i, f, g, o),
        added=Double(*split_all([_CURVE_SCALE**2 / cell_scale]), clamp=signed(16)),
        hidden=double(ratio(_CURVE_SCALE**2, h.scale), h),
        cell_exponent=exponent,
        cell_clip=_cell_clip(clip / cell_scale) if clip > 0 else None,
        **fields,
    )
    return operator, [operand for some in operands for operand in some]


def _for_litert(call: Call, fields: dict[str, Any]) -> tuple[LiteRtLstm, list[Operand | NDArray[Any]]]:
    fit("intermediates", len(call.intermediates), (5, 5), "it must have five intermediate tensors", STOPS)
    insist("options", min(call.option("CellClip"), call.option("ProjClip")) >= 0, "no clip may be negative", STOPS)
    insist("scale", len(call.output.scales), "its output must have a scale", MISCOMPUTES)
    _check_parts(call)
    cell_scale = one_scale(call[_CELL])
    exponent = power_of_two(float(cell_scale))
    insist("scale", exponent is not None, "its cell's scale must be a power of two", MISCOMPUTES)
    assert exponent is not None
    fit("exponent", exponent, (-15, -9), "its cell's scale must lie between 2^-15 and 2^-9", MISCOMPUTES)
    operands: list[Operand | NDArray[Any]] = []
    first = _litert_gate(call, 0, exponent, operands) if call.optional(_WEIGHTS) else None
    f, g, o = (_litert_gate(call, gate, exponent, operands) for gate in (1, 2, 3))
    inner = call.intermediates[4]
    hidden = double(float(np.float32(ratio(_CURVE_SCALE**2, float(one_scale(inner))))))
    projection = _projection(call, operands)
    operator = LiteRtLstm(
        gates=(first, f, g, o),
        hidden=replace(hidden, zero_point=-inner.zero if projection else inner.zero, clamp=signed(8)),
        projection=projection,
        cell_exponent=exponent,
        cell_clip=_cell_clip(np.float32(call.option("CellClip")) / cell_scale) or None,
        **fields,
    )
    return operator, operands


def _check_parts(call: Call) -> None:
    def has(*places: int | None) -> set[bool]:
        return {call.optional(place) is not None for place in places if place}

    first = int(not call.optional(_WEIGHTS))
    alike = [has(_WEIGHTS, _RECURRENT, _BIAS), has(*_PEEPHOLES[first:])]
    insist("inputs", all(len(found) == 1 for found in alike), "a gate or its peepholes must be whole or absent", STOPS)
    if call.optional(_NORM + 1):
        whole = has(*range(_NORM + first, _NORM + 4)) == {True} and has(_NORM) == {not first}
        insist("inputs", whole, "each of its gates must have a layer normalisation, or none", STOPS)
    else:
        need(has(*range(_NORM, _NORM + 4)) == {False}, "only some gates have a layer normalisation")
    has_weights = call.optional(_PROJECTION) or not call.optional(_PROJECTION_BIAS)
    insist("inputs", has_weights, "its projection's bias needs weights", STOPS)


def _litert_gate(call: Call, gate: int, cell_exponent: int, operands: list[Operand | NDArray[Any]]) -> Gate:
    """It adds the gate's operands. Factors are worked out in float32."""
    weights, bias, recurrent = _gate_operands(call, gate)
    operands += [weights, bias, recurrent]
    place, norm = _PEEPHOLES[gate], call.optional(_NORM + gate)
    scale = one_scale(call.intermediates[gate]) if norm else np.float32(_GATE_SCALE)
    pairs = (weights, call[0]), (recurrent, call[_HIDDEN])
    from_input, from_hidden = (double(float(one_scale(w) * one_scale(x) / scale)) for w, x in pairs)
    found = Gate(from_input, from_hidden)
    if peephole := call.optional(place) if place else None:
        check_type(peephole, "int16", STOPS)
        rule = "with peepholes, it must have as many outputs as cells"
        insist("inputs", len(set(recurrent.shape)) == 1, rule, MISCOMPUTES)
        operands.append(peephole)
        factor = np.float32(ratio(2.0**cell_exponent * float(one_scale(peephole)), float(scale)))
        found = replace(found, peephole=double(float(factor)))
    if norm:
        check_type(norm, "int16", STOPS)
        operands.append(norm)
        multiplier, exponent = split(float(one_scale(norm)))
        fit("exponent", exponent + 12, (-31, 30), "its norm's scale must give a shift within an int32", MISCOMPUTES)
        least = int(np.float32(10000) * one_scale(norm))
        fit("variance", least, signed(32), "10000 times its norm's scale must fit an int32", MISCOMPUTES)
        found = replace(found, norm=Double((multiplier,), (exponent + 12,)), least_variance=max(least, 1))
    return found


def _projection(call: Call, operands: list[Operand | NDArray[Any]]) -> Double | None:
    """It adds the projection's operands."""
    weights, bias, h = call.optional(_PROJECTION), call.optional(_PROJECTION_BIAS), call[_HIDDEN]
    if not weights:
        return None
    check_type(weights, "int8", MISCOMPUTES)
    if bias:
        check_type(bias, "int32", STOPS)
    operands += [weights, bias or np.zeros(1, np.int32)]
    steps = np.float32(call.option("ProjClip")) / one_scale(call.output) if call.option("ProjClip") else 0
    clip = int(min(steps, 127))
    factor = one_scale(weights) * one_scale(call.intermediates[4]) / one_scale(h)
    return double(float(factor), h, (-clip, clip) if clip else None)
