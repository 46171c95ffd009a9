"""Lists the elements of a stage that a proof about it has to cover."""

from collections.abc import Iterator

import numpy as np

from prover.analysis.cone import Place, is_leaf
from prover.analysis.facts import Fact
from prover.analysis.ranges import RangeAnalysis
from prover.graph.program import Program
from prover.graph.sizes import Sizes
from prover_encodings.algebra import Ints
from prover_encodings.exact import integers, uniform
from prover_encodings.primitives.elementwise import Elementwise
from prover_encodings.shapes import fixed, free_axes
from prover_encodings.stage import Stage


def end(ranges: RangeAnalysis, stage: Stage, side: int) -> Ints:
    return ranges[stage].hi if side > 0 else ranges[stage].lo


def beyond(values: Ints, side: int, bound: int) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
    return np.asarray(values > integers(bound) if side > 0 else values < integers(bound), bool)


def doubtful_elements(
    ranges: RangeAnalysis, sizes: Sizes, stage: Stage, side: int, bound: int, start: int
) -> Iterator[tuple[Program, Place]] | None:
    """The elements whose range passes the bound, in images of every size that matters.

    Of those whose cones back to `start` are plainly the same, only one is listed. None if the sizes
    cannot be covered.
    """
    cover = sizes.cover(stage)
    if cover is None:
        return None
    doubtful = beyond(end(ranges, stage, side), side, bound)
    varying = _varying_axes(ranges, stage, start)

    def elements(program: Program, position: tuple[int, ...]) -> Iterator[tuple[Program, Place]]:
        sized = program.stages[stage.index]
        shape, rank = fixed(sized.shape), len(sized.shape)
        pinned = dict(zip(free_axes(stage.shape), position, strict=True))
        lengths = [n if axis - rank in varying and axis - rank not in pinned else 1 for axis, n in enumerate(shape)]
        for index in np.ndindex(*lengths):
            if doubtful[tuple(i % n for i, n in zip(index, doubtful.shape, strict=True))]:
                place = [pinned.get(axis - rank, i) for axis, i in enumerate(index)]
                yield program, (sized, int(np.ravel_multi_index(place, shape)) if place else 0)

    return (element for program, position in cover for element in elements(program, position))


def cone_fact(ranges: RangeAnalysis, stage: Stage, side: int, bound: int, start: int, enumerated: bool) -> Fact:
    """That no element passes the bound, given only the ranges of the stages before `start`."""
    lo, hi = ranges.ends(stage)
    bounds = uniform((lo, max(bound, lo)) if side > 0 else (min(bound, hi), hi), len(stage.shape))
    region = ranges.program.ancestors([stage], lambda s: is_leaf(s, ranges, start))
    leaves = {s.index for s in region if s.data is None and is_leaf(s, ranges, start)}
    return Fact("enumeration" if enumerated else "solver", stage, bounds, ranges, leaves)


def _varying_axes(ranges: RangeAnalysis, stage: Stage, start: int) -> set[int]:
    """The axes, counted from the end, along which cones may differ."""
    stages = ranges.program.ancestors([stage], lambda s: is_leaf(s, ranges, start))
    if not all(is_leaf(s, ranges, start) or isinstance(s.primitive, Elementwise) for s in stages):
        return set(range(-len(stage.shape), 0))
    shapes = [bound.shape for s in stages for bound in (ranges[s].lo, ranges[s].hi)]
    return {axis - len(shape) for shape in shapes for axis, n in enumerate(shape) if n > 1}
