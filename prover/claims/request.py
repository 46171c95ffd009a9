"""Everything that one run asks of one model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from prover import limits
from prover.claims.ascend.tables import Table, read_tables
from prover.claims.audit import Audit
from prover.claims.claim import Claim, Demands, Finding
from prover.claims.profile import Profile
from prover.claims.profile_files import built_in, built_in_names, load_profile
from prover.claims.targets import Targets, native_claims, premises, unguarded
from prover.errors import InputError
from prover.graph.model import Graph
from prover.graph.program import Program, lowered
from prover_encodings.algebra import Ints, signed
from prover_encodings.operators.difference import SITE
from prover_encodings.sites import Recorder, Role

if TYPE_CHECKING:
    from prover.claims.ascend.kernel_claims import Kernels


class Request(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, eq=False):
    """With nothing set, the format's own claims. `widths` asks for every site's range instead.

    With a `tolerance`, the graph joins two models, and the claim is that they are at most so many steps apart.

    `ignore` holds the patterns of what is set aside. Each must match something in the model, unless the request
    `is_shared` by several.

    Two requests are equal if they ask the same question.
    """

    profiles: tuple[Profile, ...] = ()
    bits: int | None = None
    audit: Audit | None = None
    widths: bool = False
    kernels: tuple[Table, ...] | None = None
    ignore: tuple[str, ...] = ()
    is_shared: bool = False
    tolerance: int | None = None

    def __post_init__(self) -> None:
        if self.bits is not None and not 1 <= self.bits <= limits.MOST_BITS:
            raise InputError(f"bits must lie between 1 and {limits.MOST_BITS}")
        if self.tolerance is not None and self.tolerance < 0:
            raise InputError("the tolerance cannot be negative")
        if len({profile.name for profile in self.profiles}) < len(self.profiles):
            raise InputError("two of the profiles have the same name; give one another `name`")

    @property
    def asks_nothing(self) -> bool:
        return not self.profiles and all(part is None for part in (self.bits, self.audit, self.kernels, self.tolerance))

    @property
    def asks_only_bits(self) -> bool:
        return self.bits is not None and msgspec.structs.replace(self, bits=None).asks_nothing

    def _question(self) -> tuple[object, ...]:
        profiles = (built_in("native"),) if self.asks_nothing else self.profiles
        rest = msgspec.structs.replace(self, profiles=(), ignore=(), is_shared=False)
        return frozenset(profiles), frozenset(self.ignore), *msgspec.structs.astuple(rest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and self._question() == other._question()

    def __ne__(self, other: object) -> bool:
        return not self == other  # a Struct has its own, which does not ask `__eq__`

    def __hash__(self) -> int:
        return hash(self._question())

    def __str__(self) -> str:
        """In a few words. A profile that has a built-in one's name but not its rules is said to be one's own."""
        own = {p.name for p in self.profiles if p.name not in built_in_names() or p != built_in(p.name)}
        parts = [f"{'its own' if p.name in own else 'the built-in'} profile {p.name}" for p in self.profiles]
        parts += [f"--bits {self.bits}"] * (self.bits is not None) + ["a certificate"] * bool(self.audit)
        parts += ["kernel tables"] * (self.kernels is not None)
        parts += [f"a comparison with --tolerance {self.tolerance}"] * (self.tolerance is not None)
        asked = "only the widths" if self.widths else ", ".join(parts) or "the format's own claims"
        return asked + "".join(f", --ignore {pattern!r}" for pattern in self.ignore)

    def ignoring(self, patterns: Iterable[str], is_shared: bool = False) -> "Request":
        ignore = tuple(sorted(set(patterns)))
        return msgspec.structs.replace(self, ignore=ignore, is_shared=is_shared and bool(ignore))

    def auditing(self, audit: Audit) -> "Request":
        return msgspec.structs.replace(self, audit=audit)

    def scoped(self, graph: Graph) -> Graph:
        """The graph with the inputs that the claims speak of."""
        return self.audit.widened(graph) if self.audit else graph

    def lower(self, graph: Graph) -> Program:
        graph, has_probes = self.scoped(graph), self.kernels or Targets(self.profiles).may_probe
        return Program(graph, probes=self._add_probes) if has_probes else lowered(graph)

    def _add_probes(self, graph: Graph, index: int, at: Recorder) -> None:
        Targets(self.profiles).add_probes(graph, index, at)
        if self.kernels:
            self._kernels().add_probes(graph, index, at)

    def _kernels(self) -> "Kernels":
        from prover.claims.ascend.kernel_claims import Kernels

        return Kernels(self.kernels or ())

    def demands(self, program: Program) -> Demands:
        demands = self._all_demands(program)
        claimed = {(claim.key, claim.limit) for claim in demands.claims}
        demands.claims += [claim for claim in premises(program) if (claim.key, claim.limit) not in claimed]
        if self.ignore:
            from prover.claims.ignoring import expect_matches, set_aside

            demands = set_aside(self.ignore, program, demands)
            expect_matches(() if self.is_shared else self.ignore, demands.ignored, program.graph)
        # Others' claims must not make a proof for a profile that has none.
        sources = {claim.source for claim in demands.claims}
        silent = [profile.name for profile in self.profiles if sources and profile.name not in sources]
        demands.findings[:0] = [Finding("unknown", f"{n} claims nothing of this model", source=n) for n in silent]
        return demands

    def _all_demands(self, program: Program) -> Demands:
        if self.widths:
            skipped = Role.INPUT, Role.OPERAND
            return Demands(
                [
                    Claim(node, s.name, None, "widths", sizing=s.sizing)
                    for node, s in program.sites()
                    if s.role not in skipped and not s.premise
                ]
            )
        if self.tolerance is not None:
            limit, rule = (-self.tolerance, self.tolerance), "the two sides must be within the tolerance"
            apart = [Claim(node, s.name, limit, "compare", rule) for node, s in program.sites() if s.name == SITE]
            return Demands([*apart, *unguarded(program)])
        if self.asks_nothing:
            return Demands(native_claims(program))
        demands = Targets(self.profiles).demands(program)
        if self.bits is not None:
            sums = [(node, site) for node, site in program.sites() if site.role is Role.ACC]
            demands.claims += [Claim(node, site.name, signed(self.bits), f"--bits {self.bits}") for node, site in sums]
        if self.audit:
            demands.extend(self.audit.against(program))
        if self.kernels is not None:
            demands.extend(self._kernels().demands(program))
        distinct: dict[object, Claim] = {}
        for claim in demands.claims:
            distinct.setdefault((claim.key, claim.limit, claim.source, claim.option), claim)
        places = {(node, site.name): place for place, (node, site) in enumerate(program.sites())}
        # Alternatives keep their order.
        demands.claims = sorted(distinct.values(), key=lambda c: (c.node, len(places) if c.option else places[c.key]))
        return demands

    def allows(self, inputs: Mapping[int, Ints]) -> bool:
        """Whether the claims speak of one run's inputs."""
        return self.audit is None or all(self.audit.allows(tensor, values.shape) for tensor, values in inputs.items())


def claims_request(
    profiles: Iterable[str | Path], bits: int | None, kernels: str | Path | None, ignore: Iterable[str] = ()
) -> Request:
    """From the options that a user gives."""
    loaded = tuple(dict.fromkeys(map(load_profile, profiles)))
    tables = None
    if kernels is not None:
        from prover.claims.ascend.kernel_claims import OP_TYPES

        tables = read_tables(Path(kernels), OP_TYPES)
    return Request(loaded, bits, kernels=tables).ignoring(ignore)
