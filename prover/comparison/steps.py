"""Whether two elementwise functions take every step together, by the prover's own range rules."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.analysis.rules.elementwise import rule
from prover.clock import Deadline
from prover_checker.evidence import Pieces
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, integers, widen
from prover_encodings.primitives.elementwise import BitAnd, Elementwise
from prover_encodings.primitives.moves import Move
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

Mask = NDArray[np.bool_]

_AT_ONCE = 1 << 14


class _Classes:
    """The elements of a result, grouped by their place along some axes."""

    def __init__(self, shape: tuple[int, ...], axes: Collection[int]) -> None:
        kept = tuple(n if axis in axes else 1 for axis, n in enumerate(shape))
        self.count = size(kept)
        self.of = np.broadcast_to(np.arange(self.count).reshape(kept), shape).ravel()
        self._members = np.argsort(self.of, kind="stable").reshape(self.count, -1)

    def hull(self, lo: Ints, hi: Ints) -> Bounds[Ints]:
        """From rows with an entry for each element, or one for all."""
        least, most = (
            np.broadcast_to(row, self.count) if len(row) == 1 else pick(row[self._members], 1)
            for row, pick in ((lo, np.min), (hi, np.max))
        )
        return Bounds(least, least if np.array_equal(least, most) else most)


class _Function:
    """Some elements of a stage, from single elements of its leaves. It `is_sound` if it reads each in one place."""

    def __init__(
        self, ranges: RangeAnalysis, top: Stage, elements: Ints, roots: Collection[Stage], classes: _Classes
    ) -> None:
        def is_leaf(stage: Stage) -> bool:
            is_move = isinstance(stage.primitive, Move) and len(stage.args) == 1
            return stage in roots or not (
                (is_move or isinstance(stage.primitive, Elementwise)) and ranges.trusted(stage)
            )

        stages = ranges.program.ancestors([top], is_leaf)
        self._top, self._steps = top, [stage for stage in stages if not is_leaf(stage)]
        self.places, self.is_sound = {top: elements}, True
        for stage in reversed(self._steps):
            for arg in stage.args:
                read = _read(stage, arg, self.places[stage])
                self.is_sound &= np.array_equal(self.places.setdefault(arg, read), read)
        self.leaves: dict[Stage, Bounds[Ints]] = {}
        for leaf in filter(is_leaf, stages):
            ends = (_row(end, leaf, self.places[leaf]) for end in (ranges[leaf].lo, ranges[leaf].hi))
            self.leaves[leaf] = bounds = classes.hull(*ends)
            self.is_sound &= leaf.data is None or bounds.lo is bounds.hi
        self.is_sound &= self.leaves.keys() >= set(roots)

    def over(self, classes: Ints, roots: dict[Stage, Bounds[Ints]]) -> Bounds[Ints]:
        found = {leaf: _taken(bounds, classes) for leaf, bounds in self.leaves.items()} | roots
        for stage in self._steps:
            args, primitive = [found[arg] for arg in stage.args], stage.primitive
            found[stage] = _rule(primitive, args) if isinstance(primitive, Elementwise) else args[0]
        return found[self._top]


def _read(stage: Stage, arg: Stage, elements: Ints) -> Ints:
    if size(arg.shape) == 1:
        return np.zeros(1, np.intp)
    if isinstance(stage.primitive, Move):
        return stage.primitive.sources(stage.shapes)[elements]
    if arg.shape == stage.shape:
        return elements
    return _row(np.arange(size(arg.shape)).reshape(fixed(arg.shape)), stage, elements)


def _row(values: Ints, over: Stage, elements: Ints) -> Ints:
    return values.ravel() if values.size == 1 else np.broadcast_to(values, fixed(over.shape)).ravel()[elements]


def _taken(bounds: Bounds[Ints], classes: Ints) -> Bounds[Ints]:
    lo = bounds.lo[:1] if bounds.lo is bounds.hi and not bounds.lo.strides[0] else bounds.lo[classes]
    return Bounds(lo, lo if bounds.lo is bounds.hi else bounds.hi[classes])


def _rule(primitive: Elementwise, args: list[Bounds[Ints]]) -> Bounds[Ints]:
    """Exact wherever each argument has one value."""
    found = rule(primitive, EXACT, *args)
    if not isinstance(primitive, BitAnd):
        return found
    a, b = args
    is_point, value = (a.lo == a.hi) & (b.lo == b.hi), primitive.apply(EXACT, a.lo, b.lo)
    return Bounds(np.where(is_point, value, found.lo), np.where(is_point, value, found.hi))


class _Line(NamedTuple):
    """For each class, `b` is `(rise * a + offset) / run`."""

    a: Stage
    b: Stage
    rise: Ints
    run: Ints
    offset: Ints

    def image(self, classes: Ints, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        rise, run, offset = self.rise[classes], self.run[classes], self.offset[classes]
        least, most = (EXACT.add(EXACT.multiply(end, rise), offset) for end in (lo, hi))
        return EXACT.divide(EXACT.add(least, run - 1), run), EXACT.divide(most, run)


def _line(a: Stage, b: Stage, x: Ints, y: Ints, classes: _Classes) -> tuple[_Line, Mask]:
    """Through the marks of two roots; and whether all of a class lie on it."""
    x, y = (np.broadcast_to(marks, (len(marks), len(classes.of))) for marks in (x, y))
    run, rise = (widen(EXACT.subtract(marks[1], marks[0]), 2) for marks in (x, y))
    is_scaled = (run != rise) & (np.sign(run) * np.sign(rise) > 0)
    common = np.maximum(np.gcd(run, rise), 1)
    run, rise = (np.where(is_scaled, np.abs(each) // common, 1) for each in (run, rise))
    offsets = EXACT.subtract(EXACT.multiply(y, run), EXACT.multiply(x, rise))
    parts = classes.hull(rise, rise), classes.hull(run, run), classes.hull(offsets.min(0), offsets.max(0))
    return _Line(a, b, *(part.lo for part in parts)), np.all([part.lo == part.hi for part in parts], 0)


def constant_gaps(
    ranges: RangeAnalysis, link: Pieces, marks: Callable[[Stage], Ints], deadline: Deadline
) -> tuple[Mask, Ints]:
    """For each element of `b`, whether `b - a` is the same for every value of the roots, and what it then is."""
    stages = ranges.program.stages
    roots_a, roots_b = ([stages[index] for index in side] for side in zip(*link.roots, strict=True))
    classes = _Classes(fixed(stages[link.b].shape), link.axes)
    everywhere = np.arange(len(classes.of))
    a = _Function(ranges, stages[link.a], everywhere if link.elements is None else link.elements, roots_a, classes)
    b = _Function(ranges, stages[link.b], everywhere, roots_b, classes)
    if not (a.is_sound and b.is_sound):
        return np.zeros(1, bool), integers([0])
    lines, are_related = zip(
        *(
            _line(x, y, marks(x)[:, a.places[x]], marks(y)[:, b.places[y]], classes)
            for x, y in zip(roots_a, roots_b, strict=True)
        ),
        strict=True,
    )
    is_even, gaps = _settled(a, b, lines, np.all(are_related, 0), 4 * link.effort, deadline)
    return is_even[classes.of], gaps[classes.of]


def _settled(
    a: _Function, b: _Function, lines: Collection[_Line], is_even: Mask, effort: int, deadline: Deadline
) -> tuple[Mask, Ints]:
    """Halves each class's box until both functions are flat on every part."""
    gaps, is_seen, classes = np.zeros(len(is_even), object), np.zeros(len(is_even), bool), np.flatnonzero(is_even)
    whole = [_taken(a.leaves[line.a], np.arange(len(is_even))) for line in lines]
    lo = widen(np.stack([np.broadcast_to(each.lo, len(is_even)) for each in whole]), 2)
    hi = widen(np.stack([np.broadcast_to(each.hi, len(is_even)) for each in whole]), 2)
    pending = [(classes, lo[:, classes], hi[:, classes])] * bool(len(classes))
    while pending:
        deadline.check()
        classes, lo, hi = pending.pop()
        gap, is_flat, is_possible = _on_boxes(a, b, lines, classes, lo, hi)
        flat, gap = classes[is_flat & is_possible], gap[is_flat & is_possible]
        gaps[flat[~is_seen[flat]]] = gap[~is_seen[flat]]
        is_seen[flat] = True
        is_even[flat[gaps[flat] != gap]] = False

        effort -= len(classes)
        is_open = is_possible & ~is_flat
        is_even[classes[is_open & ((lo == hi).all(0) | (effort < 0))]] = False
        is_open &= is_even[classes]
        classes, lo, hi = classes[is_open], lo[:, is_open], hi[:, is_open]
        middle, is_cut = (lo + hi) >> 1, np.arange(len(lo))[:, None] == (hi - lo).argmax(0)
        halves = [(classes, lo, np.where(is_cut, middle, hi)), (classes, np.where(is_cut, middle + 1, lo), hi)]
        if len(classes) > _AT_ONCE:
            pending += halves
        elif len(classes):
            classes, lo, hi = (np.concatenate(parts, -1) for parts in zip(*halves, strict=True))
            pending.append((classes, lo, hi))
    return is_even & is_seen, integers(gaps)


def _on_boxes(
    a: _Function, b: _Function, lines: Collection[_Line], classes: Ints, lo: Ints, hi: Ints
) -> tuple[Ints, Mask, Mask]:
    """`b - a`, whether both are flat, and whether the roots of `b` can lie there."""
    of_a, of_b, is_possible = {}, {}, np.ones(len(classes), bool)
    for line, first, last in zip(lines, lo, hi, strict=True):
        (least, most), own = line.image(classes, first, last), _taken(b.leaves[line.b], classes)
        least, most = EXACT.maximum(least, own.lo), EXACT.minimum(most, own.hi)
        is_possible &= least <= most
        of_a[line.a], of_b[line.b] = Bounds(first, last), Bounds(least, EXACT.maximum(least, most))
    one, other = a.over(classes, of_a), b.over(classes, of_b)
    is_flat = (one.lo == one.hi) & (other.lo == other.hi)
    gap, is_flat = (np.broadcast_to(each, len(classes)) for each in (EXACT.subtract(other.lo, one.lo), is_flat))
    return gap, is_flat, is_possible
