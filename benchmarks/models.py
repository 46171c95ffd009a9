"""The verdict on every published model, from one command: `python benchmarks/models.py`."""

import json
from pathlib import Path

from measure import PROVE, SHARED, cost, print_table


def why(report: dict) -> str:
    failed = [claim for claim in report["claims"] if claim["verdict"] == report["verdict"] != "proved"]
    places = ", ".join(f"`{claim['site']}` of node {claim['node']}" for claim in failed)
    return report["reason"] + (f": {places}" if places else "")


if __name__ == "__main__":
    models = sorted(path for path in (SHARED / "data/models").iterdir() if path.suffix != ".json")
    reports = map(json.loads, cost([*PROVE, *models, "--json"], (0, 1, 3), watch_memory=False).output.splitlines())
    print_table(["Model", "Verdict", "Why"], ((f"`{Path(r['model']).name}`", r["verdict"], why(r)) for r in reports))
