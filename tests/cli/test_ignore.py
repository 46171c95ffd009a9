"""`--ignore` sets things aside as a stated assumption, and proves nothing by it."""

import html
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import prover
from tests.support.tflite_files import Op, T, constant, write

WIDE, NARROW = "net/block[1];wide:0", "net/out"
BITS = "--bits", 8


@pytest.fixture
def model(prove, monkeypatch):
    """Its first sum needs 11 bits, and its second 5."""
    monkeypatch.setenv("COLUMNS", "300")
    net = prover.Builder()
    x = net.input([1], 0, 9, name="x")
    prover.save(net.build(net.dense(x, [[100]], name=WIDE), net.dense(x, [[1]], name=NARROW)), "m.whg")
    return "m.whg"


@pytest.fixture
def detector(prove):
    """A sum, and then a custom operator."""
    nodes = [
        helper.make_node("MatMulInteger", ["x", "w"], ["sum"], "head"),
        helper.make_node("Decode", ["sum"], ["boxes"], "decoder", domain="custom"),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.UINT8, [1, 1])
    boxes = helper.make_tensor_value_info("boxes", TensorProto.INT32, [1, 1])
    graph = helper.make_graph(nodes, "g", [x], [boxes], [numpy_helper.from_array(np.ones((1, 1), np.uint8), "w")])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("custom", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), "d.onnx")
    return "d.onnx"


@pytest.mark.parametrize("pattern", [WIDE, "*[1]*", f"{WIDE}:dense.acc", "*wide*:*.acc"])
def test_a_layer_or_claim_is_set_aside(prove, model, pattern):
    assert prove(model, *BITS).code == 1
    report = prove(model, *BITS, "--ignore", pattern, "--json").report
    assert report["verdict"] == "proved" and [claim["name"] for claim in report["claims"]] == [NARROW]
    assert [each["kind"] for each in report["assumptions"]] == ["ignored"]
    assert "the format's own results" in report["assumptions"][0]["text"]
    assert report["ignored"] == [{"pattern": pattern, "claims": [{"node": 0, "site": "dense.acc"}], "not_modelled": []}]


@pytest.mark.parametrize("pattern", ["", "wide", "net/block[0-9]*", "net/ou?", "DENSE", "*.acc", f"{WIDE}:acc"])
def test_a_pattern_that_matches_nothing_is_an_error(prove, model, pattern):
    ran = prove(model, "--ignore", NARROW, "--ignore", pattern)
    assert ran.refuses(f"--ignore {pattern!r} matches no") and not ran.out


def test_a_star_does_not_run_from_a_layer_into_its_sites(prove, model):
    (ignored,) = prove(model, "--ignore", "*out*", "--json").report["ignored"]
    assert {claim["node"] for claim in ignored["claims"]} == {1}


@pytest.mark.parametrize("pattern", ["*", "dense", "*:*"])
def test_ignoring_everything_proves_nothing(prove, model, pattern):
    ran = prove(model, "--ignore", pattern)
    assert ran.code == 3 and ran.says("--ignore leaves no claim")


def test_a_custom_operator_is_set_aside_in_every_output(prove, detector):
    assert prove(detector).code == 3 and prove(detector, "--ignore", "head").code == 3
    ran = prove(detector, "--ignore", "Decode", "--html", "page", "--junit", "junit", "--proof", "bundle")
    assert ran.code == 0 and ran.out.endswith("under 1 assumption\n")
    (text,) = (each.text for each in prover.prove(detector, ignore="Decode").assumptions)
    assert "'Decode'" in text and ran.says(text) and text in html.unescape(Path("page").read_text())
    junit = ElementTree.parse("junit").getroot()
    assert junit.get("errors") == "0" and junit.find(".//property[@name='assumption:ignored']").get("value") == text
    assert prove("widths", detector, "--ignore", "decoder").code == 0
    alone = subprocess.run([sys.executable, "-m", "prover_checker", "bundle"], capture_output=True, text=True)
    assert alone.returncode == 0 and f"assumed (ignored): {text}" in alone.stdout


def test_no_later_proof_rests_on_an_ignored_claim():
    """The product is never negative, unless it wraps."""
    net = prover.Builder()
    x = net.input([1], 0, 2**32)
    square = net.multiply(x, x, name="square")
    graph = net.build(net.dense(net.clamp(square, -1000, 1), [[1]], name="later"))
    assert prover.run(graph, {"0": [2**32 - 1]})["later"].tolist() == [-1000]
    report = prover.prove(graph, bits=4, profiles="native", ignore=["square"], timeout=5)
    assert [(r.name, r.claim.source) for r in report.claims if r.verdict != "proved"] == [("later", "--bits 4")]


def test_of_several_models_one_must_match(prove, model, detector):
    ran = prove(model, detector, "--ignore", "Decode", "--json", "--proof", "bundles")
    assert ran.code == 0 and [len(json.loads(line)["assumptions"]) for line in ran.out.splitlines()] == [0, 1]
    for options in (), ("--ignore", "Decode"):
        assert prove("check", "bundles/m", "--model", model, *options).code == 0
    ran = prove(model, detector, "--ignore", "Decode", "--ignore", "Encode")
    assert ran.refuses("'Encode'", "any of the models") and ran.out.splitlines()[-1].startswith("error:")


def test_a_bundle_is_tied_to_what_was_ignored(prove, model):
    ignore, tied = ("--ignore", WIDE), ("check", "bundle", "--model", model)
    assert prove(model, *BITS, *ignore, "--proof", "bundle").code == 0
    assert prove(*tied, *ignore).code == prove(*tied, *BITS, *ignore).code == 0
    assert prove("check", "bundle").says("assumed:", WIDE, "under 1 assumption")
    for ran in prove(*tied), prove(*tied, *BITS), prove("check", "bundle", *BITS):
        assert ran.code == 1 and ran.says("rejected", "made with --ignore")
    assert prove(*tied, *ignore, "--ignore", NARROW).says("rejected", "made without --ignore")
    assert prove(*tied, *ignore, "--ignore", "nothing").refuses("matches no")


def test_explain_fix_and_audit_take_it(prove, model):
    mended = prove("fix", model, "-o", "fixed.whg", *BITS, "--ignore", WIDE)
    assert mended.code == 0 and mended.says("assumed:") and Path("fixed.whg").read_bytes() == Path(model).read_bytes()
    np.savez("in.npz", x=[9])
    assert [prove("explain", model, "in.npz", *BITS, *more).code for more in ((), ("--ignore", WIDE))] == [1, 3]
    certificate = prover.certify(model)
    audited = prover.audit(certificate, model, ignore=WIDE)
    assert audited.verdict == "proved" and {claim.name for claim in audited.claims} == {NARROW}


def test_a_kernels_fault_is_set_aside_by_its_site(prove):
    x, y, z = (T("int16", (1, 1, 1, 1), 1.0) for _ in range(3))
    weights, bias = constant([[[[1]]]], "int8", 1.0), constant([5], "int32", 1.0)
    strides = {"strideH": 1, "strideW": 1}
    faulty = Op("TRANSPOSE_CONV", [constant(y.shape), weights, x, bias], [y], "TransposeConv", strides)
    Path("m.tflite").write_bytes(write(faulty, Op("ADD", [y, y], [z], "Add")))
    model = "m.tflite", "--runtime", "micro"
    assert prove(*model).code == 1
    ran = prove(*model, "--ignore", "TRANSPOSE_CONV:kernel.bias_type")
    assert ran.code == 0 and ran.says("sets aside: kernel.bias_type and what is not modelled in node 0")
    assert prove(*model, "--ignore", "ADD:out").code == 1


def test_the_index_of_a_page_of_several_models_has_their_assumptions(prove, model, detector):
    assert prove(model, detector, "--ignore", "Decode", "--html", "page").code == 0
    index = html.unescape(Path("page").read_text()).partition("<nav>")[2].partition("</nav>")[0]
    _, plain, assuming = index.split("<tr>")
    assert ">proved<" in plain and "assum" not in plain
    assert ">proved, under 1 assumption<" in assuming and "--ignore 'Decode' sets aside" in assuming
