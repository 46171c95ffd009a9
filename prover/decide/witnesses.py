"""The furthest values that inputs of the whole graph are known to reach."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prover.analysis.arithmetics import kept_by_format
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Reached, Replay, SiteKey
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.decide.ledger import Ledger
from prover.graph.inputs import Inputs, bind_inputs, cut, named_inputs, steps_of
from prover.graph.program import Program
from prover.graph.run import Endless, Run
from prover.verdicts.judge import Judge
from prover.verdicts.plain import integer_array
from prover.verdicts.results import Counterexample, Sample
from prover_checker import evidence
from prover_encodings.algebra import Interval, contains, signed, signed_bits
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import fixed
from prover_encodings.sites import Role
from prover_encodings.stage import Stage

_PATIENCE = 1024
"""Given up past it: turns of a loop in a search, beyond the length of what the loop carries."""


def _described(replay: Replay, claim: Claim, sample: Sample, refuted: Iterable[Claim]) -> Counterexample | None:
    reached = claim.limit and replay.violation(claim.key, claim.limit)
    if not (reached and claim.limit):
        return None
    (lo, hi), value = claim.limit, reached.value
    role, is_register = replay.site(claim.key).role, hi > lo and (hi - lo + 1).bit_count() == 1
    # Any other range of a value would be given the narrowest register that holds it.
    least, most = claim.limit if is_register else signed(signed_bits(lo, hi))
    wraps = role is not Role.CONDITION and (is_register or role is not Role.PROBE)
    wrapped = (value - least) % (most - least + 1) + least if wraps else None
    held, fate = (min(max(value, lo), hi), "clamps to") if claim.saturates else (wrapped, "wraps to")
    if kept := kept_by_format(replay.program, claim):
        held, fate = _kept_value(replay, claim, kept, reached), "becomes"
    alongside = (c for c in refuted if (c.source, c.option) == (claim.source, claim.option))
    after = replay.earlier_failures(claim.key, [(other.key, other.limit) for other in alongside if other.limit])
    return Counterexample(
        sample,
        value,
        reached.index,
        reached.channel,
        held,
        tuple(after),
        replay.steps if replay.program.states else None,
        fate,
    )


def _breaking_element(replay: Replay, claim: Claim) -> int | None:
    """Inside a sum, which the checker is slow to go through whole."""
    stage = replay.site(claim.key).stage
    reached = None if stage.primitive.stored or not claim.limit else replay.violation(claim.key, claim.limit)
    return int(np.ravel_multi_index(reached.index, fixed(stage.shape))) if reached else None


def _kept_value(replay: Replay, claim: Claim, kept: Stage, reached: Reached) -> int | None:
    """None if the model does not work it out, or if the failing value is only a bound."""
    stage = replay.site(claim.key).stage
    if kept not in replay.program.stages or replay.run.value(stage)[(0, *reached.index)] != reached.value:
        return None
    return int(replay.run.value(kept)[(0, *reached.index)])


class Refuter:
    """Refutes claims with one input. It is replayed afresh, just as it will be saved."""

    def __init__(self, judge: Judge, ranges: RangeAnalysis, inputs: Inputs, sample: Sample) -> None:
        self._judge, self.sample = judge, sample
        self.replay = Replay.of(judge.program, ranges, inputs)
        self._example = judge.export.run(self.replay.program, bind_inputs(judge.program.graph, sample.arrays))

    def refute(self, claim: Claim, refuted: Iterable[Claim]) -> Counterexample | None:
        """If the input breaks the claim."""
        failure = _described(self.replay, claim, self.sample, refuted)
        if failure is None:
            return None
        is_enclosed = self.replay.program.fidelity[self.replay.site(claim.key).stage.index] is Fidelity.ENCLOSED
        may_lose = self._has_lost_before(self.replay.site(claim.key).stage)
        needs_loss = bool(may_lose and claim.limit and not self._lossless.violation(claim.key, claim.limit))
        if needs_loss and (is_enclosed or not self._lossy.isdisjoint(self.replay.program.loops.around)):
            return None
        example = self._with_results if is_enclosed or needs_loss else self._example
        as_checked = self._lossless if may_lose and not (is_enclosed or needs_loss) else self.replay
        self._judge.refute(claim, example, self.replay.program, _breaking_element(as_checked, claim))
        return failure

    def _loses(self, stage: Stage) -> bool:
        """Whether it is a register that loses something on this input, as only the prover's interpreter works out."""

        def overflows(guard: Stage, limit: Interval) -> bool:
            found = self.replay.every_step.run.extremes(guard)
            return found is not None and not contains(limit, (int(found.lo.min()), int(found.hi.max())))

        is_run = stage.loss and self.replay.program.fidelity[stage.index] >= Fidelity.ENCLOSED
        return bool(is_run) and any(overflows(*guard) for guard in stage.guards)

    def _has_lost_before(self, stage: Stage) -> bool:
        program = self.replay.program
        return any(map(self._loses, program.stages if program.nexts else program.stages[: stage.index + 1]))

    @cached_property
    def _lossy(self) -> set[Stage]:
        return set(filter(self._loses, self.replay.program.stages))

    @cached_property
    def _lossless(self) -> Replay:
        return self.replay.lossless()

    @cached_property
    def _with_results(self) -> evidence.Counterexample:
        """The checker works out no float operator and no such register, so it is given their results."""
        program, run = self.replay.program, self.replay.every_step.run
        floats = [s for s in program.stages if s.primitive.fidelity is program.fidelity[s.index] is Fidelity.ENCLOSED]
        stated = [*floats, *(stage for stage in self._lossy if stage not in program.loops.around)]
        results = {s.index: np.broadcast_to(run.value(s), (self.replay.steps, *fixed(s.shape))) for s in stated}
        given = {index: integer_array(steps if program.states else steps[0, ...]) for index, steps in results.items()}
        return self._example._replace(inputs={**self._example.inputs, **dict(sorted(given.items()))})


@dataclass(frozen=True)
class Furthest:
    """`index` is where the value stands in its stage of `program`, which has the inputs' size."""

    value: int
    index: tuple[int, ...]
    program: Program
    inputs: Inputs
    sample: Sample


class Witnesses:
    def __init__(self, ledger: Ledger, request: Request, claims: Sequence[Claim]) -> None:
        self._ledger, self._request = ledger, request
        self._claims: dict[SiteKey, list[Claim]] = {}
        for claim in claims:
            self._claims.setdefault(claim.key, []).append(claim)
        self.records: dict[tuple[SiteKey, int], Furthest] = {}
        self.broken: dict[Claim, Counterexample] = {}
        self.masked: set[SiteKey] = set()
        """Sites seen to break a claim only on runs that had already failed fatally."""
        self.nearly: set[SiteKey] = set()
        """Those seen to break one with the likely results of float operators, but not with all."""

    def value(self, key: SiteKey, side: int) -> int | None:
        record = self.records.get((key, side))
        return record.value if record else None

    def offer(
        self, program: Program, batch: Inputs, keys: Iterable[SiteKey], run: Run | None = None,
        origins: Sequence[str] = (),
    ) -> None:  # fmt: skip
        """Runs a batch exactly, and keeps any input, or the start of any stream, that takes a site further.

        `origins` name the runs, if they are the user's own.
        """
        if self._request.allows({tensor: values[0] for tensor, values in batch.items()}):
            with suppress(Endless):
                run = run or Run(program, batch, patience=_PATIENCE)
                self._learn(Replay(program, self._ledger.ranges, batch, run).every_step, batch, keys, origins)

    def _learn(self, replay: Replay, batch: Inputs, keys: Iterable[SiteKey], origins: Sequence[str]) -> None:
        program, ranges = replay.program, self._ledger.ranges
        kept: dict[int, tuple[Inputs, Sample]] = {}
        confirmations: dict[Sample, Refuter] = {}
        for key in keys:
            self._ledger.context.deadline.check()
            site = replay.site(key)
            for side in -1, 1:
                if found := replay.furthest(key, side, self.value(key, side)):
                    number, value = found[0], found[1].value
                    end = ranges.ends(site.stage)[side > 0]
                    assert side * value <= side * end, f"a run contradicts the range of {key}"
                    if number not in kept:
                        run, step = divmod(number, replay.steps)
                        place = (run, slice(step + 1)) if program.states else (run, ...)
                        inputs = {tensor: values[place].copy() for tensor, values in batch.items()}
                        origin = origins[run] if origins else ""
                        kept[number] = inputs, Sample(named_inputs(program.graph, inputs), origin=origin)
                    self.records[key, side] = record = Furthest(value, found[1].index, program, *kept[number])
                    self._confirm(key, record, confirmations)
            for limit in (claim.limit for claim in self._claims[key] if claim.limit and claim not in self.broken):
                if (breaks := replay.breaks(site, limit)).any():
                    (self.nearly if (breaks & replay.meaningful(key)).any() else self.masked).add(key)
        self._ledger.judge.forget_replay()

    def _confirm(self, key: SiteKey, record: Furthest, refuters: dict[Sample, Refuter]) -> None:
        for claim in self._claims[key]:
            if claim.limit and claim not in self.broken and not contains(claim.limit, (record.value,) * 2):
                ledger, inputs, sample = self._ledger, record.inputs, record.sample
                if ledger.program.states and (shorter := self._shortened(claim, record)) is not inputs:
                    inputs, sample = shorter, Sample(named_inputs(ledger.program.graph, shorter), origin=sample.origin)
                if sample not in refuters:
                    refuters.clear()
                    refuters[sample] = Refuter(ledger.judge, ledger.ranges, inputs, sample)
                if failure := refuters[sample].refute(claim, self.broken):
                    self.broken[claim] = failure

    def _shortened(self, claim: Claim, record: Furthest) -> Inputs:
        """Cuts a stream after its first failure and, unless it is the user's, bisects for how much more can go."""

        def failing(part: Inputs) -> Inputs | None:
            self._ledger.context.deadline.check()
            replay = Replay.of(self._ledger.program, self._ledger.ranges, part)
            step = replay.first_break(claim.key, claim.limit) if claim.limit else None
            return None if step is None else part if step + 1 == replay.steps else cut(part, slice(step + 1))

        best, too_few = failing(record.inputs) or record.inputs, 0
        while too_few + 1 < steps_of(best) and not record.sample.origin:
            count = (too_few + steps_of(best)) // 2
            if shorter := failing(cut(best, slice(-count, None))):
                best = shorter
            else:
                too_few = count
        return best
