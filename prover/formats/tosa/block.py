"""Turns the main block into a graph: its tensors, its edges and the order of its operators."""

import math
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from prover import limits
from prover.errors import InputError, within
from prover.formats.reading.inputs import shapes_by_name, take_given
from prover.formats.tosa.document import Block, Document, OperatorEntry, TensorEntry
from prover.formats.tosa.operation import Operation, Translation, error_if
from prover.formats.tosa.operators import translate_operator
from prover.formats.tosa.schema import EARLY, STABLE
from prover.formats.tosa.values import BITS, INT4, Floating, Value, is_float, stored_size, unpack
from prover.graph.draft import Output
from prover.graph.model import Graph, Tensor
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.movement import Reshape
from prover_encodings.shapes import describe, is_fixed

_ALIGNMENT = 8
_MOST_AXES = 6
_TYPES = {*EARLY.types, *STABLE.types} - {"UNKNOWN"}


def translate(document: Document, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    return _Reader(document).read(shapes)


class _Reader:
    def __init__(self, document: Document) -> None:
        self.document, self.block, self.translation = document, document.main, Translation(document)
        self.draft = self.translation.draft
        self.entries = _tensor_entries(self.block)
        self.values: dict[str, Value] = {}
        """The tensors that have a value so far."""

    def read(self, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
        if len(self.block.operators) > limits.MOST_NODES:
            raise InputError(f"a graph may have {limits.MOST_NODES} operators")
        if not self.block.outputs:
            raise InputError("the graph has no output")
        shapes = shapes_by_name(self.block.inputs, shapes)
        for name in self.block.inputs:
            with within(f"input {name!r}"):
                self._input(name, shapes.get(name))
        for position in _running_order(self.block):
            self._operator(position, self.block.operators[position])
        with within("the graph's outputs"):
            outputs = [self._output(self._read(name)) for name in self.block.outputs]
        for value, zero in self.translation.zero_points.items():
            if value.index in (*self.draft.inputs, *outputs) and value.index is not None:
                self.draft.tensors[value.index] = replace(self.draft.tensors[value.index], zero_point=zero)
        if self.document.others:
            self.draft.warn(f"only block {self.block.name!r} is checked, though the file has more")
        return self.draft.finish(outputs, source="tosa", strict=True)

    def _declared(self, name: str) -> Value:
        error_if(name not in self.entries, f"the block declares no tensor {name!r}")
        entry = self.entries[name]
        type, shape = self.document.type_name(entry.type), tuple(None if n == -1 else n for n in entry.shape)
        is_known = type in _TYPES or (type.startswith("#") and self.document.version > (1, 0))
        error_if(not is_known, f"tensor {name!r} has type {type}, which TOSA does not")
        too_deep = f"tensor {name!r} has rank {len(shape)}, but MAX_RANK is {_MOST_AXES} at level 8K"
        error_if(len(shape) > _MOST_AXES, too_deep)
        return Value(name, type, None if entry.is_unranked else shape)

    def _define(self, name: str) -> Value:
        value = self._declared(name)
        if self.entries[name].variable:  # what is written to it is never seen again: see `_read`
            return replace(value, name="")
        error_if(name in self.values, f"tensor {name!r} gets its value in more than one place")
        self.values[name] = value
        return value

    def _read(self, name: str) -> Value:
        if name not in self.values:
            value = self._declared(name)
            error_if(not self.entries[name].variable, f"tensor {name!r} is neither an input nor an operator's output")
            _check_lengths(value)
            output = Output(value.dtype, name, value.shape)  # a variable may hold anything, from an earlier run
            (value.index,) = self.draft.node(Foreign(), [], output, source_op="VARIABLE")
            self.values[name] = value
        return self.values[name]

    def _input(self, name: str, shape: tuple[int, ...] | None) -> None:
        value = self._define(name)
        if shape is not None:
            take_given(self.draft, name, value.shape, shape)
            value.shape = shape
        if value.shape is None or not is_fixed(value.shape):
            raise InputError("the file leaves its shape open; fix that with --shape")
        _check_lengths(value)
        if is_float(value.type):
            value.floating = Floating.FINITE
            self.translation.float_inputs.append(value)
        value.index = self.draft.input(
            Tensor(name, value.dtype, value.shape, limit=INT4 if value.type == "INT4" else None)
        )

    def _operator(self, position: int, entry: OperatorEntry) -> None:
        name = self.document.operator_name(entry.op)
        place = f"operator {position} ({name}{f' {entry.outputs[0]!r}' if entry.outputs else ''})"
        with within(place):
            inputs = [self._read(tensor) for tensor in entry.inputs]
            outputs = [self._define(tensor) for tensor in entry.outputs]
            op = Operation(self.draft, place, inputs, self.translation, entry, name, outputs)
            if name in ("CONST", "CONST_SHAPE"):
                self._constant(op)
            else:
                translate_operator(op)
            for value in outputs:  # only now, so that the rule that made a length 0 is the one reported
                _check_lengths(value)

    def _constant(self, op: Operation) -> None:
        error_if(op.inputs or len(op.outputs) != 1, "it must have no input and 1 output")
        value, raw = op.output, bytes(self.entries[op.entry.outputs[0]].data)
        error_if(op.name == "CONST_SHAPE" and value.type != "SHAPE", f"its output must be a shape, not {value.type}")
        error_if(value.shape is None or not is_fixed(value.shape), "a constant must have a fixed shape")
        _check_lengths(value)
        if value.type in BITS:
            value.data = unpack(raw, value.type, value.dims)
            needed = stored_size(value.type, value.dims)
            if len(raw) > math.ceil(needed / _ALIGNMENT) * _ALIGNMENT:
                op.warn(f"its shape needs {needed} bytes of data, so {len(raw) - needed} more are ignored")

    def _output(self, value: Value) -> int:
        """A constant output gets a node, so that something is claimed of it."""
        if value.data is None or not value.data.size:
            return self.translation.tensor(value)
        copy = self.draft.constant(value.data, dtype=value.dtype)
        return self.draft.node(Reshape(value.dims), [copy], Output(value.dtype, value.name), source_op="CONST")[0]


def _check_lengths(value: Value) -> None:
    shape, least = value.shape or (), 0 if value.type == "SHAPE" else 1
    short = any(n is not None and n < least for n in shape)
    error_if(short, f"tensor {value.name!r} has shape {describe(shape)}, but each length must be at least {least}")


def _tensor_entries(block: Block) -> dict[str, TensorEntry]:
    """A shape is read as a vector of type SHAPE, which is how 0.90 has it."""
    entries: dict[str, TensorEntry] = {}
    for entry in (*block.tensors, *(TensorEntry(s.name, (s.rank,), "SHAPE", s.data) for s in block.shapes)):
        if entries.setdefault(entry.name, entry) != entry:
            raise InputError(f"two different tensors are called {entry.name!r}")
    return entries


def _running_order(block: Block) -> list[int]:
    """The file's order, if that will do."""
    variables = {tensor.name for tensor in block.tensors if tensor.variable}
    writer = {name: i for i, entry in enumerate(block.operators) for name in entry.outputs if name not in variables}
    needs = {i: [writer[name] for name in entry.inputs if name in writer] for i, entry in enumerate(block.operators)}
    if all(earlier < position for position in needs for earlier in needs[position]):
        return list(needs)
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise InputError(f"there is a cycle through operator {', '.join(map(str, error.args[1][1:9]))}") from None
