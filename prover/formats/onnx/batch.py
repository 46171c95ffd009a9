"""What ONNX's operators do to the rows of a batch."""

import math
from collections.abc import Iterable, Mapping

from prover.errors import InputError
from prover.formats.models import ReadOptions
from prover.formats.reading.batch import Mixed, Rows, Twin, first_mixing, growing_axes
from prover.formats.reading.call import NotModelled
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.conversion import Foreign
from prover_encodings.shapes import Shape, filled

from .catalogue import CONTROL
from .origins import is_data
from .scope import Call, FileNode, Scope
from .translation import define, ordered, translate, with_inputs
from .values import Origin, Value

_ROWS = 7

_RESHAPES = ("Flatten", "Reshape")
_IGNORE_VALUES = ("Shape", "Size")
_ALONG_AN_AXIS = ("Hardmax", "LogSoftmax", "LpNormalization", "QLinearSoftmax", "Softmax", "TopK")
_BY_POSITION = ("GatherElements", "GatherND", "ScatterElements", "ScatterND", "Trilu")
_LENGTHS_FROM = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 1, "Slice": 2, "Split": 1, "Tile": 1}
"""The first operand that is only a list of lengths."""


def mixes_rows(one: Scope, options: ReadOptions) -> bool:
    """`one` is the whole translation with a single row."""
    try:
        many = with_inputs(one.file, options, _ROWS)
        nodes = (node for node in ordered(many) if _translates(one, many, node) and node.op not in _IGNORE_VALUES)
        return first_mixing((_Step(one.call_of(node), many.call_of(node)) for node in nodes), _ROWS) is not None
    except (InputError, InvalidOperator):
        return True


def _translates(one: Scope, many: Scope, node: FileNode) -> bool:
    """False for a node that takes only one row. That leaves nothing to mix, but other inputs may have more."""
    try:
        translate(many, node)
    except InputError:
        op = node.proto.op_type
        in_depth = _is_product(op) and _has_rows_in_depth(one.call_of(node), many.call_of(node))
        if not (in_depth or "Conv" in op or op in ("Concat", "QLinearConcat", "Reshape", "Squeeze")):
            raise Mixed from None
        names = [name for name in node.outputs if name]
        results = many.unknown([], [one.values[name] for name in names], Foreign(), node.name, op)
        for name, result in zip(names, results, strict=True):
            result.origin = Origin.NETWORK
            define(many, name, result)
        return False
    return True


def _has_rows_in_depth(one: Call, many: Call) -> bool:
    axes = growing_axes(_twins(one, many, one.node.inputs), _ROWS)
    return any(_is_crossed(one, place, Rows(axis)) for place, axis in axes.items())


def _twins(one: Call, many: Call, names: tuple[str, ...]) -> dict[int, Twin]:
    values = {place: (one.scope.values[name], many.scope.values[name]) for place, name in enumerate(names) if name}
    return {place: Twin(names[place], (a.shape, b.shape), (a.known, b.known)) for place, (a, b) in values.items()}


class _Step:
    def __init__(self, one: Call, many: Call) -> None:
        node, self.call, self.op = one.node, one, one.node.proto.op_type
        if node.op in CONTROL:  # whose subgraphs are not followed
            raise Mixed
        self.operands: Mapping[int, Twin] = _twins(one, many, node.inputs[: 1 if self.op == "CastLike" else None])
        outputs = node.outputs[: 1 if self.op == "DynamicQuantizeLinear" else None]
        self.results: Mapping[int, Twin] = _twins(one, many, outputs)
        computes = any(v.known is None and v.origin is not Origin.SHAPE for v in map(self._result, self.results))
        data = node.inputs[: _LENGTHS_FROM.get(node.op)] if computes else ()
        self.constants: Iterable[Twin] = _twins(one, many, data).values()

    def _result(self, place: int) -> Value:
        return self.call.scope.values[self.call.node.outputs[place]]

    def may_hide_rows(self, result: int) -> bool:
        """In a free length."""
        value = self._result(result)
        return value.loose or value.shape is None or (self.op in _RESHAPES and None in value.shape)

    def runs(self, operands: Mapping[int, Rows], axes: Mapping[int, int]) -> dict[int, int]:
        if not operands:
            return {}
        (length, runs), *others = {(self.call[place].dims[rows.axis], rows.runs) for place, rows in operands.items()}
        if others or any(_is_crossed(self.call, place, rows) for place, rows in operands.items()):
            raise Mixed
        if self.op in _RESHAPES:
            rows, old = operands[min(operands)], self.call[0].dims
            return {place: _reshaped(rows, old, axis, self._result(place).dims) for place, axis in axes.items()}
        if any(self._result(place).dims[axis] != length for place, axis in axes.items()):
            raise Mixed
        return dict.fromkeys(axes, runs)


def _reshaped(rows: Rows, old: Shape, axis: int, new: Shape) -> int:
    """The rows keep their place in the order of the elements, which must fall inside the axis that grows."""
    runs, rest = divmod(rows.runs * math.prod(filled(old[: rows.axis], 1)), math.prod(filled(new[:axis], 1)) or 1)
    if rest or not runs or (new[axis] or 1) % runs or old[: rows.axis].count(None) != new[:axis].count(None):
        raise Mixed
    return runs


def _is_product(op: str) -> bool:
    return "MatMul" in op or "Gemm" in op


def _is_crossed(call: Call, place: int, rows: Rows) -> bool:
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


def _mixes_positions(call: Call, place: int, rows: Rows) -> bool:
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
