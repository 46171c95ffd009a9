"""What the kernels that keep a state have in common."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, Outcome, refuted_outside, refuted_unless
from prover.runtimes.tflite.call import Call, Operand


def without_states(call: Call, *places: int) -> Call:
    """The call as the file has it. Its states are the operands at those places."""
    unknown_unless(len(call.outputs) > len(places), "its state is not its own, or is no int8 or int16")
    bad_input_unless(len(call.outputs) == len(places) + 1, "it has more than one output")
    return replace(call, outputs=call.outputs[:1])


def unset_zero_point(state: Operand) -> Iterator[str]:
    """A doubt, for a kernel that takes its state's zero point off."""
    if state.dtype == "int16" and state.zero:
        yield f"its int16 state {state.name!r} starts at 0, and not at its zero point"


def check_type(x: Operand, dtype: str, outcome: Outcome) -> None:
    refuted_unless("type", x.dtype == dtype, f"tensor {x.name!r} must be {dtype}, not {x.dtype}", outcome)


def one_scale(x: Operand) -> np.float32:
    refuted_outside("scales", len(x.channel_scales()), (1, 1), f"tensor {x.name!r} must have one scale", MISCOMPUTES)
    return np.float32(x.scale)
