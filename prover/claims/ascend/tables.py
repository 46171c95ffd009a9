"""Ascend CANN binary configs: the signatures of an operator's precompiled kernels."""

import configparser
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from prover import limits
from prover.errors import InputError, within
from prover.formats.documents import parse_json
from prover.formats.files import decode, explained, read_bytes, read_text
from prover_encodings.shapes import Shape

_ANY_RANK, _ANY_LENGTH = (-2,), -1
_ANY_VALUE: tuple[object, ...] = (None, "ALL", [])
_PLAIN_FORMATS = "ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "DHWCN"
_OP_TYPE = re.compile(rb'"op_type"\s*:\s*"([^"]*)"')


class Slot(msgspec.Struct, frozen=True, omit_defaults=True):
    """One tensor of a kernel, under the config's own keys. Unknown types and formats are just names."""

    dtype: str
    format: str = "ND"
    shape: tuple[int, ...] = _ANY_RANK
    param_type: str = msgspec.field(name="paramType", default="required")
    dtype_match_mode: str | None = None
    format_match_mode: str | None = None
    other_dtypes: tuple[str, ...] = msgspec.field(name="dtypeForBinQuery", default=())
    other_formats: tuple[str, ...] = msgspec.field(name="formatForBinQuery", default=())

    @property
    def by_width(self) -> bool:
        """Whether any type of the same storage width will do."""
        return self.dtype_match_mode == "DtypeByte"

    def takes(self, layout: str, shape: Shape) -> bool:
        """Whether a tensor of that format and shape matches."""
        suits = self.shape == _ANY_RANK or (
            len(self.shape) == len(shape) and all(a in (_ANY_LENGTH, b) for a, b in zip(self.shape, shape, strict=True))
        )
        folds = self.format_match_mode in ("FormatDefault", "FormatAgnostic")
        return suits and (
            layout == self.format
            or (folds and layout in _PLAIN_FORMATS and self.format in _PLAIN_FORMATS)
            or (self.format_match_mode == "FormatAgnostic" and None in shape)
        )

    def variant(self, place: int) -> "Slot":
        """The slot as the lists of further types and formats have it. A match mode overrides its list."""
        dtypes = () if self.by_width else self.other_dtypes
        formats = () if self.format_match_mode else self.other_formats
        return msgspec.structs.replace(
            self,
            dtype=_entry(dtypes, place, self.dtype),
            format=_entry(formats, place, self.format),
            other_dtypes=(),
            other_formats=(),
        )


def _entry(names: tuple[str, ...], place: int, otherwise: str) -> str:
    return names[place] if 0 <= place < len(names) else otherwise


class Kernel(msgspec.Struct, frozen=True, omit_defaults=True):
    """`attrs` are the attribute values that select it."""

    name: str
    inputs: tuple[Slot | None, ...]
    outputs: tuple[Slot | None, ...]
    attrs: tuple[tuple[str, Any], ...] = ()

    def slots(self, inputs: int, **attrs: object) -> tuple[Slot, ...] | None:
        """The operands' slots and then the result's, if so many operands and those attributes can call it."""
        used = [slot for slot in (*self.inputs[:inputs], *self.outputs[:1]) if slot]
        spare = (*self.inputs[inputs:], *self.outputs[1:])
        suits = len(used) == inputs + 1 and all(slot is None or slot.param_type == "optional" for slot in spare)
        return tuple(used) if suits and all(attrs.get(name) == value for name, value in self.attrs) else None


class Table(msgspec.Struct, frozen=True, omit_defaults=True):
    """`chip` tells apart the tables of one operator, if there are several."""

    op_type: str
    kernels: tuple[Kernel, ...]
    chip: str = ""


class _Attr(msgspec.Struct):
    name: str = ""
    value: Any = None


_Slots = tuple[Slot | list[Slot | None] | None, ...]


class _Entry(msgspec.Struct):
    bin_filename: str
    inputs: _Slots = ()
    outputs: _Slots = ()
    attrs: tuple[_Attr | None, ...] | None = None

    def kernels(self, with_attrs: bool) -> Iterator[Kernel]:
        """The entry's own signature, then one for each place in its parallel lists."""
        # A variadic slot is matched on its first tensor.
        sides = [
            [next(iter(s), None) if isinstance(s, list) else s for s in side] for side in (self.inputs, self.outputs)
        ]
        count = max(
            (len(names) for side in sides for s in side if s for names in (s.other_dtypes, s.other_formats)), default=0
        )
        attrs = tuple((a.name, a.value) for a in self.attrs or () if with_attrs and a and a.value not in _ANY_VALUE)
        for place in range(-1, count):
            inputs, outputs = (tuple(slot and slot.variant(place) for slot in side) for side in sides)
            yield Kernel(self.bin_filename, inputs, outputs, attrs)


class _Config(msgspec.Struct):
    op_type: str
    op_list: list[_Entry]


def _is_named_as_table(path: Path) -> bool:
    return path.name.lower().endswith("_binary.json")


def _read_config(path: Path, op_types: Collection[str]) -> _Config | str | None:
    """The config of one of those operators, or the name of another; None for any other file."""
    named = _is_named_as_table(path)
    if not (named or 0 < path.stat().st_size <= limits.MOST_TEXT_BYTES):
        return None
    data = read_bytes(path, limits.MOST_TEXT_BYTES)
    # A glance first, so that a damaged file stops a run only if it may be a table that the run needs.
    glance = data.replace(b"\0", b"")
    mentioned = [name.decode(errors="replace") for name in _OP_TYPE.findall(glance)]
    if not (named or (mentioned and b'"op_list"' in glance)):
        return None
    if mentioned and not set(mentioned) & set(op_types):
        return mentioned[0]
    return parse_json(decode(data), _Config)


def _ignores_attrs(folder: Path, op_type: str) -> bool:
    """Whether a file beside the config sets key mode 0, for that chip or by default."""
    settings = configparser.ConfigParser(strict=False, interpolation=None, inline_comment_prefixes=";#")
    for path in sorted(folder.glob("*_simplified_key.ini")):
        with within(path):
            try:
                settings.read_string(read_text(path), path.name)
            except configparser.Error as error:
                raise InputError(" ".join(error.message.split())) from None
    default = settings.get(op_type, "default", fallback="")
    return settings.get(op_type, folder.name, fallback=default) == "0"


def _json_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links. A folder that many lead to is read once, and one that cannot be read is an error."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if path.is_dir():
            yield from _json_files(path, seen)
        elif not path.exists() and (not path.suffix or _is_named_as_table(path)):
            raise InputError(f"the link {path} leads nowhere, and may stand for tables")
        elif path.suffix.lower() == ".json":
            yield path


def read_tables(root: Path, op_types: Collection[str]) -> tuple[Table, ...]:
    """Those operators' tables, in one file or anywhere under a folder. One folder's tables are one chip's."""
    found: dict[str, dict[Path, list[Kernel]]] = {}
    any_table = False
    with within(root), explained("be read"):
        root.stat()
        paths = sorted(_json_files(root, set(root.resolve().parents))) if root.is_dir() else [root]
    # Names that start with "._" are the resource forks of a Mac's archive.
    for path in (path for path in paths if path.is_file() and not path.name.startswith("._")):
        with within(path):
            config = _read_config(path, op_types)
        any_table |= config is not None
        if isinstance(config, _Config) and config.op_type in op_types:
            selects = any(a and a.value not in _ANY_VALUE for entry in config.op_list for a in entry.attrs or ())
            with_attrs = selects and not _ignores_attrs(path.parent, config.op_type)
            kernels = found.setdefault(config.op_type, {}).setdefault(path.parent, [])
            kernels += (kernel for entry in config.op_list for kernel in entry.kernels(with_attrs))
    if not any_table:
        raise InputError(f"{root}: there is no kernel table here (a JSON file with `op_type` and `op_list`)")
    return tuple(
        Table(op_type, tuple(kernels), _chip(folder, list(folders), root))
        for op_type, folders in found.items()
        for folder, kernels in folders.items()
    )


def _chip(folder: Path, folders: list[Path], root: Path) -> str:
    if len(folders) == 1:
        return ""
    is_telling = [other.name for other in folders].count(folder.name) == 1
    return folder.name if is_telling else folder.relative_to(root).as_posix()
