"""The kernels that every TFLite runtime starts from."""

from prover.runtimes.tflite.call import Kernel
from prover.runtimes.tflite.kernels import (
    gathering,
    integers,
    movement,
    pointwise,
    reductions,
    resizing,
    slicing,
    softmax,
    totals,
    variables,
)

_MODULES = gathering, integers, movement, pointwise, reductions, resizing, slicing, softmax, totals, variables

REFERENCE: dict[str, Kernel] = {name: kernel for module in _MODULES for name, kernel in module.KERNELS.items()}
