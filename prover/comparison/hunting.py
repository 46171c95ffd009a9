"""Looks for inputs on which the two sides differ, as far as they can, and in their top class.

Random inputs find most differences. A rare one is aimed at: the aligner knows the very sums at which two layers part.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline
from prover.comparison.aligning import Spot, Twins
from prover.comparison.sides import Sides
from prover.graph.inputs import Inputs
from prover.graph.run import Endless, Run
from prover.search.ascent import Climb
from prover.search.climb import Climber
from prover.search.space import input_boxes
from prover_encodings.algebra import Ints
from prover_encodings.exact import EXACT
from prover_encodings.floats import Floats
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import size
from prover_encodings.stage import Stage

_ELEMENTS_AT_ONCE = 1 << 23
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 2, 256
_PATIENCE = 1024  # turns of a loop
_STEPS = 6
_HALVINGS, _NUDGES = 14, 24
_CLIMBERS, _CLIMB_STEPS = 16, 40
_TIE_HALVINGS, _TIE_CLIMB_STEPS, _RUNS_AT_A_TIE = 5, 10, 96


@dataclass(frozen=True, eq=False)
class Found:
    """An input, cut after the step that counts if it is a stream, and how many steps apart it takes the sides."""

    inputs: Inputs
    steps: int
    origin: str = ""


@dataclass(frozen=True)
class Outcomes:
    """For each run of a batch. `depth` grows with the last layer that differs; `top` is the first side's class."""

    steps: Floats
    depth: Floats
    top: Ints
    top_differs: NDArray[np.bool_]


def noise(random: np.random.Generator, count: int, width: int) -> Floats:
    """Rows between 0 and 1, of any loudness about any level. Every other is smooth, and some are at the rails."""
    rows = random.random((count, width), np.float32) - np.float32(0.5)
    for row in range(1, count, 2):
        length = int(min(2 ** random.uniform(1, 7), width))
        rows[row] = np.convolve(rows[row], np.ones(length) / length**0.5, "same")
    loudness = random.choice([0.2, 0.5, 1, 1, 1, 4], (count, 1)).astype(np.float32)
    level = np.where(loudness < 1, random.uniform(0.1, 0.9, (count, 1)), 0.5).astype(np.float32)
    return np.clip(level + loudness * rows, 0, 1)


class Hunt:
    """A *point* is a whole input or stream, as one row of numbers between 0 and 1."""

    def __init__(
        self,
        sides: Sides,
        ranges: RangeAnalysis,
        classifies: bool,
        seed: int,
        deadline: Deadline,
    ) -> None:
        self._sides, self._program, self._ranges, self._deadline = sides, sides.program, ranges, deadline
        program, self._classifies, self._random = sides.program, classifies, np.random.default_rng(seed)
        self._twins: list[Twins] = []
        self._equal: dict[Stage, Stage] = {}
        self._differences = [stage for stage in sides.differences if self._can_run(stage)]
        self._boxes, self._lead = input_boxes(program, ranges), (_STEPS,) * bool(program.states)
        self._width = sum(math.prod((*self._lead, *box.shape)) for box in self._boxes.values())
        held = sum(
            size(s.shape) for s in program.stages if s.primitive.stored and s.data is None and None not in s.shape
        )
        self.count = int(
            np.clip(_ELEMENTS_AT_ONCE // (held * math.prod(self._lead) + 1), _FEWEST_AT_ONCE, _MOST_AT_ONCE)
        )
        self._points, self._scores, self._tops = np.zeros((0, self._width), np.float32), np.zeros(0), np.zeros(0, int)
        self.furthest: Found | None = None
        self.top_class: Found | None = None
        self.reached: dict[int, Found] = {}
        """For the second side's stage of each pair of tensors."""

    @property
    def is_possible(self) -> bool:
        return bool(self._differences and self._width)

    def watch(self, twins: Sequence[Twins], proved: Sequence[Twins] = ()) -> None:
        """From now on, it also measures `twins`. Those that are `proved` equal are run on the first side alone."""
        stages = self._program.stages
        twins, proved = ([t for t in some if self._can_run(stages[t.a], stages[t.b])] for some in (twins, proved))
        pairs = ((stages[t.b], stages[t.a]) for t in proved if t.steps == t.offset == 0 and t.elements is None)
        self._equal = {b: a for b, a in pairs if a.shape == b.shape}
        self._twins = [each for each in twins if self._equal.get(stages[each.b]) is not stages[each.a]]
        if self.furthest:
            self.measure({tensor: values[None] for tensor, values in self.furthest.inputs.items()})

    def _can_run(self, *stages: Stage) -> bool:
        program = self._program
        return all(program.fidelity[s.index] > Fidelity.NONE and s not in program.loops.around for s in stages)

    # Runs

    def _batch(self, points: Floats) -> dict[int, Ints]:
        batch, first = {}, 0
        for tensor, box in self._boxes.items():
            shape = (*self._lead, *box.shape)
            batch[tensor] = box.values(points[:, first : first + math.prod(shape)].reshape(len(points), *shape))
            first += math.prod(shape)
        return batch

    def _point(self, batch: Inputs) -> Floats:
        rows = [box.point(batch[tensor]).reshape(len(batch[tensor]), -1) for tensor, box in self._boxes.items()]
        return np.concatenate(rows, 1)

    def measure(self, batch: Inputs, origins: Sequence[str] = ()) -> Outcomes:
        """Runs a batch, and keeps what goes furthest."""
        self._deadline.check()
        run, first = Run(self._program, batch, patience=_PATIENCE), next(iter(batch.values()))
        layout = len(first), first.shape[1] if self._program.states else 1
        run = run.every_step() if self._program.states else run
        run.given({b: run.value(a) for b, a in self._equal.items()})

        def rows(stage: Stage) -> Ints:
            values = run.value(stage)
            return np.broadcast_to(values.reshape(len(values), -1), (math.prod(layout), size(stage.shape)))

        def best(steps: Ints, earlier: Found | None) -> Found | None:
            if earlier and earlier.steps >= steps.max():
                return earlier
            number, step = divmod(int(steps.argmax()), layout[1])
            place = (number, slice(step + 1)) if self._program.states else (number, ...)
            inputs = {tensor: values[place].copy() for tensor, values in batch.items()}
            return Found(inputs, int(steps.max()), origins[number] if origins else "")

        depth = np.zeros(math.prod(layout))
        for place, twins in enumerate(self._twins, 1):
            a, b = rows(self._program.stages[twins.a]), rows(self._program.stages[twins.b])
            apart = np.abs(EXACT.subtract(b, a if twins.elements is None else a[:, twins.elements]) - twins.offset)
            self.reached[twins.b] = best(apart.max(1), self.reached.get(twins.b)) or self.reached[twins.b]
            depth = np.where(apart.any(1), place + (apart != 0).mean(1) / 2, depth)
        steps = np.max([np.abs(rows(stage)).max(1) for stage in self._differences], 0)
        self.furthest = best(steps, self.furthest)

        second, first_side = (rows(arg).argmax(1) for arg in self._differences[0].args)
        differs = (first_side != second) & self._classifies
        if differs.any():
            self.top_class = self.top_class or best(differs.astype(int), None)
        steps, depth = (each.astype(float).reshape(layout).max(1) for each in (steps, depth))
        return Outcomes(steps, depth, first_side.reshape(layout)[:, -1], differs.reshape(layout).any(1))

    def _try(self, points: Floats) -> Ints:
        """The first side's top classes. The best points stay, for later ones to start from."""
        tops = []
        for first in range(0, len(points), self.count):
            some = points[first : first + self.count]
            found = self.measure(self._batch(some))
            self._remember(some, found)
            tops.append(found.top)
        return np.concatenate(tops) if tops else np.zeros(0, int)

    def _remember(self, points: Floats, found: Outcomes) -> None:
        scores = np.concatenate([found.steps + found.depth / (len(self._twins) + 1), self._scores])
        order = np.argsort(-scores, kind="stable")[: max(4 * self.count, 64)]
        self._points, self._scores = np.concatenate([points, self._points])[order], scores[order]
        self._tops = np.concatenate([found.top, self._tops])[order]

    def start_from(self, batch: Inputs, origins: Sequence[str]) -> Outcomes:
        """The user's own inputs."""
        found = self.measure(batch, origins)
        if not self._program.states:
            self._remember(self._point(batch), found)
        return found

    # Tactics

    def _fresh(self, count: int) -> Floats:
        return noise(self._random, count, self._width)

    def guess(self, count: int) -> None:
        with suppress(Endless):
            for done in range(0, count, self.count):
                self._try(self._fresh(min(self.count, count - done)))

    def evolve(self, generations: int) -> None:
        """Changes the best points a little, or a lot."""
        random = self._random
        with suppress(Endless):
            for _ in range(generations if len(self._points) else 0):
                parents = self._points[(random.random(self.count) ** 3 * len(self._points)).astype(int)]
                shares = self._width ** -random.random((self.count, 1))
                strides = 2.0 ** -random.uniform(1, 8, (self.count, 1))
                changes = (random.random(parents.shape) < shares) * strides * random.standard_normal(parents.shape)
                self._try(np.clip(parents + changes, 0, 1).astype(np.float32))

    def between_classes(self) -> None:
        """On the way from one class to another, the two sides are likely to change at different points."""
        with suppress(Endless):
            for _ in () if self.top_class else self._towards_a_tie(_HALVINGS):
                if self.top_class:
                    return

    def _towards_a_tie(self, halvings: int) -> Iterator[Floats]:
        """Points that come ever closer to where the first side changes its class."""
        if not (self._classifies and len(set(self._tops.tolist())) > 1):
            return
        starts = self._random.integers(len(self._points), size=self.count)
        others = [self._random.choice(np.flatnonzero(self._tops != top)) for top in self._tops[starts]]
        near, far, classes = self._points[starts], self._points[others], self._tops[starts]
        for _ in range(halvings):
            middle = (near + far) / 2
            is_near = (self._try(middle) == classes)[:, None]
            near, far = np.where(is_near, middle, near), np.where(is_near, far, middle)
            yield middle

    def is_on_scores(self, spot: Spot) -> bool:
        """Whether the sides round the sums of a classifier's last layer differently."""
        stage = self._program.stages[spot.stage]
        is_last = size(stage.shape) == size(self._differences[0].shape) and self._can_run(stage)
        return self._classifies and is_last and spot.values is not None

    def at_a_tie(self, spot: Spot) -> Iterator[None]:
        """A softmax hides a step in a score unless two classes are close. So it draws sums on a path through a tie."""
        random, stage = self._random, self._program.stages[spot.stage]
        with suppress(Endless):
            self.guess(2 * self.count)
            if len(set(self._tops.tolist())) == 1:
                self._try(self._pushed(stage, self._tops[:1], _TIE_CLIMB_STEPS))
            path = list(self._towards_a_tie(_TIE_HALVINGS))
            for _ in range(0, _RUNS_AT_A_TIE if path else 0, self.count):
                yield
                offsets = random.standard_normal((self.count, 1), np.float32) / 3
                points = np.clip(path[-1] + offsets * (path[1] - path[0]), 0, 1)
                if (found := self.measure(self._batch(points))).steps.any():  # the others would crowd out variety
                    self._remember(points, found)
        yield

    def aim(self, spot: Spot) -> None:
        stage, random = self._program.stages[spot.stage], self._random
        if not (self._can_run(stage) and len(spot.elements) and len(self._points)):
            return
        chosen = random.integers(len(spot.elements), size=self.count)
        with suppress(Endless):
            if spot.values is None:
                self._try(self._pushed(stage, spot.elements[chosen[:_CLIMBERS]]))
            else:
                self._try(self._hitting(stage, spot.elements[chosen], spot.values[chosen]))

    def _values(self, stage: Stage, points: Floats) -> Ints:
        self._deadline.check()
        values = Run(self._program, self._batch(points), patience=_PATIENCE).value(stage)
        return np.broadcast_to(values.reshape(len(values), -1), (len(points), size(stage.shape)))

    def _pushed(self, stage: Stage, elements: Ints, steps: int = _CLIMB_STEPS) -> Floats:
        """Points that take some of the elements far up, and far down."""
        climber, found = Climber(self._program, self._ranges, self._boxes.values()), []
        for side in 1, -1:
            seed = (int(self._random.integers(1 << 31)),)
            task = Climb(stage.index, side, tuple(elements.tolist()), steps, seed, length=_STEPS * len(self._lead))
            best = climber.climb(task, self._deadline).best
            found.append(self._point({tensor: best[box.stage.index] for tensor, box in self._boxes.items()}))
        return np.concatenate(found)

    def _hitting(self, stage: Stage, elements: Ints, targets: Ints) -> Floats:
        """Points at which an element is its target: by halving a path that passes it, and then by small nudges."""
        random = self._random
        pool = np.concatenate([self._pushed(stage, elements[:_CLIMBERS]), self._fresh(self.count), self._points[:8]])
        misses = (self._values(stage, pool)[:, elements] - targets).astype(float)
        usable = np.flatnonzero((misses.min(0) <= 0) & (misses.max(0) >= 0))
        if not len(usable):
            return pool[:0]
        usable = random.choice(usable, self.count)
        elements, targets, misses = elements[usable], targets[usable], misses[:, usable]
        below, above = (pool[(random.random(misses.shape) * (side * misses >= 0)).argmax(0)] for side in (-1, 1))

        def missed(points: Floats) -> Floats:
            return (self._values(stage, points)[np.arange(len(points)), elements] - targets).astype(float)

        hits, best, nearest = [], below, np.full(self.count, np.inf)
        for turn in range(_HALVINGS + _NUDGES):
            if turn < _HALVINGS:
                points = (below + above) / 2
            else:
                nudges = (random.random(best.shape) < 2 / self._width) * random.standard_normal(best.shape) / 128
                points = np.clip(best + nudges, 0, 1).astype(np.float32)
            miss = missed(points)
            hits.append(points[miss == 0])
            is_below, is_nearer = (miss < 0)[:, None], np.abs(miss) <= nearest
            below, above = np.where(is_below, points, below), np.where(is_below, above, points)
            best, nearest = np.where(is_nearer[:, None], points, best), np.minimum(np.abs(miss), nearest)
        return random.permutation(np.concatenate(hits))[: 4 * self.count]
