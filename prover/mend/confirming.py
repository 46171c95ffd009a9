"""Has the checker bound a mend's effect, as `prove compare` bounds two sides.

The old and the new layer become one small program. Each is a matrix on the same taps, with no register to wrap in.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from prover.clock import Deadline
from prover.comparison.certifying import admit, checked_range, gap_of
from prover.decide.ledger import ranges_alone
from prover.graph.draft import Draft
from prover.graph.model import Tensor
from prover.graph.program import Program
from prover.mend.effect import Effect, Sums
from prover_checker.alignment import Relations
from prover_checker.evidence import Link, Pieces, Windows
from prover_encodings.algebra import Interval, Ints
from prover_encodings.exact import integers
from prover_encodings.operators.base import Operator
from prover_encodings.primitives.elementwise import Subtract
from prover_encodings.sites import Recorder, Role, Site
from prover_encodings.stage import Stage, clamp, constant, dot, elementwise, select
from prover_encodings.window import Taps

_BOXES_FOR_A_CHANNEL, _MOST_BOXES = 1 << 19, 1 << 25
_TIMES = 1 << 32
_FRACTION_BITS = 62


class Unbounded(Recorder):
    """Its registers hold any integer."""

    def record(self, site: Site) -> None:
        self.sites = [site]

    def register(self, name: str, stage: Stage, *_: Any, **__: Any) -> Stage:
        return self.mark(name, stage)

    def keep(self, stage: Stage, register: Interval) -> Stage:
        return self.sites[-1].stage


class _Stages(Operator, frozen=True):
    name = "effect"

    write: Callable[[Recorder, Stage], None]

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        self.write(at, *inputs)
        return []


def confirmed_steps(effect: Effect, channels: Sequence[int], aim: int, deadline: Deadline) -> int:
    """The most that any of some channels moves. The checker looks no closer once it has shown `aim` steps."""
    channels = [channel for channel in channels if not effect.is_none(channel)]
    if not channels:
        return 0
    both, draft = _Both(effect, channels), Draft()
    limit = int(effect.x.lo.min()), int(effect.x.hi.max())
    draft.node(_Stages(both.write), [draft.input(Tensor("taps", "int64", (effect.x.lo.size,), limit=limit))])
    ledger = ranges_alone(Program(draft.finish([])), deadline)
    stages = {site.name: site.stage for site in ledger.program.nodes[0].sites}

    assert ledger.judge.sealed
    relations = Relations(ledger.judge.export.stages, ledger.judge.sealed.checked.ranges, deadline.check)
    if stages["difference"].args:
        links = both.links({name: relations.first(stage.index) for name, stage in stages.items()}, aim)
        for link in links:
            relations.add(link)
        if gap := gap_of(relations, stages["difference"]):
            admit(ledger, links, stages["difference"], gap, by_element=True)
    lo, hi = (np.broadcast_to(end, len(effect.new.bias)) for end in checked_range(ledger, stages["difference"]))
    return max(both.steps(channel, max(-int(lo[channel]), int(hi[channel]))) for channel in channels)


@dataclass(frozen=True)
class _Both:
    """Sums that have no requantiser are compared in whole `unit`s, in which both their scales are integers."""

    effect: Effect
    channels: Sequence[int]

    @property
    def _is_bare(self) -> bool:
        return self.effect.new.requantiser is None

    def _unit(self, channel: int) -> int:
        ratios = self.effect.old.ratio(channel), self.effect.new.ratio(channel)
        return math.lcm(*(ratio.denominator for ratio in ratios)) if self._is_bare else 1

    def steps(self, channel: int, gap: int) -> int:
        """Floats scale a bare sum further on, and round in their own way."""
        is_rescaled = self._is_bare and self.effect.old.ratio(channel) != self.effect.new.ratio(channel)
        return gap // self._unit(channel) + is_rescaled

    def _by_channel(self, value: Callable[[int], int]) -> Ints:
        """0 for the other channels, which then take no work."""
        values = [0] * len(self.effect.new.bias)
        for channel in self.channels:
            values[channel] = value(channel)
        return np.array(values, object)

    def write(self, at: Recorder, taps: Stage) -> None:
        x = clamp(taps, integers(self.effect.x.lo.ravel()), integers(self.effect.x.hi.ravel()))
        old, new = self._side(at, "old", self.effect.old, x), self._side(at, "new", self.effect.new, x)
        at.mark("difference", elementwise(Subtract(), new, old), Role.CONDITION)

    def _side(self, at: Recorder, name: str, sums: Sums, x: Stage) -> Stage:
        times = self._by_channel(lambda c: int(sums.ratio(c) * self._unit(c)) if self._is_bare else 1)
        weights, bias = integers(sums.weights * times[:, None]), integers(sums.bias * times)
        total = at.mark(f"{name}.sum", dot(x, constant(weights), Taps(groups=len(self.effect.x.lo)))) + bias
        return at.mark(f"{name}.result", self._scaled(sums, total) if sums.requantiser else total)

    def _scaled(self, sums: Sums, total: Stage) -> Stage:
        """A channel whose factor no kernel can apply is rounded to the nearest."""
        requantiser = sums.requantiser
        assert requantiser
        result = requantiser.lower(Unbounded(), total, -1)
        if not (is_ideal := self._by_channel(lambda c: int(sums.ratio(c) != 1))).any():
            return result
        factors = self._by_channel(lambda c: round(sums.channel(c).line.slope * (1 << _FRACTION_BITS)))
        ideal = (total * integers(factors) + (1 << _FRACTION_BITS - 1) >> _FRACTION_BITS) + requantiser.zero_point
        return select(integers(is_ideal), clamp(ideal, *requantiser.clamp) if requantiser.clamp else ideal, result)

    def links(self, stages: dict[str, int], aim: int) -> list[Link]:
        (groups, taps), count = self.effect.x.lo.shape, len(self.effect.new.bias)
        times = np.ones((2, count), np.int64)
        for channel in () if self._is_bare else self.channels:
            times[:, channel] = self._times(channel)
        sums, results = ((stages[f"old.{name}"], stages[f"new.{name}"]) for name in ("sum", "result"))
        windows = Windows(*sums, np.zeros(1, np.int64), np.arange(count), np.tile(np.arange(taps), (groups, 1)), times)
        effort = min(len(self.channels) * _BOXES_FOR_A_CHANNEL, _MOST_BOXES)
        return [windows] if self._is_bare else [windows, Pieces(*results, None, (sums,), (0,), (-aim, aim), effort)]

    def _times(self, channel: int) -> tuple[int, int]:
        """Where the weights differ, the sums are compared in proportion to their factors."""
        old, new = self.effect.old.channel(channel), self.effect.new.channel(channel)
        if np.array_equal(old.weights, new.weights) or old.line.slope * new.line.slope <= 0:
            return 1, 1
        ratio: Fraction = old.line.slope / new.line.slope
        return (_TIMES, max(round(_TIMES / ratio), 1)) if ratio > 1 else (max(round(_TIMES * ratio), 1), _TIMES)
