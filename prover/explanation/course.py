"""What happens along a stream: where it first fails, and how the state gets there."""

from collections.abc import Iterable

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay
from prover.claims.claim import Claim
from prover.explanation.elements import number
from prover.explanation.story import Course
from prover.explanation.trial import in_doubt
from prover.graph.inputs import Inputs, cut
from prover_encodings.sites import Site

_MOST_STATES, _MOST_STEPS = 4, 256


def up_to_first_failure(ranges: RangeAnalysis, stream: Inputs, claims: Iterable[Claim]) -> Inputs:
    replay = Replay.of(ranges.program, ranges, stream)
    steps = [replay.first_break(claim.key, claim.limit) for claim in claims if claim.limit and in_doubt(ranges, claim)]
    return cut(stream, slice(min((step + 1 for step in steps if step is not None), default=None)))


def courses(replay: Replay, site: Site) -> tuple[Course, ...] | None:
    """Of the failing site, and of the states that it depends on most directly. A long stream is sampled evenly."""
    program, every = replay.program, replay.every_step.run
    if not program.states:
        return None
    steps = np.unique(np.linspace(0, replay.steps - 1, _MOST_STEPS).round().astype(int))
    # A state is as near as the last stage that reads it.
    read = [arg for stage in reversed(program.ancestors([site.stage])) for arg in stage.args]
    tensors = {state: tensor for tensor, state in program.states.items()}
    states = [tensors[stage] for stage in dict.fromkeys([*read, *program.history([site.stage])]) if stage in tensors]
    named = {site.name: site.stage} | {program.graph.labels[t]: program.states[t] for t in states[:_MOST_STATES]}
    found = []
    for name, stage in named.items():
        if (ends := every.extremes(stage)) is not None:
            lo, hi = (np.broadcast_to(end, replay.steps) for end in (ends.lo, ends.hi))
            shown = [step for step in steps.tolist() if lo[step] <= hi[step]]  # a loop may not run in every step
            lows, highs = (tuple(number(stage, int(end[step])) for step in shown) for end in (lo, hi))
            found.append(Course(name, stage is not site.stage, tuple(step + 1 for step in shown), lows, highs))
    return tuple(found)
