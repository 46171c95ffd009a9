"""What a TFLite runtime is made of."""

from collections.abc import Collection, Mapping
from typing import ClassVar

import numpy as np

from prover.formats.models import ReadOptions
from prover.formats.tflite import File, FileTensor
from prover.graph.model import Graph
from prover.runtimes.tflite.call import Call, Kernel, Operand
from prover.runtimes.tflite.kernels import floats
from prover.runtimes.tflite.signatures import with_signatures
from prover.runtimes.tflite.variable_tensors import with_tensor_states
from prover.runtimes.tflite.variables import with_resource_states
from prover.runtimes.tflite.whole_file import translated


class Runtime:
    """For each operator it gives one of four answers.

    Its kernel returns a `Translation` into exact operators, whose registers are the kernel's limits. Or it raises
    `BrokenLimit`, for a fault on these constants; `Missing`, for no kernel; or `NotModelled`, where we do not know
    what it does.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    """What a message calls it."""

    kernels: ClassVar[Mapping[str, Kernel]]
    """By operator, for all but arithmetic on floats."""

    builtins: ClassVar[Collection[str]]
    """The builtin operators that it has, on any type, whether or not we model them."""

    resizes: ClassVar[bool]
    """Whether it works out the shapes of results itself. If not, it goes by those that the file stores."""

    def graph(self, model: File, options: ReadOptions) -> Graph:
        file = with_tensor_states(with_resource_states(model, self, options), self.kernels)
        return translated(with_signatures(self.rewritten(file)), self, options)

    def rewritten(self, file: File) -> File:
        """Its own rewrites and fusions, once the file's variables have become states."""
        return file

    def check_codes(self, file: File) -> None:
        """The operators and types that it looks up when it opens a file, in parts that never run too."""

    def check_file(self, file: File) -> None:
        """What else it asks of a file as a whole, as that is stored."""

    def check_operator(self, call: Call) -> None:
        """What it asks of any operator before it comes to the kernel, whether or not we model that."""

    def check_subgraphs(self, call: Call, subgraphs: list[File]) -> None:
        """What it asks of those that an IF or a WHILE runs."""

    def check_shape(self, call: Call, stored: Operand, shape: tuple[int, ...]) -> None:
        """For a result whose true shape is not the one that the file stores."""

    def kernel(self, call: Call) -> Kernel | None:
        """None if it is not modelled."""
        return floats.KERNELS[call.name] if floats.is_float(call) else self.kernels.get(call.name)

    def quantisation(self, x: FileTensor) -> tuple[np.float32, int]:
        """The one scale and zero point that its kernels see of a tensor, which may have several or none."""
        raise NotImplementedError
