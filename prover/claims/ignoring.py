"""`--ignore`: takes claims, and nodes that are not modelled, out of a verdict, and says so as an assumption.

It changes no stage and no range, so no proof can use a claim that was set aside.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from prover.claims.claim import Demands, Ignored
from prover.claims.selection import named
from prover.errors import InputError
from prover.graph.model import Graph
from prover.graph.program import Program
from prover_encodings.operators.faults import FAILURES

_MOST_NAMED = 3


def set_aside(patterns: Sequence[str], program: Program, demands: Demands) -> Demands:
    """Its `ignored` has an entry for each pattern that matches something, even if nothing is claimed of that."""
    graph, ignored = program.graph, []
    claimed = {claim.key for claim in demands.claims}
    # Stages follow the format's arithmetic, so they wrap at its own limits, but not at a target's.
    of_targets = {c.key for c in demands.claims if c.limit not in (None, program.nodes[c.node].site(c.site).limit)}
    doubted = {finding.node for finding in demands.findings if finding.verdict == "unknown"}
    for pattern in patterns:
        nodes = {index for index in range(len(graph.nodes)) if _is_called(graph, index, pattern)}
        sites = {(n, s.name) for n, s in program.sites() if n in nodes or _is_site(graph, n, s.name, pattern)}
        if not (nodes or sites):
            continue
        # A kernel's fault stands in for its node's arithmetic, so to vouch for the fault is to vouch for that.
        vouched = nodes | {n for n, site in sites if _is_fault(graph, n, site)}
        unknown = sorted(n for n in vouched if n in doubted or not graph.nodes[n].operator.modelled)
        claims = sorted(sites & claimed)
        matched = nodes | {node for node, _ in sites}
        text = f"nothing goes wrong in what --ignore {pattern!r} sets aside: {_words(graph, matched, claims, unknown)}"
        if not of_targets.isdisjoint(claims):
            text += ", where the target must still give the format's own results"
        ignored.append(Ignored(pattern, tuple(claims), tuple(unknown), text))
    keys, excused = {key for each in ignored for key in each.claims}, {n for each in ignored for n in each.nodes}
    return replace(
        demands,
        claims=[claim for claim in demands.claims if claim.key not in keys],
        findings=[f for f in demands.findings if f.verdict != "unknown" or f.node not in excused],
        ignored=ignored,
    )


def expect_matches(patterns: Iterable[str], ignored: Iterable[Ignored], graph: Graph | None = None) -> None:
    """With no graph, `ignored` is that of all the models of a run."""
    matched = {each.pattern for each in ignored}
    for pattern in (pattern for pattern in patterns if pattern not in matched):
        hint = _hint(graph, pattern) if graph else " of any of the models"
        raise InputError(f"--ignore {pattern!r} matches no operator, layer or LAYER:SITE{hint}")


def _hint(graph: Graph, pattern: str) -> str:
    from difflib import get_close_matches

    names = {name.lower(): name for index in range(len(graph.nodes)) for name in _names(graph, index)}
    wanted = pattern.lower().strip("*…")
    near = [name for name in names if wanted and wanted in name] or get_close_matches(wanted, names, 1)
    return f"; is {names[min(near, key=len)]!r} meant?" if near else ""


def _names(graph: Graph, index: int) -> list[str]:
    """The layer's and the operator's, as reports give them. A custom operator also goes by its bare name."""
    node = graph.nodes[index]
    own = node.operator.name if node.operator.modelled or not node.source_op else ""
    return list(filter(None, (graph.node_name(index), node.source_op, node.source_op.removeprefix("CUSTOM:"), own)))


def _is_called(graph: Graph, index: int, pattern: str) -> bool:
    return any(named(name, pattern) for name in _names(graph, index))


def _is_site(graph: Graph, index: int, site: str, pattern: str) -> bool:
    """A `*` never stands for the colon, or `*out*` would take every layer's `out`."""
    layer, colon, stage = pattern.rpartition(":")
    return bool(colon) and named(site, stage) and _is_called(graph, index, layer)


def _is_fault(graph: Graph, index: int, site: str) -> bool:
    operator = graph.nodes[index].operator
    return isinstance(operator, FAILURES) and operator.site == site


def _words(graph: Graph, matched: set[int], claims: Sequence[tuple[int, str]], unknown: Sequence[int]) -> str:
    nodes = sorted({*unknown, *(node for node, _ in claims)} or matched)
    listed = ", ".join(map(str, nodes[:_MOST_NAMED])) + f" and {len(nodes) - _MOST_NAMED} more" * (
        len(nodes) > _MOST_NAMED
    )
    where = graph.node_place(nodes[0]) if len(nodes) == 1 else f"nodes {listed}"
    parts = [claims[0][1] if len(claims) == 1 else f"{len(claims)} stages"] * bool(claims)
    parts += ["what is not modelled"] * bool(unknown)
    return f"{' and '.join(parts)} in {where}" if parts else f"{where}, where nothing is claimed anyway"
