"""The `wai-ops/1 bounds` certificate."""

from pathlib import Path
from typing import Any

import msgspec

from prover.errors import InputError, within
from prover.formats.documents import Decimal, parse_json
from prover.formats.files import read_text
from prover_encodings.algebra import Interval

KIND = "wai-ops/1 bounds"


class _Object(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Span(_Object, frozen=True, kw_only=True):
    bits: Decimal
    lo: Decimal
    hi: Decimal

    @property
    def limit(self) -> Interval:
        return int(self.lo), int(self.hi)


class Result(Span, frozen=True, kw_only=True):
    policy: str
    result: Span
    tensor: Decimal


class Widths(_Object, frozen=True, kw_only=True):
    a_bits: tuple[Decimal, ...]
    w_bits: Decimal


class NodeEntry(_Object, frozen=True, kw_only=True, omit_defaults=True):
    acc32_params: tuple[Any, ...]
    fits: tuple[str, ...]
    index: Decimal
    intermediates: dict[str, Span]
    npu_flags: tuple[Any, ...]
    op: str
    out: tuple[Result, ...]
    saturated: bool
    k_c: Decimal | None = None
    mac: Widths | None = None


class InputEntry(_Object, frozen=True, kw_only=True):
    lo: Decimal
    hi: Decimal
    kind: str
    max_h: Decimal
    max_w: Decimal
    policy: str
    tensor: Decimal


class GraphEntry(_Object, frozen=True, kw_only=True):
    graph_sha256: str
    inputs: tuple[InputEntry, ...]
    name: str
    nodes: tuple[NodeEntry, ...]
    scalars: tuple[Any, ...]


class SetVerdict(_Object, frozen=True, kw_only=True):
    acc32: bool
    acc64: bool
    npu: bool
    npu_flags: tuple[Any, ...]
    npu_reasons: tuple[Any, ...]

    @property
    def claimed(self) -> list[str]:
        return [name for name in ("acc64", "acc32", "npu") if getattr(self, name)]


class BoundsCertificate(_Object, frozen=True, kw_only=True):
    capability: str
    certificate: str
    graphs: tuple[GraphEntry, ...]
    lowering: str
    set_sha256: str
    verdict: SetVerdict


def parse_certificate(text: str) -> BoundsCertificate:
    certificate = parse_json(text, BoundsCertificate)
    if certificate.certificate != KIND:
        raise InputError(f"it is a {certificate.certificate!r} certificate, and this release reads {KIND!r}")
    if not certificate.graphs:
        raise InputError("it lists no graph")
    for entry in certificate.graphs:
        spans = [(f"input {i.tensor}", i.lo, i.hi) for i in entry.inputs]
        spans += [(f"node {node.index}, {name}", s.lo, s.hi) for node in entry.nodes for name, s in spans_of(node)]
        for place, lo, hi in spans:
            if lo > hi:
                raise InputError(f"graph {entry.name!r}, {place}: lo {lo} is above hi {hi}")
    return certificate


def spans_of(node: NodeEntry) -> list[tuple[str, Span]]:
    """Every range that a node states, under the name of its field."""
    spans = list(node.intermediates.items())
    for place, out in enumerate(node.out):
        spans += [(f"out[{place}]", out), (f"out[{place}].result", out.result)]
    return spans


def read_certificate(path: Path) -> BoundsCertificate:
    with within(path):
        return parse_certificate(read_text(path))
