"""A report for a person at a terminal."""

import shlex
from collections.abc import Sequence
from itertools import pairwise

from rich.console import Console
from rich.text import Text

from prover.claims.claim import worst
from prover.report.cases import Case
from prover.report.console import SHORTEST_NAME, STYLES, Column, least_width, more, say, table
from prover.report.savings import SAVINGS, needed_bits, savings
from prover.report.targets import answer
from prover.report.text import (
    PLACE_WIDTH,
    by_node,
    cut_short,
    data_words,
    invariants,
    is_worded,
    last_lines,
    layer_labels,
    layer_place,
    limits_a_proof,
    mac_words,
    most_urgent,
    numbered,
    printable,
    scope,
    stop_words,
    tightest,
    under,
)
from prover.report.troubles import first_of_each_layer, more_troubles
from prover.verdicts.results import Report
from prover.words import counted
from prover_encodings.algebra import Interval, signed_bits
from prover_encodings.sites import Role

_ROWS, _DETAILS, _LINES, _LOOSE = 16, 5, 8, 4
_ROOMY = 100


def _brief(limit: Interval | None, digits: int = 12) -> str:
    """For a table; the lines about a failure, and the JSON, have every digit."""
    return "..".join(str(n) if abs(n) < 10**digits else f"{n:.2e}".replace("+", "") for n in limit) if limit else "-"


def show(console: Console, case: Case, everything: bool = False, is_one_of_many: bool = False) -> None:
    """The answer and the next step, then the failures, then the figures. Scripts read the verdict at the end.

    Among many models, figures would bury the failures, so only one that has new findings shows its nodes.
    """
    report = case.report
    _headline(console, case)
    if report.inputs:
        say(console, f"for {scope(report)}", "dim")
    sources = dict.fromkeys(result.claim.source for result in report.claims)
    targets = list(dict.fromkeys([*(name for name in report.profiles if name in sources), *sources]))
    has_table = everything or not is_one_of_many or bool(case.new) or report.measures_widths or len(targets) > 1
    if report.measures_widths:
        _widths(console, report, everything)
    else:
        _failures(console, case, everything)
        if len(targets) > 1:
            _targets(console, report, targets, everything)
        elif has_table:
            _nodes(console, report, everything)
        _slack(console, report, everything)
    if has_table and any(result.locator.tensor is not None for result in report.claims):
        say(console, "a tensor with no name has our number, and the file's own after #", "dim")
    remarks(console, report, everything)
    _some(
        console,
        [
            f"known: {each.verdict} at {each.whereabouts}" if each.place else f"known: {each.sentence}"
            for each in case.known
        ],
        everything,
    )
    _some(console, [f"stale in the baseline: {line}" for line in case.stale], everything)
    assumed, stopped, mac = under(report.assumptions), stop_words(report), mac_words(report)
    if report.measures_widths and report.verdict == "proved":
        open_bits = f"{counted(report.open_bits, 'open bit')} over the accumulators"
        if mac:
            say(console, open_bits)
        console.print(Text(printable(f"{mac or open_bits}{assumed}{stopped}"), "bold"), soft_wrap=True)
    else:
        if mac:
            say(console, mac)
        _runtimes(console, case)
        lines, style = last_lines(report), STYLES[report.verdict]
        # A script may read the last line, so it stays whole unless it has a reason of any length.
        whole = lines.pop() if report.runtimes or report.verdict == "proved" else ""
        for line in lines:
            say(console, line, style)
        if whole:
            console.print(Text(printable(whole), style), soft_wrap=True)
        if line := case.gate_line:
            console.print(Text(line, STYLES[line.partition(":")[0]]), soft_wrap=True)


def _headline(console: Console, case: Case) -> None:
    report = case.report
    if report.measures_widths and report.verdict == "proved":
        console.print(Text(printable(report.model), "bold"), soft_wrap=True)
        return
    words = answer(report) + ", as the baseline knows" * bool(case.known and not case.new)
    style = f"bold {STYLES[report.verdict]}"
    if len(line := printable(f"{report.model}: {words}")) <= console.width:
        console.print(Text(line, style), soft_wrap=True)
    else:
        console.print(Text(printable(f"{report.model}:"), style), soft_wrap=True)
        say(console, f"  {words}", style)
    next_step(console, case)


def next_step(console: Console, case: Case, label: str = "next:") -> None:
    if case.next_command:
        _command(console, "next:", case.next_command)
    elif case.next_step:
        say(console, f"{label} {case.next_step}", "bold")


def _command(console: Console, label: str, words: Sequence[str]) -> None:
    """Wraps as a shell reads it, so that it can be copied."""
    lines = [label]
    for word in _with_values(words):
        if len(f"{lines[-1]} {word} \\") > console.width:
            lines[-1:] = f"{lines[-1]} \\", " "
        lines[-1] += f" {word}"
    for line in lines:
        console.print(Text(printable(line), "bold"), soft_wrap=True)


def _with_values(words: Sequence[str]) -> list[str]:
    """An option stays on one line with its value."""
    parts: list[str] = []
    for before, word in pairwise(["", *words]):
        if before.startswith("--") and "=" not in before:
            parts[-1] += f" {shlex.quote(word)}"
        else:
            parts.append(shlex.quote(word))
    return parts


def _some(console: Console, lines: Sequence[str], everything: bool) -> None:
    for line in lines if everything else lines[:_LINES]:
        say(console, line)
    more(console, 0 if everything else len(lines) - _LINES, "such line")


def remarks(console: Console, report: Report, everything: bool) -> None:
    """What is assumed, left out or worth a note. What a proof would not cover is no concern of a refutation."""
    labels = layer_labels(report, PLACE_WIDTH) if report.not_modelled else {}
    notes = [note for note in report.notes if everything or report.verdict != "refuted" or not limits_a_proof(note)]
    kernels = {
        (r.node, r.claim.source): f"node {r.node} ({r.op}), {r.claim.source}: {r.claim.option}"
        for r in report.claims
        if r.claim.option and r.verdict == "proved"
    }
    unconfirmed = (
        f"unconfirmed ({r.claim.source}): {r.claim.unconfirmed}" for r in report.claims if r.claim.unconfirmed
    )
    findings = (
        f"{f.verdict}{f' ({f.source})' if f.source else ''}: {'' if f.node is None else f'node {f.node}: '}{f.message}"
        for f in report.findings
        if f.verdict != "proved" and (len(report.findings) > 1 or f.node is not None)
    )
    for lines in (
        cut_short(report),
        list(findings),
        [f"assumed: {assumption.text}" for assumption in report.assumptions],
        list(dict.fromkeys(f"not modelled: {layer_place(node, labels)}" for node in report.not_modelled)),
        [f"invariant: {line}" for line in invariants(report)],
        list(kernels.values()),
        list(dict.fromkeys(unconfirmed)),
        [f"data: {line}" for line in data_words(report)],
        [f"note: {note}" for note in notes],
        [f"warning: {warning}" for warning in report.warnings],
    ):
        _some(console, lines, everything)


def _runtimes(console: Console, case: Case) -> None:
    """Why a runtime does not count, or has a verdict that no claim accounts for."""
    for row in case.report.runtimes:
        is_untold = any(each.site == row.reason and row.name in each.runtimes for each in case.new)
        if len(case.report.runtimes) > 1 and (row.verdict == "unsupported" or is_untold):
            say(console, f"{row.name} is {row.verdict}: {row.reason}", STYLES.get(row.verdict, "dim"))


def _bits(limit: Interval | None) -> str:
    return str(signed_bits(*limit)) if limit else "-"


def _nodes(console: Console, report: Report, everything: bool) -> None:
    rows = report.claims if everything else [tightest(results) for results in by_node(report.claims).values()]
    rows = [row for row in rows if everything or not row.was_cut_short]
    shown = rows if everything else most_urgent(rows, _ROWS)
    columns: list[Column] = [
        ("node", "right"),
        ("name", "left"),
        ("stage", "left"),
        ("range", "right"),
        ("bits", "right"),
        ("headroom", "right"),
        ("verdict", "left"),
    ]
    # Long names need the room more than long numbers do.
    is_crowded = console.width < _ROOMY and any(len(row.name) > 2 * SHORTEST_NAME for row in shown)
    digits = 7 if is_crowded and not everything else 12
    cells = (
        [
            str(r.node),
            numbered(r),
            r.site,
            "-" if is_worded(r) else _brief(r.proved, digits),
            "-" if is_worded(r) else _bits(r.proved),
            "-" if r.headroom is None else str(r.headroom),
            r.verdict,
        ]
        for r in shown
    )
    table(console, columns, cells, name=1, among=map(numbered, report.claims))
    more(console, len(rows) - len(shown), "node")


def _targets(console: Console, report: Report, targets: list[str], everything: bool) -> None:
    nodes = by_node(report.claims)
    each = [tightest(results) for results in nodes.values()]
    shown = each if everything else most_urgent(each, _ROWS)

    def verdict(node: int, target: str) -> str:
        verdicts = [result.verdict for result in nodes[node] if result.claim.source == target]
        return worst(verdicts) if verdicts else "-"

    rows = [[str(r.node), numbered(r), *(verdict(r.node, target) for target in targets)] for r in shown]
    totals = ["", "all", *(worst(c.verdict for c in report.claims if c.claim.source == t) for t in targets)]
    for finding in (f for f in report.findings if f.source in targets):
        place = 2 + targets.index(finding.source)
        totals[place] = worst([totals[place], finding.verdict])  # type: ignore[list-item]
    table(
        console,
        [("node", "right"), ("name", "left"), *((target, "left") for target in targets)],
        [*rows, totals],
        name=1,
        among=map(numbered, each),
    )
    more(console, len(nodes) - len(shown), "node")
    for remedy in dict.fromkeys(
        f"{r.claim.source}: {r.claim.remedy}" for r in report.claims if r.verdict == "refuted" and r.claim.remedy
    ):
        say(console, f"remedy for {remedy}")


def _widths(console: Console, report: Report, everything: bool) -> None:
    sums = [result for result in report.claims if result.role is Role.ACC]
    outputs = [result for result in report.claims if result.role is Role.OUTPUT]
    shown = report.claims if everything else sums or outputs
    columns: list[Column] = [
        ("node", "right"),
        ("name", "left"),
        ("stage", "left"),
        ("reached", "right"),
        ("proved", "right"),
        ("bits", "right"),
    ]
    cells = [[str(r.node), numbered(r), r.site, _brief(r.reached), _brief(r.proved), needed_bits(r)] for r in shown]
    if report.data_run:
        columns.insert(3, ("data", "right"))
        for row, r in zip(cells, shown, strict=True):
            row.insert(3, f"{_brief(r.reached_by_data)} ({r.bits(r.reached_by_data)})" if r.reached_by_data else "-")
        if not everything and least_width(columns, cells, name=1) > console.width:
            columns[3] = "data", "right"
            for row, r in zip(cells, shown, strict=True):
                row[3] = str(r.bits(r.reached_by_data)) if r.reached_by_data else "-"
    table(console, columns, cells, name=1, among=map(numbered, report.claims))
    more(console, len(report.claims) - len(shown), "stage")
    if rows := savings(report):
        console.print()
        table(console, [(title, "left" if title == "name" else "right") for title in SAVINGS], rows, name=1)


def _slack(console: Console, report: Report, everything: bool) -> None:
    """The ranges of a certificate that are true but wider than they need be."""
    ranges = (r for r in report.claims if r.claim.source == "certificate" and r.claim.rule.startswith((r.site, "out[")))
    loose = sorted(
        (r for r in ranges if r.slack and any(r.slack) and (everything or report.verdict == "proved")),
        key=lambda r: (-(r.headroom or 0), -sum(r.slack or ())),
    )
    shown = loose if everything else loose[:_LOOSE]
    if loose:
        console.print()
        say(
            console,
            f"{counted(len(loose), 'range')} in the certificate {'is' if len(loose) == 1 else 'are'} true but loose:",
        )
    columns: list[Column] = [
        ("node", "right"),
        ("stage", "left"),
        ("claimed", "right"),
        ("slack below", "right"),
        ("slack above", "right"),
        ("bits", "right"),
    ]
    table(
        console,
        columns,
        ([str(r.node), r.site, _brief(r.claim.limit), *map(str, r.slack or ()), str(r.headroom)] for r in shown),
    )
    more(console, len(loose) - len(shown), "range")


def _failures(console: Console, case: Case, everything: bool) -> None:
    failed = [each for each in case.new if each.results] if everything else first_of_each_layer(case.new)
    shown = failed if everything else failed[:_DETAILS]
    for trouble in shown:
        console.print()
        say(console, f"{trouble.verdict}{' (new)' * case.has_baseline}: {trouble.place}", STYLES[trouble.verdict])
        for label, text in trouble.details():
            say(console, f"  {label:<11} {text}", indent=14)
    if rest := more_troubles(failed[len(shown) :]):
        say(console, f"… and {rest}; --verbose shows all", "dim")
    if failed:
        console.print()
