"""Graphs of several layers against each runtime that installs.

Where we say that it refuses, it must. Where no claim breaks, it must load, run and agree. `TFLITE_SEEDS=0:1000` makes
it a long run.
"""

import os

import numpy as np
import pytest

from prover import runtimes
from prover.graph.program import Program
from prover.graph.run import run_graph
from prover.replay.drivers import Model, NotInstalled, driver
from prover.runtimes.tflite.faults import STOPS
from prover_encodings.operators.faults import FAILURES
from tests.support.tflite_files import write
from tests.support.tflite_graphs import layered_model
from tests.support.tflite_runtimes import keeps_every_claim, outputs_of, read, sample_inputs

MORE_SEEDS = range(*map(int, os.environ.get("TFLITE_SEEDS", "10:60").split(":")))


def compare(child, runtime, seed):
    """Says which kind of case it was."""
    ops, rows = layered_model(seed)
    data, shape = write(*ops), ops[0].inputs[0].shape
    graph = read(data, runtime, **{"t0": (rows, *shape[1:])} if runtimes.called(runtime, "tflite").resizes else {})
    inputs, model = list(sample_inputs(graph, seed, randoms=1)), Model(data, runtime, None)
    rules = [node.operator.rule for node in graph.nodes if isinstance(node.operator, FAILURES)]
    if graph.missing_kernel or any(rule.endswith(STOPS) for rule in rules):
        assert isinstance(child.run(outputs_of, model, inputs[0]), str), rules
        return "refused"
    if not all(node.operator.modelled for node in graph.nodes):
        return "not proved"
    is_exact = all(node.operator.computes for node in graph.nodes) and not graph.assumes("tolerance")
    program = Program(graph)
    safe = [arrays for arrays in inputs if not is_exact or keeps_every_claim(program, arrays)]
    results = child.run(outputs_of, model, *safe)
    assert not isinstance(results, str), results
    for arrays, theirs in zip(safe, results, strict=True):
        for index in graph.outputs:
            assert theirs[graph.labels[index]].shape == graph.tensors[index].shape
        for name, ours in run_graph(graph, arrays).items() if is_exact else ():
            np.testing.assert_array_equal(ours, theirs[name], strict=True)
    return "agreed" if is_exact and safe else "ran"


@pytest.mark.parametrize("seeds", [range(10), pytest.param(MORE_SEEDS, marks=pytest.mark.slow)], ids=["few", "more"])
@pytest.mark.parametrize("runtime", runtimes.USUAL["tflite"])
def test_random_graphs(child, runtime, seeds):
    try:
        if driver(runtime).launcher(runtime):
            pytest.skip("it needs an emulator")
    except NotInstalled as reason:
        pytest.skip(str(reason))
    kinds, wrong = [], []
    for seed in seeds:
        try:
            kinds.append(compare(child, runtime, seed))
        except AssertionError as error:
            wrong.append(f"seed {seed}: {error!s:.300}")
    print({kind: kinds.count(kind) for kind in set(kinds)})
    assert not wrong, "\n".join(wrong)
    assert kinds.count("agreed") >= len(kinds) // 4
