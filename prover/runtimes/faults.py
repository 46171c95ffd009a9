"""How a runtime says that it has no kernel, or that its kernel goes wrong on a model's constants."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from prover.formats.reading.call import NotModelled
from prover_encodings.algebra import Interval
from prover_encodings.operators.faults import Check, KernelFault, Miscomputation, NoKernel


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


@dataclass
class Missing(Exception):
    what: str

    def as_operator(self, runtime: str) -> NoKernel:
        return NoKernel(f"{runtime} has no kernel for {self.what}")


class Doubt(NotModelled):
    """It is not known that the runtime runs this rightly, so it is not passed over even if it is harmless."""


def doubted_unless(condition: object, otherwise: str) -> None:
    if not condition:
        raise Doubt(otherwise)


def refuted_outside(site: str, value: int, limit: Interval, rule: str, outcome: Outcome) -> None:
    if not limit[0] <= value <= limit[1]:
        raise BrokenLimit(site, int(value), limit, rule, outcome)


def refuted_unless(site: str, condition: object, rule: str, outcome: Outcome) -> None:
    """For a rule that is about no integer. The site is 1 if it is broken."""
    refuted_outside(site, int(not condition), (0, 0), rule, outcome)


def unsupported_unless(condition: object, what: str) -> None:
    """`what` completes "it has no kernel for", as in "uint8 data"."""
    if not condition:
        raise Missing(what)


def off_by(steps: float, site: str, cause: str) -> Iterator[Check]:
    """For an error that does not depend on the input, or that nearly every input shows."""
    if not abs(steps) <= 1:
        yield Miscomputation(f"kernel.{site}", f"{cause}, which moves its result by up to {abs(steps):.3g} steps")
