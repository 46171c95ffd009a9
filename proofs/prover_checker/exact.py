"""Checks a bound on each element from its exact cone: by trying every value of its leaves, or with Z3."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from . import elementwise, moves, runs, sums
from .cones import Cone, sizes
from .errors import Tick, Undecided, require
from .evidence import Certificate, Program, Stage
from .integers import Array, Interval, add, array, multiply
from .solver import Query, Solve
from .terms import Script, below, number


def check(program: Program, certificate: Certificate, solve: Solve, tick: Tick) -> list[Query]:
    """Returns the queries that it rests on."""
    require(certificate.method in ("enumeration", "solver"), f"there is no method {certificate.method!r}")
    seen, queries = set(), []
    for sized, element, side, bound in _doubtful(program, certificate):
        tick()
        cone, stage = Cone(sized, certificate, np.array([element]), {}), sized[certificate.stage]
        member = element % stage.shape[-1] if stage.op in sums.INSIDE else 0
        key, what = cone.key(array([side, bound, member])), f"element {element} of stage {cone.top}"
        if key in seen or (stage.op == "terms" and not cone.steps[cone.top][0].present.any()):
            continue
        seen.add(key)
        leaves = [(leaf, limit) for leaf in cone.leaves for limit in cone.limits(leaf)]
        if certificate.method == "enumeration":
            domains = [runs.domain(sized, sorted(cone.steps), [cone.top], *leaf) for leaf in leaves]
            for batch in runs.combinations(domains, 1 << 16):
                tick()
                values = _evaluate(cone, member, _Numbers(), list(np.ascontiguousarray(batch.T)))
                inside = int(values.max()) <= bound if side > 0 else int(values.min()) >= bound
                require(inside, f"some values of its cone's leaves take {what} past its bound")
            continue
        script = Script(most_pieces=4096 if any(sized[index].op == "ieee" for index in cone.steps) else 1 << 17)
        value = _evaluate(cone, member, script, [script.variable(limit) for _, limit in leaves])
        queries.append(script.query([below(number(bound), value) if side > 0 else below(value, number(bound))]))
        answer = next(solve(queries[-1:]))
        if answer == "unknown" or (answer == "violated" and not script.is_exact):
            raise Undecided(f"Z3 did not settle the cone of {what}")
        require(answer == "holds", f"Z3 finds that {what} can pass its bound in its cone")
    return queries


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

    def total(self, terms: Sequence[Array]) -> Array:
        return reduce(add, terms, array([0]))

    def piecewise(self, x: Array, starts: Sequence[int], values: Sequence[Array]) -> Array:
        return np.select([x >= start for start in starts[:0:-1]] or [False], values[:0:-1] or [0], values[0])

    def elementwise(self, stage: Stage, args: Sequence[Array], domain: Interval) -> Array:
        return elementwise.VALUES[stage.op](stage, *args)


def _evaluate(cone: Cone, member: int, ops: Any, leaves: list[Any]) -> Any:
    """The top, from a value for each element of each leaf."""
    rest = iter(leaves)
    values = {leaf: [next(rest) for _ in cone.elements[leaf]] for leaf in cone.leaves}
    for index in sorted(cone.steps):
        stage, operands, values[index] = cone.program[index], cone.steps[index], []
        first = operands[0]
        domains = cone.limits(first.source) if first.values is None else [(v, v) for v in first.values.flat]
        for element, limit in enumerate(cone.limits(index)):
            args = []
            for source, present, places, constants in operands:
                get = values[source].__getitem__ if constants is None else ops.constant
                row = zip((places if constants is None else constants)[element].tolist(), present[element], strict=True)
                args.append([get(key) if inside else None for key, inside in row])
            if stage.op in elementwise.VALUES:
                domain = domains[first.places[element, 0] if first.values is None else element]
                value = ops.elementwise(stage, [arg[0] for arg in args], domain)
            else:
                value = _combined(stage, member, args, ops)
            values[index].append(ops.narrowed(value, limit) if isinstance(ops, Script) else value)
    return values[cone.top][0]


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
