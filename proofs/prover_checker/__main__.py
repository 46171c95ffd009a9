"""Checks a proof bundle, with no part of the prover.

Exit codes: 0 proved; 1 refuted, or the bundle is rejected; 2 no bundle; 3 unknown, or not checked in full.
"""

import argparse
import math
import sys
import time
from pathlib import Path

from . import bundle, checker, solver
from .errors import Rejected, Undecided, Unreadable, damage


def _say(line: str) -> None:
    print(ascii(line)[1:-1] if not line.isprintable() else line)  # a bundle's text must not steer the terminal


def _check(folder: Path, seconds: float) -> int:
    end = time.monotonic() + seconds

    def tick() -> None:
        if time.monotonic() >= end:
            raise Undecided("the time ran out")

    manifest, files = bundle.read_files(folder)
    evidence, stated = bundle.read_evidence(manifest, files), manifest["verdict"]
    checked = checker.check(evidence, stated, lambda queries: (solver.ask(query, end) for query in queries), tick)
    counted = [outcome for outcome in evidence.outcomes if outcome.counts]
    proved = [outcome.claim for outcome in counted if outcome.verdict == "proved"]
    doubts = [claim for claim in proved if claim.stage in checked.on_sizes]
    _say(f"question: {evidence.question}")
    for kind, text in evidence.assumptions:
        _say(f"assumed ({kind}): {text}")
    for said, text in evidence.remarks:
        _say(f"on the prover's word ({said}): {text}")
    for claim in (outcome.claim for outcome in counted if outcome.verdict == "refuted"):
        _say(f"refuted: {claim.site} of node {claim.node} leaves {claim.limit[0]}..{claim.limit[1]}")
    for claim in doubts:
        _say(f"not checked in full: {claim.site} of node {claim.node}; it was checked at some sizes only")
    _say("that this program and these claims are a model's is checked by `prove check --model`")
    found = "unknown" if doubts and stated == "proved" else stated
    _say(f"{folder}: {found}: {len(proved)} of {len(counted)} claims are proved")
    return {"proved": 0, "refuted": 1, "unknown": 3}[found]


def main() -> int:
    parser = argparse.ArgumentParser("whg-check", description=__doc__)
    parser.add_argument("bundle", type=Path, help="the folder that `prove --proof` wrote")
    parser.add_argument("--timeout", type=float, default=math.inf, metavar="SECONDS")
    options = parser.parse_args()
    try:
        with damage():
            return _check(options.bundle, options.timeout)
    except (Rejected, Unreadable, Undecided, KeyboardInterrupt) as error:
        word, code = {"Rejected": ("rejected", 1), "Unreadable": ("error", 2)}.get(type(error).__name__, ("unknown", 3))
        _say(f"{options.bundle}: {word}: {str(error) or 'interrupted'}")
        return code


if __name__ == "__main__":
    sys.exit(main())
