"""The reader's sums, against the graph that onnxruntime's optimiser saves for each of many random QDQ graphs."""

import os
from collections import Counter

import numpy as np
import pytest

from prover.errors import InputError
from prover.graph.run import run_graph
from tests.support.onnx_models import read, runtime, samples
from tests.support.onnx_optimised import Layered, integer_sum, optimised

GRAPHS = int(os.environ.get("QDQ_GRAPHS", 200))


def compared(model):
    """What the reader makes of the layer, once that is found to agree with the runtime."""
    try:
        theirs = integer_sum(optimised(model))
    except Exception as error:  # a fault of the optimiser's, in operator set 21
        assert "output_dtype INT8 does not match" in str(error)
        return "not loaded"
    graph = read(model)
    ours = [node for node in graph.nodes if node.operator.name in ("conv", "conv_transpose", "matmul")]
    if not ours:
        assert not theirs
        return "no sum"
    operator, (_, weights, bias, *_) = ours[0].operator, (graph.tensors[index] for index in ours[0].inputs)
    may_saturate = weights.dtype == "int8" and not (operator.in_floats or operator.exact_on_x86)
    if not theirs:
        return "claimed for x86 too" if may_saturate else "floats"
    types, their_bias = theirs
    assert not operator.in_floats and (may_saturate or types != ("uint8", "int8"))
    assert (bias.data == (0 if their_bias is None else their_bias)).all()
    assert_same_results(model, graph, types)
    return "claimed for x86 too" if may_saturate and types != ("uint8", "int8") else "fused"


def assert_same_results(model, graph, types):
    variable = any(graph.tensors[node.inputs[1]].data is None for node in graph.nodes if node.operator.name == "matmul")
    if types == ("uint8", "int8") and variable:
        return  # no setting makes these exact without VNNI
    run = runtime(model, settings={"session.x64quantprecision": str(int(types == ("uint8", "int8")))})
    for inputs in samples(graph):
        try:
            ours = run_graph(graph, inputs)
        except InputError:  # float64 is not computed
            assert any(node.source_op in ("Cast", "Sum") for node in graph.nodes)
            return
        for name, theirs in run(inputs).items():
            np.testing.assert_allclose(ours[name], theirs, 1e-5, 1e-5)


@pytest.mark.slow
def test_every_sum_that_the_runtime_makes_is_the_readers():
    outcomes = Counter()
    for seed in range(GRAPHS):
        try:
            outcomes[compared(Layered(seed).built)] += 1
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    print(outcomes)
    assert min(outcomes["fused"], outcomes["floats"]) > GRAPHS / 5
    assert outcomes["claimed for x86 too"] < GRAPHS / 50
