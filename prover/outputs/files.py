"""Writes files, each whole or not at all. Only a path that the user has named may lose what it held."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from prover.errors import InputError
from prover.formats.files import explained
from prover.guard import expect_unused, is_stream, keep_output


@contextmanager
def _draft(path: Path, data: bytes) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".prove-") as scratch:
        Path(scratch, "file").write_bytes(data)
        yield Path(scratch, "file")


def descriptor(path: Path) -> int | None:
    """Of a name such as `/dev/stdout`. The shell may have opened a log there, which is to be added to."""
    if found := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", path.as_posix()):
        return int(found[1])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(path.as_posix())


def write_bytes(path: Path, data: bytes) -> None:
    """For a path that the user has named."""
    expect_unused(path)
    with explained(f"write {path}"):
        if is_stream(path):
            with suppress(BrokenPipeError):  # its reader has had enough
                path.write_bytes(data)
            return
        if (number := descriptor(path)) is not None:
            with open(number, "wb", closefd=False) as file:
                file.write(data)
            return
        place = Path(os.path.realpath(path))
        with _draft(place, data) as draft:
            if place.is_file():
                shutil.copymode(place, draft)
            draft.replace(place)
    keep_output(path)


def write_new(path: Path, data: bytes) -> Path:
    """For a path of our own choosing. If another file has that name, this one gets a hash added."""
    for place in path, path.with_stem(f"{path.stem}-{hashlib.sha256(data).hexdigest()[:12]}"):
        with explained(f"write {place}"):
            if not os.path.lexists(place):
                _create(place, data)
            if place.is_file() and place.stat().st_size == len(data) and place.read_bytes() == data:
                keep_output(place)
                return place
    raise InputError(f"cannot write {place}: another file has that name")


def _create(path: Path, data: bytes) -> None:
    """Does nothing if another process gets there first."""
    with _draft(path, data) as draft, suppress(FileExistsError):
        try:
            os.link(draft, path)
        except OSError:  # it is there by now, or this file system has no links
            path.touch(exist_ok=False)
            draft.replace(path)


def write_folder(folder: Path, files: Mapping[str, bytes], kept: Iterable[str]) -> None:
    """Replaces a folder. The files in it that are called `kept` go into the new one."""
    with explained(f"write {folder}"):
        folder = Path(os.path.realpath(folder))
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".prove-") as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            for name, data in ({name: (folder / name).read_bytes() for name in kept} | dict(files)).items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_bytes(data)
            try:
                if folder.exists():
                    shutil.copymode(folder, new)
                    folder.rename(old)
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    for name in files:
        keep_output(folder / name)
