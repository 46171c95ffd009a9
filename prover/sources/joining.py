"""Two graphs as one, side by side on the same inputs, with a node for the difference of each pair of outputs."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import msgspec
import numpy as np

from prover.errors import InputError
from prover.graph.model import Assumption, Graph, Grid, Node, State, Tensor
from prover.graph.program import checked
from prover.sources import grids
from prover.sources.renumbering import free_inputs, moved_node, moved_state
from prover_encodings.algebra import Interval, Ints
from prover_encodings.exact import integers, thresholds
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Dequantise
from prover_encodings.operators.difference import Difference
from prover_encodings.operators.faults import KernelFault, NoKernel
from prover_encodings.operators.feedback import Fed
from prover_encodings.operators.movement import Reshape, Transpose
from prover_encodings.operators.pointwise import Requantise
from prover_encodings.operators.requantisers import Shift
from prover_encodings.shapes import describe, fixed, is_fixed, size
from prover_encodings.sites import INTEGER_TYPES
from prover_encodings.stage import constant, ieee

_OFFSETS = {
    ("int8", "uint8"): 128,
    ("uint8", "int8"): -128,
    ("int16", "uint16"): 1 << 15,
    ("uint16", "int16"): -1 << 15,
}
"""What a stored value gains when it takes the other type."""


@dataclass(frozen=True)
class Joint:
    """The nodes before `second` are the first side's, and so are the first `tensors`. `numbers` has each
    node's number in its own model, if it has one. `inputs` are the second side's inputs, by their own names.
    """

    graph: Graph
    second: int
    tensors: int
    numbers: tuple[int | None, ...]
    inputs: dict[str, int]


def joined(a: Graph, b: Graph, at: Sequence[str] = ()) -> Joint:
    """`at` names the tensors to compare, in place of the outputs."""
    return _Joiner(a, b).joint(at)


class _Joiner:
    def __init__(self, a: Graph, b: Graph) -> None:
        self.a, self.b, self.shift = a, b, len(a.tensors)
        self.tensors = [*a.tensors, *b.tensors]
        self.assumptions = [  # no other pair covers what a side's runtime leaves out
            Assumption(each.kind, each.text) if each.kind == "runtime" else each
            for each in (*a.assumptions, *b.assumptions)
        ]
        self.inputs: list[int] = []
        self.rounded: dict[int, int] = {}
        """For each input that keeps to a grid, the tensor that both sides read in its place."""
        self.feeders: tuple[list[Node], list[Node]] = [], []
        """For each side, the nodes that make its inputs from the other's."""

    def joint(self, at: Sequence[str]) -> Joint:
        a, b = self.a, self.b
        for x, y in _paired(a, b, free_inputs(a), free_inputs(b), "input"):
            self._share(x, y + self.shift)
        if at:
            pairs = [(_tensor_called(a, name, 0), _tensor_called(b, name, -1)) for name in at]
        else:
            pairs = _paired(a, b, a.outputs, b.outputs, "output")
        differences = [self._moved(self._difference(x, y), 0) for x, y in pairs]

        first, second = (
            [*((None, node) for node in feeders), *((n, self._moved(side.nodes[n], shift)) for n in side.order)]
            for side, feeders, shift in zip((a, b), self.feeders, (0, self.shift), strict=True)
        )
        states = [*(self._moved_state(s, 0) for s in a.states), *(self._moved_state(s, self.shift) for s in b.states)]
        every = [node for _, node in (*first, *second)]
        kept = _kept(every, differences if at else ())
        needed = _needed(every, states, [*differences, *kept])
        kept |= {node for node in every if _is_needed(node, needed)}
        first, second = ([(n, node) for n, node in side if node in kept] for side in (first, second))
        numbers, nodes = zip(*first, *second, *((None, node) for node in differences), strict=True)
        graph = Graph(
            tuple(self.tensors),
            nodes,
            tuple(self.inputs),
            tuple(node.inputs[0] for node in differences),
            strict=a.strict or b.strict,
            warnings=tuple(dict.fromkeys((*a.warnings, *b.warnings))),
            assumptions=tuple(dict.fromkeys(self.assumptions)),
            states=tuple(state for state in states if state.tensor in needed),
        )
        return Joint(
            checked(graph), len(first), self.shift, numbers, {b.labels[y]: y + self.shift for y in free_inputs(b)}
        )

    def _moved(self, node: Node, shift: int) -> Node:
        node = moved_node(node, shift)
        return replace(node, inputs=tuple(self.rounded.get(index, index) for index in node.inputs))

    def _moved_state(self, state: State, shift: int) -> State:
        state = moved_state(state, shift)
        return msgspec.structs.replace(state, next=self.rounded.get(state.next, state.next))

    def _share(self, x: int, y: int) -> None:
        """One of two inputs is the joint graph's, and the other is made from it. Integers come before floats."""
        is_swapped = self.tensors[y].is_integer and not self.tensors[x].is_integer
        given, made = (y, x) if is_swapped else (x, y)
        source, target, nodes = self.tensors[given], self.tensors[made], self.feeders[not is_swapped]
        for tensor in source, target:
            if not is_fixed(tensor.shape):
                raise InputError(
                    f"input {tensor.name!r} is {describe(tensor.shape)}; fix its free lengths with --shape"
                )
        self.inputs.append(given)
        self.tensors[made] = replace(target, limit=None, grid=None)

        conversion = self._conversion(given, target)
        value = self._on_grid(given) if self.tensors[given].grid else given
        if conversion:
            value = self._added(nodes, conversion, value, replace(target, shape=source.shape))
        if axes := self._layout(source, target, "input"):
            shape = tuple(source.shape[axis] for axis in axes)
            value = self._added(nodes, Transpose(axes), value, replace(target, shape=shape))
        nodes.append(Node(Reshape(fixed(target.shape)), (value,), (made,), target.name, "INPUT"))

    def _added(self, nodes: list[Node], operator: Operator, operand: int, like: Tensor, *constants: Ints) -> int:
        first = len(self.tensors)
        self.tensors += [Tensor("", "int64", data.shape, data.astype(np.int64)) for data in constants]
        self.tensors.append(Tensor("", like.dtype, like.shape, zero_point=like.zero_point))
        result = len(self.tensors) - 1
        nodes.append(Node(operator, (operand, *range(first, result)), (result,), like.name, "INPUT"))
        return result

    def _on_grid(self, given: int) -> int:
        """A proof covers every float in an input's range, so both sides get the nearest value of its grid."""
        tensor, nodes = self.tensors[given], self.feeders[0]
        operator, constants = grids.to_steps(tensor)
        steps = self._added(nodes, operator, given, replace(tensor, dtype="int64"), *constants)
        operator, constants = grids.from_steps(tensor)
        self.rounded[given] = self._added(nodes, operator, steps, tensor, *constants)
        return self.rounded[given]

    def _conversion(self, given: int, target: Tensor) -> Operator | None:
        """The input keeps to what both sides take."""
        source, names = self.tensors[given], f"{self.tensors[given].name!r} and {target.name!r}"
        if source.is_integer != target.is_integer:
            return self._dequantisation(given, target)
        if source.scale and target.scale and source.scale != target.scale:
            self._assume(f"the inputs {names} get the same integers, though their scales differ", source.name)
        offset = _OFFSETS.get((source.dtype, target.dtype), 0)
        if offset:
            self._assume(f"the {target.dtype} input is the {source.dtype} one plus {offset}", source.name)
        if source.scale and target.scale and source.zero_point + offset != target.zero_point:
            self._assume(f"the integers of the inputs {names} go together, though their zero points differ")
        least, most = target.input_range
        self._narrow(given, target, (least - offset, most - offset))
        if grid := grids.common(source, target):
            self.tensors[given] = grids.kept_to(self.tensors[given], grid)
            if source.grid != target.grid:
                self._assume(f"input {source.name!r} moves in steps of {grid.step:g}, as one side's type does")
        return Requantise(Shift(zero_point=offset), -1) if source.dtype != target.dtype and source.is_integer else None

    def _dequantisation(self, given: int, target: Tensor) -> Operator:
        source, names = self.tensors[given], f"{self.tensors[given].name!r} and {target.name!r}"
        if (scale := source.scale) is None:
            raise InputError(f"the inputs {names} are {source.dtype} and {target.dtype}, and no scale relates them")
        if target.grid and not grids.lies_on(Grid(scale), target.grid):
            raise InputError(f"the inputs {names} move in steps of {scale:g} and {target.grid.step:g}")

        def dequantised(values: Ints) -> Ints:
            return ieee(constant(values) - source.zero_point, ("multiply", scale)).known

        (lo, hi), (least, most) = source.input_range, target.input_range
        first, past = thresholds(dequantised, (lo, hi + 1), integers([least, most + 1])).tolist()
        self._narrow(given, target, (first, past - 1))
        self._assume(f"input {target.name!r} is the other side's {source.name!r}, dequantised", source.name)
        return Dequantise((scale,), (source.zero_point,))

    def _narrow(self, given: int, target: Tensor, taken: Interval) -> None:
        """To the values that the other side takes."""
        source = self.tensors[given]
        both = max(source.input_range[0], taken[0]), min(source.input_range[1], taken[1])
        if both[0] > both[1]:
            raise InputError(f"the inputs {source.name!r} and {target.name!r} have no value in common")
        if source.is_integer and not both == source.input_range == taken:
            self._assume(f"input {source.name!r} lies in {both[0]}..{both[1]}, which both sides take", source.name)
        if both != source.input_range:
            self.tensors[given] = replace(source, limit=both)

    def _assume(self, text: str, subject: str = "") -> None:
        self.assumptions.append(Assumption("pairing", text, subject))

    def _layout(self, source: Tensor, target: Tensor, what: str) -> tuple[int, ...]:
        """The transposition that gives one tensor the other's order; () for none."""
        have, want = fixed(source.shape), fixed(target.shape)
        shapes = f"{describe(have)} and {describe(want)}"
        if size(have) != size(want):
            raise InputError(f"the {what}s {source.name!r} and {target.name!r} are {shapes}, which cannot be compared")
        if [n for n in have if n > 1] == [n for n in want if n > 1]:
            return ()
        inner = range(1, len(have))
        for axes in (0, len(have) - 1, *inner[:-1]), (0, *inner[1:], 1):
            if len(have) > 2 and tuple(have[axis] for axis in axes) == want:
                self._assume(f"the {what}s of shapes {shapes} differ in the place of their channels")
                return axes
        self._assume(f"the {what}s of shapes {shapes} have their values in the same order")
        return ()

    def _difference(self, x: int, y: int) -> Node:
        """Outputs that are dequantised alike are compared as integers, so that a step is theirs."""
        name, (whole_x, scaling_x), (whole_y, scaling_y) = self.a.labels[x], _undone(self.a, x), _undone(self.b, y)
        a, b = self.a.tensors[x], self.b.tensors[y]
        if not (is_fixed(a.shape) and is_fixed(b.shape)):
            raise InputError(f"the shape of output {name!r} is not known")
        offset = _OFFSETS.get((a.dtype, b.dtype), 0)
        if a.is_integer != b.is_integer:
            if not (scaling_x or scaling_y):
                raise InputError(f"the outputs {name!r} and {self.b.labels[y]!r} are {a.dtype} and {b.dtype}")
            self._assume(f"the integers of output {name!r} have one scale on both sides")
            x, y = whole_x, whole_y
            offset = _OFFSETS.get((self.a.tensors[x].dtype, self.b.tensors[y].dtype), 0)
        elif scaling_x and scaling_y and scaling_x.scale == scaling_y.scale:
            x, y, offset = whole_x, whole_y, scaling_y.zero_point[0] - scaling_x.zero_point[0]
        elif offset:
            self._assume(f"the {b.dtype} output is to be the {a.dtype} one plus {offset}")
        axes = self._layout(b, a, "output")
        return Node(Difference(axes, offset), (x, y + self.shift), (), name, "COMPARE")


def _paired(a: Graph, b: Graph, some: Sequence[int], others: Sequence[int], what: str) -> list[tuple[int, int]]:
    """By name if both sides have the same names, and otherwise in order."""
    if len(some) != len(others):
        advice = "; name a tensor of both with --at" * (what == "output")
        raise InputError(f"the models have {len(some)} and {len(others)} {what}s{advice}")
    by_name = {b.labels[index]: index for index in others}
    if by_name.keys() == {a.labels[index] for index in some}:
        return [(index, by_name[a.labels[index]]) for index in some]
    return list(zip(some, others, strict=True))


def _tensor_called(graph: Graph, name: str, side: int) -> int:
    """By its name, in which `*` stands for any text; or as the operand of an operator. `A=B` has one for each side."""
    known = [index for index in (*graph.inputs, *graph.producers) if graph.tensors[index].data is None]
    labels = {graph.labels[index]: index for index in known}
    if name not in labels and "=" in name:
        name = name.split("=", 1)[side]
    if name in labels:
        return labels[name]
    pattern = name.replace("[", "[[]").replace("?", "[?]")
    found = [index for label, index in labels.items() if fnmatch.fnmatchcase(label, pattern)]
    found = found or [node.inputs[0] for node in graph.nodes if node.source_op.lower() == name.lower() and node.inputs]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"--at: {name!r} names {len(found)} tensors, such as {graph.labels[found[0]]!r}")
    near = get_close_matches(name, labels, 1, 0)
    raise InputError(f"--at: there is no tensor or operator {name!r}; is {near[0]!r} meant?")


def _undone(graph: Graph, index: int) -> tuple[int, Dequantise | None]:
    """The integers of which a tensor is the dequantisation, with one scale; or else the tensor itself."""
    node = graph.nodes[graph.producers[index]] if index in graph.producers else None
    if (
        node
        and isinstance(node.operator, Dequantise)
        and len(node.operator.scale) == len(node.operator.zero_point) == 1
    ):
        lo, hi = INTEGER_TYPES[graph.tensors[node.inputs[0]].dtype]
        if hi - lo < 1 << 16:  # so that no two integers give one float
            return node.inputs[0], node.operator
    return index, None


def _kept(nodes: Sequence[Node], cuts: Sequence[Node]) -> set[Node]:
    """The nodes that count even if no difference reads them: premises, and those that may say that their model
    does not run as it was read. The last are left out behind the `cuts`."""
    compared, behind = {index for node in cuts for index in node.inputs}, set[int]()
    kept = {node for node in nodes if node.source_op == "INPUT" or isinstance(node.operator, Fed | NoKernel)}
    for node in nodes:
        if not behind.isdisjoint(node.inputs) or (node.outputs and not compared.isdisjoint(node.inputs)):
            behind.update(node.outputs)
        elif not node.outputs or isinstance(node.operator, KernelFault):
            kept.add(node)
    return kept


def _needed(nodes: Sequence[Node], states: Sequence[State], readers: Sequence[Node]) -> set[int]:
    """The tensors on which some readers depend, in this step or an earlier one."""
    sources = {index: node.inputs + node.outputs for node in nodes for index in node.outputs}
    sources |= {state.tensor: (state.next,) for state in states}
    pending = [index for node in readers for index in node.inputs]
    needed = set(pending)
    while pending:
        fresh = set(sources.get(pending.pop(), ())) - needed
        needed |= fresh
        pending += fresh
    return needed


def _is_needed(node: Node, needed: set[int]) -> bool:
    return not needed.isdisjoint(node.outputs) if node.outputs else needed.issuperset(node.inputs)
