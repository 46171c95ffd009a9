"""Finds the slopes of the lines that give the tightest linear bounds."""

import numpy as np

from prover.analysis.splitting import Splitter
from prover.analysis.substitution import FULL_SLOPE, Ramps, Slopes
from prover.clock import Deadline
from prover_encodings.algebra import Bounds
from prover_encodings.floats import Floats


def _single(values: Floats) -> Floats:
    return np.asarray(values, np.float32)


class _Lines:
    """A block's lines from above and from below, each turning about its knee, for every row."""

    def __init__(self, ramps: Ramps, x: Bounds[Floats], rows: int) -> None:
        above, below = ramps.envelopes(Bounds(x.lo[0, 0], x.hi[0, 0]))
        self.knees = _single(above.knee), -_single(below.knee)
        self.tops = _single(above.top), -_single(below.top)
        self.chords = _single(above.chord), _single(below.chord)
        # With no flat part past the knee, the steepest line is the best for any row.
        self.least = np.stack([(e.knee >= e.hi).astype(np.float32) for e in (above, below)])[:, None]
        self.shares = np.repeat(np.stack([_single(e.usual_share) for e in (above, below)])[:, None], rows, 1)
        self.best, self.drift = self.shares.copy(), np.zeros_like(self.shares)
        self.matrices = {index: _single(matrix) for index, matrix in ramps.source.matrices.items()}
        self.offset = _single(ramps.source.offset)


def find_slopes(splitter: Splitter, steps: int, deadline: Deadline) -> Slopes:
    """Descends on each row's bound. The gradient for a line is how far from its knee the worst case lies."""
    form, rows, blocks = splitter.rows, len(splitter.rows.offset), splitter.substitution.blocks
    lines = {i: _Lines(ramps, splitter.substitution.whole[i], rows) for i, ramps in splitter.substitution.ramps.items()}
    top, lowest = {index: _single(matrix) for index, matrix in form.matrices.items()}, np.full(rows, np.inf)
    with np.errstate(all="ignore"):
        for step in range(steps):
            deadline.check()
            weights, bound, used, values = dict(top), np.zeros(rows), {}, {}
            for index in sorted(range(len(blocks)), reverse=True):
                weight = weights.get(index, np.zeros((rows, blocks[index].bounds.lo.size), np.float32))
                up = weight > 0
                if index not in lines:
                    values[index] = np.where(up, _single(blocks[index].bounds.hi), _single(blocks[index].bounds.lo))
                    bound += (weight * values[index]).sum(1)
                    continue
                own = lines[index]
                knee, level, chord, share = (
                    np.where(up, a, b) for a, b in (own.knees, own.tops, own.chords, own.shares)
                )
                slope = chord * share
                bound += (weight * (level + slope * (own.offset - knee))).sum(1)
                for earlier, matrix in own.matrices.items():
                    weights[earlier] = weights.get(earlier, 0) + (weight * slope) @ matrix
                used[index] = up, knee, level, slope, weight * chord
            better = bound < lowest
            lowest[better] = bound[better]
            for index, own in lines.items():
                own.best[:, better] = own.shares[:, better]
                up, knee, level, slope, pull = used[index]
                past = sum(values[earlier] @ matrix.T for earlier, matrix in own.matrices.items()) + own.offset - knee
                values[index] = level + slope * past
                own.drift = 0.7 * own.drift + np.stack([pull * past * up, pull * past * ~up])
                stride = np.float32(0.3 * (1 - step / steps) ** 2)
                own.shares = np.clip(own.shares - stride * np.sign(np.nan_to_num(own.drift)), own.least, 1)
    return {index: np.rint(own.best * FULL_SLOPE).astype(np.uint8) for index, own in lines.items()}
