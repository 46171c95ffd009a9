"""The work on what the bounds leave open.

Rounds of search and of proof alternate, each with more effort than the last. Effort is counted in
steps and not in time, and the deadline only cuts the sequence short. So one seed makes the same
moves, and more time never gives a worse answer.
"""

import math
from collections.abc import Iterator, Mapping

from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.clock import Progress
from prover.data import Data
from prover.decide.annotating import Annotator
from prover.decide.goals import Goal
from prover.decide.inquiry import Inquiry
from prover.decide.ledger import Ledger
from prover.decide.schedule import Tactics
from prover.graph.inputs import bind_inputs, step_shapes
from prover.sources.source import Source
from prover.verdicts.results import Counterexample, Report, Sample
from prover_encodings.sites import Role

_LAST_ROUND = 14
"""Given up past it: rounds of search and proof, whatever `--timeout` allows."""

_BARREN_ROUNDS = 3
_ROUNDS_WITHOUT_SEARCH = 5
_ROUNDS_FOR_OTHER_WIDTHS, _LAST_SWEEP = 2, 3


class Rounds:
    def __init__(
        self, ledger: Ledger, request: Request, claims: list[Claim], seed: int, progress: Progress,
        data: Data | None = None, source: Source | None = None, timeout: float = math.inf,
    ) -> None:  # fmt: skip
        self._inquiry = Inquiry(ledger, request, claims, progress, timeout)
        self._tactics = Tactics(self._inquiry, seed, data or Data(), source)
        self.witnesses, self._agenda = self._inquiry.witnesses, self._inquiry.agenda
        self._tried: set[Sample] = set()

    def work(self) -> None:
        for _ in self.turns():
            pass

    def try_out(self, failures: Mapping[Claim, Counterexample]) -> None:
        """Inputs that break claims on another runtime, and so are likely to break these."""
        program, depths = self._inquiry.ledger.program, self._inquiry.depths
        for claim, failure in failures.items():
            if failure.sample in self._tried or self._inquiry.has_enough:
                continue
            self._tried.add(failure.sample)
            inputs = bind_inputs(program.graph, failure.sample.arrays)
            own = program.nodes[claim.node].stages if depths.is_large and claim.node in program.nodes else ()
            if sized := self._inquiry.ledger.context.sizes.of(step_shapes(program.graph, inputs)):
                # In a large model, it goes no further than the layer that it was made for.
                with self._agenda.before(own[-1].index + 1 if own else len(program.stages)):
                    batch = {tensor: values[None] for tensor, values in inputs.items()}
                    self.witnesses.offer(sized, batch, self._agenda.watched(), origins=[failure.sample.origin])

    def turns(self) -> Iterator[None]:
        """It pauses before each round, for the work on other runtimes."""
        for tactic in self._tactics.opening:
            tactic(0)
        for tactic in self._tactics.first_searches:
            if self._inquiry.has_enough:
                return
            tactic(0)
        yield from self._rounds(_LAST_ROUND)
        if self._inquiry.request.widths:  # the accumulators have had their time, and the other sites get what is left
            self._tactics.sweep(_LAST_SWEEP)
            self._agenda.roles = frozenset(Role)
            yield from self._rounds(_ROUNDS_FOR_OTHER_WIDTHS)

    def _rounds(self, count: int) -> Iterator[None]:
        total, barren = len(self._agenda.goals()), 0
        for number in range(count):
            if not (goals := self._agenda.goals()) or self._is_over(goals, number, barren) or self._inquiry.has_enough:
                return
            yield
            self._show(f"searching, round {number + 1}", total)
            for tactic in self._tactics.searches:
                tactic(number)
            if self._inquiry.has_enough:
                return
            self._show(f"proving, round {number + 1}", total)
            with self._inquiry.spares.attempt("a proof"):
                for tactic in self._tactics.proofs:
                    tactic(number)
            barren = barren + 1 if self._agenda.goals() == goals else 0

    def _show(self, doing: str, total: int) -> None:
        self._inquiry.progress(doing, max(total - len(self._agenda.goals()), 0), total)

    def _is_over(self, goals: list[Goal], number: int, barren: int) -> bool:
        """`barren` rounds in a row have settled nothing. The first round always runs."""
        if number == 0:
            return False
        # What is left only adds detail to a refutation. A strict graph is void from its first failure on.
        if self._agenda.verdict_is_known and (barren >= _BARREN_ROUNDS or self._inquiry.ledger.program.graph.strict):
            return True
        # No method can add to a visit of every state.
        if all(goal.stage in self._tactics.every_input.explored for goal in goals):
            return True
        # Where no search can get, only proofs are left, and those have had their chance.
        patience = 1 if all(map(self._tactics.queue.cones.exhausted, goals)) else _ROUNDS_WITHOUT_SEARCH
        return number >= patience and not any(map(self._tactics.attacks.can_reach, goals))

    def annotate(self, report: Report) -> Report:
        return Annotator(self._inquiry, self._tactics).annotate(report)
