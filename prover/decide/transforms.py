"""Tightens the goals in and behind a transform: by affine bounds, and by its Euclidean norm."""

from collections.abc import Callable, Sequence
from functools import partial

from prover.analysis.facts import Fact
from prover.analysis.nearly_linear import Region, affine_fact, norm_fact, sums_of_squares
from prover.decide.goals import Goal
from prover.decide.ledger import Ledger
from prover_checker.errors import Rejected, Undecided


class Transforms:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._tried: set[tuple[object, ...]] = set()

    def tighten(self, goals: Sequence[Goal]) -> None:
        ledger, stages = self._ledger, list(dict.fromkeys(goal.stage for goal in goals))
        if not ledger.program.is_fixed:
            return
        given = ledger.context, ledger.judge.export.stages
        for stage in stages:
            if (region := Region(stage, ledger.ranges)).is_deep:
                self._attempt(region.key, partial(affine_fact, *given, region))
        for stage, others, region in sums_of_squares(ledger.ranges, ledger.program.history(stages)):
            self._attempt((stage, *region.key), partial(norm_fact, *given, stage, others, region))

    def _attempt(self, key: tuple[object, ...], fact: Callable[[], Fact]) -> None:
        if key not in self._tried:
            self._tried.add(key)
            try:
                found = fact()
            except (Undecided, Rejected):  # it is too large, or only looked like a sum of squares
                return
            self._ledger.admit([found])
