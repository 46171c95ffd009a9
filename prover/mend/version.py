"""A file as one runtime has it, with its claims and how far the quick bounds are from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from prover.analysis.ranges import RangeAnalysis
from prover.claims.claim import Claim
from prover.claims.request import Request
from prover.editing.layer import Constants, Editor, Place, expect_editable
from prover.graph.model import Graph, Node
from prover_encodings.algebra import Bounds, Ints, contains
from prover_encodings.exact import hull
from prover_encodings.operators.faults import KernelFault
from prover_encodings.operators.linear import Linear
from prover_encodings.operators.requantisers import Requantiser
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


class View:
    """Its bounds take the `invariant` on trust."""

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

    def misreads(self, place: Place, layer: Constants) -> bool:
        """Whether the kernel takes the file's bias for other numbers."""
        mac, has_checks = self.mac(place), bool(self.graph.nodes[self.node(place)].checks)
        return bool(mac and has_checks and layer.bias is not None and np.any(mac.bias.data != layer.bias))

    def requantiser(self, place: Place) -> Requantiser | None:
        operator = self.graph.nodes[self.node(place)].operator
        assert isinstance(operator, Linear)
        return operator.requantiser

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


Version = Callable[[str], View]
"""Of one file, by the name of a runtime."""
