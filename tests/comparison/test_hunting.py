"""The search for an input that tells two sides apart."""

import numpy as np

from prover.claims.request import Request
from prover.clock import Deadline
from prover.comparison.deciding import PairWork
from prover.comparison.hunting import Hunt
from prover.decide.decider import Settings
from prover.sources.pairing import of_runtimes
from prover.sources.source import Reading, open_runtimes
from prover.verdicts.oracle import Oracle
from prover.workers import Workers
from prover_encodings.primitives.sums import Dot


def test_layers_that_are_proved_equal_are_run_once_with_the_same_result(shared, monkeypatch):
    opened = open_runtimes(shared / "data/models/mlperf_kws.tflite", Reading(("micro", "litert")))
    (pairing,), deadline = of_runtimes(opened, ()).each, Deadline()
    work = PairWork(
        pairing.joint, Request(tolerance=0), Settings(), Oracle(Workers(), deadline), deadline, lambda *_: None
    )
    next(work.turns), next(work.turns)  # which align the sides
    sums, value = [], Dot.value
    monkeypatch.setattr(Dot, "value", lambda *arguments: sums.append(1) or value(*arguments))

    def measured(proved):
        hunt = Hunt(work._sides, work._ledger.ranges, True, 0, deadline)
        hunt.watch(work._local.twins, proved)
        sums.clear()
        found = hunt.measure(hunt._batch(hunt._fresh(40)))
        return len(sums), found

    (both, whole), (fewer, shared_run) = measured(()), measured(work._whole.twins)
    assert fewer == both // 2 + 2, "only the sums of the last dense layer and of the softmax are run twice"
    assert np.array_equal(whole.steps, shared_run.steps) and np.array_equal(whole.top, shared_run.top)
    assert np.array_equal(whole.depth > 0, shared_run.depth > 0) and whole.depth.any()
