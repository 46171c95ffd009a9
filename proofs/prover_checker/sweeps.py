"""Tries every value: of a cone's leaves, or of the program's inputs in every state that they can reach."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from . import elementwise, moves, sums
from .errors import Tick, require
from .evidence import Certificate, Program
from .integers import Array, Interval, add, array, within
from .rules import check_guards
from .runs import INITIAL, NEXT, Run, ancestors

Domain = Interval | Array
State = tuple[int, ...]  # every element of every state, in a row

_MOST_LEVELS = 1 << 18
_MOST_COMBINATIONS = 1 << 48
_AT_ONCE = 1 << 20


def domain(program: Program, region: Sequence[int], kept: Collection[int], leaf: int, span: Interval) -> Domain:
    """Values of a leaf that stand for all: its range, or one for each result of the steps that alone read it."""
    if program[leaf].op != "input" or span[1] - span[0] < 1 << 16:
        return span
    copies, starts = {leaf}, [array([span[0]])]
    for index in (index for index in region if not copies.isdisjoint(program[index].args)):
        stage = program[index]
        if stage.op in moves.MOVES:
            copies.add(index)
            continue
        if stage.op not in elementwise.STEPS or any(program[a].params["data"].size > 1 for a in stage.args[1:]):
            return span
        constants = [int(program[arg].params["data"].item()) for arg in stage.args[1:]]
        pieces, y = elementwise.staircase(stage, span, constants, _MOST_LEVELS)
        if not (y.lo == y.hi).all():
            return span
        starts.append(pieces)
    return np.unique(np.concatenate(starts)) if copies.isdisjoint(kept) else span


def combinations(domains: Sequence[Domain], batch: int) -> Iterator[Array]:
    """Every choice of one value from each range or list, as (choice, domain), some at a time."""
    counts = [d[1] - d[0] + 1 if isinstance(d, tuple) else len(d) for d in domains]
    total = math.prod(counts)
    require(total <= _MOST_COMBINATIONS, "there are too many inputs to try")
    for first in range(0, total, batch):
        rest = np.arange(first, min(first + batch, total))
        columns = [np.zeros((len(rest), 0), np.int8)]
        for values, count in zip(domains, counts, strict=True):
            rest, place = np.divmod(rest, count)
            columns.append((add(place, array([values[0]])) if isinstance(values, tuple) else values[place])[:, None])
        yield np.concatenate(columns, 1)


def check_every_input(program: Program, certificates: Sequence[Certificate], tick: Tick) -> None:
    """Visits the states breadth first, from the initial one. A program with no state has one, which is empty."""
    tops = [certificate.stage for certificate in certificates]
    region = ancestors(program, tops)
    for certificate in certificates:
        for index in ancestors(program, [certificate.stage]):
            check_guards(program, index, certificate.premises)
    for index in region:
        require(program[index].op != "choice" and program[index].loop is None, "one run does not show it all")

    states = [index for index in region if program[index].op == "carry"]
    inputs = [index for index in region if program[index].op == "input"]
    kept = tops + [program[state].args[1] for state in states]
    domains: list[Domain] = []
    for index in inputs:
        values = domain(program, region, kept, index, program[index].params["limit"])
        domains += [values] * math.prod(program[index].shape)
    held = [program[index] for index in region if program[index].op not in ("constant", *sums.INSIDE)]
    batch = _AT_ONCE // max((math.prod(stage.shape) for stage in held), default=1) + 1

    seen: set[State] = set()
    fresh = _states(Run(program, {}, tick).carried(states, INITIAL))
    while fresh:
        seen |= fresh
        frontier, fresh = array(list(fresh)), set()
        for choices in combinations([(0, len(frontier) - 1), *domains], batch):  # the first picks a state
            rows = np.concatenate([frontier[choices[:, 0].astype(np.intp)], choices[:, 1:]], 1)
            run = Run(program, _tensors(program, states + inputs, rows), tick)
            for certificate in certificates:
                reached = run.reach(certificate.stage)
                inside = reached is None or within(reached, certificate.bounds)
                require(inside, f"an input takes stage {certificate.stage} out of its range")
            fresh |= _states(run.carried(states, NEXT)) - seen


def _tensors(program: Program, stages: Sequence[int], rows: Array) -> dict[int, Array]:
    """Cuts each row into the values of some stages."""
    values, first = {}, 0
    for index in stages:
        shape = program[index].shape
        values[index] = rows[:, first : first + math.prod(shape)].reshape(len(rows), *shape)
        first += math.prod(shape)
    return values


def _states(values: Mapping[int, Array]) -> set[State]:
    """The different ones in a batch of runs."""
    runs = max(map(len, values.values()), default=1)
    columns = [np.zeros((runs, 0), np.int8)]
    for batch in values.values():
        flat = batch.reshape(len(batch), -1)
        columns.append(np.broadcast_to(flat, (runs, flat.shape[1])))
    return set(map(tuple, np.concatenate(columns, 1).tolist()))
