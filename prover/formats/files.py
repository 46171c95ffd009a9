"""Bytes and text, from and to disk."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from prover import limits
from prover.errors import InputError


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {doing}: {error.strerror or error}") from None


def read_bytes(path: Path, most: int = limits.MOST_MODEL_BYTES) -> bytes:
    with explained("be read"), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        data = b"" if size > most else file.read() if size else file.read(limits.MOST_TEXT_BYTES)
    if size > most:
        raise InputError(f"the file is larger than the limit of {most >> 20} MiB")
    if not data:
        raise InputError("the file is empty")
    return data


def decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"the file is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path, limits.MOST_TEXT_BYTES))


def write_bytes(path: Path, data: bytes) -> None:
    """Writes the whole file or leaves what was there."""
    with explained(f"write {path}"):
        if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a device
            path.write_bytes(data)
            return
        path = Path(os.path.realpath(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".prove-") as scratch:
            draft = Path(scratch, "file")
            draft.write_bytes(data)
            draft.replace(path)


def is_among(path: Path, others: Iterable[Path | str | None]) -> bool:
    return os.path.isfile(path) and any(other and os.path.isfile(other) and path.samefile(other) for other in others)


def expect_apart(outputs: Mapping[str, Path | None], inputs: Sequence[Path | str | None]) -> None:
    """`outputs` are by the option that names them."""
    for option, output in outputs.items():
        if output and is_among(output, inputs):
            raise InputError(f"{option} {output} would overwrite an input")
