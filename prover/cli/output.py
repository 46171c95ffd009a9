"""Where a command's words go."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from prover import clock
from prover.verdicts.results import Report

_PRECEDENCE = 4, 2, 1, 3, 0


def exit_code(codes: Iterable[int]) -> int:
    """Of several models: an error first, then a refutation, then an unknown."""
    return min(codes, key=_PRECEDENCE.index)


@contextmanager
def _unless_closed() -> Iterator[None]:
    """A reader that has gone away, as `head` does, must not change the exit code."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(document: Any) -> None:
    with _unless_closed():
        click.echo(json.dumps(document))


def print_rich(draw: Callable[[Any], None]) -> None:
    from rich.console import Console

    console = Console(highlight=False, markup=False, emoji=False)
    with console.capture() as captured:
        draw(console)
    with _unless_closed():
        click.echo("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()), nl=False, color=True)


def print_line(text: str, error: bool = False) -> None:
    from prover.report.text import printable

    with _unless_closed():
        click.echo(printable(text), err=error)


def print_report(report: Report, as_json: bool, verbose: bool) -> None:
    if as_json:
        print_json(report.to_dict())
    else:
        from prover.report.terminal import show

        print_rich(lambda console: show(console, report, verbose))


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
