"""Writes files, each whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prover.formats.files import explained
from prover.guard import expect_unused, is_stream, keep_output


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
        if is_stream(path):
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
