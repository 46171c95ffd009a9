"""The examples in `proofs/examples` are current, and do what their script says."""

import json
import runpy

import pytest

import prover
from tests.support.documents import EXAMPLES

SYNTH = EXAMPLES / "synth.whg"


def test_the_committed_files_are_current(tmp_path):
    runpy.run_path(EXAMPLES / "build.py")["build"](tmp_path)
    built = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(built) == 6
    assert built == {name: (EXAMPLES / name).read_bytes() for name in built}, "run proofs/examples/build.py"


def test_synth_has_the_samples_figures(shared):
    sample = json.loads((shared / "data/wai/int_synth.cert.json").read_text())
    ours = json.loads(json.dumps(prover.certify(SYNTH)))
    assert ours["verdict"] == sample["verdict"]
    for field in "inputs", "nodes", "name", "scalars":
        assert ours["graphs"][0][field] == sample["graphs"][0][field]


@pytest.mark.parametrize("exhaustive", [False, True])
def test_synth_fits_the_npu(exhaustive):
    assert prover.prove(SYNTH, profiles=["npu"], exhaustive=exhaustive).verdict == "proved"


def test_the_right_certificate_is_proved():
    assert prover.audit(EXAMPLES / "synth.cert.json", SYNTH).verdict == "proved"


def test_the_wrong_certificate_is_consistent_but_an_input_refutes_it():
    assert prover.audit(EXAMPLES / "synth.wrong.cert.json").verdict == "unknown"
    report = prover.audit(EXAMPLES / "synth.wrong.cert.json", SYNTH)
    (broken,) = (result for result in report.claims if result.verdict != "proved")
    assert not report.findings
    assert (broken.node, broken.site, broken.counterexample.value) == (0, "convT.acc", 20902)


def test_z3_proves_the_twins_where_intervals_cannot():
    intervals = prover.certify(EXAMPLES / "twins.whg")["graphs"][0]["nodes"][2]["intermediates"]["dense.acc"]
    report = prover.prove(EXAMPLES / "twins.whg", bits=21)
    assert intervals["bits"] == "27"
    assert (report.verdict, report.claims[-1].method) == ("proved", "exact cone")


@pytest.mark.slow
def test_the_needle_is_found():
    report = prover.prove(EXAMPLES / "needle.whg", bits=16)
    assert [result.verdict for result in report.claims] == ["proved", "proved", "refuted"]
    assert report.claims[-1].counterexample.inputs["x"].tolist() == [167, 42, 201, 90]
