"""Whatever narrows a verdict, or leaves nothing to prove, is said by every command and in every output."""

import html
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.support.documents import EXAMPLES

NEEDLE, NARROWED = EXAMPLES / "needle.whg", ("--input-range", "0:9")


@pytest.mark.parametrize(
    "words", ["M", "widths M", "explain M in.npz", "certify M -o cert", "convert M -o graph", "check bundle"]
)
def test_the_terminal_lists_assumptions_and_its_last_line_counts_them(prove, monkeypatch, words):
    monkeypatch.setenv("COLUMNS", "200")
    np.savez("in.npz", x=[1, 2, 3, 4])
    assert prove(NEEDLE, *NARROWED, "--proof", "bundle").code == 0
    arguments = [NEEDLE if word == "M" else word for word in words.split()]
    ran = prove(*arguments, *NARROWED * ("M" in words))
    assert ran.says("assumed: input 'x'", "0..9") and ran.out.splitlines()[-1].endswith(", under 1 assumption")


def test_the_report_the_page_and_junit_have_them(prove):
    np.savez("in.npz", x=[1, 2, 3, 4])
    (assumption,) = prove(NEEDLE, *NARROWED, "--json", "--html", "a", "--junit", "junit").report["assumptions"]
    assert assumption["kind"] == "input-range" and "0..9" in assumption["text"]
    assert prove("explain", NEEDLE, "in.npz", *NARROWED, "--json", "--html", "b").report["assumptions"] == [assumption]
    for page in (html.unescape(Path(name).read_text()) for name in "ab"):
        assert assumption["text"] in page and "under 1 assumption" in page
    listed = [each.attrib for each in ElementTree.parse("junit").findall("testsuite/properties/property")]
    assert listed == [{"name": "assumption:input-range", "value": assumption["text"]}]
    assert prove(NEEDLE, "--json").report["assumptions"] == []


@pytest.mark.parametrize(
    ("op", "domain", "dtype"), [("MatMul", "", TensorProto.FLOAT), ("Mystery", "custom", TensorProto.INT8)]
)
def test_a_model_with_no_modelled_sum_gets_no_certificate(prove, op, domain, dtype):
    x, y = (helper.make_tensor_value_info(name, dtype, [2, 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node(op, ["x", "x"], ["y"], domain=domain)], "g", [x], [y])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("custom", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), "m.onnx")
    for models in ["m.onnx"], [NEEDLE, "m.onnx"]:
        ran = prove("certify", *models, "-o", "cert")
        assert ran.code == 3 and ran.says("nothing to certify") and not Path("cert").exists()
