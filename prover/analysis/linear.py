"""Facts from linear bounds, which keep the correlation between layers that intervals lose."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from prover.analysis.facts import Context, Fact
from prover.analysis.relaxation import Outline
from prover.analysis.rules.sums import to_channel_axis
from prover.analysis.splitting import Splitter
from prover_checker.evidence import Lines, Tree
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import integers, narrow
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed, free_axes
from prover_encodings.stage import Stage

Row = tuple[int, int]
"""A channel of a sum, and a side: 1 for above, -1 for below."""


def signed_aims(aims: Bounds[Ints], rows: Sequence[Row]) -> Ints:
    """From a range for each channel, an upper bound for each row."""
    return np.array([int(aims.hi[channel]) if side > 0 else -int(aims.lo[channel]) for channel, side in rows], object)


class LinearBound:
    """The distinct cones of some rows of a sum, back to a cut, over all its positions at every size."""

    def __init__(self, context: Context, stage: Stage, rows: Sequence[Row], start: int) -> None:
        assert isinstance(stage.primitive, Dot)
        self._stage, self._taps, self._rows = stage, stage.primitive.taps, tuple(rows)
        self._basis, self._sides = context.ranges, np.array([side for _, side in rows])
        channels, self._picked = np.unique([channel for channel, _ in rows], return_inverse=True)
        numbers: dict[bytes, int] = {}
        self.cones: list[Outline] = []
        self._uses = []
        for cone in self._outlines(context, channels, start):
            self._uses.append(numbers.setdefault(cone.key, len(numbers)))
            if len(numbers) > len(self.cones):
                self.cones.append(cone)

    def _outlines(self, context: Context, channels: Ints, start: int) -> Iterator[Outline]:
        for program, position in context.sizes.cover(self._stage) or ():
            sized = program.stages[self._stage.index]
            places = np.arange(math.prod(fixed(sized.shape))).reshape(fixed(sized.shape))
            for axis, at in zip(free_axes(self._stage.shape), position, strict=True):
                places = places.take([at], axis)
            for elements in np.moveaxis(places, self._taps.axis, -1)[..., channels].reshape(-1, len(channels)):
                context.deadline.check()
                yield Outline(context.relaxer(program), context.ranges, sized, elements, start)

    def splitters(self, aims: Bounds[Ints]) -> Iterator[Splitter]:
        """One for each cone."""
        goals = signed_aims(aims, self._rows)
        return (Splitter(cone.relaxation(), self._picked, self._sides, goals) for cone in self.cones)

    def fact(self, splitters: Iterable[Splitter]) -> Fact:
        trees: list[Tree] = []
        tops = []
        for splitter in splitters:
            trees.append(splitter.tree)
            tops.append(splitter.tops)
        ends = [[end] * fixed((self._stage.shape[self._taps.axis],))[0] for end in self._basis.ends(self._stage)]
        for (channel, side), top in zip(self._rows, np.stack(tops).max(0), strict=True):
            ends[side > 0][channel] = side * top
        bounds = to_channel_axis(self._taps, Bounds(*map(integers, ends)), len(self._stage.shape))
        ramps = {index: ramp for cone in self.cones for index, ramp in cone.enclosures.items()}
        leaves = {index for cone in self.cones for index in cone.leaf_stages}
        lines = Lines(self._rows, ramps, tuple(trees), narrow(np.array(self._uses)))
        return Fact(lines, self._stage, bounds, self._basis, leaves)
