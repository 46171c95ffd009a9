"""The furthest values that inputs of the whole graph are known to reach."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay, SiteKey
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.decide.ledger import Ledger
from prover.graph.inputs import Inputs, bind_inputs, cut, named_inputs, steps_of
from prover.graph.program import Program
from prover.graph.run import Endless, Run
from prover.verdicts.judge import Judge
from prover.verdicts.results import Counterexample, Sample
from prover_encodings.algebra import contains, signed, signed_bits
from prover_encodings.sites import Role

_PATIENCE = 1024  # turns of a loop, on an input that is only a try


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
    held = min(max(value, lo), hi) if claim.saturates else wrapped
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
    )


class Refuter:
    """Refutes claims with one input. It is replayed afresh, just as it will be saved."""

    def __init__(self, judge: Judge, ranges: RangeAnalysis, inputs: Inputs, sample: Sample) -> None:
        self._judge, self.sample = judge, sample
        self.replay = Replay.of(judge.program, ranges, inputs)
        self._example = judge.export.run(self.replay.program, bind_inputs(judge.program.graph, sample.arrays))

    def refute(self, claim: Claim, refuted: Iterable[Claim]) -> Counterexample | None:
        """If the input breaks the claim."""
        if failure := _described(self.replay, claim, self.sample, refuted):
            self._judge.refute(claim, self._example)
        return failure


@dataclass(frozen=True)
class Record:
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
        self.records: dict[tuple[SiteKey, int], Record] = {}
        self.broken: dict[Claim, Counterexample] = {}
        self.masked: set[SiteKey] = set()
        """Sites seen to break a claim only on runs that had already failed fatally."""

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
                found, known = replay.furthest(key, side), self.value(key, side)
                if found and (known is None or side * found[1].value > side * known):
                    number, value = found[0], found[1].value
                    assert contains(ranges.ends(site.stage), (value, value)), f"a run contradicts the range of {key}"
                    if number not in kept:
                        run, step = divmod(number, replay.steps)
                        place = (run, slice(step + 1)) if program.states else (run, ...)
                        inputs = {tensor: values[place].copy() for tensor, values in batch.items()}
                        origin = origins[run] if origins else ""
                        kept[number] = inputs, Sample(named_inputs(program.graph, inputs), origin=origin)
                    self.records[key, side] = record = Record(value, found[1].index, program, *kept[number])
                    self._confirm(key, record, confirmations)
            if any(c.limit and c not in self.broken and replay.breaks(site, c.limit).any() for c in self._claims[key]):
                self.masked.add(key)

    def _confirm(self, key: SiteKey, record: Record, refuters: dict[Sample, Refuter]) -> None:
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

    def _shortened(self, claim: Claim, record: Record) -> Inputs:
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
