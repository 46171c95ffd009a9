"""All that the tactics share while they work on one graph."""

from collections.abc import Sequence

from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.clock import Progress
from prover.decide.depths import Depths
from prover.decide.goals import Agenda, Goal
from prover.decide.ledger import Ledger
from prover.decide.memory import Spares
from prover.decide.witnesses import Witnesses


class Inquiry:
    """Tactics change it in only two ways: they admit facts to the `ledger`, and offer inputs to the `witnesses`.

    The `agenda` keeps nothing of its own, and tells from those two what is still open.
    """

    def __init__(
        self, ledger: Ledger, request: Request, claims: Sequence[Claim], progress: Progress, timeout: float
    ) -> None:
        self.ledger, self.request, self.progress = ledger, request, progress
        self.witnesses = Witnesses(ledger, request, list(claims))
        self.agenda = Agenda(claims, ledger, self.witnesses)
        self.spares, self.depths = Spares(), Depths(ledger.program)
        self._timeout = timeout

    @property
    def has_enough(self) -> bool:
        """Whether a large model has its verdict, and the search for more faults would take too much of the time."""
        is_detail = self.depths.is_large and self.agenda.verdict_is_known
        return is_detail and self.depths.timeout_for(self.agenda.goals()) > self._timeout

    def unproved(self) -> list[Goal]:
        """The goals that a proof may work on, in running order. Some nobody asked for, but they would help."""
        goals = self.agenda.goals()
        return sorted(filter(self.agenda.unproved, goals + self.agenda.supports(goals)), key=lambda g: g.stage.index)

    def seal(self) -> None:
        """Has the judge accept the ranges as they now are, so that they stand if the time runs out."""
        self.ledger.seal()
