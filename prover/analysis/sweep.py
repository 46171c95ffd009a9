"""Runs a whole graph on every input, which gives each stage's exact range."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from prover.analysis.cone import Domain, combinations, count_combinations
from prover.analysis.facts import Fact
from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline
from prover.graph.inputs import Inputs
from prover.graph.program import Program
from prover.graph.quantiser_levels import float_levels
from prover.graph.run import Run
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import uniform, union
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

_ELEMENTS_AT_ONCE = 1 << 20


def input_domains(program: Program, ranges: RangeAnalysis) -> list[Domain] | None:
    """One for each element of each input; None if there are too many to try."""
    if not program.is_fixed or sum(size(stage.shape) for stage in program.inputs.values()) > 64:
        return None
    domains = []
    for stage in program.inputs.values():
        levels, complete = float_levels(program, stage, ranges.ends(stage)) if stage.is_float else (None, False)
        domains += [Domain(stage.primitive.limit, levels if complete else None)] * size(stage.shape)  # type: ignore[attr-defined]
    return domains if count_combinations(domains) < math.inf else None


def as_tensors(stages: Mapping[int, Stage], columns: Iterable[Ints], count: int) -> dict[int, Ints]:
    """From a column for each element of each stage."""
    rest, batch = iter(columns), {}
    for tensor, stage in stages.items():
        batch[tensor] = np.stack([next(rest) for _ in range(size(stage.shape))], 1).reshape(count, *fixed(stage.shape))
    return batch


def sweep(
    ranges: RangeAnalysis,
    stages: Sequence[Stage],
    deadline: Deadline,
    watch: Callable[[Inputs, Run], None] | None = None,
) -> list[Fact]:
    """What each of the stages reaches, unless something before it is inexact or may overflow."""
    program = ranges.program
    domains = input_domains(program, ranges)
    stages = [
        s
        for s in sorted(stages, key=lambda s: s.index)
        if program.fidelity[s.index] is Fidelity.EXACT and not s.is_float
    ]
    if domains is None or not stages:
        return []
    widest = max(
        size(s.shape) for s in program.ancestors(stages) if (s.primitive.stored and s.data is None) or not s.args
    )
    reached: dict[Stage, Bounds[Ints]] = {}
    for count, columns in combinations(domains, max(_ELEMENTS_AT_ONCE // widest, 1)):
        deadline.check()
        batch = as_tensors(program.inputs, columns, count)
        run = Run(program, batch)
        for stage in stages:
            if found := reach(run, stage):
                reached[stage] = union(reached.get(stage, found), found)
        if watch:
            watch(batch, run)
    facts, tightened = [], ranges.copy()
    for stage, bounds in sorted(reached.items(), key=lambda pair: pair[0].index):
        if all(map(tightened.trusted, program.ancestors([stage]))):
            facts.append(Fact("every input", stage, bounds, ranges))
            tightened.tighten(stage, bounds)
    return facts


def reach(run: Run, stage: Stage) -> Bounds[Ints] | None:
    if stage.primitive.stored:
        values = run.value(stage)
        return Bounds(np.asarray(values.min(0), values.dtype), np.asarray(values.max(0), values.dtype))
    extremes = run.extremes(stage)
    return uniform((int(extremes.lo.min()), int(extremes.hi.max())), len(stage.shape)) if extremes else None
