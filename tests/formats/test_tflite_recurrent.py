"""LSTM and SVDF against the real runtimes, call by call.

`TFLITE_SEEDS=0:300` makes it a long run.
"""

import os

import numpy as np
import pytest

from prover.graph.inputs import bind_inputs
from prover.graph.program import Program
from prover.graph.run import Run
from prover.runtimes.faults import STOPS
from prover_encodings.algebra import contains
from prover_encodings.operators.faults import KernelFault
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_recurrent import Draw, any_lstm, any_svdf, lstm, state, svdf
from tests.support.tflite_runtimes import RUNTIMES, read
from tests.support.tflite_streams import assert_same_stream, run_stream, seeded_stream

SEEDS = range(*map(int, os.environ.get("TFLITE_SEEDS", "0:2").split(":")))

PLAIN = {
    "one step": (RUNTIMES, {}),
    "a batch of sequences": (RUNTIMES, {"batch": 2, "steps": 3, "cellClip": 0.5}),
    "time first": (RUNTIMES, {"batch": 3, "steps": 2, "timeMajor": True, "exponent": -15}),
    "a clip below one step": (RUNTIMES, {"cellClip": 1e-6, "exponent": -9}),
    "16 bits": (["micro"], {"dtype": "int16", "steps": 2, "exponent": -13}),
    "a coupled gate with peepholes": (["litert"], {"parts": ["coupled", "peephole"]}),
    "a norm and a projection": (["litert"], {"parts": ["norm", "projection"], "projClip": 0.5}),
}


@pytest.mark.parametrize(("name", "runtime"), [(name, runtime) for name in PLAIN for runtime in PLAIN[name][0]])
@pytest.mark.slow
def test_an_lstm_is_the_runtimes(name, runtime):
    data = write(lstm(Draw(1), **PLAIN[name][1]))
    graph = read(data, runtime)
    assert len(graph.states) == 2 and not graph.assumptions
    assert_same_stream(data, graph)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_svdfs_factors_are_worked_out_in_float64(runtime):
    """Only about one large value in a thousand tells that from float32."""
    random, filters = np.random.default_rng(0), 2000
    features = constant(random.integers(-127, 128, (filters, 4)), "int8", 0.0171)
    times, bias = constant(np.ones((filters, 1)), "int16", 0.013), constant([0] * filters, scale=0.00029 * 0.013)
    inputs = [T("int8", (1, 4), 0.0123), features, times, bias, state("int16", (1, filters), 0.00029)]
    data = write(
        Op("SVDF", inputs, [T("int8", (1, filters), 0.001)], "SVDF", {"rank": 1, "fusedActivationFunction": 1})
    )
    assert_same_stream(data, read(data, runtime))


def keeps_every_claim(graph, streams):
    program = Program(graph)
    run = Run.single(program, bind_inputs(graph, streams)).every_step()
    reached = ((site.limit, run.extremes(site.stage)) for _, site in program.sites() if site.limit)
    return all(contains(limit, (min(found.lo), max(found.hi))) for limit, found in reached if found)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("draw_operator", [any_lstm, any_svdf])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_where_no_claim_breaks_the_runtime_agrees(child, seed, draw_operator, runtime):
    data = write(draw_operator(Draw(seed, wild=seed % 2), runtime))
    graph = read(data, runtime)
    streams, (node,) = seeded_stream(graph, 12 if draw_operator is any_lstm else 50, seed), graph.nodes
    found = child.run(f"{runtime} stream", data, streams)
    if isinstance(node.operator, KernelFault):
        assert isinstance(found, str) or not node.operator.rule.endswith(STOPS), node.operator.rule
    elif keeps_every_claim(graph, streams):
        assert not isinstance(found, str), found
        assert_same_stream(data, graph, streams, found[0])


def test_the_sixteen_bit_curves_are_litert_s():
    """With one input and weights of 1, the biases walk a gate through every int16, and a fine cell shows each step."""
    cells = 256
    for gate in 0, 2:
        op = lstm(Draw(0), cells=cells, batch=256, exponent=-15)
        op.inputs[0] = T("int8", (256, 1, 1), 1.0)
        op.inputs[1:5] = [constant(np.full((cells, 1), n == gate), "int8", 2.0**-12) for n in range(4)]
        op.inputs[5:9] = [constant(np.zeros((cells, cells)), "int8", 1.0) for _ in range(4)]
        op.inputs[12:16] = [constant(np.full(cells, 32767)) for _ in range(4)]
        op.inputs[12 + gate] = constant(np.arange(cells) * 256 - 32640)
        data = write(op)
        assert_same_stream(
            data, read(data, "litert"), {"t0": np.arange(-128, 128, dtype=np.int8).reshape(1, 256, 1, 1)}
        )


def test_many_steps_make_no_more_stages_than_two():
    few, many = (Program(read(write(lstm(Draw(0), steps=steps)))) for steps in (2, 200))
    assert len(few.stages) == len(many.stages)


def changed(op, place, tensor):
    op.inputs[place] = tensor
    return op


def with_data(op, place):
    op.inputs[place].data = np.ones(op.inputs[place].shape, op.inputs[place].dtype)
    return op


def without_intermediates():
    op = lstm(Draw(0))
    op.intermediates = []
    return op


REFUSED = {
    "peepholes": ("micro", "inputs", lstm(Draw(0), parts=["peephole"])),
    "a coupled gate": ("micro", "inputs", lstm(Draw(0), parts=["coupled"])),
    "a state that is constant": ("micro", "state", changed(lstm(Draw(0)), 19, constant([[0] * 5], "int16", 2.0**-11))),
    "no intermediates": ("litert", "intermediates", without_intermediates()),
    "a negative clip": ("litert", "options", lstm(Draw(0), cellClip=-1)),
    "a state with data": ("litert", "state", with_data(svdf(Draw(0)), 4)),
    "no RELU": ("litert", "activation", svdf(Draw(0), fusedActivationFunction=0)),
    "no bias": ("micro", "bias", changed(svdf(Draw(0)), 3, None)),
    "a bias's scale": ("micro", "scale", changed(svdf(Draw(0)), 3, constant([1, 2, 3], "int32", 1.0))),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_one_runtime_refuses_is_a_claim(child, name):
    runtime, site, op = REFUSED[name]
    data = write(op)
    graph = read(data, runtime)
    assert graph.nodes[0].operator.site == f"kernel.{site}" and graph.nodes[0].operator.rule.endswith(STOPS)
    assert isinstance(child.run(f"{runtime} stream", data, seeded_stream(graph, 1)), str)


@pytest.mark.parametrize("name", ["no intermediates", "a state with data", "no RELU", "no bias"])
def test_the_other_runtime_runs_it(name):
    runtime, _, op = REFUSED[name]
    data = write(op)
    graph = read(data, "micro" if runtime == "litert" else "litert")
    assert_same_stream(data, graph, seeded_stream(graph, 8))


@pytest.mark.parametrize(
    ("site", "op"),
    [
        ("exponent", lstm(Draw(0), exponent=-8)),
        ("scale", lstm(Draw(0), exponent=-11.1)),
        ("type", svdf(Draw(0), "int8")),
    ],
    ids=["a coarse cell", "no power of two", "an int8 memory"],
)
def test_what_litert_miscomputes_is_a_claim(child, site, op):
    data = write(op)
    graph = read(data, "litert")
    assert graph.nodes[0].operator.site == f"kernel.{site}"
    streams, name = seeded_stream(graph, 8), graph.labels[graph.outputs[0]]
    found = child.run("litert stream", data, streams)
    assert (
        isinstance(found, str) or abs(found[0][name].astype(int) - run_stream("micro", data, streams)[name]).max() > 30
    )


def test_a_state_that_an_unknown_operator_can_write_is_not_modelled():
    op = svdf(Draw(0))
    graph = read(write(op, Op("CUSTOM:reset", [op.inputs[4]], [T("int8", (1,))])))
    assert not graph.states and not any(node.operator.modelled for node in graph.nodes)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_two_operators_may_share_a_state(runtime):
    first, second = svdf(Draw(0)), svdf(Draw(0))
    second.inputs[4] = first.inputs[4]
    data = write(first, second)
    graph = read(data, runtime)
    assert len(graph.states) == 1
    assert_same_stream(data, graph)
