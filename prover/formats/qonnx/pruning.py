"""Drops the floats that were read beside the integers, and that nothing turned out to need."""

from collections.abc import Container, Sequence
from dataclasses import replace

from prover.graph.model import Graph, Node
from prover_encodings.operators.fpga import Typed


def pruned(graph: Graph, named: Container[str]) -> Graph:
    """Keeps the outputs, the `named` tensors, and every node that has a claim or may hide one."""
    needed = {*graph.inputs, *graph.outputs, *(i for i in graph.producers if graph.tensors[i].name in named)}
    nodes: list[Node] = []
    for node in (graph.nodes[index] for index in reversed(graph.order)):
        operator = node.operator
        claims = operator.computes and any(graph.tensors[i].is_integer for i in node.outputs)
        if claims or isinstance(operator, Typed) or not operator.modelled or needed.intersection(node.outputs):
            needed.update(node.inputs, node.outputs)
            nodes.append(node)
    number = {old: new for new, old in enumerate(sorted(needed))}

    def renumbered(ids: Sequence[int]) -> tuple[int, ...]:
        return tuple(number[index] for index in ids)

    return replace(
        graph,
        tensors=tuple(graph.tensors[index] for index in number),
        nodes=tuple(replace(n, inputs=renumbered(n.inputs), outputs=renumbered(n.outputs)) for n in reversed(nodes)),
        inputs=renumbered(graph.inputs),
        outputs=renumbered(graph.outputs),
    )
