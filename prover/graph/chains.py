"""Runs of elementwise stages that together are one function of one tensor, such as a requantisation."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prover.graph.program import Program
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, dtype_for, hull, magnitude
from prover_encodings.primitives.elementwise import Elementwise
from prover_encodings.stage import Stage


@dataclass(frozen=True, eq=False)
class Chain:
    """The last of `stages` depends on `root` and on constants alone."""

    root: Stage
    stages: tuple[Stage, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Has length 1 along the axes on which the function is the same."""
        constants = [arg.data.shape for stage in self.stages for arg in stage.args if arg.data is not None]
        return np.broadcast_shapes((1,) * len(self.root.shape), *constants)

    def domain(self, root: Bounds[Ints]) -> Bounds[Ints]:
        """The root's range for each of the functions."""
        merged = hull(root, [axis for axis, n in enumerate(self.shape) if n == 1])
        dtype = dtype_for(4 * max(magnitude(merged.lo), magnitude(merged.hi)) + 4)
        return Bounds(*(np.broadcast_to(end, self.shape).astype(dtype) for end in (merged.lo, merged.hi)))

    def __call__(self, points: Ints) -> Ints:
        values = {self.root: points}
        for stage in self.stages:
            assert isinstance(stage.primitive, Elementwise)
            values[stage] = stage.primitive.apply(EXACT, *(values[a] if a.data is None else a.data for a in stage.args))
        return values[self.stages[-1]]

    def first_reaching(self, domain: Bounds[Ints], levels: Ints) -> Ints:
        """For each level along the first axis, the least point past the domain's start at which a
        rising function reaches it; the domain's end if there is none."""
        below, above = (np.stack([end] * len(levels)) for end in (domain.lo, domain.hi))
        for _ in range(magnitude(np.asarray(domain.hi - domain.lo)).bit_length()):
            middle = (below + above + 1) >> 1
            reached = self(middle) >= levels
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
        return above

    def knees(self, domain: Bounds[Ints]) -> Bounds[Ints]:
        """Where a rising function first leaves its least value, and first reaches its greatest."""
        found = self.first_reaching(domain, np.stack([EXACT.add(self(domain.lo), EXACT.constant(1)), self(domain.hi)]))
        # A flat function has both at the end.
        return Bounds(found[0, ...], np.maximum(found[:1], found[1:])[0, ...])


class Chains:
    """A tensor that several nodes read ends a chain, so that they share it."""

    def __init__(self, program: Program, ends: frozenset[Stage] = frozenset()) -> None:
        self._program = program
        readers = Counter(tensor for node in program.graph.nodes for tensor in set(node.inputs))
        ends |= {program.tensors[tensor] for tensor, count in readers.items() if count > 1}
        self._roots: dict[Stage, Stage] = {}
        for stage in program.stages:
            roots = {arg if arg in ends else self._roots.get(arg, arg) for arg in stage.args if arg.data is None}
            if isinstance(stage.primitive, Elementwise) and len(roots) == 1 and stage not in self._roots:
                (root,) = roots
                if root.shape == stage.shape and not root.is_float:
                    self._roots[stage] = root
        self._chains: dict[Stage, Chain] = {}

    def ending_at(self, stage: Stage) -> Chain | None:
        if stage not in self._roots or stage.is_float:
            return None
        if stage not in self._chains:
            root = self._roots[stage]
            inner = self._program.ancestors([stage], lambda s: s is root)
            self._chains[stage] = Chain(root, tuple(s for s in inner if s is not root and s.data is None))
        return self._chains[stage]
