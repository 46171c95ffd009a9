"""SVDF and CIRCULAR_BUFFER, which keep their last few inputs."""

import numpy as np
from tflite import ActivationFunctionType as Fused

from prover.formats.reading.call import need
from prover.formats.tflite.call import Call, Translation, translates, valid
from prover.formats.tflite.faults import MISCOMPUTES, STOPS, fit, insist
from prover.formats.tflite.recurrent import check_type, one_scale, without_states
from prover.formats.tflite.scaling import double
from prover.formats.tflite.variable_tensors import BUFFER
from prover_encodings.operators.memories import CircularBuffer, Svdf


@translates(SVDF="SVDFOptions")
def svdf(call: Call) -> Translation:
    """Factors are worked out in float32."""
    need(call[0].dtype == "int8", f"its input is {call[0].dtype}")
    fit("inputs", len(call.inputs), (5, 5), "it must have 5 inputs", STOPS)
    call = without_states(call, 4)
    x, features, times, bias, state, y = call[0], call[1], call[2], call.optional(3), call[4], call.output
    for tensor, dtype in (features, "int8"), (y, "int8"), (bias, "int32"):
        if tensor:
            check_type(tensor, dtype, STOPS if call.micro else MISCOMPUTES)
    for tensor in times, state:
        check_type(tensor, state.dtype if call.micro else "int16", MISCOMPUTES)
    rank, filters = call.option("Rank"), (*features.shape, 0)[0]
    insist("options", rank > 0 and filters % rank == 0, "its rank must divide its number of filters", STOPS)
    valid(not bias or bias.shape == (filters // rank,), f"its bias does not suit {filters // rank} units")
    sum_scale = one_scale(state) * one_scale(times)
    _check_svdf(call, float(sum_scale))
    operator = Svdf(
        feature=double(float(one_scale(x) * one_scale(features) / one_scale(state))),
        output=double(float(sum_scale / one_scale(y)), y),
        input_zero=x.zero,
        state_zero=state.zero if call.micro else 0,
        bias_first=call.micro,
    )
    return Translation(operator, [x, features, bias or np.zeros(filters // rank, np.int32), times, state])


def _check_svdf(call: Call, sum_scale: float) -> None:
    fused, y = call.option("FusedActivationFunction"), call.output
    if call.micro:
        insist("bias", call.optional(3), "it must have a bias", STOPS)
        found = float(call.quantisation(call[3])[0])
        rule = f"its bias's scale, {found:.6g}, must be that of its sums, {sum_scale:.6g}, to within 0.00001"
        insist("scale", abs(found - sum_scale) < 1e-5, rule, STOPS)
    else:
        fit("activation", fused, (Fused.RELU, Fused.RELU), "its fused activation must be RELU", STOPS)
    if fused != Fused.NONE and (fused != Fused.RELU or y.zero > y.limit[0]):
        call.draft.warn(f"{call.place} does not apply its fused activation", ("activation", call.name))


@translates(BUFFER)
def circular_buffer(call: Call) -> Translation:
    x, y = call[0], call.outputs[0]
    insist("type", call.micro, "it must be an operator for which there is a kernel", STOPS)
    for tensor in x, y:
        check_type(tensor, "int8", STOPS)
    need(len(y.shape) == 4, "it does not have four axes")
    need(y.shape[0] == 1, "it has a batch, of which its kernel keeps only the first row")
    need("Period" in call.options and call.option("Period"), "it is not known which calls it lets go on")
    if not y.variable:
        call.draft.warn(f"the output of {call.place} is no variable tensor, so nothing sets it or keeps others off it")
    return Translation(CircularBuffer(call.option("Period")), call.given)
