"""Checks a certificate of linear bounds on a sum.

The argument has four steps, each in a module of its own but for the last:

1. `ramps`: each requantisation in the sum's cone lies within a *ramp*, a rising line with an error between two clamps.
2. `forms`: all else in the cone is linear, so the sum and each ramp's root are linear forms of leaves and ramps.
3. `relaxation`: with a line in the place of each ramp, such a form has an upper bound over a box of the leaves.
4. Here: a tree of boxes covers the leaves' ranges, and in each box that bound meets the certificate's. Where it
   does not, a bound from `quadratics` must.

A *row* is one channel of the sum and one side. A lower bound is an upper bound on minus the sum, so each row has a
*goal* that its side times the sum must not pass.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .cones import Cone, sizes
from .errors import Tick, require
from .evidence import Certificate, Lines, Program, Quadratic, Ramp, Tree
from .forms import Form
from .integers import Array, Bounds, add, array
from .quadratics import Facts
from .ramps import CheckedRamps
from .relaxation import Relaxation, ramp_arrays

_AT_ONCE = 1 << 18  # boxes times rows times elements


def check(program: Program, certificate: Certificate, lines: Lines, checked_ramps: CheckedRamps, tick: Tick) -> None:
    where = f"stage {certificate.stage}"
    require(certificate.stage not in lines.ramps, f"{where} is a sum, and no ramp")
    for index, ramp in lines.ramps.items():
        checked_ramps.check(index, ramp, certificate.premises)

    goals = _goals(program, certificate, lines)
    sides = np.array([side for _, side in lines.rows])
    # A cone has each channel once, in order. `places` says which of those each row is about.
    channels, places = np.unique([channel for channel, _ in lines.rows], return_inverse=True)

    uses = iter(lines.uses.tolist())
    passed = set()
    for cone in _cones(program, certificate, lines, channels):
        tick()
        use = next(uses, -1)
        require(use >= 0, f"a position of {where} has no lines")
        ramps = {index: ramp for index, ramp in lines.ramps.items() if index in cone.steps}
        problem = use, _key(cone, ramps)
        if problem in passed:  # as most positions of a convolution are
            continue

        known = cone.bounds(cone.top)
        is_open = np.where(sides > 0, known.hi[places] > goals, known.lo[places] < -goals)
        relaxation = Relaxation(cone, ramps)
        rows = relaxation.top.in_floats(places, sides)
        _Boxes(cone, relaxation, rows, goals, tick).check(lines.trees[use], is_open)
        passed.add(problem)


def _goals(program: Program, certificate: Certificate, lines: Lines) -> Array:
    """One for each row. Every bound that is tighter than what is known must have a row."""
    top = program[certificate.stage]
    axis = top.params["axis"] + len(top.shape)
    others = tuple(other for other in range(len(top.shape)) if other != axis)

    def by_channel(values: Array, extreme: np.ufunc) -> list[int]:
        merged = extreme.reduce(values, others, keepdims=True)
        return np.broadcast_to(merged.ravel(), top.shape[axis]).tolist()

    # If a channel's bounds vary with the position, the tightest one is shown everywhere.
    hi, lo = by_channel(certificate.bounds.hi, np.minimum), by_channel(certificate.bounds.lo, np.maximum)
    known_hi, known_lo = by_channel(certificate.known.hi, np.maximum), by_channel(certificate.known.lo, np.minimum)

    needed = {(channel, 1) for channel in range(len(hi)) if hi[channel] < known_hi[channel]}
    needed |= {(channel, -1) for channel in range(len(lo)) if lo[channel] > known_lo[channel]}
    require(needed <= set(lines.rows), f"a bound on stage {certificate.stage} has no lines")
    return np.array([hi[channel] if side > 0 else -lo[channel] for channel, side in lines.rows], object)


def _cones(program: Program, certificate: Certificate, lines: Lines, channels: Array) -> Iterator[Cone]:
    """For each position of the sum at each size, the cone of those channels there."""
    axis = program[certificate.stage].params["axis"]
    roots = {index: ramp.root for index, ramp in lines.ramps.items()}
    for sized, elements in sizes(program, certificate):
        by_position = np.moveaxis(elements, axis, -1)[..., channels].reshape(-1, len(channels))
        for top in by_position:
            yield Cone(sized, certificate, top, roots)


def _key(cone: Cone, ramps: Mapping[int, Ramp]) -> bytes:
    """The same for two cones with the same weights, ranges and ramps."""
    return cone.key(*(values for index, ramp in ramps.items() for values in ramp_arrays(cone, index, ramp)))


class _Boxes:
    """Walks a tree of boxes, level by level. Each level's ranges are exact integers, as (box, leaf element).

    It starts from the leaves' whole ranges, and a box is only ever replaced by its two halves, so the boxes always
    cover every run. A row that meets its goal in a box meets it in each part, and is not bounded there again.
    """

    def __init__(self, cone: Cone, relaxation: Relaxation, rows: Form, goals: Array, tick: Tick) -> None:
        self._cone = cone
        self._relaxation = relaxation
        self._rows = rows
        self._goals = goals
        self._tick = tick
        most_rows = max([len(goals), *(2 * len(unit.root.offset) for unit in relaxation.units.values())])
        self._batch = max(_AT_ONCE // (most_rows * relaxation.widest), 1)

    def check(self, tree: Tree, is_open: Array) -> None:
        where = f"stage {self._cone.top}"
        level, unmet = self._whole(), is_open[None]  # `unmet` is (box, row)
        require(int(tree.splits.max()) < level.lo.shape[1], f"a split of {where} names no element of a leaf")
        shares = self._shares(tree)
        quadratics = defaultdict(list)
        for quadratic in tree.quadratics:
            quadratics[quadratic.box].append(quadratic)

        done = 0  # boxes of the levels above
        while count := len(level.lo):
            splits = tree.splits[done : done + count]
            require(len(splits) == count, f"the splits of {where} leave a box out")
            for first in range(0, count, self._batch):
                self._tick()
                some = slice(first, first + self._batch)
                leaves = Bounds(level.lo[some], level.hi[some])
                unmet[some] = self._still_unmet(leaves, unmet[some], shares, is_split=done > 0)
            for box in range(count):
                if needed := [each for each in quadratics.get(done + box, ()) if unmet[box, each.row]]:
                    self._check_quadratics(Bounds(level.lo[[box]], level.hi[[box]]), needed, is_split=done > 0)
                    unmet[box, [each.row for each in needed]] = False

            goes_on = splits >= 0
            require(not unmet[~goes_on].any(), f"the lines let {where} pass its bound")
            level = _halves(Bounds(level.lo[goes_on], level.hi[goes_on]), splits[goes_on])
            unmet = np.concatenate([unmet[goes_on], unmet[goes_on]])
            done += count

    def _whole(self) -> Bounds:
        leaves = [self._cone.bounds(leaf) for leaf in self._cone.leaves]
        lo = np.concatenate([array([]), *(leaf.lo for leaf in leaves)])
        hi = np.concatenate([array([]), *(leaf.hi for leaf in leaves)])
        return Bounds(lo[None], hi[None])

    def _shares(self, tree: Tree) -> dict[int, Array]:
        shares = {}
        for index in self._relaxation.units.keys() & tree.slopes.keys():
            suits = tree.slopes[index].shape[2] == len(self._cone.elements[index])
            require(suits, f"the slopes for stage {index} do not suit its cone")
            shares[index] = tree.slopes[index].astype(float) / 255
        return shares

    def _still_unmet(self, leaves: Bounds, unmet: Array, shares: Mapping[int, Array], is_split: bool) -> Array:
        """The usual lines and the certificate's each give a bound, and either may meet the goal."""
        rows = np.flatnonzero(unmet.any(0))
        if not len(rows):
            return unmet
        form = self._rows.in_floats(rows, np.ones(len(rows)))
        boxes = self._relaxation.boxes(leaves, tighten=is_split)

        bounds = self._relaxation.upper_bounds(form, boxes, {})
        if shares:
            chosen = {index: share[:, rows] for index, share in shares.items()}
            bounds = np.minimum(bounds, self._relaxation.upper_bounds(form, boxes, chosen))

        # The sum is an integer, so its bound may be rounded down. Python compares floats with ints exactly.
        still = unmet.copy()
        still[:, rows] &= np.floor(bounds).astype(object) > self._goals[rows]
        return still

    def _check_quadratics(self, leaves: Bounds, quadratics: Sequence[Quadratic], is_split: bool) -> None:
        facts = Facts(self._relaxation, self._relaxation.boxes(leaves, tighten=is_split))
        for _, row, multipliers in quadratics:
            self._tick()
            facts.check(self._rows.in_floats(np.array([row]), np.ones(1)), self._goals[row], multipliers)


def _halves(boxes: Bounds, elements: Array) -> Bounds:
    """Each box cut in two along one element: all the lower halves, and then all the upper."""
    is_cut = np.arange(boxes.lo.shape[1]) == elements[:, None]
    middle = add(boxes.lo, boxes.hi) // 2
    lower_hi = np.where(is_cut, middle, boxes.hi)
    upper_lo = np.where(is_cut, np.minimum(middle + 1, boxes.hi), boxes.lo)  # a single value is in both halves
    return Bounds(np.concatenate([boxes.lo, upper_lo]), np.concatenate([lower_hi, boxes.hi]))
