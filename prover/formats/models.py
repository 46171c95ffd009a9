"""Opens a model of any format, which is told by its content."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from prover.errors import InputError
from prover.formats.convertible import assume_convertible
from prover.formats.hls4ml.config import Config
from prover.graph.model import Graph

RUNTIMES = ("micro", "litert")

# Domains, an annotation's key, and operator names as protobuf stores them. Plain ONNX that holds one reads the same.
_QONNX_MARKS = b".custom_op.", b"onnx.brevitas", b"finn_datatype", b'"\5Quant', b'"\10IntQuant', b'"\14BipolarQuant'


@dataclass(frozen=True)
class ReadOptions:
    """`shapes` are by input name; the name "" stands for a model's only input. External data may be
    read from `folder`, if there is one."""

    runtime: str = "micro"
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    folder: Path | None = None
    supplied: Collection[str] | None = None
    """For a run, the names of its arrays. Weights that are writable keep their values unless they are among them."""
    ranged: frozenset[str] = frozenset()
    """The inputs that are given a range."""
    hls4ml: Config | None = None


def format_of(data: bytes) -> str:
    if data.startswith(b"WHG"):
        return "whg"
    if data[4:8] == b"TFL3":
        return "tflite"
    if data[4:8] == b"TOSA":
        return "tosa"
    # Protobuf has no signature, but writers put ONNX's first field, the IR version, first.
    if data[0] == 0x08:
        return "qonnx" if any(mark in data for mark in _QONNX_MARKS) else "onnx"
    # Without its zero bytes, so that UTF-16 text gets the reader's advice.
    if re.search(rb"\b(regions|blocks)[\"']?\s*:", data[: 1 << 16].replace(b"\0", b"")):
        return "tosa"
    raise InputError(f"it is not a WHG, TFLite, ONNX or TOSA model: it starts with {data[:8]!r}")


def parse_model(data: bytes, options: ReadOptions) -> Graph:
    """Each format is a module with a function `read`, imported only now."""
    name = format_of(data)
    graph: Graph = import_module(f"prover.formats.{name}").read(data, options)
    return graph if name == "whg" else assume_convertible(graph)
