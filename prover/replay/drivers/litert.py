"""LiteRT: its reference kernels, or an interpreter with no options.

Its option to preserve all tensors turns XNNPACK off, so inner tensors are made outputs instead.
"""

from prover.replay.drivers import Arrays, Model, NotInstalled, Shapes, cpu, expect_installed
from prover.replay.drivers.tflite_file import Outline

MODULE = "ai_edge_litert.interpreter"
_ARCHITECTURES = {"litert-default": "x86-64", "litert-arm": "AArch64"}


def launcher(runtime: str) -> list[str]:
    if runtime in _ARCHITECTURES and _ARCHITECTURES[runtime] != cpu.architecture():
        raise NotInstalled(f"it needs an {_ARCHITECTURES[runtime]} CPU")
    expect_installed(MODULE)
    return []


class _Session:
    def __init__(self, model: Model, shapes: Shapes) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self._file = file = Outline(model.data)
        inner = file.numbers(model.inner)
        self._shown = [*file.outputs, *inner]
        kernels = OpResolverType.BUILTIN_REF if model.runtime == "litert" else OpResolverType.AUTO
        self._interpreter = Interpreter(model_content=file.with_outputs(inner), experimental_op_resolver_type=kernels)
        for details in self._interpreter.get_input_details():
            if (shape := shapes[file.names[details["index"]]]) != tuple(details["shape"]):
                self._interpreter.resize_tensor_input(details["index"], shape)
        self._interpreter.allocate_tensors()

    def set_inputs(self, inputs: Arrays) -> None:
        for index in self._file.inputs:
            self._interpreter.set_tensor(index, inputs[self._file.names[index]])

    def invoke(self) -> None:
        self._interpreter.invoke()

    def tensors(self) -> Arrays:
        return {self._file.names[index]: self._interpreter.get_tensor(index) for index in self._shown}


load = _Session
