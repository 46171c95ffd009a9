"""An ONNX model that is being changed: where its layers' constants come in, and where their bytes lie."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from prover.editing.layer import (
    Place,
    expect_editable,
)
from prover.formats.files import read_bytes
from prover.formats.onnx import protos
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import FileNode

_PAGE = 1 << 16  # a runtime maps external data into memory if it starts on one
# For each QOperator: which inputs are the weights, their scale and their zero point, the bias, and the data's scale.
_INPUTS: dict[str, tuple[int, int | None, int, int | None, int | None]] = {
    "ConvInteger": (1, None, 3, None, None),
    "DynamicQuantizeMatMul": (1, 2, 3, None, None),
    "MatMulInteger": (1, None, 3, None, None),
    "MatMulIntegerToFloat": (1, 3, 5, None, None),
    "QAttention": (1, 4, 7, None, None),
    "QGemm": (3, 4, 5, 6, 1),
    "QLinearConv": (3, 4, 5, 8, 1),
    "QLinearMatMul": (3, 4, 5, None, 1),
}

IN_FLOATS = "Conv", "Gemm", "MatMul"
Port = tuple[NodeProto, int]
"""An input of a node."""


@dataclass(frozen=True)
class Ports:
    """Where a layer's constants come in. `axis` is the weights' axis of output channels."""

    axis: int
    weights: Port
    scale: Port | None
    zero: Port
    bias: Port | None
    bias_scale: Port | None
    x_scale: Port | None


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _graphs(inner)


def _tensors(message: Any) -> Iterator[TensorProto]:
    """All that a part of a model holds, at any depth."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(each)


def name_at(port: Port | None) -> str:
    return port[0].input[port[1]] if port and port[1] < len(port[0].input) else ""


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


class OpenModel:
    """A model that is being changed. Its external data is gathered in `data`."""

    def __init__(self, data: bytes, folder: Path | None) -> None:
        self.proto, self._folder = onnx.ModelProto.FromString(data), folder
        self.graphs = list(_graphs(self.proto.graph))
        self.nodes = [(graph, node) for graph in self.graphs for node in graph.node]
        self.writers = {name: node for _, node in self.nodes for name in node.output}
        self.tensors = {tensor.name: tensor for graph in self.graphs for tensor in graph.initializer}
        self.tensors |= {
            node.output[0]: node.attribute[0].t
            for _, node in self.nodes
            if node.op_type == "Constant" and node.attribute[0].HasField("t")
        }
        self.uses = Counter(name for _, node in self.nodes for name in node.input)
        self.uses.update(output.name for graph in self.graphs for output in graph.output)
        self.names = {*self.uses, *self.writers, *self.tensors, *(node.name for _, node in self.nodes)}
        self._definitions = Counter(name for _, node in self.nodes for name in node.output)
        self._definitions.update(tensor.name for graph in self.graphs for tensor in graph.initializer)
        self.data, self._location = bytearray(), ""

    @cached_property
    def external(self) -> list[TensorProto]:
        return [tensor for tensor in _tensors(self.proto) if tensor.data_location == TensorProto.EXTERNAL]

    def data_files(self) -> dict[str, bytes]:
        locations = dict.fromkeys(_entries(tensor).get("location", "") for tensor in self.external)
        return {location: read_bytes(protos.data_file(location, self._folder)) for location in locations}

    def gather(self, files: Mapping[str, bytes], location: str) -> None:
        """All external data goes to one new file, since the old ones still belong to the old model."""
        self._location = location
        starts = {name: self._append(contents) for name, contents in files.items()}
        for tensor in self.external:
            entries = _entries(tensor)
            file, offset = entries["location"], int(entries.get("offset", 0))
            length = int(entries.get("length", 0)) or protos.byte_size(tensor) or len(files[file]) - offset
            self._locate(tensor, starts[file] + offset, length)

    def _append(self, contents: bytes) -> int:
        self.data += bytes(-len(self.data) % (_PAGE if len(contents) >= _PAGE else 64)) + contents
        return len(self.data) - len(contents)

    def _locate(self, tensor: TensorProto, offset: int, length: int) -> None:
        del tensor.external_data[:]
        for key, value in ("location", self._location), ("offset", offset), ("length", length):
            tensor.external_data.add(key=key, value=str(value))

    def node(self, place: Place) -> NodeProto:
        found = [node for _, node in self.nodes if (FileNode.of(node).name, node.op_type) == place]
        expect_editable(len(found) == 1, "it is not one node of the file with a name of its own")
        return found[0]

    def ports(self, node: NodeProto, to_change: bool = False) -> Ports:
        """`to_change` first gives the node its own copy of a DequantizeLinear that it shares."""
        source, op = FileNode.of(node), node.op_type
        expect_editable(op in _INPUTS or op in IN_FLOATS, "it is no convolution or matrix product")
        axis = 0 if "Conv" in op or source.get("transB", 0) else -1
        if op in _INPUTS:
            weights, scale, zero, bias, x_scale = (None if slot is None else (node, slot) for slot in _INPUTS[op])
            assert weights and zero
            return Ports(axis, weights, scale, zero, bias, None, x_scale)
        x, weights_at = 0, 1
        if op == "Gemm" and not self._is_stored((node, 1)):
            x, weights_at, axis = 1, 0, -1 if source.get("transA", 0) else 0
        expect_editable(self._is_stored((node, weights_at)), "its weights do not come straight from a DequantizeLinear")
        dequantise = self._own if to_change else self._dequantiser
        stored, added = dequantise((node, weights_at)), self._is_stored((node, 2)) and dequantise((node, 2))
        assert stored
        bias, bias_scale = ((added, 0), (added, 1)) if added else ((node, 2), None)
        return Ports(axis, (stored, 0), (stored, 1), (stored, 2), bias, bias_scale, self._scale_of((node, x)))

    def _dequantiser(self, port: Port) -> NodeProto | None:
        writer = self.writers.get(self._unique(name_at(port)))
        return writer if writer and writer.op_type == "DequantizeLinear" else None

    def _unique(self, name: str) -> str:
        expect_editable(not name or self._definitions[name] <= 1, f"several subgraphs have a tensor called {name!r}")
        return name

    def _is_stored(self, port: Port) -> bool:
        return name_at((writer, 0) if (writer := self._dequantiser(port)) else None) in self.tensors

    def _scale_of(self, port: Port) -> Port | None:
        return (writer, 1) if (writer := self._dequantiser(port)) else None

    def _own(self, port: Port) -> NodeProto | None:
        writer = self._dequantiser(port)
        if writer is None or self.uses[name_at(port)] == 1:
            return writer
        graph, node = self._graph_of(port[0]), port[0]
        place = next(place for place, other in enumerate(graph.node) if other is node)
        graph.node.insert(place, writer)
        twin = graph.node[place]
        twin.name, twin.output[0] = writer.name and self._fresh(writer.name), self._fresh(writer.output[0])
        self.nodes.append((graph, twin))
        self.writers[twin.output[0]] = twin
        self.uses.update(twin.input)
        self._connect(port, twin.output[0])
        return twin

    def _graph_of(self, node: NodeProto) -> GraphProto:
        return next(graph for graph, other in self.nodes if other is node)

    def _fresh(self, name: str) -> str:
        while name in self.names:
            name += "_mended"
        self.names.add(name)
        return name

    def _connect(self, port: Port, name: str) -> None:
        node, slot = port
        node.input.extend([""] * (slot + 1 - len(node.input)))
        self.uses[node.input[slot]] -= 1
        self.uses[name] += 1
        node.input[slot] = name

    def get(self, port: Port | None) -> Array | None:
        """None if the input is left out."""
        if not (name := name_at(port)):
            return None
        expect_editable(self._unique(name) in self.tensors, f"{name!r} is not a constant of the file")
        tensor = self.tensors[name]
        expect_editable(protos.byte_size(tensor), f"{name!r} is {protos.TYPE_NAMES[tensor.data_type]}")
        return protos.array(tensor, None, self._folder)

    def set(self, port: Port, values: Array, name: str) -> None:
        """`name` is for an input that was left out."""
        old = self.tensors.get(name_at(port))
        if old is not None and self.uses[name_at(port)] == 1:
            tensor, is_external = old, old.data_location == TensorProto.EXTERNAL
        else:
            graph, is_external = self.proto.graph, False
            tensor = graph.initializer.add(name=self._fresh(name_at(port) or name))
            self.tensors[tensor.name] = tensor
            self._connect(port, tensor.name)
            if self.proto.ir_version < 4:  # which wants every initialiser among the inputs
                graph.input.add(name=tensor.name)
        new = numpy_helper.from_array(values)
        for field in "float_data", "int32_data", "int64_data", "dims":
            tensor.ClearField(field)
        tensor.data_type, tensor.dims[:] = new.data_type, new.dims
        if is_external:
            self._store(tensor, new.raw_data)
        else:
            tensor.raw_data = new.raw_data
        for info in (info for graph in self.graphs for info in (*graph.input, *graph.value_info)):
            if info.name == name_at(port):
                info.type.CopyFrom(helper.make_tensor_type_proto(new.data_type, new.dims))

    def _store(self, tensor: TensorProto, raw: bytes) -> None:
        offset, length = (int(entry.value) for entry in tensor.external_data[1:])
        sharers = sum(int(other.external_data[1].value) == offset for other in self.external)
        if (length, sharers) == (len(raw), 1):
            self.data[offset : offset + length] = raw
        else:
            self._locate(tensor, self._append(raw), len(raw))


def relocated(data: bytes, names: Mapping[str, str]) -> bytes:
    """The model, for when some of its data files have new names."""
    model = onnx.ModelProto.FromString(data)
    for entry in (entry for tensor in _tensors(model) for entry in tensor.external_data if entry.key == "location"):
        entry.value = names.get(entry.value, entry.value)
    return model.SerializeToString()
