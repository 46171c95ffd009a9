"""How a translator says that the runtime's kernel goes wrong on a model's constants, whatever the input."""

from dataclasses import dataclass
from enum import StrEnum

from prover_encodings.algebra import Interval
from prover_encodings.operators.faults import KernelFault


class Outcome(StrEnum):
    STOPS = "refuses the model or aborts"
    MISCOMPUTES = "miscomputes or fails"


STOPS, MISCOMPUTES = Outcome


@dataclass
class BrokenLimit(Exception):
    site: str
    value: int
    limit: Interval
    rule: str
    outcome: Outcome

    def as_operator(self, runtime: str) -> KernelFault:
        return KernelFault(f"kernel.{self.site}", self.value, self.limit, f"{self.rule}, or {runtime} {self.outcome}")


def fit(site: str, value: int, limit: Interval, rule: str, outcome: Outcome) -> None:
    if not limit[0] <= value <= limit[1]:
        raise BrokenLimit(site, int(value), limit, rule, outcome)


def insist(site: str, condition: object, rule: str, outcome: Outcome) -> None:
    """For a rule that is about no integer. The site is 1 if it is broken."""
    fit(site, int(not condition), (0, 0), rule, outcome)
