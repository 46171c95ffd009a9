"""Operators that read elements at computed places: tiles, rows, tables and resampling."""

import math

import numpy as np

from ..algebra import Ints, signed
from ..errors import expect
from ..shapes import MOST_ELEMENTS, describe, fixed
from ..sites import Recorder, Role
from ..stage import (
    Stage,
    clamp,
    concatenate,
    constant,
    dot,
    gather,
    largest,
    less,
    lookup,
    maximum,
    minimum,
    reshape,
    take,
    transpose,
)
from ..window import Taps
from .base import Operator, Parameters
from .logic import width

_LONGEST_RESIZED = 1 << 20
"""Refused past it: the length of a resized axis."""


class Tile(Operator, frozen=True):
    name = "tile"
    opcode = 0xD3
    takes_floats = True

    multiples: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,) = inputs
        suits = len(self.multiples) == len(x.shape) and min(self.multiples, default=1) >= 1
        expect(suits, f"shape {describe(x.shape)} needs a positive multiple for each axis")
        lengths = [n * times for n, times in zip(fixed(x.shape), self.multiples, strict=True)]
        expect(math.prod(lengths) <= MOST_ELEMENTS, f"the result has more than {MOST_ELEMENTS} elements")
        return gather(x, {axis: np.arange(lengths[axis]) % n for axis, n in enumerate(fixed(x.shape))})


def _require_indices(at: Recorder, name: str, values: Stage, indices: Stage) -> None:
    suits = len(values.shape) == 3 and len(indices.shape) == 2 and values.shape[0] == indices.shape[0]
    expect(suits, f"indices of shape {describe(indices.shape)} do not suit values of shape {describe(values.shape)}")
    expect(not indices.is_float, "the indices must be integers")
    last = fixed(values.shape)[1] - 1
    at.require(name, indices, (0, last), f"an index must lie between 0 and K - 1 = {last}")


def _rows(values: Stage, indices: Stage) -> Stage:
    """`values[n, indices[n, w], c]`. An index outside the rows reads the nearest."""
    batch, rows, channels = fixed(values.shape)
    if indices.data is not None:
        places = np.arange(batch)[:, None] * rows + np.clip(indices.data, 0, rows - 1).astype(np.intp)
        return reshape(gather(reshape(values, (-1, channels)), {0: places.ravel()}), (*indices.shape, channels))
    columns = reshape(transpose(values, (0, 2, 1)), (batch, 1, channels, rows))
    return take(columns, reshape(indices, (batch, -1, 1)))


class GatherRows(Operator, frozen=True):
    """From values (N, K, C), the rows that indices (N, W) name."""

    name = "gather_rows"
    opcode = 0xD4
    arity = (2, 2)
    takes_floats = True

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        _require_indices(at, "gather.index", *inputs)
        return _rows(*inputs)


class ScatterRows(Operator, frozen=True):
    """Values (N, K, C), with the rows that indices (N, W) name replaced by updates (N, W, C)."""

    name = "scatter_rows"
    opcode = 0xD5
    arity = (3, 3)
    takes_floats = True

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        values, indices, updates = inputs
        _require_indices(at, "scatter.index", values, indices)
        expect(updates.shape == (*indices.shape, values.shape[2]), "the updates do not suit the indices and values")
        writes, source = self._writers(indices, fixed(values.shape)[1])
        at.require("scatter.writes", writes, (0, 1), "no position may be written twice")
        return _rows(concatenate([values, updates], 1), source)

    def _writers(self, indices: Stage, rows: int) -> tuple[Stage, Stage]:
        """For each row: how often it is written, and its place among the values and then the updates."""
        batch, count = fixed(indices.shape)
        own, written = np.tile(np.arange(rows), (batch, 1)), rows + np.arange(count)
        if indices.data is not None:  # needs no memory for each pair of a row and an index
            places = np.arange(batch)[:, None], np.clip(indices.data, 0, rows - 1).astype(np.intp)
            writes, own[places] = np.zeros_like(own), written
            np.add.at(writes, places, (indices.data >= 0) & (indices.data < rows))
            return constant(writes), constant(own)
        hits = less(abs(reshape(indices, (batch, 1, count)) - np.arange(rows)[:, None]), 1)
        writes_by_row = dot(hits, constant(np.ones((1, count), np.int8)), Taps())
        return reshape(writes_by_row, own.shape), maximum(reshape(largest(hits * written, Taps()), own.shape), own)


def _entry(table: Stage, index: Stage) -> Stage:
    if table.data is not None:
        return lookup(table.data, index)
    return take(reshape(table, (*(1,) * len(index.shape), -1)), index)


class VariableTable(Operator, frozen=True):
    """`table[x - first]`, where the table is the second operand."""

    name = "variable_table"
    opcode = 0xD6
    arity = (2, 2)

    first: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return _entry(reshape(inputs[1], (-1,)), inputs[0] - self.first)


class InterpolatedTable(Operator, frozen=True):
    """The top 9 bits of an int16 pick two neighbours among the 513 entries of the second operand, and
    the low 7 bits weigh them. The result is 128 times an entry."""

    name = "interpolated_table"
    opcode = 0xD7
    arity = (2, 2)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, table = inputs
        expect(table.shape == (513,), f"the table has shape {describe(table.shape)}, not 513")
        index, slopes = (x >> 7) + 256, gather(table, {0: np.arange(1, 513)}) - gather(table, {0: np.arange(512)})
        rule = "the slope between two neighbouring entries must fit int16"
        slope = at.require("table.slope", _entry(slopes, index), signed(16), rule)
        left, right = _entry(table, index) * 128, _entry(table, index + 1) * 128
        # It always lies between the neighbours; saying so keeps intervals within the table's values.
        return clamp(left + slope * (x & 127), minimum(left, right), maximum(left, right))


class Sampling(Parameters, frozen=True):
    """Along one axis, output `o` lies at `(o * step + offset) / unit` of the input."""

    outputs: int
    unit: int
    step: int
    offset: int = 0

    def __post_init__(self) -> None:
        expect(1 <= self.outputs <= _LONGEST_RESIZED, "a resized axis has 1 to 2^20 elements")
        expect(min(self.unit, self.step) >= 1, "a scale must be positive")
        expect(max(self.unit, self.step, abs(self.offset)) <= 1 << 31, "a scale and an offset must fit 32 bits")

    def neighbours(self, length: int) -> tuple[Ints, Ints, Ints]:
        """The inputs before and after each output, kept inside the edges, and the weight of the second."""
        before, fraction = np.divmod(np.arange(self.outputs) * self.step + self.offset, self.unit)
        return np.clip(before, 0, length - 1), np.clip(before + 1, 0, length - 1), fraction


class UnscaledBilinear(Operator, frozen=True):
    """Resizes an NHWC tensor with whole weights and never divides, so a value grows by both units."""

    name = "unscaled_bilinear"
    opcode = 0xD8

    height: Sampling
    width: Sampling

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), at.axis = inputs, -1
        expect(len(x.shape) == 4, "the input must be batch x height x width x channels")
        for axis, sampling in ((1, self.height), (2, self.width)):
            *places, fraction = sampling.neighbours(fixed(x.shape)[axis])
            before, after = (gather(x, {axis: p}) for p in places)
            weight = fraction.reshape(-1, *(1,) * (3 - axis))
            x = before * (sampling.unit - weight) + after * weight
        return at.register("resize.acc", x, width(at.outputs[0].dtype), Role.ACC, "the sum must fit the accumulator")
