"""A joint program as the aligner sees it: the checker's stages, and which are whose tensors."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache, cached_property

import numpy as np

from prover.graph.program import Program
from prover.sources.joining import Joint
from prover_checker import elementwise, evidence, moves
from prover_checker.integers import Array
from prover_encodings.operators.difference import SITE, Difference
from prover_encodings.sites import type_limit


class Sides:
    """The first side's stages come before `second`, and the second's before `end`. States come before both."""

    def __init__(self, joint: Joint, program: Program, stages: evidence.Program) -> None:
        self.joint, self.program, self.stages, graph = joint, program, stages, joint.graph
        self.nodes = [index for index, node in enumerate(graph.nodes) if isinstance(node.operator, Difference)]
        self.differences = [program.nodes[index].site(SITE).stage for index in self.nodes]
        self.second, self.end = self._start_of(joint.second), self._start_of(self.nodes[0])
        self.contents = cache(self._contents)

        self.tensors: dict[int, int] = {}
        """For each stage that is a tensor, the first such. Floats that an input's integers become are seen through."""
        fed = {tensor for node in graph.nodes if node.source_op == "INPUT" for tensor in node.outputs}
        for tensor, stage in program.tensors.items():
            if stage.data is None and stage.index >= 0 and not (stage.is_float and tensor in fed):
                self.tensors.setdefault(stage.index, tensor)
        self.compared = {program.tensors[graph.nodes[index].inputs[1]].index for index in self.nodes}

        self.carried: tuple[list[int], list[int]] = [], []
        for tensor, stage in program.states.items():
            self.carried[tensor >= joint.tensors].append(stage.index)
        for index, each in enumerate(stages):
            if each.op == "carry" and each.loop is not None:
                self.carried[index >= self.second].append(index)

    @property
    def is_fixed(self) -> bool:
        """The result of an operator that is not modelled may have any size."""
        return all(None not in stage.shape for stage in self.stages)

    def _start_of(self, node: int) -> int:
        owners = enumerate(self.program.owner)
        return next((index for index, owner in owners if owner is not None and owner >= node), len(self.stages))

    def _contents(self, constant: int) -> Hashable:
        data = self.stages[constant].params["data"]
        return data.shape, hash(tuple(data.flat) if data.dtype == object else data.astype(np.int64).tobytes())

    @cached_property
    def ends(self) -> set[int]:
        """The stages at which a chain of functions of one value ends: where that is summed, carried or joined."""
        ends: set[int] = set()
        for stage in self.stages:
            if stage.op not in (*elementwise.VALUES, *moves.MOVES, "choice"):
                ends.update(stage.args)
        for node in self.program.graph.nodes:
            operands = [self.program.tensors[tensor] for tensor in node.inputs]
            if len(variables := [stage.index for stage in operands if stage.data is None]) > 1:
                ends.update(variables)
        return ends

    def _label(self, index: int) -> str | int:
        """A tensor's name, or else its number in its own model."""
        tensor = self.tensors[index]
        return self.program.graph.tensors[tensor].name or tensor - self.joint.tensors * (index >= self.second)

    @cached_property
    def _named(self) -> dict[str | int, list[int]]:
        named = defaultdict(list)
        for index in self.tensors:
            if index < self.second:
                named[self._label(index)].append(index)
        return named

    def namesakes(self, index: int) -> list[int]:
        """The first side's tensors that have the name and the shape of one of the second's."""
        others = self._named[self._label(index)]
        return [other for other in others if self.stages[other].shape == self.stages[index].shape]

    def counterparts(self, index: int) -> list[int]:
        """Those namesakes that one kind of operator has made."""
        return [other for other in self.namesakes(index) if self._maker(other) == self._maker(index)]

    def _maker(self, index: int) -> tuple[str, str] | None:
        graph, node = self.program.graph, self.program.graph.producers.get(self.tensors[index])
        return None if node is None else (graph.nodes[node].source_op, graph.nodes[node].operator.name)

    def layer_name(self, index: int) -> str:
        graph, owner = self.program.graph, self.program.owner[index]
        node = None if owner is None else graph.nodes[owner]
        return "" if node is None else node.name or "".join(graph.tensors[tensor].name for tensor in node.outputs)

    def are_coded_alike(self, a: int, b: int) -> bool:
        one, other = (self.program.graph.tensors[self.tensors[index]] for index in (a, b))
        return (one.dtype, one.zero_point) == (other.dtype, other.zero_point)

    def offset(self, a: int, b: int) -> int:
        """By which two tensors differ if they mean the same."""
        one, other = (self.program.graph.tensors[self.tensors[index]] for index in (a, b))
        (least, most), (lo, hi) = type_limit(one.dtype), type_limit(other.dtype)
        return lo - least if most - least == hi - lo else 0

    @cached_property
    def _biases(self) -> dict[int, Array]:
        sums = (stage for stage in self.stages if stage.op == "add" and self.stages[stage.args[0]].op == "dot")
        added = {stage.args[0]: self.stages[stage.args[1]].params.get("data") for stage in sums}
        return {index: data.ravel() for index, data in added.items() if data is not None}

    def bias(self, index: int) -> Array:
        """What is added to each channel of a sum."""
        stage = self.stages[index]
        count, bias = stage.shape[stage.params["axis"]], self._biases.get(index, np.zeros(1, np.int64))
        return np.broadcast_to(bias if len(bias) == count else bias[:1], count)
