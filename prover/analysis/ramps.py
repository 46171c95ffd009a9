"""Encloses a chain of elementwise stages in a ramp, by the range rules on many short segments."""

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.graph.chains import Chain
from prover.verdicts.plain import stated
from prover_checker.evidence import Ramp
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, magnitude, narrow

_SEGMENTS = 1024
_MOST_POINTS = 1 << 19
_SLOPE_BITS = 18
_LEAST_SCALE = 4


def enclose(chain: Chain, ranges: RangeAnalysis) -> Ramp:
    """Sound for any chain; tight for one that rises evenly between two clamps."""
    domain = chain.domain(ranges[chain.root])
    knees = chain.knees(domain)
    rise = EXACT.maximum(EXACT.subtract(chain(knees.hi), chain(knees.lo)), EXACT.constant(1))
    run = EXACT.maximum(EXACT.subtract(knees.hi, knees.lo), EXACT.constant(1))
    scale = max(_SLOPE_BITS + magnitude(run).bit_length() - magnitude(rise).bit_length(), _LEAST_SCALE)
    unit = EXACT.constant(1 << scale)
    slope = narrow(EXACT.divide(EXACT.multiply(rise, unit), run))

    count = min(_SEGMENTS, magnitude(run), max(_MOST_POINTS // slope.size, 4))
    x = _segments(domain, knees, count)
    values = {chain.root: x}
    for stage in chain.stages:
        values[stage] = ranges.rule(stage, [values[arg] if arg.data is None else ranges[arg] for arg in stage.args])
    y = values[chain.stages[-1]]
    lows, highs = (np.broadcast_to(EXACT.multiply(end, unit), x.lo.shape) for end in (y.lo, y.hi))
    least, most = lows.min(0, keepdims=True), highs.max(0, keepdims=True)
    # Where a segment lies wholly on a clamp, the clamp bounds it and the line need not.
    above, below = EXACT.subtract(highs, EXACT.multiply(slope, x.lo)), EXACT.subtract(lows, EXACT.multiply(slope, x.hi))
    error_hi = EXACT.select(highs > least, above, above.min(0, keepdims=True)).max(0, keepdims=True)
    error_lo = EXACT.select(lows < most, below, below.max(0, keepdims=True)).min(0, keepdims=True)
    error, limit = Bounds(error_lo[0, ...], error_hi[0, ...]), Bounds(least[0, ...], most[0, ...])
    return Ramp(chain.root.index, scale, np.asarray(slope), stated(error), stated(limit), stated(knees), count)


def _segments(domain: Bounds[Ints], knees: Bounds[Ints], count: int) -> Bounds[Ints]:
    """Along a new first axis; together they cover the domain. All but two lie between the knees."""
    shares = np.arange(count + 1).reshape(-1, *(1,) * domain.lo.ndim)
    inner = EXACT.divide(EXACT.multiply(EXACT.subtract(knees.hi, knees.lo), shares), EXACT.constant(count))
    starts = np.concatenate([domain.lo[None], np.clip(EXACT.add(knees.lo, inner), domain.lo, domain.hi)])
    ends = np.concatenate([EXACT.subtract(starts[1:], EXACT.constant(1)), domain.hi[None]])
    return Bounds(starts, EXACT.maximum(starts, ends))
