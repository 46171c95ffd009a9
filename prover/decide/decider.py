"""The order of work.

Rounds of search and of proof alternate, each with more effort than the last. Effort is counted in
steps and not in time, and the deadline only cuts the sequence short. So one seed makes the same
moves, and more time never gives a worse answer.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime
from prover.decide.attacks import Attacks
from prover.decide.cones import Cones, Effort
from prover.decide.goals import Agenda, Goal
from prover.decide.lines import Lines
from prover.decide.oracle import Oracle
from prover.decide.witnesses import Witnesses
from prover.graph.model import Graph
from prover.graph.run import Inputs, Run
from prover.proof.cone import count_combinations
from prover.proof.facts import EveryInput, Refinement
from prover.proof.ledger import Ledger
from prover.proof.sweep import input_domains
from prover.verdicts.conclude import conclude, open_ledger, outline
from prover.verdicts.results import Report, Result, Witness
from prover.workers import Workers
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import size
from prover_encodings.sites import Role

Progress = Callable[[str, int, int], None]
"""Is told what is being done, how much of it is done, and how much there is."""

_LAST_ROUND = 14
_BARREN_ROUNDS = 3
_ROUNDS_WITHOUT_SEARCH = 5
_ROUNDS_FOR_OTHER_WIDTHS = 2
_MOST_REFINED = 1 << 24
_FIRST_SWEEP = 1 << 29


@dataclass(frozen=True)
class Settings:
    timeout: float = 60
    seed: int = 0
    exhaustive: bool = False


@dataclass(frozen=True)
class Decision:
    """There is no ledger if the time ran out before the ranges were known."""

    report: Report
    ledger: Ledger | None


def decide(
    model: str,
    graph: Graph,
    request: Request,
    settings: Settings,
    workers: Workers | None = None,
    progress: Progress | None = None,
) -> Decision:
    deadline, workers = Deadline.after(settings.timeout), workers or Workers()
    program = request.lower(graph)
    demands, oracle = request.demands(program), Oracle(workers, deadline)
    try:
        ledger = open_ledger(program, demands, oracle.prove_all, deadline, settings.exhaustive)
    except (OutOfTime, KeyboardInterrupt) as stop:
        report = outline(model, graph, demands)
        for claim in demands.claims:
            name, op, role = (
                graph.node_name(claim.node),
                graph.nodes[claim.node].operator.name,
                program.nodes[claim.node].site(claim.site).role,
            )
            report.claims.append(
                Result(claim, name, op, role, "unknown", None, reason="the time ran out before the bounds were known")
            )
        return Decision(replace(report, stopped=_cause(stop)), None)
    witnesses = Witnesses(ledger, request, demands.claims)
    agenda = Agenda(demands.claims, ledger, witnesses)
    attacks = Attacks(ledger, agenda, witnesses, request, workers, settings.seed)
    decider = _Decider(
        ledger,
        agenda,
        witnesses,
        attacks,
        Lines(ledger),
        Cones(ledger, witnesses, oracle),
        request,
        progress or (lambda *_: None),
    )
    stopped = ""
    try:
        if demands.claims:
            decider.work()
    except (OutOfTime, KeyboardInterrupt) as stop:
        stopped = _cause(stop)
    report = conclude(model, ledger, demands, witnesses.broken)
    goals = agenda.goals() if not request.widths else []
    return Decision(
        replace(report, claims=[decider.annotated(r, goals, stopped) for r in report.claims], stopped=stopped), ledger
    )


def _cause(stop: BaseException) -> str:
    return "timeout" if isinstance(stop, OutOfTime) else "interrupt"


@dataclass
class _Decider:
    ledger: Ledger
    agenda: Agenda
    witnesses: Witnesses
    attacks: Attacks
    lines: Lines
    cones: Cones
    request: Request
    progress: Progress
    swept: bool = False

    def work(self) -> None:
        nodes = len(self.ledger.program.nodes)
        closed = iter(range(1, nodes + 1))
        self.ledger.seal(lambda: self.progress("closing nodes", next(closed), nodes))
        if not self.agenda.watched():
            return
        self.attacks.guess()
        self._rounds(_LAST_ROUND)
        if self.request.widths:
            self._sweep(_FIRST_SWEEP << 6)
            self.agenda.roles = frozenset(Role)
            self._rounds(_ROUNDS_FOR_OTHER_WIDTHS)

    def _rounds(self, count: int) -> None:
        total, barren = len(self.agenda.goals()), 0
        for number in range(count):
            if not (goals := self.agenda.goals()) or self._hopeless(goals, number, barren):
                return
            self.progress(f"searching, round {number + 1}", max(total - len(goals), 0), total)
            self._sweep(_FIRST_SWEEP << 2 * number)
            self.attacks.attack(self.agenda.goals(), number)
            for goal in self.agenda.goals() if number == 0 and not self.request.widths else ():
                self.attacks.attack_alone(goal)
            self.progress(f"proving, round {number + 1}", max(total - len(self.agenda.goals()), 0), total)
            self._prove(number)
            barren = barren + 1 if self.agenda.goals() == goals else 0

    def _hopeless(self, goals: list[Goal], number: int, barren: int) -> bool:
        """`barren` rounds in a row have settled nothing."""
        # A strict graph is void from its first failure on, so the rest of it matters little.
        if self.agenda.verdict_is_known and number and (self.ledger.program.graph.strict or barren >= _BARREN_ROUNDS):
            return True
        patience = 1 if all(map(self.cones.exhausted, goals)) else _ROUNDS_WITHOUT_SEARCH
        return number >= patience and not any(map(self.attacks.can_reach, goals))

    def _prove(self, number: int) -> None:
        ledger, program = self.ledger, self.ledger.program
        held = (size(stage.shape) for stage in program.stages if stage.primitive.stored and stage.args)
        if number == 0 and program.is_fixed and self.agenda.goals() and sum(held) <= _MOST_REFINED:
            ledger.admit(Refinement())
        self.lines.tighten(self._unproved(), number)
        for _, same in itertools.groupby(self._unproved(), lambda goal: goal.stage):
            self.lines.split(list(same), number)
        self._seal_progress()
        own = self.agenda.goals()
        for goal in self._unproved():
            now = self.agenda.current(goal) if goal in own else goal
            if (
                now
                and self.agenda.unproved(now)
                and self.cones.work_on(now, Effort.of_round(number, len(own)), goal in own)
            ):
                self._seal_progress()

    def _unproved(self) -> list[Goal]:
        goals = self.agenda.goals()
        return sorted(filter(self.agenda.unproved, goals + self.agenda.supports(goals)), key=lambda g: g.stage.index)

    def _seal_progress(self) -> None:
        if len(self.ledger.facts) > len(self.ledger.sealed.facts):
            self.ledger.seal()
            self.cones.forget()

    def _sweep(self, budget: int) -> None:
        """Runs every input, if that takes no more than so many operations."""
        ledger, program = self.ledger, self.ledger.program
        domains = None if self.swept else input_domains(program, ledger.ranges)
        if domains is None:
            return
        watched = {k: s for k, s in self.agenda.watched().items() if program.fidelity[s.stage.index] is Fidelity.EXACT}
        before = program.ancestors(site.stage for site in watched.values())
        guards = [guard for stage in before if not ledger.ranges.trusted(stage) for guard, _ in stage.guards]
        stages = sorted({*(site.stage for site in watched.values()), *guards}, key=lambda stage: stage.index)
        if (
            not stages
            or count_combinations(domains) * sum(size(s.shape) for s in program.ancestors(stages) if s.args) > budget
        ):
            return

        def watch(batch: Inputs, run: Run) -> None:
            self.witnesses.offer(program, batch, watched, run)

        self.swept = True
        ledger.context.watch = watch
        try:
            ledger.admit(EveryInput(tuple(stage.index for stage in stages)))
        finally:
            ledger.context.watch = None
        ledger.seal()

    def annotated(self, result: Result, goals: list[Goal], stopped: str) -> Result:
        """Adds what the search knows: the furthest values, and why a claim is still open."""
        key, records = result.claim.key, self.witnesses.records
        shown = result.verdict != "proved" or result.claim.limit is None
        witnessed = {side: Witness(r.value, r.sample) for side in (-1, 1) if shown and (r := records.get((key, side)))}
        if result.verdict != "unknown" or result.reason:
            return replace(result, witnessed=witnessed)
        stage = self.ledger.program.nodes[result.node].site(result.site).stage
        own = [goal for goal in goals if goal.stage is stage]
        reasons = ["the bounds do not settle it"]
        if key in self.witnesses.masked:
            reasons.append("the inputs found to break it fail an earlier requirement first")
        elif self.ledger.program.fidelity[stage.index] < Fidelity.ALLOWED:
            reasons.append("it lies behind an operator that cannot be replayed")
        else:
            reasons.append("no input was found that breaks it")
        reasons += dict.fromkeys(filter(None, map(self.cones.reason, own)))
        reasons += {"timeout": ["the time ran out"], "interrupt": ["the run was interrupted"]}.get(stopped, [])
        local = next(
            filter(None, (self.attacks.local.get(goal.key) for goal in own if goal.key[0] == result.node)), None
        )
        breaks = local and result.claim.limit and not result.claim.limit[0] <= local.value <= result.claim.limit[1]
        return replace(result, witnessed=witnessed, reason="; ".join(reasons), local=local if breaks else None)
