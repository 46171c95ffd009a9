"""Arrays by name, in numpy's `.npz`."""

import io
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

Arrays = dict[str, NDArray[Any]]


def parse_arrays(data: bytes) -> Arrays:
    """A bare `.npy` is one array with no name. Nothing is ever unpickled."""
    if not data.startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
        raise InputError(f"it is not an .npz or .npy file: it starts with {data[:8]!r}")
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        if sum(member.file_size for member in loaded.zip.infolist()) > limits.MOST_MODEL_BYTES:
            raise ValueError(f"its arrays are larger than the limit of {limits.MOST_MODEL_BYTES >> 20} MiB")
        return {
            name: np.asarray(loaded[f"{name}.npy" if f"{name}.npy" in loaded.zip.NameToInfo else name])
            for name in loaded.files
        }
    except (
        ValueError,
        OSError,
        EOFError,
        RuntimeError,
        MemoryError,
        SyntaxError,
        OverflowError,
        TypeError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"its arrays cannot be read: {error}") from None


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
