"""Tightens the sums before a goal with linear bounds, and then by splitting."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from prover.analysis.cone import TooLarge
from prover.analysis.linear import LinearBound, Row, signed_aims
from prover.analysis.relaxation import Outline, is_weighted_sum
from prover.analysis.splitting import Splitter
from prover.decide.goals import Goal
from prover.decide.ledger import Ledger
from prover.search.line_slopes import find_slopes
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, hull, intersection
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

_FEW_LEAVES, _MOST_SPLIT_LEAVES = 16, 256
_MOST_POSITIONS = 1 << 10
_MOST_ELEMENTS = 1024
"""Given up past it: for a linear bound, elements that it reads of one stage, unless one pixel has more."""

_MOST_LAYERS = 16
"""Given up past it: for a linear bound, layers that it looks back through."""

_MOST_RAMPS = 1500
"""Given up past it: for a linear bound, ramps."""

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
        self._ledger = ledger
        self._hopeless: set[Stage] = set()
        self._near: set[Stage] = set()
        self._splitting: dict[object, _Splitting] = {}

    def _sum_of(self, goal: Goal) -> Stage | None:
        """The sum that the goal's stage is a function of."""
        context = self._ledger.context
        chain = context.relaxer(self._ledger.program).chains.ending_at(goal.stage)
        root = chain.root if chain else goal.stage
        return (
            root if is_weighted_sum(root) and context.sizes.samples and context.sizes.cover(root) is not None else None
        )

    def _channel_bounds(self, stage: Stage, bounds: Bounds[Ints]) -> Bounds[Ints]:
        assert isinstance(stage.primitive, Dot)
        axis = stage.primitive.taps.axis
        merged = hull(bounds, [a for a in range(-len(stage.shape), 0) if a != axis])
        return Bounds(*(np.broadcast_to(end.ravel(), fixed((stage.shape[axis],))) for end in (merged.lo, merged.hi)))

    def _aims(self, stage: Stage, goals: Sequence[Goal]) -> Bounds[Ints]:
        """For each channel of the sum, the range that would meet the goals."""
        ranges = self._ledger.ranges
        aims = self._channel_bounds(stage, ranges[stage])
        for goal in goals:
            chain, keep = (
                self._ledger.context.relaxer(self._ledger.program).chains.ending_at(goal.stage),
                EXACT.constant(goal.keep),
            )
            ends = [aims.lo, aims.hi]
            if chain:
                domain, one = chain.domain(ranges[stage]), EXACT.constant(int(goal.side > 0))
                wider = Bounds(domain.lo - 1, domain.hi + 1)
                keep = EXACT.subtract(chain.first_reaching(wider, EXACT.add(keep, one)[None])[0], one)
            edge = self._channel_bounds(stage, Bounds(*[keep.reshape(keep.shape or (1,) * len(stage.shape))] * 2))
            ends[goal.side > 0] = edge.lo if goal.side > 0 else edge.hi
            aims = intersection(aims, Bounds(*ends))
        return aims

    def _cuts(self, stage: Stage) -> list[tuple[int, Outline]]:
        """Ever earlier starts, each with the cone of all channels at the middle position."""
        program, context = self._ledger.context.sizes.samples[0], self._ledger.context
        sized, sums = (
            program.stages[stage.index],
            [s for s in self._ledger.program.ancestors([stage]) if is_weighted_sum(s)],
        )
        assert isinstance(sized.primitive, Dot)
        places = np.moveaxis(np.arange(size(sized.shape)).reshape(fixed(sized.shape)), sized.primitive.taps.axis, -1)
        middle, cuts = places[tuple(n // 2 for n in places.shape[:-1])], []
        for first in sums[-2::-1][:_MOST_LAYERS]:
            start = program.nodes[program.owner[first.index] or 0].stages[0].index
            try:
                outline = Outline(
                    context.relaxer(program), context.ranges, sized, middle, start, max(_MOST_ELEMENTS, len(middle))
                )
            except TooLarge:
                break
            if outline.ramps > _MOST_RAMPS:
                break
            cuts.append((start, outline))
        return cuts

    def _positions(self, stage: Stage) -> int:
        assert isinstance(stage.primitive, Dot)
        sized = self._ledger.context.sizes.samples[0].stages[stage.index]
        return size(sized.shape) // fixed(sized.shape)[stage.primitive.taps.axis]

    def tighten(self, goals: Sequence[Goal], number: int) -> None:
        """One round on every sum that has open goals."""
        sums: dict[Stage, list[Goal]] = {}
        for goal in goals:
            if stage := self._sum_of(goal):
                sums.setdefault(stage, []).append(goal)
        if not sums:
            return
        # A dense layer is cheap to bound whole, and the layers after it gain by that.
        dense = [
            s
            for s in self._ledger.program.ancestors(sums)
            if is_weighted_sum(s) and s not in sums and self._positions(s) == 1
        ]
        for stage in sorted([*sums, *dense], key=lambda s: s.index):
            if self._positions(stage) == 1:
                self._bound_dense(stage, sums.get(stage, []), number)
            elif self._positions(stage) <= _MOST_POSITIONS << 2 * (number + 1):
                self._bound_image(stage, sums[stage], number)

    def _doubtful(self, stage: Stage, aims: Bounds[Ints], every: bool = False) -> list[Row]:
        known = self._channel_bounds(stage, self._ledger.ranges[stage])
        sides = (-1, known.lo < aims.lo), (1, known.hi > aims.hi)
        return [(int(channel), side) for side, beyond in sides for channel in np.flatnonzero(beyond | every)]

    def _bound_dense(self, stage: Stage, goals: Sequence[Goal], number: int) -> None:
        """Every channel in the first two rounds, and after that those that might still get there."""
        aims = self._aims(stage, goals)
        before, rows = self._gap(stage, aims), self._doubtful(stage, aims, every=number < 2)
        if not rows or (number >= 2 and stage in self._hopeless) or not (cuts := self._cuts(stage)):
            return
        steps = int(
            np.clip(3e5 * 6**number / (len(rows) * (cuts[-1][1].ramps + 1)), 1, 20 << min(number, _FINEST_ROUND))
        )
        self._admit(LinearBound(self._ledger.context, stage, rows, cuts[-1][0]), aims, steps)
        # In a layer of few bits the last step is all or nothing, and may take the finest slopes.
        gap = self._gap(stage, aims)
        if number >= (_FINEST_ROUND if gap == 1 else 1) and gap > before * (1 - _WORTHWHILE):
            self._hopeless.add(stage)

    def _bound_image(self, stage: Stage, goals: Sequence[Goal], number: int) -> None:
        """All positions are dear, so they are bounded only once one in the middle nearly meets the aims."""
        aims, steps = self._aims(stage, goals), 25 << min(number, 4)
        rows, before = self._doubtful(stage, aims), self._gap(stage, aims)
        if not rows or stage in self._hopeless:
            return
        worst = sorted(rows, key=lambda row: -self._gap(stage, aims, row))[:4]
        (channels, sides), tops, gaps = zip(*worst, strict=True), signed_aims(aims, worst), []
        for start, outline in self._cuts(stage)[: 2 + number]:
            splitter = Splitter(outline.relaxation(), np.array(channels), np.array(sides), tops)
            gaps.append(int((self._begun(splitter, steps).tops - tops).max()))
            if gaps[-1] <= before * _NEAR:
                if stage not in self._near or gaps[-1] <= 0:
                    self._admit(LinearBound(self._ledger.context, stage, rows, start), aims, steps)
                self._near.add(stage)
                return
        if number and min(gaps, default=before) > before * _WORTHWHILE:
            self._hopeless.add(stage)

    def _gap(self, stage: Stage, aims: Bounds[Ints], row: Row | None = None) -> int:
        """How far the bounds are from the aims, for one side of a channel or at the worst."""
        known = self._channel_bounds(stage, self._ledger.ranges[stage])
        gaps = EXACT.subtract(aims.lo, known.lo), EXACT.subtract(known.hi, aims.hi)
        return int(gaps[row[1] > 0][row[0]]) if row else max(int(gap.max()) for gap in gaps)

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
        stage, key = self._sum_of(goals[0]), tuple((goal.stage, goal.side, goal.keep) for goal in goals)
        if stage is None or self._positions(stage) > _MOST_POSITIONS:
            return None
        if key not in self._splitting and (begun := self._begin_splitting(stage, self._aims(stage, goals))):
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
        most, rows = _MOST_SPLIT_LEAVES if stage in self._near else _FEW_LEAVES, self._doubtful(stage, aims)
        cuts = [(cone.leaves, start, cone.ramps) for start, cone in self._cuts(stage) if 0 < cone.leaves <= most]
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
