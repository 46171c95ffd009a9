"""The exact values for an input, and those that we say a runtime gives."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.analysis.arithmetics import exact_run
from prover.errors import InputError
from prover.graph.inputs import Inputs, step_shapes
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.graph.run import Run
from prover.replay.judging import Referee, Shown, can_compare, number, numbers
from prover.replay.results import Broken, Contrast, Place
from prover_encodings.primitives.base import Fidelity
from prover_encodings.sites import Role

Known = dict[int, NDArray[Any]]
"""By tensor number, with a leading axis of steps."""


@dataclass(frozen=True)
class Values:
    """`exact_from` names the other runtime whose outputs stand for the exact ones, if any does."""

    exact: Known
    predicted: Known
    exact_from: str = ""


def values_of(program: Program, inputs: Inputs, broken: Broken | None, others: Iterable[Graph]) -> Values:
    """Of the outputs, and of the broken node's results. `others` are the model's graphs for other runtimes.

    Exact is the runtime's own arithmetic with no register. Where its kernel is at fault, it is another's.
    """
    graph = program.graph
    wanted = [*(graph.nodes[broken.node].outputs if broken else ()), *graph.outputs]
    predicted = {} if broken and broken.fatal else _computed(Run.single(program, inputs), inputs, wanted)
    if not _is_meaningless(program, broken):
        return Values(_computed(exact_run(program, inputs), inputs, wanted), predicted)
    for other in others:
        with suppress(InputError):
            if exact := _outputs_on(other, program, inputs):
                return Values(exact, predicted, other.runtime)
    return Values({}, predicted)


def _is_meaningless(program: Program, broken: Broken | None) -> bool:
    return broken is not None and program.nodes[broken.node].site(broken.site).role is Role.CONDITION


def _outputs_on(other: Graph, program: Program, inputs: Inputs) -> Known:
    """Under the program's own numbers."""
    graph = program.graph
    if (other.inputs, bool(other.states)) != (graph.inputs, bool(graph.states)):
        return {}
    theirs = Program(other, step_shapes(other, inputs))
    if _is_meaningless(theirs, Referee(theirs, ()).judged(inputs, {}).broken):
        return {}
    found = _computed(exact_run(theirs, inputs), inputs, other.outputs)
    pairs = zip(graph.outputs, other.outputs, strict=True)
    return {ours: found[its] for ours, its in pairs if its in found}


def _computed(run: Run, inputs: Inputs, wanted: Sequence[int]) -> Known:
    program = run.program
    steps = len(next(iter(inputs.values()))) if program.states else 1
    run, found = run.every_step() if program.states else run, {}
    for index in wanted:
        stage = program.tensors[index]
        if can_compare(program, index) and program.fidelity[stage.index] > Fidelity.NONE:
            values = numbers(stage, run.value(stage))
            found[index] = np.broadcast_to(values, (steps, *values.shape[1:]))
    return found


def contrasts(graph: Graph, broken: Broken, values: Values, shown: Shown) -> Iterator[Contrast]:
    for index in dict.fromkeys((*graph.nodes[broken.node].outputs, *graph.outputs)):
        exact, predicted, real = columns = [known.get(index) for known in (values.exact, values.predicted, shown)]
        given = [each for each in (real, predicted, exact) if each is not None]
        if not given or not given[0].size or (index not in graph.outputs and exact is None):
            continue
        alike = [each if each is not None and each.shape == given[0].shape else None for each in columns]
        with np.errstate(all="ignore"):
            gaps = np.abs(given[0].astype(float) - (0 if alike[0] is None else alike[0].astype(float)))
        at = int(gaps.argmax())
        step, *element = map(int, np.unravel_index(at, gaps.shape))
        place = Place(graph.labels[index], tuple(element), step if graph.states else None)
        yield Contrast(place, *(None if each is None else number(each, at) for each in alike))
