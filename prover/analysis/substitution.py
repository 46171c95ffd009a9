"""Bounds a relaxation by substituting lines for its ramps, from the last to the first.

Arrays have a first axis for the boxes that the leaves are split into. The checker has to arrive at these bounds from
the slopes alone, so the lines, and the allowances for rounding, are the ones of `prover_checker.ramps` and
`prover_checker.relaxation`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from prover.analysis.relaxation import Block, Form, Relaxation
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.floats import Floats

FULL_SLOPE = 255
_ALLOWANCE = 2.0**-32
_MARGIN = 2.0**-30  # for the checker's adding in another order

Slopes = Mapping[int, Ints]
"""For each block of ramps, as (above or below, row, value), in 255ths of the steepest useful slope."""


def _floats(values: Ints) -> Floats:
    return np.asarray(values, np.float64)


@dataclass(frozen=True, eq=False)
class Rows:
    """A form in floats."""

    matrices: dict[int, Floats]
    offset: Floats

    @staticmethod
    def of(form: Form) -> "Rows":
        return Rows({block: _floats(matrix) for block, matrix in form.matrices.items()}, _floats(form.offset))

    def signed(self, rows: Ints, sides: Ints) -> "Rows":
        """Some of the rows, each negated if its side is -1. With a second axis, each box has rows of its own."""
        return Rows(
            {b: matrix[rows] * sides[..., None] for b, matrix in self.matrices.items()}, self.offset[rows] * sides
        )

    def both_ways(self) -> "Rows":
        rows = np.arange(len(self.offset))
        return self.signed(np.tile(rows, 2), np.repeat([1, -1], len(rows)))


class Envelope:
    """The good lines above `clamp(slope * x + error, floor, ceiling)` on a range.

    They all pass through `(knee, top)`, with a slope from 0 up to `chord`.
    """

    def __init__(self, slope: Floats, error: Floats, floor: Floats, ceiling: Floats, lo: Floats, hi: Floats) -> None:
        def height(at: Floats) -> Floats:
            return np.minimum(np.maximum(slope * at + error, floor), ceiling)

        self.lo, self.hi = lo, hi
        self.knee = np.minimum(np.maximum((ceiling - error) / np.maximum(slope, 1e-200), lo), hi)
        self._bottom, self._at_knee, self.top = height(lo), height(self.knee), height(hi)
        self.chord = np.minimum((self.top - self._bottom) / np.maximum(self.knee - lo, 1), slope)

    @property
    def usual_share(self) -> Floats:
        """The line that leaves the smaller area. It turns over gradually, so that rounding cannot make it jump."""
        return np.clip(0.5 + 16 * (2 * self.knee - self.lo - self.hi) / (self.hi - self.lo + 1), 0, 1)

    def line(self, share: Floats | None) -> tuple[Floats, Floats]:
        """Its slope and its offset."""
        slope = self.chord * (self.usual_share if share is None else share)
        at_ends = np.maximum(self._bottom - slope * self.lo, self.top - slope * self.hi)
        return slope, np.maximum(at_ends, self._at_knee - slope * self.knee)


class Ramps:
    """A block of ramps in floats."""

    def __init__(self, block: Block, magnitudes: Sequence[Floats]) -> None:
        assert block.ramp and block.source
        unit, ramp = 2.0**-block.ramp.scale, block.ramp
        self.source, self.slope = Rows.of(block.source), _floats(ramp.slope) * unit
        self.both_ways = self.source.both_ways()
        self.error, self._limit = (_floats(np.stack([b.lo, b.hi])) * unit for b in (ramp.error, ramp.limit))
        self.magnitude = np.abs(self._limit).max(0)
        reach = np.maximum(_magnitude(self.source, magnitudes), _largest(block.bounds))
        self.allowance = _ALLOWANCE * (np.abs(self.error).sum(0) + np.abs(self._limit).sum(0) + self.slope * reach)

    def envelopes(self, x: Bounds[Floats]) -> tuple[Envelope, Envelope]:
        """From above; and from below, as the mirrored ramp's from above."""
        (error_lo, error_hi), (floor, ceiling) = self.error, self._limit
        above = Envelope(self.slope, error_hi, floor, ceiling, x.lo, x.hi)
        return above, Envelope(self.slope, -error_lo, -ceiling, -floor, -x.hi, -x.lo)

    def span(self, x: Bounds[Floats], known: Bounds[Ints] | None) -> Bounds[Floats]:
        """The whole numbers that the ramps keep to, while their inputs keep to `x`."""
        assert known
        above, below = self.envelopes(x)
        lo = np.maximum(np.ceil(-below.top - self.allowance), _floats(known.lo))
        hi = np.minimum(np.floor(above.top + self.allowance), _floats(known.hi))
        return Bounds(lo, np.maximum(lo, hi))


def _largest(bounds: Bounds[Ints]) -> Floats:
    return np.maximum(np.abs(_floats(bounds.lo)), np.abs(_floats(bounds.hi)))


def _magnitude(rows: Rows, magnitudes: Sequence[Floats]) -> Floats:
    return sum((np.abs(matrix) @ magnitudes[block] for block, matrix in rows.matrices.items()), np.abs(rows.offset))


def _of(owners: Ints | None, values: Floats) -> Floats:
    return values if owners is None or len(values) == 1 else values[owners]


def _weighed(weights: Floats, values: Floats) -> Floats:
    """Sums products along the last axis; `values` may be the same for all rows."""
    if values.shape[1] == weights.shape[1]:
        return np.vecdot(weights, values)
    return values[:, 0] @ weights[0].T if len(weights) == 1 else (weights @ values.swapaxes(1, 2))[..., 0]


def _pulled_through(positive: Floats, up: Floats, negative: Floats, down: Floats, matrix: Floats) -> Floats:
    # With few leaves, it is cheaper to put the slopes into their matrix than into the weights.
    if up.shape[1] < positive.shape[1] and 4 * matrix.shape[1] <= matrix.shape[0]:
        return positive @ (up.swapaxes(1, 2) * matrix) + negative @ (down.swapaxes(1, 2) * matrix)
    pulled = positive * up + negative * down
    return (pulled.reshape(-1, len(matrix)) @ matrix).reshape(*pulled.shape[:2], -1)


class Substitution:
    """`whole` has each block's range, as (box, 1, value): a leaf's own, or that of a ramp's input."""

    def __init__(self, relaxation: Relaxation) -> None:
        self.blocks, self.top = relaxation.blocks, Rows.of(relaxation.top)
        self.whole = [Bounds(_floats(b.bounds.lo)[None, None], _floats(b.bounds.hi)[None, None]) for b in self.blocks]
        self.ramps: dict[int, Ramps] = {}
        self._magnitudes: list[Floats] = []
        for index, block in enumerate(self.blocks):
            if block.ramp:
                self.ramps[index] = Ramps(block, self._magnitudes)
            self._magnitudes.append(self.ramps[index].magnitude if block.ramp else _largest(block.bounds))

    @property
    def count(self) -> int:
        """Of its values."""
        return sum(map(len, self._magnitudes))

    @property
    def keeps_whole_numbers(self) -> bool:
        """Whether floats tell each value from the next, as quadratic bounds need."""
        is_fine = all(ramps.allowance.max() < 0.2 for ramps in self.ramps.values())
        return is_fine and all(magnitudes.max() < 2.0**51 for magnitudes in self._magnitudes)

    def magnitude(self, rows: Rows) -> Floats:
        return _magnitude(rows, self._magnitudes)

    def _allowance(self, rows: Rows) -> Floats:
        return _ALLOWANCE * self.magnitude(rows)

    def upper(self, rows: Rows, boxes: Sequence[Bounds[Floats]], slopes: Slopes, owners: Ints | None = None) -> Floats:
        """For each box and each row; or, for rows with a second axis, each in the box that `owners` names."""
        weights = {block: np.array(matrix, ndmin=3, copy=None) for block, matrix in rows.matrices.items()}
        total = np.atleast_2d(rows.offset + self._allowance(rows))
        while weights:
            index = max(weights)
            weight, x = weights.pop(index), boxes[index]
            positive, negative = np.maximum(weight, 0), np.minimum(weight, 0)
            if index not in self.ramps or slopes:
                x = Bounds(_of(owners, x.lo), _of(owners, x.hi))
            if index not in self.ramps:
                total = total + _weighed(positive, x.hi) + _weighed(negative, x.lo)
                continue
            ramps = self.ramps[index]
            above, below = ramps.envelopes(x)
            shares = slopes[index].reshape(2, *weight.shape) / FULL_SLOPE if slopes else (None, None)
            (up, up_offset), (down, down_offset) = above.line(shares[0]), below.line(shares[1])
            highs = up_offset + up * ramps.source.offset + ramps.allowance
            lows = down * ramps.source.offset - down_offset - ramps.allowance
            if not slopes:  # the usual lines serve all the rows of a box
                up, down, highs, lows = (_of(owners, each) for each in (up, down, highs, lows))
            total = total + _weighed(positive, highs) + _weighed(negative, lows)
            for earlier, matrix in ramps.source.matrices.items():
                product = _pulled_through(positive, up, negative, down, matrix)
                weights[earlier] = weights[earlier] + product if earlier in weights else product
        return total

    def tops(self, rows: Rows, boxes: Sequence[Bounds[Floats]], slopes: Slopes, owners: Ints | None = None) -> Floats:
        """Whole numbers that the checker will find each row to stay under, with the usual slopes or with these."""
        found = self.upper(rows, boxes, {}, owners)
        if slopes:
            found = np.minimum(found, self.upper(rows, boxes, slopes, owners))
        return np.floor(found + self._allowance(rows) * (_MARGIN / _ALLOWANCE))

    def narrowed(self, leaves: Mapping[int, Bounds[Floats]]) -> list[Bounds[Floats]]:
        """The boxes in which the leaves have these ranges."""
        boxes = [leaves.get(index, whole) for index, whole in enumerate(self.whole)]
        for index, ramps in self.ramps.items():
            found, whole = self.upper(ramps.both_ways, boxes, {})[:, None], self.whole[index]
            hi, negated_lo = np.split(found, 2, -1)
            lo = np.clip(-negated_lo, whole.lo, whole.hi)
            # An empty range means that no run falls in the box, and then any range will do.
            boxes[index] = Bounds(lo, np.maximum(np.minimum(hi, whole.hi), lo))
        return boxes
