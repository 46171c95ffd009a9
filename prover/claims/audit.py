"""What a certificate claims of a graph, and what it implies about itself."""

from collections.abc import Iterator, Mapping
from itertools import product

import msgspec

from prover import limits
from prover.claims.claim import Claim, Demands, Finding
from prover.claims.profile_files import built_in
from prover.claims.renumbering import renumbered
from prover.claims.targets import Targets
from prover.formats.certificate import BoundsCertificate, GraphEntry, NodeEntry, SetVerdict, Span, spans_of
from prover.graph.model import Graph
from prover.graph.program import Lowered, Program
from prover.sources.source import Source, as_certified
from prover.words import counted
from prover_encodings.algebra import Interval, contains, signed, signed_bits
from prover_encodings.sites import Role, type_limit

SOURCE = "certificate"
NODE_PROFILES = ("acc32", "acc64")
_NPU_ACTIVATION_BITS, _NPU_WEIGHT_BITS = 16, 8


def all_terms(intermediates: Mapping[str, Span]) -> Interval | None:
    """The range of the terms of all a node's sums."""
    ends = [end for name, span in intermediates.items() if name.endswith(".term") for end in span.limit]
    return (min(ends), max(ends)) if ends else None


def terms_in_int32(terms: Interval) -> int:
    """A certificate's `k_c`."""
    return ((1 << 31) - 1) // (max(map(abs, terms)) or 1)


def weighted_sums(node: Lowered) -> list[str]:
    """The prefixes of the sums that a certificate's `mac` speaks of."""
    return [mac.prefix for mac in node.recorder.sums if mac.weighted]


def _refuted(message: str, node: int | None = None) -> Finding:
    return Finding("refuted", message, node, SOURCE)


def _unknown(message: str, node: int | None = None) -> Finding:
    return Finding("unknown", message, node, SOURCE)


class Audit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One graph's entry in a certificate, and the hash of the file that it is held against."""

    entry: GraphEntry
    verdict: SetVerdict
    sha256: str | None

    def alone(self) -> Demands:
        """All that can be said without the graph."""
        findings = [f for place, node in enumerate(self.entry.nodes) for f in self._contradictions(place, node)]
        tensors = [i.tensor for i in self.entry.inputs] + [out.tensor for node in self.entry.nodes for out in node.out]
        if len(set(tensors)) < len(tensors):
            findings.append(_refuted("it gives one tensor number to two tensors"))
        if self.sha256 is None:  # with the graph, `a_bits` is a claim on whatever the node really reads
            findings += self._first_operand()
        if self.entry.scalars:
            findings.append(_unknown("it lists scalars, whose meaning is not known"))
        notes = ["set_sha256 is not checked: its construction is not known"]
        if self.verdict.npu_flags or self.verdict.npu_reasons or any(node.npu_flags for node in self.entry.nodes):
            notes.append("npu_flags and npu_reasons are not checked: their meaning is not known")
        return Demands([], findings, notes)

    def _first_operand(self) -> Iterator[Finding]:
        """A certificate has no edges, but a first node with a `mac` can only read the input."""
        inputs, mac = self.entry.inputs, self.entry.nodes[0].mac if self.entry.nodes else None
        if len(inputs) == 1 and mac and mac.a_bits and (inputs[0].hi - inputs[0].lo).bit_length() > mac.a_bits[0]:
            yield _refuted(f"mac.a_bits is {mac.a_bits[0]}, too few for the graph's input", 0)

    def _contradictions(self, place: int, node: NodeEntry) -> Iterator[Finding]:
        if node.index != place:
            yield _refuted(f"its index is {node.index}, but it is listed as node {place}", place)
        for name, span in spans_of(node):
            if span.bits != (bits := signed_bits(*span.limit)):
                yield _refuted(f"{name}: bits is {span.bits}, but {span.lo}..{span.hi} takes {bits}", place)
        for out in node.out:
            if out.policy == "derived" and (out.hi < out.result.lo or out.result.hi < out.lo):
                yield _refuted(f"tensor {out.tensor} and its result have no value in common", place)
        terms = all_terms(node.intermediates)
        if node.k_c is not None and terms is None:
            yield _unknown("it gives k_c, but no range of terms to check it with", place)
        elif node.k_c is not None and terms and node.k_c != (expected := terms_in_int32(terms)):
            yield _refuted(f"k_c is {node.k_c}, but terms in {terms[0]}..{terms[1]} give {expected}", place)
        if node.mac and not all(1 <= bits <= limits.MOST_BITS for bits in (*node.mac.a_bits, node.mac.w_bits)):
            yield _refuted("mac holds a number that is not a width", place)
        claimed = {name: f"verdict.{name}" for name in self.verdict.claimed} | {
            name: f"fits {name}" for name in node.fits
        }
        for profile, field in claimed.items():
            yield from _beyond_profile(node, place, profile, field)
        if node.acc32_params:
            yield _unknown("it lists acc32_params, whose meaning is not known", place)

    def widened(self, graph: Graph) -> Graph:
        """The certificate's figures must hold for all the inputs that it states, unless a user asked about fewer."""
        for entry in self.entry.inputs:
            index = int(entry.tensor)
            if index in graph.inputs and _may_widen(graph, index):
                tensor, stated = graph.tensors[index], (int(entry.lo), int(entry.hi))
                is_wider = stated != tensor.input_range and contains(stated, tensor.input_range)
                if is_wider and contains(type_limit(tensor.dtype), stated):
                    graph = graph.with_tensor(index, limit=stated)
        return graph

    def against(self, program: Program) -> Demands:
        graph, entry, demands = program.graph, self.entry, self.alone()
        if self.sha256 != entry.graph_sha256.lower():
            demands.findings.append(
                _refuted(f"graph_sha256 is {entry.graph_sha256}, but the file's hash is {self.sha256}")
            )
        demands.findings += self._input_findings(program)
        nodes = dict(enumerate(entry.nodes))
        if paired := renumbered(entry.nodes, graph):
            nodes = paired
            demands.notes.append("it numbers the nodes as release 0.1.0 did, and has no figures for those added since")
        elif len(nodes) != len(graph.nodes):
            verdict = _refuted if len(nodes) > len(graph.nodes) else _unknown
            demands.findings.append(
                verdict(f"it lists {counted(len(nodes), 'node')}, but the graph has {len(graph.nodes)}")
            )
        for index, node in nodes.items():
            if index in program.nodes:
                demands.extend(_node_demands(program, program.nodes[index], node))
        fitting = {(index, name) for index, node in nodes.items() for name in node.fits}
        demands.claims += [
            Claim(
                claim.node,
                claim.site,
                claim.limit,
                SOURCE,
                f"{'fits ' if (claim.node, name) in fitting else 'verdict.'}{name}",
            )
            for name in (*NODE_PROFILES, "npu")
            for claim in fit_claims(program, name)
            if (claim.node, name) in fitting or name in self.verdict.claimed
        ]
        return demands

    def _input_findings(self, program: Program) -> Iterator[Finding]:
        graph, listed = program.graph, {int(entry.tensor): entry for entry in self.entry.inputs}
        for index in listed.keys() - set(graph.inputs):
            yield _refuted(f"it lists tensor {index} as an input, which it is not")
        for index in (i for i in program.inputs if graph.tensors[i].is_integer):
            entry, (lo, hi) = listed.get(index), graph.tensors[index].input_range
            if entry is None:
                yield _refuted(f"it leaves out the input, tensor {index}")
            elif not contains((entry.lo, entry.hi), (lo, hi)):
                yield _refuted(f"input {index} is {entry.lo}..{entry.hi}, but the graph accepts {lo}..{hi}")
            elif not contains(type_limit(dtype := graph.tensors[index].dtype), (entry.lo, entry.hi)):
                yield _refuted(f"input {index} is {entry.lo}..{entry.hi}, which its type {dtype} cannot hold")
            elif entry.policy != "check":
                yield _refuted(f"input {index} has policy {entry.policy!r}, but the graph's is 'check'")
            elif entry.kind != "data":
                yield _unknown(f"input {index} has kind {entry.kind!r}, whose meaning is not known")

    def allows(self, tensor: int, shape: tuple[int, ...]) -> bool:
        """Whether the certificate speaks of an input of this size."""
        bounds = [(entry.max_h, entry.max_w) for entry in self.entry.inputs if entry.tensor == tensor]
        return all(most == 0 or n <= most for pair in bounds for most, n in zip(pair, shape[-2:], strict=False))


def _may_widen(graph: Graph, index: int) -> bool:
    tensor = graph.tensors[index]
    is_index = graph.source == "onnx" and tensor.limit is not None  # which is assumed to lie inside its table
    is_narrowed = is_index or graph.assumes("input-range", graph.labels[index])
    return tensor.is_integer and tensor.data is None and not is_narrowed


def audits(certificate: BoundsCertificate, hashes: list[str]) -> tuple[list[Audit], list[Audit]]:
    """An audit for each file, paired by hash or else in order; and those left without a file."""
    unmatched = [entry for entry in certificate.graphs if entry.graph_sha256.lower() not in hashes]
    by_hash: dict[str, list[GraphEntry]] = {}
    for entry in certificate.graphs:
        by_hash.setdefault(entry.graph_sha256.lower(), []).append(entry)
    paired = []
    for sha256 in hashes:
        same = by_hash.get(sha256, [])
        if same:
            paired.append(same.pop(0) if len(same) > 1 else same[0])
        else:
            paired.append(unmatched.pop(0) if unmatched else certificate.graphs[0])
    used = set(map(id, paired))
    return (
        [Audit(entry, certificate.verdict, sha256) for entry, sha256 in zip(paired, hashes, strict=True)],
        [Audit(entry, certificate.verdict, None) for entry in certificate.graphs if id(entry) not in used],
    )


def fit_claims(program: Program, profile: str) -> list[Claim]:
    """A profile's claims, with each node also answering for the tensors that it reads."""
    claims = Targets([built_in(profile)]).demands(program).claims
    tensors = signed(64 if profile == "acc64" else 32)
    return claims + [Claim(node, s.name, tensors, profile) for node, s in program.sites() if s.role is Role.OPERAND]


def _beyond_profile(node: NodeEntry, place: int, profile: str, field: str) -> Iterator[Finding]:
    """Where the certificate's own figures do not fit a profile that it claims."""
    if profile not in (*NODE_PROFILES, "npu"):
        yield _unknown(f"it claims the profile {profile!r}, which is not known", place)
        return
    for name, span in spans_of(node):
        narrow = profile != "acc64" and (name.startswith("out[") or name.endswith((".term", ".acc")))
        if not contains(signed(32 if narrow else 64), span.limit):
            yield _refuted(f"{field} is claimed, but {name} is {span.lo}..{span.hi}", place)
    widths = node.mac
    if (
        profile == "npu"
        and widths
        and (max(widths.a_bits, default=0) > _NPU_ACTIVATION_BITS or widths.w_bits > _NPU_WEIGHT_BITS)
    ):
        yield _refuted(f"{field} is claimed, but mac is wider than 16 by 8 bits", place)


def _node_demands(program: Program, lowered: Lowered, entry: NodeEntry) -> Demands:
    index, demands = lowered.index, Demands()
    node, names = program.graph.nodes[index], {site.name for site in lowered.sites}
    if entry.op != node.operator.name:
        return Demands(findings=[_refuted(f"its op is {entry.op!r}, but the graph's is {node.operator.name!r}", index)])

    def claim(site: str, limit: Interval, field: str) -> None:
        if site in names:
            demands.claims.append(Claim(index, site, limit, SOURCE, field))
        else:
            demands.findings.append(_unknown(f"{field}: a {entry.op} has no such stage here", index))

    for name, span in entry.intermediates.items():
        claim(name, span.limit, name)
    sites = output_sites(program, lowered)
    for place, out in enumerate(entry.out):
        if int(out.tensor) not in sites:
            demands.findings.append(_refuted(f"tensor {out.tensor} is not one of its integer outputs", index))
        elif out.policy != "derived":
            demands.findings.append(_refuted(f"tensor {out.tensor} has policy {out.policy!r}, not 'derived'", index))
        else:
            claim(sites[out.tensor], out.limit, f"out[{place}]")
            claim(sites[out.tensor], out.result.limit, f"out[{place}].result")
    for tensor in sites.keys() - {out.tensor for out in entry.out}:
        demands.findings.append(_unknown(f"it gives no range for the output, tensor {tensor}", index))
    sums = weighted_sums(lowered)
    if entry.mac and (not sums or len(entry.mac.a_bits) > 2):
        demands.findings.append(_refuted("mac lists operands that the node does not multiply", index))
    elif entry.mac:
        widths = [*zip(("x", "w"), entry.mac.a_bits, ["a_bits"] * 2, strict=False), ("w", entry.mac.w_bits, "w_bits")]
        for prefix, (operand, bits, field) in product(sums, widths):
            if 1 <= bits <= limits.MOST_BITS:
                claim(f"{prefix}.{operand}", signed(bits), f"mac.{field}")
    return demands


def output_sites(program: Program, lowered: Lowered) -> dict[int, str]:
    """The site of each output tensor that has one."""
    names = {site.name for site in lowered.sites if site.role is Role.OUTPUT}
    outputs = enumerate(program.graph.nodes[lowered.index].outputs)
    return {tensor: name for place, tensor in outputs if (name := f"out.{place}" if place else "out") in names}


def audit_of(certificate: BoundsCertificate, source: Source) -> Audit:
    """Of the entry for one model, which was opened with its hash."""
    hashes = [entry.graph_sha256.lower() for entry in certificate.graphs]
    return audits(certificate, [as_certified(source, hashes).sha256])[0][0]
