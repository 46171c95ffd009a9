"""The ways to prove a range tighter than the rules give. Each fact carries what checking it needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol

import msgspec

from prover.analysis.cone import Cone, count_combinations
from prover.analysis.elements import doubtful_elements
from prover.analysis.ranges import NotProved, RangeAnalysis
from prover.analysis.sweep import sweep
from prover.clock import Deadline
from prover.formats.documents import Decimal
from prover.graph.program import Program
from prover.graph.run import Inputs, Run
from prover.graph.sizes import Sizes
from prover_encodings.bitvectors import Query
from prover_encodings.exact import uniform
from prover_encodings.stage import Stage

if TYPE_CHECKING:
    from prover.analysis.relaxation import Relaxer
    from prover.analysis.splitting import Splitter

Side = Literal[-1, 1]


class Judge(Protocol):
    def __call__(self, query: Query) -> bool:
        """Whether a solver finds that the query holds."""


@dataclass
class Context:
    """What facts are checked against, and tighten."""

    ranges: RangeAnalysis
    sizes: Sizes
    deadline: Deadline
    holds: Judge
    extremes: dict[str, dict[int, tuple[int, list[int]]]] = field(default_factory=dict)
    """What enumerating has found, by a cone's text."""
    watch: Callable[[Inputs, Run], None] | None = None
    """Sees each batch when every input is run."""

    splitters: dict[object, "Splitter"] = field(default_factory=dict)
    _relaxers: dict[Program, "Relaxer"] = field(default_factory=dict)

    def relaxer(self, program: Program) -> "Relaxer":
        from prover.analysis.relaxation import Relaxer  # most proofs need none

        return self._relaxers.setdefault(program, Relaxer(program))

    def stage(self, index: int) -> Stage:
        if not 0 <= index < len(self.ranges.program.stages):
            raise NotProved(f"there is no stage {index}")
        return self.ranges.program.stages[index]

    def extreme(self, cone: Cone, side: int) -> tuple[int, list[int]]:
        # A float step function may be posed loosely, so such a cone's text does not identify it.
        query, leaves = cone.query(1, 0)
        exact = query.assumptions.count("declare-const") == sum(not leaf.is_literal for leaf in leaves)
        key = query.text + str([leaf.known for leaf in leaves])
        if not exact or key not in self.extremes:
            self.extremes[key] = cone.extremes(self.deadline)
        return self.extremes[key][side]

    def bound(self, stage: Stage, side: int, bound: int) -> None:
        lo, hi = self.ranges.ends(stage)
        limit = (lo, max(bound, lo)) if side > 0 else (min(bound, hi), hi)
        self.ranges.tighten(stage, uniform(limit, len(stage.shape)))


class Fact(msgspec.Struct, frozen=True, tag_field="method", forbid_unknown_fields=True):
    title: ClassVar[str]

    def establish(self, context: Context) -> None:
        """Tightens the ranges, or raises `NotProved`."""
        raise NotImplementedError


class Refinement(Fact, frozen=True, tag="elements"):
    """The range rules again, with a range for each element."""

    title = "bounds"

    def establish(self, context: Context) -> None:
        if not context.ranges.program.is_fixed:
            raise NotProved("the graph has no fixed shape")
        context.ranges.refine(context.deadline)


class EveryInput(Fact, frozen=True, tag="every-input"):
    """The exact ranges of some stages, from running the whole graph on every input."""

    title = "every input"

    stages: tuple[int, ...]

    def establish(self, context: Context) -> None:
        sweep(context.ranges, [context.stage(index) for index in self.stages], context.deadline, context.watch)


class ConeBound(Fact, frozen=True, tag="cone"):
    """No element of a stage passes a bound, given only the ranges of the stages before `start`."""

    stage: int
    side: Side
    bound: Decimal
    start: int
    enumerated: bool

    @property
    def title(self) -> str:  # type: ignore[override]
        return "every input of its cone" if self.enumerated else "exact cone"

    def establish(self, context: Context) -> None:
        stage, side, bound = context.stage(self.stage), self.side, int(self.bound)
        elements = doubtful_elements(context.ranges, context.sizes, stage, side, bound, self.start)
        if elements is None:
            raise NotProved("no list of sizes covers every height and width")
        for program, place in elements:
            context.deadline.check()
            cone = Cone(program, context.ranges, place, self.start)
            if not cone.exists:
                continue
            if self.enumerated:
                proved = (
                    count_combinations(cone.domains) < 1 << 40 and side * context.extreme(cone, side)[0] <= side * bound
                )
            else:
                proved = context.holds(cone.query(side, bound)[0])
            if not proved:
                raise NotProved(f"element {place[1]} of stage {stage.index} is not shown to stay within {bound}")
        context.bound(stage, side, bound)
