"""The rules of what happens inside a weighted sum: its products, running sums and pair sums."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from prover.analysis.rules.elementwise import product_rule
from prover.analysis.rules.grain import Grain
from prover.analysis.rules.moves import stretched
from prover.analysis.rules.sums import deciding_patterns, holds, per_channel, sum_bounds, term_bounds, to_channel_axis
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, ends, hull, spread, uniform, union
from prover_encodings.primitives.subsums import Prefixes, Subsums, Terms
from prover_encodings.shapes import Shape, Shapes, fixed
from prover_encodings.window import Pattern

_CACHED = 1 << 17  # products

Members = Iterator[tuple[Pattern, Bounds[Ints]]]
"""For each deciding pattern, ranges as (output channel, member)."""


def terms_bounds(terms: Terms, shapes: Shapes, grain: Grain, x: Bounds[Ints], weights: Bounds[Ints]) -> Bounds[Ints]:
    taps, full = terms.taps, stretched(weights, shapes.args[1])
    x = per_channel(taps, shapes.args[0], hull(x) if grain is Grain.TENSOR else x)
    lo, hi = (end.reshape(taps.groups, -1, *end.shape[1:]) for end in (full.lo, full.hi))
    by_tap = taps.groups, math.prod(taps.kernel), -1
    of_each_channel = Bounds(lo.min(1).reshape(by_tap).min(1), hi.max(1).reshape(by_tap).max(1))
    return uniform(ends(product_rule(EXACT, x, of_each_channel)), len(shapes.result))


def subsums_bounds(subsums: Subsums, shapes: Shapes, grain: Grain, *args: Bounds[Ints]) -> Bounds[Ints]:
    (x, weights, start), family = args, subsums.family
    if isinstance(family, Prefixes) and family.first is None and subsums.fill == 0 and holds(x, 0):
        # Each term can be 0, so the complete sum bounds every running sum.
        sums = sum_bounds(subsums.taps, shapes.args[:2], grain, x, weights)
        channels = Bounds(EXACT.add(sums.lo, start.lo), EXACT.add(sums.hi, start.hi))
    else:
        channels = _by_channel(subsums, shapes, x, weights, start)
    bounds = to_channel_axis(subsums.taps, channels, len(shapes.result) - 1)
    return Bounds(bounds.lo[..., None], bounds.hi[..., None])


def _by_channel(
    subsums: Subsums, shapes: Shapes, x: Bounds[Ints], weights: Bounds[Ints], start: Bounds[Ints]
) -> Bounds[Ints]:
    """A large layer goes some channels at a time, so that its products stay in the processor's cache."""
    outputs, *rest = fixed(shapes.args[1])
    is_whole = subsums.taps.groups > 1 or weights.lo is not weights.hi
    step, pieces = outputs if is_whole else max(_CACHED // math.prod(rest), 1), []
    x = per_channel(subsums.taps, shapes.args[0], x)
    rows, first = spread(weights.lo, (outputs, *rest)), stretched(start, (outputs,))
    for some in (slice(channel, channel + step) for channel in range(0, outputs, step)):
        own = weights if is_whole else Bounds(*[np.ascontiguousarray(rows[some])] * 2)
        shape = (outputs, *rest) if is_whole else own.lo.shape
        members = _of_subsums(subsums, shapes.args[0], shape, x, own, Bounds(first.lo[some], first.hi[some]))
        pieces.append(reduce(union, (hull(each, [1]) for _, each in members)))
    return Bounds(np.concatenate([each.lo for each in pieces]), np.concatenate([each.hi for each in pieces]))


def member_bounds(inside: Terms | Subsums, shapes: Shapes, x: Bounds[Ints], *rest: Bounds[Ints]) -> Members:
    if isinstance(inside, Terms):
        return _of_terms(inside, shapes, x, *rest)
    return _of_subsums(inside, shapes.args[0], shapes.args[1], per_channel(inside.taps, shapes.args[0], x), *rest)


def _of_terms(terms: Terms, shapes: Shapes, x: Bounds[Ints], weights: Bounds[Ints]) -> Members:
    products = term_bounds(terms.taps, shapes.args[1], per_channel(terms.taps, shapes.args[0], x), weights)
    for pattern in terms.taps.patterns(shapes.args[0], maximal=True):
        real, outputs = pattern.inside[:, None], fixed(shapes.args[1])[0]
        lo, hi = np.where(real, products.lo, np.inf), np.where(real, products.hi, -np.inf)
        yield pattern, Bounds(lo.reshape(outputs, -1), hi.reshape(outputs, -1))


def _of_subsums(subsums: Subsums, x_shape: Shape, shape: Shape, *args: Bounds[Ints]) -> Members:
    """`shape` is that of the weights, and the input's ranges are `per_channel`."""
    (x, weights, start), taps, fill = args, subsums.taps, subsums.fill
    x, patterns = deciding_patterns(taps, x_shape, x, fill)
    real = term_bounds(taps, shape, x, weights)
    is_padded = not all(pattern.inside.all() for pattern in patterns)
    padding = term_bounds(taps, shape, uniform((fill, fill), 2), weights) if is_padded else real
    for pattern in patterns:
        lo, hi, inside = real.lo, real.hi, pattern.inside[:, None]
        if not inside.all():
            lo, hi = EXACT.select(inside, lo, padding.lo), EXACT.select(inside, hi, padding.hi)
        lo, hi = (end.reshape(fixed(shape)[0], -1) for end in (lo, hi))
        yield pattern, Bounds(subsums.family.fold(lo, start.lo), subsums.family.fold(hi, start.hi))
