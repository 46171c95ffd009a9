"""Lowers a graph to one list of stages, on which every later step works."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.errors import InputError, Refusal
from prover.graph.loops import Loop, Loops
from prover.graph.model import Graph, Node, State, Tensor
from prover.words import counted
from prover_encodings.algebra import Ints
from prover_encodings.errors import GeometryMismatch, InvalidOperator, expect
from prover_encodings.floats import from_ordinals, to_ordinals
from prover_encodings.loops import carried
from prover_encodings.operators.base import Operator
from prover_encodings.operators.loops import LoopBegin, LoopEnd
from prover_encodings.primitives.base import Fidelity
from prover_encodings.primitives.sources import Input
from prover_encodings.shapes import Shape, describe, free_axes, is_fixed
from prover_encodings.sites import Declared, Recorder, Role, Site, hold, type_limit
from prover_encodings.stage import Stage, any_between, constant

_GIVEN = (Role.INPUT, Role.WEIGHT, Role.BIAS)
"""A constant in these roles must be stored, whether or not its node runs."""

Probes = Callable[[Graph, int, Recorder], None]
"""Adds to a node the sites that only some target has."""


def to_integers(tensor: Tensor, values: NDArray[Any]) -> Ints:
    """A tensor's values as stages hold them."""
    if not tensor.is_integer:
        return to_ordinals(values)
    return (
        values.astype(np.int8)
        if values.dtype == bool
        else values.astype(object)
        if values.dtype == np.uint64
        else values
    )


def from_integers(tensor: Tensor, values: Ints) -> NDArray[Any]:
    return np.array(values if tensor.is_integer else from_ordinals(values), tensor.numpy_type, order="C")


def source_stage(tensor: Tensor, shape: Shape) -> Stage:
    """The stage of a tensor that no node computes."""
    if tensor.data is not None and tensor.data.size:
        view = to_integers(tensor, tensor.data).view()  # a proof freezes it, and should leave the graph's own array be
        return constant(view, not tensor.is_integer)
    return Stage(Input(tensor.input_range), (), shape, not tensor.is_integer)


def apply_operator(operator: Operator, at: Recorder, operands: Sequence[Stage]) -> list[Stage]:
    fewest, most = operator.arity
    wanted = str(fewest) if fewest == most else f"{fewest} to {most}"
    expect(fewest <= len(operands) <= most, f"it takes {wanted} operands, not {len(operands)}")
    expect(operator.takes_floats or not any(x.is_float for x in operands), "it takes no float operand")
    expect(at.outputs or not operator.computes, "it has no output")
    expect(not operator.computes or all(0 not in x.shape for x in operands), "an operand is empty")
    at.operands = operands
    result = operator.lower(at, *operands)
    results = [result] if isinstance(result, Stage) else list(result)
    expect(len(results) == len(at.outputs), f"it has {counted(len(results), 'output')}, not {len(at.outputs)}")
    return results


@dataclass(frozen=True, eq=False)
class Lowered:
    """A node's sites, and the stages that it adds to the program."""

    index: int
    sites: tuple[Site, ...]
    stages: tuple[Stage, ...]
    recorder: Recorder

    def site(self, name: str) -> Site:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Site]:
        return {site.name: site for site in reversed(self.sites)}


class Program:
    """A graph's stages, each after those that it reads. `shapes` gives free inputs a size."""

    def __init__(self, graph: Graph, shapes: Mapping[int, Shape] | None = None, probes: Probes | None = None) -> None:
        self.graph, self.probes = graph, probes
        self.stages: list[Stage] = []
        self.owner: list[int | None] = []
        """For each stage, its node; None for a graph input."""
        self.fidelity: list[Fidelity] = []
        """For each stage, the worst on any path to it."""
        self.tensors: dict[int, Stage] = {}
        self.nodes: dict[int, Lowered] = {}
        """In running order."""
        for index in graph.inputs:
            tensor = graph.tensors[index]
            self.tensors[index] = source_stage(tensor, (shapes or {}).get(index, tensor.shape))
            self._adopt([self.tensors[index]], None)
        self.inputs = {i: self.tensors[i] for i in graph.inputs if self.tensors[i].data is None}
        self.states = {state.tensor: self._begin(state) for state in graph.states}
        for index in graph.order:
            try:
                self.nodes[index] = self._lower(index, graph.nodes[index])
            except GeometryMismatch as error:
                raise Refusal(f"{graph.node_place(index)}: {error}", "geometry_mismatch") from None
            except InvalidOperator as error:
                raise Refusal(f"{graph.node_place(index)}: {error}") from None
        self._adopt([self._operand(index) for index in graph.outputs], None)
        self._adopt([self._operand(state.next) for state in graph.states], None)
        self.loops = Loops(self.stages, self.states.values())
        self.nexts = self.loops.nexts | {self.states[s.tensor]: self.tensors[s.next] for s in graph.states}
        """For each value that is carried, in a loop or as state, the stage that it takes next."""
        if any(self.tensors[index] in self.loops.around for index in (*graph.outputs, *(s.next for s in graph.states))):
            raise InputError("a value leaves a loop without being carried")
        if self.loops.ended_by:
            self.loops.take_in(self._uses())
        self._carry_fidelity()

    def _uses(self) -> Iterator[tuple[Stage, Loop | None]]:
        """What is computed or required, and between the ends of which loop. If that never turns, it breaks no claim."""
        graph, opened = self.graph, list[Loop | None]([None])
        for index, node in enumerate(graph.nodes):
            results = [self.tensors[tensor] for tensor in node.outputs]
            if isinstance(node.operator, LoopEnd) and results and self.loops.ended_by[results[0]] is opened[-1]:
                opened.pop()
                yield from ((final, opened[-1]) for final in results)
            elif isinstance(node.operator, LoopBegin):
                opened.append(self.loops.around[results[0]])
            for site in self.nodes[index].sites:
                if site.role not in _GIVEN or opened[-1] is None:
                    yield site.stage, opened[-1]
        yield from ((self.tensors[index], None) for index in (*graph.outputs, *(state.next for state in graph.states)))

    def _begin(self, state: State) -> Stage:
        initial, limit = self._operand(state.initial), type_limit(self.graph.tensors[state.tensor].dtype)
        if state.starts_anywhere:
            initial = any_between(constant(limit[0]), constant(limit[1]), initial)
        self.tensors[state.tensor] = stage = carried(initial, limit)
        stage.is_float = not self.graph.tensors[state.tensor].is_integer
        self._adopt([stage], None)
        return stage

    def _carry_fidelity(self) -> None:
        """What is carried is no better than its next value, nor than anything that its loop needs in order to turn.

        Enclosures are not carried from one step or turn to the next.
        """
        needs: dict[Stage, tuple[Stage, ...]] = {carry: (after,) for carry, after in self.nexts.items()}
        needs |= {stage: loop.finals[0].args for stage, loop in self.loops.around.items()}
        before = None
        while needs and before != self.fidelity:
            before = list(self.fidelity)
            for stage in self.stages:
                sources = (stage, *stage.args, *needs.get(stage, ()))
                worst = min(self.fidelity[source.index] for source in sources)
                is_carried = stage in needs or stage in self.loops.ended_by
                self.fidelity[stage.index] = (
                    min(worst, Fidelity.APPROXIMATE) if is_carried and worst is Fidelity.ENCLOSED else worst
                )

    def resized(self, shapes: Mapping[int, Shape]) -> "Program":
        return Program(self.graph, shapes, self.probes)

    @property
    def is_fixed(self) -> bool:
        return all(is_fixed(stage.shape) for stage in self.inputs.values())

    def sites(self) -> Iterable[tuple[int, Site]]:
        return ((node.index, site) for node in self.nodes.values() for site in node.sites)

    def ancestors(self, stages: Iterable[Stage], stop: Callable[[Stage], bool] = lambda _: False) -> list[Stage]:
        """The stages and all that they read, in running order, but for what lies behind a `stop`."""
        found = {stage.index: stage for stage in stages}
        pending = list(found.values())
        while pending:
            stage = pending.pop()
            for arg in () if stop(stage) else stage.args:
                if arg.index not in found:
                    found[arg.index] = arg
                    pending.append(arg)
        return [found[index] for index in sorted(found)]

    def history(self, stages: Iterable[Stage]) -> list[Stage]:
        """The stages and all that they depend on, in earlier steps and turns too."""
        found = self.ancestors(stages)
        while more := {self.nexts[stage] for stage in found if stage in self.nexts} - set(found):
            found = self.ancestors([*found, *more])
        return found

    def _operand(self, index: int) -> Stage:
        if index not in self.tensors:
            self.tensors[index] = source_stage(self.graph.tensors[index], self.graph.tensors[index].shape)
        return self.tensors[index]

    def _lower(self, index: int, node: Node) -> Lowered:
        graph, first = self.graph, len(self.stages)
        inputs, outputs = (
            [Declared(graph.tensors[i].dtype, graph.tensors[i].shape) for i in ids]
            for ids in (node.inputs, node.outputs)
        )
        at = Recorder(inputs, outputs, graph.strict)
        operands = [self._operand(i) for i in node.inputs]
        results = apply_operator(node.operator, at, operands)
        fatal = [site for site in at.sites if site.fatal]
        for place, (tensor, result) in enumerate(zip(node.outputs, results, strict=True)):
            self._check(tensor, result)
            _expect_no_stretching(at, result)
            if node.operator.computes and not result.is_float:
                limit = type_limit(graph.tensors[tensor].dtype)
                at.axis = at.axis if at.axis and -len(result.shape) <= at.axis else None
                at.mark(_numbered("out", place), result, Role.OUTPUT, limit, "the result must fit its type")
                result = hold(result, limit, fatal)
            self.tensors[tensor] = result
        for check in node.checks:
            check.lower(at, [self.tensors[tensor] for tensor in node.outputs])
        if self.probes:
            self.probes(graph, index, at)
        # A multiply-accumulate names its weights and bias itself.
        read = [
            Site(_numbered("in", place), Role.OPERAND if tensor in graph.producers else Role.INPUT, operand)
            for place, (tensor, operand) in enumerate(zip(node.inputs, operands, strict=True))
            if node.operator.computes and not operand.is_float and not (at.mac and place and operand.data is not None)
        ]
        sites = (*read, *at.sites)
        self._adopt([*(site.stage for site in sites), *(self.tensors[i] for i in node.outputs)], index)
        return Lowered(index, sites, tuple(self.stages[first:]), at)

    def _check(self, index: int, result: Stage) -> None:
        tensor, label = self.graph.tensors[index], self.graph.labels[index]
        expect(result.is_float != tensor.is_integer, f"its output {label} cannot have type {tensor.dtype}")
        agrees = len(tensor.shape) == len(result.shape) and all(
            declared in (None, found) for declared, found in zip(tensor.shape, result.shape, strict=True)
        )
        if not agrees:
            raise InvalidOperator(
                f"its output {label} has shape {describe(result.shape)}, not {describe(tensor.shape)}"
            )

    def _adopt(self, stages: Iterable[Stage], owner: int | None) -> None:
        """Places each stage after all that it reads."""
        pending = [(stage, False) for stage in stages][::-1]
        while pending:
            stage, is_ready = pending.pop()
            if stage.index >= 0:
                continue
            if is_ready or not stage.args:
                self._place(stage, owner)
                continue
            pending.append((stage, True))
            for guard, _ in reversed(stage.guards):
                pending.append((guard, False))
            for arg in reversed(stage.args):
                pending.append((arg, False))

    def _place(self, stage: Stage, owner: int | None) -> None:
        fidelity = stage.primitive.fidelity
        for arg in stage.args:
            fidelity = min(fidelity, self.fidelity[arg.index])
        stage.index = len(self.stages)
        self.stages.append(stage)
        self.owner.append(owner)
        self.fidelity.append(fidelity)


def _expect_no_stretching(at: Recorder, result: Stage) -> None:
    """Free lengths that meet must be equal: only a length that is 1 at every size broadcasts."""
    if all(is_fixed(declared.shape) for declared in at.inputs):
        return
    for axis in range(-len(result.shape), 0):
        pairs = zip(at.inputs, at.operands, strict=True)
        lengths = {x.shape[axis] for declared, x in pairs if axis in free_axes(declared.shape)}
        if result.shape[axis] != 1 and {1, result.shape[axis]} <= lengths:
            raise GeometryMismatch(f"shapes {' and '.join(describe(x.shape) for x in at.operands)} differ")


def _numbered(name: str, place: int) -> str:
    return f"{name}.{place}" if place else name


@lru_cache(maxsize=6)  # one for each runtime
def lowered(graph: Graph) -> Program:
    """With no probes. A reader checks a graph by lowering it, and most proofs then ask for the same program."""
    return Program(graph)


def checked(graph: Graph) -> Graph:
    """Refuses a graph whose operators do not suit their tensors."""
    if not graph.outputs:
        raise InputError("the graph has no output")
    lowered(graph)
    return graph
