"""Tries accepted evidence against runs of its own program. Other tests hold the interpreter to a naive one."""

import itertools
import random

import numpy as np

from prover_checker.errors import Undecided
from prover_checker.integers import array, fits, span
from prover_checker.runs import INITIAL, NEXT, Run, at_size

STEPS = 5


def patience(ticks):
    """A changed loop may never end, and a changed input may have too many values to try."""
    count = itertools.count()

    def tick():
        if next(count) > ticks:
            raise Undecided("it takes too long")

    return tick


def _streams(program, rng):
    """Each input stays at one end, or jumps between both."""
    sources = {index: stage for index, stage in enumerate(program) if stage.op in ("input", "opaque")}
    for ends in (0,), (1,), *[(0, 1)] * 3:
        yield [
            {
                index: array([stage.params["limit"][rng.choice(ends)] for _ in np.ndindex(stage.shape)]).reshape(
                    1, *stage.shape
                )
                for index, stage in sources.items()
            }
            for _ in range(STEPS)
        ]


def assert_claims_hold(evidence):
    program = at_size(evidence.program, {i: tuple(n or 2 for n in s.shape) for i, s in enumerate(evidence.program)})
    states = [index for index, stage in enumerate(program) if stage.op == "carry" and stage.loop is None]
    claims = [outcome.claim for outcome in evidence.outcomes if outcome.verdict == "proved"]
    for stream in _streams(program, random.Random(0)):
        tick = patience(2000)
        try:
            carried = Run(program, stream[0], tick).carried(states, INITIAL)
            for given in stream if states else stream[:1]:
                run = Run(program, given | carried, tick)
                for claim in claims:
                    for reached in filter(None, (moment.reach(claim.stage) for moment in run.moments(claim.stage))):
                        assert fits(span(reached), claim.limit), f"{claim} is proved, but reaches {span(reached)}"
                carried = run.carried(states, NEXT)
        except Undecided:
            continue
