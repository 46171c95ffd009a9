"""The public functions. A model is a `Graph` or PyTorch's `ExportedProgram`; or the path of a WHG, TFLite, ONNX, TOSA,
`.pt2` or `.pte` file, of a C array that holds one, or of a folder of them."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from prover.claims.claim import Finding
from prover.claims.request import Request, claims_request
from prover.clock import OutOfTime
from prover.data import DataSource
from prover.decide import certify as certifier
from prover.decide.decider import Settings
from prover.errors import InputError
from prover.formats import whg
from prover.formats.certificate import parse_certificate, read_certificate
from prover.formats.documents import canonical_json, plain
from prover.formats.folders import Found, find_models
from prover.formats.npz import read_arrays
from prover.formats.signatures import UnreadFormat
from prover.graph.builder import Builder
from prover.graph.model import Assumption, Graph
from prover.graph.run import run_graph
from prover.guard import guarded, plan_outputs
from prover.jobs import Order, expect_ignored, perform, with_certificate
from prover.outputs.files import write_bytes
from prover.outputs.found import save_inputs
from prover.plugins.description import operator
from prover.sources.convertible import unassumed
from prover.sources.source import AnyModel, Model, Paths, Runtimes, as_model, load_graph, open_for_inputs, reading_of
from prover.verdicts.results import Report

if TYPE_CHECKING:
    from prover.mend.results import Mending

__all__ = [
    "Builder",
    "Graph",
    "InputError",
    "Report",
    "audit",
    "certify",
    "check",
    "compare",
    "explain",
    "fix",
    "load",
    "operator",
    "prove",
    "run",
    "save",
    "widths",
]

Shapes = Mapping[str, tuple[int, ...]]
InputRanges = Mapping[str, tuple[int | float, int | float]]
OwnData = DataSource | list[DataSource] | tuple[DataSource, ...]


def load(
    model: AnyModel,
    *,
    runtime: Runtimes = None,
    shapes: Shapes | None = None,
    input_ranges: InputRanges | None = None,
    hls4ml: str | Path | None = None,
    feedback: Mapping[str, str] | None = None,
    plugins: Paths = (),
    then: Paths = (),
) -> Graph:
    """Reads a model. `shapes` and `input_ranges` are by input name, where "" stands for every input.

    With `hls4ml`, the types in that configuration file become a QONNX model's own claims.
    `feedback` names, for an input, the output that is carried to it from step to step, as `--state` does.
    `plugins` are Python files that describe operators, and are run. `then` are models that follow, as for `--then`.
    The graph has the arithmetic of one runtime, but `prove` on it covers all that it would on the file.
    """
    reading = reading_of(runtime, hls4ml, plugins, then, shapes=shapes, input_ranges=input_ranges, feedback=feedback)
    return load_graph(as_model(model), reading)


def save(graph: Graph, path: str | Path) -> None:
    """Writes a `.whg` file."""
    write_bytes(Path(path), whg.write(graph))


def run(
    model: AnyModel, inputs: Mapping[str, ArrayLike], *, every_tensor: bool = False, runtime: Runtimes = None
) -> dict[str, NDArray[Any]]:
    """The outputs by name, computed exactly."""
    return run_graph(
        unassumed(open_for_inputs(as_model(model), reading_of(runtime), inputs).first().graph), inputs, every_tensor
    )


@guarded()
def prove(
    model: AnyModel,
    *,
    profiles: Iterable[str | Path] = (),
    bits: int | None = None,
    kernels: str | Path | None = None,
    timeout: float = 60,
    seed: int = 0,
    exhaustive: bool = False,
    runtime: Runtimes = None,
    out: str | Path | None = None,
    data: OwnData = (),
    ignore: Iterable[str] = (),
) -> Report:
    """Decides the format's own claims, or those of the profiles, `bits` and `kernels`.

    Counterexamples are in the report, and are also saved if `out` names a folder. The search starts from `data`:
    a file or folder as `--data` takes it, an array, arrays by input name, or a list of any of these.
    `ignore` holds patterns, as `--ignore` takes them.
    """
    request = claims_request(_listed(profiles), bits, kernels, _patterns(ignore))
    return _saved(_decided(as_model(model), runtime, Order(request, _settings(timeout, seed, data, exhaustive))), out)


@guarded()
def widths(
    model: AnyModel,
    *,
    timeout: float = 60,
    seed: int = 0,
    runtime: Runtimes = None,
    out: str | Path | None = None,
    data: OwnData = (),
    ignore: Iterable[str] = (),
) -> Report:
    """For every site, the range that is proved and the range that inputs are known to reach."""
    request = Request(widths=True).ignoring(_patterns(ignore))
    return _saved(_decided(as_model(model), runtime, Order(request, _settings(timeout, seed, data))), out)


@guarded()
def certify(
    *models: AnyModel, timeout: float = 60, runtime: Runtimes = None, out: str | Path | None = None
) -> dict[str, Any]:
    """A certificate for a set of models. It is also written, in canonical form, if `out` names a file."""
    plan_outputs({"out": Path(out) if out else None})
    certificate = certifier.certify(*certifier.read_in_time(_each(models)[0], reading_of(runtime), timeout))
    if out:
        write_bytes(Path(out), canonical_json(certificate))
    return dict(plain(certificate))


@guarded()
def audit(
    certificate: Mapping[str, Any] | str | Path,
    *models: AnyModel,
    timeout: float = 60,
    seed: int = 0,
    runtime: Runtimes = None,
    out: str | Path | None = None,
    data: OwnData = (),
    ignore: Iterable[str] = (),
) -> Report:
    """Decides all that a certificate claims. For a set of graphs, the report holds all their claims."""
    parsed = (
        parse_certificate(json.dumps(certificate))
        if isinstance(certificate, Mapping)
        else read_certificate(Path(certificate))
    )
    each, other_files = _each(models)
    request = Request().ignoring(_patterns(ignore), is_shared=len(each) > 1)
    order, jobs = Order(request, _settings(timeout, seed, data), audits=True), []
    unread = []
    for model in each:
        try:
            jobs.append(order.job(model, reading_of(runtime)))
        except UnreadFormat as error:
            unread.append(Report.unread(str(model), str(error)))
        except OutOfTime:
            return _unread(model)
    jobs, alone = with_certificate(jobs, parsed)
    first, *others = [*(_saved(perform(job).report, out) for job in jobs), *unread, *alone]
    first.other_files = other_files
    expect_ignored(request, [first, *others], len(each))
    for other in others:
        first.findings += [Finding(other.verdict, f"{other.model}: {other.reason}"), *other.findings]
        first.claims += other.claims
        first.ignored += other.ignored
        first.assumptions += [
            Assumption(one.kind, f"in {other.model}, {one.text}", one.subject) for one in other.assumptions
        ]
    return first


@guarded()
def explain(
    model: AnyModel,
    inputs: Mapping[str, ArrayLike] | str | Path,
    *,
    profiles: Iterable[str | Path] = (),
    bits: int | None = None,
    kernels: str | Path | None = None,
    timeout: float = 60,
    seed: int = 0,
    runtime: Runtimes = None,
    out: str | Path | None = None,
    ignore: Iterable[str] = (),
) -> Report:
    """Why a claim fails on an input, which is an `.npz` file or arrays by name. `to_dict()` has the "explanation"."""
    from prover.explanation.explaining import claim_options, explain_model

    model = as_model(model)
    arrays, name = (inputs, "the input") if isinstance(inputs, Mapping) else (read_arrays(Path(inputs)), str(inputs))
    profiles = _listed(profiles)
    request = claims_request(profiles, bits, kernels, _patterns(ignore))
    words = claim_options(profile=profiles, bits=bits, kernels=kernels, ignore=request.ignore)
    try:
        report, _ = explain_model(
            model, reading_of(runtime), request, None, words, arrays, name, Settings(timeout, seed)
        )
    except OutOfTime:
        return _unread(model)
    if out is not None:
        report.save_shrunk(Path(out))
    return report


@guarded()
def compare(
    model: AnyModel,
    other: AnyModel | None = None,
    *,
    runtime: Runtimes = None,
    tolerance: int = 0,
    at: Iterable[str] = (),
    timeout: float = 60,
    seed: int = 0,
    out: str | Path | None = None,
    data: OwnData = (),
) -> Report:
    """Whether two models, or one on its runtimes, keep within `tolerance` steps of each other for every input.

    The report also has `first`, `counterexample`, `top_class`, `layers`, and `pairs` with those for each two sides.
    """
    from prover.comparison import comparing
    from prover.sources.pairing import pairings

    sides = pairings(as_model(model), None if other is None else as_model(other), reading_of(runtime), _patterns(at))
    try:
        return _saved(comparing.compare(sides, tolerance, _settings(timeout, seed, data)).report, out)
    except OutOfTime:
        return Report.cut_short(sides.name, "timeout")


@guarded()
def fix(
    model: AnyModel,
    output: str | Path,
    *,
    profiles: Iterable[str | Path] = (),
    bits: int | None = None,
    kernels: str | Path | None = None,
    max_steps: int = 1,
    timeout: float = 120,
    seed: int = 0,
    runtime: Runtimes = None,
    shapes: Shapes | None = None,
    input_ranges: InputRanges | None = None,
    data: OwnData = (),
    ignore: Iterable[str] = (),
    agree: bool = False,
    at: Iterable[str] = (),
) -> "Mending":
    """Writes the model to `output` with its constants mended, if that is then proved. A `Graph` is written as WHG.

    The report also has `changes`, `comparisons` and `unmended`.
    """
    from prover.mend.agreeing.agreer import Agreement
    from prover.mend.fixing import fix_model

    plan_outputs({"output": Path(output)})
    request, reading = (
        claims_request(_listed(profiles), bits, kernels, _patterns(ignore)),
        reading_of(runtime, shapes=shapes, input_ranges=input_ranges),
    )
    settings, agreement = _settings(timeout, seed, data), Agreement.asked(agree, _patterns(at))
    return fix_model(as_model(model), reading, request, None, Path(output), settings, max_steps, agreement=agreement)


@guarded()
def check(
    bundle: str | Path,
    *,
    model: str | Path | None = None,
    profiles: Iterable[str | Path] = (),
    bits: int | None = None,
    kernels: str | Path | None = None,
    timeout: float = 600,
    runtime: Runtimes = None,
    shapes: Shapes | None = None,
    input_ranges: InputRanges | None = None,
    ignore: Iterable[str] = (),
    other: str | Path | None = None,
    tolerance: int | None = None,
    at: Iterable[str] = (),
) -> Report:
    """Checks a proof bundle, as `prove check` does. Its verdict is "rejected" if it is not what it says."""
    from prover.bundles import checking
    from prover.bundles.ties import Expected

    if model is None and (runtime or shapes or input_ranges):
        raise InputError("`runtime`, `shapes` and `input_ranges` say how to read a model, so they need `model`")
    profiles, reading = _listed(profiles), reading_of(runtime, shapes=shapes, input_ranges=input_ranges)
    request = claims_request(profiles, bits, kernels) if profiles or bits is not None or kernels else None
    expected = Expected(Path(model) if model else None, request, None, reading, _patterns(ignore))
    expected = expected.comparing(Path(other) if other else None, tolerance, _patterns(at))
    return checking.check(Path(bundle), expected, False, timeout)


def _listed(profiles: Iterable[str | Path]) -> list[str | Path]:
    return [profiles] if isinstance(profiles, str | Path) else list(profiles)


def _each(models: Iterable[AnyModel]) -> tuple[list[Model], list[str]]:
    """With the other files in their folders."""
    each: list[Model] = []
    others: list[str] = []
    for model in map(as_model, models):
        found = Found() if isinstance(model, Graph) else find_models([Path(model)])
        each += found.models or [model]
        others += map(str, found.others)
    return each, others


def _patterns(ignore: Iterable[str]) -> tuple[str, ...]:
    return (ignore,) if isinstance(ignore, str) else tuple(ignore)


def _settings(timeout: float, seed: int, data: OwnData, exhaustive: bool = False) -> Settings:
    return Settings.given(timeout, seed, exhaustive, data if isinstance(data, list | tuple) else [data])


def _unread(model: Model) -> Report:
    return Report.cut_short("graph" if isinstance(model, Graph) else str(model), "timeout")


def _decided(model: Model, runtime: Runtimes, order: Order) -> Report:
    """A folder's report is on the one model that can be read, and has a finding for each in another format."""
    found = Found() if isinstance(model, Graph) or not Path(model).is_dir() else find_models([Path(model)])
    readable = [path for path in found.models if path not in found.unread]
    if found.models and len(readable) <= 1:
        model = (readable or found.models)[0]
    try:
        report = perform(order.job(model, reading_of(runtime))).report
    except UnreadFormat as error:
        report = Report.unread(str(model), str(error))
    except OutOfTime:
        report = _unread(model)
    causes = (cause for path, cause in found.unread.items() if path != model)
    report.findings += [Finding("unknown", str(cause), source="format") for cause in causes]
    report.other_files = list(map(str, found.others))
    return report


def _saved(report: Report, out: str | Path | None) -> Report:
    if out is not None:
        save_inputs(report, Path(out))
    return report
