"""Checks a certificate of affine bounds: each element of a cone is a linear form, give or take a rounding error.

Sums, products with constants and moves are linear. So is a shift by a constant, but for an error below 1; and so is a
wrap, for each element that cannot leave its register. Any other element is a *variable*, known only by its range.

This is done in float64. A sum of at most `MOST_TERMS` terms errs by less than 2^-36 of their magnitudes, and each
stage adds `ROUNDING` times those to its error.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from . import moves, runs
from .cones import Cone, Operand
from .errors import Tick, Undecided, require
from .evidence import Certificate, Program
from .integers import Array, Bounds

ROUNDING = 2.0**-32
MOST_TERMS = 1 << 13
_MOST_ENTRIES = 1 << 25
_LARGEST = 2.0**200  # far from overflow, and from any harm by underflow
_ONE = np.ones((1, 1))


class Affine(NamedTuple):
    """Each element is within `error` of its offset plus its row times the variables. A row may lack later ones."""

    matrix: Array
    offset: Array
    error: Array
    size: Array  # at least the sum of the magnitudes of all those terms

    def rows(self, places: Array) -> "Affine":
        is_whole = np.array_equal(places, np.arange(len(self.offset)))
        return self if is_whole else Affine(*(part[places] for part in self))


class Wrapped(NamedTuple):
    """Some variables, from `first` on, that are what a register keeps of some forms."""

    first: int
    source: Affine
    register: tuple[int, int]


class Forms:
    """`top` is the form of a cone's top. `lo` and `hi` are the ranges of the variables, in running order."""

    def __init__(self, cone: Cone, tick: Tick) -> None:
        self._cone = cone
        self.lo, self.hi = np.zeros(0), np.zeros(0)
        self.wraps: list[Wrapped] = []
        last_reader = {operand.source: index for index in sorted(cone.steps) for operand in cone.steps[index]}
        forms: dict[int, Affine] = {}
        for index in cone.order:
            tick()
            forms[index] = form = self._form(index, forms)
            if not form.size.max() < _LARGEST:
                raise Undecided(f"stage {index} is too wide for affine bounds")
            forms = {each: kept for each, kept in forms.items() if last_reader.get(each, index + 1) > index}
        self.top = forms[cone.top]

    def reach(self, form: Affine) -> Bounds:
        width = form.matrix.shape[1]
        middle, radius = (self.hi + self.lo)[:width] / 2, (self.hi - self.lo)[:width] / 2
        centre = form.offset + form.matrix @ middle
        spread = np.abs(form.matrix) @ radius + form.error + ROUNDING * form.size
        return Bounds(centre - spread, centre + spread)

    def _form(self, index: int, forms: Mapping[int, Affine]) -> Affine:
        stage, operands = self._cone.program[index], self._cone.steps.get(index, [])
        count = len(self._cone.elements[index])
        constants = [operand.values is not None for operand in operands]
        match stage.op, constants:
            case op, [False] if op in moves.MOVES:
                return forms[operands[0].source].rows(operands[0].places[:, 0])
            case op, [_, *_] if op in moves.MOVES or op == "add":
                return self._combined(count, [(operand, _ONE) for operand in operands], forms)
            case "subtract", [_, _]:
                return self._combined(count, [(operands[0], _ONE), (operands[1], -_ONE)], forms)
            case "dot" | "multiply", [_, True]:
                return self._combined(count, [(operands[0], _floats(operands[1].values))], forms)
            case "multiply", [True, False]:
                return self._combined(count, [(operands[1], _floats(operands[0].values))], forms)
            case "shift_right", [False, True]:
                scale = 2.0 ** -np.clip(_floats(operands[1].values), 0, 300)
                form, half = self._combined(count, [(operands[0], scale)], forms), (1 - scale[:, 0]) / 2
                return Affine(form.matrix, form.offset - half, form.error + half + ROUNDING, form.size + 1)
            case "wrap", [False]:
                return self._wrapped(index, forms[operands[0].source].rows(operands[0].places[:, 0]))
        return self._with_variables(index, self._combined(count, [], forms), np.arange(count))

    def _room(self, count: int, width: int) -> Array:
        if width > MOST_TERMS or count * width > _MOST_ENTRIES:
            raise Undecided(f"the cone of stage {self._cone.top} is too large for affine bounds")
        return np.zeros((count, width))

    def _combined(self, count: int, weighted: list[tuple[Operand, Array]], forms: Mapping[int, Affine]) -> Affine:
        if sum(operand.present.shape[1] for operand, _ in weighted) > MOST_TERMS:
            raise Undecided(f"a sum before stage {self._cone.top} is too long for affine bounds")
        matrix, offset, error, size = self._room(count, len(self.lo)), np.zeros(count), np.zeros(count), np.ones(count)
        for operand, factors in weighted:
            weights = operand.present * factors  # padding counts for nothing
            if operand.values is not None:
                terms = weights * _floats(operand.values)
                offset, size = offset + terms.sum(1), size + np.abs(terms).sum(1)
                continue
            source = forms[operand.source]
            for weight, place in zip(weights.T, operand.places.T, strict=True):
                rows = np.flatnonzero(weight)
                matrix[rows, : source.matrix.shape[1]] += weight[rows, None] * source.matrix[place[rows]]
            offset = offset + np.vecdot(weights, source.offset[operand.places])
            error = error + np.vecdot(np.abs(weights), source.error[operand.places])
            size = size + np.vecdot(np.abs(weights), source.size[operand.places])
        return Affine(matrix, offset, error + ROUNDING * size, size)

    def _wrapped(self, index: int, source: Affine) -> Affine:
        """An element keeps its form if that, or its stated range, stays in the register."""
        least, most = register = self._cone.program[index].params["register"]
        (operand,) = self._cone.steps[index]
        stated, found = self._cone.bounds(operand.source), self.reach(source)
        lo = np.maximum(stated.lo[operand.places[:, 0]].astype(object), np.ceil(found.lo).astype(object))
        hi = np.minimum(stated.hi[operand.places[:, 0]].astype(object), np.floor(found.hi).astype(object))
        wrapping = np.flatnonzero((lo < least) | (hi > most))
        if not len(wrapping):
            return source
        self.wraps.append(Wrapped(len(self.lo), source.rows(wrapping), register))
        return self._with_variables(index, source, wrapping)

    def _with_variables(self, index: int, form: Affine, places: Array) -> Affine:
        """Some elements of a stage become new variables."""
        first, (lo, hi) = len(self.lo), (_floats(end[places]) for end in self._cone.bounds(index))
        self.lo, self.hi = np.concatenate([self.lo, lo]), np.concatenate([self.hi, hi])
        matrix = self._room(len(form.offset), len(self.lo))
        matrix[:, : form.matrix.shape[1]] = form.matrix
        matrix[places] = 0
        matrix[places, np.arange(first, len(self.lo))] = 1
        offset, error, size = form.offset.copy(), form.error.copy(), form.size.copy()
        offset[places], error[places], size[places] = 0, 0, np.maximum(np.abs(lo), np.abs(hi)) + 1
        return Affine(matrix, offset, error, size)


def _floats(values: Array | None) -> Array:
    assert values is not None
    if values.dtype == object and not np.all(np.abs(values) < _LARGEST):
        raise Undecided("a value is too wide for affine bounds")
    return values.astype(np.float64)


def whole_cone(program: Program, certificate: Certificate) -> Cone:
    """Of every element of a certificate's stage."""
    region = runs.ancestors(program, [certificate.stage], certificate.leaves)
    is_fixed = all(None not in program[index].shape for index in region)
    require(is_fixed, f"the cone of stage {certificate.stage} has a free length")
    return Cone(program, certificate, np.arange(np.prod(program[certificate.stage].shape, dtype=int)), {})


def reach(program: Program, certificate: Certificate, tick: Tick) -> Bounds:
    """The ends of each element of the certificate's stage, as flat floats."""
    forms = Forms(whole_cone(program, certificate), tick)
    return forms.reach(forms.top)


def check_reach(program: Program, certificate: Certificate, found: Bounds) -> None:
    """The stage is an integer, so its ends may be rounded inwards. Python compares floats with ints exactly."""
    shape = program[certificate.stage].shape
    known, bounds = (
        Bounds(*(np.broadcast_to(end, shape).ravel().astype(object) for end in ends))
        for ends in (certificate.known, certificate.bounds)
    )
    above = (bounds.lo <= known.lo) | (bounds.lo <= np.ceil(found.lo).astype(object))
    below = (bounds.hi >= known.hi) | (bounds.hi >= np.floor(found.hi).astype(object))
    require(above.all() and below.all(), f"its forms let stage {certificate.stage} pass its bound")
