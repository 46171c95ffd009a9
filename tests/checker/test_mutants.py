"""A small part of `benchmarks/mutants.py`. It forks, so it has a process of its own."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import prover
from prover.analysis.rules import sums
from tests.conftest import ROOT

SEEDED = 10


@pytest.fixture(scope="module")
def mutants(shared):
    folders = ROOT / "encodings", ROOT / "proofs"
    command = sys.executable, ROOT / "benchmarks/mutants.py", "--json", f"--count={SEEDED}", "--questions=4"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OPENBLAS_NUM_THREADS": "1"}
    ran = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert not ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


@pytest.mark.slow
def test_no_mutant_proves_a_false_claim(mutants):
    assert len({mutant["area"] for mutant in mutants}) == 1 + SEEDED
    assert [mutant for mutant in mutants if mutant["checked"] == "exit 0"] == []


@pytest.mark.parametrize(
    ("fault", "question"), [("weights.lo // 2", "mlperf_anomaly --bits 21"), ("length -= 1", "exhaustive")]
)
@pytest.mark.slow
def test_it_is_the_checker_that_stops_a_fault(mutants, fault, question):
    (mutant,) = (mutant for mutant in mutants if mutant["area"] == "named" and fault in mutant["fault"])
    assert (mutant["unchecked"], mutant["checked"]) == ("exit 0", "rejected")
    assert question in mutant["question"]


def test_the_prover_cannot_change_the_weights_that_the_checker_reads(monkeypatch):
    net = prover.Builder()
    graph = net.build(net.dense(net.input([2], 0, 255), [[100, 100]]))
    right = sums.dot_bounds

    def halving(dot, shapes, grain, x, weights):
        np.floor_divide(weights.lo, 2, out=weights.lo)
        return right(dot, shapes, grain, x, weights)

    monkeypatch.setattr(sums, "dot_bounds", halving)
    with pytest.raises(ValueError, match="read-only"):
        prover.prove(graph, bits=16)
    assert all(tensor.data.flags.writeable for tensor in graph.tensors if tensor.data is not None)
