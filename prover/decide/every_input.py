"""Runs every input of a small model, or visits every state of a small machine."""

from collections.abc import Collection

from prover.analysis.cone import Domain, combinations, count_combinations
from prover.analysis.reachable import MOST_INPUTS, Exploration, can_explore
from prover.analysis.sweep import as_tensors, input_domains, sweep
from prover.decide.inquiry import Inquiry
from prover.graph.inputs import Inputs
from prover.graph.run import Run
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import size
from prover_encodings.stage import Stage

_ELEMENTS_AT_ONCE = 1 << 18


class EveryInput:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self._exploration: Exploration | None = None
        self._has_swept = self._has_tried_all = False

    @property
    def explored(self) -> Collection[Stage]:
        """Those whose values are known in every reachable state."""
        return self._exploration.stages if self._exploration and self._exploration.is_complete else ()

    def sweep(self, budget: int) -> None:
        """Runs every input, if that takes no more than so many operations."""
        ledger, program = self._inquiry.ledger, self._inquiry.ledger.program
        domains = None if self._has_swept or program.states else input_domains(program, ledger.ranges)
        if domains is None:
            return
        if program.loops.ended_by:
            self._try_every_input(domains, budget)
        watched = {
            k: s for k, s in self._inquiry.agenda.watched().items() if program.fidelity[s.stage.index] is Fidelity.EXACT
        }
        before = program.ancestors(site.stage for site in watched.values())
        guards = [guard for stage in before if not ledger.ranges.trusted(stage) for guard, _ in stage.guards]
        stages = sorted({*(site.stage for site in watched.values()), *guards}, key=lambda stage: stage.index)
        if (
            not stages
            or count_combinations(domains) * sum(size(s.shape) for s in program.ancestors(stages) if s.args) > budget
        ):
            return

        def watch(batch: Inputs, run: Run) -> None:
            self._inquiry.witnesses.offer(program, batch, watched, run)

        self._has_swept = True
        with self._inquiry.spares.attempt("a proof"):
            ledger.admit(sweep(ledger.ranges, stages, ledger.context.deadline, watch))
        ledger.seal()

    def _try_every_input(self, domains: list[Domain], budget: int) -> None:
        """In or behind a loop that proves nothing, but it finds any counterexample."""
        program = self._inquiry.ledger.program
        keys = [
            k
            for k, site in self._inquiry.agenda.watched().items()
            if program.fidelity[site.stage.index] > Fidelity.NONE
        ]
        elements = sum(size(stage.shape) for stage in program.stages if stage.args)
        if not self._has_tried_all and count_combinations(domains) * elements <= budget:
            self._has_tried_all = True
            for count, columns in combinations(domains, _ELEMENTS_AT_ONCE // max(elements, 1) + 1):
                self._inquiry.witnesses.offer(program, as_tensors(program.inputs, columns, count), keys)

    def explore(self, budget: int) -> None:
        """Goes on through the states of a small machine, for about so many operations."""
        ledger, program = self._inquiry.ledger, self._inquiry.ledger.program
        domains = input_domains(program, ledger.ranges) if program.states and self._exploration is None else None
        if domains and count_combinations(domains) <= MOST_INPUTS:
            sites = {
                k: site for k, site in self._inquiry.agenda.watched().items() if can_explore(ledger.ranges, site.stage)
            }
            history = program.history(site.stage for site in sites.values())
            guards = [guard for stage in history if not ledger.ranges.trusted(stage) for guard, _ in stage.guards]
            states = [stage for stage in history if stage in program.nexts]
            stages = list(dict.fromkeys([*(site.stage for site in sites.values()), *guards, *states]))
            limits = [(sites[c.key].stage, c.limit) for c in ledger.judge.demands.claims if c.key in sites and c.limit]
            self._exploration = Exploration(ledger.ranges, domains, stages, limits) if sites else None
        if self._exploration and not self._exploration.is_complete:
            self._exploration.go_on(budget, ledger.context.deadline)
            for stream in self._exploration.streams():
                self._inquiry.witnesses.offer(
                    program, {t: steps[None] for t, steps in stream.items()}, self._inquiry.agenda.watched()
                )
            ledger.admit(self._exploration.facts())
            self._inquiry.seal()
