"""A model and an input in, as the user gave them, and an explanation out."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from prover import interrupts
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay
from prover.claims.audit import audit_of
from prover.claims.request import Request
from prover.clock import Deadline, Progress
from prover.decide.decider import Settings
from prover.decide.turns import STOPS, cause_of
from prover.errors import InputError
from prover.explanation.explainer import Explained, explain
from prover.explanation.story import Explanation
from prover.formats.certificate import BoundsCertificate
from prover.graph.inputs import bind_inputs, stacked_calls
from prover.mend.mender import Mender
from prover.outputs.found import save_input
from prover.plugins.loading import operators_of
from prover.sources.source import Model, Reading, Source, open_for_inputs, open_model, open_runtimes
from prover.verdicts.coverage import Question, coverage
from prover.verdicts.results import STOPPED, Report

_MENDING_SHARE = 1 / 3


@dataclass
class ExplainedReport(Report):
    """Its claims are refuted or unknown: one input proves nothing."""

    explanation: Explanation = field(default_factory=lambda: Explanation("", "", None))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"reason": self.explanation.summary, "explanation": self.explanation.to_dict()}

    def save_shrunk(self, folder: Path) -> None:
        if failure := self.explanation.failure:
            save_input(failure.shrunk.input, folder, f"{failure.result.file_stem}-shrunk")


def explain_model(
    model: Model, reading: Reading, request: Request, certificate: BoundsCertificate | None, options: Sequence[str],
    arrays: Mapping[str, ArrayLike], file: str, settings: Settings, progress: Progress | None = None,
) -> tuple[ExplainedReport, Replay]:  # fmt: skip
    """`options` ask for the request on a command line. Raises `OutOfTime` if the model is not read in time."""
    with (deadline := Deadline.after(settings.timeout)).enforced():
        covered = coverage(open_for_inputs(model, reading, arrays), request, is_audit=bool(certificate))
        questions = list(covered.questions)
        if certificate:
            audit = audit_of(certificate, open_model(model, reading, hashed=True))
            questions[0] = replace(questions[0], request=questions[0].request.auditing(audit))
        if calls := stacked_calls(questions[0].source.graph, arrays):
            place = _first_failing(questions, calls) if len(calls) > 1 else 0
            arrays, file = calls[place], f"{file}[{place}]" if len(calls) > 1 else file
    path = None if certificate else questions[0].source.path  # of a file that `prove fix` might mend
    found, source = _on_first_to_fail(
        questions, arrays, file, settings, deadline.left * (1 - _MENDING_SHARE * bool(path)), progress
    )
    explanation, report = found.explanation, found.report
    if explanation.failure and path and report.stopped != "interrupt":
        steps, stopped = _leave_to_mend(path, reading, request, replace(settings, timeout=deadline.left), progress)
        if steps is not None:
            explanation = replace(explanation, fix=_fix_command(path, [*options, *_reading(reading)], steps))
        elif stopped == "interrupt":
            report.stopped = stopped
        elif stopped:
            report.notes.append(f"{STOPPED[stopped]} before it was known whether `prove fix` can mend the model")
    if explanation.failure and explanation.failure.remedies and source.reading.shapes != reading.shapes:
        report.warnings.append("the remedies are proved only for inputs of this one's shape")
    return report.extended(ExplainedReport, explanation=explanation), found.replay


def _first_failing(questions: Sequence[Question], calls: Sequence[Mapping[str, ArrayLike]]) -> int:
    """The first of some calls that breaks a claim, on the first runtime on which any does; or else 0."""
    for question in questions:
        program = question.request.lower(question.source.graph)
        claims, ranges = question.request.demands(program).claims, RangeAnalysis(program)
        for place, call in enumerate(calls):
            replay = Replay.of(program, ranges, bind_inputs(program.graph, call))
            if any(replay.violation(claim.key, claim.limit) for claim in claims if claim.limit):
                return place
    return 0


def _on_first_to_fail(
    questions: Sequence[Question], arrays: Mapping[str, ArrayLike], file: str, settings: Settings, seconds: float,
    progress: Progress | None,
) -> tuple[Explained, Source]:  # fmt: skip
    """Of the runtimes. If the input breaks nothing on any, it is explained on the first."""
    deadline, passed = Deadline.after(seconds), []
    for question in questions:
        source, share = question.source, replace(settings, timeout=deadline.left)
        found = explain(source.name, source.graph, question.request, arrays, file, share, progress)
        if found.explanation.failure or found.report.stopped:
            return found, source
        passed.append((found, source))
    if others := [name for question in questions for name in question.runtimes][1:]:
        passed[0][0].report.notes.append(f"nor does it break a claim on {', '.join(others)}")
    return passed[0]


def _leave_to_mend(
    model: Path, reading: Reading, request: Request, settings: Settings, progress: Progress | None
) -> tuple[int | None, str]:
    """Does all that `prove fix` does but compare and write. None, and any stop's cause, if that mends nothing."""
    try:
        with interrupts.allowed(), (deadline := Deadline.after(settings.timeout)).enforced():
            opened = open_runtimes(model, reading)
            mender = Mender(opened, request, replace(settings, timeout=deadline.left), math.inf, progress)
        mending, _ = mender.run(model.name, compares=False)
    except InputError:  # it may take the input's own shapes to read it
        return None, ""
    except STOPS as stop:
        return None, cause_of(stop)
    return (mender.leave, "") if mending.changes else (None, mending.stopped)


def _reading(reading: Reading) -> list[str]:
    def named(name: str, value: str) -> str:
        return f"{name}={value}" if name else value

    return [
        *(f"--runtime={name}" for name in reading.runtimes),
        *(f"--shape={named(name, 'x'.join(map(str, shape)))}" for name, shape in reading.shapes.items()),
        *(f"--input-range={named(name, f'{lo}:{hi}')}" for name, (lo, hi) in reading.input_ranges.items()),
        *(f"--state={output}={name}" for name, output in reading.feedback.items()),
        *dict.fromkeys(f"--plugin={plugged.path}" for plugged in operators_of(reading.plugins).values()),
    ]


def _fix_command(model: Path, options: Sequence[str], steps: int) -> str:
    """The mended model goes to the working folder, where the user can be expected to write."""
    path, output = (
        f"./{p}" if str(p).startswith("-") else str(p) for p in (model, f"{model.stem}-fixed{model.suffix}")
    )
    return shlex.join(["prove", "fix", path, *options, *[f"--max-steps={steps}"] * (steps > 1), "-o", output])


def claim_options(**given: Any) -> list[str]:
    """Each keyword is an option's name, with its value, a list of them, or None."""
    lists = {name: values if isinstance(values, list | tuple) else [values] for name, values in given.items()}
    return [word for name, values in lists.items() for v in values if v is not None for word in _option(name, str(v))]


def _option(name: str, value: str) -> list[str]:
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
