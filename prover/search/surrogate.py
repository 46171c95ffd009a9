"""A quick, smooth surrogate of a program in float32, with gradients.

A chain that is a straight line between two clamps, as nearly every requantisation is, becomes one
step with no rounding. Any other stage is evaluated exactly and passes on its primitive's slope.
"""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.graph.chains import Chain, Chains
from prover.graph.program import Program
from prover.search.slopes import slopes, through_weights
from prover_encodings.exact import EXACT
from prover_encodings.floats import Floats, round_to_integers
from prover_encodings.primitives.base import aligned
from prover_encodings.primitives.elementwise import Add, Subtract
from prover_encodings.primitives.loops import Carry, Final
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.picks import Take
from prover_encodings.primitives.steps import Thresholds
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import size
from prover_encodings.stage import Stage

Values = dict[Stage, NDArray[Any]]

_SAMPLES = 17


@dataclass(frozen=True, eq=False)
class Line:
    """`clip(slope * x + offset, lo, hi)`. `spread` is the usual size of its outputs."""

    slope: Floats
    offset: Floats
    lo: Floats
    hi: Floats
    spread: float

    @staticmethod
    def fit(chain: Chain, ranges: RangeAnalysis) -> "Line | None":
        domain = chain.domain(ranges[chain.root])
        knees = chain.knees(domain)
        lo, first, last, hi = (chain(x).astype(float) for x in (domain.lo, knees.lo, knees.hi, domain.hi))
        start = knees.lo.astype(float)
        length = np.asarray(EXACT.subtract(knees.hi, knees.lo)).astype(float).reshape(first.shape)
        slope = np.where(length > 0, (last - first) / np.maximum(length, 1), first - lo)
        # A stair is best matched halfway up its first step.
        offset = (lo + first) / 2 - slope * (start - 0.5)
        fractions = np.linspace(0, 1, _SAMPLES).reshape(-1, *(1,) * first.ndim)
        inner, whole = (
            start + fractions * length,
            domain.lo.astype(float) * (1 - fractions) + domain.hi.astype(float) * fractions,
        )
        points = np.rint(np.concatenate([inner, whole]))
        error = np.abs(np.clip(slope * points + offset, lo, hi) - chain(_whole(points)).astype(float))
        if np.any(hi < lo) or np.any(error > 1.5 * (first - lo) + 0.01 * (hi - lo)):
            return None
        return Line(_single(slope), _single(offset), _single(lo), _single(hi), float(np.max(hi - lo)) or 1.0)


def _whole(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind != "f":
        return values
    return round_to_integers(np.nan_to_num(values), "even", (-(1 << 62), 1 << 62))


def _single(values: NDArray[Any]) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)


def _between_thresholds(thresholds: Thresholds, x: NDArray[Any], row: NDArray[Any]) -> Floats:
    """The count, and the part of the way to the next threshold."""
    table, count = thresholds.table, thresholds.function(_whole(x), row)
    below, above = (table[row, np.clip(place, 0, table.shape[1] - 1)].astype(float) for place in (count - 1, count))
    part = (x.astype(float) - below) / np.maximum(above - below, 1)
    return np.asarray(count + np.where(above > below, np.clip(part, 0, 1), 0))


def _read(stage: Stage) -> tuple[Stage, ...]:
    """A loop is taken to end after its first turn."""
    return stage.args[1:2] if isinstance(stage.primitive, Final) else stage.args


def _stairs_under(stage: Stage) -> Stage | None:
    """The thresholds whose count a stage is, but for a constant."""
    while isinstance(stage.primitive, Add | Subtract) and stage.args[1].data is not None:
        stage = stage.args[0]
    return stage if isinstance(stage.primitive, Thresholds) else None


class SurrogateCache:
    """What surrogates of one program share."""

    def __init__(self, program: Program, ranges: RangeAnalysis, leaves: Collection[Stage]) -> None:
        self.program, self.leaves, self._ranges = program, frozenset(leaves), ranges
        self._whole, self._chains = program, Chains(program, self.leaves)
        self._lines: dict[int, tuple[int, Line] | None] = {}
        self._weights: dict[Stage, Floats] = {}

    def cropped(self, program: Program) -> "SurrogateCache":
        """For the same stages on a smaller image, which have the same lines and weights."""
        twin = copy.copy(self)
        twin.program, twin.leaves = program, frozenset(program.stages[leaf.index] for leaf in self.leaves)
        return twin

    def line(self, stage: Stage) -> tuple[Stage, Line] | None:
        """The root and the line that stand for the chain ending at a stage, if one does."""
        if stage.index not in self._lines:
            chain = self._chains.ending_at(self._whole.stages[stage.index])
            line = chain and Line.fit(chain, self._ranges)
            self._lines[stage.index] = (chain.root.index, line) if chain and line else None
        fitted = self._lines[stage.index]
        return fitted and (self.program.stages[fitted[0]], fitted[1])

    def weights(self, dot: Dot, total: Stage, values: Values) -> Floats:
        stage = total.args[1]
        if stage.data is None:
            return _single(values[stage])
        if stage not in self._weights:
            # A depthwise sum reads one tap of all channels at a time, so those lie side by side.
            place = -1 if dot.is_depthwise(total.shapes) else 0
            laid_out = np.ascontiguousarray(np.moveaxis(stage.data, 0, place), np.float32)
            self._weights[stage] = np.moveaxis(laid_out, place, 0)[None]
        return self._weights[stage]

    def steps(self, tops: Sequence[Stage]) -> list[Stage]:
        found, pending = set(tops), list(tops)
        while pending:
            stage = pending.pop()
            fitted = None if stage in self.leaves else self.line(stage)
            sources = () if stage in self.leaves else fitted[:1] if fitted else _read(stage)
            pending += set(sources) - found
            found.update(sources)
        return sorted(found - self.leaves, key=lambda stage: stage.index)


class Surrogate:
    def __init__(self, cache: SurrogateCache, tops: Sequence[Stage]) -> None:
        self._cache = cache
        # Stairs just before the top would hide all progress between two of their steps.
        self._last_stairs = {stairs for top in tops if (stairs := _stairs_under(top))}
        self._steps = [(stage, cache.line(stage)) for stage in cache.steps(tops)]
        self._unclamped: Values = {}
        self.pulls_on_picks: Values = {}
        """The last gradient at each stage that a variable index picks."""

    @property
    def cost(self) -> tuple[float, float]:
        """Rough seconds for a step there and back: for any batch, and for each run in it."""
        stages = [stage for stage, _ in self._steps if stage.data is None]
        sums = [(stage, stage.primitive.taps) for stage in stages if isinstance(stage.primitive, Dot)]
        products = sum(size(stage.shape) * size(stage.args[1].shape[1:]) for stage, _ in sums)
        copied = sum(size(stage.args[0].shape) * math.prod(taps.kernel) for stage, taps in sums)
        exact = sum(
            fitted is None and not isinstance(stage.primitive, Dot)
            for stage, fitted in self._steps
            if stage.data is None
        )
        calls = len(stages) + 3 * exact + sum(math.prod(taps.kernel) for _, taps in sums) / 2
        return 3e-5 * (calls + 2), 6e-11 * products + 1.5e-9 * copied + 3e-9 * sum(
            size(stage.shape) for stage in stages
        ) + 1e-7

    def forward(self, leaves: Mapping[Stage, NDArray[Any]]) -> Values:
        values: Values = dict(leaves)
        for stage, fitted in self._steps:
            primitive = stage.primitive
            if fitted:
                root, line = fitted
                self._unclamped[stage] = unclamped = _single(values[root]) * line.slope + line.offset
                values[stage] = np.minimum(np.maximum(unclamped, line.lo), line.hi)
            elif isinstance(primitive, Thresholds) and stage in self._last_stairs:
                x, row = (aligned(values[arg], len(stage.shape)) for arg in stage.args)
                values[stage] = _between_thresholds(primitive, x, _whole(row))
            elif isinstance(primitive, Carry | Final):
                values[stage] = values[_read(stage)[0]]
            elif isinstance(primitive, Dot):
                weights = self._cache.weights(primitive, stage, values)
                values[stage] = primitive.convolve(stage.shapes, _single(values[stage.args[0]]), weights, np.matmul)
            elif isinstance(primitive, Add | Subtract):
                a, b = (_single(aligned(values[arg], len(stage.shape))) for arg in stage.args)
                values[stage] = a + b if isinstance(primitive, Add) else a - b
            else:
                args = [values[arg] if isinstance(primitive, Move) else _whole(values[arg]) for arg in stage.args]
                values[stage] = primitive.value(stage.shapes, *args)
        return values

    def backward(self, values: Values, pulls: Values, softness: float, inwards_only: bool) -> Values:
        """The gradient at the leaves. Past a clamp the slope fades over `softness` times the range;
        with `inwards_only`, it pushes nothing further out."""
        pulls, leak = dict(pulls), min(softness, 0.5)
        for stage, fitted in reversed(self._steps):
            pull = pulls.pop(stage, None)
            if pull is None or stage.data is not None:
                continue
            primitive, found = stage.primitive, []
            if isinstance(primitive, Take):
                self.pulls_on_picks[stage] = pull
            if fitted:
                root, line = fitted
                past = (self._unclamped[stage] - values[stage]) * np.float32(1 / (softness * line.spread))
                if inwards_only:
                    pull = pull * (past * pull <= 0)
                found = [(root, pull * line.slope / (1 + np.abs(past)))]
            elif isinstance(primitive, Carry | Final):
                found = [(_read(stage)[0], pull)]
            elif isinstance(primitive, Dot) and stage.args[1].data is not None:
                weights = self._cache.weights(primitive, stage, values)
                found = [(stage.args[0], through_weights(primitive, stage.shapes, pull, weights))]
            else:
                unread = isinstance(primitive, Move | Add | Subtract)
                args = [values[arg] if unread else _whole(values[arg]) for arg in stage.args]
                found = [
                    (a, s) for a, s in zip(stage.args, slopes(stage, pull, leak, *args), strict=True) if s is not None
                ]
            for source, slope in found:
                pulls[source] = pulls[source] + slope if source in pulls else slope
        return pulls
