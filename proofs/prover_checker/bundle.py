"""Reads the evidence in a proof bundle. Files that its manifest does not list play no part.

This only turns JSON into records and arrays. Whether they have the right form is for `validation`.
"""

import hashlib
import io
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from . import evidence
from .elementwise import to_ordinal
from .errors import Rejected, Unreadable, require
from .integers import Array, array

FORMAT, FORMAT_WITH_PARTS = "prover-bundle/2", "prover-bundle/3"
DOCUMENTS = "program.json", "claims.json", "ranges.json", "certificates.json"
_RECORDS = {"Bounds", "Certificate", "Claim", "Counterexample", "Outcome", "Size", "Stage"}
_RECORDS |= {"Lines", "Norm", "Quadratic", "Ramp", "Tree", "Alignment", "Pieces", "Same", "Windows"}


def read_files(folder: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest, and the files that it lists. Only files that are there are read, never a path that it names."""
    if not (folder / "manifest.json").is_file():
        raise Unreadable("it is no proof bundle, for it has no manifest.json")
    manifest = _parsed((folder / "manifest.json").read_bytes())
    present = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    files = {}
    for name, digest in manifest["files"].items():
        require(name in present, f"{name} is missing")
        files[name] = present[name].read_bytes()
        require(hashlib.sha256(files[name]).hexdigest() == digest, f"{name} differs from the manifest")
    return manifest, files


def parts(manifest: dict[str, Any], files: dict[str, bytes]) -> list[tuple[str, str, dict[str, bytes]]]:
    """Each part's folder, stated verdict and files. A model has one part for each graph that its runtimes give."""
    if manifest["bundle"] not in (FORMAT, FORMAT_WITH_PARTS):
        raise Unreadable(f"it has format {manifest['bundle']!r}, and not 2 or 3; `prove check` reads older ones")
    require(("parts" in manifest) == (manifest["bundle"] == FORMAT_WITH_PARTS), "only format 3 has parts, and it must")
    verdicts = manifest.get("parts", {"": manifest["verdict"]})
    require(type(verdicts) is dict and "" in verdicts, "it has no first part")
    require(worst(verdicts.values()) == manifest["verdict"], f"it says {manifest['verdict']}, but its parts do not")
    # A reader would take any claims that the manifest lists for checked.
    with_claims = {name.removesuffix("claims.json") for name in files if name.endswith("claims.json")}
    for folder in sorted(with_claims - verdicts.keys()):
        raise Rejected(f"{folder}claims.json belongs to none of its parts")
    return [
        (folder, verdict, {name.removeprefix(folder): data for name, data in files.items() if name.startswith(folder)})
        for folder, verdict in verdicts.items()
    ]


def worst(verdicts: Iterable[str]) -> str:
    found = set(verdicts)
    return "refuted" if "refuted" in found else "proved" if found == {"proved"} else "unknown"


def read_evidence(files: dict[str, bytes]) -> evidence.Evidence:
    reader = _Reader(files)
    fields = [(name, reader.value(value)) for file in DOCUMENTS for name, value in _parsed(files[file]).items()]
    return evidence.Evidence(**_without_repeats(fields))


def _parsed(text: bytes) -> Any:
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: Any) -> dict[Any, Any]:
    """Whoever reads the file sees what the checker sees: no entry can overrule another."""
    entries = dict(pairs)
    require(len(entries) == len(pairs), "it states something twice")
    return entries


class _Reader:
    def __init__(self, files: dict[str, bytes]) -> None:
        self._files = files
        self._archives: dict[str, Any] = {}

    def value(self, value: Any) -> Any:
        """No number is a float, so all that follows is exact."""
        match value:
            case None | int() | str():
                return value
            case list():
                return tuple(map(self.value, value))
            case {"type": "array", "shape": list(shape), "values": list(values), **rest} if not rest:
                return _inline(shape, values)
            case {"type": "array", "file": str(file), "name": str(name), **rest} if not rest:
                return self._stored(file, name)
            case {"type": "map", "items": list(items), **rest} if not rest:
                require(all(type(item) is list for item in items), "an entry of a map is no pair")
                return _without_repeats(self.value(items))
            case {"type": str(kind), **fields} if kind in _RECORDS:
                return getattr(evidence, kind)(**{str(name): self.value(field) for name, field in fields.items()})
        raise Rejected(f"it is damaged: {str(value)[:40]} has no place in it")

    def _stored(self, file: str, name: str) -> Array:
        if file not in self._archives:
            self._archives[file] = np.load(io.BytesIO(self._files[file]), allow_pickle=False)
        values = self._archives[file][name]
        if file.startswith("counterexamples/"):  # these are as their user runs them, with floats and booleans
            if values.dtype == np.float32 and not np.isnan(values).any():
                return np.asarray(to_ordinal(values))
            if values.dtype == bool:
                return values.astype(np.int8)
        return values.astype(object) if values.dtype == np.uint64 else values


def _inline(shape: list[Any], values: list[Any]) -> Array:
    require(all(type(number) is int for number in (*shape, *values)), "it is damaged: an array holds no integers")
    require(min(shape, default=0) >= 0 and math.prod(shape) == len(values), "it is damaged: an array has another size")
    return array(values).reshape(shape)
