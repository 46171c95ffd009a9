"""What a page draws besides the report, as plain data that can come back from another process."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from prover.analysis.replay import Replay
from prover.formats.certificate import GraphEntry
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.report.text import by_node, tightest, urgency
from prover.verdicts.judge import Judge
from prover.verdicts.results import Report, Result
from prover_encodings.algebra import Bounds, Interval, Ints, signed_bits
from prover_encodings.exact import hull
from prover_encodings.primitives.base import Fidelity
from prover_encodings.sites import Role, Site

_TIGHT_LAYERS, _TIGHT_BITS = 6, 2


@dataclass(frozen=True)
class Channels:
    """One claim's stage, with a range for each channel."""

    result: Result
    ranges: list[Interval]


@dataclass(frozen=True)
class Sketch:
    """`nodes` gives each node's operator and name, in running order. `stated` is only for a
    certificate with no graph: a site of each node, and the range claimed for it."""

    nodes: dict[int, tuple[str, str]] = field(default_factory=dict)
    edges: list[tuple[int, int]] = field(default_factory=list)
    channels: list[Channels] = field(default_factory=list)
    stated: dict[int, tuple[str, Interval]] = field(default_factory=dict)


def layers(report: Report) -> list[Result]:
    """One claim for each node that has a sum or is not proved; if there is none, for every node."""

    def chief(results: list[Result]) -> Result:
        sums = [result for result in results if result.role is Role.ACC]
        if report.measures_widths:
            return max(sums or results, key=lambda result: signed_bits(*result.proved or (0,)))
        return tightest(
            [result for result in results if result.verdict == "refuted"] or _open(results) or sums or results
        )

    every = [chief(results) for results in by_node(report.claims).values()]
    return [r for r in every if r.role is Role.ACC or r.verdict == "refuted" or _open([r])] or every


def _open(results: list[Result]) -> list[Result]:
    """Those that were worked on in vain, and not merely left alone."""
    return [result for result in results if result.verdict == "unknown" and result.proved]


def _tight(result: Result) -> tuple[object, ...]:
    """Failures, then the least headroom; for widths, the most open bits and then the widest."""
    bits = signed_bits(*result.proved or result.reached or (0,))
    if result.claim.limit is None:
        return -(result.open_bits or 0), -bits
    return urgency(result)[0], signed_bits(*result.claim.limit) - bits


def _says_something(result: Result, ranges: list[Interval]) -> bool:
    """Channels that all have the same width, or bits to spare, tell nothing that the layer's own range does not."""
    widths = {signed_bits(*each) for each in ranges}
    is_tight = not result.claim.limit or signed_bits(*result.claim.limit) - max(widths) <= _TIGHT_BITS
    return result.verdict == "refuted" or (is_tight and len(widths) > 1)


def _sketch(graph: Graph, channels: list[Channels]) -> Sketch:
    nodes = {i: (graph.nodes[i].operator.name, graph.node_name(i)) for i in graph.order}
    return Sketch(nodes, list(dict.fromkeys(graph.edges)), channels)


def _channels(
    report: Report, program: Program, bounds_of: Callable[[Result, Site], Bounds[Ints] | None]
) -> list[Channels]:
    found: list[Channels] = []
    for result in sorted(layers(report), key=_tight):
        site = program.nodes[result.node].site(result.site)
        if len(found) == _TIGHT_LAYERS or not site.axis or -site.axis > len(site.stage.shape):
            continue
        count, bounds = site.stage.shape[site.axis] or 0, bounds_of(result, site)
        if count > 1 and bounds:
            merged = hull(bounds, [axis for axis in range(-bounds.lo.ndim, 0) if axis != site.axis])
            lo, hi = (np.broadcast_to(end.ravel(), count).tolist() for end in (merged.lo, merged.hi))
            if _says_something(result, ranges := list(zip(lo, hi, strict=True))):
                found.append(Channels(result, ranges))
    return found


def sketch_of_proof(report: Report, judge: Judge) -> Sketch:
    def proved(result: Result, site: Site) -> Bounds[Ints] | None:
        return Bounds(*judge.sealed.checked.ranges[site.stage.index]) if judge.sealed and result.proved else None

    return _sketch(judge.program.graph, _channels(report, judge.program, proved))


def sketch_of_run(report: Report, replay: Replay) -> Sketch:
    """The channels' ranges are those on the one input."""

    def reached(result: Result, site: Site) -> Bounds[Ints] | None:
        if not (site.stage.primitive.stored and replay.program.fidelity[site.stage.index] >= Fidelity.ENCLOSED):
            return None
        return Bounds(*[replay.run.value(site.stage)[0]] * 2) if result.witnessed else None

    return _sketch(replay.program.graph, _channels(report, replay.program, reached))


def sketch_of_entry(entry: GraphEntry) -> Sketch:
    stated = {}
    for index, node in enumerate(entry.nodes):
        spans = [(name, span.limit) for name, span in node.intermediates.items() if name.endswith(".acc")]
        if spans := spans or [("out", out.limit) for out in node.out]:
            stated[index] = spans[0]
    return Sketch({index: (node.op, "") for index, node in enumerate(entry.nodes)}, stated=stated)
