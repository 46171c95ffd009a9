"""The one place where a claim gets its verdict: from what the judge has accepted."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from prover.claims.claim import Claim, Demands, Verdict, worst
from prover.graph.locators import Locator, locators
from prover.graph.model import Assumption, Graph
from prover.verdicts.judge import Judge
from prover.verdicts.observed import OBSERVED
from prover.verdicts.results import (
    STOPPED,
    UNREACHED,
    Counterexample,
    InputScope,
    Invariant,
    Report,
    Result,
    Unmodelled,
)
from prover.words import by_number
from prover_checker.integers import Bounds, span
from prover_encodings import tolerance
from prover_encodings.algebra import contains
from prover_encodings.floats import from_ordinals
from prover_encodings.operators.faults import FAILURES
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import describe
from prover_encodings.sites import Recorder, Role

TOLERANCE = Assumption("tolerance", tolerance.STATEMENT)
_AT_SOME_SIZES = "the checker confirmed it at a list of sizes; that these stand for all sizes is the prover's word"


def conclude(model: str, judge: Judge, broken: Mapping[Claim, Counterexample], methods: Mapping[Claim, str]) -> Report:
    """`broken` and `methods` describe what was found. They decide nothing."""
    program, demands, sealed = judge.program, judge.demands, judge.sealed
    layers = locators(program.graph)
    results = [_result(judge, c, layers[c.node], broken.get(c), methods.get(c, "bounds")) for c in demands.claims]
    report = _outline(model, program.graph, demands)
    report.claims = list(_chosen(results))
    excused = {node for each in demands.ignored for node in each.nodes}
    left_out = _not_modelled(program.graph, layers, report.claims)
    report.not_modelled = [node for node in left_out if node.node not in excused]
    chosen = {result.claim for result in report.claims}
    report.passed_over = [result for result in results if result.counterexample and result.claim not in chosen]
    if any(result.counterexample and _is_enclosed(judge, result.claim) for result in report.claims):
        report.assumptions.append(TOLERANCE)
    if judge.observed:
        report.assumptions.append(OBSERVED)
    if sealed is None:
        return report
    report.queries = len(sealed.queries)
    report.state = [_invariant(program.graph, t, sealed.checked.ranges[s.index]) for t, s in program.states.items()]
    report.notes += [
        f"Z3 proves, for node {t.node}, that {t.statement}" for t in demands.theorems if t in sealed.theorems
    ]
    for node, site in program.sites():
        if (
            site.role is Role.WRAP
            and site.limit
            and not contains(site.limit, span(sealed.checked.ranges[site.stage.index]))
        ):
            report.notes.append(
                f"{program.graph.node_place(node)} may wrap at {site.name}, which is legal: {site.rule}"
            )
    if count := sum(bool(result.unchecked) for result in report.claims):
        rest = by_number(count, "rests", "rest")
        report.notes.append(
            f"{count} of the claims {rest} on the prover's list of sizes, which the checker takes as given"
        )
    return report


def _is_enclosed(judge: Judge, claim: Claim) -> bool:
    stage = judge.program.nodes[claim.node].site(claim.site).stage
    return judge.program.fidelity[stage.index] is Fidelity.ENCLOSED and claim not in judge.observed


def _doubt(judge: Judge, claim: Claim) -> str:
    """Why a claim that lies inside its checked range is not proved."""
    sealed = judge.sealed
    theorems = {theorem for theorem in judge.demands.theorems if theorem.node == claim.node}
    if sealed and judge.posed(claim) in sealed.settled and theorems <= sealed.theorems:
        return ""
    if sealed and claim.node in sealed.given_up:
        return f"the solver did not settle node {claim.node}"
    return f"{STOPPED['timeout']} {UNREACHED}"


def _result(judge: Judge, claim: Claim, locator: Locator, failure: Counterexample | None, method: str) -> Result:
    graph, site = judge.program.graph, judge.program.nodes[claim.node].site(claim.site)
    bounds, reason, unchecked = judge.span(claim), "", ""
    verdict: Verdict = "unknown"
    if failure and claim in judge.refuted:
        is_inside = not bounds or contains(bounds, (failure.value,) * 2)
        is_least = bounds and claim.limit and _is_enclosed(judge, claim) and not contains(claim.limit, bounds)
        assert is_inside or is_least, f"a replay contradicts the range of {claim.key}"
        verdict, method = "refuted", "a real run" if claim in judge.observed else "replay"
    elif bounds and not contains(claim.limit or bounds, bounds):
        method = ""
    elif reason := _doubt(judge, claim):
        bounds, method = None, ""
    else:
        verdict = "proved"
        unchecked = _AT_SOME_SIZES if judge.sealed and site.stage.index in judge.sealed.checked.on_sizes else ""
    node = graph.nodes[claim.node]
    return Result(
        claim,
        graph.node_name(claim.node),
        node.operator.name,
        site.role,
        verdict,
        bounds,
        method,
        reason,
        counterexample=failure if verdict == "refuted" else None,
        source_op=node.source_op,
        unchecked=unchecked,
        locator=locator,
        is_mac=site.role is Role.ACC and _is_mac(judge.program.nodes[claim.node].recorder, site.name),
    )


def _is_mac(at: Recorder, site: str) -> bool:
    """A binary layer counts its products in a way of its own."""
    return site == "popcount.acc" or any(mac.weighted and site == f"{mac.prefix}.acc" for mac in at.sums)


def _outline(model: str, graph: Graph, demands: Demands) -> Report:
    """All of a report that needs no deciding."""
    return Report(
        model,
        findings=list(demands.findings),
        notes=list(demands.notes),
        warnings=list(graph.warnings),
        inputs=[_scope(graph, index) for index in graph.inputs if graph.tensors[index].data is None],
        format=graph.source,
        runtime=graph.runtime,
        has_state=bool(graph.states),
        assumptions=[*graph.assumptions, *(Assumption("ignored", each.text) for each in demands.ignored)],
        ignored=list(demands.ignored),
    )


def _not_modelled(graph: Graph, layers: Sequence[Locator], results: Sequence[Result]) -> Iterator[Unmodelled]:
    """A kernel's fault is left out only if its claim was not refuted."""
    refuted = {result.node for result in results if result.verdict == "refuted"}
    for index, node in enumerate(graph.nodes):
        operator = node.operator
        if not operator.modelled and not (isinstance(operator, FAILURES) and index in refuted):
            cause = operator.rule if isinstance(operator, FAILURES) else getattr(operator, "reason", "")
            yield Unmodelled(index, graph.node_name(index), node.source_op or operator.name, cause, layers[index])


def _scope(graph: Graph, index: int) -> InputScope:
    tensor = graph.tensors[index]
    lo, hi = tensor.input_range if tensor.is_integer else from_ordinals(np.array(tensor.input_range))
    return InputScope(graph.labels[index], tensor.dtype, describe(tensor.shape), str(lo), str(hi), tensor=tensor.number)


def _invariant(graph: Graph, index: int, bounds: Bounds) -> Invariant:
    tensor, limit = graph.tensors[index], span(bounds)
    lo, hi = limit if tensor.is_integer else from_ordinals(np.array(limit))
    is_even = int(bounds.lo.max()) == limit[0] and int(bounds.hi.min()) == limit[1]
    elements = {"lo": bounds.lo.astype(str).tolist(), "hi": bounds.hi.astype(str).tolist()}
    return Invariant(
        graph.labels[index],
        tensor.dtype,
        describe(tensor.shape),
        str(lo),
        str(hi),
        is_whole_type=is_even and contains(limit, tensor.input_range),
        elements=elements if tensor.is_integer and not is_even else None,
    )


def _chosen(results: Sequence[Result]) -> Iterator[Result]:
    """Of alternatives, the first that is proved; failing that, the last that is open, or the last."""
    options: dict[tuple[int, str], dict[str, list[Result]]] = {}
    for result in results:
        if result.claim.option:
            options.setdefault((result.node, result.claim.source), {}).setdefault(result.claim.option, []).append(
                result
            )
    picked = {}
    for group, alternatives in options.items():
        verdicts = {option: worst(r.verdict for r in some) for option, some in alternatives.items()}
        proved, undecided = (
            [option for option, v in verdicts.items() if v == wanted] for wanted in ("proved", "unknown")
        )
        picked[group] = proved[0] if proved else (undecided or list(verdicts))[-1]
    return (r for r in results if r.claim.option in ("", picked.get((r.node, r.claim.source))))
