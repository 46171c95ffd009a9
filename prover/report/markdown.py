"""Markdown, for a job's summary or a comment: the findings and the verdicts, and no claim that is proved."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from prover.report.cases import Case, Record
from prover.report.text import limits_a_proof, passed_over, printable, reason, where
from prover.report.troubles import Trouble, first_of_each_layer
from prover.words import counted, listed

_MOST_ITEMS, _LONGEST_ITEM = 100, 600
_LINKED = r".*(?:www\.|\bGH-\d|\b(?=\d*[a-f])[\da-f]{7,}\b)"  # GitHub links these by itself
_PLAIN = re.compile(rf"(?!{_LINKED})(?:[A-Za-z0-9.…-]|(?<=[A-Za-z0-9])_(?=[A-Za-z0-9])|'s)*", re.IGNORECASE)
_WORD = re.compile(r"""(\(*)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\S+?)([),.:;]*)(?=\s|$)""")
"""A quoted name counts as one, whatever spaces it has."""


def _code(text: str) -> str:
    """Nothing inside a code span is markup, a link or a mention."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def _prose(text: str) -> str:
    """For words that may quote a name from a file. They must not start a line."""
    text = text if len(text) <= _LONGEST_ITEM else text[:_LONGEST_ITEM] + "…"
    words = _WORD.findall(printable(text))
    return " ".join(f"{start}{core if _PLAIN.fullmatch(core) else _code(core)}{end}" for start, core, end in words)


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield from ("", f"### {title}", "", *(f"- {item}" for item in items[:_MOST_ITEMS]))
    if len(items) > _MOST_ITEMS:
        yield f"- … and {len(items) - _MOST_ITEMS} more; `--json` has all"


def _findings(case: Case, troubles: Sequence[Trouble]) -> Iterator[tuple[bool, str]]:
    """Each with whether it is only open. A layer's later stages are named after the first that fails."""
    firsts, sites = first_of_each_layer(troubles), defaultdict(list)
    for each in (each for each in troubles if each.results):
        sites[each.layer, each.source, each.verdict].append(each.site)
    for each in firsts:
        sites[each.layer, each.source, each.verdict].remove(each.site)
    for trouble in (*firsts, *(each for each in troubles if not each.results)):
        line = f"**{trouble.verdict}** {_code(case.report.model)}, {_prose(trouble.sentence)}"
        if trouble.input and trouble.kind != "kernel-fault":
            line += f"; on the input {_code(trouble.input)}"
        if trouble.results and (later := sites.pop((trouble.layer, trouble.source, trouble.verdict), [])):
            line += f"; also at {_prose(listed(later))}"
        yield trouble.verdict == "unknown", line


def _step(case: Case) -> str:
    step = case.next_step
    return f"for {_code(case.report.model)}: {_code(step) if case.next_command else _prose(step)}"


def _model(case: Case) -> str:
    report = case.report
    parts = [where(report) or reason(report), *(f"assuming that {each.text}" for each in report.assumptions)]
    parts += filter(limits_a_proof, report.notes if report.verdict == "proved" else ())
    return f"**{report.verdict}** {_code(report.model)}: {'; '.join(map(_prose, parts))}"


def markdown(record: Record) -> bytes:
    cases = record.cases
    new = sorted((each for case in cases for each in _findings(case, case.new)), key=lambda each: each[0])
    known = [line for case in cases for _, line in _findings(case, case.known)]
    steps = [_step(case) for case in cases if case.next_step]
    lines = [
        f"## {record.word.capitalize()}: {record.summary}",
        *_section("Errors", [f"**error** {_prose(message)}" for _, message in record.unread + record.errors]),
        *_section("New findings" if any(c.has_baseline for c in cases) else "Findings", [line for _, line in new]),
        *_section("Next steps", steps),
        *_section("Known findings", known),
        *_section("Stale in the baseline", [f"**stale** {_prose(line)}" for line in record.stale]),
        *_section(counted(len(cases), "model"), [_model(c) for c in sorted(cases, key=lambda c: not c.new)]),
    ]
    lines += ["", f"It {passed_over(record.other_files)}."] if record.other_files else []
    return "".join(f"{line}\n" for line in lines).encode()
