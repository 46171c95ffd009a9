"""Runs a program exactly, and replays a counterexample."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from . import elementwise, moves, sums, validation
from .errors import Rejected, Tick, require
from .evidence import Claim, Counterexample, Limited, Program, Ranges, Shape, Stage
from .integers import Array, Bounds, Interval, clip, fits, span, uniform
from .rules import CHOICES
from .windows import Window

INITIAL, NEXT = 0, 1  # the arguments of a "carry"
_LARGE = 1 << 16


def ancestors(program: Program, tops: Iterable[int], leaves: Collection[int] = ()) -> list[int]:
    """The stages and all that they read, as far back as the leaves, in running order."""
    found, fresh = set[int](), set(tops)
    while fresh:
        found |= fresh
        fresh = {arg for index in fresh if index not in leaves for arg in program[index].args} - found
    return sorted(found)


def at_size(program: Program, shapes: Mapping[int, Shape]) -> Program:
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
        steps = ancestors(self._program, [top], self._ends | self.values.keys())
        last_readers = {arg: index for index in steps for arg in self._program[index].args}
        passing: set[int] = set()
        for index in steps:
            self._tick()
            if (stage := self._program[index]).op == "final":
                turns = self._turns(stage.args[2:])
                self.values[index] = turns[-1].value(stage.args[1]) if turns else self.value(stage.args[0])
            elif index not in self.values:
                require(stage.op != "carry", f"stage {index} has no value outside its loop")
                self.values[index] = _value(stage, [self.values[arg] for arg in stage.args])
                # Large values inside a node are freed, and are worked out again if they are asked for.
                for arg in passing.intersection(stage.args):
                    if last_readers[arg] == index and self._program[arg].node == stage.node:
                        del self.values[arg]
                if stage.args and math.prod(self.values[index].shape[1:]) >= _LARGE:
                    passing.add(index)
            require(self.values[index].shape[1:] == stage.shape, f"stage {index} does not have its stated shape")
        return self.values[top]

    def carried(self, stages: Iterable[int], which: int) -> dict[int, Array]:
        """For each "carry" among the stages, its `INITIAL` or its `NEXT` value."""
        return {i: self.value(self._program[i].args[which]) for i in stages if self._program[i].op == "carry"}

    def _turn(self, loop: Sequence[int]) -> list["Run"]:
        """A loop is a condition, and stages that include all that it carries."""
        turns, now = list[Run](), self.carried(loop, INITIAL)
        while (turn := Run(self._program, now, self._tick)).value(loop[0]).item() > 0:
            turns.append(turn)
            now = turn.carried(loop, NEXT)
        return turns

    def moments(self, index: int) -> list["Run"]:
        """Where a stage is worked out: in this run, or in each turn of the loop that it lies in."""
        if (loop := self._program[index].loop) is None:
            return [self]
        return [turn for run in self.moments(loop) for turn in run._turns(self._program[loop].args[2:])]

    def _reach(self, index: int, element: int | None = None) -> Bounds | None:
        """The range that the runs give a stage; None if it has no element.

        Inside a sum, where that is dear, one `element` may be named. It is then the range of only some around it.
        """
        stage = self._program[index]
        if stage.op not in sums.INSIDE:
            values = self.value(index)
            return Bounds(values.min(0, keepdims=True)[0, ...], values.max(0, keepdims=True)[0, ...])
        args = [self.value(arg) for arg in stage.args]
        found = sums.inside_span(stage, Window(stage, args[0].shape[1:]), *args, element=element)
        return uniform(found, len(stage.shape)) if found else None


class Replay:
    """One run of the whole program, or one stream, to see which claims its last step breaks."""

    def __init__(self, program: Program, requirements: Sequence[Limited], example: Counterexample, tick: Tick) -> None:
        validation.check_counterexample(program, example)
        self._program = at_size(program, example.shapes)
        self._requirements = requirements
        self._given = example.inputs.keys()

        states = [index for index, stage in enumerate(program) if stage.op == "carry" and stage.loop is None]
        streams = {index: values if states else values[None] for index, values in example.inputs.items()}
        known_states = [index for index in states if self._is_sure(index)]

        self.steps: list[Run] = []
        for step in range(max(map(len, streams.values()), default=1)):
            if self.steps:
                carried = self.steps[-1].carried(known_states, NEXT)
            else:
                carried = Run(self._program, {}, tick).carried(known_states, INITIAL)
            given = {index: values[step, None] for index, values in streams.items()}
            self.steps.append(Run(self._program, given | carried, tick))
            for index in given:
                if program[index].guards:
                    self._check_register(index, self.steps[-1])

    def _check_register(self, index: int, step: Run) -> None:
        """A counterexample may state what a register holds, but not while that holds its value."""
        stage = self._program[index]
        is_held = np.array_equal(step.value(index), _value(stage, [step.value(stage.args[0])]))
        reached = ((step.reach(guard), limit) for guard, limit in stage.guards)
        overflows = any(bounds and not fits(span(bounds), limit) for bounds, limit in reached)
        require(is_held or overflows, f"a counterexample changes register {index}, which does not overflow")

    def _is_sure(self, index: int) -> bool:
        """Whether the stage follows from what the counterexample gives."""
        computed = set(ancestors(self._program, [index], self._given)) - self._given
        return all(self._program[other].op != "opaque" for other in computed)

    def _leaves(self, index: int, limit: Interval, steps: Sequence[Run], element: int | None = None) -> bool:
        """Whether the steps are sure to take a stage out of a limit."""
        reached = (run.reach(index, element) for step in steps for run in step.moments(index))
        return self._is_sure(index) and any(bounds and not fits(span(bounds), limit) for bounds in reached)

    def check(self, claim: Claim, ranges: Ranges, element: int | None = None) -> None:
        """The requirements that checked `ranges` prove need not be replayed. `element` may say where to look."""
        validation.check_claim(self._program, claim)
        if element is not None:
            validation.check_element(self._program[claim.stage], element)
        what = f"{claim.site} of node {claim.node}"
        breaks = self._leaves(claim.stage, claim.limit, self.steps[-1:], element)
        require(breaks, f"the counterexample does not break {what}")
        for place, (index, limit) in enumerate(self._requirements):
            if index in ranges and fits(span(ranges[index]), limit):
                continue
            earlier = self.steps if place < claim.after else self.steps[:-1]
            fails = self._leaves(index, limit, earlier)
            require(not fails, f"the counterexample for {what} fails an earlier requirement first")
