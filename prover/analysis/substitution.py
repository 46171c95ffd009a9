"""Bounds a relaxation by substituting lines for its ramps, from the last to the first, in exact integers.

Arrays have a first axis for the boxes that the leaves are split into. The lines' slopes may come from
anywhere: whatever they are, their offsets are worked out here so that the lines hold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from prover.analysis.ramps import FRACTION_BITS
from prover.analysis.relaxation import Block, Form
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, matmul, narrow, summed
from prover_encodings.ramps import Ramp, ceiling, height, mirrored, negated

FULL_TILT = 255
_WEIGHT_BITS = 20
_ZERO, _ONE = EXACT.constant(0), EXACT.constant(1)


@dataclass(frozen=True, eq=False)
class Envelope:
    """What decides a ramp's upper lines on a range: all good ones pass through `(knee, top)`, with
    a slope from 0 up to `chord`."""

    ramp: Ramp[Ints]
    x: Bounds[Ints]
    knee: Ints
    top: Ints
    chord: Ints

    @staticmethod
    def of(ramp: Ramp[Ints], x: Bounds[Ints]) -> "Envelope":
        def upper(at: Ints) -> Ints:
            line = EXACT.add(EXACT.multiply(ramp.slope, at), ramp.error.hi)
            return height(EXACT, line, ramp.limit)

        knee = EXACT.divide(EXACT.subtract(ramp.limit.hi, ramp.error.hi), EXACT.maximum(ramp.slope, _ONE))
        knee, top = narrow(EXACT.minimum(EXACT.maximum(knee, x.lo), x.hi)), upper(x.hi)
        chord = EXACT.divide(EXACT.subtract(top, upper(x.lo)), EXACT.maximum(EXACT.subtract(knee, x.lo), _ONE))
        return Envelope(ramp, x, knee, top, narrow(EXACT.minimum(chord, ramp.slope)))

    @property
    def usual_tilt(self) -> Ints:
        """The line that leaves the smaller area."""
        return FULL_TILT * (EXACT.subtract(self.knee, self.x.lo) > EXACT.subtract(self.x.hi, self.knee))

    def line(self, tilt: Ints | None) -> tuple[Ints, Ints]:
        """Its slope and its offset."""
        slope = EXACT.divide(
            EXACT.multiply(self.chord, self.usual_tilt if tilt is None else tilt), EXACT.constant(FULL_TILT)
        )
        return slope, ceiling(EXACT, self.ramp, self.x, slope, self.knee)


def envelopes(ramp: Ramp[Ints], x: Bounds[Ints]) -> tuple[Envelope, Envelope]:
    """From above; and from below, as the mirrored ramp's from above."""
    return Envelope.of(ramp, x), Envelope.of(mirrored(EXACT, ramp), negated(EXACT, x))


def _shifted_up(a: Ints, bits: int) -> Ints:
    return narrow(EXACT.shift_right(EXACT.add(a, EXACT.constant((1 << bits) - 1)), EXACT.constant(bits)))


def _weighed(weights: Ints, values: Ints) -> Ints:
    """Sums products along the last axis; `values` may be the same for all rows."""
    if values.shape[-2] == 1:
        return matmul(weights, values.swapaxes(-1, -2))[..., 0]
    return summed(EXACT.multiply(weights, values), -1)


def _is_thin(matrix: Ints) -> bool:
    """With few leaves, it is cheaper to put the slopes into their matrix than into the weights."""
    return 4 * matrix.shape[1] <= matrix.shape[0]


def upper_bounds(
    blocks: Sequence[Block], bounds: Sequence[Bounds[Ints]], form: Form, tilts: Mapping[int, Ints] | None = None
) -> Ints:
    """For each box and each row of the form. `bounds` are the blocks', as (box, 1, value), and
    `tilts` a block's slopes, as (above or below, row, value), in 255ths of the steepest."""
    unit = EXACT.constant(1 << _WEIGHT_BITS)
    weights = {block: EXACT.multiply(matrix[None], unit) for block, matrix in form.matrices.items()}
    whole, fractions = EXACT.multiply(form.offset[None], unit), _ZERO
    for index in range(max(weights, default=-1), -1, -1):
        if index not in weights:
            continue
        block, x, weight = blocks[index], bounds[index], weights.pop(index)
        positive, negative = EXACT.maximum(weight, _ZERO), EXACT.minimum(weight, _ZERO)
        if block.ramp is None or block.source is None:
            whole = EXACT.add(whole, EXACT.add(_weighed(positive, x.hi), _weighed(negative, x.lo)))
            continue
        (up_slope, up_offset), (down_slope, down_offset) = (
            envelope.line(tilts[index][side] if tilts else None)
            for side, envelope in enumerate(envelopes(block.ramp, x))
        )
        # The source's own offset joins the lines'.
        up_offset = EXACT.add(up_offset, EXACT.multiply(up_slope, block.source.offset))
        down_offset = EXACT.subtract(down_offset, EXACT.multiply(down_slope, block.source.offset))
        up_offset, down_offset = (_shifted_up(t, block.scale - FRACTION_BITS) for t in (up_offset, down_offset))
        fractions = EXACT.add(fractions, EXACT.subtract(_weighed(positive, up_offset), _weighed(negative, down_offset)))
        scale = EXACT.constant(block.scale)
        # Either way a weight is rounded down, which drops less than 1 times the value that it weighs.
        if not tilts and all(
            blocks[earlier].ramp is None and _is_thin(m) for earlier, m in block.source.matrices.items()
        ):
            products = {}
            for earlier, matrix in block.source.matrices.items():
                up, down = (EXACT.multiply(slope.swapaxes(1, 2), matrix) for slope in (up_slope, down_slope))
                products[earlier] = EXACT.shift_right(EXACT.add(matmul(positive, up), matmul(negative, down)), scale)
                whole = EXACT.add(whole, summed(EXACT.maximum(bounds[earlier].hi, _ZERO), -1))
        else:
            weight = EXACT.shift_right(EXACT.multiply(weight, EXACT.select(weight > 0, up_slope, down_slope)), scale)
            whole = EXACT.add(whole, summed(EXACT.maximum(EXACT.subtract(x.hi, block.source.offset), _ZERO), -1))
            flat = weight.reshape(-1, weight.shape[-1])
            products = {
                earlier: matmul(flat, m).reshape(*weight.shape[:2], -1) for earlier, m in block.source.matrices.items()
            }
        for earlier, product in products.items():
            weights[earlier] = EXACT.add(weights[earlier], product) if earlier in weights else product
    return narrow(
        EXACT.shift_right(EXACT.add(whole, _shifted_up(fractions, FRACTION_BITS)), EXACT.constant(_WEIGHT_BITS))
    )


def signed_rows(form: Form, rows: Ints, sides: Ints) -> Form:
    """Some rows of a form, each negated if its side is -1."""
    matrices = {block: EXACT.multiply(matrix[rows], sides[:, None]) for block, matrix in form.matrices.items()}
    return Form(matrices, EXACT.multiply(form.offset[rows], sides))


def both_ways(form: Form) -> Form:
    """The form's rows, then the same negated."""
    rows = np.arange(len(form.offset))
    return signed_rows(form, np.tile(rows, 2), np.repeat([1, -1], len(rows)))


def whole_box(blocks: Sequence[Block]) -> list[Bounds[Ints]]:
    return [Bounds(block.bounds.lo[None, None], block.bounds.hi[None, None]) for block in blocks]
