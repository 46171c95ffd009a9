"""The published cases, and fresh ones from Arm's generator."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import prover
from prover.errors import InputError
from prover.graph.run import run_graph
from tests.support.tosa_reference import VALID, first_failure, published_cases, reference_run

# The requirement that a witness breaks, as the data set words it and as a site.
SITES = {
    "result": ("out", "negate.y"),
    "shift amount": ("shift.amount",),
    "value range for shift": ("rq.x",),
    "shifted product": ("mul.q",),
    "divisor is zero": ("divide.abs_divisor",),
    "partial sum": ("conv.partial", "matmul.partial", "pool.partial", "sum.partial"),
    "index": ("gather.index",),
    "bias add": ("conv.acc",),
    "output zero point add": ("rq.y",),
    "scale16 result": ("rq.q",),
    "slope": ("table.slope",),
}


def _arrays(folder, files):
    return {name: np.load(folder / file) for name, file in files.items()}


@pytest.mark.parametrize("form", ["graph.json", "graph.tosa"])
@pytest.mark.slow
def test_published_runs_give_their_outputs_or_break_their_requirement(shared, form):
    checked = 0
    for folder, case in published_cases(shared):
        if form not in case["files"]:
            continue
        if form == "graph.tosa" and case["tosa_version"] < "0.80":
            with pytest.raises(InputError, match="print it as JSON with `flatc"):
                prover.load(folder / form)
            continue
        graph = prover.load(folder / form)
        assert all(node.operator.modelled for node in graph.nodes), folder.name
        for run in case["runs"]:
            arrays = _arrays(folder, run["inputs"])
            failure = first_failure(graph, arrays)
            if run["spec_result"] == "valid":
                assert failure is None, folder.name
                found = run_graph(graph, arrays)
                for name, expected in _arrays(folder, run["expected"]).items():
                    # Two results that INEXACT_ROUND allows are within its bound of the same real number.
                    slack = 1 + (np.abs(expected.astype(np.int64)) >> 21) if "inexact" in case else 0
                    assert found[name].shape == expected.shape, folder.name
                    assert (np.abs(found[name].astype(np.int64) - expected) <= slack).all(), folder.name
            else:
                operator, rule = run["violates"].split(": ")
                assert failure.startswith(tuple(f"{operator} {site}" for site in SITES[rule])), folder.name
            checked += 1
    assert checked > 200


@pytest.mark.slow
def test_generated_cases_run_as_the_reference_model_does_and_error_cases_are_refused(tmp_path):
    operators = "argmax|avg_pool2d|c(ast|lamp|oncat|ond_if)|m(atmul|ax_pool2d|ul)|negate|reduce_sum"
    operators += "|res(cale|hape)|scatter|select|slice|table|tile|transpose|while_loop"
    extensions = [f"tosa-ext-{name}" for name in ("int16", "int4", "doubleround", "controlflow")]
    (tmp_path / "selection.json").write_text("{}")
    command = [Path(sys.executable).with_name("tosa_verif_build_tests"), "-o", tmp_path / "cases", "--seed", "7"]
    command += ["--tosa-version", "1.0.2", "--filter", f"^({operators})$", "--profile", "tosa-pro-int"]
    command += ["--extension", *extensions, "--test-type", "both", "--no-special-tests", "--tensor-dim-range", "1,5"]
    command += ["--test-selection-config", tmp_path / "selection.json", "--maximum-tests", "1"]
    subprocess.run([*command, "--target-rank", "3", "4"], check=True, capture_output=True)
    counts = {True: 0, False: 0}
    for folder in sorted(tmp_path.glob("cases/*/*")):
        description = json.loads((folder / "desc.json").read_text())
        counts[description["expected_failure"]] += 1
        if description["expected_failure"]:
            with pytest.raises(InputError, match="ERROR_IF"):
                prover.load(folder / "test.tosa")
            continue
        graph = prover.load(folder / "test.tosa")
        arrays = _arrays(folder, dict(zip(description["ifm_name"], description["ifm_file"], strict=True)))
        outcome, expected = reference_run(folder / "test.tosa", arrays, description["ofm_name"], tmp_path)
        assert (outcome, first_failure(graph, arrays)) == (VALID, None), folder.name
        for name, values in run_graph(graph, arrays).items():
            np.testing.assert_array_equal(values, expected[name], folder.name)
    assert min(counts.values()) > 30
