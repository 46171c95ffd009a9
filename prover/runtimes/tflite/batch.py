"""Whether free first axes are a batch: whether a proof for the stored rows holds for any number of them.

The model is read again with more rows, and each element is followed back to the row that it depends on.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prover.graph.model import Graph
from prover.graph.program import Program
from prover_encodings.operators.indexing import GatherRows
from prover_encodings.primitives.elementwise import Elementwise
from prover_encodings.primitives.loops import Final
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.picks import Largest, Peak, Take
from prover_encodings.primitives.sources import Float32, Opaque
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage
from prover_encodings.window import Taps

TIMES = 3
"""How many times more rows the second reading has."""

_Rows = NDArray[np.int32]
"""For each element, the row that it depends on, counted from 1; or 0 for none. It broadcasts to its stage."""

_NONE: _Rows = np.zeros((), np.int32)


class _Mixed(Exception):
    pass


def mixing_node(few: Graph, many: Graph) -> int | None:
    """The first node that does not keep the rows apart."""
    outlines = tuple(replace(node, operator=node.operator.outline()) for node in many.nodes)
    program, rows = Program(replace(many, nodes=outlines)), dict[Stage, _Rows]()
    grown = {i for i in many.inputs if many.tensors[i].shape != few.tensors[i].shape}
    rows.update({program.tensors[i]: _numbered(program.tensors[i]) for i in grown})
    for index, lowered in program.nodes.items():
        try:
            _compare(few, many, index)
            fresh = {program.tensors[i] for i in many.nodes[index].outputs if _is_unknown(program.tensors[i])}
            for stage in (stage for stage in lowered.stages if stage.primitive.stored):
                rows[stage] = _follow(stage, [rows.get(arg, _NONE) for arg in stage.args])
            for old, new in zip(few.nodes[index].outputs, many.nodes[index].outputs, strict=True):
                if program.tensors[new] in fresh and few.tensors[old].shape != many.tensors[new].shape:
                    rows[program.tensors[new]] = _numbered(program.tensors[new])
        except _Mixed:
            return min(index, len(few.nodes) - 1)
    return None


def _is_unknown(stage: Stage) -> bool:
    """An operator that is not modelled has a result that starts afresh, perhaps within some bounds."""
    while stage.args and isinstance(stage.primitive, Elementwise):
        stage = stage.args[0]
    return isinstance(stage.primitive, Opaque) and not stage.args


def _numbered(stage: Stage) -> _Rows:
    count, *rest = fixed(stage.shape)
    return np.arange(1, count + 1, dtype=np.int32).reshape(count, *(1,) * len(rest))


def _compare(few: Graph, many: Graph, index: int) -> None:
    """A node must do the same to each row, however many there are."""
    if len(few.nodes) != len(many.nodes) and index >= min(len(few.nodes), len(many.nodes)) - 1:
        raise _Mixed
    old, new = few.nodes[index], many.nodes[index]

    def growths(before: tuple[int, ...], after: tuple[int, ...]) -> set[float]:
        return {
            size(many.tensors[j].shape) / (size(few.tensors[i].shape) or 1) for i, j in zip(before, after, strict=True)
        }

    if type(old.operator) is not type(new.operator) or old.operator.modelled != new.operator.modelled:
        raise _Mixed
    operands, results = growths(old.inputs, new.inputs), growths(old.outputs, new.outputs)
    takes_rows = TIMES in operands and old.operator.name not in ("foreign", GatherRows.name)
    if not results <= ({TIMES} if takes_rows else {1, TIMES}):
        raise _Mixed
    for i, j in zip(old.inputs, new.inputs, strict=True):
        before, after = few.tensors[i].data, many.tensors[j].data
        if before is not None and after is not None and before is not after:
            alike = np.array_equal(before, after) or len(np.union1d(before, after)) == 1
            if not alike:
                raise _Mixed


def _follow(stage: Stage, args: list[_Rows]) -> _Rows:
    primitive, shape = stage.primitive, fixed(stage.shape)
    if not any(map(np.count_nonzero, args)) or isinstance(primitive, Peak):  # which only bounds a float
        return _NONE
    if isinstance(primitive, Final):  # one row may keep a loop turning for all
        raise _Mixed
    if isinstance(primitive, Move):
        whole = [np.broadcast_to(rows, fixed(arg.shape)) for rows, arg in zip(args, stage.args, strict=True)]
        return _compressed(np.asarray(primitive.rearrange(shape, *whole)))
    if isinstance(primitive, Dot | Largest):
        rows = _under_window(primitive.taps, args[0], fixed(stage.args[0].shape), shape)
        if isinstance(primitive, Dot) and args[1].any():
            weights = np.broadcast_to(args[1], fixed(stage.args[1].shape)).reshape(shape[primitive.taps.axis], -1)
            rows = _joined([rows, _along_last(weights).reshape(-1, *(1,) * (-1 - primitive.taps.axis))])
        return rows
    if isinstance(primitive, Take):
        return _joined([_along_last(np.atleast_1d(args[0])), args[1]])
    if isinstance(primitive, Elementwise | Float32):
        return _joined(args)
    return _of_estimate(stage, args)


def _of_estimate(stage: Stage, args: list[_Rows]) -> _Rows:
    """Its bounds are all that a proof knows of it, so only where its rows lie matters."""
    rows = _joined(args)
    lengths = [n for n in rows.shape if n > 1]
    fits = rows.ndim == len(stage.shape) and all(n in (1, m) for n, m in zip(rows.shape, stage.shape, strict=True))
    if not fits and not (len(lengths) == 1 and (rows.shape[0],) == stage.shape[:1] == tuple(lengths)):
        raise _Mixed
    return rows if fits else rows.reshape(-1, *(1,) * (len(stage.shape) - 1))


def _compressed(rows: _Rows) -> _Rows:
    for axis in range(rows.ndim):
        first = rows.take([0], axis)
        rows = first if (rows == first).all() else rows
    return rows


def _joined(parts: list[_Rows]) -> _Rows:
    parts = [rows for rows in parts if rows is not _NONE]
    return parts[0] if len(parts) == 1 else _along_last(np.stack(np.broadcast_arrays(*parts), -1))


def _along_last(rows: _Rows) -> _Rows:
    last: _Rows = rows.max(-1)
    if ((rows != last[..., None]) & (rows > 0)).any():
        raise _Mixed
    return last


def _under_window(taps: Taps, rows: _Rows, shape: tuple[int, ...], result: tuple[int, ...]) -> _Rows:
    """However far apart its taps are, a window may not slide along the rows."""
    rows = np.moveaxis(rows.reshape((1,) * (len(shape) - rows.ndim) + rows.shape), taps.axis, -1)
    for axis in range(-1 - len(taps.window), -1):
        rows = np.expand_dims(_along_last(np.moveaxis(rows, axis, -1)), axis)
    if rows.shape[-1] > 1:
        groups = _along_last(rows.reshape(*rows.shape[:-1], taps.groups, -1))
        rows = groups.repeat(result[taps.axis] // taps.groups, -1)
    return np.moveaxis(rows, -1, taps.axis)
