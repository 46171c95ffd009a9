"""Whether free first axes are a batch: whether a proof for one row holds for any number of them.

The model is translated again with several rows. A length that grows with them shows where the rows lie in each
tensor, and every node must keep them apart.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prover.errors import InputError
from prover.formats.models import ReadOptions
from prover.formats.reading.call import NotModelled
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.conversion import Foreign
from prover_encodings.shapes import Shape, filled

from .catalogue import CONTROL
from .origins import is_data
from .scope import Call, Scope, Source
from .translation import define, ordered, translate, with_inputs
from .values import Origin, Value

_ROWS = 7

_RESHAPES = ("Flatten", "Reshape")
_IGNORE_VALUES = ("Shape", "Size")
_ALONG_AN_AXIS = ("Hardmax", "LogSoftmax", "LpNormalization", "QLinearSoftmax", "Softmax", "TopK")
_BY_POSITION = ("GatherElements", "GatherND", "ScatterElements", "ScatterND", "Trilu")
_LENGTHS_FROM = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 1, "Slice": 2, "Split": 1, "Tile": 1}
"""The first operand that is only a list of lengths."""


class _Mixed(Exception):
    pass


@dataclass(frozen=True)
class _Rows:
    """Along `axis`, a tensor has `runs` runs one after another, each of which goes through all the rows."""

    axis: int
    runs: int = 1


def mixes_rows(one: Scope, options: ReadOptions) -> bool:
    """`one` is the whole translation with a single row."""
    try:
        many = with_inputs(one.file, options, _ROWS)
        rows = {name: _Rows(0) for name, value in many.values.items() if value.shape != one.values[name].shape}
        for node in ordered(many):
            if _runs(one, many, node, rows):
                rows.update(_follow(one.call_of(node), many.call_of(node), rows))
    except (_Mixed, InputError, InvalidOperator):
        return True
    return False


def _runs(one: Scope, many: Scope, node: Source, rows: dict[str, _Rows]) -> bool:
    """False for a node that takes only one row. That leaves nothing to mix, but other inputs may have more."""
    try:
        translate(many, node)
    except InputError:
        call, op = one.call_of(node), node.proto.op_type
        in_depth = _is_product(op) and any(_is_crossed(call, place, found) for place, found in _operands(node, rows))
        if not (in_depth or "Conv" in op or op in ("Concat", "QLinearConcat", "Reshape", "Squeeze")):
            raise _Mixed from None
        names = [name for name in node.outputs if name]
        results = many.unknown([], [one.values[name] for name in names], Foreign(), node.name, op)
        for name, result in zip(names, results, strict=True):
            result.origin = Origin.NETWORK
            define(many, name, result)
        return False
    return True


def _operands(node: Source, rows: dict[str, _Rows]) -> list[tuple[int, _Rows]]:
    return [(place, rows[name]) for place, name in enumerate(node.inputs) if name in rows]


def _follow(one: Call, many: Call, rows: dict[str, _Rows]) -> Iterator[tuple[str, _Rows]]:
    """Where the rows lie in a node's results."""
    node, op = one.node, one.node.proto.op_type
    if node.op in CONTROL:  # whose subgraphs are not followed
        raise _Mixed
    if op in _IGNORE_VALUES:
        return
    operands = _operands(node, rows)[: 1 if op == "CastLike" else None]
    kinds = {(one[place].dims[found.axis], found.runs) for place, found in operands}
    if len(kinds) > 1 or any(_is_crossed(one, place, found) for place, found in operands):
        raise _Mixed
    for name in filter(None, node.outputs[: 1 if op == "DynamicQuantizeLinear" else None]):
        result, axis = one.scope.values[name], _growing_axis(one.scope.values[name], many.scope.values[name])
        if result.known is None and result.origin is not Origin.SHAPE and _reads_row_count(one, many):
            raise _Mixed
        if axis is None:
            into_a_free_length = result.loose or result.shape is None or (op in _RESHAPES and None in result.shape)
            if operands and not into_a_free_length:
                raise _Mixed
        elif not operands:
            yield name, _Rows(axis)
        elif op in _RESHAPES:
            yield name, _reshaped(operands[0][1], one[0].dims, axis, result.dims)
        elif kinds == {(result.dims[axis], operands[0][1].runs)}:
            yield name, _Rows(axis, operands[0][1].runs)
        else:
            raise _Mixed


def _growing_axis(one: Value, many: Value) -> int | None:
    """A free length does not count: what is proved of it holds at any size."""
    if one.shape == many.shape:
        return None
    if one.shape is None or many.shape is None or len(one.shape) != len(many.shape):
        raise _Mixed
    (axis, m, n), *others = [(a, m, n) for a, (m, n) in enumerate(zip(one.shape, many.shape, strict=True)) if m != n]
    if others or m is None or n != m * _ROWS:
        raise _Mixed
    return axis


def _reshaped(rows: _Rows, old: Shape, axis: int, new: Shape) -> _Rows:
    """The rows keep their place in the order of the elements, which must fall inside the axis that grows."""
    runs, rest = divmod(rows.runs * math.prod(filled(old[: rows.axis], 1)), math.prod(filled(new[:axis], 1)) or 1)
    if rest or not runs or (new[axis] or 1) % runs or old[: rows.axis].count(None) != new[:axis].count(None):
        raise _Mixed
    return _Rows(axis, runs)


def _reads_row_count(one: Call, many: Call) -> bool:
    """Whether it computes with a constant that follows from the number of rows, or that tells them apart."""
    for few, more in list(zip(one.inputs, many.inputs, strict=True))[: _LENGTHS_FROM.get(one.node.op)]:
        if few and more and few.known is not None:
            axis = _growing_axis(few, more)
            alike = few.known if axis is None else np.concatenate([few.known] * _ROWS, axis)
            if more.known is not few.known and (more.known is None or alike.tobytes() != more.known.tobytes()):
                return True
    return False


def _is_product(op: str) -> bool:
    return "MatMul" in op or "Gemm" in op


def _is_crossed(call: Call, place: int, rows: _Rows) -> bool:
    """Whether a node works along the axis of an operand that holds the rows, in a way that no length need show."""
    op, rank = call.node.proto.op_type, len(call[place].dims)
    if "Conv" in op or "Pool" in op or op in ("InstanceNormalization", "LRN"):
        return (place, rows.axis) != (0, 0)
    if op in _BY_POSITION and is_data(call[0]):
        return _mixes_positions(call, place, rows)
    if _is_product(op):
        second = 3 if op.startswith("Q") else 1
        depths = {0: -2 if call.get("transA", 0) else -1, second: -1 if call.get("transB", 0) else -2}
        return place in depths and (rank == 1 or rows.axis - rank == depths[place])
    try:
        return place == 0 and rows.axis in {axis % rank for axis in _working_axes(call, rank)}
    except NotModelled:
        return True


def _mixes_positions(call: Call, place: int, rows: _Rows) -> bool:
    """For an operator in which an element's position chooses what it meets."""
    op, rank = call.node.proto.op_type, len(call[place].dims)
    if op == "Trilu":
        return rows.axis >= rank - 2
    if op == "GatherND":
        batch = call.get("batch_dims", 0)
        return batch <= rows.axis < batch + (call[1].dims[-1] or rank) if place == 0 else rows.axis == rank - 1
    if op == "GatherElements":
        is_along = rows.axis == call.get("axis", 0) % rank
        return is_along if place == 0 else not is_along and call[0].dims[rows.axis] != call[1].dims[rows.axis]
    return True


def _working_axes(call: Call, rank: int) -> list[int]:
    op = call.node.proto.op_type
    if op == "Slice":
        if call.optional(1) and call[1].data is None:
            return list(call.integers(3) or range(rank))
        starts = call.integers(1, "starts")
        axes, steps = call.integers(3, "axes") or range(rank), call.integers(4) or (1,) * len(starts)
        return [axis for axis, *how in zip(axes, starts, steps, strict=False) if how != [0, 1]]
    if op == "Pad" and (not call.optional(1) or call[1].data is not None):
        pads, axes = call.integers(1, "pads"), call.integers(3) or range(rank)
        return [axis for place, axis in enumerate(axes) if any(pads[place :: len(axes)])]
    if op in ("CumProd", "CumSum"):
        return list(call.integers(1))
    if op == "LayerNormalization":
        return list(range(call.get("axis", -1) % rank, rank))
    if op in _ALONG_AN_AXIS or op == "Gather":
        return [call.get("axis", 0 if op == "Gather" else -1)]
    return []
