"""Shows that two stages are equal, or how far apart, from links between the stages before them.

Each element of a stage has a *form*: a symbol, and a range. It says that the element is the symbol's value plus
something in that range. A stage starts with symbols of its own and the range 0, and a constant has the symbol 0, which
is worth 0. Rearrangements move forms, and adding a constant moves their ranges. So two elements with one symbol are
known to lie so far apart, in whatever layout they come.

A link gives its stage `b` the symbols of an earlier stage `a`. The checker works out the range itself, so a link only
says where to look, and a bad one can make the result loose but not false.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import elementwise, moves, pieces
from .errors import Tick, require
from .evidence import Alignment, Certificate, Link, Pieces, Program, Ranges, Same, Windows
from .integers import Array, Bounds, absolute, add, fits, matmul, multiply, span, subtract, within
from .rules import guards_hold
from .windows import Window

STAGE_BITS = 40  # a symbol is its stage, counted from 1, and then its element in so many bits

_FUNCTIONS = {*elementwise.VALUES, *moves.MOVES, "dot", "largest", "take", "peak", "float32"}
"""The primitives whose value follows from their arguments'."""

_INITIAL, _NEXT, _PROCEED = 0, 1, 2  # the arguments of a "carry" and of a "final"
_ZERO = np.zeros(1, np.int64)
_ONE = np.ones(1, np.int64)


class Form(NamedTuple):
    """Of some elements, in a row. An array of one entry stands for all."""

    symbols: Array
    lo: Array
    hi: Array

    def at(self, elements: Array | None) -> "Form":
        return self if elements is None else Form(*(pieces.picked(part, elements) for part in self))


class Relation(NamedTuple):
    """`times_b * b - times_a * a` lies in `gap`, for each element of `b` and that one of `a` which `elements` names."""

    a: int
    b: int
    elements: Array | None  # None if each is in the same place
    gap: Bounds
    times_a: Array = _ONE
    times_b: Array = _ONE


class Relations:
    """What some links have shown, if the stages keep to the `premises`. It stands only once it is `close`d."""

    def __init__(self, program: Program, premises: Ranges, tick: Tick) -> None:
        self.program, self._premises, self._tick = program, premises, tick
        self._same: dict[int, int] = {}
        self._forms: dict[int, Form] = {}
        self._carried: list[Same] = []
        self.scaled: dict[int, Relation] = {}  # the sums whose relation no form can state

    def range(self, index: int) -> Bounds:
        stage = self.program[index]
        return Bounds(stage.params["data"], stage.params["data"]) if stage.op == "constant" else self._premises[index]

    def is_idle(self, index: int) -> bool:
        """Whether the stage is its first argument: a register that holds it, or a clamp that never acts."""
        stage = self.program[index]
        if stage.op not in ("wrap", "minimum", "maximum") or self.program[stage.args[0]].shape != stage.shape:
            return False
        x = self.range(stage.args[0])
        if stage.op == "wrap":
            return fits(span(x), stage.params["register"]) and self._holds(index)
        other = self.range(stage.args[1])
        return bool(np.all(x.hi <= other.lo) if stage.op == "minimum" else np.all(other.hi <= x.lo))

    def _holds(self, index: int) -> bool:
        stage = self.program[index]
        return guards_hold(stage, {guard: self.range(guard) for guard, _ in stage.guards})

    def is_function(self, index: int) -> bool:
        """A register that may overflow holds anything."""
        return self.program[index].op in _FUNCTIONS and self._holds(index)

    def first(self, index: int) -> int:
        """The earliest stage that is known to be the very same."""
        while index in self._same or self.is_idle(index):
            if index not in self._same:
                self._same[index] = self.program[index].args[0]
            index = self._same[index]
        return index

    # Forms

    def form(self, index: int) -> Form:
        index = self.first(index)
        if index not in self._forms:
            self._forms[index] = self._own_form(index)
        return self._forms[index]

    def _own_form(self, index: int) -> Form:
        stage = self.program[index]
        if stage.op == "constant":
            return Form(_ZERO, *[stage.params["data"].ravel()] * 2)
        if stage.op in moves.MOVES:
            return self._moved(index)
        if (shift := self.shifted(index)) is not None:
            x, constant = self.form(shift), self.program[stage.args[stage.args[0] == shift]].params["data"]
            amount = pieces.flat(constant, stage.shape)
            move = add if stage.op == "add" else subtract
            return Form(x.symbols, move(x.lo, amount), move(x.hi, amount))
        return Form(((index + 1) << STAGE_BITS) + np.arange(math.prod(stage.shape)), _ZERO, _ZERO)

    def shifted(self, index: int) -> int | None:
        """The stage to which this one only adds a constant, if there is one."""
        stage = self.program[index]
        if stage.op not in ("add", "subtract"):
            return None
        x, other = (
            stage.args[::-1] if stage.op == "add" and self.program[stage.args[0]].op == "constant" else stage.args
        )
        is_shift = self.program[other].op == "constant" and x != other and self.program[x].shape == stage.shape
        return x if is_shift else None

    def _moved(self, index: int) -> Form:
        stage = self.program[index]
        if stage.op == "reshape":
            return self.form(stage.args[0])
        shapes = tuple(self.program[arg].shape for arg in stage.args)
        sources, parts = moves.sources(stage, shapes), []
        for some in zip(*map(self.form, stage.args), strict=True):
            row = [np.broadcast_to(part, math.prod(shape)) for part, shape in zip(some, shapes, strict=True)]
            parts.append(np.concatenate(row)[sources])
        return Form(*parts)

    def gap(self, a: int, b: int, elements: Array | None = None) -> Bounds | None:
        """The range of `b - a`, in a row; None if their symbols differ."""
        if elements is None and self.program[a].shape != self.program[b].shape:
            return None
        if elements is None and self.first(a) == self.first(b):
            return Bounds(_ZERO, _ZERO)
        return _apart(self.form(a).at(elements), self.form(b))

    def are_equal(self, a: int, b: int) -> bool:
        gap = self.gap(a, b)
        return gap is not None and span(gap) == (0, 0)

    # Links

    def add(self, link: Link) -> None:
        self._tick()
        if isinstance(link, Same):
            require(self.are_same(link), f"stage {link.b} is not known to equal stage {link.a}")
            if self.program[link.b].op == "carry":
                self._carried.append(link)
            self._same[link.b] = link.a
        else:
            self.adopt(self.of_windows(link) if isinstance(link, Windows) else self.of_pieces(link)[0])

    def adopt(self, relation: Relation) -> None:
        """Evidence gets here only through `add`. The prover also calls this, to ask what would follow."""
        a, b, elements, gap, times_a, times_b = relation
        is_in_place = elements is None and self.program[a].shape == self.program[b].shape
        if (times_a != times_b).any():
            self.scaled[b] = relation
        elif is_in_place and span(gap) == (0, 0):
            self._same[b] = a
        else:
            symbols, lo, hi = self.form(a).at(elements)
            self._forms[b] = Form(symbols, add(lo, gap.lo // times_b), add(hi, -(-gap.hi // times_b)))

    def are_same(self, link: Same) -> bool:
        """By one primitive on equal arguments; or by their forms. What is carried has yet to pass `close`."""
        a, b = self.program[link.a], self.program[link.b]
        if a.shape != b.shape:
            return False
        if a.op == b.op == "carry":
            return (a.loop is None) == (b.loop is None) and self.are_equal(a.args[_INITIAL], b.args[_INITIAL])
        if a.op == b.op == "final":  # if both loops go on alike, they end after the same turn
            return all(self.are_equal(a.args[place], b.args[place]) for place in (_INITIAL, _NEXT, _PROCEED))
        is_alike = a.op == b.op and len(a.args) == len(b.args) and self.is_function(link.a) and self.is_function(link.b)
        if is_alike and _are_equal(a.params, b.params) and all(map(self.are_equal, a.args, b.args)):
            return True
        return self.are_equal(link.a, link.b)

    def broken(self) -> Iterator[Same]:
        """Two carried values start equal, and were taken to be equal at one step. They must then be so at the next."""
        for link in self._carried:
            a, b = self.program[link.a], self.program[link.b]
            if not (self.are_equal(a.args[_NEXT], b.args[_NEXT]) and self._in_step(a.loop, b.loop)):
                yield link

    def _in_step(self, a: int | None, b: int | None) -> bool:
        """Whether two loops take the same turns, and so do those around them."""
        if a is None or b is None:
            return a is b
        one, other = self.program[a], self.program[b]
        return self.are_equal(one.args[_PROCEED], other.args[_PROCEED]) and self._in_step(one.loop, other.loop)

    def close(self) -> None:
        for link in self.broken():
            require(False, f"stages {link.a} and {link.b} may not stay equal")

    def of_windows(self, link: Windows) -> Relation:
        """For two sums or two pools, whose terms have the same symbols."""
        a, b = self.program[link.a], self.program[link.b]
        window_a, window_b = (Window(stage, self.program[stage.args[0]].shape) for stage in (a, b))
        groups = link.channels.reshape(window_b.groups, -1) // (window_a.outputs // window_a.groups)
        require((groups == groups[:, :1]).all(), f"a group of stage {link.b} is linked to several")

        # What each term reads, as (group of b, position of b, term of b). -1 is padding.
        reads_b = window_b.sources(np.arange(len(link.positions)), np.arange(window_b.groups)[:, None])
        reads_a = np.take_along_axis(window_a.sources(link.positions, groups[:, :1]), link.taps[:, None, :], -1)
        terms = _apart(_read(self.form(a.args[0]), reads_a), _read(self.form(b.args[0]), reads_b))
        require(terms is not None, f"stages {link.a} and {link.b} do not read the same values")
        assert terms is not None

        if b.op == "largest":  # which moves no further than any of its terms
            require(np.array_equal(reads_a < 0, reads_b < 0), f"stages {link.a} and {link.b} have other padding")
            lo, hi = np.where(reads_a < 0, terms.lo.max(), terms.lo), np.where(reads_a < 0, terms.hi.min(), terms.hi)
            gap = Bounds(lo.min(-1, keepdims=True), hi.max(-1, keepdims=True))
        else:
            gap = self._of_sums(link, terms, reads_a)

        position, channel = window_b.locate(np.arange(math.prod(b.shape)))
        group, member = np.divmod(channel, groups.shape[1])
        elements = window_a.element(link.positions[position], link.channels[channel])
        is_in_place = a.shape == b.shape and np.array_equal(elements, np.arange(len(elements)))
        gap = Bounds(gap.lo[group, position, member], gap.hi[group, position, member])
        return Relation(link.a, link.b, None if is_in_place else elements, gap, *link.times[:, channel])

    def _of_sums(self, link: Windows, terms: Bounds, reads_a: Array) -> Bounds:
        """With the weights `v` and `w` scaled, `w * y - v * x` is `w * (y - x) + (w - v) * x`."""
        a, b = self.program[link.a], self.program[link.b]
        layout = len(link.taps), -1, link.taps.shape[1]  # group, output of the group, term
        stored_a, stored_b = (self.program[stage.args[1]].params["data"] for stage in (a, b))
        v = np.take_along_axis(stored_a[link.channels].reshape(layout), link.taps[:, None, :], -1)
        v, w = (
            multiply(rows, times.reshape(*layout[:2], 1))
            for rows, times in zip((v, stored_b.reshape(layout)), link.times, strict=True)
        )

        shape = self.program[a.args[0]].shape
        x = _read(Form(_ZERO, *(pieces.flat(end, shape) for end in self.range(a.args[0]))), reads_a)
        first, second = _products(terms, w), _products(Bounds(x.lo, x.hi), subtract(w, v))
        return Bounds(add(first.lo, second.lo), add(first.hi, second.hi))

    def of_pieces(self, link: Pieces) -> tuple[Relation, pieces.Strays]:
        """For two elementwise functions of related roots."""
        comparison = self.comparison(link)
        gap, strays = comparison.bound(link.aim, link.effort, self._tick)
        return Relation(link.a, link.b, link.elements, gap), strays

    def comparison(self, link: Pieces) -> pieces.FunctionPair:
        everywhere = np.arange(math.prod(self.program[link.b].shape))
        a = self.expression(link.a, everywhere if link.elements is None else link.elements, {a for a, _ in link.roots})
        b = self.expression(link.b, everywhere, {b for _, b in link.roots})
        roots = [self._root(root_a, a, root_b, b) for root_a, root_b in link.roots]
        return pieces.FunctionPair(a, b, roots, self.program[link.b].shape, link.axes, self.range)

    def expression(self, top: int, elements: Array, roots: set[int]) -> pieces.Expression:
        return pieces.Expression(
            self.program, top, elements, lambda index: index not in roots and self.is_function(index)
        )

    def _root(self, a: int, of_a: pieces.Expression, b: int, of_b: pieces.Expression) -> pieces.Root:
        require(a in of_a.leaves and b in of_b.leaves, f"stages {a} and {b} are no roots of their link")
        at_a, at_b = of_a.elements[a], of_b.elements[b]
        if found := self.scaled.get(self.first(b)):
            linked = at_b if found.elements is None else found.elements[at_b]
            require(self.first(found.a) == self.first(a), f"stage {b} is not linked to stage {a}")
            require(np.array_equal(linked, at_a), f"stage {b} is linked to stage {a} in another order")
            return pieces.Root(
                a, b, *(pieces.picked(part, at_b) for part in (*found.gap, found.times_a, found.times_b))
            )
        gap = _apart(self.form(a).at(at_a), self.form(b).at(at_b))
        require(gap is not None, f"stages {a} and {b} are not related in that order")
        assert gap is not None
        return pieces.Root(a, b, *gap, _ONE, _ONE)


def _apart(a: Form, b: Form) -> Bounds | None:
    return Bounds(subtract(b.lo, a.hi), subtract(b.hi, a.lo)) if np.all(a.symbols == b.symbols) else None


def _read(form: Form, elements: Array) -> Form:
    """Padding is 0."""
    return Form(*(np.where(elements < 0, 0, pieces.picked(part, elements)) for part in form))


def _products(x: Bounds, weights: Array) -> Bounds:
    """The range of each sum, as (group, position, member). Centres and radii are doubled, to stay whole."""
    if not (weights.any() and (x.lo.any() or x.hi.any())):
        return Bounds(*[np.zeros((*x.lo.shape[:2], weights.shape[1]), np.int64)] * 2)
    columns = weights.swapaxes(1, 2)
    centre, radius = matmul(add(x.hi, x.lo), columns), matmul(subtract(x.hi, x.lo), absolute(columns))
    return Bounds(subtract(centre, radius) // 2, add(centre, radius) // 2)


def _are_equal(a: object, b: object) -> bool:
    """Of two stages' parameters."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_are_equal(a[name], b[name]) for name in a)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    return np.array_equal(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else a == b  # type: ignore[arg-type]


def check(program: Program, certificate: Certificate, alignment: Alignment, tick: Tick) -> None:
    """The certificate's stage is the difference of two that the links relate."""
    relations = Relations(program, certificate.premises, tick)
    for link in alignment.links:
        relations.add(link)
    relations.close()

    stage = program[certificate.stage]
    gap = relations.gap(stage.args[1], stage.args[0])
    require(gap is not None, f"the links do not relate the two sides of stage {certificate.stage}")
    assert gap is not None
    stated = Bounds(*(pieces.flat(end, stage.shape) for end in certificate.bounds))
    require(within(gap, stated), f"the two sides of stage {certificate.stage} may be further apart")
