"""Splitting behind a layer much narrower than the next, which substitutes lines in its own way."""

import numpy as np
import pytest

import prover
from prover.analysis.ledger import Ledger
from prover.analysis.linear import SplitBound
from prover.analysis.relaxation import is_weighted_sum
from prover.clock import Deadline
from prover.formats.documents import Decimal
from prover.graph.program import Program


@pytest.mark.parametrize("seed", range(20))
def test_the_bounds_hold_for_every_input(seed):
    rng, net = np.random.default_rng(seed), prover.Builder()
    lo = int(rng.integers(-60, 20))
    x = net.input([2], lo, lo + 40)
    values = np.stack(np.meshgrid(*[np.arange(lo, lo + 41)] * 2), -1).reshape(-1, 2)
    for shape in (10, 2), (9, 10):
        weights, bias = rng.integers(-99, 100, shape), rng.integers(-3000, 3000, shape[0])
        shift = int(rng.integers(0, 8))
        x = net.clamp(net.dense(x, weights, bias, shift=shift), -40, 200)
        values = np.clip((values @ weights.T + bias) >> shift, -40, 200)
    weights = rng.integers(-99, 100, (3, 9))
    program, sums = Program(net.build(net.dense(x, weights))), values @ weights.T

    ledger, top = Ledger(program, {}, None, Deadline()), [s for s in program.stages if is_weighted_sum(s)][-1]
    aims = [tuple(map(Decimal, end.tolist())) for end in (sums.min(0), sums.max(0))]
    before = ledger.ranges[top]
    ledger.admit(SplitBound(top.index, 0, (0, 1, 2), *aims, splits=int(rng.integers(20, 400))))

    after = ledger.ranges[top]
    assert (after.lo <= sums.min(0)).all()
    assert (sums.max(0) <= after.hi).all()
    assert (after.hi - after.lo).sum() < (before.hi - before.lo).sum()
