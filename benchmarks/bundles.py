"""Each proof bundle's size, its checking time, and what cvc5 settles: `python benchmarks/bundles.py`."""

import json
import tempfile
from pathlib import Path

from measure import PROVE, SHARED, cost, print_table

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


def row(title: str, arguments: list[object]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "bundle")
        cost([*PROVE, *arguments, "--proof", bundle])
        proving, checking = (
            cost(command, watch_memory=False).seconds for command in ([*PROVE, *arguments], [*PROVE, "check", bundle])
        )
        report = json.loads(
            cost([*PROVE, "check", bundle, "--solver", "cvc5", "--json"], (0, 3), watch_memory=False).output
        )
        size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    left = ", ".join(finding["message"].split()[0] for finding in report["findings"])
    return [
        title,
        f"{size / 1000:.0f}",
        f"{checking:.1f}",
        f"{checking / proving:.1f}",
        report["notes"][-1].partition("confirms ")[2],
        left,
    ]


if __name__ == "__main__":
    print_table(
        ["Run", "kB", "Seconds to check", "Times proving", "cvc5 confirms", "Left"], (row(*run) for run in RUNS.items())
    )
