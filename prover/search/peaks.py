"""Picks the elements of a stage that are most worth pushing."""

import numpy as np

from prover.analysis import rules
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.rules.grain import Grain
from prover.analysis.rules.subsums import member_bounds
from prover.graph.program import Program
from prover_encodings.algebra import Ints
from prover_encodings.exact import intersection
from prover_encodings.primitives.subsums import Subsums, Terms
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage

_MOST = 512


def peaks(program: Program, ranges: RangeAnalysis, stage: Stage, axis: int | None, side: int, bound: int) -> list[int]:
    """Elements whose own range passes the bound: the best of each channel, then second bests, and so on."""
    if isinstance(stage.primitive, Terms | Subsums):
        return _inside_peaks(stage.primitive, stage, ranges, side, _MOST // 8)
    owner, shape = program.owner[stage.index], fixed(stage.shape)
    local = {}
    for step in program.ancestors([stage], lambda s: program.owner[s.index] != owner):
        local[step] = ranges[step]
        if step.args and program.owner[step.index] == owner and ranges.trusted(step):
            local[step] = intersection(local[step], rules.bounds(step, Grain.ELEMENT, *(local[a] for a in step.args)))
    reach = np.broadcast_to(side * (local[stage].hi if side > 0 else local[stage].lo).astype(float), shape)
    # Among equals, the middle of an image has the most freedom.
    middle = sum(
        (np.abs(place - (n - 1) / 2) for place, n in zip(np.indices(shape, sparse=True), shape, strict=True)),
        np.zeros(shape),
    )
    flat: Ints = np.arange(reach.size).reshape(shape)
    rows = [
        np.moveaxis(a, axis, 0).reshape(shape[axis], -1) if axis and shape else a.reshape(1, -1)
        for a in (reach, middle, flat)
    ]
    order = np.lexsort((rows[1], -rows[0]), axis=1)[:, : -(-_MOST // len(rows[0]))]
    reach, flat = (np.take_along_axis(a, order, 1) for a in (rows[0], rows[2]))
    channels = np.argsort(-reach[:, 0], kind="stable")
    reach, flat = reach[channels].T.ravel(), flat[channels].T.ravel()
    return list(flat[reach >= float(side * bound)][:_MOST].tolist())


def _inside_peaks(inside: Terms | Subsums, stage: Stage, ranges: RangeAnalysis, side: int, count: int) -> list[int]:
    """The members whose ranges reach furthest, each in another channel."""
    scored, shape = [], fixed(stage.shape)
    for pattern, members in member_bounds(inside, stage.shapes, *(ranges[arg] for arg in stage.args)):
        scores = (members.hi if side > 0 else members.lo).astype(float) * side
        for channel in np.argsort(-scores.max(1), kind="stable")[:count]:
            index = [0] * (len(shape) - 2 - len(pattern.position)) + list(pattern.position)
            index.insert(len(index) + 1 + inside.taps.axis, int(channel))
            element = int(np.ravel_multi_index((*index, scores[channel].argmax()), shape))
            if inside.reads(stage.shapes, element) is not None:
                scored.append((-scores[channel].max(), element))
    return [element for _, element in sorted(scored)[:count]]
