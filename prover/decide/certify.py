"""Writes a certificate's figures, by the method of WAI's own: each node starts from one range a tensor."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from prover.analysis.ranges import RangeAnalysis
from prover.analysis.rules.grain import Grain
from prover.claims.audit import NODE_PROFILES, all_terms, fit_claims, output_sites, terms_in_int32, weighted_sums
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime
from prover.decide.ledger import Ledger
from prover.errors import InputError
from prover.formats.certificate import (
    KIND,
    BoundsCertificate,
    GraphEntry,
    InputEntry,
    NodeEntry,
    Result,
    SetVerdict,
    Span,
    Widths,
)
from prover.formats.documents import Decimal
from prover.graph.model import Graph
from prover.graph.program import Lowered, Program
from prover.sources.source import Model, Reading, Source, open_model
from prover.verdicts.judge import Judge
from prover_encodings.algebra import Interval, contains, signed_bits
from prover_encodings.sites import Role

_LISTED = Role.TERM, Role.ACC, Role.PRODUCT, Role.VALUE, Role.CONDITION, Role.WRAP


class NotCertified(RuntimeError):
    """The figures could not be proved, so none is written."""


@contextmanager
def _in_time(name: str, deadline: Deadline, doing: str) -> Iterator[None]:
    try:
        with deadline.enforced():
            yield
    except OutOfTime:
        raise NotCertified(f"{name}: the time ran out before {doing}") from None


def read_in_time(models: Sequence[Model], reading: Reading, timeout: float) -> tuple[list[Source], float]:
    """With the time that is left for each."""
    sources, started = [], time.monotonic()
    for model in models:
        with _in_time("graph" if isinstance(model, Graph) else str(model), Deadline.after(timeout), "it was read"):
            sources.append(open_model(model, reading, hashed=True))
    return sources, timeout - (time.monotonic() - started) / max(len(models), 1)


def certify(sources: Sequence[Source], timeout: float) -> BoundsCertificate:
    if not sources:
        raise InputError("there is no model to certify")
    entries, misfits = [], set()
    for source in sources:
        name, sha256, graph = Path(source.name).stem, source.sha256, source.graph
        with _in_time(name, deadline := Deadline.after(timeout), "Z3 had decided every node"):
            program = Program(graph)
            ranges = _checked_ranges(name, program, deadline)
        unfit = {
            (claim.node, profile)
            for profile in (*NODE_PROFILES, "npu")
            for claim in fit_claims(program, profile)
            if claim.limit and not contains(claim.limit, ranges.ends(program.nodes[claim.node].site(claim.site).stage))
        }
        unfit |= {
            (i, p) for i, node in enumerate(graph.nodes) if not node.operator.modelled for p in (*NODE_PROFILES, "npu")
        }
        nodes = [_node(ranges, program.nodes[index], unfit) for index in range(len(graph.nodes))]
        misfits |= {profile for _, profile in unfit}
        inputs = tuple(_input(graph, index) for index in program.inputs if graph.tensors[index].is_integer)
        entries.append(GraphEntry(graph_sha256=sha256, inputs=inputs, name=name, nodes=tuple(nodes), scalars=()))
    fits = {profile: profile not in misfits for profile in (*NODE_PROFILES, "npu")}
    return BoundsCertificate(
        capability="whg-prover.graph",
        certificate=KIND,
        graphs=tuple(entries),
        lowering="whg-prover/1",
        set_sha256=hashlib.sha256(b"".join(bytes.fromhex(entry.graph_sha256) for entry in entries)).hexdigest(),
        verdict=SetVerdict(**fits, npu_flags=(), npu_reasons=()),
    )


def _checked_ranges(name: str, program: Program, deadline: Deadline) -> RangeAnalysis:
    """The checker accepts every range, and Z3 decides every site's width."""
    if not any(site.role is Role.ACC for _, site in program.sites()) and not _is_modelled(program.graph):
        raise NotCertified(f"{name}: none of its sums is modelled, so there is nothing to certify")
    judge = Judge(program, Request(widths=True).demands(program), deadline)
    ledger = Ledger(judge, deadline, Grain.TENSOR)
    ledger.seal()
    if judge.sealed and judge.sealed.given_up:
        raise NotCertified(f"{name}: the solver did not settle node {min(judge.sealed.given_up)}")
    return ledger.ranges


def _is_modelled(graph: Graph) -> bool:
    """Whether the graph has integer arithmetic, and none that is left out."""
    operators = [node.operator for node in graph.nodes]
    return all(operator.modelled for operator in operators) and any(operator.computes for operator in operators)


def _span(limit: Interval) -> Span:
    return Span(bits=Decimal(signed_bits(*limit)), lo=Decimal(limit[0]), hi=Decimal(limit[1]))


def _input(graph: Graph, index: int) -> InputEntry:
    span, unlimited = _span(graph.tensors[index].input_range), Decimal(0)
    return InputEntry(
        lo=span.lo, hi=span.hi, kind="data", max_h=unlimited, max_w=unlimited, policy="check", tensor=Decimal(index)
    )


def _is_misread(program: Program, node: Lowered) -> bool:
    """A certificate has no edges, so its reader takes a first node's `mac` to be about the input."""
    inputs = [program.tensors[index] for index in program.inputs if program.graph.tensors[index].is_integer]
    return node.index == 0 and len(inputs) == 1 and node.recorder.operands[0] is not inputs[0]


def _node(ranges: RangeAnalysis, node: Lowered, unfit: set[tuple[int, str]]) -> NodeEntry:
    def span(site: str) -> Span:
        return _span(ranges.ends(node.site(site).stage))

    def widest(operand: str) -> Decimal:
        return max(span(f"{prefix}.{operand}").bits for prefix in weighted_sums(node))

    outputs = {tensor: span(site) for tensor, site in output_sites(ranges.program, node).items()}
    intermediates = {site.name: span(site.name) for site in node.sites if site.role in _LISTED}
    terms, has_mac = all_terms(intermediates), weighted_sums(node) and not _is_misread(ranges.program, node)
    return NodeEntry(
        acc32_params=(),
        fits=tuple(profile for profile in NODE_PROFILES if (node.index, profile) not in unfit),
        index=Decimal(node.index),
        intermediates=intermediates,
        npu_flags=(),
        op=ranges.program.graph.nodes[node.index].operator.name,
        out=tuple(
            Result(bits=s.bits, lo=s.lo, hi=s.hi, policy="derived", result=s, tensor=Decimal(t))
            for t, s in outputs.items()
        ),
        saturated=False,
        k_c=Decimal(terms_in_int32(terms)) if terms else None,
        mac=Widths(a_bits=(widest("x"),), w_bits=widest("w")) if has_mac else None,
    )
