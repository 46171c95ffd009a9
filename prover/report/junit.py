"""JUnit XML: a suite for each model, and a test for each claim. An open claim is an error, not a pass.

Those that the run did not get to are skipped, and share one error.
"""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from prover.report.text import cut_short, details, printable
from prover.verdicts.results import Report

_TAGS = {"refuted": "failure", "rejected": "failure", "unknown": "error", "skipped": "skipped"}


def _cases(report: Report) -> Iterator[tuple[str, str, str, str]]:
    """Each test's name, verdict, message and text."""
    for result in report.claims:
        lines = [printable(f"{label}: {text}") for label, text in details(result)] if result.verdict != "proved" else []
        name = f"node {result.node} {result.name} {result.site} [{result.claim.source}]"
        if result.was_cut_short:
            yield name, "skipped", result.reason, ""
        else:
            yield name, result.verdict, "; ".join(lines[:2]), "\n".join(lines)
    for line in cut_short(report):
        yield "finished", "unknown", line, ""
    for finding in report.findings:
        yield f"{finding.source or 'finding'}: {finding.message}", finding.verdict, finding.message, ""
    for node in report.not_modelled:
        yield (
            f"node {node.node} {node.name}",
            "unknown",
            f"{node.op} is not modelled{node.reason and f': {node.reason}'}",
            "",
        )
    if not (report.claims or report.findings):
        yield "claims", "unknown", report.reason, ""


def junit(
    reports: Sequence[Report],
    unread: Sequence[tuple[str, str]] = (),
    other_files: Sequence[str] = (),
    verbose: bool = False,
) -> bytes:
    """`unread` are the models that could not be opened, each with its message."""
    suites = [(report.model, list(_cases(report)), report.assumptions) for report in reports]
    suites += [(model, [("open", "unknown", message, "")], []) for model, message in unread]
    root = ElementTree.Element("testsuites", name="prove")
    for model, cases, assumptions in suites:
        suite = ElementTree.SubElement(root, "testsuite", name=printable(model))
        facts = [(f"assumption:{each.kind}", each.text) for each in assumptions]
        facts += [("other_files", str(len(other_files)))] if other_files else []
        facts += [("other_file", name) for name in other_files if verbose]
        if facts:
            properties = ElementTree.SubElement(suite, "properties")
            for name, value in facts:
                ElementTree.SubElement(properties, "property", name=name, value=printable(value))
        for name, verdict, message, text in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=printable(model), name=printable(name))
            if verdict in _TAGS:
                ElementTree.SubElement(case, _TAGS[verdict], type=verdict, message=printable(message)).text = text
    for element in (root, *root):
        for count, tag in ("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            element.set(count, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
