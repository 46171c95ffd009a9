"""Edits a .pt2 file. Weights, biases and scales keep their sizes, and are changed where they lie."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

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
)
from prover.formats.aten import Quantisation, Step, Value
from prover.formats.pt2 import parse
from prover.formats.pt2.archive import Archive, view_of
from prover.graph.model import Graph
from prover.runtimes.executorch.quantising import DEQUANTISERS, quantisation_of, quantised_by_torch

_AXES = {
    "aten::conv1d": 0,
    "aten::conv2d": 0,
    "aten::linear": 0,
    "aten::conv_transpose1d": 1,
    "aten::conv_transpose2d": 1,
}
"""By layer, its weights' output axis."""


@dataclass(frozen=True)
class _Operand:
    """A tensor as it is stored, with the step that dequantises it and what that says, unless it is a float."""

    stored: Value
    dequantiser: Step | None = None
    scaling: Quantisation | None = None


class FileEditor:
    def __init__(self, data: bytes, folder: Path | None) -> None:
        self._data, self._archive, methods = data, Archive(data), parse(data)
        expect_editable(len(methods) == 1, "it holds more than one program")
        self._program, self._steps = methods[0].name, methods[0].steps
        self._writers = {name: step for step in self._steps for name in step.outputs}
        self._payloads = self._archive.payloads(self._program)
        read = [x.name for step in self._steps for x in step.operands] + [y.name for y in methods[0].outputs]
        self._uses = Counter(map(self._home, read))

    def _home(self, name: str) -> str:
        """Tied weights have one member."""
        return self._payloads[name][0] if name in self._payloads else name

    def place(self, graph: Graph, node: int) -> Place:
        return graph.nodes[node].origin

    def _operand(self, x: Value) -> _Operand:
        step = self._writers.get(x.name)
        if step and step.op in DEQUANTISERS and (scaling := quantisation_of(step)):
            return _Operand(step.operands[0], step, scaling)
        return _Operand(x)

    def _operands(self, place: Place) -> tuple[int, float, _Operand, _Operand | None]:
        """The weights' output axis, the input's scale, the weights and the bias."""
        step = self._steps[cast(tuple[int, int], place)[1]] if place else None
        if not step or step.op not in _AXES or len(step.operands) < 2:
            raise NotEditable("it is no convolution or dense layer")
        x, weights, *bias = map(self._operand, step.operands)
        if not (x.scaling and weights.scaling):
            raise NotEditable("its input and its weights do not both have constant scales")
        for each in weights, *bias:
            expect_editable(each.stored.data is not None, "its constants are quantised as it runs")
            own = [*each.dequantiser.inputs[:2], *each.dequantiser.outputs] if each.dequantiser else [each.stored.name]
            expect_editable(
                all(self._uses[self._home(name)] == 1 for name in own), "another layer shares its constants"
            )
        return _AXES[step.op], float(x.scaling.scales[0]), weights, next(iter(bias), None)

    def layer(self, place: Place) -> Constants:
        axis, input_scale, weights, bias = self._operands(place)
        assert weights.scaling
        rows = as_rows(np.asarray(weights.stored.data), axis)
        scales = by_channel(weights.scaling.scales, len(rows), np.float64)
        return Constants(
            rows,
            by_channel(weights.scaling.zeros, len(rows), np.int64),
            by_channel(_in_units(bias, input_scale * scales), len(rows), np.int64) if bias else None,
            "int32" if bias else "",
            scales,
            weights.stored.name,
            bias.stored.name if bias else "",
            has_one_scale=weights.scaling.scales.size == 1,
        )

    def write(self, layers: Mapping[Place, Constants], name: str) -> Files:
        if not layers:
            return Files(self._data)
        changes = _Changes(self._archive, self._program)
        for place, new in layers.items():
            old, (axis, input_scale, weights, bias) = self.layer(place), self._operands(place)
            assert old.scales is not None and new.scales is not None
            changes.fill(weights.stored, as_stored(new.weights, weights.stored.shape, axis))
            if differ(old.scales, new.scales):
                changes.rescale(weights, new.scales)
            if not bias or new.bias is None:
                continue
            units = input_scale * new.scales.astype(np.float32).astype(float)
            if bias.dequantiser:
                changes.fill(bias.stored, new.bias)
                changes.rescale(bias, units)
            else:
                is_kept = (new.bias == old.bias) & (new.scales == old.scales)
                changes.fill(bias.stored, np.where(is_kept, np.ravel(np.asarray(bias.stored.data)), new.bias * units))
        return Files(changes.archive())


def _in_units(bias: _Operand, units: NDArray[np.float64]) -> NDArray[Any]:
    """A float one is as lowering rounds it, or else as it would if it fitted an int32."""
    values = np.ravel(np.asarray(bias.stored.data))
    if bias.dequantiser:
        return values
    expect_editable(values.shape == units.shape and np.isfinite(values / units).all(), "its bias does not suit it")
    lowered = quantised_by_torch(
        values, Quantisation(units.astype(np.float32).astype(float), np.zeros(1, int)), "int32"
    )
    meant = np.clip(np.rint(values / units), -(2.0**62), 2.0**62).astype(np.int64)
    return np.where(np.abs(meant) < 2**31 - 2**8, lowered, meant)


class _Changes:
    def __init__(self, archive: Archive, program: str) -> None:
        self._archive, self._payloads, self._graph = archive, archive.payloads(program), f"models/{program}.json"
        self._members: dict[str, bytes] = {}
        self._document: Any = None

    def fill(self, x: Value, values: NDArray[Any]) -> None:
        member, meta = self._payloads[x.name]
        raw = bytearray(self._archive.read(member))
        view_of(raw, meta)[...] = values.reshape(x.shape)
        self._members[member] = bytes(raw)

    def rescale(self, x: _Operand, scales: NDArray[np.float64]) -> None:
        """One scale is an argument in the graph, and several are a tensor."""
        assert x.dequantiser
        if isinstance(old := x.dequantiser.args[1], Value):
            self.fill(old, scales)
            return
        expect_editable((scales == scales[0]).all(), "its bias has one scale for all its channels")
        self._document = self._document or json.loads(self._archive.read(self._graph))
        node = self._document["graph_module"]["graph"]["nodes"][x.dequantiser.origin]
        node["inputs"][1]["arg"] = {"as_float": float(np.float32(scales[0]))}

    def archive(self) -> bytes:
        graph = {self._graph: json.dumps(self._document).encode()} if self._document else {}
        return self._archive.rewritten(self._members | graph)
