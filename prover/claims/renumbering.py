"""Fits a certificate that release 0.1.0 wrote for an ONNX model to the graph of today, which may have more nodes.

Any pairing of entries and nodes is sound, since each figure is then claimed of the node that it is paired with.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import groupby

from msgspec.structs import replace

from prover.formats.certificate import NodeEntry
from prover.graph.model import Graph, Node
from prover_encodings.operators.linear import Linear

_ADDED = {("subtract", "DequantizeLinear"), *(("clamp", f"Gather{kind}") for kind in ("", "Elements", "ND"))}
"""By operator, and the file's name for it. A `held` may be added to any."""

_WITHOUT_FIGURES = "foreign", "gather"
"""What that release made of the operators that it did not follow."""


def renumbered(entries: Sequence[NodeEntry], graph: Graph) -> dict[int, NodeEntry] | None:
    """By node, the entries with today's numbers. None unless they are all that the release wrote for such a graph."""
    if graph.source != "onnx" or [entry.op for entry in entries] == [node.operator.name for node in graph.nodes]:
        return None
    pending, paired = list(entries), {}
    for group in _by_source(graph):
        nodes, count = {index: graph.nodes[index] for index in group}, len(pending)
        for index, node in nodes.items():
            if pending and pending[0].op == node.operator.name:
                paired[index] = _for_node(pending.pop(0), index, node, graph)
        rest = [node for index, node in nodes.items() if index not in paired]
        if all((node.operator.name, node.source_op) in _ADDED for node in rest):
            continue
        was_foreign = pending and len(pending) == count and pending.pop(0).op in _WITHOUT_FIGURES
        if not was_foreign or any(isinstance(node.operator, Linear) and node.source_op != "Einsum" for node in rest):
            return None
    return None if pending else paired


def _by_source(graph: Graph) -> Iterator[list[int]]:
    """The nodes that stand for each of the file's."""
    indices = (index for index, node in enumerate(graph.nodes) if node.operator.name != "held")
    return (list(group) for _, group in groupby(indices, lambda i: (graph.nodes[i].name, graph.nodes[i].source_op)))


def _for_node(entry: NodeEntry, index: int, node: Node, graph: Graph) -> NodeEntry:
    outputs = [tensor for tensor in node.outputs if graph.tensors[tensor].is_integer]
    if len(outputs) == len(entry.out):
        pairs = zip(entry.out, outputs, strict=True)
        entry = replace(entry, out=tuple(replace(out, tensor=Decimal(tensor)) for out, tensor in pairs))
    return replace(entry, index=Decimal(index))
