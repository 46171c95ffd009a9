"""Tries changes out: writes them into the file, reads that back, and sees what they did."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.claims.request import Request
from prover.editing import editor_of
from prover.editing.layer import Constants, Files, Place, differ, expect_editable
from prover.errors import InputError
from prover.graph.model import Graph, Node
from prover.guard import guarded
from prover.mend.effect import Effect, Movement, Sums
from prover.mend.version import Version, View
from prover.outputs.files import write_bytes
from prover.sources.source import Opened, Reading, of_bytes
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import hull
from prover_encodings.operators.requantisers import Requantiser
from prover_encodings.shapes import fixed
from prover_encodings.sites import Mac


@dataclass(frozen=True)
class Watch:
    """What is asked on one runtime. `invariant` has a range for each value that the original carries along."""

    graph: Graph
    request: Request
    invariant: Sequence[Bounds[Ints]] = ()


class Bench:
    """One model's file, and the runtimes on which a change is `watched`. The changed file will be called `name`."""

    def __init__(
        self, data: bytes, folder: Path | None, reading: Reading, watched: Mapping[str, Watch], name: str
    ) -> None:
        self.editor, self._reading, self.watched, self._name = editor_of(data, folder), reading, dict(watched), name
        self.original: Version = cache(lambda runtime: self._view(runtime, self.watched[runtime].graph))
        self.layer = cache(self._layer)

    def _view(self, runtime: str, graph: Graph) -> View:
        return View(graph, self.watched[runtime].request, self.editor, self.watched[runtime].invariant)

    def views(self, version: Version) -> list[View]:
        return list(map(version, self.watched))

    def _layer(self, place: Place) -> Constants:
        layer = self.editor.layer(place)
        for mac in filter(None, (view.mac(place) for view in self.views(self.original))):
            suits = mac.weights.data is not None and len(mac.weights.data) == len(layer.weights)
            is_swapped = mac.weights.data is None and layer.takes_either_sign
            expect_editable(suits or is_swapped, "the runtime does not take its constants as the file has them")
            is_added_later = mac.bias.data is not None and not mac.bias.known.any()
            if is_added_later and layer.bias is not None and layer.bias.any():
                layer = replace(layer, bias=None)
        return layer

    def files(self, layers: Mapping[Place, Constants]) -> Files:
        if not all(layer.scales is None or np.isfinite(layer.scales).all() for layer in layers.values()):
            raise InputError("a scale would not fit a float32")
        return self.editor.write(layers, self._name)

    def read(self, files: Files) -> Version:
        with self.opened(files) as opened:
            return self.version({runtime: opened.read(runtime) for runtime in self.watched})

    def version(self, graphs: Mapping[str, Graph]) -> Version:
        return cache(lambda runtime: self._view(runtime, graphs[runtime]))

    @contextmanager
    def opened(self, files: Files) -> Iterator[Opened]:
        """Its graphs can be read only inside the block."""
        with guarded(), tempfile.TemporaryDirectory(prefix="prove-") as folder:
            for name, data in files.beside.items():
                write_bytes(Path(folder, name), data)
            yield of_bytes(files.model, Path(folder), self._reading)

    def differing(self, version: Version) -> dict[Place, Node]:
        """The original's nodes that have come to mean something else, on any runtime."""
        found = {}
        for before, after in zip(self.views(self.original), self.views(version), strict=True):
            for place, nodes in before.nodes.items():
                for old, new in zip(nodes, after.nodes.get(place, ()), strict=False):
                    if old.operator.modelled and not _are_same(before.graph, old, after.graph, new):
                        found[place] = old
        return found

    def movements(self, place: Place, layer: Constants, version: Version, channels: Sequence[int]) -> list[Movement]:
        """Of some channels of a changed layer: the most on any runtime."""
        effects = list(filter(None, (self.effect(place, layer, version, runtime) for runtime in self.watched)))
        return [max((effect.movement(channel) for effect in effects), default=Movement()) for channel in channels]

    def effect(
        self, place: Place, layer: Constants, version: Version, runtime: str, x: Bounds[Ints] | None = None
    ) -> Effect | None:
        """A changed layer beside the original; None if it is plain that they compute the same.

        Both are taken as they were read, not as they were meant to be written. `x` is the range of the layer's
        centred input, if not by the quick bounds.
        """
        original, view = self.original(runtime), version(runtime)
        stored, before, after = self.layer(place), original.mac(place), view.mac(place)
        expect_editable(after, "its kernel still cannot run")
        assert after
        x, requantiser, ratio = x or view.ranges[after.x], view.requantiser(place), partial(_ratio, stored, layer)
        if before is None or original.misreads(place, stored):  # so it is taken to mean what its constants say
            old, new = (Sums(each.centred, _bias(each), requantiser) for each in (stored, layer))
            ends = min(int(x.lo.min()), 0), max(int(x.hi.max()), 0)
            taps = Bounds(*(np.full((1, layer.weights.shape[1]), end) for end in ends))
            return Effect(replace(old, ratio=lambda channel: 1 / ratio(channel)), new, taps)
        earlier = original.requantiser(place)
        expect_editable((earlier is None) == (requantiser is None), "the runtime would then leave it in floats")
        if before.weights.data is None or after.weights.data is None:  # the runtime has swapped the operands
            is_same = np.array_equal(stored.centred, layer.centred) and not differ(stored.scales, layer.scales)
            is_same = is_same and earlier == requantiser and not differ(before.bias.data, after.bias.data)
            expect_editable(is_same, "the runtime swaps its operands")
            return None
        # A bare sum's scale is applied further on. Its steps are those of the original sum.
        new = sums_of(after, requantiser)
        return Effect(sums_of(before, earlier), new if requantiser else replace(new, ratio=ratio), taps_of(after, x))


def _are_same(graph: Graph, node: Node, other_graph: Graph, other: Node) -> bool:
    if node.operator != other.operator or len(node.inputs) != len(other.inputs):
        return False
    operands = zip(node.inputs, other.inputs, strict=True)
    return not any(differ(graph.tensors[a].data, other_graph.tensors[b].data) for a, b in operands)


def _ratio(old: Constants, new: Constants, channel: int) -> Fraction:
    if old.scales is None or new.scales is None or old.scales[channel] == new.scales[channel]:
        return Fraction(1)
    expect_editable(new.scales[channel] != 0, "its scale would be 0")
    return Fraction(new.scales[channel]) / Fraction(old.scales[channel])


def _bias(layer: Constants) -> Ints:
    return np.zeros(len(layer.weights), np.int64) if layer.bias is None else layer.bias


def sums_of(mac: Mac, requantiser: Requantiser | None) -> Sums:
    expect_editable(mac.bias.data is not None and mac.weights.data is not None, "its constants are variable")
    weights = mac.weights.known
    return Sums(weights.reshape(len(weights), -1), np.broadcast_to(mac.bias.known, len(weights)), requantiser)


def taps_of(mac: Mac, x: Bounds[Ints]) -> Bounds[Ints]:
    """The range of each, as (group, tap). A tap of a window may read nothing."""
    taps = mac.taps
    merged = hull(x, [axis for axis in range(-x.lo.ndim, 0) if axis != taps.axis])
    lo, hi = (by_tap(mac, end) for end in (merged.lo, merged.hi))
    return Bounds(np.minimum(lo, 0), np.maximum(hi, 0)) if taps.window else Bounds(lo, hi)


def by_tap(mac: Mac, values: NDArray[Any]) -> NDArray[Any]:
    """A value for each input channel, as (group, tap)."""
    rows = np.broadcast_to(values.ravel(), mac.taps.channels(mac.x.shape)).reshape(mac.taps.groups, -1)
    return np.tile(rows, math.prod(fixed(mac.weights.shape)[1:-1]))
