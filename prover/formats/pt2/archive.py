"""The members of a `.pt2` file, and the tensors that they hold."""

import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from prover import limits
from prover.errors import InputError, within
from prover.formats.aten import DTYPES, dtype_of
from prover.formats.pt2.schema import Meta, Payloads, Union

T = TypeVar("T")

_NO_DIRECTORY = "the file is cut short or corrupt: its zip directory cannot be read"
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OverflowError


def integer(length: Union) -> int:
    """Of one that is free, the value that it had in the example."""
    expression = length.get("as_expr")
    known = expression.get("hint") if isinstance(expression, dict) else length
    value = known.get("as_int") if isinstance(known, dict) else None
    if not isinstance(value, int):
        raise InputError("a tensor's shape depends on the model's data, which is not read")
    return value


def dtype_in(meta: Meta) -> str:
    """The file counts most types from 1."""
    return "bfloat16" if meta.dtype == 13 else dtype_of(meta.dtype - 1)


def view_of(raw: bytes | bytearray, meta: Meta) -> NDArray[Any]:
    dtype = np.dtype(dtype_in(meta))
    shape, strides = [*map(integer, meta.sizes)], [integer(n) * dtype.itemsize for n in meta.strides]
    try:
        return np.ndarray(shape, dtype, raw, integer(meta.storage_offset) * dtype.itemsize, strides)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"its {len(raw)} bytes do not hold {dtype} {shape}") from None


class Archive:
    """Members go by their names below the top folder."""

    def __init__(self, data: bytes) -> None:
        try:
            self.zip = zipfile.ZipFile(io.BytesIO(data))
        except _DAMAGE:
            raise InputError(_NO_DIRECTORY) from None
        if all(member.header_offset for member in self.zip.infolist()):  # that of the sample inputs, a zip file too
            raise InputError(_NO_DIRECTORY)
        names = self.zip.namelist()
        if sum(member.file_size for member in self.zip.infolist()) > limits.MOST_MODEL_BYTES:
            raise InputError(f"unpacked, it is larger than the limit of {limits.MOST_MODEL_BYTES >> 20} MiB")
        mark = min((name for name in names if name.rpartition("/")[2] == "archive_format"), key=len, default=None)
        if mark is None:
            raise InputError(_what_else(names))
        self.top = mark.removesuffix("archive_format")
        self.names = {name.removeprefix(self.top) for name in names if name.startswith(self.top)}
        for name, wanted in ("archive_format", b"pt2"), ("archive_version", b"0"), ("byteorder", b"little"):
            if name in self.names and (found := self.read(name).strip()) != wanted:
                raise InputError(f"its {name} is {found[:20].decode(errors='replace')!r}, not {wanted.decode()!r}")
        self.programs = sorted(m[1] for name in self.names if (m := re.fullmatch(r"models/([^/]+)\.json", name)))
        if not self.programs:
            raise InputError("it holds no exported program; save one with torch.export.save, before it is compiled")
        self.payloads = cache(self._payloads)

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise InputError(f"it lacks the member {name!r}")
        try:
            return self.zip.read(self.top + name)
        except _DAMAGE:
            raise InputError(f"its member {name!r} is cut short or corrupt") from None

    def rewritten(self, changes: Mapping[str, bytes | None]) -> bytes:
        """With other contents for some members, and without those that get None. Torch reads it uncompressed."""
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as copy:
            for member in self.zip.infolist():
                name = member.filename.removeprefix(self.top)
                if member.filename.startswith(self.top) and changes.get(name, b"") is not None:
                    contents = changes[name] if name in changes else self.read(name)
                    copy.writestr(zipfile.ZipInfo(member.filename), contents or b"")
        return file.getvalue()

    def decoded(self, name: str, schema: type[T]) -> T:
        try:
            return msgspec.json.decode(self.read(name), type=schema)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise InputError(f"it is not as torch.export writes it: {error}") from None

    def _payloads(self, program: str) -> dict[str, tuple[str, Meta]]:
        """For each weight or constant, its member and how it lies there."""
        found = {}
        for kind in "weights", "constants":
            if (pickled := f"data/{kind}/{program}.pt") in self.names:
                raise InputError(f"its {kind} are pickled in {pickled!r}, which is not loaded; {_SAVE_AGAIN}")
            with within(config := f"data/{kind}/{program}_{kind}_config.json"):
                entries = self.decoded(config, Payloads).config
            for name, entry in entries.items():
                if entry.use_pickle or not entry.tensor_meta:
                    advice = "export it with plain tensors, as PT2E quantisation leaves them"
                    raise InputError(f"its entry {name!r} is pickled, and nothing is unpickled; {advice}")
                found[name] = f"data/{kind}/{entry.path_name}", entry.tensor_meta
        return found

    def tensor(self, program: str, name: str) -> NDArray[Any] | None:
        """None if its type is not read."""
        if name not in self.payloads(program):
            raise InputError(f"it has no data for {name!r}")
        member, meta = self.payloads(program)[name]
        with within(f"tensor {name!r}"):
            return view_of(self.read(member), meta) if dtype_in(meta) in DTYPES.values() else None


_SAVE_AGAIN = "load it with torch.export.load, and save it again with torch 2.9 or later"


def _what_else(names: list[str]) -> str:
    if old := next((name for name in names if name.startswith("serialized_state_dict")), None):
        return f"its weights are pickled in {old!r}, which is not loaded; {_SAVE_AGAIN}"
    if pickled := next((name for name in names if name.endswith("data.pkl")), None):
        return (
            f"it is a checkpoint or TorchScript, pickled in {pickled!r}, which is not loaded; "
            "quantise the model with PT2E, and save it with torch.export.save"
        )
    return "it lacks the member 'archive_format'"
