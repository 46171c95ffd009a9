"""Whether two runtimes have made the same graph of a model."""

import numpy as np

from prover.graph.model import Graph, Node, Tensor


def are_alike(a: Graph, b: Graph) -> bool:
    """Whether two graphs differ in nothing but their runtime's name."""

    def outline(graph: Graph) -> tuple[object, ...]:
        sizes = len(graph.nodes), len(graph.tensors)
        return *sizes, graph.inputs, graph.outputs, graph.strict, graph.warnings, graph.assumptions, graph.states

    return (
        outline(a) == outline(b)
        and all(map(_same_node, a.nodes, b.nodes))
        and all(map(_same_tensor, a.tensors, b.tensors))
    )


def _same_node(a: Node, b: Node) -> bool:
    return vars(a) == vars(b)


def _same_tensor(a: Tensor, b: Tensor) -> bool:
    if vars(a) | {"data": None} != vars(b) | {"data": None}:
        return False
    return a.data is b.data or (a.data is not None and b.data is not None and np.array_equal(a.data, b.data))
