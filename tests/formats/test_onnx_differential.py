"""Whatever is proved, onnxruntime runs, with the results of `prove run`. Set ONNX_MODELS for a longer run."""

import os
from collections import Counter

import numpy as np

import prover
from prover.graph.run import run_graph
from tests.support.onnx_extremes import Child, Extreme
from tests.support.onnx_models import read, samples

MODELS = int(os.environ.get("ONNX_MODELS", 100))
NOT_EXACT = ("in floats", "its result may be anything")
"""Warnings that `prove run` does not, or cannot, give the runtime's bits."""


def checked(child, net, seed):
    graph = read(net.model())
    report = prover.prove(graph, timeout=5)
    if report.verdict == "refuted":
        assert_refuted_rightly(child, net, report)
    if report.verdict != "proved":
        return report.verdict
    inputs = list(samples(graph, seed))
    real = child.run(net.model(), inputs)
    assert not isinstance(real, str), real
    if any(part in warning for warning in graph.warnings for part in NOT_EXACT):
        return "proved, with a warning"
    for arrays, theirs in zip(inputs, real, strict=True):
        for name, ours in run_graph(graph, arrays).items():
            np.testing.assert_allclose(ours.astype(np.float64), theirs[name], 0, net.kind == "softmax")
    return "proved"


def assert_refuted_rightly(child, net, report):
    """Where a claim says that the runtime gives up, it does."""
    for result in report.claims:
        if result.counterexample:
            gives_up = any(words in result.claim.rule for words in ("raises an error", "refuses"))
            assert isinstance(child.run(net.model(), [result.counterexample.inputs]), str) == gives_up


def test_models_with_extreme_constants():
    outcomes = Counter()
    with Child() as child:
        for seed in range(MODELS):
            net = Extreme(seed)
            try:
                outcomes[checked(child, net, seed)] += 1
            except AssertionError as error:
                error.add_note(f"seed {seed}: {net.kind}")
                raise
    print(outcomes)
    assert outcomes["proved"] > MODELS / 3 and outcomes["refuted"] > MODELS / 20
