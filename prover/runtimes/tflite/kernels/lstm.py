"""The operands of UNIDIRECTIONAL_SEQUENCE_LSTM. Each runtime has a kernel of its own."""

from typing import Any

from tflite import ActivationFunctionType as Fused

from prover.errors import bad_input_unless
from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, Outcome, refuted_outside
from prover.runtimes.tflite.call import Call, Operand
from prover.runtimes.tflite.kernels.recurrent import check_type, without_states
from prover_encodings.algebra import signed
from prover_encodings.shapes import describe

# The places of the operands. Each of the first four is that of the input gate's, which the other gates' follow.
WEIGHTS, RECURRENT, BIAS, NORM = 1, 5, 12, 20
PEEPHOLES = (9, 10, None, 11)
PROJECTION, PROJECTION_BIAS, HIDDEN, CELL = 16, 17, 18, 19

GATE_SCALE = 2.0**-12
CURVE_SCALE = 2.0**-15


def checked(call: Call, on_wrong_type: Outcome) -> Call:
    """The call without its states among the outputs."""
    x = call[0]
    call = without_states(call, HIDDEN, CELL)
    unknown_unless(all(w.data is not None for w in call.given[1:] if not w.variable), "its weights are not constants")
    for tensor, dtype in (call.output, x.dtype), (call[HIDDEN], x.dtype), (call[CELL], "int16"):
        check_type(tensor, dtype, on_wrong_type)
    rule = "its fused activation must be TANH"
    refuted_outside("activation", call.option("FusedActivationFunction"), (Fused.TANH, Fused.TANH), rule, MISCOMPUTES)
    return call


def unknown_unless_integers(x: Operand) -> None:
    unknown_unless(x.dtype in ("int8", "int16") and len(x.shape) == 3, f"its input is {x.dtype} {describe(x.shape)}")


def common_fields(call: Call) -> dict[str, Any]:
    return {"input_zero": call[0].zero, "hidden_zero": call[HIDDEN].zero, "time_major": bool(call.option("TimeMajor"))}


def gate_operands(call: Call, gate: int) -> list[Operand]:
    weights, bias, recurrent = (call[first + gate] for first in (WEIGHTS, BIAS, RECURRENT))
    for matrix in weights, recurrent:
        check_type(matrix, "int8", MISCOMPUTES)
    check_type(bias, "int64" if call[0].dtype == "int16" else "int32", MISCOMPUTES)
    bad_input_unless(
        bias.shape == weights.shape[:1] == recurrent.shape[:1], "a gate's weights and its bias do not agree"
    )
    return [weights, bias, recurrent]


def clip_in_steps(steps: Any) -> int:
    return int(min(steps, signed(16)[1]))
