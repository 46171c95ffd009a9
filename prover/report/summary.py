"""How a run over several models ends: a row for each, where each holds, and one verdict."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Console

from prover.report.cases import Case, Record
from prover.report.console import STYLES, Column, say, table
from prover.report.terminal import next_step
from prover.report.text import where
from prover.words import counted, listed

_MOST_NAMED = 3


def show_summary(console: Console, record: Record, order: list[Case | str]) -> None:
    """In `order`, a model that has no report is only named."""
    is_widths = any(case.report.measures_widths for case in record.cases)
    has_baseline = any(case.has_baseline for case in record.cases)
    titles = ("MAC bits", "open bits") if is_widths else ("claims", "refuted", "open")
    titles = ("claims", "new", "known") if has_baseline else titles
    columns: list[Column] = [("model", "left"), ("verdict", "left")]
    columns += [(title, "right") for title in (*titles, "not modelled", "assumed")]
    rows = [
        [model, "error", *"-" * (len(columns) - 2)] if isinstance(model, str) else _row(model, is_widths)
        for model in order
    ]
    console.print()
    _what_to_do(console, record)
    table(console, columns, rows, name=0)
    for line in () if is_widths else _by_runtime(record):
        say(console, line)
    console.print(f"{record.word}: {record.summary}", style=STYLES[record.word], soft_wrap=True)


def _what_to_do(console: Console, record: Record) -> None:
    """Again, since only the end of a long run stays on the screen."""
    failing = sorted((case for case in record.cases if case.new), key=lambda case: case.exit_code)
    if failing and failing[0].has_baseline:
        say(console, f"new findings are in {listed([case.report.model for case in failing])}", "bold")
    if first := next((case for case in failing if case.next_step), None):
        next_step(console, first, f"next, for {first.report.model}:")
        console.print()


def _row(case: Case, is_widths: bool) -> list[str]:
    report = case.report
    verdicts = Counter(result.verdict for result in report.claims)
    widths = [mac.bits if (mac := report.mac_width) else "-", report.open_bits]
    failing = [len(case.new), len(case.known)] if case.has_baseline else [verdicts["refuted"], verdicts["unknown"]]
    counts = widths if is_widths else [len(report.claims), *failing]
    return [report.model, report.verdict, *map(str, (*counts, len(report.not_modelled), len(report.assumptions)))]


def _by_runtime(record: Record) -> Iterator[str]:
    """Models that fare alike share a line. Many that are proved on every runtime are only counted."""
    groups: dict[tuple[str, bool], list[str]] = {}
    for report in (case.report for case in record.cases if case.report.runtimes):
        is_clean = all(row.verdict == "proved" for row in report.runtimes)
        groups.setdefault((where(report, only_the_rest=report.verdict != "proved"), is_clean), []).append(report.model)
    for (verdicts, is_clean), models in groups.items():
        named = counted(len(models), "model") if is_clean and len(models) > _MOST_NAMED else listed(models)
        yield f"{named}: {verdicts}"
