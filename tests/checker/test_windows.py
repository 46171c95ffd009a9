"""Sums, maxima and rearrangements: values and range rules against loops over Python integers."""

import random
from itertools import product

import numpy as np
import pytest

from prover_checker import elementwise
from prover_checker.errors import Rejected
from prover_checker.evidence import Stage
from prover_checker.integers import Bounds, array, span
from prover_checker.rules import rule
from prover_checker.runs import Run
from prover_checker.windows import Window
from tests.support.evidence import Stages
from tests.support.layers import layer, random_slide, taps_by_output

SCALES = 1, 1, 1 << 24, 1 << 29, 1 << 66


def run(program, *inputs):
    return Run(program, {index: np.asarray(values)[None] for index, values in enumerate(inputs)}, lambda: None)


def point_of(rng, x, shape):
    lo, hi = (np.broadcast_to(end, shape).ravel().tolist() for end in x)
    return array(list(map(rng.randint, lo, hi))).reshape(shape)


def masks(slide, length, fullest):
    stage = Stage(
        "dot", (), (length and len(taps_by_output(slide, length)), 1), {"window": [slide], "axis": -1, "groups": 1}
    )
    return {tuple(mask.tolist()) for mask in Window(stage, (length, 1)).masks(fullest)[0]}


def test_masks_at_fixed_and_free_lengths():
    rng = random.Random(0)
    for slide in (random_slide(rng) for _ in range(150)):
        seen = {n: {tuple(i is not None for i in taps) for taps in taps_by_output(slide, n)} for n in range(1, 50)}
        seen[None] = set().union(*seen.values())
        for length in filter(seen.get, [None, 1, 2, 3, 5, 8, 47, 48, 49]):
            expected = seen[length]
            assert masks(slide, length, False) == expected, (slide, length)
            within = {a for a, b in product(expected, repeat=2) if a != b and all(map(bool.__le__, a, b))}
            assert masks(slide, length, True) == expected - within, (slide, length)


@pytest.mark.parametrize("scale", SCALES[1:])
def test_sums(scale):
    rng = random.Random(scale)
    for _ in range(60):
        sum_, by_element = layer(rng, scale), rng.random() < 0.5
        x = sum_.operands(rng, by_element, rng.choice(SCALES))
        program, point = sum_.program("dot", x), point_of(rng, x, sum_.shape)
        expected = sum_.values("dot", {}, lambda place, _: int(point[place]))  # noqa: B023
        assert run(program, point).value(len(program) - 1).reshape(-1, 1).tolist() == list(expected.values())
        found = rule(program, program[-1], [x, Bounds(sum_.weights, sum_.weights)], by_element)
        lo, hi = (array([*end]).reshape(sum_.result) for end in zip(*sum_.extremes("dot", {}, x).values(), strict=True))
        over = () if by_element else tuple(a for a in range(-lo.ndim, 0) if a != sum_.params["axis"])
        assert found.lo.tolist() == lo.min(over, keepdims=True).tolist()
        assert found.hi.tolist() == hi.max(over, keepdims=True).tolist()


def test_sums_with_weights_that_vary():
    rng = random.Random(0)
    for _ in range(40):
        sum_ = layer(rng)
        x, weights = sum_.operands(rng), Bounds(sum_.weights, sum_.weights + rng.randint(1, 9))
        program = sum_.program("dot", x)
        lo, hi = (np.broadcast_to(end, sum_.shape) for end in x)
        extra, totals = int((weights.hi - weights.lo).max()), []
        for terms in sum_.terms().values():
            corners = [[v * w for v in (lo[at], hi[at]) for w in (least, least + extra)] for at, least in terms if at]
            totals += sum(map(min, corners)), sum(map(max, corners))
        for by_element in False, True:
            assert span(rule(program, program[-1], [x, weights], by_element)) == (min(totals), max(totals))


@pytest.mark.parametrize("scale", SCALES[1:])
def test_inside_sums(scale):
    rng = random.Random(scale)
    for _ in range(80):
        sum_ = layer(rng, scale)
        x, (op, params) = sum_.operands(rng, scale=rng.choice(SCALES)), sum_.inside(rng)
        program, point = sum_.program(op, x, **params), point_of(rng, x, sum_.shape)
        top, expected = len(program) - 1, sum_.values(op, params, lambda place, _: int(point[place]))  # noqa: B023
        values, reached = [value for some in expected.values() for value in some], run(program, point).reach(top)
        assert (reached and span(reached)) == ((min(values), max(values)) if values else None)
        lo, hi = span(program.ranges()[top])
        extremes = [end for pair in sum_.extremes(op, params, x).values() for end in pair]
        assert all(lo <= end <= hi for end in extremes)
        assert op == "terms" or (lo, hi) == (min(extremes), max(extremes))


def test_maxima():
    rng, tried = random.Random(0), 0
    while tried < 60:
        pool, program = layer(rng), Stages()
        if len(pool.weights) != pool.params["groups"]:
            continue
        program.stage("largest", [program.input(pool.shape, -99, 99)], pool.result, **pool.params)
        x = pool.operands(rng, True, rng.choice(SCALES))
        places = [[place for place, _ in terms if place] for terms in pool.terms().values()]
        if not all(places):
            with pytest.raises(Rejected, match="nothing but padding"):
                rule(program, program[-1], [x], False)
            continue
        lo, hi = ([max(int(end[place]) for place in some) for some in places] for end in x)
        assert run(program, x.lo).value(1).ravel().tolist() == lo
        assert [end.ravel().tolist() for end in rule(program, program[-1], [x], True)] == [lo, hi]
        least, most = (np.broadcast_to(end, pool.result).ravel() for end in rule(program, program[-1], [x], False))
        assert (least <= array(lo)).all() and (array(hi) <= most).all()
        tried += 1


BIG = 1 << 70
GRID = [[1, 2, 3], [4, BIG, 6]]


def padded(mode, row):
    return "pad", {"widths": ((2, 1),), "mode": mode}, [[1, 2, BIG], 9], row


@pytest.mark.parametrize(
    ("op", "params", "args", "expected"),
    [
        ("reshape", {}, [GRID], [[1, 2], [3, 4], [BIG, 6]]),
        ("transpose", {"axes": (1, 0)}, [GRID], [[1, 4], [2, BIG], [3, 6]]),
        ("slice", {"ranges": ((1, 2, 1), (None, None, -2)), "drop": (0,)}, [GRID], [6, 4]),
        ("concatenate", {"axis": 1}, [GRID, [[7], [8]]], [[1, 2, 3, 7], [4, BIG, 6, 8]]),
        ("gather", {"places": (None, array([1, 1, 0]))}, [GRID], [[2, 2, 1], [BIG, BIG, 4]]),
        (
            "pixel_shuffle",
            {"factor": 2},
            [[[[1, 2]], [[3, 4]], [[5, 6]], [[7, BIG]]]],
            [[[1, 3, 2, 4], [5, 7, 6, BIG]]],
        ),
        padded("constant", [9, 9, 1, 2, BIG, 9]),
        padded("edge", [1, 1, 1, 2, BIG, BIG]),
        padded("reflect", [BIG, 2, 1, 2, BIG, 2]),
        padded("symmetric", [2, 1, 1, 2, BIG, BIG]),
        padded("wrap", [2, BIG, 1, 2, BIG, 1]),
        ("peak", {}, [GRID], BIG),
    ],
)
def test_values_and_ranges_move_alike(op, params, args, expected):
    program, given = Stages(), list(map(array, args))
    top = program.stage(op, [program.input(a.shape, 0, BIG) for a in given], np.shape(expected), **params)
    assert run(program, *given).value(top).tolist() == [expected]
    found = rule(program, program[top], [Bounds(array(a.astype(object) - 5), a) for a in given], False)
    assert (found.lo.tolist(), found.hi.tolist()) == (np.array(np.array(expected, object) - 5).tolist(), expected)
    program.check(program.ranges())


def test_padding_along_a_free_axis_may_be_anywhere():
    program = Stages()
    args = [program.input((2, None), 0, 9), program.constant(-7)]
    program.stage("pad", args, (2, None), widths=((0, 0), (0, 3)), mode="constant")
    found = rule(program, program[-1], [Bounds(array([[1], [2]]), array([[3], [4]])), Bounds(*[array(-7)] * 2)], False)
    assert (found.lo.tolist(), found.hi.tolist()) == ([[-7], [-7]], [[3], [4]])


def test_take_reads_the_nearest_end():
    program = Stages()
    top = program.stage("take", [program.input((2, 1, 3), 0, BIG), program.input((1, 4), -BIG, BIG)], (2, 4))
    rows = array(GRID)[:, None]
    assert run(program, rows, array([[-BIG, 1, 2, 3]])).value(top).tolist() == [[[1, 2, 3, 3], [4, BIG, 6, 6]]]
    found = rule(program, program[top], [Bounds(rows, rows), program.ranges()[1]], False)
    assert (found.lo.tolist(), found.hi.tolist()) == ([[1], [4]], [[3], [BIG]])


def test_float_arithmetic_between_stages():
    one, half, three, infinity = 0x3F800000, 0x3F000000, 0x40400000, elementwise.INFINITY
    for operation, a, b, expected in [
        ("add", one, -half, half),
        ("subtract", infinity, infinity, 77),
        ("multiply", -three, one, -three),
        ("divide", one, three, 0x3EAAAAAB),
        ("divide", -one, 0, -infinity),
    ]:
        program = Stages()
        args = [program.input((), -infinity, infinity) for _ in range(2)]
        top = program.stage("float32", args, (), operation=operation, nan=77)
        assert run(program, a, b).value(top).tolist() == [expected]
        assert span(program.ranges()[top]) == (-infinity, infinity)
