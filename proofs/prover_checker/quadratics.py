"""Checks a quadratic bound on one row of a sum, in one box of a certificate of `lines`.

A line knows each ramp alone. Products of two linear forms also know that ramps which read the same values cannot all
be large together. Let `u` be a variable less its least value, so that it lies in `0..width`. A ramp's *gap* is the ramp
less its slope times its root. Then each of these six *facts* is at least 0 in every run:

    u * (width - u)
    u * (error.hi - gap)                    off its floor, a ramp is under its upper edge
    (width - u) * (gap - error.lo)          off its ceiling, it is over its lower edge
    u * (gap - least)                       `least..most` holds the gap, on the clamps too
    (width - u) * (most - gap)
    (gap - least) * (most - gap)

A leaf has only the first. The certificate gives each fact a multiplier of at least 0. If

    goal + 1 - row - sum of (multiplier * fact)

is positive for all `u`, then the row is under `goal + 1`, and being an integer it meets the goal. That expression is a
quadratic form in `(1, u)`, and is positive if it is a positive constant plus a sum of squares.

Floats. Each ramp's limits are moved outwards by its allowance, so the facts hold exactly with the floats that stand in
them. Each entry of the form, and of the squares, is then a sum of little more than `MOST_VARIABLES` products, and errs
by less than 2^-40 of their magnitudes. `_ROUNDING` allows four times that. The factorisation that finds the squares is
not relied on: they are multiplied out again, and whatever they miss counts as an error too.
"""

from collections.abc import Iterable

import numpy as np

from .elementwise import to_float
from .errors import require
from .forms import Form
from .integers import Array, Bounds
from .relaxation import Boxes, Relaxation

MOST_VARIABLES = 1 << 12
_ROUNDING = 2.0**-38
_MARGIN = 2.0**-24  # the positive constant, as a share of the magnitudes of the form's terms


class Facts:
    """Those of one box. A linear form is held as a row of factors: that of 1, and then that of each `u`."""

    def __init__(self, relaxation: Relaxation, box: Boxes) -> None:
        self._relaxation = relaxation
        self._where = f"stage {relaxation.cone.top}"
        ranges = {index: Bounds(x.lo.ravel(), x.hi.ravel()) for index, x in sorted(box.items())}
        spans = {index: self._span(index, x) for index, x in ranges.items()}
        self._least = {index: span.lo for index, span in spans.items()}
        widths = _joined(span.hi - span.lo for span in spans.values())
        require(len(widths) <= MOST_VARIABLES, f"a cone of {self._where} is too large for a quadratic bound")
        self._magnitudes = np.concatenate([[1], widths])

        basis = np.eye(1 + len(widths))
        one, u = basis[0], basis[1:]
        room = np.outer(widths, one) - u
        gaps, limits = zip(*(self._gaps(index, ranges[index], spans[index]) for index in ranges), strict=True)
        gap = _joined(gaps)
        error_lo, error_hi, least, most = (np.outer(limit, one) for limit in _joined(limits).T)
        over_least, under_most = gap - least, most - gap
        self._products = [
            (u, room),
            (u, error_hi - gap),
            (room, gap - error_lo),
            (u, over_least),
            (room, under_most),
            (over_least, under_most),
        ]

    def _span(self, index: int, x: Bounds) -> Bounds:
        """The whole numbers that some variables keep to. `x` is a leaf's own range, or that of a ramp's root.

        The facts take it that a ramp which is above the least of these is above its floor, and likewise for the
        ceiling. That holds since it is then above by 1 or more, and the allowance is far less.
        """
        unit = self._relaxation.units.get(index)
        is_exact = self._relaxation.magnitudes[index].max() < 2.0**52 and (unit is None or unit.allowance.max() < 0.25)
        require(is_exact, f"stage {index} is too wide for a quadratic bound")
        if unit is None:
            return x
        known = self._relaxation.cone.bounds(index)
        lo = np.maximum(np.ceil(unit.lower.at(x.lo) - unit.allowance), known.lo.astype(float))
        hi = np.minimum(np.floor(unit.upper.at(x.hi) + unit.allowance), known.hi.astype(float))
        return Bounds(lo, np.maximum(lo, hi))  # if it comes out empty no run falls in the box, and any range will do

    def _gaps(self, index: int, x: Bounds, span: Bounds) -> tuple[Array, Array]:
        """For each element, the gap and its four limits. For a leaf all are 0, and so are the facts about them."""
        count = len(span.lo)
        if index not in self._relaxation.units:
            return np.zeros((count, len(self._magnitudes))), np.zeros((count, 4))
        unit = self._relaxation.units[index]
        slope, error_lo, error_hi = unit.upper.slope, unit.lower.offset, unit.upper.offset
        ramp = Form({index: np.eye(count)}, np.zeros(count))
        gaps = self._factors(ramp) - slope[:, None] * self._factors(unit.root)

        # Either the ramp is at an end of its span, or its gap keeps to the error on that side.
        least = np.minimum(error_lo, span.hi - slope * x.hi)
        most = np.maximum(error_hi, span.lo - slope * x.lo)
        limits = error_lo - unit.allowance, error_hi + unit.allowance, least - unit.allowance, most + unit.allowance
        return gaps, np.stack(limits, axis=1)

    def _factors(self, form: Form) -> Array:
        constant, columns = form.offset, []
        for index, least in self._least.items():
            matrix = form.matrices.get(index, np.zeros((len(constant), len(least))))
            constant = constant + matrix @ least
            columns.append(matrix)
        return np.column_stack([constant, *columns])

    def check(self, row: Form, goal: int, ordinals: Array) -> None:
        """The multipliers are the `ordinals` of float32s, as (fact, variable)."""
        magnitudes = self._magnitudes
        require(ordinals.shape[1] == len(magnitudes) - 1, f"the multipliers for {self._where} do not suit its cone")

        form = np.zeros((len(magnitudes), len(magnitudes)))
        form[0] -= self._factors(row)[0]
        form[0, 0] += float(goal + 1)
        size = abs(float(goal + 1)) + 3 * row.magnitude(self._relaxation.magnitudes)[0]  # a width is two magnitudes
        for multipliers, (left, right) in zip(to_float(ordinals).astype(float), self._products, strict=True):
            some = multipliers > 0
            first, second = multipliers[some, None] * left[some], right[some]
            form -= first.T @ second
            size += (np.abs(first) @ magnitudes) @ (np.abs(second) @ magnitudes)

        shown = is_positive((form + form.T) / 2, magnitudes, size)
        require(shown, f"the quadratic bound lets {self._where} pass its bound")


def is_positive(form: Array, magnitudes: Array, size: float) -> bool:
    """Whether `v @ form @ v` is shown to be positive wherever `v[0]` is 1, and `v` keeps within the magnitudes.

    `size` bounds the sum of the magnitudes of all the terms that were added up to make the form.
    """
    margin = _MARGIN * size
    rest = form.copy()
    rest[0, 0] -= margin

    # A variable that is always 0, or that the form does not hold, needs no square.
    squared = np.flatnonzero((magnitudes > 0) & (np.diagonal(rest) > 0))
    block = np.ix_(squared, squared)
    try:
        factor = np.linalg.cholesky(rest[block])
    except np.linalg.LinAlgError:
        return False
    rest[block] -= factor @ factor.T

    missed = magnitudes @ np.abs(rest) @ magnitudes
    size_of_squares = np.square(magnitudes[squared] @ np.abs(factor)).sum()
    return bool(missed + _ROUNDING * (size + size_of_squares) < margin)


def _joined(parts: Iterable[Array]) -> Array:
    return np.concatenate(list(parts))
