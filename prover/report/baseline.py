"""The findings that a team has accepted for now. A baseline changes a run's exit code, and never a verdict."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from prover.errors import InputError, within
from prover.formats.files import read_text
from prover.formats.models import file_and_array
from prover.report.cases import Case
from prover.report.troubles import Trouble

FORMAT = "prover-baseline/1"


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, order=True, kw_only=True):
    """One finding on one runtime. `model` is a path from the baseline's folder."""

    model: str
    layer: str = ""
    op: str = ""
    nth: int = 1
    site: str
    source: str = ""
    runtime: str = ""
    verdict: Literal["refuted", "unknown"]

    @property
    def place(self) -> "Entry":
        """The same for either verdict."""
        return msgspec.structs.replace(self, verdict="unknown")

    def __str__(self) -> str:
        layer = " ".join(filter(None, [self.op, self.layer and repr(self.layer)]))
        layer += f" number {self.nth}" * bool(self.nth > 1 or (self.op and not self.layer))
        place = ", ".join(filter(None, [layer, self.site, self.runtime and f"on {self.runtime}"]))
        return f"{place} was {self.verdict}"


class _File(msgspec.Struct, forbid_unknown_fields=True):
    baseline: str
    findings: list[Entry]


def _entries(model: str, trouble: Trouble) -> Iterator[Entry]:
    layer = trouble.layer
    for runtime in trouble.runtimes or [""]:
        yield Entry(
            model=model,
            layer=layer.name,
            op=layer.op,
            nth=layer.nth,
            site=trouble.site,
            source=trouble.source,
            runtime=runtime,
            verdict="refuted" if trouble.verdict == "refuted" else "unknown",
        )


def _model_key(file: str, folder: Path) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()


def _folder_of(path: Path) -> Path:
    """One that goes through a pipe speaks of the working folder."""
    return Path() if path.is_relative_to("/dev") and path.parent.name in ("dev", "fd") else path.parent


class Baseline:
    def __init__(self, path: Path) -> None:
        self._folder = _folder_of(path)
        self._by_model: dict[str, set[Entry]] = {}
        with within(path):
            if not os.path.lexists(path):
                raise InputError("there is no such baseline; write it with --save-baseline")
            for entry in _parsed(read_text(path)):
                self._by_model.setdefault(entry.model, set()).add(entry)

    def applied(self, case: Case) -> Case:
        model = _model_key(case.file, self._folder)
        recorded = self._by_model.get(model, set())
        new, known = [], []
        for trouble in case.new:
            entries = set(_entries(model, trouble))
            # Work that was not done may stand for any number of findings.
            old = set() if trouble.kind == "unfinished" else entries & recorded
            known += [trouble.on({entry.runtime for entry in old})] if old else []
            new += [trouble.on({entry.runtime for entry in entries - old})] if entries - old else []
        # A fault that the search has not found again may still be there.
        troubled = {entry.place for trouble in case.new for entry in _entries(model, trouble)}
        stale = [str(each) for each in sorted(recorded) if each.place not in troubled and _was_looked_for(each, case)]
        former = "" if recorded else self._former_name(case)
        return replace(case, new=new, known=known, stale=stale, has_baseline=True, former_name=former)

    def _former_name(self, case: Case) -> str:
        """A model that is gone, and that had just this one's findings."""
        for model, path in self._missing.items():
            if self._by_model[model] == {entry for trouble in case.new for entry in _entries(model, trouble)}:
                return str(path)
        return ""

    @cached_property
    def _missing(self) -> dict[str, Path]:
        paths = {model: Path(os.path.normpath(self._folder / model)) for model in sorted(self._by_model)}
        return {model: path for model, path in paths.items() if not os.path.lexists(file_and_array(path)[0])}

    def gone(self) -> list[str]:
        """Its findings in models that no longer exist, in words."""
        return [f"{path} is gone: {entry}" for m, path in self._missing.items() for entry in sorted(self._by_model[m])]


def _was_looked_for(entry: Entry, case: Case) -> bool:
    runtimes = {"", *(row.name for row in case.report.runtimes)}
    return entry.runtime in runtimes and case.is_finished


def _parsed(text: str) -> list[Entry]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not a baseline, since it is not JSON: {error}") from None
    found = document.get("baseline") if isinstance(document, dict) else None
    if not (isinstance(found, str) and found.startswith("prover-baseline/")):
        raise InputError("it is not a baseline; write one with --save-baseline")
    if found != FORMAT:
        raise InputError(f"it has the format {found!r}, and this release reads {FORMAT!r}")
    try:
        return msgspec.convert(document, _File).findings
    except msgspec.ValidationError as error:
        raise InputError(f"the baseline is damaged: {error}") from None


def baseline_of(cases: Iterable[Case], path: Path) -> bytes:
    """Sorted, with a line for each entry, so that a review shows what was accepted."""
    entries = {
        entry
        for case in cases
        for trouble in (*case.new, *case.known)
        for entry in _entries(_model_key(case.file, _folder_of(path)), trouble)
    }
    lines = ",".join(f"\n  {json.dumps(msgspec.to_builtins(entry))}" for entry in sorted(entries))
    return f'{{"baseline": "{FORMAT}", "findings": [{lines}\n]}}\n'.encode()
