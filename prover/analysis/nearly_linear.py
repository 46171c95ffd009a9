"""Facts about long runs of sums and roundings, such as an FFT, over which ranges lose too much.

The checker's own code works out how far such a stage goes. What is chosen here is where to ask, and with what weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from prover.analysis.facts import Context, Fact, certificate_of
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.relaxation import is_weighted_sum
from prover_checker import affine, evidence, integers, norms
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import integers as exact
from prover_encodings.exact import intersection
from prover_encodings.floats import Floats
from prover_encodings.primitives.elementwise import Absolute, Add, Multiply, ShiftRight, Subtract, Wrap
from prover_encodings.primitives.moves import Move
from prover_encodings.shapes import fixed, is_fixed
from prover_encodings.stage import Stage

_LEAST_DEPTH = 3
_MARGIN = 2.0**-30  # for a checker that adds in another order
_UNIT, _RIDGE = 1 << 16, 1e-6


def _variables(stage: Stage) -> list[Stage]:
    return [arg for arg in stage.args if arg.data is None]


def _is_affine(stage: Stage, ranges: RangeAnalysis) -> bool:
    match stage.primitive:
        case Multiply():
            return len(_variables(stage)) == 1
        case ShiftRight():
            return stage.args[1].data is not None
        case Wrap():
            return ranges.trusted(stage)
    return isinstance(stage.primitive, Add | Subtract | Move) or is_weighted_sum(stage)


def _is_linear(stage: Stage, ranges: RangeAnalysis) -> bool:
    """With no rounding. Whether the elements that matter of a wrap stay in its register is left to the checker."""
    if isinstance(stage.primitive, Wrap):
        return ranges.trusted(stage)
    return isinstance(stage.primitive, Add | Subtract | Move) or is_weighted_sum(stage)


@dataclass(frozen=True)
class Region:
    """A stage, and all that it is nearly linear in, back to its leaves."""

    top: Stage
    ranges: RangeAnalysis

    @cached_property
    def stages(self) -> list[Stage]:
        return self.ranges.program.ancestors([self.top], lambda stage: not _is_affine(stage, self.ranges))

    @cached_property
    def leaves(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.data is None and not _is_affine(stage, self.ranges)]

    @property
    def is_deep(self) -> bool:
        """Whether values are mixed several times in a row."""
        depths = dict.fromkeys(self.leaves, 0)
        for stage in (stage for stage in self.stages if stage.data is None and stage not in depths):
            is_sum = isinstance(stage.primitive, Add | Subtract) and len(_variables(stage)) > 1
            depths[stage] = max(map(depths.get, _variables(stage), [0] * len(stage.args)), default=0)
            depths[stage] += is_sum or is_weighted_sum(stage)
        return depths.get(self.top, 0) >= _LEAST_DEPTH and all(is_fixed(stage.shape) for stage in self.stages)

    @property
    def key(self) -> tuple[object, ...]:
        """It changes when a new attempt could do better."""
        return self.top, *((leaf, self.ranges.ends(leaf)) for leaf in self.leaves)


def affine_fact(context: Context, program: evidence.Program, region: Region) -> Fact:
    leaves = {leaf.index for leaf in region.leaves}
    draft = Fact("affine", region.top, context.ranges[region.top], context.ranges, leaves)
    certificate = certificate_of(draft, context.sizes)
    return _reaching(draft, affine.reach(program, certificate, context.deadline.check))


def sums_of_squares(ranges: RangeAnalysis, stages: list[Stage]) -> Iterator[tuple[Stage, set[Stage], Region]]:
    """Each of the stages that adds up squares of one deep region's results: with its other leaves, and that region."""
    program = ranges.program
    if not any(map(_squared, stages)):
        return
    for stage in filter(is_weighted_sum, stages):
        read = program.ancestors([stage], lambda each: not _is_linear(each, ranges))
        leaves = {each for each in read if each.data is None and not _is_linear(each, ranges)}
        roots = {_root(operand, ranges) for operand in filter(None, map(_squared, leaves))}
        if len(roots) == 1 and (region := Region(roots.pop(), ranges)).is_deep:
            yield stage, {leaf for leaf in leaves if not _squared(leaf)}, region


def _squared(stage: Stage) -> Stage | None:
    if not (isinstance(stage.primitive, Multiply) and stage.args[0] is stage.args[1]):
        return None
    return stage.args[0].args[0] if isinstance(stage.args[0].primitive, Absolute) else stage.args[0]


def _root(stage: Stage, ranges: RangeAnalysis) -> Stage:
    """The whole tensor of which a stage has some elements."""
    while len(stage.args) == 1 and (isinstance(stage.primitive, Move) or (stage.guards and ranges.trusted(stage))):
        stage = stage.args[0]
    return stage


def norm_fact(context: Context, program: evidence.Program, stage: Stage, others: set[Stage], region: Region) -> Fact:
    leaves, root, tick = {leaf.index for leaf in (*others, *region.leaves)}, region.top, context.deadline.check
    draft = Fact("affine", stage, context.ranges[stage], context.ranges, leaves)
    certificate = certificate_of(draft, context.sizes)
    weights = _evening_weights(norms.root_forms(program, certificate, root.index, tick))
    norm = evidence.Norm(root.index, weights.reshape(fixed(root.shape)))
    return _reaching(replace(draft, method=norm), norms.reach(program, certificate, norm, tick))


def _evening_weights(forms: affine.Forms) -> Ints:
    """Those near 1 that bring the map nearest to orthogonal, if nothing wraps. A real FFT's end bins get a half."""
    matrix = forms.top.matrix.copy()
    for first, source, _ in reversed(forms.wraps):
        own = matrix[:, first : first + len(source.offset)]
        matrix[:, : source.matrix.shape[1]] += own @ source.matrix[: own.shape[1]]
        own[:] = 0
    gram = matrix @ matrix.T
    overlaps, lengths = gram**2, gram.diagonal()
    shift = np.zeros(len(gram))
    if lengths.any():
        gain = np.median(overlaps.sum(1)[lengths > 0] / lengths[lengths > 0])
        ridge = _RIDGE * overlaps.max() * np.eye(len(gram))
        shift = np.linalg.solve(overlaps + ridge, gain * lengths - overlaps.sum(1))
    return np.rint(np.clip((1 + shift) * _UNIT, 1, _UNIT**2)).astype(np.int64)


def _reaching(draft: Fact, found: integers.Bounds) -> Fact:
    def whole(ends: Floats, rounding: np.ufunc, side: int) -> Ints:
        finite = np.where(np.isfinite(ends), ends, side * 2.0**300)
        outer = rounding(finite + side * _MARGIN * (np.abs(finite) + 1))
        return exact([int(end) for end in outer]).reshape(fixed(draft.stage.shape))

    bounds = intersection(draft.bounds, Bounds(whole(found.lo, np.ceil, -1), whole(found.hi, np.floor, 1)))
    return replace(draft, bounds=Bounds(exact(bounds.lo.astype(object)), exact(bounds.hi.astype(object))))
