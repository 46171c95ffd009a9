"""Puts evidence to the checker, and keeps what it has accepted. Verdicts come from that alone."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from prover.claims.claim import Claim, Demands, Theorem
from prover.clock import Deadline, Progress
from prover.graph.program import Program
from prover.verdicts.enclosed import EnclosedRun
from prover.verdicts.export import Export
from prover.verdicts.oracle import Oracle
from prover.verdicts.plain import Interner
from prover.verdicts.posed import Posed
from prover.workers import Workers
from prover_checker import evidence
from prover_checker.checker import Checked, Checker, Steps, check_claim
from prover_checker.errors import require
from prover_checker.integers import fits, span
from prover_checker.runs import Replay, at_size
from prover_checker.solver import Query
from prover_encodings.algebra import Interval, signed, signed_bits
from prover_encodings.exact import greatest, least
from prover_encodings.primitives.base import Fidelity

_NODES_AHEAD = 128


@dataclass
class Precedents:
    """What the judges of one model's runtimes share, so that none repeats another's work."""

    oracle: Oracle
    interner: Interner = field(default_factory=Interner)
    steps: Steps = field(default_factory=Steps)
    posed: Posed = field(default_factory=Posed)


@dataclass
class Sealed:
    """The ranges that the checker has accepted, and the certificates behind them."""

    checked: Checked
    certificates: Sequence[evidence.Certificate]
    settled: set[evidence.Claim] = field(default_factory=set)
    """The claims inside those ranges that Z3 has also found to hold."""
    theorems: set[Theorem] = field(default_factory=set)
    queries: dict[Query, None] = field(default_factory=dict)
    given_up: set[int] = field(default_factory=set)
    """The nodes on which Z3 gave up."""


class Judge:
    def __init__(
        self,
        program: Program,
        demands: Demands,
        deadline: Deadline,
        exhaustive: bool = False,
        precedents: Precedents | None = None,
    ) -> None:
        self.program, self.demands, self.exhaustive = program, demands, exhaustive
        precedents = precedents or Precedents(Oracle(Workers(), deadline))
        self.oracle, self._posed = precedents.oracle, precedents.posed
        self._deadline, self.export = deadline, Export(program, precedents.interner)
        self.checker = Checker(self.export.stages, self.oracle.statuses, deadline.check, precedents.steps)
        self.sealed: Sealed | None = None
        self.refuted: dict[Claim, evidence.Counterexample] = {}
        self.observed: set[Claim] = set()
        """Those of the refuted claims whose operands were taken from a real run."""
        self._last_replay: tuple[evidence.Counterexample, Replay, EnclosedRun] | None = None

    def span(self, claim: Claim) -> Interval | None:
        """The checked range of a claim's site. It is not read with the checker's code, lest one fault fool both."""
        if self.sealed is None:
            return None
        lo, hi = self.sealed.checked.ranges[self.program.nodes[claim.node].site(claim.site).stage.index]
        return least(lo), greatest(hi)

    def posed(self, claim: Claim) -> evidence.Claim:
        """One that asks only for a range is posed as the claim that its checked width suffices."""
        return self.export.claim(claim.node, claim.site, claim.limit or signed(signed_bits(*self.span(claim) or (0,))))

    def seal(
        self,
        ranges: evidence.Ranges,
        certificates: Sequence[evidence.Certificate],
        progress: Progress = lambda *_: None,
    ) -> None:
        """Has the checker accept the ranges, and Z3 decide the claims that they meet.

        If that is cut short, the last seal stands; the first keeps the nodes that it got to.
        """
        if not (self.sealed or certificates or self.exhaustive):
            self._ask_ahead(ranges)
        before, checked = self.sealed, self.checker.check_ranges(ranges, certificates)
        self.sealed = sealed = Sealed(checked, tuple(certificates))
        if before:
            sealed.settled, sealed.theorems, sealed.queries = set(before.settled), before.theorems, dict(before.queries)
        try:
            claims = [claim for claim in map(self.posed, self.demands.claims) if claim not in sealed.settled]
            self.decide(sealed, [c for c in claims if fits(span(checked.ranges[c.stage]), c.limit)], progress)
        except BaseException:
            self.sealed = before or sealed
            raise

    def _ask_ahead(self, ranges: evidence.Ranges) -> None:
        """Z3 may as well work while the checker does. An answer counts only if accepted ranges give its query."""
        offered = Checked(self.export.stages, {**ranges, **self.checker.constants}, set(), set(), set(), [])
        limited = (self.posed(claim) for claim in self.demands.claims if claim.limit)
        met = (claim for claim in limited if fits(span(offered.ranges[claim.stage]), claim.limit))
        nodes = itertools.islice(itertools.groupby(met, lambda claim: claim.node), _NODES_AHEAD)
        self.oracle.ask_ahead(query for _, some in nodes for query in self._queries(offered, list(some)))

    def decide(self, sealed: Sealed, claims: Iterable[evidence.Claim], progress: Progress = lambda *_: None) -> None:
        """Settles the theorems, and those of the claims that the checker and Z3 both find to hold."""
        sealed.queries |= dict.fromkeys(sealed.checked.queries)
        self._prove_theorems(sealed)
        by_node: dict[int, list[evidence.Claim]] = {}
        for claim in claims:
            check_claim(sealed.checked, claim)
            by_node.setdefault(claim.node, []).append(claim)
        # The solver works on one node while the next is written.
        ahead, behind = itertools.tee(self._queries(sealed.checked, some) for some in by_node.values())
        statuses = self.oracle.statuses(itertools.chain.from_iterable(ahead))
        for done, ((node, some), queries) in enumerate(zip(by_node.items(), behind, strict=True), 1):
            found = {next(statuses) for _ in queries}
            require(found <= {"holds", "unknown"}, f"Z3 finds that a claim on node {node} does not hold")
            if "unknown" in found:
                sealed.given_up.add(node)
            else:
                sealed.settled.update(some)
                sealed.queries |= dict.fromkeys(queries)
            progress("deciding nodes", done, len(by_node))

    def _queries(self, checked: Checked, claims: Sequence[evidence.Claim]) -> list[Query]:
        node = [stage.index for stage in self.program.nodes[claims[0].node].stages]
        return self._posed.queries(checked, node, claims, self.exhaustive, self._deadline.check)

    def _prove_theorems(self, sealed: Sealed) -> None:
        theorems = [theorem for theorem in self.demands.theorems if theorem not in sealed.theorems]
        for theorem, status in zip(theorems, self.oracle.statuses(theorem.query for theorem in theorems), strict=True):
            if status == "holds":
                sealed.theorems.add(theorem)
                sealed.queries[theorem.query] = None
            else:
                sealed.given_up.add(theorem.node)

    def refute(
        self, claim: Claim, example: evidence.Counterexample, sized: Program, element: int | None = None
    ) -> None:
        """Raises `Rejected` unless the checker's own run of the input breaks the claim, and, behind float operators,
        unless every result in their enclosures does. `sized` is the program at the size of the input, and `element` may
        say where the claim breaks."""
        if not (self._last_replay and self._last_replay[0] is example):
            self.forget_replay()
            replay = Replay(self.export.stages, self.export.requirements, example, self._deadline.check)
            stages, last = at_size(self.export.stages, example.shapes), replay.steps[-1]
            self._last_replay = example, replay, EnclosedRun(sized, stages, lambda s: last.value(s.index)[0, ...])
        (_, replay, enclosed), posed = self._last_replay, self.posed(claim)
        replay.check(posed, self.sealed.checked.ranges if self.sealed else {}, element)
        if sized.fidelity[posed.stage] < Fidelity.ALLOWED:
            is_sure = enclosed.leaves(sized.stages[posed.stage], posed.limit)
            require(is_sure, f"some result of the float operators keeps {claim.site} of node {claim.node} in its range")
        self.refuted[claim] = example

    def refute_observed(self, claim: Claim, example: evidence.Counterexample) -> None:
        """As `refute`, but the float results that the example states are taken for the runtime's own."""
        replay = Replay(self.export.stages, self.export.requirements, example, self._deadline.check)
        replay.check(self.posed(claim), self.sealed.checked.ranges if self.sealed else {})
        self.refuted[claim] = example
        self.observed.add(claim)

    def forget_replay(self) -> None:
        """Frees the values that were kept for more claims on the same input."""
        for step in self._last_replay[1].steps if self._last_replay else ():
            step.values.clear()
        self._last_replay = None
