"""The work on what the bounds leave open.

Rounds of search and of proof alternate, each with more effort than the last. Effort is counted in
steps and not in time, and the deadline only cuts the sequence short. So one seed makes the same
moves, and more time never gives a worse answer.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from prover.analysis.cone import Domain, combinations, count_combinations
from prover.analysis.reachable import MOST_INPUTS, Exploration, can_explore
from prover.analysis.sweep import as_tensors, input_domains, sweep
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.clock import Progress
from prover.data import Data
from prover.decide.attacks import Attacks
from prover.decide.cones import Cones, Effort
from prover.decide.goals import Agenda, Goal
from prover.decide.induction import Induction
from prover.decide.ledger import Ledger
from prover.decide.lines import Lines
from prover.decide.memory import Spares
from prover.decide.own_inputs import OwnInputs
from prover.decide.real_runs import RealRuns
from prover.decide.transforms import Transforms
from prover.decide.witnesses import Witnesses
from prover.graph.inputs import Inputs, bind_inputs, step_shapes
from prover.graph.run import Run
from prover.sources.source import Source
from prover.verdicts.conclude import TOLERANCE
from prover.verdicts.results import STOPPED, Report, Result, Sample, Witness
from prover_encodings.operators.onnxruntime import Unchanged
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import filled, size
from prover_encodings.sites import Role
from prover_encodings.stage import Stage

_LAST_ROUND = 14
"""Given up past it: rounds of search and proof, whatever `--timeout` allows."""

_BARREN_ROUNDS = 3
_ROUNDS_OF_WAITING = 3
_ROUNDS_WITHOUT_SEARCH = 5
_ROUNDS_FOR_OTHER_WIDTHS = 2
_MOST_REFINED = 1 << 24
"""Given up past it: elements of all stages together, for a range for each element."""

_FIRST_SWEEP = 1 << 29
_ELEMENTS_AT_ONCE = 1 << 18


class Rounds:
    def __init__(
        self, ledger: Ledger, request: Request, claims: list[Claim], seed: int, progress: Progress,
        data: Data | None = None, source: Source | None = None,
    ) -> None:  # fmt: skip
        self.ledger, self.request, self.progress, self.swept = ledger, request, progress, False
        self.witnesses = Witnesses(ledger, request, claims)
        self.agenda = Agenda(claims, ledger, self.witnesses)
        self.spares = Spares()
        self.own = OwnInputs(data or Data(), ledger, request, self.agenda, self.witnesses)
        self.attacks = Attacks(
            ledger, self.agenda, self.witnesses, request, ledger.judge.oracle.workers, seed, self.spares
        )
        self._data, self._real_runs = data or Data(), RealRuns(source, ledger, self.witnesses)
        self.lines, self.cones = Lines(ledger), Cones(ledger, self.witnesses)
        self.induction, self.transforms = Induction(ledger, self.witnesses), Transforms(ledger)
        self._exploration: Exploration | None = None
        self._has_tried_all = False
        self._tried: set[Sample] = set()

    def work(self) -> None:
        for _ in self.turns():
            pass

    def try_out(self, samples: Iterable[Sample]) -> None:
        """Inputs that break claims on another runtime, and so are likely to break these."""
        graph = self.ledger.program.graph
        for sample in (sample for sample in samples if sample not in self._tried):
            self._tried.add(sample)
            inputs = bind_inputs(graph, sample.arrays)
            if program := self.ledger.context.sizes.of(step_shapes(graph, inputs)):
                batch = {tensor: values[None] for tensor, values in inputs.items()}
                self.witnesses.offer(program, batch, self.agenda.watched(), origins=[sample.origin])

    def turns(self) -> Iterator[None]:
        """It pauses now and then, for the work on other runtimes."""
        self.induction.by_rules(self._unproved())
        self._seal_progress()
        with self.spares.attempt("your inputs"):  # first, since they are the most convincing counterexamples
            self.own.run(self.progress)
        if self.own.records:
            self.attacks.start_from(self.own.records)
        self._explore(_FIRST_SWEEP)  # before any guess, because its streams are the shortest
        self.attacks.guess()
        with self.spares.attempt("a real run"):
            self._real_runs.run(self._data.inputs)
        if self.request.widths:
            self.attacks.attack_first_sums()
        yield from self._rounds(_LAST_ROUND)
        if self.request.widths:
            self._sweep(_FIRST_SWEEP << 6)
            self.agenda.roles = frozenset(Role)
            yield from self._rounds(_ROUNDS_FOR_OTHER_WIDTHS)

    def _rounds(self, count: int) -> Iterator[None]:
        total, barren = len(self.agenda.goals()), 0
        for number in range(count):
            if not (goals := self.agenda.goals()) or self._hopeless(goals, number, barren):
                return
            yield
            self.progress(f"searching, round {number + 1}", max(total - len(goals), 0), total)
            self._sweep(_FIRST_SWEEP << 2 * number if number else _FIRST_SWEEP >> 4)  # a cone may be far quicker
            self._explore(_FIRST_SWEEP << number if number else 0)
            self.attacks.attack(self.agenda.goals(), number)
            for goal in self.agenda.goals() if number == 0 and not self.request.widths else ():
                self.attacks.attack_alone(goal)
            self.progress(f"proving, round {number + 1}", max(total - len(self.agenda.goals()), 0), total)
            with self.spares.attempt("a proof"):
                self._prove(number)
            barren = barren + 1 if self.agenda.goals() == goals else 0

    def _hopeless(self, goals: list[Goal], number: int, barren: int) -> bool:
        """`barren` rounds in a row have settled nothing."""
        # A strict graph is void from its first failure on, so the rest of it matters little.
        if self.agenda.verdict_is_known and number and (self.ledger.program.graph.strict or barren >= _BARREN_ROUNDS):
            return True
        explored = self._exploration.stages if self._exploration and self._exploration.is_complete else ()
        if number and all(goal.stage in explored for goal in goals):
            return True
        patience = 1 if all(map(self.cones.exhausted, goals)) else _ROUNDS_WITHOUT_SEARCH
        return number >= patience and not any(map(self.attacks.can_reach, goals))

    def _prove(self, number: int) -> None:
        ledger, program = self.ledger, self.ledger.program
        held = (size(filled(s.shape, 1)) for s in program.stages if s.primitive.stored and s.args)
        if number == 0 and program.is_fixed and self.agenda.goals() and sum(held) <= _MOST_REFINED:
            ledger.refine()
        self.transforms.tighten(self._unproved())
        self.induction.by_rules(self._unproved())
        if number % 2 == 0:
            self.induction.by_solver(self._unproved(), Effort.of_round(number + 1, 1))
        self.lines.tighten(self._unproved(), number)
        self._seal_progress()
        self.lines.split(self._unproved())
        self._seal_progress()
        self._prove_with_cones(number)

    def _prove_with_cones(self, number: int) -> None:
        own, goals = set(self.agenda.goals()), self._unproved()
        waiting, may_wait = self._waiting(), (number + 1) % _ROUNDS_OF_WAITING != 0
        effort = Effort.of_round(number, sum(goal.stage not in waiting for goal in goals))
        for goal in goals:
            now = self.agenda.current(goal) if goal in own and not (may_wait and goal.stage in waiting) else goal
            if now is None or not self.agenda.unproved(now) or (may_wait and now.stage in waiting):
                continue
            # For a width, an exact method may as well close all the open bits as the next one.
            aims = dict.fromkeys([replace(now, keep=now.reach), now])
            is_proved = any(self.cones.work_on(aim, effort, goal in own) for aim in aims)
            if is_proved or self.cones.exhausted(now) or not self.ledger.is_sealed:
                self._seal_progress()
                waiting = self._waiting()

    def _waiting(self) -> set[Stage]:
        """The stages behind a register that may yet be proved, whose goals may then come for free."""
        pending = {goal.stage for goal in self._unproved() if not self.cones.exhausted(goal)}
        waiting: set[Stage] = set()
        for stage in self.ledger.program.stages:
            is_pending = any(guard in pending for guard, _ in stage.guards) and not self.ledger.ranges.trusted(stage)
            if is_pending or not waiting.isdisjoint(stage.args):
                waiting.add(stage)
        return waiting

    def _unproved(self) -> list[Goal]:
        goals = self.agenda.goals()
        return sorted(filter(self.agenda.unproved, goals + self.agenda.supports(goals)), key=lambda g: g.stage.index)

    def _seal_progress(self) -> None:
        if not self.ledger.is_sealed:
            self.ledger.seal()
            self.cones.forget()

    def _sweep(self, budget: int) -> None:
        """Runs every input, if that takes no more than so many operations."""
        ledger, program = self.ledger, self.ledger.program
        domains = None if self.swept or program.states else input_domains(program, ledger.ranges)
        if domains is None:
            return
        if program.loops.ended_by:
            self._try_every_input(domains, budget)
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
        with self.spares.attempt("a proof"):
            ledger.admit(sweep(ledger.ranges, stages, ledger.context.deadline, watch))
        ledger.seal()

    def _try_every_input(self, domains: list[Domain], budget: int) -> None:
        """In or behind a loop that proves nothing, but it finds any counterexample."""
        program = self.ledger.program
        keys = [k for k, site in self.agenda.watched().items() if program.fidelity[site.stage.index] > Fidelity.NONE]
        elements = sum(size(stage.shape) for stage in program.stages if stage.args)
        if not self._has_tried_all and count_combinations(domains) * elements <= budget:
            self._has_tried_all = True
            for count, columns in combinations(domains, _ELEMENTS_AT_ONCE // max(elements, 1) + 1):
                self.witnesses.offer(program, as_tensors(program.inputs, columns, count), keys)

    def _explore(self, budget: int) -> None:
        """Goes on through the states of a small machine, for about so many operations."""
        ledger, program = self.ledger, self.ledger.program
        domains = input_domains(program, ledger.ranges) if program.states and self._exploration is None else None
        if domains and count_combinations(domains) <= MOST_INPUTS:
            sites = {k: site for k, site in self.agenda.watched().items() if can_explore(ledger.ranges, site.stage)}
            history = program.history(site.stage for site in sites.values())
            guards = [guard for stage in history if not ledger.ranges.trusted(stage) for guard, _ in stage.guards]
            states = [stage for stage in history if stage in program.nexts]
            stages = list(dict.fromkeys([*(site.stage for site in sites.values()), *guards, *states]))
            limits = [(sites[c.key].stage, c.limit) for c in ledger.judge.demands.claims if c.key in sites and c.limit]
            self._exploration = Exploration(ledger.ranges, domains, stages, limits) if sites else None
        if self._exploration and not self._exploration.is_complete:
            self._exploration.go_on(budget, ledger.context.deadline)
            for stream in self._exploration.streams():
                self.witnesses.offer(program, {t: steps[None] for t, steps in stream.items()}, self.agenda.watched())
            ledger.admit(self._exploration.facts())
            self._seal_progress()

    def annotate(self, report: Report) -> Report:
        goals = [] if self.request.widths else self.agenda.goals()
        claims = [self._annotated(result, goals, report.stopped) for result in report.claims]
        lost = [f"the memory ran out for {task}, which was given up" for task in self.spares.lost]
        program, seen = self.ledger.program, (result for result in claims if result.witnessed)
        if any(program.fidelity[program.nodes[r.node].site(r.site).stage.index] is Fidelity.ENCLOSED for r in seen):
            report = replace(report, assumptions=list(dict.fromkeys([*report.assumptions, TOLERANCE])))
        return self.own.annotate(replace(report, claims=claims, warnings=report.warnings + lost))

    def _in_the_way(self, stage: Stage) -> str:
        """Names the last operator before a stage that has no value at all or, failing that, no one value."""
        program = self.ledger.program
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
        elif key in self.witnesses.nearly:
            reasons.append("an input is likely to break it, but not for every result of the float operators before it")
        elif self.ledger.program.fidelity[stage.index] < Fidelity.ENCLOSED:
            reasons.append("it lies behind an operator that cannot be replayed")
        else:
            reasons.append("no input was found that breaks it")
        reasons += filter(None, (self._in_the_way(stage), self._real_runs.why_not(result.claim)))
        reasons += dict.fromkeys(filter(None, map(self.cones.reason, own)))
        graph = self.ledger.program.graph
        free = (i for i in graph.inputs if not graph.tensors[i].is_integer and graph.tensors[i].limit is None)
        if result.site == "quantise.stray" and (index := next(free, None)) is not None:
            reasons.append(f"input {graph.labels[index]!r} may be any float, so give its --input-range")
        reasons += [STOPPED[stopped]] if stopped else []
        reasons += [f"the memory ran out for {task}" for task in self.spares.lost]
        local = next(
            filter(None, (self.attacks.local.get(goal.key) for goal in own if goal.key[0] == result.node)), None
        )
        breaks = local and result.claim.limit and not result.claim.limit[0] <= local.value <= result.claim.limit[1]
        return replace(result, witnessed=witnessed, reason="; ".join(reasons), local=local if breaks else None)
