"""Tries changes out: writes them into the file, reads that back, and sees what they did."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.editing import editor_of
from prover.editing.layer import Editor, Files, Layer, Place, differ, expect_editable
from prover.errors import InputError
from prover.graph.model import Graph, Node
from prover.graph.program import Program
from prover.guard import guarded
from prover.mend.effect import Channel, Line, Movement, movement
from prover.outputs.files import write_bytes
from prover.sources.source import Reading, of_bytes
from prover_encodings.algebra import Bounds, Ints, contains
from prover_encodings.exact import hull
from prover_encodings.operators.faults import KernelFault, Miscomputation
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
    """The graph of a file, with its claims and their quick bounds. Those take the `invariant` on trust."""

    def __init__(self, graph: Graph, request: Request, editor: Editor, invariant: Sequence[Bounds[Ints]]) -> None:
        self.graph, self.program, self._request, self._editor = graph, request.lower(graph), request, editor
        self.ranges = RangeAnalysis(self.program)
        if invariant and [len(b.lo.shape) for b in invariant] == [len(stage.shape) for stage in self.program.nexts]:
            self.ranges = self.ranges.supposing(dict(zip(self.program.nexts, invariant, strict=True)))

    @cached_property
    def claims(self) -> dict[int, list[Claim]]:
        claims: dict[int, list[Claim]] = {}
        for claim in self._request.demands(self.program).claims:
            claims.setdefault(claim.node, []).append(claim)
        return claims

    @cached_property
    def nodes(self) -> dict[Place, list[Node]]:
        nodes: dict[Place, list[Node]] = {}
        for index, node in enumerate(self.graph.nodes):
            nodes.setdefault(self._editor.place(self.graph, index), []).append(node)
        return nodes

    @cached_property
    def _layers(self) -> dict[Place, list[int]]:
        layers: dict[Place, list[int]] = {}
        for index, node in enumerate(self.graph.nodes):
            if isinstance(node.operator, Linear | KernelFault):
                layers.setdefault(self._editor.place(self.graph, index), []).append(index)
        return layers

    def node(self, place: Place) -> int:
        nodes = self._layers.get(place, [])
        expect_editable(len(nodes) == 1, "the runtime does not run it as one integer sum")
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
    """One model's file. `name` is what the changed one is going to be called.

    `invariant` has a range for each value that the original carries from step to step.
    """

    def __init__(
        self, data: bytes, folder: Path | None, graph: Graph, reading: Reading, request: Request, name: str,
        invariant: Sequence[Bounds[Ints]] = (),
    ) -> None:  # fmt: skip
        self.editor, self._reading, self._name = editor_of(data, folder), reading, name
        self._version = partial(Version, request=request, editor=self.editor, invariant=invariant)
        self.original = self._version(graph)
        self.layer = cache(self._layer)

    def _layer(self, place: Place) -> Layer:
        layer, mac = self.editor.layer(place), self.original.mac(place)
        suits = mac is None or (mac.weights.data is not None and len(mac.weights.data) == len(layer.weights))
        is_swapped = mac is not None and mac.weights.data is None and layer.takes_either_sign
        expect_editable(suits or is_swapped, "the runtime does not take its constants as the file has them")
        is_added_later = mac and mac.bias.data is not None and not mac.bias.known.any()
        return replace(layer, bias=None) if is_added_later and layer.bias is not None and layer.bias.any() else layer

    def files(self, layers: Mapping[Place, Layer]) -> Files:
        if not all(layer.scales is None or np.isfinite(layer.scales).all() for layer in layers.values()):
            raise InputError("a scale would not fit a float32")
        return self.editor.write(layers, self._name)

    def read(self, files: Files) -> Version:
        with guarded(), tempfile.TemporaryDirectory(prefix="prove-") as folder:
            for name, data in files.beside.items():
                write_bytes(Path(folder, name), data)
            return self._version(of_bytes(files.model, Path(folder), self._reading).first().graph)

    def expect_same_elsewhere(self, version: Version, changed: Collection[Place]) -> None:
        """The effects are those of the changed layers, so no other node may have come to mean something else."""
        for place, nodes in self.original.nodes.items():
            for old, new in zip(nodes, version.nodes.get(place, ()), strict=False):
                if place not in changed and old.operator.modelled:
                    is_same = _are_same(self.original.graph, old, version.graph, new)
                    expect_editable(is_same, f"the runtime would then treat {old.source_op} {old.name!r} differently")

    def movements(
        self, place: Place, layer: Layer, version: Version, channels: Iterable[int], x: Bounds[Ints] | None = None
    ) -> list[Movement]:
        """Of some channels of a changed layer, beside the original's exact result.

        Both are taken as they were read, not as they were meant to be written. `x` is the range of the layer's
        centred input, if not by the quick bounds.
        """
        stored, before, after = self.layer(place), self.original.mac(place), version.mac(place)
        if any(
            isinstance(check, Miscomputation) for check in self.original.graph.nodes[self.original.node(place)].checks
        ):
            before = None  # what the kernel made of its constants is not what they mean
        expect_editable(after, "its kernel still cannot run")
        assert after
        x, requantiser = x or version.ranges[after.x], _requantiser(version.program, version.node(place))
        if before is None:
            return [_of_a_fault(stored, layer, channel, requantiser, x) for channel in channels]
        earlier = _requantiser(self.original.program, self.original.node(place))
        expect_editable((earlier is None) == (requantiser is None), "the runtime would then leave it in floats")
        if before.weights.data is None:  # the runtime has swapped the operands
            is_same = np.array_equal(stored.centred, layer.centred) and not differ(stored.scales, layer.scales)
            is_same = is_same and earlier == requantiser and not differ(before.bias.data, after.bias.data)
            expect_editable(is_same, "the runtime swaps its operands")
            return [Movement() for _ in channels]
        taps, found = _taps(after, x), []
        for channel in channels:
            old, new = _channel(before, earlier, channel), _channel(after, requantiser, channel)
            # A bare sum's scale is applied further on. Its steps are those of the original sum.
            new = new if requantiser else new.rescaled(_ratio(stored, layer, channel))
            found.append(movement(old, new, taps(channel)))
        return found


def _are_same(graph: Graph, node: Node, other_graph: Graph, other: Node) -> bool:
    if node.operator != other.operator or len(node.inputs) != len(other.inputs):
        return False
    operands = zip(node.inputs, other.inputs, strict=True)
    return not any(differ(graph.tensors[a].data, other_graph.tensors[b].data) for a, b in operands)


def _ratio(old: Layer, new: Layer, channel: int) -> Fraction:
    if old.scales is None or new.scales is None or old.scales[channel] == new.scales[channel]:
        return Fraction(1)
    expect_editable(new.scales[channel] != 0, "its scale would be 0")
    return Fraction(new.scales[channel]) / Fraction(old.scales[channel])


def _of_a_fault(old: Layer, new: Layer, channel: int, requantiser: Requantiser | None, x: Bounds[Ints]) -> Movement:
    """A layer whose kernel cannot run is taken to mean what its constants say, under the kernel that can."""
    line = Line.of(requantiser, channel)
    before, after = (
        Channel(each.centred[channel], 0 if each.bias is None else int(each.bias[channel]), line, type(requantiser))
        for each in (old, new)
    )
    taps = Bounds(np.array(min(int(x.lo.min()), 0)), np.array(max(int(x.hi.max()), 0)))
    return movement(before.rescaled(1 / _ratio(old, new, channel)), after, taps)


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
