"""DECODE, which unpacks compressed constants into the arena. Its results are worked out while reading.

Each result has two operands: its codes; and a header of 16 bytes, followed by the values that they stand for.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless, unsupported_unless
from prover.runtimes.tflite.call import Call, Operand, Translation
from prover_encodings.operators.movement import Reshape

NAME = "CUSTOM:TFLM_DECODE"

_TABLE, _HUFFMAN, _PRUNED = range(3)
_HEADER = 16
_TYPES = ("bool", "int8", "int16", "int32", "int64", "float32")


def kernel(call: Call) -> list[Translation]:
    count = 2 * len(call.outputs)
    refuted_outside("inputs", len(call.inputs), (count, count), "it must have two inputs for each output", STOPS)
    results = (_decoded(_bytes(call[2 * i]), _bytes(call[2 * i + 1]), y) for i, y in enumerate(call.outputs))
    return [Translation(Reshape(data.shape), [data]) for data in results]


def _bytes(x: Operand) -> NDArray[np.uint8]:
    refuted_unless(
        "inputs", x.data is not None and not x.computed, f"tensor {x.name!r} must be a constant of the file", STOPS
    )
    unknown_unless(x.dtype != "int4", f"tensor {x.name!r} is int4")
    return np.ravel(np.asarray(x.data)).view(np.uint8)


def _decoded(codes: NDArray[np.uint8], ancillary: NDArray[np.uint8], y: Operand) -> NDArray[Any]:
    unknown_unless(len(ancillary) >= _HEADER and 0 not in y.shape, "its header is cut short, or its result is empty")
    kind, version, _, _, kind_version, width, stride = ancillary[:7].tolist()
    unknown_unless(kind != _HUFFMAN, "it has a Huffman code")
    unsupported_unless(kind in (_TABLE, _PRUNED), f"DECODE of kind {kind}")
    unsupported_unless(version == kind_version == 1, "a DECODE whose header has another version than 1")
    unsupported_unless(y.dtype in _TYPES, f"DECODE to {y.dtype}")
    size = np.dtype(y.dtype).itemsize
    values = ancillary[_HEADER:][: (len(ancillary) - _HEADER) // size * size].view(y.dtype)
    if kind == _TABLE:
        unknown_unless(width & 7, "its indices have no bits")
        return _looked_up(values, _channels(y) * stride + _numbers(codes, width & 7, y))
    return _unpruned(values, _numbers(codes, 1, y).astype(bool), y)


def _numbers(codes: NDArray[np.uint8], width: int, y: Operand) -> NDArray[np.int32]:
    """One of so many bits for each element, the highest bit first."""
    count = math.prod(y.shape) * width
    unknown_unless(8 * len(codes) >= count, "its codes are cut short")
    bits = np.unpackbits(codes, count=count).reshape(*y.shape, width)
    return (np.packbits(bits, -1)[..., 0] >> 8 - width).astype(np.int32)


def _channels(y: Operand) -> NDArray[np.int32]:
    """For each element, the number of its scale."""
    count, axis = len(y.scales) if len(y.zero_points) else 0, y.quantised_axis
    is_last = count > 1 and axis == len(y.shape) - 1
    refuted_unless(
        "axis", not count or is_last or axis == 0, "its result's scales must lie along its first or last axis", STOPS
    )
    if count <= 1:
        return np.zeros((), np.int32)
    unknown_unless(y.shape[axis : axis + 1] == (count,), "its result's scales do not suit their axis")
    return np.arange(count, dtype=np.int32).reshape(-1, *(1,) * (len(y.shape) - 1 - axis))


def _looked_up(values: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    refuted_unless("index", places.max() < len(values), "each code must lie inside its table", MISCOMPUTES)
    return np.asarray(values[places])


def _unpruned(values: NDArray[Any], is_kept: NDArray[np.bool_], y: Operand) -> NDArray[Any]:
    """What was pruned is the zero point."""
    zeros = np.resize(y.zero_points, len(y.scales)) if len(y.scales) else np.zeros(1, np.int64)
    refuted_unless(
        "zero_point", y.dtype == "int8" or not zeros.any(), f"its {y.dtype} result's zero points must be 0", STOPS
    )
    result = np.broadcast_to(zeros[_channels(y)], y.shape).astype(y.dtype)
    if is_kept.any():
        result[is_kept] = _looked_up(values, np.arange(is_kept.sum()))
    return result
