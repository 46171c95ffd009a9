"""Adds to a report what the search has seen, and why a claim is still open. It changes no verdict."""

import math
from dataclasses import replace

from prover.decide.goals import Goal
from prover.decide.inquiry import Inquiry
from prover.decide.schedule import Tactics
from prover.verdicts.conclude import TOLERANCE
from prover.verdicts.results import STOPPED, Report, Result, Witness
from prover_encodings.operators.onnxruntime import Unchanged
from prover_encodings.primitives.base import Fidelity
from prover_encodings.stage import Stage


class Annotator:
    def __init__(self, inquiry: Inquiry, tactics: Tactics) -> None:
        self._inquiry, self._tactics, self._was_left = inquiry, tactics, inquiry.has_enough

    def annotate(self, report: Report) -> Report:
        goals = [] if self._inquiry.request.widths else self._inquiry.agenda.goals()
        claims = [self._annotated(result, goals, report.stopped) for result in report.claims]
        lost = [f"the memory ran out for {task}, which was given up" for task in self._inquiry.spares.lost]
        program, seen = self._inquiry.ledger.program, (result for result in claims if result.witnessed)
        if any(program.fidelity[program.nodes[r.node].site(r.site).stage.index] is Fidelity.ENCLOSED for r in seen):
            report = replace(report, assumptions=list(dict.fromkeys([*report.assumptions, TOLERANCE])))
        return self._tactics.own.annotate(replace(report, claims=claims, warnings=report.warnings + lost))

    def _in_the_way(self, stage: Stage) -> str:
        """Names the last operator before a stage that has no value at all or, failing that, no one value."""
        program = self._inquiry.ledger.program
        worst = program.fidelity[stage.index]
        before = program.ancestors([stage], lambda s: s.primitive.fidelity is worst) if worst < Fidelity.ALLOWED else ()
        for each in reversed(before):
            node, is_copy = program.owner[each.index], isinstance(getattr(each.primitive, "operator", None), Unchanged)
            if each.primitive.fidelity is worst and node is not None:
                if is_copy:
                    return self._in_the_way(each.args[0])
                return f"{program.graph.node_place(node)} stands in the way"
        return ""

    def _annotated(self, result: Result, goals: list[Goal], stopped: str) -> Result:
        """Adds what the search knows: the furthest values, and why a claim is still open."""
        key, records = result.claim.key, self._inquiry.witnesses.records
        shown = result.verdict != "proved" or result.claim.limit is None
        witnessed = {side: Witness(r.value, r.sample) for side in (-1, 1) if shown and (r := records.get((key, side)))}
        if result.verdict != "unknown" or result.reason:
            return replace(result, witnessed=witnessed)
        stage = self._inquiry.ledger.program.nodes[result.node].site(result.site).stage
        own = [goal for goal in goals if goal.stage is stage]
        reasons = ["the bounds do not settle it"]
        if key in self._inquiry.witnesses.masked:
            reasons.append("the inputs found to break it fail an earlier requirement first")
        elif key in self._inquiry.witnesses.nearly:
            reasons.append("an input is likely to break it, but not for every result of the float operators before it")
        elif self._inquiry.ledger.program.fidelity[stage.index] < Fidelity.ENCLOSED:
            reasons.append("it lies behind an operator that cannot be replayed")
        elif self._was_left:
            wanted = 60 * math.ceil(self._inquiry.depths.timeout_for(goals) / 60 + 0.25)  # reading takes some too
            reasons.append(f"this large model is refuted already, so it was left; --timeout {wanted} would go on to it")
        else:
            reasons.append("no input was found that breaks it")
        reasons += filter(None, (self._in_the_way(stage), self._tactics.real.why_not(result.claim)))
        reasons += dict.fromkeys(filter(None, map(self._tactics.queue.cones.reason, own)))
        graph = self._inquiry.ledger.program.graph
        free = (i for i in graph.inputs if not graph.tensors[i].is_integer and graph.tensors[i].limit is None)
        if result.site == "quantise.stray" and (index := next(free, None)) is not None:
            reasons.append(f"input {graph.labels[index]!r} may be any float, so give its --input-range")
        reasons += [STOPPED[stopped]] if stopped else []
        reasons += [f"the memory ran out for {task}" for task in self._inquiry.spares.lost]
        local = next(
            filter(None, (self._tactics.attacks.local.get(goal.key) for goal in own if goal.key[0] == result.node)),
            None,
        )
        breaks = local and result.claim.limit and not result.claim.limit[0] <= local.value <= result.claim.limit[1]
        return replace(result, witnessed=witnessed, reason="; ".join(reasons), local=local if breaks else None)
