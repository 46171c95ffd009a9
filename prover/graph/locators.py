"""Finds a layer again in a later version of its model, where the nodes may have other numbers."""

from collections import Counter
from dataclasses import dataclass, field

from prover.graph.model import Graph


@dataclass(frozen=True)
class Locator:
    """It is the `nth` node that has this operator and this name in the file. The name may be empty."""

    op: str = ""
    name: str = ""
    nth: int = 1
    tensor: int | None = field(default=None, compare=False)
    """The file's number for the layer's result, if that has no name."""


def locators(graph: Graph) -> list[Locator]:
    """One for each node."""
    seen: Counter[tuple[str, str]] = Counter()
    found = []
    for node in graph.nodes:
        result = graph.tensors[node.outputs[0]] if node.outputs else None
        op, name = node.source_op or node.operator.name, node.name or (result.name if result else "")
        seen[op, name] += 1
        found.append(Locator(op, name, seen[op, name], result.number if result and not name else None))
    return found
