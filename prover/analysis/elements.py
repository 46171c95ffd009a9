"""Lists the elements of a stage that a proof about it has to cover."""

from collections.abc import Iterator

import numpy as np

from prover.analysis.cone import Place
from prover.analysis.ranges import RangeAnalysis
from prover.graph.program import Program
from prover.graph.sizes import Sizes
from prover_encodings.algebra import Ints
from prover_encodings.exact import integers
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


def _varying_axes(ranges: RangeAnalysis, stage: Stage, start: int) -> set[int]:
    """The axes, counted from the end, along which cones may differ."""

    def is_leaf(s: Stage) -> bool:
        return s.index < start or not s.primitive.posable or not ranges.trusted(s)

    stages = ranges.program.ancestors([stage], is_leaf)
    if not all(is_leaf(s) or isinstance(s.primitive, Elementwise) for s in stages):
        return set(range(-len(stage.shape), 0))
    shapes = [bound.shape for s in stages for bound in (ranges[s].lo, ranges[s].hi)]
    return {axis - len(shape) for shape in shapes for axis, n in enumerate(shape) if n > 1}
