"""TFLite Micro, with its portable kernels."""

import numpy as np

from prover.replay.drivers import Arrays, Model, Shapes, expect_installed
from prover.replay.drivers.tflite_file import Outline

MODULE = "tflite_micro.python.tflite_micro.runtime"
_ARENA_BYTES = 1 << 30  # no verdict is about memory, and pages that are not touched cost nothing


def launcher(runtime: str) -> list[str]:
    expect_installed(MODULE)
    return []


class _Session:
    def __init__(self, model: Model) -> None:
        from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

        self._file = Outline(model.data)
        self._inner = self._file.numbers(model.inner)
        config = InterpreterConfig.kPreserveAllTensors if self._inner else InterpreterConfig.kAllocationRecording
        self._interpreter = Interpreter.from_bytes(model.data, arena_size=_ARENA_BYTES, intrepreter_config=config)

    def set_inputs(self, inputs: Arrays) -> None:
        for place, index in enumerate(self._file.inputs):
            self._interpreter.set_input(inputs[self._file.names[index]], place)

    def invoke(self) -> None:
        self._interpreter.invoke()

    def tensors(self) -> Arrays:
        found = {index: self._interpreter.get_output(place) for place, index in enumerate(self._file.outputs)}
        found |= {index: self._interpreter.GetTensor(index, 0)["tensor_data"] for index in self._inner}
        return {self._file.names[index]: np.array(values) for index, values in found.items()}


def load(model: Model, shapes: Shapes) -> _Session:
    """It goes by the shapes that the file stores."""
    return _Session(model)
