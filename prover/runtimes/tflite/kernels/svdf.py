"""The parts of an integer SVDF's kernel."""

from typing import Any

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, Outcome, refuted_outside, refuted_unless
from prover.runtimes.tflite.call import Call, Translation
from prover.runtimes.tflite.kernels.recurrent import check_type, one_scale, without_states
from prover.runtimes.tflite.kernels.scaling import double, fused_range
from prover_encodings.operators.memories import Svdf

FEATURES, TIMES, BIAS, STATE = 1, 2, 3, 4


def checked(call: Call, on_wrong_type: Outcome) -> Call:
    """The call without its state among the outputs."""
    unknown_unless(call[0].dtype == "int8", f"its input is {call[0].dtype}")
    refuted_outside("inputs", len(call.inputs), (5, 5), "it must have 5 inputs", STOPS)
    call = without_states(call, STATE)
    for tensor, dtype in (call[FEATURES], "int8"), (call.output, "int8"), (call.optional(BIAS), "int32"):
        if tensor:
            check_type(tensor, dtype, on_wrong_type)
    check_type(call[TIMES], call[STATE].dtype, MISCOMPUTES)
    rank, filters = call.option("Rank"), (*call[FEATURES].shape, 0)[0]
    refuted_unless("options", rank > 0 and filters % rank == 0, "its rank must divide its number of filters", STOPS)
    return call


def sum_scale(call: Call) -> np.float32:
    return one_scale(call[STATE]) * one_scale(call[TIMES])


def factors(call: Call, precision: type[np.floating[Any]]) -> dict[str, Any]:
    """The operator's two scalings, worked out in that type."""
    tensors = call[0], call[FEATURES], call[STATE], call[TIMES], call.output
    x, features, state, times, y = (precision(one_scale(tensor)) for tensor in tensors)
    return {"feature": double(float(x * features / state)), "output": double(float(state * times / y), call.output)}


def svdf(call: Call, state_zero: int, bias_first: bool) -> Translation:
    x, features, bias, state, y = call[0], call[FEATURES], call.optional(BIAS), call[STATE], call.output
    units = features.shape[0] // call.option("Rank")
    bad_input_unless(not bias or bias.shape == (units,), f"its bias does not suit {units} units")
    operator = Svdf(**factors(call, np.float64), input_zero=x.zero, state_zero=state_zero, bias_first=bias_first)
    if fused_range(call) != y.limit:  # LiteRT even demands one
        call.draft.assume(
            "runtime", "an integer SVDF is meant to leave out its fused activation, as every runtime does"
        )
    return Translation(operator, [x, features, bias or np.zeros(units, np.int32), call[TIMES], state])
