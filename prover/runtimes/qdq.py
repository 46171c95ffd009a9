"""Finds the groups of a QDQ graph: dequantisers, one float operator, and the quantiser behind it.

A runtime may replace such a group with one integer kernel. This knows no file format: only which node reads which
tensor, and what a `Vocabulary` says of the operators.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar


class Node(Protocol):
    """Tensors go by name, and "" is one that is left out."""

    @property
    def op(self) -> str: ...

    @property
    def inputs(self) -> Sequence[str]: ...

    @property
    def outputs(self) -> Sequence[str]: ...

    @property
    def reads(self) -> Sequence[str]:
        """The inputs that are given, and any other tensors that it uses."""


N = TypeVar("N", bound=Node)


@dataclass(frozen=True)
class Vocabulary:
    """By operator. A group reaches across `moves` at either end, and takes in `clamps` that follow its operator."""

    quantisers: Container[str]
    dequantisers: Container[str]
    moves: Container[str] = ()
    clamps: Container[str] = ()


@dataclass(frozen=True)
class Ending(Generic[N]):
    """The way from an operator to the one quantiser behind it: through some clamps, and then some moves.

    If it `is_exposed`, a float on the way is an output of the graph too.
    """

    clamps: tuple[N, ...]
    moves: tuple[N, ...]
    quantiser: N
    is_exposed: bool


class Groups(Generic[N]):
    """A node heads a group if its operands have a `dequantiser`, and it has an `ending`."""

    def __init__(self, nodes: Sequence[N], outputs: Collection[str], vocabulary: Vocabulary) -> None:
        self._most_steps, self._outputs, self._words = len(nodes), set(outputs), vocabulary
        self._writers = {name: node for node in nodes for name in node.outputs if name}
        self._readers: defaultdict[str, list[N]] = defaultdict(list)
        for node in nodes:
            for name in node.reads:
                self._readers[name].append(node)

    def dequantiser(self, name: str) -> N | None:
        """The one whose result a tensor is, at once or across moves."""
        writer = self._writers.get(name)
        for _ in range(self._most_steps):
            if not (writer and writer.op in self._words.moves and writer.inputs):
                break
            writer = self._writers.get(writer.inputs[0])
        return writer if writer and writer.op in self._words.dequantisers else None

    def ending(self, node: N) -> Ending[N] | None:
        """A quantiser can be carried back across moves only if nothing else needs the floats that are moved."""
        clamps: list[N] = []
        moves: list[N] = []
        last = node
        for _ in range(self._most_steps):
            reader = self.only_reader(last)
            if reader and reader.op in self._words.quantisers:
                exposed = [step.outputs[0] in self._outputs for step in (node, *clamps, *moves)]
                is_blocked = moves and any(exposed[len(clamps) :])
                return None if is_blocked else Ending(tuple(clamps), tuple(moves), reader, any(exposed))
            if reader and reader.op in self._words.moves:
                moves.append(reader)
            elif reader and reader.op in self._words.clamps and not moves:
                clamps.append(reader)
            else:
                break
            last = reader
        return None

    def only_reader(self, node: N) -> N | None:
        """The one node that reads a node's one result, as its first operand."""
        if not node.outputs or any(node.outputs[1:]):
            return None
        readers = self._readers[node.outputs[0]]
        return readers[0] if len(readers) == 1 and node.outputs[0] in readers[0].inputs[:1] else None

    def uses(self, node: N) -> int:
        """How often a node's results are read, or are outputs of the graph."""
        return sum(len(self._readers[name]) + (name in self._outputs) for name in node.outputs)

    def link(self, name: str) -> tuple[N, N] | None:
        """The quantiser and the dequantiser of a tensor that does nothing but join the two, for one use."""
        writer, readers = self._writers.get(name), self._readers[name]
        if not (writer and writer.op in self._words.quantisers and len(readers) == 1 and name not in self._outputs):
            return None
        (reader,) = readers
        return (writer, reader) if reader.op in self._words.dequantisers and self.uses(reader) == 1 else None
