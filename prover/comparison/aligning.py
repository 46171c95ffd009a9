"""Finds the links between the two sides of a joint program. The checker's own code says what each one shows."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prover.comparison.functions import Trial, trial
from prover.comparison.matching import matched, mixed, windows_link
from prover.comparison.sides import Sides
from prover_checker import elementwise, moves, sums
from prover_checker.alignment import STAGE_BITS, Relation, Relations
from prover_checker.errors import Rejected, Tick
from prover_checker.evidence import Link, Ranges, Same, Windows
from prover_checker.integers import Array, Bounds, span, subtract
from prover_checker.pieces import Strays, flat, picked
from prover_checker.windows import Window

_MOST_CANDIDATES = 6
_MOST_RETRIES = 3


@dataclass(frozen=True)
class Twins:
    """A tensor of each side, as stages, and how many steps `b - offset` can be from `a`."""

    tensors: tuple[int, int]
    a: int
    b: int
    elements: Array | None
    offset: int
    steps: int
    trivial: int
    """What their ranges alone give."""


@dataclass(frozen=True)
class Spot:
    """Where the sides part: when one of `elements` of a stage takes its own of `values` or, with none, is large."""

    stage: int
    elements: Array
    values: Array | None = None


def aligned(sides: Sides, ranges: Ranges, tick: Tick, isolates: bool) -> "Aligner":
    """Carried values are paired by a guess. Where that fails, it is ruled out and all is done again."""
    banned: set[Same] = set()
    for _ in range(_MOST_RETRIES):
        aligner = Aligner(sides, ranges, tick, isolates, banned)
        if not (broken := aligner.broken()):
            return aligner
        banned |= broken
    return Aligner(sides, ranges, tick, isolates, None)


class Aligner:
    """If it `isolates` the layers, each pair of tensors is taken to be equal once it has been measured.

    It pairs no carried values that are `banned`, and none at all if that is None.
    """

    def __init__(
        self, sides: Sides, ranges: Ranges, tick: Tick, isolates: bool, banned: Collection[Same] | None
    ) -> None:
        self._sides, self._stages, self._isolates, self._banned = sides, sides.stages, isolates, banned
        self.relations = Relations(sides.stages, ranges, tick)
        self.links: list[Link] = []
        self.twins: list[Twins] = []
        self.spots: list[Spot] = []
        self.has_supposed = False
        self._alike: dict[Hashable, list[int]] = defaultdict(list)
        self._origins: dict[int, frozenset[int]] = {}
        self._paired: set[int] = set()
        self._ends = self._cores(sides.ends)
        self._cuts = self._ends | self._cores(sides.tensors)
        for index, stage in enumerate(sides.stages[: sides.end]):
            tick()
            if stage.op not in ("constant", *sums.INSIDE):
                self._link(index)
            if index >= sides.second and index in sides.tensors:
                self._measure(index)

    def broken(self) -> set[Same]:
        """With the layers isolated, a state is one more operand that is taken to be equal."""
        broken = set(self.relations.broken())
        states = {link for link in broken if self._isolates and self._stages[link.b].loop is None}
        self.has_supposed |= bool(states)
        return broken - states

    def _add(self, link: Same) -> None:
        self.relations.add(link)
        self.links.append(link)

    def _link(self, index: int) -> None:
        op = self._stages[index].op
        if self.relations.first(index) != index:
            return
        if op == "carry":
            self._link_carried(index)
        elif self._link_same(index):
            return
        elif op in ("dot", "largest") and index >= self._sides.second:
            self._link_windows(index)
        elif op in elementwise.VALUES and index in self._cuts and self.relations.is_function(index):
            self._link_function(index)

    # Stages that are made alike

    def _link_same(self, index: int) -> bool:
        stage = self._stages[index]
        args = stage.args[:3] if stage.op == "final" else stage.args
        earlier = self._alike[stage.op, stage.shape, *map(self._name, args)]
        for other in earlier:
            if self.relations.are_same(Same(other, index)):
                self._add(Same(other, index))
                return True
        earlier.append(index)
        return False

    def _name(self, index: int) -> Hashable:
        first = self.relations.first(index)
        return self._sides.contents(first) if self._stages[first].op == "constant" else first

    def _link_carried(self, index: int) -> None:
        """To the first that starts alike and is still free, as it is for two models of one structure."""
        for other in self._sides.carried[0] if index in self._sides.carried[1] and self._banned is not None else ():
            link = Same(other, index)
            if other not in self._paired and link not in (self._banned or ()) and self.relations.are_same(link):
                self._paired.add(other)
                self._add(link)
                return

    # Symbols

    def _symbols(self, index: int) -> Array:
        if scaled := self.relations.scaled.get(self.relations.first(index)):
            return self.relations.form(scaled.a).at(scaled.elements).symbols
        return self.relations.form(index).symbols

    def _origin(self, index: int) -> frozenset[int]:
        """The stages whose symbols a stage has."""
        if index not in self._origins:
            stages = self._symbols(index) >> STAGE_BITS
            distinct = stages[:1] if stages.min() == stages.max() else np.unique(stages)
            self._origins[index] = frozenset(distinct[distinct > 0].tolist())
        return frozenset(stage - 1 for stage in self._origins[index])

    def _cores(self, stages: Collection[int]) -> set[int]:
        """What lies behind some stages once moves and added constants are seen through."""
        cores, pending = set(), list(stages)
        while pending:
            stage = self._stages[index := self.relations.first(pending.pop())]
            if stage.op in moves.MOVES:
                pending += stage.args
            elif (shifted := self.relations.shifted(index)) is not None:
                pending.append(shifted)
            else:
                cores.add(index)
        return cores

    @cached_property
    def _readers(self) -> dict[int, list[int]]:
        """On the first side."""
        readers = defaultdict(list)
        for index, stage in enumerate(self._stages[: self._sides.second]):
            for arg in dict.fromkeys(map(self.relations.first, stage.args)):
                readers[arg].append(index)
        return readers

    # Sums and pools

    @cached_property
    def _windows(self) -> dict[frozenset[int], list[int]]:
        found = defaultdict(list)
        for index in filter(self._has_window, range(self._sides.second)):
            found[self._origin(self._stages[index].args[0])].append(index)
        return found

    def _has_window(self, index: int) -> bool:
        stage = self._stages[index]
        return stage.op in ("dot", "largest") and all(self._stages[arg].op == "constant" for arg in stage.args[1:])

    def _link_windows(self, index: int) -> None:
        others = self._windows[self._origin(self._stages[index].args[0])] if self._has_window(index) else []
        candidates = [
            windows_link(self.relations, other, index, [self._sides.bias(other), self._sides.bias(index)])
            for other in others
            if self._stages[other].op == self._stages[index].op
        ]
        for link, differs in sorted(filter(None, candidates), key=lambda found: found[1].sum())[:1]:
            try:
                self.relations.add(link)
            except Rejected:  # two pools with other padding
                return
            self.links.append(link)
            if differs.any():
                self.spots.append(self._behind_weights(link, differs))

    def _behind_weights(self, link: Windows, differs: Array) -> Spot:
        stage = self._stages[link.a]
        window = Window(stage, self._stages[stage.args[0]].shape)
        channels, terms = np.nonzero(differs)
        group = channels[0] // (window.outputs // window.groups)
        own = np.array([link.channels[channels[0]] // (window.outputs // window.groups)])
        read = window.sources(link.positions, own)[:, link.taps[group, terms[channels == channels[0]]]]
        return Spot(stage.args[0], np.unique(read[read >= 0]))

    # Elementwise functions

    def _link_function(self, index: int) -> None:
        """The first side's are linked only to their own operand, in case they change nothing."""
        is_second = index >= self._sides.second
        roots = self._roots(
            index, lambda stop: not is_second or max(self._origin(stop), default=0) < self._sides.second
        )
        if not roots or (not is_second and (len(roots) > 1 or not roots <= self._sides.tensors.keys())):
            return
        if is_second:
            sources = frozenset().union(*map(self._origin, roots))
            candidates = [(other, self._roots_among(other, sources)) for other in self._functions_of(sources, index)]
        else:
            candidates = [(root, roots) for root in roots if self._stages[root].shape == self._stages[index].shape]
        trials = [trial(self.relations, other, some, index, roots, self._symbols) for other, some in candidates if some]
        # Of equals the latest, which may have taken in an activation that does nothing.
        best = min(filter(None, reversed(trials)), key=lambda each: each.spread, default=None)
        if best and (best.spread == 0 or (is_second and self._may_differ(best))):
            try:
                relation, strays = self.relations.of_pieces(best.link)
            except Rejected:  # operands that were only taken to be equal may have no value in common
                return
            if is_second or span(relation.gap) == best.link.aim:
                self.relations.adopt(relation)
                self.links.append(best.link)
                self.spots += self._at_strays(best, strays if len(strays.classes) else best.strays)

    def _may_differ(self, best: Trial) -> bool:
        """An activation that follows may still make them equal, unless they are the same layer's results."""
        names = [self._sides.layer_name(index) for index in (best.link.a, best.link.b)]
        return best.link.b in self._ends or names[0] == names[1]

    def _roots(self, top: int, may_stop: Callable[[int], bool]) -> set[int]:
        """Where the elementwise arithmetic of a stage starts: at a tensor that it may stop at, or at anything else."""
        roots, seen, pending = set(), set(), list(self._stages[top].args)
        while pending:
            stage = self._stages[index := pending.pop()]
            if index in seen or stage.op in ("constant", "choice"):
                continue
            seen.add(index)
            is_plain = stage.op in elementwise.VALUES or (stage.op in moves.MOVES and len(stage.args) == 1)
            if (
                is_plain
                and self.relations.is_function(index)
                and not (index in self._sides.tensors and may_stop(index))
            ):
                pending += stage.args
            else:
                roots.add(index)
        return roots

    def _roots_among(self, top: int, sources: frozenset[int]) -> set[int]:
        roots = {top} if top in sources else self._roots(top, lambda stop: self._origin(stop) <= sources)
        return roots if frozenset().union(*map(self._origin, roots)) == sources else set()

    def _functions_of(self, sources: frozenset[int], like: int) -> Iterator[int]:
        """The first few of the first side's cuts that follow from some stages element by element."""
        pending, count = {source for source in sources if source < self._sides.second}, 0
        while pending and count < _MOST_CANDIDATES:
            pending.remove(index := min(pending))
            is_cut = (index in self._cuts and self._stages[index].op in elementwise.VALUES) or {index} == sources
            if is_cut and math.prod(self._stages[index].shape) == math.prod(self._stages[like].shape):
                count += 1
                yield index
            readers = (reader for reader in self._readers[self.relations.first(index)] if reader > index)
            pending.update(r for r in readers if self._stages[r].op in (*elementwise.VALUES, *moves.MOVES))

    def _at_strays(self, best: Trial, strays: Strays) -> list[Spot]:
        if not len(strays.classes):
            return []
        comparison, shape = best.comparison, self._stages[best.link.b].shape
        classes = np.broadcast_to(np.arange(comparison.count).reshape(comparison.class_shape), shape).ravel()
        members = np.argsort(classes, kind="stable").reshape(comparison.count, -1)
        random, root = np.random.default_rng(0), comparison.roots[0].a
        chosen = random.integers(len(strays.classes), size=1 << 10)
        places = members[strays.classes[chosen], random.integers(members.shape[1], size=len(chosen))]
        elements = np.broadcast_to(picked(comparison.a.elements[root], places), len(chosen))
        return [Spot(root, elements, strays.roots[0, chosen])]

    # Tensors

    @cached_property
    def _tensors(self) -> dict[Hashable, list[int]]:
        """The first side's, by their symbols in any order."""
        found = defaultdict(list)
        for index in self._sides.tensors:
            if index < self._sides.second:
                found[self._signature(index)].append(index)
        return found

    @cached_property
    def _firsts(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for index in self._sides.tensors:
            if index < self._sides.second:
                found[self.relations.first(index)].append(index)
        return found

    def _signature(self, index: int) -> Hashable:
        return math.prod(self._stages[index].shape), int(mixed(self._symbols(index)).sum())

    def _measure(self, b: int) -> None:
        relations, sides = self.relations, self._sides
        equal, related = self._firsts[relations.first(b)], self._tensors[self._signature(b)]
        others = equal or sides.counterparts(b) or related or sides.namesakes(b)
        if not others:
            return
        a = min(others, key=lambda a: (a not in sides.namesakes(b), self._stages[a].shape != self._stages[b].shape))
        elements = None
        if (gap := relations.gap(a, b)) is None:
            elements = matched(self._symbols(a), self._symbols(b))
            gap = None if elements is None else relations.gap(a, b, elements)

        widest = self._widest(a, b, elements)
        lo, hi = span(widest if gap is None else Bounds(np.maximum(gap.lo, widest.lo), np.minimum(gap.hi, widest.hi)))
        is_exact = gap is not None and span(gap) == (lo, lo)
        is_recoded = is_exact and b not in sides.compared and not sides.are_coded_alike(a, b)
        offset = lo if is_recoded else sides.offset(a, b)
        steps, trivial = (max(offset - least, most - offset) for least, most in ((lo, hi), span(widest)))
        self.twins.append(Twins((sides.tensors[a], sides.tensors[b]), a, b, elements, offset, steps, trivial))

        own = relations.first(b)
        if own >= sides.second and is_exact and lo == 0 and elements is None:
            self._add(Same(a, own))  # so that what follows is seen to be made alike
        elif own >= sides.second and self._isolates and not is_exact:
            self.has_supposed = True
            relations.adopt(Relation(a, own, elements, Bounds(*[np.array([offset])] * 2)))
        self._origins.pop(b, None)

    def _widest(self, a: int, b: int, elements: Array | None) -> Bounds:
        one, other = ([flat(end, self._stages[index].shape) for end in self.relations.range(index)] for index in (a, b))
        lo, hi = one if elements is None else (picked(end, elements) for end in one)
        return Bounds(subtract(other[0], hi), subtract(other[1], lo))
