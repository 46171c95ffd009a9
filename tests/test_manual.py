"""The manual's commands run as printed, its links lead somewhere, and its signatures are the code's."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import click
import pytest

import prover
from docs import generate
from prover.cli.commands import commands
from prover.graph.model import AssumptionKind
from prover.verdicts.results import EXIT_CODES
from tests.support.documents import EXAMPLES, command

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def transcripts(page):
    """Each command that follows a `$`, with the lines that are shown of its output. `...` marks a gap."""
    for block in blocks(page, ""):
        for line, *shown in map(str.splitlines, re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]):
            yield shlex.split(line, comments=True), [each.removesuffix("...") for each in shown]


def templates(page):
    """The commands that stand for the reader's own."""
    lines = "".join(block for block in blocks(page, "", "yaml") if not block.startswith("$ "))
    for line in re.findall(r"^(?: +- run: )?(?:whg-)?prove (.*)", lines, re.MULTILINE):
        yield shlex.split(line.partition("&&")[0], comments=True)


def squeezed(text):
    return " ".join(text.split())


def signatures(functions):
    """Without types, which would only crowd the manual."""
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        yield f"{function.__name__}{inspect.Signature(bare)}".replace("'", '"')


def test_the_signatures_are_those_of_the_code():
    functions = [each for name in prover.__all__ if inspect.isfunction(each := getattr(prover, name))]
    methods = [each for name, each in vars(prover.Builder).items() if not name.startswith("_")]
    for block, public in zip(blocks("python.md", "text"), [functions, methods], strict=True):
        printed = [squeezed(each) for each in re.split(r"\n(?=\S)", block)]
        assert sorted(printed) == sorted(signatures(public))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (name or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/(\w+\.md)", PAGES["README.md"].read_text()))
    assert linked == PAGES.keys() - {"README.md", "CHANGELOG.md"}


def test_every_kind_of_assumption_is_explained():
    section = PAGES["reports.md"].read_text().partition("## Assumptions")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(.*?)` \|", section, re.MULTILINE)) == set(get_args(AssumptionKind))


def test_the_guides_plug_in_is_the_example():
    (shown,) = blocks("guide.md", "python")
    assert shown in (EXAMPLES / "acme.py").read_text()


def test_the_generated_tables_are_those_of_the_code():
    texts = {page: path.read_text() for page, path in PAGES.items()}
    assert sorted(name for text in texts.values() for name in generate.REGION.findall(text)) == sorted(generate.TABLES)
    assert not [page for page, text in texts.items() if generate.rewritten(text) != text], "run `make docs`"


def test_commands_on_the_readers_own_files_are_well_formed():
    found = [arguments for page in PAGES for arguments in templates(page)]
    assert len(found) > 10
    for first, *rest in found:
        name, arguments = (first, rest) if first in commands.commands else ("model", [first, *rest])
        commands.commands[name].parse_args(click.Context(commands.commands[name]), arguments)


@pytest.mark.parametrize("page", ["python.md", "state.md"])
def test_the_python_examples_run(page):
    (example,) = blocks(page, "python")
    exec(example, {})


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(transcripts(page))])
def test_transcripts_are_what_the_commands_print(page, request, tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLES, tmp_path / "checkout/proofs/examples")
    if any("../shared" in " ".join(words) for words, _ in transcripts(page)):
        (tmp_path / "shared").symlink_to(request.getfixturevalue("shared"))
    monkeypatch.chdir(tmp_path / "checkout")
    monkeypatch.setenv("COLUMNS", "120")
    for (program, *arguments), shown in transcripts(page):
        if program == "whg-check":
            done = subprocess.run([sys.executable, "-m", "prover_checker", *arguments], capture_output=True, text=True)
            code, printed = done.returncode, done.stdout
        else:
            ran = command(capsys, *arguments)
            code, printed = ran.code, ran.out
        codes = [
            EXIT_CODES[verdict] for verdict in ("refuted", "unknown") for line in shown if line.startswith(verdict)
        ]
        assert code == next(iter(codes), 0), printed
        rest = squeezed(printed)
        for line in map(squeezed, shown):
            assert line in rest, printed
            rest = rest[rest.index(line) + len(line) :]
