"""Explores every state that a small machine can reach, breadth first. That gives exact ranges and shortest streams."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from prover.analysis.cone import Domain, combinations, count_combinations
from prover.analysis.facts import Fact
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.sweep import as_tensors, reach
from prover.clock import Deadline
from prover.graph.inputs import Inputs
from prover.graph.run import Run
from prover_encodings.algebra import Bounds, Interval, Ints, contains
from prover_encodings.exact import ends, integers, union
from prover_encodings.primitives.base import Fidelity
from prover_encodings.primitives.loops import Carry
from prover_encodings.shapes import size
from prover_encodings.stage import Stage

MOST_INPUTS = 1 << 16
"""Given up past it: different inputs to one step, for visiting every reachable state."""

_ELEMENTS_AT_ONCE = 1 << 20
_CALL, _ROW = 30_000, 2000  # what a numpy call and a row of Python cost, in operations on elements

Row = tuple[int, ...]
"""The elements of all the states, or of all the inputs."""
Moment = tuple[Row, Row]


def can_explore(ranges: RangeAnalysis, stage: Stage) -> bool:
    program = ranges.program
    exact = (s.primitive.fidelity is Fidelity.EXACT or isinstance(s.primitive, Carry) for s in program.history([stage]))
    return all(exact) and stage not in program.loops.around


@dataclass
class Exploration:
    """`limits` are those of the claims on the `stages`."""

    ranges: RangeAnalysis
    domains: list[Domain]
    stages: Sequence[Stage]
    limits: Sequence[tuple[Stage, Interval]]
    _reached: dict[Stage, Bounds[Ints]] = field(default_factory=dict)
    _notable: dict[object, Moment] = field(default_factory=dict)
    """Where each limit is first broken, and where each stage first gets as far as it does."""

    def __post_init__(self) -> None:
        program = self.ranges.program
        self._history = program.history(self.stages)
        self._states = {tensor: stage for tensor, stage in program.states.items() if stage in self._history}
        self._elements = max(sum(size(s.shape) for s in self._history if s.args), 1)
        self._frontier = self._rows([Run(program, {}).value(state) for state in self._states.values()], 1)
        self._before: dict[Row, Moment | None] = dict.fromkeys(self._frontier)

    @property
    def is_complete(self) -> bool:
        return not self._frontier

    def go_on(self, budget: float, deadline: Deadline) -> None:
        """For about so many operations."""
        inputs = count_combinations(self.domains)
        while self._frontier:
            budget -= len(self._frontier) * inputs * (self._elements + _ROW) + _CALL * len(self._history)
            if budget < 0:
                return
            frontier, fresh = integers(self._frontier), []
            choices = [Domain((0, len(frontier) - 1)), *self.domains]
            for count, (which, *columns) in combinations(choices, _ELEMENTS_AT_ONCE // self._elements + 1):
                deadline.check()
                fresh += self._step(count, frontier[which].reshape(count, -1), columns)
            self._frontier = fresh

    def _step(self, count: int, states: Ints, columns: list[Ints]) -> list[Row]:
        program = self.ranges.program
        values = as_tensors(program.inputs, columns, count) | as_tensors(self._states, states.T, count)
        run = Run(program, {}).given({program.tensors[tensor]: array for tensor, array in values.items()})

        def moment(number: int) -> Moment:
            return tuple(states[number].tolist()), tuple(int(column[number]) for column in columns)

        for stage in self.stages:
            if (found := run.extremes(stage)) and (bounds := reach(run, stage)):
                known = ends(self._reached[stage]) if stage in self._reached else None
                self._reached[stage] = union(self._reached.get(stage, bounds), bounds)
                for side, number in (-1, int(found.lo.argmin())), (1, int(found.hi.argmax())):
                    value = ends(bounds)[side > 0]
                    if known is None or side * value > side * known[side > 0]:
                        self._notable[stage, side] = moment(number)
                    for pair in (p for p in self.limits if p[0] is stage and not contains(p[1], (value, value))):
                        self._notable.setdefault(pair, moment(number))
        after = self._rows([run.value(program.nexts[state]) for state in self._states.values()], count)
        fresh = {row: number for number, row in enumerate(after) if row not in self._before}
        self._before |= {row: moment(number) for row, number in fresh.items()}
        return list(fresh)

    @staticmethod
    def _rows(values: list[Ints], count: int) -> list[Row]:
        flat = [np.broadcast_to(array, (count, *array.shape[1:])).reshape(count, -1) for array in values]
        return list(map(tuple, np.concatenate([np.zeros((count, 0), np.int8), *flat], 1).tolist()))

    def streams(self) -> Iterator[Inputs]:
        """To the notable moments, shortest first."""
        for rows in sorted(map(self._path, dict.fromkeys(self._notable.values())), key=len):
            yield as_tensors(self.ranges.program.inputs, integers(rows).T, len(rows))
        self._notable = {key: moment for key, moment in self._notable.items() if key in self.limits}

    def _path(self, last: Moment) -> list[Row]:
        moments = [last]
        while before := self._before[moments[-1][0]]:
            moments.append(before)
        return [inputs for _, inputs in reversed(moments)]

    def facts(self) -> list[Fact]:
        """Once it is complete: what each stage reaches, unless a register that it depends on can overflow."""

        def holds(guard: Stage, limit: Interval) -> bool:
            return contains(limit, self.ranges.ends(guard)) or (
                guard in sound and contains(limit, ends(self._reached[guard]))
            )

        program = self.ranges.program
        guards = {stage: [pair for s in program.history([stage]) for pair in s.guards] for stage in self._reached}
        sound = set(self._reached) if self.is_complete else set()
        while doubtful := {stage for stage in sound if not all(holds(*pair) for pair in guards[stage])}:
            sound -= doubtful
        return [Fact("every input", s, self._reached[s], self.ranges) for s in sorted(sound, key=lambda s: s.index)]
