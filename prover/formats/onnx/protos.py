"""An ONNX file's messages and arrays. Weights stay views of the file's bytes."""

import math
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import TensorProto

from prover import limits
from prover.errors import InputError
from prover.formats import protobuf
from prover.formats.files import expect_content
from prover.guard import keep_inputs
from prover_encodings.shapes import Shape, describe

Array = NDArray[Any]
Initialiser = tuple[TensorProto, memoryview | None]

# For each type that numpy has: its name, and the field that holds values which are not raw.
_TYPES: dict[int, tuple[str, str]] = {
    TensorProto.FLOAT: ("float32", "float_data"),
    TensorProto.DOUBLE: ("float64", "double_data"),
    TensorProto.FLOAT16: ("float16", "int32_data"),
    TensorProto.BOOL: ("bool", "int32_data"),
    TensorProto.INT8: ("int8", "int32_data"),
    TensorProto.UINT8: ("uint8", "int32_data"),
    TensorProto.INT16: ("int16", "int32_data"),
    TensorProto.UINT16: ("uint16", "int32_data"),
    TensorProto.INT32: ("int32", "int32_data"),
    TensorProto.UINT32: ("uint32", "uint64_data"),
    TensorProto.INT64: ("int64", "int64_data"),
    TensorProto.UINT64: ("uint64", "uint64_data"),
}
UNKNOWN_TYPE = "undefined"
TYPE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()} | {
    code: name for code, (name, _) in _TYPES.items()
}

_LONGEST_PATH = 4096
_LOCATION = re.compile(rb"\n\x08location\x12")  # an entry of `external_data`, up to its value's length


def parse(data: bytes) -> tuple[onnx.ModelProto, list[Initialiser]]:
    """The model without its initialisers; and those, the large ones with their raw data beside them.

    Protobuf copies whatever it parses, so the weights are cut out first.
    """
    try:
        rest, graphs = protobuf.cut(memoryview(data), protobuf.GRAPH)
        if not graphs:
            raise InputError("the ONNX file has no graph; it may be cut short")
        model, initialisers = onnx.ModelProto.FromString(rest), []
        for graph in graphs:
            rest, tensors = protobuf.cut(graph, protobuf.INITIALISER)
            model.graph.MergeFromString(rest)
            initialisers += [(TensorProto.FromString(rest), raw) for rest, raw in map(protobuf.cut_raw_data, tensors)]
    except (DecodeError, protobuf.Corrupt, UnicodeDecodeError):
        raise InputError("the ONNX file is cut short or corrupt") from None
    return model, initialisers


def keep_data_files(data: bytes, folder: Path) -> None:
    """Keeps outputs off all the files that the model names, whether or not it gets as far as reading them."""
    locations, words = set(), protobuf.without_weights(data)
    for entry in _LOCATION.finditer(words):
        with suppress(protobuf.Corrupt):
            length, start = protobuf.varint(memoryview(words), entry.end())
            locations.add(os.fsdecode(words[start : start + min(length, _LONGEST_PATH)]))
    keep_inputs(folder / location for location in locations)


def text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    if isinstance(name, bytes):
        raise InputError(f"the name {name[:40]!r} is not UTF-8")
    return name


def declared_shape(kind: onnx.TypeProto) -> Shape | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    return tuple(d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims)


def checked_shape(dims: Any) -> tuple[int, ...]:
    shape = tuple(dims)
    if len(shape) > limits.MOST_AXES:
        raise InputError(f"it has more than {limits.MOST_AXES} axes")
    if min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) > limits.MOST_ELEMENTS:
        raise InputError(f"its shape {describe(shape)} is negative, or has over {limits.MOST_ELEMENTS} elements")
    return shape


def byte_size(tensor: TensorProto) -> int:
    """0 for a type that numpy lacks."""
    return math.prod(tensor.dims) * np.dtype(_TYPES[tensor.data_type][0]).itemsize if tensor.data_type in _TYPES else 0


def array(tensor: TensorProto, raw: memoryview | bytes | None, folder: Path | None) -> Array | None:
    """Four bits become a byte. None for any other type that numpy lacks."""
    shape = checked_shape(tensor.dims)
    if tensor.data_type not in TYPE_NAMES or not tensor.data_type:
        raise InputError(f"there is no data type {tensor.data_type}")
    if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4):
        return _unpacked(tensor, raw, folder).reshape(shape)
    if tensor.data_type not in _TYPES:
        return None
    name, field = _TYPES[tensor.data_type]
    dtype, count = np.dtype(name), math.prod(shape)
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = _external(
            {entry.key: text(entry.value) for entry in tensor.external_data}, count * dtype.itemsize, folder
        )
    elif raw is None and tensor.HasField("raw_data"):
        raw = tensor.raw_data
    found = len(getattr(tensor, field)) if raw is None else len(raw) / dtype.itemsize
    if found != count:
        raise InputError(f"it holds {found:.12g} values, but its shape {describe(shape)} has {count}")
    if raw is not None:
        values = np.require(np.frombuffer(raw, dtype.newbyteorder("<")), dtype, "A")
        return (values.view(np.uint8) != 0 if name == "bool" else values).reshape(shape)
    listed = np.array(getattr(tensor, field), np.uint64 if field == "uint64_data" else None)
    return (listed.astype(np.uint16).view(dtype) if name == "float16" else listed.astype(dtype)).reshape(shape)


def _unpacked(tensor: TensorProto, raw: memoryview | bytes | None, folder: Path | None) -> Array:
    """Each byte holds two elements, the first in its low half."""
    count, packed = math.prod(tensor.dims), TensorProto()
    packed.CopyFrom(tensor)
    packed.data_type, packed.dims[:] = TensorProto.UINT8, [(count + 1) // 2]
    pairs = array(packed, raw, folder)
    assert pairs is not None
    high = np.stack([pairs << 4, pairs], -1).ravel()[:count]
    return (high.view(np.int8) if tensor.data_type == TensorProto.INT4 else high) >> 4


def data_file(location: str, folder: Path | None) -> Path:
    """Of external data."""
    if folder is None:
        raise InputError(f"its data is in the file {location!r}, but the model was not read from a folder")
    with _reading_data(location):
        path = (folder / location).resolve()
        if Path(location).is_absolute() or not path.is_relative_to(folder.resolve()):
            raise InputError(f"its data file {location!r} lies outside the model's folder")
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"its data file {location!r} is not a regular file")
    keep_inputs([path])
    return path


def _external(entries: dict[str, str], size: int, folder: Path | None) -> bytes:
    path = data_file(location := entries.get("location", ""), folder)
    with _reading_data(location):
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
        with path.open("rb") as file:
            expect_content(file.read(64), f"its data file {location!r}")
            if length != size or not 0 <= offset <= os.stat(path).st_size - size:
                raise InputError(f"its data file {location!r} does not hold {size} bytes for it at offset {offset}")
            file.seek(offset)
            return file.read(size)


@contextmanager
def _reading_data(location: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"its data file {location!r} cannot be read: {reason}") from None
