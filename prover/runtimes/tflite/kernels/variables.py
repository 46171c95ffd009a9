"""The kernels that read and assign a resource variable, once that has become a state."""

import math

from prover.formats.reading.call import unknown_unless
from prover.formats.tflite import FileTensor
from prover.runtimes.tflite.call import Call, Kernel, Translation
from prover.runtimes.tflite.kernels.movement import reshaped
from prover_encodings.shapes import describe


def _typed(x: FileTensor) -> str:
    return f"{x.dtype} {describe(x.shape)}"


def copy(call: Call) -> Translation:
    """Both copy bytes, whatever the scales."""
    unknown_unless("Resolved" in call.options, "its variable is not known")
    return _assigned(call) if call.name == "ASSIGN_VARIABLE" else _read(call)


def _assigned(call: Call) -> Translation:
    x, y = call[0], call.output
    unknown_unless(_typed(x) == _typed(y), f"a variable of {_typed(y)} is assigned {_typed(x)}")
    return reshaped(x, y.shape)


def _read(call: Call) -> Translation:
    """A runtime that resizes gives a result with no axes the variable's shape."""
    x, y = call[0], call.output
    shape = y.shape if y.shape or not call.runtime.resizes else x.shape
    unknown_unless((x.dtype, math.prod(x.shape)) == (y.dtype, math.prod(shape)), f"it reads {_typed(x)} as {_typed(y)}")
    return reshaped(x, shape)


KERNELS: dict[str, Kernel] = {
    "ASSIGN_VARIABLE": copy,
    "READ_VARIABLE": copy,
}
