"""How each real runtime is driven. A driver is a module here, and imports its runtime only in the child process."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol, cast

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]
Shapes = Mapping[str, tuple[int, ...]]

_MODULES = {
    "micro": "micro",
    "litert": "litert",
    "litert-default": "litert",
    "litert-arm": "litert",
    "onnxruntime": "onnxruntime",
    "x86-avx2": "onnxruntime",
    "arm-neon": "onnxruntime",
    "xnnpack": "executorch",
    "portable": "executorch",
    "hls4ml": "hls4ml",
}


class NotInstalled(Exception):
    """The runtime cannot run here. The message says what it would take."""


@dataclass(frozen=True)
class Model:
    """`inner` are the tensors to show, besides the outputs. `configuration` is hls4ml's, as JSON."""

    data: bytes
    runtime: str
    folder: Path | None = None
    inner: tuple[str, ...] = ()
    configuration: str = ""


class Session(Protocol):
    def set_inputs(self, inputs: Arrays) -> None: ...

    def invoke(self) -> None: ...

    def tensors(self) -> Arrays:
        """Copies of the outputs, and of those inner tensors that it can show."""


class Driver(Protocol):
    MODULE: str
    """The runtime's own."""

    def launcher(self, runtime: str) -> list[str]:
        """What goes before `python` in the child's command, such as an emulator. Raises `NotInstalled`."""

    def load(self, model: Model, shapes: Shapes) -> Session:
        """With its state as new, for inputs of those shapes."""


def driver(runtime: str) -> Driver:
    if runtime not in _MODULES:
        raise NotInstalled("it runs on a board; see --c and --recorded")
    return cast(Driver, import_module(f"{__name__}.{_MODULES[runtime]}"))


def expect_installed(module: str) -> None:
    if not find_spec(module.partition(".")[0]):
        raise NotInstalled("it is not installed: pip install 'whg-prover[runtimes]'")
