"""What the outputs of a run are made from: a case for each model, and the record of them all."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from prover.claims.claim import worst
from prover.claims.request import Request
from prover.report.text import under
from prover.report.troubles import Trouble, first_of_each_layer, troubles_of
from prover.verdicts.advice import advice, is_compiled
from prover.verdicts.results import EXIT_CODES, Report
from prover.words import by_number, counted, listed

_WORDS = {0: "proved", 1: "refuted", 3: "unknown"}


@dataclass(frozen=True)
class Case:
    """One model's report. With no baseline, all its troubles are `new`."""

    report: Report
    file: str
    new: Sequence[Trouble]
    known: Sequence[Trouble] = ()
    stale: Sequence[str] = ()
    """The baseline's findings that are gone, in words."""
    has_baseline: bool = False
    former_name: str = ""
    """Under which the baseline seems to know the model."""
    question: str = ""
    options: Sequence[str] | None = None
    """The words that ask the same of `prove explain`, if it can be asked."""

    @staticmethod
    def of(report: Report, file: str = "", question: str = "", options: Sequence[str] | None = None) -> "Case":
        return Case(report, file or report.model, troubles_of(report), question=question, options=options)

    @property
    def is_finished(self) -> bool:
        """Whether the run got to every claim."""
        return all(trouble.kind != "unfinished" for trouble in self.new)

    @property
    def exit_code(self) -> int:
        if not self.known:
            return self.report.exit_code
        return EXIT_CODES[worst(trouble.verdict for trouble in self.new)] if self.new else 0

    @property
    def gate_line(self) -> str:
        """What a baseline makes of a model that is not proved."""
        if not self.has_baseline or self.report.verdict == "proved":
            return ""
        return f"{_WORDS[self.exit_code] if self.new else 'passed'}: {_tally([self])}"

    @property
    def next_command(self) -> list[str]:
        """That which explains the most pressing failure, if there is one."""
        trouble = next((each for each in first_of_each_layer(self.new) if each.input), None)
        if trouble is None or self.options is None or self.former_name:
            return []
        paths = (f"./{path}" if path.startswith("-") else path for path in (self.file, trouble.input))
        own = {f"--runtime={row.name}" for row in self.report.runtimes}
        options = [word for word in self.options if word in own or not word.startswith("--runtime=")]
        runtimes = trouble.results[0].runtimes
        if self.known and runtimes and trouble.source == "native":
            # On another runtime, the same input may meet a known fault first.
            options = [*(word for word in options if not word.startswith("--runtime=")), f"--runtime={runtimes[0]}"]
        return ["prove", "explain", *paths, *options]

    @property
    def next_step(self) -> str:
        if command := self.next_command:
            return shlex.join(command)
        if self.former_name:
            return f"if this is {self.former_name} under a new name, change that name in the baseline"
        if any(trouble.verdict != "unknown" for trouble in self.new):
            return ""
        if self.report.stopped == "timeout":
            return "give it more time with --timeout"
        nodes = {trouble.node for trouble in self.new if trouble.kind == "not-modelled"}
        left_out = [each for each in self.report.not_modelled if each.node in nodes]
        if left_out:
            return advice(max(left_out, key=is_compiled), self.report)
        is_open = any(trouble.kind == "open-claim" for trouble in self.new)
        return "narrow the inputs with --input-range, or give real ones with --data" * is_open

    def to_dict(self) -> dict[str, Any]:
        standing = {"new": _briefly(self.new), "known": _briefly(self.known), "stale": self.stale}
        return self.report.to_dict() | ({"baseline": standing} if self.has_baseline else {})


def _briefly(troubles: Sequence[Trouble]) -> list[dict[str, Any]]:
    return [
        {
            "node": each.node,
            "name": each.layer.name,
            "site": each.site,
            "runtimes": each.runtimes,
            "verdict": each.verdict,
        }
        for each in troubles
    ]


def question_of(request: Request, is_audit: bool = False) -> str:
    if request.widths:
        return "How many bits does each stage need, for every input?"
    if request.asks_nothing and not is_audit:
        return "On every input, does each value fit its register, and each kernel compute what the file means?"
    names = [profile.name for profile in request.profiles]
    parts = [f"does the model keep to the {by_number(len(names), 'profile', 'profiles')} {listed(names)}"] * bool(names)
    parts += [f"does each finished sum fit {counted(request.bits or 0, 'signed bit')}"] * bool(request.bits)
    parts += ["does all that the certificate states hold"] * is_audit
    parts += ["are the precompiled kernels exact"] * (request.kernels is not None)
    return f"On every input, {', and '.join(parts)}?"


def _tally(cases: Sequence[Case], gone: int = 0) -> str:
    new, known = sum(len(case.new) for case in cases), sum(len(case.known) for case in cases)
    line = f"{counted(new, 'new finding') if new else 'no new finding'}, and {known} known from the baseline"
    stale = gone + sum(len(case.stale) for case in cases)
    return line + f"; {stale} of its entries {'is' if stale == 1 else 'are'} stale" * bool(stale)


@dataclass
class Record:
    """A whole run."""

    cases: list[Case] = field(default_factory=list)
    unread: list[tuple[str, str]] = field(default_factory=list)
    """The models that have no report, each with its message."""
    errors: list[tuple[str, str]] = field(default_factory=list)
    """Likewise, the options and outputs that failed."""
    other_files: list[str] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    """In words, the baseline's findings in models that no longer exist."""
    exit_code: int = 0

    @staticmethod
    def of(case: Case) -> "Record":
        return Record([case], exit_code=case.exit_code)

    @property
    def stale(self) -> list[str]:
        return [*(f"{case.report.model}: {line}" for case in self.cases for line in case.stale), *self.gone]

    @property
    def word(self) -> str:
        """A run that passes with known findings is no proof."""
        if self.exit_code == 0 and any(case.known for case in self.cases):
            return "passed"
        return _WORDS.get(self.exit_code, "error")

    @property
    def summary(self) -> str:
        count, verdicts = len(self.cases) + len(self.unread), Counter(case.report.verdict for case in self.cases)
        parts = [f"{len(self.unread)} with no verdict"] * bool(self.unread)
        parts += [f"{verdicts[each]} {each}" for each in ("refuted", "unknown", "proved") if verdicts[each]]
        line = f"of {counted(count, 'model')}, {', '.join(parts)}"
        if self.word == "proved":
            line = f"all {count} models" if count > 1 else "the model"
        line += under([each for case in self.cases for each in case.report.assumptions])
        if any(case.gate_line for case in self.cases):
            line = f"{_tally(self.cases, len(self.gone))}; {line}"
        return line + f"; {counted(len(self.errors), 'error')} in the options or outputs" * bool(self.errors)
