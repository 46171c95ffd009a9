"""Remembers the files that a run has read and written, so that no output replaces one of them."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from prover.errors import InputError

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
    inputs: dict[Path, None] = field(default_factory=dict)
    """The inputs' names, in the order of reading."""
    piped: dict[Path, bytes] = field(default_factory=dict)
    """What came from pipes, which cannot be read twice."""


_guard: ContextVar[_Guard] = ContextVar("guard")


def _identity(path: Path | str) -> Identity | None:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return status.st_dev, status.st_ino
    return None


def is_stream(path: Path) -> bool:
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
    named = {f"{option} {path}": path for option, path in {**files, **folders}.items() if path and not is_stream(path)}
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
            guard.kept[identity], guard.inputs[Path(path)] = "an input", None
            if identity in guard.planned:
                raise Clash(f"{guard.planned[identity]} would overwrite an input")


def keep_output(path: Path) -> None:
    if identity := _identity(path):
        _guard.get(_Guard()).kept.setdefault(identity, "another output")


def expect_unused(path: Path) -> None:
    if (identity := _identity(path)) and (what := _guard.get(_Guard()).kept.get(identity)):
        raise Clash(f"writing {path} would overwrite {what}")


def inputs() -> list[Path]:
    return list(_guard.get(_Guard()).inputs)


def piped() -> dict[Path, bytes]:
    return _guard.get(_Guard()).piped
