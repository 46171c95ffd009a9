"""The state of one translation, and one node's view of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import AttributeProto

from prover.errors import InputError
from prover.formats.reading.call import BaseCall, NotModelled, unknown_unless
from prover.formats.reading.flow import Flow
from prover.formats.reading.folding import fold
from prover.formats.reading.scaling import Scaling
from prover.graph.draft import Draft, Output
from prover.graph.model import Tensor
from prover.plugins.loading import Plugged
from prover_encodings.errors import NeedsShape, expect
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Dequantise, Foreign, Truncate
from prover_encodings.operators.faults import FAILURES, KernelFault, NoKernel
from prover_encodings.operators.floating import (
    FloatArithmetic,
    FloatAveragePool,
    FloatConv,
    FloatFunction,
    FloatMatMul,
    FloatReduce,
    Gather,
)
from prover_encodings.operators.movement import Reshape
from prover_encodings.operators.ranking import PlaceOfExtreme
from prover_encodings.shapes import Shape, describe, filled, fixed, is_fixed, size

from .catalogue import CONTROL, QUANTISE
from .protos import Array, text
from .values import NARROW, Value

T = TypeVar("T")

_ANY = Foreign(harmless=True)
_INEXACT = (Foreign, KernelFault, NoKernel, FloatAveragePool, FloatConv, FloatFunction, FloatMatMul, FloatReduce)

_ATTRIBUTES: dict[type, tuple[int, Callable[[AttributeProto], Any]]] = {
    int: (AttributeProto.INT, lambda a: a.i),
    float: (AttributeProto.FLOAT, lambda a: a.f),
    str: (AttributeProto.STRING, lambda a: a.s.decode(errors="replace")),
    tuple: (AttributeProto.INTS, lambda a: tuple(a.ints)),
}


@dataclass(frozen=True, eq=False)
class FileNode:
    """A node of the file. `op` has its domain in front, unless that is ONNX's own."""

    proto: onnx.NodeProto
    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    reads: tuple[str, ...]
    """The inputs that are given, and the names that its subgraphs use."""

    @staticmethod
    def of(proto: onnx.NodeProto) -> FileNode:
        domain, op = text(proto.domain), text(proto.op_type)
        inputs, outputs = tuple(map(text, proto.input)), tuple(map(text, proto.output))
        name = text(proto.name) or next(filter(None, outputs), "")
        op = op if domain in ("", "ai.onnx") else f"{domain}.{op}"
        return FileNode(proto, op, name, inputs, outputs, tuple(filter(None, _reads(proto))))

    def get(self, name: str, default: T) -> T:
        """An attribute, which has the type of its default."""
        kind, value = _ATTRIBUTES[type(default)]
        for attribute in self.proto.attribute:
            if attribute.name == name:
                expect(attribute.type == kind, f"its attribute {name!r} has the wrong type")
                return value(attribute)
        return default

    def has(self, name: str) -> bool:
        return any(attribute.name == name for attribute in self.proto.attribute)


def _reads(proto: onnx.NodeProto) -> Iterator[str]:
    yield from proto.input
    for attribute in proto.attribute:
        if attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
            for graph in (attribute.g, *attribute.graphs):
                yield from (name for node in graph.node for name in _reads(node))
                yield from (output.name for output in graph.output)


def _makes_nan(operator: Operator, operands: Sequence[Value]) -> bool:
    if not isinstance(operator, FloatArithmetic):
        return isinstance(operator, _INEXACT)
    constants, adds = [v.data for v in operands if v.data is not None], operator.kind in ("add", "subtract")
    return not any(np.isfinite(c).all() and (adds or c.all()) for c in constants)


class Dialect:
    """Says what the standard leaves open, for one translation of one graph. This one says nothing."""

    truncate = Truncate()
    """A Cast of a float, whose result is open if it does not fit."""

    def __call__(self, call: Call) -> Value | Sequence[Value] | None:
        """Sees each node first, and gives None for one that it leaves to the reader."""
        return None

    def rewritten(self, scope: Scope) -> File | None:
        """After a translation, the file to translate in its place; None if it stands."""
        return None


@dataclass(frozen=True)
class File:
    """A model's nodes and initialisers, as the file has them or as a dialect rewrites them."""

    model: onnx.ModelProto
    folder: Path | None
    nodes: Sequence[FileNode]
    constants: Mapping[str, Value]
    dialect: Callable[[], Dialect] = Dialect
    subgraph: onnx.GraphProto | None = None
    """If the nodes are not the main graph's."""

    operators: Mapping[str, Plugged] = field(default_factory=dict)
    """Those that the user's plug-ins describe."""


class Scope:
    """The file's nodes, and the values that its names have so far."""

    def __init__(self, file: File, outer: Scope | None = None) -> None:
        self.graph = file.model.graph if file.subgraph is None else file.subgraph
        self.file, self.nodes, self.model = file, file.nodes, file.model
        self.opsets = {"" if o.domain == "ai.onnx" else o.domain: o.version for o in self.model.opset_import}
        self.outputs = [text(output.name) for output in self.graph.output]
        self.writers = {name: node for node in self.nodes for name in node.outputs if name}
        self.readers: defaultdict[str, list[FileNode]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                self.readers[name].append(node)
        self.values: dict[str, Value] = {}
        self.unclaimed: list[str] = outer.unclaimed if outer else []
        """The nodes whose integer arithmetic is assumed to fit."""
        self.unranged: set[int | None] = outer.unranged if outer else set()
        """The graph's inputs that are given no range."""
        self.dialect = file.dialect()
        self.flow: Flow = outer.flow if outer else Flow(Draft())
        self.draft = self.flow.draft
        self.has_control = outer is not None or any(node.op in CONTROL for node in self.nodes)

    def call(self, node: FileNode, inputs: Sequence[Value | None]) -> Call:
        return Call(self.draft, f"{node.op} {node.name!r}", inputs, self, node)

    def plugged(self, node: FileNode) -> Plugged | None:
        """A plug-in names an operator with its domain, or without."""
        operators = self.file.operators
        return operators.get(node.op) or operators.get(text(node.proto.op_type)) if operators else None

    def call_of(self, node: FileNode) -> Call:
        """Operands that are still to come are of no known type."""
        return self.call(node, tuple(self.values.get(name, Value("", None)) if name else None for name in node.inputs))

    @property
    def has_batch(self) -> bool:
        return any(assumption.kind == "batch" for assumption in self.draft.assumptions)

    def ask_for_shape(self) -> str:
        tensors = [self.draft.tensors[index] for index in self.draft.inputs]
        if free := [f"--shape {t.name}={describe(t.shape)}" for t in tensors if not is_fixed(t.shape)]:
            return f"it depends on a free dimension; fill in {' '.join(free)}"
        return "the shape of an operand is not known"

    def followers(self, name: str) -> list[FileNode]:
        """The nodes that read a tensor; none if it is an output of the graph as well."""
        return [] if name in self.outputs else self.readers[name]

    def is_quantised(self, node: FileNode, across: Container[str] = ()) -> bool:
        """Whether a QuantizeLinear reads a node's result, at once or across some operators."""
        pending, seen = [node], {node}
        while pending:
            readers = {reader for name in pending.pop().outputs for reader in self.readers[name]} - seen
            if any(reader.op in QUANTISE for reader in readers):
                return True
            seen |= readers
            pending += [reader for reader in readers if reader.op in across]
        return False

    def reaches(self, node: FileNode, ops: Container[str]) -> bool:
        """Whether a node's result is quantised, and one of some operators then reads what follows from that."""
        pending, seen = [(node, False)], {(node, False)}
        while pending:
            source, is_quantised = pending.pop()
            if is_quantised and source.op in ops:
                return True
            readers = (reader for name in source.outputs for reader in self.readers[name])
            fresh = {(reader, is_quantised or reader.op in QUANTISE) for reader in readers} - seen
            seen |= fresh
            pending += fresh
        return False

    @cached_property
    def declared(self) -> dict[str, onnx.TypeProto]:
        return {info.name: info.type for info in (*self.graph.value_info, *self.graph.output)}

    def tensor(self, value: Value) -> int:
        """Puts a value into the graph, if it is not there yet."""
        if value.tensor is None:
            if stored := value.stored:
                made = self.dequantised(stored.value, stored.scaling, stored.node, "DequantizeLinear")
            elif value.data is not None and value.data.size:
                made = replace(value, tensor=self.draft.constant(value.data, value.name, value.dtype))
            else:
                (made,) = self.unknown([], [value], _ANY, value.name, "")
            value.tensor, value.loose, value.unbounded = made.tensor, made.loose, made.unbounded
            if stored and not stored.early:
                self.change(value, name=value.name)
        assert value.tensor is not None
        return value.tensor

    def dequantised(self, x: Value, scaling: Scaling, name: str, op: str) -> Value:
        scale = scaling.scale if scaling.is_positive else np.ones_like(scaling.scale)
        operator = Dequantise(tuple(scale.tolist()), tuple(scaling.zero.tolist()), scaling.axis)
        (made,) = self.node(operator, [x], [Output("float32")], name, op)
        if scaling.is_positive:
            return made
        scales = Value.of(scaling.scale.reshape((-1, *(1,) * (-1 - scaling.axis)) if scale.size > 1 else ()))
        return self.node(FloatArithmetic("multiply"), [made, scales], [Output("float32")], name, op)[0]

    def change(self, value: Value, **changes: Any) -> None:
        if value.tensor is not None:
            self.draft.tensors[value.tensor] = replace(self.draft.tensors[value.tensor], **changes)

    def node(
        self, operator: Operator, operands: Sequence[Value], outputs: Sequence[Output], name: str, op: str
    ) -> list[Value]:
        ids = [self.tensor(value) for value in operands]
        loose = any(value.loose for value in operands)
        if loose and not isinstance(operator, Foreign | FAILURES):
            # A size that one operand gets and another does not would no longer match.
            for place, value in enumerate(operands):
                if not value.loose and not is_fixed(value.shape or ()):
                    ids[place] = self.tensor(self.unknown([value], [value], _ANY, name, op)[0])
        try:
            ids = self.draft.node(operator, ids, *outputs, name=name, source_op=op)
        except InputError as error:
            raise error.__context__ or error from None  # the reader names the place as the file does
        ranked = all(value.shape is not None for value in operands)
        made = [(index, self.draft.tensors[index]) for index in ids]
        nan = any(value.may_be_nan for value in operands) or _makes_nan(operator, operands)
        unbounded = nan or isinstance(operator, Gather) or any(value.unbounded for value in operands)
        return [
            Value(
                t.dtype,
                t.shape if ranked else None,
                tensor=index,
                may_be_nan=nan and not t.is_integer,
                unbounded=unbounded and t.dtype not in (*NARROW, "bool") and not isinstance(operator, PlaceOfExtreme),
                loose=loose and not is_fixed(t.shape),
            )
            for index, t in made
        ]

    def unknown(
        self, operands: Sequence[Value], results: Sequence[Value], operator: Foreign | FAILURES, name: str, op: str
    ) -> list[Value]:
        """A node that is not modelled, whose outputs have the types and shapes of `results`."""
        variable = [v for v in operands if (v.stored.value if v.stored else v).tensor is not None and v.data is None]
        outputs = [Output(r.dtype, shape=(None,) if r.shape is None else r.shape) for r in results]
        made = self.node(operator, variable[: operator.arity[1]], outputs, name, op)
        return [
            replace(value, shape=r.shape, loose=r.shape is None or not is_fixed(r.shape))
            for value, r in zip(made, results, strict=True)
        ]


@dataclass(frozen=True)
class Call(BaseCall[Value]):
    """A node with the values of its inputs."""

    scope: Scope
    node: FileNode

    @property
    def opset(self) -> int:
        return self.scope.opsets.get("", 1)

    def get(self, name: str, default: T) -> T:
        return self.node.get(name, default)

    def constant(self, place: int) -> Array:
        data = self[place].data
        if data is None:
            raise NotModelled(f"input {place} is not a constant")
        return data

    def integers(self, place: int, attribute: str = "") -> tuple[int, ...]:
        """A list that older operator sets give as an attribute, and newer ones as an input."""
        if not self.optional(place):
            return self.get(attribute, ())
        expect(self.constant(place).dtype.kind == "i", f"input {place} must hold integers")
        return tuple(self.constant(place).ravel().tolist())

    def on(self, value: Value) -> Call:
        """The same node with another first operand."""
        return replace(self, inputs=(value, *self.inputs[1:]))

    def emit(self, operator: Operator, *operands: Value, dtype: str = "", zero: int | None = None) -> Value:
        """One result, by default of the first operand's type and zero point."""
        return self.emit_many(operator, operands, [dtype or operands[0].dtype], zero)[0]

    def emit_many(
        self, operator: Operator, operands: Sequence[Value], dtypes: Sequence[str], zero: int | None = None
    ) -> list[Value]:
        unknown_unless(
            all(v.is_integer or v.dtype == "float32" for v in operands), "only integers and float32 are computed"
        )
        unknown_unless(all(0 not in (v.shape or ()) for v in operands), "an operand is empty")
        first = operands[0]
        if zero is None:
            keeps = first.tensor is not None and dtypes[0] == first.dtype
            zero = self.draft.tensors[first.tensor or 0].zero_point if keeps else 0
        outputs = [Output(dtype, zero_point=zero) for dtype in dtypes]
        return self.scope.node(operator, operands, outputs, self.node.name, self.node.proto.op_type)

    def move(self, operator: Operator, *operands: Value, dtype: str = "", count: int = 1) -> list[Value]:
        """Emits an operator that cannot overflow, or folds it if the operands are known."""
        dtypes = [dtype or operands[0].dtype] * count
        if any(v.known is None or v.dtype in ("float16", "float64") or 0 in v.dims for v in operands):
            return self.emit_many(operator, operands, dtypes)
        unknown_unless(not any(v.dtype == "float32" and np.isnan(v.known).any() for v in operands), "a constant is NaN")  # type: ignore[arg-type]
        constants = [Tensor("", v.dtype, v.dims, v.known) for v in operands]
        return [replace(Value.of(data), dtype=dtypes[0]) for data in fold(operator, constants, dtypes)]

    def reshaped(self, x: Value, shape: Shape) -> Value:
        """`x` in a shape in which None is a free dimension. Unless that can be told from the rest or
        from `x`, the result is any tensor of that shape."""
        if x.known is not None and is_fixed(shape):
            expect(x.known.size == np.prod(fixed(shape), dtype=object), "the shape has another number of elements")
            return Value(x.dtype, shape, x.known.reshape(fixed(shape)))
        free = shape.count(None)
        if x.shape is None or 0 in shape or free != x.shape.count(None):
            return self.anything(x.dtype, shape)
        if free < 2:
            return self.emit(Reshape(filled(shape, -1)), x)
        head = len(shape) - shape[::-1].index(None)
        copies = shape[:head] == x.shape[:head] and size(shape[head:]) == size(x.shape[head:])
        return self.emit(Reshape(filled(shape, 0)), x) if copies else self.anything(x.dtype, shape)

    def anything(self, dtype: str, shape: Shape | None) -> Value:
        """Any tensor of that type and shape."""
        return self.scope.unknown(self.given, [Value(dtype, shape)], _ANY, self.node.name, self.node.proto.op_type)[0]

    def suited(self, x: Value, axis: int, length: int, rank: int) -> Value:
        """`x`, with the length that the weights show it to have along an axis."""
        shape = list((None,) * rank if x.shape is None else x.shape)
        if x.shape is not None and (not -len(shape) <= axis < len(shape) or shape[axis] is not None):
            return x
        if x.shape is not None and not x.loose:
            raise NeedsShape
        shape[axis] = length
        return self.anything(x.dtype, tuple(shape))


Handler = Callable[[Call], Value | Sequence[Value]]


def from_end(axis: int, rank: int) -> int:
    expect(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank - rank
