"""What is said, and which exit code is given, when something other than a claim fails."""

from dataclasses import dataclass

from prover.errors import InputError
from prover_checker.errors import Rejected

BAD_INPUT, UNKNOWN, INTERNAL_ERROR = 2, 3, 4


@dataclass(frozen=True)
class Failure:
    """`trace` is for a fault in this tool."""

    message: str
    code: int = BAD_INPUT
    trace: str = ""

    @staticmethod
    def of(error: Exception, model: str = "") -> "Failure":
        import traceback

        place = model and f"{model}: "
        if isinstance(error, InputError):
            return Failure(str(error))
        if isinstance(error, MemoryError):
            return Failure(f"{place}there is not enough memory for this {'model' if model else 'input'}")
        cause = f": the checker rejected the prover's own evidence ({error})" if isinstance(error, Rejected) else ""
        trace = "".join(traceback.format_exception(error))
        return Failure(f"{place}internal error{cause}; no verdict was reached", INTERNAL_ERROR, trace)
