"""Finds ranges for carried values that hold at first and that a step keeps.

It iterates from the initial values, widens what keeps growing, and narrows again. A step is first taken as if no
register overflowed, so what it finds is only a candidate, until `kept` confirms it.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from prover.analysis import rules
from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, ends, hull, uniform, union
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage

Invariant = dict[Stage, Bounds[Ints]]
Step = Callable[[Invariant], Invariant]
"""The initial values, together with all that one step makes of an invariant; or of those values, if it is empty."""

_PLAIN_TURNS, _TURNS_BY_ELEMENT, _MOST_WIDENINGS = 2, 12, 48
_STAGES_TO_SPEND = 30_000
_PROBES = 128


def is_within(inner: Bounds[Ints], outer: Bounds[Ints]) -> bool:
    return bool(np.all(outer.lo <= inner.lo) and np.all(inner.hi <= outer.hi))


def _clipped(bounds: Bounds[Ints], limit: Bounds[Ints]) -> Bounds[Ints]:
    return Bounds(*(EXACT.minimum(EXACT.maximum(end, limit.lo), limit.hi) for end in (bounds.lo, bounds.hi)))


def by_rules(ranges: RangeAnalysis, carries: Sequence[Stage], deadline: Deadline) -> Invariant:
    stages = ranges.program.history(carries)
    return _least(partial(_step_by_rules, ranges, carries, stages), ranges, _STAGES_TO_SPEND // len(stages), deadline)


def _step_by_rules(ranges: RangeAnalysis, carries: Sequence[Stage], stages: list[Stage], now: Invariant) -> Invariant:
    found: Invariant = {}
    for stage in stages:
        if stage in carries:
            found[stage] = now.get(stage) or found.get(stage.args[0], ranges[stage.args[0]])
        elif stage not in ranges.program.nexts and any(arg in found for arg in stage.args):
            args = [found.get(arg, ranges[arg]) for arg in stage.args]
            found[stage] = _clipped(
                args[0] if stage.guards else rules.bounds(stage, ranges.grain, *args), ranges[stage]
            )
    sources = {carry: (carry.args[0], ranges.program.nexts[carry]) for carry in carries}
    return {carry: union(*(found.get(stage, ranges[stage]) for stage in pair)) for carry, pair in sources.items()}


def by_probes(ranges: RangeAnalysis, carries: Sequence[Stage], deadline: Deadline) -> Invariant:
    """From exact steps at the corners of the ranges. It sees that `x - (x >> 4)` shrinks, which the rules do not."""
    tops = [ranges.program.nexts[carry] for carry in carries]
    stages = ranges.program.ancestors(tops, lambda stage: not stage.primitive.posable)
    return _least(partial(_step_by_probes, ranges, carries, stages), ranges, _STAGES_TO_SPEND // len(stages), deadline)


def _step_by_probes(ranges: RangeAnalysis, carries: Sequence[Stage], stages: list[Stage], now: Invariant) -> Invariant:
    rng, values = np.random.default_rng(0), dict[Stage, Ints]()
    for stage in stages:
        if stage.data is not None:
            values[stage] = stage.data[None]
        elif not stage.primitive.posable:
            bounds = now.get(stage) or ranges[stage.args[0] if stage in carries else stage]
            # In half of the probes a whole tensor is at one end.
            is_high = rng.random((_PROBES, *fixed(stage.shape))) < 0.5
            is_high[::2] = rng.random((_PROBES // 2, *(1,) * len(stage.shape))) < 0.5
            values[stage] = EXACT.select(is_high, bounds.hi[None], bounds.lo[None])
        else:
            args = [values[arg] for arg in stage.args]
            values[stage] = args[0] if stage.guards else stage.primitive.value(stage.shapes, *args)
    found = {}
    for carry in carries:
        after = values[ranges.program.nexts[carry]]
        reached = uniform(ends(Bounds(after, after)), len(carry.shape))
        found[carry] = hull(union(ranges[carry.args[0]], _clipped(reached, ranges[carry])))
    return found


def _least(step: Step, ranges: RangeAnalysis, narrowings: int, deadline: Deadline) -> Invariant:
    low = high = step({})
    for turn in range(_MOST_WIDENINGS):
        deadline.check()
        after = step(high)
        if all(is_within(after[carry], high[carry]) for carry in high):
            break
        high = {c: _clipped(_widened(low[c], high[c], after[c], turn), ranges[c]) for c in high}
    else:
        high = {carry: ranges[carry] for carry in high}
    # A total that leaks slowly would take thousands of plain steps to come down, so every other one bisects.
    for turn in range(int(np.clip(narrowings, 6, 200))):
        deadline.check()
        trial = {carry: _midway(low[carry], high[carry]) for carry in high} if turn % 2 else high
        after = step(trial)
        if not all(is_within(after[carry], trial[carry]) for carry in high):
            low = {carry: _raised(low[carry], trial[carry], after[carry], high[carry]) for carry in high}
        elif turn % 2 and all(is_within(high[carry], after[carry]) for carry in high):
            break
        else:
            high = after
    return high


def _widened(low: Bounds[Ints], high: Bounds[Ints], after: Bounds[Ints], turn: int) -> Bounds[Ints]:
    """An end that has moved goes on to several times its distance from where it began."""
    if turn < _PLAIN_TURNS or is_within(after, high):
        return union(high, after)
    if turn >= _TURNS_BY_ELEMENT:  # a long delay line would take a turn for each element
        after = hull(after)
    pace = EXACT.constant(1 if turn < _TURNS_BY_ELEMENT else 7)
    lo, hi = (
        EXACT.add(new, EXACT.multiply(EXACT.subtract(new, first), pace))
        for new, first in ((after.lo, low.lo), (after.hi, low.hi))
    )
    return Bounds(EXACT.select(after.lo < high.lo, lo, high.lo), EXACT.select(after.hi > high.hi, hi, high.hi))


def _midway(low: Bounds[Ints], high: Bounds[Ints]) -> Bounds[Ints]:
    """Rounded outwards."""
    low, one = _clipped(low, high), EXACT.constant(1)
    lo, hi = EXACT.add(low.lo, high.lo), EXACT.add(EXACT.add(low.hi, high.hi), one)
    return Bounds(EXACT.shift_right(lo, one), EXACT.shift_right(hi, one))


def _raised(low: Bounds[Ints], trial: Bounds[Ints], after: Bounds[Ints], high: Bounds[Ints]) -> Bounds[Ints]:
    """The ends that a step took past the trial's are not tried below that again."""
    lo, hi = EXACT.select(after.lo < trial.lo, after.lo, low.lo), EXACT.select(after.hi > trial.hi, after.hi, low.hi)
    return _clipped(Bounds(lo, hi), high)


def broken(ranges: RangeAnalysis) -> list[Stage]:
    """The carried values whose ranges are no invariant."""
    nexts = ranges.program.nexts
    return [c for c in nexts if not is_within(union(ranges[c.args[0]], ranges[nexts[c]]), ranges[c])]


def kept(ranges: RangeAnalysis, candidate: Invariant) -> Invariant:
    """The greatest part of a candidate that the rules confirm, overflows and all."""
    candidate = {carry: bounds for carry, bounds in candidate.items() if ranges.is_tighter(carry, bounds)}
    while candidate and (failing := set(broken(ranges.supposing(candidate)))):
        candidate = (
            {c: bounds for c, bounds in candidate.items() if c not in failing} if failing & set(candidate) else {}
        )
    return candidate
