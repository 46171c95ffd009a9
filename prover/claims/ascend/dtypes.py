"""CANN's data types: their storage widths, and when one holds an integer exactly."""

from dataclasses import dataclass

from prover_encodings.algebra import Interval
from prover_encodings.sites import INTEGER_TYPES
from prover_encodings.stage import Stage, lookup, maximum, thresholds


@dataclass(frozen=True)
class Float:
    """`precision` counts the hidden bit, and every finite value lies below 2^`exponent`."""

    precision: int
    exponent: int

    @property
    def largest(self) -> int:
        return (1 << self.exponent) - (1 << self.exponent - self.precision)


FLOATS = {"bfloat16": Float(8, 128), "float16": Float(11, 16), "float32": Float(24, 128), "double": Float(53, 1024)}

STORAGE_BITS = {
    dtype: bits
    for bits, dtypes in {
        4: "uint4 int4 float4_e2m1 float4_e1m2",
        8: "bool uint8 int8 hifloat8",
        16: "uint16 int16 bfloat16 float16",
        32: "uint32 int32 float32 complex32",
        64: "uint64 int64 double complex64",
    }.items()
    for dtype in dtypes.split()
}

_WIDEST = 192  # well above a product of two 64-bit operands


def storage_bits(dtype: str) -> int | None:
    return 8 if dtype.startswith("float8_") else STORAGE_BITS.get(dtype)


def holds_integers(dtype: str) -> bool:
    return dtype in STORAGE_BITS and (dtype in INTEGER_TYPES or dtype in FLOATS)


def required(dtype: str) -> Interval:
    """Of the value itself for an integer type, and of its `loss` for a float."""
    return INTEGER_TYPES.get(dtype, (0, 0))


def loss(value: Stage, kind: Float) -> Stage:
    """The low bits of |value| that the float drops, plus any excess over its largest number.

    It is 0 exactly when the float holds the value, and intervals show that up to 2^precision.
    """
    size, places = abs(value), range(_WIDEST - kind.precision)
    dropped = thresholds(size, [(1 << kind.precision + n) + 1 for n in places])
    lost = size & lookup([(1 << n) - 1 for n in range(len(places) + 1)], dropped)
    return lost + maximum(size - min(kind.largest, 1 << _WIDEST), 0)
