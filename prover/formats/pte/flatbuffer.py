"""A FlatBuffer's tables, whose fields go by their place in the schema. A union takes two places."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from prover import limits
from prover.errors import InputError

T = TypeVar("T")

_LONGEST_LIST = 1 << 16


class Damage(Exception):
    """An offset or an index leads nowhere."""


@contextmanager
def guarded() -> Iterator[None]:
    try:
        yield
    except Damage:
        raise InputError("the file is cut short or corrupt: an offset or an index in it leads nowhere") from None


def item(items: Sequence[T], index: int) -> T:
    if not 0 <= index < len(items):
        raise Damage
    return items[index]


def part(data: memoryview, start: int, length: int) -> memoryview:
    if not 0 <= start <= start + length <= len(data):
        raise Damage
    return data[start : start + length]


def unpacked(data: memoryview, start: int, layout: str) -> tuple[Any, ...]:
    """`layout` is in the letters of `struct`."""
    return struct.unpack(f"<{layout}", part(data, start, struct.calcsize(f"<{layout}")))


@dataclass(frozen=True)
class Table:
    """A field that is left out is 0, empty, or a table of such fields."""

    data: memoryview
    start: int | None

    @staticmethod
    def root(data: memoryview) -> "Table":
        return Table(data, unpacked(data, 0, "I")[0])

    def __bool__(self) -> bool:
        return self.start is not None

    def number(self, slot: int, kind: str = "I") -> Any:
        place = self._field(slot)
        return 0 if place is None else unpacked(self.data, place, kind)[0]

    def table(self, slot: int) -> "Table":
        return Table(self.data, self._target(slot))

    def union(self, slot: int) -> tuple[int, "Table"]:
        return self.number(slot, "B"), self.table(slot + 1)

    def length(self, slot: int) -> int:
        start = self._target(slot)
        return 0 if start is None else unpacked(self.data, start, "I")[0]

    def raw(self, slot: int, width: int = 1) -> memoryview:
        return part(self.data, (self._target(slot) or 0) + 4, self.length(slot) * width)

    def text(self, slot: int) -> str:
        return bytes(self.raw(slot)[:_LONGEST_LIST]).decode(errors="replace")

    def numbers(self, slot: int, kind: str = "I", most: int = _LONGEST_LIST) -> list[Any]:
        if self.length(slot) > most:
            raise Damage
        return np.frombuffer(self.raw(slot, struct.calcsize(kind)), f"<{kind}").tolist()

    def tables(self, slot: int) -> list["Table"]:
        first, offsets = (self._target(slot) or 0) + 4, self.numbers(slot, "I", limits.MOST_TENSORS)
        return [Table(self.data, first + 4 * place + offset) for place, offset in enumerate(offsets)]

    def _field(self, slot: int) -> int | None:
        if self.start is None:
            return None
        fields = self.start - unpacked(self.data, self.start, "i")[0]
        is_listed = 4 + 2 * slot < unpacked(self.data, fields, "H")[0]
        offset = unpacked(self.data, fields + 4 + 2 * slot, "H")[0] if is_listed else 0
        return self.start + offset if offset else None

    def _target(self, slot: int) -> int | None:
        place = self._field(slot)
        return None if place is None else place + unpacked(self.data, place, "I")[0]
