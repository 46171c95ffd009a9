"""The folder of inputs that runs have found. Runs share it, so none replaces another's file."""

import hashlib
import os
import re
import zipfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from prover.errors import InputError
from prover.formats.files import Clash, expect_unused, explained, write_if_free
from prover.formats.npz import Arrays, pack_arrays

_MOST_LABEL_BYTES = 0xFFFF  # of a zip file's comment

Site = tuple[int, str]


class Label(msgspec.Struct, frozen=True, tag="prover-input/1"):
    """What a saved input was found for. It is the archive's comment, which numpy passes over."""

    name: str
    model: str
    """A hash of the way from the folder to the model."""
    sources: frozenset[str]
    sites: frozenset[Site]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _model_key(model: str, folder: Path) -> str:
    return _digest(os.fsencode(os.path.relpath(os.path.abspath(model), os.path.realpath(folder))))


def _kinds(sources: Iterable[str]) -> frozenset[str]:
    """`--bits 16` asks again what `--bits 15` asked."""
    return frozenset(re.sub(r"^--bits \d+", "--bits", source) for source in sources)


def save_input(folder: Path, name: str, arrays: Arrays, model: str, claims: Collection[tuple[Site, str]]) -> Path:
    """Under that name or, if another input has it, with a hash added. `claims` are the sites and sources of those
    that it is evidence against."""
    label = Label(name, _model_key(model, folder), _kinds(s for _, s in claims), frozenset(s for s, _ in claims))
    comment = msgspec.json.encode(label, order="deterministic")
    is_labelled = claims and os.path.isfile(model) and len(comment) <= _MOST_LABEL_BYTES
    data = pack_arrays(arrays, comment if is_labelled else b"")
    for path in folder / f"{name}.npz", folder / f"{name}-{_digest(data)}.npz":
        if write_if_free(path, data):
            return path
    raise InputError(f"cannot write {path}: another file has that name")


def remove_stale(folder: Path, model: str, sources: Iterable[str], unproved: Collection[Site]) -> None:
    """Removes the inputs that were found against these sources' claims on a model, where those are now proved."""
    key, kinds = _model_key(model, folder), _kinds(sources)
    for path in folder.glob("*.npz") if os.path.isdir(folder) else ():
        label = _label(path)
        if label and label.model == key and label.sources <= kinds and label.sites.isdisjoint(unproved):
            with suppress(Clash), explained(f"remove {path}"):  # an input of this run stays
                expect_unused(path)
                path.unlink(missing_ok=True)


def _label(path: Path) -> Label | None:
    """None for a file that is not ours, or that someone has kept under a name of their own."""
    if not path.is_file():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            label = msgspec.json.decode(archive.comment, type=Label)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile, msgspec.DecodeError):
        return None
    return label if re.fullmatch(rf"{re.escape(label.name)}(-[0-9a-f]{{12}})?", path.stem) else None
