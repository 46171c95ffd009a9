"""A proof bundle's files. They follow from the evidence alone, so the same run gives the same bytes."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from prover.analysis.facts import ConeBound, EveryInput, Refinement
from prover.analysis.ledger import Ledger
from prover.analysis.linear import LinearBound, SplitBound
from prover.claims.request import Request
from prover.errors import InputError, within
from prover.formats import whg
from prover.formats.documents import parse_json, plain
from prover.formats.files import decode, explained, read_bytes
from prover.formats.npz import pack_arrays
from prover.formats.sources import Reading, sha256
from prover.verdicts.results import Report, Sample
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.bitvectors import Query
from prover_encodings.lemmas import lemmas

FORMAT = "prover-bundle/1"
MANIFEST, GRAPH, STATEMENT, CLAIMS, FACTS = "manifest.json", "graph.whg", "statement.json", "claims.json", "facts.json"

Files = dict[str, bytes]
AnyFact = Refinement | EveryInput | ConeBound | LinearBound | SplitBound


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    bundle: str
    solver: str
    verdict: str
    files: dict[str, str]


class Statement(msgspec.Struct, forbid_unknown_fields=True):
    """What was asked of which file. `unclosed` are the nodes that the run did not get to close."""

    source_sha256: str
    reading: Reading
    request: Request
    exhaustive: bool
    unclosed: tuple[int, ...]


class Required(msgspec.Struct, frozen=True):
    lo: str
    hi: str


class Evidence(msgspec.Struct):
    """All that a check takes from an entry of `claims.json`; the rest it works out and compares."""

    node: int
    site: str
    source: str
    kernel: str = ""
    required: Required | None = None
    counterexample: str | None = None


def query_name(query: Query) -> str:
    return f"queries/{sha256(query.text.encode())[:24]}.smt2"


def _json(value: Any) -> bytes:
    return (json.dumps(plain(value), indent=1, sort_keys=True) + "\n").encode()


def _digest(bounds: Bounds[Ints]) -> str:
    """Of every channel's range, in a form that does not depend on how the arrays are held."""

    def text(end: Ints) -> bytes:
        small = end.size and max(abs(int(end.min())), abs(int(end.max()))) < 1 << 63
        return str(end.shape).encode() + (end.astype("<i8").tobytes() if small else str(end.tolist()).encode())

    return sha256(text(bounds.lo) + text(bounds.hi))[:16]


def contents(statement: Statement, ledger: Ledger, report: Report) -> Files:
    """Every file but the manifest."""
    program, sealed = ledger.program, ledger.sealed
    names: dict[Sample, str] = {}
    claims = []
    for result in (*report.claims, *report.passed_over):
        entry = {
            k: v
            for k, v in result.to_dict().items()
            if k in ("node", "name", "op", "site", "source", "required", "verdict", "method", "kernel")
        }
        if failure := result.counterexample:
            name = names.setdefault(failure.sample, f"counterexamples/{len(names)}.npz")
            entry |= {"counterexample": name, "value": str(failure.value)}
        claims.append(entry)
    sites: dict[int, list[str]] = {}
    for node, site in program.sites():
        sites.setdefault(site.stage.index, []).append(f"{node}:{site.name}")
    ranges = [
        {"stage": stage.index, "primitive": type(stage.primitive).__name__, "sites": sites.get(stage.index, [])}
        | dict(zip(("lo", "hi"), map(str, sealed.ranges.ends(stage)), strict=True))
        | ({"channels": _digest(sealed.ranges[stage])} if stage.data is None else {})
        for stage in program.stages
    ]
    return {
        GRAPH: whg.write(program.graph),
        STATEMENT: _json(statement),
        CLAIMS: _json(claims),
        FACTS: _json(sealed.facts),
        "ranges.json": _json(ranges),
        **{query_name(query): query.text.encode() for query in sealed.queries},
        **{f"lemmas/{name}.smt2": query.text.encode() for name, query in lemmas().items()},
        **{name: pack_arrays(sample.arrays) for sample, name in names.items()},
    }


def with_manifest(files: Files, solver: str, verdict: str) -> Files:
    return files | {
        MANIFEST: _json(Manifest(FORMAT, solver, verdict, {name: sha256(data) for name, data in files.items()}))
    }


def _listing(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def read_manifest(folder: Path) -> Manifest:
    with within(folder / MANIFEST):
        text = decode(read_bytes(folder / MANIFEST))
        if (version := parse_json(text, dict).get("bundle")) != FORMAT:
            raise InputError(f"it has format {version!r}, and this release reads {FORMAT!r}")
        return parse_json(text, Manifest)


def read_bundle(folder: Path) -> tuple[Manifest, Files]:
    """Reads the files that are there, never a path that the manifest names."""
    manifest, files = read_manifest(folder), {}
    for name in set(_listing(folder)) & manifest.files.keys():
        with within(folder / name):
            files[name] = read_bytes(folder / name)
    return manifest, files | dict.fromkeys(set(_listing(folder)) - files.keys() - {MANIFEST}, b"")


def expect_replaceable(folder: Path) -> None:
    """A bundle replaces nothing but an empty folder or an earlier bundle."""
    found = set(_listing(folder)) if folder.is_dir() else set()
    ours = {MANIFEST, *read_manifest(folder).files} if MANIFEST in found else set()
    if folder.is_file() or found - ours or os.path.realpath(folder) == os.getcwd():
        raise InputError(f"--proof: {folder} is in use for other files; name a new folder")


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
