"""Comparing the four MLPerf Tiny models on two runtimes, beside proving them on one: `python benchmarks/compare.py`.

Each is a whole process, and its time is that of the processor, with its solvers'. The search for the furthest
difference is left out.
"""

import argparse
import resource
import sys
from collections.abc import Sequence

from measure import PROVE, SHARED, cost, print_table

MODELS = "anomaly", "kws", "resnet8", "vww"
OTHERS = "cmsis-nn", "litert", "litert-default"
COMPARE = """
import functools, sys
from prover.__main__ import main
from prover.comparison import comparing
comparing.compare = functools.partial(comparing.compare, far=False)
main()
"""


def seconds(command: Sequence[object]) -> float:
    """It must end as proved or refuted."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    cost(command, (0, 1), watch_memory=False)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def commands(name: str) -> list[list[object]]:
    given = SHARED / f"data/models/mlperf_{name}.tflite", "--timeout", 3600, "--runtime", "micro"
    return [[*PROVE, *given], *([sys.executable, "-c", COMPARE, "compare", *given, "--runtime", b] for b in OTHERS)]


def row(name: str, repeats: int) -> list[str]:
    turns = [list(map(seconds, commands(name))) for _ in range(repeats)]
    proving, *comparing = map(min, zip(*turns, strict=True))
    return [f"`mlperf_{name}`", f"{proving:.2f}", *(f"{each / proving:.1f}" for each in comparing)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the best counts")
    repeats = parser.parse_args().repeats
    for command in commands(MODELS[0])[::2]:  # which compiles the bytecode
        seconds(command)
    header = ["Model", "`prove`, seconds", *(f"Times that, against `{each}`" for each in OTHERS)]
    print_table(header, (row(name, repeats) for name in MODELS))


if __name__ == "__main__":
    main()
