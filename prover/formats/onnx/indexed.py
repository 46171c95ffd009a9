"""Gathers and scatters, whose indices may vary."""

from dataclasses import replace

import numpy as np

from prover.formats.reading.call import unknown_unless
from prover_encodings.algebra import contains
from prover_encodings.errors import expect
from prover_encodings.operators.base import Operator
from prover_encodings.operators.floating import Gather
from prover_encodings.operators.gathers import GatherAlong, GatherElements, GatherSlices, ScatterReduce
from prover_encodings.operators.pointwise import Clamp
from prover_encodings.shapes import fixed, is_fixed, size
from prover_encodings.sites import type_limit

from . import inference
from .catalogue import MOVE
from .origins import has_range, is_data
from .scope import Call, Handler, from_end
from .values import BYTES, Origin, Value

_MOST_ENTRIES = 1 << 24
"""Given up past it: in ONNX, entries of a table that a proof follows at variable indices."""

_MOST_PAIRS = 1 << 22
"""Given up past it: in ONNX, elements of a scatter's data times its updates, for an exact result."""

_KEEP_ALL = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_KEEP_SOME = ("Expand", "Gather", "Slice", "Split", "Tile")


def along(call: Call, axis: int) -> Value:
    """A Gather whose indices are not a short constant."""
    table, index = call[0], call[1]
    unknown_unless(index.shape is not None, "the shape of an operand is not known")
    if _is_exact(call, table.dims[axis]):
        return _exact(call, GatherAlong(axis), table.dims[axis])
    _assume_inside(call)
    return _within_table(call, call.emit(Gather(axis), table, index))


def _elements(call: Call) -> Value:
    axis = _axis(call)
    return _gathered(call, GatherElements(axis), call[0].dims[axis])


def _slices(call: Call) -> Value:
    batch = call.get("batch_dims", 0)
    lengths = set(call[0].dims[batch:][: fixed(call[1].dims[-1:] or (0,))[0]])
    return _gathered(call, GatherSlices(batch), lengths.pop() if len(lengths) == 1 else None)


def _gathered(call: Call, operator: Operator, length: int | None) -> Value:
    if _is_exact(call, length):
        return _exact(call, operator, length)
    _assume_inside(call)
    (result,) = inference.results(call)
    return _within_table(call, call.anything(result.dtype, result.shape))


def _scatter(call: Call) -> Value:
    """With no reduction it only moves values, and which of two updates of one element stays is not defined."""
    data, index, updates, kind = call[0], call[1], call[2], call.get("reduction", "none")
    unknown_unless(data.is_integer and data.dtype != "bool" and kind in ("add", "max", "min"), "of its reduction")
    unknown_unless(is_data(data) and is_data(updates), "it is index arithmetic")
    unknown_unless(size(fixed(data.dims)) * size(fixed(updates.dims)) <= _MOST_PAIRS, "of its size")
    axis = _axis(call) if call.node.op == "ScatterElements" else None
    return call.emit(ScatterReduce(kind, axis), data, index, updates, zero=0)  # type: ignore[arg-type]


def _axis(call: Call) -> int:
    return from_end(call.get("axis", 0), len(call[0].dims)) + len(call[0].dims)


def _is_exact(call: Call, length: int | None) -> bool:
    """Whether a proof follows the entries, which makes it a claim that the indices lie inside. `length` is that
    of the indexed axes, if they have one in common."""
    table, index = call[0], call[1]
    expect(index.dtype in ("int32", "int64") or index.shape is None, "its indices must be int32 or int64")
    if not (is_fixed(table.dims) and is_fixed(index.dims) and 0 < size(table.dims) <= _MOST_ENTRIES):
        return False
    source, is_whole = _input_behind(call)
    is_bounded = has_range(index) if source is None else is_whole and bool(length)
    return is_bounded and (is_data(table) or (table.dtype == "float32" and _becomes_integers(call)))


def _becomes_integers(call: Call) -> bool:
    """Whether the table holds constant numbers, which are quantised or cast once they are gathered."""
    data, scope = call[0].data, call.scope
    is_cast = any(reader.op == "Cast" for name in call.node.outputs for reader in scope.readers[name])
    return data is not None and not np.isnan(data).any() and (is_cast or scope.is_quantised(call.node, MOVE))


def _input_behind(call: Call) -> tuple[int | None, bool]:
    """The graph input with no given range that the indices are taken from, and whether they are just its elements."""
    scope, name, is_whole = call.scope, call.node.inputs[1], True
    while (writer := scope.writers.get(name)) and writer.op in (*_KEEP_ALL, *_KEEP_SOME, "Cast"):
        result, name = scope.values[name], writer.inputs[0]
        source = scope.values[name]
        widens = source.is_integer and contains(type_limit(result.dtype), type_limit(source.dtype))
        is_whole &= widens and result.is_integer and writer.op not in _KEEP_SOME
    tensor = scope.values[name].tensor
    return (tensor, is_whole and scope.file.subgraph is None) if tensor in scope.unranged else (None, False)


def _exact(call: Call, operator: Operator, length: int | None) -> Value:
    source, _ = _input_behind(call)
    if length and source is not None:
        # A counterexample must be one that the runtime takes.
        tensor = call.draft.tensors[source]
        lo, hi = tensor.input_range
        if lo < -length or length <= hi:
            call.draft.tensors[source] = replace(tensor, limit=(max(lo, -length), min(hi, length - 1)))
            _assume_inside(call)
    return replace(call.emit(operator, call[0], call[1]), unbounded=call[0].unbounded)


def _assume_inside(call: Call) -> None:
    if call[1].data is None and call[1].origin is not Origin.SHAPE:
        call.draft.assume("unclaimed", "each variable index of a Gather lies within its table")


def _within_table(call: Call, result: Value) -> Value:
    """Whatever the indices are, a constant table gives nothing beyond its least and greatest entry.

    Bytes are left as they are, since a quantised embedding spans them.
    """
    data = call[0].data
    if data is None or not is_data(call[0]) or not data.size or result.dtype in BYTES:
        return result
    ends = int(data.min()), int(data.max())
    if contains(ends, type_limit(result.dtype)):
        return result
    return replace(call.emit(Clamp(*ends), result), unbounded=False)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("GatherND", "com.microsoft.GatherND"), _slices),
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scatter),
    "GatherElements": _elements,
}
