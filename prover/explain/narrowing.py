"""The remedy of a narrower input range, grown outwards from the neutral value."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from prover.claims.claim import Claim
from prover.clock import OutOfTime
from prover.explain.shrink import neutral_value
from prover.explain.story import Remedy
from prover.explain.trial import Trial, Unproved
from prover.formats.overrides import Bounds, with_ranges
from prover.graph.floats import float_levels
from prover.graph.model import Graph
from prover.proof.ranges import Ranges
from prover_encodings.floats import from_ordinals

Reach = tuple[int, ...]
"""For each end of each input's range, how many steps it lies from the neutral value."""


class _Ends:
    """An integer's step is 1, and a float's is one level of its quantiser."""

    def __init__(self, graph: Graph, ranges: Ranges) -> None:
        self._graph, self._names = graph, [graph.labels[tensor] for tensor in ranges.program.inputs]
        self._ladders: list[Sequence[int | float]] = []
        most = []
        for tensor, stage in ranges.program.inputs.items():
            (lo, hi), neutral = graph.tensors[tensor].input_range, neutral_value(ranges, tensor)
            if not stage.is_float:
                self._ladders += [range(neutral, lo - 1, -1), range(neutral, hi + 1)]
                most += [neutral - lo, hi - neutral]
                continue
            levels = float_levels(ranges.program, stage, (lo, hi))[0].tolist()
            for side in [n for n in levels[::-1] if n < neutral], [n for n in levels if n > neutral]:
                self._ladders.append([float(f"{v:.6g}") for v in from_ordinals(np.array([neutral, *side])).tolist()])
                most.append(len(side))
        self.most: Reach = tuple(most)

    def bounds(self, reach: Reach) -> dict[str, Bounds]:
        ends = [ladder[steps] for ladder, steps in zip(self._ladders, reach, strict=True)]
        return dict(zip(self._names, zip(ends[::2], ends[1::2], strict=True), strict=True))

    def graph(self, reach: Reach) -> Graph:
        """Read just as the option that is offered will be."""
        return with_ranges(self._graph, self.bounds(reach))

    def evenly(self, steps: int) -> Reach:
        return tuple(min(steps, most) for most in self.most)


def _moved(reach: Reach, end: int, steps: int) -> Reach:
    return (*reach[:end], steps, *reach[end + 1 :])


def _furthest(safe: int, most: int, holds: Callable[[int], bool]) -> int:
    while safe < most:
        middle = (safe + most + 1) // 2
        safe, most = (middle, most) if holds(middle) else (safe, middle - 1)
    return safe


def _by_bounds(trial: Trial, ends: _Ends, claims: Sequence[Claim]) -> Reach | None:
    """All ends move together as far as they can, and then each alone."""

    def holds(reach: Reach) -> bool:
        return trial.promising(ends.graph(reach), claims)

    if not holds(ends.evenly(0)):
        return None
    reach = ends.evenly(_furthest(0, max(ends.most), lambda steps: holds(ends.evenly(steps))))
    for end, most in enumerate(ends.most):
        reach = _pushed(reach, end, most, holds)
    return reach if any(reach) else None


def _pushed(reach: Reach, end: int, most: int, holds: Callable[[Reach], bool]) -> Reach:
    if reach[end] == most or not holds(_moved(reach, end, reach[end] + 1)):
        return reach
    return _moved(reach, end, _furthest(reach[end] + 1, most, lambda steps: holds(_moved(reach, end, steps))))


def narrower_inputs(trial: Trial) -> Remedy | None:
    """A range that makes every claim safe or, if there is none, the failed one."""
    ends = _Ends(trial.graph, trial.ranges(trial.graph, trial.claims))
    for claims in (trial.claims, [trial.failed]) if ends.most else ():
        if start := _by_bounds(trial, ends, claims):
            break
    else:
        return None
    proved: list[Reach] = []
    refuted: set[Reach] = set()

    def holds(reach: Reach, share: float = 1 / 4) -> bool:
        verdict = trial.verdict(ends.graph(reach), claims, share)
        proved.extend([reach] * (verdict == "proved"))
        refuted.update([reach] * (verdict == "refuted"))
        return verdict == "proved"

    if not holds(start, 1):
        raise Unproved
    with suppress(OutOfTime):  # bounds are loose past the first layer, and `decide` may prove more
        for end, most in enumerate(ends.most):
            _pushed(proved[-1], end, most, holds)
    reach = proved[-1]
    wider = [_moved(reach, end, reach[end] + 1) for end, most in enumerate(ends.most) if reach[end] < most]
    tight = all(any(all(map(int.__le__, bad, more)) for bad in refuted) for more in wider)
    bounds = ends.bounds(reach)
    values = [f"{f'{name}=' if len(bounds) > 1 else ''}{lo}:{hi}" for name, (lo, hi) in bounds.items()]
    options = tuple(f"--input-range={value}" for value in values)
    scope = "this claim" if len(claims) < len(trial.claims) or len(claims) == 1 else f"all {len(claims)} claims"
    text = f"{shlex.join(options)}{', the largest,' if tight else ''} settles {scope}"
    return Remedy("input_range", text, len(claims), tight, options=options)
