"""Decides a goal from exact cones: by trying every input of a cone, or by giving the cone to Z3."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from prover.analysis.cone import Cone, TooLarge, count_combinations
from prover.analysis.elements import beyond, cone_fact, doubtful_elements, end
from prover.decide.goals import Goal
from prover.decide.ledger import Ledger
from prover.decide.witnesses import Witnesses
from prover.search.space import input_boxes
from prover_encodings.exact import integers, narrow

_FEW_OPERANDS = 64

Outcome = Literal["proved", "passed", "too hard"]
""""passed": some values of the cone's leaves pass the bound, whether or not an input gives them."""


@dataclass(frozen=True)
class Effort:
    """Counts, not times, so that a run makes the same moves on any machine."""

    operands: int  # of one cone
    posed: int  # of one cone that goes to Z3
    total: int  # operands of all the cones of one attempt
    evaluations: int
    solver: int
    detours: int = 2

    @staticmethod
    def of_round(number: int, goals: int) -> "Effort":
        scale = 4 ** min(number, 8)
        return Effort(
            min(1500 << number, 200_000),
            min(500 + 100 * 2**number, 200_000),
            6000 * scale,
            (1 << 26) * scale,
            500_000 * 3 ** min(number, 8) // max(goals // 2, 1),
        )

    def can_enumerate(self, cone: Cone) -> bool:
        return count_combinations(cone.domains) * (cone.size + 1) <= self.evaluations


@dataclass
class _Progress:
    passed: set[int] = field(default_factory=set)
    reason: str = ""


class Cones:
    def __init__(self, ledger: Ledger, witnesses: Witnesses) -> None:
        self._ledger, self._witnesses, self._oracle = ledger, witnesses, ledger.judge.oracle
        self._progress: dict[tuple[int, int, int], _Progress] = {}
        self._extremes: dict[bytes, dict[int, tuple[int, list[int]]]] = {}

    def _of(self, goal: Goal) -> _Progress:
        return self._progress.setdefault((goal.stage.index, goal.side, goal.keep), _Progress())

    def reason(self, goal: Goal) -> str:
        return self._of(goal).reason

    def exhausted(self, goal: Goal) -> bool:
        return 0 in self._of(goal).passed

    def forget(self) -> None:
        """After ranges have tightened, a cut that was too loose may do."""
        for progress in self._progress.values():
            progress.passed.clear()

    def work_on(self, goal: Goal, effort: Effort, refute: bool) -> bool:
        """Whether the goal's bound is now proved. Cones start ever further back."""
        progress, context = self._of(goal), self._ledger.context
        elements = doubtful_elements(context.ranges, context.sizes, goal.stage, goal.side, goal.keep, 0)
        if elements is None:
            progress.reason = "no list of sizes covers every height and width; --shape would fix them"
            return False
        program, top = next(elements, (None, None))
        if program is None or top is None:
            return self._attempt(goal, 0, False, effort, refute) == "proved"
        cones = []
        for start in self._starts(goal):
            try:
                cones.append((start, Cone(program, context.ranges, top, start, effort.operands)))
            except TooLarge:
                progress.reason = "its exact cone is too large"
                break
        cones = [(start, cone) for start, cone in cones if not any(start >= passed for passed in progress.passed)]
        small = [start for start, cone in cones if effort.can_enumerate(cone)]
        deeper = [
            s for s, cone in cones if (not small or s < small[-1]) and cone.size <= effort.posed and _may_gain(cone, s)
        ]
        doubling = [start for depth, start in enumerate(deeper, 1) if depth.bit_count() == 1 or depth == len(deeper)]
        for start, enumerated in [(start, True) for start in small[-1:]] + [(start, False) for start in doubling]:
            outcome = self._attempt(goal, start, enumerated, effort, refute)
            if outcome == "proved":
                if enumerated:  # which found the other extreme too
                    inside = context.ranges.ends(goal.stage)[goal.side < 0] + goal.side
                    self._attempt(
                        Goal(goal.key, goal.stage, -goal.side, inside, inside),
                        start,
                        True,
                        replace(effort, detours=0),
                        False,
                    )
                return True
            if outcome == "passed":
                progress.passed.add(start)
            elif not enumerated:
                progress.reason = "Z3 did not settle its exact cone"
                break
        if self.exhausted(goal):
            progress.reason = "it depends on values that are known only by their range"
        return False

    def _starts(self, goal: Goal) -> list[int]:
        """The first stage of each node before the goal, nearest first; 0 takes in all."""
        program = self._ledger.program
        owners = {program.owner[stage.index] for stage in program.ancestors([goal.stage])}
        firsts = sorted((program.nodes[node].stages[0].index for node in owners if node is not None), reverse=True)
        return [*firsts[:-1][:256], 0]

    def _attempt(self, goal: Goal, start: int, enumerated: bool, effort: Effort, refute: bool) -> Outcome:
        context, side, spent = self._ledger.context, goal.side, 0
        ends = end(context.ranges, goal.stage, side)
        furthest = [side * int(value) for value in np.unique(ends[~beyond(ends, side, goal.keep)])[::-side][:1]]
        for program, top in doubtful_elements(context.ranges, context.sizes, goal.stage, side, goal.keep, start) or ():
            context.deadline.check()
            try:
                cone = Cone(program, context.ranges, top, start, effort.operands)
            except TooLarge:
                return "too hard"
            if not cone.exists:
                continue
            known = len(self._extremes), self._oracle.asked
            outcome, value, leaves = self._decide(cone, goal, enumerated, effort, refute)
            if outcome == "passed" and refute and start == 0 and not cone.is_whole:
                self._refute_with_wraps(cone, goal, effort)
            if outcome == "passed" and enumerated and not cone.is_whole and self._rule_out(cone, leaves, goal, effort):
                return self._attempt(goal, start, enumerated, replace(effort, detours=effort.detours - 1), refute)
            if outcome != "proved":
                return outcome
            furthest.append(side * value)
            is_new = known != (len(self._extremes), self._oracle.asked)
            spent += cone.size + 10 + (effort.total // 32 if is_new else 0)
            if spent > effort.total * 2:
                return "too hard"
        # Enumerating finds the very extreme, which may be what a later claim needs.
        bound = side * max(furthest, default=side * goal.keep)
        fact = cone_fact(context.ranges, goal.stage, side, bound, start, enumerated)
        return "proved" if self._ledger.admit([fact]) else "too hard"

    def _rule_out(self, cone: Cone, leaves: list[int], goal: Goal, effort: Effort) -> bool:
        """Where a cone's one leaf fails at the very end of its range, as a divisor of 0 does, tries to
        prove that the leaf never gets there."""
        varying = [
            (place, value) for place, value in zip(cone.leaves, leaves, strict=True) if len(set(cone.limit(place))) > 1
        ]
        if len(varying) != 1 or not effort.detours:
            return False
        (((leaf, _), value),) = varying
        stage = self._ledger.program.stages[leaf.index]
        while stage.guards and self._ledger.ranges.trusted(stage):
            stage = stage.args[0]
        side = {end: side for side, end in zip((-1, 1), self._ledger.ranges.ends(stage), strict=True)}.get(value)
        detour = side and Goal(goal.key, stage, side, value - side, value - side)
        return bool(
            detour and self.work_on(detour, replace(effort, solver=16 * effort.solver, detours=0), refute=False)
        )

    def _decide(
        self, cone: Cone, goal: Goal, enumerated: bool, effort: Effort, refute: bool
    ) -> tuple[Outcome, int, list[int]]:
        """With the outcome come a bound that is proved, or the leaves that pass the goal's."""
        if enumerated:
            if not effort.can_enumerate(cone):
                return "too hard", 0, []
            if cone.key not in self._extremes:
                self._extremes[cone.key] = cone.extremes(self._ledger.context.deadline)
            value, leaves = self._extremes[cone.key][goal.side]
            if goal.side * value <= goal.side * goal.keep:
                return "proved", value, []
        else:
            query, terms = cone.query(goal.side, goal.keep)
            wanted = tuple(term.name for term in terms if not term.is_literal)
            answer = self._oracle.attempt(query, effort.solver, wanted)
            if answer.status != "violated":
                return "proved" if answer.status == "holds" else "too hard", goal.keep, []
            leaves = [answer.values.get(term.name, term.known[0]) for term in terms]
        if refute and cone.is_whole:
            self._offer(cone, goal, leaves)
        return "passed", 0, leaves

    def _refute_with_wraps(self, cut: Cone, goal: Goal, effort: Effort) -> None:
        """A proof cannot look behind a register that may overflow, but a counterexample can."""
        try:
            cone = Cone(cut.program, self._ledger.ranges, cut.top, 0, effort.operands, wrap=True)
        except TooLarge:
            return
        if cone.is_whole:
            self._decide(cone, goal, effort.can_enumerate(cone), effort, True)

    def _offer(self, cone: Cone, goal: Goal, leaves: list[int]) -> None:
        """The rest of the input is neutral, or at either end, in case one of those fails sooner."""
        batch = {}
        for tensor, box in input_boxes(cone.program, self._ledger.ranges).items():
            values = box.first_guesses(np.random.default_rng(0))[[2, 0, 1]].astype(object)
            for (stage, element), value in zip(cone.leaves, leaves, strict=True):
                if stage is box.stage:
                    values.reshape(3, -1)[:, element] = value
            batch[tensor] = box.admitted(integers(values)) if box.complete else narrow(values)
        if cone.program.states:  # a whole cone reads no state, so one step will do
            batch = {tensor: values[:, None] for tensor, values in batch.items()}
        self._witnesses.offer(cone.program, batch, [goal.key])


def _may_gain(cone: Cone, start: int) -> bool:
    """The bounds of a weighted sum of free values are exact already, and Z3 is slow to find that out."""
    owners = {cone.program.owner[start], cone.program.owner[cone.top[0].index]}
    return start == 0 or len(owners) > 1 or cone.size < _FEW_OPERANDS
