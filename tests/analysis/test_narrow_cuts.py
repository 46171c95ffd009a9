"""Splitting behind a layer much narrower than the next, which substitutes lines in its own way."""

from dataclasses import replace

import numpy as np
import pytest

import prover
from prover.analysis.relaxation import is_weighted_sum
from prover_checker.errors import Rejected
from prover_encodings.algebra import Bounds
from tests.support.proofs import linear_fact, open_ledger


@pytest.mark.parametrize("seed", range(20))
def test_the_bounds_hold_for_every_input_and_none_tighter_is_accepted(seed):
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
    ledger, sums = open_ledger(net.build(net.dense(x, weights))), values @ weights.T

    top = [s for s in ledger.program.stages if is_weighted_sum(s)][-1]
    before, aims = ledger.ranges[top], Bounds(sums.min(0), sums.max(0))
    fact = linear_fact(ledger, top, 0, np.zeros, int(rng.integers(20, 400)), aims)
    channel = np.arange(3) == seed % 3
    for false in [
        Bounds(np.where(channel, aims.lo + 1, before.lo), before.hi),
        Bounds(before.lo, np.where(channel, aims.hi - 1, before.hi)),
    ]:
        with pytest.raises(Rejected, match=r"the lines let stage \d+ pass its bound|is empty"):
            ledger.admit([replace(fact, bounds=false)])
    assert ledger.admit([fact])
    ledger.seal()

    after = ledger.ranges[top]
    assert (after.lo <= sums.min(0)).all()
    assert (sums.max(0) <= after.hi).all()
    assert (after.hi - after.lo).sum() < (before.hi - before.lo).sum()
