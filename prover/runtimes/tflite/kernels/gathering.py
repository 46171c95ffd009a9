"""Operators that read a tensor at a list of places. A variable place is claimed to lie inside."""

import math

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.reading.call import LONGEST_LIST, axis_of, unknown_unless
from prover.runtimes.faults import MISCOMPUTES, refuted_outside, refuted_unless
from prover.runtimes.tflite.call import INDICES, Call, Kernel, Operand, Translation
from prover.runtimes.tflite.kernels.movement import moved, reshaped
from prover_encodings.operators.conversion import Dequantise
from prover_encodings.operators.indexing import GatherRows, Tile
from prover_encodings.operators.integers import FlatIndex
from prover_encodings.operators.movement import Pick, Reshape, Transpose


def _check_places(places: Operand, lengths: tuple[int, ...]) -> None:
    """Its last axis has a place for each of the lengths, if there are several."""
    unknown_unless(places.dtype in ("int16", *INDICES), f"its indices are {places.dtype}")
    unknown_unless(0 not in places.shape + lengths, "its input or its result is empty")
    if places.data is not None:
        for column, length in zip(places.data.reshape(-1, len(lengths)).T, lengths, strict=True):
            for place in column.min(), column.max():
                refuted_outside("index", place, (0, length - 1), "each index must lie inside its input", MISCOMPUTES)


def _rows(x: Operand | Translation, places: Operand, shape: tuple[int, int, int], dtype: str) -> Translation:
    lists = Translation(Reshape((shape[0], -1)), [places], dtype=places.dtype)
    return Translation(GatherRows(), [Translation(Reshape(shape), [x], dtype=dtype), lists], dtype=dtype)


def gather(call: Call) -> Translation:
    x, places = moved(call), call[1]
    axis, batch = axis_of(call.option("Axis"), len(x.shape)), call.option("BatchDims")
    batch += len(places.shape) if batch < 0 else 0
    bad_input_unless(
        0 <= batch <= axis and x.shape[:batch] == places.shape[:batch], "its batch axes do not suit its operands"
    )
    _check_places(places, x.shape[axis : axis + 1])
    shape = x.shape[:axis] + places.shape[batch:] + x.shape[axis + 1 :]
    if places.data is not None and not batch and max(x.shape) <= LONGEST_LIST:
        chosen = tuple(places.data.ravel().tolist())
        picked = Translation(Pick(tuple(chosen if a == axis else None for a in range(len(x.shape)))), [x])
        return picked if len(places.shape) == 1 else reshaped(picked, shape)
    first, outer, inner = (math.prod(part) for part in (x.shape[:batch], x.shape[batch:axis], x.shape[axis + 1 :]))
    if outer == 1:
        return reshaped(_rows(x, places, (first, x.shape[axis], inner), x.dtype), shape)
    swap = Transpose((0, 2, 1, 3))
    table = Translation(swap, [reshaped(x, (first, outer, x.shape[axis], inner))])
    rows = _rows(table, places, (first, x.shape[axis], outer * inner), x.dtype)
    return reshaped(Translation(swap, [reshaped(rows, (first, -1, outer, inner))]), shape)


def gather_nd(call: Call) -> Translation:
    x, places = moved(call), call[1]
    bad_input_unless(places.shape and 0 < places.shape[-1] <= len(x.shape), "its indices do not suit its input")
    lengths, rest = x.shape[: places.shape[-1]], x.shape[places.shape[-1] :]
    _check_places(places, lengths)
    flat = Translation(FlatIndex(lengths), [places], dtype="int64")
    table = reshaped(x, (1, math.prod(lengths), math.prod(rest)))
    return reshaped(Translation(GatherRows(), [table, flat]), places.shape[:-1] + rest)


def embedding_lookup(call: Call) -> Translation:
    places, table, y = call[0], call[1], call.output
    bad_input_unless(len(places.shape) == 1 and len(table.shape) >= 2, "it needs a list of indices and a table")
    _check_places(places, table.shape[:1])
    source: Operand | Translation = table
    if table.dtype != y.dtype:
        unknown_unless(
            table.dtype in ("int4", "int8") and y.dtype == "float32", f"it goes from {table.dtype} to {y.dtype}"
        )
        scales = table.channel_scales()
        refuted_unless("zero_point", not table.zero_points.any(), "its table's zero points must be 0", MISCOMPUTES)
        unknown_unless(
            scales.all() and (len(scales) == 1 or table.quantised_axis == 0), "its scales do not suit its rows"
        )
        source = Translation(Dequantise(tuple(scales.tolist()), axis=-len(table.shape)), [table])
    rows = _rows(source, places, (1, table.shape[0], math.prod(table.shape[1:])), y.dtype)
    return reshaped(rows, places.shape + table.shape[1:])


def tile(call: Call) -> Translation:
    multiples = call[1].integers() if len(call.inputs) > 1 else [0]
    unknown_unless(0 not in (*multiples, *call[0].shape), "its result is empty")
    return Translation(Tile(tuple(multiples)), [moved(call)])


def broadcast_to(call: Call) -> Translation:
    return _spread(moved(call), call[0].shape, tuple(call[1].integers()))


def fill(call: Call) -> Translation:
    unknown_unless(call[1].dtype == call.typed(among=(call[1].dtype,)), "its value has another type")
    return _spread(call[1], call[1].shape, tuple(call[0].integers()))


def zeros_like(call: Call) -> Translation:
    x = moved(call)
    return _spread(Translation(Reshape(()), [np.zeros((), x.dtype)]), (), x.shape)


def _spread(x: Operand | Translation, old: tuple[int, ...], new: tuple[int, ...]) -> Translation:
    old = (1,) * (len(new) - len(old)) + old
    unknown_unless(0 not in old + new, "its result is empty")
    bad_input_unless(
        len(old) == len(new) and all(n in (1, m) for n, m in zip(old, new, strict=True)), "it cannot broadcast"
    )
    return Translation(Tile(tuple(m // n for n, m in zip(old, new, strict=True))), [reshaped(x, old)])


KERNELS: dict[str, Kernel] = {
    "BROADCAST_TO": broadcast_to,
    "EMBEDDING_LOOKUP": embedding_lookup,
    "FILL": fill,
    "GATHER": gather,
    "GATHER_ND": gather_nd,
    "TILE": tile,
    "ZEROS_LIKE": zeros_like,
}
