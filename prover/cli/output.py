"""Where a command's words go."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from prover import clock
from prover.cli.streams import write
from prover.report.cases import Case
from prover.verdicts.results import Report

_PRECEDENCE = 4, 2, 1, 3, 0


def exit_code(codes: Iterable[int]) -> int:
    """Of several models: an error first, then a refutation, then an unknown."""
    return min(codes, key=_PRECEDENCE.index)


def print_json(document: Any) -> None:
    write(f"{json.dumps(document)}\n")


def print_rich(draw: Callable[[Any], None]) -> None:
    from rich.console import Console

    # Rich would end the process if it met a closed pipe, so it only draws.
    screen, drawn = Console(), io.StringIO()
    looks: dict[str, Any] = {"width": screen.width, "color_system": screen.color_system, "highlight": False}
    draw(Console(file=drawn, force_terminal=screen.is_terminal, markup=False, emoji=False, **looks))
    write("".join(f"{line.rstrip()}\n" for line in drawn.getvalue().splitlines()))


def print_line(text: str, error: bool = False) -> None:
    from prover.report.text import printable

    write(f"{printable(text)}\n", error)


def other_files(names: list[str], verbose: bool) -> dict[str, Any]:
    """For JSON, where each model's report has them."""
    listed = {"names": names} if verbose else {}
    return {"other_files": {"count": len(names), **listed}} if names else {}


def print_other_files(names: list[str], verbose: bool) -> None:
    from prover.report.text import passed_over

    if names:
        print_line(passed_over(names) + (":" if verbose else "; -v lists them"))
    for name in names if verbose else ():
        print_line(f"  {name}")


def print_report(report: Report, as_json: bool, verbose: bool) -> None:
    print_case(Case.of(report), as_json, verbose)


def print_case(case: Case, as_json: bool, verbose: bool, is_one_of_many: bool = False) -> None:
    if as_json:
        print_json(case.to_dict() | other_files(case.report.other_files, verbose))
    else:
        from prover.report.terminal import show

        print_rich(lambda console: show(console, case, verbose, is_one_of_many))


@contextmanager
def progress_bar() -> Iterator[clock.Progress | None]:
    """Only on a terminal, and gone when the work is done."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("bounds", total=None)
        yield lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total)
