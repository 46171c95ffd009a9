"""Chooses the goals on whose cones a round works."""

from dataclasses import replace

from prover.decide.cones import Cones, Effort
from prover.decide.inquiry import Inquiry
from prover_encodings.stage import Stage

_ROUNDS_OF_WAITING = 3


class ConeQueue:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self.cones = inquiry, Cones(inquiry.ledger, inquiry.witnesses)
        self._sealed = inquiry.ledger.judge.sealed

    def _seal(self) -> None:
        """A cone that was given up may be smaller now that a range is tighter."""
        self._inquiry.seal()
        if self._sealed is not self._inquiry.ledger.judge.sealed:
            self._sealed = self._inquiry.ledger.judge.sealed
            self.cones.forget()

    def prove(self, number: int) -> None:
        self._seal()
        own, goals = set(self._inquiry.agenda.goals()), self._inquiry.unproved()
        waiting, may_wait = self._waiting(), (number + 1) % _ROUNDS_OF_WAITING != 0
        effort = Effort.of_round(number, sum(goal.stage not in waiting for goal in goals))
        for goal in goals:
            now = (
                self._inquiry.agenda.current(goal) if goal in own and not (may_wait and goal.stage in waiting) else goal
            )
            if now is None or not self._inquiry.agenda.unproved(now) or (may_wait and now.stage in waiting):
                continue
            # For a width, an exact method may as well close all the open bits as the next one.
            aims = dict.fromkeys([replace(now, keep=now.reach), now])
            is_proved = any(self.cones.work_on(aim, effort, goal in own) for aim in aims)
            if is_proved or self.cones.exhausted(now) or not self._inquiry.ledger.is_sealed:
                self._seal()
                waiting = self._waiting()

    def _waiting(self) -> set[Stage]:
        """The stages behind a register that may yet be proved, whose goals may then come for free."""
        pending = {goal.stage for goal in self._inquiry.unproved() if not self.cones.exhausted(goal)}
        waiting: set[Stage] = set()
        for stage in self._inquiry.ledger.program.stages:
            is_pending = any(guard in pending for guard, _ in stage.guards) and not self._inquiry.ledger.ranges.trusted(
                stage
            )
            if is_pending or not waiting.isdisjoint(stage.args):
                waiting.add(stage)
        return waiting
