"""Published cases at the edges of the targets' arithmetic."""

import json

import pytest

from tests.conftest import SHARED
from tests.support.documents import command

INDEX = SHARED / "data/edges/index.json"
CASES = [case for case in json.loads(INDEX.read_text()) if case["topic"] == "targets"] if INDEX.exists() else []
CODES = {"proved": {0}, "refuted": {1}, "not proved": {1, 3}}


def test_the_cases_are_there(shared):
    assert len(CASES) >= 15


def marked(case):
    """Few inputs break a softmax, so that search is long."""
    return pytest.param(case, id=case["file"], marks=[pytest.mark.slow] * ("softmax" in case["file"]))


@pytest.mark.parametrize("case", list(map(marked, CASES)))
@pytest.mark.slow
def test_a_case_gets_its_verdict(capsys, tmp_path, case):
    model = INDEX.with_name(case["file"])
    assert command(capsys, model, *case["args"], "--out", tmp_path).code in CODES[case["verdict"]]
    if case["witness"]:
        explained = command(
            capsys, "explain", model, INDEX.with_name(case["witness"]), *case["args"], "--timeout", 1, "--out", tmp_path
        )
        assert explained.code in CODES[case["verdict"]]
        assert "allow 0..1" not in explained.out  # no width mends a kernel's requirement
