"""Spends a round's search on the open goals."""

import itertools
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from prover.analysis.elements import beyond, end
from prover.analysis.nearly_linear import Region
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import SiteKey
from prover.claims.request import Request
from prover.clock import Deadline
from prover.decide.goals import Agenda, Goal
from prover.decide.ledger import Ledger
from prover.decide.memory import Spares
from prover.decide.witnesses import Furthest, Witnesses
from prover.graph.model import Graph
from prover.graph.program import Program, from_integers
from prover.graph.run import Run
from prover.search.ascent import Climb, ClimbResult, Leaves
from prover.search.climb import Climber
from prover.search.entries import reaching
from prover.search.peaks import peaks
from prover.search.signs import Silence, following_signs
from prover.search.space import Box, input_boxes
from prover.search.streams import likely_streams
from prover.verdicts.results import Sample, Witness
from prover.workers import Workers
from prover_encodings.primitives.base import Fidelity
from prover_encodings.primitives.elementwise import Lookup
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import Shape, fixed, is_fixed, size
from prover_encodings.sites import Role
from prover_encodings.stage import Stage

_FIRST_SECONDS = 0.04
_GROWTH = 2.5
_FIRST_STAGE_STEPS = 3000  # stages times steps, in the first streams that are guessed
_MOST_HELD = 1 << 24
_LONGEST_CLIMB = 64
"""Given up past it: steps of a stream through which the search follows a gradient."""

_SIGNS = 32  # elements of a transform whose forms are worked out in the first round
_AT_ONCE = 4  # not the number of workers, so that the moves do not depend on it
_SEARCH = "a search"


@dataclass(frozen=True)
class _RemoteClimb:
    """A climb with all that another process needs for it."""

    token: str
    graph: Graph
    request: Request
    shapes: dict[int, Shape]
    climb: Climb
    deadline: Deadline


_climbers: dict[str, Climber] = {}


def _climb_elsewhere(task: _RemoteClimb) -> ClimbResult:
    climber = _climbers.get(task.token)
    if climber is None:
        program = task.request.lower(task.graph)
        sized, ranges = program.resized(task.shapes), RangeAnalysis(program)
        climber = Climber(sized, ranges, input_boxes(sized, ranges).values())
        _climbers.clear()
        _climbers[task.token] = climber
    return climber.climb(task.climb, task.deadline)


@dataclass
class _History:
    """The elements of one side of a stage that are yet to be tried, and how high the others got."""

    reach: int | None = None
    untried: list[int] = field(default_factory=list)
    heights: dict[int, float] = field(default_factory=dict)
    best: tuple[int, Leaves] | None = None
    given: tuple[int, Leaves] | None = None
    """The user's input that goes furthest."""

    def aim(self, reach: int, candidates: list[int]) -> None:
        """Forgets the elements whose own range stops short of a new goal, however high they got."""
        self.reach, self.untried = reach, [element for element in candidates if element not in self.heights]
        self.heights = {element: self.heights[element] for element in candidates if element in self.heights}
        self.best = self.best if self.best and self.best[0] in self.heights else None


class SizedSearch:
    """One fixed size of the program, and what searches there have learnt."""

    def __init__(self, program: Program, ranges: RangeAnalysis) -> None:
        self.program, self.token = program, uuid.uuid4().hex
        self.boxes = input_boxes(program, ranges)
        self.climber = Climber(program, ranges, self.boxes.values())
        self.histories: dict[tuple[int, int], _History] = {}
        self.longest_guess = 0


def _input_shapes(program: Program) -> tuple[Shape, ...]:
    return tuple(stage.shape for stage in program.inputs.values())


class Attacks:
    def __init__(
        self,
        ledger: Ledger,
        agenda: Agenda,
        witnesses: Witnesses,
        request: Request,
        workers: Workers,
        seed: int,
        spares: Spares,
    ) -> None:
        self._ledger, self._agenda, self._witnesses = ledger, agenda, witnesses
        self._request, self._workers, self._seed, self._spares = request, workers, seed, spares
        self._first_ranges, self._deadline = ledger.ranges.copy(), ledger.context.deadline
        self.local: dict[SiteKey, Witness] = {}
        """Failing inputs of single nodes."""

    @cached_property
    def searches(self) -> list[SizedSearch]:
        searches = []
        for program in self._ledger.context.sizes.samples:
            with self._spares.attempt(_SEARCH):
                searches.append(SizedSearch(program, self._first_ranges))
        return searches

    def _axis(self, goal: Goal) -> int | None:
        return self._ledger.program.nodes[goal.key[0]].site(goal.key[1]).axis

    def can_reach(self, goal: Goal) -> bool:
        searches = (search for search in self.searches if self._spares.is_open((search, goal.stage)))
        return any(search.program.fidelity[goal.stage.index] >= Fidelity.ENCLOSED for search in searches)

    def guess(self, most: int | None = None) -> None:
        """Extreme and random inputs, which settle the easy cases."""
        for search in reversed(self.searches):
            with self._spares.attempt(_SEARCH):
                if search.program.states:
                    self._guess_streams(search, 0)
                else:
                    self._guess(search, most)

    def _guess(self, search: SizedSearch, most: int | None) -> None:
        rng = np.random.default_rng(self._seed)
        batch = {tensor: box.first_guesses(rng) for tensor, box in search.boxes.items()}
        for run in range(max(map(len, batch.values()), default=1))[:most]:
            keys = [key for key, site in self._agenda.watched().items() if site.stage.primitive.stored or run == 0]
            guess = {tensor: values[[run % len(values)]] for tensor, values in batch.items()}  # floats have more
            self._witnesses.offer(search.program, guess, keys)

    def _guess_streams(self, search: SizedSearch, round_number: int) -> None:
        """Held and repeating inputs, which is how totals creep. They grow longer from round to round."""
        program, rng = search.program, np.random.default_rng((self._seed, round_number))
        keys = [key for key, site in self._agenda.watched().items() if site.stage.primitive.stored or not round_number]
        held = sum(size(s.shape) for s in program.stages if s.primitive.stored and s.data is None and is_fixed(s.shape))
        steps = int(max(min(_FIRST_STAGE_STEPS * 3**round_number / len(program.stages), _MOST_HELD / held), 2))
        self._hold_best(search, keys, steps)
        if steps > search.longest_guess and keys:
            search.longest_guess, at_once = steps, max(_MOST_HELD // (held * steps), 1)
            batch = {tensor: likely_streams(box, steps, rng) for tensor, box in search.boxes.items()}
            for first in range(0, max(map(len, batch.values())), at_once):
                self._witnesses.offer(program, {t: some[first : first + at_once] for t, some in batch.items()}, keys)

    def _hold_best(self, search: SizedSearch, keys: Sequence[SiteKey], steps: int) -> None:
        """The last step of the stream that has taken a goal furthest, held for long: climbs are too short to drift."""
        for goal in self._agenda.goals()[:_AT_ONCE]:
            record = self._witnesses.records.get((goal.key, goal.side))
            if record and record.program is search.program and self._length(goal.stage, 0) > 1 and goal.key in keys:
                held = {tensor: np.repeat(values[None, -1:], steps, 1) for tensor, values in record.inputs.items()}
                self._witnesses.offer(search.program, held, [goal.key])

    def _length(self, stage: Stage, round_number: int) -> int:
        """Of the streams along which a stage is pushed."""
        program = self._ledger.program
        if not program.states:
            return 0
        has_memory = not set(program.ancestors([stage])).isdisjoint(program.states.values())
        return min(4 << round_number, _LONGEST_CLIMB) if has_memory else 1

    def start_from(self, records: Mapping[tuple[SiteKey, int], Furthest]) -> None:
        """Has climbs start from these inputs too. Those of a size that the rounds do not search get one climb now."""
        searches = {_input_shapes(search.program): search for search in self.searches}
        for (key, side), record in records.items():
            program, stage = record.program, record.program.nodes[key[0]].site(key[1]).stage
            with self._spares.attempt(_SEARCH):
                if (shapes := _input_shapes(program)) not in searches:
                    searches[shapes] = SizedSearch(program, self._first_ranges)
                element = int(np.ravel_multi_index(record.index, fixed(stage.shape))) if record.index else 0
                leaves = {program.inputs[tensor].index: values for tensor, values in record.inputs.items()}
                searches[shapes].histories.setdefault((stage.index, side), _History()).given = element, leaves
        for search in (search for search in searches.values() if search not in self.searches):
            for goal in self._agenda.goals():
                if (goal.stage.index, goal.side) in search.histories and (now := self._agenda.current(goal)):
                    self._climb(search, [(now, 1)], 0, Workers())

    def attack(self, goals: Sequence[Goal], round_number: int) -> None:
        """From the third round on, the effort goes to the goals that are nearest."""
        shares = {goal: self._agenda.promise(goal) if round_number > 1 else 1 for goal in goals}
        goals = sorted(goals, key=lambda goal: -shares[goal])
        for search in self.searches[: 1 + round_number % 2]:
            for goal in filter(self._agenda.current, goals):
                with self._spares.attempt(_SEARCH):
                    if self._is_exact(search, goal):
                        self._follow_signs(search, goal, round_number)
                        self._aim_at_entry(search, goal, round_number)
            if search.program.states and round_number:
                with self._spares.attempt(_SEARCH):
                    self._guess_streams(search, round_number)
            for first in range(0, len(goals), _AT_ONCE):
                still = [(now, shares[g]) for g in goals[first : first + _AT_ONCE] if (now := self._agenda.current(g))]
                self._climb(search, still, round_number, self._workers)

    def _is_exact(self, search: SizedSearch, goal: Goal) -> bool:
        """Whether the goal's stage follows from integer inputs, with no loop."""
        program, stage = search.program, goal.stage
        is_plain = search.boxes and not (program.loops.ended_by or any(b.stage.is_float for b in search.boxes.values()))
        return bool(is_plain) and stage.primitive.stored and program.fidelity[stage.index] >= Fidelity.ALLOWED

    def _aim_at_entry(self, search: SizedSearch, goal: Goal, round_number: int) -> None:
        """For a claim on what a table gives. The first ray spans the ranges, and later ones start from rest."""
        stage, rng = search.program.stages[goal.stage.index], np.random.default_rng((self._seed, round_number))
        if not (isinstance(stage.primitive, Lookup) and self._agenda.current(goal)):
            return
        lo, hi = self._ledger.ranges.ends(stage.args[0])
        entries = [n for n in np.flatnonzero(beyond(stage.primitive.table, goal.side, goal.reach)) if lo <= n <= hi]
        if entries:
            guesses, first = (
                {tensor: box.first_guesses(rng) for tensor, box in search.boxes.items()},
                2 * bool(round_number),
            )
            ray = {tensor: (some[first, ...], some[first + 1, ...]) for tensor, some in guesses.items()}
            steps = max(self._length(goal.stage, round_number), 1)
            batch = reaching(search.program, stage.args[0], rng.choice(entries), ray, steps, self._deadline)
            self._witnesses.offer(search.program, batch, [goal.key])

    def _follow_signs(self, search: SizedSearch, goal: Goal, round_number: int) -> None:
        """In a transform. Its first doubtful elements have the tightest ranges, since nothing before them wraps."""
        program, ranges = search.program, self._ledger.ranges
        stage, boxes = program.stages[goal.stage.index], search.boxes
        if not Region(goal.stage, ranges).is_deep:
            return
        is_doubtful = beyond(end(ranges, stage, goal.side), goal.side, goal.reach)
        doubtful = np.flatnonzero(np.broadcast_to(is_doubtful, fixed(stage.shape)))
        steps, rng = max(self._length(goal.stage, round_number), 1), np.random.default_rng((self._seed, round_number))
        count = min(_SIGNS << round_number, _MOST_HELD // 8 // (steps * sum(size(b.shape) for b in boxes.values())) + 1)
        elements = np.unique(np.concatenate([doubtful[:count], rng.permutation(doubtful)[:count]])).tolist()
        if elements:
            silence, stages = Silence(program, boxes, steps), program.ancestors([stage])
            streams = following_signs(silence, ranges, stages, goal.side, elements)
            batch = streams if program.states else {tensor: values[:, 0] for tensor, values in streams.items()}
            self._witnesses.offer(program, batch, [goal.key])

    def _climb(
        self, search: SizedSearch, shares: Sequence[tuple[Goal, float]], round_number: int, workers: Workers
    ) -> None:
        started = []
        for goal, share in shares:
            with self._spares.attempt(_SEARCH, (search, goal.stage)):
                if self._spares.is_open((search, goal.stage)) and (
                    task := self._task(search, goal, round_number, share)
                ):
                    started.append((goal, task, workers.submit(self._work(search, task, workers))))
        for goal, task, pending in started:
            if goal.key not in self._agenda.watched():  # an earlier climb has settled it, so this one need not run
                continue
            with self._spares.attempt(_SEARCH, (search, goal.stage)):
                self._learn(search, goal, task, workers.result(pending, self._deadline))

    def attack_first_sums(self) -> None:
        """Both ends of a first layer's range are cheap to reach, whether or not a bit depends on it."""
        program = self._ledger.program
        for key, site in self._agenda.watched().items():
            if (
                site.role is Role.ACC
                and sum(isinstance(s.primitive, Dot) for s in program.ancestors([site.stage])) == 1
            ):
                for side, search in itertools.product((-1, 1), self.searches[:1]):
                    reached = self._witnesses.value(key, side) or 0
                    self._climb(search, [(Goal(key, site.stage, side, reached, reached), 1)], 0, Workers())

    def _task(self, search: SizedSearch, goal: Goal, round_number: int, share: float) -> Climb | None:
        stage = search.program.stages[goal.stage.index]
        if not self.can_reach(goal):
            return None
        history = search.histories.setdefault((stage.index, goal.side), _History())
        if history.reach != goal.reach:
            history.aim(
                goal.reach, peaks(search.program, self._ledger.ranges, stage, self._axis(goal), goal.side, goal.reach)
            )
        length = self._length(goal.stage, round_number)
        runs, steps, moves = search.climber.plan(stage, _FIRST_SECONDS * _GROWTH**round_number * share, length)
        # The best input so far goes on; half of the other runs try new elements, and the rest the best ones again.
        known = [start for start in (history.best, history.given) if start]
        elements = [element for element, _ in known]
        fresh = runs // 2 if history.best else runs
        elements += history.untried[:fresh]
        del history.untried[:fresh]
        leaders = (
            sorted(history.heights, key=lambda element: -history.heights[element])[: max(runs // 4, 2)] or elements
        )
        elements += [leaders[run % len(leaders)] for run in range(runs - len(elements))] if leaders else []
        seed = self._seed, stage.index, goal.side + 1, round_number
        starts = tuple(leaves for _, leaves in known)
        return (
            Climb(stage.index, goal.side, tuple(elements), steps, seed, starts, moves, length, goal.reach)
            if elements and search.boxes
            else None
        )

    def _work(self, search: SizedSearch, task: Climb, workers: Workers) -> Callable[[], ClimbResult]:
        if workers.is_local:
            return partial(search.climber.climb, task, self._deadline)
        program = search.program
        shapes = {tensor: stage.shape for tensor, stage in program.inputs.items()}
        remote = _RemoteClimb(search.token, program.graph, self._request, shapes, task, self._deadline)
        return partial(_climb_elsewhere, remote)

    def _learn(self, search: SizedSearch, goal: Goal, task: Climb, result: ClimbResult) -> None:
        history, program = search.histories[task.stage, task.side], search.program
        if max(result.heights) >= max(history.heights.values(), default=-np.inf):
            history.best = task.elements[int(np.argmax(result.heights))], {i: v[0, ...] for i, v in result.best.items()}
        for element, height in zip(task.elements, result.heights, strict=True):
            history.heights[element] = max(height, history.heights.get(element, -np.inf))
        # Other sites of the same node often peak on the same input.
        keys = [
            k
            for k, site in self._agenda.watched().items()
            if k[0] == goal.key[0] and (site.stage.primitive.stored or k == goal.key)
        ]
        self._witnesses.offer(
            program, {tensor: result.best[stage.index] for tensor, stage in program.inputs.items()}, keys
        )

    def attack_alone(self, goal: Goal) -> None:
        """Looks for operands, each within its proved range, that break a claim in the node by itself."""
        if goal.key not in self.local and self.searches:
            with self._spares.attempt(_SEARCH):
                self._attack_alone(goal)

    def _attack_alone(self, goal: Goal) -> None:
        program, ranges, graph = self.searches[0].program, self._ledger.ranges, self._ledger.program.graph
        stage = program.stages[goal.stage.index]
        operands = {t: program.tensors[t] for t in graph.nodes[goal.key[0]].inputs if program.tensors[t].data is None}
        inside = program.ancestors([stage], lambda s: s in operands.values())
        is_looped = any(s in program.loops.around or s in program.loops.ended_by for s in inside)
        if is_looped or not (operands and all(is_fixed(s.shape) for s in inside)):
            return
        if any(s.primitive.fidelity < Fidelity.ALLOWED for s in inside if s not in operands.values()):
            return
        elements = peaks(program, ranges, stage, self._axis(goal), goal.side, goal.reach)[:2]
        climber = Climber(program, ranges, [Box.of(program, ranges, operand) for operand in operands.values()])
        best = (
            elements
            and climber.climb(Climb(stage.index, goal.side, tuple(elements), 8, (self._seed,)), self._deadline).best
        )
        found = best and Run(program, {}).given({s: best[s.index][:1] for s in operands.values()}).extremes(stage)
        if (
            found
            and best
            and goal.side * (value := int((found.hi if goal.side > 0 else found.lo)[0])) > goal.side * goal.reach
        ):
            arrays = {graph.labels[t]: from_integers(graph.tensors[t], best[s.index][0]) for t, s in operands.items()}
            self.local[goal.key] = Witness(value, Sample(arrays))
