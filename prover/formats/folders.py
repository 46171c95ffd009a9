"""A folder stands for the models in it, at any depth."""

import re
from collections.abc import Iterable
from pathlib import Path

from prover import limits
from prover.errors import InputError, within
from prover.formats.files import explained, files_under, is_lfs_pointer
from prover.formats.models import C_SUFFIXES, HEAD_BYTES, embedded_models, is_tosa_text, starts_a_model

_MODEL_SUFFIXES = ".whg", ".tflite", ".lite", ".tfl", ".onnx", ".tosa"


def models_in(paths: Iterable[Path]) -> list[Path]:
    """A folder that has no model stays, so that opening it says so."""
    return [model for path in paths for model in (path.is_dir() and _models_under(path)) or [path]]


def only_model(path: Path) -> Path:
    """The file itself, or the one model in a folder."""
    found = _models_under(path) if path.is_dir() else [path]
    if len(found) == 1:
        return found[0]
    names = ", ".join(str(model.relative_to(path)) for model in found[:3]) + ", …" * (len(found) > 3)
    held = f"{len(found)} models ({names}), and only one can be taken here" if found else "no model"
    raise InputError(f"{path}: the folder holds {held}")


def _models_under(folder: Path) -> list[Path]:
    return [path for path in files_under(folder) if not _is_in_a_bundle(path) and _is_model(path)]


def _is_in_a_bundle(path: Path) -> bool:
    return all((path.parent / name).is_file() for name in ("manifest.json", "statement.json", "graph.whg"))


def _is_model(path: Path) -> bool:
    """A file with a model's name, or that may be one, counts even if it is damaged: a gate must not pass over it."""
    suffix = path.suffix.lower()
    if suffix in _MODEL_SUFFIXES:
        return True
    if not path.exists():  # a link that leads nowhere
        return False
    with within(path), explained("be read"), path.open("rb") as file:
        if suffix in C_SUFFIXES:
            source = file.read(limits.MOST_MODEL_BYTES)
            return is_lfs_pointer(source) or bool(embedded_models(source))
        if suffix == ".json":
            text = file.read(1 << 16).replace(b"\0", b"")
            return is_tosa_text(text) and bool(re.search(rb"\b(operators|tensors)[\"']?\s*:", text))
        return starts_a_model(file.read(HEAD_BYTES))
