"""Registers inside a sum of bytes that hold less than its accumulator, as some CPUs' instructions have."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ..algebra import Interval, Ints, signed
from ..errors import expect
from ..primitives.base import Elements
from ..primitives.losses import PairLoss, overflowing
from ..primitives.subsums import Groups
from ..shapes import fixed, size
from ..sites import Mac, Recorder, Role, Site, hold
from ..stage import Stage, constant, dot, maximum, minimum, reshape, wrap
from ..window import Taps
from .accumulation import subsums
from .base import Parameters

_INT16, _INT32 = signed(16), signed(32)


def grouped_taps(
    shape: tuple[int, ...], distance: int, taps: Sequence[Sequence[int]], channel_first: bool, restart: bool
) -> Elements:
    """The taps of each group, where -1 is none, for weights of shape (outputs, *kernel, channels).

    The groups are `taps`, or else pairs at a `distance`. If they `restart`, they do so at each position of the kernel,
    or at each channel if that comes first.
    """
    order = np.arange(size(shape[1:])).reshape(-1, shape[-1])
    order = order.T if channel_first else order
    runs = order if restart else order.reshape(1, -1)
    length = runs.shape[1]
    if taps:
        widest = max(map(len, taps))
        groups = np.array([[*group, *[length] * (widest - len(group))] for group in taps], object)
    else:
        firsts = np.flatnonzero(np.arange(length) // min(distance, length) % 2 == 0)
        groups = np.stack([firsts, firsts + min(distance, length)], 1)
    padded = np.pad(runs, [(0, 0), (0, 1)], constant_values=-1)
    return np.concatenate(padded[:, np.minimum(groups, length).astype(np.intp)])


class Pairs(Parameters, frozen=True):
    """Products of the stored bytes, each plus its offset, are added two at a time in an int16, which wraps unless it
    `saturates`. Padding holds the zero point. See `grouped_taps` for which two.

    If that is so only `elsewhere`, on a CPU of the runtime's that a run does not follow, it is just a claim.
    """

    site: str
    rule: str
    remedy: str = ""
    saturates: bool = False
    x_offset: int = 0
    weight_offset: int = 0
    distance: int = 1
    taps: tuple[tuple[int, int], ...] = ()
    channel_first: bool = False
    restart: bool = False
    elsewhere: bool = False

    def __post_init__(self) -> None:
        expect(self.distance >= 1 and all(tap >= 0 for pair in self.taps for tap in pair), "a tap is negative")
        expect({self.x_offset, self.weight_offset} <= {-128, 0, 128}, "an offset must be 0 or 128 either way")

    def _pairs(self, shape: tuple[int, ...]) -> Elements:
        return grouped_taps(shape, self.distance, self.taps, self.channel_first, self.restart)

    def can_overflow(self, x: Interval, weights: Ints) -> bool:
        """For stored values, with the weights as (outputs, *kernel, channels)."""
        lo, hi = (np.array(end + self.x_offset, np.int32) for end in x)
        largest = max(abs(int(end) + self.weight_offset) for end in (weights.min(), weights.max()))
        if 2 * largest * max(abs(lo), abs(hi)) <= _INT16[1]:
            return False
        rows = (row.reshape(-1).astype(np.int32) + self.weight_offset for row in weights)
        pairs = self._pairs(weights.shape)
        return any(overflowing(pairs, lo, hi, row, _INT16).any() for row in rows)

    def lower(self, at: Recorder, mac: Mac) -> Stage:
        """Comes after the plain sum, and gives what the accumulator holds. To a proof that is the plain sum, as long
        as every pair is proved to fit."""
        expect({operand.dtype for operand in at.inputs[:2]} <= {"int8", "uint8"}, "only bytes are added in pairs")
        expect(mac.x_zero.data is not None or not mac.taps.pads(), "padding needs a constant zero point")
        x, weights = mac.stored_x + self.x_offset, mac.stored_weights + self.weight_offset
        fill = 0 if mac.x_zero.data is None else int(mac.x_zero.data) + self.x_offset
        pairs, total = self._pairs(fixed(weights.shape)), at.sites[-1]
        sums = subsums(x, weights, mac.taps, Groups(pairs), fill=fill)
        site = Site(f"{mac.prefix}.{self.site}", Role.PROBE, sums, _INT16, rule=self.rule, axis=mac.taps.axis - 1)
        at.sites.insert(-2, replace(site, remedy=self.remedy, saturates=self.saturates, is_run=not self.elsewhere))
        held = hold(total.stage, _INT32, [site])
        if not self.elsewhere:
            held.loss = Stage(PairLoss(mac.taps, pairs, fill, _INT16, self.saturates), (x, weights), held.shape)
        return held


class RawSum(Parameters, frozen=True):
    """Products of the stored bytes, with `x_offset` added to the input, are added in an int32 that saturates.

    With `first`, that is so for just as many taps, and the register starts from what the zero points take off: the
    input's for all the taps, and the weights' for those. All other additions wrap.

    It is exact where the products of an output have one sign, so that their sum never turns back.
    """

    x_offset: int = 0
    first: int | None = None

    def __post_init__(self) -> None:
        expect(self.first is None or self.first >= 1, "it needs at least one tap")

    def lower(self, at: Recorder, mac: Mac, acc: Stage) -> Stage:
        """`acc` is what the accumulator would hold without it."""
        shape = fixed(mac.weights.shape)
        taken = (np.arange(size(shape[1:])) < (self.first or size(shape))).astype(np.int8).reshape(shape[1:])
        zero, weights = mac.x_zero + self.x_offset, mac.stored_weights
        total = dot(mac.x, weights * taken, mac.taps) + zero * _row_sums(weights * taken, mac.taps)
        if self.first:
            start = -(zero * _row_sums(weights, mac.taps)) - dot(mac.x, (weights - mac.weights) * taken, mac.taps)
            total = wrap(start, _INT32) + total
        rule = (
            "with VNNI, the stored bytes' products are added in a saturating int32, whatever the zero points take off"
        )
        site = Site(f"{mac.prefix}.raw", Role.PROBE, total, _INT32, rule=rule, axis=mac.taps.axis)
        at.record(replace(site, remedy="split the layer into sums of at most 65,000 taps", saturates=True, is_run=True))
        return wrap(acc + minimum(_INT32[1] - total, 0) + maximum(_INT32[0] - total, 0), _INT32)


def _row_sums(weights: Stage, taps: Taps) -> Stage:
    """Each output channel's, shaped to broadcast against the sum."""
    rows = reshape(weights, (weights.shape[0], -1))
    sums = dot(rows, constant(np.ones((1, size(rows.shape[1:])), np.int8)), Taps())
    return reshape(sums, (-1, *(1,) * (-1 - taps.axis)))
