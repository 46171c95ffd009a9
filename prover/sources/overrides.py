"""Applies a user's `--shape` and `--input-range` to a graph's inputs, and records what they leave out."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from prover.errors import InputError
from prover.formats.reading.inputs import narrowing
from prover.graph.model import Assumption, Graph, Tensor
from prover.sources import convertible
from prover_encodings.algebra import Interval, contains
from prover_encodings.floats import FINITE_ORDINALS, from_ordinals, to_ordinals
from prover_encodings.shapes import describe

Bounds = tuple[int | float, int | float]


def inputs_called(graph: Graph, name: str, option: str) -> list[int]:
    """The name "" stands for all."""
    free = [index for index in graph.inputs if graph.tensors[index].data is None]
    found = [index for index in free if name in ("", graph.labels[index])]
    if not found:
        raise InputError(
            f"{option}: there is no input {name!r}; the inputs are {', '.join(repr(graph.labels[i]) for i in free)}"
        )
    return found


def with_shapes(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    for name, shape in shapes.items():
        for index in inputs_called(graph, name, "--shape"):
            label = graph.labels[index]
            if 0 in shape:
                raise InputError(f"--shape: input {label!r} cannot be {describe(shape)}, which is empty")
            assumed = narrowing(label, graph.tensors[index].shape, tuple(shape))
            graph = replace(graph.with_tensor(index, shape=tuple(shape)), assumptions=(*graph.assumptions, *assumed))
    return graph


def with_ranges(graph: Graph, ranges: Mapping[str, Bounds]) -> Graph:
    for name, (lo, hi) in sorted(ranges.items()):
        if not lo <= hi:
            raise InputError(f"--input-range: lo {lo} is above hi {hi}")
        for index in inputs_called(graph, name, "--input-range"):
            if graph.tensors[index].grid:
                least, most = _on_grid(graph.tensors[index], lo, hi)
            elif not graph.tensors[index].is_integer:
                with np.errstate(over="ignore"):
                    least, most = np.clip(to_ordinals([float(lo), float(hi)]), *FINITE_ORDINALS).tolist()
            elif all(isinstance(end, int) or (math.isfinite(end) and end == int(end)) for end in (lo, hi)):
                least, most = int(lo), int(hi)
            else:
                raise InputError(
                    f"--input-range: input {graph.labels[index]!r} holds integers, so {lo}:{hi} does not suit it"
                )
            graph = _with_limit(convertible.unassumed(graph, index), index, (least, most))
    return graph


def _on_grid(tensor: Tensor, lo: float, hi: float) -> Interval:
    """The ordinals of the first and the last value of an input's type that lie in a range."""
    assert tensor.grid is not None
    first, last = from_ordinals(np.array(tensor.input_range)).tolist()
    if lo <= last and hi >= first:
        first = tensor.grid.rounded(np.array(max(lo, first)), np.ceil).item()
        last = tensor.grid.rounded(np.array(min(hi, last)), np.floor).item()
        if first <= last:
            return int(to_ordinals(first)), int(to_ordinals(last))
    raise InputError(f"--input-range: the type of input {tensor.name!r} has no value in {lo}:{hi}")


def _with_limit(graph: Graph, index: int, limit: Interval) -> Graph:
    """The range takes the place of one that an earlier option gave the input. On a grid it only ever narrows."""
    tensor, label = graph.tensors[index], graph.labels[index]
    if graph.assumes("input-range", label) and not tensor.grid:
        graph, tensor = graph.without("input-range", label), replace(tensor, limit=None)
    graph = graph.with_tensor(index, limit=limit)
    if contains(limit, tensor.input_range):
        return graph
    lo, hi = limit if tensor.is_integer else from_ordinals(np.array(limit))
    assumed = Assumption("input-range", f"input {label!r} lies in {lo!s}..{hi!s}", label)
    return replace(graph, assumptions=(*graph.assumptions, assumed))
