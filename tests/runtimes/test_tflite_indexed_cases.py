"""The published faults and edges. A case that names no runtime speaks of the first that has its kernels."""

import json

import pytest

import prover
from tests.conftest import SHARED
from tests.support.documents import command

INDEXES = [SHARED / "data" / folder / "index.json" for folder in ("faults", "edges")]
CASES = [
    (index.with_name(case["file"]), case)
    for index in INDEXES
    for case in (json.loads(index.read_text()) if index.exists() else ())
    if case["file"].endswith(".tflite")
]
CODES = {"proved": {0}, "refuted": {1}, "not proved": {1, 3}}


def test_the_cases_are_there(shared):
    assert len(CASES) >= 58


@pytest.mark.slow
@pytest.mark.parametrize(("path", "case"), CASES, ids=[path.stem for path, _ in CASES])
def test_a_case_gets_its_verdict(capsys, tmp_path, path, case):
    arguments = [*case.get("args", ()), *(["--profile", case["profile"]] if case.get("profile") else ())]
    if not {"--runtime", "--profile"} & set(arguments):
        arguments += ["--runtime", prover.load(path).runtime]
    ran = command(capsys, path, *arguments, "--out", tmp_path)
    assert ran.code in CODES[case["verdict"]], ran.out + ran.err
