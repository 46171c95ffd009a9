"""A range for every stage, from the primitives' range rules and any tighter facts."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from prover.analysis import rules
from prover.analysis.rules.grain import Grain
from prover.clock import Deadline
from prover.graph.program import Program
from prover.verdicts.plain import Interner
from prover_encodings.algebra import Bounds, Interval, Ints, contains
from prover_encodings.exact import ends, hull, intersection, uniform
from prover_encodings.primitives.loops import Carry
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.sums import Dot
from prover_encodings.stage import Stage

_MOST_COMPARED = 1 << 16
_MOST_MOVED = 1 << 12


class Rulings:
    """The ranges that the rules have given, for the like stages of a model's other runtimes to use again."""

    def __init__(self, interner: Interner) -> None:
        self._interner = interner
        self._ruled: dict[Hashable, Bounds[Ints]] = {}
        self._equal: dict[Hashable, Bounds[Ints]] = {}

    def of(self, stage: Stage, args: Sequence[Bounds[Ints]], rule: Callable[[], Bounds[Ints]]) -> Bounds[Ints]:
        op, params = self._interner.primitive(stage.primitive)
        limit = stage.primitive.limit if isinstance(stage.primitive, Carry) else None  # which the checker is not told
        key = op, id(params), limit, stage.shape, *args, *[arg.shape for arg in stage.args]
        if key not in self._ruled:
            self._ruled[key] = rule()
        return self._ruled[key]

    def first_equal(self, bounds: Bounds[Ints]) -> Bounds[Ints]:
        """Two ways to round mostly give a tensor one range, and then the next sum is the same on both runtimes."""
        ends = bounds.lo, bounds.hi
        if any(end.dtype.hasobject or end.size > _MOST_COMPARED for end in ends):
            return bounds
        return self._equal.setdefault(tuple((end.shape, end.astype(np.int64).tobytes()) for end in ends), bounds)


class RangeAnalysis:
    """Stages are looked up by their place, so those of a resized program serve too.

    Ranges are worked out in order, as they are first needed. Analyses that share `rulings` must have one grain.
    """

    def __init__(self, program: Program, grain: Grain = Grain.CHANNEL, rulings: Rulings | None = None) -> None:
        self.program, self.grain, self._rulings = program, grain, rulings
        self._known: list[Bounds[Ints]] = []
        self._ends: dict[int, Interval] = {}
        self._results = {program.tensors[t] for t in program.graph.producers}

    def _work_out(self, count: int) -> None:
        for stage in self.program.stages[len(self._known) : count]:
            ruled = self._apply(stage, self._rulings)
            if (stage in self._results and self.grain is Grain.TENSOR) or self._is_needlessly_fine(stage, ruled):
                ruled = hull(ruled)
            if stage in self._results and self._rulings and stage.data is None:
                ruled = self._rulings.first_equal(ruled)
            self._known.append(ruled)

    def _is_needlessly_fine(self, stage: Stage, bounds: Bounds[Ints]) -> bool:
        """A detector's heads spread their channels' ranges over many elements, of which only a sum would make use."""
        is_spread = isinstance(stage.primitive, Move) and max(bounds.lo.size, bounds.hi.size) > _MOST_MOVED
        return is_spread and self.grain is Grain.CHANNEL and stage not in self._summed

    @cached_property
    def _summed(self) -> set[Stage]:
        return set(self.program.history(stage for stage in self.program.stages if isinstance(stage.primitive, Dot)))

    def __getitem__(self, stage: Stage) -> Bounds[Ints]:
        if stage.index >= len(self._known):
            self._work_out(stage.index + 1)
        return self._known[stage.index]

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
        return rules.bounds(stage, self.grain, *args)

    def _apply(self, stage: Stage, rulings: Rulings | None = None) -> Bounds[Ints]:
        args = [self[arg] for arg in stage.args]
        if stage.guards:  # a register holds its value as it is, or else anything
            return args[0] if self.trusted(stage) else uniform(stage.guards[0][1], len(stage.shape))
        if self.program.nexts.get(stage) is stage:  # it is carried unchanged
            return args[0]
        rule = partial(rules.bounds, stage, self.grain, *args)
        return rulings.of(stage, args, rule) if rulings else rule()

    def copy(self) -> "RangeAnalysis":
        self._work_out(len(self.program.stages))
        twin = copy.copy(self)
        twin._known, twin._ends = list(self._known), dict(self._ends)
        return twin

    def is_tighter(self, stage: Stage, bounds: Bounds[Ints]) -> bool:
        return bool(np.any(bounds.lo > self[stage].lo) or np.any(bounds.hi < self[stage].hi))

    def tighten(self, stage: Stage, bounds: Bounds[Ints]) -> None:
        """Takes a fact, and carries it to the later stages."""
        self._work_out(len(self.program.stages))
        if self._narrow(stage, bounds):
            self._spread({stage.index})

    def _spread(self, changed: set[int]) -> None:
        for later in self.program.stages[min(changed, default=len(self.program.stages)) + 1 :]:
            sources = (*later.args, *(guard for guard, _ in later.guards))
            if any(source.index in changed for source in sources) and self._redo(later):
                changed.add(later.index)

    def supposing(self, invariant: Mapping[Stage, Bounds[Ints]]) -> "RangeAnalysis":
        """The ranges that follow if some carried values keep to these."""
        twin = self.copy()
        twin._spread({carry.index for carry, bounds in invariant.items() if twin._narrow(carry, bounds)})
        return twin

    def refine(self, deadline: Deadline) -> None:
        """From now on each element of a sum has its own range."""
        self._work_out(len(self.program.stages))
        self.grain = Grain.ELEMENT
        for stage in self.program.stages:
            deadline.check()
            if stage.args:
                self._redo(stage)

    def _redo(self, stage: Stage) -> bool:
        return self._narrow(stage, self._apply(stage))

    def _narrow(self, stage: Stage, bounds: Bounds[Ints]) -> bool:
        if not self.is_tighter(stage, bounds):
            return False
        new = intersection(self[stage], bounds)
        assert not np.any(new.lo > new.hi), "two proved ranges contradict each other"
        self._known[stage.index] = new
        self._ends.pop(stage.index, None)
        return True
