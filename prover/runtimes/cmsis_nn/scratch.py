"""Some int8 dense layers assert that their scratch buffer's number is at least 4.

The buffers are numbered through the whole model, in the order in which its kernels ask for them. Plain C asks for the
fewest, so it is the build that is counted.
"""

from dataclasses import replace

from prover.formats.reading.call import unknown_unless
from prover.formats.tflite import File, FileOperator, FileTensor
from prover.runtimes.tflite.kernels.linear import WeightedLayer
from prover.words import names
from prover_encodings.algebra import Interval
from prover_encodings.operators.faults import Check, Miscomputation

_OPTION = "ScratchBuffersBefore"
_ENOUGH = 4
_UNCOUNTED = (0, _ENOUGH)

_ALWAYS = dict.fromkeys(("MIRROR_PAD", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN"), 2) | {"ADD_N": 1}
_BY_TYPE = {
    "MEAN": {"int8": 3, "int16": 3, "float32": 2},
    "SUM": {"int8": 3, "int16": 3, "float32": 2},
    "SVDF": {"int8": 2, "float32": 1},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {"int8": 3, "int16": 3, "float32": 4},
}
_WITH_WEIGHTS = names("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV")


def counted(file: File) -> File:
    """Each dense layer gets one more option: the fewest and the most buffers that can have been asked for by then."""
    operators, fewest, most = [], 0, 0
    for operator in file.operators:
        is_dense = operator.name == "FULLY_CONNECTED"
        options = operator.options | {_OPTION: (fewest, most)} if is_dense else operator.options
        operators.append(replace(operator, options=options))
        own = _requests(operator, file)
        fewest, most = fewest + own[0], most + own[1]
    return replace(file, operators=tuple(operators))


def of_dense(layer: WeightedLayer) -> list[Check]:
    if not _runs_as_convolution(layer.weights, layer.call.output):
        return []
    fewest, most = layer.call.options.get(_OPTION, _UNCOUNTED)
    if most < _ENOUGH:
        rule = (
            "a dense layer with one scale, a multiple of 4 taps and more than two axes asserts that four scratch "
            f"buffers come before its own, and here {most} do, so CMSIS-NN aborts unless it is built with NDEBUG"
        )
        return [Miscomputation("kernel.scratch", rule)]
    unknown_unless(
        fewest >= _ENOUGH, "CMSIS-NN asserts that four scratch buffers come before its own, and we cannot count them"
    )
    return []


def _runs_as_convolution(weights: FileTensor, y: FileTensor) -> bool:
    """Its one multiplier is then spread over a scratch buffer."""
    has_one_scale = weights.dtype == y.dtype == "int8" and len(weights.scales) == 1
    return has_one_scale and len(y.shape) > 2 and bool(weights.shape) and weights.shape[-1] % 4 == 0


def _requests(operator: FileOperator, file: File) -> Interval:
    name, operands = operator.name, [file.tensors[index] for index in operator.inputs if index >= 0]
    if not (operands and operator.outputs) or name == "CUSTOM:CIRCULAR_BUFFER":
        return 0, 0
    y = file.tensors[operator.outputs[0]]
    if name.startswith("CUSTOM:") or (name in _WITH_WEIGHTS and len(operands) < 2):
        return _UNCOUNTED
    if name in _WITH_WEIGHTS:
        count = _of_layer(operator, operands, y)
    else:
        count = _ALWAYS.get(name, 0) + _BY_TYPE.get(name, {}).get(operands[0].dtype, 0)
    return count, count


def _of_layer(operator: FileOperator, operands: list[FileTensor], y: FileTensor) -> int:
    x, weights = operands[:2]
    if y.dtype not in ("int8", "int16"):
        return 0
    if operator.name == "FULLY_CONNECTED":
        return int(_runs_as_convolution(weights, y))
    if operator.name == "TRANSPOSE_CONV":
        return 2 if y.dtype == "int8" or operands[-1].dtype == "int16" else 1
    is_dilated = operator.options["DilationHFactor"] != 1 or operator.options["DilationWFactor"] != 1
    if operator.name == "DEPTHWISE_CONV_2D":
        return int(weights.dtype == "int4" and x.shape[3:] == y.shape[3:] and x.shape[:1] == (1,) and not is_dilated)
    return int(y.dtype == "int16" or weights.shape[1:] != (1, 1, *x.shape[3:]) or is_dilated)
