"""The one place where a claim gets its verdict, for the prover and the checker alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from prover.analysis.ledger import Ledger, Solve, Wanted
from prover.analysis.replay import Replay
from prover.claims.claim import Claim, Demands, Verdict, worst
from prover.clock import Deadline
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.verdicts.results import Counterexample, InputScope, Report, Result, Sample, Unmodelled
from prover_encodings.algebra import contains, signed, signed_bits
from prover_encodings.floats import from_ordinals
from prover_encodings.shapes import describe
from prover_encodings.sites import Role


def open_ledger(program: Program, demands: Demands, solve: Solve, deadline: Deadline, exhaustive: bool) -> Ledger:
    wanted = {index: Wanted() for index in program.nodes}
    for claim in demands.claims:
        if claim.limit:
            wanted[claim.node].limits.append((program.nodes[claim.node].site(claim.site).stage, claim.limit))
    for theorem in demands.theorems:
        wanted[theorem.node].theorems.append(theorem.query)
    return Ledger(program, wanted, solve, deadline, exhaustive)


def counterexample(replay: Replay, claim: Claim, sample: Sample, refuted: Iterable[Claim]) -> Counterexample | None:
    """If the replayed input breaks the claim."""
    reached = claim.limit and replay.violation(claim.key, claim.limit)
    if not (reached and claim.limit):
        return None
    (lo, hi), value = claim.limit, reached.value
    role, is_register = replay.site(claim.key).role, hi > lo and (hi - lo + 1).bit_count() == 1
    # Any other range of a value would be given the narrowest register that holds it.
    least, most = claim.limit if is_register else signed(signed_bits(lo, hi))
    wraps = role is not Role.CONDITION and (is_register or role is not Role.PROBE)
    wrapped = (value - least) % (most - least + 1) + least if wraps else None
    held = min(max(value, lo), hi) if claim.saturates else wrapped
    alongside = (c for c in refuted if (c.source, c.option) == (claim.source, claim.option))
    after = replay.earlier_failures(claim.key, [(other.key, other.limit) for other in alongside if other.limit])
    return Counterexample(sample, value, reached.index, reached.channel, held, tuple(after))


def conclude(model: str, ledger: Ledger, demands: Demands, broken: Mapping[Claim, Counterexample]) -> Report:
    program, sealed = ledger.program, ledger.sealed
    graph, results = program.graph, [_result(ledger, claim, broken.get(claim)) for claim in demands.claims]
    report = _outline(model, graph, demands)
    report.claims, report.queries = list(_chosen(results)), len(set(sealed.queries))
    chosen = {result.claim for result in report.claims}
    report.passed_over = [result for result in results if result.counterexample and result.claim not in chosen]
    report.notes += [
        f"Z3 proves, for node {t.node}, that {t.statement}" for t in demands.theorems if t.node not in sealed.doubts
    ]
    for node, site in program.sites():
        wraps = site.role is Role.WRAP and node not in sealed.doubts
        if wraps and site.limit and not contains(site.limit, sealed.ranges.ends(site.stage)):
            report.notes.append(f"{graph.node_place(node)} may wrap at {site.name}, which is legal: {site.rule}")
    return report


def _result(ledger: Ledger, claim: Claim, failure: Counterexample | None) -> Result:
    graph, site = ledger.program.graph, ledger.program.nodes[claim.node].site(claim.site)
    doubt = ledger.sealed.doubts.get(claim.node, "")
    bounds = None if doubt else ledger.sealed.ranges.ends(site.stage)
    verdict: Verdict = "unknown"
    method = ""
    if failure:
        assert not bounds or contains(bounds, (failure.value,) * 2), f"a replay contradicts the range of {claim.key}"
        verdict, method = "refuted", "replay"
    elif bounds and contains(claim.limit or bounds, bounds):
        verdict, method = "proved", ledger.methods.get((site.stage, claim.limit or bounds), "bounds")
    node, name, reason = graph.nodes[claim.node], graph.node_name(claim.node), "" if failure else doubt
    return Result(
        claim,
        name,
        node.operator.name,
        site.role,
        verdict,
        bounds,
        method,
        reason,
        counterexample=failure,
        source_op=node.source_op,
    )


def _outline(model: str, graph: Graph, demands: Demands) -> Report:
    """All of a report that needs no deciding."""
    return Report(
        model,
        findings=list(demands.findings),
        not_modelled=[
            Unmodelled(index, graph.node_name(index), node.source_op or node.operator.name)
            for index, node in enumerate(graph.nodes)
            if not node.operator.modelled
        ],
        notes=list(demands.notes),
        warnings=list(graph.warnings),
        inputs=[_scope(graph, index) for index in graph.inputs if graph.tensors[index].data is None],
        runtime=graph.runtime,
    )


def _scope(graph: Graph, index: int) -> InputScope:
    tensor = graph.tensors[index]
    lo, hi = tensor.input_range if tensor.is_integer else from_ordinals(np.array(tensor.input_range))
    return InputScope(graph.labels[index], tensor.dtype, describe(tensor.shape), str(lo), str(hi))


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
