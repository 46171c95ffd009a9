"""Small programs with branches and loops, written once and turned into each format.

A program is a function of a maker and its two inputs. `Plain` runs it on Python's integers.
"""

import operator
import random
from itertools import product

INT32 = -(1 << 31), (1 << 31) - 1
BIG = 1 << 26
"""31 of these fit an int32, and 32 do not."""

INPUTS = list(product(range(-8, 9), repeat=2))
"""A file's inputs are cut to this range before its program sees them."""


class Overflow(Exception):
    pass


class Plain:
    def const(self, value):
        return value

    def op(self, name, a, b):
        value = {"min": min, "max": max}.get(name, getattr(operator, name, None))(a, b)
        if not INT32[0] <= value <= INT32[1]:
            raise Overflow
        return value

    def branch(self, condition, operands, then, otherwise):
        return (then if condition else otherwise)(self, *operands)

    def loop(self, values, test, body):
        while test(self, *values):
            values = body(self, *values)
        return values


def by(m, name, a, number):
    return m.op(name, a, m.const(number))


def times(m, x, factor):
    """It overflows in a sum, since a product may wrap in TOSA. The factor is rounded down to a multiple of 4."""
    quarter = by(m, "mul", x, factor // 4)
    half = m.op("add", quarter, quarter)
    return m.op("add", half, half)


def _counted(m, x, count, step, test=None):
    """Adds x times a step, so many times."""

    def body(m, i, n, total, x):
        return [by(m, "add", i, 1), n, m.op("add", total, by(m, "mul", x, step)), x]

    start = [m.const(0), count, m.const(0), x]
    return m.loop(start, test or (lambda m, i, n, *_: m.op("gt", n, i)), body)[2]


def branch(most):
    def program(m, x, y):
        sides = (lambda m, x, y: [times(m, by(m, "max", x, 0), 8 * BIG)], lambda m, x, y: [m.op("sub", y, x)])
        return m.branch(m.op("gt", m.const(most + 1), x), [x, y], *sides)[0]

    return program


def constants_in_a_branch(above):
    def then(m, y):
        by(m, "add", m.const(INT32[1]), 1)
        return [m.const(0)]

    return lambda m, x, y: m.branch(by(m, "gt", x, above), [y], then, lambda m, y: [y])[0]


def constant_branch(taken):
    def program(m, x, y):
        sides = (lambda m, x: [times(m, x, 8 * BIG)], lambda m, x: [by(m, "add", x, 1)])
        return m.branch(by(m, "gt", m.const(int(taken)), 0), [x], *sides)[0]

    return program


def fixed_turns(count):
    return lambda m, x, y: _counted(m, x, m.const(count), BIG // 8)


def variable_turns(step):
    return lambda m, x, y: _counted(m, x, y, step)


def last_test(step):
    """The test overflows only when it is asked for the last time."""

    def test(m, i, n, *_):
        times(m, i, step)
        return m.op("gt", n, i)

    return lambda m, x, y: _counted(m, x, y, 1, test)


def swapping(m, x, y):
    """What seems unchanged after one turn changes in the second."""

    def body(m, i, j, a, b, n):
        return [by(m, "add", i, 1), by(m, "add", i, 0), b, by(m, "add", a, 0), n]

    _, j, a, *_ = m.loop([m.const(0), m.const(0), x, y, y], lambda m, i, j, a, b, n: m.op("gt", n, i), body)
    return m.op("add", by(m, "mul", j, 100), a)


def nested(step):
    def inner(m, x, i):
        return [_counted(m, x, i, step)]

    def body(m, i, x, best):
        (found,) = m.branch(m.op("gt", i, x), [x, i], inner, lambda m, x, i: [i])
        return [by(m, "sub", i, 1), x, m.op("min", best, found)]

    return lambda m, x, y: m.loop([y, x, m.const(3)], lambda m, i, *_: by(m, "gt", i, 0), body)[2]


def endless_if_taken(m, x, y):
    """The inner loop would never end for an input that does not reach it."""

    def down(m, x):
        return m.loop(
            [x], lambda m, x: by(m, "gt", m.op("mul", x, x), 0), lambda m, x: [by(m, "max", by(m, "sub", x, 1), -5)]
        )

    return m.branch(by(m, "gt", x, 0), [x], down, lambda m, x: [x])[0]


SAFE = {
    "branch": branch(3),
    "constants in a branch": constants_in_a_branch(8),
    "constant branch": constant_branch(False),
    "fixed turns": fixed_turns(31),
    "variable turns": variable_turns(BIG // 4),
    "last test": last_test(4 * BIG - 1),
    "swapping": swapping,
    "nested": nested(BIG // 2),
    "endless if taken": endless_if_taken,
}
UNSAFE = {
    "branch": branch(4),
    "constants in a branch": constants_in_a_branch(7),
    "constant branch": constant_branch(True),
    "fixed turns": fixed_turns(32),
    "variable turns": variable_turns(BIG // 2),
    "last test": last_test(4 * BIG),
    "nested": nested(BIG // 2 + 1),
}
PROGRAMS = {f"{name}, {kind}": p for kind, some in (("safe", SAFE), ("unsafe", UNSAFE)) for name, p in some.items()}


def random_program(seed):
    """Loops count down, so they end. Products are small, since they may wrap in TOSA."""

    def steps(m, values, rng, depth):
        values = list(values)

        def pick():
            return m.const(rng.randint(-8, 8)) if rng.random() < 0.25 else rng.choice(values)

        def part(count):
            own = rng.random()
            return lambda m, *given: steps(m, given, random.Random(own), depth - 1)[-count:]

        for _ in range(rng.randint(1, 3)):
            kind = rng.choice(["sum", "large", "copy", *["branch", "loop"] * depth])
            if kind == "sum":
                values.append(m.op(rng.choice(["add", "sub", "min", "max"]), pick(), pick()))
            elif kind == "large":
                times(m, by(m, "max", by(m, "min", pick(), 24), -24), BIG * 32 // rng.randint(7, 14))
            elif kind == "copy":
                values.append(pick())
            elif kind == "branch":
                values += m.branch(m.op("gt", pick(), pick()), values[-3:], part(2), part(2))
            else:
                start = [by(m, "min", pick(), 3), by(m, "max", pick(), -1), pick(), pick()]
                turn = part(2)

                def body(m, i, n, *rest, turn=turn):
                    return [by(m, "sub", i, 1), n, *turn(m, i, n, *rest)]

                values += m.loop(start, lambda m, i, n, *_: m.op("gt", i, n), body)
        return values

    return lambda m, x, y: by(m, "add", steps(m, [x, y], random.Random(seed), 2)[-1], 0)


def cut(m, x):
    return by(m, "min", by(m, "max", x, -8), 8)


def exact(program, x, y):
    """None if it overflows."""
    try:
        return program(Plain(), cut(Plain(), x), cut(Plain(), y))
    except Overflow:
        return None
