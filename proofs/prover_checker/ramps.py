"""Ramps: what a requantisation looks like from afar, and the lines that lie above and below one.

A ramp says that a stage `y` and an earlier one `x`, its *root*, keep to

    clamp(slope * x + error.lo, floor, ceiling)  <=  y * 2^scale  <=  clamp(slope * x + error.hi, floor, ceiling)

element by element. That is checked here in exact integers. Only the lines are worked out in floats.
"""

from typing import NamedTuple

import numpy as np

from . import elementwise
from .errors import require
from .evidence import Program, Ramp, Ranges
from .integers import Array, Bounds, add, array, hull, multiply, subtract, within
from .rules import check_guards
from .runs import ancestors


class CheckedRamps:
    """Many certificates share a ramp, so each is checked once for each range of its root."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._passed: dict[tuple[int, int, int], object] = {}  # holding the objects keeps their identities their own

    def check(self, index: int, ramp: Ramp, premises: Ranges) -> None:
        for between in ancestors(self._program, [index], [ramp.root]):
            if between != ramp.root:
                check_guards(self._program, between, premises)
        require(ramp.root in premises, f"the root of the ramp of stage {index} has no premise")
        domain = premises[ramp.root]
        key = index, id(ramp), id(domain)
        if key not in self._passed:
            _check_encloses(self._program, index, ramp, domain)
            self._passed[key] = ramp, domain


def _check_encloses(program: Program, index: int, ramp: Ramp, domain: Bounds) -> None:
    """The range rules bound the stage on short segments of the root's range. On each, that must lie in the ramp."""
    x = _segments(ramp, domain)
    y = _range_from_root(program, index, ramp.root, x)
    unit = array([1 << ramp.scale])
    y = Bounds(multiply(y.lo, unit), multiply(y.hi, unit))

    # The ramp rises, so on a segment its upper edge is lowest at the start, and its lower edge highest at the end.
    upper_edge = add(multiply(x.lo, ramp.slope[None]), ramp.error.hi[None])
    lower_edge = add(multiply(x.hi, ramp.slope[None]), ramp.error.lo[None])
    floor, ceiling = ramp.limit
    is_under = (y.hi <= upper_edge) | (y.hi <= floor)
    is_over = (y.lo >= lower_edge) | (y.lo >= ceiling)
    is_inside = within(y, ramp.limit) and is_under.all() and is_over.all()
    require(is_inside, f"the ramp of stage {index} does not enclose it")


def _segments(ramp: Ramp, domain: Bounds) -> Bounds:
    """Along a new first axis, ranges that cover the root's. Wherever the knees are, no value is left out."""
    alike = [axis for axis, length in enumerate(ramp.slope.shape) if length == 1]
    lo, hi = (np.broadcast_to(end, ramp.slope.shape)[None] for end in hull(domain, alike))

    first, last = ramp.knees.lo[None], ramp.knees.hi[None]
    shares = np.arange(ramp.segments + 1).reshape(-1, *(1,) * ramp.slope.ndim)
    cuts = add(first, multiply(subtract(last, first), shares) // ramp.segments)
    cuts = np.sort(np.minimum(np.maximum(cuts, lo), hi), axis=0)

    starts = np.concatenate([lo, cuts])
    ends = np.concatenate([subtract(cuts, array([1])), hi])
    return Bounds(starts, np.maximum(starts, ends))  # where two cuts meet, a segment keeps its one point


def _range_from_root(program: Program, index: int, root: int, x: Bounds) -> Bounds:
    ranges = {root: x}
    for between in ancestors(program, [index], [root]):
        stage = program[between]
        if between == root:
            continue
        if stage.op == "constant":
            ranges[between] = Bounds(stage.params["data"], stage.params["data"])
            continue
        require(stage.op in elementwise.VALUES, f"the ramp of stage {index} depends on more than its root")
        ranges[between] = elementwise.rule(stage, [ranges[arg] for arg in stage.args])
    return ranges[index]


class Edge(NamedTuple):
    """The function `clamp(slope * x + offset, floor, ceiling)`, in floats."""

    slope: Array
    offset: Array
    floor: Array
    ceiling: Array

    def at(self, x: Array) -> Array:
        return np.clip(self.slope * x + self.offset, self.floor, self.ceiling)


class Line(NamedTuple):
    slope: Array
    offset: Array


def line_above(edge: Edge, x: Bounds, share: Array | None) -> Line:
    """A line that lies above the edge all over `x`, with a `share` of the steepest slope that is of any use.

    Any slope is sound, since the offset is then made to fit. The edge bends downwards only at its *knee*, where the
    ceiling begins. So a line is above it everywhere if it is so at both ends and at the knee.
    """
    knee = (edge.ceiling - edge.offset) / np.maximum(edge.slope, 1e-200)  # a flat edge has its knee at an end
    knee = np.clip(knee, x.lo, x.hi)
    at_lo, at_knee, at_hi = edge.at(x.lo), edge.at(knee), edge.at(x.hi)

    if share is None:  # the *usual* line: flat if the knee is in the lower half of the range, steep if in the upper
        share = np.clip(0.5 + 16 * (2 * knee - x.lo - x.hi) / (x.hi - x.lo + 1), 0, 1)
    steepest = np.minimum((at_hi - at_lo) / np.maximum(knee - x.lo, 1), edge.slope)
    slope = share * steepest

    offset = np.maximum(at_lo - slope * x.lo, at_hi - slope * x.hi)
    return Line(slope, np.maximum(offset, at_knee - slope * knee))


def line_below(edge: Edge, x: Bounds, share: Array | None) -> Line:
    """Turned about the origin, a line below an edge is one above it."""
    turned = Edge(edge.slope, -edge.offset, -edge.ceiling, -edge.floor)
    line = line_above(turned, Bounds(-x.hi, -x.lo), share)
    return Line(line.slope, -line.offset)
