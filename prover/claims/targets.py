"""Applies profiles to a program: which probes each node gets, and what is claimed of its sites."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache

from prover.claims.claim import Claim, Demands, Finding
from prover.claims.probes import probe_site
from prover.claims.profile import Condition, Probe, Profile, Rule
from prover.graph.model import Graph
from prover.graph.program import Program
from prover_encodings.sites import Mac, Recorder, Role, Site

_RUNNING = {
    "any": Probe("any.partial", "any-order", bias=True),
    "taps": Probe("taps.partial", "running", bias=True),
}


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


def _named(name: str, patterns: Sequence[str]) -> bool:
    return any(_pattern(pattern).fullmatch(name) for pattern in patterns)


def _meets(condition: Condition, graph: Graph, index: int, at: Recorder) -> bool:
    node, mac = graph.nodes[index], at.mac
    dtypes = [operand.dtype for operand in at.inputs[: 3 if mac else 1]] + ["none"] * 3
    among = [
        (condition.ops, node.operator.name),
        (condition.source_ops, node.source_op),
        *zip((condition.input, condition.weights, condition.bias), dtypes, strict=False),
    ]
    window = mac.taps.window if mac else ()
    depthwise = (
        mac is not None and bool(window) and (mac.weights.shape[0], mac.weights.shape[-1]) == (mac.taps.groups, 1)
    )
    equal = [
        (condition.depthwise, depthwise),
        (condition.dilated, any(slide.dilation > 1 for slide in window)),
        (condition.kernel, tuple(slide.kernel for slide in window)),
    ]
    return (
        all(wanted is None or found in wanted for wanted, found in among)
        and all(wanted in (None, found) for wanted, found in equal)
        and (condition.most_taps is None or math.prod(slide.kernel for slide in window) <= condition.most_taps)
    )


def _applies(rule: Rule, graph: Graph, index: int, at: Recorder) -> bool:
    return (
        (rule.nodes is None or index in rule.nodes)
        and (rule.layers is None or _named(graph.node_name(index), rule.layers))
        and (rule.when == _ALWAYS or _meets(rule.when, graph, index, at))
        and not any(_meets(condition, graph, index, at) for condition in rule.unless)
    )


_ALWAYS = Condition()


def _site_rules(rules: Sequence[Rule], sites: Sequence[Site]) -> dict[str, Rule]:
    chosen = {}
    for rule in rules:
        patterns = [stage for stage in rule.stages if stage not in Role._value2member_map_]
        for site in sites:
            named = patterns and site.role not in (Role.PROBE, Role.OPERAND, Role.WRAP) and _named(site.name, patterns)
            if named or (site.role in rule.stages and site.role is not Role.PROBE):
                chosen[site.name] = rule
    return chosen


class Targets:
    def __init__(self, profiles: Sequence[Profile]) -> None:
        self._profiles = profiles

    def _probes(self, graph: Graph, index: int, at: Recorder) -> Iterator[tuple[Profile, Rule, Probe, Mac, str]]:
        """Each probe that a node gets, with its site's name. Equal probes share a site."""
        taken: dict[str, Probe | None] = {site.name: None for site in at.sites if site.role is not Role.PROBE}
        for profile in self._profiles:
            rules = [r for r in profile.rule if (r.probe or r.sums == "saturating") and _applies(r, graph, index, at)]
            if not rules:
                continue
            winners = _site_rules([r for r in profile.rule if _applies(r, graph, index, at)], at.sites)
            for mac in at.sums:
                chosen = {rule.probe.name: (rule, rule.probe) for rule in rules if rule.probe}
                if (rule := winners.get(f"{mac.prefix}.acc")) and rule.sums == "saturating":
                    chosen[_RUNNING[rule.order].name] = rule, _RUNNING[rule.order]
                for rule, probe in chosen.values():
                    if mac.weighted or probe.kind in ("running", "any-order"):
                        name = f"{mac.prefix}.{probe.name}"
                        while taken.setdefault(name, probe) != probe:
                            name = f"{mac.prefix}.other{name.removeprefix(mac.prefix)}"
                        yield profile, rule, probe, mac, name

    def add_probes(self, graph: Graph, index: int, at: Recorder) -> None:
        for name, (probe, mac) in {n: (p, m) for _, _, p, m, n in self._probes(graph, index, at)}.items():
            if site := probe_site(probe, name, graph.nodes[index], at, mac):
                at.record(site)

    def demands(self, program: Program) -> Demands:
        graph, demands = program.graph, Demands()
        for profile in self._profiles:
            demands.claims += native_claims(program, profile.name) if profile.native else []
            demands.findings += _misfits(profile, program)
        for index, node in program.nodes.items():
            at, names = node.recorder, {site.name for site in node.sites}
            ruled = [
                (profile, rule, name)
                for profile in self._profiles
                for name, rule in _site_rules(
                    [r for r in profile.rule if _applies(r, graph, index, at)], node.sites
                ).items()
            ]
            ruled += [(profile, rule, name) for profile, rule, _, _, name in self._probes(graph, index, at)]
            for profile, rule, name in ruled:
                if name in names:
                    claim = Claim(
                        index,
                        name,
                        rule.limit,
                        profile.name,
                        rule.about,
                        rule.remedy,
                        rule.unconfirmed,
                        rule.sums == "saturating",
                    )
                    demands.claims.append(claim)
                else:
                    message = f"{name} cannot be stated for this node's arithmetic"
                    demands.findings.append(Finding("unknown", message, index, profile.name))
        claimed = {claim.source for claim in demands.claims}
        silent = [profile.name for profile in self._profiles if profile.name not in claimed]
        demands.findings += [
            Finding("unknown", "it claims nothing of this model", source=name) for name in silent if demands.claims
        ]
        return demands


def _misfits(profile: Profile, program: Program) -> Iterator[Finding]:
    """Where a profile cannot speak for this model, or seems to have been written for another."""
    graph = program.graph
    if profile.runtime and graph.source == "tflite" and graph.runtime != profile.runtime:
        yield Finding("unknown", f"it needs --runtime {profile.runtime}", source=profile.name)
    for index, node in program.nodes.items() if profile.requires else ():
        if node.recorder.mac and not any(_meets(c, graph, index, node.recorder) for c in profile.requires):
            types = " by ".join(operand.dtype for operand in node.recorder.inputs[:2])
            yield Finding("unknown", f"it does not know how this target multiplies {types}", index, profile.name)
    for rule in profile.rule:
        for layer in rule.layers or ():
            if not any(_named(graph.node_name(index), [layer]) for index in program.nodes):
                yield Finding("unknown", f"no layer is called {layer!r}", source=profile.name)
        for index in set(rule.nodes or ()) - program.nodes.keys():
            yield Finding("unknown", f"there is no node {index}", source=profile.name)
        for stage in rule.stages:
            if "." in stage and not any(_named(site.name, [stage]) for _, site in program.sites()):
                yield Finding("unknown", f"no stage is called {stage!r}", source=profile.name)
