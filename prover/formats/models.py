"""A model's bytes, and its format, which is told by its content."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from prover.errors import InputError
from prover.formats.files import explained, read_bytes
from prover.formats.hls4ml.config import Config
from prover.formats.protobuf import without_weights
from prover.formats.signatures import expect_known_format, is_from_torch, starts_a_model

if TYPE_CHECKING:
    from prover.plugins.loading import Plugged

C_SUFFIXES = (
    ".c", ".cc", ".cpp", ".cxx", ".c++", ".cppm", ".cu", ".m", ".mm", ".ino", ".pde",
    ".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".ixx", ".tcc", ".tpp",
)  # fmt: skip

# Domains, an annotation's key, and operator names as protobuf stores them. Plain ONNX that holds one reads the same.
_QONNX_MARKS = b".custom_op.", b"onnx.brevitas", b"finn_datatype", b'"\5Quant', b'"\10IntQuant', b'"\14BipolarQuant'


@dataclass(frozen=True)
class ReadOptions:
    """`shapes` are by input name; the name "" stands for a model's only input. External data may be
    read from `folder`, if there is one."""

    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    folder: Path | None = None
    supplied: Collection[str] | None = None
    """For a run, the names of its arrays. Weights that are writable keep their values unless they are among them."""
    ranged: frozenset[str] = frozenset()
    """The inputs that are given a range."""
    hls4ml: Config | None = None
    fed: frozenset[str] = frozenset()
    """The inputs that the model itself feeds, and that may hold anything: a NaN, or a count that is no index."""

    operators: Mapping[str, "Plugged"] = field(default_factory=dict)
    """Those that the user's plug-ins describe, by name."""


def is_tosa_text(data: bytes) -> bool:
    # Without its zero bytes, so that UTF-16 text gets the reader's advice.
    return bool(re.search(rb"\b(regions|blocks)[\"']?\s*:", data[: 1 << 16].replace(b"\0", b"")))


def file_and_array(path: Path) -> tuple[Path, str]:
    """`FILE:ARRAY` names one of several models in C source."""
    file, _, array = path.name.rpartition(":")
    if file and not os.path.lexists(path) and os.path.isfile(path.parent / file):
        return path.parent / file, array
    return path, ""


def read_model(path: Path) -> bytes:
    """A model's own bytes, from a file of them or from a C array."""
    path, name = file_and_array(path)
    if os.path.isfile(path):
        with explained("be read"):
            expect_known_format(path)
    data = read_bytes(path)
    if (starts_a_model(data) or is_from_torch(data)) and not name:
        return data
    from prover.formats.embedded import embedded_model, included_models

    if array := embedded_model(data, name):
        return array.read()
    for included in included_models(data):
        raise InputError(f"it takes in a model from {included!r}, which is not followed; give that file")
    if path.suffix.lower() in C_SUFFIXES:
        raise InputError("it defines no array of bytes that is a WHG, TFLite, ONNX or TOSA model")
    return data


def format_of(data: bytes) -> str:
    if data.startswith(b"WHG"):
        return "whg"
    if data[4:8] == b"TFL3":
        return "tflite"
    if data[4:8] == b"TOSA":
        return "tosa"
    if re.fullmatch(rb"ET\d\d", data[4:8]):
        return "pte"
    if is_from_torch(data):
        return "pt2"
    # Protobuf has no signature, but writers put ONNX's first field, the IR version, first.
    if data[0] == 0x08:
        words = without_weights(data)
        return "qonnx" if any(mark in words for mark in _QONNX_MARKS) else "onnx"
    if is_tosa_text(data):
        return "tosa"
    raise InputError(f"it is not a WHG, TFLite, ONNX, TOSA or PyTorch model: it starts with {data[:8]!r}")
