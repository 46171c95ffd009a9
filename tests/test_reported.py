"""Each reported case gets its verdict from the command line, and its witness shows the break."""

import json

import pytest

from tests.conftest import SHARED
from tests.support.documents import command

TOPICS = ["verdicts", "runtimes", "fpga", "signal"]

FOLDER = SHARED / "data/reported"
INDEX = json.loads((FOLDER / "index.json").read_text()) if FOLDER.is_dir() else []
CASES = [case for case in INDEX if case["topic"] in TOPICS or case["file"].endswith(".onnx")]

PROVED, REFUTED, UNKNOWN = 0, 1, 3
EXIT_CODES = {
    "proved": {PROVED},
    "refuted": {REFUTED},
    "not proved": {REFUTED, UNKNOWN},
    "decided": {PROVED, REFUTED},
}


def label(case):
    return " ".join([case["file"], *case["args"]])


@pytest.fixture
def prove(shared, capsys, tmp_path, monkeypatch):
    """Runs a command with a case's arguments, among which a file's name means that file of the folder."""
    monkeypatch.chdir(tmp_path)

    def run(case, *arguments):
        options = (FOLDER / word if (FOLDER / word).is_file() else word for word in case["args"])
        return command(capsys, *arguments, *options)

    return run


def test_each_topic_has_cases(shared):
    assert set(TOPICS) <= {case["topic"] for case in INDEX}


@pytest.mark.parametrize("case", CASES, ids=label)
def test_a_case_gets_its_verdict(prove, case):
    ran = prove(case, FOLDER / case["file"])
    assert ran.code in EXIT_CODES[case["verdict"]], ran.out + ran.err


def witnessed():
    """Explaining a fault of an hls4ml design takes some seconds."""
    for case in (case for case in CASES if case["witness"]):
        yield pytest.param(case, id=label(case), marks=[pytest.mark.slow] * ("--hls4ml" in label(case)))


@pytest.mark.parametrize("case", list(witnessed()))
def test_a_witness_breaks_a_claim(prove, case):
    ran = prove(case, "explain", FOLDER / case["file"], FOLDER / case["witness"])
    assert ran.code == REFUTED, ran.out + ran.err
