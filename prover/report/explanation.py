"""An explanation in words: labelled lines for the terminal and the page, brief enough for one screen."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from prover.explanation.story import (
    Breakdown,
    Course,
    Difference,
    Effect,
    Explanation,
    Failure,
    Index,
    Link,
    Number,
    Shrunk,
    Step,
)
from prover.report.names import shortened
from prover.report.text import PLACE_WIDTH, cause, is_fault, is_worded, layer_labels, place, printable, span, under
from prover.verdicts.results import Report
from prover.words import counted
from prover_encodings.sites import Role

if TYPE_CHECKING:
    from rich.console import Console

Line = tuple[str, str]
_LABEL = 11
_FEW = 3
_SHORTEST_NAME = 16
_KINDS = {"bits": "more bits", "bias": "a smaller bias", "rescale": "a larger scale", "input_range": "an input range"}


def at(index: Index | None) -> str:
    return f"[{','.join(map(str, index))}]" if index else ""


def figure(value: Number | None) -> str:
    return "?" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def lines(failure: Failure, everything: bool = False) -> list[Line]:
    """A label is given once, on the first of its lines."""
    claim, found = failure.result.claim, failure.result.counterexample
    assert found
    channel = "" if found.channel is None else f"channel {found.channel}, "
    others = f"; {failure.count} of {failure.size} elements fail" if (failure.count or 0) > 1 else ""
    is_condition = failure.result.role is Role.CONDITION
    held = "" if found.held is None or is_condition else f"; it {found.fate} {found.held}"
    source = ", ".join(filter(None, [claim.source, claim.option, claim.rule if everything or is_condition else ""]))
    sooner = ", ".join(f"{site} of node {node}" for node, site in found.after[:_FEW])
    unproved = ", ".join(_KINDS[kind] for kind in failure.unproved)
    groups = {
        "at": [f"{channel}index {at(found.index)}{others}"] if found.index else [],
        "when": [f"in step {found.steps} of the stream"] if found.steps else [],
        "state": [_course(course) for course in failure.courses or () if course.is_state],
        "value": [_step(step) for step in failure.steps[0 if everything else -_FEW :]],
        "allowed": [f"{span(claim.limit)} ({source}){held}"],
        "after": [sooner and f"the format's own claim fails sooner, at {sooner}"],
        "cause": [failure.cause.text],
        "terms": list(_terms(failure.sum, everything)) if failure.sum else [],
        "path": list(_path(failure.path, everything)),
        "output": list(_effect(failure.effect, claim.node, everything)),
        "shrunk": _shrunk(failure.shrunk, has_figures=not is_worded(failure.result)),
        "remedies": [*(f"proved: {r.text}" for r in failure.remedies), unproved and f"not proved in time: {unproved}"],
        "advice": [claim.remedy and f"not proved: {claim.remedy}"],
        "doubt": [claim.unconfirmed and f"unconfirmed: {claim.unconfirmed}"],
    }
    if is_worded(failure.result):
        groups |= {"value": [], "allowed": [], "cause": [cause(failure.result)]}
    if is_fault(failure.result):
        groups |= {"at": [], "when": ["on every input"], "state": [], "path": [], "shrunk": []}
    return [(label * (n == 0), text) for label, some in groups.items() for n, text in enumerate(filter(None, some))]


def _course(course: Course) -> str:
    first, last = ("..".join(dict.fromkeys(map(figure, (course.lo[at], course.hi[at])))) for at in (0, -1))
    return f"{shortened(course.name, 30)} goes from {first} to {last}"


def _step(step: Step) -> str:
    return " = ".join(dict.fromkeys([step.site, step.formula, step.numbers, str(step.value)]))


def _terms(total: Breakdown, everything: bool) -> Iterator[str]:
    if everything:
        yield f"the largest of {total.count} in {total.site}, as input * weight:"
        yield from (f"{t.x} * {t.weight} = {t.product} at {at(t.index) or 'the padding'}" for t in total.terms)
    elif total.terms:
        products = ", ".join(f"{t.x} * {t.weight}" for t in total.terms[:_FEW])
        yield f"the largest of {total.count}: {products}" if total.count > _FEW else products


def _path(path: tuple[Link, ...], everything: bool) -> Iterator[str]:
    def link(one: Link) -> str:
        name = shortened(one.name, 40 if everything else 14)
        who = name if one.node is None else f"node {one.node} ({one.op} {name!r})" if everything else f"node {one.node}"
        return f"{who}{at(one.index)}{'' if one.value is None else f' = {figure(one.value)}'}"

    if everything:
        yield from map(link, path)
    elif len(path) > _FEW:
        yield f"{link(path[0])} > {len(path) - 2} nodes > {link(path[-1])}"
    else:
        yield " > ".join(map(link, path))


def _beside(name: str, difference: Difference) -> str:
    values = f"exact {figure(difference.exact)}, target {figure(difference.target)}"
    count = f"{difference.changed} of {difference.size}" if difference.changed else "none"
    return f"{name}{at(difference.index)}: {values} ({count} differ{'s' * (difference.changed < 2)})"


def _effect(effect: Effect, node: int, everything: bool) -> Iterator[str]:
    absorbed = "" if effect.absorbed is None else f": node {effect.absorbed} absorbs it"
    if effect.moves is not None:
        yield f"{'MOVES' if effect.moves else 'does NOT move'} when {effect.arithmetic}{absorbed}"
    if effect.local and effect.local not in effect.outputs:
        yield _beside(f"node {node}", effect.local)
    for output in sorted(effect.outputs, key=lambda d: not d.changed)[: None if everything else 2]:
        yield _beside(shortened(output.name, 40 if everything else 12), output)
        if output.top and output.changed:
            exact, target = output.top
            yield f"the top score {f'stays at {exact}' if exact == target else f'goes from {exact} to {target}'}"
        if output.approximate and everything:
            yield "floats past the last integer node are close to a runtime's, not equal"
    yield f"cannot be told: {effect.caveat}" if effect.moves is None else effect.caveat


def _shrunk(shrunk: Shrunk, has_figures: bool) -> list[str]:
    kept = f"{shrunk.count} of {counted(shrunk.size, 'element')} not neutral{', each needed' * shrunk.minimal}"
    text = kept if shrunk.count else "the neutral input itself fails"
    return [text + f": it reaches {shrunk.value}" * has_figures, shrunk.input.path or ""]


def show(console: "Console", report: Report, explanation: Explanation, everything: bool = False) -> None:
    from prover.report.console import STYLES, say

    say(console, report.model + f", on {report.runtime}" * bool(report.runtime and explanation.failure), "bold")
    if failure := explanation.failure:
        result = failure.result
        room = console.width - len(f"first failure: {place(replace(result, name=''))}")
        labels = layer_labels(report, room if room >= _SHORTEST_NAME else PLACE_WIDTH)
        say(console, f"first failure: {place(result, labels)}", STYLES["refuted"])
        for label, text in lines(failure, everything):
            width = max(console.width - _LABEL, 20)
            parts = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
            for number, part in enumerate(parts):
                start = f"  {label}".ljust(_LABEL) if number == 0 else " " * (_LABEL + 2 * (len(part) <= width - 2))
                say(console, start + part, "bold" * (label in ("cause", "output")))
    findings = [f"{f.verdict}: {f.message}" for f in report.findings if f.verdict != "proved"]
    left_out = [f"not modelled: node {node.node} ({node.op})" for node in report.not_modelled]
    notes = [f"note: {note}" for note in report.notes if everything or not failure]
    assumed = [f"assumed: {assumption.text}" for assumption in report.assumptions]
    for some in findings, assumed, left_out, notes, [f"warning: {warning}" for warning in report.warnings]:
        for line in some[: None if everything else _FEW]:
            say(console, line)
    say(console, f"{report.verdict}: {explanation.summary}{under(report.assumptions)}", STYLES[report.verdict])
    if explanation.fix:
        console.print(printable(explanation.fix), style="bold", soft_wrap=True)  # in one piece, to be copied
