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
from prover.formats.files import expect_content, keep_inputs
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

_GRAPH, _INITIALISER, _RAW_DATA = 7, 5, 9  # field numbers in a model, a graph and a tensor
_WORTH_A_VIEW = _LONGEST_PATH = 4096
_LOCATION = re.compile(rb"\n\x08location\x12")  # an entry of `external_data`, up to its value's length


def parse(data: bytes) -> tuple[onnx.ModelProto, list[Initialiser]]:
    """The model without its initialisers; and those, the large ones with their raw data beside them.

    Protobuf copies whatever it parses, so the weights are cut out first.
    """
    try:
        rest, graphs = _cut(memoryview(data), _GRAPH)
        if not graphs:
            raise InputError("the ONNX file has no graph; it may be cut short")
        model, initialisers = onnx.ModelProto.FromString(rest), []
        for graph in graphs:
            rest, tensors = _cut(graph, _INITIALISER)
            model.graph.MergeFromString(rest)
            for tensor in tensors:
                rest, raw = _cut(tensor, _RAW_DATA) if len(tensor) > _WORTH_A_VIEW else (bytes(tensor), [])
                initialisers.append((TensorProto.FromString(rest), raw[-1] if raw else None))
    except (DecodeError, IndexError, UnicodeDecodeError):
        raise InputError("the ONNX file is cut short or corrupt") from None
    return model, initialisers


def keep_data_files(data: bytes, folder: Path) -> None:
    """Keeps outputs off all the files that the model names, whether or not it gets as far as reading them."""
    locations = set()
    for entry in _LOCATION.finditer(data):
        with suppress(IndexError, DecodeError):
            length, start = _varint(memoryview(data), entry.end())
            locations.add(os.fsdecode(data[start : start + min(length, _LONGEST_PATH)]))
    keep_inputs(folder / location for location in locations)


def _cut(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """A message without one length-delimited field, and that field's payloads."""
    kept, payloads, done = [], [], 0
    for key, start, payload, end in _fields(message):
        if key == number << 3 | 2:
            kept.append(message[done:start])
            payloads.append(message[payload:end])
            done = end
    return b"".join([*kept, message[done:]]), payloads


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's key, and where the field starts, its payload starts, and both end."""
    start = 0
    while start < len(message):
        key, payload = _varint(message, start)
        if key & 7 == 0:
            end = _varint(message, payload)[1]
        elif key & 7 == 2:
            length, payload = _varint(message, payload)
            end = payload + length
        else:
            end = payload + {1: 8, 5: 4}.get(key & 7, len(message))
        if end > len(message) or key < 8:
            raise DecodeError
        yield key, start, payload, end
        start = end


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (message[start + place] & 0x7F) << 7 * place
        if message[start + place] < 0x80:
            return value, start + place + 1
    raise DecodeError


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
