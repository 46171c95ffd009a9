"""Searches through time: streams that are likely to make a total creep, and a gradient along a stream."""

from collections.abc import Mapping, Sequence

import numpy as np

from prover.graph.run import Run
from prover.search.space import Box
from prover.search.surrogate import Surrogate, SurrogateCache, Values
from prover_encodings.algebra import Ints
from prover_encodings.floats import Floats
from prover_encodings.stage import Stage

_HALF_PERIODS = 1, 2, 4, 16


def likely_streams(box: Box, steps: int, rng: np.random.Generator) -> Ints:
    """As (stream, step, ...): each first guess held, square waves between the ends, and noise."""
    guesses, times = box.first_guesses(rng), np.arange(steps)
    held = np.repeat(guesses[:, None], steps, 1)
    waves = np.stack([guesses[times // half % 2] for half in _HALF_PERIODS])
    points = rng.random((2, steps, *box.shape), np.float32)
    points[0] = points[0] > 0.5
    return np.concatenate([held, waves, box.values(points)])


class ThroughTime:
    """The surrogate of a stream's last step. Its leaves are the inputs, as (run, step, ...)."""

    def __init__(self, cache: SurrogateCache, tops: Sequence[Stage], steps: int) -> None:
        self._program, self._surrogates = cache.program, list[tuple[Surrogate, list[Stage]]]()
        states = set(cache.program.states.values())
        for _ in range(steps):
            read = [stage for stage in self._program.ancestors(tops) if stage in states]
            self._surrogates.insert(0, (Surrogate(cache, tops), read))
            tops = [self._program.nexts[state] for state in read]
        self._values: list[Values] = []

    @property
    def cost(self) -> tuple[float, float]:
        costs = [surrogate.cost for surrogate, _ in self._surrogates]
        return sum(cost[0] for cost in costs), sum(cost[1] for cost in costs)

    def forward(self, leaves: Mapping[Stage, Floats]) -> Values:
        self._values, first = [], Run(self._program, {})
        for step, (surrogate, read) in enumerate(self._surrogates):
            states = {s: self._values[-1][self._program.nexts[s]] if step else first.value(s) for s in read}
            self._values.append(surrogate.forward({leaf: stream[:, step] for leaf, stream in leaves.items()} | states))
        return self._values[-1]

    def backward(self, values: Values, pulls: Values, softness: float, inwards_only: bool) -> Values:
        found: Values = {}
        for step, (surrogate, read) in reversed(list(enumerate(self._surrogates))):
            at_leaves, pulls = surrogate.backward(self._values[step], pulls, softness, inwards_only), {}
            for stage in at_leaves.keys() & self._program.inputs.values():
                shape = len(at_leaves[stage]), len(self._surrogates), *at_leaves[stage].shape[1:]
                found.setdefault(stage, np.zeros(shape, np.float32))[:, step] = at_leaves[stage]
            for state in at_leaves.keys() & read:
                after = self._program.nexts[state]
                pulls[after] = pulls.get(after, 0) + at_leaves[state]
        return found
