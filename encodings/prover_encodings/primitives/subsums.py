"""What happens inside a weighted sum: its products, running sums and pair sums.

Such a tensor has the sum's shape and one more axis, for the *members* of a family of partial
sums. That is too large to hold, so it is only ever reduced to its extremes, piece by piece.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..algebra import Algebra, Bounds, Ints, T, total
from ..exact import EXACT, ends, magnitude, summed, widen
from ..shapes import Shapes, fixed, size
from ..window import Taps
from .base import Elements, Extremes, Footprint, Primitive
from .sums import window_footprints

_PIECE = 1 << 22
_CACHED = 1 << 16


class Family:
    """Sums of some of `length` terms. None ever decreases when a term grows."""

    def count(self, length: int) -> int:
        raise NotImplementedError

    def terms(self, length: int, member: int) -> Elements:
        raise NotImplementedError

    def fold(self, terms: Ints, start: Ints) -> Ints:
        """Every member, from the terms on the last axis and the value that the register starts with."""
        raise NotImplementedError

    def combine(self, ops: Algebra[T], member: int, terms: list[T]) -> T:
        return total(ops, terms)


@dataclass(eq=False)
class Prefixes(Family):
    """The running sum before the first term and after each, in tap order, for `first` terms or all."""

    first: int | None = None

    def count(self, length: int) -> int:
        return min(self.first or length, length) + 1

    def terms(self, length: int, member: int) -> Elements:
        return np.arange(member)

    def fold(self, terms: Ints, start: Ints) -> Ints:
        terms = widen(terms[..., : self.first], terms.shape[-1])
        sums = np.zeros((*terms.shape[:-1], terms.shape[-1] + 1), terms.dtype)
        np.cumsum(terms, -1, dtype=terms.dtype, out=sums[..., 1:])
        return EXACT.add(sums, start[..., None]) if start.any() else sums


class AnyOrder(Family):
    """The least and the greatest running sum over all orders: the negative and the positive terms."""

    def count(self, length: int) -> int:
        return 2

    def terms(self, length: int, member: int) -> Elements:
        return np.arange(length)

    def fold(self, terms: Ints, start: Ints) -> Ints:
        zero = EXACT.constant(0)
        sides = [EXACT.add(summed(side(terms, zero), -1), side(start, zero)) for side in (EXACT.minimum, EXACT.maximum)]
        return np.stack(sides, -1)

    def combine(self, ops: Algebra[T], member: int, terms: list[T]) -> T:
        side = ops.maximum if member else ops.minimum
        return total(ops, [side(term, ops.constant(0)) for term in terms])


@dataclass(eq=False)
class Groups(Family):
    """Sums of the terms in each row of `taps`, where -1 is no term."""

    taps: Elements

    def count(self, length: int) -> int:
        return len(self.taps)

    def terms(self, length: int, member: int) -> Elements:
        return self.taps[member][self.taps[member] >= 0]

    def fold(self, terms: Ints, start: Ints) -> Ints:
        terms = widen(terms, self.taps.shape[1])
        if self.taps.min() < 0:
            terms = np.concatenate([terms, np.zeros_like(terms[..., :1])], -1)
        sums = reduce(np.add, (np.take(terms, column, -1) for column in self.taps.T))
        return EXACT.add(sums, start[..., None]) if start.any() else sums


class _Inside(Primitive):
    """The arguments are those of the sum, then any of the primitive's own."""

    taps: Taps
    stored = False

    def _sum(self, shapes: Shapes) -> tuple[int, ...]:
        return fixed(shapes.result[:-1])

    def _pieces(self, shapes: Shapes, x: Ints, weights: Ints, fill: int) -> Iterator[tuple[slice, slice, Ints]]:
        """Products as (run, position, output channel, tap), for some runs and positions at a time."""
        runs = max(len(x), len(weights))
        x = EXACT.add(x, EXACT.constant(0 * fill)) if fill else x
        per_position = weights[0].size
        positions = size(self._sum(shapes)) // weights.shape[1]
        run_step = max(_PIECE // (per_position * positions), 1)
        for run in range(0, runs, run_step):
            some = slice(run, run + run_step)
            patches = self.taps.patches(x[some] if len(x) > 1 else x, fill)
            patches = patches.reshape(len(patches), positions, self.taps.groups, 1, -1)
            factors = weights[some] if len(weights) > 1 else weights
            factors = factors.reshape(len(factors), 1, self.taps.groups, -1, patches.shape[-1])
            step = max(_PIECE // per_position, 1)
            for first in range(0, positions, step):
                products = EXACT.multiply(patches[:, first : first + step], factors)
                yield some, slice(first, first + step), products.reshape(*products.shape[:2], weights.shape[1], -1)

    def _extremes(self, shapes: Shapes, runs: int, pieces: Iterator[tuple[slice, int, Ints, Ints]]) -> Extremes:
        """From pieces of the channels-last tensor: their runs, first position, and least and most values."""
        found = np.full((2, runs), None), np.zeros((2, runs), np.intp)
        for some, first, *sides in pieces:
            for side, values in enumerate(sides):
                piece = Extremes.of(values)
                value, at = (piece.hi, piece.hi_at) if side else (piece.lo, piece.lo_at)
                best, best_at = found[0][side, some], found[1][side, some]
                better = slice(None) if first == 0 else value > best if side else value < best
                best[better], best_at[better] = value[better], at[better] + first * values[0, 0].size
        places = self._placed(shapes, found[1])
        return Extremes(found[0][0], places[0], found[0][1], places[1])

    def _placed(self, shapes: Shapes, at: Elements) -> Elements:
        """From flat places in the channels-last tensor."""
        laid_out = *fixed(self.taps.channels_last(shapes.result[:-1])), fixed(shapes.result)[-1]
        *index, member = np.unravel_index(at, laid_out)
        index.insert(len(index) + self.taps.axis, index.pop())
        return np.asarray(np.ravel_multi_index((*index, member), fixed(shapes.result)))

    def footprints(self, shapes: Shapes) -> list[Footprint]:
        return window_footprints(self.taps, shapes.args[0])


@dataclass(eq=False)
class Terms(_Inside):
    """Each product of a tap and its weight. A tap outside the input has none."""

    taps: Taps

    def extremes(self, shapes: Shapes, *args: Ints) -> Extremes | None:
        x, weights = args
        inside = self.taps.patches(np.ones((1, *x.shape[1:]), bool), False)
        inside = inside.reshape(-1, self.taps.groups, inside.shape[-1])[:, :1]
        if not inside.any():
            return None

        beyond = [EXACT.constant(side * _beyond(x, weights)) for side in (1, -1)]

        def pieces() -> Iterator[tuple[slice, int, Ints, Ints]]:
            for some, positions, products in self._pieces(shapes, x, weights, 0):
                real = inside[positions]
                lows, highs = (products if real.all() else EXACT.select(real, products, b) for b in beyond)
                yield some, positions.start, lows, highs

        return self._extremes(shapes, max(len(x), len(weights)), pieces())

    def reads(self, shapes: Shapes, element: int) -> list[Elements] | None:
        output, tap = divmod(element, fixed(shapes.result)[-1])
        channel, sources = self.taps.sources(shapes.args[0], self._sum(shapes), output)
        return None if sources[tap] < 0 else [sources[tap : tap + 1], np.array([channel * len(sources) + tap])]

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        return ops.multiply(operands[0][0], operands[1][0])


def _beyond(x: Ints, weights: Ints) -> int:
    """More than any product's magnitude."""
    return max(map(abs, ends(Bounds(x, x)))) * max(map(abs, ends(Bounds(weights, weights)))) + 1


@dataclass(eq=False)
class Subsums(_Inside):
    """A family of partial sums. The third argument is each output channel's starting value, and a
    tap outside the input reads `fill`."""

    taps: Taps
    family: Family
    fill: int = 0

    def extremes(self, shapes: Shapes, *args: Ints) -> Extremes:
        runs = max(map(len, args))
        x, weights, start = np.broadcast_to(args[0], (runs, *args[0].shape[1:])), args[1], args[2]
        is_large = size(shapes.result) >= _PIECE and max(magnitude(x), abs(self.fill)) * magnitude(weights) < 1 << 24
        if isinstance(self.family, Groups) and is_large and len(weights) == 1 and not start.any():
            return self._of_likely_groups(shapes, self.family, x, weights[0])

        def pieces() -> Iterator[tuple[slice, int, Ints, Ints]]:
            for some, positions, products in self._pieces(shapes, x, weights, self.fill):
                sums = self.family.fold(products, (start[some] if len(start) > 1 else start)[:, None])
                yield some, positions.start, sums, sums

        return self._extremes(shapes, runs, pieces())

    def _of_likely_groups(self, shapes: Shapes, family: Groups, x: Ints, weights: Ints) -> Extremes:
        """Few groups of a large layer have weights that can take them furthest, so only those are worked out."""
        found = []
        for run in x:
            patches = self.taps.patches(run[None].astype(np.int32), self.fill)
            columns = np.ascontiguousarray(np.moveaxis(patches.reshape(-1, *patches.shape[-2:]), 0, -1))
            rows = weights.reshape(self.taps.groups, -1, columns.shape[1])
            found.append([_furthest_group(family, columns, rows, side) for side in (-1, 1)])
        values, positions, channels, members = np.array(found).T
        places = self._placed(shapes, (positions * len(weights) + channels) * len(family.taps) + members)
        return Extremes(values[0], places[0], values[1], places[1])

    def reads(self, shapes: Shapes, element: int) -> list[Elements]:
        """The weights of the taps inside the input come first, then those of the padding."""
        output, member = divmod(element, fixed(shapes.result)[-1])
        channel, sources = self.taps.sources(shapes.args[0], self._sum(shapes), output)
        chosen = self.family.terms(len(sources), member)
        real, padding = chosen[sources[chosen] >= 0], chosen[sources[chosen] < 0]
        weights = channel * len(sources) + np.concatenate([real, padding])
        return [sources[real], weights, np.array([channel % size(shapes.args[2])])]

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        x, weights, start = operands
        padded = x + [ops.constant(self.fill)] * (len(weights) - len(x))
        terms = [*start, *map(ops.multiply, padded, weights)]
        return self.family.combine(ops, element % fixed(shapes.result)[-1], terms)


def _furthest_group(family: Groups, columns: Ints, rows: Ints, side: int) -> tuple[int, int, int, int]:
    """Its value, position, channel and member. Inputs are (group, tap, position), and weights (group, output, tap)."""
    rows = side * rows.astype(np.int32)
    terms = np.maximum(rows * columns.min(-1)[:, None], rows * columns.max(-1)[:, None])
    hopes = family.fold(terms, EXACT.constant(0))

    def best_of(some: Elements) -> tuple[int, int, int, int]:
        group, output, member = np.unravel_index(some, hopes.shape)
        sums = np.zeros((len(some), columns.shape[-1]), np.int64)
        for taps in family.taps[member].T:
            sums += columns[group, taps] * (rows[group, output, taps] * (taps >= 0))[:, None]
        at, position = np.unravel_index(sums.argmax(), sums.shape)
        return int(sums[at, position]), int(position), int(group[at] * rows.shape[1] + output[at]), int(member[at])

    best = best_of(np.array([hopes.argmax()]))
    hopeful = np.flatnonzero(hopes > best[0])
    hopeful = hopeful[np.argsort(-hopes.flat[hopeful], kind="stable")]
    step = max(_CACHED // columns.shape[-1], 1)
    for first in range(0, len(hopeful), step):
        if hopes.flat[hopeful[first]] <= best[0]:
            break
        best = max(best, best_of(hopeful[first : first + step]))
    return side * best[0], *best[1:]
