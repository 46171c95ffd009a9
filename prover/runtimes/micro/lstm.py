"""TFLite Micro's integer LSTM."""

import math

import numpy as np
from msgspec.structs import replace

from prover.runtimes.faults import MISCOMPUTES, STOPS, off_by, refuted_outside, refuted_unless
from prover.runtimes.multipliers import away, split_all
from prover.runtimes.tflite.call import Call, Operand, Translation
from prover.runtimes.tflite.kernels.lstm import (
    BIAS,
    CELL,
    CURVE_SCALE,
    GATE_SCALE,
    HIDDEN,
    RECURRENT,
    WEIGHTS,
    checked,
    clip_in_steps,
    common_fields,
    gate_operands,
    unknown_unless_integers,
)
from prover.runtimes.tflite.kernels.meaning import unit_of, written_in
from prover.runtimes.tflite.kernels.recurrent import one_scale, unset_zero_point
from prover.runtimes.tflite.kernels.scaling import double, ratio, short
from prover_encodings.algebra import signed
from prover_encodings.operators.lstm import Gate, MicroLstm
from prover_encodings.operators.requantisers import Double, Reduced

_STEEPEST = 0.45
"""The greatest `x * tanh'(x)`: how far a tanh moves, for each part by which its operand is off."""


def check_parts(call: Call) -> None:
    """On floats too."""
    refuted_unless("inputs", len(call.inputs) == 24, "it must have 24 inputs", STOPS)
    plain = {0, HIDDEN, CELL, *(first + gate for first in (WEIGHTS, RECURRENT, BIAS) for gate in range(4))}
    rule = "it must have all four gates, and no peephole, projection or layer normalisation"
    refuted_unless("inputs", {place for place, x in enumerate(call.inputs) if x} == plain, rule, STOPS)
    is_matrix = call[HIDDEN].shape[1:2] == call[RECURRENT].shape[:1]
    refuted_unless("state", is_matrix, "its hidden state must be (batch, cells)", STOPS)


def lstm(call: Call) -> Translation:
    unknown_unless_integers(call[0])
    call = checked(call, STOPS)
    h, cell_scale = call[HIDDEN], float(one_scale(call[CELL]))

    def scaling(x: Operand, weights: Operand) -> Double | Reduced:
        rule = f"the zero point of its weights {weights.name!r} must be 0"
        refuted_outside("zero_point", call.quantisation(weights)[1], (0, 0), rule, MISCOMPUTES)
        factor = float(one_scale(x)) * float(one_scale(weights)) / GATE_SCALE
        return double(factor) if x.dtype == "int8" else replace(short(call, [factor], signed(16)), zero_point=0)

    operands = [gate_operands(call, gate) for gate in range(4)]
    i, f, g, o = (Gate(scaling(call[0], weights), scaling(h, recurrent)) for weights, _, recurrent in operands)
    refuted_unless("scale", cell_scale > 0, "its cell's scale must be positive", MISCOMPUTES)
    exponent = int(away(np.float32(math.log(cell_scale)) * (1 / np.float32(math.log(2)))))
    refuted_outside("exponent", exponent, (-43, 17), "its cell's scale must give a shift within an int32", MISCOMPUTES)
    clip = call.option("CellClip")
    operator = MicroLstm(
        gates=(i, f, g, o),
        added=Double(*split_all([CURVE_SCALE**2 / cell_scale]), clamp=signed(16)),
        hidden=double(ratio(CURVE_SCALE**2, h.scale), h),
        cell_exponent=exponent,
        cell_clip=clip_in_steps(clip / cell_scale) if clip > 0 else None,
        **common_fields(call),
    )
    steps = ratio(_STEEPEST * (2.0**exponent / cell_scale - 1), h.scale)
    cause = f"the kernel takes its cell's scale, {cell_scale:.6g}, for 2^{exponent} in the last tanh"
    found = Translation(operator, [call[0], *(operand for some in operands for operand in some), h, call[CELL]])
    found = found.doubting(*unset_zero_point(h))
    return found.checking(*off_by(steps, "scale", cause), *written_in(unit_of(h), call.output))
