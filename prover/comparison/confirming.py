"""A second opinion on links that show equality, from the prover's own primitives and none of the checker's code.

Where the checker has symbols, each element here has a few random numbers, its *marks*. Sums and rearrangements are
really carried out on them, so two elements with the same marks are one linear function of the same values.
"""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline
from prover.comparison.steps import constant_gaps
from prover_checker.evidence import Link, Pieces, Same
from prover_encodings.algebra import Ints, contains
from prover_encodings.exact import EXACT
from prover_encodings.primitives.elementwise import Add, Elementwise, Maximum, Minimum, Subtract, Wrap
from prover_encodings.primitives.loops import Carry, Final
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.picks import Largest, Peak, Take
from prover_encodings.primitives.sources import Float32
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import Shapes, fixed, size
from prover_encodings.stage import Stage

_MARKS = 3  # two fix a line through the marks of two elements, and the third must lie on it
_MOST = 1 << 16
_CARRIED_OUT = Add, Subtract, Move, Dot, Largest
_FUNCTIONS = Elementwise, Move, Dot, Largest, Take, Peak, Float32


def confirmed(
    ranges: RangeAnalysis, links: Sequence[Link], differences: Sequence[Stage], deadline: Deadline
) -> set[Stage]:
    """Those of some differences that are found to be 0."""
    found = set[Stage]()
    for pins in False, True:
        if len(found) < len(differences):
            marks = _Marks(ranges, deadline, pins)
            for link in links:
                marks.follow(link)
            if marks.stay_equal():
                found.update(stage for stage in differences if marks.are_equal(*stage.args))
    return found


class _Marks:
    """If it `pins` them, a sum's terms that have only one value are that value, so that their weights may differ."""

    def __init__(self, ranges: RangeAnalysis, deadline: Deadline, pins: bool) -> None:
        self._ranges, self._program, self._deadline, self._pins = ranges, ranges.program, deadline, pins
        self._random = np.random.default_rng(0)
        self._same: dict[Stage, Stage] = {}
        self._marks: dict[Stage, Ints] = {}
        self._carried: list[tuple[Stage, Stage]] = []

    def _first(self, stage: Stage) -> Stage:
        while stage in self._same or self._passes_on(stage):
            stage = self._same.setdefault(stage, stage.args[0])
        return stage

    def _passes_on(self, stage: Stage) -> bool:
        ranges, primitive = self._ranges, stage.primitive
        if not (isinstance(primitive, Wrap | Minimum | Maximum) and stage.args[0].shape == stage.shape):
            return False
        if isinstance(primitive, Wrap):
            return ranges.trusted(stage) and contains(primitive.register, ranges.ends(stage.args[0]))
        below, above = stage.args if isinstance(primitive, Minimum) else stage.args[::-1]
        return bool((ranges[below].hi <= ranges[above].lo).all())

    def _of(self, top: Stage) -> Ints:
        pending = [top := self._first(top)]
        while top not in self._marks:
            stage = pending[-1]
            args = list(map(self._first, stage.args)) if isinstance(stage.primitive, _CARRIED_OUT) else []
            if unmarked := [arg for arg in args if arg not in self._marks]:
                pending.append(unmarked[0])
            else:
                self._marks[pending.pop()] = self._own(stage, [self._marks[arg] for arg in args])
        return self._marks[top]

    def _own(self, stage: Stage, args: list[Ints]) -> Ints:
        self._deadline.check()
        if stage.data is not None:
            return stage.data[None]
        if not args:
            return self._random.integers(_MOST, size=(_MARKS, *fixed(stage.shape)), dtype=np.int32)
        if isinstance(stage.primitive, Largest):
            return _pooled(stage, stage.primitive, args[0])
        if isinstance(stage.primitive, Dot) and self._pins:
            x = self._ranges[stage.args[0]]
            args[0] = np.where(x.lo == x.hi, x.lo, args[0])
        return stage.primitive.value(stage.shapes, *args)

    def _rows(self, stage: Stage) -> Ints:
        return np.broadcast_to(self._of(stage).reshape(-1, size(stage.shape)), (_MARKS, size(stage.shape)))

    def are_equal(self, a: Stage, b: Stage) -> bool:
        return a.shape == b.shape and (self._first(a) is self._first(b) or bool((self._of(a) == self._of(b)).all()))

    def follow(self, link: Link) -> None:
        """A link that is not borne out changes nothing. One between windows is not needed."""
        self._deadline.check()
        a, b = self._program.stages[link.a], self._program.stages[link.b]
        if isinstance(link, Same) and a.shape == b.shape and self._are_made_alike(a, b):
            self._same[b] = a
            self._carried += [(a, b)] * isinstance(b.primitive, Carry)
        elif isinstance(link, Pieces):
            self._follow_functions(link, a, b)

    def _are_made_alike(self, a: Stage, b: Stage) -> bool:
        if type(a.primitive) is not type(b.primitive):
            return False
        if isinstance(a.primitive, Carry | Final):
            return all(map(self.are_equal, a.args[:3], b.args[:3]))
        is_function = isinstance(a.primitive, _FUNCTIONS) and self._ranges.trusted(a) and self._ranges.trusted(b)
        is_alike = is_function and _plain(a.primitive) == _plain(b.primitive) and len(a.args) == len(b.args)
        return is_alike and all(map(self.are_equal, a.args, b.args))

    def _follow_functions(self, link: Pieces, a: Stage, b: Stage) -> None:
        is_even, gaps = constant_gaps(self._ranges, link, self._rows, self._deadline)
        if is_even.all() and not gaps.any() and link.elements is None:
            self._same[b] = a
        elif is_even.any():
            moved = self._rows(a) if link.elements is None else self._rows(a)[:, link.elements]
            marks = np.where(is_even, EXACT.add(moved, gaps), self._rows(b))
            self._marks[self._first(b)] = marks.reshape(_MARKS, *fixed(b.shape))

    def stay_equal(self) -> bool:
        """Whether the carried values that start equal get equal ones, and as often."""
        nexts = self._program.nexts
        for a, b in self._carried:
            ours, theirs = self._conditions(a), self._conditions(b)
            if len(ours) != len(theirs) or not all(map(self.are_equal, (nexts[a], *ours), (nexts[b], *theirs))):
                return False
        return True

    def _conditions(self, stage: Stage) -> list[Stage]:
        """Of the loops around a stage."""
        loop = self._program.loops.around.get(stage)
        return [loop.proceed, *self._conditions(loop.finals[0])] if loop else []


def _pooled(stage: Stage, pool: Largest, x: Ints) -> Ints:
    """A stand-in for a maximum that tells of every term, in any order, and gains what they all gain."""
    taps, shape = pool.taps, fixed(stage.args[0].shape)
    ones = np.ones((1, taps.groups, *(slide.kernel for slide in taps.window), shape[taps.axis] // taps.groups), np.int8)
    shapes = Shapes(stage.shape, (shape, ones.shape[1:]))
    total, count = (Dot(taps).value(shapes, terms, ones) for terms in (x, np.ones((1, *shape), np.int8)))
    most = pool.value(stage.shapes, x)
    return EXACT.add(most, EXACT.multiply(EXACT.subtract(total, EXACT.multiply(count, most)), EXACT.constant(3)))


def _plain(value: Any) -> Any:
    """Parameters, in a form that `==` compares."""
    if is_dataclass(value):
        return [_plain(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray):
        return value.tolist()
    return type(value) if isinstance(value, _FUNCTIONS) else value
