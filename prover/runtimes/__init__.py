"""The runtimes. Each is one set of kernels on one kind of CPU, and turns what a reader found into a graph.

A runtime is a module or a folder here with its name, which has a `RUNTIME`. It is written as another runtime plus what
differs. The folder with a format's name holds what all of that format's runtimes share.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # the command line lists the names, and starts without numpy
    from prover.formats.models import ReadOptions
    from prover.graph.model import Graph

USUAL = {
    "tflite": ("micro", "litert", "cmsis-nn", "litert-default", "litert-arm"),
    "onnx": ("onnxruntime", "x86-avx2", "arm-neon"),
}
"""By format, those that the plain command covers, in order. Other formats fix their own arithmetic."""

_BY_NAME_ONLY = {"tflite": ("esp-nn",)}

FORMATS = {name: format for table in (USUAL, _BY_NAME_ONLY) for format, names in table.items() for name in names}
"""For each runtime, the format that it runs."""


class Runtime(Protocol):
    def graph(self, model: Any, options: "ReadOptions") -> "Graph":
        """`model` is what its format's reader gives."""


def called(name: str) -> Runtime:
    return import_module(f"{__name__}.{name.replace('-', '_')}").RUNTIME
