"""A .tflite file's subgraphs as plain data. It says only what the file says; `prover.runtimes` gives that a meaning."""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags
from numpy.typing import NDArray

from prover import limits
from prover.errors import InputError, within
from prover.graph.model import FLOAT_TYPES
from prover.words import counted
from prover_encodings.shapes import describe
from prover_encodings.sites import INTEGER_TYPES

_MOST_OPERANDS = 1 << 12
"""Refused past it: in TFLite, subgraphs, signatures, or the inputs or outputs of one operator or subgraph."""

_LONGEST_NAME = 1 << 16
"""Refused past it: in TFLite, bytes of a name."""

_BLOCKWISE = 2
_SHAPES = ("Shape", "ShapeSignature")
_DAMAGE = (struct.error, IndexError, TypeError, ValueError, OverflowError)
"""What the flatbuffers library raises when an offset leads out of the file."""


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if isinstance(number, int)}


_TYPES, _OPERATORS, _OPTIONS = map(_names, (tflite.TensorType, tflite.BuiltinOperator, tflite.BuiltinOptions))
_OPERATORS.setdefault(209, "STABLEHLO_CASE")

COMPRESSION = "COMPRESSION_METADATA"
"""With this among its metadata, a file's buffers may hold indices into tables."""

_SHARED_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), "Pool2DOptions"),
    **dict.fromkeys(("MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN"), "ReducerOptions"),
    **dict.fromkeys(("REDUCE_PROD", "SUM"), "ReducerOptions"),
    "L2_NORMALIZATION": "L2NormOptions",
}
_TABLES_BY_OPERATOR = {table.removesuffix("Options").upper(): table for table in _OPTIONS.values() if table != "NONE"}
"""Most tables of options are named after their operator."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """Each `size` elements in turn share a scale. `scales` is None unless the file has them as constant float16s."""

    size: int
    scales: NDArray[np.float16] | None
    has_zero_points: bool


@dataclass(frozen=True, eq=False)
class FileTensor:
    """`free` are the axes that the file marks as resizable. An `obscure` tensor has a value that the file does
    not spell out: it is a state, is sparse, or is a constant of a type that is not read."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    free: tuple[int, ...]
    data: NDArray[Any] | None
    obscure: bool
    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    quantised_axis: int
    _: KW_ONLY
    variable: bool = False
    preset: bool = False
    """Whether the file gives a variable tensor data."""
    by_offset: bool = False
    """Whether its data lies behind the flatbuffer, as in large models."""
    onwards: NDArray[np.uint8] | None = None
    """The file from the start of its data on, for a kernel that reads past the end."""
    blocks: Blocks | None = None
    sparse: bool = False
    shortfall: str = ""
    """How its buffer falls short of its shape, if it does."""
    negative: tuple[int, ...] = ()
    """The axes whose stored length is -1. `shape` has 1 there."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(-1 if axis in self.negative else n for axis, n in enumerate(self.shape))


@dataclass(frozen=True)
class FileOperator:
    """An input of -1 is left out. `options` has every field of the operator's table, with 0s if that is missing."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: dict[str, Any]
    intermediates: tuple[int, ...] = ()
    custom_options: bytes = b""
    subgraphs: tuple["File", ...] = ()
    """Those that it runs, if they have been rewritten."""
    origin: tuple[int, int] | None = None
    """Its subgraph and its number there, unless it comes from a rewriting."""
    version: int = 1
    has_custom_options: bool = False
    """Even an empty list counts."""


@dataclass(frozen=True, eq=False)
class FileState:
    """A tensor that holds `initial` in the first call, and then what tensor `next` was a call before."""

    tensor: int
    initial: NDArray[Any]
    next: int
    starts_anywhere: bool = False
    earlier: tuple[int, ...] = ()
    """The values that it takes in a call before `next`, in order."""


@dataclass(frozen=True)
class File:
    """One subgraph; `subgraph` reads any other. `other_entries` are the other subgraphs that signatures run.

    The last three fields come from the rewriting of variables. The operators that are `spent` have nothing left to do.
    """

    tensors: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    other_entries: tuple[int, ...]
    subgraph_count: int
    subgraph: Callable[[int], "File"]
    codes: tuple[tuple[str, int], ...]
    """The name and version of each operator that the file lists, whether or not it is used."""
    metadata: Mapping[str, NDArray[np.uint8]]
    states: tuple[FileState, ...] = ()
    spent: frozenset[int] = frozenset()
    warnings: tuple[str, ...] = ()

    def stored_subgraphs(self) -> list["File"]:
        return [self.subgraph(number) for number in range(self.subgraph_count)]


def parse(data: bytes, folder: Path | None = None) -> File:
    """The main subgraph. The format has no external data, so its folder plays no part."""

    @cache
    def subgraph(number: int) -> File:
        return _subgraph(data, number, subgraph)

    return subgraph(0)


def _subgraph(data: bytes, number: int, subgraph: Callable[[int], File]) -> File:
    model, graph, count = _guarded("the header", _header, data, number)
    codes = _each("operator code", model, "OperatorCodes", limits.MOST_NODES, _code)
    tensors = _each("tensor", graph, "Tensors", limits.MOST_TENSORS, lambda t: _tensor(t, graph, model, data))
    operators = _each("operator", graph, "Operators", limits.MOST_NODES, lambda o: _operator(o, codes, len(tensors)))
    operators = tuple(replace(operator, origin=(number, place)) for place, operator in enumerate(operators))
    inputs, outputs = (_guarded("the subgraph", _ids, graph, field, len(tensors)) for field in ("Inputs", "Outputs"))
    entries = _each("signature", model, "SignatureDefs", _MOST_OPERANDS, lambda s: s.SubgraphIndex())
    others = () if number else tuple(sorted(set(entries) - {0}))
    metadata = {} if number else dict(_each("metadatum", model, "Metadata", _MOST_OPERANDS, lambda m: _datum(m, model)))
    for index in (i for operator in operators for i in operator.inputs if i >= 0 and tensors[i].shortfall):
        if COMPRESSION not in (subgraph(0).metadata if number else metadata):
            raise InputError(f"tensor {index}: {tensors[index].shortfall}")
    return File(tensors, operators, inputs, outputs, others, count, subgraph, codes, metadata)


def _datum(entry: Any, model: Any) -> tuple[str, NDArray[np.uint8]]:
    buffer = model.Buffers(entry.Buffer()) if entry.Buffer() < model.BuffersLength() else None
    return _text(entry.Name()), _vector(buffer, "Data", np.uint8)


def _guarded(place: str, read: Callable[..., Any], *args: Any) -> Any:
    with within(place):
        try:
            return read(*args)
        except InputError:
            raise
        except _DAMAGE:
            raise InputError("it points outside the file, which is cut short or corrupt") from None


def _each(what: str, table: Any, field: str, most: int, read: Callable[[Any], Any]) -> tuple[Any, ...]:
    count = _guarded(f"the list of {what}s", _length, table, field, most)
    return tuple(_guarded(f"{what} {i}", lambda i: read(getattr(table, field)(i)), i) for i in range(count))


def _length(table: Any, field: str, most: int) -> int:
    return _at_most(getattr(table, f"{field}Length")(), field, most)


def _at_most(length: int, field: str, most: int) -> int:
    if length > most:
        raise InputError(f"its field {field} has {length} entries, and the limit is {most}")
    return length


def _vector(table: Any, field: str, dtype: type, most: int = limits.MOST_MODEL_BYTES) -> NDArray[Any]:
    view = table and getattr(table, f"{field}AsNumpy")()  # which is 0 if the field is missing
    return view if isinstance(view, np.ndarray) and _at_most(len(view), field, most) else np.zeros(0, dtype)


def _text(raw: bytes | None) -> str:
    if raw and len(raw) > _LONGEST_NAME:
        raise InputError(f"its name is longer than {_LONGEST_NAME} bytes")
    return (raw or b"").decode(errors="replace")


def _header(data: bytes, number: int) -> tuple[Any, Any, int]:
    model = tflite.Model.GetRootAs(data, 0)
    if model.Version() != 3:
        raise InputError(f"the schema's version is {model.Version()}, not 3")
    count = _length(model, "Subgraphs", _MOST_OPERANDS)
    if not 0 <= number < count:
        raise InputError(f"there is no subgraph {number}" if count else "there is no subgraph")
    return model, model.Subgraphs(number), count


def _code(code: Any) -> tuple[str, int]:
    # The package's accessor answers with the old field for small codes, but the runtimes take the larger.
    number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(10, 0, Int32Flags))
    name = _OPERATORS.get(number, f"BUILTIN_{number}")
    if name == "CUSTOM":
        name = f"CUSTOM:{_text(code.CustomCode())!r:.80}".replace("'", "")
    return name, code.Version()


def _ids(table: Any, field: str, count: int, least: int = 0) -> tuple[int, ...]:
    ids = tuple(_vector(table, field, np.int32, _MOST_OPERANDS).tolist())
    if wrong := [i for i in ids if not least <= i < count]:
        raise InputError(f"it names tensor {wrong[0]}, but the file has {counted(count, 'tensor')}")
    return ids


@cache
def _fields(table: str) -> tuple[str, ...]:
    """The accessors that take no argument."""
    methods = {name: getattr(method, "__code__", None) for name, method in vars(getattr(tflite, table)).items()}
    return tuple(name for name, code in methods.items() if code and code.co_argcount == 1)


def _option_name(accessor: str) -> str:
    return accessor.removesuffix("AsNumpy")


def _options(operator: Any, name: str) -> dict[str, Any]:
    wanted = _SHARED_TABLES.get(name) or _TABLES_BY_OPERATOR.get(name.replace("_", ""))
    if wanted is None:
        return {}
    stored = operator.BuiltinOptions()
    if not stored or _OPTIONS.get(operator.BuiltinOptionsType()) != wanted:
        return dict.fromkeys(map(_option_name, _fields(wanted)), 0)
    table = getattr(tflite, wanted)()
    table.Init(stored.Bytes, stored.Pos)
    return {_option_name(field): getattr(table, field)() for field in _fields(wanted)}


def _operator(operator: Any, codes: tuple[tuple[str, int], ...], count: int) -> FileOperator:
    if operator.OpcodeIndex() >= len(codes):
        raise InputError(
            f"it names operator code {operator.OpcodeIndex()}, but the file has {counted(len(codes), 'code')}"
        )
    name, version = codes[operator.OpcodeIndex()]
    inputs, outputs = _ids(operator, "Inputs", count, -1), _ids(operator, "Outputs", count)
    rest = _ids(operator, "Intermediates", count, -1), _vector(operator, "CustomOptions", np.uint8).tobytes()
    options, is_custom = _options(operator, name), not operator.CustomOptionsIsNone()
    return FileOperator(name, inputs, outputs, options, *rest, version=version, has_custom_options=is_custom)


def _buffer(model: Any, index: int, data: bytes) -> tuple[NDArray[np.uint8], bool]:
    """Its bytes, and whether they are stored by offset."""
    if index and index >= model.BuffersLength():
        raise InputError(f"it names buffer {index}, but the file has {counted(model.BuffersLength(), 'buffer')}")
    buffer = model.Buffers(index) if index else None
    if buffer and buffer.Offset() > 1:
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset()), True
    return _vector(buffer, "Data", np.uint8), False


def _byte_count(dtype: str, shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) // 2) if dtype == "int4" else math.prod(shape) * np.dtype(dtype).itemsize


def _values(raw: NDArray[np.uint8], dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    count, needed = math.prod(shape), _byte_count(dtype, shape)
    if dtype == "int4":  # two to a byte, the first in the low half
        return (np.stack([raw[:needed] << 4, raw[:needed]], -1).view(np.int8) >> 4).ravel()[:count].reshape(shape)
    return np.require(raw[:needed].view(dtype), requirements="A").reshape(shape)


def _blocks(quantisation: Any, graph: Any, model: Any, data: bytes) -> Blocks | None:
    """The package's schema is older than this table. Its fields are two tensors, and the size."""
    details = quantisation.Details() if quantisation and quantisation.DetailsType() == _BLOCKWISE else None
    if not details:
        return None
    scales, zero_points, size = (details.GetSlot(slot, 0, Int32Flags) for slot in (4, 6, 8))
    if not 0 <= scales < graph.TensorsLength():
        raise InputError(f"its scales are tensor {scales}, but the file has {counted(graph.TensorsLength(), 'tensor')}")
    raw, _ = _buffer(model, graph.Tensors(scales).Buffer(), data)
    is_read = len(raw) and graph.Tensors(scales).Type() == tflite.TensorType.FLOAT16
    return Blocks(size, _values(raw, "float16", (len(raw) // 2,)) if is_read else None, zero_points > 0)


def _tensor(tensor: Any, graph: Any, model: Any, data: bytes) -> FileTensor:
    dtype = _TYPES.get(tensor.Type(), f"type{tensor.Type()}").lower()
    shape, signature = (tuple(_vector(tensor, f, np.int32, limits.MOST_AXES).tolist()) for f in _SHAPES)
    (raw, by_offset), quantisation = _buffer(model, tensor.Buffer(), data), tensor.Quantization()
    if min(shape, default=0) < (0 if len(raw) else -1) or math.prod(abs(n) or 1 for n in shape) > limits.MOST_ELEMENTS:
        raise InputError(f"its shape {describe(shape)} is negative, or has more than {limits.MOST_ELEMENTS} elements")
    negative, shape = tuple(axis for axis, n in enumerate(shape) if n < 0), tuple(map(abs, shape))
    readable = dtype in INTEGER_TYPES or dtype in FLOAT_TYPES
    obscure = bool(tensor.IsVariable() or tensor.Sparsity() or (len(raw) and not readable))
    constant, shortfall = readable and not obscure and (len(raw) or 0 in shape), ""
    if constant and len(raw) < (needed := _byte_count(dtype, shape)):
        shortfall = f"its buffer has {len(raw)} bytes, but {dtype} {describe(shape)} needs {needed}"
        constant, obscure = False, True
    return FileTensor(
        name=_text(tensor.Name()),
        dtype=dtype,
        shape=shape,
        free=tuple(axis for axis, n in enumerate(signature) if n < 0),
        data=_values(raw, dtype, shape) if constant else None,
        obscure=obscure,
        scales=_vector(quantisation, "Scale", np.float32),
        zero_points=_vector(quantisation, "ZeroPoint", np.int64),
        quantised_axis=quantisation.QuantizedDimension() if quantisation else 0,
        variable=bool(tensor.IsVariable()),
        preset=bool(tensor.IsVariable() and len(raw)),
        by_offset=by_offset and bool(len(raw)),
        onwards=_onwards(raw, data) if len(raw) else None,
        blocks=_blocks(quantisation, graph, model, data),
        sparse=bool(tensor.Sparsity() and len(raw)),
        shortfall=shortfall,
        negative=negative,
    )


def _onwards(part: NDArray[np.uint8], data: bytes) -> NDArray[np.uint8]:
    whole = np.frombuffer(data, np.uint8)
    return whole[part.ctypes.data - whole.ctypes.data :]
