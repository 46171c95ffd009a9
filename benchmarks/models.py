"""The verdict on every published model, from one command: `python benchmarks/models.py`."""

import json
from pathlib import Path

from measure import PROVE, SHARED, cost, print_table


def why(report: dict) -> str:
    failed = [claim for claim in report["claims"] if claim["verdict"] == report["verdict"] != "proved"]
    sites = ", ".join(dict.fromkeys(f"`{claim['site']}`" for claim in failed))
    runtimes = ", ".join(f"`{row['name']}`" for row in report["runtimes"] if row["verdict"] == report["verdict"])
    return f"{sites} on {runtimes}" if failed else ""


if __name__ == "__main__":
    models = sorted(path for path in (SHARED / "data/models").iterdir() if path.suffix != ".json")
    reports = map(json.loads, cost([*PROVE, *models, "--json"], (0, 1, 3), watch_memory=False).output.splitlines())
    print_table(["Model", "Verdict", "Where"], ((f"`{Path(r['model']).name}`", r["verdict"], why(r)) for r in reports))
