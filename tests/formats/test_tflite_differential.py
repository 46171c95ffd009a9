"""Extreme constants against the real runtimes: where no claim breaks, the runtime runs and agrees with us.

`TFLITE_SEEDS=0:300` makes it a long run.
"""

import os

import numpy as np
import pytest

import prover
from prover.graph.program import Program
from prover.graph.run import run_graph
from prover.runtimes.faults import STOPS
from prover.sources.convertible import unassumed
from prover_encodings.operators.faults import FAILURES
from tests.support.tflite_cases import CASES, declined
from tests.support.tflite_extremes import extreme_model
from tests.support.tflite_files import write
from tests.support.tflite_runtimes import DEFAULTS, keeps_every_claim, read, sample_inputs

MORE_SEEDS = range(*map(int, os.environ.get("TFLITE_SEEDS", "1:5").split(":")))
KERNELS = [(name, runtime) for name, (_, types) in CASES.items() for runtime in types if types[runtime]]


def assert_refuted(graph, timeout=60):
    """A run that is cut short is "unknown", whatever it would have gone on to prove, and so it fails here."""
    report = prover.prove(graph, timeout=timeout)
    assert report.verdict == "refuted", report.reason


def compare(child, data, runtime, seed):
    graph = unassumed(read(data, runtime))
    inputs = list(sample_inputs(graph, seed, randoms=1))
    operator = [node.operator for node in graph.nodes if node.outputs][-1]
    if isinstance(operator, FAILURES):
        if graph.missing_kernel or operator.rule.endswith(STOPS):
            assert isinstance(child.run(graph.runtime, data, *inputs), str), operator.rule
        return
    if operator.name == "foreign":
        assert not operator.modelled or not isinstance(child.run(graph.runtime, data, *inputs), str)
        return
    program = Program(graph)
    safe = [arrays for arrays in inputs if keeps_every_claim(program, arrays)]
    if len(safe) < len(inputs):
        assert_refuted(graph)
    if operator.name == "narrowed_table" and operator.least is None:
        safe = inputs  # a run follows x86 past the limit too, which confirms the refutation
    steps = any("C library" in assumption.text for assumption in graph.assumptions)
    results = child.run(graph.runtime, data, *safe)
    assert not isinstance(results, str), results
    for arrays, theirs in zip(safe, results, strict=True):
        for name, ours in run_graph(graph, arrays).items():
            assert ours.dtype == theirs[name].dtype
            np.testing.assert_allclose(ours.astype(float), theirs[name].astype(float), rtol=0, atol=steps, strict=True)


@pytest.mark.parametrize("seeds", [[0], pytest.param(MORE_SEEDS, marks=pytest.mark.slow)], ids=["one", "more"])
@pytest.mark.parametrize(("name", "runtime"), KERNELS)
def test_extreme_constants(child, name, runtime, seeds):
    for seed in seeds:
        op = extreme_model(name, runtime, seed)
        try:
            compare(child, write(op), runtime, seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error


@pytest.mark.parametrize("seeds", [[0], pytest.param(MORE_SEEDS, marks=pytest.mark.slow)], ids=["one", "more"])
@pytest.mark.parametrize("runtime", DEFAULTS)
@pytest.mark.parametrize("name", [name for name, runtime in KERNELS if runtime == "litert"])
@pytest.mark.long
def test_extreme_constants_on_the_default_kernels(child, name, runtime, seeds):
    """Every fourth model is kept from XNNPACK."""
    for seed in seeds:
        ops = [extreme_model(name, "litert", seed)]
        try:
            compare(child, write(*(declined(ops) if seed % 4 == 3 else ops)), runtime, seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error


def test_a_timeout_passes_for_no_answer(child):
    data = write(extreme_model("ADD", "micro", 0))
    graph = read(data)
    with pytest.raises(TimeoutError):
        child.run("micro", data, *list(sample_inputs(graph)) * 200, seconds=1e-6)
    with pytest.raises(AssertionError, match="claims are open"):
        assert_refuted(graph, timeout=0)
