"""Bytes and text, from and to disk. No output replaces a file that its run has read or written."""

import codecs
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from io import BufferedReader, BytesIO
from pathlib import Path

from prover import limits
from prover.errors import InputError

_CHUNK = 1 << 20
_LFS_VERSIONS = b"version https://git-lfs.github.com/spec/", b"version https://hawser.github.com/spec/"

Identity = tuple[int, int]
"""A file's device and inode, which are the same under all its names."""


class Clash(InputError):
    """An output would replace an input, or another output."""


@dataclass
class _Guard:
    planned: dict[Identity, str] = field(default_factory=dict)
    """The files that outputs are going to replace, each with the option that says so."""
    kept: dict[Identity, str] = field(default_factory=dict)
    """The files that nothing may replace, each with what it is."""
    piped: dict[Path, bytes] = field(default_factory=dict)
    """What came from pipes, which cannot be read twice."""


_guard: ContextVar[_Guard] = ContextVar("guard")


def _identity(path: Path | str) -> Identity | None:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return status.st_dev, status.st_ino
    return None


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


@contextmanager
def guarded() -> Iterator[None]:
    """Within it, the files that are read and written are remembered, and none is replaced."""
    token = _guard.set(_Guard())
    try:
        yield
    finally:
        _guard.reset(token)


def plan_outputs(files: Mapping[str, Path | None], folders: Mapping[str, Path | None] = {}) -> None:
    """Has a clash refused before the work rather than after it. Outputs are by the option that names them."""
    named = {f"{option} {path}": path for option, path in {**files, **folders}.items() if path and not _is_stream(path)}
    places = {name: Path(os.path.realpath(path)) for name, path in named.items()}
    for name, place in places.items():
        is_file, identity = name.partition(" ")[0] in files, _identity(place)
        for other in (other for other in places if other != name):
            same = place == places[other] or (identity and identity == _identity(places[other]))
            if same or (is_file and place in places[other].parents):
                raise Clash(f"{name} and {other} would overwrite each other")
        if is_file and identity:
            _guard.get(_Guard()).planned[identity] = name


def keep_inputs(paths: Iterable[Path | str | None]) -> None:
    """For files that the run is yet to read, or reads in some other way than by `read_bytes`."""
    guard = _guard.get(_Guard())
    for path in paths:
        if path and (identity := _identity(path)):
            guard.kept[identity] = "an input"
            if identity in guard.planned:
                raise Clash(f"{guard.planned[identity]} would overwrite an input")


def keep_output(path: Path) -> None:
    if identity := _identity(path):
        _guard.get(_Guard()).kept.setdefault(identity, "another output")


def expect_unused(path: Path) -> None:
    if (identity := _identity(path)) and (what := _guard.get(_Guard()).kept.get(identity)):
        raise Clash(f"writing {path} would overwrite {what}")


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {doing}: {error.strerror or error}") from None


def files_under(folder: Path) -> list[Path]:
    """At any depth, in the order of their names. Hidden files and folders are passed over."""

    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    found, seen = [], set()
    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        is_new = (real := os.path.realpath(place)) not in seen  # a link may lead back
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        found += [Path(place, name) for name in names if is_new and not name.startswith(".")]
    return sorted(path for path in found if not _is_stream(path))


def is_lfs_pointer(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).startswith(_LFS_VERSIONS)


def expect_content(head: bytes, what: str = "it") -> None:
    if is_lfs_pointer(head):
        raise InputError(f"{what} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")


def read_bytes(path: Path, most: int = limits.MOST_MODEL_BYTES) -> bytes:
    keep_inputs([path])
    piped = _guard.get(_Guard()).piped
    if path in piped:
        return piped[path]
    with explained("be read"), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        data = b"" if size > most else file.read() if size and not _is_stream(path) else _drain(file, most)
    if max(size, len(data)) > most:
        raise InputError(f"the file is larger than the limit of {most >> 20} MiB")
    if not data:
        raise InputError("the file is empty")
    expect_content(data)
    if _is_stream(path):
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


@contextmanager
def _draft(path: Path, data: bytes) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".prove-") as scratch:
        Path(scratch, "file").write_bytes(data)
        yield Path(scratch, "file")


def write_bytes(path: Path, data: bytes) -> None:
    """Writes the whole file or leaves what was there."""
    expect_unused(path)
    with explained(f"write {path}"):
        if _is_stream(path):
            with suppress(BrokenPipeError):  # its reader has had enough
                path.write_bytes(data)
            return
        place = Path(os.path.realpath(path))
        with _draft(place, data) as draft:
            draft.replace(place)
    keep_output(path)


def write_if_free(path: Path, data: bytes) -> bool:
    """Replaces nothing, even if another process is writing there too. Tells whether the file now holds the data."""
    with explained(f"write {path}"):
        with _draft(path, data) as draft:
            try:
                os.link(draft, path)
            except OSError:  # it is there already, or this file system has no links
                if not os.path.lexists(path):
                    draft.replace(path)
        if not (path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data):
            return False
    keep_output(path)
    return True
