"""Tightens a relaxation's bounds by halving the ranges of its leaves, worst boxes first.

The boxes always cover the leaves' whole range, so the bounds hold wherever it stops. Which box and
which leaf to halve matters only for speed.
"""

import numpy as np

from prover.clock import Deadline
from prover.proof.relaxation import Relaxation
from prover.proof.substitution import both_ways, signed_rows, upper_bounds, whole_box
from prover_encodings.algebra import Ints, Range
from prover_encodings.exact import EXACT

_BATCH = 8


class Splitter:
    """`goals` are upper bounds to get under: for each row of the top, then for each row negated.
    `tilts` are for those same rows."""

    def __init__(self, relaxation: Relaxation, goals: Ints, tilts: dict[int, Ints]) -> None:
        self._relaxation, self._goals, self._tilts, self.splits = relaxation, goals, tilts, 0
        self._top = both_ways(relaxation.top)
        known = relaxation.bounds
        self._boxes = [
            (whole_box(relaxation.blocks), np.concatenate([known.hi, EXACT.subtract(EXACT.constant(0), known.lo)]))
        ]
        self._excess = [self._over(self._boxes[0][1])]
        self._leaves = [index for index, block in enumerate(relaxation.blocks) if block.source is None]
        self._influence = self._find_influence()

    def _find_influence(self) -> Ints:
        """How much a step of each leaf can move the rows that miss their goals."""
        blocks, (_, tops) = self._relaxation.blocks, self._boxes[0]
        weights = EXACT.maximum(EXACT.subtract(tops, self._goals), EXACT.constant(0)).astype(object) << 32
        pulls = {index: weights @ np.abs(matrix.astype(object)) for index, matrix in self._top.matrices.items()}
        for index, block in reversed(list(enumerate(blocks))):
            if block.ramp and block.source and index in pulls:
                pull = pulls[index] * block.ramp.slope.astype(object) >> block.scale
                for earlier, matrix in block.source.matrices.items():
                    pulls[earlier] = pulls.get(earlier, 0) + pull @ np.abs(matrix.astype(object))
        return np.concatenate([pulls.get(leaf, np.ones(blocks[leaf].bounds.lo.size, object)) for leaf in self._leaves])

    def _over(self, tops: Ints) -> int:
        return int(EXACT.subtract(tops, self._goals).max())

    @property
    def excess(self) -> int:
        return max(self._excess)

    @property
    def bounds(self) -> Range[Ints]:
        tops = np.stack([tops for _, tops in self._boxes]).max(0)
        return Range(EXACT.subtract(EXACT.constant(0), tops[len(tops) // 2 :]), tops[: len(tops) // 2])

    def split_until(self, splits: int, deadline: Deadline) -> None:
        """Stops sooner if the goals are met."""
        while self.splits < splits and self.excess > 0:
            deadline.check()
            worst = sorted(range(len(self._boxes)), key=lambda box: -self._excess[box])[:_BATCH]
            self._split([box for box in worst if self._excess[box] > 0])

    def _halves(self, box: list[Range[Ints]]) -> list[list[Range[Ints]]]:
        widths = np.concatenate([EXACT.subtract(box[leaf].hi, box[leaf].lo).ravel() for leaf in self._leaves])
        place = int(np.argmax(widths.astype(object) * self._influence))
        for leaf in self._leaves:
            if place < box[leaf].lo.size:
                break
            place -= box[leaf].lo.size
        lo, hi = box[leaf].lo, box[leaf].hi
        chosen, middle = np.arange(lo.size) == place, EXACT.shift_right(EXACT.add(lo, hi), EXACT.constant(1))
        above = EXACT.minimum(EXACT.add(middle, EXACT.constant(1)), hi)
        parts = Range(lo, EXACT.select(chosen, middle, hi)), Range(EXACT.select(chosen, above, lo), hi)
        return [[*box[:leaf], part, *box[leaf + 1 :]] for part in parts]

    def _split(self, chosen: list[int]) -> None:
        blocks = self._relaxation.blocks
        halves = [half for box in chosen for half in self._halves(self._boxes[box][0])]
        bounds = [
            Range(np.concatenate([h[i].lo for h in halves]), np.concatenate([h[i].hi for h in halves]))
            for i in range(len(blocks))
        ]
        for index, block in enumerate(blocks):
            if block.source:
                count, x = len(block.source.offset), bounds[index]
                found = upper_bounds(blocks, bounds, both_ways(block.source))[:, None]
                lo = EXACT.maximum(x.lo, EXACT.subtract(EXACT.constant(0), found[..., count:]))
                # An empty range means that no run falls in the box, and then any range will do.
                bounds[index] = Range(lo, EXACT.maximum(EXACT.minimum(x.hi, found[..., :count]), lo))
        tops = np.repeat(np.stack([self._boxes[box][1] for box in chosen]), 2, 0)
        rows = np.flatnonzero((tops > self._goals).any(0))
        top, found = signed_rows(self._top, rows, np.ones_like(rows)), tops[:, rows]
        for tilts in [None, {index: some[:, rows] for index, some in self._tilts.items()}][: 1 + bool(self._tilts)]:
            found = EXACT.minimum(found, upper_bounds(blocks, bounds, top, tilts))
        tops = tops.astype(found.dtype)
        tops[:, rows] = found
        children = [([Range(b.lo[i : i + 1], b.hi[i : i + 1]) for b in bounds], tops[i]) for i in range(len(halves))]
        for box, first, second in zip(chosen, children[::2], children[1::2], strict=True):
            self._boxes[box], self._excess[box] = first, self._over(first[1])
            self._boxes.append(second)
            self._excess.append(self._over(second[1]))
        self.splits += len(chosen)
