"""Tightens a relaxation's bounds by halving the ranges of its leaves, worst boxes first.

The boxes always cover the leaves' whole range, so the bounds hold wherever it stops. Which box and
which leaf to halve matters only for speed.
"""

import numpy as np

from prover.clock import Deadline
from prover.proof.relaxation import Relaxation
from prover.proof.substitution import signed_rows, upper_bounds, whole_box
from prover_encodings.algebra import Ints, Range
from prover_encodings.exact import EXACT

_BATCH = 8


class Splitter:
    """`goals` are upper bounds to get under: for each row of the top, then for each row negated."""

    def __init__(self, relaxation: Relaxation, goals: Ints) -> None:
        self._relaxation, self._goals, self.splits = relaxation, goals, 0
        known = relaxation.bounds
        self._boxes = [
            (whole_box(relaxation.blocks), np.concatenate([known.hi, EXACT.subtract(EXACT.constant(0), known.lo)]))
        ]
        self._excess = [self._over(self._boxes[0][1])]
        self._leaves = [index for index, block in enumerate(relaxation.blocks) if block.source is None]
        forms = [relaxation.top, *(block.source for block in relaxation.blocks if block.source)]
        self._influence = np.concatenate([
            sum((np.abs(form.matrices[leaf].astype(object)).sum(0) for form in forms if leaf in form.matrices), 0)
            for leaf in self._leaves
        ])  # fmt: skip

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
        blocks, top = self._relaxation.blocks, self._relaxation.top
        halves = [half for box in chosen for half in self._halves(self._boxes[box][0])]
        bounds = [
            Range(np.concatenate([h[i].lo for h in halves]), np.concatenate([h[i].hi for h in halves]))
            for i in range(len(blocks))
        ]
        for index, block in enumerate(blocks):
            if block.source:
                count, x = len(block.source.offset), bounds[index]
                rows = np.arange(2 * count)
                found = upper_bounds(blocks, bounds, signed_rows(block.source, rows % count, 1 - 2 * (rows // count)))[
                    :, None
                ]
                lo = EXACT.maximum(x.lo, EXACT.subtract(EXACT.constant(0), found[..., count:]))
                # An empty range means that no run falls in the box, and then any range will do.
                bounds[index] = Range(lo, EXACT.maximum(EXACT.minimum(x.hi, found[..., :count]), lo))
        tops = np.repeat(np.stack([self._boxes[box][1] for box in chosen]), 2, 0)
        rows, count = np.flatnonzero((tops > self._goals).any(0)), len(top.offset)
        found = EXACT.minimum(
            tops[:, rows], upper_bounds(blocks, bounds, signed_rows(top, rows % count, 1 - 2 * (rows // count)))
        )
        tops = tops.astype(found.dtype)
        tops[:, rows] = found
        children = [([Range(b.lo[i : i + 1], b.hi[i : i + 1]) for b in bounds], tops[i]) for i in range(len(halves))]
        for box, first, second in zip(chosen, children[::2], children[1::2], strict=True):
            self._boxes[box], self._excess[box] = first, self._over(first[1])
            self._boxes.append(second)
            self._excess.append(self._over(second[1]))
        self.splits += len(chosen)
