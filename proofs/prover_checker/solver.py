"""Puts a query to Z3."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

Solve = Callable[[Iterable["Query"]], Iterator[str]]  # answers each: "holds", "violated", "vacuous" or "unknown"
# Z3 bit-blasting in its core, solving bit-vectors as integers, or preprocessing first: `smt.bv.solver`, and the command
ENGINES = {"bits": (0, "(check-sat)"), "integers": (2, "(check-sat-using smt)"), "sat": (0, "(check-sat-using qfbv)")}


class Query(NamedTuple):
    """Two checks in SMT-LIB: that the assumptions can hold, then whether a violation can too."""

    assumptions: str
    violation: str
    as_integers: bool = False  # a hint to solve the bit-vectors as integers, which does not change the meaning

    @property
    def text(self) -> str:
        return f"(set-logic QF_BV)\n{self.assumptions}(check-sat)\n(assert {self.violation})\n(check-sat)\n"


def turns(query: Query) -> Iterator[tuple[str, int]]:
    """Engines to try, with ever more of Z3's resource limit, which unlike time gives the same answer on every run."""
    millions = {"integers": 8, "sat": 4} if query.as_integers else {"bits": 1, "sat": 16, "integers": 2}
    return ((engine, effort * 10**6 << 2 * turn) for turn in range(4) for engine, effort in millions.items())


def ask(query: Query, end: float) -> str:
    """Gives up when the monotonic clock gets to `end`."""
    import z3  # slow to load, and the prover brings its own way to Z3

    def evaluate(commands: str) -> str:
        with suppress(z3.Z3Exception):  # which is how it may say that a limit was reached
            return str(z3.Z3_eval_smtlib2_string(z3.main_ctx().ref(), commands)).strip()
        return "unknown"

    for engine, effort in turns(query):
        (mode, check), milliseconds = ENGINES[engine], int(min(max(end - time.monotonic(), 0), 1e6) * 1000) + 1
        options = {"smt.bv.solver": mode, "rlimit": effort, "timeout": milliseconds}
        evaluate(f"(reset){''.join(f'(set-option :{name} {value})' for name, value in options.items())}(push)")
        if (possible := evaluate(query.assumptions + check)) == "unsat":
            return "vacuous"
        if possible == "sat" and (violated := evaluate(f"(assert {query.violation}){check}")) in ("sat", "unsat"):
            return "violated" if violated == "sat" else "holds"
    return "unknown"
