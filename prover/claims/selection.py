"""Which nodes and sites a rule picks out."""

import math
import re
from functools import cache

from prover.claims.layer import ClaimedNode, Lacking
from prover.claims.profile import STAGE_KINDS, Condition, Rule
from prover_encodings.sites import Role, Site

_ALWAYS = Condition()


@cache
def _pattern(text: str) -> re.Pattern[str]:
    """Only `*` is special, since layer names are full of brackets."""
    first, *middle = map(re.escape, text.split("*"))
    last = [f".*{middle.pop()}"] if middle else []
    return re.compile("".join([first, *(f"(?>.*?{part})" for part in middle), *last]), re.DOTALL)


def named(name: str, *patterns: str) -> bool:
    return any(_pattern(pattern).fullmatch(name) for pattern in patterns)


def selects(stage: str, site: Site) -> bool:
    """`stage` is a kind of stage, or a pattern for names. A `*` never takes in a wrap that is legal."""
    if stage in STAGE_KINDS:
        return site.role == stage
    if site.role is Role.WRAP:
        return site.name == stage
    return site.role not in (Role.PROBE, Role.OPERAND) and named(site.name, stage)


def meets(layer: ClaimedNode, condition: Condition) -> bool:
    """Raises `Undecided` if all depends on a formula that has no one value there."""
    if condition == _ALWAYS:
        return True
    node, at = layer.node, layer.at
    among = [
        (condition.formats, layer.graph.source),
        (condition.ops, node.operator.name),
        (condition.source_ops, node.source_op),
        (condition.input, at.inputs[0].dtype if at.inputs else None),
        (condition.weights, at.inputs[1].dtype if at.mac else None),
        (condition.sum_bits, layer.sum_bits),
    ]
    equal = [
        (condition.depthwise, layer.is_depthwise),
        (condition.dilated, layer.is_dilated),
        (condition.kernel, layer.kernel),
    ]
    try:
        return (
            all(wanted is None or found in wanted for wanted, found in among)
            and all(wanted in (None, found) for wanted, found in equal)
            and node.source_op not in condition.other_source_ops
            and (condition.most_taps is None or math.prod(layer.kernel) <= condition.most_taps)
            and (condition.shared is None or condition.shared == layer.is_shared)
            and (condition.formula is None or layer.value(condition.formula) != 0)
        )
    except Lacking:
        return False


def applies(rule: Rule, layer: ClaimedNode) -> bool:
    return (
        (rule.nodes is None or layer.index in rule.nodes)
        and (rule.layers is None or named(layer.graph.node_name(layer.index), *rule.layers))
        and meets(layer, rule.when)
        and not any(meets(layer, condition) for condition in rule.unless)
    )
