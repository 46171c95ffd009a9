"""Tightens the sums before a goal with linear bounds, and then by splitting."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from prover.analysis.linear import LinearBound, signed_aims
from prover.analysis.relaxation import is_weighted_sum
from prover.analysis.splitting import Splitter
from prover.decide.goals import Goal
from prover.decide.ledger import Ledger
from prover.decide.sums import Sums
from prover.search.line_slopes import find_slopes
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.stage import Stage

_FEW_LEAVES, _MOST_SPLIT_LEAVES = 16, 256
_MOST_POSITIONS = 1 << 10
_FIRST_SPLITS = 1e5
_WORTHWHILE, _NEAR = 0.3, 0.1
_TRIPLINGS, _PATIENCE = 3, 10
_FINEST_ROUND = 4


@dataclass
class _Splitting:
    bound: LinearBound
    splitters: list[Splitter]
    first_splits: float
    excess: list[float] = field(default_factory=list)
    """How far from the aims each tripling of the splits left it."""

    @property
    def is_promising(self) -> bool:
        """Each tripling gains about as much as the last, which tells whether it will ever do."""
        if len(self.excess) < 2:
            return min(self.excess, default=1) > 0
        patience = _PATIENCE * (_TRIPLINGS if len(self.excess) == 2 else 1)
        return 0 < self.excess[-1] <= patience * (self.excess[-2] - self.excess[-1])


class Lines:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._sums = ledger, Sums(ledger)
        self._hopeless: set[Stage] = set()
        self._near: set[Stage] = set()
        self._splitting: dict[object, _Splitting] = {}

    def tighten(self, goals: Sequence[Goal], number: int) -> None:
        """One round on every sum that has open goals."""
        sums: dict[Stage, list[Goal]] = {}
        for goal in goals:
            if stage := self._sums.of(goal):
                sums.setdefault(stage, []).append(goal)
        if not sums:
            return
        # A dense layer is cheap to bound whole, and the layers after it gain by that.
        dense = [
            s
            for s in self._ledger.program.ancestors(sums)
            if is_weighted_sum(s) and s not in sums and self._sums.positions(s) == 1
        ]
        for stage in sorted([*sums, *dense], key=lambda s: s.index):
            if self._sums.positions(stage) == 1:
                self._bound_dense(stage, sums.get(stage, []), number)
            elif self._sums.positions(stage) <= _MOST_POSITIONS << 2 * (number + 1):
                self._bound_image(stage, sums[stage], number)

    def _bound_dense(self, stage: Stage, goals: Sequence[Goal], number: int) -> None:
        """Every channel in the first two rounds, and after that those that might still get there."""
        aims = self._sums.aims(stage, goals)
        before, rows = self._sums.gap(stage, aims), self._sums.doubtful(stage, aims, every=number < 2)
        if not rows or (number >= 2 and stage in self._hopeless) or not (cuts := self._sums.cuts(stage)):
            return
        steps = int(
            np.clip(3e5 * 6**number / (len(rows) * (cuts[-1][1].ramps + 1)), 1, 20 << min(number, _FINEST_ROUND))
        )
        self._admit(LinearBound(self._ledger.context, stage, rows, cuts[-1][0]), aims, steps)
        # In a layer of few bits the last step is all or nothing, and may take the finest slopes.
        gap = self._sums.gap(stage, aims)
        if number >= (_FINEST_ROUND if gap == 1 else 1) and gap > before * (1 - _WORTHWHILE):
            self._hopeless.add(stage)

    def _bound_image(self, stage: Stage, goals: Sequence[Goal], number: int) -> None:
        """All positions are dear, so they are bounded only once one in the middle nearly meets the aims."""
        aims, steps = self._sums.aims(stage, goals), 25 << min(number, 4)
        rows, before = self._sums.doubtful(stage, aims), self._sums.gap(stage, aims)
        if not rows or stage in self._hopeless:
            return
        worst = sorted(rows, key=lambda row: -self._sums.gap(stage, aims, row))[:4]
        (channels, sides), tops, gaps = zip(*worst, strict=True), signed_aims(aims, worst), []
        for start, outline in self._sums.cuts(stage)[: 2 + number]:
            splitter = Splitter(outline.relaxation(), np.array(channels), np.array(sides), tops)
            gaps.append(int((self._begun(splitter, steps).tops - tops).max()))
            if gaps[-1] <= before * _NEAR:
                if stage not in self._near or gaps[-1] <= 0:
                    self._admit(LinearBound(self._ledger.context, stage, rows, start), aims, steps)
                self._near.add(stage)
                return
        if number and min(gaps, default=before) > before * _WORTHWHILE:
            self._hopeless.add(stage)

    def _begun(self, splitter: Splitter, steps: int) -> Splitter:
        return splitter.begin(find_slopes(splitter, steps, self._ledger.context.deadline) if steps else {})

    def _admit(self, bound: LinearBound, aims: Bounds[Ints], steps: int) -> None:
        self._ledger.admit([bound.fact(self._begun(splitter, steps) for splitter in bound.splitters(aims))])

    def split(self, goals: Sequence[Goal]) -> None:
        """Splits at the cut before each sum that has the fewest leaves. Deeper sums are harder, so they
        wait while an earlier one is still promising."""
        for _, same in itertools.groupby(goals, lambda goal: goal.stage):
            work = self._work_for(list(same))
            for _ in range(_TRIPLINGS):
                if work and work.is_promising:
                    self._triple(work)
            if work and work.is_promising:
                return

    def _work_for(self, goals: Sequence[Goal]) -> _Splitting | None:
        stage, key = self._sums.of(goals[0]), tuple((goal.stage, goal.side, goal.keep) for goal in goals)
        if stage is None or self._sums.positions(stage) > _MOST_POSITIONS:
            return None
        if key not in self._splitting and (begun := self._begin_splitting(stage, self._sums.aims(stage, goals))):
            self._splitting[key] = begun
        return self._splitting.get(key)

    def _triple(self, work: _Splitting) -> None:
        for splitter in work.splitters:
            splitter.split_until(int(work.first_splits * 3 ** len(work.excess)) + 1, self._ledger.context.deadline)
        work.excess.append(max(splitter.excess for splitter in work.splitters))
        if work.excess[-1] <= 0:
            self._ledger.admit([work.bound.fact(work.splitters)])

    def _begin_splitting(self, stage: Stage, aims: Bounds[Ints]) -> _Splitting | None:
        # With many leaves, splitting can close only what little the linear bounds leave.
        most, rows = _MOST_SPLIT_LEAVES if stage in self._near else _FEW_LEAVES, self._sums.doubtful(stage, aims)
        cuts = [(cone.leaves, start, cone.ramps) for start, cone in self._sums.cuts(stage) if 0 < cone.leaves <= most]
        if not (cuts and rows):
            return None
        leaves, start, ramps = min(cuts)
        bound = LinearBound(self._ledger.context, stage, rows, start)
        if not all(cone.leaves for cone in bound.cones):
            return None
        # Slopes that suit the whole range are no help in the small boxes that few leaves are soon split into.
        steps = int(np.clip(2e6 / (len(rows) * (ramps + 1)), 1, 40)) if leaves > _FEW_LEAVES else 0
        splitters = [self._begun(splitter, steps) for splitter in bound.splitters(aims)]
        return _Splitting(bound, splitters, _FIRST_SPLITS / (ramps + 30) ** 1.5)
