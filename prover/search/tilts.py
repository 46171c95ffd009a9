"""Finds, in floats, the slopes of the lines that give the tightest linear bounds."""

import numpy as np

from prover.analysis.relaxation import Block, Form, Relaxation
from prover.analysis.substitution import FULL_TILT, envelopes
from prover.clock import Deadline
from prover_encodings.algebra import Ints
from prover_encodings.floats import Floats


def _single(values: Ints) -> Floats:
    return np.asarray(values, np.float32)


class _Lines:
    """A block's lines from above and from below, each turning about its knee, for every row."""

    def __init__(self, block: Block, rows: int) -> None:
        assert block.ramp and block.source
        above, below = envelopes(block.ramp, block.bounds)
        unit = np.float32(2.0**-block.scale)
        self.knees = _single(above.knee), -_single(below.knee)
        self.tops = _single(above.top) * unit, -_single(below.top) * unit
        self.chords = _single(above.chord) * unit, _single(below.chord) * unit
        # With no flat part past the knee, the steepest line is the best for any row.
        self.least = np.stack([_single(e.knee >= e.x.hi) for e in (above, below)])[:, None]
        self.tilts = np.repeat(np.stack([_single(e.usual_tilt / FULL_TILT) for e in (above, below)])[:, None], rows, 1)
        self.best, self.drift = self.tilts.copy(), np.zeros_like(self.tilts)
        self.matrices = {index: _single(matrix) for index, matrix in block.source.matrices.items()}
        self.offset = _single(block.source.offset)


def find_tilts(relaxation: Relaxation, form: Form, steps: int, deadline: Deadline) -> bytes:
    """Descends on each row's bound. The gradient for a line is how far from its knee the worst case lies."""
    blocks, rows = relaxation.blocks, len(form.offset)
    lines = {index: _Lines(block, rows) for index, block in enumerate(blocks) if block.ramp}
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
                knee, level, chord, tilt = (np.where(up, a, b) for a, b in (own.knees, own.tops, own.chords, own.tilts))
                slope = chord * tilt
                bound += (weight * (level + slope * (own.offset - knee))).sum(1)
                for earlier, matrix in own.matrices.items():
                    weights[earlier] = weights.get(earlier, 0) + (weight * slope) @ matrix
                used[index] = up, knee, level, slope, weight * chord
            better = bound < lowest
            lowest[better] = bound[better]
            for index, own in lines.items():
                own.best[:, better] = own.tilts[:, better]
                up, knee, level, slope, pull = used[index]
                past = sum(values[earlier] @ matrix.T for earlier, matrix in own.matrices.items()) + own.offset - knee
                values[index] = level + slope * past
                own.drift = 0.7 * own.drift + np.stack([pull * past * up, pull * past * ~up])
                stride = np.float32(0.3 * (1 - step / steps) ** 2)
                own.tilts = np.clip(own.tilts - stride * np.sign(np.nan_to_num(own.drift)), own.least, 1)
    return b"".join(np.rint(own.best * FULL_TILT).astype(np.uint8).tobytes() for own in lines.values())
