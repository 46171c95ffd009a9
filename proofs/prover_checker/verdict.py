"""Checks all the evidence of one run."""

from collections.abc import Callable
from typing import NamedTuple

from .checker import Checker
from .errors import require
from .evidence import Claim, Evidence
from .queries import Checked
from .runs import Replay
from .solver import Query, Solve


class Accepted(NamedTuple):
    checked: Checked
    queries: list[Query]  # all that Z3 found to hold
    unsettled: set[Claim]  # said to be proved, and inside their checked ranges, but Z3 gave up


def check(evidence: Evidence, stated: str, solve: Solve, tick: Callable[[], None]) -> Accepted:
    """Raises `Rejected` unless the evidence bears out each outcome, and those the `stated` verdict."""
    checker = Checker(evidence.program, solve, tick)
    checked = checker.check_ranges(evidence.ranges, evidence.certificates)
    accepted = Accepted(checked, [query for some in checker.accepted.values() for query in some], set())
    proved = [outcome.claim for outcome in evidence.outcomes if outcome.verdict == "proved"]
    for claims, queries, is_settled in checker.check_claims(checked, proved, evidence.exhaustive):
        accepted.queries.extend(queries if is_settled else ())
        accepted.unsettled.update(() if is_settled else claims)
    refuted = [(outcome.claim, outcome.counterexample) for outcome in evidence.outcomes if outcome.verdict == "refuted"]
    require(all(used in range(len(evidence.counterexamples)) for _, used in refuted), "a counterexample is missing")
    for number, example in enumerate(evidence.counterexamples):
        replay = Replay(evidence.program, evidence.requirements, example, tick)
        for claim in (claim for claim, used in refuted if used == number):
            replay.check(claim, checked.ranges)
    verdicts: set[str] = {o.verdict for o in evidence.outcomes if o.counts} or {"unknown"}
    verdicts |= {verdict for verdict, _ in evidence.remarks}
    found = "refuted" if "refuted" in verdicts else "proved" if verdicts == {"proved"} else "unknown"
    require(found == stated, f"it says {stated}, but its evidence says {found}")
    return accepted
