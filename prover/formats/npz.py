"""Arrays by name, in numpy's `.npz`."""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover import limits
from prover.errors import InputError, within
from prover.formats.files import read_bytes

npy: Any = np.lib.format  # its functions have no types

Arrays = dict[str, NDArray[Any]]

# What zipfile, zlib and numpy's header parser raise on damaged bytes.
_DAMAGE = (
    ValueError, OSError, EOFError, RuntimeError, SyntaxError, OverflowError, TypeError, IndexError, TokenError,
    zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def parse_arrays(data: bytes) -> Arrays:
    """A bare `.npy` is one array with no name. Nothing is ever unpickled."""
    if not data.startswith((b"PK", npy.MAGIC_PREFIX)):
        raise InputError(f"it is not an .npz or .npy file: it starts with {data[:8]!r}")
    try:
        if data.startswith(npy.MAGIC_PREFIX):
            return {"": _array("the array", data)}
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
            if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members.values()):
                raise ValueError("they are compressed in a way that numpy never writes")
            if sum(member.file_size for member in members.values()) > limits.MOST_MODEL_BYTES:
                raise ValueError(f"they are larger than the limit of {limits.MOST_MODEL_BYTES >> 20} MiB")
            return {name: _array(repr(name), archive.read(member)) for name, member in members.items()}
    except _DAMAGE as error:
        raise InputError(f"its arrays cannot be read: {str(error)[:200]}") from None


def _array(name: str, data: bytes) -> NDArray[Any]:
    """numpy would allocate whatever the header asks for, before it looks for the bytes."""
    file = io.BytesIO(data)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject or not dtype.itemsize:
        raise ValueError(f"{name} holds {dtype}, not numbers")
    needed, left = math.prod(shape) * dtype.itemsize, len(data) - file.tell()
    if not 0 <= needed <= left:
        raise ValueError(f"{name} is cut: its shape {list(shape)} needs {needed} bytes, and {left} are there")
    return npy.read_array(io.BytesIO(data), allow_pickle=False)


def read_arrays(path: Path) -> Arrays:
    with within(path):
        return parse_arrays(read_bytes(path))


def pack_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Unlike `numpy.savez`, it takes any name, and always gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy".replace("\0", "\ufffd"))
            with archive.open(member, "w", force_zip64=array.nbytes >= 1 << 30) as file:
                np.save(file, array, allow_pickle=False)
    return buffer.getvalue()
