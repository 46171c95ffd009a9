"""What TFLite's kernels do to the rows of a batch: their stages show it, element by element."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prover.formats.reading.batch import Mixed, Rows, Twin, first_mixing
from prover.graph.model import Graph
from prover.graph.program import Program
from prover_encodings.operators.indexing import GatherRows
from prover_encodings.primitives.elementwise import Elementwise
from prover_encodings.primitives.loops import Final
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.picks import Largest, Peak, Take
from prover_encodings.primitives.sources import Float32, Opaque
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage
from prover_encodings.window import Taps

TIMES = 3
"""How many times more rows the second reading has."""

_Labels = NDArray[np.int32]
"""For each element, the row that it depends on, counted from 1; or 0 for none. It broadcasts to its stage."""

_NONE: _Labels = np.zeros((), np.int32)


def mixing_node(few: Graph, many: Graph) -> int | None:
    """The first node that does not keep the rows apart."""
    outlines = tuple(replace(node, operator=node.operator.outline()) for node in many.nodes)
    program = Program(replace(many, nodes=outlines))
    grown = [program.tensors[i] for i in many.inputs if many.tensors[i].shape != few.tensors[i].shape]
    count = max((fixed(stage.shape)[0] for stage in grown), default=TIMES)
    labels = {stage: _labelled(stage, Rows(0), count) for stage in grown}
    place = first_mixing((_Step(few, many, index, program, labels, count) for index in program.nodes), TIMES)
    return None if place is None else min(list(program.nodes)[place], len(few.nodes) - 1)


class _Step:
    """`labels` has those of the stages so far, and gets this node's. There are `count` rows."""

    def __init__(
        self, few: Graph, many: Graph, index: int, program: Program, labels: dict[Stage, _Labels], count: int
    ) -> None:
        if len(few.nodes) != len(many.nodes) and index >= min(len(few.nodes), len(many.nodes)) - 1:
            raise Mixed
        old, new = few.nodes[index], many.nodes[index]
        if type(old.operator) is not type(new.operator) or old.operator.modelled != new.operator.modelled:
            raise Mixed

        def twins(before: tuple[int, ...], after: tuple[int, ...]) -> dict[int, Twin]:
            pairs = ((j, few.tensors[i], many.tensors[j]) for i, j in zip(before, after, strict=True))
            return dict(enumerate(Twin(j, (a.shape, b.shape), (a.data, b.data)) for j, a, b in pairs))

        self.node, self.stages, self.tensors = new, program.nodes[index].stages, program.tensors
        self.labels, self.count = labels, count
        self.operands: Mapping[int, Twin] = twins(old.inputs, new.inputs)
        self.results: Mapping[int, Twin] = twins(old.outputs, new.outputs)
        self.constants: Iterable[Twin] = self.operands.values()

    def may_hide_rows(self, result: int) -> bool:
        return self.node.operator.name in ("foreign", GatherRows.name)

    def runs(self, operands: Mapping[int, Rows], axes: Mapping[int, int]) -> dict[int, int]:
        for place, rows in operands.items():
            _, constant = self.operands[place].values
            if constant is not None and len(np.unique(constant)) > 1:
                raise Mixed
            stage = self.tensors[self.node.inputs[place]]
            self.labels[stage] = _labelled(stage, rows, self.count)
        for stage in (stage for stage in self.stages if stage.primitive.stored):
            self.labels[stage] = _follow(stage, [self.labels.get(arg, _NONE) for arg in stage.args])
        results = {place: self.tensors[index] for place, index in enumerate(self.node.outputs)}
        known = {place: stage for place, stage in results.items() if stage in self.labels and not _is_unknown(stage)}
        if any(self.labels[stage].any() for place, stage in known.items() if place not in axes):
            raise Mixed
        return {place: self._runs(stage, axes[place]) for place, stage in known.items() if place in axes}

    def _runs(self, stage: Stage, axis: int) -> int:
        labels, length = self.labels[stage], fixed(stage.shape)[axis] // TIMES
        for runs in (n for n in range(1, length + 1) if length % n == 0):
            if ((labels == 0) | (labels == _labelled(stage, Rows(axis, runs), self.count))).all():
                return runs
        raise Mixed


def _is_unknown(stage: Stage) -> bool:
    """An operator that is not modelled has a result that starts afresh, perhaps within some bounds."""
    while stage.args and isinstance(stage.primitive, Elementwise):
        stage = stage.args[0]
    return isinstance(stage.primitive, Opaque) and not stage.args


def _labelled(stage: Stage, rows: Rows, count: int) -> _Labels:
    length, *rest = fixed(stage.shape)[rows.axis :]
    run = length // rows.runs
    labels = np.tile(np.arange(run) * count // run + 1, rows.runs).astype(np.int32)
    return labels.reshape(*(1,) * rows.axis, length, *(1,) * len(rest))


def _follow(stage: Stage, args: list[_Labels]) -> _Labels:
    primitive, shape = stage.primitive, fixed(stage.shape)
    if not any(map(np.count_nonzero, args)) or isinstance(primitive, Peak):  # which only bounds a float
        return _NONE
    if isinstance(primitive, Final):  # one row may keep a loop turning for all
        raise Mixed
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


def _of_estimate(stage: Stage, args: list[_Labels]) -> _Labels:
    """Its bounds are all that a proof knows of it, so only where its rows lie matters."""
    rows = _joined(args)
    lengths = [n for n in rows.shape if n > 1]
    fits = rows.ndim == len(stage.shape) and all(n in (1, m) for n, m in zip(rows.shape, stage.shape, strict=True))
    if not fits and not (len(lengths) == 1 and (rows.shape[0],) == stage.shape[:1] == tuple(lengths)):
        raise Mixed
    return rows if fits else rows.reshape(-1, *(1,) * (len(stage.shape) - 1))


def _compressed(rows: _Labels) -> _Labels:
    for axis in range(rows.ndim):
        first = rows.take([0], axis)
        rows = first if (rows == first).all() else rows
    return rows


def _joined(parts: list[_Labels]) -> _Labels:
    parts = [rows for rows in parts if rows is not _NONE]
    return parts[0] if len(parts) == 1 else _along_last(np.stack(np.broadcast_arrays(*parts), -1))


def _along_last(rows: _Labels) -> _Labels:
    last: _Labels = rows.max(-1)
    if ((rows != last[..., None]) & (rows > 0)).any():
        raise Mixed
    return last


def _under_window(taps: Taps, rows: _Labels, shape: tuple[int, ...], result: tuple[int, ...]) -> _Labels:
    """However far apart its taps are, a window may not slide along the rows."""
    rows = np.moveaxis(rows.reshape((1,) * (len(shape) - rows.ndim) + rows.shape), taps.axis, -1)
    for axis in range(-1 - len(taps.window), -1):
        rows = np.expand_dims(_along_last(np.moveaxis(rows, axis, -1)), axis)
    if rows.shape[-1] > 1:
        groups = _along_last(rows.reshape(*rows.shape[:-1], taps.groups, -1))
        rows = groups.repeat(result[taps.axis] // taps.groups, -1)
    return np.moveaxis(rows, -1, taps.axis)
