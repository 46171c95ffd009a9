"""LiteRT's integer LSTM."""

import dataclasses
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from tflite import LSTMKernelType

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless, unsupported_unless
from prover.runtimes.multipliers import split
from prover.runtimes.tflite.call import Call, Operand, Translation
from prover.runtimes.tflite.kernels.lstm import (
    BIAS,
    CELL,
    CURVE_SCALE,
    GATE_SCALE,
    HIDDEN,
    NORM,
    PEEPHOLES,
    PROJECTION,
    PROJECTION_BIAS,
    RECURRENT,
    WEIGHTS,
    checked,
    clip_in_steps,
    common_fields,
    gate_operands,
    unknown_unless_integers,
)
from prover.runtimes.tflite.kernels.meaning import unit_of, written_in
from prover.runtimes.tflite.kernels.recurrent import check_type, one_scale
from prover.runtimes.tflite.kernels.scaling import double, power_of_two, ratio
from prover_encodings.algebra import signed
from prover_encodings.operators.lstm import Gate, LiteRtLstm
from prover_encodings.operators.requantisers import Double


def one_step(call: Call) -> Translation:
    """LSTM is the kernel of UNIDIRECTIONAL_SEQUENCE_LSTM, for a sequence of one."""
    unknown_unless(call.option("KernelType") == LSTMKernelType.FULL, "it is the basic kernel")
    unknown_unless(call[0].dtype == "int8" and len(call[0].shape) == 2, "its input is no int8 matrix")
    unknown_unless(len(call.intermediates) != 12, "its gates have 8 bits")
    return _integer_lstm(dataclasses.replace(call, options=call.options | {"TimeMajor": True}))


def lstm(call: Call) -> Translation:
    unknown_unless_integers(call[0])
    return _integer_lstm(call)


def _integer_lstm(call: Call) -> Translation:
    refuted_unless("inputs", len(call.inputs) in (20, 24), "it must have 24 inputs", STOPS)
    unsupported_unless(call[0].dtype == "int8", f"{call.name} on int16")
    call = checked(call, MISCOMPUTES)
    refuted_outside("intermediates", len(call.intermediates), (5, 5), "it must have five intermediate tensors", STOPS)
    refuted_unless(
        "options", min(call.option("CellClip"), call.option("ProjClip")) >= 0, "no clip may be negative", STOPS
    )
    refuted_unless("scale", len(call.output.scales), "its output must have a scale", MISCOMPUTES)
    _check_parts(call)
    cell_scale = one_scale(call[CELL])
    exponent = power_of_two(float(cell_scale))
    refuted_unless("scale", exponent is not None, "its cell's scale must be a power of two", MISCOMPUTES)
    assert exponent is not None
    refuted_outside("exponent", exponent, (-15, -9), "its cell's scale must lie between 2^-15 and 2^-9", MISCOMPUTES)
    operands: list[Operand | NDArray[Any]] = []
    first = _gate(call, 0, exponent, operands) if call.optional(WEIGHTS) else None
    f, g, o = (_gate(call, gate, exponent, operands) for gate in (1, 2, 3))
    inner = call.intermediates[4]
    hidden = double(float(np.float32(ratio(CURVE_SCALE**2, float(one_scale(inner))))))
    projection = _projection(call, operands)
    operator = LiteRtLstm(
        gates=(first, f, g, o),
        hidden=replace(hidden, zero_point=-inner.zero if projection else inner.zero, clamp=signed(8)),
        projection=projection,
        cell_exponent=exponent,
        cell_clip=clip_in_steps(np.float32(call.option("CellClip")) / cell_scale) or None,
        **common_fields(call),
    )
    unit = unit_of(call[HIDDEN] if projection else inner)
    found = Translation(operator, [call[0], *operands, call[HIDDEN], call[CELL]])
    return found.checking(*written_in(unit, call.output))


def _check_parts(call: Call) -> None:
    def has(*places: int | None) -> set[bool]:
        return {call.optional(place) is not None for place in places if place}

    first = int(not call.optional(WEIGHTS))
    alike = [has(WEIGHTS, RECURRENT, BIAS), has(*PEEPHOLES[first:])]
    refuted_unless(
        "inputs", all(len(found) == 1 for found in alike), "a gate or its peepholes must be whole or absent", STOPS
    )
    if call.optional(NORM + 1):
        whole = has(*range(NORM + first, NORM + 4)) == {True} and has(NORM) == {not first}
        refuted_unless("inputs", whole, "each of its gates must have a layer normalisation, or none", STOPS)
    else:
        unknown_unless(has(*range(NORM, NORM + 4)) == {False}, "only some gates have a layer normalisation")
    has_weights = call.optional(PROJECTION) or not call.optional(PROJECTION_BIAS)
    refuted_unless("inputs", has_weights, "its projection's bias needs weights", STOPS)


def _gate(call: Call, gate: int, cell_exponent: int, operands: list[Operand | NDArray[Any]]) -> Gate:
    """It adds the gate's operands. Factors are worked out in float32."""
    weights, bias, recurrent = gate_operands(call, gate)
    operands += [weights, bias, recurrent]
    place, norm = PEEPHOLES[gate], call.optional(NORM + gate)
    scale = one_scale(call.intermediates[gate]) if norm else np.float32(GATE_SCALE)
    pairs = (weights, call[0]), (recurrent, call[HIDDEN])
    from_input, from_hidden = (double(float(one_scale(w) * one_scale(x) / scale)) for w, x in pairs)
    found = Gate(from_input, from_hidden)
    if peephole := call.optional(place) if place else None:
        check_type(peephole, "int16", STOPS)
        rule = "with peepholes, it must have as many outputs as cells"
        refuted_unless("inputs", len(set(recurrent.shape)) == 1, rule, MISCOMPUTES)
        operands.append(peephole)
        factor = np.float32(ratio(2.0**cell_exponent * float(one_scale(peephole)), float(scale)))
        found = replace(found, peephole=double(float(factor)))
    if norm:
        check_type(norm, "int16", STOPS)
        operands.append(norm)
        multiplier, exponent = split(float(one_scale(norm)))
        refuted_outside(
            "exponent", exponent + 12, (-31, 30), "its norm's scale must give a shift within an int32", MISCOMPUTES
        )
        least = int(np.float32(10000) * one_scale(norm))
        refuted_outside("variance", least, signed(32), "10000 times its norm's scale must fit an int32", MISCOMPUTES)
        found = replace(found, norm=Double((multiplier,), (exponent + 12,)), least_variance=max(least, 1))
    return found


def _projection(call: Call, operands: list[Operand | NDArray[Any]]) -> Double | None:
    """It adds the projection's operands."""
    weights, bias, h = call.optional(PROJECTION), call.optional(PROJECTION_BIAS), call[HIDDEN]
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
