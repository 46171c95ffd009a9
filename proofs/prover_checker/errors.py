"""The ways in which a check can fail."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Tick = Callable[[], None]  # called often, and may raise to end the work


class Rejected(Exception):
    """Some evidence does not show what it was offered for."""


class Undecided(Exception):
    """The solver, the time or the memory did not suffice."""


class Unreadable(Exception):
    """The folder holds no bundle that this release can read."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Rejected(complaint)


@contextmanager
def damage(*passing: type[Exception]) -> Iterator[None]:
    """Evidence of the wrong form fails wherever it is first used, and is rejected like any other."""
    try:
        yield
    except MemoryError:
        raise Undecided("the memory ran out") from None
    except Exception as error:
        if isinstance(error, (Rejected, Undecided, Unreadable, *passing)):
            raise
        raise Rejected(f"it is damaged ({type(error).__name__}: {str(error)[:120]})") from error
