"""The queries that decide claims, on ranges that the checker has accepted. Each must fail on a claim false by one."""

import random
import re

import numpy as np
import pytest

from prover.verdicts.queries import pose
from prover_checker.evidence import Claim
from prover_checker.integers import Bounds, array, uniform
from prover_checker.rules import rule
from tests.support.evidence import Stages, solve
from tests.support.layers import layer


def answers(checked, limit, exhaustive=False, axis=None):
    claim = Claim(0, "site", len(checked.program) - 1, limit, axis)
    return set(solve(pose(checked, [claim], exhaustive)))


def decides(checked, lo, hi, exhaustive=False, axis=None):
    found = [answers(checked, limit, exhaustive, axis) for limit in ((lo, hi), (lo + 1, hi), (lo, hi - 1))]
    return found[0] == {"holds"} and "violated" in found[1] and "violated" in found[2]


def hull(extremes):
    return min(lo for lo, _ in extremes.values()), max(hi for _, hi in extremes.values())


@pytest.mark.parametrize("kind", ["sum", "by element", "inside"])
def test_sums_running_sums_and_probes(kind):
    rng = random.Random(kind)
    for _ in range(24 if kind == "inside" else 10):
        sum_ = layer(rng, rng.choice([1, 1, 1 << 62]))
        op, params = sum_.inside(rng) if kind == "inside" else ("dot", {})
        x = sum_.operands(rng, kind == "by element")
        program = sum_.program(op, x, **params)
        ranges, top = program.ranges(), len(program) - 1
        if kind == "by element":
            ranges[top] = rule(program, program[top], [ranges[arg] for arg in program[top].args], True)
        if op != "terms":
            axis = sum_.params["axis"] - (op == "subsums")
            assert decides(program.check(ranges), *hull(sum_.extremes(op, params, x)), rng.random() < 0.5, axis)


def test_products():
    program = Stages()
    args = [program.input([2], -100, 90), program.constant([[3, -7], [5, 2]])]
    program.stage("terms", args, [2, 2], window=(), axis=-1, groups=1)
    assert decides(program.check(program.ranges()), -7 * 90, -7 * -100)


def test_a_requantisation():
    weights, biases, multipliers = [[3, -7], [-90, 41]], [1000, -3], [1518500250, 1077952576]
    program = Stages()
    stage = program.dense(program.input([2], -128, 127), weights)
    for op, operand in ("add", biases), ("multiply", multipliers), ("add", [1 << 32]), ("shift_right", [33, 35]):
        stage = program.stage(op, [stage, program.constant(operand)], [2])
    values = [
        ((a * row[0] + b * row[1] + bias) * multiplier + 2**32) // 2**shift
        for row, bias, multiplier, shift in zip(weights, biases, multipliers, (33, 35), strict=True)
        for a in (-128, 127)
        for b in (-128, 127)
    ]
    checked = program.check(program.ranges())
    assert decides(checked, min(values), max(values))
    (query,) = pose(checked, [Claim(0, "site", stage, (-(1 << 31), 1 << 31))], False)
    assert "bv1077952576 " in query.text


def wide_layer():
    """Each weight is its own number, and the last channel goes furthest."""
    weights, program = np.arange(1000, 1000 + 40 * 3).reshape(40, 3), Stages()
    program.dense(program.input([3], -2, 7), weights.tolist())
    return program, weights


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_query_holds_the_real_weights_of_its_channels(exhaustive):
    program, weights = wide_layer()
    queries = pose(program.check(program.ranges()), [Claim(0, "acc", 2, (-(1 << 15), 1 << 15), -1)], exhaustive)
    numbers = {int(number) for query in queries for number in re.findall(r"\(_ bv(\d+) ", query.assumptions)}
    assert numbers & set(weights.flat) == set((weights if exhaustive else weights[-1]).flat)


def test_z3_goes_by_the_weights_and_not_by_the_stated_range():
    """As if the checker had let through a range that is too small, for any one channel."""
    program, weights = wide_layer()
    checked, limit = program.check(program.ranges()), (-2 * int(weights[-1].sum()), 7 * int(weights[-1].sum()))
    assert answers(checked._replace(ranges=checked.ranges | {2: uniform((0, 0), 1)}), (0, 0)) == {"violated"}
    for channel in 0, 17, 31, 32, 38:
        heavier = array(weights.tolist())
        heavier[channel] = weights[-1] + [0, 0, 1]
        forged = checked._replace(ranges=checked.ranges | {1: Bounds(heavier, heavier)})
        assert "violated" in answers(forged, limit, exhaustive=True, axis=-1)
