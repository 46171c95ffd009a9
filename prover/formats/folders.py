"""A folder stands for the models in it, at any depth. Every file in it is accounted for."""

import codecs
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from prover import limits
from prover.errors import InputError, within
from prover.formats.files import entries_under, explained, is_lfs_pointer
from prover.formats.models import C_SUFFIXES, is_tosa_text
from prover.formats.signatures import (
    MODEL_SUFFIXES,
    UnreadFormat,
    expect_known_format,
    is_named_as_a_model,
    starts_a_model,
)

_GLANCE = 1 << 16
_DOCUMENTS = ".md", ".rst", ".adoc", ".html", ".ipynb", ".log"  # they may quote the start of an array


@dataclass
class Found:
    """`models` has all that may be one, even if it is damaged. Those in a format with no reader are also in `unread`.
    `others` are the files that were passed over."""

    models: list[Path] = field(default_factory=list)
    unread: dict[Path, UnreadFormat] = field(default_factory=dict)
    others: list[Path] = field(default_factory=list)


def find_models(paths: Iterable[Path]) -> Found:
    """A folder that has no model stays, so that opening it says so."""
    found = Found()
    listings = [(path, *(entries_under(path) if path.is_dir() else ([path], []))) for path in paths]
    names = {file.name for _, files, _ in listings for file in files}
    for path, files, hidden in listings:
        count = len(found.models)
        if path.is_dir():
            found.others += hidden
            for file in files:
                _add(found, file, names)
        elif path.is_file():
            found.models += _arrays_of(path)
        if len(found.models) == count:
            found.models.append(path)
    found.others.sort()
    return found


def only_model(path: Path) -> Path:
    """The one model in a folder."""
    found = [model for model in find_models([path]).models if model != path]
    if len(found) == 1:
        return found[0]
    names = ", ".join(str(model.relative_to(path)) for model in found[:3]) + ", …" * (len(found) > 3)
    held = f"{len(found)} models ({names}), and only one can be taken here" if found else "no model"
    raise InputError(f"{path}: the folder holds {held}")


def _arrays_of(path: Path) -> list[Path]:
    """Of a file that was named. Opening it will tell of any fault."""
    try:
        return _in_source(path, path.read_bytes(), ()) if _is_source(path) and not _is_too_large(path) else []
    except (InputError, OSError):
        return []


def _add(found: Found, path: Path, names: Collection[str]) -> None:
    try:
        with within(path), explained("be read"):
            models = _models_of(path, names)
    except UnreadFormat as error:
        models, found.unread[path] = [path], error
    except InputError:  # opening it will raise that again
        models = [path]
    found.models += models
    found.others += [] if models else [path]


def _models_of(path: Path, names: Collection[str]) -> list[Path]:
    suffix = path.suffix.lower()
    if path.name == "graph.whg" and all(path.with_name(name).is_file() for name in ("manifest.json", "statement.json")):
        return []  # a bundle's copy
    if not path.exists():  # a link that leads nowhere
        return [path] if is_named_as_a_model(path.name) or _is_source(path) else []
    expect_known_format(path)
    with path.open("rb") as file:
        head = file.read(_GLANCE)
    if suffix in MODEL_SUFFIXES or starts_a_model(head):
        return [path]
    if is_lfs_pointer(head):
        return [path] if _is_source(path) or suffix == ".bin" else []
    if suffix == ".json":
        text = head.replace(b"\0", b"")
        return [path] if is_tosa_text(text) and re.search(rb"\b(operators|tensors)[\"']?\s*:", text) else []
    is_text = b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if _is_source(path) or (is_text and suffix not in _DOCUMENTS and _in_source(path, head, names)):
        return [path] if _is_too_large(path) else _in_source(path, path.read_bytes(), names)
    return []


def _is_source(path: Path) -> bool:
    return path.suffix.lower() in C_SUFFIXES


def _is_too_large(path: Path) -> bool:
    return path.stat().st_size > limits.MOST_MODEL_BYTES


def _in_source(path: Path, source: bytes, names: Collection[str]) -> list[Path]:
    """A file that takes in a model counts only if that model is not among `names`, where it has its own verdict."""
    from prover.formats.embedded import embedded_models, expect_known_array, included_models

    arrays = embedded_models(source)
    if len(arrays) > 1:
        return [path.with_name(f"{path.name}:{name}") for name in arrays]
    for array in arrays.values():
        expect_known_array(array)
    return [path] if arrays or any(PurePath(name).name not in names for name in included_models(source)) else []
