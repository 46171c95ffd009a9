"""Tightens the sums before a goal with quadratic bounds, where lines have not sufficed.

These are dear, so each sum has a plan that can be paused. Before each step a plan gives its *outlook*, a guess at the
effort that it still needs, and the plan with the least goes on. Effort is reckoned from the size of each problem; a
unit is about a second for a bound that is hard to find, and less for most.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from prover.analysis.linear import LinearBound, signed_aims
from prover.analysis.relaxation import Outline
from prover.analysis.splitting import Splitter
from prover.clock import Progress
from prover.decide.goals import Goal
from prover.decide.ledger import Ledger
from prover.decide.sums import Sums
from prover.search.line_slopes import find_slopes
from prover.search.multipliers import Task, solve
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.stage import Stage

_MOST_VALUES = 2100
"""Given up past it: for a quadratic bound, ramps and the values that they start from."""

_MOST_CONES = 256
"""Given up past it: for a quadratic bound, positions of a layer whose cones differ."""

_FIRST_EFFORT, _GROWTH = 12, 4
_PATIENCE = 16  # a plan waits while its outlook is more than so many times a round's effort
_FEW_LEAVES = 16
_POSITION = 0.005  # the effort of outlining one, here and in the checker
_LINE_STEPS = 25
_PRECISION = 0.02  # of a bound that misses its goal, as a share of the goal
_HALVINGS = 2  # of each open box, between two bounds
_MOST_LEVELS = 8

Steps = Iterator[float]


@dataclass
class _Plan:
    goals: set[tuple[Stage, int, int]]
    steps: Steps
    outlook: float = 0


def _effort(values: int) -> float:
    """Of one bound."""
    return 0.01 + values / 3000 + 0.6 * (values / 1000) ** 3


def _values(cone: Outline) -> int:
    return cone.leaves + cone.ramps


class Quadratics:
    def __init__(self, ledger: Ledger, progress: Progress) -> None:
        self._ledger, self._sums, self._progress = ledger, Sums(ledger), progress
        self._plans: dict[Stage, _Plan] = {}
        self._spent = 0.0

    def tighten(self, goals: Sequence[Goal], number: int) -> None:
        """One round on the sums that have open goals. `number` counts the rounds that these bounds have had."""
        sums: dict[Stage, list[Goal]] = {}
        for goal in goals:
            if stage := self._sums.of(goal):
                sums.setdefault(stage, []).append(goal)
        self._plans = {stage: self._plan_for(stage, own) for stage, own in sums.items()}

        effort, self._spent = _FIRST_EFFORT * _GROWTH**number, 0
        while self._plans and self._spent < effort:
            plan = min(self._plans.values(), key=lambda plan: plan.outlook)
            if plan.outlook > _PATIENCE * effort:
                return
            plan.outlook = next(plan.steps, math.inf)

    def _plan_for(self, stage: Stage, goals: Sequence[Goal]) -> _Plan:
        wanted, earlier = {(goal.stage, goal.side, goal.keep) for goal in goals}, self._plans.get(stage)
        if earlier and wanted <= earlier.goals:
            return earlier
        return _Plan(wanted, self._steps(stage, self._sums.aims(stage, goals)))

    def _steps(self, stage: Stage, aims: Bounds[Ints]) -> Steps:
        """Ever deeper cones are tried on the worst row alone. The rows that one leaves open go on to the next."""
        cuts = [(start, cone) for start, cone in self._sums.cuts(stage) if cone.ramps and _values(cone) <= _MOST_VALUES]
        for start, cone in cuts:
            yield 4 * _effort(_values(cone))
            if (trial := self._worst_row(stage, aims, cone)) is None:
                return
            yield from self._bound(stage, [trial])
            if trial.excess <= 0:
                yield from self._all_rows(stage, aims, start, levels=0)

        if not (narrow := [(start, cone) for start, cone in cuts if 0 < cone.leaves <= _FEW_LEAVES]):
            return
        start, cone = min(narrow, key=lambda cut: cut[1].leaves)
        if trial := self._worst_row(stage, aims, cone):
            yield from self._split(stage, [trial], _MOST_LEVELS)
            if trial.excess <= 0:
                yield from self._all_rows(stage, aims, start, _MOST_LEVELS)

    def _worst_row(self, stage: Stage, aims: Bounds[Ints], cone: Outline) -> Splitter | None:
        if not (rows := self._sums.doubtful(stage, aims)):
            return None
        channel, side = row = max(rows, key=lambda row: self._sums.gap(stage, aims, row))
        splitter = Splitter(cone.relaxation(), np.array([channel]), np.array([side]), signed_aims(aims, [row]))
        return splitter.begin({}) if splitter.substitution.keeps_whole_numbers else None

    def _all_rows(self, stage: Stage, aims: Bounds[Ints], start: int, levels: int) -> Steps:
        """At every position. Lines go first, since they suffice for many."""
        context, outlining = self._ledger.context, _POSITION * self._sums.positions(stage)
        yield outlining
        self._spent += outlining
        if not (rows := self._sums.doubtful(stage, aims)):
            return
        bound = LinearBound(context, stage, rows, start)
        if len(bound.cones) > _MOST_CONES or max(map(_values, bound.cones)) > _MOST_VALUES:
            return
        splitters = list(bound.splitters(aims))
        if not all(splitter.substitution.keeps_whole_numbers for splitter in splitters):
            return
        for splitter in splitters:
            splitter.begin({} if levels else find_slopes(splitter, _LINE_STEPS, context.deadline))
        can_split = levels and all(cone.leaves for cone in bound.cones)
        yield from self._split(stage, splitters, levels) if can_split else self._bound(stage, splitters)
        self._ledger.admit([bound.fact(splitters)])
        self._ledger.seal()  # so that it stands if the time runs out

    def _split(self, stage: Stage, splitters: Sequence[Splitter], levels: int) -> Steps:
        """Each level gains a little more than the last, which tells how many more it will take."""
        yield from self._bound(stage, splitters, _PRECISION)
        to_go = 1.0
        for level in range(levels):
            if (before := max(splitter.excess for splitter in splitters)) <= 0 or to_go > 2 * (levels - level):
                return
            for splitter, _ in itertools.product(splitters, range(_HALVINGS)):
                splitter.halve_open_boxes()
            yield from self._bound(stage, splitters, _PRECISION, weight=2**to_go)
            after = max(splitter.excess for splitter in splitters)
            to_go = after / max(before - after, 1)

    def _bound(
        self, stage: Stage, splitters: Sequence[Splitter], precision: float = math.inf, weight: float = 1
    ) -> Steps:
        """Each row that misses its goal, in each box. They are independent, and go to the workers."""
        deadline, program = self._ledger.context.deadline, self._ledger.program
        task = f"quadratic bounds on node {program.owner[stage.index]}"
        efforts = [_effort(each.substitution.count) for each in splitters for _ in range(each.unmet)]
        outlook = sum(efforts)
        yield weight * outlook

        asked, again = itertools.tee((splitter, *each) for splitter in splitters for each in splitter.problems())
        tasks = (Task(problem, goal, precision * (abs(goal) + 1), deadline) for *_, goal, problem in again)
        solutions = self._ledger.judge.oracle.workers.map(solve, tasks, deadline)
        for done, effort in enumerate(efforts):
            self._progress(task, done, len(efforts))
            splitter, box, row, *_ = next(asked)
            if solution := next(solutions):
                splitter.take(box, row, *solution)
            self._spent, outlook = self._spent + effort, outlook - effort
            yield weight * outlook
