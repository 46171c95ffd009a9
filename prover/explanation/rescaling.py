"""The remedies that change a layer's constants: a smaller bias, or a larger scale for some channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.claims.claim import Claim
from prover.explanation.story import Remedy
from prover.explanation.trial import Trial, Unproved
from prover.graph.model import Graph
from prover_encodings.algebra import Bounds, Ints, contains
from prover_encodings.exact import hull
from prover_encodings.operators.linear import Linear, MatMul
from prover_encodings.operators.scattering import ScatteredConvTranspose
from prover_encodings.sites import Role, Site, type_limit

_WEIGHTS, _BIAS = 1, 2
_IN_THE_SUM = Role.WEIGHT, Role.BIAS, Role.TERM, Role.PARTIAL, Role.ACC
_MOST_ROUNDS, _NAMED = 8, 4


@dataclass(frozen=True)
class _Layer:
    """A layer with constant weights and bias, in Python integers, and the claims on its sum."""

    trial: Trial
    claims: Sequence[Claim]
    weights: Ints
    """As (output channel, ...), with their zero points taken off."""
    bias: Ints

    @staticmethod
    def of(trial: Trial) -> "_Layer | None":
        failed = trial.failed
        node = trial.ranges(trial.graph, [failed]).program.nodes[failed.node]
        mac = node.recorder.mac
        if not (mac and isinstance(trial.graph.nodes[failed.node].operator, Linear)):
            return None
        names = {s.name for s in node.sites if s.role in _IN_THE_SUM or not s.stage.primitive.stored}
        claims = [c for c in trial.claims if (c.node, c.source) == (failed.node, failed.source) and c.site in names]
        weights, bias = mac.weights.data, mac.bias.data
        if failed not in claims or weights is None or bias is None:
            return None
        return _Layer(trial, claims, weights.astype(object), np.broadcast_to(bias, len(weights)).astype(object))

    def ranges(self, graph: Graph) -> list[tuple[Claim, Site, Bounds[Ints]]]:
        """Each claim's range in each channel."""
        ranges = self.trial.ranges(graph, self.claims)
        sites = [(claim, ranges.program.nodes[claim.node].site(claim.site)) for claim in self.claims]
        return [(claim, site, self._by_channel(ranges, site)) for claim, site in sites]

    def _by_channel(self, ranges: RangeAnalysis, site: Site) -> Bounds[Ints]:
        bounds = ranges[site.stage]
        merged = hull(bounds, [axis for axis in range(-bounds.lo.ndim, 0) if axis != site.axis])
        lo, hi = (np.broadcast_to(end.ravel(), len(self.bias)).astype(object) for end in (merged.lo, merged.hi))
        return Bounds(lo, hi)

    def changed(self, weights: Ints, bias: Ints) -> Graph | None:
        """None unless the changed node is seen to have just these constants."""
        graph, index = self.trial.graph, self.trial.failed.node
        node, operator = graph.nodes[index], graph.nodes[index].operator
        assert isinstance(operator, Linear)
        change = weights - self.weights
        if isinstance(operator, MatMul) and not operator.swap_weights:
            change = change.T
        elif isinstance(operator, ScatteredConvTranspose):
            change = change[:, ::-1, ::-1]
        elif operator.weight_axes:
            change = change.transpose(np.argsort(operator.weight_axes))
        tensors, inputs = list(graph.tensors), list(node.inputs)
        for place, step in (_WEIGHTS, change), (_BIAS, bias - self.bias):
            if not step.any():
                continue
            old = tensors[inputs[place]] if place < len(inputs) else None
            if old is None or old.data is None or old.data.size not in (1, step.size):
                return None
            data = old.data.astype(object) + (step.reshape(old.data.shape) if old.data.size == step.size else step)
            data = np.asarray(data, object)
            if not contains(type_limit(old.dtype), (data.min(), data.max())):
                return None
            inputs[place] = len(tensors)  # other nodes may read the old one
            tensors.append(replace(old, shape=data.shape, data=data.astype(old.numpy_type)))
        nodes = (*graph.nodes[:index], replace(node, inputs=tuple(inputs)), *graph.nodes[index + 1 :])
        graph = replace(graph, tensors=tuple(tensors), nodes=nodes)
        mac = self.trial.ranges(graph, self.claims).program.nodes[index].recorder.mac
        return graph if mac and np.all(mac.weights.data == weights) and np.all(mac.bias.data == bias) else None

    def prove(self, graph: Graph) -> None:
        if self.trial.verdict(graph, self.claims) != "proved":
            raise Unproved


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_NAMED])) + (f" and {len(items) - _NAMED} more" if len(items) > _NAMED else "")


def _channels(channels: Sequence[int], total: int) -> str:
    if len(channels) == total > 1:
        return f"all {total} channels"
    return f"channel{'s' * (len(channels) > 1)} {_listed(channels)}"


def smaller_bias(trial: Trial) -> Remedy | None:
    """The nearest bias that leaves room for all that the products can add."""
    if not (layer := _Layer.of(trial)):
        return None
    bias = layer.bias
    for claim, site, bounds in layer.ranges(trial.graph):
        if claim.limit and site.role is Role.ACC:
            least, most = (layer.bias + gap for gap in (claim.limit[0] - bounds.lo, claim.limit[1] - bounds.hi))
            bias = np.minimum(np.maximum(bias, least), most)
    graph = layer.changed(layer.weights, bias)
    if not (graph and trial.promising(graph, layer.claims)) or (bias == layer.bias).all():
        return None
    layer.prove(graph)
    channels = np.flatnonzero(bias != layer.bias).tolist()
    values = bias[channels].tolist()
    to = f"to {values[0]}" if len(values) == 1 else f"by at most {np.abs(bias - layer.bias).max()}"
    text = f"{'set' if len(values) == 1 else 'move'} the bias of {_channels(channels, len(bias))} {to}"
    return Remedy("bias", text, len(layer.claims), channels=tuple(channels), values=tuple(values))


def larger_scale(trial: Trial) -> Remedy | None:
    """Divides the weights and bias of each channel that may overflow by a power of two, rounding toward 0."""
    if not (layer := _Layer.of(trial)):
        return None
    graph, shifts = trial.graph, np.zeros(len(layer.bias), object)
    for _ in range(_MOST_ROUNDS):
        more = np.zeros_like(shifts)
        for claim, _site, bounds in layer.ranges(graph):
            for side, found, end in zip((-1, 1), (bounds.lo, bounds.hi), claim.limit or (), strict=False):
                more = np.maximum(more, [_halvings(side * value, side * end) for value in found])
        if not more.any():
            break
        shifts += more
        weights, bias = (np.sign(a) * (np.abs(a).T >> shifts).T for a in (layer.weights, layer.bias))
        if not weights.any() or not (changed := layer.changed(weights, bias)):
            return None
        graph = changed
    else:
        return None
    layer.prove(graph)
    channels = np.flatnonzero(shifts).tolist()
    factors = [1 << shift for shift in shifts[channels]]
    by = f"{'up to ' * (len(set(factors)) > 1)}{max(factors)}"
    text = f"rescale {_channels(channels, len(shifts))}: divide weights and bias by {by}"
    return Remedy("rescale", text, len(layer.claims), channels=tuple(channels), values=tuple(factors))


def _halvings(value: int, most: int) -> int:
    return 0 if value <= most else max((abs(value - 1) // max(most, 1)).bit_length(), 1)
