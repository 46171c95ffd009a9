"""Runs a program exactly: to replay a counterexample, or on every input."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from . import elementwise, moves, sums
from .errors import Rejected, Tick, require
from .evidence import Certificate, Claim, Counterexample, Limited, Program, Ranges, Shape, Stage
from .integers import Array, Bounds, Interval, add, array, clip, fits, span, uniform, within
from .rules import CHOICES, check_guards, check_shape
from .windows import Window

Domain = Interval | Array
_MOST_LEVELS = 1 << 18
_MOST_COMBINATIONS = 1 << 48
_AT_ONCE = 1 << 20


def ancestors(program: Program, tops: Iterable[int], leaves: Collection[int] = ()) -> list[int]:
    """The stages and all that they read, as far back as the leaves, in running order."""
    found, fresh = set[int](), set(tops)
    while fresh:
        found |= fresh
        fresh = {arg for index in fresh if index not in leaves for arg in program[index].args} - found
    return sorted(found)


def at_size(program: Program, shapes: Mapping[int, Shape]) -> Program:
    for index, shape in shapes.items():
        check_shape(index, program[index], shape)
    return [replace(stage, shape=shapes[index]) if index in shapes else stage for index, stage in enumerate(program)]


@np.errstate(all="ignore")
def _float32(stage: Stage, a: Array, b: Array) -> Array:
    operations = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}
    result = operations[stage.params["operation"]](elementwise.to_float(a), elementwise.to_float(b))
    return np.where(np.isnan(result), stage.params["nan"], elementwise.to_ordinal(result))


def _value(stage: Stage, args: list[Array]) -> Array:
    if stage.op in elementwise.VALUES or stage.op == "float32":
        aligned = [a.reshape(len(a), *(1,) * (len(stage.shape) + 1 - a.ndim), *a.shape[1:]) for a in args]
        return elementwise.VALUES.get(stage.op, _float32)(stage, *aligned)
    if stage.op in moves.MOVES:
        runs = max(map(len, args))
        joined = np.concatenate([np.broadcast_to(a, (runs, *a.shape[1:])).reshape(runs, -1) for a in args], 1)
        return joined[:, moves.sources(stage, tuple(a.shape[1:] for a in args))].reshape(runs, *stage.shape)
    match stage.op:
        case "constant":
            return stage.params["data"][None]
        case "choice":
            return np.clip(args[0], *CHOICES) if args[0].dtype == object else args[0]
        case "peak":
            return args[0].reshape(len(args[0]), -1).max(1)
        case "take":
            return np.take_along_axis(args[0], clip(args[1], 0, args[0].shape[-1] - 1)[..., None], -1)[..., 0]
        case "dot" | "largest":
            return getattr(sums, stage.op)(Window(stage, args[0].shape[1:]), *args)
    raise Rejected(f"a stage of kind {stage.op!r} has no value here")


class Run:
    """A batch of runs, at one step or turn. Values have a first axis for the runs, of length 1 if all are alike."""

    def __init__(self, program: Program, given: Mapping[int, Array], tick: Tick) -> None:
        self._program, self.values, self._tick = program, dict(given), tick
        self._ends = {index for index, stage in enumerate(program) if stage.op in ("carry", "final")}
        self.reach, self._turns = cache(self._reach), cache(self._turn)

    def value(self, top: int) -> Array:
        for index in ancestors(self._program, [top], self._ends | self.values.keys()):
            self._tick()
            if (stage := self._program[index]).op == "final":
                turns = self._turns(stage.args[2:])
                self.values[index] = turns[-1].value(stage.args[1]) if turns else self.value(stage.args[0])
            elif index not in self.values:
                require(stage.op != "carry", f"stage {index} has no value outside its loop")
                self.values[index] = _value(stage, [self.values[arg] for arg in stage.args])
            require(self.values[index].shape[1:] == stage.shape, f"stage {index} does not have its stated shape")
        return self.values[top]

    def carried(self, stages: Iterable[int], which: int) -> dict[int, Array]:
        """For each "carry" among the stages, its initial (0) or its next (1) value."""
        return {i: self.value(self._program[i].args[which]) for i in stages if self._program[i].op == "carry"}

    def _turn(self, loop: Sequence[int]) -> list["Run"]:
        """A loop is a condition, and stages that include all that it carries."""
        turns, now = list[Run](), self.carried(loop, 0)
        while (turn := Run(self._program, now, self._tick)).value(loop[0]).item() > 0:
            turns.append(turn)
            now = turn.carried(loop, 1)
        return turns

    def moments(self, index: int) -> list["Run"]:
        """Where a stage is worked out: in this run, or in each turn of the loop that it lies in."""
        if (loop := self._program[index].loop) is None:
            return [self]
        return [turn for run in self.moments(loop) for turn in run._turns(self._program[loop].args[2:])]

    def _reach(self, index: int) -> Bounds | None:
        """The range that the runs give a stage; None if it has no element."""
        stage = self._program[index]
        if stage.op not in sums.INSIDE:
            values = self.value(index)
            return Bounds(values.min(0, keepdims=True)[0, ...], values.max(0, keepdims=True)[0, ...])
        args = [self.value(arg) for arg in stage.args]
        found = sums.inside_span(stage, Window(stage, args[0].shape[1:]), *args)
        return uniform(found, len(stage.shape)) if found else None


class Replay:
    """One run of the whole program, or one stream, to see which claims its last step breaks."""

    def __init__(self, program: Program, requirements: Sequence[Limited], example: Counterexample, tick: Tick) -> None:
        self._program, self._requirements, self.steps = at_size(program, example.shapes), requirements, list[Run]()
        states = [index for index, stage in enumerate(program) if stage.op == "carry" and stage.loop is None]
        streams = {index: values if states else values[None] for index, values in example.inputs.items()}
        for index, values in streams.items():
            stage = self._program[index]
            is_free = stage.op in ("input", "opaque") and values.shape[1:] == stage.shape
            require(is_free, f"stage {index} is no input of that shape")
            inside = values.size == 0 or fits(span(Bounds(values, values)), stage.params["limit"])
            require(inside, f"a counterexample lies outside the range of its input, stage {index}")
        self._given, before = streams.keys(), Run(self._program, {}, tick)
        states = list(filter(self._is_sure, states))
        for step in range(min(map(len, streams.values()), default=1)):
            given = {index: values[step, None] for index, values in streams.items()}
            self.steps.append(before := Run(self._program, given | before.carried(states, min(step, 1)), tick))

    def _is_sure(self, index: int) -> bool:
        computed = {*ancestors(self._program, [index], self._given)} - self._given
        return all(self._program[i].op != "opaque" for i in computed)

    def _leaves(self, index: int, limit: Interval, steps: Sequence[Run]) -> bool:
        """Whether the steps are sure to take a stage out of a limit."""
        reached = (run.reach(index) for step in steps for run in step.moments(index))
        return self._is_sure(index) and any(bounds and not fits(span(bounds), limit) for bounds in reached)

    def check(self, claim: Claim, ranges: Ranges) -> None:
        """The requirements that checked `ranges` prove need not be replayed."""
        what = f"{claim.site} of node {claim.node}"
        require(self._leaves(claim.stage, claim.limit, self.steps[-1:]), f"the counterexample does not break {what}")
        for place, (index, limit) in enumerate(self._requirements):
            steps = self.steps if place < claim.after else self.steps[:-1]
            is_met = (index in ranges and fits(span(ranges[index]), limit)) or not self._leaves(index, limit, steps)
            require(is_met, f"the counterexample for {what} fails an earlier requirement first")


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
    """In every state that can be reached."""
    region = ancestors(program, [certificate.stage for certificate in certificates])
    for certificate in certificates:
        for index in ancestors(program, [certificate.stage]):
            check_guards(program, index, certificate.premises)
    require(all(program[i].op != "choice" and program[i].loop is None for i in region), "one run does not show it all")
    states, inputs = ([index for index in region if program[index].op == op] for op in ("carry", "input"))
    counts = {index: math.prod(program[index].shape) for index in states + inputs}
    kept = [certificate.stage for certificate in certificates] + [program[state].args[1] for state in states]
    domains = [d for i in inputs for d in [domain(program, region, kept, i, program[i].params["limit"])] * counts[i]]
    widest = max(math.prod(program[i].shape) if program[i].op not in ("constant", *sums.INSIDE) else 1 for i in region)
    seen, fresh = set[tuple[int, ...]](), _rows(Run(program, {}, tick).carried(states, 0))
    while fresh:
        seen |= fresh
        frontier, fresh = array(list(fresh)), set()
        for batch in combinations([(0, len(frontier) - 1), *domains], _AT_ONCE // widest + 1):
            rows = np.concatenate([frontier[batch[:, 0].astype(np.intp)], batch[:, 1:]], 1)
            parts = zip(counts, np.split(rows, np.cumsum([*counts.values()], dtype=int), 1), strict=False)
            run = Run(program, {i: part.reshape(len(batch), *program[i].shape) for i, part in parts}, tick)
            for certificate in certificates:
                inside = (reached := run.reach(certificate.stage)) is None or within(reached, certificate.bounds)
                require(inside, f"an input takes stage {certificate.stage} out of its range")
            fresh |= _rows(run.carried(states, 1)) - seen


def _rows(values: Mapping[int, Array]) -> set[tuple[int, ...]]:
    runs = max(map(len, values.values()), default=1)
    flat = (np.broadcast_to(a.reshape(len(a), -1), (runs, a[0].size if a.ndim > 1 else 1)) for a in values.values())
    return set(map(tuple, np.concatenate([np.zeros((runs, 0), np.int8), *flat], 1).tolist()))
