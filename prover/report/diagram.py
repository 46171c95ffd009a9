"""Lays a graph out from left to right, wrapped into bands like the lines of a text."""

from collections.abc import Iterable
from dataclasses import dataclass

_MOST_LANES = 8
_MOST_LABELLED = 300
_MARGIN = 14


@dataclass(frozen=True)
class Cell:
    """A box's size, and the room that it takes with its gaps."""

    width: int
    height: int
    across: int
    down: int


class Diagram:
    """`order` lists each node after those that feed it. A large graph gets small boxes with no text."""

    def __init__(self, order: Iterable[int], edges: Iterable[tuple[int, int]], width: int) -> None:
        self._slots = _slots(list(order), edges := list(edges))
        self.labelled = len(self._slots) <= _MOST_LABELLED
        self.cell = cell = Cell(46, 28, 58, 36) if self.labelled else Cell(12, 10, 19, 15)
        self.width, self._per_band = width, (width - 2 * _MARGIN + cell.across - cell.width) // cell.across
        lanes: dict[int, int] = {}
        for column, lane in self._slots.values():
            lanes[column // self._per_band] = max(lanes.get(column // self._per_band, 0), lane + 1)
        self._tops, self.height = [], _MARGIN
        for band in range(len(lanes)):
            self._tops.append(self.height)
            self.height += lanes[band] * cell.down + cell.down // 3
        self.boxes = {node: self._corner(node) for node in self._slots}
        self.wires = "".join(self._wire(*edge) for edge in edges if self._slots.keys() >= set(edge))

    def _corner(self, node: int) -> tuple[int, int]:
        column, lane = self._slots[node]
        band, place = divmod(column, self._per_band)
        return _MARGIN + place * self.cell.across, self._tops[band] + lane * self.cell.down

    def _wire(self, source: int, target: int) -> str:
        """One that leaves its band runs to the right edge, and comes back from the left."""
        (x0, y0), (x1, y1), cell = self.boxes[source], self.boxes[target], self.cell
        start, end = (x0 + cell.width, y0 + cell.height // 2), (x1, y1 + cell.height // 2)
        if self._slots[source][0] // self._per_band == self._slots[target][0] // self._per_band:
            return self._curve(start, end)
        edge = _MARGIN + self._per_band * cell.across
        return self._curve(start, (min(edge, self.width), start[1])) + self._curve((2, end[1]), end)

    def _curve(self, start: tuple[int, int], end: tuple[int, int]) -> str:
        """One that skips columns goes along the gap between two lanes, where it hides behind no box."""
        (x0, y0), (x1, y1), gap = start, end, self.cell.across - self.cell.width
        if x1 - x0 < self.cell.across:
            return f"M{x0} {y0}C{(x0 + x1) // 2} {y0} {(x0 + x1) // 2} {y1} {x1} {y1}"
        y, bend = y0 + self.cell.down // 2 * (1 if y1 > y0 else -1), gap // 2
        out = f"M{x0} {y0}C{x0 + bend} {y0} {x0 + bend} {y} {x0 + gap} {y}"
        return f"{out}H{x1 - gap}C{x1 - bend} {y} {x1 - bend} {y1} {x1} {y1}"


def _slots(order: list[int], edges: list[tuple[int, int]]) -> dict[int, tuple[int, int]]:
    """Each node's column and lane: the first free place after all that feed it, in their lane if it can."""
    feeders: dict[int, list[int]] = {}
    for source, target in edges:
        feeders.setdefault(target, []).append(source)
    slots: dict[int, tuple[int, int]] = {}
    taken: dict[int, set[int]] = {}
    for node in order:
        before = [slots[source] for source in feeders.get(node, ()) if source in slots]
        column, wanted = max((c + 1 for c, _ in before), default=0), min((lane for _, lane in before), default=0)
        while len(taken.setdefault(column, set())) == _MOST_LANES:
            column += 1
        lane = min(set(range(_MOST_LANES)) - taken[column], key=lambda lane: (lane != wanted, lane))
        taken[column].add(lane)
        slots[node] = column, lane
    return slots
