"""Each way to prove a range, by itself, against the values that the naive reference reaches.

A whole run settles so small a network by trying every input, which would hide a fault in the others.
"""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

import prover
from prover.analysis.cone import Cone, count_combinations
from prover.analysis.elements import doubtful_elements
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.relaxation import is_weighted_sum
from prover.analysis.rules.grain import Grain
from prover.analysis.sweep import sweep
from prover.clock import Deadline
from prover.graph.program import Program
from prover_checker.errors import Rejected
from prover_encodings.algebra import Bounds, signed
from tests.support import proofs
from tests.support.networks import Network, layered_network, random_network, seeded
from tests.support.proofs import admits, linear_fact, quadratic_fact

huge_or_not = pytest.mark.parametrize("huge", [False, True], ids=["small values", "past 64 bits"])
free_or_not = pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
by_z3_or_enumerated = pytest.mark.parametrize("enumerated", [False, True], ids=["z3", "enumerated"])


def open_ledger(network):
    return proofs.open_ledger(network.graph)


def stage_of(program, key):
    return program.nodes[key[0]].site(key[1]).stage


def assert_sound(network, ranges):
    """No element ever leaves its own range."""
    for key, spans in network.reached.items():
        bounds = ranges[stage_of(ranges.program, key)]
        for at, (least, most) in spans.items():
            lo, hi = (
                int(end[tuple(i % n for i, n in zip(at, end.shape, strict=True))]) for end in (bounds.lo, bounds.hi)
            )
            assert lo <= least <= most <= hi, (network, key, at)


def affordable(ledger, stage, side, bound, start):
    elements = doubtful_elements(ledger.ranges, ledger.context.sizes, stage, side, bound, start) or ()
    cones = [Cone(program, ledger.ranges, top, start) for program, top in itertools.islice(elements, 61)]
    return len(cones) <= 60 and all(cone.size < 300 and count_combinations(cone.domains) < 1 << 16 for cone in cones)


def loose_ends(network, ledger):
    """Each (stage, side, value reached) that the rules overshoot."""
    stages = {stage_of(ledger.program, key): ends for key, ends in network.ends.items()}
    return [
        (stage, side, ends[side > 0])
        for stage, ends in stages.items()
        for side in (-1, 1)
        if ledger.ranges.ends(stage)[side > 0] != ends[side > 0]
    ]


def loose_network(rng, free, huge):
    while True:
        network = random_network(rng, free, huge)
        ledger = open_ledger(network)
        if loose := loose_ends(network, ledger):
            return network, ledger, loose


@huge_or_not
@free_or_not
@seeded(20)
@pytest.mark.slow
def test_the_rules_hold_in_every_grain(free, huge, rng):
    network = random_network(rng, free, huge)
    for grain in set(Grain) - ({Grain.ELEMENT} if free else set()):
        assert_sound(network, RangeAnalysis(Program(network.graph), grain))


@huge_or_not
@seeded(15)
def test_refining_and_then_running_every_input(huge, rng):
    network = random_network(rng, huge=huge)
    ledger = open_ledger(network)
    ledger.refine()
    ledger.seal()
    assert_sound(network, ledger.ranges)
    assert ledger.admit(sweep(ledger.ranges, [stage_of(ledger.program, key) for key in network.ends], Deadline()))
    ledger.seal()
    assert_sound(network, ledger.ranges)
    if all(signed(64)[0] <= lo and hi <= signed(64)[1] for lo, hi in network.ends.values()):
        assert not loose_ends(network, ledger), network


@by_z3_or_enumerated
@huge_or_not
@free_or_not
@seeded(5)
@pytest.mark.slow
def test_no_cone_proves_a_bound_that_an_input_passes(free, huge, enumerated, rng):
    network, ledger, loose = loose_network(rng, free, huge)
    starts = [0, *(node.stages[0].index for node in ledger.program.nodes.values() if node.stages)]
    for stage, side, reached in rng.sample(loose, min(len(loose), 3)):
        start = rng.choice([0, rng.choice(starts)])
        if affordable(ledger, stage, side, reached - side, start):
            assert not admits(ledger, stage, side, reached - side, start, enumerated), (network, stage.index, start)
            admits(ledger, stage, side, reached, start, enumerated)  # the later ones then build on it
    ledger.seal()
    assert_sound(network, ledger.ranges)


@by_z3_or_enumerated
@seeded(12)
def test_a_whole_cone_proves_the_exact_bound(enumerated, rng):
    network, ledger, loose = loose_network(rng, free=False, huge=False)
    stage, side, reached = rng.choice(loose)
    assert admits(ledger, stage, side, reached, 0, enumerated), (network, stage.index, side)
    assert ledger.ranges.ends(stage)[side > 0] == reached


def steepest(shape):
    return np.full(shape, 255)


@pytest.mark.parametrize("make", [layered_network, random_network], ids=["layers", "any operators"])
@huge_or_not
@free_or_not
@seeded(5)
@pytest.mark.slow
def test_linear_bounds_hold_for_any_slopes_and_splits(make, free, huge, rng):
    network = make(rng, free, huge)
    ledger = open_ledger(network)
    for stage in filter(is_weighted_sum, ledger.program.stages):
        start = rng.choice([0, 0, rng.randint(0, stage.index)])
        shares = rng.choice(
            [lambda shape: np.random.default_rng(rng.getrandbits(32)).integers(256, size=shape), np.zeros, steepest]
        )
        if ledger.context.sizes.cover(stage) is not None:
            for splits in 0, rng.choice([1, 6, 30]):
                assert ledger.admit([linear_fact(ledger, stage, start, shares, splits)])
    ledger.seal()
    assert_sound(network, ledger.ranges)


@pytest.mark.parametrize("examples", [2, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["small values", "past 64 bits", "free"])
def test_quadratic_bounds_hold_for_every_input(kind, examples):
    for rng in map(random.Random, range(examples)):
        network = layered_network(rng, free=kind == "free", huge=kind == "past 64 bits")
        ledger = open_ledger(network)
        stage = rng.choice(list(filter(is_weighted_sum, ledger.program.stages))[1:])
        if ledger.context.sizes.cover(stage) is not None:
            start = rng.choice([0, 0, 0, rng.randint(0, stage.index)])
            assert ledger.admit([quadratic_fact(ledger, stage, start, halvings=rng.choice([0, 0, 1]))])
        ledger.seal()
        assert_sound(network, ledger.ranges)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_quadratic_bounds_beat_lines_and_the_checker_takes_nothing_that_an_input_passes(seed):
    """With rounding, and with units that reach both clamps."""
    rng = np.random.default_rng(seed)
    first, second, last = rng.integers(-9, 10, (12, 3)), rng.integers(-9, 10, (12, 12)), rng.integers(-9, 10, (1, 12))
    net = prover.Builder()
    hidden = net.clamp(net.dense(net.input([3], -20, 20), first, 3, shift=3), 0, 31)
    graph = net.build(net.dense(net.clamp(net.dense(hidden, second, -5, shift=4), -4, 27), last))
    every = np.array(list(itertools.product(range(-20, 21), repeat=3)))
    sums = np.clip(np.clip(every @ first.T + 3 >> 3, 0, 31) @ second.T - 5 >> 4, -4, 27) @ last.T

    ledger, widths = proofs.open_ledger(graph), []
    stage = list(filter(is_weighted_sum, ledger.program.stages))[-1]
    ledger.admit([linear_fact(ledger, stage, 0, steepest)])
    for halvings in 0, 2:
        widths.append(np.ptp(ledger.ranges.ends(stage)))
        fact = quadratic_fact(ledger, stage, 0, halvings)
        assert fact.title == "quadratic bounds" + " with splitting" * bool(halvings)
        with pytest.raises(Rejected, match="pass its bound"):
            ledger.admit([replace(fact, bounds=Bounds(fact.bounds.lo, np.array([sums.max() - 1])))])
        ledger.admit([fact])
    lo, hi = ledger.ranges.ends(stage)
    assert lo <= sums.min() and sums.max() <= hi and hi - lo < widths[1] < widths[0]


def test_a_quadratic_bound_takes_positions_that_read_only_padding():
    steps = [convolution(0, [[2]]), ("relu", [1], {}), convolution(2, [[3]], padding=(0, 1), bias=5)]
    network = Network([((1, 1, 1), -4, 4)], steps)
    ledger = open_ledger(network)
    assert ledger.admit([quadratic_fact(ledger, list(filter(is_weighted_sum, ledger.program.stages))[-1], 0)])
    assert_sound(network, ledger.ranges)


def test_linear_bounds_and_then_splitting_see_what_intervals_cannot():
    twins = [("dense", [0], {"weights": [[3], [3]]}), ("relu", [1], {}), ("dense", [2], {"weights": [[1, -1]]})]
    ledger = open_ledger(Network([((1,), -100, 100)], twins))
    stage = list(filter(is_weighted_sum, ledger.program.stages))[-1]
    assert ledger.ranges.ends(stage) == (-300, 300)
    ledger.admit([linear_fact(ledger, stage, 0, steepest)])
    assert 0 < ledger.ranges.ends(stage)[1] < 300
    ledger.admit([linear_fact(ledger, stage, 0, steepest, 100)])
    assert max(map(abs, ledger.ranges.ends(stage))) <= 3


@pytest.mark.parametrize("peak", range(-3, 4))
def test_splitting_loses_no_input(peak):
    ramps = {"weights": [[1]] * 3, "bias": [1 - peak, -peak, -1 - peak]}
    tent = [("dense", [0], ramps), ("relu", [1], {}), ("dense", [2], {"weights": [[50, -100, 50]]})]
    network = Network([((1,), -3, 3)], tent)
    ledger = open_ledger(network)
    ledger.admit([linear_fact(ledger, list(filter(is_weighted_sum, ledger.program.stages))[-1], 0, steepest, 20)])
    assert network.ends[2, "out"] == (0, 50)
    assert_sound(network, ledger.ranges)


def test_after_a_register_that_may_break_proofs_start_from_its_whole_range():
    network = Network([((1,), 2, 3)], [("dense", [0], {"weights": [[2**62]], "shift": 60}), ("relu", [1], {})])
    ledger = open_ledger(network)
    result = stage_of(ledger.program, (1, "out"))
    assert network.ends[1, "out"] == (0, 0)
    assert sweep(ledger.ranges, [result], Deadline()) == []
    assert not admits(ledger, result, 1, 6) and not admits(ledger, result, 1, 6, enumerated=True)
    assert ledger.ranges.ends(result) == (0, 7)


def convolution(source, weights, operator="conv", **arguments):
    return operator, [source], {"weights": [[weights]], **arguments}


def copy_from(source, row, column):
    """Each pixel takes the value of a neighbour, or 0 at the border."""
    weights = np.zeros((3, 3), int)
    weights[1 + row, 1 + column] = 1
    return convolution(source, weights.tolist(), padding=1)


# Differences that are 0 nearly everywhere, for inputs from 1 to 2.
RARELY_APART = {
    **{
        f"the border towards {row},{column}": [
            copy_from(0, row, column), copy_from(1, -row, -column), ("subtract", [0, 2], {})
        ]
        for row, column in [(0, 1), (0, -1), (1, 0), (-1, 0)]
    },
    "the smallest image": [
        convolution(0, [[1, 0, 1]], padding=(0, 1)), ("clamp", [1], {"lo": 0, "hi": 1}),
        ("clamp", [0], {"lo": 0, "hi": 1}), ("subtract", [3, 2], {}),
    ],
    "an odd width": [
        convolution(0, [[1, 0]], stride=(1, 2), padding=(0, 0, 0, 1)), ("clamp", [1], {"lo": 0, "hi": 1}),
        convolution(0, [[0, 1]], stride=(1, 2), padding=(0, 0, 0, 1)), ("clamp", [3], {"lo": 0, "hi": 1}),
        ("subtract", [2, 4], {}),
    ],
    "an even width": [
        convolution(0, [[0, 1, 0]], stride=(1, 2), padding=(0, 0, 0, 2)), ("clamp", [1], {"lo": 0, "hi": 1}),
        convolution(0, [[0, 0, 1]], stride=(1, 2), padding=(0, 0, 0, 2)), ("clamp", [3], {"lo": 0, "hi": 1}),
        ("subtract", [2, 4], {}),
    ],
    "the last phase of a pixel shuffle": [
        ("dense", [0], {"weights": [[1], [1], [1], [2]]}), ("pixel_shuffle", [1], {"factor": 2}),
        ("dense", [0], {"weights": [[1]] * 4}), ("pixel_shuffle", [3], {"factor": 2}), ("subtract", [2, 4], {}),
    ],
    **{
        f"phase {phase} of a transposed convolution": [
            convolution(0, (1 + np.eye(1, 6, phase, int).reshape(2, 3)).tolist(), "conv_transpose", stride=(2, 3)),
            convolution(0, [[1] * 3] * 2, "conv_transpose", stride=(2, 3)), ("subtract", [1, 2], {}),
        ]
        for phase in range(6)
    },
}  # fmt: skip


@pytest.mark.parametrize("case", RARELY_APART)
@pytest.mark.slow
def test_a_cone_covers_every_height_and_width(case):
    network = Network([((1, None, None), 1, 2)], RARELY_APART[case])
    key, ledger = (len(network.steps) - 1, "out"), open_ledger(network)
    stage, most = stage_of(ledger.program, key), network.ends[key][1]
    assert most > 0
    assert not admits(ledger, stage, 1, most - 1) and not admits(ledger, stage, 1, most - 1, enumerated=True)
    assert admits(ledger, stage, 1, most, enumerated=True)


def test_a_free_length_of_one_does_not_broadcast():
    """The branches differ in size on an odd image. If 1x1 stretched to 2x2, one position would not stand for all."""
    steps = [convolution(0, [[1]], stride=2), convolution(0, [[1, 0], [0, 0]], stride=2), ("subtract", [1, 2], {})]
    network = Network([((1, None, None), 0, 1)], steps)
    ledger = open_ledger(network)
    assert admits(ledger, stage_of(ledger.program, (2, "out")), 1, 0)
    with pytest.raises(prover.InputError, match="differ"):
        prover.run(network.graph, {"0": np.ones((1, 3, 3), int)})
