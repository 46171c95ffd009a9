"""Writes a node's queries once, however many runtimes have that node with those ranges."""

from collections.abc import Hashable, Sequence

from prover.verdicts.queries import pose
from prover_checker.checker import Checked
from prover_checker.errors import Tick
from prover_checker.evidence import Claim
from prover_checker.solver import Query


class Posed:
    """It knows a node by its own means and not by the checker's, since Z3 is to be a second judge."""

    def __init__(self) -> None:
        self._queries: dict[Hashable, list[Query]] = {}
        self._held: list[object] = []
        """What the keys name by identity, which must stay its own."""

    def queries(
        self, checked: Checked, node: Sequence[int], claims: Sequence[Claim], exhaustive: bool, tick: Tick
    ) -> list[Query]:
        """`node` lists the stages of the claims' node."""
        places = {index: place for place, index in enumerate(node)}
        wiring, read = _outline(checked, node, places)
        asked = tuple((claim.site, places.get(claim.stage), claim.limit, claim.axis) for claim in claims)
        key = exhaustive, asked, wiring, *map(id, read)
        if key not in self._queries:
            found = []
            for query in pose(checked, claims, exhaustive):
                tick()
                found.append(query)
            self._queries[key] = found
            self._held.append(read)
        return self._queries[key]


def _outline(checked: Checked, node: Sequence[int], places: dict[int, int]) -> tuple[Hashable, list[object]]:
    """All that `pose` reads: how the stages are wired, and the objects that say what each is.

    The earlier nodes' stages that they read are added to `places`.
    """
    wiring: list[object] = []
    for index in node:
        stage = checked.program[index]
        wiring += stage.op, index in checked.certified, index in checked.by_element
        for arg in stage.args:
            wiring.append(places.setdefault(arg, len(places)))
        for guard, limit in stage.guards:
            wiring.append((places.setdefault(guard, len(places)), limit))

    read: list[object] = []
    for place, index in enumerate(places):
        stage = checked.program[index]
        if stage.op == "constant":
            read += stage.shape, stage.params
        else:
            read += stage.shape, checked.ranges[index]
        if place < len(node):
            read.append(stage.params)
        else:
            wiring.append(stage.op)
    return tuple(wiring), read
