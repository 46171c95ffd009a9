"""How a mend ends when it does not get to a file."""

from collections.abc import Sequence

from prover.decide.turns import STOPS, cause_of
from prover.editing.layer import NotEditable
from prover.mend.results import Mending, Obstacle
from prover.verdicts.results import STOPPED, Report

MORE_TIME = "allow more with --timeout"


class Stubborn(Exception):
    """It is known which parts of the model cannot be mended."""

    def __init__(self, obstacles: Sequence[Obstacle]) -> None:
        self.obstacles = obstacles


ENDS = *STOPS, NotEditable, Stubborn


def unmended(original: Report, end: BaseException) -> Mending:
    """The report on the model as it was, with what stood in the way. `end` is one of `ENDS`."""
    if isinstance(end, Stubborn):
        return original.extended(Mending, unmended=end.obstacles)
    if isinstance(end, NotEditable):
        return original.extended(Mending, unmended=[Obstacle(None, original.reason, str(end), end.advice)])
    cause = cause_of(end)
    obstacle = Obstacle(None, original.reason, STOPPED[cause], MORE_TIME * (cause == "timeout"))
    return original.extended(Mending, stopped=cause, unmended=[obstacle])
