"""Tries changes out: writes them into the file, reads that back, and sees what they did."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.formats.editing import editor_of
from prover.formats.editing.layer import Editor, Files, Layer, Place, expect_editable
from prover.formats.files import guarded, write_bytes
from prover.formats.sources import Reading, graph_of
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.mend.effect import Channel, Line, Movement, movement
from prover_encodings.algebra import Bounds, Ints, contains
from prover_encodings.exact import hull
from prover_encodings.operators.faults import KernelFault
from prover_encodings.operators.linear import Linear
from prover_encodings.operators.requantisers import Requantiser
from prover_encodings.shapes import fixed
from prover_encodings.sites import Mac, Role


@dataclass(frozen=True, eq=False)
class Excess:
    """A claim that the quick bounds do not meet, with its range in each output channel, in Python's integers."""

    claim: Claim
    role: Role
    lo: Ints
    hi: Ints

    @property
    def channels(self) -> NDArray[np.bool_]:
        assert self.claim.limit
        return np.asarray((self.lo < self.claim.limit[0]) | (self.hi > self.claim.limit[1]), bool)


class Version:
    """The graph of a file, with its claims and their quick bounds."""

    def __init__(self, graph: Graph, request: Request, editor: Editor) -> None:
        self.graph, self.program, self._request, self._editor = graph, request.lower(graph), request, editor
        self.ranges = RangeAnalysis(self.program)

    @cached_property
    def claims(self) -> dict[int, list[Claim]]:
        claims: dict[int, list[Claim]] = {}
        for claim in self._request.demands(self.program).claims:
            claims.setdefault(claim.node, []).append(claim)
        return claims

    @cached_property
    def _layers(self) -> dict[Place, list[int]]:
        layers: dict[Place, list[int]] = {}
        for index, node in enumerate(self.graph.nodes):
            if isinstance(node.operator, Linear | KernelFault):
                layers.setdefault(self._editor.place(self.graph, index), []).append(index)
        return layers

    def node(self, place: Place) -> int:
        expect_editable(
            len(nodes := self._layers.get(place, [])) == 1, "the runtime does not run it as one integer sum"
        )
        return nodes[0]

    def mac(self, place: Place) -> Mac | None:
        """None if its kernel cannot run."""
        return self.program.nodes[self.node(place)].recorder.mac

    def excesses(self, place: Place, count: int) -> list[Excess]:
        found, index = [], self.node(place)
        for claim in self.claims.get(index, ()):
            site = self.program.nodes[index].site(claim.site)
            if claim.limit and not contains(claim.limit, self.ranges.ends(site.stage)):
                bounds = self.ranges[site.stage]
                kept = site.axis if site.role not in (Role.INPUT, Role.OPERAND, Role.ACTIVATION) else None
                merged = hull(
                    bounds, [a for a in range(-bounds.lo.ndim, 0) if a != kept or bounds.lo.shape[a] != count]
                )
                lo, hi = (np.broadcast_to(end.ravel(), count).astype(object) for end in (merged.lo, merged.hi))
                found.append(Excess(claim, site.role, lo, hi))
        return found


class Bench:
    """One model's file. `name` is what the changed one is going to be called."""

    def __init__(
        self, data: bytes, folder: Path | None, graph: Graph, reading: Reading, request: Request, name: str
    ) -> None:
        self.editor, self._reading, self._request, self._name = editor_of(data, folder), reading, request, name
        self.original = Version(graph, request, self.editor)
        self.layer = cache(self._layer)

    def _layer(self, place: Place) -> Layer:
        layer, mac = self.editor.layer(place), self.original.mac(place)
        suits = mac is None or (mac.weights.data is not None and len(mac.weights.data) == len(layer.weights))
        is_swapped = mac is not None and mac.weights.data is None and layer.takes_either_sign
        expect_editable(suits or is_swapped, "the runtime does not take its constants as the file has them")
        return layer

    def files(self, layers: Mapping[Place, Layer]) -> Files:
        return self.editor.write(layers, self._name)

    def read(self, files: Files) -> Version:
        with guarded(), tempfile.TemporaryDirectory(prefix="prove-") as folder:
            for name, data in files.beside.items():
                write_bytes(Path(folder, name), data)
            return Version(graph_of(files.model, Path(folder), self._reading), self._request, self.editor)

    def movements(
        self, place: Place, layer: Layer, version: Version, channels: Iterable[int], x: Bounds[Ints] | None = None
    ) -> list[Movement]:
        """Of some channels of a changed layer, beside the original's exact result.

        Both are taken as they were read, not as they were meant to be written. `x` is the range of the layer's
        centred input, if not by the quick bounds.
        """
        stored, before, after = self.layer(place), self.original.mac(place), version.mac(place)
        expect_editable(after, "its kernel still cannot run")
        assert after
        x, requantiser = x or version.ranges[after.x], _requantiser(version.program, version.node(place))
        if before is None:
            return [self._of_a_fault(stored, layer, channel, requantiser, x) for channel in channels]
        earlier = _requantiser(self.original.program, self.original.node(place))
        expect_editable((earlier is None) == (requantiser is None), "the runtime would then leave it in floats")
        if before.weights.data is None:  # the runtime has swapped the operands
            is_same = np.array_equal(stored.centred, layer.centred) and earlier == requantiser
            expect_editable(is_same and before.bias.data == after.bias.data, "the runtime swaps its operands")
            return [Movement() for _ in channels]
        taps = _taps(after, x)
        return [movement(_channel(before, earlier, c), _channel(after, requantiser, c), taps(c)) for c in channels]

    @staticmethod
    def _of_a_fault(old: Layer, new: Layer, channel: int, requantiser: Requantiser | None, x: Bounds[Ints]) -> Movement:
        """A layer whose kernel cannot run is taken to mean what its constants say, under the kernel that can."""
        line = Line.of(requantiser, channel)
        before, after = (
            Channel(each.centred[channel], 0 if each.bias is None else int(each.bias[channel]), line, Layer)
            for each in (old, new)
        )
        if old.scales is not None and new.scales is not None and old.scales[channel] != new.scales[channel]:
            before = before.rescaled(Fraction(old.scales[channel]) / Fraction(new.scales[channel]))
        return movement(before, after, Bounds(np.array(min(int(x.lo.min()), 0)), np.array(max(int(x.hi.max()), 0))))


def _requantiser(program: Program, node: int) -> Requantiser | None:
    operator = program.graph.nodes[node].operator
    assert isinstance(operator, Linear)
    return operator.requantiser


def _channel(mac: Mac, requantiser: Requantiser | None, channel: int) -> Channel:
    expect_editable(mac.bias.data is not None and mac.weights.data is not None, "its constants are variable")
    bias = int(mac.bias.known[channel % len(mac.bias.known)])
    return Channel(mac.weights.known[channel], bias, Line.of(requantiser, channel), type(requantiser))


def _taps(mac: Mac, x: Bounds[Ints]) -> Callable[[int], Bounds[Ints]]:
    """For an output channel, the range of each input channel that it reads. A tap of a window may read nothing."""
    taps, outputs = mac.taps, fixed(mac.weights.shape)[0]
    merged = hull(x, [axis for axis in range(-x.lo.ndim, 0) if axis != taps.axis])
    lo, hi = (
        np.broadcast_to(e.ravel(), taps.channels(mac.x.shape)).reshape(taps.groups, -1) for e in (merged.lo, merged.hi)
    )
    if taps.window:
        lo, hi = np.minimum(lo, 0), np.maximum(hi, 0)
    return lambda channel: Bounds(lo[channel * taps.groups // outputs], hi[channel * taps.groups // outputs])
