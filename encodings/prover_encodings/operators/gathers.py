"""ONNX's gathers and scatters, exactly. An index may count from the end, and is claimed to lie inside its axis."""

import math
from typing import Literal

import numpy as np

from ..errors import expect
from ..shapes import describe, fixed
from ..sites import Recorder, Role, hold, type_limit
from ..stage import Stage, concatenate, constant, dot, gather, largest, less, reshape, select, take, transpose
from ..window import Taps
from .base import Operator


def _require_inside(at: Recorder, site: str, index: Stage, length: int) -> Stage:
    expect(not index.is_float, "the indices must be integers")
    rule = f"an index must lie inside its axis of length {length}, or the runtime raises an error"
    return at.require(site, index, (-length, length - 1), rule)


def _entries(values: Stage, index: Stage) -> Stage:
    """`values[..., index]`, where the other axes broadcast against the index."""
    shape = fixed(values.shape)
    if index.data is not None:
        places = take(constant(np.arange(math.prod(shape)).reshape(shape)), constant(index.data % shape[-1])).known
        return reshape(gather(reshape(values, (-1,)), {0: places.ravel()}), places.shape)
    # With the entries twice over, a range of indices is one run of entries, even if it crosses 0.
    twice = concatenate([values, values], len(shape) - 1)
    in_order = reshape(reshape(twice, (-1,)), twice.shape)  # or each run would copy a transposed constant
    return take(in_order, index + shape[-1])


def _expect_axis(axis: int, table: Stage) -> None:
    expect(0 <= axis < len(table.shape), f"shape {describe(table.shape)} has no axis {axis}")


class GatherAlong(Operator, frozen=True):
    """The slices along `axis` that the indices name. The indices' axes take its place."""

    name = "gather_along"
    opcode = 0xED
    arity = (2, 2)
    takes_floats = True

    axis: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        table, index = inputs
        _expect_axis(self.axis, table)
        shape = fixed(table.shape)
        before, length, after = shape[: self.axis], shape[self.axis], shape[self.axis + 1 :]
        _require_inside(at, "gather.index", index, length)
        columns = transpose(reshape(table, (math.prod(before), 1, length, math.prod(after))), (0, 1, 3, 2))
        return reshape(_entries(columns, reshape(index, (1, -1, 1))), (*before, *index.shape, *after))


class GatherElements(Operator, frozen=True):
    """For each index, the element at the same position, but for `axis`, along which it lies at that index."""

    name = "gather_elements"
    opcode = 0xEE
    arity = (2, 2)
    takes_floats = True

    axis: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        table, index = inputs
        _expect_axis(self.axis, table)
        expect(len(table.shape) == len(index.shape), "the indices must have the table's rank")
        length, others = fixed(table.shape)[self.axis], [a for a in range(len(table.shape)) if a != self.axis]
        _require_inside(at, "gather.index", index, length)
        used = gather(table, {axis: np.arange(fixed(index.shape)[axis]) for axis in others})
        order = [*others, self.axis]
        rows, places = transpose(used, order), transpose(index, order)
        found = _entries(reshape(rows, (*rows.shape[:-1], 1, length)), places)
        return transpose(found, np.argsort(order).tolist())


class GatherSlices(Operator, frozen=True):
    """The indices' last axis has an index for each of some axes of the table, which follow the `batch` axes
    that the two share."""

    name = "gather_slices"
    opcode = 0xEF
    arity = (2, 2)
    takes_floats = True

    batch: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (table, index), batch = inputs, self.batch
        shape, listed = fixed(table.shape), fixed(index.shape)
        suits = 0 <= batch < len(listed) and shape[:batch] == listed[:batch] and batch + listed[-1] <= len(shape)
        expect(suits, f"indices of shape {describe(listed)} do not suit a table of shape {describe(shape)}")
        count, lengths, after = math.prod(shape[:batch]), shape[batch:][: listed[-1]], shape[batch + listed[-1] :]
        # The indexed axes come last, the first of them at the very end, and go one by one.
        found = reshape(table, (count, 1, *lengths, math.prod(after)))
        found = transpose(found, [0, 1, *reversed(range(2, len(found.shape)))])
        rows = reshape(index, (count, -1, len(lengths)))
        for axis, length in enumerate(lengths):
            places = _require_inside(at, f"gather.index{axis}", gather(rows, {2: [axis]}), length)
            found = _entries(found, reshape(places, (*rows.shape[:2], *(1,) * (len(lengths) - axis))))
        return reshape(found, (*listed[:-1], *after))


class ScatterReduce(Operator, frozen=True):
    """The data, with each update added to the element that its index names, or compared with it. The operands are
    the data, the indices and the updates. The indices are those of GatherSlices or, with an `axis`, GatherElements."""

    name = "scatter_reduce"
    opcode = 0xDF
    arity = (3, 3)

    kind: Literal["add", "max", "min"]
    axis: int | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        data, index, updates = inputs
        shape = fixed(data.shape)
        places = np.arange(math.prod(shape))
        reader = GatherSlices() if self.axis is None else GatherElements(self.axis)
        targets = reader.lower(at, constant(places.reshape(shape)), index)
        expect(targets.shape == updates.shape, "the updates do not suit the indices and the data")
        # A row for each element of the data, and a column for each update.
        hits = less(abs(reshape(targets, (1, -1)) - places[:, None]), 1)
        own, updates = reshape(data, (-1, 1)), reshape(updates, (1, -1))
        if self.kind == "add":
            total = own + dot(hits * updates, constant(np.ones(fixed(updates.shape), np.int8)), Taps())
            limit = type_limit(at.outputs[0].dtype)
            at.mark("scatter.acc", total, Role.ACC, limit, "the sum must fit its type")
            return reshape(hold(total, limit), shape)
        rivals = concatenate([own, select(hits, updates, own)], 1)
        return reshape(largest(rivals, Taps()) if self.kind == "max" else -largest(-rivals, Taps()), shape)
