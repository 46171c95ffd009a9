"""A relaxation as values between 0 and 1, for quadratic bounds.

The checker has to arrive at the same bounds from the multipliers alone, so the ranges here are the ones of
`prover_checker.quadratics`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prover.analysis.substitution import Rows, Substitution
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.floats import Floats


@dataclass(frozen=True, eq=False)
class Problem:
    """To bound `weights @ x + offset` from above, where each `x` lies in 0..1.

    A ramp's *gap* is its `x` less its rising line, and is its entry of `gaps @ x + gap_offsets`. That lies in `always`.
    It is at most `rising.hi` unless `x` is 0, and at least `rising.lo` unless `x` is 1.
    """

    weights: Floats
    offset: float
    gaps: Floats
    gap_offsets: Floats
    always: Bounds[Floats]
    rising: Bounds[Floats]
    is_ramp: Ints
    blocks: Ints
    """That of each `x`."""
    places: Ints
    """Of each `x` among all the relaxation's values. The others are constant, or play no part."""
    count: int
    """Of all those values."""
    widths: Floats
    """What an `x` of 1 stands for."""
    magnitude: float
    """Of the row's terms."""

    def size(self, multipliers: Floats) -> float:
        """At least that of all the terms in the checker's form, for multipliers as (value, fact)."""
        gap = np.abs(self.gaps).sum(1) + np.abs(self.gap_offsets) + np.maximum(-self.always.lo, self.always.hi)
        products = np.stack([np.full_like(gap, 2), gap, 2 * gap, gap, 2 * gap, gap**2], 1)
        return 3 * self.magnitude + float(np.vdot(multipliers, products))


class Values:
    """Those of a relaxation in one box, each less its least."""

    def __init__(self, substitution: Substitution, box: Sequence[Bounds[Floats]]) -> None:
        self._substitution, spans = substitution, []
        for index, block in enumerate(substitution.blocks):
            x = Bounds(box[index].lo.ravel(), box[index].hi.ravel())
            spans.append(substitution.ramps[index].span(x, block.own) if block.ramp else x)
        counts = np.array([len(span.lo) for span in spans], int)
        self._starts, self._blocks = np.cumsum([0, *counts]), np.repeat(np.arange(len(counts)), counts)
        self._spans = Bounds(np.concatenate([[], *(s.lo for s in spans)]), np.concatenate([[], *(s.hi for s in spans)]))

        count = len(self._blocks)
        self._gaps, self._gap_offsets = np.eye(count), np.zeros(count)
        self._always, self._rising = np.zeros((2, count)), np.zeros((2, count))
        for index, ramps in substitution.ramps.items():
            own, (least, most) = slice(*self._starts[index : index + 2]), (spans[index].lo, spans[index].hi)
            matrix, offset = self._shifted(ramps.source)
            self._gaps[own] -= ramps.slope[:, None] * matrix
            self._gap_offsets[own] = least - ramps.slope * offset
            outwards = np.array([[-1], [1]]) * ramps.allowance
            lowest = np.minimum(ramps.error[0], most - ramps.slope * box[index].hi.ravel())
            highest = np.maximum(ramps.error[1], least - ramps.slope * box[index].lo.ravel())
            self._always[:, own] = np.stack([lowest, highest]) + outwards
            self._rising[:, own] = ramps.error + outwards
        self._is_ramp = np.isin(self._blocks, list(substitution.ramps))

    def _shifted(self, rows: Rows) -> tuple[Floats, Floats]:
        matrix = np.zeros((len(rows.offset), len(self._blocks)))
        for index, part in rows.matrices.items():
            matrix[:, slice(*self._starts[index : index + 2])] = part
        return matrix, rows.offset + matrix @ self._spans.lo

    def problem(self, rows: Rows, row: int) -> Problem:
        matrix, offsets = self._shifted(rows)
        widths = self._spans.hi - self._spans.lo
        matters = (matrix[row] != 0) & (widths > 0)
        for index in reversed(range(len(self._starts) - 1)):
            matters |= self._gaps[matters & (self._blocks == index)].any(0) & (widths > 0)
        places = np.flatnonzero(matters)
        widths = widths[places]
        # Each gap is counted from the middle of its rounding error, which keeps the solver's sums from cancelling.
        middle = self._rising[:, places].mean(0)
        return Problem(
            matrix[row, places] * widths,
            float(offsets[row]),
            self._gaps[np.ix_(places, places)] * widths / widths[:, None],
            (self._gap_offsets[places] - middle) / widths,
            Bounds(*(self._always[:, places] - middle) / widths),
            Bounds(*(self._rising[:, places] - middle) / widths),
            self._is_ramp[places],
            self._blocks[places],
            places,
            len(self._blocks),
            widths,
            float(self._substitution.magnitude(rows)[row]),
        )
