"""A network as tensors and nodes, whatever file it came from."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from prover import limits
from prover.errors import InputError
from prover_encodings.algebra import Interval, contains
from prover_encodings.floats import FINITE_ORDINALS
from prover_encodings.operators.base import Operator
from prover_encodings.operators.faults import Check, NoKernel
from prover_encodings.shapes import Shape, describe, filled
from prover_encodings.sites import INTEGER_TYPES

if TYPE_CHECKING:
    import networkx as nx

_STORED_AS = {"int4": "int8", "uint4": "uint8", "int48": "int64"}
FLOAT_TYPES = ("float16", "float32", "float64")

AssumptionKind = Literal[
    "input-range",
    "shape",
    "batch",
    "default",
    "conversion",
    "unclaimed",
    "runtime",
    "state",
    "tolerance",
    "ignored",
    "plugin",
    "pairing",
]


class Assumption(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Something that narrows a verdict. `text` says it in words, as a clause that can follow "assuming that".

    `subject` is the input that it is about, if it is about one. For the kind "runtime", it is the runtime that covers
    what this leaves out, if one does.
    """

    kind: AssumptionKind
    text: str
    subject: str = ""


class Grid(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The only values that a float input takes, because it carries integers: `origin` plus multiples of `step`."""

    step: float
    origin: float = 0

    def __post_init__(self) -> None:
        if not (0 < self.step < math.inf and math.isfinite(self.origin)):
            raise InputError("a grid needs a positive step and a finite origin")

    def rounded(self, values: NDArray[Any], rounding: np.ufunc = np.rint) -> NDArray[np.float32]:
        steps = rounding((values.astype(np.float64) - self.origin) / self.step)
        return np.asarray(steps * self.step + self.origin, np.float32)


@dataclass(frozen=True, eq=False)
class Tensor:
    """`dtype` is one of `INTEGER_TYPES` or `FLOAT_TYPES`, or any other name for data that only
    foreign nodes touch. `data` makes it a constant, or a graph input that must have that value.
    `limit` narrows a graph input's range; for floats it is in ordinals. `zero_point` is the value
    that stands for nothing. `scale` is what one step of an integer input or output is worth, if the
    model's file says so; it serves to quantise a user's floats and to join models, and a `.whg` file does not keep it.
    Nor does it keep `number`, which is the file's own for a tensor that has no name.
    """

    name: str
    dtype: str
    shape: Shape
    data: NDArray[Any] | None = None
    limit: Interval | None = None
    zero_point: int = 0
    grid: Grid | None = None
    scale: float | None = None
    number: int | None = None

    @property
    def is_integer(self) -> bool:
        return self.dtype in INTEGER_TYPES

    @property
    def numpy_type(self) -> np.dtype[Any]:
        known = self.is_integer or self.dtype in FLOAT_TYPES
        return np.dtype(_STORED_AS.get(self.dtype, self.dtype) if known else "float32")

    @property
    def input_range(self) -> Interval:
        return self.limit or INTEGER_TYPES.get(self.dtype, FINITE_ORDINALS)


@dataclass(frozen=True, eq=False)
class Node:
    """`source_op` is what the source file calls the operator. `origin` is where it stands there, in a format whose
    operators have no names; it is not stored. `checks` are claims that the operator is what the file means."""

    operator: Operator
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str = ""
    source_op: str = ""
    origin: tuple[int, int] | None = None
    checks: tuple[Check, ...] = ()


class State(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A tensor that holds the constant `initial` in the first step of a stream, and then what `next` was a step before.

    If it `starts_anywhere`, nothing sets it at first: a proof covers any contents, and a run takes `initial`.
    """

    tensor: int
    initial: int
    next: int
    starts_anywhere: bool = False


@dataclass(frozen=True, eq=False)
class Graph:
    """A network. Nodes refer to tensors by their place in `tensors`.

    `source` is the format that it was first read from, and `runtime` whose arithmetic it has. In a
    `strict` graph nothing is defined after any broken claim of the format's. `warnings` are the
    reader's. `assumptions` say where the graph covers less than the model that it was read from.
    With `states`, it is one step of a stream.
    """

    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    source: str = "whg"
    runtime: str = ""
    strict: bool = False
    warnings: tuple[str, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    states: tuple[State, ...] = ()

    def __post_init__(self) -> None:
        if len(self.nodes) > limits.MOST_NODES or len(self.tensors) > limits.MOST_TENSORS:
            raise InputError(f"a graph may have {limits.MOST_NODES} nodes and {limits.MOST_TENSORS} tensors")
        for index, tensor in enumerate(self.tensors):
            if complaint := tensor_fault(tensor):
                raise InputError(f"tensor {self.labels[index]}: {complaint}")
        self._check_edges()
        self._check_states()
        _ = self.order

    def _check_edges(self) -> None:
        users = [("the graph", self.inputs + self.outputs)]
        users += [("a state", (state.tensor, state.initial, state.next)) for state in self.states]
        users += [(f"node {index}", node.inputs + node.outputs) for index, node in enumerate(self.nodes)]
        for user, ids in users:
            if missing := [i for i in ids if not 0 <= i < len(self.tensors)]:
                raise InputError(f"{user} names tensor {missing[0]}, but there are {len(self.tensors)} tensors")
        defined = Counter(self.inputs)
        defined.update(i for i, t in enumerate(self.tensors) if t.data is not None and not defined[i])
        defined.update(state.tensor for state in self.states)
        defined.update(i for node in self.nodes for i in node.outputs)
        if twice := [i for i, count in defined.items() if count > 1]:
            raise InputError(f"tensor {self.labels[twice[0]]} gets its value in more than one place")
        for user, ids in users:
            if undefined := [i for i in ids if i not in defined]:
                raise InputError(f"{user} reads tensor {self.labels[undefined[0]]}, which nothing defines")

    def _check_states(self) -> None:
        if self.states and all(self.tensors[index].data is not None for index in self.inputs):
            raise InputError("a graph with state needs an input, whose stream counts its steps")
        for state in self.states:
            own, label = self.tensors[state.tensor], self.labels[state.tensor]
            if self.tensors[state.initial].data is None:
                raise InputError(f"state {label!r} has no initial value")
            for verb, other in ("starts as", self.tensors[state.initial]), ("is assigned", self.tensors[state.next]):
                if (other.dtype, other.shape) != (own.dtype, own.shape):
                    found, wanted = (f"{t.dtype} {describe(t.shape)}" for t in (other, own))
                    raise InputError(f"state {label!r} is {wanted}, but {verb} {found}")

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A distinct name for each tensor: its own or, if it has none, its number."""
        labels: dict[str, None] = {}
        ends = dict.fromkeys(i for i in self.inputs + self.outputs if 0 <= i < len(self.tensors))
        by_index = {}
        for index in (*ends, *(i for i in range(len(self.tensors)) if i not in ends)):
            label = self.tensors[index].name or str(index)
            while label in labels:
                label += f"#{index}"
            labels[label], by_index[index] = None, label
        return tuple(by_index[index] for index in range(len(self.tensors)))

    @cached_property
    def producers(self) -> dict[int, int]:
        return {tensor: index for index, node in enumerate(self.nodes) for tensor in node.outputs}

    @cached_property
    def edges(self) -> list[tuple[int, int]]:
        producers = self.producers
        return [(producers[t], index) for index, node in enumerate(self.nodes) for t in node.inputs if t in producers]

    @cached_property
    def network(self) -> "nx.DiGraph[int]":
        """Which node feeds which."""
        import networkx as nx  # slow to import, and most runs never need it

        network: nx.DiGraph[int] = nx.DiGraph()
        network.add_nodes_from(range(len(self.nodes)))
        network.add_edges_from(self.edges)
        return network

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The nodes in an order in which they can run, as near to the file's as possible."""
        if all(source < target for source, target in self.edges):
            return tuple(range(len(self.nodes)))
        import networkx as nx

        if not nx.is_directed_acyclic_graph(self.network):
            cycle = [str(edge[0]) for edge in nx.find_cycle(self.network)]
            raise InputError(f"there is a cycle through node {', '.join(cycle[:8])}")
        return tuple(nx.lexicographical_topological_sort(self.network))

    @property
    def missing_kernel(self) -> str:
        """What its runtime lacks, if it cannot load the model for that."""
        return next((node.operator.rule for node in self.nodes if isinstance(node.operator, NoKernel)), "")

    def node_name(self, index: int) -> str:
        node = self.nodes[index]
        return node.name or (self.labels[node.outputs[0]] if node.outputs else str(index))

    def node_place(self, index: int) -> str:
        node = self.nodes[index]
        return f"node {index} ({node.source_op or node.operator.name} {self.node_name(index)!r})"

    def assumes(self, kind: AssumptionKind, subject: str | None = None) -> bool:
        return any(each.kind == kind and subject in (None, each.subject) for each in self.assumptions)

    def without(self, kind: AssumptionKind, subject: str) -> "Graph":
        """With those assumptions taken off its list."""
        return replace(self, assumptions=tuple(a for a in self.assumptions if (a.kind, a.subject) != (kind, subject)))

    def with_tensor(self, index: int, **changes: Any) -> "Graph":
        tensors = list(self.tensors)
        tensors[index] = replace(tensors[index], **changes)
        return replace(self, tensors=tuple(tensors))


def tensor_fault(tensor: Tensor) -> str | None:
    if len(tensor.shape) > limits.MOST_AXES:
        return f"it has more than {limits.MOST_AXES} axes"
    lengths = filled(tensor.shape, 1)
    if min(lengths, default=0) < 0:
        return f"its shape {describe(tensor.shape)} is negative"
    if math.prod(lengths) > limits.MOST_ELEMENTS:
        return f"its shape {describe(tensor.shape)} has more than {limits.MOST_ELEMENTS} elements"
    whole = INTEGER_TYPES.get(tensor.dtype, FINITE_ORDINALS)
    if tensor.limit and tensor.limit[0] > tensor.limit[1]:
        return f"its range is empty: lo {tensor.limit[0]} is above hi {tensor.limit[1]}"
    if tensor.limit and not contains(whole, tensor.limit):
        return f"its range {tensor.limit[0]}..{tensor.limit[1]} does not fit {tensor.dtype}"
    data = tensor.data
    if data is None:
        return None
    if data.shape != tensor.shape or data.dtype != tensor.numpy_type:
        return f"its data is {data.dtype} {describe(data.shape)}, not {tensor.dtype} {describe(tensor.shape)}"
    if tensor.dtype in _STORED_AS and data.size and not contains(whole, (int(data.min()), int(data.max()))):
        return f"its data does not fit {tensor.dtype}"
    return None
