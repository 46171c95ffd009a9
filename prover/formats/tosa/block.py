"""Turns the main block into a graph: its tensors, its edges and the order of its operators."""

import math
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from prover import limits
from prover.errors import InputError, within
from prover.formats.models import ReadOptions
from prover.formats.reading.call import NotModelled
from prover.formats.reading.flow import Body
from prover.formats.reading.inputs import shapes_by_name, take_given
from prover.formats.tosa import control
from prover.formats.tosa.document import Block, Document, OperatorEntry, TensorEntry
from prover.formats.tosa.operation import Operation, Translation, error_if
from prover.formats.tosa.operators import translate_operator
from prover.formats.tosa.schema import EARLY, STABLE
from prover.formats.tosa.values import BITS, INT4, Floating, Value, is_float, stored_size, unpack
from prover.formats.tosa.variables import Variables, is_access
from prover.graph.draft import Output
from prover.graph.model import Graph, Tensor
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.movement import Reshape
from prover_encodings.shapes import describe, is_fixed

_ALIGNMENT = 8
_MOST_AXES = 6
"""Refused past it: in TOSA, axes of a tensor."""

_TYPES = {*EARLY.types, *STABLE.types} - {"UNKNOWN"}


def translate(document: Document, options: ReadOptions) -> Graph:
    translation = Translation(document)
    return _Reader(translation, Variables(translation), document.main).read(options)


class _Reader:
    """Of one block. One that another runs may read the tensors of that `outer` one."""

    def __init__(
        self, translation: Translation, variables: Variables, block: Block, outer: "_Reader | None" = None
    ) -> None:
        self.translation, self.variables, self.block, self.outer = translation, variables, block, outer
        self.document, self.draft, self.entries = translation.document, translation.draft, block.entries()
        self.values: dict[str, Value] = {}
        """The tensors that have a value so far."""

    def read(self, options: ReadOptions) -> Graph:
        if not self.block.outputs:
            raise InputError("the graph has no output")
        shapes = shapes_by_name(self.block.inputs, options.shapes)
        for name in self.block.inputs:
            with within(f"input {name!r}"):
                self._input(name, shapes.get(name), name in options.fed)
        for name, entry in self.variables.entries.items():
            with within(f"variable {name!r}"):
                self.variables.declare(_check_lengths(self._value_of(entry)))
        self._operators()
        with within("the graph's outputs"):
            outputs = [self._output(self._read(name)) for name in self.block.outputs]
        self.variables.finish()
        for value, zero in self.translation.zero_points.items():
            if value.index in (*self.draft.inputs, *outputs) and value.index is not None:
                self.draft.tensors[value.index] = replace(self.draft.tensors[value.index], zero_point=zero)
        called = {*map(id, self.document.called())}
        for block in {id(each): each for each in self.document.others.values() if id(each) not in called}.values():
            reason = f"block {self.block.name!r} never runs it, but a host may"
            self.draft.warn(f"block {block.name!r} is not modelled: {reason}")
            self.draft.node(Foreign(reason=reason), [], Output("int32", shape=()), name=block.name, source_op="BLOCK")
        return self.draft.finish(outputs, source="tosa", strict=True)

    def _body(self, block: Block) -> Body:
        def body(operands: list[int]) -> list[int]:
            inner = _Reader(self.translation, self.variables, block, self)
            with within(f"block {block.name!r}"):
                for name, index in zip(block.inputs, operands, strict=True):
                    inner._define(name, self.translation.value_at(index, inner._declared(name)))
                inner._operators()
                return [self.translation.remembered(inner._read(name)) for name in block.outputs]

        return body

    def _operators(self) -> None:
        if len(self.block.operators) > limits.MOST_NODES:
            raise InputError(f"a graph may have {limits.MOST_NODES} operators")
        for position in _running_order(self.block, self.variables.names):
            self._operator(position, self.block.operators[position])

    def _declared(self, name: str) -> Value:
        entry = self.variables.entries.get(name) or self.entries.get(name)
        error_if(entry is None, f"the block declares no tensor {name!r}")
        return self._value_of(entry or TensorEntry())

    def _value_of(self, entry: TensorEntry) -> Value:
        name, type, rank = entry.name, self.document.type_name(entry.type), len(entry.shape)
        is_known = type in _TYPES or (type.startswith("#") and self.document.version > (1, 0))
        error_if(not is_known, f"tensor {name!r} has type {type}, which TOSA does not")
        error_if(rank > _MOST_AXES, f"tensor {name!r} has rank {rank}, but MAX_RANK is {_MOST_AXES} at level 8K")
        return Value(name, type, entry.dims)

    def _define(self, name: str, value: Value) -> None:
        if name in self.variables.names:
            self.variables.write(name, value)
        else:
            error_if(name in self.values, f"tensor {name!r} gets its value in more than one place")
            self.values[name] = value

    def _read(self, name: str) -> Value:
        if name in self.variables.names:
            return self.variables.read(name)
        outer = self.outer
        while name not in self.values and outer:
            if name in outer.values:
                self.values[name] = replace(outer.values[name])  # which must not get a node of this block's
            outer = outer.outer
        if name not in self.values:
            self._declared(name)
            error_if(True, f"tensor {name!r} is neither an input nor an operator's output")
        return self.values[name]

    def _input(self, name: str, shape: tuple[int, ...] | None, is_fed: bool) -> None:
        value = self._declared(name)
        error_if(name in self.variables.names, "it is a variable as well")
        self._define(name, value)
        if shape is not None:
            take_given(self.draft, name, value.shape, shape)
            value.shape = shape
        if value.shape is None or not is_fixed(value.shape):
            raise InputError("the file leaves its shape open; fix that with --shape")
        _check_lengths(value)
        if is_float(value.type) and is_fed:
            value.floating = Floating.ANY
        elif is_float(value.type):
            value.floating = Floating.FINITE
            self.translation.float_inputs.append(value)
        value.index = self.draft.input(
            Tensor(name, value.dtype, value.shape, limit=INT4 if value.type == "INT4" else None)
        )

    def _operator(self, position: int, entry: OperatorEntry) -> None:
        name = self.document.operator_name(entry.op)
        place = f"{name}{f' {entry.outputs[0]!r}' if entry.outputs else ''}"
        with within(f"operator {position} ({place})"):  # a report numbers its nodes otherwise, so only an error has it
            inputs = [self._read(tensor) for tensor in entry.inputs]
            outputs = [self._declared(tensor) for tensor in entry.outputs]
            for value in (value for value in outputs if value.name in self.variables.names):
                value.name = ""  # which is the state's
            if is_access(name, entry, self.variables.names):
                if name == "VARIABLE":
                    return
                name = "IDENTITY"
            op = Operation(self.draft, place, inputs, self.translation, entry, name, outputs)
            if name in ("CONST", "CONST_SHAPE"):
                self._constant(op)
            elif name in control.TRANSLATORS:
                self._control(op)
            else:
                translate_operator(op)
            for tensor, value in zip(entry.outputs, outputs, strict=True):
                # Only now, so that the rule that made a length 0 is the one reported.
                self._define(tensor, _check_lengths(value))

    def _control(self, op: Operation) -> None:
        try:
            control.translate_control(op, self._body)
        except NotModelled as reason:
            op.warn_not_modelled(reason)
            op.foreign(Foreign(reason=str(reason)))
            self.variables.forget()

    def _constant(self, op: Operation) -> None:
        error_if(op.inputs or len(op.outputs) != 1, "it must have no input and 1 output")
        value, raw = op.output, bytes(self.entries[op.entry.outputs[0]].data)
        error_if(op.name == "CONST_SHAPE" and value.type != "SHAPE", f"its output must be a shape, not {value.type}")
        error_if(value.shape is None or not is_fixed(value.shape), "a constant must have a fixed shape")
        _check_lengths(value)
        if value.type in BITS:
            value.data = unpack(raw, value.type, value.dims)
            needed = stored_size(value.type, value.dims)
            # ExecuTorch stores a weights' zero point once for each channel, and the first is all that counts.
            is_repeated = raw.rstrip(b"\0") == (raw[:needed] * (len(raw) // max(needed, 1)))[: len(raw.rstrip(b"\0"))]
            if len(raw) > math.ceil(needed / _ALIGNMENT) * _ALIGNMENT and not is_repeated:
                op.warn(f"its shape needs {needed} bytes of data, so {len(raw) - needed} more are ignored")

    def _output(self, value: Value) -> int:
        """A constant output gets a node, so that something is claimed of it."""
        if value.data is None or not value.data.size:
            return self.translation.tensor(value)
        copy = self.draft.constant(value.data, dtype=value.dtype)
        return self.draft.node(Reshape(value.dims), [copy], Output(value.dtype, value.name), source_op="CONST")[0]


def _check_lengths(value: Value) -> Value:
    shape, least = value.shape or (), 0 if value.type == "SHAPE" else 1
    short = any(n is not None and n < least for n in shape)
    error_if(short, f"tensor {value.name!r} has shape {describe(shape)}, but each length must be at least {least}")
    return value


def _running_order(block: Block, variables: set[str]) -> list[int]:
    """The file's order, if that will do. Operators that may use a variable keep it in any case."""
    writer = {name: i for i, entry in enumerate(block.operators) for name in entry.outputs if name not in variables}
    needs = {i: [writer[name] for name in entry.inputs if name in writer] for i, entry in enumerate(block.operators)}
    users = [i for i, op in enumerate(block.operators) if op.blocks or variables & {*op.inputs, *op.outputs}]
    for earlier, later in pairwise(users if variables else ()):
        needs[later].append(earlier)
    if all(earlier < position for position in needs for earlier in needs[position]):
        return list(needs)
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise InputError(f"there is a cycle through operator {', '.join(map(str, error.args[1][1:9]))}") from None
