"""Runs one input, node by node, against the tensors that a real runtime has shown."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.graph.inputs import Inputs
from prover.graph.program import Program, to_integers
from prover.graph.run import Run
from prover.replay.allowance import Allowance, loose_stages
from prover.replay.cutting import cut
from prover.replay.results import Broken, Difference, Number, Place, Tally
from prover.verdicts.export import Export
from prover.verdicts.plain import integer_array
from prover_checker import evidence
from prover_checker.integers import Bounds
from prover_encodings.algebra import Ints, contains
from prover_encodings.errors import NeedsShape
from prover_encodings.floats import FINITE_ORDINALS, ORDINALS, from_ordinals
from prover_encodings.operators.faults import FAILURES
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import describe, is_fixed
from prover_encodings.sites import INTEGER_TYPES, Role, Site
from prover_encodings.stage import Stage

Shown = Mapping[int, NDArray[Any]]
"""Real values by tensor number, with a leading axis of steps. Without state there is one step."""

_FREED_EVERY = 16  # nodes


class _Fit(IntEnum):
    """A tensor has the greatest of any step."""

    EQUAL = 0
    WITHIN = 1
    NOT_JUDGED = 2
    DIFFERS = 3


@dataclass
class Judgement:
    """The first `difference`, and the first claim that is `broken`, or the fatal one at which it has ended."""

    difference: Difference | None = None
    broken: Broken | None = None
    fits: dict[int, _Fit] = field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        return self.broken is not None and self.broken.fatal

    def tally(self, shown: Iterable[int]) -> Tally:
        fits = [self.fits.get(index, _Fit.NOT_JUDGED) for index in shown]
        return Tally(*map(fits.count, (_Fit.EQUAL, _Fit.WITHIN, _Fit.DIFFERS, _Fit.NOT_JUDGED)))


def can_compare(program: Program, index: int) -> bool:
    """Whether a tensor has one value in a step, of a type and a shape that we hold."""
    stage, tensor = program.tensors[index], program.graph.tensors[index]
    is_held = tensor.dtype == "float32" or (tensor.is_integer and tensor.numpy_type.name == tensor.dtype)
    return is_held and stage.index >= 0 and stage not in program.loops.around and is_fixed(stage.shape)


def numbers(stage: Stage, values: Ints) -> NDArray[Any]:
    """From how a stage holds them."""
    return from_ordinals(values) if stage.is_float else values


def number(values: NDArray[Any], at: int) -> Number:
    return str(values.flat[at] if values.dtype.kind == "f" else int(values.flat[at]))


class Referee:
    """For a program with fixed shapes, and the tensors of which a runtime gives values of the right form."""

    def __init__(self, whole: Program, shown: Iterable[int]) -> None:
        self.graph = whole.graph
        self.program, self._copies = cut(whole, shown)
        self._proved = RangeAnalysis(self.program)

    @cached_property
    def _exported(self) -> evidence.Program:
        return Export(self.program).stages

    def _is_doubtful(self, site: Site) -> bool:
        return site.limit is not None and not contains(site.limit, self._proved.ends(site.stage))

    @property
    def may_stop_unseen(self) -> bool:
        """Whether a fatal claim may break on values that a run does not know for sure."""
        loose = loose_stages(self.program)
        return any(site.fatal and site.stage in loose and self._is_doubtful(site) for _, site in self.program.sites())

    def judged(self, inputs: Inputs, shown: Shown) -> Judgement:
        program, found = self.program, Judgement()
        real = {index: self._held(index, values) for index, values in shown.items()}
        streams = {i: values if self.graph.states else values[None] for i, values in inputs.items()}
        streams |= {copy: real[index] for index, copy in self._copies.items()}
        floats = (index for index in self._copies if shown[index].dtype.kind == "f")
        nans = {self._copies[index]: np.isnan(shown[index]) for index in floats}
        nans = {copy: mask for copy, mask in nans.items() if mask.any()}
        loose, carried = loose_stages(program, [program.inputs[copy] for copy in nans]), dict[Stage, Bounds]()

        for step, run in enumerate(_steps(program, streams)):
            unknown = {program.inputs[i]: _any_where(mask[step], streams[i][step]) for i, mask in nans.items()}
            ranges = Allowance(self._proved, self._exported, run, loose, carried | unknown)
            self._judge_step(run, ranges, {index: values[step] for index, values in real.items()}, step, found)
            if found.has_ended:
                break
            states = [state for state in program.states.values() if state in loose and shown]
            carried = {state: ranges.range(program.nexts[state]) for state in states}
        return found

    def _held(self, index: int, values: NDArray[Any]) -> Ints:
        """An infinite ordinal stands for a NaN too."""
        is_float = values.dtype.kind == "f"
        return to_integers(
            self.graph.tensors[index], np.where(np.isnan(values), np.inf, values) if is_float else values
        )

    def _judge_step(self, run: Run, ranges: Allowance, real: Mapping[int, Ints], step: int, found: Judgement) -> None:
        graph, program = self.graph, self.program
        # A fault of the file as a whole comes last in the graph, but spoils all of it.
        order = sorted(graph.order, key=lambda n: bool(graph.nodes[n].outputs) or not _is_failure(program, n))
        for place, node in enumerate(order):
            broken = list(self._broken(run, node, step))
            fatal = next((each for each in broken if each.fatal), None)
            found.broken = fatal or found.broken or next(iter(broken), None)
            if fatal:
                return
            for index in (index for index in graph.nodes[node].outputs if index in real):
                self._compare(run, ranges, index, real[index], step, found)
            if place % _FREED_EVERY == 0:
                run.keep_only(program.tensors.values())
        for index in (index for index in real if index not in graph.producers):
            self._compare(run, ranges, index, real[index], step, found)

    def _broken(self, run: Run, node: int, step: int) -> Iterator[Broken]:
        for site in self.program.nodes[node].sites:
            if not site.limit or site.role is Role.WRAP or self.program.fidelity[site.stage.index] is Fidelity.NONE:
                continue
            if (site.stage.primitive.stored or self._is_doubtful(site)) and (ends := run.extremes(site.stage)):
                lo, hi = int(ends.lo[0]), int(ends.hi[0])
                if lo <= hi and not contains(site.limit, (lo, hi)):
                    value = hi if hi - site.limit[1] >= site.limit[0] - lo else lo
                    where = node, self.graph.node_place(node), site.name
                    limit = str(site.limit[0]), str(site.limit[1])
                    yield Broken(*where, str(value), limit, site.rule, site.fatal, self._step(step))

    def _step(self, step: int) -> int | None:
        return step if self.graph.states else None

    def _compare(self, run: Run, ranges: Allowance, index: int, real: Ints, step: int, found: Judgement) -> None:
        stage, real = self.program.tensors[index], integer_array(real)
        fit = self._fit(run, ranges, index, real)
        found.fits[index] = max(fit, found.fits.get(index, fit))
        if fit is _Fit.DIFFERS and found.difference is None:
            is_outside = _outside(stage, real, ranges.range(stage))
            lo, hi, real = (numbers(stage, values) for values in (*ranges.range(stage), real))
            with np.errstate(all="ignore"):
                gaps = np.fmax(lo.astype(float) - real.astype(float), real.astype(float) - hi.astype(float))
            at = int(np.where(is_outside, gaps, -1).argmax())
            place = Place(self.graph.labels[index], tuple(map(int, np.unravel_index(at, real.shape))), self._step(step))
            counts, allowed = (int(is_outside.sum()), real.size), (number(lo, at), number(hi, at))
            found.difference = Difference(*_producer(self.program, index), place, *counts, number(real, at), allowed)

    def _fit(self, run: Run, ranges: Allowance, index: int, real: Ints) -> _Fit:
        stage = self.program.tensors[index]
        has_value = self.program.fidelity[stage.index] > Fidelity.NONE
        likely = integer_array(run.value(stage)[0, ...]) if has_value else None
        if likely is not None and np.array_equal(likely, real):
            return _Fit.EQUAL
        try:
            allowed = ranges.range(stage)
        except NeedsShape:
            return _Fit.NOT_JUDGED
        if _outside(stage, real, allowed).any():
            return _Fit.DIFFERS
        least, most = INTEGER_TYPES.get(self.graph.tensors[index].dtype, FINITE_ORDINALS)
        says_nothing = likely is None or np.all((allowed.lo <= least) & (allowed.hi >= most))
        return _Fit.NOT_JUDGED if says_nothing else _Fit.WITHIN


def _outside(stage: Stage, real: Ints, allowed: Bounds) -> NDArray[np.bool_]:
    is_outside = np.asarray((real < allowed.lo) | (real > allowed.hi), bool)
    may_be_nan = stage.is_float & (real == ORDINALS[1]) & (allowed.lo == ORDINALS[0])
    return is_outside & ~np.asarray(may_be_nan, bool)


def misshapen(program: Program, index: int, values: NDArray[Any]) -> Difference | None:
    """If a runtime's steps of a tensor have another type or shape than ours."""
    graph, stage = program.graph, program.tensors[index]
    real = f"{values.dtype} {describe(values.shape[1:])}"
    ours = f"{graph.tensors[index].numpy_type} {describe(stage.shape)}"
    if real == ours:
        return None
    size = values[0].size
    return Difference(*_producer(program, index), Place(graph.labels[index], (), None), size, size, real, ours)


def _steps(program: Program, streams: Inputs) -> Iterator[Run]:
    if not program.states:
        return iter([Run(program, streams)])  # its one step is a batch of one
    batch = {program.inputs[index]: values[None] for index, values in streams.items()}
    return Run.single(program, {index: values[:1] for index, values in streams.items()}).steps(batch)


def _any_where(mask: NDArray[np.bool_], values: Ints) -> Bounds:
    return Bounds(np.where(mask, ORDINALS[0], values), np.where(mask, ORDINALS[1], values))


def _is_failure(program: Program, node: int) -> bool:
    return isinstance(program.graph.nodes[node].operator, FAILURES)


def _producer(program: Program, index: int) -> tuple[int | None, str]:
    node = program.graph.producers.get(index)
    return node, "the graph's ends" if node is None else program.graph.node_place(node)
