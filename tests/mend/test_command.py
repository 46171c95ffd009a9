"""`prove fix` on the command line, the line that `explain` ends with, and both in the Python API."""

import json
import os
import shlex
from dataclasses import replace

import numpy as np
import pytest

import prover
from prover.decide.decider import decide_covered
from prover.mend import mender


def saved(path, weights=((126, 126), (1, 2)), bias=0, **options):
    """With --bits 16, its first channel fails."""
    net = prover.Builder()
    layer = net.dense(net.input([2], 0, 255, name="x"), weights, bias, **{"shift": 8, "name": "y"} | options)
    prover.save(net.build(layer), path)
    return path


@pytest.fixture
def model(tmp_path):
    return saved(tmp_path / "m.whg")


@pytest.fixture
def lossy(tmp_path):
    return saved(tmp_path / "lossy model.whg", [[127, 2]], 1, shift=4)


def test_the_report(prove, model, tmp_path):
    np.savez(tmp_path / "own.npz", x=np.array([3, 4]))
    done = prove("fix", model, "--bits", 16, "-o", "out.whg", "--json", "--data", "own.npz", "--max-steps", 0)
    (change,), rows = done.report["changes"], {row["inputs"]: row for row in done.report["comparisons"]}
    assert (done.code, done.report["verdict"], done.report["output"]) == (0, "proved", "out.whg")
    assert [change[key] for key in ("node", "kind", "channels", "steps", "effect")] == [0, "rescale", [0], 0, "none"]
    assert [(name, row["changed"]) for name, row in rows.items()] == [
        ("counterexamples", 1),
        ("seeded", 0),
        ("your data", 0),
    ]
    wrapped = rows["counterexamples"]
    assert int(wrapped["before"]) == int(wrapped["after"]) - 256 and wrapped["after"] == wrapped["exact"]
    assert prove("out.whg", "--bits", 16).code == 0


def test_a_proved_model_is_copied(prove, model, tmp_path):
    done = prove("fix", model, "-o", "out.whg")
    assert done.code == 0 and "copied unchanged" in done.out
    assert (tmp_path / "out.whg").read_bytes() == model.read_bytes()


def test_a_costly_mend_needs_leave_and_a_refusal_leaves_the_output_alone(prove, lossy, tmp_path):
    (output := tmp_path / "out.whg").write_text("mine")
    done = prove("fix", lossy, "--bits", 15, "-o", output, "--json")
    (obstacle,) = done.report["unmended"]
    assert (done.code, done.report["output"], done.report["changes"], output.read_text()) == (1, None, [], "mine")
    assert prove("fix", lossy, "--bits", 15, "-o", output, "--max-steps", obstacle["steps"] - 1).code == 1
    assert prove("fix", lossy, "--bits", 15, "-o", output, *obstacle["advice"].split()[:2]).code == 0


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_input_is_never_replaced(prove, model, tmp_path, link):
    before, output = model.read_bytes(), tmp_path / ("link.whg" if link else "../" + tmp_path.name + "/m.whg")
    if link:
        link(model, output)
    done = prove("fix", model, "--bits", 16, "-o", output)
    assert done.code == 2 and "overwrite an input" in done.err
    with pytest.raises(prover.InputError, match="overwrite an input"):
        prover.fix(model, output, bits=16)
    assert model.read_bytes() == before


@pytest.mark.parametrize(("output", "words"), [(".", "folder"), ("out.cc", "C source"), ("out.onnx", "is WHG")])
def test_an_output_of_another_kind_is_refused(prove, model, output, words):
    done = prove("fix", model, "--bits", 16, "-o", output)
    assert done.code == 2 and words in done.err


@pytest.mark.parametrize(("step", "bits"), [("search", 16), ("comparisons", 16), ("editor_of", 32)])
def test_an_interrupt_writes_nothing_and_is_no_success(prove, model, tmp_path, monkeypatch, step, bits):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(mender, step, interrupt)
    done = prove("fix", model, "--bits", bits, "-o", "out.whg", "--json")
    assert done.code in (1, 3) and done.report["stopped"] == "interrupt" and not (tmp_path / "out.whg").exists()


def test_no_time_writes_nothing(prove, model, tmp_path):
    done = prove("fix", model, "--bits", 16, "-o", "out.whg", "--timeout", 1e-6)
    assert done.code == 3 and "nothing was written" in done.out and not (tmp_path / "out.whg").exists()


def test_a_certificate_is_not_mended_for(prove, model, tmp_path):
    certificate = prover.certify(model, out=tmp_path / "right.json")
    assert prove("fix", model, "--cert", "right.json", "-o", "copy.whg").code == 0
    (tmp_path / "wrong.json").write_text(json.dumps(certificate).replace("64260", "64000"))
    done = prove("fix", model, "--cert", "wrong.json", "-o", "out.whg")
    assert done.code == 1 and "prove certify" in done.out


def test_explain_ends_with_a_command_that_mends_the_model(prove, lossy, tmp_path):
    np.savez("in.npz", x=np.array([250, 0]))
    last = prove("explain", lossy, "in.npz", "--bits", 15, "--input-range", "0:250").out.splitlines()[-1]
    program, *arguments = shlex.split(last)
    assert program == "prove" and "--max-steps" in last and prove(*arguments).code == 0
    assert prove("lossy model-fixed.whg", "--bits", 15, "--input-range", "0:250").code == 0
    (tmp_path / "lossy model-fixed.whg").unlink()
    report = prover.explain(lossy, {"x": np.array([250, 0])}, bits=15)
    assert prove(*shlex.split(report.to_dict()["explanation"]["fix"])[1:]).code == 0


def test_explain_offers_no_command_while_another_node_cannot_be_mended(prove, tmp_path):
    net = prover.Builder()
    x, wide = net.input([2], 0, 255, name="x"), net.input([1], 0, 1 << 40, name="wide")
    layer = net.dense(x, [[126, 126]], (1 << 63) - 99, shift=63)
    prover.save(net.build(layer, net.multiply(wide, wide, name="square")), tmp_path / "m.whg")
    np.savez("in.npz", x=np.array([255, 255]), wide=np.array([0]))
    assert "prove fix" not in prove("explain", "m.whg", "in.npz").out
    last = prove("explain", "m.whg", "in.npz", "--ignore", "square").out.splitlines()[-1]
    assert "--ignore square" in last and prove(*shlex.split(last)[1:]).code == 0
    assert prover.fix("m.whg", "out.whg", ignore="square").assumptions


def test_check_in_the_python_api(prove, model, lossy):
    assert prove(model, "--bits", 17, "--proof", "bundle").code == 0
    assert prover.check("bundle", model=model, bits=17).verdict == "proved"
    assert prover.check("bundle", model=lossy).verdict == "rejected"
    assert prover.check("bundle", bits=16).verdict == "rejected"


@pytest.mark.parametrize("claims", [("--runtime", "micro"), ("--profile", "cmsis-nn")])
def test_what_a_kernels_fault_gives_is_not_known(prove, shared, claims):
    model = shared / "data/edges" / ("dense_bias.tflite" if "cmsis-nn" in claims else "bias_type.tflite")
    rows = prove("fix", model, *claims, "-o", "out.tflite", "--json").report["comparisons"]
    assert [(row["changed"], row["before"]) for row in rows] == [(None, None)] * 2
    assert prove("fix", model, *claims, "-o", "out.tflite").says("seeded not known")


def test_skipped_inputs_are_counted(prove, model, tmp_path):
    np.savez(tmp_path / "own.npz", x=np.array([[3, 4], [3, 10**6], [10**6, 4]]))
    arguments = "fix", model, "--bits", 16, "-o", "out.whg", "--data", "own.npz"
    row = prove(*arguments, "--json").report["comparisons"][-1]
    assert (row["inputs"], row["count"], row["skipped"]) == ("your data", 1, 2)
    assert prove(*arguments).says("skipped 2 of 3: your data")


@pytest.mark.parametrize(("twin", "code", "stopped"), [("overflow", 1, None), ("safe", 3, "timeout")])
def test_a_step_that_runs_out_is_not_called_the_time_limit(prove, shared, monkeypatch, twin, code, stopped):
    def cut_short(*arguments, **options):
        decisions, whole = decide_covered(*arguments, **options)
        for report in whole, *(decision.report for decision in decisions):
            report.stopped, report.claims[0] = "timeout", replace(report.claims[0], verdict="unknown")
        return decisions, whole

    monkeypatch.setattr(mender, "decide_covered", cut_short)
    arguments = "fix", shared / f"data/edges/svdf_{twin}.tflite", "--runtime", "micro", "-o", "out.tflite"
    done = prove(*arguments)
    assert done.code == code and not done.says("time limit") and done.says("its share of --timeout") == bool(stopped)
    assert prove(*arguments, "--json").report.get("stopped") == stopped


def test_a_scale_past_float32_is_no_mend(prove, tmp_path):
    """Its sum is some 2^130 times too large."""
    net = prover.Builder()
    x = net.input([64], 0, 2**63 - 1)
    prover.save(net.build(net.dense(x, [[2**63 - 1] * 64], multiplier=2**62, shift=1)), tmp_path / "huge.whg")
    done = prove("fix", "huge.whg", "--bits", 2, "--timeout", 20, "-o", "out.whg")
    assert done.code == 1 and done.says("not mended")
