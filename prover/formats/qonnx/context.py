"""A node as this package sees it, and what is known so far of the network that it is in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import onnx

from prover.errors import InputError, within
from prover.formats.models import ReadOptions
from prover.formats.onnx.protos import Array, text
from prover.formats.onnx.scope import Call, FileNode
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover.graph.model import Graph, Tensor
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.fpga import Declaration, Typed
from prover_encodings.shapes import broadcast, fixed

from . import datatypes
from .curves import Curve
from .datatypes import DataType
from .signals import MOST, Signal
from .steps import as_floats, counted, rounded


@dataclass
class Network:
    """All is by tensor name. `layers` stay in the graph, for `run` to give. `lost` tensors are
    quantised, but how is not known.

    `thresholds` are those of FINN's units, each under its node's output.
    """

    options: ReadOptions
    signals: dict[str, Signal] = field(default_factory=dict)
    types: dict[str, DataType] = field(default_factory=dict)
    layers: set[str] = field(default_factory=set)
    lost: set[str] = field(default_factory=set)
    input_types: dict[str, DataType] = field(default_factory=dict)
    thresholds: dict[str, Array] = field(default_factory=dict)

    def lose_track(self, node: FileNode) -> None:
        """The node only moves values, so if they were quantised they still are."""
        if any(name in self.lost or (name in self.signals and self.signals[name].is_quantised) for name in node.inputs):
            self.lost.update(node.outputs)

    def annotate(self, graph: onnx.GraphProto) -> None:
        for annotation in graph.quantization_annotation:
            name = text(annotation.tensor_name)
            for entry in annotation.quant_parameter_tensor_names:
                with within(f"the annotation of {name!r}"):
                    try:
                        kind = datatypes.parse(text(entry.value)) if entry.key == "finn_datatype" else None
                    except InvalidOperator as error:
                        raise InputError(str(error)) from None
                if kind:
                    self.types[name] = kind


@dataclass(frozen=True)
class QonnxNode:
    call: Call
    network: Network

    @cached_property
    def op(self) -> str:
        """Without its domain."""
        return text(self.call.node.proto.op_type)

    @property
    def is_channels_last(self) -> bool:
        return "channels_last" in self.call.node.op or self.op == "MaxPoolNHWC"

    @property
    def output(self) -> str:
        return self.call.node.outputs[0]

    def signal(self, place: int, declared: DataType | None = None) -> Signal:
        """An operand. If it is an input of the graph with no annotation, it has the `declared` type."""
        value, name, network = self.call[place], self.call.node.inputs[place], self.network
        if name not in network.signals:
            kind = network.types.get(name, declared)
            if value.data is not None and value.dtype in ("float32", "float64", "int8", "int32", "int64"):
                return _stored(value.data, kind)
            unknown_unless(value.dtype == "float32", f"input {place} is not a float32")
            if value.tensor not in self.call.draft.inputs:
                return Signal(value)
            if kind is None:
                return Signal(value)
            self.call.draft.assume("input-range", f"input {name!r} holds only values of its type, {kind.name}", name)
            network.signals[name] = self._typed_input(name, value, kind)
        return network.signals[name]

    def writable(self, place: int, kind: DataType) -> Signal:
        """A constant that a device lets its host overwrite becomes an input, unless a run is not given it."""
        stored, name, supplied = self.call[place].data, self.call.node.inputs[place], self.network.options.supplied
        if stored is None or (supplied is not None and name not in supplied):
            return self.signal(place, kind)
        # Each node has a memory of its own.
        name += f"#{self.call.node.name}" * (name in self.network.input_types)
        shape = fixed(self.call[place].dims)
        value = Value("float32", shape, tensor=self.call.draft.input(Tensor(name, "float32", shape)))
        return self._typed_input(name, value, kind)

    def _typed_input(self, name: str, value: Value, kind: DataType) -> Signal:
        """It stays a float, as the tools want it, and is read as the nearest value of its type."""
        lo, hi = kind.limit
        unknown_unless(max(-lo, hi) < MOST and 2.0**-100 < kind.unit < 2.0**60, f"{kind.name} is too wide, or too fine")
        self.network.input_types[name] = kind
        value.may_be_nan = False  # if it is fed, its type is claimed
        x = Signal(value).then("divide", kind.unit)
        naming = replace(self.call, node=replace(self.call.node, name=name))
        levels = counted(naming, x, np.zeros(1), -1, 2) if kind.stride == 2 else rounded(naming, x, lo, hi, "even")
        return levels.then("multiply", kind.unit)

    def give(self, result: Signal, integers: str = "levels") -> Value:
        """The node's result, as the floats that the file has. Its integers get a name beside it."""
        unknown_unless(
            broadcast([result.root.dims, result.curve.shape]) == result.root.dims, "a constant widens its result"
        )
        if result.root.tensor is not None and not self.call.draft.tensors[result.root.tensor].name:
            self.call.scope.change(result.root, name=f"{self.output}.{integers}")
        if max(map(abs, result.limit)) <= MOST:
            self.network.signals[self.output] = result
        self.network.layers.add(self.output)
        return as_floats(self.call, result)

    def note(self, result: Signal, place: int = 0) -> None:
        """Says what a result is whose floats are left to the ONNX reader."""
        self.network.signals[self.call.node.outputs[place]] = result

    def claim(self, claims: Sequence[tuple[Value, Declaration]]) -> None:
        if claims:
            values, declarations = zip(*claims, strict=True)
            self.call.scope.node(Typed(declarations), values, [], self.call.node.name, self.op)


def with_types(graph: Graph, types: Mapping[str, DataType]) -> Graph:
    """A QONNX model, whose inputs take only the values of those types."""
    for index in graph.inputs:
        if kind := types.get(graph.tensors[index].name):
            graph = graph.with_tensor(index, limit=kind.ordinals, grid=kind.grid)
    return replace(graph, source="qonnx", runtime="")


def _stored(data: Array, kind: DataType | None) -> Signal:
    """Constants are integers if they all are, whether or not an annotation says so."""
    unit = kind.unit if kind else 1
    levels = data.astype(np.float64) / unit
    if data.size and (levels == np.rint(levels)).all() and np.abs(levels).max() <= MOST:
        return Signal.of(levels, Curve().then("multiply", unit))
    return Signal(Value.of(data.astype(np.float32)))


Translator = Callable[[QonnxNode], Value | Sequence[Value] | None]
"""Gives None for a node whose floats are left to the ONNX reader."""
