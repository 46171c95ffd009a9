"""Sets as many elements of a counterexample to a neutral value as it can. Every try is an exact run."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay
from prover.claims.claim import Claim
from prover.clock import Deadline
from prover.explanation.elements import flat, summands
from prover.explanation.story import Shrunk
from prover.graph.inputs import Inputs, named_inputs
from prover.graph.run import Run
from prover.search.slopes import slopes
from prover.verdicts.results import Sample
from prover_encodings.floats import Floats, from_ordinals, to_ordinals
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage

Mask = NDArray[np.bool_]

_MOST_TRIES = 4000
_PATIENCE = 6
"""How many groups in a row may prove needed, before smaller groups are tried."""
_LEAK = 0.05


def neutral_value(ranges: RangeAnalysis, tensor: int) -> int:
    """The zero point, or the allowed value nearest to it."""
    own = ranges.program.graph.tensors[tensor]
    zero = int(to_ordinals(own.grid.origin)) if own.grid else own.zero_point if own.is_integer else 0
    return min(max(zero, own.input_range[0]), own.input_range[1])


def shrink(
    ranges: RangeAnalysis, inputs: Inputs, claim: Claim, doubtful: Sequence[Claim], deadline: Deadline
) -> tuple[Shrunk, bool]:
    """And whether the user interrupted it."""
    shrinker = _Shrinker(ranges, inputs, claim, doubtful, deadline)
    before = int(shrinker.kept.sum())
    try:
        minimal, interrupted = shrinker.work(), False
    except KeyboardInterrupt:
        minimal, interrupted = False, True
    program, small = ranges.program, shrinker.inputs(shrinker.kept)
    reached = claim.limit and Replay.of(program, ranges, small).violation(claim.key, claim.limit)
    assert reached, "the shrunk input does not break the claim"
    kept = {program.graph.labels[tensor]: mask for tensor, mask in shrinker.split(shrinker.kept).items()}
    sample, count = Sample(named_inputs(program.graph, small)), int(shrinker.kept.sum())
    return Shrunk(sample, kept, count, before, shrinker.kept.size, minimal, reached.value, reached.index), interrupted


class _Shrinker:
    """`kept` runs over the elements of all the inputs in a row."""

    def __init__(
        self, ranges: RangeAnalysis, inputs: Inputs, claim: Claim, doubtful: Sequence[Claim], deadline: Deadline
    ) -> None:
        assert claim.limit
        self._ranges, self._given, self._deadline, self._tries = ranges, inputs, deadline, 0
        self._key, self._limit = claim.key, claim.limit
        self._others = [(other.key, other.limit) for other in doubtful if other.limit]
        self._neutral = {t: np.array(neutral_value(ranges, t), values.dtype) for t, values in inputs.items()}
        differing = (np.ravel(values != self._neutral[t]) for t, values in inputs.items())
        self.kept: Mask = np.concatenate([np.zeros(0, bool), *differing])
        self._replay = self._run(self.kept)
        self._sooner = set(self._replay.earlier_failures(self._key, self._others))

    def split(self, mask: Mask) -> dict[int, Mask]:
        parts = np.split(mask, np.cumsum([values.size for values in self._given.values()], dtype=int))
        return {t: part.reshape(values.shape) for (t, values), part in zip(self._given.items(), parts, strict=False)}

    def inputs(self, mask: Mask) -> Inputs:
        return {t: np.where(part, self._given[t], self._neutral[t]) for t, part in self.split(mask).items()}

    def _run(self, mask: Mask) -> Replay:
        return Replay(self._ranges.program, self._ranges, {t: v[None] for t, v in self.inputs(mask).items()})

    @property
    def _spent(self) -> bool:
        return self._tries >= _MOST_TRIES or self._deadline.left <= 0

    def _drop(self, elements: NDArray[np.intp]) -> bool:
        """If the claim still fails without them, and no other has come to fail before it."""
        self._tries += 1
        mask = self.kept.copy()
        mask[elements] = False
        replay = self._run(mask)
        if not replay.violation(self._key, self._limit):
            return False
        if not self._sooner.issuperset(replay.earlier_failures(self._key, self._others)):
            return False
        self.kept, self._replay = mask, replay
        return True

    def work(self) -> bool:
        """Whether it gets to an input of which no single element can go."""
        if not self.kept.any() or self._drop(np.flatnonzero(self.kept)):
            return True
        if self._spent:
            return False
        order, unread = self._least_needed_first()
        if unread:
            self._drop(order[:unread])
        patience = _PATIENCE
        while not self._spent:
            before = group = int(self.kept.sum())
            while not self._spent:
                group = max((min(group, int(self.kept.sum())) + 1) // 2, 1)
                self._sweep(group, patience)
                if group == 1:
                    break
            if self.kept.sum() == before and not self._spent:
                if patience >= before:
                    return True
                patience *= 16
        return not self.kept.any()

    def _sweep(self, group: int, patience: int) -> None:
        order, refused = self._least_needed_first()[0], 0
        for first in range(0, len(order), group):
            if self._spent or refused >= patience:
                return
            refused = 0 if self._drop(order[first : first + group]) else refused + 1

    def _least_needed_first(self) -> tuple[NDArray[np.intp], int]:
        """What the failing element does not read, then the rest by how far each pushes it; and how many are unread."""
        replay = self._replay
        reached, stage = replay.violation(self._key, self._limit), replay.site(self._key).stage
        assert reached
        side, pushes = 1 if reached.value > self._limit[1] else -1, []
        with np.errstate(all="ignore"):
            slopes = _slopes(replay.run, stage, flat(stage, reached.index))
            for tensor, values in self._given.items():
                source = replay.program.inputs[tensor]
                given, neutral = (from_ordinals(v) if source.is_float else v for v in (values, self._neutral[tensor]))
                pushes.append(np.ravel(side * slopes.get(source, 0.0) * (given.astype(float) - float(neutral))))
        (kept,) = np.nonzero(self.kept)
        push = np.nan_to_num(np.concatenate(pushes))[kept]
        return kept[np.lexsort((np.abs(push), push > 0, push != 0))], int(np.sum(push == 0))


def _slopes(run: Run, stage: Stage, element: int) -> dict[Stage, Floats]:
    """How one element changes with the graph's inputs."""
    seeds = [(element, 1)]
    if not stage.primitive.stored:
        seeds = [(p.source, p.weight) for p in summands(run, stage, element)[0] if p.source is not None]
        stage = stage.args[0]
    pulls: dict[Stage, Floats] = {stage: np.zeros((1, *fixed(stage.shape)))}
    for source, slope in seeds:
        pulls[stage].flat[source] += slope
    for step in reversed(run.program.ancestors([stage])):
        if step.args and step in pulls:
            found = slopes(step, pulls.pop(step), _LEAK, *map(run.value, step.args))
            for arg, pull in zip(step.args, found, strict=True):
                if pull is not None and arg.data is None:
                    pulls[arg] = pulls[arg] + pull if arg in pulls else pull
    return pulls
