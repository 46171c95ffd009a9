"""The tactics, and the order in which they are tried: cheap ones first, and searches before proofs."""

from collections.abc import Callable, Sequence

from prover.data import Data
from prover.decide.attacks import Attacks
from prover.decide.cone_queue import ConeQueue
from prover.decide.cones import Effort
from prover.decide.every_input import EveryInput
from prover.decide.induction import Induction
from prover.decide.inquiry import Inquiry
from prover.decide.lines import Lines
from prover.decide.own_inputs import OwnInputs
from prover.decide.quadratics import Quadratics
from prover.decide.real_runs import RealRuns
from prover.decide.transforms import Transforms
from prover.sources.source import Source
from prover_encodings.shapes import filled, size

_FIRST_SWEEP = 1 << 29  # operations
_ROUNDS_BEFORE_QUADRATICS = 2
_MOST_REFINED = 1 << 24
"""Given up past it: elements of all stages together, for a range for each element."""

Tactic = Callable[[int], None]
"""It takes the number of the round, with which its effort grows."""


class Tactics:
    def __init__(self, inquiry: Inquiry, seed: int, data: Data, source: Source | None) -> None:
        ledger, witnesses, self._inquiry, self._data = inquiry.ledger, inquiry.witnesses, inquiry, data
        self.own = OwnInputs(data, ledger, inquiry.request, inquiry.agenda, witnesses)
        self.attacks = Attacks(
            ledger, inquiry.agenda, witnesses, inquiry.request, ledger.judge.oracle.workers, seed, inquiry.spares
        )
        self.every_input, self.queue = EveryInput(inquiry), ConeQueue(inquiry)
        self.real, self._induction = RealRuns(source, ledger, witnesses), Induction(ledger, witnesses)
        self._lines, self._transforms = Lines(ledger), Transforms(ledger)
        self._quadratics = Quadratics(ledger, inquiry.progress)

    @property
    def opening(self) -> Sequence[Tactic]:
        return [
            self.invariants_by_rules,
            self.own_inputs,  # they are the most convincing counterexamples
            self.first_states,  # before any guess, because these streams are the shortest
            self.first_layers,  # in a large model, a fault there is found at a fraction of the cost
        ]

    @property
    def first_searches(self) -> Sequence[Tactic]:
        """Like the rounds, these are left out once a large model is refuted."""
        return [
            self.guesses,
            self.real_runs,
            self.first_sums,
        ]

    @property
    def searches(self) -> Sequence[Tactic]:
        return [self.sweep, self.more_states, self.climbs, self.nodes_alone]

    @property
    def proofs(self) -> Sequence[Tactic]:
        return [
            self.elements,
            self.transforms,
            self.invariants_by_rules,  # again, since the ranges of a step may have narrowed
            self.invariants_by_solver,
            self.lines,
            self.splitting,
            self.quadratics,
            self.queue.prove,
        ]

    # Searches

    def own_inputs(self, _: int) -> None:
        with self._inquiry.spares.attempt("your inputs"):
            self.own.run(self._inquiry.progress)
        if self.own.records:
            self.attacks.start_from(self.own.records)

    def first_states(self, _: int) -> None:
        self.every_input.explore(_FIRST_SWEEP)

    def first_layers(self, _: int) -> None:
        """It looks for one fault of each kind, since each has its own remedy."""
        agenda, broken = self._inquiry.agenda, self._inquiry.witnesses.broken
        if not self._inquiry.depths.is_large or self._inquiry.request.widths:
            return
        with agenda.before(self._inquiry.depths.horizon):
            if not broken:
                self.attacks.guess(1)
            for goal in agenda.goals():
                if goal.key[1] not in {claim.site for claim in broken}:
                    self.attacks.attack([goal], 1)

    def guesses(self, _: int) -> None:
        self.attacks.guess()

    def real_runs(self, _: int) -> None:
        with self._inquiry.spares.attempt("a real run"):
            self.real.run(self._data.inputs)

    def first_sums(self, _: int) -> None:
        if self._inquiry.request.widths:
            self.attacks.attack_first_sums()

    def sweep(self, number: int) -> None:
        """The first round sweeps little, as a cone may be far quicker."""
        self.every_input.sweep(_FIRST_SWEEP << 2 * number if number else _FIRST_SWEEP >> 4)

    def more_states(self, number: int) -> None:
        self.every_input.explore(_FIRST_SWEEP << number if number else 0)

    def climbs(self, number: int) -> None:
        self.attacks.attack(self._inquiry.agenda.goals(), number)

    def nodes_alone(self, number: int) -> None:
        """That settles nothing, but tells the user how an open claim could fail."""
        for goal in self._inquiry.agenda.goals() if number == 0 and not self._inquiry.request.widths else ():
            self.attacks.attack_alone(goal)

    # Proofs

    def elements(self, number: int) -> None:
        ledger, program = self._inquiry.ledger, self._inquiry.ledger.program
        held = (size(filled(s.shape, 1)) for s in program.stages if s.primitive.stored and s.args)
        if number == 0 and program.is_fixed and self._inquiry.agenda.goals() and sum(held) <= _MOST_REFINED:
            ledger.refine()

    def transforms(self, _: int) -> None:
        self._transforms.tighten(self._inquiry.unproved())

    def invariants_by_rules(self, _: int) -> None:
        self._induction.by_rules(self._inquiry.unproved())
        if self._inquiry.ledger.program.nexts:
            self._inquiry.seal()

    def invariants_by_solver(self, number: int) -> None:
        """In every other round, with the effort of the next."""
        if number % 2 == 0:
            self._induction.by_solver(self._inquiry.unproved(), Effort.of_round(number + 1, 1))

    def lines(self, number: int) -> None:
        self._lines.tighten(self._inquiry.unproved(), number)
        self._inquiry.seal()

    def splitting(self, _: int) -> None:
        self._lines.split(self._inquiry.unproved())
        self._inquiry.seal()

    def quadratics(self, number: int) -> None:
        """They are dear, so the others go first, and they are not spent on the details of a refutation."""
        matters = self._inquiry.request.widths or not self._inquiry.agenda.verdict_is_known
        if matters and number >= _ROUNDS_BEFORE_QUADRATICS:
            self._quadratics.tighten(self._inquiry.unproved(), number - _ROUNDS_BEFORE_QUADRATICS)
