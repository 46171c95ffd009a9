"""SARIF 2.1.0, for code scanning: a result for each finding, and none for what is proved."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from prover.formats.models import file_and_array
from prover.report.cases import Case, Record
from prover.report.text import limits_a_proof, printable
from prover.report.troubles import Trouble
from prover.version import release

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_RULES = {
    "overflow": "An input pushes a value out of its range",
    "kernel-fault": "A runtime's kernel refuses a layer, crashes on it or miscomputes it",
    "difference": "Two runtimes or models may give different answers",
    "open-claim": "A claim is neither proved nor refuted",
    "not-modelled": "An operator is not modelled",
    "finding": "Reading the files shows that the question cannot be proved",
    "unfinished": "The run stopped before it had decided every claim",
    "unreadable": "A model cannot be read",
}


def _message(text: str) -> dict[str, str]:
    """Even in plain text, braces make a placeholder and `[text](target)` makes a link."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    return {"text": text}


def _artifact(model: str, root: Path) -> dict[str, str]:
    path = Path(os.path.abspath(file_and_array(Path(model))[0]))
    if path.is_relative_to(root):
        return {"uri": quote(os.fsencode(path.relative_to(root).as_posix())), "uriBaseId": "%SRCROOT%"}
    return {"uri": path.as_uri()}


def _location(model: str, root: Path) -> dict[str, Any]:
    """A model has no lines, but GitHub shows no result without one."""
    return {"physicalLocation": {"artifactLocation": _artifact(model, root), "region": {"startLine": 1}}}


def _result(case: Case, trouble: Trouble, is_known: bool, root: Path) -> dict[str, Any]:
    location, array = _location(case.file, root), file_and_array(Path(case.file))[1]
    if trouble.layer.name:
        location["logicalLocations"] = [{"name": printable(trouble.layer.name)}]
    identity = json.dumps([_artifact(case.file, root)["uri"], array, *trouble.key, trouble.runtimes])
    verdict = f"known to be {trouble.verdict}" if is_known else trouble.verdict
    facts = {"node": trouble.node, "site": trouble.results and trouble.site, "counterexample": trouble.input}
    result = {
        "ruleId": trouble.kind,
        "level": "note" if is_known else "warning" if trouble.verdict == "unknown" else "error",
        "message": _message(f"{verdict}: {array and f'{array}, '}{trouble.sentence}"),
        "locations": [location],
        "partialFingerprints": {"finding/v1": hashlib.sha256(identity.encode()).hexdigest()},
        "properties": {"verdict": trouble.verdict, "runtimes": trouble.runtimes}
        | {key: printable(str(value)) for key, value in facts.items() if value or value == 0},
    }
    if case.has_baseline:
        result["baselineState"] = "unchanged" if is_known else "new"
        result["suppressions"] = [{"kind": "external", "justification": "It is in the baseline."}] * is_known
    return result


def _verdicts(case: Case) -> dict[str, Any]:
    """So that a run with no results still says what it has shown, and under which assumptions."""
    report = case.report
    return {
        "model": printable(report.model),
        "question": printable(case.question),
        "verdict": report.verdict,
        "runtimes": {row.name: row.verdict for row in report.runtimes},
        "assumptions": [printable(each.text) for each in report.assumptions],
        "notCovered": [printable(note) for note in report.notes if limits_a_proof(note)],
    }


def sarif(record: Record, root: Path) -> bytes:
    """Paths are from `root`, which is the repository's."""
    results = [
        _result(case, trouble, is_known, root)
        for case in record.cases
        for is_known, troubles in ((False, case.new), (True, case.known))
        for trouble in troubles
    ]
    results += [
        {"ruleId": "unreadable", "level": "error", "message": _message(message), "locations": [_location(model, root)]}
        for model, message in record.unread
    ]
    notices = [{"level": "error", "message": _message(message)} for _, message in record.errors]
    notices += [{"level": "warning", "message": _message(f"stale in the baseline: {line}")} for line in record.stale]
    rules = [{"id": name, "shortDescription": {"text": about}} for name, about in _RULES.items()]
    invocation = {
        "executionSuccessful": not (record.unread or record.errors),
        "exitCode": record.exit_code,
        "toolExecutionNotifications": notices,
    }
    run = {
        "tool": {"driver": {"name": "whg-prover", "version": release(), "rules": rules}},
        "invocations": [invocation],
        "results": results,
        "properties": {"models": list(map(_verdicts, record.cases)), "otherFiles": len(record.other_files)},
    }
    return f"{json.dumps({'$schema': _SCHEMA, 'version': '2.1.0', 'runs': [run]}, indent=1)}\n".encode()
