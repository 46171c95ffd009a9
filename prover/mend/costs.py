"""Runs the original and the mended model on the same inputs. That proves nothing; it shows what a mend costs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from prover.analysis.arithmetics import exact_run, finished_sum, own_stage, target_run
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay
from prover.claims.claim import Claim
from prover.clock import Deadline, OutOfTime
from prover.data import Data
from prover.formats.npz import Arrays
from prover.graph.inputs import Inputs, bind_inputs, named_inputs
from prover.graph.program import Program, from_integers
from prover.graph.run import Endless, Run, sized_for
from prover.graph.sizes import Sizes
from prover.mend.results import Cost, Number
from prover.mend.version import View
from prover.search.space import input_boxes
from prover.verdicts.results import Report
from prover_encodings.primitives.base import Fidelity
from prover_encodings.sites import Role

COMPARING_SECONDS = 10
_SEEDED, _COUNTEREXAMPLES, _STEPS = 8, 4, 8

Runner = Callable[[Program, Inputs], Run | None]
"""None if it is not known what the target gives."""


def comparisons(original: View, mended: View, report: Report, data: Data, seed: int, deadline: Deadline) -> list[Cost]:
    """`report` is the original's. Each set of inputs has a like share of the time, and skips what is then left."""
    samples = dict.fromkeys(result.counterexample.sample for result in report.claims if result.counterexample)
    doubtful = [result.claim for result in report.claims if result.verdict != "proved"]
    on_target = partial(_run, original.ranges, doubtful, True)
    as_its_format = partial(_run, original.ranges, doubtful, False)
    sets: dict[str, tuple[Iterable[Arrays], int, Runner]] = {
        "counterexamples": ([sample.arrays for sample in samples][:_COUNTEREXAMPLES], len(samples), on_target),
        "seeded": (_seeded(mended, seed), _SEEDED, as_its_format),
        "your data": ((each.arrays for each in data.inputs), len(data.inputs) + len(data.outside), as_its_format),
    }
    found = []
    for place, (name, (inputs, given, runner)) in enumerate(sets.items()):
        rows, share = list[Cost](), Deadline.after(deadline.left / (len(sets) - place))
        with suppress(OutOfTime, MemoryError, Endless), deadline.enforced():
            for arrays in inputs:
                share.check()
                rows += _compared(name, original.program, mended.program, arrays, runner)
        found += [_summed(name, rows, given)] if given else []
    return found


def _run(
    ranges: RangeAnalysis, doubtful: Sequence[Claim], on_target: bool, program: Program, inputs: Inputs
) -> Run | None:
    """Nothing is known after a failure that is no register's, such as a kernel's fault."""
    held = [claim for claim in doubtful if _is_held(program, claim)]
    replay = Replay.of(program, ranges, inputs).every_step
    for claim in doubtful:
        if claim not in held and claim.limit and replay.breaks(replay.site(claim.key), claim.limit).any():
            return None
    return target_run(program, inputs, held if on_target else [])


def _is_held(program: Program, claim: Claim) -> bool:
    is_value = program.nodes[claim.node].site(claim.site).role is not Role.CONDITION
    return is_value and bool(finished_sum(program, claim) or own_stage(program, claim))


def _seeded(view: View, seed: int) -> Iterator[Arrays]:
    rng, steps = np.random.default_rng(seed), (_STEPS,) * bool(view.graph.states)
    for program in Sizes(view.program).samples[:1] * _SEEDED:
        boxes = input_boxes(program, view.ranges)
        inputs = {tensor: box.values(rng.random((*steps, *box.shape), np.float32)) for tensor, box in boxes.items()}
        yield named_inputs(program.graph, inputs)


def _outputs(program: Program, arrays: Arrays, runner: Runner) -> Arrays:
    """Those that can be computed."""
    graph = program.graph
    program = sized_for(program, inputs := bind_inputs(graph, arrays))
    run, outputs = runner(program, inputs), {}
    for tensor in graph.outputs:
        if run and program.fidelity[(stage := program.tensors[tensor]).index] > Fidelity.NONE:
            with suppress(OverflowError):  # an exact value may not fit its tensor's type
                outputs[graph.labels[tensor]] = from_integers(graph.tensors[tensor], run.value(stage)[0, ...])
    return outputs


def _compared(name: str, original: Program, mended: Program, arrays: Arrays, runner: Runner) -> list[Cost]:
    after, before = _outputs(mended, arrays, Run.single), _outputs(original, arrays, runner)
    rows, exact = [], _outputs(original, arrays, exact_run)
    for label, new in after.items():
        old = before.get(label)
        with np.errstate(all="ignore"):
            gaps = np.zeros(new.shape) if old is None else np.where(new == old, 0, abs(new.astype(float) - old))
        index = tuple(map(int, np.unravel_index(gaps.argmax() if gaps.any() else new.argmax(), new.shape)))
        changed = None if old is None else int(gaps.any())
        is_scores = old is not None and new.size > 1 and new.size in new.shape
        top = int(new.argmax() != np.argmax(old)) if is_scores and old is not None else None
        was, ideal = (_number(some[label][index]) if label in some else None for some in (before, exact))
        mean = float(gaps.mean()) if old is not None and np.isfinite(gaps).all() else None
        rows.append(Cost(name, 1, changed, top, label, index, was, ideal, _number(new[index]), mean=mean))
    # An output that stays the same says nothing of another that is not known.
    return [max(rows, key=lambda row: (bool(row.changed), row.changed is None, _gap(row)))] if rows else []


def _number(value: np.generic) -> Number:
    return float(str(value)) if isinstance(value, np.floating) else int(value)  # type: ignore[call-overload]


def _gap(row: Cost) -> float:
    return -1 if row.before is None or row.after is None else abs(row.after - row.before) if row.changed else 0


def _summed(name: str, rows: Sequence[Cost], given: int) -> Cost:
    def total(counts: list[int | None]) -> int | None:
        return None if None in counts else sum(count or 0 for count in counts)

    if not rows:
        return Cost(name, 0, None, None, "", (), None, None, None, skipped=given)
    changed, top = total([row.changed for row in rows]), total([row.top_changed for row in rows])
    means = [row.mean for row in rows if row.mean is not None]
    mean = sum(means) / len(rows) if len(means) == len(rows) else None
    counts = {"count": len(rows), "changed": changed, "top_changed": top, "skipped": given - len(rows)}
    return replace(max(rows, key=_gap), mean=mean, **counts)  # type: ignore[arg-type]
