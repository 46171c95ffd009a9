"""Applies profiles to a program: which probes each node gets, and what is claimed of its sites."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from prover.claims.claim import Claim, Demands, Finding
from prover.claims.probes import probe_site
from prover.claims.profile import STAGE_KINDS, Condition, Probe, Profile, Rule, nearest
from prover.graph.model import Graph
from prover.graph.program import Program
from prover_encodings.algebra import signed_bits
from prover_encodings.sites import Mac, Recorder, Role, Site

_RUNNING = {
    "any": Probe("any.partial", "any-order", bias=True),
    "taps": Probe("taps.partial", "running", bias=True),
}
_ALWAYS = Condition()


def native_claims(program: Program, source: str = "native") -> list[Claim]:
    return [
        Claim(node, site.name, site.limit, source, site.rule)
        for node, site in program.sites()
        if site.limit and site.role is not Role.WRAP
    ]


@cache
def _pattern(text: str) -> re.Pattern[str]:
    """Only `*` is special, since layer names are full of brackets."""
    first, *middle = map(re.escape, text.split("*"))
    last = [f".*{middle.pop()}"] if middle else []
    return re.compile("".join([first, *(f"(?>.*?{part})" for part in middle), *last]), re.DOTALL)


def _named(name: str, *patterns: str) -> bool:
    return any(_pattern(pattern).fullmatch(name) for pattern in patterns)


def _selects(stage: str, site: Site) -> bool:
    """`stage` is a kind of stage, or a pattern for the names of those that must not wrap."""
    if stage in STAGE_KINDS:
        return site.role == stage
    return site.role not in (Role.PROBE, Role.OPERAND, Role.WRAP) and _named(site.name, stage)


@dataclass(frozen=True)
class _Layer:
    """A node, as rules see it."""

    graph: Graph
    index: int
    at: Recorder

    def meets(self, condition: Condition) -> bool:
        node, at, mac = self.graph.nodes[self.index], self.at, self.at.mac
        window = mac.taps.window if mac else ()
        kernel = tuple(slide.kernel for slide in window)
        among = [
            (condition.ops, node.operator.name),
            (condition.source_ops, node.source_op),
            (condition.input, at.inputs[0].dtype if at.inputs else None),
            (condition.weights, at.inputs[1].dtype if mac else None),
            (condition.sum_bits, next((signed_bits(*s.limit) for s in at.sites if s.role is Role.ACC and s.limit), 0)),
        ]
        depthwise = mac is not None and bool(window) and mac.weights.shape == (mac.taps.groups, *kernel, 1)
        equal = [
            (condition.depthwise, depthwise),
            (condition.dilated, any(slide.dilation > 1 for slide in window)),
            (condition.kernel, kernel),
        ]
        return (
            all(wanted is None or found in wanted for wanted, found in among)
            and all(wanted in (None, found) for wanted, found in equal)
            and (condition.most_taps is None or math.prod(kernel) <= condition.most_taps)
            and (condition.shared is None or condition.shared == self._is_shared())
        )

    def _is_shared(self) -> bool:
        """Whether the input or a result is anything but a link from one node to one other."""
        graph, node = self.graph, self.graph.nodes[self.index]
        return any(
            t not in graph.producers or t in graph.outputs or sum(n.inputs.count(t) for n in graph.nodes) != 1
            for t in (*node.inputs[:1], *node.outputs)
        )

    def is_known_to(self, profile: Profile) -> bool:
        return not (self.at.mac and profile.requires) or any(map(self.meets, profile.requires))

    def rules(self, profile: Profile) -> list[Rule]:
        return [
            rule
            for rule in (profile.rule if self.is_known_to(profile) else ())
            if (rule.nodes is None or self.index in rule.nodes)
            and (rule.layers is None or _named(self.graph.node_name(self.index), *rule.layers))
            and (rule.when == _ALWAYS or self.meets(rule.when))
            and not any(map(self.meets, rule.unless))
        ]


def _by_site(rules: Sequence[Rule], sites: Sequence[Site]) -> dict[str, Rule]:
    """The last rule for each site."""
    return {site.name: rule for rule in rules for stage in rule.stages for site in sites if _selects(stage, site)}


class Targets:
    def __init__(self, profiles: Sequence[Profile]) -> None:
        self._profiles = profiles

    def _probes(self, layer: _Layer) -> Iterator[tuple[Profile, Rule, str, Probe, Mac]]:
        """Each probe that a node gets, with its site's name. Equal probes share a site."""
        at = layer.at
        taken: dict[str, Probe | None] = {site.name: None for site in at.sites if site.role is not Role.PROBE}
        for mac in at.sums:
            for profile in self._profiles:
                rules = layer.rules(profile)
                chosen = {rule.probe.name: (rule, rule.probe) for rule in rules if rule.probe}
                if (rule := _by_site(rules, at.sites).get(f"{mac.prefix}.acc")) and rule.sums == "saturating":
                    chosen[f"{rule.order} order"] = rule, _RUNNING[rule.order]
                for rule, probe in chosen.values():
                    if mac.weighted or probe.kind in ("running", "any-order"):
                        name = f"{mac.prefix}.{probe.name}"
                        while taken.setdefault(name, probe) != probe:
                            name = f"{mac.prefix}.other{name.removeprefix(mac.prefix)}"
                        yield profile, rule, name, probe, mac

    def add_probes(self, graph: Graph, index: int, at: Recorder) -> None:
        probes = {name: (probe, mac) for _, _, name, probe, mac in self._probes(_Layer(graph, index, at))}
        for name, (probe, mac) in probes.items():
            if site := probe_site(probe, name, graph.nodes[index], at, mac):
                # A later failure in the node must not hide one that happens inside its sum.
                names = [other.name for other in at.sites]
                inside = probe.kind != "reduced-product"
                at.sites.insert(names.index(f"{mac.prefix}.partial") if inside else len(names), site)

    def demands(self, program: Program) -> Demands:
        demands = Demands()
        for profile in self._profiles:
            demands.claims += native_claims(program, profile.name) if profile.native else []
            demands.findings += dict.fromkeys(_misfits(profile, program))
        for index, node in program.nodes.items():
            layer, names = _Layer(program.graph, index, node.recorder), {site.name for site in node.sites}
            ruled = [(p, r, name) for p in self._profiles for name, r in _by_site(layer.rules(p), node.sites).items()]
            for profile, rule, name in ruled + [found[:3] for found in self._probes(layer)]:
                if name in names:
                    told = rule.about, rule.remedy, rule.unconfirmed
                    demands.claims.append(
                        Claim(index, name, rule.limit, profile.name, *told, rule.sums == "saturating")
                    )
                else:
                    message = f"{name} cannot be stated for this node's arithmetic"
                    demands.findings.append(Finding("unknown", message, index, profile.name))
        return demands


def _misfits(profile: Profile, program: Program) -> Iterator[Finding]:
    """Where a profile cannot speak for this model, or seems to have been written for another."""
    graph = program.graph
    if profile.runtime and graph.source == "tflite" and graph.runtime != profile.runtime:
        yield Finding("unknown", f"it needs --runtime {profile.runtime}", source=profile.name)
    for index, node in program.nodes.items():
        if not _Layer(graph, index, node.recorder).is_known_to(profile):
            types = " by ".join(operand.dtype for operand in node.recorder.inputs[:2])
            yield Finding("unknown", f"it does not know how this target multiplies {types}", index, profile.name)
    for rule in profile.rule:
        yield from (Finding("unknown", message, source=profile.name) for message in _unmatched(rule, program))


def _unmatched(rule: Rule, program: Program) -> Iterator[str]:
    """A name that picks out nothing would otherwise leave its layer without a claim, unnoticed."""
    nodes = [index for index in program.nodes if rule.nodes is None or index in rule.nodes]
    yield from (f"there is no node {index}" for index in rule.nodes or () if index not in program.nodes)
    names = {index: program.graph.node_name(index) for index in nodes if rule.layers}
    picked = {f"node {index}": [index] for index in nodes if rule.nodes and not rule.layers}
    for layer in rule.layers or () if nodes else ():
        if found := [index for index in nodes if _named(names[index], layer)]:
            picked[f"layer {layer!r}"] = found
        else:
            yield f"no layer is called {layer!r}; did you mean {nearest(layer, names.values())!r}?"
    for what, indices in picked.items():
        some = [program.nodes[index] for index in indices]
        if not any(node.recorder.sums if rule.probe else _by_site([rule], node.sites) for node in some):
            yield f"{what} has no {'sum' if rule.probe else 'stage ' + ' or '.join(map(repr, rule.stages))}"
    for stage in rule.stages if nodes else ():
        if "." in stage and not any(_selects(stage, site) for index in nodes for site in program.nodes[index].sites):
            yield f"no stage is called {stage!r}"
