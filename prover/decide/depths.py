"""What it costs to search a large model, which grows with the depth of a claim."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from prover.decide.goals import Goal
from prover.graph.program import Program
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import filled, size
from prover_encodings.stage import Stage

_LARGE = 1 << 30
"""Given up past it: products in a run of a refuted model, for searches that need over a quarter of `--timeout`."""

_SECONDS_A_PRODUCT = 1e-8  # for a goal's searches, each of which goes through the model dozens of times
_SHARE_OF_TIME = 0.25


class Depths:
    """`horizon` is the number of stages that are cheap to reach: in most models, all."""

    def __init__(self, program: Program) -> None:
        self._products = list(accumulate(map(_products, program.stages)))
        self.horizon = bisect_right(self._products, _LARGE)
        self.is_large = self.horizon < len(program.stages)

    def timeout_for(self, goals: Iterable[Goal]) -> float:
        """One that their searches would take only a share of. It is counted and not timed, so all machines agree."""
        return sum(self._products[goal.stage.index] for goal in goals) * _SECONDS_A_PRODUCT / _SHARE_OF_TIME


def _products(stage: Stage) -> int:
    is_sum = isinstance(stage.primitive, Dot)
    return size(filled(stage.shape, 1)) * size(stage.args[1].shape[1:]) if is_sum else 0
