"""What is still open."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from prover.analysis.replay import SiteKey
from prover.claims.claim import Claim
from prover.decide.ledger import Ledger
from prover.decide.witnesses import Witnesses
from prover_encodings.algebra import contains, signed, signed_bits
from prover_encodings.sites import Role, Site
from prover_encodings.stage import Stage

Option = tuple[int, str, str]
"""A node, a source and one of its alternatives."""


@dataclass(frozen=True)
class Goal:
    """On one side of a site: find an input that passes `reach`, or prove that none passes `keep`.

    For a claim the two are the same. For a width they are the next bit from below and from above.
    """

    key: SiteKey
    stage: Stage
    side: int
    reach: int
    keep: int


class Agenda:
    def __init__(self, claims: Sequence[Claim], ledger: Ledger, witnesses: Witnesses) -> None:
        self._ledger, self._witnesses = ledger, witnesses
        self._claims = [(claim, ledger.program.nodes[claim.node].site(claim.site)) for claim in claims]
        self.roles: frozenset[Role] = frozenset([Role.ACC])
        """The sites whose widths are worked on."""
        self._horizon = len(ledger.program.stages)

    @contextmanager
    def before(self, horizon: int) -> Iterator[None]:
        """Meanwhile, only so many of the first stages are watched or have goals."""
        whole, self._horizon = self._horizon, horizon
        try:
            yield
        finally:
            self._horizon = whole

    def _holds(self, claim: Claim, site: Site) -> bool:
        return claim.limit is not None and contains(claim.limit, self._ledger.ranges.ends(site.stage))

    def _options(self) -> tuple[set[Option], set[tuple[int, str]]]:
        """The alternatives that no longer matter, and the groups in which one is proved."""
        members: dict[Option, list[tuple[Claim, Site]]] = {}
        for claim, site in self._claims:
            if claim.option:
                members.setdefault((claim.node, claim.source, claim.option), []).append((claim, site))
        moot: set[Option] = set()
        met: set[tuple[int, str]] = set()
        for option, some in members.items():
            if option[:2] in met or any(claim in self._witnesses.broken for claim, _ in some):
                moot.add(option)
            elif all(self._holds(*pair) for pair in some):
                met.add(option[:2])
        return moot, met

    def _undecided(self) -> Iterator[tuple[Claim, Site]]:
        moot, _ = self._options()
        for claim, site in self._claims:
            settled = claim in self._witnesses.broken or self._holds(claim, site)
            if not settled and (claim.node, claim.source, claim.option) not in moot:
                yield claim, site

    @property
    def verdict_is_known(self) -> bool:
        """Whether what is open can add detail, but no longer change the run's verdict."""
        _, met = self._options()
        refuted = any(not claim.option for claim in self._witnesses.broken)
        return refuted or all(claim.option and (claim.node, claim.source) in met for claim, _ in self._undecided())

    def watched(self) -> dict[SiteKey, Site]:
        return {claim.key: site for claim, site in self._undecided() if site.stage.index < self._horizon}

    def goals(self) -> list[Goal]:
        """In running order."""
        goals: dict[object, Goal] = {}
        for claim, site in self._undecided():
            for goal in self._of(claim, site) if site.stage.index < self._horizon else ():
                goals.setdefault((goal.stage, goal.side, goal.reach, goal.keep), goal)
        return sorted(goals.values(), key=lambda goal: goal.stage.index)

    def _of(self, claim: Claim, site: Site) -> Iterator[Goal]:
        proved = self._ledger.ranges.ends(site.stage)
        reach = keep = claim.limit
        if reach is None or keep is None:
            seen = [value for side in (-1, 1) if (value := self._witnesses.value(claim.key, side)) is not None]
            least, most = signed_bits(*seen or [0]), signed_bits(*proved)
            if least >= most or site.role not in self.roles:
                return
            reach, keep = signed(least), signed(most - 1)
        for side in -1, 1:
            if side * proved[side > 0] > side * reach[side > 0]:
                yield Goal(claim.key, site.stage, side, reach[side > 0], keep[side > 0])

    def current(self, goal: Goal) -> Goal | None:
        """The goal as it now stands, if it is still open."""
        now = [g for c, s in self._undecided() if c.key == goal.key for g in self._of(c, s) if g.side == goal.side]
        return goal if goal in now else next(iter(now), None)

    def promise(self, goal: Goal) -> float:
        """How much of a round's usual search a goal deserves, by how near the search has come."""
        reached = self._witnesses.value(goal.key, goal.side)
        if reached is None or goal.side * goal.reach <= 0:
            return 1
        nearness = min(max(reached / goal.reach, 0), 1)
        return 0.05 + 2 * nearness**6 + 4 * nearness**50

    def unproved(self, goal: Goal) -> bool:
        return goal.side * self._ledger.ranges.ends(goal.stage)[goal.side > 0] > goal.side * goal.keep

    def supports(self, goals: Sequence[Goal]) -> list[Goal]:
        """The format's own claims before some goals that nobody asked for, but that would help if proved."""
        program, ranges = self._ledger.program, self._ledger.ranges
        guards = {guard for stage in program.ancestors(g.stage for g in goals) for guard in stage.guards}
        asked = {(site.stage, claim.limit) for claim, site in self._claims}
        return [
            Goal((node, site.name), site.stage, side, site.limit[side > 0], site.limit[side > 0])
            for node, site in program.sites()
            if site.limit and (site.stage, site.limit) in guards and (site.stage, site.limit) not in asked
            for side in (-1, 1)
            if side * ranges.ends(site.stage)[side > 0] > side * site.limit[side > 0]
        ]
