"""The time budget of a run."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

Progress = Callable[[str, int, int], None]
"""Is told what is being done, how much of it is done, and how much there is."""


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

    def __reduce__(self) -> tuple[object, tuple[float]]:
        # Another machine has another clock.
        return Deadline.after, (self.left,)
