"""Operators that rearrange, pick or reduce elements."""

import math

import numpy as np

from prover.formats.tosa.document import enum_name
from prover.formats.tosa.operation import Operation, constant_of, error_if
from prover.formats.tosa.schema import RESIZE_MODES
from prover_encodings.operators import indexing, movement, reduction
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.ranking import ExtremeAlong
from prover_encodings.shapes import describe

_LONGEST_RESIZED = 16383
"""Refused past it: in TOSA, the length of a resized axis."""


def _shape(op: Operation) -> tuple[int, ...]:
    error_if(not op.inputs[0].dims, "the input must have rank 1 or more")
    return op.inputs[0].dims


def _axis(op: Operation) -> int:
    axis, rank = op.attributes.axis, len(_shape(op))
    error_if(not 0 <= axis < rank, f"axis {axis} must lie between 0 and {rank - 1}")
    return axis


def _with(shape: tuple[int, ...], axis: int, *lengths: int) -> tuple[int, ...]:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def reduce(op: Operation) -> None:
    axis, shape = _axis(op), _with(_shape(op), _axis(op), 1)
    if op.name == "REDUCE_SUM":
        op.emit(reduction.ReduceSum(axis, Accumulator(32, term_bits=0)), op.inputs, shape)
    else:
        op.emit(ExtremeAlong((axis,), least=op.name in ("REDUCE_MIN", "REDUCE_ALL")), op.inputs, shape)


def argmax(op: Operation) -> None:
    error_if(len(_shape(op)) > 4 and op.version < (0, 70), "the input must have rank 4 or less")
    op.emit(reduction.FirstMaximum(_axis(op)), op.inputs, _with(_shape(op), _axis(op)))


def concat(op: Operation) -> None:
    axis, first, parts = _axis(op), op.inputs[0], op.inputs
    for part in parts:
        error_if(part.type != first.type, f"the inputs must have one type, not {first.type} and {part.type}")
        differs = len(part.dims) != len(first.dims) or _with(part.dims, axis) != _with(first.dims, axis)
        error_if(differs, f"shapes {describe(first.dims)} and {describe(part.dims)} may only differ on axis {axis}")
    operator, shape = movement.Concat(axis), _with(first.dims, axis, sum(part.dims[axis] for part in parts))
    while len(parts) > (most := operator.arity[1]):
        parts = [op.add(operator, parts[start : start + most], first.type) for start in range(0, len(parts), most)]
    op.emit(operator, parts, shape)


def pad(op: Operation) -> None:
    x, padding, given = op.inputs[0], op.numbers("padding", 2 * len(_shape(op))), op.attributes
    error_if(min(padding) < 0, f"padding {list(padding)} must not be negative")
    if op.input_for("pad_const") or op.translation.document.is_stable:
        fill = op.parameter("pad_const", x.type, 1)
    else:
        fill = constant_of("pad_const", op.scalar("pad_const", given.pad_const, given.pad_const_int or 0), x.type)
    widths = tuple(zip(padding[::2], padding[1::2], strict=True))
    op.emit(movement.Pad(widths), [x, fill], [n + sum(width) for n, width in zip(x.dims, widths, strict=True)])


def reshape(op: Operation) -> None:
    x, wanted = op.inputs[0], op.numbers("new_shape")
    error_if(wanted.count(-1) > 1 or any(n < 1 and n != -1 for n in wanted), f"{list(wanted)} is not a shape")
    count = math.prod(x.dims)
    shape = tuple(count // -math.prod(wanted) if n == -1 else n for n in wanted)
    error_if(math.prod(shape) != count, f"shape {list(wanted)} must have the {count} elements of the input")
    op.emit(movement.Reshape(shape), [x], shape)


def identity(op: Operation) -> None:
    op.emit(movement.Reshape(op.inputs[0].dims), op.inputs, op.inputs[0].dims)


def reverse(op: Operation) -> None:
    ranges = tuple((None, None, -1 if axis == _axis(op) else 1) for axis in range(len(_shape(op))))
    op.emit(movement.Slice(ranges), op.inputs, _shape(op))


def slice_(op: Operation) -> None:
    shape = _shape(op)
    starts, sizes = op.numbers("start", len(shape)), op.numbers("size", len(shape))
    error_if(min(starts) < 0, f"start {list(starts)} must not be negative")
    error_if(min(sizes) < 1, f"size {list(sizes)} must be positive")
    ranges = tuple((start, start + size, 1) for start, size in zip(starts, sizes, strict=True))
    outside = any(stop > n for (_, stop, _), n in zip(ranges, shape, strict=True))
    error_if(outside, f"start {list(starts)} plus size {list(sizes)} must stay within shape {describe(shape)}")
    op.emit(movement.Slice(ranges), op.inputs[:1], sizes)


def tile(op: Operation) -> None:
    multiples = op.numbers("multiples", len(_shape(op)))
    error_if(min(multiples) < 1, f"multiples {list(multiples)} must be positive")
    op.emit(indexing.Tile(multiples), op.inputs[:1], [n * m for n, m in zip(_shape(op), multiples, strict=True)])


def transpose(op: Operation) -> None:
    shape, perms = _shape(op), op.attributes.perms
    error_if(sorted(perms) != list(range(len(shape))), f"perms {list(perms)} must name each of {len(shape)} axes once")
    op.emit(movement.Transpose(perms), op.inputs, [shape[axis] for axis in perms])


def _indexed(op: Operation) -> tuple[int, int, int]:
    """The shape of the rows that the indices name."""
    (batch, _, channels), (index_batch, count) = op.inputs[0].dims, op.inputs[1].dims
    error_if(batch != index_batch, f"the values have a batch of {batch}, but the indices of {index_batch}")
    return batch, count, channels


def gather(op: Operation) -> None:
    op.emit(indexing.GatherRows(), op.inputs, _indexed(op))


def scatter(op: Operation) -> None:
    wanted, found = _indexed(op), op.inputs[2].dims
    error_if(found != wanted, f"input must have shape {describe(wanted)}, not {describe(found)}")
    op.emit(indexing.ScatterRows(), op.inputs, op.inputs[0].dims)


def resize(op: Operation) -> None:
    x, mode = op.inputs[0], enum_name(op.attributes.mode, RESIZE_MODES)
    error_if(mode not in RESIZE_MODES[1:], f"mode must be NEAREST or BILINEAR, not {mode}")
    error_if((mode == "NEAREST") != (op.output.type == x.type), f"{mode} cannot turn {x.type} into {op.output.type}")
    batch, *lengths, channels = x.dims
    scale = op.numbers("scale", 4)
    rows, columns = map(_sampling, lengths, scale[::2], scale[1::2], op.numbers("offset", 2), op.numbers("border", 2))
    shape = (batch, rows.outputs, columns.outputs, channels)
    if mode == "BILINEAR":
        op.emit(indexing.UnscaledBilinear(rows, columns), [x], shape)
    else:
        op.emit(movement.Pick((None, _nearest(rows, lengths[0]), _nearest(columns, lengths[1]), None)), [x], shape)


def _sampling(length: int, unit: int, step: int, offset: int, border: int) -> indexing.Sampling:
    error_if(min(unit, step) <= 0, f"scale {unit}/{step} must have a positive numerator and denominator")
    error_if(unit > 2048, f"scale_n {unit} must be at most 2048")
    error_if(step >= 16 * unit, f"scale_d {step} must be below 16 times scale_n {unit}")
    error_if(not -unit <= offset < 16 * unit, f"offset {offset} must lie between {-unit} and {16 * unit - 1}")
    error_if(not -16 * unit <= border < unit, f"border {border} must lie between {-16 * unit} and {unit - 1}")
    travel = (length - 1) * unit - offset + border
    error_if(travel < 0, "the offset and the border leave no output")
    error_if(travel % step, f"scale_d {step} must divide the scaled input less offset plus border, {travel}")
    outputs = travel // step + 1
    error_if(max(length, outputs) > _LONGEST_RESIZED, f"heights and widths must be below {_LONGEST_RESIZED + 1}")
    return indexing.Sampling(outputs, unit, step, offset)


def _nearest(sampling: indexing.Sampling, length: int) -> tuple[int, ...]:
    before, after, fraction = sampling.neighbours(length)
    return tuple(np.where(2 * fraction >= sampling.unit, after, before).tolist())


TRANSLATORS = {
    **dict.fromkeys(("REDUCE_SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"), reduce),
    "ARGMAX": argmax,
    "CONCAT": concat,
    "GATHER": gather,
    "IDENTITY": identity,
    "PAD": pad,
    "RESHAPE": reshape,
    "RESIZE": resize,
    "REVERSE": reverse,
    "SCATTER": scatter,
    "SLICE": slice_,
    "TILE": tile,
    "TRANSPOSE": transpose,
}
