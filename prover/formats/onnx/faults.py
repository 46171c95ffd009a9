"""What a node asks of its constants and types. A broken limit is a claim that every input refutes."""

from prover_encodings.algebra import Interval
from prover_encodings.operators.faults import KernelFault, NoKernel


class Refused(Exception):
    """The node cannot run, or is miscomputed, whatever the input."""

    def __init__(self, fault: KernelFault | NoKernel) -> None:
        self.fault = fault


def refuted_outside(site: str, value: int, limit: Interval, rule: str) -> None:
    if not limit[0] <= value <= limit[1]:
        raise Refused(KernelFault(site, value, limit, rule))


def refuted_unless(site: str, holds: object, rule: str) -> None:
    """For a condition that is no number. The site is 1 if it holds, and otherwise 0."""
    refuted_outside(site, int(bool(holds)), (1, 1), rule)


def unsupported_unless(holds: object, otherwise: str) -> None:
    if not holds:
        raise Refused(NoKernel(otherwise))
