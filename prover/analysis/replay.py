"""Replays inputs of the whole graph in the exact interpreter. Every "refuted" comes from here."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.graph.inputs import Inputs, bind_inputs, named_inputs
from prover.graph.program import Program
from prover.graph.run import Run, sized_for
from prover.verdicts.enclosed import EnclosedRun
from prover.verdicts.export import Export
from prover_checker import evidence
from prover_encodings.algebra import Interval, Ints, contains
from prover_encodings.primitives.base import Extremes, Fidelity
from prover_encodings.shapes import fixed
from prover_encodings.sites import Role, Site
from prover_encodings.stage import Stage

SiteKey = tuple[int, str]
"""A node and the name of one of its sites."""


@dataclass(frozen=True)
class Reached:
    """A value that a site takes, and where."""

    value: int
    index: tuple[int, ...]
    channel: int | None


def _side(found: Extremes, side: int, runs: int) -> tuple[Ints, Ints]:
    values, places = (found.hi, found.hi_at) if side > 0 else (found.lo, found.lo_at)
    return np.broadcast_to(values, runs), np.broadcast_to(places, runs)


def _is_past(value: int, side: int, mark: int | None) -> bool:
    return mark is None or side * int(value) > side * mark


@lru_cache(maxsize=2)
def _exported(program: Program) -> evidence.Program:
    return Export(program).stages


class Replay:
    """A batch of runs, seen site by site. Nothing counts after a run's first fatal failure.

    A run of a graph with state is the last step of a stream.
    """

    def __init__(self, program: Program, ranges: RangeAnalysis, batch: Inputs, run: Run | None = None) -> None:
        self.program, self.run, self._ranges = program, run or Run(program, batch), ranges
        self._batch = batch
        self.runs = max(map(len, batch.values()), default=1)
        self.steps = next(iter(batch.values())).shape[1] if program.states else 1
        self._is_every_step = False
        self._enclosed: dict[int, EnclosedRun] = {}

    @staticmethod
    def of(program: Program, ranges: RangeAnalysis, inputs: Inputs) -> "Replay":
        """One run. The inputs go through the checks that a user's file goes through."""
        checked = bind_inputs(program.graph, named_inputs(program.graph, inputs))
        return Replay(sized_for(program, checked), ranges, {tensor: values[None] for tensor, values in checked.items()})

    def lossless(self) -> "Replay":
        return Replay(self.program, self._ranges, self._batch, Run(self.program, self._batch, lossless=True))

    @property
    def every_step(self) -> "Replay":
        """With each step of each stream as a run, stream after stream."""
        # One that kept itself would hold all its values until the collector came.
        return self if self.steps == 1 or self._is_every_step else self._unrolled

    @cached_property
    def _unrolled(self) -> "Replay":
        twin = copy.copy(self)
        twin.run, twin.runs, twin._is_every_step = self.run.every_step(), self.runs * self.steps, True
        twin._enclosed = {}
        vars(twin).pop("_survivors", None)
        return twin

    @cached_property
    def _survivors(self) -> NDArray[np.bool_]:
        """The runs with no fatal failure in an earlier step."""
        fatal = [(site, site.limit) for _, site in self._doubtful if site.fatal and site.limit]
        if self.steps == 1 or not fatal:
            return np.ones(self.runs, bool)
        failed = np.any([self.every_step.breaks(*pair) for pair in fatal], 0).reshape(-1, self.steps)
        survived = np.cumsum(failed, 1) - failed == 0
        return survived.ravel() if self._is_every_step else survived[:, -1]

    def site(self, key: SiteKey) -> Site:
        return self.program.nodes[key[0]].site(key[1])

    def extremes(self, site: Site) -> Extremes | None:
        """None if the site has no element, or cannot be replayed. Behind float operators they are likely, not sure."""
        return self.run.extremes(site.stage) if self.program.fidelity[site.stage.index] >= Fidelity.ENCLOSED else None

    @cached_property
    def _places(self) -> dict[SiteKey, int]:
        return {(node, site.name): place for place, (node, site) in enumerate(self.program.sites())}

    @cached_property
    def _doubtful(self) -> list[tuple[SiteKey, Site]]:
        """The format's own claims that are not proved."""
        return [
            ((node, site.name), site)
            for node, site in self.program.sites()
            if site.limit and site.role is not Role.WRAP and not contains(site.limit, self._ranges.ends(site.stage))
        ]

    def breaks(self, site: Site, limit: Interval) -> NDArray[np.bool_]:
        found = self.extremes(site)
        broken = found is not None and (found.lo.astype(object) < limit[0]) | (found.hi.astype(object) > limit[1])
        return np.broadcast_to(np.asarray(broken, bool), self.runs)

    def meaningful(self, key: SiteKey) -> NDArray[np.bool_]:
        """Which runs get as far as the site without a fatal failure. A constant is the same whatever came before."""
        alive = self._survivors.copy()
        for earlier, site in self._doubtful if self.site(key).stage.data is None else ():
            if site.fatal and site.limit and self._places[earlier] < self._places[key] and alive.any():
                alive &= ~self.breaks(site, site.limit)
        return alive

    def furthest(self, key: SiteKey, side: int, past: int | None = None) -> tuple[int, Reached] | None:
        """The run that takes a site furthest up (+1) or down (-1), and what it is sure to reach, if that is `past`."""
        site = self.site(key)
        found = self.extremes(site)
        if found is None or not len(runs := np.flatnonzero(self.meaningful(key) & (found.lo <= found.hi))):
            return None
        values, places = _side(found, side, self.runs)
        run = int(runs[values[runs].argmax() if side > 0 else values[runs].argmin()])
        if self.program.fidelity[site.stage.index] is Fidelity.ENCLOSED:
            past = -side if past is None else past  # "at least -5" says nothing of how far a site goes
            if _is_past(values[run], side, past):
                values, places = _side(self._enclosed_run(run).extremes(site.stage) or found, side, self.runs)
        if not _is_past(values[run], side, past):
            return None
        index = tuple(int(i) for i in np.unravel_index(places[run], fixed(site.stage.shape)))
        has_channel = site.axis is not None and -len(index) <= site.axis
        return run, Reached(int(values[run]), index, index[site.axis or 0] if has_channel else None)

    def _enclosed_run(self, run: int) -> EnclosedRun:
        def exact(stage: Stage) -> Ints:
            values = self.run.value(stage)
            return values[run % len(values), ...]

        if run not in self._enclosed:
            self._enclosed[run] = EnclosedRun(self.program, _exported(self.program), exact)
        return self._enclosed[run]

    def violation(self, key: SiteKey, limit: Interval) -> Reached | None:
        """Where the first run leaves the limit by the most."""
        found = [(side, self.furthest(key, side, limit[side > 0])) for side in (-1, 1)]
        excess = [(side * (best[1].value - limit[side > 0]), best[1]) for side, best in found if best]
        worst = max(excess, key=lambda pair: pair[0], default=None)
        return worst[1] if worst and worst[0] > 0 else None

    def first_break(self, key: SiteKey, limit: Interval) -> int | None:
        """The first step of the first stream at which a site leaves a limit."""
        every = self.every_step
        steps = np.flatnonzero((every.breaks(self.site(key), limit) & every.meaningful(key))[: self.steps])
        return int(steps[0]) if len(steps) else None

    def failures(self) -> list[SiteKey]:
        """The format's own claims that the first run breaks, at any step."""
        every = self.every_step
        return [
            key for key, site in self._doubtful if site.limit and every.breaks(site, site.limit)[: self.steps].any()
        ]

    def earlier_failures(self, key: SiteKey, claims: Iterable[tuple[SiteKey, Interval]]) -> list[SiteKey]:
        """The claims, and the format's own, that the first run breaks before it gets to a site."""
        candidates = {(k, site.limit) for k, site in self._doubtful if site.limit} | set(claims)
        found = []
        for other, limit in sorted(candidates, key=lambda c: self._places[c[0]]):
            steps = self.steps - (self._places[other] >= self._places[key])
            if steps and other != key and self.every_step.breaks(self.site(other), limit)[:steps].any():
                found.append(other)
        return list(dict.fromkeys(found))
