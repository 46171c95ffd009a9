"""Facts from linear bounds, which keep the correlation between layers that intervals lose."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from prover.analysis.facts import Context, Fact, Side
from prover.analysis.ranges import NotProved
from prover.analysis.relaxation import Form, Outline, Relaxation, is_weighted_sum
from prover.analysis.splitting import Splitter
from prover.analysis.substitution import signed_rows, upper_bounds, whole_box
from prover.formats.documents import Decimal
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import integers, uniform, union
from prover_encodings.primitives.sums import Dot, to_channel_axis
from prover_encodings.shapes import fixed, free_axes
from prover_encodings.stage import Stage


def outlines(
    context: Context, stage: Stage, channels: Sequence[int], start: int, most: float = math.inf
) -> Iterator[Outline]:
    """The distinct cones of some channels of a sum, over all its positions at every size."""
    cover = context.sizes.cover(stage)
    if cover is None or not (is_weighted_sum(stage) and isinstance(stage.primitive, Dot)):
        raise NotProved(f"stage {stage.index} can have no linear bounds")
    axis, seen = stage.primitive.taps.axis, set()
    if (
        not channels
        or list(channels) != sorted(set(channels))
        or not 0 <= channels[0] <= channels[-1] < (stage.shape[axis] or 0)
    ):
        raise NotProved(f"stage {stage.index} has no such channels")
    for program, position in cover:
        sized, pinned = program.stages[stage.index], dict(zip(free_axes(stage.shape), position, strict=True))
        places = np.arange(math.prod(fixed(sized.shape))).reshape(fixed(sized.shape))
        places = places[
            tuple(slice(p, p + 1) if (p := pinned.get(a)) is not None else slice(None) for a in range(-places.ndim, 0))
        ]
        for elements in np.moveaxis(places, axis, -1)[..., channels].reshape(-1, len(channels)):
            context.deadline.check()
            outline = Outline(context.relaxer(program), context.ranges, sized, elements, start, most)
            if outline.key not in seen:
                seen.add(outline.key)
                yield outline


def _tighten(context: Context, stage: Stage, channels: Sequence[int], found: Sequence[Bounds[Ints]]) -> None:
    assert isinstance(stage.primitive, Dot)
    taps, merged, known = stage.primitive.taps, reduce(union, found), uniform(context.ranges.ends(stage))
    ends = [np.full(fixed((stage.shape[taps.axis],)), end, object) for end in (known.lo, known.hi)]
    ends[0][list(channels)], ends[1][list(channels)] = merged.lo, merged.hi
    context.ranges.tighten(stage, to_channel_axis(taps, Bounds(*map(integers, ends)), len(stage.shape)))


def _unpacked(relaxation: Relaxation, rows: int, data: bytes) -> dict[int, Ints]:
    """`data` has, ramp by ramp, the tilts of each row's lines."""
    shapes = {index: (2, rows, block.bounds.lo.size) for index, block in enumerate(relaxation.blocks) if block.ramp}
    counts = [math.prod(shape) for shape in shapes.values()]
    if sum(counts) != len(data):
        raise NotProved("the slopes of a linear bound do not suit its cone")
    parts = np.split(np.frombuffer(data, np.uint8), np.cumsum(counts, dtype=int))
    return {index: part.reshape(shape) for (index, shape), part in zip(shapes.items(), parts, strict=False)}


def tilted_bounds(relaxation: Relaxation, form: Form, data: bytes) -> Ints:
    """Upper bounds on a form's rows."""
    blocks = relaxation.blocks
    return upper_bounds(blocks, whole_box(blocks), form, _unpacked(relaxation, len(form.offset), data))[0]


class LinearBound(Fact, frozen=True, tag="linear"):
    """Bounds some sides of some channels of a sum. `tilts` are the lines' slopes for each distinct cone."""

    title = "linear bounds"

    stage: int
    start: int
    rows: tuple[tuple[int, Side], ...]
    tilts: tuple[bytes, ...]

    def establish(self, context: Context) -> None:
        stage, channels = context.stage(self.stage), sorted({channel for channel, _ in self.rows})
        cones = list(outlines(context, stage, channels, self.start))
        if len(cones) != len(self.tilts):
            raise NotProved(f"stage {stage.index} has {len(cones)} distinct cones, not {len(self.tilts)}")
        _tighten(
            context,
            stage,
            channels,
            [self._bounds(cone.relaxation(), channels, data) for cone, data in zip(cones, self.tilts, strict=True)],
        )

    def _bounds(self, relaxation: Relaxation, channels: list[int], data: bytes) -> Bounds[Ints]:
        rows, sides = (
            np.searchsorted(channels, [channel for channel, _ in self.rows]),
            np.array([side for _, side in self.rows]),
        )
        found = tilted_bounds(relaxation, signed_rows(relaxation.top, rows, sides), data)
        lo, hi = relaxation.bounds.lo.astype(object), relaxation.bounds.hi.astype(object)
        hi[rows[sides > 0]] = np.minimum(hi[rows[sides > 0]], found[sides > 0].astype(object))
        lo[rows[sides < 0]] = np.maximum(lo[rows[sides < 0]], -found[sides < 0].astype(object))
        return Bounds(lo, hi)


class SplitBound(Fact, frozen=True, tag="split"):
    """Bounds some channels of a sum, with the leaves of each cone halved so many times. The aim is to
    get each channel between its entries of `lo` and `hi`, but the bounds hold whether or not it does."""

    title = "linear bounds with splitting"

    stage: int
    start: int
    channels: tuple[int, ...]
    lo: tuple[Decimal, ...]
    hi: tuple[Decimal, ...]
    splits: int
    tilts: tuple[bytes, ...] = ()
    """For each distinct cone that has them: of every channel upwards, then downwards."""

    def splitters(self, context: Context) -> list[Splitter]:
        """They are kept, so that a later fact with more splits carries on from here."""
        if not len(self.channels) == len(self.lo) == len(self.hi):
            raise NotProved(f"the aims for stage {self.stage} do not suit its channels")
        goals, splitters = integers([*map(int, self.hi), *(-end for end in self.lo)]), []
        for number, cone in enumerate(outlines(context, context.stage(self.stage), self.channels, self.start)):
            data = self.tilts[number] if number < len(self.tilts) else b""
            key = cone.key, self.lo, self.hi, data
            if not cone.leaves:
                raise NotProved(f"stage {self.stage} has a cone with nothing to split")
            if key not in context.splitters or context.splitters[key].splits > self.splits:
                relaxation = cone.relaxation()
                context.splitters[key] = Splitter(
                    relaxation, goals, _unpacked(relaxation, len(goals), data) if data else {}
                )
            splitters.append(context.splitters[key])
            splitters[-1].split_until(self.splits, context.deadline)
        return splitters

    def establish(self, context: Context) -> None:
        _tighten(context, context.stage(self.stage), self.channels, [s.bounds for s in self.splitters(context)])
