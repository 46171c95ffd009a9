"""Reads a FlatBuffer into the tree that its JSON form would give, with enums left as numbers."""

import struct
from collections.abc import Mapping
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

from prover.errors import InputError
from prover.formats.tosa.document import PRINT_AS_JSON
from prover.formats.tosa.schema import TABLES, numbering_of

IDENTIFIER = b"TOSA"

_SCALARS = {
    "bool": number_types.BoolFlags,
    "u8": number_types.Uint8Flags,
    "i16": number_types.Int16Flags,
    "i32": number_types.Int32Flags,
    "u32": number_types.Uint32Flags,
    "u64": number_types.Uint64Flags,
}
_OFFSET_BYTES = 4
_MOST_SHARING = 32
"""Refused past it: in TOSA, how many times its size a binary file that shares bytes may be, once read."""


def parse_binary(data: bytes) -> dict[str, Any]:
    try:
        # Up to 0.60 the numbers were the schema's defaults, and so were left out.
        found = _Walk(data, {}).table(0, "version:Version").get("version", {})
        version = found.get("_major", 0), found.get("_minor", 0)
        numbering = numbering_of(version)
        if version < (0, 80) or numbering is None:
            which = "{}.{}".format(*version) if any(version) else "0.60 or older"
            raise InputError(f"binary files are read for TOSA 0.80, 0.90 and 1.x, and this is {which}; {PRINT_AS_JSON}")
        return _Walk(data, numbering.attributes).table(0, TABLES["Graph"])
    except InputError:
        raise
    except (struct.error, TypeError, ValueError, OverflowError):
        raise InputError("the TOSA file is damaged or cut short: an offset or a name in it is not valid") from None


class _Walk:
    """Tables may share their parts, so a small file could spell out a vast tree; `_budget` stops that."""

    def __init__(self, data: bytes, attributes: Mapping[int, str]) -> None:
        self._data, self._attributes, self._budget = data, attributes, _MOST_SHARING * len(data)

    def table(self, pointer: int, fields: str) -> dict[str, Any]:
        self._spend(_MOST_SHARING)
        table = Table(self._data, Table(self._data, 0).Indirect(pointer))
        found: dict[str, Any] = {}
        for slot, field in enumerate(fields.split()):
            name, kind = field.split(":")
            if not (offset := table.Offset(4 + 2 * slot)):
                continue
            if kind == "Attribute":
                found[name] = self.table(table.Pos + offset, self._attributes.get(found.get("attribute_type", 0), ""))
            elif kind.startswith("["):
                found[name] = self._vector(table, offset, kind[1:-1])
            else:
                found[name] = self._value(table, table.Pos + offset, kind)
        if fields == TABLES["Tensor"] and found.get("offset", 0) > 1:  # its data follows the FlatBuffer
            found["data"] = self._bytes(found["offset"], found.get("size", 0))
        return found

    def _value(self, table: Table, place: int, kind: str) -> Any:
        if kind in _SCALARS:
            return table.Get(_SCALARS[kind], place)
        if kind == "string":
            start = table.Indirect(place)
            return self._bytes(start + _OFFSET_BYTES, table.Get(_SCALARS["u32"], start)).decode()
        return self.table(place, TABLES[kind])

    def _vector(self, table: Table, offset: int, kind: str) -> bytes | list[Any]:
        start, length = table.Vector(offset), table.VectorLen(offset)
        if kind == "u8":
            return self._bytes(start, length)
        self._spend(length)
        if kind in _SCALARS:
            return table.GetVectorAsNumpy(_SCALARS[kind], offset).tolist()
        return [self._value(table, start + _OFFSET_BYTES * index, kind) for index in range(length)]

    def _bytes(self, start: int, length: int) -> bytes:
        self._spend(length)
        if start + length > len(self._data):
            raise ValueError
        return self._data[start : start + length]

    def _spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise ValueError
