"""What linear and quadratic bounds need to know of the sums before some goals."""

from collections.abc import Sequence

import numpy as np

from prover.analysis.cone import TooLarge
from prover.analysis.linear import Row
from prover.analysis.relaxation import Outline, is_weighted_sum
from prover.decide.goals import Goal
from prover.decide.ledger import Ledger
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, hull, intersection
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

_MOST_ELEMENTS = 1024
"""Given up past it: for a linear bound, elements that it reads of one stage, unless one pixel has more."""

_MOST_LAYERS = 16
"""Given up past it: for a linear bound, layers that it looks back through."""

_MOST_RAMPS = 1500
"""Given up past it: for a linear bound, ramps."""


class Sums:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def of(self, goal: Goal) -> Stage | None:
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

    def aims(self, stage: Stage, goals: Sequence[Goal]) -> Bounds[Ints]:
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

    def cuts(self, stage: Stage) -> list[tuple[int, Outline]]:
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

    def positions(self, stage: Stage) -> int:
        assert isinstance(stage.primitive, Dot)
        sized = self._ledger.context.sizes.samples[0].stages[stage.index]
        return size(sized.shape) // fixed(sized.shape)[stage.primitive.taps.axis]

    def doubtful(self, stage: Stage, aims: Bounds[Ints], every: bool = False) -> list[Row]:
        known = self._channel_bounds(stage, self._ledger.ranges[stage])
        sides = (-1, known.lo < aims.lo), (1, known.hi > aims.hi)
        return [(int(channel), side) for side, beyond in sides for channel in np.flatnonzero(beyond | every)]

    def gap(self, stage: Stage, aims: Bounds[Ints], row: Row | None = None) -> int:
        """How far the bounds are from the aims, for one side of a channel or at the worst."""
        known = self._channel_bounds(stage, self._ledger.ranges[stage])
        gaps = EXACT.subtract(aims.lo, known.lo), EXACT.subtract(known.hi, aims.hi)
        return int(gaps[row[1] > 0][row[0]]) if row else max(int(gap.max()) for gap in gaps)
