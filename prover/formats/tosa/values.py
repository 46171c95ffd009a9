"""Tensors as operators see them, and the bytes of constants."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.errors import InputError
from prover.graph.model import Tensor
from prover_encodings.shapes import Shape, describe, fixed

INT4 = (-7, 7)

_CORE_TYPES = {"FP16": "float16", "FP32": "float32", "BF16": "bfloat16", "SHAPE": "int64"}
BITS = {"BOOL": 8, "INT4": 4, "INT48": 48, "INT64": 64, "SHAPE": 64, "FP16": 16, "FP32": 32}
BITS |= {f"{sign}INT{bits}": bits for sign in ("", "U") for bits in (8, 16, 32)}
"""The types whose constants can be read."""


def is_float(type: str) -> bool:
    return type.startswith(("FP", "BF"))


def core_type(type: str) -> str:
    return _CORE_TYPES.get(type, type.lower())


class Floating(IntEnum):
    """What a float tensor may hold."""

    FINITE = 0
    NUMBER = 1  # infinities too
    ANY = 2


@dataclass(eq=False)
class Value:
    """`type` is TOSA's name for it. `shape` has None where the file leaves a length open, and is None
    if it leaves the rank open. `index` is the tensor's number, once the draft has it."""

    name: str
    type: str
    shape: Shape | None
    data: NDArray[Any] | None = None
    index: int | None = None
    floating: Floating = Floating.ANY
    radicands: tuple["Value", ...] = ()
    """Tensors in which any negative element is sure to put a NaN into this one."""

    @property
    def dims(self) -> tuple[int, ...]:
        return fixed(self.shape or ())

    @property
    def dtype(self) -> str:
        return core_type(self.type)


def stored_size(type: str, shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) * BITS[type] // 8)


def unpack(raw: bytes, type: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Row-major and little-endian. Bytes past those that the shape needs are padding."""
    count, needed = math.prod(shape), stored_size(type, shape)
    if len(raw) < needed:
        raise InputError(f"{type} of shape {describe(shape)} needs {needed} bytes of data, but there are {len(raw)}")
    stored, dtype = np.frombuffer(raw, np.uint8, needed), Tensor("", core_type(type), ()).numpy_type
    if type == "INT4":  # the low half of a byte comes first
        values = np.stack([stored << 4, stored], -1).view(np.int8).ravel()[:count] >> 4
        if values.min(initial=0) < INT4[0]:
            raise InputError("it holds -8, but INT4 runs from -7 to 7")
    elif type == "INT48":
        values = np.pad(stored.reshape(count, 6), ((0, 0), (2, 0))).view("<i8") >> 16
    else:
        values = stored if type == "BOOL" else stored.view(dtype.newbyteorder("<"))
    return values.astype(dtype, copy=False).reshape(shape)
