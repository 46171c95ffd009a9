"""Arrays and bit-vector terms both compute what Python's integers do, at every width."""

import math
import operator

import numpy as np
import pytest

from prover import solver
from prover.clock import Deadline
from prover_encodings.algebra import signed, unsigned
from prover_encodings.bitvectors import Script, literal
from prover_encodings.exact import EXACT, integers, matmul
from tests.support.networks import seeded

TABLE = [5, -(2**70), 0, 2**31, -3]


def number(rng):
    """Near a power of two at which some type ends."""
    return rng.choice([-1, 1]) * 2 ** rng.choice([0, 2, 7, 8, 15, 24, 31, 32, 53, 63, 64, 100]) + rng.randint(-2, 1)


def positive(rng):
    return abs(number(rng)) or 1


def wrapping(lo, hi):
    return lambda ops, a: ops.wrap(a, (lo, hi)), lambda a: (a - lo) % (hi - lo + 1) + lo, [number]


def called(name):
    return lambda ops, *args: getattr(ops, name)(*args)


# How to ask an algebra, what Python says, and how to draw each operand.
OPERATIONS = {
    "add": (called("add"), operator.add, [number, number]),
    "subtract": (called("subtract"), operator.sub, [number, number]),
    "multiply": (called("multiply"), operator.mul, [number, number]),
    "minimum": (called("minimum"), min, [number, number]),
    "maximum": (called("maximum"), max, [number, number]),
    "bit_and": (called("bit_and"), operator.and_, [number, number]),
    "less": (called("less"), lambda a, b: int(a < b), [number, number]),
    "select": (called("select"), lambda c, a, b: a if c else b, [lambda rng: rng.randint(-1, 1), number, number]),
    "shift_right": (called("shift_right"), operator.rshift, [number, lambda rng: rng.choice([0, 1, 7, 32, 64, 256])]),
    "divide": (called("divide"), operator.floordiv, [number, positive]),
    "wrap int8": wrapping(*signed(8)),
    "wrap int64": wrapping(*signed(64)),
    "wrap uint64": wrapping(*unsigned(64)),
    "lookup": (lambda ops, i: ops.lookup(TABLE, i), TABLE.__getitem__, [lambda rng: rng.randrange(len(TABLE))]),
    "steps": (
        lambda ops, x: ops.steps(lambda v: np.clip(v // 3, -9, 9), x),
        lambda x: max(-9, min(x // 3, 9)),
        [lambda rng: rng.randint(-4000, 4000) // rng.choice([1, 100])],
    ),
}


def array(rng, values):
    """In any type that holds them."""
    types = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64]
    holding = [t for t in types if np.iinfo(t).min <= np.min(values) and np.max(values) <= np.iinfo(t).max]
    return np.array(values, rng.choice([*holding[:2], object]))


@pytest.mark.parametrize("name", OPERATIONS)
@seeded(5)
def test_arrays(name, rng):
    ask, python, draws = OPERATIONS[name]
    for _ in range(40):
        operands = [draw(rng) for draw in draws]
        shape = rng.choice([(), (2,)])
        found = ask(EXACT, *(array(rng, np.full(shape, value, object)) for value in operands))
        assert found.shape == shape and set(found.ravel().tolist()) == {python(*operands)}, operands


@pytest.mark.parametrize("name", OPERATIONS)
@seeded(2)
def test_terms(name, rng):
    ask, python, draws = OPERATIONS[name]
    script, differences = Script(width=rng.choice([1, 1, 40])), []

    def term(value):
        """A literal, or a variable that only an assumption pins down."""
        if rng.random() < 0.25:
            return script.constant(value)
        variable = script.variable((value - rng.choice([0, 1, 2000]), value + rng.choice([0, 1, 2000])))
        script.assume(f"(= {variable.name} {literal(value, variable.bits)})")
        return variable

    for _ in range(25):
        operands = [draw(rng) for draw in draws]
        found, expected = ask(script, *map(term, operands)), python(*operands)
        assert found.known[0] <= expected <= found.known[1], operands
        differences.append(script.outside(found, script.constant(expected), script.constant(expected)))
    assert solver.solve(script.query(differences), "sat", Deadline()).status == "holds"


def test_a_literal_never_wraps():
    with pytest.raises(OverflowError):
        literal(128, 8)


def test_empty_assumptions_prove_nothing():
    script = Script()
    x = script.variable((1, 0))
    assert solver.prove_valid([script.query([script.below(x, x)])], Deadline())[0].status == "vacuous"


@seeded(60)
def test_matrix_products_are_exact_past_what_floats_hold(rng):
    length, sizes = rng.choice([1, 3, 70, 1100]), (positive(rng), rng.choice([positive(rng), 127, 255]))
    a, b = ([rng.choice([size, size, size - 1, -size]) for _ in range(length)] for size in sizes)
    found = matmul(integers([a]), integers([b]).T)
    assert found.tolist() == [[sum(map(math.prod, zip(a, b, strict=True)))]]
