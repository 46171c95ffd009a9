"""Nothing that a reader takes for granted of an input is taken for granted of what `--state` feeds to it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import parser

import prover
from prover.formats import whg
from prover.graph.model import Assumption
from tests.support import tflite_files
from tests.support.tflite_files import Op, T

FED = {"s": "next"}


def saved(folder, text, **types):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 16]> g {text}')
    for name, kind in types.items():
        note = model.graph.quantization_annotation.add(tensor_name=name)
        note.quant_parameter_tensor_names.add(key="finn_datatype", value=kind)
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def typed(folder, step, kind="INT4"):
    text = f"""(float[1,1] x, float[1,1] s) => (float[1,1] y, float[1,1] next)
        <float[1,1] w = {{7}}, float lo = {{-8}}, float hi = {{7}}, float half = {{0.5}}>
        {{ y = MatMul(s, w)  total = Add(s, x)  {step} }}"""
    return saved(folder, text, x="BINARY", s=kind)


def verdicts(model, **question):
    """Read with the option, and converted before it."""
    graphs = prover.load(model, feedback=FED), prover.load(prover.load(model), feedback=FED)
    return [prover.prove(graph, timeout=20, **question).verdict for graph in graphs]


def broken(report):
    return {claim.site for claim in report.claims if claim.verdict == "refuted"}


@pytest.mark.parametrize("question", [{}, {"bits": 16}, {"profiles": ["acc32"]}], ids=str)
def test_a_fed_value_is_claimed_to_keep_its_type_whatever_is_asked(tmp_path, question):
    report = prover.prove(prover.load(typed(tmp_path, "next = Identity(total)"), feedback=FED), **question)
    assert (report.verdict, broken(report)) == ("refuted", {"fed.value"})


def test_a_fed_value_that_is_clamped_to_its_type_is_proved(tmp_path):
    assert verdicts(typed(tmp_path, "next = Clip(total, lo, hi)"))[0] == "proved"


def test_a_fed_value_between_two_of_its_type_is_refuted(tmp_path):
    report = prover.prove(prover.load(typed(tmp_path, "next = Mul(total, half)"), feedback=FED))
    assert broken(report) == {"fed.between"}


def test_a_type_without_zero_cannot_start_at_zero(tmp_path):
    report = prover.prove(prover.load(typed(tmp_path, "next = Identity(s)", "BIPOLAR"), feedback=FED))
    assert "start.between" in broken(report)


def test_a_graph_with_a_range_claims_it_of_what_is_fed():
    net = prover.Builder()
    x, s = net.input([1], 0, 1, name="x"), net.input([1], 0, 5, name="s")
    report = prover.prove(prover.load(net.build(net.add(x, s, name="next")), feedback=FED), bits=32)
    (failed,) = (claim for claim in report.claims if claim.verdict == "refuted")
    assert (failed.site, failed.counterexample.steps) == ("fed.value", 6)


CLAMPED = """(float[1,4] x, float[1,4] s) => (int32[1,4] y, float[1,4] next)
    <float lo = {-1}, float hi = {1}, int32 one = {1}, float scale = {0.5}, int8 zero = {0}>
    { c = Clip(s, lo, hi)  i = Cast<to = 6>(c)  y = Sub(i, one)  %s }"""


@pytest.mark.slow
def test_a_fed_float_may_be_a_nan(tmp_path):
    model = saved(tmp_path, CLAMPED % "next = Sqrt(x)")
    assert prover.prove(model).verdict == "proved"
    assert verdicts(model) == ["unknown", "unknown"]


def test_a_fed_float_that_was_dequantised_is_a_number(tmp_path):
    step = "q = QuantizeLinear(x, scale, zero)  next = DequantizeLinear(q, scale, zero)"
    assert verdicts(saved(tmp_path, CLAMPED % step)) == ["proved", "proved"]


def test_a_fed_float_of_a_tflite_model_may_be_a_nan(tmp_path):
    x, s, root, clamped = (T("float32", (1, 4)) for _ in range(4))
    whole, total = T("int32", (1, 4)), T("int32", (1, 4))
    operators = [Op("SQRT", [x], [root]), Op("RELU6", [s], [clamped]), Op("CAST", [clamped], [whole])]
    operators.append(Op("ADD", [whole, whole], [total]))
    (model := tmp_path / "m.tflite").write_bytes(tflite_files.write(*operators))
    graph = prover.load(model)
    feedback = {graph.labels[graph.inputs[1]]: graph.labels[graph.outputs[0]]}
    assert prover.prove(graph).verdict == "proved"
    assert prover.prove(prover.load(model, feedback=feedback), timeout=20).verdict == "unknown"


def test_a_fed_int64_is_no_index(tmp_path):
    text = """(int8[1] x, int64[1] s) => (int64[1] next, int32[1] z) <int64[1] k = {2305843009213693952}>
        { next = Add(s, k)  wide = Cast<to = 6>(x)  z = Add(wide, wide) }"""
    assert verdicts(saved(tmp_path, text)) == ["refuted", "unknown"]


def test_feeding_one_input_keeps_what_is_assumed_of_another_with_a_like_name():
    net = prover.Builder()
    x, s = net.input([1], 0, 9, name="x 's'"), net.input([1], 0, 99, name="s")
    graph = prover.load(net.build(net.add(x, s, name="next")), input_ranges={"x 's'": (0, 1)})
    assumed = prover.load(graph, feedback=FED).assumptions
    assert [(each.kind, each.subject) for each in assumed] == [("input-range", "x 's'"), ("state", "s")]


def test_a_graph_file_keeps_subjects_and_the_claim(tmp_path):
    graph = prover.load(typed(tmp_path, "next = Identity(total)"), feedback=FED)
    odd = replace(graph, assumptions=(*graph.assumptions, Assumption("shape", "it is square", "x")))
    for each, version in (graph, 2), (odd, 3):
        data = whg.write(each)
        assert np.frombuffer(data, "<u4", 1, data.rindex(b"WHGX") + 4) == version
        assert whg.read(data).assumptions == each.assumptions
        assert prover.prove(whg.read(data)).verdict == "refuted"
