"""Ranges that are tighter than the rules give, and how they are stated to the checker."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal
from weakref import WeakKeyDictionary

from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline
from prover.graph.program import Program
from prover.graph.sizes import Sizes
from prover.verdicts.export import shapes_at
from prover.verdicts.plain import stated
from prover_checker import evidence, integers
from prover_encodings.algebra import Bounds, Interval, Ints
from prover_encodings.stage import Stage

if TYPE_CHECKING:
    from prover.analysis.relaxation import Relaxer

_TITLES = {
    "every input": "every input",
    "enumeration": "every input of its cone",
    "solver": "exact cone",
    "affine": "affine bounds",
}


@dataclass
class Context:
    """What the methods work from."""

    ranges: RangeAnalysis
    sizes: Sizes
    deadline: Deadline
    _relaxers: dict[Program, "Relaxer"] = field(default_factory=dict)

    def relaxer(self, program: Program) -> "Relaxer":
        from prover.analysis.relaxation import Relaxer  # most proofs need none

        return self._relaxers.setdefault(program, Relaxer(program))


@dataclass(frozen=True, eq=False)
class Fact:
    """A method has shown that a stage keeps to `bounds`, given the ranges in `basis` of its `leaves`."""

    method: (
        Literal["every input", "enumeration", "solver", "affine"] | evidence.Lines | evidence.Norm | evidence.Alignment
    )
    stage: Stage
    bounds: Bounds[Ints]
    basis: RangeAnalysis
    leaves: Collection[int] = ()

    @property
    def title(self) -> str:
        if self.method == "every input" and self.basis.program.states:
            return "every input in every reachable state"
        if isinstance(self.method, str):
            return _TITLES[self.method]
        if isinstance(self.method, evidence.Alignment):
            return "alignment"
        if isinstance(self.method, evidence.Norm):
            return "Euclidean norm"
        is_split = any(len(tree.splits) > 1 for tree in self.method.trees)
        kind = "quadratic bounds" if any(tree.quadratics for tree in self.method.trees) else "linear bounds"
        return f"{kind} with splitting" if is_split else kind


_stated = WeakKeyDictionary[Bounds[Ints], integers.Bounds]()


def _once_stated(bounds: Bounds[Ints]) -> integers.Bounds:
    """One range is always stated by one object, which spares the checker from checking it again."""
    found = _stated.get(bounds)
    if found is None:
        found = _stated[bounds] = stated(bounds)
    return found


def stated_ranges(ranges: RangeAnalysis, deadline: Deadline) -> evidence.Ranges:
    found = {}
    for stage in ranges.program.stages:
        if stage.data is None:
            deadline.check()
            found[stage.index] = _once_stated(ranges[stage])
    return found


def certificate_of(fact: Fact, sizes: Sizes) -> evidence.Certificate:
    ranges = fact.basis
    region = ranges.program.ancestors([fact.stage], lambda stage: stage.index in fact.leaves)
    if fact.method == "every input":
        premises = _registers_hold(ranges.program.history([fact.stage]))
    elif isinstance(fact.method, evidence.Alignment):
        earlier = ranges.program.stages[: fact.stage.index]
        premises = {stage.index: _once_stated(ranges[stage]) for stage in earlier if stage.data is None}
    else:
        guards = [guard for stage in region if stage.index not in fact.leaves for guard, _ in stage.guards]
        read = [stage for stage in region[:-1] if stage.data is None]
        premises = {stage.index: _once_stated(ranges[stage]) for stage in guards + read}
    return evidence.Certificate(
        fact.method,
        fact.stage.index,
        stated(fact.bounds),
        _once_stated(ranges[fact.stage]),
        premises,
        tuple(sorted(fact.leaves)),
        covering(sizes, fact.stage, region),
    )


def _registers_hold(stages: list[Stage]) -> dict[int, integers.Bounds]:
    limits: dict[Stage, Interval] = {}
    for guard, (lo, hi) in (pair for stage in stages for pair in stage.guards):
        other = limits.get(guard, (lo, hi))
        limits[guard] = max(lo, other[0]), min(hi, other[1])
    return {guard.index: integers.uniform(limit, len(guard.shape)) for guard, limit in limits.items()}


def covering(sizes: Sizes, stage: Stage, region: list[Stage]) -> tuple[evidence.Size, ...]:
    """The sizes that stand for all, as far as the stages of a cone are concerned."""
    return tuple(evidence.Size(shapes_at(region, sized), position) for sized, position in sizes.cover(stage) or ())
