"""Finds the loops among a program's stages, and the stages that lie in each."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from prover.errors import InputError
from prover_encodings.primitives.loops import Carry, Final
from prover_encodings.primitives.sources import Input
from prover_encodings.stage import Stage


@dataclass(eq=False)
class Loop:
    proceed: Stage
    nexts: dict[Stage, Stage]
    """For each carried value."""
    finals: list[Stage] = field(default_factory=list)


class Loops:
    def __init__(self, stages: Sequence[Stage], states: Collection[Stage]) -> None:
        self.ended_by: dict[Stage, Loop] = {}
        self.around: dict[Stage, Loop] = {}
        """The innermost loop of each stage that lies in one."""
        loops: dict[tuple[Stage, ...], Loop] = {}
        for final in (stage for stage in stages if isinstance(stage.primitive, Final)):
            proceed, *rest = final.args[2:]
            nexts = dict(zip(rest[: len(rest) // 2], rest[len(rest) // 2 :], strict=True))
            self.ended_by[final] = loop = loops.setdefault(final.args[2:], Loop(proceed, nexts))
            loop.finals.append(final)
        self.around = {carry: loop for loop in loops.values() for carry in loop.nexts}
        carries = {stage for stage in stages if isinstance(stage.primitive, Carry)} - set(states)
        if carries != self.around.keys() or len(carries) != sum((len(args) - 1) // 2 for args in loops):
            raise InputError("each value that a loop begins with must go to the end of just that loop")
        self.nexts = {carry: after for loop in loops.values() for carry, after in loop.nexts.items()}
        self._varying: set[Stage] = set()
        if loops:
            self._place(stages)

    def _place(self, stages: Sequence[Stage]) -> None:
        varying = self._varying

        def shared_loop(sources: Sequence[Stage], *known: Loop) -> Loop | None:
            found = {*known, *(self.around.get(source) for source in sources if source in varying)}
            if len(found) > 1:
                raise InputError("a value crosses the edge of a loop without being carried")
            return next(iter(found), None)

        for stage in stages:
            sources = stage.args
            if loop := self.ended_by.get(stage):
                shared_loop(stage.args[2:], loop)
                sources = tuple(carry.args[0] for carry in loop.nexts)
            if isinstance(stage.primitive, Carry | Input) or not varying.isdisjoint(sources):
                varying.add(stage)
            if not isinstance(stage.primitive, Carry) and (outer := shared_loop(sources)):
                self.around[stage] = outer

    def take_in(self, uses: Iterable[tuple[Stage, Loop | None]]) -> None:
        """A stage that follows from constants alone lies in a loop too, if all its uses do."""
        homes: dict[Stage, set[Loop | None]] = {}
        for stage, loop in uses:
            homes.setdefault(stage, set()).add(loop)
        for stage, (home, *others) in homes.items():
            if home and not others and stage not in self._varying:
                self.around[stage] = home

    def outermost(self, stage: Stage, within: Loop | None) -> Loop | None:
        """Of the loops around a stage, the one that lies directly within another; None if the stage itself does."""
        found, loop = None, self.around.get(stage)
        while loop and loop is not within:
            found, loop = loop, self.around.get(loop.finals[0])
        return found
