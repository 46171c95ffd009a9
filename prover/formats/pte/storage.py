"""Where a program's bytes lie: in its FlatBuffer, in the segments behind that, or in `.ptd` files beside it."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from prover import limits
from prover.errors import InputError, within
from prover.formats.files import read_bytes
from prover.formats.pte.flatbuffer import Table, guarded, item, part, unpacked


def _segments(data: memoryview, base: int, tables: list[Table]) -> list[memoryview]:
    spans = [(base + table.number(0, "Q"), table.number(1, "Q")) for table in tables]
    needed = max((start + length for start, length in spans if length), default=0)
    if needed > len(data):
        raise InputError(f"the file is cut short: it has {len(data)} bytes, and its segments end at {needed}")
    return [data[start : start + length] for start, length in spans]


def _named(segments: list[memoryview], tables: list[Table]) -> dict[str, memoryview]:
    return {table.text(0): item(segments, table.number(1)) for table in tables}


def _external(path: Path) -> dict[str, memoryview]:
    with within(path.name), guarded():
        data = memoryview(read_bytes(path))
        if bytes(data[4:12]) != b"FT01FH01":
            raise InputError("it is not a file of ExecuTorch's external weights")
        root, (base,) = Table.root(data), unpacked(data, 32, "Q")
        return _named(_segments(data, base, root.tables(1)), root.tables(2))


class Storage:
    def __init__(self, contents: bytes, folder: Path | None) -> None:
        data, self._folder = memoryview(contents), folder
        if bytes(data[4:8]) != b"ET12":
            raise InputError(f"its format is {bytes(data[4:8]).decode()}, and only ExecuTorch's ET12 is read")
        size, base = unpacked(data, 16, "QQ") if bytes(data[8:12]) == b"eh00" else (len(data), 0)
        if size > len(data):
            raise InputError(f"the file is cut short: it has {len(data)} bytes, and its program ends at {size}")
        self.program = Table.root(data[:size])
        if version := self.program.number(0):
            raise InputError(f"its program has version {version}, not 0")
        self._segments = _segments(data, base, self.program.tables(4))
        self._named = _named(self._segments, self.program.tables(7))
        self._offsets = self.program.table(5).numbers(1, "Q", limits.MOST_TENSORS)
        self._inline = self.program.tables(2)
        self.files: set[Path] = set()
        """The external ones that have been needed so far."""

    def constant(self, index: int) -> memoryview:
        """From its start on."""
        if not self._offsets:
            return item(self._inline, index).raw(0)
        segment, start = item(self._segments, self.program.table(5).number(0)), item(self._offsets, index)
        return part(segment, start, len(segment) - start)

    def blob(self, reference: Table) -> memoryview:
        """A delegate's."""
        in_segment, index = reference.number(0, "b"), reference.number(1)
        return item(self._segments, index) if in_segment else item(self.program.tables(3), index).raw(0)

    def named(self, key: str) -> memoryview:
        if key in self._named:
            return self._named[key]
        holders = self._beside[key]
        if not holders:
            raise InputError(f"its weights {key!r} are external, and no .ptd file beside it has them")
        (path, first), *others = holders.items()
        if other := next((other for other, data in others if data != first), None):
            advice = "keep only the model's own beside it"
            raise InputError(f"{path.name} and {other.name} have different weights {key!r}; {advice}")
        self.files.add(path)
        return first

    @cached_property
    def _beside(self) -> defaultdict[str, dict[Path, memoryview]]:
        """By key, and then by file. A program does not name its files."""
        found: defaultdict[str, dict[Path, memoryview]] = defaultdict(dict)
        for path in sorted(self._folder.glob("[!.]*.ptd")) if self._folder else ():
            for key, data in _external(path).items():
                found[key][path] = data
        return found
