"""Edits a .tflite file. A constant that keeps its size, and that nothing shares, is changed where it lies."""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from flatbuffers.table import Table
from numpy.typing import NDArray
from tflite import TensorType

from prover.editing.archive import with_true_offsets
from prover.editing.flatbuffer import Front, child, children, field_at, target
from prover.editing.layer import (
    Constants,
    Files,
    Place,
    as_rows,
    as_stored,
    by_channel,
    differ,
    expect_editable,
    like,
)
from prover.formats.tflite import FileOperator, FileTensor, parse
from prover.graph.model import Graph

# The schema's tables, slot by slot, and the slots that are read or changed.
_MODEL, _SUBGRAPHS, _BUFFERS, _METADATA = "i" + "o" * 9, 2, 4, 6
_SUBGRAPH, _TENSORS, _OPERATORS = "oooooi", 0, 3
_OPERATOR, _INPUTS, _OPTIONS, _CUSTOM_OPTIONS, _LARGE_OPTIONS = "iooboobooqqboi", 1, 4, 5, 9
_TENSOR, _SHAPE, _TYPE, _BUFFER, _NAME, _QUANTISATION = "obiooboobo", 0, 1, 2, 3, 4
_PARAMETERS, _SCALE, _ZERO_POINT, _DIMENSION = "ooooboi", 2, 3, 6
_DATA, _OFFSET = 0, 1


@dataclass(frozen=True)
class _Kind:
    """The places of an operator's data and bias, its weights' output axis, and its option for the bias's type."""

    x: int
    bias: int
    axis: int
    option: int | None


_WEIGHTS = 1
_KINDS = {
    "CONV_2D": _Kind(0, 2, 0, 6),
    "DEPTHWISE_CONV_2D": _Kind(0, 2, 3, None),
    "FULLY_CONNECTED": _Kind(0, 2, 0, 4),
    "TRANSPOSE_CONV": _Kind(2, 3, 0, 4),
}


@dataclass(frozen=True, eq=False)
class _Edit:
    """An operand of an operator becomes `new`. `index` is its tensor so far, or -1.

    If `new` has no data, the tensor keeps its buffer.
    """

    subgraph: int
    operator: int
    operand: int
    index: int
    new: FileTensor


class FileEditor:
    def __init__(self, data: bytes, folder: Path | None) -> None:
        self._data, self._file = data, parse(data)
        self._model = Table(data, struct.unpack_from("<I", data)[0])
        self._subgraphs, self._buffers = (list(children(self._model, slot)) for slot in (_SUBGRAPHS, _BUFFERS))
        self._tensors = [list(children(subgraph, _TENSORS)) for subgraph in self._subgraphs]
        self._operators = [list(children(subgraph, _OPERATORS)) for subgraph in self._subgraphs]

    def place(self, graph: Graph, node: int) -> Place:
        return graph.nodes[node].origin

    def _operands(self, place: Place) -> tuple[FileOperator, FileTensor, FileTensor, FileTensor | None]:
        expect_editable(place, "it is no convolution or dense layer")
        subgraph, number = cast(tuple[int, int], place)
        file = self._file.subgraph(subgraph)
        operator = file.operators[number]
        expect_editable(operator.name in _KINDS, "it is no convolution or dense layer")
        kind = _KINDS[operator.name]
        x, weights, bias = ((*operator.inputs, -1, -1, -1, -1)[slot] for slot in (kind.x, _WEIGHTS, kind.bias))
        return operator, file.tensors[x], file.tensors[weights], file.tensors[bias] if bias >= 0 else None

    def layer(self, place: Place) -> Constants:
        operator, x, weights, bias = self._operands(place)
        expect_editable(x.dtype in ("int8", "uint8", "int16") and len(x.scales), "its input is not quantised")
        expect_editable(weights.data is not None and (not bias or bias.data is not None), "its constants are variable")
        is_plain = weights.dtype in ("int8", "uint8") and (not bias or bias.dtype in ("int16", "int32", "int64"))
        expect_editable(
            is_plain, f"its weights are {weights.dtype}, and its bias is {bias.dtype if bias else 'absent'}"
        )
        axis = _KINDS[operator.name].axis
        expect_editable(axis < len(weights.shape), "its weights have too few axes")
        rows, is_dense = as_rows(np.asarray(weights.data), axis), operator.name == "FULLY_CONNECTED"
        return Constants(
            rows,
            by_channel(weights.zero_points, len(rows), np.int64),
            by_channel(np.asarray(bias.data), len(rows), np.int64) if bias else None,
            bias.dtype if bias else "",
            by_channel(weights.scales, len(rows), np.float64),
            weights.name,
            bias.name if bias else f"{weights.name}_bias",
            kernel_bias="int64" if x.dtype == "int16" else "int32",
            # Only recent runtimes have a dense kernel with a scale for each channel.
            has_one_scale=len(weights.scales) == 1 and (is_dense or weights.dtype == "uint8"),
        )

    def _edits(self, place: Place, new: Constants) -> Iterator[_Edit]:
        old, (operator, x, weights, bias) = self.layer(place), self._operands(place)
        kind, (subgraph, number) = _KINDS[operator.name], cast(tuple[int, int], place)
        assert old.scales is not None and new.scales is not None
        is_rescaled = differ(old.scales, new.scales)
        if is_rescaled or differ(old.weights, new.weights):
            changed = replace(weights, data=as_stored(new.weights, weights.shape, kind.axis))
            yield _Edit(subgraph, number, _WEIGHTS, operator.inputs[_WEIGHTS], _scaled(changed, new.scales, kind.axis))
        if new.bias is None or not (is_rescaled or differ(old.bias, new.bias) or old.bias_type != new.bias_type):
            return
        scales = x.scales[0] * new.scales
        if bias and len(bias.scales) in (1, len(scales)):
            scales = np.where(new.scales == old.scales, bias.scales, scales)
        base = bias or replace(weights, name=new.bias_name, shape=new.bias.shape, zero_points=np.zeros(1, np.int64))
        changed = replace(base, dtype=new.bias_type, data=new.bias.astype(new.bias_type).reshape(base.shape))
        yield _Edit(
            subgraph, number, kind.bias, operator.inputs[kind.bias] if bias else -1, _scaled(changed, scales, 0)
        )

    def write(self, layers: Mapping[Place, Constants], name: str) -> Files:
        data, others = bytearray(self._data), []
        for edit in (edit for place, layer in layers.items() for edit in self._edits(place, layer)):
            self._name_bias_type(data, edit)
            others += self._overwrite(data, edit)
        return Files(bytes(self._rebuilt(bytes(data), others) if others else data))

    def with_output_scales(self, ratios: Mapping[Place, float]) -> bytes:
        """Multiplies the scale of some operators' results, and of the tensors behind them that must share it."""
        data = bytearray(self._data)
        for place, ratio in ratios.items():
            subgraph, number = cast(tuple[int, int], place)
            file = self._file.subgraph(subgraph)
            tied = {file.operators[number].outputs[0]}
            (scale,) = file.tensors[min(tied)].scales
            for operator in file.operators[number + 1 :]:
                if operator.name not in _KINDS and not tied.isdisjoint(operator.inputs):
                    tied |= {index for index in operator.outputs if file.tensors[index].scales.tolist() == [scale]}
            starts = Counter(self._storage(self._tensors[subgraph][index])[1] for index in tied)
            for start, count in starts.items():
                expect_editable(start and self._owners[start] == count, "other tensors share the scale of its result")
                struct.pack_into("<f", data, start or 0, float(scale) * ratio)
        return bytes(data)

    def _name_bias_type(self, data: bytearray, edit: _Edit) -> None:
        kind = _KINDS[self._file.subgraph(edit.subgraph).operators[edit.operator].name]
        options = child(self._operators[edit.subgraph][edit.operator], _OPTIONS)
        place = field_at(options, kind.option) if options and kind.option and edit.operand == kind.bias else None
        if place and data[place]:
            data[place] = getattr(TensorType, edit.new.dtype.upper())

    def _storage(self, tensor: Table) -> tuple[int | None, int | None]:
        """Where its values start, and where its scales do."""
        number, parameters = field_at(tensor, _BUFFER), child(tensor, _QUANTISATION)
        buffer = self._buffers[struct.unpack_from("<I", self._data, number)[0]] if number else None
        values, scales = buffer and target(buffer, _DATA), parameters and target(parameters, _SCALE)
        return (buffer and self._outside(buffer, _OFFSET)) or (values and values + 4), scales and scales + 4

    def _outside(self, table: Table, slot: int) -> int | None:
        """Large models keep their data behind the flatbuffer, and count from the start of the file."""
        place = field_at(table, slot)
        offset = struct.unpack_from("<Q", self._data, place)[0] if place else 0
        return offset if offset > 1 else None

    @cached_property
    def _owners(self) -> Counter[int | None]:
        return Counter(start for tensors in self._tensors for tensor in tensors for start in self._storage(tensor))

    @cached_property
    def _has_memory_plan(self) -> bool:
        """TFLite Micro refuses one that has not an offset for every tensor."""
        names = (field_at(entry, 0) for entry in children(self._model, _METADATA))
        return any(name and self._model.String(name) == b"OfflineMemoryAllocation" for name in names)

    def _is_private(self, edit: _Edit) -> bool:
        file = self._file.subgraph(edit.subgraph)
        uses = sum(operator.inputs.count(edit.index) for operator in file.operators)
        return edit.index >= 0 and uses == 1 and edit.index not in (*file.inputs, *file.outputs)

    def _overwrite(self, data: bytearray, edit: _Edit) -> list[_Edit]:
        """Changes in place what it can, and returns what is left to do."""
        if not self._is_private(edit):
            return [edit]
        old, new = self._file.subgraph(edit.subgraph).tensors[edit.index], edit.new
        values, scales = self._storage(self._tensors[edit.subgraph][edit.index])
        if not values or old.dtype != new.dtype or self._owners[values] > 1:
            return [edit]
        data[values : values + np.asarray(new.data).nbytes] = np.asarray(new.data).tobytes()
        if not scales or len(old.scales) != len(new.scales) or self._owners[scales] > 1:
            return [replace(edit, new=replace(new, data=None))]
        data[scales : scales + new.scales.nbytes] = new.scales.tobytes()
        return []

    def _rebuilt(self, data: bytes, edits: list[_Edit]) -> bytes:
        expect_editable(not self._has_compiled_parts, "the file would grow, and move the code that it holds for an NPU")
        front = Front(data)
        buffers, subgraphs = ([front.old(table.Pos) for table in some] for some in (self._buffers, self._subgraphs))
        for number in sorted({edit.subgraph for edit in edits}):
            subgraphs[number] = self._subgraph(front, number, [e for e in edits if e.subgraph == number], buffers)
        lists = {_SUBGRAPHS: front.tables(subgraphs), _BUFFERS: front.tables(buffers)}
        rebuilt, moved = front.finish(front.table(_MODEL, self._model, lists), b"TFL3")
        for table, _, slot in self._holders:
            if offset := self._outside(table, slot):
                struct.pack_into("<Q", rebuilt, moved + (field_at(table, slot) or 0), offset + moved)
        return with_true_offsets(bytes(rebuilt), moved + self._last_data())

    @property
    def _holders(self) -> list[tuple[Table, int, int]]:
        """The tables that hold plain bytes, with the slots for bytes in the flatbuffer and for bytes behind it."""
        operators = [(operator, _CUSTOM_OPTIONS, _LARGE_OPTIONS) for some in self._operators for operator in some]
        return [(buffer, _DATA, _OFFSET) for buffer in self._buffers] + operators

    def _last_data(self) -> int:
        """Where the last of those bytes end."""
        ends = [1]
        for table, inside, outside in self._holders:
            if start := target(table, inside):
                ends.append(start + 4 + struct.unpack_from("<I", self._data, start)[0])
            if (start := self._outside(table, outside)) and (size := field_at(table, outside + 1)):
                ends.append(start + struct.unpack_from("<Q", self._data, size)[0])
        return max(ends)

    @property
    def _has_compiled_parts(self) -> bool:
        """LiteRT's DISPATCH_OP has the place of its code in the file among its own options."""
        operators = (each for number in range(len(self._subgraphs)) for each in self._file.subgraph(number).operators)
        return any(operator.name == "CUSTOM:DISPATCH_OP" for operator in operators)

    def _subgraph(self, front: Front, number: int, edits: list[_Edit], buffers: list[int]) -> int:
        file, old_tensors, old_operators = self._file.subgraph(number), self._tensors[number], self._operators[number]
        tensors, operators = ([front.old(table.Pos) for table in some] for some in (old_tensors, old_operators))
        names, inputs = {tensor.name for tensor in file.tensors}, dict[int, list[int]]()
        for edit in edits:
            buffer = None if edit.new.data is None else len(buffers)
            if edit.new.data is not None:
                buffers.append(front.table("o", None, {_DATA: front.array(np.ravel(edit.new.data).view(np.uint8))}))
            old, name = old_tensors[edit.index] if edit.index >= 0 else None, edit.new.name
            if self._is_private(edit):
                tensors[edit.index] = _tensor(front, old, edit.new, buffer)
                continue
            expect_editable(not self._has_memory_plan, "it needs a new tensor, and the file plans the memory of each")
            while name and name in names:
                name += "_mended"
            names.add(name)
            tensors.append(_tensor(front, old, replace(edit.new, name=name), buffer))
            operands = inputs.setdefault(edit.operator, list(file.operators[edit.operator].inputs))
            operands[edit.operand : edit.operand + 1] = [len(tensors) - 1]
        for operator, operands in inputs.items():
            changes = {_INPUTS: front.array(np.array(operands, np.int32))}
            operators[operator] = front.table(_OPERATOR, old_operators[operator], changes)
        lists = {_TENSORS: front.tables(tensors), _OPERATORS: front.tables(operators)}
        return front.table(_SUBGRAPH, self._subgraphs[number], lists)


def _scaled(tensor: FileTensor, scales: NDArray[Any], axis: int) -> FileTensor:
    scales = like(scales.astype(np.float32), tensor.scales)
    zeros = np.resize(tensor.zero_points, len(scales)) if len(tensor.zero_points) else np.zeros(len(scales), np.int64)
    return replace(tensor, scales=scales, zero_points=zeros, quantised_axis=axis if len(scales) > 1 else 0)


def _tensor(front: Front, old: Table | None, new: FileTensor, buffer: int | None) -> int:
    scaling = {
        _SCALE: front.array(new.scales),
        _ZERO_POINT: front.array(new.zero_points),
        _DIMENSION: new.quantised_axis,
    }
    fields = {
        _SHAPE: front.array(np.array(new.shape, np.int32)),
        _TYPE: getattr(TensorType, new.dtype.upper()),
        _NAME: front.text(new.name),
        _QUANTISATION: front.table(_PARAMETERS, old and child(old, _QUANTISATION), scaling),
    }
    return front.table(_TENSOR, old, fields | ({} if buffer is None else {_BUFFER: buffer}))
