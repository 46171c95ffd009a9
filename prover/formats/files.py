"""Bytes and text from disk."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO
from pathlib import Path

from prover import guard, limits
from prover.errors import InputError

_CHUNK = 1 << 20
_LFS_VERSIONS = b"version https://git-lfs.github.com/spec/", b"version https://hawser.github.com/spec/"


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {doing}: {error.strerror or error}") from None


def entries_under(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files at any depth, in the order of their names. Then what is passed over: the hidden files and folders,
    the pipes and the devices."""

    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    files, others, seen = [], [], set()
    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(place)) in seen:  # a link may lead back
            folders.clear()
            continue
        seen.add(real)
        others += [Path(place, name) for name in folders if name.startswith(".")]
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(place, name) for name in names):
            if path.name.startswith(".") or guard.is_stream(path):
                others.append(path)
            else:
                files.append(path)
    return sorted(files), others


def is_lfs_pointer(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).startswith(_LFS_VERSIONS)


def expect_content(head: bytes, what: str = "it") -> None:
    if is_lfs_pointer(head):
        raise InputError(f"{what} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")


def read_bytes(path: Path, most: int = limits.MOST_MODEL_BYTES) -> bytes:
    guard.keep_inputs([path])
    piped = guard.piped()
    if path in piped:
        return piped[path]
    with explained("be read"), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        data = b"" if size > most else file.read() if size and not guard.is_stream(path) else _drain(file, most)
    if max(size, len(data)) > most:
        raise InputError(f"the file is larger than the limit of {most >> 20} MiB")
    if not data:
        raise InputError("the file is empty")
    expect_content(data)
    if guard.is_stream(path):
        piped[path] = data
    return data


def _drain(file: BufferedReader, most: int) -> bytes:
    """To its end, or to just past the limit."""
    drained = BytesIO()
    while drained.tell() <= most and (chunk := file.read1(_CHUNK)):
        drained.write(chunk)
    return drained.getvalue()


def decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"the file is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path, limits.MOST_TEXT_BYTES))
