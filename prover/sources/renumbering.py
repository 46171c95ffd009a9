"""A graph's parts, as they are numbered when its tensors follow those of another."""

from dataclasses import replace

import msgspec

from prover.graph.model import Graph, Node, State


def free_inputs(graph: Graph) -> list[int]:
    return [index for index in graph.inputs if graph.tensors[index].data is None]


def moved_node(node: Node, shift: int) -> Node:
    inputs, outputs = (tuple(index + shift for index in ids) for ids in (node.inputs, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)


def moved_state(state: State, shift: int) -> State:
    moved = {field: getattr(state, field) + shift for field in ("tensor", "initial", "next")}
    return msgspec.structs.replace(state, **moved)
