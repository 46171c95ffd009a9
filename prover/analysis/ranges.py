"""A proved range for every stage, from the primitives' range rules and any tighter facts."""

import copy
from collections.abc import Sequence

import numpy as np

from prover.clock import Deadline
from prover.graph.program import Program
from prover_encodings.algebra import Bounds, Interval, Ints, contains
from prover_encodings.exact import ends, hull, intersection, uniform
from prover_encodings.primitives.base import Grain
from prover_encodings.stage import Stage


class NotProved(Exception):
    """Some evidence does not show what it was offered for."""


class RangeAnalysis:
    """Stages are looked up by their place, so those of a resized program serve too.

    RangeAnalysis are worked out in order as they are first needed, so that a solver can start on the first node.
    """

    def __init__(self, program: Program, grain: Grain = Grain.CHANNEL) -> None:
        self.program, self.grain = program, grain
        self._ruled: list[Bounds[Ints]] = []
        self._known: list[Bounds[Ints]] = []
        self._ends: dict[int, Interval] = {}
        self._merged = {program.tensors[t] for t in program.graph.producers} if grain is Grain.TENSOR else set()

    def _work_out(self, count: int) -> None:
        for stage in self.program.stages[len(self._known) : count]:
            ruled = self._apply(stage)
            self._ruled[stage.index :] = [ruled]
            self._known.append(hull(ruled) if stage in self._merged else ruled)

    def __getitem__(self, stage: Stage) -> Bounds[Ints]:
        if stage.index >= len(self._known):
            self._work_out(stage.index + 1)
        return self._known[stage.index]

    def ruled(self, stage: Stage) -> Bounds[Ints]:
        """What the stage's rule makes of its arguments' ranges, before any fact about the stage."""
        self._work_out(stage.index + 1)
        return self._ruled[stage.index]

    def ends(self, stage: Stage) -> Interval:
        if stage.index not in self._ends:
            self._ends[stage.index] = ends(self[stage])
        return self._ends[stage.index]

    def trusted(self, stage: Stage) -> bool:
        """Whether the format's claims that this stage relies on are proved."""
        return all(contains(limit, self.ends(guard)) for guard, limit in stage.guards)

    def rule(self, stage: Stage, args: Sequence[Bounds[Ints]]) -> Bounds[Ints]:
        if not self.trusted(stage):
            return uniform(stage.guards[0][1], len(stage.shape))
        return stage.primitive.bounds(stage.shapes, self.grain, *args)

    def _apply(self, stage: Stage) -> Bounds[Ints]:
        return self.rule(stage, [self[arg] for arg in stage.args])

    def copy(self) -> "RangeAnalysis":
        self._work_out(len(self.program.stages))
        twin = copy.copy(self)
        twin._ruled, twin._known, twin._ends = list(self._ruled), list(self._known), dict(self._ends)
        return twin

    def tighten(self, stage: Stage, bounds: Bounds[Ints]) -> None:
        """Takes a proved fact, and carries it to the later stages."""
        self._work_out(len(self.program.stages))
        changed = {stage.index} if self._narrow(stage, bounds) else set()
        for later in self.program.stages[stage.index + 1 :] if changed else ():
            if any(s.index in changed for s in (*later.args, *(guard for guard, _ in later.guards))) and self._redo(
                later
            ):
                changed.add(later.index)

    def refine(self, deadline: Deadline) -> None:
        """From now on each element of a sum has its own range."""
        self._work_out(len(self.program.stages))
        self.grain = Grain.ELEMENT
        for stage in self.program.stages:
            deadline.check()
            if stage.args:
                self._redo(stage)

    def _redo(self, stage: Stage) -> bool:
        self._ruled[stage.index] = self._apply(stage)
        return self._narrow(stage, self._ruled[stage.index])

    def _narrow(self, stage: Stage, bounds: Bounds[Ints]) -> bool:
        old = self[stage]
        if not (np.any(bounds.lo > old.lo) or np.any(bounds.hi < old.hi)):
            return False
        new = intersection(old, bounds)
        assert not np.any(new.lo > new.hi), "two proved ranges contradict each other"
        self._known[stage.index] = new
        self._ends.pop(stage.index, None)
        return True
