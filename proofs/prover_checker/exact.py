"""Checks a bound on each element from its exact cone: by trying every value of its leaves, or with Z3."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from . import elementwise, moves, runs, sums, sweeps
from .cones import Cone, Operand, sizes
from .errors import Tick, Undecided, require
from .evidence import Certificate, Program, Stage
from .integers import Array, Interval, add, array, multiply
from .solver import Query, Solve
from .terms import Script, below, number


def check(program: Program, certificate: Certificate, solve: Solve, tick: Tick) -> list[Query]:
    """Returns the queries that it rests on."""
    passed, queries = set(), []
    for sized, element, side, bound in _doubtful(program, certificate):
        tick()
        cone, stage = Cone(sized, certificate, np.array([element]), {}), sized[certificate.stage]
        if stage.op == "terms" and not cone.steps[cone.top][0].present.any():
            continue  # a term that reads padding is no product
        member = element % stage.shape[-1] if stage.op in sums.INSIDE else 0
        problem = cone.key(array([side, bound, member]))
        if problem in passed:
            continue
        goal = _Goal(cone, member, side, bound, f"element {element} of stage {cone.top}")
        if certificate.method == "enumeration":
            _enumerate(goal, tick)
        else:
            queries.append(_solve(goal, solve))
        passed.add(problem)
    return queries


class _Goal(NamedTuple):
    """The cone's one top element must not go above (side 1) or below (side -1) the bound."""

    cone: Cone
    member: int  # along the last axis of a stage that looks inside a sum
    side: int
    bound: int
    what: str


def _enumerate(goal: _Goal, tick: Tick) -> None:
    cone = goal.cone
    domains = [
        sweeps.domain(cone.program, sorted(cone.steps), [cone.top], leaf, limit)
        for leaf in cone.leaves
        for limit in cone.limits(leaf)
    ]
    for batch in sweeps.combinations(domains, 1 << 16):
        tick()
        values = _evaluate(cone, goal.member, _Numbers(), list(np.ascontiguousarray(batch.T)))
        inside = int(values.max()) <= goal.bound if goal.side > 0 else int(values.min()) >= goal.bound
        require(inside, f"some values of its cone's leaves take {goal.what} past its bound")


def _solve(goal: _Goal, solve: Solve) -> Query:
    cone = goal.cone
    has_floats = any(cone.program[index].op == "ieee" for index in cone.steps)
    script = Script(most_pieces=4096 if has_floats else 1 << 17)
    leaves = [script.variable(limit) for leaf in cone.leaves for limit in cone.limits(leaf)]
    value, bound = _evaluate(cone, goal.member, script, leaves), number(goal.bound)
    query = script.query([below(bound, value) if goal.side > 0 else below(value, bound)])

    answer = next(solve([query]))
    if answer == "unknown" or (answer == "violated" and not script.is_exact):
        raise Undecided(f"Z3 did not settle the cone of {goal.what}")
    require(answer == "holds", f"Z3 finds that {goal.what} can pass its bound in its cone")
    return query


def _doubtful(program: Program, certificate: Certificate) -> Iterator[tuple[Program, int, int, int]]:
    """The elements and sides whose bounds are tighter than what is known, each with that bound."""
    region = runs.ancestors(program, [certificate.stage], certificate.leaves)
    known, bounds = certificate.known, certificate.bounds
    arrays = [*known, *bounds]
    for index in region[:-1]:
        arrays += [program[index].params["data"]] if program[index].op == "constant" else certificate.premises[index]
    inner = {program[index].op for index in region if index not in certificate.leaves}
    for sized, elements in sizes(program, certificate):
        if inner <= {"constant", *elementwise.VALUES}:  # then elements differ only if their ranges or constants do
            elements = elements[(*map(slice, np.broadcast_shapes(*(a.shape for a in arrays))), ...)]
        for side, tighter in (-1, known.lo < bounds.lo), (1, known.hi > bounds.hi):
            doubtful, ends = (np.broadcast_to(a, elements.shape) for a in (tighter, bounds[side > 0]))
            for element, bound in zip(elements[doubtful].tolist(), ends[doubtful].tolist(), strict=True):
                yield sized, element, side, bound


class _Numbers:
    """What `Script` does with terms, done on arrays that have an entry for each combination of the leaves."""

    minimum, maximum, multiply = np.minimum, np.maximum, staticmethod(multiply)

    def constant(self, value: int) -> Array:
        return array([value])

    def narrowed(self, x: Array, known: Interval) -> Array:
        return x

    def total(self, terms: Sequence[Array]) -> Array:
        return reduce(add, terms, array([0]))

    def piecewise(self, x: Array, starts: Sequence[int], values: Sequence[Array]) -> Array:
        return np.select([x >= start for start in starts[:0:-1]] or [False], values[:0:-1] or [0], values[0])

    def elementwise(self, stage: Stage, args: Sequence[Array], domain: Interval) -> Array:
        return elementwise.VALUES[stage.op](stage, *args)


def _evaluate(cone: Cone, member: int, ops: Any, leaves: list[Any]) -> Any:
    """The top, from a value for each element of each leaf. `ops` is a `Script` or `_Numbers`."""
    rest = iter(leaves)
    values = {leaf: [next(rest) for _ in cone.elements[leaf]] for leaf in cone.leaves}
    for index in sorted(cone.steps):
        stage, operands = cone.program[index], cone.steps[index]
        domains = _ranges_read(cone, operands[0]) if stage.op in elementwise.VALUES else []
        values[index] = []
        for element, limit in enumerate(cone.limits(index)):
            args = [_read(operand, element, values, ops) for operand in operands]
            if stage.op in elementwise.VALUES:
                value = ops.elementwise(stage, [arg[0] for arg in args], domains[element])
            else:
                value = _combined(stage, member, args, ops)
            values[index].append(ops.narrowed(value, limit))
    return values[cone.top][0]


def _read(operand: Operand, element: int, values: dict[int, list[Any]], ops: Any) -> list[Any]:
    """What one element reads of an operand, with None for padding."""
    present = operand.present[element]
    if operand.values is not None:
        constants = zip(operand.values[element].tolist(), present, strict=True)
        return [ops.constant(value) if is_read else None for value, is_read in constants]
    places = zip(operand.places[element].tolist(), present, strict=True)
    return [values[operand.source][place] if is_read else None for place, is_read in places]


def _ranges_read(cone: Cone, operand: Operand) -> list[Interval]:
    """For each element of an elementwise stage, the range of what it reads of an operand."""
    if operand.values is not None:
        return [(value, value) for value in operand.values[:, 0].tolist()]
    limits = cone.limits(operand.source)
    return [limits[place] for place in operand.places[:, 0]]


def _combined(stage: Stage, member: int, args: list[list[Any]], ops: Any) -> Any:
    """One element of a stage that is not elementwise. None stands for what it does not read."""
    read = [value for arg in args for value in arg if value is not None]
    if stage.op in moves.MOVES or stage.op == "largest":
        return reduce(ops.maximum, read)  # a move reads just one
    if stage.op == "take":
        return ops.piecewise(read[-1], range(len(read) - 1), read[:-1])
    fill = ops.constant(stage.params["fill"]) if stage.op == "subsums" and stage.params["fill"] else None
    pairs = zip((fill if x is None else x for x in args[0]), args[1], strict=True)
    products = [ops.multiply(x, weight) for x, weight in pairs if x is not None]
    if stage.op == "subsums":
        products.insert(0, read[-1])
        if stage.params["family"] == "any_order":
            products = [(ops.maximum if member else ops.minimum)(term, ops.constant(0)) for term in products]
    return ops.total(products)
