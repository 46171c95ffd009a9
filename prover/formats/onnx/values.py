"""What the reader knows of each of a file's tensors."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from prover.formats.reading.call import NotModelled, need
from prover_encodings.algebra import Interval
from prover_encodings.operators.onnxruntime import Affine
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
    """The runtime may turn the node into integer arithmetic, whatever its operator is."""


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
class Scaling:
    """A constant scale and zero point, or one of each for every index of `axis`.

    If `widened`, x86 runtimes hold the int8 tensor as uint8. That takes one that `has_zero` in the file.
    If `nibbles`, the type has 4 bits, though `zero` has 8.
    """

    scale: Array
    zero: Array
    axis: int = -1
    widened: bool = False
    has_zero: bool = True
    nibbles: bool = False

    @property
    def dtype(self) -> str:
        name = _name(self.zero.dtype)
        return name.replace("8", "4") if self.nibbles else name

    @property
    def held(self) -> str:
        """The type that x86 runtimes hold it in."""
        return "uint8" if self.widened else self.dtype

    @property
    def limit(self) -> Interval:
        return INTEGER_TYPES[self.dtype]

    @property
    def is_single(self) -> bool:
        return self.scale.size == self.zero.size == 1

    @property
    def is_positive(self) -> bool:
        return bool((self.scale > 0).all())

    @property
    def affine(self) -> Affine:
        need(self.is_single and self.dtype in BYTES, "it needs 8-bit tensors with one scale each")
        need(self.is_positive and self.scale.item() < np.inf, "a scale is not a positive number")
        return Affine(self.scale.item(), self.zero.item())

    def same(self, other: Scaling) -> bool:
        return self.is_single and other.is_single and self._key() == other._key()

    def _key(self) -> tuple[str, float, int]:
        return self.dtype, self.scale.item(), self.zero.item()

    def quantise(self, real: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.clip(np.rint(real / self.scale) + self.zero, *self.limit).astype(self.zero.dtype)


@dataclass(frozen=True, eq=False)
class Quantised:
    """Integers and their scaling. `node` names the DequantizeLinear, if there is one.

    The runtime looks for them from a float operator only if it `fuses`. They are `early` if they are the
    result of a fused group whose QuantizeLinear is still to come.
    """

    value: Value
    scaling: Scaling
    node: str = ""
    fuses: bool = True
    early: bool = False
