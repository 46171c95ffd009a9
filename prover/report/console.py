"""Lines and tables at 80 columns or in a pipe. Text from a file is never read as markup."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Literal

from rich.console import Console
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from prover.report.names import shortened, told_apart
from prover.report.text import (
    printable,
)
from prover.words import counted

STYLES = {
    "proved": "green",
    "refuted": "bold red",
    "rejected": "bold red",
    "unknown": "yellow",
    "error": "bold red",
    "passed": "blue",
}
SHORTEST_NAME = 8
Column = tuple[str, Literal["left", "right"]]


def say(console: Console, text: str, style: str = "", indent: int = 2) -> None:
    """Wraps between words only, so that a path or a number stays whole."""
    options = {"subsequent_indent": " " * indent, "break_long_words": False, "break_on_hyphens": False}
    for line in textwrap.wrap(printable(text), console.width, **options) or [""]:  # type: ignore[arg-type]
        console.print(Text(line, style), soft_wrap=True)


def _column_widths(columns: Sequence[Column], cells: Sequence[Sequence[str]]) -> list[int]:
    return [max(len(title), *(len(row[i]) for row in cells), 0) for i, (title, _) in enumerate(columns)]


def least_width(columns: Sequence[Column], cells: Sequence[Sequence[str]], name: int) -> int:
    widths = _column_widths(columns, cells)
    return sum(widths) - max(widths[name] - SHORTEST_NAME, 0) + 2 * (len(columns) - 1)


def table(
    console: Console,
    columns: Sequence[Column],
    rows: Iterable[Sequence[str]],
    name: int | None = None,
    among: Iterable[str] = (),
) -> None:
    """The `name` column is shortened to fit. `among` are names that are not shown, to tell them from."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = _column_widths(columns, cells)
    if name is not None:
        widths[name] = min(widths[name], SHORTEST_NAME + max(console.width - least_width(columns, cells, name), 0))
        labels = told_apart([*(row[name] for row in cells), *map(printable, dict.fromkeys(among))], widths[name])
        for row in cells:
            row[name] = labels[row[name]]
    grid = Table(box=None, pad_edge=False, header_style="bold", width=sum(widths) + 2 * (len(columns) - 1))
    for (title, justify), width in zip(columns, widths, strict=True):
        grid.add_column(Text(printable(title)), justify=justify, width=width, no_wrap=True)
    for row in cells:
        grid.add_row(
            *(
                Text(shortened(c, w), STYLES.get(c.split(" ")[0], "") * (i != name))
                for i, (c, w) in enumerate(zip(row, widths, strict=True))
            )
        )
    if cells:
        lines = console.render(grid, console.options.update_width(grid.width or console.width))
        console.print(Segments(lines), soft_wrap=True)


def more(console: Console, count: int, noun: str) -> None:
    if count > 0:
        say(console, f"… and {counted(count, f'more {noun}')}; --verbose shows all", "dim")
