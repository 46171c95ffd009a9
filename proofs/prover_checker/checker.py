"""Checks evidence about one program.

Ranges are checked by induction along the program. For each stage, the checker's own rule on the stated ranges of its
arguments, cut down by any certificates, must lie inside the stated range. How a range was found plays no part.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from . import exact, lines, runs
from .errors import Rejected, Tick, require
from .evidence import Certificate, Claim, Evidence, Lines, Program, Ranges
from .integers import Bounds, fits, span, uniform, within
from .rules import check_form, guards_hold, rule
from .solver import Query, Solve


class Checked(NamedTuple):
    """Ranges that have been accepted."""

    program: Program
    ranges: Ranges
    certified: set[int]  # the stages that have certificates
    by_element: set[int]  # the sums that were bounded element by element
    on_sizes: set[int]  # the stages that rest on a certificate that was checked at only some sizes
    queries: list[Query]  # about cones, which Z3 found to hold


class Checker:
    """It remembers what it has accepted, so checking again is quick."""

    def __init__(self, program: Program, solve: Solve, tick: Tick) -> None:
        check_form(program)
        self.program, self._solve, self._tick = program, solve, tick
        self._accepted: dict[Certificate, list[Query]] = {}  # with what Z3 was asked for each
        self._constants = {i: Bounds(*[s.params["data"]] * 2) for i, s in enumerate(program) if s.op == "constant"}
        self._ramps: dict[object, object] = {}
        self._steps: dict[int, tuple[list[object], bool]] = {}

    def accept(self, certificates: Iterable[Certificate]) -> None:
        """Checks that each shows its bounds from its premises. Whether those hold is for `check_ranges`."""
        news = [certificate for certificate in certificates if certificate not in self._accepted]
        for certificate in news:
            top, premises = certificate.stage, certificate.premises
            require(0 <= top < len(self.program), f"there is no stage {top}")
            in_order = certificate.method == "every input" or max(premises, default=0) < top  # or of an earlier step
            require(in_order, f"a premise for stage {top} does not come before it")
            for index, bounds in (*premises.items(), (top, certificate.bounds), (top, certificate.known)):
                self._check_shape(index, bounds)
            if isinstance(certificate.method, Lines):
                lines.check(self.program, certificate, certificate.method, self._ramps, self._tick)
                self._accepted[certificate] = []
            elif certificate.method != "every input":
                self._accepted[certificate] = exact.check(self.program, certificate, self._solve, self._tick)
        if swept := [certificate for certificate in news if certificate not in self._accepted]:
            runs.check_every_input(self.program, swept, self._tick)
            self._accepted |= {certificate: [] for certificate in swept}

    def _check_shape(self, index: int, bounds: Bounds) -> None:
        shape = self.program[index].shape
        for lengths in {bounds.lo.shape, bounds.hi.shape} - {(1,) * len(shape)}:
            suits = len(lengths) == len(shape) and all(n in (1, m) for n, m in zip(lengths, shape, strict=True))
            require(suits, f"a range of stage {index} does not suit its shape")
        require(not np.count_nonzero(bounds.hi < bounds.lo), f"a range of stage {index} is empty")

    def check_ranges(self, stated: Ranges, certificates: Sequence[Certificate]) -> Checked:
        ranges = {**stated, **self._constants}
        require(ranges.keys() == set(range(len(self.program))), "not every stage has a range")
        self.accept(certificates)
        by_stage, free, on_sizes = defaultdict(list), set[int](), set[int]()
        for certificate in certificates:
            by_stage[certificate.stage].append(certificate)
        for index, stage in enumerate(self.program):
            own = by_stage.get(index, [])
            sources = (*stage.args, *(guard for guard, _ in stage.guards), *(i for c in own for i in c.premises))
            basis: list[object] = [ranges[index], *own, *(ranges[source] for source in sources)]
            earlier = self._steps.get(index, ([], False))[0]
            if stage.op != "constant" and list(map(id, earlier)) != list(map(id, basis)):
                self._tick()
                self._steps[index] = basis, self._check_range(index, ranges, own)
            if None in stage.shape or not free.isdisjoint(stage.args):
                free.add(index)
            if (own and index in free) or not on_sizes.isdisjoint(sources):
                on_sizes.add(index)
        if any(stage.op == "carry" and stage.args[1] in on_sizes for stage in self.program):
            on_sizes = set(ranges)
        by_element = {index for index, (_, needed) in self._steps.items() if needed}
        queries = [query for certificate in certificates for query in self._accepted[certificate]]
        return Checked(self.program, ranges, set(by_stage), by_element, on_sizes, queries)

    def _check_range(self, index: int, ranges: Ranges, certificates: Sequence[Certificate]) -> bool:
        """Returns whether it took a range for each element."""
        stage = self.program[index]
        self._check_shape(index, ranges[index])
        for source, premise in (pair for certificate in certificates for pair in certificate.premises.items()):
            require(within(ranges[source], premise), f"stage {source} does not meet a premise for stage {index}")
        can_refine = stage.op in ("dot", "largest") and None not in self.program[stage.args[0]].shape
        for by_element in (False, True) if can_refine else (False,):
            if guards_hold(stage, ranges):
                known = rule(self.program, stage, [ranges[arg] for arg in stage.args], by_element)
            else:
                known = uniform(stage.params["register"], len(stage.shape))
            self._check_shape(index, known)
            for certificate in certificates:
                if within(known, certificate.known):
                    lo, hi = certificate.bounds  # a spare axis keeps scalars arrays
                    known = Bounds(np.maximum(known.lo[None], lo)[0, ...], np.minimum(known.hi[None], hi)[0, ...])
            if within(known, ranges[index]):
                return by_element
        raise Rejected(f"the range of stage {index} ({stage.op}, node {stage.node}) does not follow from those before")


def check_claim(checked: Checked, claim: Claim) -> None:
    inside = fits(span(checked.ranges[claim.stage]), claim.limit)
    require(inside, f"the range of {claim.site} of node {claim.node} does not prove its claim")


def check(evidence: Evidence, stated: str, solve: Solve, tick: Tick) -> Checked:
    """Raises `Rejected` unless the evidence bears out each outcome, and those the `stated` verdict."""
    checked = Checker(evidence.program, solve, tick).check_ranges(evidence.ranges, evidence.certificates)
    for outcome in evidence.outcomes:
        if outcome.verdict == "proved":
            check_claim(checked, outcome.claim)
    refuted = [outcome for outcome in evidence.outcomes if outcome.verdict == "refuted"]
    examples = dict(enumerate(evidence.counterexamples))
    require(all(outcome.counterexample in examples for outcome in refuted), "a counterexample is missing")
    for number, example in examples.items():
        replay = runs.Replay(evidence.program, evidence.requirements, example, tick)
        for outcome in (outcome for outcome in refuted if outcome.counterexample == number):
            replay.check(outcome.claim, checked.ranges)
    verdicts: set[str] = {outcome.verdict for outcome in evidence.outcomes if outcome.counts} or {"unknown"}
    verdicts |= {verdict for verdict, _ in evidence.remarks}
    found = "refuted" if "refuted" in verdicts else "proved" if verdicts == {"proved"} else "unknown"
    require(found == stated, f"it says {stated}, but its evidence says {found}")
    return checked
