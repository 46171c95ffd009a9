"""Checks evidence about one program.

Ranges are checked by induction along the program. For each stage, the checker's own rule on the stated ranges of its
arguments, cut down by any certificates, must lie inside the stated range. How a range was found plays no part.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from . import affine, alignment, exact, lines, norms, runs, sweeps, validation
from .errors import Rejected, Tick, require
from .evidence import Alignment, Certificate, Claim, Evidence, Lines, Norm, Program, Ranges, Stage
from .integers import Bounds, fits, span, uniform, within
from .ramps import CheckedRamps
from .rules import guards_hold, rule
from .solver import Query, Solve


class Checked(NamedTuple):
    """Ranges that have been accepted."""

    program: Program
    ranges: Ranges
    certified: set[int]  # the stages that have certificates
    by_element: set[int]  # the sums that were bounded element by element
    on_sizes: set[int]  # the stages that rest on a certificate that was checked at only some sizes
    queries: list[Query]  # about cones, which Z3 found to hold


@dataclass
class Step:
    """One step of the induction that has been checked."""

    basis: list[object]  # all that it used; holding them keeps their identities their own
    by_element: bool


Steps = WeakValueDictionary[tuple[object, ...], Step]
"""By their stage's primitive and the identities of their basis. They last as long as some checker stands on them."""


class Checker:
    """It remembers what it has accepted, so checking again is quick. Checkers of like programs may share `steps`."""

    def __init__(self, program: Program, solve: Solve, tick: Tick, steps: Steps | None = None) -> None:
        validation.check_program(program)
        self.program = program
        self._solve = solve
        self._tick = tick
        self.constants = {
            index: Bounds(stage.params["data"], stage.params["data"])
            for index, stage in enumerate(program)
            if stage.op == "constant"
        }
        self._accepted: dict[Certificate, list[Query]] = {}  # with what Z3 was asked for each
        self._ramps = CheckedRamps(program)
        self._known = Steps() if steps is None else steps
        self._steps: dict[int, Step] = {}

    def accept(self, certificates: Iterable[Certificate]) -> None:
        """Checks that each shows its bounds from its premises. Whether those hold is for `check_ranges`."""
        swept = []
        for certificate in certificates:
            if type(certificate) is Certificate and certificate in self._accepted:
                continue
            validation.check_certificate(self.program, certificate)
            if certificate.method == "every input":  # a premise of its may be about a later stage in an earlier step
                swept.append(certificate)
                continue
            is_in_order = all(index < certificate.stage for index in certificate.premises)
            require(is_in_order, f"a premise for stage {certificate.stage} does not come before it")
            self._accepted[certificate] = self._check_cones(certificate)
        if swept:  # one sweep serves them all
            sweeps.check_every_input(self.program, swept, self._tick)
            self._accepted |= {certificate: [] for certificate in swept}

    def _check_cones(self, certificate: Certificate) -> list[Query]:
        if isinstance(certificate.method, Lines):
            lines.check(self.program, certificate, certificate.method, self._ramps, self._tick)
            return []
        if isinstance(certificate.method, Alignment):
            alignment.check(self.program, certificate, certificate.method, self._tick)
            return []
        if isinstance(certificate.method, Norm):
            found = norms.reach(self.program, certificate, certificate.method, self._tick)
            affine.check_reach(self.program, certificate, found)
            return []
        if certificate.method == "affine":
            affine.check_reach(self.program, certificate, affine.reach(self.program, certificate, self._tick))
            return []
        return exact.check(self.program, certificate, self._solve, self._tick)

    def check_ranges(self, stated: Ranges, certificates: Sequence[Certificate]) -> Checked:
        validation.check_stages_of(self.program, stated)
        ranges = {**stated, **self.constants}
        require(len(ranges) == len(self.program), "not every stage has a range")

        self.accept(certificates)
        by_stage = defaultdict(list)
        for certificate in certificates:
            by_stage[certificate.stage].append(certificate)
        self._check_steps(ranges, by_stage)

        by_element = {index for index, step in self._steps.items() if step.by_element}
        queries = [query for certificate in certificates for query in self._accepted[certificate]]
        return Checked(self.program, ranges, set(by_stage), by_element, _on_sizes(self.program, by_stage), queries)

    def _check_steps(self, ranges: Ranges, certificates: Mapping[int, Sequence[Certificate]]) -> None:
        """A step on the very same objects as an earlier one needs no second check."""
        fresh = []
        for index, stage in enumerate(self.program):
            if stage.op == "constant":
                continue
            basis = self._basis(index, ranges, certificates.get(index, ()))
            key = stage.op, len(stage.args), len(stage.guards), *map(id, basis)
            if step := self._known.get(key):
                self._steps[index] = step
            else:
                validation.check_bounds(self.program, index, ranges[index])
                fresh.append((index, key, basis))

        for index, key, basis in fresh:
            self._tick()
            by_element = self._check_range(index, ranges, certificates.get(index, ()))
            self._steps[index] = self._known[key] = Step(basis, by_element)

    def _basis(self, index: int, ranges: Ranges, certificates: Sequence[Certificate]) -> list[object]:
        """All that `_check_range` reads."""
        stage = self.program[index]
        basis = [stage.params, stage.shape, ranges[index], *certificates]
        for _, limit in stage.guards:
            basis.append(limit)
        for source in _sources(stage, certificates):
            other = self.program[source]
            basis += other.shape, other.params if other.op == "constant" else ranges[source]
        return basis

    def _check_range(self, index: int, ranges: Ranges, certificates: Sequence[Certificate]) -> bool:
        """Returns whether it took a range for each element."""
        stage = self.program[index]
        for certificate in certificates:
            for source, premise in certificate.premises.items():
                require(within(ranges[source], premise), f"stage {source} does not meet a premise for stage {index}")

        can_refine = stage.op in ("dot", "largest") and None not in self.program[stage.args[0]].shape
        for by_element in (False, True) if can_refine else (False,):
            if guards_hold(stage, ranges):
                known = rule(self.program, stage, [ranges[arg] for arg in stage.args], by_element)
            else:
                known = uniform(stage.params["register"], len(stage.shape))
            for certificate in certificates:
                if within(known, certificate.known):
                    known = _intersection(known, certificate.bounds)
            if within(known, ranges[index]):
                return by_element
        raise Rejected(f"the range of stage {index} ({stage.op}, node {stage.node}) does not follow from those before")


def _intersection(a: Bounds, b: Bounds) -> Bounds:
    lo = np.maximum(a.lo[None], b.lo)  # a spare axis keeps scalars arrays
    hi = np.minimum(a.hi[None], b.hi)
    return Bounds(lo[0, ...], hi[0, ...])


def _sources(stage: Stage, certificates: Sequence[Certificate]) -> list[int]:
    """The stages on whose ranges a stage's own rests."""
    sources = list(stage.args)
    for guard, _ in stage.guards:
        sources.append(guard)
    for certificate in certificates:
        sources += certificate.premises
    return sources


def _on_sizes(program: Program, certificates: Mapping[int, Sequence[Certificate]]) -> set[int]:
    """The stages whose ranges rest on a certificate about a stage that depends on a free length."""
    free: set[int] = set()
    found: set[int] = set()
    before = -1
    while certificates and before != len(free) + len(found):  # what is carried comes round again
        before = len(free) + len(found)
        for index, stage in enumerate(program):
            own = certificates.get(index, ())
            if None in stage.shape or not free.isdisjoint(stage.args):
                free.add(index)
            if (own and index in free) or not found.isdisjoint(_sources(stage, own)):
                found.add(index)
    return found


def check_claim(checked: Checked, claim: Claim) -> None:
    validation.check_claim(checked.program, claim)
    inside = fits(span(checked.ranges[claim.stage]), claim.limit)
    require(inside, f"the range of {claim.site} of node {claim.node} does not prove its claim")


def check(evidence: Evidence, stated: str, solve: Solve, tick: Tick) -> Checked:
    """Raises `Rejected` unless the evidence bears out each outcome, and those the `stated` verdict."""
    checker = Checker(evidence.program, solve, tick)
    validation.check_statements(evidence)
    checked = checker.check_ranges(evidence.ranges, evidence.certificates)

    for outcome in evidence.outcomes:
        if outcome.verdict == "proved":
            check_claim(checked, outcome.claim)

    for number, example in enumerate(evidence.counterexamples):
        replay = runs.Replay(evidence.program, evidence.requirements, example, tick)
        for outcome in evidence.outcomes:
            if outcome.verdict == "refuted" and outcome.counterexample == number:
                replay.check(outcome.claim, checked.ranges)

    found = _verdict(evidence)
    require(found == stated, f"it says {stated}, but its evidence says {found}")
    return checked


def _verdict(evidence: Evidence) -> str:
    of_claims = [outcome.verdict for outcome in evidence.outcomes if outcome.counts]
    verdicts = {*of_claims, *(verdict for verdict, _ in evidence.remarks)}
    if "refuted" in verdicts:
        return "refuted"
    return "proved" if of_claims and verdicts == {"proved"} else "unknown"
