"""What the reader knows of each of a file's tensors."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from prover.formats.reading.call import NotModelled
from prover.formats.reading.scaling import Scaling
from prover_encodings.shapes import Shape
from prover_encodings.sites import INTEGER_TYPES

from .protos import Array

BYTES = ("int8", "uint8")
NIBBLES = ("int4", "uint4")
NARROW = (*NIBBLES, *BYTES, "int16", "uint16")

FREE = -0x4F4E4E58_46524545
"""Stands for a free dimension in the result of shape arithmetic. Any value that no real shape has will do."""


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # numpy works it out anew each time


class HidesIntegers(NotModelled):
    """A runtime may turn the node into integer arithmetic, whatever its operator is."""


class Origin(IntEnum):
    """Where a value came from. Only its use shows whether an `EITHER` or a `WIDE_INPUT` is data."""

    SHAPE = 0  # lengths and constants alone
    PLACE = 1  # of an element
    EITHER = 2  # a mask, a rounded float, an entry of a table, or a wide graph input with a given range
    WIDE_INPUT = 3  # an int32 or int64 graph input that may be anything
    NETWORK = 4


@dataclass(eq=False)
class Value:
    """A tensor of the file. It enters the graph, as `tensor`, only when a node reads it.

    `shape` is None if not even the rank is known. `known` are its elements, some of which may be `FREE`.
    """

    dtype: str
    shape: Shape | None
    known: Array | None = None
    tensor: int | None = None
    name: str = ""
    origin: Origin = Origin.SHAPE

    stored: Quantised | None = None
    """The integers of which this is the dequantisation."""

    dequantised: bool = False
    """Whether it was dequantised and then at most moved, clamped or scaled, so that a runtime may use the integers."""

    may_be_nan: bool = False
    """Whether a device may hold a NaN in it, which has no place in a range."""

    unbounded: bool = False
    """Whether it follows from a float or a wide integer of which a proof knows only the type."""

    loose: bool = False
    """Whether its free dimensions stay free when the graph's inputs are given a size."""

    @staticmethod
    def of(data: Array) -> Value:
        return Value(_name(data.dtype), data.shape, np.asarray(data))

    @property
    def data(self) -> Array | None:
        """Its elements, if it is a constant."""
        partial = self.known is not None and self.dtype == "int64" and (self.known == FREE).any()
        return None if partial else self.known

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise NotModelled("the shape of an operand is not known")
        return self.shape

    @property
    def is_integer(self) -> bool:
        return self.dtype in INTEGER_TYPES


@dataclass(frozen=True, eq=False)
class Quantised:
    """Integers and their scaling. `node` names the DequantizeLinear, if there is one.

    A runtime finds them from a float operator only if it `fuses`. They are `early` if they are the
    result of a fused group whose QuantizeLinear is still to come.
    """

    value: Value
    scaling: Scaling
    node: str = ""
    fuses: bool = True
    early: bool = False
