"""Edits a WHG graph. It has no scales, so a larger one is a larger multiplier."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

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
from prover.errors import InputError
from prover.formats import whg
from prover.graph.model import Graph, Node, Tensor
from prover.runtimes.multipliers import split
from prover_encodings.algebra import contains, signed
from prover_encodings.operators.linear import Linear, MatMul
from prover_encodings.operators.requantisers import Double, Either, Reduced, Requantiser, Shift, Short, Single

_WEIGHTS, _BIAS, _X_ZERO, _WEIGHT_ZERO = 1, 2, 3, 4
_FINE = 1 << 24  # a multiplier that is rounded no worse than a float32


def _axis(operator: Linear) -> int:
    if isinstance(operator, MatMul):
        return 0 if operator.swap_weights else -1
    return operator.weight_axes[0] if operator.weight_axes else 0


class FileEditor:
    def __init__(self, data: bytes, folder: Path | None) -> None:
        self._data, self._graph = data, whg.read(data)

    def place(self, graph: Graph, node: int) -> Place:
        return node

    def _node(self, place: Place) -> tuple[Node, Linear, list[Any]]:
        node = self._graph.nodes[cast(int, place)]
        expect_editable(isinstance(node.operator, Linear), "it is no convolution or matrix product")
        operands = [self._graph.tensors[index].data for index in node.inputs]
        is_constant = all(
            operands[slot] is not None for slot in (_WEIGHTS, _BIAS, _WEIGHT_ZERO) if slot < len(operands)
        )
        expect_editable(is_constant, "its constants are variable")
        return node, cast(Linear, node.operator), operands + [None] * (_WEIGHT_ZERO + 1 - len(operands))

    def layer(self, place: Place) -> Constants:
        node, operator, (_, weights, bias, _, zero) = self._node(place)
        tensors, labels, requantiser = self._graph.tensors, self._graph.labels, operator.requantiser
        expect_editable(weights.ndim == 2 or not isinstance(operator, MatMul), "its weights are not one matrix")
        expect_editable(tensors[node.inputs[_WEIGHTS]].dtype == weights.dtype.name, "its weights have 4 bits")
        rows = as_rows(weights, _axis(operator))
        return Constants(
            rows,
            by_channel(np.zeros(1) if zero is None else zero, len(rows), np.int64),
            None if bias is None else by_channel(bias, len(rows), np.int64),
            "" if bias is None else tensors[node.inputs[_BIAS]].dtype,
            np.ones(len(rows)) if requantiser else None,
            labels[node.inputs[_WEIGHTS]],
            "" if bias is None else labels[node.inputs[_BIAS]],
            takes_either_sign=self._graph.source == "onnx" and zero is not None,
            is_coarse=isinstance(requantiser, Shift) and min(map(abs, requantiser.multiplier)) < _FINE,
        )

    def write(self, layers: Mapping[Place, Constants], name: str) -> Files:
        graph = self._graph
        tensors, nodes = list(graph.tensors), list(graph.nodes)
        uses = Counter(index for node in nodes for index in node.inputs)
        uses.update(
            [*graph.inputs, *graph.outputs, *(i for state in graph.states for i in (state.initial, state.next))]
        )
        for place, new in layers.items():
            node, operator, _ = self._node(place)
            inputs = list(node.inputs)
            for slot, data in self._changed(place, new).items():
                tensor = _with_data(tensors[inputs[slot]], data)
                if uses[inputs[slot]] > 1:
                    inputs[slot] = len(tensors)
                    tensors.append(replace(tensor, name=tensor.name and f"{tensor.name}_mended"))
                else:
                    tensors[inputs[slot]] = tensor
            if operator.requantiser and new.scales is not None and (new.scales != 1).any():
                operator = msgspec.structs.replace(operator, requantiser=_times(operator.requantiser, new.scales))
            nodes[cast(int, place)] = replace(node, operator=operator, inputs=tuple(inputs))
        return Files(whg.write(replace(graph, tensors=tuple(tensors), nodes=tuple(nodes))) if layers else self._data)

    def _changed(self, place: Place, new: Constants) -> dict[int, NDArray[Any]]:
        old, (_, operator, (_, weights, bias, _, zero)) = self.layer(place), self._node(place)
        changed = {}
        if differ(old.weights, new.weights):
            changed[_WEIGHTS] = as_stored(new.weights, weights.shape, _axis(operator))
        if new.bias is not None and differ(old.bias, new.bias):
            changed[_BIAS] = like(new.bias, bias).astype(bias.dtype)
        if differ(old.zero, new.zero):
            changed[_WEIGHT_ZERO] = like(new.zero, zero).astype(new.weights.dtype)
        return changed


def _with_data(tensor: Tensor, data: NDArray[Any]) -> Tensor:
    dtype = tensor.dtype if data.dtype == tensor.numpy_type else data.dtype.name
    return replace(tensor, dtype=dtype, shape=data.shape, data=data)


def _split(factor: float, bits: int) -> tuple[int, int]:
    multiplier, exponent = split(factor)
    return multiplier >> 31 - bits, exponent


def _times(requantiser: Requantiser, ratios: NDArray[np.float64]) -> Requantiser:
    def each(values: tuple[Any, ...]) -> Iterator[tuple[Any, float]]:
        return zip(values * (len(ratios) // len(values)), ratios.tolist(), strict=True)

    if isinstance(requantiser, Shift):
        scaled = [m * int(ratio) if ratio % 1 == 0 else round(m * ratio) for m, ratio in each(requantiser.multiplier)]
        if not contains(signed(64), (min(scaled), max(scaled))):
            raise InputError("its multiplier would not fit 64 bits")
        return msgspec.structs.replace(requantiser, multiplier=tuple(scaled))
    if isinstance(requantiser, Either):
        usual, *others = (_times(each, ratios) for each in (requantiser.usual, *requantiser.others))
        return msgspec.structs.replace(requantiser, usual=usual, others=tuple(others))
    if isinstance(requantiser, Double | Single | Short | Reduced):
        bits = 15 if isinstance(requantiser, Short) else 31
        pairs = zip(each(requantiser.multiplier), each(requantiser.exponent), strict=True)
        parts = [
            (m, e) if ratio == 1 else _split(math.ldexp(m * ratio, e - bits), bits) for (m, ratio), (e, _) in pairs
        ]
        return msgspec.structs.replace(
            requantiser, multiplier=tuple(m for m, _ in parts), exponent=tuple(e for _, e in parts)
        )
    return msgspec.structs.replace(
        requantiser, factor=tuple(factor * ratio for factor, ratio in each(requantiser.factor))
    )
