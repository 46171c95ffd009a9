"""A proof bundle's files. They follow from the evidence alone, so the same run gives the same bytes."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from prover import solver
from prover.bundles.evidence import evidence_files
from prover.claims.request import Request
from prover.errors import InputError, within
from prover.formats import whg
from prover.formats.documents import parse_json, plain
from prover.formats.files import decode, explained, read_bytes
from prover.formats.sources import Reading, Source, sha256
from prover.guard import expect_unused, guarded, keep_inputs, keep_output
from prover.verdicts.judge import Judge
from prover.verdicts.results import Report
from prover.version import digest
from prover_checker.bundle import FORMAT
from prover_checker.solver import Query

FORMATS = "prover-bundle/1", FORMAT
MANIFEST, GRAPH, STATEMENT = "manifest.json", "graph.whg", "statement.json"
_LITTER = ".DS_Store", "Thumbs.db", "desktop.ini"

Files = dict[str, bytes]


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    bundle: str
    solver: str
    verdict: str
    files: dict[str, str]


class Statement(msgspec.Struct):
    """What was asked of which file."""

    source_sha256: str
    reading: Reading
    request: Request
    maker: str = ""


def maker() -> str:
    """Names this very code. Another release may read and lower a model in another way, but this one may not."""
    return digest("prover", "prover_encodings")


def query_name(query: Query) -> str:
    return f"queries/{sha256(query.text.encode())[:24]}.smt2"


def _json(value: Any) -> bytes:
    return (json.dumps(plain(value), indent=1, sort_keys=True) + "\n").encode()


def contents(source: Source, request: Request, judge: Judge, report: Report) -> Files:
    assert judge.sealed
    files = {
        GRAPH: whg.write(source.graph),
        STATEMENT: _json(Statement(source.sha256, source.reading, request, maker())),
        **evidence_files(judge, report, str(request)),
        **{query_name(query): query.text.encode() for query in judge.sealed.queries},
    }
    hashes = {name: sha256(data) for name, data in files.items()}
    return files | {MANIFEST: _json(Manifest(FORMAT, solver.version(), report.verdict, hashes))}


def _listing(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if not path.is_dir() and path.name not in _LITTER)
    return sorted(path.relative_to(folder).as_posix() for path in found)


def read_manifest(folder: Path) -> Manifest:
    with within(folder / MANIFEST):
        text = decode(read_bytes(folder / MANIFEST))
        if (version := parse_json(text, dict).get("bundle")) not in FORMATS:
            raise InputError(f"it has format {version!r}, and this release reads {' and '.join(FORMATS)}")
        return parse_json(text, Manifest)


def expect_replaceable(folder: Path) -> None:
    """A bundle replaces nothing but an empty folder or an earlier bundle."""
    found = set(_listing(folder)) if folder.is_dir() else set()
    with guarded():  # this glance does not make the manifest an input
        ours = {MANIFEST, *read_manifest(folder).files} if MANIFEST in found else set()
    if folder.is_file() or found - ours or os.path.realpath(folder) == os.getcwd():
        raise InputError(f"--proof: {folder} is in use for other files; name a new folder")
    for name in found:
        expect_unused(folder / name)


def keep_bundle(folder: Path) -> None:
    """Its files are inputs, though it is the checker that reads them."""
    keep_inputs(folder / name for name in read_manifest(folder).files)


def write_bundle(folder: Path, files: Mapping[str, bytes]) -> None:
    expect_replaceable(folder)
    with explained(f"write {folder}"):
        folder = Path(os.path.realpath(folder))
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".prove-") as scratch:
            for name, data in files.items():
                path = Path(scratch, "new", name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            if folder.exists():
                folder.rename(Path(scratch, "old"))
            Path(scratch, "new").rename(folder)
    for name in files:
        keep_output(folder / name)
