"""Runs the user's own inputs before any search, and keeps what they reach."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from prover.analysis.replay import SiteKey
from prover.claims.request import Request
from prover.clock import Deadline, Progress
from prover.data import Data, Named
from prover.decide.goals import Agenda
from prover.decide.ledger import Ledger
from prover.decide.witnesses import Furthest, Witnesses
from prover.graph.inputs import Inputs, bind_inputs, step_shapes, steps_of
from prover.graph.program import Program
from prover.verdicts.results import Report, Witness
from prover_encodings.shapes import filled, size

_SHARE_OF_TIME = 0.5
_ELEMENTS_AT_ONCE = 1 << 22
_MOST_AT_ONCE = 1024


@dataclass(frozen=True)
class _Group:
    """Inputs of one size, and the program for that size."""

    program: Program
    inputs: list[Named]
    steps: int

    @property
    def elements(self) -> int:
        """That one run holds."""
        held = (stage for stage in self.program.stages if stage.primitive.stored and stage.data is None)
        return self.steps * sum(size(filled(stage.shape, 1)) for stage in held)

    def batches(self) -> Iterator[tuple[Program, Inputs, list[str]]]:
        count = min(_ELEMENTS_AT_ONCE // max(self.elements, 1) + 1, _MOST_AT_ONCE)
        for start in range(0, len(self.inputs), count):
            some = self.inputs[start : start + count]
            bound = [bind_inputs(self.program.graph, each.arrays) for each in some]
            yield self.program, {t: np.stack([one[t] for one in bound]) for t in bound[0]}, [each.name for each in some]


class OwnInputs:
    def __init__(self, data: Data, ledger: Ledger, request: Request, agenda: Agenda, witnesses: Witnesses) -> None:
        self._data, self._ledger, self._request = data, ledger, request
        self._agenda, self._witnesses = agenda, witnesses
        self.records: dict[tuple[SiteKey, int], Furthest] = {}
        self._tried = 0
        self._warnings: list[str] = []

    def run(self, progress: Progress) -> None:
        """Until no claim is open, and for no more than a share of the time, so that proofs get their turn."""
        if not self._data.inputs:
            return
        deadline, groups = Deadline.after(self._ledger.context.deadline.left * _SHARE_OF_TIME), self._by_size()
        total = sum(len(group.inputs) for group in groups)
        # The stages inside a sum cost ten times as much, so they come second, and for widths only on little data.
        is_little = sum(group.elements * len(group.inputs) for group in groups) <= _ELEMENTS_AT_ONCE
        for stored in (True, False) if is_little or not self._request.widths else (True,):
            done = 0
            for program, batch, names in (batch for group in groups for batch in group.batches()):
                keys = [key for key, site in self._agenda.watched().items() if site.stage.primitive.stored == stored]
                if not keys:
                    break
                if done and deadline.left <= 0:
                    inside = "" if stored else " on the stages inside sums"
                    self._warnings.append(f"in half of --timeout, it ran only {done} of your {total} inputs{inside}")
                    return
                progress("running your inputs", done, total)
                self._witnesses.offer(program, batch, keys, origins=names)
                done, self.records = done + len(names), dict(self._witnesses.records)
                self._tried = max(self._tried, done)

    def _by_size(self) -> list[_Group]:
        graph, groups, unsuited = self._ledger.program.graph, [], []
        for _, alike in itertools.groupby(sorted(self._data.inputs, key=_shapes), _shapes):
            inputs = list(alike)
            first = bind_inputs(graph, inputs[0].arrays)
            program = self._ledger.context.sizes.of(step_shapes(graph, first))
            if program and self._request.allows(first):
                groups.append(_Group(program, inputs, steps_of(first) if graph.states else 1))
            else:
                unsuited += inputs
        if unsuited:
            share = f"{len(unsuited)} of your inputs, such as {unsuited[0].name}"
            self._warnings.append(f"left out, since the model or its certificate does not allow their size: {share}")
        return groups

    def annotate(self, report: Report) -> Report:
        def reached(key: SiteKey) -> dict[int, Witness]:
            return {side: Witness(r.value, r.sample) for side in (-1, 1) if (r := self.records.get((key, side)))}

        claims = [replace(r, on_data=reached(r.claim.key)) if r.witnessed else r for r in report.claims]
        return replace(report, claims=claims, data_run=self._tried, warnings=report.warnings + self._warnings)


def _shapes(given: Named) -> list[tuple[int, ...]]:
    return [array.shape for array in given.arrays.values()]
