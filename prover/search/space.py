"""The values that a search may give to a tensor, as points of the unit cube."""

from dataclasses import dataclass, replace

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.graph.program import Program
from prover.graph.quantiser_levels import float_levels
from prover_encodings.algebra import Bounds, Interval, Ints
from prover_encodings.exact import EXACT, magnitude, narrow
from prover_encodings.floats import Floats, from_ordinals, round_to_integers, to_ordinals
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage

_NEARLY_SILENT, _VERY_LOUD = 2.0**-40, 2.0**60


@dataclass(frozen=True, eq=False)
class Box:
    """A float tensor keeps to the span of its `levels`: larger floats only saturate the quantiser,
    and some runtimes mishandle huge ones. If the levels are `complete`, it takes no other values."""

    stage: Stage
    bounds: Bounds[Ints]
    neutral: Ints
    levels: Ints | None = None
    complete: bool = False
    limit: Interval = (0, 0)

    @staticmethod
    def of(program: Program, ranges: RangeAnalysis, stage: Stage, zero_point: int = 0) -> "Box":
        bounds, levels, complete = ranges[stage], None, False
        if stage.is_float:
            levels, complete = float_levels(program, stage, ranges.ends(stage))
            bounds = Bounds(levels[0, ...], levels[-1, ...])
        neutral = EXACT.minimum(
            EXACT.maximum(EXACT.constant(0 if stage.is_float else zero_point), bounds.lo), bounds.hi
        )
        return Box(stage, bounds, np.broadcast_to(neutral, fixed(stage.shape)), levels, complete, ranges.ends(stage))

    @property
    def shape(self) -> tuple[int, ...]:
        return fixed(self.stage.shape)

    def cropped(self, patch: Stage) -> "Box | None":
        """For any patch of that shape. None if the range is not the same everywhere."""
        cut = [axis for axis, (old, new) in enumerate(zip(self.shape, patch.shape, strict=True)) if old != new]
        if any(end.ndim and end.shape[axis] > 1 for end in (self.bounds.lo, self.bounds.hi) for axis in cut):
            return None
        return replace(self, stage=patch, neutral=self.neutral[tuple(map(slice, patch.shape))])

    def real(self, values: Ints) -> Floats:
        return (from_ordinals(values) if self.stage.is_float else values).astype(np.float64)

    @property
    def span(self) -> Floats:
        return self.real(self.bounds.hi) - self.real(self.bounds.lo)

    def point(self, values: Ints) -> Floats:
        return ((self.real(values) - self.real(self.bounds.lo)) / np.where(self.span > 0, self.span, 1)).astype(
            np.float32
        )

    def smooth(self, points: Floats) -> Floats | Ints:
        """What the surrogate takes: unrounded numbers, or a float tensor's ordinals."""
        values = points * self.span.astype(np.float32) + self.real(self.bounds.lo).astype(np.float32)
        return to_ordinals(values) if self.stage.is_float else values

    def values(self, points: Floats) -> Ints:
        if self.stage.is_float:
            return self.admitted(to_ordinals(points * self.span + self.real(self.bounds.lo)))
        span = EXACT.subtract(self.bounds.hi, self.bounds.lo)
        offsets = round_to_integers(
            points.astype(np.float64) * self.span, "even", (0, 1 << magnitude(span).bit_length())
        )
        return self.admitted(EXACT.select(points >= 1, self.bounds.hi, EXACT.add(self.bounds.lo, offsets)))

    def admitted(self, values: Ints) -> Ints:
        """The nearest values that the box has."""
        values = narrow(EXACT.minimum(EXACT.maximum(values, self.bounds.lo), self.bounds.hi))
        if self.levels is None or not self.complete or len(self.levels) < 2:
            return values
        real = self.real(self.levels)
        return np.asarray(self.levels[np.searchsorted((real[:-1] + real[1:]) / 2, self.real(values))])

    def first_guesses(self, rng: np.random.Generator) -> Ints:
        """The ends, the neutral value, and a few random tensors. Of floats the last is nearly silent,
        since a scale that follows from the input may be a divisor; and one more is very loud,
        for the sake of a conversion further on."""
        points = rng.random((4, *self.shape), np.float32)
        points[:2] = points[:2] > 0.5
        ends = [np.broadcast_to(end, self.shape) for end in (self.bounds.lo, self.bounds.hi)]
        guesses = np.concatenate([np.stack([*ends, self.neutral]), self.values(points)])
        if self.stage.is_float and not self.complete:
            guesses[-1] = to_ordinals(self.real(guesses[-1]) * _NEARLY_SILENT)
            loud = np.clip(to_ordinals(self.real(guesses[-2:-1]) * _VERY_LOUD), *self.limit)
            return np.concatenate([self.admitted(guesses), loud])
        return self.admitted(guesses)


def input_boxes(program: Program, ranges: RangeAnalysis) -> dict[int, Box]:
    tensors = program.graph.tensors
    return {i: Box.of(program, ranges, stage, tensors[i].zero_point) for i, stage in program.inputs.items()}
