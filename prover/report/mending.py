"""What `prove fix` changed and what that cost, or what it could not mend."""

import string
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from prover.mend.results import Change, Cost, Mending
from prover.report.console import STYLES, Column, say, table
from prover.report.explanation import at, figure
from prover.report.names import shortened
from prover.report.text import printable, scope, stop_words, under
from prover.words import counted

_ROWS, _OBSTACLES = 12, 5
_CHANGES: list[Column] = [
    ("node", "right"),
    ("tensor", "left"),
    ("channels", "left"),
    ("change", "left"),
    ("effect", "left"),
]
_COMPARISONS: list[Column] = [("inputs", "left"), ("changed", "right"), ("moves most", "left")]
_COMPARISONS += [(title, "right") for title in ("before", "after", "exact")]


def _tensor(change: Change) -> str:
    """A number alone says nothing, so such a tensor goes by what it is to its layer."""
    if change.tensor.removesuffix("_bias").strip(string.digits):
        return change.tensor
    role = "bias" if change.kind.startswith("bias") else "weights" if change.channels else "output"
    return role if change.name.isdigit() else f"{role} of {change.name}"


def _change(change: Change) -> list[str]:
    channels = ",".join(map(str, change.channels))
    brief = (channels or "all") if len(channels) <= 8 else f"({len(change.channels)})"
    return [str(change.node), _tensor(change), brief, change.text, change.effect.replace("at most ", "<= ")]


def _comparison(row: Cost) -> list[str]:
    changed = "not known" if row.changed is None else f"{row.changed} of {row.count}"
    element = shortened(row.output, 40) + at(row.index)
    return [row.inputs, changed, element, *map(figure, (row.before, row.after, row.exact))]


def _remarks(mending: Mending) -> Iterator[str]:
    for row in mending.comparisons:
        if row.skipped:
            yield f"skipped {row.skipped} of {row.count + row.skipped}: {row.inputs}"
        if row.mean and mending.agreement:
            yield f"an output moves by {row.mean:.2g} on average: {row.inputs}"
        if row.top_changed:
            yield f"the top score changes on {row.top_changed} of {row.count}: {row.inputs}"
    yield from (f"assumed: {assumption.text}" for assumption in mending.assumptions)
    yield from (f"warning: {warning}" for warning in mending.warnings)


def _last_line(mending: Mending) -> str:
    proved = f"{mending.reason}{under(mending.assumptions)}"
    if not mending.output:
        # Each step has only a part of the time, so the run may end well before the limit.
        stop = " (a step used up its share of --timeout)" if mending.stopped == "timeout" else stop_words(mending)
        return f"{mending.verdict}: not mended, and nothing was written; {proved}{stop}"
    if not mending.changes:
        return f"proved: it was already proved, and is copied unchanged to {mending.output}; {proved}"
    steps, layers = max(c.steps for c in mending.changes), counted(len({c.node for c in mending.changes}), "layer")
    cost = f"no node's output moves by more than {counted(steps, 'step')}" if steps else "lossless"
    return f"proved: wrote {mending.output} with {layers} mended ({cost}); {proved}"


def show(console: Console, mending: Mending, everything: bool = False) -> None:
    console.print(Text(printable(mending.model), "bold"), soft_wrap=True)
    if mending.inputs:
        say(console, f"for {scope(mending)}", "dim")
    costly = sorted(mending.changes, key=lambda change: -change.steps)[: None if everything else _ROWS]
    if costly:
        table(console, _CHANGES, [_change(change) for change in mending.changes if change in costly], name=1)
    if more := len(mending.changes) - len(costly):
        say(console, f"… and {counted(more, 'more change')} at no greater cost; --verbose shows all")
    if mending.comparisons:
        console.print()
        table(console, _COMPARISONS, map(_comparison, mending.comparisons), name=2)
    for obstacle in mending.unmended[: None if everything else _OBSTACLES]:
        say(console, f"cannot mend: {obstacle.what}", STYLES["unknown"])
        say(console, f"  why     {obstacle.reason}", indent=10)
        if obstacle.advice:
            say(console, f"  advice  {obstacle.advice}", indent=10)
    if not everything and len(mending.unmended) > _OBSTACLES:
        say(console, f"… and {len(mending.unmended) - _OBSTACLES} more; --verbose shows all")
    if len(needs := [obstacle.steps for obstacle in mending.unmended if obstacle.steps]) > 1:
        say(console, f"--max-steps {max(needs)} allows all {len(needs)} mends that need leave")
    for line in _remarks(mending):
        say(console, line)
    say(console, _last_line(mending), STYLES[mending.verdict])
