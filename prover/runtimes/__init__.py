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
    "pt2": ("xnnpack", "cmsis-nn"),
}
"""By format, those that the plain command covers, in order. Other formats fix their own arithmetic."""

_BY_NAME_ONLY = {"tflite": ("esp-nn",)}

_NAMED_BY_THE_FILE = {"pte": ("xnnpack", "cmsis-nn")}
"""A file of such a format has one graph, which says which of them it is for, if any."""

_ROWS = [row for table in (USUAL, _BY_NAME_ONLY, _NAMED_BY_THE_FILE) for row in table.items()]

FORMATS = {name: {format for format, others in _ROWS if name in others} for _, names in _ROWS for name in names}
"""For each runtime, the formats that it runs."""

_MODULES = {"tflite": "{}", "onnx": "{}", "pt2": "executorch.{}.pt2", "pte": "executorch.pte"}
"""By format, where a runtime of some name has its `RUNTIME`."""


class Runtime(Protocol):
    def graph(self, model: Any, options: "ReadOptions") -> "Graph":
        """`model` is what its format's reader gives."""


def are_needed(format: str) -> bool:
    return format in _MODULES


def called(name: str, format: str) -> Runtime:
    """With no name, the first."""
    name = name or USUAL.get(format, [""])[0]
    return import_module(f"{__name__}.{_MODULES[format].format(name.replace('-', '_'))}").RUNTIME
