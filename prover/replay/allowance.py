"""What we say of values that have no one exact result: the range of each, in one step of one run."""

from collections.abc import Collection, Mapping

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.graph.program import Program
from prover.graph.run import Run
from prover.verdicts.enclosed import EnclosedRun
from prover.verdicts.plain import integer_array
from prover_checker import evidence
from prover_checker.integers import Bounds
from prover_encodings.primitives.loops import Final
from prover_encodings.primitives.sources import Choice, Opaque
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage


def loose_stages(program: Program, unknown: Collection[Stage] = ()) -> set[Stage]:
    """Those behind a float result, a device's choice, an operator that is not modelled or an `unknown` input."""
    loose, count = set(unknown), -1
    while count < len(loose):
        count = len(loose)
        for stage in program.stages:
            sources = (*stage.args, program.nexts.get(stage))
            if isinstance(stage.primitive, Opaque | Choice) or not loose.isdisjoint(sources):
                loose.add(stage)
    return loose


class Allowance(EnclosedRun):
    """Unlike a counterexample, it must cover every choice that a device may make.

    `given` are the ranges of inputs that are not known, and of the loose states after the first step.
    """

    def __init__(
        self,
        proved: RangeAnalysis,
        stages: evidence.Program,
        run: Run,
        loose: Collection[Stage],
        given: Mapping[Stage, Bounds],
    ) -> None:
        super().__init__(run.program, stages, lambda stage: run.value(stage)[0, ...])
        self._proved, self._loose, self._states = proved, loose, set(run.program.states.values())
        self._ranges.update(given)

    def range(self, top: Stage) -> Bounds:
        def is_source(stage: Stage) -> bool:
            return stage in self._ranges or stage not in self._loose or self._is_free(stage)

        for stage in self._program.ancestors([top], is_source):
            if stage in self._ranges:
                continue
            if stage not in self._loose:
                found = Bounds(*[integer_array(self._exact(stage))] * 2)
            elif self._is_free(stage):
                found = Bounds(*map(np.array, self._proved.ends(stage)))
            else:
                args = [self._ranges[arg] for arg in stage.args]
                found = args[0] if stage in self._states else self._rule(stage, args)
            self._ranges[stage] = Bounds(*(np.broadcast_to(end, fixed(stage.shape)) for end in found))
        return self._ranges[top]

    def _is_free(self, stage: Stage) -> bool:
        """Whether one run knows no more of it than a proof does. Ranges do not follow an overflow inside a sum."""
        primitive = stage.primitive
        if any(not guard.primitive.stored for guard, _ in stage.guards) and not self._proved.trusted(stage):
            return True
        return isinstance(primitive, Choice | Final) or (isinstance(primitive, Opaque) and not primitive.operator)
