"""Cuts a graph at the tensors that a real runtime shows, so that each node is judged on that runtime's own operands."""

from collections.abc import Iterable
from dataclasses import replace

from msgspec import structs

from prover.graph.program import Program


def cut(program: Program, shown: Iterable[int]) -> tuple[Program, dict[int, int]]:
    """Whatever read a shown tensor now reads a new input. Also gives, for each tensor that was cut, that input."""
    graph = program.graph
    computed = [index for index in shown if index in graph.producers and program.tensors[index].data is None]
    if not computed:
        return program, {}
    copies = {index: len(graph.tensors) + place for place, index in enumerate(computed)}
    tensors = (replace(graph.tensors[index], name="", shape=program.tensors[index].shape) for index in computed)
    pieces = replace(
        graph,
        tensors=(*graph.tensors, *tensors),
        nodes=tuple(replace(node, inputs=tuple(copies.get(i, i) for i in node.inputs)) for node in graph.nodes),
        inputs=(*graph.inputs, *copies.values()),
        states=tuple(structs.replace(state, next=copies.get(state.next, state.next)) for state in graph.states),
    )
    return Program(pieces, {index: stage.shape for index, stage in program.inputs.items()}), copies
