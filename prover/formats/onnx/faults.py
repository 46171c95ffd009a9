"""What a node asks of its constants and types. A broken limit is a claim that every input refutes."""

from prover_encodings.algebra import Interval
from prover_encodings.operators.faults import KernelFault, NoKernel


class Refused(Exception):
    """The node cannot run, or is miscomputed, whatever the input."""

    def __init__(self, fault: KernelFault | NoKernel) -> None:
        self.fault = fault


def require_within(site: str, value: int, limit: Interval, rule: str) -> None:
    if not limit[0] <= value <= limit[1]:
        raise Refused(KernelFault(site, value, limit, rule))


def require(site: str, holds: object, rule: str) -> None:
    """For a condition that is no number. The site is 1 if it holds, and otherwise 0."""
    require_within(site, int(bool(holds)), (1, 1), rule)


def has_kernel(holds: object, otherwise: str) -> None:
    if not holds:
        raise Refused(NoKernel(otherwise))
