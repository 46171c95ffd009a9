"""Finds where a rule seems to mean something that it does not say, which would drop a claim unnoticed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec

from prover.claims.layer import ClaimedNode, Undecided
from prover.claims.profile import STAGE_KINDS, Condition, Probe, Rule, nearest
from prover.claims.profile_files import is_required
from prover.claims.selection import applies, meets, named, selects
from prover.formats.operator_names import operator_names
from prover.graph.program import Program
from prover_encodings.shapes import size
from prover_encodings.sites import Role, Site

_HOW_TO_PICK = {
    Role.WRAP: "which may legally wrap; give its whole name, or the kind 'wrap'",
    Role.OPERAND: "which is an earlier node's result; use the kind 'operand'",
    Role.PROBE: "which is a probe; its limit is that of the rule with the `probe`",
}


def slips(rules: Iterable[Rule], program: Program) -> Iterator[str]:
    layers = [ClaimedNode(program.graph, index, node.recorder) for index, node in program.nodes.items()]
    for rule in rules:
        yield from _slips_of(rule, program, layers)


def _slips_of(rule: Rule, program: Program, layers: Sequence[ClaimedNode]) -> Iterator[str]:
    required = is_required(rule)
    found = [*_wrong_places(rule, program), *(_wrong_stages(rule, program) if required else ())]
    yield from found
    if found or not required:
        return
    yield from _wrong_operators([rule.when, *rule.unless], layers)
    picked = [layer for layer in layers if _may_apply(rule, layer)]
    reached = [layer for layer in picked if _has_subject(rule, program, layer.index)]
    if not picked:
        yield _why_no_node(rule, layers)
    elif not reached:
        yield f"no node that the rule for {_subject(rule)} picks out has one"
    elif rule.probe:
        yield from _taps_past_the_end(rule.probe, reached)
    if rule.order != "any" and rule.sums != "saturating":
        yield f'the rule for {_subject(rule)} has an `order`, which counts only with sums = "saturating"'


def _subject(rule: Rule) -> str:
    return f"probe {rule.probe.name!r}" if rule.probe else f"stage {' or '.join(map(repr, rule.stages))}"


def _may_apply(rule: Rule, layer: ClaimedNode) -> bool:
    with suppress(Undecided):
        return applies(rule, layer)
    return True


def _may_meet(layer: ClaimedNode, condition: Condition) -> bool:
    with suppress(Undecided):
        return meets(layer, condition)
    return True


def _has_subject(rule: Rule, program: Program, index: int) -> bool:
    node = program.nodes[index]
    if rule.probe:
        return rule.probe.kind == "formula" or any(rule.probe.suits(mac) for mac in node.recorder.sums)
    return any(selects(stage, site) for stage in rule.stages for site in node.sites)


def _listed(rule: Rule, program: Program) -> list[int]:
    return [index for index in program.nodes if rule.nodes is None or index in rule.nodes]


def _wrong_places(rule: Rule, program: Program) -> Iterator[str]:
    yield from (f"there is no node {index}" for index in rule.nodes or () if index not in program.nodes)
    if not (rule.nodes or rule.layers):
        return
    names = {index: program.graph.node_name(index) for index in _listed(rule, program)}
    picked = {} if rule.layers else {f"node {index}": [index] for index in names}
    for layer in rule.layers or () if names else ():
        if found := [index for index, name in names.items() if named(name, layer)]:
            picked[f"layer {layer!r}"] = found
        else:
            yield f"no layer is called {layer!r}; did you mean {nearest(layer, names.values())!r}?"
    for what, indices in picked.items():
        if not any(_has_subject(rule, program, index) for index in indices):
            yield f"{what} has no {'sum' if rule.probe else _subject(rule)}"


def _wrong_stages(rule: Rule, program: Program) -> Iterator[str]:
    names = [stage for stage in rule.stages if stage not in STAGE_KINDS]
    sites = [site for index in _listed(rule, program) for site in program.nodes[index].sites] if names else []
    for stage in names if sites else ():
        if any(selects(stage, site) for site in sites):
            continue
        if passed_over := next((site for site in sites if named(site.name, stage)), None):
            yield f"{stage!r} does not pick out {passed_over.name}, {_HOW_TO_PICK[passed_over.role]}"
        else:
            yield f"no stage is called {stage!r}; did you mean {nearest(stage, _spellings(stage, sites))!r}?"


def _spellings(stage: str, sites: Sequence[Site]) -> list[str]:
    """The names of the sites, with a `*` where the pattern has one."""
    names = {site.name for site in sites if site.role not in (Role.PROBE, Role.OPERAND)}
    parts = [name.partition(".") for name in sorted(names) if "." in name and "*" in stage]
    forms = ("{0}*", "{0}.*", "*{2}", "*.{2}")
    return [*sorted(names), *STAGE_KINDS, *(form.format(*part) for part in parts for form in forms)]


def _plain(word: str) -> str:
    return word.replace("_", "").lower()


def _wrong_operators(conditions: Iterable[Condition], layers: Sequence[ClaimedNode]) -> Iterator[str]:
    """A list may name real operators that this model lacks, but not another format's spelling of one that it has."""
    for words in (words for c in conditions for words in (c.source_ops, c.other_source_ops) if words):
        present = {layer.node.source_op for layer in layers if layer.node.source_op}
        unlisted = present - set(words)
        for word in (word for word in words if word not in present):
            if _plain(word) in map(_plain, unlisted) or (present and word not in operator_names()):
                advice = nearest(word, sorted(unlisted or operator_names()))
                yield f"no operator is called {word!r}; did you mean {advice!r}?"


def _why_no_node(rule: Rule, layers: Sequence[ClaimedNode]) -> str:
    start = f"the rule for {_subject(rule)} picks out no node"
    for key in "nodes", "layers":
        if getattr(rule, key) == ():
            return f"{start}: `{key}` is empty"
    words = {
        "ops": {layer.node.operator.name for layer in layers},
        "source_ops": {layer.node.source_op for layer in layers},
        "input": {operand.dtype for layer in layers for operand in layer.at.inputs[:1]},
        "weights": {layer.at.inputs[1].dtype for layer in layers if layer.at.mac},
    }
    for key, wanted in msgspec.structs.asdict(rule.when).items():
        if not any(_may_meet(layer, Condition(**{key: wanted})) for layer in layers):
            present = sorted(words.get(key, set()) - {""})
            advice = f"; did you mean {nearest(wanted[0], present)!r}?" if present and wanted else ""
            return f"{start}: none has {key} = {msgspec.json.encode(wanted).decode()}{advice}"
    return f"{start}: none meets all its conditions together"


def _taps_past_the_end(probe: Probe, layers: Sequence[ClaimedNode]) -> Iterator[str]:
    if probe.kind != "pairs":
        return
    longest = max(size(layer.mac.weights.shape[1:]) for layer in layers)
    furthest = max((tap for group in probe.taps for tap in group), default=probe.distance)
    if furthest >= longest:
        yield f"probe {probe.name!r} reaches tap {furthest}, but the taps of its longest sum are 0 to {longest - 1}"
