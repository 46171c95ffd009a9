"""Several pieces of work share one deadline by taking turns."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from prover import interrupts
from prover.clock import Deadline, OutOfTime

STOPS = OutOfTime, KeyboardInterrupt, MemoryError
"""What cuts work short without making it void."""


def cause_of(stop: BaseException) -> str:
    """As a report's `stopped` has it."""
    if isinstance(stop, KeyboardInterrupt):
        return "interrupt"
    return "memory" if isinstance(stop, MemoryError) else "timeout"


class Work(Protocol):
    is_finished: bool


W = TypeVar("W", bound=Work)


def take_turns(works: Sequence[W], turn: Callable[[W], object], deadline: Deadline) -> str:
    """Until all are finished; or else it says what cut them short."""
    try:
        with interrupts.allowed(), deadline.enforced():
            while unfinished := [work for work in works if not work.is_finished]:
                for work in unfinished:
                    turn(work)
    except STOPS as stop:
        return cause_of(stop)
    return ""
