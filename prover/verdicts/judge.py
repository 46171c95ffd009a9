"""Puts evidence to the checker, and keeps what it has accepted. Verdicts come from that alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from prover.claims.claim import Claim, Demands, Theorem
from prover.clock import Deadline, Progress
from prover.graph.program import Program
from prover.verdicts.export import Export
from prover_checker import evidence
from prover_checker.checker import Checker
from prover_checker.integers import fits, span
from prover_checker.queries import Checked
from prover_checker.runs import Replay
from prover_checker.solver import Query, Solve
from prover_encodings.algebra import Interval, signed, signed_bits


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
    def __init__(self, program: Program, demands: Demands, solve: Solve, deadline: Deadline, exhaustive: bool) -> None:
        self.program, self.demands, self.exhaustive = program, demands, exhaustive
        self._solve, self._deadline, self.export = solve, deadline, Export(program)
        self.checker = Checker(self.export.stages, solve, deadline.check)
        self.sealed: Sealed | None = None
        self.refuted: dict[Claim, evidence.Counterexample] = {}
        self._last_replay: tuple[evidence.Counterexample, Replay] | None = None

    def span(self, claim: Claim) -> Interval | None:
        """The checked range of a claim's site."""
        stage = self.program.nodes[claim.node].site(claim.site).stage
        return span(self.sealed.checked.ranges[stage.index]) if self.sealed else None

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
        before = self.sealed
        sealed = Sealed(self.checker.check_ranges(ranges, certificates), tuple(certificates))
        if before:
            sealed.settled, sealed.theorems, sealed.queries = set(before.settled), before.theorems, dict(before.queries)
        sealed.queries |= dict.fromkeys(query for each in certificates for query in self.checker.accepted[each])
        self.sealed = sealed
        try:
            self._decide(sealed, progress)
        except BaseException:
            self.sealed = before or sealed
            raise

    def _decide(self, sealed: Sealed, progress: Progress) -> None:
        claims = [c for c in map(self.posed, self.demands.claims) if c not in sealed.settled]
        met = [claim for claim in claims if fits(span(sealed.checked.ranges[claim.stage]), claim.limit)]
        nodes = len({claim.node for claim in met})
        self.prove_theorems(sealed)
        for done, (some, queries, holds) in enumerate(self.checker.check_claims(sealed.checked, met, self.exhaustive)):
            if holds:
                sealed.settled.update(some)
                sealed.queries |= dict.fromkeys(queries)
            else:
                sealed.given_up.add(some[0].node)
            progress("checking nodes", done + 1, nodes)

    def prove_theorems(self, sealed: Sealed) -> None:
        theorems = [theorem for theorem in self.demands.theorems if theorem not in sealed.theorems]
        for theorem, status in zip(theorems, self._solve(theorem.query for theorem in theorems), strict=True):
            if status == "holds":
                sealed.theorems.add(theorem)
                sealed.queries[theorem.query] = None
            else:
                sealed.given_up.add(theorem.node)

    def refute(self, claim: Claim, example: evidence.Counterexample) -> None:
        """Raises `Rejected` unless the checker's own run of the input breaks the claim."""
        if not (self._last_replay and self._last_replay[0] is example):
            replay = Replay(self.export.stages, self.export.requirements, example, self._deadline.check)
            self._last_replay = example, replay
        self._last_replay[1].check(self.posed(claim), self.sealed.checked.ranges if self.sealed else {})
        self.refuted[claim] = example
