"""FINN's names for types."""

import re
from dataclasses import dataclass

import numpy as np

from prover.graph.model import Grid
from prover_encodings.algebra import Interval, signed, unsigned
from prover_encodings.errors import expect
from prover_encodings.floats import to_ordinals
from prover_encodings.sites import Budget, register_bits

_MOST_BITS = 128
"""Refused past it: in QONNX, bits of a FINN type."""


@dataclass(frozen=True)
class DataType:
    """Every `stride`th integer of `limit`, times `unit`."""

    name: str
    limit: Interval
    stride: int = 1
    unit: float = 1

    @property
    def is_signed(self) -> bool:
        return self.limit[0] < 0

    @property
    def bits(self) -> int:
        return 1 if self.stride == 2 else register_bits(self.limit)

    @property
    def grid(self) -> Grid:
        return Grid(self.stride * self.unit, self.limit[0] % self.stride * self.unit)

    @property
    def ordinals(self) -> Interval:
        """Of the least and the greatest float32 that it has."""
        ends = np.array(self.limit, np.float64) * self.unit
        nearest = ends.astype(np.float32)
        lo, hi = to_ordinals(np.where(np.abs(nearest) > np.abs(ends), np.nextafter(nearest, np.float32(0)), nearest))
        return int(lo), int(hi)

    def budget(self, declared_by: str) -> Budget:
        return Budget(self.limit, register_bits(self.limit), f"the sum must fit {declared_by}, {self.name}")


BIPOLAR = DataType("BIPOLAR", (-1, 1), stride=2)
BINARY = DataType("BINARY", (0, 1))
_NAMED = {kind.name: kind for kind in (BIPOLAR, BINARY, DataType("TERNARY", (-1, 1)))}


def parse(name: str) -> DataType | None:
    """None for a type that says nothing of a tensor's values."""
    if name in _NAMED or not name or name.startswith(("FLOAT", "SCALEDINT")):
        return _NAMED.get(name)
    found = re.fullmatch(r"(U?INT)(\d{1,3})|(FIXED)< *(\d{1,3}) *, *(-?\d{1,3}) *>", name)
    expect(found, f"there is no data type {name[:40]!r}")
    kind, bits, *whole = filter(None, found.groups() if found else ())
    expect(1 <= int(bits) <= _MOST_BITS, f"{name} must have 1 to {_MOST_BITS} bits")
    limit = unsigned(int(bits)) if kind == "UINT" else signed(int(bits))
    return DataType(name, limit, unit=2.0 ** (int(whole[0]) - int(bits)) if whole else 1)


def narrowest(limit: Interval) -> DataType:
    """Unsigned if that serves."""
    bits = register_bits(limit)
    return DataType(f"INT{bits}", signed(bits)) if limit[0] < 0 else DataType(f"UINT{bits}", unsigned(bits))
