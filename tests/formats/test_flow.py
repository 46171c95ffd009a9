"""Branches and loops in every format, against the runtimes and against Python's own integers."""

from functools import cache

import numpy as np
import pytest

import prover
from prover.graph.program import Program
from prover.graph.run import Run
from tests.support import onnx_models, tflite_runtimes
from tests.support.flow_onnx import onnx_of
from tests.support.flow_programs import INPUTS, PROGRAMS, SAFE, exact, random_program
from tests.support.flow_tflite import run_calls, tflite_of
from tests.support.flow_tosa import tosa_of
from tests.support.tosa_reference import VALID, compiled, reference_run

READERS = {
    "tosa": lambda program: tosa_of(program).graph(),
    "onnx": lambda program: onnx_models.read(onnx_of(program)),
    "micro": lambda program: tflite_runtimes.read(tflite_of(program), "micro"),
    "litert": lambda program: tflite_runtimes.read(tflite_of(program), "litert"),
}


@cache
def graph_of(kind, name):
    return READERS[kind](PROGRAMS[name])


def named(graph, pair):
    return {graph.labels[index]: np.int32([value]) for index, value in zip(graph.inputs, pair, strict=True)}


def our_results(graph, pairs):
    """In one batch. None for a run that breaks a claim."""
    program = Program(graph)
    run = Run(program, dict(zip(graph.inputs, np.array(pairs).T[..., None], strict=True)))
    breaks = np.zeros(len(pairs), bool)
    for _, site in program.sites():
        if site.limit and site.role != "wrap" and (found := run.extremes(site.stage)):
            breaks |= (found.lo < site.limit[0]) | (found.hi > site.limit[1])
    values = np.broadcast_to(run.value(program.tensors[graph.outputs[0]]).ravel(), len(pairs)).tolist()
    return [None if broken else value for broken, value in zip(breaks, values, strict=True)]


@pytest.mark.parametrize("kind", ["tosa", "onnx", "micro"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_run_gives_the_exact_result_or_breaks_a_claim_just_where_that_overflows(kind, name):
    graph, expected = graph_of(kind, name), [exact(PROGRAMS[name], *pair) for pair in INPUTS]
    assert (None in expected) == name.endswith("unsafe")
    assert (graph.warnings, graph.assumptions) == ((), ())
    assert our_results(graph, INPUTS) == expected


@pytest.mark.parametrize("kind", ["onnx", "micro", "litert"])
@pytest.mark.parametrize("name", SAFE)
def test_a_run_equals_the_runtimes(kind, name):
    graph, pairs = graph_of(kind, f"{name}, safe"), INPUTS[::5]
    calls = [named(graph, pair) for pair in pairs]
    if kind == "onnx":
        theirs = [list(outputs.values()) for outputs in map(onnx_models.runtime(onnx_of(SAFE[name])), calls)]
    else:
        theirs = run_calls(kind, tflite_of(SAFE[name]), [call.values() for call in calls])
    assert our_results(graph, pairs) == [y.item() for (y,) in theirs]


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_run_equals_the_tosa_reference_models(name, tmp_path):
    block = tosa_of(PROGRAMS[name])
    path = compiled(block.text(), tmp_path)
    graph, ours = prover.load(path), dict(zip(INPUTS, our_results(graph_of("tosa", name), INPUTS), strict=True))
    for pair in (3, 5), (-2, -1), *[pair for pair in INPUTS if ours[pair] is None][:1]:
        outcome, outputs = reference_run(path, named(graph, pair), [block.output], tmp_path)
        if ours[pair] is None:
            assert outcome != VALID
        else:
            assert (outcome, outputs[block.output].item()) == (VALID, ours[pair])
            assert prover.run(graph, named(graph, pair))[block.output].item() == ours[pair]


BEYOND_RANGES = {"constants in a branch", "variable turns", "last test", "nested"}
"""These are safe only because of how two values are related, or because a branch is never taken."""


@pytest.mark.parametrize("kind", ["micro", *(pytest.param(k, marks=pytest.mark.slow) for k in ("tosa", "onnx"))])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_verdict_agrees_with_trying_every_input(kind, name):
    graph = prover.load(graph_of(kind, name), input_ranges={"": (-8, 8)})
    title, _, truth = name.partition(", ")
    is_hard = truth == "safe" and title in BEYOND_RANGES
    report = prover.prove(graph, timeout=0.5 if is_hard else 60)
    assert report.verdict in (["refuted"] if truth == "unsafe" else ["proved", "unknown"] if is_hard else ["proved"])
    for failure in filter(None, (claim.counterexample for claim in report.claims)):
        assert exact(PROGRAMS[name], *(x.item() for x in failure.inputs.values())) is None


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 30))])
def test_a_random_program_runs_exactly_and_gets_no_wrong_verdict(seed):
    program = random_program(seed)
    graph, expected = READERS[("tosa", "onnx", "micro")[seed % 3]](program), [exact(program, *pair) for pair in INPUTS]
    assert our_results(graph, INPUTS) == expected
    verdict = prover.prove(
        prover.load(graph, input_ranges={"": (-8, 8)}), timeout=60 if None in expected else 0.3
    ).verdict
    assert (verdict == "refuted") == (None in expected)
