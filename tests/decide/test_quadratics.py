"""Quadratic bounds as a tactic of whole runs."""

import numpy as np
import pytest

import prover
from prover.decide.goals import Goal
from prover.decide.quadratics import Quadratics
from prover.workers import Processes
from tests.support.proofs import crowded, open_ledger


def last_sum(ledger):
    node, site = [(node, site) for node, site in ledger.program.sites() if site.name.endswith(".acc")][-1]
    return (node, site.name), site.stage


def tightened(graph, keep, workers=None):
    """The upper end of the last sum after one round, and what the progress bar was told."""
    ledger, told = open_ledger(graph), []
    if workers:
        ledger.judge.oracle.workers = workers
    key, stage = last_sum(ledger)
    Quadratics(ledger, lambda *state: told.append(state)).tighten([Goal(key, stage, 1, keep, keep)], 0)
    return ledger.ranges.ends(stage)[1], told


def image():
    rng, net = np.random.default_rng(2), prover.Builder()
    x = net.input([2, 3, 3], -100, 100)
    hidden = net.relu(net.conv(x, rng.integers(-9, 10, (3, 2, 3, 3)), padding=1, shift=4))
    return net.build(net.conv(hidden, rng.integers(1, 4, (2, 3, 3, 3)), padding=1))


def test_every_row_is_bounded_at_every_kind_of_position_and_shown_as_progress():
    ledger = open_ledger(image())
    keep = ledger.ranges.ends(last_sum(ledger)[1])[1] // 3
    most, told = tightened(image(), keep)
    assert most <= keep
    assert {task for task, _, _ in told} == {"quadratic bounds on node 2"} and told[-1][1] + 1 == told[-1][2] > 2


def test_a_goal_that_an_input_passes_is_given_up_after_the_worst_row():
    most, told = tightened(crowded(), 1000)
    assert most > 4096 and len(told) == 1


def test_boxes_behind_a_bottleneck_close_what_one_bound_cannot(monkeypatch):
    rng, net = np.random.default_rng(4), prover.Builder()
    first, second = rng.integers(-9, 10, (16, 2)), rng.integers(-9, 10, (16, 16))
    hidden = net.relu(net.dense(net.input([2], -100, 100), first, shift=3))
    graph = net.build(net.dense(net.relu(net.dense(hidden, second, shift=4)), [[1, -1] * 8]))
    every = np.stack(np.meshgrid(*[np.arange(-100, 101)] * 2), -1)
    reached = int((np.maximum(np.maximum(every @ first.T >> 3, 0) @ second.T >> 4, 0) @ ([1, -1] * 8)).max())
    keep = reached + 100
    assert reached <= tightened(graph, keep)[0] <= keep
    monkeypatch.setattr("prover.decide.quadratics._FEW_LEAVES", 0)
    assert tightened(graph, keep)[0] > keep


@pytest.mark.slow
def test_other_processes_find_the_same_bound():
    workers = Processes(2)
    try:
        assert tightened(crowded(), 4095, workers) == tightened(crowded(), 4095)
    finally:
        workers.close()
