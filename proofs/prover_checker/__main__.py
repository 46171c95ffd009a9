"""Checks a proof bundle, with no part of the prover.

Exit codes: 0 proved; 1 refuted, or the bundle is rejected; 2 no bundle; 3 unknown, or not checked in full.
"""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import bundle, checker, solver
from .errors import Rejected, Undecided, Unreadable, damage
from .evidence import Claim, Evidence

_EXIT_CODES = {"proved": 0, "refuted": 1, "rejected": 1, "error": 2, "unknown": 3}


def _check(folder: Path, seconds: float) -> tuple[list[str], str, str]:
    """What there is to say of the bundle, its verdict, and why."""
    end = time.monotonic() + seconds

    def tick() -> None:
        if time.monotonic() >= end:
            raise Undecided("the time ran out")

    def solve(queries: Iterable[solver.Query]) -> Iterator[str]:
        return (solver.ask(query, end) for query in queries)

    parts = bundle.parts(*bundle.read_files(folder))
    lines, verdicts, proved, total, assumptions = [], [], 0, 0, set[object]()
    for name, verdict, files in parts:
        evidence = bundle.read_evidence(files)
        checked = checker.check(evidence, verdict, solve, tick)
        doubts = [claim for claim in _claims(evidence, "proved") if claim.stage in checked.on_sizes]
        verdicts.append("unknown" if doubts and verdict == "proved" else verdict)
        if len(parts) > 1:
            lines.append(f"part ./{name}: {verdicts[-1]}")
        lines += _account(evidence, doubts)
        proved += len(_claims(evidence, "proved"))
        total += sum(outcome.counts for outcome in evidence.outcomes)
        assumptions.update(evidence.assumptions)

    lines.append("that this program and these claims are a model's is checked by `prove check --model`")
    why = f"{proved} of {total} claim{'s' * (total != 1)} {'is' if proved == 1 else 'are'} proved"
    why += f"; assumptions: {len(assumptions)}" if assumptions else ""
    return lines, bundle.worst(verdicts), why


def _claims(evidence: Evidence, verdict: str) -> list[Claim]:
    return [outcome.claim for outcome in evidence.outcomes if outcome.counts and outcome.verdict == verdict]


def _account(evidence: Evidence, doubts: list[Claim]) -> Iterator[str]:
    yield f"question: {evidence.question}"
    for kind, text in evidence.assumptions:
        yield f"assumed ({kind}): {text}"
    for verdict, text in evidence.remarks:
        yield f"on the prover's word ({verdict}): {text}"
    for claim in _claims(evidence, "refuted"):
        yield f"refuted: {claim.site} of node {claim.node} leaves {claim.limit[0]}..{claim.limit[1]}"
    for claim in doubts:
        yield f"not checked in full: {claim.site} of node {claim.node}; it was checked at some sizes only"
    given = [evidence.program[index] for example in evidence.counterexamples for index in example.inputs]
    if any(stage.op == "opaque" for stage in given):
        yield "not checked in full: a counterexample was replayed with float results that the bundle states"
    if any(stage.guards for stage in given):
        yield "not checked in full: the bundle states what a register holds after it overflows"


def _outcome(folder: Path, seconds: float) -> tuple[list[str], str, str]:
    try:
        with damage():
            return _check(folder, seconds)
    except Rejected as error:
        return [], "rejected", str(error)
    except Unreadable as error:
        return [], "error", str(error)
    except Undecided as error:
        return [], "unknown", str(error)
    except KeyboardInterrupt:
        return [], "unknown", "interrupted"


def main() -> int:
    parser = argparse.ArgumentParser("whg-check", description=__doc__)
    parser.add_argument("bundle", type=Path, help="the folder that `prove --proof` wrote")
    parser.add_argument("--timeout", type=float, default=float("inf"), metavar="SECONDS")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    lines, verdict, why = _outcome(options.bundle, options.timeout)
    for line in *lines, f"{options.bundle}: {verdict}: {why}":
        print(line if line.isprintable() else ascii(line)[1:-1])  # a bundle's text must not steer the terminal
    return _EXIT_CODES[verdict]


if __name__ == "__main__":
    sys.exit(main())
