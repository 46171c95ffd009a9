"""Decides one pair of sides: aligns them for a proof, and hunts for an input that tells them apart."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.clock import Deadline, Progress
from prover.comparison.aligning import Aligner, Twins, aligned
from prover.comparison.certifying import admit, gap_of
from prover.comparison.confirming import confirmed
from prover.comparison.hunting import Found, Hunt
from prover.comparison.results import DataShare, First, LayerGap, Pair
from prover.comparison.sides import Sides
from prover.comparison.wording import why
from prover.data import Data, data_for
from prover.decide.decider import Decision, Settings
from prover.decide.ledger import Ledger
from prover.decide.witnesses import Refuter
from prover.graph.inputs import bind_inputs, named_inputs
from prover.graph.program import from_integers
from prover.graph.run import Run
from prover.sources.joining import Joint
from prover.verdicts.conclude import conclude
from prover.verdicts.judge import Judge, Precedents
from prover.verdicts.oracle import Oracle
from prover.verdicts.results import STOPPED, Counterexample, Report, Sample
from prover.words import counted
from prover_checker.integers import span
from prover_encodings.algebra import contains
from prover_encodings.operators.difference import SITE
from prover_encodings.shapes import fixed, size

if TYPE_CHECKING:
    from prover.decide.rounds import Rounds

_FEW = 4
_MOST_SPOTS = 3
_GENERATIONS = 12
_TIES = 16


class PairWork:
    """Unless it goes `far`, it stops at the first input that differs."""

    def __init__(
        self, joint: Joint, request: Request, settings: Settings, oracle: Oracle,
        deadline: Deadline, progress: Progress, far: bool = True,
    ) -> None:  # fmt: skip
        self._joint, self._request, self._settings = joint, request, settings
        self._deadline, self._progress, self._far = deadline, progress, far
        self.program = program = request.lower(joint.graph)
        self._data = data_for(joint.graph, settings.data) if settings.data else Data()
        self.judge = Judge(program, request.demands(program), deadline, precedents=Precedents(oracle))
        self._ledger, self._sides = Ledger(self.judge, deadline), Sides(joint, program, self.judge.export.stages)
        self._local: Aligner | None = None
        self._whole: Aligner | None = None
        self._hunt: Hunt | None = None
        self._rounds: Rounds | None = None
        self._broken: dict[Claim, Counterexample] = {}
        self._refuted_by: Found | None = None
        self._samples: dict[Found, Sample] = {}
        self._share: DataShare | None = None
        self.turns = self._work()
        self.is_finished = False

    # The schedule

    def _work(self) -> Iterator[None]:
        self._ledger.seal()
        self._begin_hunt()
        yield
        self._align()
        yield
        self._hunt_by_layer()
        if not self._is_decided:
            self._hunt_at_ties()
        if not self._is_decided:
            yield from self._close_in()
        if self._hunt and self._hunt.is_possible and not self._is_equal and self._far:
            yield
            self._go_further(self._hunt)
        self.is_finished = True

    @property
    def _claims(self) -> list[Claim]:
        return [claim for claim in self.judge.demands.claims if claim.site == SITE]

    @property
    def _is_equal(self) -> bool:
        return all(self._ledger.ranges.ends(stage) == (0, 0) for stage in self._sides.differences)

    @property
    def _is_decided(self) -> bool:
        return self._ledger.meets_every_limit or bool(self._failures)

    @property
    def _failures(self) -> dict[Claim, Counterexample]:
        """A broken claim of one side's own shows no difference, unless it is a premise of the question."""
        found = (self._rounds.witnesses.broken if self._rounds else {}) | self._broken
        sites = {claim: self.program.nodes[claim.node].site(claim.site) for claim in found}
        return {claim: found[claim] for claim, site in sites.items() if site.name == SITE or site.premise}

    @property
    def _unmet(self) -> Claim | None:
        """The first of the sides' own claims that their ranges do not prove."""
        claims = (claim for claim in self.judge.demands.claims if claim.site != SITE)
        return next((claim for claim in claims if not self._ledger.meets(claim)), None)

    def _align(self) -> None:
        """Layer by layer first. If that finds nothing but equal layers, it is the proof."""
        if not self._sides.is_fixed:
            return
        self._progress("aligning", 0, 1)
        assert self.judge.sealed
        ranges, tick = self.judge.sealed.checked.ranges, self._deadline.check
        local = aligned(self._sides, ranges, tick, isolates=True)
        whole = aligned(self._sides, ranges, tick, isolates=False) if local.has_supposed else local
        gaps = {stage: gap for stage in self._sides.differences if (gap := gap_of(whole.relations, stage))}
        equal = [stage for stage, gap in gaps.items() if span(gap) == (0, 0)]
        doubted = set(equal) - confirmed(self._ledger.ranges, whole.links, equal, self._deadline)
        self._local, self._whole = local, None if doubted else whole
        for stage, claim in zip(self._sides.differences, self._claims, strict=True):
            if stage in gaps.keys() - doubted and claim.limit and contains(claim.limit, span(gaps[stage])):
                admit(self._ledger, whole.links, stage, gaps[stage])
        self._ledger.seal()

    def _begin_hunt(self) -> None:
        """A few runs show most differences. They are also a second opinion on a proof, from other code."""
        self._hunt = hunt = Hunt(
            self._sides, self._ledger.ranges, self._classifies, self._settings.seed, self._deadline
        )
        if hunt.is_possible:
            hunt.guess(_FEW)
            self._refute(hunt)

    def _hunt_by_layer(self) -> None:
        if (hunt := self._hunt) and hunt.is_possible:
            proved = self._whole.twins if self._whole and not self._is_equal else []  # a proof gets a second opinion
            hunt.watch(self._local.twins if self._local else [], proved)
            self._run_data(hunt)
            self._progress("trying random inputs", 0, 1)
            hunt.guess(0 if self._is_equal else _FEW if self._is_decided and not self._far else 2 * hunt.count)
            self._refute(hunt)

    def _hunt_at_ties(self) -> None:
        hunt, spots = self._hunt, self._local.spots if self._local else []
        if hunt and hunt.is_possible and spots and hunt.is_on_scores(spots[0]):
            for turn in range(_TIES):
                self._progress("trying inputs between two classes", turn, _TIES)
                if any(self._refute(hunt) for _ in hunt.at_a_tie(spots[0])):
                    return

    def _close_in(self) -> Iterator[None]:
        """The aimed search takes turns with the ordinary tactics, which may try every input or tighten a range."""
        from prover.decide.rounds import Rounds

        claims, hunt = self.judge.demands.claims, self._hunt
        self._rounds = Rounds(self._ledger, self._request, claims, self._settings.seed, self._progress)
        turns, spots = self._rounds.turns(), self._local.spots[:_MOST_SPOTS] if self._local else []
        is_ordinary_over = False
        for number in itertools.count():
            if hunt and hunt.is_possible:
                self._progress(f"aiming at what differs, round {number + 1}", 0, 1)
                for spot in spots * (number + 1):
                    hunt.aim(spot)
                    hunt.evolve(2)
                    if self._refute(hunt):
                        return
                hunt.guess(hunt.count * (2 << min(number, 4)))
                if self._refute(hunt):
                    return
            yield
            untrusted = self._untrusted
            is_ordinary_over = is_ordinary_over or next(turns, True) is True
            if self._untrusted < untrusted and not self._is_decided:
                self._ledger.seal()
                self._align()
            if self._is_decided or (is_ordinary_over and not (hunt and hunt.is_possible and spots and number < 8)):
                return

    @property
    def _untrusted(self) -> int:
        """How many registers may yet overflow, as far as the ranges know."""
        return sum(not self._ledger.ranges.trusted(stage) for stage in self.program.stages if stage.guards)

    def _go_further(self, hunt: Hunt) -> None:
        self._progress("looking for the furthest difference", 0, 1)
        if self._failures:
            for failure in self._failures.values():
                hunt.measure({t: v[None] for t, v in bind_inputs(self.program.graph, failure.inputs).items()})
            hunt.evolve(_GENERATIONS)
            self._refute(hunt)
        for _ in range(3):
            if not hunt.top_class and self._classifies:
                hunt.guess(hunt.count)
                hunt.between_classes()
        self._refute(hunt)

    def _refute(self, hunt: Hunt) -> bool:
        """With the input that goes furthest, if that is past the tolerance."""
        found = hunt.furthest
        if found and found is not self._refuted_by and found.steps > (self._request.tolerance or 0):
            self._refuted_by = found
            refuter = Refuter(self.judge, self._ledger.ranges, found.inputs, self._sample(found))
            for claim in self._claims:
                if failure := refuter.refute(claim, ()):
                    self._broken[claim] = failure
        return bool(self._broken)

    def _sample(self, found: Found) -> Sample:
        """One for each input, which is then saved once."""
        arrays = named_inputs(self.program.graph, found.inputs)
        return self._samples.setdefault(found, Sample(arrays, origin=found.origin))

    @cached_property
    def _classifies(self) -> bool:
        """Whether there is one output, a list of scores that is shorter than the input."""
        (scores, *others), inputs = self._sides.differences, self.program.inputs.values()
        count = size(scores.shape)
        return not others and 1 < count < sum(size(x.shape) for x in inputs) and count in fixed(scores.shape)

    def _run_data(self, hunt: Hunt) -> None:
        """For at most half of the time."""
        graph, share, counts = self.program.graph, Deadline.after(self._deadline.left / 2), np.zeros(3, int)
        inputs, at_once = self._data.inputs, 1 if graph.states else hunt.count
        for first in range(0, len(inputs), at_once):
            if first and share.left <= 0:
                return
            self._progress("running your inputs", first, len(inputs))
            some = inputs[first : first + at_once]
            bound = [bind_inputs(graph, each.arrays) for each in some]
            batch = {tensor: np.stack([one[tensor] for one in bound]) for tensor in bound[0]}
            found = hunt.start_from(batch, [each.name for each in some])
            counts += len(some), np.count_nonzero(found.steps), np.count_nonzero(found.top_differs)
            self._share = DataShare(int(counts[0]), int(counts[1]), int(counts[2]) if self._classifies else None)

    # The result

    def result(self, model: str, names: tuple[str, str], stopped: str) -> tuple[Decision, Pair]:
        report = conclude(model, self.judge, self._failures, self._ledger.methods)
        report.stopped, report.warnings = stopped, report.warnings + self._data.warnings
        report.data_given = len(self._data.inputs) + len(self._data.outside)
        report.data_run = self._share.inputs if self._share else 0

        pair, hunt = Pair(names, report.verdict, layers=self._layers(), data=self._share), self._hunt
        pair.proved, pair.is_trivial = self._proved()
        failures = [result.counterexample for result in report.claims if result.counterexample and result.site == SITE]
        seen = [abs(failure.value) for failure in failures] + ([hunt.furthest.steps] if hunt and hunt.furthest else [])
        pair.reached = max(seen, default=None)
        if failures:
            pair.counterexample = max(failures, key=lambda failure: abs(failure.value)).sample
            pair.for_second = self._for_second(pair.counterexample)
        if hunt and hunt.top_class:
            run = Run.single(self.program, hunt.top_class.inputs)
            second, first = (int(run.value(arg).argmax()) for arg in self._sides.differences[0].args)
            pair.top_class, pair.classes = self._sample(hunt.top_class), (first, second)
        pair.first = self._first()
        pair.reason = self._reason(report, pair)
        report.claims = [
            replace(r, reason=r.reason or pair.reason) if r.verdict == "unknown" else r for r in report.claims
        ]
        return Decision(report, self.judge), pair

    def _own(self, twins: Twins) -> tuple[int, str, str] | None:
        """The number, name and operator of the first side's node, if its model has that, and it gives integers."""
        graph = self.program.graph
        node = graph.producers.get(twins.tensors[0])
        number = None if node is None else self._joint.numbers[node]
        if node is None or number is None or not graph.tensors[twins.tensors[0]].is_integer:
            return None
        return number, graph.node_name(node), graph.nodes[node].source_op or graph.nodes[node].operator.name

    def _layers(self) -> list[LayerGap]:
        whole = {twins.b: twins for twins in self._whole.twins} if self._whole else {}
        reached, layers = self._hunt.reached if self._hunt else {}, dict[int, LayerGap]()
        for twins in self._local.twins if self._local else ():
            if own := self._own(twins):
                same = twins.b in whole and (whole[twins.b].a, whole[twins.b].offset) == (twins.a, twins.offset)
                proved = whole[twins.b].steps if same else twins.trivial
                seen = reached[twins.b].steps if twins.b in reached else 0 if proved == 0 else None
                layer = LayerGap(*own, twins.steps, proved, seen, 0 < proved >= twins.trivial)
                layers[own[0]] = max(layers.get(own[0], layer), layer, key=lambda each: (each.local, each.proved))
        return [layers[number] for number in sorted(layers)]

    def _proved(self) -> tuple[int | None, bool]:
        """The bound on the outputs, and whether their ranges alone give it."""
        if self.judge.sealed is None:
            return None, False
        ranges, steps, trivial = self.judge.sealed.checked.ranges, 0, 0
        for stage in self._sides.differences:
            bound = widest = max(map(abs, span(ranges[stage.index])))
            if stage.args:
                (lo, hi), (least, most) = (span(ranges[arg.index]) for arg in stage.args)
                widest = max(hi - least, most - lo)
                gap = self._whole and gap_of(self._whole.relations, stage)
                bound = min(bound, max(map(abs, span(gap)))) if gap else bound
            steps, trivial = max(steps, bound), max(trivial, widest)
        return steps, 0 < steps >= trivial

    def _first(self) -> First | None:
        for twins in self._local.twins if self._local and not self._is_equal else ():
            if twins.steps and (own := self._own(twins)):
                return First(*own, why(self.program, twins, self._hunt.reached.get(twins.b) if self._hunt else None))
        return None

    def _for_second(self, sample: Sample) -> Sample | None:
        program, inputs = self.program, bind_inputs(self.program.graph, sample.arrays)
        run, arrays = Run.single(program, inputs), {}
        run = run.every_step() if program.states else run
        for name, tensor in self._joint.inputs.items():
            values = from_integers(program.graph.tensors[tensor], run.value(program.tensors[tensor]))
            arrays[name] = values if program.states else values[0]
        alike = arrays.keys() == sample.arrays.keys() or len(arrays) == 1
        is_same = alike and all(
            a.dtype == b.dtype and np.array_equal(a, b)
            for a, b in zip(arrays.values(), sample.arrays.values(), strict=False)
        )
        return None if is_same else Sample(arrays)

    def _reason(self, report: Report, pair: Pair) -> str:
        scope = "every stream of inputs, of any length" if report.has_state else "every input"
        unit = "float32 " * any(stage.args and stage.args[1].is_float for stage in self._sides.differences)
        if report.verdict == "proved":
            within = f"within {counted(pair.proved, 'step')}" if pair.proved else "equal"
            return f"the outputs are {within} for {scope}"
        if pair.counterexample and pair.reached:
            return f"an input takes the outputs {counted(pair.reached, 'step').replace(' ', f' {unit}')} apart"
        if report.verdict == "refuted":
            return next(result.claim.rule for result in report.claims if result.verdict == "refuted")
        if report.not_modelled:
            return report.reason.split(" open; ", 1)[-1]
        reasons = ["no input was found that takes the outputs further apart than the tolerance"]
        if unmet := self._unmet:
            reasons.append(f"but a claim of one side is not proved, which `prove` decides: {unmet.rule}")
        elif pair.first:
            reasons.append(f"but node {pair.first.node} can differ")
        elif self._untrusted:
            reasons.append("but a register may overflow, which `prove` decides")
        else:
            reasons.append("but the two sides could not be aligned")
        return ", ".join(reasons) + (f"; {STOPPED[report.stopped]}" if report.stopped else "")
