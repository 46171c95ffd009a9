"""A proof bundle's files. They follow from the evidence alone, so the same run gives the same bytes."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from prover import solver
from prover.bundles.evidence import evidence_files
from prover.claims.claim import Finding
from prover.claims.request import Request
from prover.decide.decider import Decision
from prover.errors import InputError, within
from prover.formats import whg
from prover.formats.documents import parse_json, plain
from prover.formats.files import decode, explained, read_bytes
from prover.guard import expect_unused, guarded, keep_inputs
from prover.outputs.files import write_folder
from prover.sources.source import Reading, Second, sha256
from prover.verdicts.coverage import Coverage, Question
from prover.verdicts.judge import Judge
from prover.verdicts.results import Report
from prover.version import digest
from prover_checker.bundle import FORMAT, FORMAT_WITH_PARTS, worst
from prover_checker.solver import Query

FORMATS = "prover-bundle/1", FORMAT, FORMAT_WITH_PARTS
MANIFEST, GRAPH, STATEMENT = "manifest.json", "graph.whg", "statement.json"
_LITTER = ".DS_Store", "Thumbs.db", "desktop.ini"

Files = dict[str, bytes]


class Manifest(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """`parts` has the verdict of each part, by its folder."""

    bundle: str
    solver: str
    verdict: str
    files: dict[str, str]
    parts: dict[str, str] = {}


class Statement(msgspec.Struct, omit_defaults=True):
    """What was asked of which file. `alike` are the other runtimes that have the same graph."""

    source_sha256: str
    reading: Reading
    request: Request
    maker: str = ""
    alike: tuple[str, ...] = ()
    second: Second | None = None


def maker() -> str:
    """Names this very code. Another release may read and lower a model in another way, but this one may not."""
    return digest("prover", "prover_encodings")


def query_name(query: Query) -> str:
    return f"queries/{sha256(query.text.encode())[:24]}.smt2"


def _json(value: Any) -> bytes:
    return (json.dumps(plain(value), indent=1, sort_keys=True) + "\n").encode()


def contents(covered: Coverage, decisions: Sequence[Decision]) -> Files:
    """The first runtime's part lies in the bundle's own folder, and each other in one of its own."""
    files: Files = {}
    verdicts: dict[str, str] = {}
    for question, decision in zip(covered.questions, decisions, strict=True):
        folder, report = f"runtimes/{question.runtimes[0]}/" if verdicts else "", decision.report
        doubts = [row for row in covered.left_out if row.verdict == "unknown" and not verdicts]
        report = replace(
            report, findings=report.findings + [Finding("unknown", f"on {d.name}, {d.reason}") for d in doubts]
        )
        files |= {folder + name: data for name, data in _part(question, decision.judge, report).items()}
        verdicts[folder] = report.verdict
    hashes = {name: sha256(data) for name, data in files.items()}
    format, parts = (FORMAT_WITH_PARTS, verdicts) if len(verdicts) > 1 else (FORMAT, {})
    return files | {MANIFEST: _json(Manifest(format, solver.version(), worst(verdicts.values()), hashes, parts))}


def _part(question: Question, judge: Judge, report: Report) -> Files:
    assert judge.sealed
    source, request = question.source, question.request
    return {
        GRAPH: whg.write(source.graph),
        STATEMENT: _json(
            Statement(source.sha256, source.reading, request, maker(), question.runtimes[1:], source.second)
        ),
        **evidence_files(judge, report, str(request)),
        **{query_name(query): query.text.encode() for query in judge.sealed.queries},
    }


def read_manifest(folder: Path) -> Manifest:
    with within(folder / MANIFEST):
        text = decode(read_bytes(folder / MANIFEST))
        if (version := parse_json(text, dict).get("bundle")) not in FORMATS:
            raise InputError(f"it has format {version!r}, and this release reads {', '.join(FORMATS)}")
        return parse_json(text, Manifest)


def _listing(folder: Path) -> list[str]:
    """Of all that is in it, subfolders too. Links are not followed."""
    names = []
    for path in sorted(folder.iterdir()):
        inner = _listing(path) if path.is_dir() and not path.is_symlink() else []
        names += [f"{path.name}/{name}" for name in inner] or [path.name]
    return names


def _is_litter(path: Path) -> bool:
    return path.name in _LITTER and path.is_file()


def expect_replaceable(folder: Path) -> None:
    """A bundle replaces nothing but an empty folder, or an earlier bundle as it was written."""
    if folder.is_file() or os.path.realpath(folder) == os.getcwd():
        raise InputError(f"--proof: {folder} is in use for other files; name a new folder")
    with explained(f"write {folder}"):
        found = [name for name in _listing(folder) if not _is_litter(folder / name)] if folder.is_dir() else []
        with guarded():  # this glance does not make the manifest an input
            hashes = read_manifest(folder).files if MANIFEST in found else {}
        for name in found:
            path = folder / name
            is_plain = path.is_file() and not path.is_symlink()
            if not (is_plain and (name == MANIFEST or (name in hashes and hashes[name] == sha256(path.read_bytes())))):
                what = f"{name} has been changed" if name in hashes else f"such as {name}"
                raise InputError(f"--proof: {folder} is in use for other files ({what}); name a new folder")
            expect_unused(path)


def keep_bundle(folder: Path) -> None:
    """Its files are inputs, though it is the checker that reads them."""
    keep_inputs(folder / name for name in read_manifest(folder).files)


def write_bundle(folder: Path, files: Mapping[str, bytes]) -> None:
    expect_replaceable(folder)
    litter = [name for name in _listing(folder) if _is_litter(folder / name)] if folder.is_dir() else []
    write_folder(folder, files, litter)
