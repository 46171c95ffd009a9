"""One climb: a batched gradient ascent, then exact local moves."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline
from prover.graph.run import Run
from prover.search.rows import best_places, source_of
from prover.search.space import Box
from prover.search.streams import ThroughTime
from prover.search.surrogate import Surrogate, SurrogateCache, Values
from prover_encodings.algebra import Ints
from prover_encodings.exact import EXACT
from prover_encodings.floats import Floats
from prover_encodings.primitives.elementwise import Lookup
from prover_encodings.primitives.picks import Largest
from prover_encodings.primitives.subsums import Subsums, Terms
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

Leaves = dict[int, Ints]
"""Values of the stages that a search starts from, by their place in the program."""

_EXACT_COST = 4  # an exact run, in steps of the surrogate
_MOST_HELD = 1 << 25
_DEEP = 16  # sums before a stage
_LATE, _NEAR = 0.6, 0.01  # the shares of a climb's steps, and of its goal
_ROW_CHOICES = 24
_HARDENING = 0.04  # the share of its softness that a clamp has left at the end


@dataclass(frozen=True)
class Climb:
    """One run for each of `elements`. The first runs begin at `starts`, and the rest at random."""

    stage: int
    side: int
    elements: tuple[int, ...]
    steps: int
    seed: tuple[int, ...]
    starts: tuple[Leaves, ...] = ()
    moves: int = 0
    """Rounds of exact local moves on the best result."""
    length: int = 0
    """The steps of a stream, at whose last the stage is pushed; 0 if the leaves are no streams."""
    reach: int | None = None
    """A long climb ends once it has passed this."""


@dataclass(frozen=True)
class ClimbResult:
    """How high each run got on the surrogate, and the best few inputs as a batch, with the run that found each."""

    heights: list[float]
    best: Leaves
    runs: list[int]


@dataclass(frozen=True)
class _Schedule:
    """How a climb moves. Past a clamp, the slope fades over `softness` times the range."""

    softness: float
    momentum: float
    first_stride: float
    inwards_only: bool = False
    is_adaptive: bool = False
    """Each input has its own stride, as in Adam, so one whose slope keeps turning slows down."""

    @staticmethod
    def draw(rng: np.random.Generator, steps: int, is_curved: bool, is_deep: bool) -> "_Schedule":
        """No one setting suits every layer, so each climb draws its own."""
        softness, momentum, inwards_only = 0.05 * 4 ** rng.random(), rng.uniform(0.6, 0.85), bool(rng.integers(2))
        stride = min(rng.uniform(2, 5) / steps**0.75, 0.5)
        if is_curved:
            return _Schedule(0.3 * softness, 0.92, 0.3 * stride, is_adaptive=True)
        if is_deep:  # what leaks past the clamps of many layers would drown the true slope
            return _Schedule(0.03 * softness, momentum - 0.1, 0.6 * stride, is_adaptive=True)
        return _Schedule(softness, momentum, stride, inwards_only)


class Ascent:
    def __init__(self, cache: SurrogateCache, ranges: RangeAnalysis, boxes: Iterable[Box]) -> None:
        self.program, self._cache, self._ranges = cache.program, cache, ranges
        self._boxes = {box.stage: box for box in boxes}

    def _surrogate(self, stage: Stage, length: int) -> Surrogate | ThroughTime:
        tops = [stage] if stage.primitive.stored else stage.args[:2]
        return ThroughTime(self._cache, tops, length) if length else Surrogate(self._cache, tops)

    def _is_curved(self, stage: Stage) -> bool:
        """Whether its own node compares elements or looks them up, as a softmax does.

        A sum peaks at a corner, which many bold runs find best. A curved stage may peak where many
        values balance, which takes one long and gentle run from a quiet input.
        """
        owner = self.program.owner
        inside = self.program.ancestors([stage], lambda s: owner[s.index] != owner[stage.index])
        return any(isinstance(s.primitive, Largest | Lookup) for s in inside if owner[s.index] == owner[stage.index])

    def _depth(self, stage: Stage) -> int:
        return sum(isinstance(each.primitive, Dot) for each in self.program.ancestors([stage]))

    def plan(self, stage: Stage, seconds: float, length: int) -> tuple[int, int, int]:
        fixed_cost, run_cost = self._surrogate(stage, length).cost
        run_cost += 0 if stage.primitive.stored else 3e-5  # each run has its own products
        steps = int(np.clip(9 * (seconds / (fixed_cost + run_cost)) ** 0.45, np.clip(self._depth(stage), 16, 48), 600))
        if is_curved := self._is_curved(stage):
            steps = int(np.clip(seconds / (2 * fixed_cost + run_cost), steps, 600))
        held = sum(
            size(s.shape)
            for s in self._cache.steps([stage.args[0] if not stage.primitive.stored else stage])
            if s.data is None
        )
        runs = int(
            min(
                max((seconds / steps - fixed_cost) / run_cost, 1 if is_curved or run_cost > seconds / 4 else 2),
                256,
                8 * size(stage.shape),
                max(_MOST_HELD // (held * max(length, 1) + 1), 1),
            )
        )
        moves = int(min(seconds / 6 / (_EXACT_COST * (4 * fixed_cost + 32 * run_cost)), 200))
        return runs, steps, moves if stage.primitive.stored and not (length or self.program.nexts) else 0

    def climb(self, task: Climb, deadline: Deadline) -> ClimbResult:
        stage, rng, runs = self.program.stages[task.stage], np.random.default_rng(task.seed), len(task.elements)
        surrogate = self._surrogate(stage, task.length)
        is_curved = self._is_curved(stage)
        points = {leaf: self._starts(box, task, rng, is_curved) for leaf, box in self._boxes.items()}
        best, heights = {leaf: p.copy() for leaf, p in points.items()}, np.full(runs, -np.inf)
        drift = {leaf: np.zeros_like(p) for leaf, p in points.items()}
        schedule = _Schedule.draw(rng, task.steps, is_curved, self._depth(stage) >= _DEEP)
        power = {leaf: np.zeros_like(p) for leaf, p in points.items()}
        reads = [_reads(stage, element) for element in task.elements]
        with np.errstate(all="ignore"):
            for step in range(task.steps + 1):
                deadline.check()
                values = surrogate.forward({leaf: self._boxes[leaf].smooth(p) for leaf, p in points.items()})
                height, pulls = _objective(stage, task, reads, values)
                higher = height >= heights
                heights[higher] = height[higher]
                for leaf, p in points.items():
                    best[leaf][higher] = p[higher]
                if step == task.steps:
                    break
                late = step / task.steps
                if schedule.is_adaptive and (passing := self._passing(task, points, height, late)):
                    return ClimbResult(heights.tolist(), passing, [int(np.argmax(height))])
                slopes = surrogate.backward(values, pulls, schedule.softness * _HARDENING**late, schedule.inwards_only)
                for leaf in points.keys() & slopes.keys():
                    slope = np.nan_to_num(slopes[leaf], posinf=0, neginf=0)
                    slope = slope / (_per_run(np.abs(slope)) + 1e-30)
                    drift[leaf] = schedule.momentum * drift[leaf] + slope
                    if schedule.is_adaptive:
                        power[leaf] += slope**2
                        way = (1 - schedule.momentum) * drift[leaf] / np.sqrt(power[leaf] / (step + 1) + 1e-12)
                    else:
                        way = np.sign(drift[leaf])
                    stride = schedule.first_stride * (0.5 + 0.5 * np.cos(np.pi * late)) + 0.002
                    points[leaf] = np.clip(points[leaf] + np.float32(stride) * way, 0, 1)
        top = np.argsort(-heights, kind="stable")[:3]
        found, finders = {leaf.index: self._boxes[leaf].values(p[top]) for leaf, p in best.items()}, top.tolist()
        if isinstance(surrogate, Surrogate) and surrogate.pulls_on_picks:
            alone = replace(task, elements=(task.elements[top[0]],))
            chosen = self._choose_rows(alone, surrogate, {leaf: found[leaf.index][:1] for leaf in best}, rng, deadline)
            found = {leaf.index: np.concatenate([values, found[leaf.index]]) for leaf, values in chosen.items()}
            finders.insert(0, finders[0])
        if task.moves:
            moved = self._polish(task, task.elements[top[0]], {i: v[0, ...] for i, v in found.items()}, rng, deadline)
            found = {i: np.concatenate([v, moved[i][None]]) for i, v in found.items()}
            finders.append(finders[0])
        return ClimbResult(heights.tolist(), found, finders)

    def _choose_rows(
        self, task: Climb, surrogate: Surrogate, start: dict[Stage, Ints], rng: np.random.Generator, deadline: Deadline
    ) -> dict[Stage, Ints]:
        """Moves indices of one run to the rows that pull hardest: all at first, then ever fewer at a time."""
        stage, best, highest, trial = self.program.stages[task.stage], start, -np.inf, start
        reads, wishes = [_reads(stage, task.elements[0])], []
        for turn in range(_ROW_CHOICES):
            deadline.check()
            with np.errstate(all="ignore"):
                values = surrogate.forward(trial)
                (height,), pulls = _objective(stage, task, reads, values)
                if height > highest:
                    surrogate.pulls_on_picks.clear()
                    surrogate.backward(values, pulls, _HARDENING, False)
                    best, highest, wishes = trial, height, list(self._wishes(surrogate.pulls_on_picks, values))
            if not wishes:
                break
            trial = {leaf: values.astype(np.result_type(values, np.int64)) for leaf, values in best.items()}
            for leaf, elements, steps in wishes:
                some = rng.random(len(elements)) * (1 + turn / 2) <= 1
                trial[leaf].flat[elements[some]] = best[leaf].flat[elements[some]] + steps[some]
            trial = {leaf: self._boxes[leaf].admitted(values) for leaf, values in trial.items()}
        return best

    def _wishes(self, pulls: Values, values: Values) -> Iterator[tuple[Stage, Ints, Ints]]:
        """Leaves that are indices, some of their elements, and how far each is from its best row."""
        for take, pull in pulls.items():
            table, index = take.args
            leaf, elements = source_of(index)
            if leaf in self._boxes and not leaf.is_float:
                places = best_places(take, pull[0], values[table][0], self._ranges[index])
                if places is not None and (steps := places - np.rint(values[index].astype(float)).ravel()).any():
                    yield leaf, elements, steps.astype(np.int64)

    def _passing(self, task: Climb, points: dict[Stage, Floats], height: Floats, late: float) -> Leaves | None:
        """The leading run, if it passes the goal in exact arithmetic.

        Rounding, which the surrogate leaves out, tips a balance either way. So on a curved stage, late near misses are
        tried too.
        """
        stage, run = self.program.stages[task.stage], int(np.argmax(height))
        if task.reach is None or self.program.nexts or not stage.primitive.stored:
            return None
        goal = task.side * task.reach + 1
        if height[run] < goal - _NEAR * abs(goal) * (late >= _LATE and self._is_curved(stage)):
            return None
        leaves = {leaf: self._boxes[leaf].values(p[[run]]) for leaf, p in points.items()}
        reached = int(Run(self.program, {}).given(leaves).value(stage).flat[task.elements[run]])
        return {leaf.index: values for leaf, values in leaves.items()} if task.side * reached >= goal else None

    def _starts(self, box: Box, task: Climb, rng: np.random.Generator, is_curved: bool) -> Floats:
        runs, shape = len(task.elements), (task.length, *box.shape) if task.length else box.shape
        scales = rng.choice([0.1, 0.5, 1.0], (runs, *(1,) * len(shape)))
        if is_curved:
            scales[0] = 0.1
        points = (0.5 + (rng.random((runs, *shape)) - 0.5) * scales).astype(np.float32)
        for run, start in enumerate(task.starts[:runs]):
            point = box.point(start[box.stage.index])
            # A shorter stream has its first step held for longer.
            points[run] = point[np.arange(len(point) - task.length, len(point)).clip(0)] if task.length else point
        return points

    def _polish(self, task: Climb, element: int, start: Leaves, rng: np.random.Generator, deadline: Deadline) -> Leaves:
        """Tries small changes of a few inputs at a time in exact arithmetic, where rounding counts."""
        stage, trials = self.program.stages[task.stage], 32
        current = {self.program.stages[index]: values for index, values in start.items()}
        for _ in range(task.moves):
            deadline.check()
            batch = {leaf: self._nudged(self._boxes[leaf], values, trials, rng) for leaf, values in current.items()}
            reached = Run(self.program, {}).given(batch).value(stage)
            reached = np.broadcast_to(reached.reshape(len(reached), -1)[:, element], trials)
            winner = trials - 1 - int(reached[::-1].argmax() if task.side > 0 else reached[::-1].argmin())
            current = {leaf: values[winner, ...] for leaf, values in batch.items()}
        return {leaf.index: values for leaf, values in current.items()}

    @staticmethod
    def _nudged(box: Box, values: Ints, trials: int, rng: np.random.Generator) -> Ints:
        """The first trial changes nothing."""
        count = max(values.size, 1)
        chance = rng.choice([1.5, 4, 16], (trials, *(1,) * values.ndim)) / count
        steps = (rng.random((trials, *values.shape)) < chance) * rng.choice(
            [-4, -1, -1, 1, 1, 4], (trials, *values.shape)
        )
        steps[0] = 0
        if box.levels is None:
            return box.admitted(EXACT.add(values, steps))
        places = np.clip(np.searchsorted(box.levels, values) + steps, 0, len(box.levels) - 1)
        return np.where(steps == 0, values, box.levels[places])


def _per_run(values: Floats) -> Floats:
    return values.reshape(len(values), -1).mean(1).reshape(-1, *(1,) * (values.ndim - 1))


def _reads(stage: Stage, element: int) -> Sequence[Ints]:
    if not isinstance(stage.primitive, Terms | Subsums):
        return ()
    return stage.primitive.reads(stage.shapes, element) or [np.zeros(0, np.intp)] * 2


def _objective(
    stage: Stage, task: Climb, reads: Sequence[Sequence[Ints]], values: Mapping[Stage, Floats]
) -> tuple[Floats, Values]:
    """Each run's height, and its gradient. Inside a sum, that is of the products that it holds."""
    runs = len(task.elements)

    def flat(source: Stage) -> Floats:
        return np.broadcast_to(values[source].reshape(len(values[source]), -1), (runs, size(source.shape)))

    if stage.primitive.stored:
        pull = np.zeros((runs, size(stage.shape)), np.float32)
        pull[np.arange(runs), task.elements] = task.side
        height = task.side * flat(stage)[np.arange(runs), task.elements].astype(float)
        return height, {stage: pull.reshape(runs, *fixed(stage.shape))}
    x, weights = stage.args[:2]
    height, pulls = (
        np.zeros(runs),
        {s: np.zeros((runs, size(s.shape)), np.float32) for s in (x, weights) if s.data is None},
    )
    for run, (taps, factors, *_) in enumerate(reads):
        factors = factors[: len(taps)]
        tap_values = flat(x)[run, taps].astype(float)
        factor_values = (flat(weights)[run, factors] if weights.data is None else weights.data.flat[factors]).astype(
            float
        )
        height[run] = task.side * tap_values @ factor_values
        for source, places, slope in (x, taps, factor_values), (weights, factors, tap_values):
            if source in pulls:
                pulls[source][run, places] += task.side * slope
    return height, {source: pull.reshape(runs, *fixed(source.shape)) for source, pull in pulls.items()}
