"""How far apart two elementwise functions of related roots can be, for every value of those roots.

The roots' ranges are cut into ever smaller boxes. The range rules bound both functions on a box, and on a box that is
one point they give the values themselves. Where both functions are staircases, only the boxes on a step need cutting.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from . import elementwise, moves
from .errors import Tick, require
from .evidence import Program, Shape
from .integers import Array, Bounds, Interval, add, magnitude, multiply, subtract, widened

_AT_ONCE = 1 << 14  # boxes, so that their arrays stay in a processor's cache
_FIRST = np.zeros(1, np.intp)


def flat(values: Array, shape: Shape) -> Array:
    """An array that is spread over a shape, in a row. One entry stands for all."""
    return values.ravel() if values.size == 1 else np.broadcast_to(values, shape).ravel()


def picked(row: Array, elements: Array) -> Array:
    return row if len(row) == 1 else row[elements]


class Expression:
    """Some elements of a stage, as a function of single elements of its `leaves`.

    It goes back through elementwise stages and through rearrangements of one tensor, as far as they `pass`.
    """

    def __init__(self, program: Program, top: int, elements: Array, passes: Callable[[int], bool]) -> None:
        self.program, self.top = program, top
        self.elements = {top: elements}  # for each stage on the way, the element that each of those reads
        self.leaves: list[int] = []
        self._steps: list[int] = []
        pending = {top}
        while pending:
            pending.remove(index := max(pending))
            stage = program[index]
            is_move = stage.op in moves.MOVES and len(stage.args) == 1
            if not ((is_move or stage.op in elementwise.VALUES) and passes(index)):
                self.leaves.append(index)
                continue
            self._steps.insert(0, index)
            for arg in stage.args:
                read = self._read_by(index, arg)
                earlier = self.elements.setdefault(arg, read)
                require(
                    earlier is read or np.array_equal(earlier, read), f"stage {top} reads stage {arg} in two places"
                )
                pending.add(arg)

    def _read_by(self, index: int, arg: int) -> Array:
        stage, shape, elements = self.program[index], self.program[arg].shape, self.elements[index]
        if math.prod(shape) == 1:
            return _FIRST
        if stage.op == "reshape" or (stage.op in elementwise.VALUES and shape == stage.shape):
            return elements
        if stage.op in moves.MOVES:
            return moves.sources(stage, (shape,))[elements]
        return flat(np.arange(math.prod(shape)).reshape(shape), stage.shape)[elements]

    def bounds(self, leaves: dict[int, Bounds]) -> Bounds:
        """From rows of ranges of the leaves."""
        found = dict(leaves)
        for index in self._steps:
            stage = self.program[index]
            args = [found[arg] for arg in stage.args]
            if stage.op in elementwise.STEPS:
                require(all(lo is hi for lo, hi in args[1:]), f"the constants of stage {index} vary within a class")
            lo, hi = args[0] if stage.op in moves.MOVES else elementwise.rule(stage, args)
            found[index] = Bounds(_narrow(lo), _narrow(hi)) if lo.dtype == object else Bounds(lo, hi)
        return found[self.top]


def _narrow(values: Array) -> Array:
    return widened(values, magnitude(values))


class Root(NamedTuple):
    """For each element that is compared, `times_b * b - times_a * a` lies between `lo` and `hi`."""

    a: int
    b: int
    lo: Array
    hi: Array
    times_a: Array
    times_b: Array


class Strays(NamedTuple):
    """Points at which the difference may lie outside the aim: each one's class, and its value of each root of `a`."""

    classes: Array
    roots: Array


class FunctionPair:
    """The elements that share their place along the `axes` of the result are a class, and are bounded together."""

    def __init__(
        self, a: Expression, b: Expression, roots: Sequence[Root], shape: Shape, axes: Sequence[int],
        range_of: Callable[[int], Bounds],
    ) -> None:  # fmt: skip
        self.a, self.b, self._shape = a, b, shape
        self._merged = tuple(axis for axis in range(len(shape)) if axis not in axes)
        self.class_shape = tuple(1 if axis in self._merged else n for axis, n in enumerate(shape))
        self.count = math.prod(self.class_shape)
        self._leaves_a, self._leaves_b = (
            {leaf: self._of_leaf(side, leaf, range_of(leaf)) for leaf in side.leaves} for side in (a, b)
        )
        self.roots = [
            Root(root.a, root.b, *self._by_class(root.lo, root.hi), self._even(root.times_a), self._even(root.times_b))
            for root in roots
        ]

    def _by_class(self, lo: Array, hi: Array) -> Bounds:
        lo = lo if len(lo) == 1 else lo.reshape(self._shape).min(self._merged, keepdims=True).ravel()
        hi = hi if len(hi) == 1 else hi.reshape(self._shape).max(self._merged, keepdims=True).ravel()
        return Bounds(lo, lo if np.array_equal(lo, hi) else hi)

    def _even(self, values: Array) -> Array:
        lo, hi = self._by_class(values, values)
        require(lo is hi, "the scale of a sum varies within a class")
        return lo

    def _of_leaf(self, side: Expression, leaf: int, bounds: Bounds) -> Bounds:
        shape = side.program[leaf].shape
        return self._by_class(*(picked(flat(end, shape), side.elements[leaf]) for end in bounds))

    def whole(self) -> Bounds:
        """Each class's box, as (root, class)."""
        ranges = [self._leaves_a[root.a] for root in self.roots]
        lo, hi = (np.stack([np.broadcast_to(each[side], self.count) for each in ranges]) for side in (0, 1))
        most = max(magnitude(lo), magnitude(hi))
        return Bounds(widened(lo, most), widened(hi, most))

    def values(self, classes: Array, boxes: Bounds) -> tuple[Bounds, Bounds, Array]:
        """The ranges of `a` and of `b` on some boxes of the roots of `a`, and whether a run can get to each box."""
        of_a, of_b = (
            {leaf: _at(each, classes) for leaf, each in side.items()} for side in (self._leaves_a, self._leaves_b)
        )
        is_possible = np.ones(len(classes), bool)
        for root, lo, hi in zip(self.roots, *boxes, strict=True):
            of_a[root.a] = Bounds(lo, hi)
            times_a, times_b, own = picked(root.times_a, classes), picked(root.times_b, classes), of_b[root.b]
            least = np.maximum(-(-add(multiply(lo, times_a), picked(root.lo, classes)) // times_b), own.lo)
            most = np.minimum(add(multiply(hi, times_a), picked(root.hi, classes)) // times_b, own.hi)
            is_possible &= least <= most
            of_b[root.b] = Bounds(np.minimum(least, most), most)
        return self.a.bounds(of_a), self.b.bounds(of_b), is_possible

    def gaps(self, classes: Array, boxes: Bounds) -> tuple[Array, Array, Array]:
        """The least and the greatest `b - a` on each box, and whether a run can get there."""
        parts = []
        for first in range(0, len(classes), _AT_ONCE):
            some = slice(first, first + _AT_ONCE)
            a, b, is_possible = self.values(classes[some], Bounds(boxes.lo[:, some], boxes.hi[:, some]))
            parts.append(np.broadcast_arrays(subtract(b.lo, a.hi), subtract(b.hi, a.lo), is_possible))
        lo, hi, is_possible = map(np.concatenate, zip(*parts, strict=True))
        return lo, hi, is_possible

    def bound(self, aim: Interval, effort: int, tick: Tick) -> tuple[Bounds, Strays]:
        """The range of `b - a` for each element. A box is cut until it is within the aim or is a point, or until
        `effort` boxes have been tried. Each box then counts with the range that it has."""
        classes, (lo, hi) = np.arange(self.count), self.whole()
        settled, strays = [], []
        while len(classes):
            tick()
            least, most, is_possible = self.gaps(classes, Bounds(lo, hi))
            is_open = is_possible & ((least < aim[0]) | (most > aim[1]))
            is_point = (lo == hi).all(0)
            strays.append((classes[is_open & is_point], lo[:, is_open & is_point]))
            effort -= len(classes)
            is_cut = is_open & ~is_point & (2 * np.count_nonzero(is_open) <= effort)
            stays = is_possible & ~is_cut
            settled.append((classes[stays], least[stays], most[stays]))
            classes, lo, hi = _halves(classes[is_cut], lo[:, is_cut], hi[:, is_cut])

        classes, least, most = map(np.concatenate, zip(*settled, strict=True))
        require(np.bincount(classes, minlength=self.count).all(), "the premises of a link contradict each other")
        gap = Bounds(np.full(self.count, least.max(), least.dtype), np.full(self.count, most.min(), most.dtype))
        np.minimum.at(gap.lo, classes, least)
        np.maximum.at(gap.hi, classes, most)
        points = Strays(np.concatenate([each for each, _ in strays]), np.concatenate([each for _, each in strays], 1))
        return Bounds(*(flat(end.reshape(self.class_shape), self._shape) for end in gap)), points


def _at(bounds: Bounds, classes: Array) -> Bounds:
    lo = picked(bounds.lo, classes)
    return Bounds(lo, lo if bounds.lo is bounds.hi else picked(bounds.hi, classes))


def _halves(classes: Array, lo: Array, hi: Array) -> tuple[Array, Array, Array]:
    """Cuts each box across its widest root."""
    is_widest = np.arange(len(lo))[:, None] == (hi - lo).argmax(0)
    middle = (lo + hi) // 2
    lower_hi, upper_lo = np.where(is_widest, middle, hi), np.where(is_widest, middle + 1, lo)
    return np.concatenate([classes, classes]), np.concatenate([lo, upper_lo], 1), np.concatenate([lower_hi, hi], 1)
