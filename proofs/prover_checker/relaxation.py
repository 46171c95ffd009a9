"""Bounds a linear form of a cone's variables from above, by putting lines in the place of its ramps.

Take the form's last ramp. Where its weight is positive, a line above the ramp can only make the form larger; where it
is negative, so can a line below. A line is linear in the ramp's root, and the root in earlier variables, so what is
left is a form without that ramp. After the first ramp only leaves remain, and each goes to the better end of its range.

This is done in float64. Whatever slope is used is exact as a real number, so the only errors are those of converting,
adding and multiplying. In a sum of at most `MOST_VARIABLES` terms they stay under 2^-36 of the terms' magnitudes, and
every line and every bound is moved outwards by `ROUNDING` times those magnitudes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .cones import Cone
from .errors import require
from .evidence import Ramp
from .forms import Form, forms_of
from .integers import Array, Bounds
from .ramps import Edge, line_above, line_below

ROUNDING = 2.0**-32
MOST_VARIABLES = 1 << 16

Boxes = dict[int, Bounds]
"""Some boxes at once. For a leaf its range, and for a ramp that of its root, each as (box, 1, element)."""


class _Unit(NamedTuple):
    """The cone's elements of one ramp, in floats."""

    root: Form
    whole: Bounds  # the root's range, before any split
    upper: Edge
    lower: Edge
    allowance: Array  # for rounding, by which each line is moved outwards


def ramp_arrays(cone: Cone, index: int, ramp: Ramp) -> list[Array]:
    """At the cone's elements: the slope, both errors, the floor and the ceiling."""
    return [cone.pick(index, values) for values in (ramp.slope, *ramp.error, *ramp.limit)]


class Relaxation:
    """Of one cone. `top` is the exact form of its sum."""

    def __init__(self, cone: Cone, ramps: Mapping[int, Ramp]) -> None:
        self.cone = cone
        self.magnitudes: dict[int, Array] = {}  # that each variable can have
        self.units: dict[int, _Unit] = {}  # in running order

        forms = forms_of(cone, {*cone.leaves, *ramps})
        self.top = forms[cone.top]
        for index in cone.order:
            if index in cone.leaves:
                self.magnitudes[index] = np.abs(np.stack(cone.bounds(index)).astype(float)).max(0)
            elif index in ramps:
                self._add_unit(index, ramps[index], forms[ramps[index].root])
        self.widest = max(map(len, self.magnitudes.values()), default=1)
        count = sum(map(len, self.magnitudes.values()))
        require(count <= MOST_VARIABLES, f"a cone of stage {cone.top} is too large")

    def _add_unit(self, index: int, ramp: Ramp, root_form: Form) -> None:
        cone = self.cone
        rows = cone.steps[index][0].places[:, 0]  # which of the root's elements each of the ramp's reads
        root = root_form.in_floats(rows, np.ones_like(rows))
        whole = Bounds(*(end[rows].astype(float) for end in cone.bounds(ramp.root)))
        scaled = (values.astype(float) / 2.0**ramp.scale for values in ramp_arrays(cone, index, ramp))
        slope, error_lo, error_hi, floor, ceiling = scaled

        root_magnitude = np.maximum(root.magnitude(self.magnitudes), np.abs(whole).max(0))
        constants = np.abs([error_lo, error_hi, floor, ceiling]).sum(0)
        allowance = ROUNDING * (constants + slope * root_magnitude)

        upper, lower = Edge(slope, error_hi, floor, ceiling), Edge(slope, error_lo, floor, ceiling)
        self.units[index] = _Unit(root, whole, upper, lower, allowance)
        self.magnitudes[index] = np.maximum(np.abs(floor), np.abs(ceiling))

    def upper_bounds(self, form: Form, boxes: Boxes, shares: Mapping[int, Array]) -> Array:
        """As (box, row). `shares` choose some ramps' slopes, as (above or below, row, element); the rest are usual."""
        weights = {index: matrix[None] for index, matrix in form.matrices.items()}  # each as (box, row, element)
        total = (form.offset + ROUNDING * form.magnitude(self.magnitudes))[None]
        while weights:
            index = max(weights)
            weight, x = weights.pop(index), boxes[index]
            positive, negative = np.maximum(weight, 0), np.minimum(weight, 0)
            if index not in self.units:  # a leaf
                total = total + np.vecdot(positive, x.hi) + np.vecdot(negative, x.lo)
                continue

            unit = self.units[index]
            share_above, share_below = shares.get(index, (None, None))
            above = line_above(unit.upper, x, share_above)
            below = line_below(unit.lower, x, share_below)

            # The lines' constant parts go to the total, and their slopes carry the weights back to earlier variables.
            total = total + np.vecdot(positive, above.offset + above.slope * unit.root.offset + unit.allowance)
            total = total + np.vecdot(negative, below.offset + below.slope * unit.root.offset - unit.allowance)
            on_root = weight * np.where(weight > 0, above.slope, below.slope)
            for earlier, matrix in unit.root.matrices.items():
                product = on_root.reshape(-1, len(matrix)) @ matrix
                product = product.reshape(*on_root.shape[:2], matrix.shape[1])
                weights[earlier] = weights[earlier] + product if earlier in weights else product
        require(np.isfinite(total).all(), f"the lines for stage {self.cone.top} overflow")
        return total

    def boxes(self, leaves: Bounds, tighten: bool) -> Boxes:
        """From the ranges of all the leaves' elements in a row, as (box, element).

        A smaller box gives the roots smaller ranges, and so better lines. `tighten` finds those, first to last.
        """
        boxes: Boxes = {}
        first = 0
        for leaf in self.cone.leaves:
            own = slice(first, first + len(self.cone.elements[leaf]))
            boxes[leaf] = Bounds(leaves.lo[:, None, own].astype(float), leaves.hi[:, None, own].astype(float))
            first = own.stop
        for index, unit in self.units.items():
            whole = Bounds(unit.whole.lo[None, None], unit.whole.hi[None, None])
            boxes[index] = self._root_range(unit, whole, boxes) if tighten else whole
        return boxes

    def _root_range(self, unit: _Unit, whole: Bounds, boxes: Boxes) -> Bounds:
        """A lower bound on a form is minus an upper bound on its negative."""
        count = len(unit.root.offset)
        both_ways = unit.root.in_floats(np.tile(np.arange(count), 2), np.repeat([1, -1], count))
        found = self.upper_bounds(both_ways, boxes, {})[:, None]
        hi = np.clip(found[..., :count], whole.lo, whole.hi)
        lo = np.clip(-found[..., count:], whole.lo, whole.hi)
        return Bounds(lo, np.maximum(lo, hi))  # if it comes out empty no run falls in the box, and any range will do
