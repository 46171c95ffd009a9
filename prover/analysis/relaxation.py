"""The cone of some elements of a sum, as matrices between ramps.

Sums with constant weights, additions and moves are linear. A chain of elementwise stages is a ramp.
Whatever else it meets, or lies before a cut, is a leaf, known only by its range.
"""

import hashlib
import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from prover.analysis.cone import TooLarge
from prover.analysis.ramps import enclose
from prover.analysis.ranges import RangeAnalysis
from prover.graph.chains import Chain, Chains
from prover.graph.program import Program
from prover_checker.evidence import Ramp
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import EXACT, matmul
from prover_encodings.primitives.base import Elements
from prover_encodings.primitives.elementwise import Add, Subtract
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage


@dataclass(frozen=True, eq=False)
class Form:
    """Some values, each an offset plus a matrix times each of some blocks' values."""

    matrices: dict[int, Ints]
    offset: Ints


@dataclass(frozen=True, eq=False)
class Block:
    """Values that are leaves within `bounds`; or ramps of a form, which is then within `bounds`."""

    stage: int
    bounds: Bounds[Ints]
    source: Form | None = None
    ramp: Ramp | None = None
    own: Bounds[Ints] | None = None
    """The range of the ramps themselves."""


@dataclass(frozen=True, eq=False)
class Relaxation:
    blocks: list[Block]
    top: Form
    bounds: Bounds[Ints]
    """Already known for `top`."""


@dataclass(frozen=True, eq=False)
class _Link:
    """Row `i` of a stage has `weights[i, k]` times element `reads[i, k]` of `source`."""

    source: Stage
    reads: Elements
    weights: Ints


def gathered(values: Ints, stage: Stage, elements: Elements) -> Ints:
    return np.broadcast_to(values, fixed(stage.shape)).flat[elements]


def is_weighted_sum(stage: Stage) -> bool:
    return isinstance(stage.primitive, Dot) and stage.args[1].data is not None


@dataclass
class Relaxer:
    """Keeps what the cones of one program share."""

    program: Program
    _enclosures: dict[int, tuple[Bounds[Ints], Ramp]] = field(default_factory=dict)
    _patches: dict[Stage, Elements] = field(default_factory=dict)

    @cached_property
    def chains(self) -> Chains:
        return Chains(self.program)

    def enclosure(self, chain: Chain, ranges: RangeAnalysis) -> Ramp:
        index = chain.stages[-1].index
        if index not in self._enclosures or self._enclosures[index][0] is not ranges[chain.root]:
            self._enclosures[index] = ranges[chain.root], enclose(chain, ranges)
        return self._enclosures[index][1]

    def links(self, stage: Stage, elements: Elements) -> list[_Link]:
        """For a linear stage."""
        primitive, ones = stage.primitive, np.ones((len(elements), 1), np.int8)
        if isinstance(primitive, Dot):
            return [self._sum_link(stage, primitive, elements)]
        if isinstance(primitive, Move):
            sources, links = primitive.sources(stage.shapes)[elements, None], []
            for arg in stage.args:
                own = (sources >= 0) & (sources < size(arg.shape))
                links.append(_Link(arg, np.where(own, sources, 0), ones * own))
                sources = sources - size(arg.shape)
            return links
        signs = (1, -1) if isinstance(primitive, Subtract) else (1, 1)
        places = (np.arange(size(arg.shape)).reshape(fixed(arg.shape)) for arg in stage.args)
        return [
            _Link(arg, gathered(p, stage, elements)[:, None], ones * sign)
            for arg, p, sign in zip(stage.args, places, signs, strict=False)
        ]

    def _sum_link(self, stage: Stage, primitive: Dot, elements: Elements) -> _Link:
        (x, weights), taps = stage.args, primitive.taps
        assert weights.data is not None
        if stage not in self._patches:
            self._patches[stage] = taps.patches(np.arange(size(x.shape), dtype=np.int32).reshape(fixed(x.shape)), -1)
        index = list(np.unravel_index(elements, fixed(stage.shape)))
        channels = index.pop(taps.axis)
        reads = self._patches[stage][(*index, channels // (len(weights.data) // taps.groups))]
        return _Link(x, np.maximum(reads, 0), weights.data[channels].reshape(reads.shape) * (reads >= 0))


def _is_linear(stage: Stage, ranges: RangeAnalysis) -> bool:
    """A register that is proved not to overflow changes nothing."""
    plain = isinstance(stage.primitive, Add | Subtract | Move) or is_weighted_sum(stage)
    return plain or (bool(stage.guards) and ranges.trusted(stage))


class Outline:
    """Which elements of which stages a relaxation holds. Two with the same `key` give the same one."""

    def __init__(
        self,
        relaxer: Relaxer,
        ranges: RangeAnalysis,
        top: Stage,
        elements: Elements,
        start: int,
        most: float = math.inf,
    ) -> None:
        self._ranges, self._top = ranges, top
        self._elements: dict[Stage, Elements] = {}
        self._steps: dict[Stage, list[_Link] | tuple[Stage, Ramp] | None] = {}
        wanted, pending = {top.index: [elements]}, [-top.index]
        while pending:
            stage = relaxer.program.stages[-heapq.heappop(pending)]
            self._elements[stage] = own = np.unique(np.concatenate(wanted[stage.index]))
            if stage.data is None and len(own) > most:
                raise TooLarge
            chain = relaxer.chains.ending_at(stage)
            reads: list[tuple[Stage, Elements]] = []
            self._steps[stage] = None
            if stage.index < start or not all(map(ranges.trusted, chain.stages if chain else ())):
                continue
            if chain and not all(_is_linear(s, ranges) for s in chain.stages):
                self._steps[stage], reads = (chain.root, relaxer.enclosure(chain, ranges)), [(chain.root, own)]
            elif _is_linear(stage, ranges):
                self._steps[stage] = links = [link for link in relaxer.links(stage, own) if link.weights.any()]
                reads = [(link.source, link.reads[link.weights != 0]) for link in links]
            for source, some in reads:
                if source.index not in wanted:
                    heapq.heappush(pending, -source.index)
                wanted.setdefault(source.index, []).append(some)

    @property
    def leaves(self) -> int:
        return sum(len(self._elements[s]) for s, step in self._steps.items() if step is None and s.data is None)

    @property
    def ramps(self) -> int:
        return sum(len(self._elements[s]) for s, step in self._steps.items() if isinstance(step, tuple))

    @property
    def leaf_stages(self) -> list[int]:
        return [stage.index for stage, step in self._steps.items() if step is None and stage.data is None]

    @property
    def enclosures(self) -> dict[int, Ramp]:
        return {stage.index: step[1] for stage, step in self._steps.items() if isinstance(step, tuple)}

    def _at(self, stage: Stage, values: Ints) -> Ints:
        return gathered(values, stage, self._elements[stage])

    def _known(self, stage: Stage) -> Bounds[Ints]:
        bounds = self._ranges[stage]
        return Bounds(self._at(stage, bounds.lo), self._at(stage, bounds.hi))

    def _ramp(self, stage: Stage, ramp: Ramp) -> Ramp:
        """At the cone's elements."""
        error, limit = (
            b._replace(lo=self._at(stage, b.lo), hi=self._at(stage, b.hi)) for b in (ramp.error, ramp.limit)
        )
        return ramp._replace(slope=self._at(stage, ramp.slope), error=error, limit=limit)

    def _local(self, source: Stage, reads: Elements) -> Elements:
        return np.searchsorted(self._elements[source], reads)

    def _facts(self) -> Iterator[Ints]:
        """All that `relaxation` reads."""
        for stage, step in self._steps.items():
            bounds = self._known(stage)
            yield from (np.array([stage.index, len(bounds.lo)]), bounds.lo, bounds.hi)
            if isinstance(step, tuple):
                ramp = self._ramp(stage, step[1])
                yield from (self._local(step[0], self._elements[stage]), ramp.slope, *ramp.error, *ramp.limit)
            for link in step if isinstance(step, list) else ():
                yield from (
                    np.array([link.source.index]),
                    self._local(link.source, link.reads) * (link.weights != 0),
                    link.weights,
                )

    @cached_property
    def key(self) -> bytes:
        digest = hashlib.sha256()
        for array in self._facts():
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(str(array.tolist()).encode() if array.dtype == object else array.tobytes())
        return digest.digest()

    def relaxation(self) -> Relaxation:
        blocks: list[Block] = []
        forms: dict[Stage, Form] = {}
        for stage, step in reversed(self._steps.items()):
            count, bounds = len(self._elements[stage]), self._known(stage)
            if stage.data is not None:
                forms[stage] = Form({}, bounds.lo)
            elif isinstance(step, list):
                forms[stage] = self._linear(step, forms, count)
            else:
                forms[stage] = Form({len(blocks): np.eye(count, dtype=np.int8)}, np.zeros(count, np.int8))
                if step is None:
                    blocks.append(Block(stage.index, bounds))
                    continue
                (root, enclosure), rows = step, self._local(step[0], self._elements[stage])
                source, known = forms[root], self._known(root)
                picked = Form({block: matrix[rows] for block, matrix in source.matrices.items()}, source.offset[rows])
                inputs = Bounds(known.lo[rows], known.hi[rows])
                blocks.append(Block(stage.index, inputs, picked, self._ramp(stage, enclosure), bounds))
        return Relaxation(blocks, forms[self._top], self._known(self._top))

    def _linear(self, links: list[_Link], forms: dict[Stage, Form], count: int) -> Form:
        matrices: dict[int, Ints] = {}
        offset = np.zeros(count, np.int8)
        for link in links:
            source = forms[link.source]
            rows, taps = np.nonzero(link.weights)
            step = np.zeros((count, len(source.offset)), link.weights.dtype)
            step[rows, self._local(link.source, link.reads[rows, taps])] = link.weights[
                rows, taps
            ]  # no row reads an element twice
            offset = EXACT.add(offset, matmul(step, source.offset[:, None])[:, 0])
            for block, matrix in source.matrices.items():
                matrices[block] = EXACT.add(matrices.get(block, EXACT.constant(0)), matmul(step, matrix))
        return Form(matrices, offset)
