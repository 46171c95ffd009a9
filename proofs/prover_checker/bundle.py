"""Reads the evidence in a proof bundle. Files that its manifest does not list play no part."""

import hashlib
import io
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from . import evidence
from .elementwise import to_ordinal
from .errors import Unreadable, require
from .integers import Array, array

FORMAT = "prover-bundle/2"
PARTS = "program.json", "claims.json", "ranges.json", "certificates.json"
_TYPES = "Bounds", "Certificate", "Claim", "Counterexample", "Lines", "Outcome", "Ramp", "Size", "Stage", "Tree"


def read_files(folder: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest, and the files that it lists. Only files that are there are read, never a path that it names."""
    if not (folder / "manifest.json").is_file():
        raise Unreadable("it is no proof bundle, for it has no manifest.json")
    manifest = json.loads((folder / "manifest.json").read_bytes())
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    files = {name: path.read_bytes() for name, path in found.items() if name in manifest["files"]}
    for name, digest in manifest["files"].items():
        require(name in files, f"{name} is missing")
        require(hashlib.sha256(files[name]).hexdigest() == digest, f"{name} differs from the manifest")
    return manifest, files


def read_evidence(manifest: dict[str, Any], files: dict[str, bytes]) -> evidence.Evidence:
    if manifest["bundle"] != FORMAT:
        raise Unreadable(f"it has format {manifest['bundle']!r}, not {FORMAT!r}; `prove check` reads older ones")
    archive = cache(lambda name: np.load(io.BytesIO(files[name]), allow_pickle=False))

    def built(value: Any) -> Any:
        """No number is a float, so all that follows is exact."""
        match value:
            case None | int() | str():
                return value
            case list():
                return tuple(map(built, value))
            case {"type": "array", "shape": shape, "values": values} if all(type(v) is int for v in values):
                return array(values).reshape(shape)
            case {"type": "array", "file": file, "name": name}:
                return _integers(archive(file)[name])
            case {"type": "map", "items": items}:
                return dict(built(items))
            case {"type": kind, **fields} if kind in _TYPES:
                return getattr(evidence, kind)(**{str(name): built(field) for name, field in fields.items()})
        raise ValueError(f"{str(value)[:40]} has no place in it")

    program, claims, ranges, proofs = ({k: built(v) for k, v in json.loads(files[part]).items()} for part in PARTS)
    hash((*claims["outcomes"], claims["exhaustive"]))  # which fails if an array or a map stands for a number
    return evidence.Evidence(**program, **claims, **ranges, **proofs)  # so that no file can overrule another


def _integers(values: Array) -> Array:
    """A counterexample's file is as its user runs it, with floats and booleans."""
    if values.dtype == np.float32 and not np.isnan(values).any():
        return to_ordinal(values)
    require(values.dtype.kind in "iub", f"an array holds {values.dtype}")
    return values.astype({"bool": np.int8, "uint64": object}.get(values.dtype.name, values.dtype))
