"""Each elementwise primitive's value, range rule and SMT-LIB term, against Python's own integers and fractions."""

import math
import random
import struct
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from prover_checker import elementwise, integers
from prover_checker.evidence import Stage
from prover_checker.integers import Bounds, array
from prover_checker.terms import Script, below, number, outside
from tests.support.evidence import solve

TABLE = [4, -9, 1 << 70, 0, 7]
ROWS = [[-3, 0, 0, 2], [-(1 << 65), 1, 127, 1 << 62]]
EDGES = [sign * (1 << bits) for bits in (7, 8, 15, 31, 53, 61, 62, 63, 64, 90) for sign in (-1, 1)]


def wrapped(lo, hi):
    return "wrap", {"register": (lo, hi)}, 1, lambda a: (a - lo) % (hi - lo + 1) + lo


PRIMITIVES = [
    ("add", {}, 2, lambda a, b: a + b),
    ("subtract", {}, 2, lambda a, b: a - b),
    ("multiply", {}, 2, lambda a, b: a * b),
    ("shift_right", {}, 2, lambda a, b: a // 2 ** min(max(b, 0), 999)),
    ("divide", {}, 2, lambda a, b: math.floor(Fraction(a, max(b, 1)))),
    ("minimum", {}, 2, min),
    ("maximum", {}, 2, max),
    ("absolute", {}, 1, abs),
    ("square_root", {}, 1, lambda a: math.isqrt(max(a, 0))),
    ("less", {}, 2, lambda a, b: int(a < b)),
    ("select", {}, 3, lambda condition, a, b: a if condition > 0 else b),
    ("bit_and", {}, 2, lambda a, b: a & b),
    wrapped(-4, 3),
    wrapped(0, 255),
    wrapped(-(1 << 63), (1 << 63) - 1),
    wrapped(0, (1 << 64) - 1),
    ("lookup", {"table": array(TABLE)}, 1, lambda index: TABLE[min(max(index, 0), 4)]),
    ("thresholds", {"table": array(ROWS)}, 2, lambda x, row: sum(x >= threshold for threshold in ROWS[row])),
]
each_primitive = pytest.mark.parametrize(
    ("op", "params", "arity", "meaning"), PRIMITIVES, ids=[p[0] for p in PRIMITIVES]
)


def boxes(op, arity, count, longest):
    """A short range for each argument, around 0 or around the edge of a type."""
    rng = random.Random(op)
    for _ in range(count):
        starts = [rng.choice([0, 0, rng.choice(EDGES)]) + rng.randint(-longest, 3) for _ in range(arity)]
        box = [(start, start + rng.randint(0, longest)) for start in starts]
        yield [box[0], (rng.randrange(2),) * 2] if op == "thresholds" else box


def points(box):
    return list(product(*(range(lo, hi + 1) for lo, hi in box)))


def narrowest(values):
    """As a bundle may hold them."""
    for dtype in np.uint8, np.int8, np.int16, np.uint32, np.int32, np.int64:
        if np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max:
            return np.array(values, dtype)
    return np.array(values, object)


@each_primitive
def test_values_and_ranges(op, params, arity, meaning):
    stage = Stage(op, (), (), params)
    for box in boxes(op, arity, 300, 5):
        expected = [meaning(*point) for point in points(box)]
        assert elementwise.VALUES[op](stage, *map(narrowest, zip(*points(box), strict=True))).tolist() == expected, box
        scalars = [Bounds(*(narrowest([end]).reshape(()) for end in limit)) for limit in box]
        lo, hi = map(int, elementwise.rule(stage, scalars))
        assert lo <= min(expected) and max(expected) <= hi, box
        assert op in ("bit_and", "wrap") or (lo, hi) == (min(expected), max(expected)), box


@each_primitive
def test_terms(op, params, arity, meaning):
    """Z3 finds no point of a box at which the term has another value, whether an operand is a number or a variable."""
    stage, script, wrong = Stage(op, (), (), params), Script(most_pieces=99), []
    for box in boxes(op, arity, 16, 2):
        args = [script.variable(limit) for limit in box]
        term = script.elementwise(stage, args, box[0])
        for point in points(box):
            at = " ".join(f"(not {outside(arg, number(v), number(v))})" for arg, v in zip(args, point, strict=True))
            wrong.append(f"(and {at} {outside(term, *[number(meaning(*point))] * 2)})")
    assert script.is_exact and list(solve([script.query(wrong)])) == ["holds"]


def test_a_term_takes_every_value_of_its_range_and_no_other():
    script = Script(1)
    x = script.narrowed(script.total([script.variable((-(1 << 64), 5)), number(3), script.variable((0, 1))]), (-8, 9))
    goals = [below(x, number(-8)), below(x, number(-7)), below(number(9), x), below(number(8), x)]
    assert list(solve(script.query([goal]) for goal in goals)) == ["holds", "violated", "holds", "violated"]
    script.narrowed(x, (10, 11))
    assert list(solve([script.query(goals)])) == ["vacuous"]


def test_a_staircase_that_is_cut_short_still_holds_its_values():
    stage, script = Stage("lookup", (), (), {"table": array([5, 1, 4, 2, 9, 0, 3, 3])}), Script(most_pieces=1)
    y = script.elementwise(stage, [script.variable((0, 7))], (0, 7))
    assert not script.is_exact
    assert list(solve(script.query([outside(y, number(lo), number(hi))]) for lo, hi in [(0, 9), (1, 9), (0, 8)])) == [
        "holds", "violated", "violated",
    ]  # fmt: skip


def nearest(value, digits):
    """The float with so many binary digits that is nearest a fraction, ties to even."""
    unit = Fraction(2) ** (abs(value.numerator).bit_length() - value.denominator.bit_length() - digits)
    unit *= 2 if abs(value / unit) >= 1 << digits else 1
    return round(value / unit) * unit


def ordinal(value):
    size = struct.unpack("<i", struct.pack("<f", abs(value)))[0]
    return -size if value < 0 else size


ROUNDINGS = {
    "even": round,
    "truncate": math.trunc,
    "away": lambda value: math.trunc(value + Fraction(1 if value > 0 else -1, 2)),
    None: ordinal,
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("source", ["ordinal", "float32", "float64"])
def test_float_steps(source, rounding):
    rng, limit = random.Random(source), (-(1 << 70), 1 << 40)
    operations = "multiply", "add", "narrow", "divide"
    stage = Stage("ieee", (), (), {"source": source, "operations": operations, "rounding": rounding, "limit": limit})
    for _ in range(60):
        scale, offset, divisor = (rng.choice([0.5, 1.0, rng.uniform(0.01, 9)]) for _ in range(3))
        constants = [array(struct.unpack("<q", struct.pack("<d", each))) for each in (scale, -offset, divisor)]
        start, digits = rng.choice([-4, rng.choice(EDGES) - 4, (1 << 24) - 2]), 53 if source == "float64" else 24
        xs, expected = range(start, start + 8), []
        for x in xs:
            value = nearest(nearest(Fraction(x), digits) * nearest(Fraction(scale), digits), digits)
            value = nearest(nearest(value - nearest(Fraction(offset), digits), digits), 24)
            value = nearest(value / nearest(Fraction(divisor), 24), 24)
            expected.append(ROUNDINGS[rounding](min(max(value, limit[0]), limit[1]) if rounding else value))
        given = narrowest([ordinal(nearest(Fraction(x), 24)) for x in xs] if source == "ordinal" else xs)
        assert elementwise.VALUES["ieee"](stage, given, *constants).tolist() == expected
        found = elementwise.rule(stage, [Bounds(given[:1], given[-1:]), *(Bounds(c, c) for c in constants)])
        assert integers.span(found) == (min(expected), max(expected))


def test_matrix_products_are_exact():
    rng = random.Random(0)
    for bits_a, bits_b in product([6, 25, 26, 27, 53, 63, 100], repeat=2):
        a, b = ([[rng.randint(-(1 << n), (1 << n) - 1) for _ in range(3)] for _ in range(3)] for n in (bits_a, bits_b))
        expected = [
            [sum(x * y for x, y in zip(row, column, strict=True)) for column in zip(*b, strict=True)] for row in a
        ]
        held = (narrowest([value for row in rows for value in row]).reshape(3, 3) for rows in (a, b))
        assert integers.matmul(*held).tolist() == expected
