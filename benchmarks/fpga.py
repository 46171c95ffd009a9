"""FINN's accumulator widths beside the proved and the reached ones: `python benchmarks/fpga.py [SECONDS]`."""

import json
import sys
from collections.abc import Iterable

from measure import SHARED, print_table

import prover

PUBLISHED = SHARED / "data" / "published"


def listed(bits: Iterable[int]) -> str:
    return ", ".join(map(str, bits))


def row(entry: dict, seconds: float) -> tuple[str, str, str, str, int]:
    report = prover.widths(PUBLISHED / entry["file"], timeout=seconds)
    sums = [result for result in report.claims if result.claim.sizing]
    return (
        f"`{entry['file'].removesuffix('.onnx')}`",
        listed(theirs["finn_bits"] for theirs in entry["sums"]),
        listed(result.bits(result.proved) for result in sums),
        listed(result.bits(result.reached) for result in sums),
        report.open_bits,
    )


if __name__ == "__main__":
    entries = [entry for entry in json.loads((PUBLISHED / "index.json").read_text()) if entry["topic"] == "fpga"]
    rows = [row(entry, float(sys.argv[1]) if sys.argv[1:] else 60) for entry in entries]
    print_table(["Model", "FINN's bits", "Proved", "Reached", "Open bits"], rows)
