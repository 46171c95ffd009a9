"""What a sum loses when the registers inside it are too narrow."""

from dataclasses import dataclass

import numpy as np

from ..algebra import Interval, Ints
from ..shapes import Shapes, fixed
from ..window import Taps
from .base import Elements, Primitive

_PIECE = 1 << 20


@dataclass(eq=False)
class PairLoss(Primitive):
    """For each output of a weighted sum of bytes: what its `pairs` of products are held as, less what they are.

    A tap of -1 is none, and one outside the input reads `fill`. It is only ever run, as the `loss` of a register.
    """

    taps: Taps
    pairs: Elements
    fill: int
    register: Interval
    saturates: bool

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        (x, weights), groups, runs = args, self.taps.groups, max(map(len, args))
        patches = self.taps.patches(x.astype(np.int16), self.fill)
        patches = patches.reshape(len(x), -1, *patches.shape[-2:])
        weights = weights.reshape(len(weights), groups, -1, patches.shape[-1])
        if len(weights) == 1:  # the runs are just more positions
            patches = patches.reshape(1, -1, *patches.shape[-2:])
        patches = np.broadcast_to(patches, (len(weights), *patches.shape[1:]))
        lost = np.stack([self._of_run(*operands) for operands in zip(patches, weights, strict=True)])
        return np.moveaxis(lost.reshape(runs, *fixed(self.taps.channels_last(shapes.result))), -1, self.taps.axis)

    def _of_run(self, patches: Ints, weights: Ints) -> Ints:
        """From (position, group, tap) and (group, output, tap), as (position, output)."""
        columns = np.ascontiguousarray(np.moveaxis(patches, 0, -1))
        lo, hi = columns.min(-1)[:, None], columns.max(-1)[:, None]
        # Few pairs can overflow, so only those are worked out.
        group, output, pair = np.nonzero(overflowing(self.pairs, lo, hi, weights, self.register))
        taps = self.pairs[pair]
        factors = np.where(taps < 0, 0, weights[group[:, None], output[:, None], taps]).astype(np.int32)
        lost = np.zeros((weights.shape[0] * weights.shape[1], len(patches)), np.int64)
        step = max(_PIECE // len(patches), 1)
        for some in (slice(first, first + step) for first in range(0, len(pair), step)):
            sums = sum(columns[group[some], taps[some, side]] * factors[some, side, None] for side in (0, 1))
            rows, starts = np.unique(group[some] * weights.shape[1] + output[some], return_index=True)
            lost[rows] += np.add.reduceat(self._held(np.asarray(sums)) - sums, starts, dtype=np.int64)
        return lost.T

    def _held(self, sums: Ints) -> Ints:
        lo, hi = self.register
        return np.clip(sums, lo, hi) if self.saturates else (sums - lo) % (hi - lo + 1) + lo


def overflowing(pairs: Elements, lo: Ints, hi: Ints, weights: Ints, register: Interval) -> Ints:
    """Which pairs can leave the register, with each tap's input between `lo` and `hi`. Taps are on the last axis."""
    weights = weights.astype(np.int32)
    ends = weights * lo, weights * hi
    least, most = (
        sum(np.take(terms, taps, -1) * (taps >= 0) for taps in pairs.T)
        for terms in (np.minimum(*ends), np.maximum(*ends))
    )
    return np.asarray((least < register[0]) | (most > register[1]))
