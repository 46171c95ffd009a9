"""`litert-default` and `litert-arm` on every shared model, against the real interpreter."""

import json

import numpy as np
import pytest

import prover
from prover.graph.program import Program
from prover.graph.run import run_graph
from prover.runtimes.faults import STOPS
from prover_encodings.operators.faults import FAILURES
from prover_encodings.primitives.base import Fidelity
from tests.conftest import SHARED
from tests.support.tflite_runtimes import keeps_every_claim, read, sample_inputs

DATA = SHARED / "data"
INDEX = DATA / "recorded/index.json"
RECORDED = json.loads(INDEX.read_text())["cases"] if INDEX.exists() else []
FOLDERS = "models", "published", "faults", "edges", "reported", "pairs"
FILES = sorted(path for folder in FOLDERS for path in (DATA / folder).glob("**/*.tflite"))


def _case(path, value):
    marks = [pytest.mark.slow] * (path.stat().st_size > 100_000)
    return pytest.param(value, marks=marks, id=str(path.relative_to(DATA)))


def _failure(graph):
    return next((node.operator for node in graph.nodes if isinstance(node.operator, FAILURES)), None)


def _assert_same(graph, arrays, theirs):
    """Behind floats that have no one result, an output may be a step or a few roundings away."""
    program = Program(graph)
    fidelities = [program.fidelity[program.tensors[i].index] for i in graph.outputs]
    if Fidelity.NONE in fidelities:  # such as the boxes of a detector, which no run computes
        return
    ours = run_graph(graph, arrays)
    for index, fidelity, real in zip(graph.outputs, fidelities, theirs, strict=True):
        name = graph.labels[index]
        if fidelity >= Fidelity.ALLOWED:
            np.testing.assert_array_equal(ours[name], real, err_msg=name, strict=True)
        else:
            margin = 1e-4 * np.abs(real).max() if real.dtype.kind == "f" else 1
            np.testing.assert_allclose(ours[name].astype(float), real, atol=margin, err_msg=name)


def _assert_live(run, data, runtime):
    graph = read(data, runtime)
    inputs = list(sample_inputs(graph, randoms=1))[:: 3 if len(data) > 100_000 else 1]
    if failure := _failure(graph):
        assert not (graph.missing_kernel or failure.rule.endswith(STOPS)) or isinstance(run(data, *inputs), str)
        return
    if not all(node.operator.modelled for node in graph.nodes):
        return
    if not graph.states:
        program = Program(graph)
        inputs = [arrays for arrays in inputs if keeps_every_claim(program, arrays)]
    results = run(data, *({graph.tensors[i].name: arrays[graph.labels[i]] for i in graph.inputs} for arrays in inputs))
    assert not isinstance(results, str), results
    for arrays, real in zip(inputs, results, strict=True):
        first = (lambda x: x[None]) if graph.states else (lambda x: x)
        theirs = [first(real[graph.tensors[i].name]) for i in graph.outputs]
        _assert_same(graph, {name: first(x) for name, x in arrays.items()}, theirs)


@pytest.mark.parametrize("path", [_case(path, path) for path in FILES])
@pytest.mark.slow
def test_a_run_equals_the_default_interpreters(child, path):
    _assert_live(lambda *job: child.run("litert-default", *job), path.read_bytes(), "litert-default")


@pytest.mark.slow
@pytest.mark.parametrize("path", [_case(path, path) for path in FILES if path.stat().st_size < 1_000_000])
@pytest.mark.long
def test_a_run_equals_arms_under_qemu(child, path):
    _assert_live(child.on("cortex-a76").run, path.read_bytes(), "litert-arm")


@pytest.mark.parametrize("case", [_case(DATA / case["model"], case) for case in RECORDED])
def test_a_run_equals_arms_recorded_outputs(case):
    graph, recorded = read((DATA / case["model"]).read_bytes(), "litert-arm"), np.load(DATA / "recorded" / case["data"])
    if case["litert-arm"] != "ran":
        has_pinned_input = any(graph.tensors[i].data is not None for i in graph.inputs)
        assert has_pinned_input or prover.prove(graph).verdict == "refuted"
        return
    if failure := _failure(graph):
        assert not graph.missing_kernel and not failure.rule.endswith(STOPS)
        return
    calls = {graph.labels[i]: recorded[f"in_{n}"] for n, i in enumerate(graph.inputs)}
    theirs = [recorded[f"litert-arm_{n}"] for n in range(len(graph.outputs))]
    for step in [slice(None)] if graph.states else range(len(theirs[0])):
        _assert_same(graph, {name: x[step] for name, x in calls.items()}, [y[step] for y in theirs])


@pytest.mark.parametrize("name", ["anomaly", "kws", "resnet8", "vww"])
def test_the_mlperf_tiny_models_are_proved(shared, name):
    report = prover.prove(DATA / f"models/mlperf_{name}.tflite", runtime=["litert-default", "litert-arm"])
    assert [each.verdict for each in report.runtimes] == ["proved"] * 2
