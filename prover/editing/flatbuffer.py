"""Changes a flatbuffer without moving its bytes apart, so that whatever is not understood of it survives.

Offsets only point forwards. So new tables go in front of the old file, and share with it all that stays the same.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import flatbuffers
from flatbuffers.table import Table
from numpy.typing import NDArray

from prover.editing.layer import expect_editable

_ALIGNMENT = 64  # the most that a runtime asks of a buffer
_SCALARS = {"b": "Int8", "i": "Int32", "q": "Int64"}


def field_at(table: Table, slot: int) -> int | None:
    offset = table.Offset(4 + 2 * slot)
    return table.Pos + offset if offset else None


def target(table: Table, slot: int) -> int | None:
    """Where the table, vector or string starts that a field points to."""
    place = field_at(table, slot)
    return None if place is None else table.Indirect(place)


def child(table: Table, slot: int) -> Table | None:
    place = target(table, slot)
    return None if place is None else Table(table.Bytes, place)


def children(table: Table, slot: int) -> Iterator[Table]:
    start = target(table, slot)
    for number in range(0 if start is None else struct.unpack_from("<I", table.Bytes, start)[0]):
        yield Table(table.Bytes, table.Indirect((start or 0) + 4 + 4 * number))


class Front:
    """Its methods give offsets, as a builder's do."""

    def __init__(self, old: bytes) -> None:
        self._builder, self._length = flatbuffers.Builder(len(old) + (1 << 16)), len(old)
        self._padding = -len(old) % _ALIGNMENT
        self._builder.Prep(_ALIGNMENT, 0)
        self._start = self._builder.CreateByteVector(old + bytes(self._padding)) - 4

    def old(self, place: int) -> int:
        return self._start - place

    def text(self, text: str) -> int:
        return self._builder.CreateString(text)

    def array(self, values: NDArray[Any]) -> int:
        self._builder.Prep(_ALIGNMENT if values.itemsize == 1 else 8, values.nbytes)
        return self._builder.CreateNumpyVector(values)

    def tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return self._builder.EndVector()

    def table(self, layout: str, old: Table | None, changes: Mapping[int, int]) -> int:
        """A copy with some fields changed. `layout` has each slot's code in `struct`, or `o` for an offset."""
        fields = dict(self._fields(layout, old)) if old else {}
        self._builder.StartObject(len(layout))
        for slot, value in (fields | dict(changes)).items():
            kind = _SCALARS.get(layout[slot], "UOffsetTRelative")
            getattr(self._builder, f"Prepend{kind}Slot")(slot, value, None)
        return self._builder.EndObject()

    def _fields(self, layout: str, table: Table) -> Iterator[tuple[int, int]]:
        vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
        for slot in range(struct.unpack_from("<H", table.Bytes, vtable)[0] // 2 - 2):
            if (place := field_at(table, slot)) is None:
                continue
            expect_editable(slot < len(layout), "the file has fields of a newer schema, which would be lost")
            is_offset = layout[slot] == "o"
            yield (
                slot,
                (
                    self.old(table.Indirect(place))
                    if is_offset
                    else struct.unpack_from(f"<{layout[slot]}", table.Bytes, place)[0]
                ),
            )

    def finish(self, root: int, identifier: bytes) -> tuple[bytearray, int]:
        """The new file, and how far the old one has moved."""
        self._builder.Finish(root, identifier)
        data = bytearray(self._builder.Output())
        del data[len(data) - self._padding :]  # an archive of labels may end the file
        return data, len(data) - self._length
