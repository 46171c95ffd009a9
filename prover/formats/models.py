"""Opens a model of any format, which is told by its content."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from prover.errors import InputError
from prover.formats.convertible import assume_convertible
from prover.formats.files import read_bytes
from prover.formats.hls4ml.config import Config
from prover.formats.protobuf import without_weights
from prover.graph.model import Graph

if TYPE_CHECKING:
    from prover.formats.c_array import CArray

RUNTIMES = ("micro", "litert")
C_SUFFIXES = ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino"
HEAD_BYTES = 8
_SHORTEST_ARRAY = 100  # characters; a shorter one is only a signature that some code compares with

# For ONNX, a small IR version and then the key of one of a model's other fields.
_SIGNATURE = re.compile(rb"WHG1|.{4}TFL3|.{4}TOSA|\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", re.DOTALL)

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
    fed: frozenset[str] = frozenset()
    """The inputs that the model itself feeds, and that may hold anything: a NaN, or a count that is no index."""


def starts_a_model(head: bytes) -> bool:
    """For picking models out from among other things. `format_of` is readier to take a file that was named."""
    return bool(_SIGNATURE.match(head))


def is_tosa_text(data: bytes) -> bool:
    # Without its zero bytes, so that UTF-16 text gets the reader's advice.
    return bool(re.search(rb"\b(regions|blocks)[\"']?\s*:", data[: 1 << 16].replace(b"\0", b"")))


def embedded_models(source: bytes) -> "list[CArray]":
    from prover.formats.c_array import arrays_in

    arrays = (array for array in arrays_in(source) if array.span[1] - array.span[0] >= _SHORTEST_ARRAY)
    return [array for array in arrays if starts_a_model(array.head(HEAD_BYTES))]


def embedded_model(data: bytes) -> "CArray | None":
    """The array that holds the model, if the file is C source with one."""
    if starts_a_model(data) or data[:64].lstrip().startswith((b"{", b"\x08")):
        return None
    found = embedded_models(data)
    if len(found) > 1:
        names = ", ".join(repr(array.name) for array in found)
        raise InputError(f"it holds {len(found)} models, in the arrays {names}; give each a file of its own")
    return next(iter(found), None)


def read_model(path: Path) -> bytes:
    """A model's own bytes, from a file of them or from a C array."""
    data = read_bytes(path)
    if array := embedded_model(data):
        return array.read()
    if path.suffix.lower() in C_SUFFIXES and not starts_a_model(data):
        raise InputError("it defines no array of bytes that is a WHG, TFLite, ONNX or TOSA model")
    return data


def format_of(data: bytes) -> str:
    if data.startswith(b"WHG"):
        return "whg"
    if data[4:8] == b"TFL3":
        return "tflite"
    if data[4:8] == b"TOSA":
        return "tosa"
    # Protobuf has no signature, but writers put ONNX's first field, the IR version, first.
    if data[0] == 0x08:
        words = without_weights(data)
        return "qonnx" if any(mark in words for mark in _QONNX_MARKS) else "onnx"
    if is_tosa_text(data):
        return "tosa"
    raise InputError(f"it is not a WHG, TFLite, ONNX or TOSA model: it starts with {data[:8]!r}")


def parse_model(data: bytes, options: ReadOptions) -> Graph:
    """Each format is a module with a function `read`, imported only now."""
    name = format_of(data)
    graph: Graph = import_module(f"prover.formats.{name}").read(data, options)
    return graph if name == "whg" else assume_convertible(graph)
