"""The commands that do one small thing."""

from itertools import islice
from pathlib import Path
from typing import Any

from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay
from prover.claims.profile_files import built_in, built_in_names
from prover.claims.request import claims_request
from prover.cli.output import exit_code, print_json, print_line, print_other_files, print_report
from prover.data import arrays_in
from prover.decide import certify as certifier
from prover.decide.conform import mismatches
from prover.decide.decider import Settings
from prover.errors import InputError, within
from prover.formats import whg
from prover.formats.certificate import read_certificate
from prover.formats.documents import canonical_json
from prover.formats.folders import find_models
from prover.formats.models import file_and_array
from prover.formats.npz import pack_arrays
from prover.formats.signatures import UnreadFormat
from prover.formats.vectors import read_vectors
from prover.graph.inputs import bind_inputs, stacked_calls, step_shapes
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.graph.run import run_calls
from prover.guard import keep_inputs, plan_outputs
from prover.outputs.files import write_bytes
from prover.report.cases import Case, Record
from prover.report.junit import junit as junit_xml
from prover.report.text import under
from prover.sources.convertible import unassumed
from prover.sources.source import open_for_inputs, open_model, reading_of
from prover.verdicts.results import EXIT_CODES
from prover.words import by_number, counted
from prover_encodings.sites import Role


def _warn(graph: Graph) -> None:
    for warning in graph.warnings:
        print_line(f"warning: {warning}", error=True)


def _as_on(*graphs: Graph) -> str:
    names = dict.fromkeys(graph.runtime for graph in graphs if graph.runtime)
    return f", as on {' and '.join(names)}" if names else ""


def _conclude(line: str, assumptions: list[str]) -> None:
    for text in assumptions:
        print_line(f"assumed: {text}")
    print_line(line + under(assumptions))


def convert(model: Path, output: Path, **reading: Any) -> int:
    plan_outputs({"-o": output})
    graph = open_model(model, reading_of(**reading)).graph
    write_bytes(output, whg.write(graph))
    _warn(graph)
    left_out = sum(not node.operator.modelled for node in graph.nodes)
    nodes = counted(len(graph.nodes), "node") + (f", {left_out} not modelled" if left_out else "")
    _conclude(f"wrote {output}: {nodes}{_as_on(graph)}", [assumption.text for assumption in graph.assumptions])
    return 0


def run(model: Path, inputs: Path, output: Path, every_tensor: bool, **reading: Any) -> int:
    plan_outputs({"-o": output})
    asked = reading_of(**reading)
    arrays = arrays_in(inputs, model, asked)
    graph = unassumed(open_for_inputs(model, asked, arrays).first().graph)
    with within(inputs):
        stacked = stacked_calls(graph, arrays)
        calls = [bind_inputs(graph, call) for call in stacked or [arrays]]
        program = Program(graph, step_shapes(graph, calls[0]))
    with within(model):
        results = run_calls(program, calls, bool(stacked), every_tensor)
    write_bytes(output, pack_arrays(results))
    _warn(graph)
    ranges = RangeAnalysis(program)
    failures = (failure for call in calls for failure in Replay.of(program, ranges, call).failures())
    for node, site in islice(failures, 1):
        broken = program.nodes[node].site(site)
        what = (
            f"fails: {broken.rule}" if broken.role is Role.CONDITION else "overflows; a device may differ from there on"
        )
        print_line(f"warning: {site} of {graph.node_place(node)} {what}", error=True)
    print_line(f"wrote {output}: {counted(len(results), 'tensor')}{_as_on(graph)}")
    return 0


def certify(models: tuple[Path, ...], output: Path, timeout: float, verbose: bool, **reading: Any) -> int:
    plan_outputs({"-o": output})
    found = find_models(models)
    keep_inputs(file_and_array(model)[0] for model in found.models)
    print_other_files(list(map(str, found.others)), verbose)
    try:
        sources, seconds = certifier.read_in_time(found.models, reading_of(**reading), timeout)
        certificate = certifier.certify(sources, seconds)
    except (certifier.NotCertified, UnreadFormat) as error:
        print_line(f"unknown: {error}")
        return EXIT_CODES["unknown"]
    write_bytes(output, canonical_json(certificate))
    nodes = sum(len(entry.nodes) for entry in certificate.graphs)
    fits = ", ".join(sorted(certificate.verdict.claimed)) or "no profile"
    left_out = [
        s.graph.node_place(i) for s in sources for i, node in enumerate(s.graph.nodes) if not node.operator.modelled
    ]
    for place in left_out:
        print_line(f"warning: {place} is not modelled, so the certificate claims nothing of it", error=True)
    assumed = [f"in {s.name}, " * (len(sources) > 1) + each.text for s in sources for each in s.graph.assumptions]
    _conclude(f"wrote {output}: {counted(nodes, 'node')}{_as_on(*(s.graph for s in sources))}; fits {fits}", assumed)
    return 0


def conform(files: tuple[Path, ...], timeout: float, as_json: bool) -> int:
    codes = []
    for path in files:
        try:
            vectors = read_vectors(path)
        except InputError as error:
            print_line(f"prove: {error}", error=True)
            codes.append(2)
            continue
        found = [(vector.id, list(mismatches(vector, Settings(timeout)))) for vector in vectors]
        failures = [(name, certain, message) for name, some in found for certain, message in some]
        verdict = "refuted" if any(certain for _, certain, _ in failures) else "unknown" if failures else "proved"
        passed = sum(not some for _, some in found)
        if as_json:
            listed = [{"id": name, "certain": certain, "message": message} for name, certain, message in failures]
            print_json(
                {
                    "report": "prover-conform/1",
                    "file": str(path),
                    "vectors": len(vectors),
                    "passed": passed,
                    "failures": listed,
                }
            )
        else:
            for name, _, message in failures:
                print_line(f"{name}: {message}")
            print_line(f"{path}: {passed} of {counted(len(vectors), 'vector')} {by_number(passed, 'passes', 'pass')}")
        codes.append(EXIT_CODES[verdict])
    return exit_code(codes)


def check(
    bundle: Path, model: Path | None, solver: str, timeout: float, as_json: bool, junit: Path | None, verbose: bool,
    cert: Path | None, profiles: tuple[str, ...], bits: int | None, kernels: Path | None,
    ignore: tuple[str, ...], other: Path | None, tolerance: int | None, at: tuple[str, ...], **options: Any
) -> int:  # fmt: skip
    from prover.bundles import checking
    from prover.bundles.ties import Expected

    plan_outputs({"--junit": junit})
    keep_inputs([model, other])
    reading = reading_of(**options)
    if model is None and any(options.values()):
        raise InputError("options such as --shape and --input-range say how to read a model, so they need --model")
    request = claims_request(profiles, bits, kernels) if cert or profiles or bits is not None or kernels else None
    expected = Expected(model, request, read_certificate(cert) if cert else None, reading, ignore)
    report = checking.check(bundle, expected.comparing(other, tolerance, at), solver == "cvc5", timeout)
    print_report(report, as_json, verbose)
    if junit:
        write_bytes(junit, junit_xml(Record.of(Case.of(report))))
    return report.exit_code


def profiles(as_json: bool) -> int:
    import textwrap

    for profile in map(built_in, built_in_names()):
        unconfirmed = list(dict.fromkeys(rule.unconfirmed for rule in profile.rule if rule.unconfirmed))
        if as_json:
            print_json(
                {key: getattr(profile, key) for key in ("name", "about", "source")}
                | {"not_covered": profile.leaves_out(), "unconfirmed": unconfirmed}
            )
            continue
        print_line(profile.name)
        facts = {
            "": profile.about,
            "Source: ": profile.source,
            "Not covered: ": "; ".join(profile.leaves_out()),
            "Unconfirmed: ": "; ".join(unconfirmed),
        }
        for label, text in facts.items():
            for line in textwrap.wrap(text and label + text, 80, initial_indent="  ", subsequent_indent="    "):
                print_line(line)
    return 0
