"""Keeps the prover's ranges and the facts behind them, and hands both to the judge."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prover.analysis.facts import Context, Fact, certificate_of, stated_ranges
from prover.analysis.invariants import Invariant, broken
from prover.analysis.ranges import RangeAnalysis, Rulings
from prover.analysis.rules.grain import Grain
from prover.claims.claim import Claim, Demands
from prover.clock import Deadline, Progress
from prover.graph.program import Program
from prover.graph.sizes import Sizes
from prover.verdicts.judge import Judge
from prover_checker.errors import Undecided
from prover_checker.evidence import Certificate
from prover_encodings.algebra import contains


class Ledger:
    def __init__(
        self, judge: Judge, deadline: Deadline, grain: Grain = Grain.CHANNEL, rulings: Rulings | None = None
    ) -> None:
        self.judge, self.program = judge, judge.program
        self.context = Context(RangeAnalysis(self.program, grain, rulings), Sizes(self.program), deadline)
        self._stages = {claim: self.program.nodes[claim.node].site(claim.site).stage for claim in judge.demands.claims}
        self._certificates: list[Certificate] = []
        self._sealed: RangeAnalysis | None = None
        self.methods: dict[Claim, str] = {}
        """What first proved each claim that the rules alone did not."""

    @property
    def ranges(self) -> RangeAnalysis:
        return self.context.ranges

    @property
    def is_sealed(self) -> bool:
        return self._sealed is self.ranges

    @property
    def meets_every_limit(self) -> bool:
        return all(map(self.meets, self._stages))

    def meets(self, claim: Claim) -> bool:
        return claim.limit is None or contains(claim.limit, self.ranges.ends(self._stages[claim]))

    def refine(self) -> None:
        """Gives each element of a sum its own range. The checker's rules can too, so that takes no certificate."""
        ranges = self.ranges.copy()
        ranges.refine(self.context.deadline)
        self.context.ranges = ranges

    def admit(self, facts: Sequence[Fact]) -> bool:
        """Takes the facts if the checker accepts them. If it cannot decide, or is cut short, nothing changes."""
        news = [fact for fact in facts if self.ranges.is_tighter(fact.stage, fact.bounds)]
        if not news:
            return True
        certificates = [certificate_of(fact, self.context.sizes) for fact in news]
        try:
            self.judge.checker.accept(certificates)
        except Undecided:
            return False
        ranges, unmet = self.ranges.copy(), [claim for claim in self._stages if not self.meets(claim)]
        for fact in news:
            ranges.tighten(fact.stage, fact.bounds)
        self._certificates += certificates
        self.context.ranges = ranges
        self.methods |= dict.fromkeys(filter(self.meets, unmet), news[0].title)
        return True

    @contextmanager
    def supposing(self, invariant: Invariant) -> Iterator[None]:
        """Facts may rest on the invariant. It stands, and they with it, only if a step then keeps it."""
        before = self.ranges, list(self._certificates), dict(self.methods)
        unmet, is_kept = [claim for claim in self._stages if not self.meets(claim)], False
        self.context.ranges = self.ranges.supposing(invariant)
        try:
            yield
            is_kept = not broken(self.ranges)
        finally:
            if is_kept:
                self.methods |= dict.fromkeys(filter(self.meets, unmet), "invariant")
            else:
                self.context.ranges, self._certificates, self.methods = before

    def seal(self, progress: Progress = lambda *_: None) -> None:
        """Only sealed ranges are ever reported."""
        if not self.is_sealed:
            self.judge.seal(stated_ranges(self.ranges, self.context.deadline), self._certificates, progress)
            self._sealed = self.ranges


def ranges_alone(program: Program, deadline: Deadline) -> Ledger:
    """Sealed with what the checker accepts of the rules' ranges, and with no claim."""
    ledger = Ledger(Judge(program, Demands(), deadline), deadline)
    ledger.seal()
    return ledger
