"""JUnit XML: a suite for each model, and a test for each claim. An open claim is an error, not a pass.

Those that the run did not get to are skipped, and share one error. What a baseline knows is skipped too.
"""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from prover.report.cases import Case, Record
from prover.report.text import details, printable
from prover.report.troubles import Trouble, troubles_of
from prover.verdicts.results import Result
from prover.words import listed

_TAGS = {"refuted": "failure", "rejected": "failure", "unknown": "error", "skipped": "skipped"}

Test = tuple[str, str, str, str]
"""Its name, verdict, message and text."""


def _name(result: Result) -> str:
    return f"node {result.node} {result.name} {result.site} [{result.claim.source}]"


def _of_claims(case: Case) -> Iterator[Test]:
    names = Counter(map(_name, case.report.claims))
    known = {(each.claim, name) for t in case.known for each in t.results for name in each.runtimes or [""]}
    for result in case.report.claims:
        lines = [printable(f"{label}: {text}") for label, text in details(result)] if result.verdict != "proved" else []
        name, message = _name(result), "; ".join(lines[:2])
        if names[name] > 1 and result.runtimes:
            name += f" on {listed(result.runtimes)}"
        if result.was_cut_short:
            yield name, "skipped", result.reason, ""
        elif all((result.claim, runtime) in known for runtime in result.runtimes or [""]):
            yield name, "skipped", f"known to be {result.verdict}: {message}", "\n".join(lines)
        else:
            yield name, result.verdict, message, "\n".join(lines)


def _title(trouble: Trouble) -> str:
    if trouble.kind == "not-modelled":
        return trouble.place
    return "finished" if trouble.site == "unfinished" else f"{trouble.source or 'finding'}: {trouble.sentence}"


def _tests(case: Case) -> Iterator[Test]:
    yield from _of_claims(case)
    for finding in (each for each in case.report.findings if each.verdict == "proved"):
        yield f"{finding.source or 'finding'}: {finding.message}", "proved", "", ""
    # A comparison's pairs say again what its claims do.
    new = troubles_of(case.report) if any(each.kind == "difference" for each in case.new) else case.new
    for trouble in (each for each in new if not each.results):
        yield _title(trouble), trouble.verdict, trouble.sentence, ""
    for trouble in (each for each in case.known if not each.results):
        yield _title(trouble), "skipped", f"known to be {trouble.verdict}: {trouble.sentence}", ""


def _facts(case: Case) -> list[tuple[str, str]]:
    facts: list[tuple[str, str]] = [(f"runtime:{row.name}", row.verdict) for row in case.report.runtimes]
    facts += [(f"assumption:{each.kind}", each.text) for each in case.report.assumptions]
    return facts + [("stale", line) for line in case.stale]


def junit(record: Record, verbose: bool = False) -> bytes:
    suites = [(case.report.model, list(_tests(case)), _facts(case)) for case in record.cases]
    suites += [(model, [("open", "unknown", message, "")], []) for model, message in record.unread + record.errors]
    root = ElementTree.Element("testsuites", name="prove")
    for model, tests, facts in suites:
        suite = ElementTree.SubElement(root, "testsuite", name=printable(model))
        facts += [("other_files", str(len(record.other_files)))] if record.other_files else []
        facts += [("other_file", name) for name in record.other_files if verbose]
        if facts:
            properties = ElementTree.SubElement(suite, "properties")
            for name, value in facts:
                ElementTree.SubElement(properties, "property", name=name, value=printable(value))
        for name, verdict, message, text in tests:
            case = ElementTree.SubElement(suite, "testcase", classname=printable(model), name=printable(name))
            if verdict in _TAGS:
                ElementTree.SubElement(case, _TAGS[verdict], type=verdict, message=printable(message)).text = text
    for element in (root, *root):
        for count, tag in ("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            element.set(count, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
