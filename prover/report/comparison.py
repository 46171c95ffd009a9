"""A comparison in words, and on a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from prover.comparison.results import Comparison, LayerGap, Pair
from prover.report.cases import Case
from prover.report.console import STYLES, Column, more, say, table
from prover.report.names import told_apart
from prover.report.terminal import remarks
from prover.report.text import PLACE_WIDTH, printable, scope, stop_words, under
from prover.report.troubles import Trouble, troubles_of
from prover.words import counted, listed

_ROWS = 16


def case_of(report: Comparison, file: str) -> Case:
    """Its troubles are its pairs, which stand in place of its claims."""
    troubles = [
        Trouble("difference", pair.verdict, sides, site=sides, remark="; ".join([pair.reason, *_shown_by(pair)]))
        for pair in report.pairs
        if pair.verdict != "proved" and (sides := " against ".join(pair.sides))
    ]
    within = f"within {counted(report.tolerance, 'step')} of each other" if report.tolerance else "the same"
    question = f"Are the outputs of the two sides {within}, for every input?"
    return Case(report, file, troubles or troubles_of(report), question=question)


def _shown_by(pair: Pair) -> list[str]:
    return [f"{label}: {text}" for label, text in facts(pair) if label in ("first", "input")]


def facts(pair: Pair) -> list[tuple[str, str]]:
    """Labelled lines about two sides that are not proved equal."""
    first, data = pair.first, pair.data
    labels = told_apart([*(layer.name for layer in pair.layers), first.name if first else ""], PLACE_WIDTH)
    lines = [
        ("first", f"node {first.node} ({first.op} {labels[first.name]!r}): {first.why}" if first else ""),
        ("reached", counted(pair.reached, "step") if pair.reached else ""),
        ("proved", _bound(pair)),
        ("input", pair.counterexample and pair.counterexample.path),
        ("the same", pair.for_second and f"as the second side takes it: {pair.for_second.path}"),
    ]
    if pair.top_class and pair.classes:
        lines.append(
            ("top class", f"{pair.classes[0]} against {pair.classes[1]} on {pair.top_class.path or 'an input'}")
        )
    if data:
        share = f"the outputs differ on {_share(data.differ, data.inputs)} of {counted(data.inputs, 'input')}"
        top = "" if data.top_class is None else f", and the top class on {_share(data.top_class, data.inputs)}"
        lines.append(("your data", share + top))
    return [(label, text) for label, text in lines if text]


def _share(count: int, total: int) -> str:
    return f"{count} ({100 * count / total:.3g}%)"


def _bound(pair: Pair) -> str:
    if pair.is_trivial:
        return f"nothing but the {counted(pair.proved or 0, 'step')} that the outputs' ranges allow"
    return f"at most {counted(pair.proved, 'step')}" if pair.proved else ""


def differing(pair: Pair) -> list[LayerGap]:
    return [layer for layer in pair.layers if layer.local or layer.proved]


def cells(layer: LayerGap) -> list[str]:
    proved = "any" if layer.is_trivial else str(layer.proved)
    reached = "-" if layer.reached is None else str(layer.reached)
    return [str(layer.node), layer.name, layer.op, str(layer.local), proved, reached]


def show(console: Console, report: Comparison, everything: bool) -> None:
    is_one_model = bool(report.runtimes)
    title = report.model if is_one_model else " against ".join(report.worst.sides)
    console.print(Text(printable(title), "bold"), soft_wrap=True)
    if report.inputs:
        say(console, f"for {scope(report)}", "dim")
    for pair in report.pairs:
        if is_one_model:
            say(console, f"{' against '.join(pair.sides)}: {pair.verdict}", STYLES[pair.verdict])
        if len(report.pairs) > 1 and pair.verdict == "unknown":
            say(console, f"  {'why':<11} {pair.reason}", indent=14)
        for label, text in facts(pair):
            say(console, f"  {label:<11} {text}", indent=14)
        if everything or pair is report.worst:
            _layers(console, pair, everything)
    for row in report.runtimes:
        if row.verdict == "unsupported":
            say(console, f"{row.name} is unsupported: {row.reason}", "dim")
    remarks(console, report, everything)
    *lines, last = _last_lines(report)
    for line in lines:
        say(console, line, STYLES[report.verdict])
    last += under(report.assumptions) + stop_words(report)
    console.print(Text(printable(last), STYLES[report.verdict]), soft_wrap=True)


def _layers(console: Console, pair: Pair, everything: bool) -> None:
    layers = pair.layers if everything else differing(pair)
    shown = layers if everything else layers[:_ROWS]
    columns: list[Column] = [("node", "right"), ("name", "left"), ("operator", "left")]
    columns += [("local", "right"), ("proved", "right"), ("reached", "right")]
    if shown:
        console.print()
        table(console, columns, map(cells, shown), name=1, among=(layer.name for layer in pair.layers))
        more(console, len(layers) - len(shown), "layer")
        say(console, "steps apart: local for equal operands, the others from the input on", "dim")
        console.print()


def _last_lines(report: Comparison) -> Iterator[str]:
    yield f"{report.verdict}: {report.reason}"
    if len(report.pairs) > 1:
        alike = f"within {counted(report.tolerance, 'step')} of" if report.tolerance else "equal to"
        words = {"proved": f"proved {alike}", "refuted": "differs from", "unknown": "unknown against"}
        sides = {verdict: [pair.sides[1] for pair in report.pairs if pair.verdict == verdict] for verdict in words}
        parts = [f"{words[verdict]} {listed(names)}" for verdict, names in sides.items() if names]
        yield f"{report.pairs[0].sides[0]}: {'; '.join(parts)}"
