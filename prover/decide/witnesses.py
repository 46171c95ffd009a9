"""The furthest values that inputs of the whole graph are known to reach."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prover.analysis.ledger import Ledger
from prover.analysis.replay import Replay, SiteKey
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.graph.program import Program
from prover.graph.run import Inputs, Run, named_inputs
from prover.verdicts.conclude import counterexample
from prover.verdicts.results import Counterexample, Sample
from prover_encodings.algebra import contains


@dataclass(frozen=True)
class Record:
    value: int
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

    def offer(self, program: Program, batch: Inputs, keys: Iterable[SiteKey], run: Run | None = None) -> None:
        """Runs a batch exactly, and keeps any input that takes one of the sites further."""
        if not self._request.allows({tensor: values[0] for tensor, values in batch.items()}):
            return
        replay, ranges = Replay(program, self._ledger.ranges, batch, run), self._ledger.ranges
        kept: dict[int, tuple[Inputs, Sample]] = {}
        confirmations: dict[Sample, Replay] = {}
        for key in keys:
            self._ledger.context.deadline.check()
            site = replay.site(key)
            for side in -1, 1:
                found, known = replay.furthest(key, side), self.value(key, side)
                if found and (known is None or side * found[1].value > side * known):
                    number, value = found[0], found[1].value
                    assert contains(ranges.ends(site.stage), (value, value)), f"a run contradicts the range of {key}"
                    if number not in kept:
                        inputs = {tensor: values[number, ...].copy() for tensor, values in batch.items()}
                        kept[number] = inputs, Sample(named_inputs(program.graph, inputs))
                    self.records[key, side] = record = Record(value, *kept[number])
                    self._confirm(key, record, confirmations)
            if any(c.limit and c not in self.broken and replay.breaks(site, c.limit).any() for c in self._claims[key]):
                self.masked.add(key)

    def _confirm(self, key: SiteKey, record: Record, replays: dict[Sample, Replay]) -> None:
        """Replays an input afresh, just as it will be saved, for each claim that it seems to break."""
        for claim in self._claims[key]:
            if claim.limit and claim not in self.broken and not contains(claim.limit, (record.value,) * 2):
                if record.sample not in replays:
                    replays.clear()
                    replays[record.sample] = Replay.of(self._ledger.program, self._ledger.ranges, record.inputs)
                if failure := counterexample(replays[record.sample], claim, record.sample, self.broken):
                    self.broken[claim] = failure
