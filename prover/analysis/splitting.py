"""Tightens a relaxation's bounds by halving the ranges of its leaves, worst boxes first.

The boxes always cover the leaves' whole range, so the bounds hold wherever it stops. Which box and
which leaf to halve matters only for speed.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from prover.analysis.quadratic import Problem, Values
from prover.analysis.relaxation import Relaxation
from prover.analysis.substitution import Slopes, Substitution
from prover.clock import Deadline
from prover_checker.evidence import Quadratic, Tree
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, narrow
from prover_encodings.floats import Floats

_BATCH = 32
_ONE = EXACT.constant(1)


class _Box(NamedTuple):
    room: float
    """Under the goals, at the least; negative if a row passes its goal."""
    number: int
    lo: Ints
    hi: Ints
    tops: Floats


class Splitter:
    """Bounds some `rows` of the top from above, each negated if its side is -1. `goals` are bounds to get under."""

    def __init__(self, relaxation: Relaxation, rows: Ints, sides: Ints, goals: Ints) -> None:
        self.substitution = Substitution(relaxation)
        self.rows, self.splits = self.substitution.top.signed(rows, sides), 0
        known = relaxation.bounds
        self._known = np.where(sides > 0, known.hi[rows].astype(object), -known.lo[rows].astype(object))
        self._goals = np.where(self._known > goals, goals, np.inf).astype(np.float64)
        self._leaves = {index: block.bounds for index, block in enumerate(relaxation.blocks) if not block.ramp}
        self._slopes: Slopes = {}
        self._boxes: list[_Box] = []
        self._halved: dict[int, tuple[int, int, int]] = {}
        """For a box's number: the leaf element, and the numbers of its halves."""
        self._quadratics: dict[tuple[int, int], tuple[int, Ints]] = {}
        """For a box's number and a row: the bound, and its multipliers."""

    def begin(self, slopes: Slopes) -> "Splitter":
        self._slopes, nothing = slopes, [np.zeros(0, np.int64)]
        lo = np.concatenate(nothing + [bounds.lo for bounds in self._leaves.values()])
        hi = np.concatenate(nothing + [bounds.hi for bounds in self._leaves.values()])
        tops = self.substitution.tops(self.rows, self.substitution.whole, slopes)
        self._add(0, Bounds(lo[None], hi[None]), tops)
        self._influence = self._find_influence(np.maximum(tops[0] - self._goals, 0))
        return self

    def _find_influence(self, excess: Floats) -> Floats:
        """How much a step of each leaf can move the rows that miss their goals."""
        pulls = {index: excess @ np.abs(matrix) for index, matrix in self.rows.matrices.items()}
        for index, ramps in reversed(self.substitution.ramps.items()):
            pull = pulls.pop(index, 0) * ramps.slope
            for earlier, matrix in ramps.source.matrices.items():
                pulls[earlier] = pulls.get(earlier, 0) + pull @ np.abs(matrix)
        influence = np.concatenate([[], *(pulls.get(i, np.zeros(b.lo.size)) for i, b in self._leaves.items())])
        return influence + (influence.max(initial=0) + 1) * 1e-6

    def _add(self, first: int, boxes: Bounds[Ints], tops: Floats) -> None:
        for box, room in enumerate((self._goals - tops).min(1).tolist()):
            heapq.heappush(self._boxes, _Box(room, first + box, boxes.lo[box], boxes.hi[box], tops[box]))

    @property
    def excess(self) -> float:
        return -self._boxes[0].room

    @property
    def tops(self) -> Ints:
        """What each row is now proved to stay under."""
        found = np.stack([box.tops for box in self._boxes]).max(0).tolist()
        return np.array(
            [int(top) if top < known else known for top, known in zip(found, self._known, strict=True)], object
        )

    @property
    def tree(self) -> Tree:
        order, level = [], [0]
        while level:
            order += level
            level = [self._halved[box][half] for half in (1, 2) for box in level if box in self._halved]
        slopes = {self.substitution.blocks[index].stage: some for index, some in self._slopes.items()}
        splits = [self._halved[box][0] if box in self._halved else -1 for box in order]
        places, tops = {box: place for place, box in enumerate(order)}, self.tops
        quadratics = tuple(
            Quadratic(places[box], row, multipliers)
            for (box, row), (top, multipliers) in self._quadratics.items()
            if top <= tops[row]  # the others were bettered in the box's parts
        )
        return Tree(slopes, narrow(np.array(splits)), quadratics)

    @property
    def unmet(self) -> int:
        """How many rows miss their goals, over all the boxes."""
        return sum(int((box.tops > self._goals).sum()) for box in self._boxes)

    def problems(self) -> Iterator[tuple[int, int, float, Problem]]:
        """Each of those, worst first: the box's number, the row, its goal, and what a quadratic bound starts from."""
        for box in sorted(box for box in self._boxes if box.room < 0):
            ranges = self._narrowed(Bounds(box.lo[None], box.hi[None])) if box.number else self.substitution.whole
            values, excess = Values(self.substitution, ranges), box.tops - self._goals
            for row in np.argsort(-excess, kind="stable")[: (excess > 0).sum()].tolist():
                yield box.number, row, float(self._goals[row]), values.problem(self.rows, row)

    def take(self, number: int, row: int, top: int, multipliers: Ints) -> None:
        """A quadratic bound for one of the `problems`."""
        place, box = next((place, box) for place, box in enumerate(self._boxes) if box.number == number)
        if top < box.tops[row]:
            box.tops[row], self._quadratics[number, row] = top, (top, multipliers)
            self._boxes[place] = box._replace(room=float((self._goals - box.tops).min()))
            heapq.heapify(self._boxes)

    def split_until(self, splits: int, deadline: Deadline) -> None:
        """Stops sooner if the goals are met."""
        while self.splits < splits and self.excess > 0:
            deadline.check()
            self._halve(self._take_worst())

    def halve_open_boxes(self) -> None:
        for worst in list(iter(self._take_worst, [])):
            self._halve(worst)

    def _take_worst(self) -> list[_Box]:
        worst: list[_Box] = []
        while self._boxes and self.excess > 0 and len(worst) < _BATCH:
            worst.append(heapq.heappop(self._boxes))
        return worst

    def _halve(self, worst: list[_Box]) -> None:
        boxes = Bounds(np.stack([box.lo for box in worst]), np.stack([box.hi for box in worst]))
        chosen = ((boxes.hi.astype(float) - boxes.lo.astype(float)) * self._influence).argmax(1)
        halves, first = _halves(boxes, chosen), 2 * self.splits + 1
        for place, (box, element) in enumerate(zip(worst, chosen.tolist(), strict=True)):
            self._halved[box.number] = element, first + place, first + len(worst) + place
        self._add(first, halves, self._bound(halves, np.stack([box.tops for box in worst] * 2)))
        self.splits += len(worst)

    def _bound(self, boxes: Bounds[Ints], tops: Floats) -> Floats:
        """Improves on the `tops` of the boxes that these were halved from, in the rows that miss their goals."""
        narrowed, (box, row) = self._narrowed(boxes), np.nonzero(tops > self._goals)
        rows = self.rows.signed(row[:, None], np.ones((len(row), 1), np.int8))
        found = self.substitution.tops(
            rows, narrowed, {index: every[:, row] for index, every in self._slopes.items()}, box
        )
        tops[box, row] = np.minimum(tops[box, row], found[:, 0])
        return tops

    def _narrowed(self, boxes: Bounds[Ints]) -> list[Bounds[Floats]]:
        edges = np.cumsum([bounds.lo.size for bounds in self._leaves.values()])[:-1]
        lows, highs = (np.split(end.astype(np.float64)[:, None], edges, 2) for end in (boxes.lo, boxes.hi))
        return self.substitution.narrowed(dict(zip(self._leaves, map(Bounds, lows, highs), strict=True)))


def _halves(boxes: Bounds[Ints], elements: Ints) -> Bounds[Ints]:
    """The lower halves, then the upper."""
    lo, hi = boxes.lo, boxes.hi
    chosen, middle = np.arange(lo.shape[1]) == elements[:, None], EXACT.shift_right(EXACT.add(lo, hi), _ONE)
    upper_lo = EXACT.select(chosen, EXACT.minimum(EXACT.add(middle, _ONE), hi), lo)
    return Bounds(np.concatenate([lo, upper_lo]), np.concatenate([EXACT.select(chosen, middle, hi), hi]))
