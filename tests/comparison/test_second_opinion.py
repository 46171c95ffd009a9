"""The aligner and the checker share their code. A fault in it gives a false proof, but for the second opinion."""

import numpy as np
import pytest

import prover
from prover.comparison import deciding
from prover_checker import alignment, pieces
from prover_checker.integers import Bounds

ENTRIES = [(7 * n * n + 3 * n) % 23 for n in range(16)]


def network(weights=(3, 1), multiplier=13, shift=7, hi=15, entries=ENTRIES, kept=9):
    net = prover.Builder()
    y = net.dense(net.input([2], 0, 40), [weights], multiplier=multiplier, shift=shift)
    y, state = net.table(net.clamp(y, 0, hi), entries), net.state([0], bits=8)
    net.assign(state, net.clamp(y, 0, kept))
    return net.build(net.dense(net.concat([y, state]), [[1, 2]]))


def lower_halves(classes, lo, hi):
    return classes, lo, (lo + hi) // 2


def no_products(x, weights):
    return Bounds(*[np.zeros((*x.lo.shape[:2], weights.shape[1]), np.int64)] * 2)


def any_clamp_is_idle(relations, index):
    return relations.program[index].op in ("wrap", "minimum", "maximum")


FAULTS = {
    "parameters": (alignment, "_are_equal", lambda a, b: True, {"entries": [*ENTRIES[:-1], 0]}),
    "clamps": (alignment.Relations, "is_idle", any_clamp_is_idle, {"hi": 14}),
    "weights": (alignment, "_products", no_products, {"weights": (2, 2)}),
    "halves": (pieces, "_halves", lower_halves, {"entries": [*ENTRIES[:-1], 0]}),
    "states": (alignment.Relations, "broken", lambda _: iter(()), {"kept": 8}),
}


@pytest.fixture(autouse=True)
def without_search(monkeypatch):
    for step in "_begin_hunt", "_close_in":
        monkeypatch.setattr(deciding.PairWork, step, lambda _: ())


def test_an_equality_by_other_constants_is_confirmed():
    assert prover.compare(network(), network(multiplier=26, shift=8)).verdict == "proved"


def test_the_weights_of_a_term_that_is_always_zero_may_differ():
    def pruned(weight):
        net = prover.Builder()
        hidden = net.relu(net.dense(net.input([2], 0, 40), [[3, 1], [-2, -1]]))
        return net.build(net.dense(hidden, [[5, weight]]))

    assert prover.compare(pruned(7), pruned(0)).verdict == "proved"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_shared_code_proves_nothing(monkeypatch, fault):
    *patch, change = FAULTS[fault]
    monkeypatch.setattr(*patch)
    if fault == "halves":  # lest the few points that the aligner tries first give the difference away
        monkeypatch.setattr("prover.comparison.functions._on_steps", lambda each: (np.zeros(1, int), each.whole().lo))
    assert prover.compare(network(), network(**change)).verdict == "unknown"
    monkeypatch.setattr(deciding, "confirmed", lambda ranges, links, differences, _: set(differences))
    assert prover.compare(network(), network(**change)).verdict == "proved"
