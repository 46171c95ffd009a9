"""The remedy of a narrower input range, grown outwards from the neutral value."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.claims.claim import Claim, Verdict
from prover.clock import Deadline, OutOfTime
from prover.explanation.shrink import neutral_value
from prover.explanation.story import Remedy
from prover.explanation.trial import Trial, Unproved
from prover.graph.model import Graph
from prover.graph.quantiser_levels import float_levels
from prover.sources.overrides import Bounds, with_ranges
from prover_encodings.floats import from_ordinals

Reach = tuple[int, ...]
"""For each end of each input's range, how many steps it lies from the neutral value."""
Holds = Callable[[Reach], bool]


class _Ends:
    """An integer's step is 1, and a float's is one level of its quantiser."""

    def __init__(self, graph: Graph, ranges: RangeAnalysis) -> None:
        self._graph, self.inputs = graph, list(ranges.program.inputs)
        self._ladders: list[Sequence[int | float]] = []
        self.complete = True
        """Whether every value of an input acts like one of the steps."""
        most = []
        for tensor, stage in ranges.program.inputs.items():
            (lo, hi), neutral = graph.tensors[tensor].input_range, neutral_value(ranges, tensor)
            if not stage.is_float:
                self._ladders += [range(neutral, lo - 1, -1), range(neutral, hi + 1)]
                most += [neutral - lo, hi - neutral]
                continue
            found, complete = float_levels(ranges.program, stage, (lo, hi))
            levels, self.complete = found.tolist(), self.complete and complete
            for side in [n for n in levels[::-1] if n < neutral], [n for n in levels if n > neutral]:
                self._ladders.append([float(f"{v:.6g}") for v in from_ordinals(np.array([neutral, *side])).tolist()])
                most.append(len(side))
        self.most: Reach = tuple(most)
        self.least = self.widened((0,) * len(most), 1)

    def bounds(self, reach: Reach) -> dict[str, Bounds]:
        """An integer input that keeps its whole range is left out."""
        ends = [ladder[steps] for ladder, steps in zip(self._ladders, reach, strict=True)]
        graph, pairs = self._graph, zip(self.inputs, zip(ends[::2], ends[1::2], strict=True), strict=True)
        return {
            graph.labels[tensor]: pair
            for tensor, pair in pairs
            if not (graph.tensors[tensor].is_integer and pair == graph.tensors[tensor].input_range)
        }

    def graph(self, reach: Reach) -> Graph:
        """Read just as the option that is offered will be."""
        return with_ranges(self._graph, self.bounds(reach))

    def widened(self, reach: Reach, more: int) -> Reach:
        return tuple(min(steps + more, most) for steps, most in zip(reach, self.most, strict=True))


def _moved(reach: Reach, end: int, steps: int) -> Reach:
    return (*reach[:end], steps, *reach[end + 1 :])


def _furthest(reach: Reach, safe: int, most: int, at: Callable[[int], Reach], holds: Holds) -> Reach:
    """Bisects, unless the very next step fails."""
    step = safe + 1
    while safe < most:
        reach, safe, most = (at(step), step, most) if holds(at(step)) else (reach, safe, step - 1)
        step = (safe + most + 1) // 2
    return reach


def _grown(ends: _Ends, reach: Reach, holds: Holds) -> Reach:
    """From a safe range, all ends move together as far as they can, and then each alone."""
    start, room = reach, max(most - steps for steps, most in zip(reach, ends.most, strict=True))
    reach = _furthest(reach, 0, room, partial(ends.widened, start), holds)
    for end, most in enumerate(ends.most):
        reach = _furthest(reach, reach[end], most, partial(_moved, reach, end), holds)
    return reach


def narrower_inputs(trial: Trial) -> Remedy | None:
    """A range that makes every claim safe or, failing that, the failed one."""
    ends = _Ends(trial.graph, trial.ranges(trial.graph, [trial.failed]))
    if not any(ends.most):
        return None
    with suppress(OutOfTime, Unproved):
        if len(trial.claims) > 1 and trial.promising(ends.graph(ends.least), [trial.failed]):
            half = replace(trial, deadline=Deadline.after(trial.deadline.left / 2))
            if half.promising(ends.graph(ends.least), trial.claims):
                return _largest(half, ends, trial.claims)
    return _largest(trial, ends, [trial.failed])


def _largest(trial: Trial, ends: _Ends, claims: Sequence[Claim]) -> Remedy | None:
    verdicts: dict[Reach, Verdict] = {}

    def promising(reach: Reach) -> bool:
        return trial.promising(ends.graph(reach), claims)

    def proved(reach: Reach, share: float = 1 / 4) -> bool:
        if reach not in verdicts:
            verdicts[reach] = trial.verdict(ends.graph(reach), claims, share)
        return verdicts[reach] == "proved"

    neutral = (0,) * len(ends.most)
    start = _grown(ends, neutral, promising) if promising(neutral) else neutral
    start = start if any(start) else ends.least
    if not proved(start, 1):
        if verdicts[start] == "refuted":
            return None
        raise Unproved
    with suppress(OutOfTime):  # bounds are loose past the first layer, and `decide` may prove more
        _grown(ends, start, proved)
    reach = max((reach for reach, verdict in verdicts.items() if verdict == "proved"), key=sum)
    refuted = [reach for reach, verdict in verdicts.items() if verdict == "refuted"]
    wider = [_moved(reach, end, reach[end] + 1) for end, most in enumerate(ends.most) if reach[end] < most]
    tight = ends.complete and all(any(all(map(int.__le__, bad, more)) for bad in refuted) for more in wider)
    bounds = ends.bounds(reach)
    values = [f"{f'{name}=' if len(ends.inputs) > 1 else ''}{lo}:{hi}" for name, (lo, hi) in bounds.items()]
    options = tuple(f"--input-range={value}" for value in values)
    scope = "this claim" if len(claims) < len(trial.claims) or len(claims) == 1 else f"all {len(claims)} claims"
    text = f"{shlex.join(options)}{', the largest,' if tight else ''} settles {scope}"
    return Remedy("input_range", text, len(claims), tight, options=options)
