"""Replays one input against a request's claims, and explains the first that it breaks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.clock import Deadline, Progress
from prover.decide.decider import Settings
from prover.decide.turns import STOPS, cause_of
from prover.decide.witnesses import Refuter
from prover.errors import InputError, within
from prover.explanation.arithmetic import Working, cause
from prover.explanation.course import courses, up_to_first_failure
from prover.explanation.effect import effect_of
from prover.explanation.elements import flat
from prover.explanation.narrowing import narrower_inputs
from prover.explanation.path import path_to
from prover.explanation.rescaling import larger_scale, smaller_bias
from prover.explanation.shrink import shrink
from prover.explanation.story import Explanation, Failure, Remedy
from prover.explanation.trial import Trial, Unproved, in_doubt
from prover.explanation.widening import more_bits
from prover.graph.inputs import Inputs, bind_inputs, named_inputs
from prover.graph.model import Graph
from prover.graph.run import sized_for
from prover.verdicts.conclude import conclude
from prover.verdicts.judge import Judge
from prover.verdicts.results import Counterexample, Report, Result, Sample, Witness
from prover.words import counted
from prover_encodings.algebra import signed_bits
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import size
from prover_encodings.sites import Role

_HOLDS = "it holds on this input, which proves nothing of others"
_SHRINKING_SHARE = 1 / 4


@dataclass(frozen=True)
class Explained:
    """The report's claims are refuted or unknown: one input proves nothing."""

    report: Report
    explanation: Explanation
    replay: Replay


def explain(
    model: str,
    graph: Graph,
    request: Request,
    arrays: Mapping[str, ArrayLike],
    file: str,
    settings: Settings,
    progress: Progress | None = None,
) -> Explained:
    """Raises `OutOfTime` if even lowering takes too long. The replay itself always runs to its end."""
    deadline = Deadline.after(settings.timeout)
    graph = request.scoped(graph)
    with within(file), deadline.enforced():
        inputs: Inputs = bind_inputs(graph, arrays)
        if not request.allows(inputs):
            raise InputError("it is larger than the certificate's max_h and max_w, which claims nothing of it")
        program = sized_for(request.lower(graph), inputs)
    with deadline.enforced():
        demands = request.demands(program)
        judge, ranges = Judge(program, demands, Deadline()), RangeAnalysis(program)
    if graph.states:
        inputs = up_to_first_failure(ranges, inputs, demands.claims)
    refuter = Refuter(judge, ranges, inputs, Sample(named_inputs(graph, inputs), file))
    replay, sample = refuter.replay, refuter.sample
    places = {(node, site.name): place for place, (node, site) in enumerate(program.sites())}
    broken: dict[Claim, Counterexample] = {}
    for claim in sorted(demands.claims, key=lambda claim: places[claim.key]):
        if in_doubt(ranges, claim) and (found := refuter.refute(claim, broken)):
            broken[claim] = found
    report = conclude(model, judge, broken, {})
    report.claims = [_annotated(result, replay, sample) for result in report.claims]
    failed = min((r for r in report.claims if r.counterexample), key=lambda r: places[r.claim.key], default=None)
    failure = None
    if failed:
        trial = Trial(graph, request, failed.claim, [r.claim for r in report.claims], settings.seed, deadline)
        failure, report.stopped = _failure(failed, replay, ranges, inputs, trial, progress or (lambda *_: None))
    elif own := replay.failures():
        note = f"the format's own claim on {own[0][1]} of node {own[0][0]} fails on this input, but was not asked for"
        report.notes.append(note)
    return Explained(report, Explanation(file, _summary(report), failure), replay)


def _annotated(result: Result, replay: Replay, sample: Sample) -> Result:
    key = result.claim.key
    stage = replay.site(key).stage
    if replay.program.fidelity[stage.index] < Fidelity.ENCLOSED:
        return replace(result, reason="it lies behind an operator that cannot be replayed")
    if not replay.meaningful(key)[0]:
        return replace(result, reason="this input fails an earlier requirement first")
    sides = (-1, 1) if stage.primitive.stored or result.counterexample else ()  # the others are dear to evaluate
    witnessed = {side: Witness(found[1].value, sample) for side in sides if (found := replay.furthest(key, side))}
    return replace(result, witnessed=witnessed, reason="" if result.counterexample else _HOLDS)


def _summary(report: Report) -> str:
    total, failing = len(report.claims), sum(result.verdict == "refuted" for result in report.claims)
    if failing:
        return f"{failing} of {counted(total, 'claim')} {'fails' if failing == 1 else 'fail'} on this input"
    if report.verdict == "refuted":
        return f"no claim fails on this input, but {report.reason}"
    if not total:
        return report.reason
    unchecked = sum(result.reason != _HOLDS for result in report.claims)
    but = f", though {unchecked} of {total} cannot be checked on it" if unchecked else ""
    return f"no claim fails on this input{but}; that is no proof for any other"


def _failure(
    result: Result, replay: Replay, ranges: RangeAnalysis, inputs: Inputs, trial: Trial, progress: Progress
) -> tuple[Failure, str]:
    """And why the work was cut short, if it was."""
    claim, found, program, run = result.claim, result.counterexample, replay.program, replay.run
    assert found and claim.limit
    site = replay.site(claim.key)
    run.focus(site.stage, 1 if found.value > claim.limit[1] else -1)
    element, doubtful = flat(site.stage, found.index), [c for c in trial.claims if in_doubt(ranges, c)]
    working, count = Working(run, program.nodes[claim.node], site, element), None
    if site.stage.primitive.stored:
        values = run.value(site.stage).astype(object)
        count = int(np.sum((values < claim.limit[0]) | (values > claim.limit[1])))
    why, effect = cause(working, site, claim.limit), effect_of(program, inputs, claim, found.index, doubtful)
    progress("shrinking", 0, 1)
    shrunk, interrupted = shrink(
        ranges, inputs, claim, doubtful, Deadline.after(trial.deadline.left * _SHRINKING_SHARE)
    )
    needed = signed_bits(*result.reached or (found.value,))
    finders: dict[str, Callable[[Trial], Remedy | None]] = {
        **({"bias": smaller_bias} if why.kind == "bias" else {}),
        "rescale": larger_scale,
        **(
            {}
            if site.role is Role.CONDITION or claim.limit in ((0, 0), (1, 1))
            else {"bits": partial(more_bits, needed=needed)}
        ),
        "input_range": narrower_inputs,
    }
    remedies, unproved, stopped = _remedies(trial, finders, "interrupt" * interrupted, progress)
    path = path_to(run, claim.node, site.stage, element)
    elements = size(site.stage.shape)
    return Failure(
        result,
        count,
        elements,
        working.steps,
        working.sum,
        why,
        path,
        effect,
        shrunk,
        remedies,
        unproved,
        courses(replay, site),
    ), stopped


def _remedies(
    trial: Trial, finders: Mapping[str, Callable[[Trial], Remedy | None]], stopped: str, progress: Progress
) -> tuple[tuple[Remedy, ...], tuple[str, ...], str]:
    """Each but the last may take half of the time left."""
    remedies, unproved = [], []
    for place, (kind, find) in enumerate(finders.items(), 1):
        progress("proving remedies", place - 1, len(finders))
        seconds = 0 if stopped == "interrupt" else trial.deadline.left / (1 if place == len(finders) else 2)
        try:
            remedies.append(find(replace(trial, deadline=Deadline.after(seconds))))
        except (Unproved, *STOPS) as stop:
            unproved.append(kind)
            stopped = "interrupt" if isinstance(stop, KeyboardInterrupt) else stopped or cause_of(stop)
    return tuple(filter(None, remedies)), tuple(unproved), stopped
