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
from prover.runtimes.faults import STOPS
from prover_encodings.operators.faults import FAILURES
from tests.support.tflite_cases import CASES
from tests.support.tflite_catalogue import Typed, said
from tests.support.tflite_files import Op, write
from tests.support.tflite_graphs import behind_a_stale_shape, layered_model
from tests.support.tflite_runtimes import keeps_every_claim, outputs_of, read, sample_inputs

MORE_SEEDS = range(*map(int, os.environ.get("TFLITE_SEEDS", "10:60").split(":")))


def compare(child, runtime, seed, ops, rows=None):
    """Says which kind of case it was."""
    data, shape = write(*ops), ops[0].inputs[0].shape
    is_resized = rows and runtimes.called(runtime, "tflite").resizes
    graph = read(data, runtime, **{"t0": (rows, *shape[1:])} if is_resized else {})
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
            kinds.append(compare(child, runtime, seed, *layered_model(seed)))
        except AssertionError as error:
            wrong.append(f"seed {seed}: {error!s:.300}")
    print({kind: kinds.count(kind) for kind in set(kinds)})
    assert not wrong, "\n".join(wrong)
    assert kinds.count("agreed") >= len(kinds) // 4


def test_the_delegate_declines_a_convolution_whose_input_is_stored_as_a_scalar(child):
    assert compare(child, "litert-default", 215, *layered_model(215)) == "agreed"


STALE = "CONCATENATION CONV_2D DEPTHWISE_CONV_2D MEAN PAD SPACE_TO_DEPTH STRIDED_SLICE TRANSPOSE_CONV"
ON_BYTES = [name for name, (_, types) in CASES.items() if "int8" in types["litert"]]


@pytest.mark.parametrize(
    ("names", "seeds"), [(STALE.split(), 4), pytest.param(ON_BYTES, 12, marks=pytest.mark.slow)], ids=["few", "all"]
)
@pytest.mark.long
def test_each_operator_behind_a_stale_shape(child, names, seeds):
    cases = [(name, seed) for name in names for seed in range(seeds)]
    kinds = [compare(child, "litert-default", seed, behind_a_stale_shape(name, seed)) for name, seed in cases]
    assert kinds.count("agreed") >= len(kinds) // 2


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(("channels", "wanted"), [(1, "runs"), (2, "runs"), (4, "unknown")])
def test_a_stale_count_of_groups_is_not_proved(dtype, channels, wanted):
    t = Typed(dtype)
    stale, source = t(1, 1, 1, channels), t(1, 3, 3, 2)
    layer = Op("CONV_2D", [stale, *t.layer((2, 1, 1, 2), 2)], [t(1, 3, 3, 2)], "Conv2D", {"strideH": 1, "strideW": 1})
    assert said(write(Op("MAXIMUM", [source, source], [stale]), layer), "litert-default") == wanted
