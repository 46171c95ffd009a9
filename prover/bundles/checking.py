"""`prove check`: has the checker accept a bundle's evidence, and ties that to a graph and a question."""

from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from prover import solver
from prover.analysis.facts import covering
from prover.bundles import bundle
from prover.bundles.again import Widths, decide_again, replayed, widths_of_version_1
from prover.bundles.bundle import Files, Statement
from prover.bundles.evidence import counterexample_file, evidence_of, same
from prover.bundles.ties import Expected, Ties, shares, uncovered
from prover.claims.claim import Claim, Finding
from prover.clock import Deadline, OutOfTime
from prover.decide.ledger import Ledger
from prover.errors import InputError, within
from prover.formats.documents import parse_json
from prover.formats.files import decode
from prover.formats.npz import parse_arrays
from prover.solver import Answer
from prover.verdicts.combining import combined
from prover.verdicts.conclude import TOLERANCE, conclude
from prover.verdicts.judge import Judge, Precedents, Sealed
from prover.verdicts.observed import OBSERVED, failure
from prover.verdicts.oracle import Oracle
from prover.verdicts.results import Counterexample, Report, Sample
from prover.words import by_number
from prover.workers import Workers
from prover_checker import checker
from prover_checker.bundle import parts, read_evidence, read_files
from prover_checker.errors import Rejected, Undecided, damage, require
from prover_checker.evidence import Evidence
from prover_checker.solver import Query

SOURCE = "check"
_CVC5_SECONDS = 10


def check(folder: Path, expected: Expected = Expected(), cvc5: bool = False, timeout: float = 600) -> Report:
    """The verdict that the evidence supports, or "rejected" if the bundle is not what it says."""
    try:
        with (deadline := Deadline.after(timeout)).enforced():
            return _check(folder, expected, cvc5, deadline)
    except Rejected as fault:
        return Report(str(folder), findings=[Finding("rejected", str(fault), source=SOURCE)])
    except Undecided as doubt:
        return Report(str(folder), findings=[Finding("unknown", str(doubt), source=SOURCE)])
    except OutOfTime:
        return Report(str(folder), findings=[Finding("unknown", "the time ran out", source=SOURCE)], stopped="timeout")


def _check(folder: Path, expected: Expected, cvc5: bool, deadline: Deadline) -> Report:
    verdict = bundle.read_manifest(folder).verdict
    bundle.keep_bundle(folder)
    with damage(OutOfTime):
        manifest, files = read_files(folder)
        has_evidence = manifest["bundle"] != bundle.FORMATS[0]
        stored = parts(manifest, files) if has_evidence else [("", verdict, files)]
    statements = [_statement(folder / name, some) for name, _, some in stored]
    oracle, reports, sides = Oracle(Workers(), deadline), [], list[str]()
    for (name, stated, some), statement, share in zip(stored, statements, shares(expected, statements), strict=True):
        with within(folder / name):
            ties = Ties(statement, some, share)
        report, judge = _check_part(folder / name, some, stated, ties, has_evidence, oracle, deadline)
        if cvc5 and judge.sealed:
            _cross_check(report, judge.sealed.queries, deadline)
        reports.append((ties.runtimes, report))
        sides += ties.sides
    report = combined(reports)
    if any(statement.second for statement in statements):
        require(all(statement.second for statement in statements), "only some of its parts are comparisons")
        for name in expected.reading.runtimes:
            require(name in sides, f"it does not compare the runtime {name}")
        return report
    _expect_distinct([runtimes for runtimes, _ in reports])
    report.notes += uncovered(expected, [row.name for row in report.runtimes], ties.graph.source)
    return report


def _expect_distinct(parts: Sequence[tuple[str, ...]]) -> None:
    names = [name for runtimes in parts for name in runtimes]
    require(len(parts) == 1 or all(parts), "one of its parts is for no runtime")
    require(len(names) == len(set(names)), "it answers twice for one runtime")


def _statement(folder: Path, files: Files) -> Statement:
    for name in bundle.GRAPH, bundle.STATEMENT:
        require(name in files, f"{name} is missing")
    with within(folder):
        return parse_json(decode(files[bundle.STATEMENT]), Statement)


def _check_part(
    folder: Path, files: Files, stated: str, ties: Ties, has_evidence: bool, oracle: Oracle, deadline: Deadline
) -> tuple[Report, Judge]:
    found = None
    widths: Widths
    if has_evidence:
        with damage(OutOfTime):
            evidence = read_evidence(files)
            checked = checker.check(evidence, stated, oracle.statuses, deadline.check)
            widths = {(claim.node, claim.site): claim.limit for claim, *_ in evidence.outcomes}
        if not ties.are_outdated:
            found = _tied(folder, files, evidence, checked, ties, ties.is_ours, oracle, deadline)
    else:
        with damage(OutOfTime):
            widths = widths_of_version_1(files) if ties.request.widths else {}
    with within(folder):
        report, judge = found or decide_again(folder, files, stated, ties.graph, ties.request, widths, deadline)
    if not found:
        report.notes.append(f"it says {stated}; an earlier release made it, so its question was decided again")
    report.notes += ties.notes
    report.warnings += ties.warnings
    report.findings += ties.findings
    report.profiles = tuple(profile.name for profile in ties.request.profiles)
    report.only_widths = ties.request.asks_only_bits
    return report, judge


def _tied(
    folder: Path,
    files: Files,
    evidence: Evidence,
    checked: checker.Checked,
    ties: Ties,
    is_ours: bool,
    oracle: Oracle,
    deadline: Deadline,
) -> tuple[Report, Judge] | None:
    """The report on accepted evidence; None if an earlier release lowered its graph in another way."""
    program = ties.request.lower(ties.graph)
    judge = Judge(program, ties.request.demands(program), deadline, evidence.exhaustive, Precedents(oracle))
    judge.sealed = Sealed(checked, evidence.certificates)
    ledger = Ledger(judge, deadline)
    if fault := _difference(ledger, evidence):
        require(not is_ours, fault)
        return None
    judge.decide(judge.sealed, [outcome.claim for outcome in evidence.outcomes if outcome.verdict == "proved"])
    offered: dict[str, list[Claim]] = {}
    for claim, outcome in zip(judge.demands.claims, evidence.outcomes, strict=True):
        if outcome.verdict == "refuted" and outcome.counterexample is not None:
            offered.setdefault(counterexample_file(outcome.counterexample), []).append(claim)
    for name in offered:
        require(name in files, f"{name} is missing")
    with within(folder):
        broken = replayed(folder, files, ledger, ties.request, offered)
        if (OBSERVED.kind, OBSERVED.text) in evidence.assumptions:
            broken |= _observed(folder, files, evidence, judge, broken)
    for name, claims in offered.items():
        require(all(claim in broken for claim in claims), f"{name} is not the counterexample that was checked")
    methods = {claim: "its evidence" for claim in judge.demands.claims if not ledger.meets(claim)}
    report = conclude(str(folder), judge, broken, methods)
    own = evidence_of(judge, report, str(ties.request))
    # The widths that a search had reached behind float operators are no part of a bundle,
    # and a pair that a real run broke may be broken within the tolerance too.
    of_a_search = [(each.kind, each.text) for each in (TOLERANCE, OBSERVED)]
    assumed = ([a for a in some.assumptions if a not in of_a_search] for some in (own, evidence))
    require(same(*assumed), "its assumptions are not those of its graph")
    if report.verdict == "proved":  # its graph does not show a doubt about a runtime that has no part
        report.findings += [Finding("unknown", text) for verdict, text in evidence.remarks if verdict == "unknown"]
    if is_ours and report.verdict == "proved":
        for part in "question", "outcomes", "remarks":
            require(same(getattr(own, part), getattr(evidence, part)), f"it does not state its {part} truly")
    return report, judge


def _observed(
    folder: Path, files: Files, evidence: Evidence, judge: Judge, known: Container[Claim]
) -> dict[Claim, Counterexample]:
    """The other pairs that the bundle refutes, from the operands that it states. Its assumption says so."""
    broken, samples = {}, dict[int, Sample]()
    for claim, (_, verdict, number, _) in zip(judge.demands.claims, evidence.outcomes, strict=True):
        is_pair = judge.program.nodes[claim.node].site(claim.site).is_run
        if verdict == "refuted" and number is not None and is_pair and claim not in known:
            name, example = counterexample_file(number), evidence.counterexamples[number]
            sample = samples.setdefault(number, Sample(parse_arrays(files[name]), str(folder / name)))
            if found := failure(judge, claim, example, sample):
                judge.refute_observed(claim, example)
                broken[claim] = found
    return broken


def _difference(ledger: Ledger, evidence: Evidence) -> str:
    """How the evidence fails to be about the ledger's program and claims, if it does."""
    judge, program = ledger.judge, ledger.program
    if not same((judge.export.stages, judge.export.requirements), (evidence.program, evidence.requirements)):
        return "its program is not that of its graph"
    if [judge.posed(claim) for claim in judge.demands.claims] != [outcome.claim for outcome in evidence.outcomes]:
        return "its claims are not those of its question"
    for certificate in evidence.certificates:
        stage = program.stages[certificate.stage]
        region = program.ancestors([stage], lambda s: s.index in certificate.leaves)  # noqa: B023
        if not same(covering(ledger.context.sizes, stage, region), certificate.sizes):
            return f"the sizes of a certificate for stage {stage.index} do not stand for all"
    return ""


def _cross_check(report: Report, queries: Iterable[Query], deadline: Deadline) -> None:
    version = solver.version("cvc5")
    if not version.startswith("cvc5"):
        raise InputError("--solver cvc5 needs cvc5: install this package with its `cvc5` extra")
    named, settled = {bundle.query_name(query): query for query in queries}, 0
    for name, query in named.items():
        seconds = min(_CVC5_SECONDS, deadline.left / 2)
        answer = solver.ask_cvc5(query, seconds) if seconds > 0 else Answer("unknown", "the time ran out")
        if answer.status == "holds":
            settled += 1
        elif answer.status == "unknown":
            report.findings.append(Finding("unknown", f"{name} is not cross-checked: {answer.reason}", source="cvc5"))
        else:
            report.findings.append(Finding("rejected", f"cvc5 finds {name} {answer.status}", source="cvc5"))
    report.notes.append(f"{version} confirms {settled} of {len(named)} {by_number(len(named), 'query', 'queries')}")
