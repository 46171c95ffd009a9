"""Moves the last bits of an operator's output scale until its runtimes agree."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from prover import runtimes
from prover.clock import Deadline
from prover.comparison.certifying import steps_apart
from prover.editing.layer import Place
from prover.formats.models import ReadOptions
from prover.formats.tflite import File, FileOperator, FileTensor
from prover.graph.model import Graph
from prover_encodings.shapes import fixed

NUDGED = "ADD", "SUB", "MUL", "MEAN"
"""Their runtimes part on few operands, or on none, as the last bits of the output's scale have it."""

RATIOS = tuple(1 + 2.0**-17 * ((turn + 1) // 2) * (-1) ** turn for turn in range(240))
"""The nearest to 1 come first."""


def alone(graph: Graph, place: Place) -> Graph:
    """One operator of the file, on operands that may be anything of their types."""
    nodes = tuple(node for node in graph.nodes if node.origin == place)
    made = {index for node in nodes for index in node.outputs}
    read = (index for node in nodes for index in node.inputs if index not in made and graph.tensors[index].data is None)
    return Graph(graph.tensors, nodes, tuple(dict.fromkeys(read)), nodes[-1].outputs)


def agree(graphs: Iterable[Graph], place: Place, deadline: Deadline) -> bool:
    one, *others = (alone(graph, place) for graph in graphs)
    return all(one.nodes == other.nodes or not steps_apart(one, other, deadline) for other in others)


def cut_out(file: File, graph: Graph, place: Place) -> File:
    """One operator as a file of its own, which is quick to read. Its tensors have the shapes that `graph` found."""
    (operator,) = (each for subgraph in file.stored_subgraphs() for each in subgraph.operators if each.origin == place)
    assert operator.origin
    stored, part = file.subgraph(operator.origin[0]).tensors, alone(graph, place)
    kept = list(dict.fromkeys((*operator.inputs, *operator.outputs)))
    inputs = [index for index in dict.fromkeys(operator.inputs) if stored[index].data is None]
    true = dict(zip((*operator.outputs, *inputs), (*part.outputs, *part.inputs), strict=False))
    tensors = tuple(
        replace(stored[i], shape=fixed(graph.tensors[true[i]].shape), free=()) if i in true else stored[i] for i in kept
    )
    reads, writes, fed = (tuple(map(kept.index, some)) for some in (operator.inputs, operator.outputs, inputs))
    return _only(tensors, replace(operator, inputs=reads, outputs=writes), fed)


def rescaled(cut: File, ratio: float, names: Iterable[str]) -> Iterator[Graph]:
    """What some runtimes make of it with another scale for its result, which is its last tensor."""
    *operands, y = cut.tensors
    y = replace(y, scales=(y.scales.astype(np.float64) * ratio).astype(np.float32))
    file = _only((*operands, y), cut.operators[0], cut.inputs)
    return (runtimes.called(name, "tflite").graph(file, ReadOptions()) for name in names)


def _only(tensors: tuple[FileTensor, ...], operator: FileOperator, inputs: tuple[int, ...]) -> File:
    codes = ((operator.name, operator.version),)
    file: File = File(tensors, (operator,), inputs, operator.outputs, (), 1, lambda _: file, codes, {})
    return file
