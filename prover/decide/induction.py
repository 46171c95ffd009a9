"""Tightens the ranges of state and of what loops carry, for the goals that depend on them."""

from collections.abc import Sequence

from prover.analysis import invariants
from prover.analysis.invariants import Invariant
from prover.decide.cones import Cones, Effort
from prover.decide.goals import Goal
from prover.decide.ledger import Ledger
from prover.decide.witnesses import Witnesses
from prover_encodings.algebra import Bounds, Interval, Ints
from prover_encodings.exact import ends, uniform
from prover_encodings.shapes import is_fixed, size
from prover_encodings.stage import Stage

_MOST_PROBED = 1 << 13  # elements of all the stages of a step
_MARGINS = 0, 1 / 64, 1 / 4


class Induction:
    def __init__(self, ledger: Ledger, witnesses: Witnesses) -> None:
        self._ledger, self._witnesses = ledger, witnesses
        self._tried_from: list[Bounds[Ints]] = []

    def _carries(self, goals: Sequence[Goal]) -> list[Stage]:
        program = self._ledger.program
        history = program.history(goal.stage for goal in goals) if program.nexts else []
        return [stage for stage in history if program.nexts.get(stage, stage) is not stage]

    def by_rules(self, goals: Sequence[Goal]) -> None:
        """Again whenever a fact has tightened something that is carried."""
        ledger, carries = self._ledger, self._carries(goals)
        if self._sources(carries) != self._tried_from and carries:
            candidate = invariants.by_rules(ledger.ranges, carries, ledger.context.deadline)
            if invariant := invariants.kept(ledger.ranges, candidate):
                with ledger.supposing(invariant):
                    pass
            self._tried_from = self._sources(carries)

    def _sources(self, carries: Sequence[Stage]) -> list[Bounds[Ints]]:
        ledger = self._ledger
        return [ledger.ranges[stage] for carry in carries for stage in (carry.args[0], ledger.program.nexts[carry])]

    def by_solver(self, goals: Sequence[Goal], effort: Effort) -> None:
        """Guesses an invariant from exact steps, and has the cones of the next values show that it is kept."""
        ledger, carries = self._ledger, self._carries(goals)
        stages = [stage for stage in ledger.program.history(carries) if stage.data is None]
        if not (
            carries and all(is_fixed(s.shape) for s in stages) and sum(size(s.shape) for s in stages) <= _MOST_PROBED
        ):
            return
        guess = invariants.by_probes(ledger.ranges, carries, ledger.context.deadline)
        for margin in _MARGINS:
            wider = {carry: uniform(_wider(ends(bounds), margin), len(carry.shape)) for carry, bounds in guess.items()}
            candidate = {carry: bounds for carry, bounds in wider.items() if ledger.ranges.is_tighter(carry, bounds)}
            before = ledger.ranges
            if candidate:
                with ledger.supposing(candidate):
                    self._show_kept(candidate, effort)
            if not candidate or ledger.ranges is not before:
                return

    def _show_kept(self, candidate: Invariant, effort: Effort) -> None:
        ledger, cones = self._ledger, Cones(self._ledger, self._witnesses)
        nexts = [(ledger.program.nexts[carry], ledger.ranges.ends(carry)) for carry in candidate]
        guards = [pair for stage in ledger.program.ancestors(after for after, _ in nexts) for pair in stage.guards]
        # A register that may overflow is no failure in itself: its whole range may do.
        for stage, limit in [*guards, *nexts]:
            for side in -1, 1:
                if side * ledger.ranges.ends(stage)[side > 0] > side * (bound := limit[side > 0]):
                    is_shown = cones.work_on(Goal((-1, ""), stage, side, bound, bound), effort, refute=False)
                    if not is_shown and (stage, limit) in nexts:
                        return


def _wider(limit: Interval, share: float) -> Interval:
    margin = int((limit[1] - limit[0]) * share) + (share > 0)
    return limit[0] - margin, limit[1] + margin
