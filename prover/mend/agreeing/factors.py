"""Factors on which all ways of rounding agree, and the weights and bias that go with each.

A requantisation is fixed by its thresholds, the least sums that give each result. With the factor `1 / N` they lie at
`(k - 1/2) * N`, and rounding twice moves each towards 0 by between a half and one. If `N` is even and the factor a
shade larger, each lies just short of a whole number, and no sum falls between the two.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from prover.editing.layer import Constants, expect_editable
from prover.mend.agreeing.activity import Activity
from prover.mend.confirming import Unbounded
from prover_encodings.algebra import Bounds, Interval, Ints
from prover_encodings.floats import Floats
from prover_encodings.operators.requantisers import Requantiser
from prover_encodings.sites import type_limit
from prover_encodings.stage import constant

_NEIGHBOURS = range(-8, 9)
_SHARES = 0.9, 0.8, 0.7, 0.5, 0.35, 0.25, 0.125
"""Of `N`. A large one leaves less room than a float32 can aim at, so the weights must get coarser."""
_NUDGES = 2.0**-16, 2.0**-14, 2.0**-12
_FEW_THRESHOLDS, _MOST_THRESHOLDS = 4, 2048
_LIKENESS = 0.7  # of one channel's values under a window
_PRICE_OF_A_STEP = 0.002  # in the worst case, against a step in the usual one


@dataclass(frozen=True)
class Candidate:
    """For each channel: the `ratio` of the old factor to the new, and whether the weights are `rounded` anew.

    `cost` is how far an output usually moves, and is infinite where the candidate is of no use. `steps` is the most.
    """

    ratio: Floats
    rounded: NDArray[np.bool_]
    cost: Floats
    steps: Floats


class Factors:
    """Of one layer. `outputs` is its clamp less its zero point, and `x` the range of its centred input."""

    def __init__(
        self, layer: Constants, factors: Floats, outputs: Interval, x: Interval, activity: Activity, depth: int
    ) -> None:
        expect_editable((factors > 0).all(), "one of its scales is not positive")
        self._layer, self._factors, self._outputs, self._x, self._depth = layer, factors, outputs, x, depth
        self._weights, members = layer.centred.astype(float), len(factors) // len(activity.mean)
        self._bias = np.zeros(len(factors)) if layer.bias is None else layer.bias.astype(float)
        self._mean, self._variance = (np.repeat(each, members, 0) for each in (activity.mean, activity.variance))
        self._reach = np.clip(factors * self._span(self._weights, self._bias), outputs[0] - 1, outputs[1] + 1)

    def candidates(self, max_steps: float) -> Candidate:
        """As (rank, channel): first no change, then the cheapest within `max_steps`, then the others by their steps."""
        count = len(self._factors)
        unchanged = Candidate(np.ones(count), np.zeros(count, bool), *np.zeros((2, count)))
        found = [
            self._candidate(ratio, is_apt, rounded) for ratio, is_apt in self._ratios() for rounded in (False, True)
        ]
        ratio, rounded, cost, steps = (
            np.stack([vars(each)[name] for each in (unchanged, *found)]) for name in vars(unchanged)
        )
        if self._layer.has_one_scale:
            cost, steps = (
                np.broadcast_to(each, ratio.shape)
                for each in (cost.mean(1, keepdims=True), steps.max(1, keepdims=True))
            )
        order = np.lexsort([cost, np.maximum(steps, max_steps), np.isinf(cost)], 0)
        return Candidate(*(np.take_along_axis(each, order, 0) for each in (ratio, rounded, cost, steps)))

    def _ratios(self) -> list[tuple[Floats, NDArray[np.bool_]]]:
        """Each with the channels for which it may work."""
        n, thresholds = 1 / self._factors, np.abs(self._reach).max(0) + 1
        if self._layer.has_one_scale:
            thresholds = np.full_like(thresholds, thresholds.max())
        found = [(np.full_like(n, 1 + nudge), (thresholds <= _FEW_THRESHOLDS) | (n < 2)) for nudge in _NUDGES]
        for even in [*(2 * (np.rint(n / 2) + j) for j in _NEIGHBOURS), *(2 * np.rint(n * s / 2) for s in _SHARES)]:
            is_apt, even = even >= 2, np.maximum(even, 2)
            moved = 1 / (2 * np.frexp(1 / even)[0])
            room = (1 - moved) / (thresholds * even)
            found.append((even / n / (1 + room / 2), is_apt & (room > 2.0**-23)))
        return found

    def _span(self, weights: Floats, bias: Floats) -> Floats:
        ends = weights * self._x[0], weights * self._x[1]
        return np.stack([np.minimum(*ends).sum(1), np.maximum(*ends).sum(1)]) + bias

    def _spread(self, weights: Floats) -> Floats:
        """The standard deviation of a sum."""
        scaled = (weights * np.sqrt(self._variance)).reshape(len(weights), -1, self._depth)
        return np.sqrt(_LIKENESS * (scaled.sum(1) ** 2).sum(1) + (1 - _LIKENESS) * (scaled**2).sum((1, 2)))

    def _constants(self, ratio: Floats, rounded: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """The bias cancels the error at the usual sum of those that are not clamped."""
        layer, old = self._layer, self._weights
        lo, hi = type_limit(layer.weights.dtype.name)
        ends = max(lo, -hi) - layer.zero[:, None], hi - layer.zero[:, None]
        new = np.where(rounded[:, None], np.clip(np.rint(old * ratio[:, None]), *ends), old)
        if layer.bias is None:
            return new, self._bias
        error, usual = new / ratio[:, None] - old, (old * self._mean).sum(1) + self._bias
        lowest, highest = (end / self._factors for end in self._outputs)
        margin = np.minimum(0.8 * self._spread(old), (highest - lowest) / 2)
        gain = (error * old).sum(1) / np.maximum((old**2).sum(1), 1)
        at_usual = (error * self._mean).sum(1) + gain * (np.clip(usual, lowest + margin, highest - margin) - usual)
        return new, np.clip(np.rint(ratio * (self._bias - at_usual)), *type_limit(layer.bias_type))

    def _candidate(self, ratio: Floats, is_apt: NDArray[np.bool_], rounded: bool) -> Candidate:
        flags, factors = np.full(len(ratio), rounded), self._factors
        weights, bias = self._constants(ratio, flags)
        error, shift = weights / ratio[:, None] - self._weights, bias / ratio - self._bias
        drift = factors * np.abs(self._span(error, shift)).max(0)
        is_same = (weights == self._weights).all(1)
        within_clamp = np.abs((1 / ratio - 1) * self._reach + factors / ratio * (bias - self._bias)).max(0)
        drift = np.where(is_same, np.minimum(drift, within_clamp), drift)
        steps = np.minimum(np.floor(drift + 1 + np.minimum(2 * factors, 0.5)), self._outputs[1] - self._outputs[0])
        cost = factors * self._spread(error) + _PRICE_OF_A_STEP * steps
        is_repeat = is_same.all() if self._layer.has_one_scale else is_same
        return Candidate(ratio, flags, np.where(is_apt & ~(is_repeat & rounded), cost, np.inf), steps)

    def layer(self, ratio: Floats, rounded: NDArray[np.bool_]) -> Constants:
        old, is_kept = self._layer, ratio == 1
        assert old.scales is not None
        weights, bias = self._constants(ratio, rounded)
        stored = np.where(is_kept[:, None], old.weights, weights + old.zero[:, None]).astype(old.weights.dtype)
        new_bias = None if old.bias is None else np.where(is_kept, old.bias, bias.astype(np.int64))
        return replace(old, weights=stored, bias=new_bias, scales=(old.scales / ratio).astype(np.float32).astype(float))

    def disagreeing(self, layer: Constants, ratio: Floats, requantisers: Sequence[Requantiser]) -> NDArray[np.bool_]:
        """The channels of a changed layer in which they differ beside some threshold."""
        sums = Bounds(*self._span(layer.centred.astype(float), np.zeros(1) if layer.bias is None else layer.bias))
        lo, hi = self._outputs
        halves = np.arange(lo, hi + 2, -(-(hi - lo) // _MOST_THRESHOLDS) or 1) - 0.5
        near = np.rint(halves[:, None, None] * ratio / self._factors) + np.arange(-2, 3)[:, None]
        points = constant(np.clip(near, sums.lo, sums.hi).astype(np.int64).reshape(-1, len(ratio)))
        results: list[Ints] = []
        for requantiser in dict.fromkeys(requantisers):
            result = requantiser.lower(Unbounded(), points, -1)
            expect_editable(result.data is not None, "the CPUs of one runtime round it in different ways")
            results.append(result.known)
        differs = np.any([(each != results[0]).any(0) for each in results], 0)
        return np.full_like(differs, differs.any()) if layer.has_one_scale else differs
