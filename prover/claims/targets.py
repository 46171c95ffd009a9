"""Applies profiles to a program: which probes each node gets, and what is claimed of its sites."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from prover.claims.claim import Claim, Demands, Finding
from prover.claims.layer import ClaimedNode, Undecided
from prover.claims.probes import add_probe
from prover.claims.profile import Probe, Profile, Rule
from prover.claims.selection import applies, meets, selects
from prover.claims.slips import slips
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.runtimes import FORMATS
from prover_encodings.sites import Mac, Recorder, Role, Site

_RUNNING = {
    "any": Probe("any.partial", "any-order", bias=True),
    "taps": Probe("taps.partial", "running", bias=True),
}
_FORMULA_PREFIX = "layer"
_UNCOVERED = " does not cover: "


def native_claims(program: Program, source: str = "native") -> list[Claim]:
    return _own_claims(program.sites(), source)


def premises(program: Program) -> list[Claim]:
    return _own_claims(((node, site) for node, site in program.sites() if site.premise), "native")


def unguarded(program: Program) -> list[Claim]:
    """The claims without which a device does not compute what the program does, and which no register answers for."""
    guards = {guard for stage in program.stages for guard in stage.guards}

    def is_relied_on(node: int, site: Site) -> bool:
        is_declared = not program.graph.nodes[node].outputs or bool(site.sizing and site.sizing.declared)
        return (site.fatal or is_declared) and (site.stage, site.limit) not in guards

    return _own_claims(((node, site) for node, site in program.sites() if is_relied_on(node, site)), "native")


def _own_claims(sites: Iterable[tuple[int, Site]], source: str) -> list[Claim]:
    return [
        Claim(node, site.name, site.limit, source, site.rule, site.remedy, saturates=site.saturates)
        for node, site in sites
        if site.limit and site.role is not Role.WRAP
    ]


@dataclass(frozen=True)
class _Ruling:
    """What one profile says of one node. If it cannot speak for the node, `doubt` says why."""

    source: str
    rules: Sequence[Rule] = ()
    falls_back: bool = False
    doubt: str = ""

    def by_site(self, sites: Sequence[Site]) -> dict[str, Rule]:
        """The last rule for each site."""
        return {s.name: rule for rule in self.rules for stage in rule.stages for s in sites if selects(stage, s)}

    def probes(self, at: Recorder) -> Iterator[tuple[Rule, Probe, Mac | None]]:
        """The last rule for each probe's name, and the running sums of a saturating accumulator."""
        chosen = {rule.probe.name: (rule, rule.probe) for rule in self.rules if rule.probe}.values()
        yield from ((rule, probe, None) for rule, probe in chosen if probe.kind == "formula")
        for mac in at.sums:
            yield from ((rule, probe, mac) for rule, probe in chosen if probe.suits(mac))
            rule = self.by_site(at.sites).get(f"{mac.prefix}.acc")
            if rule and rule.sums == "saturating":
                yield rule, _RUNNING[rule.order], mac


def _ruling(profile: Profile, layer: ClaimedNode) -> _Ruling:
    try:
        if layer.at.mac and profile.requires and not any(meets(layer, c) for c in profile.requires):
            types = " by ".join(operand.dtype for operand in layer.at.inputs[:2])
            return _Ruling(profile.name, doubt=f"it does not know how this target multiplies {types}")
        rules = [rule for rule in profile.rule if applies(rule, layer)]
        falls_back = any(meets(layer, condition) for condition in profile.fallback)
        doubts = (doubt.about for doubt in profile.unknown if not falls_back and meets(layer, doubt.when))
        return _Ruling(profile.name, rules, falls_back, next(doubts, ""))
    except Undecided as error:
        return _Ruling(profile.name, doubt=f"which rules apply is not known: {error}")


def _named_probes(rulings: Sequence[_Ruling], at: Recorder) -> Iterator[tuple[str, _Ruling, Rule, Probe, Mac | None]]:
    """Each probe that a node gets, with its site's name. Equal probes share a site."""
    taken: dict[str, Probe | None] = {site.name: None for site in at.sites if site.limit or site.role is not Role.PROBE}
    for ruling in rulings:
        for rule, probe, mac in ruling.probes(at):
            prefix, name = mac.prefix if mac else _FORMULA_PREFIX, probe.name
            while taken.setdefault(f"{prefix}.{name}", probe) != probe:
                name = f"other.{name}"
            yield f"{prefix}.{name}", ruling, rule, probe, mac


class Targets:
    def __init__(self, profiles: Sequence[Profile]) -> None:
        self._profiles = [part for profile in profiles for part in (profile, *profile.beside)]

    @property
    def may_probe(self) -> bool:
        return any(rule.probe or rule.sums == "saturating" for profile in self._profiles for rule in profile.rule)

    def _rulings(self, layer: ClaimedNode) -> list[_Ruling]:
        return [_ruling(profile, layer) for profile in self._profiles]

    def add_probes(self, graph: Graph, index: int, at: Recorder) -> None:
        layer = ClaimedNode(graph, index, at)
        probes = {name: (probe, mac) for name, _, _, probe, mac in _named_probes(self._rulings(layer), at)}
        for name, (probe, mac) in probes.items():
            with suppress(Undecided):  # its claim then finds no site, and says so
                add_probe(layer, name, probe, mac)

    def demands(self, program: Program) -> Demands:
        demands = Demands()
        for profile in self._profiles:
            if profile.native or profile.runtime == program.graph.runtime:
                demands.claims += native_claims(program, profile.name)
            demands.findings += _misfits(profile, program)
            if left_out := profile.leaves_out(program.graph.source):
                demands.notes.append(profile.name + _UNCOVERED + "; ".join(left_out))
        for index in program.nodes:
            demands.extend(self._node_demands(program, index))
        demands.findings = list(dict.fromkeys(demands.findings))
        demands.notes = list(dict.fromkeys(demands.notes))
        return demands

    def _node_demands(self, program: Program, index: int) -> Demands:
        node, demands = program.nodes[index], Demands()
        layer = ClaimedNode(program.graph, index, node.recorder)
        rulings = self._rulings(layer)
        for ruling in rulings:
            if ruling.doubt:
                demands.findings.append(Finding("unknown", ruling.doubt, index, ruling.source))
            if ruling.falls_back and (own := _own_claims(((index, site) for site in node.sites), ruling.source)):
                demands.claims += own
                place = program.graph.node_place(index)
                demands.notes.append(f"{ruling.source} leaves {place} to the runtime, so it has the format's claims")
        ruled = [(name, ruling, rule) for ruling in rulings for name, rule in ruling.by_site(node.sites).items()]
        names = {site.name for site in node.sites}
        for name, ruling, rule in ruled + [found[:3] for found in _named_probes(rulings, node.recorder)]:
            if name in names:
                told = rule.about, _remedy(rule, layer), rule.unconfirmed
                demands.claims.append(Claim(index, name, rule.limit, ruling.source, *told, rule.sums == "saturating"))
            else:
                message = f"{name} cannot be stated for this node's arithmetic"
                demands.findings.append(Finding("unknown", message, index, ruling.source))
        return demands


def still_uncovered(notes: Iterable[str], profiles: Sequence[str]) -> Iterator[str]:
    """The notes, less any advice to add one of these profiles."""
    followed = tuple(f": add the profile {name}" for name in profiles)
    for note in notes:
        name, _, items = note.partition(_UNCOVERED)
        if not items:
            yield note
        elif kept := [item for item in items.split("; ") if not item.endswith(followed)]:
            yield name + _UNCOVERED + "; ".join(kept)


def _remedy(rule: Rule, layer: ClaimedNode) -> str:
    with suppress(Undecided):
        if rule.also and meets(layer, rule.also.when):
            return ", or ".join(filter(None, (rule.remedy, rule.also.remedy)))
    return rule.remedy


def _misfits(profile: Profile, program: Program) -> Iterator[Finding]:
    """Where a profile seems to have been written for another runtime or another model."""
    graph = program.graph
    if profile.runtime and graph.source in FORMATS[profile.runtime] and graph.runtime != profile.runtime:
        yield Finding("unknown", f"it needs the graph that --runtime {profile.runtime} gives", source=profile.name)
    yield from (Finding("unknown", message, source=profile.name) for message in slips(profile.rule, program))
