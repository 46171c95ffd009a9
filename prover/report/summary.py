"""How a run over several models ends: a row for each, and one verdict."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console

from prover.report.terminal import STYLES, Column, table
from prover.report.text import counted, under
from prover.verdicts.results import Report

_VERDICTS = {0: "proved", 1: "refuted", 3: "unknown"}


def show_summary(console: Console, models: Sequence[Report | str], other_errors: int, code: int) -> None:
    """A model that has no report is only named. `other_errors` are those that belong to no model."""
    reports = [model for model in models if isinstance(model, Report)]
    is_widths = any(report.measures_widths for report in reports)
    titles = ("MAC bits", "open bits") if is_widths else ("claims", "refuted", "open")
    columns: list[Column] = [("model", "left"), ("verdict", "left")]
    columns += [(title, "right") for title in (*titles, "not modelled", "assumed")]
    rows = [
        [model, "error", *"-" * (len(columns) - 2)] if isinstance(model, str) else _row(model, is_widths)
        for model in models
    ]
    console.print()
    table(console, columns, rows, name=0)
    tally = Counter(row[1] for row in rows)
    parts = [f"{tally[verdict]} {verdict}" for verdict in ("refuted", "unknown", "proved") if tally[verdict]]
    parts[:0] = [f"{tally['error']} with no verdict"] * bool(tally["error"])
    line = f"all {len(rows)} models" if code == 0 else f"of {len(rows)} models, {', '.join(parts)}"
    line += under([each for report in reports for each in report.assumptions])
    line += f"; {counted(other_errors, 'error')} in the options or outputs" * bool(other_errors)
    verdict = _VERDICTS.get(code, "error")
    console.print(f"{verdict}: {line}", style=STYLES[verdict], soft_wrap=True)


def _row(report: Report, is_widths: bool) -> list[str]:
    verdicts = Counter(result.verdict for result in report.claims)
    widths = [mac.bits if (mac := report.mac_width) else "-", report.open_bits]
    counts = widths if is_widths else [len(report.claims), verdicts["refuted"], verdicts["unknown"]]
    return [report.model, report.verdict, *map(str, (*counts, len(report.not_modelled), len(report.assumptions)))]
