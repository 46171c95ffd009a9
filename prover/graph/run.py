"""The exact interpreter.

Stages compute on unbounded integers. A value that breaks the format's own claim then wraps in its
register, as it does on common hardware.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prover import limits
from prover.errors import InputError
from prover.graph.inputs import Inputs, bind_inputs, cut, stacked_calls, step_shapes
from prover.graph.loops import Loop
from prover.graph.model import Graph
from prover.graph.program import Program, from_integers
from prover_encodings.algebra import Ints
from prover_encodings.exact import EXACT
from prover_encodings.operators.faults import FAILURES
from prover_encodings.primitives.base import Extremes, Fidelity, aligned
from prover_encodings.shapes import size
from prover_encodings.stage import Stage

Values = dict[Stage, Ints]
Changes = Mapping[Stage, Callable[["Run", Ints], Ints]]
_LARGE = 1 << 16
_NEVER = 1 << 1024  # with its negative, the ends of a stage that a run never gets to


class Endless(InputError):
    """A loop has not ended in the turns that it was allowed."""


class Run:
    """A batch of runs of a program with fixed shapes. Stages are computed when they are asked for.

    `changes` replaces the values of some stages, given the run and their true ones. With state, the batch holds
    streams, and this is their last step. A loop may take `patience` turns more than any of its axes is long.

    Registers have their losses, unless it is `lossless`, as the checker's runs are, or starts from no inputs.
    """

    def __init__(
        self, program: Program, batch: Inputs, changes: Changes | None = None, patience: int = limits.MOST_TURNS,
        lossless: bool = False,
    ) -> None:  # fmt: skip
        self._loses = bool(batch) and not lossless
        self.program, self._changes, self._patience = program, changes or {}, patience
        self._extremes: dict[Stage, Extremes | None] = {}
        self._values = {program.inputs[tensor]: values for tensor, values in batch.items()}
        self._inside: Loop | None = None
        self._turns: dict[Loop, tuple[Run, Ints] | None] = {}
        self.course: Values = {}
        """Each input and state of the streams, as (run, step, ...)."""
        if program.states and batch:
            self.course = self._unrolled(dict(self._values))
            self._values = {stage: values[:, -1] for stage, values in self.course.items()}

    @staticmethod
    def single(program: Program, inputs: Inputs, changes: Changes | None = None) -> "Run":
        return Run(program, {tensor: values[None] for tensor, values in inputs.items()}, changes)

    def given(self, values: Mapping[Stage, Ints]) -> "Run":
        """Starts from values of inner stages."""
        self._values.update(values)
        return self

    def _from(self, values: Values, inside: Loop | None = None) -> "Run":
        run = Run(self.program, {}, self._changes, self._patience).given(values)
        run._inside, run._loses = inside, self._loses
        return run

    def value(self, stage: Stage) -> Ints:
        """Inside a loop, that of the first turn, unless another is in `focus`."""
        ended_by = self.program.loops.ended_by
        if stage not in self._values:
            steps = self.program.ancestors([stage], lambda s: s in self._values or s in ended_by)
            steps = [step for step in steps if step not in self._values]
            spent = self._last_uses(steps)
            for step in steps:
                if step in self._values:
                    continue
                if step in ended_by:
                    self._turn(ended_by[step])
                    continue
                self._values[step] = self._worked_out(step)
                for arg in spent.get(step, ()):
                    del self._values[arg]
        return self._values[stage]

    def _worked_out(self, stage: Stage) -> Ints:
        args = [self._values[arg] for arg in stage.args]
        if (loss := stage.loss) and self._loses:
            args[0] = EXACT.add(args[0], loss.primitive.value(loss.shapes, *map(self.value, loss.args)))
        value = stage.primitive.value(stage.shapes, *args)
        return self._changes[stage](self, value) if stage in self._changes else value

    def _last_uses(self, steps: Sequence[Stage]) -> dict[Stage, list[Stage]]:
        """The large values inside a node, by their last reader. They are freed, and worked out again if asked for."""
        large = {step for step in steps if step.args and None not in step.shape and size(step.shape) >= _LARGE}
        if not large or self.program.nexts:
            return {}
        large -= set(self.program.tensors.values())
        spent: dict[Stage, list[Stage]] = {}
        for arg, reader in {arg: step for step in steps for arg in step.args if arg in large}.items():
            spent.setdefault(reader, []).append(arg)
        return spent

    def extremes(self, stage: Stage) -> Extremes | None:
        """Over every turn of the loops around the stage. In a run that never gets there, `lo` is above `hi`."""
        if stage not in self._extremes:
            if loop := self.program.loops.outermost(stage, self._inside):
                self._extremes[stage] = self._over_turns(loop, stage)
            elif stage.primitive.stored:
                self._extremes[stage] = Extremes.of(self.value(stage))
            else:
                self._extremes[stage] = stage.primitive.extremes(stage.shapes, *map(self.value, stage.args))
        return self._extremes[stage]

    def _unrolled(self, streams: Values) -> Values:
        runs, steps = max(map(len, streams.values())), next(iter(streams.values())).shape[1]
        moments = []
        for run, _ in zip(self.steps(streams | self._timeless(streams, runs, steps)), range(steps), strict=False):
            moments.append({state: run.value(state) for state in self._known_states})
        stacked = {s: np.stack([_spread(moment[s], runs) for moment in moments], 1) for s in self._known_states}
        return {stage: _spread(values, runs) for stage, values in streams.items()} | stacked

    def _timeless(self, streams: Values, runs: int, steps: int) -> Values:
        """What the states read that depends on no state, such as a front end, worked out for all steps at once."""
        program, timed = self.program, set(self.program.states.values())
        if program.loops.ended_by or self._changes:
            return {}
        for stage in program.ancestors(program.nexts[state] for state in self._known_states):
            if not timed.isdisjoint(stage.args):
                timed.add(stage)
        read = {arg for stage in timed - program.nexts.keys() for arg in stage.args if arg.args} - timed
        every = self._from({s: _spread(values, runs).reshape(-1, *values.shape[2:]) for s, values in streams.items()})
        found = {stage: _spread(every.value(stage), runs * steps) for stage in read}
        return {stage: values.reshape(runs, steps, *values.shape[1:]) for stage, values in found.items()}

    @cached_property
    def _known_states(self) -> list[Stage]:
        return [state for state in self.program.states.values() if self.program.fidelity[state.index] > Fidelity.NONE]

    def steps(self, streams: Values) -> Iterator["Run"]:
        """Each step in turn, from the initial state."""
        states: Values = {}
        for step in range(next(iter(streams.values())).shape[1]):
            run = self._from({stage: values[:, step] for stage, values in streams.items()} | states)
            yield run
            states = {state: run.value(self.program.nexts[state]) for state in self._known_states}

    def every_step(self) -> "Run":
        """The streams' steps as one batch, stream after stream."""
        return self._from({stage: values.reshape(-1, *values.shape[2:]) for stage, values in self.course.items()})

    def _turn(self, loop: Loop) -> None:
        """Works out the final values. The turns that the runs take are kept as one batch, with the run of each."""
        now = {carry: self.value(carry.args[0]) for carry in loop.nexts}
        runs, turns, owners = max(map(len, now.values())), [], []
        for _ in range(self._patience + max(n for carry in now for n in (*carry.shape, 1) if n)):
            turn = self._from(now, loop)
            going = np.broadcast_to(turn.value(loop.proceed) > 0, runs)
            if not going.any():
                break
            turns.append({carry: _spread(values, runs)[going] for carry, values in now.items()})
            owners.append(np.flatnonzero(going))
            if going.all():
                now = {carry: turn.value(stage) for carry, stage in loop.nexts.items()}
                continue
            # A run that is done must not go on, since an inner loop might never end for it.
            turn, places = self._from(turns[-1], loop), np.cumsum(going) - 1
            after = {carry: _spread(turn.value(stage), len(owners[-1]))[places] for carry, stage in loop.nexts.items()}
            now = {carry: np.where(_along_runs(going, carry), after[carry], now[carry]) for carry in now}
        else:
            raise Endless(f"a loop has not ended after {len(turns)} turns")
        for final in loop.finals:
            pairs = (carry for carry, stage in loop.nexts.items() if (carry.args[0], stage) == final.args[:2])
            self._values[final] = now[next(pairs)]
        taken = {carry: np.concatenate([turn[carry] for turn in turns]) for carry in now if turns}
        self._turns[loop] = (self._from(taken, loop), np.concatenate(owners)) if turns else None

    def _taken(self, loop: Loop) -> "tuple[Run, Ints] | None":
        if loop not in self._turns:
            self._turn(loop)
        return self._turns[loop]

    def _over_turns(self, loop: Loop, stage: Stage) -> Extremes | None:
        taken = self._taken(loop)
        found = taken and taken[0].extremes(stage)
        if not (taken and found):
            return None
        runs, owners = max(len(self.value(carry.args[0])) for carry in loop.nexts), taken[1]
        ends = []
        for side, values, places in (-1, found.lo, found.lo_at), (1, found.hi, found.hi_at):
            best, best_at = np.full(runs, -side * _NEVER, object), np.zeros(runs, np.intp)
            values, places = _spread(values, len(owners)), _spread(places, len(owners))
            order = np.argsort(values, kind="stable")[::side]  # each run's furthest turn is written last
            best[owners[order]], best_at[owners[order]] = values[order], places[order]
            ends += [best, best_at]
        return Extremes(*ends)

    def focus(self, stage: Stage, side: int) -> None:
        """From now on, `value` gives the turn of a single run at which a stage goes furthest up (+1) or down (-1)."""
        run, turn = self, 0
        chain = []
        while (loop := self.program.loops.outermost(stage, run._inside)) and (taken := run._taken(loop)):
            chain.append((loop, *taken))
            run = taken[0]
        if chain and (found := run.extremes(stage)):
            turn = int(found.hi.argmax() if side > 0 else found.lo.argmin())
        self._values = {s: values for s, values in self._values.items() if s not in self.program.loops.around}
        for loop, turns, owners in reversed(chain):
            self.given({carry: turns.value(carry)[turn : turn + 1] for carry in loop.nexts})
            turn = int(owners[turn])

    def keep_only(self, stages: Iterable[Stage]) -> None:
        """Frees the other values."""
        kept = *stages, *self.program.inputs.values(), *self.program.states.values()
        self._values = {s: self._values[s] for s in kept if s in self._values}


def _spread(values: Ints, runs: int) -> Ints:
    return np.broadcast_to(values, (runs, *values.shape[1:]))


def _along_runs(mask: Ints, stage: Stage) -> Ints:
    return aligned(mask, len(stage.shape))


def sized_for(program: Program, inputs: Inputs) -> Program:
    shapes = step_shapes(program.graph, inputs)
    return program if all(program.inputs[t].shape == shape for t, shape in shapes.items()) else program.resized(shapes)


def run_graph(graph: Graph, arrays: Mapping[str, ArrayLike], every_tensor: bool = False) -> dict[str, NDArray[Any]]:
    stacked = stacked_calls(graph, arrays)
    calls = [bind_inputs(graph, call) for call in stacked or [arrays]]
    return run_calls(Program(graph, step_shapes(graph, calls[0])), calls, bool(stacked), every_tensor)


def run_calls(
    program: Program, calls: Sequence[Inputs], are_stacked: bool, every_tensor: bool
) -> dict[str, NDArray[Any]]:
    results = [run_program(program, inputs, every_tensor) for inputs in calls]
    return {name: np.stack([each[name] for each in results]) for name in results[0]} if are_stacked else results[0]


def run_program(program: Program, inputs: Inputs, every_tensor: bool) -> dict[str, NDArray[Any]]:
    """The outputs; with `every_tensor`, also each other named tensor that can be computed."""
    graph, (wanted, runnable) = program.graph, _wanted(program, every_tensor)
    if not graph.states:
        found = _computed(Run.single(program, inputs), wanted, runnable, every_tensor)
    else:
        streams = {program.inputs[tensor]: values[None] for tensor, values in inputs.items()}
        first = Run.single(program, cut(inputs, slice(1)))
        steps = [{i: run.value(program.tensors[i])[0] for i in wanted} for run in first.steps(streams)]
        found = {i: np.stack([step[i] for step in steps]) for i in wanted}
    return {graph.labels[i]: from_integers(graph.tensors[i], values) for i, values in found.items()}


def _wanted(program: Program, every_tensor: bool) -> tuple[list[int], set[int]]:
    """The tensors to write, and all that can be computed."""
    graph = program.graph
    outside = {
        i: stage for i, stage in program.tensors.items() if stage.index >= 0 and stage not in program.loops.around
    }
    runnable = {i for i, stage in outside.items() if program.fidelity[stage.index] > Fidelity.NONE}
    wanted = list(graph.outputs)
    if every_tensor:
        unnamed_too = not any(tensor.name for tensor in graph.tensors)
        inner = (*graph.inputs, *program.states, *graph.producers)
        wanted = [
            i
            for i in dict.fromkeys((*wanted, *inner))
            if i in runnable and (i in wanted or unnamed_too or graph.tensors[i].name)
        ]
    if blocked := [i for i in wanted if i not in runnable]:
        needed = program.history([program.tensors[blocked[0]]])
        culprit = next(program.owner[s.index] for s in needed if s.primitive.fidelity is Fidelity.NONE)
        operator, place = graph.nodes[culprit or 0].operator, graph.node_place(culprit or 0)
        cause = (
            f"cannot run: {operator.rule}" if isinstance(operator, FAILURES) else "is not modelled, so it cannot run"
        )
        raise InputError(f"{place} {cause}; --all writes the tensors before it")
    return wanted, runnable


def _computed(run: Run, wanted: list[int], runnable: set[int], every_tensor: bool) -> dict[int, Ints]:
    """Node by node, holding no more values than are still needed."""
    program, graph = run.program, run.program.graph
    needed_until: dict[int, int] = {}
    for place, index in enumerate(graph.order):
        needed_until.update(dict.fromkeys(graph.nodes[index].inputs, place))
    live: set[int] = set()
    for place, index in enumerate(graph.order):
        for tensor in runnable.intersection(graph.nodes[index].outputs):
            run.value(program.tensors[tensor])
            live.add(tensor)
        live = {t for t in live if needed_until.get(t, -1) > place or every_tensor or t in wanted}
        if not every_tensor or place % 16 == 0:
            run.keep_only(program.tensors[t] for t in live)
    return {i: run.value(program.tensors[i])[0] for i in wanted}
