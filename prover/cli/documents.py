"""The files that tell of a whole run."""

import hashlib
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from prover import guard
from prover.claims.profile_files import BUILT_IN
from prover.report.cases import Record

if TYPE_CHECKING:
    from prover.explanation.story import Explanation
    from prover.report.sketch import Sketch


@dataclass(frozen=True)
class Documents:
    html: Path | None = None
    junit: Path | None = None
    sarif: Path | None = None
    markdown: Path | None = None

    @property
    def by_option(self) -> dict[str, Path | None]:
        return {f"--{name}": path for name, path in vars(self).items()}

    def makers(
        self, record: Record, sketches: "list[Sketch | None]", verbose: bool, explanation: "Explanation | None" = None
    ) -> Iterator[tuple[str, Path, Callable[[], bytes]]]:
        """Of each that was asked for: its option, its path, and what makes it. Each case has a sketch."""
        makers = {
            "--html": lambda: _page(record, sketches, explanation),
            "--junit": lambda: _junit(record, verbose),
            "--sarif": lambda: _sarif(record),
            "--markdown": lambda: _markdown(record),
        }
        return ((option, path, makers[option]) for option, path in self.by_option.items() if path)


def _page(record: Record, sketches: "list[Sketch | None]", explanation: "Explanation | None") -> bytes:
    from prover.report.page import Provenance, Section, page
    from prover.report.sketch import Sketch

    sections = [Section(case, each or Sketch(), explanation) for case, each in zip(record.cases, sketches, strict=True)]
    return page(sections, record, Provenance(shlex.join(["prove", *click.get_current_context().obj]), _digests()))


def _digests() -> dict[Path, str]:
    """The SHA-256 of each of the user's files that the run has read."""
    digests = {path: hashlib.sha256(data).hexdigest() for path, data in guard.piped().items()}
    for path in (path for path in guard.inputs() if path.parent != BUILT_IN):
        with suppress(OSError), path.open("rb") as file:
            digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _junit(record: Record, verbose: bool) -> bytes:
    from prover.report.junit import junit

    return junit(record, verbose)


def _sarif(record: Record) -> bytes:
    from prover.cli.configuration import repository_root
    from prover.report.sarif import sarif

    return sarif(record, repository_root())


def _markdown(record: Record) -> bytes:
    from prover.report.markdown import markdown

    return markdown(record)
