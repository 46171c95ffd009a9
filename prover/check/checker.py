"""Checks a bundle by making it again.

From the graph, the question, the facts and the counterexamples it derives everything else, with
its own solver calls and replays. The result must be the bundle, byte for byte.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from prover import solver
from prover.analysis.ledger import Ledger
from prover.analysis.ranges import NotProved
from prover.analysis.replay import Replay
from prover.check import bundle
from prover.check.bundle import AnyFact, Evidence, Files, Required, Statement
from prover.claims.audit import audits
from prover.claims.claim import Claim, Finding
from prover.claims.profile import built_in, built_in_names
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime
from prover.errors import InputError, within
from prover.formats import whg
from prover.formats.certificate import Certificate
from prover.formats.documents import parse_json
from prover.formats.files import decode
from prover.formats.npz import parse_arrays
from prover.formats.sources import open_model, sha256
from prover.graph.run import bind_inputs
from prover.solver import Answer
from prover.verdicts.conclude import conclude, counterexample, open_ledger
from prover.verdicts.results import Counterexample, Report, Sample
from prover_encodings.bitvectors import Query
from prover_encodings.lemmas import lemmas

SOURCE = "check"
_CVC5_SECONDS = 10
_PROVED_LEMMAS: set[Query] = set()


@dataclass(frozen=True)
class Expected:
    """What the person who checks says that the bundle should be about."""

    model: Path | None = None
    request: Request | None = None
    certificate: Certificate | None = None


def check(folder: Path, expected: Expected = Expected(), cvc5: bool = False, timeout: float = 600) -> Report:
    """The verdict that the evidence supports. A bundle that is not what it says is refuted."""
    try:
        return _check(folder, expected, cvc5, Deadline.after(timeout))
    except NotProved as fault:
        return Report(str(folder), findings=[Finding("refuted", f"the bundle is rejected: {fault}", source=SOURCE)])
    except OutOfTime:
        return Report(str(folder), findings=[Finding("unknown", "the time ran out", source=SOURCE)], stopped="timeout")


def _check(folder: Path, expected: Expected, cvc5: bool, deadline: Deadline) -> Report:
    manifest, files = bundle.read_bundle(folder)
    _compare(manifest.files, {name: sha256(data) for name, data in files.items()}, "the manifest")
    with within(folder):
        if missing := {bundle.GRAPH, bundle.STATEMENT, bundle.FACTS, bundle.CLAIMS} - files.keys():
            raise NotProved(f"{min(missing)} is missing")
        statement = parse_json(decode(files[bundle.STATEMENT]), Statement)
        ledger, report = _derive(str(folder), statement, files, deadline)
    _compare(bundle.contents(statement, ledger, report), files, "what follows from the graph")
    if manifest.verdict != report.verdict:
        raise NotProved(f"it says {manifest.verdict}, but its evidence says {report.verdict}")
    _tie_to_question(report, statement, expected)
    _tie_to_source(report, statement, files[bundle.GRAPH], expected.model)
    for name, query in lemmas().items():
        if query in _PROVED_LEMMAS or solver.prove_valid(query, deadline).status == "holds":
            _PROVED_LEMMAS.add(query)
        else:
            report.findings.append(Finding("unknown", f"the lemma {name} was not proved", source=SOURCE))
    if cvc5:
        named = {bundle.query_name(query): query for query in ledger.sealed.queries}
        _cross_check(report, named | {f"lemmas/{name}.smt2": query for name, query in lemmas().items()}, deadline)
    return report


def _compare(expected: Mapping[str, object], found: Mapping[str, object], standard: str) -> None:
    for name in sorted(expected.keys() | found.keys(), key=lambda name: ("/" in name, name)):
        if expected.get(name) != found.get(name):
            fault = (
                "is missing"
                if name not in found
                else f"is not in {standard}"
                if name not in expected
                else f"differs from {standard}"
            )
            raise NotProved(f"{name} {fault}")


def _derive(name: str, statement: Statement, files: Files, deadline: Deadline) -> tuple[Ledger, Report]:
    answers: dict[Query, Answer] = {}

    def solve(queries: Iterable[Query]) -> Iterator[Answer]:
        for query in queries:
            if query not in answers:
                answers[query] = solver.prove_valid(query, deadline)
            yield answers[query]

    request = statement.request
    program = request.lower(whg.read(files[bundle.GRAPH]))
    demands = request.demands(program)
    ledger = open_ledger(program, demands, solve, deadline, statement.exhaustive)
    for fact in parse_json(decode(files[bundle.FACTS]), list[AnyFact]):
        ledger.admit(fact)
    ledger.seal()
    ledger.sealed.doubts |= dict.fromkeys(statement.unclosed, "the run ended before this node was closed")
    return ledger, conclude(name, ledger, demands, _replayed(name, ledger, request, demands.claims, files))


def _replayed(
    name: str, ledger: Ledger, request: Request, claims: list[Claim], files: Files
) -> dict[Claim, Counterexample]:
    evidence = parse_json(decode(files[bundle.CLAIMS]), list[Evidence])
    offered = {(e.node, e.site, e.source, e.kernel, e.required): e.counterexample for e in evidence}
    by_file: dict[str, list[Claim]] = {}
    for claim in claims:
        required = claim.limit and Required(*map(str, claim.limit))
        if file := offered.get((claim.node, claim.site, claim.source, claim.option, required)):
            by_file.setdefault(file, []).append(claim)
    broken: dict[Claim, Counterexample] = {}
    for file, some in by_file.items():
        sample = Sample(parse_arrays(files.get(file, b"")), str(Path(name, file)))
        inputs = bind_inputs(ledger.program.graph, sample.arrays)
        replay = Replay.of(ledger.program, ledger.ranges, inputs)
        for claim in some:
            failure = counterexample(replay, claim, sample, broken)
            if failure is None or not request.allows(inputs):
                raise NotProved(f"{file} does not break {claim.site} of node {claim.node}")
            broken[claim] = failure
    return broken


def _tie_to_question(report: Report, statement: Statement, expected: Expected) -> None:
    """A bundle brings its own profiles and certificate; only whoever checks can say if they are the right ones."""
    asked, wanted = statement.request, expected.request
    if wanted is None:
        impostors = [p.name for p in asked.profiles if p.name in built_in_names() and p != built_in(p.name)]
        for name in impostors:
            report.findings.append(Finding("unknown", f"its profile {name} is not the built-in one", source=SOURCE))
        report.notes.append(f"it answers {asked}; --cert, --profile, --bits or --kernels would hold it to yours")
        return
    if expected.certificate:
        wanted = wanted.auditing(audits(expected.certificate, [statement.source_sha256])[0][0])
    if wanted != asked:
        raise NotProved(f"it answers {asked}, and not just what was asked here")
    report.notes.append(f"it answers {asked}, as asked")


def _tie_to_source(report: Report, statement: Statement, graph: bytes, model: Path | None) -> None:
    audit = statement.request.audit
    if audit and audit.sha256 != statement.source_sha256:
        raise NotProved("its certificate was held against another file than its source")
    if model:
        source = open_model(model, statement.reading, hashed=True)
        if source.sha256 != statement.source_sha256 or whg.write(source.graph) != graph:
            raise NotProved(f"it is not about {model}")
        report.notes.append(f"the graph is that of {model}")
    elif sha256(graph) != statement.source_sha256:
        message = f"that the graph comes from the file with hash {statement.source_sha256} is checked only with --model"
        if audit:
            report.findings.append(Finding("unknown", message, source=SOURCE))
        else:
            report.notes.append(message)


def _cross_check(report: Report, queries: Mapping[str, Query], deadline: Deadline) -> None:
    version = solver.version("cvc5")
    if not version.startswith("cvc5"):
        raise InputError("--solver cvc5 needs cvc5: install this package with its `cvc5` extra")
    settled = 0
    for name, query in queries.items():
        seconds = min(_CVC5_SECONDS, deadline.left / 2)
        answer = solver.ask_cvc5(query, seconds) if seconds > 0 else Answer("unknown", "the time ran out")
        if answer.status == "holds":
            settled += 1
        elif answer.status == "unknown":
            report.findings.append(Finding("unknown", f"{name} is not cross-checked: {answer.reason}", source="cvc5"))
        else:
            report.findings.append(Finding("refuted", f"cvc5 finds {name} {answer.status}", source="cvc5"))
    report.notes.append(f"{version} confirms {settled} of {len(queries)} queries and lemmas")
