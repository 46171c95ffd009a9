"""Each proof bundle's size, its checking time, and what cvc5 settles: `python benchmarks/bundles.py`."""

import sys
import tempfile
from pathlib import Path

from measure import PROVE, SHARED, cost, print_table

from prover.solver import ask_cvc5
from prover_checker.solver import Query

EXAMPLES = Path(__file__).resolve().parents[1] / "proofs/examples"
RUNS: dict[str, list[object]] = {
    "`synth.whg`": [EXAMPLES / "synth.whg"],
    "`twins.whg --bits 21`": [EXAMPLES / "twins.whg", "--bits", 21],
    **{
        f"`mlperf_{name}`": [SHARED / f"data/models/mlperf_{name}.tflite"]
        for name in ("anomaly", "kws", "resnet8", "vww")
    },
    "TOSA `net_cnn_int8`": [SHARED / "data/tosa/net_cnn_int8/graph.tosa"],
}


def cvc5_holds(query: Query) -> bool:
    """With the time that `prove check --solver cvc5` allows."""
    return ask_cvc5(query, 10).status == "holds"


def stored(path: Path) -> Query:
    assumptions, violation, _ = path.read_text().removeprefix("(set-logic QF_BV)").split("(check-sat)")
    return Query(assumptions, violation.strip().removeprefix("(assert ")[:-1], as_integers="bvmul" in assumptions)


def row(title: str, arguments: list[object]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "bundle")
        cost([*PROVE, *arguments, "--proof", bundle])
        commands = [*PROVE, *arguments], [sys.executable, "-m", "prover_checker", bundle], [*PROVE, "check", bundle]
        proving, alone, checking = (cost(command, watch_memory=False).seconds for command in commands)
        size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
        confirmed = [cvc5_holds(stored(path)) for path in bundle.glob("queries/*")]
    return [
        title,
        f"{size / 1000:.0f}",
        f"{proving:.1f}",
        f"{alone / proving:.1f}",
        f"{checking / proving:.1f}",
        f"{sum(confirmed)} of {len(confirmed)}",
    ]


if __name__ == "__main__":
    header = [
        "Run",
        "kB",
        "Seconds to prove",
        "`whg-check`, times that",
        "`prove check`, times that",
        "Queries that cvc5 confirms",
    ]
    print_table(header, (row(*run) for run in RUNS.items()))
