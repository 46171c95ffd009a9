"""Tightens the sums before a goal with linear bounds, and then by splitting."""

from collections.abc import Sequence

import numpy as np

from prover.decide.goals import Goal
from prover.formats.documents import Decimal
from prover.proof.cone import TooLarge
from prover.proof.facts import Side
from prover.proof.ledger import Ledger
from prover.proof.linear import LinearBound, SplitBound, outlines
from prover.proof.ranges import NotProved
from prover.proof.relaxation import Outline, is_weighted_sum
from prover.proof.substitution import signed_rows
from prover.search.tilts import find_tilts
from prover_encodings.algebra import Ints, Range
from prover_encodings.exact import EXACT, hull, intersection
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

_MOST_SPLIT_LEAVES = 16
_MOST_POSITIONS = 1 << 10
_MOST_RAMPS = 1200


class Lines:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._fruitless: dict[Stage, float] = {}
        """For a sum, the share of a gap that linear bounds closed when they fell short."""
        self._done: set[Stage] = set()

    def _sum_of(self, goal: Goal) -> Stage | None:
        """The sum that the goal's stage is a function of."""
        context = self._ledger.context
        chain = context.relaxer(self._ledger.program).chains.ending_at(goal.stage)
        root = chain.root if chain else goal.stage
        return (
            root if is_weighted_sum(root) and context.sizes.samples and context.sizes.cover(root) is not None else None
        )

    def _channel_bounds(self, stage: Stage, bounds: Range[Ints]) -> Range[Ints]:
        assert isinstance(stage.primitive, Dot)
        axis = stage.primitive.taps.axis
        merged = hull(bounds, [a for a in range(-len(stage.shape), 0) if a != axis])
        return Range(*(np.broadcast_to(end.ravel(), fixed((stage.shape[axis],))) for end in (merged.lo, merged.hi)))

    def _aims(self, stage: Stage, goals: Sequence[Goal]) -> Range[Ints]:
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
                wider = Range(domain.lo - 1, domain.hi + 1)
                keep = EXACT.subtract(chain.first_reaching(wider, EXACT.add(keep, one)[None])[0], one)
            edge = self._channel_bounds(stage, Range(*[keep.reshape(keep.shape or (1,) * len(stage.shape))] * 2))
            ends[goal.side > 0] = edge.lo if goal.side > 0 else edge.hi
            aims = intersection(aims, Range(*ends))
        return aims

    def _cuts(self, stage: Stage, most: int) -> list[tuple[int, Outline]]:
        """Ever earlier starts, each with a typical cone that has at most so many elements a stage."""
        program, context = self._ledger.context.sizes.samples[0], self._ledger.context
        sized, sums = (
            program.stages[stage.index],
            [s for s in self._ledger.program.ancestors([stage]) if is_weighted_sum(s)],
        )
        assert isinstance(sized.primitive, Dot)
        places = np.moveaxis(np.arange(size(sized.shape)).reshape(fixed(sized.shape)), sized.primitive.taps.axis, -1)
        middle, cuts = places[tuple(n // 2 for n in places.shape[:-1])], []
        for first in sums[-2::-1][:16]:
            start = program.nodes[program.owner[first.index] or 0].stages[0].index
            try:
                outline = Outline(
                    context.relaxer(program), context.ranges, sized, middle, start, max(most, len(middle))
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
            if self._positions(stage) <= _MOST_POSITIONS << 2 * number:
                self._bound(stage, sums.get(stage, []), number)

    def _bound(self, stage: Stage, goals: Sequence[Goal], number: int) -> None:
        context, single = self._ledger.context, self._positions(stage) == 1
        before, aims = self._channel_bounds(stage, context.ranges[stage]), self._aims(stage, goals)
        gap = _gap(before, aims)
        whole = single and stage not in self._done
        sides: tuple[tuple[Side, Ints], ...] = (-1, before.lo < aims.lo), (1, before.hi > aims.hi)
        rows = tuple((int(channel), side) for side, doubtful in sides for channel in np.flatnonzero(doubtful | whole))
        if not rows or (not whole and self._fruitless.get(stage, 1) < 0.5):
            return
        self._done.add(stage)
        cuts = self._cuts(stage, 1024 if single else 160 << number)
        if not cuts:
            return
        channels, start = sorted({channel for channel, _ in rows}), cuts[-1][0]
        picked, signs = (
            np.searchsorted(channels, [channel for channel, _ in rows]),
            np.array([side for _, side in rows]),
        )
        steps = int(np.clip((3e5 * 4**number) // (len(rows) * (cuts[-1][1].ramps + 1)), 1, 20 << min(number, 3)))
        relaxations = (cone.relaxation() for cone in outlines(context, stage, channels, start))
        tilts = tuple(find_tilts(r, signed_rows(r.top, picked, signs), steps, context.deadline) for r in relaxations)
        self._ledger.admit(LinearBound(stage.index, start, rows, tilts))
        if gap and not whole:
            self._fruitless[stage] = 1 - _gap(self._channel_bounds(stage, context.ranges[stage]), aims) / gap

    def split(self, goals: Sequence[Goal], number: int) -> bool:
        """Splits where the goals' sum has a cut with few leaves. True if that proves the goals."""
        context, stage = self._ledger.context, self._sum_of(goals[0])
        if stage is None or self._positions(stage) > _MOST_POSITIONS:
            return False
        known, aims = self._channel_bounds(stage, context.ranges[stage]), self._aims(stage, goals)
        channels = np.flatnonzero((known.lo < aims.lo) | (known.hi > aims.hi))
        narrow = [
            (outline.leaves, start, outline)
            for start, outline in self._cuts(stage, 1024)
            if 0 < outline.leaves <= _MOST_SPLIT_LEAVES
        ]
        if not (narrow and len(channels)):
            return False
        _, start, outline = min(narrow, key=lambda cut: cut[:2])
        lo, hi = (tuple(Decimal(end) for end in ends[channels].tolist()) for ends in (aims.lo, aims.hi))
        splits = int(_FIRST_SPLITS * 2.5**number / (outline.ramps + 30) ** 1.5) + 1
        fact = SplitBound(stage.index, start, tuple(channels.tolist()), lo, hi, splits)
        try:
            if any(splitter.excess > 0 for splitter in fact.splitters(context)):
                return False
        except NotProved:
            return False
        self._ledger.admit(fact)
        return True


_FIRST_SPLITS = 1e5


def _gap(known: Range[Ints], aims: Range[Ints]) -> int:
    return max(int(EXACT.subtract(known.hi, aims.hi).max()), int(EXACT.subtract(aims.lo, known.lo).max()), 0)
