"""CMSIS-NN's LSTM and SVDF. They are prepared as TFLite Micro's are."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, refuted_outside
from prover.runtimes.micro import portable
from prover.runtimes.tflite.call import Call, Kernel, Translation
from prover.runtimes.tflite.kernels.lstm import HIDDEN
from prover.runtimes.tflite.kernels.recurrent import without_states
from prover.runtimes.tflite.kernels.svdf import STATE, factors
from prover_encodings.algebra import signed
from prover_encodings.operators.faults import Miscomputation
from prover_encodings.operators.lstm import CmsisLstm, Gate, MicroLstm
from prover_encodings.operators.requantisers import Double, Reduced


def lstm(call: Call) -> Translation:
    found = portable(call)
    base = found.operator
    assert isinstance(base, MicroLstm)
    for x in call[0], call[HIDDEN]:
        lo, hi = x.limit if x.dtype == "int8" else (0, 0)
        unknown_unless(lo <= x.zero <= hi, f"CMSIS-NN's LSTM is not modelled with the zero point of tensor {x.name!r}")
    fields: dict[str, Any] = msgspec.structs.asdict(base) | {
        "gates": tuple(gate and Gate(_halving(gate.input), _halving(gate.recurrent)) for gate in base.gates),
        "added": msgspec.structs.replace(base.added, clamp=None),
        "cell_clip": base.cell_clip or None,
    }
    rule = "CMSIS-NN's LSTM forgets its hidden state and its cell at every call, where the file means them to be kept"
    return replace(found, operator=CmsisLstm(**fields)).checking(Miscomputation("kernel.state", rule))


def _halving(scaling: Double | Reduced) -> Double | Reduced:
    return msgspec.structs.replace(scaling, halves=True) if isinstance(scaling, Reduced) else scaling


def svdf(call: Call) -> Translation:
    """It clamps the newest value to int16 whatever the state's type, and adds no zero point to it."""
    found, state = portable(call), call[STATE]
    found = found.changed(state_zero=0, **factors(without_states(call, STATE), np.float32))
    refuted_outside("options", call.option("Rank"), signed(16), "its rank must fit an int16", MISCOMPUTES)
    if state.dtype == "int16":
        return found
    found = found.changed(clamp=signed(16))
    if state.zero:
        rule = "an int8 state starts at its zero point, which CMSIS-NN's SVDF takes for a value"
        return found.checking(Miscomputation("kernel.zero_point", rule))
    return found


KERNELS: dict[str, Kernel] = {"SVDF": svdf, "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm}
