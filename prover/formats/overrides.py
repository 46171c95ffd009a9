"""Applies a user's `--shape` and `--input-range` to a graph's inputs, and records what they leave out."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from prover.errors import InputError
from prover.formats import convertible
from prover.formats.reading.inputs import narrowing
from prover.graph.model import Assumption, Graph, State, Tensor
from prover_encodings.algebra import Interval, contains
from prover_encodings.floats import FINITE_ORDINALS, from_ordinals, to_ordinals
from prover_encodings.shapes import describe, fixed, is_fixed

Bounds = tuple[int | float, int | float]


def _inputs_called(graph: Graph, name: str, option: str) -> list[int]:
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
        for index in _inputs_called(graph, name, "--shape"):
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
        for index in _inputs_called(graph, name, "--input-range"):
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
    """The range takes the place of the input's own, and so of one that an earlier option gave it."""
    tensor, subject = graph.tensors[index], f"input {graph.labels[index]!r} lies in "
    earlier = [a for a in graph.assumptions if a.kind == "input-range" and a.text.startswith(subject)]
    assumptions = [a for a in graph.assumptions if a not in earlier]
    graph = graph.with_tensor(index, limit=limit)
    unassumed = replace(tensor, limit=None) if earlier else tensor
    if not contains(limit, unassumed.input_range):
        lo, hi = limit if tensor.is_integer else from_ordinals(np.array(limit))
        assumptions.append(Assumption("input-range", f"{subject}{lo!s}..{hi!s}"))
    return replace(graph, assumptions=tuple(assumptions))


def with_feedback(graph: Graph, feedback: Mapping[str, str]) -> Graph:
    """For each input that is named, the output that a user carries to it from step to step. It starts at zero."""
    outputs = {graph.labels[index]: index for index in graph.outputs}
    for name, output in sorted(feedback.items()):
        (index,) = _inputs_called(graph, name, "--state")
        if output not in outputs:
            raise InputError(f"--state: there is no output {output!r}; the outputs are {', '.join(map(repr, outputs))}")
        tensor = replace(graph.tensors[index], limit=None, grid=None)
        if not is_fixed(tensor.shape):
            raise InputError(
                f"--state: input {name!r} has the free shape {describe(tensor.shape)}; fix it with --shape"
            )
        zero = np.full(fixed(tensor.shape), tensor.zero_point * tensor.is_integer, tensor.numpy_type)
        # What it holds is now to be proved, so nothing is assumed of that.
        others = [
            a for a in graph.assumptions if a.kind not in ("input-range", "conversion") or repr(name) not in a.text
        ]
        fed = Assumption("state", f"input {name!r} starts at zero, and then takes output {output!r} of the step before")
        graph = replace(
            graph,
            tensors=(*graph.with_tensor(index, limit=None, grid=None).tensors, replace(tensor, name="", data=zero)),
            inputs=tuple(other for other in graph.inputs if other != index),
            assumptions=(*others, fed),
            states=(*graph.states, State(index, len(graph.tensors), outputs[output])),
        )
    return graph
