"""Checks a bundle of an earlier release, whose evidence is about another program, by deciding its question again."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from prover.bundles.bundle import Files
from prover.claims.claim import Claim, Finding
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime
from prover.decide.ledger import Ledger
from prover.decide.witnesses import Refuter
from prover.formats.npz import parse_arrays
from prover.graph.inputs import bind_inputs
from prover.graph.model import Graph
from prover.verdicts.conclude import conclude
from prover.verdicts.judge import Judge
from prover.verdicts.results import Counterexample, Report, Sample
from prover_checker.errors import Rejected
from prover_encodings.algebra import Interval, signed, signed_bits

Widths = Mapping[tuple[int, str], Interval]


def widths_of_version_1(files: Files) -> Widths:
    """For each site, the range that the bundle states."""
    entries = json.loads(files["ranges.json"])
    sites = ((site.split(":", 1), entry) for entry in entries for site in entry["sites"])
    return {(int(node), name): (int(entry["lo"]), int(entry["hi"])) for (node, name), entry in sites}


def replayed(
    folder: Path, files: Files, ledger: Ledger, request: Request, offered: Mapping[str, Iterable[Claim]]
) -> dict[Claim, Counterexample]:
    """Of the claims that each file is offered for, those that it breaks."""
    broken: dict[Claim, Counterexample] = {}
    for name, claims in offered.items():
        sample = Sample(parse_arrays(files[name]), str(folder / name))
        inputs = bind_inputs(ledger.program.graph, sample.arrays)
        if not request.allows(inputs):
            raise Rejected(f"{name} is larger than any input that the claims speak of")
        refuter = Refuter(ledger.judge, ledger.ranges, inputs, sample)
        for claim in claims:
            if claim not in broken and not ledger.meets(claim) and (failure := refuter.refute(claim, broken)):
                broken[claim] = failure
    return broken


def decide_again(
    folder: Path,
    files: Files,
    stated: str,
    graph: Graph,
    request: Request,
    widths: Widths,
    deadline: Deadline,
) -> tuple[Report, Judge]:
    """It works only as hard as it takes to bear out what the bundle has `stated`."""
    program = request.lower(graph)
    demands = request.demands(program)
    aims = replace(demands, claims=[_to_stated_width(c, widths) for c in demands.claims]) if request.widths else demands
    judge = Judge(program, aims, deadline)
    ledger = Ledger(judge, deadline)
    ledger.seal()
    examples = sorted(name for name in files if name.startswith("counterexamples/"))
    broken, stopped = replayed(folder, files, ledger, request, dict.fromkeys(examples, aims.claims)), ""
    if stated == "proved" and not ledger.meets_every_limit:
        from prover.decide.rounds import Rounds

        claims = [claim for claim in aims.claims if claim.limit]
        rounds = Rounds(ledger, Request() if request.widths else request, claims, 0, lambda *_: None)
        rounds.witnesses.broken = broken
        try:
            rounds.work()
        except OutOfTime:
            stopped = "timeout"
    report = conclude(str(folder), judge, broken, ledger.methods)
    if request.widths and report.verdict == "proved":
        report.claims = [
            replace(result, claim=msgspec.structs.replace(result.claim, limit=None)) for result in report.claims
        ]
    if stated == "refuted" and report.verdict != "refuted":
        raise Rejected("it says refuted, but none of its counterexamples breaks a claim")
    if stated not in ("proved", "refuted") and report.verdict == "proved":
        report.findings.append(Finding("unknown", "the run that made it ended undecided", source="check"))
    report.stopped = stopped
    return report, judge


def _to_stated_width(claim: Claim, widths: Widths) -> Claim:
    return (
        msgspec.structs.replace(claim, limit=signed(signed_bits(*widths[claim.key]))) if claim.key in widths else claim
    )
