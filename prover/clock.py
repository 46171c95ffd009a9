"""The time budget of a run."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

Progress = Callable[[str, int, int], None]
"""Is told what is being done, how much of it is done, and how much there is."""

_GRACE_SECONDS = 0.25  # for work that looks at the clock to stop by itself
_LEAST_SECONDS = 1  # in which a small model is read and its claims are listed, however short the budget
_YEAR = 3e7


class OutOfTime(Exception):
    """Ends the work at the deadline; what was decided until then stands."""


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf

    @staticmethod
    def after(seconds: float) -> "Deadline":
        return Deadline(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        return self.at - time.monotonic()

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Raises `OutOfTime` even in work that never looks at the clock. Only the main thread can be stopped so."""
        can_ring = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
        if self.left > _YEAR or not can_ring or signal.getsignal(signal.SIGALRM) is None:
            yield
            return
        started, (former, interval) = time.monotonic(), signal.setitimer(signal.ITIMER_REAL, 0)
        handler = signal.signal(signal.SIGALRM, _ring)
        try:
            # It rings again, in case the first exception is raised where Python ignores it.
            signal.setitimer(signal.ITIMER_REAL, max(self.left + _GRACE_SECONDS, _LEAST_SECONDS), _LEAST_SECONDS)
            yield
        finally:
            try:
                signal.setitimer(signal.ITIMER_REAL, 0)
            finally:
                signal.signal(signal.SIGALRM, handler)
                signal.setitimer(
                    signal.ITIMER_REAL, former and max(started + former - time.monotonic(), 1e-3), interval
                )

    def __reduce__(self) -> tuple[object, tuple[float]]:
        # Another machine has another clock.
        return Deadline.after, (self.left,)


def _ring(_: int, frame: FrameType | None) -> None:
    """An import is let finish: half a module would spoil the next model's run."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    if frame is None:
        raise OutOfTime
