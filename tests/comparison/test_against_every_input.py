"""One constant of a small graph changes, and the naive reference says what that does on every input."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import prover
from prover.decide.rounds import Rounds
from tests.support import reference
from tests.support.machines import Machine, streams_differ
from tests.support.networks import Network, layered_network, random_network

CHANGEABLE = "weights", "bias", "multiplier", "offset", "zero_point", "entries", "hi", "shift"


def with_one_change(network, rng):
    places = [(node, name) for node, step in enumerate(network.steps) for name in step[2] if name in CHANGEABLE]
    if not places:
        return network
    node, name = rng.choice(places)
    operator, operands, arguments = network.steps[node]
    values = np.array(arguments[name])
    values.flat[rng.randrange(values.size)] += 1
    steps = list(network.steps)
    steps[node] = operator, operands, arguments | {name: values.tolist()}
    return Network(network.inputs, steps)


def steps_apart(a, b):
    """For each node, the most that its results differ on any input."""
    apart = Counter()
    for inputs in a._runs(a.sizes[0]):
        one, other = (reference.run(each.steps, inputs)[1] for each in (a, b))
        for (node, site), values in one.items():
            if site.startswith("out"):
                apart[node] = max(apart[node], *(abs(value - other[node, site][at]) for at, value in values.items()))
    return apart


def last_only(network):
    return replace(network.graph, outputs=network.graph.outputs[-1:])


def drawn(seed):
    rng = random.Random(seed)
    while (network := (layered_network if seed % 2 else random_network)(rng)).steps[-1][0] == "subpos_split":
        continue
    changed = with_one_change(network, rng)
    return network, changed, steps_apart(network, changed)


SEEDS = [*range(24), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(24, 80))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.long
def test_the_verdict_and_every_bound_hold(seed):
    network, changed, apart = drawn(seed)
    most = apart[len(network.steps) - 1]
    report = prover.compare(last_only(network), last_only(changed), timeout=30)

    assert report.verdict == ("refuted" if most else "proved")
    assert (report.worst.reached or 0) <= most <= report.worst.proved
    for layer in report.layers:
        assert (layer.reached or 0) <= apart[layer.node] <= layer.proved
    if most:
        one, other = (prover.run(last_only(each), report.counterexample.arrays) for each in (network, changed))
        assert not np.array_equal(*one.values(), *other.values())
        assert prover.compare(last_only(network), last_only(changed), tolerance=most, timeout=30).verdict == "proved"


@pytest.fixture
def by_alignment_alone(monkeypatch):
    monkeypatch.setattr(Rounds, "turns", lambda _: iter(()))


@pytest.mark.parametrize("seed", range(12))
def test_alignment_alone_proves_a_graph_equal_to_itself(by_alignment_alone, seed):
    graph = (layered_network if seed % 2 else random_network)(random.Random(seed)).graph
    assert prover.compare(graph, graph).verdict == "proved"


@pytest.mark.parametrize(("seed", "part"), list(itertools.product(range(3), ["nothing", "initial", "weights"])))
@pytest.mark.slow
def test_streams(seed, part):
    machine = replace(Machine.random(random.Random(seed)), clamps=((-30, 25), (-9, 40)))
    (a, b, c), row = machine.weights
    changes = {"initial": (machine.initial[0] + 1, machine.initial[1]), "weights": ((a, b + 1, c), row)}
    changed = replace(machine, **{name: value for name, value in changes.items() if name == part})
    report = prover.compare(machine.graph, changed.graph, timeout=30)
    assert report.verdict == ("refuted" if streams_differ(machine, changed) else "proved")
