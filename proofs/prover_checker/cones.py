"""The cone of some elements: all that they read, back to a certificate's leaves."""

import hashlib
import math
import pickle
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from . import elementwise, moves, sums
from .errors import Rejected, require
from .evidence import Certificate, Program, Stage
from .integers import Array, Bounds, Interval
from .rules import check_guards
from .runs import at_size
from .windows import Window


def _reads(program: Program, stage: Stage, elements: Array) -> list[Array]:
    """For each argument, a row for each element: the flat elements that it reads, or -1."""
    shapes = tuple(program[arg].shape for arg in stage.args)
    if stage.op in elementwise.VALUES:
        return [_broadcast(stage, shape, elements)[:, None] for shape in shapes]
    if stage.op in moves.MOVES:
        places, found = moves.sources(stage, shapes)[elements, None], []
        for count in map(math.prod, shapes):
            found.append(np.where((places >= 0) & (places < count), places, -1))
            places = places - count
        return found
    if stage.op == "take":
        rows, length = _broadcast(stage, shapes[0][:-1], elements), shapes[0][-1]
        return [rows[:, None] * length + np.arange(length), _broadcast(stage, shapes[1], elements)[:, None]]
    if stage.op not in sums.WINDOWED:
        raise Rejected(f"a cone cannot pass through a stage of kind {stage.op!r}")
    window = Window(stage, shapes[0])
    positions, channels = window.locate(elements // stage.shape[-1] if stage.op in sums.INSIDE else elements)
    taps = window.sources(positions, channels // (window.outputs // window.groups))
    if stage.op == "largest":
        return [taps]
    weights = channels[:, None] * window.terms + np.arange(window.terms)
    if stage.op == "dot":
        constant = program[stage.args[1]].params["data"] if program[stage.args[1]].op == "constant" else None
        return [taps if constant is None else np.where(constant.flat[weights] != 0, taps, -1), weights]
    (member,) = (elements % stage.shape[-1]).tolist()  # nothing reads these stages, so they are a cone's one top
    chosen = [member] if stage.op == "terms" else sums.member_terms(stage, member, window.terms)
    return [taps[:, chosen], weights[:, chosen], *(channels[:, None] % math.prod(start) for start in shapes[2:])]


def _broadcast(stage: Stage, shape: tuple[int, ...], elements: Array) -> Array:
    """The elements of an argument that meet some of the result's."""
    if shape == stage.shape:
        return elements
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), stage.shape).flat[elements]


class Operand(NamedTuple):
    """What each element reads of one argument: `values` if it is a constant, else `places` in its part of the cone."""

    source: int
    present: Array
    places: Array
    values: Array | None = None


class Cone:
    """`jumps` lead from a stage straight to the same elements of an earlier one."""

    def __init__(self, program: Program, certificate: Certificate, top: Array, jumps: Mapping[int, int]) -> None:
        self.program, self.top = program, certificate.stage
        self._ranges = {**certificate.premises, certificate.stage: certificate.known}
        self.elements: dict[int, Array] = {}
        wanted, reads, leaves = {self.top: [top]}, {}, set(certificate.leaves)
        while wanted:
            index = max(wanted)
            stage = program[index]
            self.elements[index] = elements = np.unique(np.concatenate(wanted.pop(index)))
            if index in leaves:
                continue
            check_guards(program, index, certificate.premises)
            if index in jumps:
                reads[index] = [(jumps[index], elements[:, None])]
            else:
                reads[index] = list(zip(stage.args, _reads(program, stage, elements), strict=True))
            for source, read in reads[index]:
                if program[source].op != "constant" and (read >= 0).any():
                    wanted.setdefault(source, []).append(read[read >= 0])
        require(self.top not in leaves, f"the cone of stage {self.top} holds nothing")
        self.order = sorted(self.elements)
        self.leaves = [index for index in self.order if index in leaves]
        self.steps = {index: [self._operand(*pair) for pair in pairs] for index, pairs in reads.items()}

    def _operand(self, source: int, read: Array) -> Operand:
        present, stage, zeros = read >= 0, self.program[source], np.zeros_like(read)
        if stage.op == "constant":
            return Operand(source, present, zeros, np.where(present, stage.params["data"].flat[read], 0))
        if not present.any():
            return Operand(source, present, zeros, zeros)
        return Operand(source, present, np.where(present, np.searchsorted(self.elements[source], read), 0))

    def pick(self, index: int, a: Array) -> Array:
        """The entries of a broadcast array that belong to the cone's elements of a stage."""
        return np.broadcast_to(a, self.program[index].shape).flat[self.elements[index]]

    def bounds(self, index: int) -> Bounds:
        return Bounds(self.pick(index, self._ranges[index].lo), self.pick(index, self._ranges[index].hi))

    def limits(self, index: int) -> list[Interval]:
        return list(zip(*(end.tolist() for end in self.bounds(index)), strict=True))

    def key(self, *more: Array) -> bytes:
        """The same for two cones that pose the same problem."""
        arrays = list(more)
        for index in self.order:
            arrays += [np.array([index]), *self.bounds(index)]
            for operand in self.steps.get(index, ()):
                arrays += [operand.present, operand.places if operand.values is None else operand.values]
        return hashlib.sha256(pickle.dumps(arrays)).digest()


def sizes(program: Program, certificate: Certificate) -> Iterator[tuple[Program, Array]]:
    """Each size to cover, with the flat elements of the stage there, in an array of the stage's rank."""
    require(certificate.sizes, "it covers no size")
    free = [axis for axis, n in enumerate(program[certificate.stage].shape) if n is None]
    for size in certificate.sizes:
        sized = at_size(program, size.shapes)
        shape = sized[certificate.stage].shape
        pinned = dict(zip(free, size.position, strict=True))
        ranges = [np.array([pinned[axis]]) if axis in pinned else np.arange(n) for axis, n in enumerate(shape)]
        yield sized, np.arange(math.prod(shape)).reshape(shape)[(*np.ix_(*ranges), ...)]
