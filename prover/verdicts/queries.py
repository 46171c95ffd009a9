"""Poses a node's claims to Z3, at the channels nearest their limits, on operands that are free in their checked ranges.

A sum is posed from its real weights: each term is taken at the end of its operand's range that lies towards the limit,
and equal terms are merged. The stages after it are posed with their real constants.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from prover_checker import elementwise, sums
from prover_checker.checker import Checked
from prover_checker.evidence import Claim, Shape, Stage
from prover_checker.integers import Array, Bounds, Interval, array, fits, hull, multiply, span
from prover_checker.rules import guards_hold
from prover_checker.solver import Query
from prover_checker.terms import Script, Term, number, outside, text, width
from prover_checker.windows import Window

P = ParamSpec("P")
R = TypeVar("R")
Index = tuple[int, ...]
_GOALS_IN_A_QUERY = 32


def pose(checked: Checked, claims: Sequence[Claim], exhaustive: bool) -> Iterator[Query]:
    """A claim on a stage that its node does not compute makes no query, because that could not fail."""
    node, easy, hard = _Node(checked, claims[0].node), list[_Goal](), list[_Goal]()
    for claim in (claim for claim in dict.fromkeys(claims) if node.computes(claim.stage)):
        stage, bounds, axis = checked.program[claim.stage], checked.ranges[claim.stage], claim.axis
        if stage.op == "terms":  # these are posed for each input channel
            bounds, axis = sums.product_bounds(*node.factors(claim.stage)), -1
        lo, hi = span(bounds)
        nearer = 1 if claim.limit[1] - hi <= lo - claim.limit[0] else -1
        for side in (-1, 1) if exhaustive or node.adds_up(claim.stage) else (nearer,):
            for at in _peaks(bounds[side > 0], side, axis, exhaustive):
                # A range that only just fits is hard for bit-blasting, and hardest if it is a product's.
                is_tight = not fits((2 * _cell(bounds.lo, at), 2 * _cell(bounds.hi, at)), claim.limit)
                is_hard = is_tight and stage.op in ("multiply", "divide", "terms")
                goal = _Goal(at, claim, is_tight, side if node.adds_up(claim.stage) else 0)
                (hard if is_hard else easy).append(goal)
    easy, hard = list(dict.fromkeys(easy)), list(dict.fromkeys(hard))
    easy.sort(key=lambda goal: goal.at)
    for first in range(0, len(easy), _GOALS_IN_A_QUERY):
        yield _query(node, easy[first : first + _GOALS_IN_A_QUERY], as_integers=False)
    yield from (_query(node, [goal], as_integers=True) for goal in hard)


class _Goal(NamedTuple):
    at: Index
    claim: Claim
    is_tight: bool
    side: int  # the limit that a sum is pushed towards; 0 if the stage is no sum


def _query(node: "_Node", goals: Sequence[_Goal], as_integers: bool) -> Query:
    script, violations = Script(most_pieces=1), []
    posings = {shallow: _Posing(node, script, shallow) for shallow in (False, True)}
    for at, claim, is_tight, side in goals:
        violations.append(outside(posings[is_tight].term(claim.stage, at, "sums", side), *map(number, claim.limit)))
    return script.query(violations, as_integers)


def _cell(a: Array, index: Index) -> int:
    """The entry of a broadcast array at an index of the whole."""
    if a.size == 1:
        return int(a.item())
    return int(a.item(_within(index, a.shape)))


@lru_cache(maxsize=256)
def _within(index: Index, shape: Shape) -> Index:
    """The index in something that is broadcast, from that in the whole."""
    return tuple([i if n != 1 else 0 for i, n in zip(index[len(index) - len(shape) :], shape, strict=True)])


def _peaks(end: Array, side: int, axis: int | None, every_channel: bool) -> Iterator[Index]:
    """Where one end of a range goes furthest: over all, or in each channel."""
    if end.size == 1:
        return iter([(0,) * end.ndim])
    places = [int(end.argmax() if side > 0 else end.argmin())]
    if every_channel:
        rows = np.arange(end.size).reshape(end.shape)
        has_channels = axis is not None and axis >= -end.ndim
        rows = (
            np.moveaxis(rows, axis or 0, 0).reshape(end.shape[axis or 0], -1) if has_channels else rows.reshape(-1, 1)
        )
        places = [row[end.flat[row].argmax() if side > 0 else end.flat[row].argmin()] for row in rows]
    return (_unravelled(place, end.shape) for place in places)


@lru_cache(maxsize=256)
def _unravelled(place: int, shape: Shape) -> Index:
    return tuple(map(int, np.unravel_index(place, shape)))


def _once(method: Callable[Concatenate["_Node", P], R]) -> Callable[Concatenate["_Node", P], R]:
    """Keeps a method's results with its node."""

    def remembering(node: "_Node", /, *args: P.args, **_: P.kwargs) -> R:
        if (key := (method, *args)) not in node.known:
            node.known[key] = method(node, *args, **_)
        return node.known[key]

    return remembering


class _Node:
    """One node's stages, under the checked ranges."""

    def __init__(self, checked: Checked, number: int) -> None:
        self.program, self.ranges, self._checked, self._number = checked.program, checked.ranges, checked, number
        self.known: dict[tuple[object, ...], Any] = {}
        self._sums: dict[object, int] = {}

    def interval(self, stage: int, at: Index) -> Interval:
        lo, hi = self.ranges[stage]
        return (_cell(lo, at),) * 2 if lo is hi else (_cell(lo, at), _cell(hi, at))

    @_once
    def computes(self, index: int) -> bool:
        """Whether a query works the stage out, rather than taking it to be free in its range."""
        stage = self.program[index]
        is_arithmetic = stage.op in elementwise.VALUES or stage.op in ("dot", *sums.INSIDE)
        is_own = is_arithmetic and stage.node == self._number
        return is_own and index not in self._checked.certified and guards_hold(stage, self.ranges)

    @_once
    def adds_up(self, index: int) -> bool:
        """Whether the stage is a sum, or one with more added to it."""
        stage = self.program[index]
        if stage.op in ("dot", "subsums") or not self.computes(index):
            return self.computes(index)
        return self.passes_sums(stage) and any(map(self.adds_up, stage.args))

    def passes_sums(self, stage: Stage) -> bool:
        return stage.op in ("add", "subtract", "wrap") and all(self.program[a].op != "multiply" for a in stage.args)

    def _first_alike(self, index: int) -> int:
        """A sum, its products and its running sums have one window on the same operands, so one stands for all."""
        stage = self.program[index]
        window = stage.params["window"], stage.params["axis"], stage.params["groups"], stage.params.get("fill", 0)
        return self._sums.setdefault((stage.args[:2], window), index)

    def operands(self, index: int) -> tuple[Window, Bounds, Bounds]:
        return self._operands(self._first_alike(index))

    @_once
    def _operands(self, index: int) -> tuple[Window, Bounds, Bounds]:
        stage = self.program[index]
        x, weights = stage.args[:2]
        return sums.operands(stage, [self.program[a].shape for a in stage.args], self.ranges[x], self.ranges[weights])

    @_once
    def factors(self, index: int) -> tuple[Bounds, Bounds]:
        """For each input channel, its range and that of the weights that multiply it."""
        _, x, weights = self.operands(index)
        return Bounds(*map(np.ravel, x)), Bounds(*map(np.ravel, hull(hull(weights, [1]), [2])))

    @_once
    def extreme_sum(self, index: int, at: Index, side: int) -> tuple[str, int]:
        """The least (-1) or the greatest (1) that a sum can be, for Z3 to add up; and a width that holds it."""
        borders = list(self._extreme_terms(index, at, side))
        if len(borders) > 1:
            borders.sort(key=lambda terms: -side * sum(multiply(*terms).tolist()))
        operands, weights = borders[0]
        counts = (operands != 0) & (weights != 0)
        return _posed_sum(tuple(operands[counts].tolist()), tuple(weights[counts].tolist()))

    @_once
    def _borders(self, index: int, group: int) -> list[Bounds]:
        """For each border that matters, the range of what each term of a group reads."""
        window, x, _ = self.operands(index)
        reads = sums.borders(window, Bounds(x.lo[group], x.hi[group]), self.program[index].params.get("fill", 0))
        return [Bounds(lo.ravel(), hi.ravel()) for lo, hi in reads]

    def _extreme_terms(self, index: int, at: Index, side: int) -> Iterator[tuple[Array, Array]]:
        """For each border: the operand and the weight of each term with which a channel's sum goes furthest."""
        stage, (window, _, grouped) = self.program[index], self.operands(index)
        group, output = divmod(at[window.axis], window.outputs // window.groups)
        least, most = grouped.lo[group, output].ravel(), grouped.hi[group, output].ravel()
        if index in self._checked.by_element:
            position, _ = window.locate(np.array([np.ravel_multi_index(at, stage.shape)]))
            (taps,) = window.sources(position, np.array([group]))
            whole = (np.broadcast_to(end, window.shape) for end in self.ranges[stage.args[0]])
            reads = [Bounds(*(np.where(taps >= 0, end.flat[taps], 0) for end in whole))]
        else:
            reads = self._borders(self._first_alike(index), group)
        for lo, hi in reads:
            operands, factors = np.where((least > 0) == (side > 0), hi, lo), least
            if grouped.lo is not grouped.hi:
                others = np.where((most > 0) == (side > 0), hi, lo)
                goes_further = side * multiply(others, most) > side * multiply(operands, least)
                operands, factors = np.where(goes_further, others, operands), np.where(goes_further, most, least)
            if stage.op == "subsums":
                start = array([_cell(self.ranges[stage.args[2]][side > 0], (at[window.axis],))])
                operands, factors = np.concatenate([start, operands]), np.concatenate([array([1]), factors])
                kept = _furthest_member(stage, multiply(operands, factors), side)
                operands, factors = np.append(operands[kept], 0), np.append(factors[kept], 0)
            yield operands, factors


@lru_cache(maxsize=16)  # a sum and its running sums are often the same terms
def _posed_sum(operands: tuple[int, ...], weights: tuple[int, ...]) -> tuple[str, int]:
    bits = width(sum(map(abs, map(operator.mul, operands, weights))))
    by_operand, modulus, tail = defaultdict(list), 1 << bits, f" {bits})"
    for (x, weight), count in Counter(zip(operands, weights, strict=True)).items():
        term = f"(_ bv{weight % modulus}{tail}"
        by_operand[x].append(f"(bvmul (_ bv{count}{tail} {term})" if count > 1 else term)
    products = [f"(bvmul (_ bv{x % modulus}{tail} {_added(terms, bits)})" for x, terms in by_operand.items()]
    return _added(products, bits), bits


def _added(terms: Sequence[str], bits: int) -> str:
    return f"(bvadd {' '.join(terms)})" if len(terms) > 1 else terms[0] if terms else text(number(0), bits)


def _furthest_member(stage: Stage, terms: Array, side: int) -> Array:
    """Which of the starting value and the products make it up."""
    if stage.params["family"] == "any_order":
        return np.flatnonzero(side * terms > 0)
    member = int((side * sums.fold(stage, terms[:1], terms[1:])).argmax())
    return np.concatenate([[0], sums.member_terms(stage, member, len(terms) - 1) + 1])


class _Posing:
    """A `shallow` one works out only each goal's own stage, and any sum that this adds to."""

    def __init__(self, node: _Node, script: Script, shallow: bool) -> None:
        self._node, self._script, self._shallow = node, script, shallow
        self._terms: dict[tuple[int, Index, str, int], Term] = {}

    def term(self, index: int, at: Index, depth: str, side: int) -> Term:
        """`depth` is how far back to go: into "sums", through "elementwise" stages, or "nowhere"."""
        node, script, stage = self._node, self._script, self._node.program[index]
        if stage.op == "constant":
            return number(_cell(stage.params["data"], at))
        if stage.op != "terms":
            at = _within(at, stage.shape)
        is_sum = stage.op not in elementwise.VALUES
        # A register has a claim of its own, so what reads it starts afresh. That keeps products of products apart.
        if ((is_sum or stage.guards) and depth != "sums") or not node.computes(index):
            depth = "nowhere"
        key = index, at, depth, side if depth == "sums" else 0
        if key not in self._terms:
            if depth == "nowhere":
                term = script.variable(node.interval(index, at))
            elif stage.op == "terms":
                term = self._product(index, at)
            elif is_sum:
                ends = list(map(number, node.interval(index, at)))
                ends[side > 0] = script.define(*node.extreme_sum(index, at, side))
                term = script.between(*ends)
            else:
                term = self._elementwise(stage, at, depth, side)
            self._terms[key] = term
        return self._terms[key]

    def _elementwise(self, stage: Stage, at: Index, depth: str, side: int) -> Term:
        if depth != "sums" or not self._node.passes_sums(stage):
            is_constant = any(self._node.program[arg].op == "constant" for arg in stage.args)
            is_nonlinear = not is_constant and stage.op in ("multiply", "divide", "shift_right")
            depth = "nowhere" if is_nonlinear or self._shallow else "elementwise"
        sides = (side, -side) if stage.op == "subtract" else (side,) * len(stage.args)
        args = [self.term(arg, at, depth, own) for arg, own in zip(stage.args, sides, strict=True)]
        return self._script.elementwise(stage, args, self._node.interval(stage.args[0], at))

    def _product(self, index: int, at: Index) -> Term:
        node, script, (x, weights) = self._node, self._script, self._node.factors(index)
        operand, ends = script.variable((int(x.lo[at]), int(x.hi[at]))), (int(weights.lo[at]), int(weights.hi[at]))
        if node.program[node.program[index].args[1]].op != "constant":
            return script.multiply(operand, script.variable(ends))
        # Of constant weights, the least and the greatest give the extreme products.
        return script.piecewise(script.variable((0, 1)), (0, 1), [script.multiply(operand, number(w)) for w in ends])
