"""Poses a node's claims to Z3, at the channels nearest their limits, on operands that are free in their checked ranges.

A sum is posed from its real weights: each term is taken at the end of its operand's range where it is least, and where
it is greatest, and equal terms are merged. The stages after it are posed with their real constants.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import elementwise, sums
from .evidence import Claim, Program, Ranges, Stage
from .integers import Array, Bounds, Interval, array, cell, fits, multiply, summable
from .rules import guards_hold
from .solver import Query
from .terms import Script, Term, number, outside, text, width
from .windows import Window

Index = tuple[int, ...]
_GOALS_IN_A_QUERY = 32


class Checked(NamedTuple):
    """Ranges that have been accepted."""

    program: Program
    ranges: Ranges
    certified: set[int]  # the stages that have certificates
    by_element: set[int]  # the sums that were bounded element by element
    on_sizes: set[int]  # the stages that rest on a certificate that was checked at only some sizes

    def interval(self, stage: int, index: Index) -> Interval:
        return cell(self.ranges[stage].lo, index), cell(self.ranges[stage].hi, index)

    def is_computed(self, index: int, node: int) -> bool:
        """Whether a query about the node works the stage out, rather than taking it to be free in its range."""
        stage = self.program[index]
        is_arithmetic = stage.op in elementwise.VALUES or stage.op in ("dot", *sums.INSIDE)
        return is_arithmetic and stage.node == node and index not in self.certified and guards_hold(stage, self.ranges)

    def operands(self, stage: Stage) -> tuple[Window, Bounds, Bounds]:
        x, weights = stage.args[:2]
        return sums.operands(stage, [self.program[a].shape for a in stage.args], self.ranges[x], self.ranges[weights])


def pose(checked: Checked, claims: Sequence[Claim], exhaustive: bool, tick: Callable[[], None]) -> list[Query]:
    """A claim on a stage that its node does not compute makes no query, because that could not fail."""
    goals, node = defaultdict(list), claims[0].node
    for claim in (claim for claim in dict.fromkeys(claims) if checked.is_computed(claim.stage, node)):
        stage, bounds, axis = checked.program[claim.stage], checked.ranges[claim.stage], claim.axis
        if stage.op == "terms":  # these are posed for each input channel
            bounds, axis = sums.product_bounds(*sums.factors(*checked.operands(stage)[1:])), -1
        for at in dict.fromkeys([*_peaks(bounds.lo, -1, axis, exhaustive), *_peaks(bounds.hi, 1, axis, exhaustive)]):
            # A range that only just fits is hard for bit-blasting, and hardest if it is a product's.
            is_tight = not fits((2 * cell(bounds.lo, at), 2 * cell(bounds.hi, at)), claim.limit)
            goals[is_tight, is_tight and stage.op in ("multiply", "divide", "terms")].append((at, claim))
    queries = []
    for (is_tight, is_hard), some in goals.items():
        some.sort(key=lambda goal: goal[0])
        for first in range(0, len(some), step := 1 if is_hard else _GOALS_IN_A_QUERY):
            tick()
            posing = _Posing(checked, node, is_tight)
            values = [(posing.term(claim.stage, at, "sums"), claim.limit) for at, claim in some[first : first + step]]
            queries.append(posing.script.query([outside(x, *map(number, limit)) for x, limit in values], is_hard))
    return queries


def _peaks(end: Array, side: int, axis: int | None, every_channel: bool) -> Iterator[Index]:
    """Where one end of a range goes furthest: over all, or in each channel."""
    places = np.arange(end.size).reshape(end.shape)
    if not every_channel or axis is None or axis < -end.ndim:
        rows = places.reshape(end.size if every_channel else 1, -1)
    else:
        rows = np.moveaxis(places, axis, 0).reshape(end.shape[axis], -1)
    for row in rows:
        place = row[end.flat[row].argmax() if side > 0 else end.flat[row].argmin()]
        yield tuple(map(int, np.unravel_index(place, end.shape)))


class _Posing:
    """A `shallow` query works out only each goal's own stage, and any sum that this adds to."""

    def __init__(self, checked: Checked, node: int, shallow: bool) -> None:
        self._checked, self._node, self._shallow, self.script = checked, node, shallow, Script(most_pieces=1)
        self._terms: dict[tuple[int, Index, str], Term] = {}

    def term(self, index: int, at: Index, depth: str) -> Term:
        """`depth` is how far back to go: into "sums", through "elementwise" stages, or "nowhere"."""
        checked, stage = self._checked, self._checked.program[index]
        if stage.op != "terms":
            at = tuple(i if n != 1 else 0 for i, n in zip(at[len(at) - len(stage.shape) :], stage.shape, strict=True))
        is_sum = stage.op not in elementwise.VALUES
        if not checked.is_computed(index, self._node) or (is_sum and depth != "sums"):
            depth = "nowhere"
        if (index, at, depth) not in self._terms:
            if depth == "nowhere":
                term = self.script.variable(checked.interval(index, at))
            elif stage.op == "terms":
                term = self._product(stage, at)
            elif is_sum:
                term = self.script.between(self._sum(index, at, -1), self._sum(index, at, 1))
            else:
                term = self._elementwise(stage, at, depth)
            self._terms[index, at, depth] = term
        return self._terms[index, at, depth]

    def _elementwise(self, stage: Stage, at: Index, depth: str) -> Term:
        ops = [self._checked.program[arg].op for arg in stage.args]
        if depth != "sums" or stage.op not in ("add", "subtract") or "multiply" in ops:
            # Products of products are too hard.
            is_nonlinear = "constant" not in ops and stage.op in ("multiply", "divide", "shift_right")
            depth = "nowhere" if is_nonlinear or self._shallow else "elementwise"
        args = [self.term(arg, at, depth) for arg in stage.args]
        return self.script.elementwise(stage, args, self._checked.interval(stage.args[0], at))

    def _product(self, stage: Stage, at: Index) -> Term:
        (x, weights), script = sums.factors(*self._checked.operands(stage)[1:]), self.script
        operand, ends = script.variable((int(x.lo[at]), int(x.hi[at]))), (int(weights.lo[at]), int(weights.hi[at]))
        if self._checked.program[stage.args[1]].op != "constant":
            return script.multiply(operand, script.variable(ends))
        # Of constant weights, the least and the greatest give the extreme products.
        return script.piecewise(script.variable((0, 1)), (0, 1), [script.multiply(operand, number(w)) for w in ends])

    def _sum(self, index: int, at: Index, side: int) -> Term:
        """The least (-1) or the greatest (1) that a sum can be, for Z3 to add up."""
        borders = _extreme_terms(self._checked, index, at, side)
        operands, weights = max(borders, key=lambda terms: side * int(summable(multiply(*terms)).sum()))
        merged = Counter(zip(operands.tolist(), weights.tolist(), strict=True))
        bits = width(sum(abs(x * weight) * count for (x, weight), count in merged.items()))
        by_operand, zero = defaultdict(list), text(number(0), bits)
        for (x, weight), count in merged.items():
            if x and weight:
                by_operand[x].append(f"(bvmul {text(number(count), bits)} {text(number(weight), bits)})")
        products = [f"(bvmul {text(number(x), bits)} (bvadd {zero} {' '.join(ws)}))" for x, ws in by_operand.items()]
        return self.script.define(f"(bvadd {zero} {' '.join(products)})", bits) if products else number(0)


def _extreme_terms(checked: Checked, index: int, at: Index, side: int) -> Iterator[tuple[Array, Array]]:
    """For each border: the operand and the weight of each term with which a channel's sum goes furthest."""
    stage = checked.program[index]
    window, x, grouped = checked.operands(stage)
    group, output = divmod(at[window.axis], window.outputs // window.groups)
    weights, terms = np.stack([end[group, output].ravel() for end in grouped]), np.arange(window.terms)
    reads = sums.borders(window, Bounds(x.lo[group], x.hi[group]), stage.params.get("fill", 0))
    if index in checked.by_element:
        position, _ = window.locate(np.array([np.ravel_multi_index(at, stage.shape)]))
        (taps,) = window.sources(position, np.array([group]))
        whole = (np.broadcast_to(end, window.shape) for end in checked.ranges[stage.args[0]])
        reads = [Bounds(*(np.where(taps >= 0, end.flat[taps], 0) for end in whole))]
    for read in (np.stack(bounds).reshape(2, -1) for bounds in reads):
        corners = multiply(read[:, None], weights[None]).reshape(4, -1)
        best = corners.argmax(0) if side > 0 else corners.argmin(0)
        operands, factors = read[best // 2, terms], weights[best % 2, terms]
        if stage.op == "subsums":
            start = array([cell(checked.ranges[stage.args[2]][side > 0], (at[window.axis],))])
            operands, factors = np.concatenate([start, operands]), np.concatenate([array([1]), factors])
            kept = sums.furthest_member(stage, multiply(operands, factors), side)
            operands, factors = operands[kept], factors[kept]
        yield np.append(operands, 0), np.append(factors, 0)
