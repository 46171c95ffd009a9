"""Checks a proof bundle, with no part of the prover.

Exit codes: 0 proved; 1 refuted, or the bundle is rejected; 2 no bundle; 3 unknown, or not checked in full.
"""

import argparse
import sys
import time
from pathlib import Path

from . import bundle, checker, solver
from .errors import Rejected, Undecided, Unreadable, damage


def _check(folder: Path, seconds: float) -> tuple[list[str], str, str]:
    """What there is to say of the bundle, its verdict, and why."""
    end = time.monotonic() + seconds

    def tick() -> None:
        if time.monotonic() >= end:
            raise Undecided("the time ran out")

    manifest, files = bundle.read_files(folder)
    evidence, stated = bundle.read_evidence(manifest, files), manifest["verdict"]
    checked = checker.check(evidence, stated, lambda queries: (solver.ask(query, end) for query in queries), tick)
    counted = [outcome for outcome in evidence.outcomes if outcome.counts]
    proved, refuted = ([each.claim for each in counted if each.verdict == wanted] for wanted in ("proved", "refuted"))
    doubts = [claim for claim in proved if claim.stage in checked.on_sizes]
    lines = [f"question: {evidence.question}", *(f"assumed ({kind}): {text}" for kind, text in evidence.assumptions)]
    lines += [f"on the prover's word ({said}): {text}" for said, text in evidence.remarks]
    lines += [f"refuted: {c.site} of node {c.node} leaves {c.limit[0]}..{c.limit[1]}" for c in refuted]
    lines += [f"not checked in full: {c.site} of node {c.node}; it was checked at some sizes only" for c in doubts]
    given = any(evidence.program[i].op == "opaque" for example in evidence.counterexamples for i in example.inputs)
    lines += ["not checked in full: a counterexample was replayed with float results that the bundle states"] * given
    lines.append("that this program and these claims are a model's is checked by `prove check --model`")
    found = "unknown" if doubts and stated == "proved" else stated
    under = f"; assumptions: {len(evidence.assumptions)}" * bool(evidence.assumptions)
    return lines, found, f"{len(proved)} of {len(counted)} claims are proved{under}"


def main() -> int:
    parser = argparse.ArgumentParser("whg-check", description=__doc__)
    parser.add_argument("bundle", type=Path, help="the folder that `prove --proof` wrote")
    parser.add_argument("--timeout", type=float, default=float("inf"), metavar="SECONDS")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with damage():
            lines, verdict, why = _check(options.bundle, options.timeout)
    except (Rejected, Unreadable, Undecided, KeyboardInterrupt) as error:
        verdict = {"Rejected": "rejected", "Unreadable": "error"}.get(type(error).__name__, "unknown")
        lines, why = [], str(error) or "interrupted"
    for line in *lines, f"{options.bundle}: {verdict}: {why}":
        print(line if line.isprintable() else ascii(line)[1:-1])  # a bundle's text must not steer the terminal
    return {"proved": 0, "refuted": 1, "rejected": 1, "error": 2, "unknown": 3}[verdict]


if __name__ == "__main__":
    sys.exit(main())
