"""Tightens a relaxation's bounds by halving the ranges of its leaves, worst boxes first.

The boxes always cover the leaves' whole range, so the bounds hold wherever it stops. Which box and
which leaf to halve matters only for speed.
"""

import heapq
import itertools

import numpy as np

from prover.analysis.relaxation import Relaxation
from prover.analysis.substitution import both_ways, signed_rows, upper_bounds
from prover.clock import Deadline
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, narrow

_BATCH = 32
_ZERO, _ONE = EXACT.constant(0), EXACT.constant(1)


class Splitter:
    """`goals` are upper bounds to get under: for each row of the top, then for each row negated.
    `tilts` are for those same rows.

    A box is the range of every block's values in a row, and the bounds that these give the top.
    """

    def __init__(self, relaxation: Relaxation, goals: Ints, tilts: dict[int, Ints]) -> None:
        self._blocks, self._top = relaxation.blocks, both_ways(relaxation.top)
        self._goals, self._tilts, self.splits = goals, tilts, 0
        self._boxes: list[tuple[int, int, Ints, Ints, Ints]] = []
        self._numbers = itertools.count()
        lo, hi = (
            np.concatenate(ends) for ends in zip(*((b.bounds.lo, b.bounds.hi) for b in self._blocks), strict=True)
        )
        tops = np.concatenate([relaxation.bounds.hi, EXACT.subtract(_ZERO, relaxation.bounds.lo)])
        self._add(Bounds(lo[None], hi[None]), tops[None])
        self._influence = self._find_influence(tops)

    def _find_influence(self, tops: Ints) -> Ints:
        """How much a step of each leaf can move the rows that miss their goals; 0 for what is no leaf."""
        weights = EXACT.maximum(EXACT.subtract(tops, self._goals), _ZERO).astype(object) << 32
        pulls = {index: weights @ np.abs(matrix.astype(object)) for index, matrix in self._top.matrices.items()}
        for index, block in reversed(list(enumerate(self._blocks))):
            if block.ramp and block.source:
                pull = pulls.pop(index, 0) * block.ramp.slope.astype(object) >> block.scale
                for earlier, matrix in block.source.matrices.items():
                    pulls[earlier] = pulls.get(earlier, 0) + pull @ np.abs(matrix.astype(object))
        influence = np.concatenate(
            [pulls.get(i, np.zeros(b.bounds.lo.size, object)) for i, b in enumerate(self._blocks)]
        )
        is_leaf = np.concatenate([np.full(block.bounds.lo.size, block.source is None) for block in self._blocks])
        return narrow((influence << 20) // (influence.max() + 1) + is_leaf)

    def _add(self, boxes: Bounds[Ints], tops: Ints) -> None:
        for box, excess in enumerate(EXACT.subtract(tops, self._goals).max(1).tolist()):
            lo, hi = (boxes.lo[box].copy(), boxes.hi[box].copy()) if excess > 0 else (_ZERO, _ZERO)  # never split again
            heapq.heappush(self._boxes, (-excess, next(self._numbers), lo, hi, tops[box]))

    @property
    def excess(self) -> int:
        return -self._boxes[0][0]

    @property
    def bounds(self) -> Bounds[Ints]:
        tops = np.stack([box[-1] for box in self._boxes]).max(0)
        return Bounds(EXACT.subtract(_ZERO, tops[len(tops) // 2 :]), tops[: len(tops) // 2])

    def split_until(self, splits: int, deadline: Deadline) -> None:
        """Stops sooner if the goals are met."""
        while self.splits < splits and self.excess > 0:
            deadline.check()
            worst = [heapq.heappop(self._boxes)]
            while self._boxes and self.excess > 0 and len(worst) < _BATCH:
                worst.append(heapq.heappop(self._boxes))
            lo, hi, tops = (np.stack(column) for column in list(zip(*worst, strict=True))[2:])
            halves, tops = self._bound(self._halves(Bounds(lo, hi)), np.concatenate([tops, tops]))
            self._add(halves, tops)
            self.splits += len(worst)

    def _halves(self, boxes: Bounds[Ints]) -> Bounds[Ints]:
        """The lower halves, then the upper. Only a leaf is ever halved."""
        lo, hi = boxes.lo, boxes.hi
        scores = EXACT.select(
            self._influence, EXACT.multiply(EXACT.subtract(hi, lo), self._influence), EXACT.constant(-1)
        )
        chosen = np.arange(lo.shape[1]) == scores.argmax(1)[:, None]
        middle = EXACT.shift_right(EXACT.add(lo, hi), _ONE)
        upper_lo = EXACT.select(chosen, EXACT.minimum(EXACT.add(middle, _ONE), hi), lo)
        return Bounds(np.concatenate([lo, upper_lo]), np.concatenate([EXACT.select(chosen, middle, hi), hi]))

    def _bound(self, boxes: Bounds[Ints], tops: Ints) -> tuple[Bounds[Ints], Ints]:
        blocks, edges = self._blocks, np.cumsum([block.bounds.lo.size for block in self._blocks])[:-1]
        bounds = list(map(Bounds, np.split(boxes.lo[:, None], edges, 2), np.split(boxes.hi[:, None], edges, 2)))
        for index, block in enumerate(blocks):
            if block.source:
                count, x = len(block.source.offset), bounds[index]
                found = upper_bounds(blocks, bounds, both_ways(block.source))[:, None]
                lo = EXACT.maximum(x.lo, EXACT.subtract(_ZERO, found[..., count:]))
                # An empty range means that no run falls in the box, and then any range will do.
                bounds[index] = Bounds(lo, EXACT.maximum(EXACT.minimum(x.hi, found[..., :count]), lo))
        rows = np.flatnonzero((tops > self._goals).any(0))
        top, found = signed_rows(self._top, rows, np.ones_like(rows)), tops[:, rows]
        for tilts in [None, {index: some[:, rows] for index, some in self._tilts.items()}][: 1 + bool(self._tilts)]:
            found = EXACT.minimum(found, upper_bounds(blocks, bounds, top, tilts))
        tops = tops.astype(found.dtype)
        tops[:, rows] = found
        return Bounds(
            *(np.concatenate(ends, 2)[:, 0] for ends in zip(*((b.lo, b.hi) for b in bounds), strict=True))
        ), tops
