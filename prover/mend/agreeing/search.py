"""Takes each channel of a layer down its list of factors, until the runtimes round it alike."""

from collections.abc import Sequence

import numpy as np

from prover.editing.layer import Constants, Place, expect_editable
from prover.graph.model import Graph
from prover.mend.agreeing.activity import Activity
from prover.mend.agreeing.factors import Factors
from prover.mend.effect import Line
from prover.mend.version import View
from prover.mend.wording import channel_words
from prover_encodings.algebra import Interval, Ints
from prover_encodings.operators.linear import Linear
from prover_encodings.operators.requantisers import Requantiser
from prover_encodings.shapes import fixed
from prover_encodings.sites import type_limit


def requantisers(graphs: Sequence[Graph], place: Place) -> list[Requantiser]:
    """Of one layer, on each runtime."""
    operators = [node.operator for graph in graphs for node in graph.nodes if node.origin == place]
    found = [each.requantiser for each in operators if isinstance(each, Linear) and each.requantiser]
    expect_editable(len(found) == len(graphs), "not every runtime runs it as an integer sum that is requantised")
    return found


class Search:
    """`layer` has the candidates that are being tried."""

    def __init__(
        self, view: View, place: Place, layer: Constants, requantiser: Requantiser, activity: Activity, max_steps: int
    ) -> None:
        mac, node = view.mac(place), view.graph.nodes[view.node(place)]
        assert mac and requantiser.clamp
        factors = np.array([float(Line.of(requantiser, channel).slope) for channel in range(len(layer.weights))])
        x = _less(type_limit(view.graph.tensors[node.inputs[0]].dtype), int(mac.x_zero.known))
        outputs, depth = _less(requantiser.clamp, requantiser.zero_point), fixed(mac.weights.shape)[-1]
        self._factors, self.layer = Factors(layer, factors, outputs, x, activity, depth), layer
        self._candidates = self._factors.candidates(max_steps)
        self._ranks = np.zeros(len(factors), int)

    @property
    def _at(self) -> tuple[Ints, Ints]:
        return self._ranks, np.arange(len(self._ranks))

    @property
    def steps(self) -> int:
        """An estimate of the most that an output has moved."""
        return int(self._candidates.steps[self._at].max())

    def advance(self, found: Sequence[Requantiser]) -> bool:
        """Whether the layer has changed again, since what the runtimes made of it is not yet alike."""
        candidates = self._candidates
        failing = self._factors.disagreeing(self.layer, candidates.ratio[self._at], found)
        if not failing.any():
            return False
        self._ranks += failing
        lost = np.flatnonzero(self._ranks >= np.isfinite(candidates.cost).sum(0)).tolist()
        expect_editable(not lost, f"no factor was found for {channel_words(lost, len(failing))}")
        self.layer = self._factors.layer(candidates.ratio[self._at], candidates.rounded[self._at])
        return True


def _less(limit: Interval, zero: int) -> Interval:
    return limit[0] - zero, limit[1] - zero
