"""The exact cone of one element: every constraint between it and the graph's inputs, or a cut."""

import hashlib
import heapq
import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline
from prover.graph.program import Program
from prover.graph.quantiser_levels import float_levels
from prover_checker.solver import Query
from prover_encodings.algebra import Algebra, Interval, Ints, T
from prover_encodings.bitvectors import Script, Term
from prover_encodings.exact import EXACT, integers
from prover_encodings.primitives.sources import Input
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage

Place = tuple[Stage, int]
"""A stage and the flat index of one of its elements."""

_BATCH = 1 << 16


class TooLarge(Exception):
    """A cone has more operands than was allowed."""


def is_leaf(stage: Stage, ranges: RangeAnalysis, start: int) -> bool:
    return stage.index < start or not stage.primitive.posable or not ranges.trusted(stage)


class Cone:
    """Its leaves are free within their proved ranges. They are the graph's inputs, the stages before
    `start`, opaque stages, and registers that may have overflowed, unless those are to `wrap`."""

    def __init__(
        self,
        program: Program,
        ranges: RangeAnalysis,
        top: Place,
        start: int = 0,
        most: float = math.inf,
        wrap: bool = False,
    ) -> None:
        self.program, self._ranges, self.top = program, ranges, top
        self.leaves: list[Place] = []
        self._steps: list[tuple[Place, list[list[int]]]] = []
        self.size = 0
        wanted, pending = {top[0].index: {top[1]: None}}, [-top[0].index]
        while pending:
            stage = program.stages[-heapq.heappop(pending)]
            ends_here = is_leaf(stage, ranges, start) and not (wrap and stage.guards and stage.index >= start)
            for element in wanted[stage.index]:
                if ends_here:
                    self.leaves.append((stage, element))
                    continue
                reads = stage.primitive.reads(stage.shapes, element)
                if reads is None:
                    return
                self._steps.append(((stage, element), [elements.tolist() for elements in reads]))
                self.size += sum(map(len, reads))
                if self.size > most:
                    raise TooLarge
                for arg, elements in zip(stage.args, self._steps[-1][1], strict=True):
                    if arg.data is None and elements:
                        if arg.index not in wanted:
                            heapq.heappush(pending, -arg.index)
                        wanted.setdefault(arg.index, {}).update(dict.fromkeys(elements))

    @property
    def exists(self) -> bool:
        """False for the product of a tap that lies outside the image."""
        return bool(self._steps or self.leaves)

    @property
    def is_whole(self) -> bool:
        return all(isinstance(stage.primitive, Input) for stage, _ in self.leaves)

    def limit(self, place: Place) -> Interval:
        (stage, element), bounds = place, self._ranges[place[0]]
        index = np.unravel_index(element, fixed(stage.shape))
        lo, hi = (
            int(end[tuple(i % n for i, n in zip(index, end.shape, strict=True))]) for end in (bounds.lo, bounds.hi)
        )
        return lo, hi

    def _evaluate(self, ops: Algebra[T], leaves: list[T], settle: Callable[[Place, T], T]) -> T:
        values = dict(zip(self.leaves, leaves, strict=True))
        for (stage, element), reads in reversed(self._steps):
            operands = [
                [values[arg, e] for e in elements]
                if arg.data is None
                else [ops.constant(int(v)) for v in arg.data.flat[elements]]
                for arg, elements in zip(stage.args, reads, strict=True)
            ]
            values[stage, element] = settle(
                (stage, element), stage.primitive.combine(ops, stage.shapes, element, *operands)
            )
        return values[self.top]

    def query(self, side: int, bound: int) -> tuple[Query, list[Term]]:
        """Whether the element can pass a bound, upwards (+1) or downwards (-1); and the leaves' terms."""
        script = Script()
        leaves = [
            script.constant(lo) if lo == hi else script.variable((lo, hi)) for lo, hi in map(self.limit, self.leaves)
        ]
        value = self._evaluate(script, leaves, lambda place, term: script.narrowed(term, self.limit(place)))
        return script.query([script.below(*(script.constant(bound), value)[::side])]), leaves

    @cached_property
    def key(self) -> bytes:
        """The same for two cones that pose the same problem."""
        names = {place: number for number, place in enumerate([*self.leaves, *(place for place, _ in self._steps)])}
        parts: list[object] = [(stage.index, self.limit((stage, element))) for stage, element in self.leaves]
        for (stage, element), reads in self._steps:
            operands = [
                [names[arg, e] for e in elements] if arg.data is None else arg.data.flat[elements].tolist()
                for arg, elements in zip(stage.args, reads, strict=True)
            ]
            member = 0 if stage.primitive.stored else element % fixed(stage.shape)[-1]
            parts.append((stage.index, operands, member))
        return hashlib.sha256(repr(parts).encode()).digest()

    @cached_property
    def _levels(self) -> dict[Stage, Ints]:
        floats = {stage for stage, _ in self.leaves if stage.is_float and isinstance(stage.primitive, Input)}
        found = {stage: float_levels(self.program, stage, self._ranges.ends(stage)) for stage in floats}
        return {stage: levels for stage, (levels, complete) in found.items() if complete and not self.top[0].is_float}

    @cached_property
    def domains(self) -> list["Domain"]:
        return [Domain(self.limit(place), self._levels.get(place[0])) for place in self.leaves]

    def extremes(self, deadline: Deadline) -> dict[int, tuple[int, list[int]]]:
        """For each side, the furthest value over all values of the leaves, and values that give it."""
        best: dict[int, tuple[int, list[int]]] = {}
        for count, leaves in combinations(self.domains, _BATCH):
            deadline.check()
            values = np.broadcast_to(self._evaluate(EXACT, leaves, lambda _, value: value), count)
            for side, at in (-1, values.argmin()), (1, values.argmax()):
                if side not in best or side * int(values[at]) > side * best[side][0]:
                    best[side] = int(values[at]), [int(leaf[at]) for leaf in leaves]
        return best


class Domain:
    """All the values that one element needs to take: those of a range, or a list that stands for them."""

    def __init__(self, limit: Interval, levels: Ints | None = None) -> None:
        self._first, self._levels = limit[0], levels
        self.count = limit[1] - limit[0] + 1 if levels is None else len(levels)

    def at(self, places: Ints) -> Ints:
        return EXACT.add(places, integers(self._first)) if self._levels is None else self._levels[places]


def count_combinations(domains: list[Domain]) -> float:
    """Infinite if that is beyond all reach."""
    varying = [domain.count for domain in domains if domain.count > 1]
    return math.prod(varying) if len(varying) < 63 and math.prod(varying) < 1 << 62 else math.inf


def combinations(domains: list[Domain], batch: int) -> Iterator[tuple[int, list[Ints]]]:
    """Every choice of one value from each domain, some at a time."""
    count = int(count_combinations(domains))
    for first in range(0, count, batch):
        rest, columns = np.arange(first, min(first + batch, count)), []
        for domain in domains:
            rest, places = np.divmod(rest, domain.count)
            columns.append(domain.at(places))
        yield len(rest), columns
