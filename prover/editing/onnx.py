"""Edits an ONNX model: its QOperator nodes, and its float nodes behind DequantizeLinear."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from prover.editing.layer import (
    Constants,
    Files,
    NotEditable,
    Place,
    as_rows,
    as_stored,
    by_channel,
    differ,
    expect_editable,
    like,
)
from prover.editing.onnx_model import IN_FLOATS, OpenModel, Ports, name_at
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import FileNode
from prover.graph.model import Graph


class FileEditor:
    def __init__(self, data: bytes, folder: Path | None) -> None:
        self._data, self._folder, self._model = data, folder, OpenModel(data, folder)
        self._beside = self._model.data_files()
        self._outer = {FileNode.of(node).name for node in self._model.proto.graph.node}
        inner = {FileNode.of(node).name for graph in self._model.graphs[1:] for node in graph.node}
        self._inner = sorted(inner, key=len, reverse=True)

    def place(self, graph: Graph, node: int) -> Place:
        """In a graph, the name of a subgraph's node has the way to it in front."""
        name, op = graph.nodes[node].name, graph.nodes[node].source_op
        return name if name in self._outer else next((n for n in self._inner if name.endswith(f"/{n}")), name), op

    def layer(self, place: Place) -> Constants:
        model = self._model
        ports = model.ports(node := model.node(place))
        weights, scales, zero = map(model.get, (ports.weights, ports.scale, ports.zero))
        assert weights is not None
        expect_editable(weights.dtype in (np.int8, np.uint8), f"its weights are {weights.dtype}")
        expect_editable(weights.ndim == 2 or "Conv" in node.op_type, "its weights are not one matrix")
        rows = as_rows(weights, ports.axis)
        is_scaled = scales is not None and scales.dtype == np.float32
        scales = by_channel(scales, len(rows), np.float64) if scales is not None and is_scaled else None
        opset = max(entry.version for entry in model.proto.opset_import if entry.domain in ("", "ai.onnx"))
        return Constants(
            rows,
            by_channel(np.zeros(1) if zero is None else zero, len(rows), np.int64),
            self._bias(ports, scales, len(rows)),
            "int32",
            scales,
            name_at(ports.weights),
            name_at(ports.bias),
            takes_either_sign=True,
            has_one_scale=node.op_type in IN_FLOATS and opset < 13,
        )

    def _bias(self, ports: Ports, scales: Array | None, channels: int) -> Array | None:
        """None also for one that cannot be changed, which still leaves the weights' type."""
        try:
            if (bias := self._model.get(ports.bias)) is None:
                return None
            if bias.dtype.kind == "f":
                whole = np.nan_to_num(by_channel(bias, channels, np.float64) / self._unit(ports, scales))
                bias = np.rint(np.clip(whole, -(2.0**62), 2.0**62))
            return by_channel(bias, channels, np.int64)
        except NotEditable:
            return None

    def _unit(self, ports: Ports, scales: Array | None) -> Array:
        """What one unit of each channel's sum is worth."""
        x_scale = self._model.get(ports.x_scale)
        if x_scale is None or scales is None or x_scale.size != 1 or not (x_scale * scales).all():
            raise NotEditable("its bias is a float, and the scale of its sum is not known")
        return x_scale.item() * scales

    def write(self, layers: Mapping[Place, Constants], name: str) -> Files:
        # Beside another file, a location such as `../models/weights` leads somewhere else.
        if not layers and not any(".." in Path(location).parts for location in self._beside):
            return Files(self._data, self._beside)
        model = OpenModel(self._data, self._folder)
        model.gather(self._beside, f"{name}.data")
        for place, layer in layers.items():
            self._change(model, place, layer)
        return Files(model.proto.SerializeToString(), {f"{name}.data": bytes(model.data)} if model.data else {})

    def _change(self, model: OpenModel, place: Place, new: Constants) -> None:
        old, before = self.layer(place), self._model.ports(self._model.node(place))
        ports = model.ports(model.node(place), to_change=True)
        stored: list[Any] = [self._model.get(port) for port in (before.weights, before.scale, before.zero)]
        weights, scales, zero = stored
        if differ(old.weights, new.weights):
            model.set(ports.weights, as_stored(new.weights, weights.shape, ports.axis), "")
        is_rescaled, is_split = differ(old.scales, new.scales), False
        if is_rescaled:
            assert ports.scale and new.scales is not None
            is_split = scales.size < (scales := like(new.scales.astype(np.float32), scales)).size
            model.set(ports.scale, scales, "")
        if differ(old.zero, new.zero) or (is_split and zero is not None):
            pattern = next(each for each in (zero, scales, np.zeros(())) if each is not None)
            zeros = new.zero if is_split else like(new.zero, pattern)
            model.set(ports.zero, zeros.astype(new.weights.dtype), f"{old.weights_name}_zero_point")
        if is_split:
            _along(ports.weights[0], ports.axis % weights.ndim)
        if new.bias is not None and (is_rescaled or differ(old.bias, new.bias)):
            self._change_bias(model, before, ports, old, new)

    def _change_bias(self, model: OpenModel, before: Ports, ports: Ports, old: Constants, new: Constants) -> None:
        bias = self._model.get(before.bias)
        assert ports.bias and bias is not None and old.bias is not None and new.bias is not None
        if bias.dtype.kind == "f":  # a larger scale leaves its value as it is
            unit = self._unit(before, new.scales)
            is_same = (new.bias == old.bias) | (np.abs(bias.ravel() / unit - new.bias) <= 1)
            model.set(ports.bias, like(np.where(is_same, bias.ravel(), new.bias * unit).astype(bias.dtype), bias), "")
            return
        model.set(ports.bias, like(new.bias.astype(bias.dtype), bias), "")
        if ports.bias_scale and before.bias_scale and differ(old.scales, new.scales):
            assert old.scales is not None and new.scales is not None
            stored: Any = self._model.get(before.bias_scale)
            ratios = np.divide(new.scales, old.scales, where=old.scales != 0, out=np.ones_like(old.scales))
            scales, dequantise = like((stored.ravel() * ratios).astype(np.float32), stored), ports.bias_scale[0]
            model.set(ports.bias_scale, scales, "")
            if scales.size > stored.size:
                _along(dequantise, -1 if bias.ndim > 1 else 0)
                if (zero := self._model.get((before.bias_scale[0], 2))) is not None:
                    model.set((dequantise, 2), np.resize(zero, scales.shape), "")


def _along(node: NodeProto, axis: int) -> None:
    """Tells a DequantizeLinear the axis of its scales. A QOperator knows it."""
    if node.op_type == "DequantizeLinear":
        kept = [attribute for attribute in node.attribute if attribute.name != "axis"]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute("axis", axis)])
