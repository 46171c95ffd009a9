"""The WHG1 graph file. `docs/formats.md` says which fields are seen, guessed and ours."""

import math
import struct
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from prover.errors import InputError, Refusal
from prover.formats.models import ReadOptions
from prover.graph.model import Assumption, Graph, Grid, Node, State, Tensor, tensor_fault
from prover.graph.program import checked
from prover.words import counted
from prover_encodings.algebra import signed
from prover_encodings.errors import InvalidOperator, expect
from prover_encodings.operators import by_name, by_opcode
from prover_encodings.operators.base import Operator
from prover_encodings.operators.faults import Check
from prover_encodings.operators.movement import SubposSplit

MAGIC = b"WHG1"
EXTENSION_MAGIC = b"WHGX"

_HEADER = struct.Struct("<4sBBHIIHH4sI32s")
_TENSOR = struct.Struct("<IBBHqq")
_NODE = struct.Struct("<BBBB")
_EXTENSION = struct.Struct("<4sIQ")
_DERIVED, _CHECK = 0, 2
_NAMED = 0xFF
"""The opcode of a node whose parameters start with its operator's name."""

# The fields whose meaning is not known: their place in the record, their offset, and the one value seen.
_SEEN_IN_HEADER = {
    "format version": (1, 4, 1),
    "operator set": (2, 5, 1),
    "flags": (3, 6, 0),
    "reserved word": (8, 20, bytes(4)),
    "element limit": (9, 24, 1 << 26),
    "reserved block": (10, 28, bytes(32)),
}
_SEEN_IN_TENSOR = {"type byte": (1, 4, 0x80), "reserved field": (3, 6, 0)}
_SEEN_IN_NODE = {"reserved byte": (3, 3, 0)}


class _Extra(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class _TensorExtra(_Extra):
    """No `shape` means channels x free x free. `limit` is given only where the record cannot hold it."""

    name: str = ""
    dtype: str = "int64"
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)] | None, ...] | None = None
    data: bytes | None = None
    zero_point: int = 0
    limit: tuple[int, int] | None = None


class _NodeExtra(_Extra):
    name: str = ""
    source_op: str = ""
    checks: tuple[Check, ...] = ()
    """From version 3."""


class _Extension(_Extra):
    version: ClassVar[int] = 1

    tensors: dict[int, _TensorExtra] = {}
    nodes: dict[int, _NodeExtra] = {}
    source: str = "whg"
    runtime: str = ""
    strict: bool = False
    warnings: tuple[str, ...] = ()


class _Extension2(_Extension):
    """Written only for a graph with assumptions, grids or state, so that any other keeps its bytes and its hash."""

    version: ClassVar[int] = 2

    assumptions: tuple[Assumption, ...] = ()
    grids: dict[int, Grid] = {}
    states: tuple[State, ...] = ()


class _Extension3(_Extension2):
    """Its assumptions have subjects, and its nodes checks. It is written only where version 2 would lose those."""

    version: ClassVar[int] = 3


_EXTENSIONS = {kind.version: kind for kind in (_Extension, _Extension2, _Extension3)}


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data, self.offset = memoryview(data), 0

    @property
    def left(self) -> int:
        return len(self._data) - self.offset

    def take(self, count: int, what: str) -> memoryview:
        if count > self.left:
            raise Refusal(
                f"the file is cut: {what} at offset {self.offset} needs {count} bytes, and {self.left} are left"
            )
        self.offset += count
        return self._data[self.offset - count : self.offset]

    def record(self, layout: struct.Struct, what: str, seen: dict[str, tuple[int, int, Any]]) -> tuple[Any, ...]:
        start, fields = self.offset, layout.unpack(self.take(layout.size, what))
        for name, (place, offset, value) in seen.items():
            if fields[place] != value:
                found = fields[place].hex() if isinstance(value, bytes) else fields[place]
                raise Refusal(f"{what} has {name} {found} at offset {start + offset}, whose meaning is not known")
        return fields

    def numbers(self, count: int, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self.take(4 * count, what))


def read(data: bytes, options: ReadOptions = ReadOptions()) -> Graph:
    cursor = _Cursor(data)
    if not data.startswith(MAGIC[: len(data)]):
        raise Refusal(f"it starts with {data[:4]!r} at offset 0, not {MAGIC!r}")
    tensor_count, node_count, input_count, output_count = cursor.record(_HEADER, "the header", _SEEN_IN_HEADER)[4:8]
    for count, size, what, offset in (tensor_count, _TENSOR.size, "tensors", 8), (node_count, 8, "nodes", 12):
        if count * size > cursor.left:
            raise Refusal(f"the file is cut, or its count of {count} {what} at offset {offset} is far too large")
    inputs, outputs = cursor.numbers(input_count, "the input list"), cursor.numbers(output_count, "the output list")
    records = [(cursor.offset, cursor.record(_TENSOR, f"tensor {i}", _SEEN_IN_TENSOR)) for i in range(tensor_count)]
    nodes = [_read_node(cursor, index) for index in range(node_count)]
    extension = _read_extension(cursor)
    if any(
        not 0 <= i < count
        for ids, count in ((extension.tensors, tensor_count), (extension.nodes, node_count))
        for i in ids
    ):
        raise Refusal("the extension describes a tensor or node that the file does not have")
    is_input, extras = set(inputs), extension.nodes
    tensors = [
        _tensor(i, *record, i in is_input, extension.tensors.get(i, _TensorExtra())) for i, record in enumerate(records)
    ]
    named = [Node(*node, **msgspec.structs.asdict(extras.get(i, _NodeExtra()))) for i, node in enumerate(nodes)]
    facts = extension.source, extension.runtime, extension.strict, extension.warnings
    later = extension if isinstance(extension, _Extension2) else _Extension2()
    grids = later.grids
    tensors = [replace(t, grid=grids[i]) if i in grids and not t.is_integer else t for i, t in enumerate(tensors)]
    graph = Graph(tuple(tensors), tuple(named), inputs, outputs, *facts, later.assumptions, later.states)
    return checked(replace(graph, assumptions=_with_subjects(graph)) if extension.version == 2 else graph)


def _with_subjects(graph: Graph) -> tuple[Assumption, ...]:
    """Version 2 has an assumption's subject only at the start of its text."""
    labels = [graph.labels[index] for index in (*graph.inputs, *(state.tensor for state in graph.states))]

    def subject(text: str) -> str:
        return next((n for n in labels if text.removeprefix("the free batch of ").startswith(f"input {n!r} ")), "")

    return tuple(Assumption(each.kind, each.text, subject(each.text)) for each in graph.assumptions)


def _extension_for(graph: Graph) -> _Extension:
    """The earliest version that holds all of it."""
    facts = graph.source, graph.runtime, graph.strict, graph.warnings
    grids = {index: tensor.grid for index, tensor in enumerate(graph.tensors) if tensor.grid}
    if _with_subjects(graph) != graph.assumptions or any(node.checks for node in graph.nodes):
        return _Extension3({}, {}, *facts, graph.assumptions, grids, graph.states)
    if graph.assumptions or grids or graph.states:
        assumptions = tuple(Assumption(each.kind, each.text) for each in graph.assumptions)
        return _Extension2({}, {}, *facts, assumptions, grids, graph.states)
    return _Extension({}, {}, *facts)


def _read_node(cursor: _Cursor, index: int) -> tuple[Operator, tuple[int, ...], tuple[int, ...]]:
    start, what = cursor.offset, f"node {index}"
    opcode, input_count, output_count, _ = cursor.record(_NODE, what, _SEEN_IN_NODE)
    kind = by_opcode().get(opcode)
    if kind is None and opcode != _NAMED:
        raise Refusal(f"{what} has the unknown opcode {opcode:#04x} at offset {start}")
    inputs, outputs = cursor.numbers(input_count, f"{what}'s inputs"), cursor.numbers(output_count, f"{what}'s outputs")
    (length,) = cursor.numbers(1, f"{what}'s parameter length")
    start, parameters = cursor.offset, cursor.take(length, f"{what}'s parameters")
    try:
        operator = _operator(kind, parameters)
    except (msgspec.DecodeError, InvalidOperator, UnicodeDecodeError, RecursionError) as error:
        what += f" ({kind.name})" if kind else ""
        raise Refusal(f"{what} has bad parameters at offset {start}: {str(error)[:200]}") from None
    return operator, inputs, outputs


def _operator(kind: type[Operator] | None, parameters: memoryview) -> Operator:
    if kind is SubposSplit:
        return SubposSplit(tuple(parameters))
    if kind:
        return msgspec.msgpack.decode(parameters, type=kind)
    name, fields = msgspec.msgpack.decode(parameters, type=tuple[str, msgspec.Raw])
    expect(name in by_name(), f"this release has no operator {name!r}")
    return msgspec.msgpack.decode(fields, type=by_name()[name])


def _stored(operator: Operator) -> tuple[int, bytes]:
    """Its opcode and its parameters."""
    kind = type(operator)
    if by_name().get(kind.name) is not kind:
        raise InputError(f"a graph file cannot hold {kind.__qualname__}, which is no operator of this release")
    if isinstance(operator, SubposSplit):
        return operator.opcode, bytes(operator.order)
    return (kind.opcode, _packed(operator)) if "opcode" in vars(kind) else (_NAMED, _packed((kind.name, operator)))


def _read_extension(cursor: _Cursor) -> _Extension:
    start = cursor.offset
    if not cursor.left:
        return _Extension()
    magic, version, length = _EXTENSION.unpack(cursor.take(_EXTENSION.size, "what follows the last node"))
    if magic != EXTENSION_MAGIC:
        raise Refusal(f"there are stray bytes after the last node, at offset {start}")
    if version not in _EXTENSIONS:
        raise Refusal(
            f"the extension at offset {start} has version {version}, and this release reads up to {max(_EXTENSIONS)}"
        )
    try:
        extension = msgspec.msgpack.decode(cursor.take(length, "the extension"), type=_EXTENSIONS[version])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(f"the extension at offset {start} is damaged: {error}") from None
    if cursor.left:
        raise Refusal(f"there are stray bytes after the extension, at offset {cursor.offset}")
    return extension


def _tensor(index: int, offset: int, record: tuple[Any, ...], is_input: bool, extra: _TensorExtra) -> Tensor:
    channels, _, policy, _, lo, hi = record
    place = f"tensor {index} at offset {offset}"
    if policy != (_CHECK if is_input else _DERIVED):
        raise Refusal(
            f"{place} has policy {policy}, which is not known for {'an input' if is_input else 'an inner tensor'}"
        )
    if not is_input and (lo, hi) != (0, 0):
        raise Refusal(f"{place} is derived but has the range {lo}..{hi}, whose meaning is not known")
    shape = (channels, None, None) if extra.shape is None else extra.shape
    tensor = Tensor(
        extra.name, extra.dtype, shape, None, extra.limit or (lo, hi) if is_input else None, extra.zero_point
    )
    if complaint := tensor_fault(tensor):
        raise Refusal(f"{place}: {complaint}")
    if channels != _channels(tensor) or (extra.shape is None and not channels):
        raise Refusal(f"{place} cannot have {counted(channels, 'channel')}")
    if extra.data is None:
        return tensor
    if None in shape or len(extra.data) != math.prod(n or 0 for n in shape) * tensor.numpy_type.itemsize:
        raise Refusal(f"{place} has {counted(len(extra.data), 'byte')} of data, which do not suit its shape")
    data = np.frombuffer(extra.data, tensor.numpy_type.newbyteorder("<")).reshape([n or 0 for n in shape])
    return Tensor(
        tensor.name, tensor.dtype, shape, data.astype(tensor.numpy_type, copy=False), tensor.limit, tensor.zero_point
    )


def _is_plain(tensor: Tensor) -> bool:
    return bool(tensor.shape and tensor.shape[0]) and tensor.shape[1:] == (None, None)


def _channels(tensor: Tensor) -> int:
    """0 tells a reader without the extension that it cannot use the tensor."""
    return (tensor.shape[0] or 0) if _is_plain(tensor) else 0


def write(graph: Graph) -> bytes:
    counts = len(graph.tensors), len(graph.nodes), len(graph.inputs), len(graph.outputs)
    if max(counts[2:]) > 0xFFFF or any(len(ids) > 0xFF for node in graph.nodes for ids in (node.inputs, node.outputs)):
        raise InputError("WHG1 has room for 65535 graph inputs and outputs, and for 255 at a node")
    seen = [value for _, _, value in _SEEN_IN_HEADER.values()]
    parts = [_HEADER.pack(MAGIC, *seen[:3], *counts, *seen[3:]), _numbers(*graph.inputs, *graph.outputs)]
    extension = _extension_for(graph)
    inputs = set(graph.inputs)
    for index, tensor in enumerate(graph.tensors):
        limit = tensor.input_range if index in inputs else (0, 0)
        held = min(limit[0], signed(64)[1]), min(limit[1], signed(64)[1])
        parts.append(_TENSOR.pack(_channels(tensor), 0x80, _CHECK if index in inputs else _DERIVED, 0, *held))
        data = (
            None
            if tensor.data is None
            else tensor.data.astype(tensor.numpy_type.newbyteorder("<"), copy=False).tobytes()
        )
        shape = None if _is_plain(tensor) else tensor.shape
        extra = _TensorExtra(
            tensor.name, tensor.dtype, shape, data, tensor.zero_point, None if held == limit else limit
        )
        if extra != _TensorExtra():
            extension.tensors[index] = extra
    for index, node in enumerate(graph.nodes):
        opcode, parameters = _stored(node.operator)
        parts.append(_NODE.pack(opcode, len(node.inputs), len(node.outputs), 0))
        parts += [_numbers(*node.inputs, *node.outputs, len(parameters)), parameters]
        if node.name or node.source_op or node.checks:
            extension.nodes[index] = _NodeExtra(node.name, node.source_op, node.checks)
    if extension != _Extension():
        body = _packed(extension)
        parts += [_EXTENSION.pack(EXTENSION_MAGIC, extension.version, len(body)), body]
    return b"".join(parts)


def _packed(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=np.generic.item)


def _numbers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)
