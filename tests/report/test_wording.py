"""A report names what it has proved, leaves out what does not concern the run, and gives a step that helps."""

from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

import prover
from tests.support.documents import EXAMPLES, command
from tests.support.repository import codec, wake


@pytest.fixture
def prove(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    return lambda *arguments: command(capsys, *arguments)


def test_the_help_names_every_format_and_cuts_no_command_short(prove):
    ran = prove("--help")
    assert ran.says("TFLite", "ONNX", "PyTorch", "ExecuTorch", "QONNX", "TOSA", "WHG")
    assert "..." not in ran.out.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ("--profile ethos-u55", "proved on micro for the profile ethos-u55"),
        ("--profile ethos-u55 --profile cmsis-nn", "proved on micro for the profile ethos-u55; proved on cmsis-nn"),
        ("--profile native --runtime cmsis-nn", "proved on cmsis-nn"),
        ("--profile native --profile acc32", "proved on micro for the profiles native and acc32"),
        ("--profile acc32 --bits 8", "refuted on micro for --bits 8"),
    ],
)
def test_the_last_line_says_what_was_decided_and_where(prove, options, ending):
    wake("m.tflite", names=["only"])
    ran = prove("m.tflite", *options.split(), "--markdown", "r.md")
    assert ran.out.splitlines()[-1] == ending and ran.says(f"m.tflite: {ending}")
    assert ending in Path("r.md").read_text()


def test_a_format_with_no_runtimes_names_the_profile_too(prove):
    codec("m.whg")
    first, *_, last = prove("m.whg", "--profile", "acc32").out.splitlines()
    assert first == "m.whg: proved for the profile acc32" and last.endswith("every input, for the profile acc32")


@pytest.mark.parametrize(
    ("profile", "other", "words"),
    [("ethos-u55", "cmsis-nn", "what CMSIS-NN"), ("acc32", "int32-strict", "any order"), ("acc64", "native", "narrow")],
)
def test_a_note_does_not_deny_what_another_profile_covers(prove, profile, other, words):
    wake("m.tflite", names=["only"])
    alone = "m.tflite", "--profile", profile
    assert prove(*alone).says(words) and not prove(*alone, "--profile", other).says(words)


def test_a_note_does_not_deny_the_kernels_that_are_named(prove):
    wake("m.tflite", names=["only"])
    codec("m.whg")
    assert not prove("m.tflite", "--runtime", "cmsis-nn", "--profile", "native").says("does not cover")
    assert prove("m.whg", "--profile", "native").says("does not cover: what an optimised kernel does")


def test_a_compiled_model_is_sent_back_to_before_its_compiler(prove, shared):
    model = shared / "data/published/tflm_person_detect_vela.tflite"
    ran, mended = prove(model), prove("fix", model, "-o", "mended.tflite")
    assert ran.says("next: prove the model from before the compiler") and "memory plan" not in ran.out
    assert mended.says("advice prove the model from before the compiler") and "--ignore" not in ran.out + mended.out


def test_a_plug_in_is_offered_for_a_custom_operator_where_one_would_be_read(prove):
    wake("m.tflite", names=(), custom=True)
    x, y = (helper.make_tensor_value_info(name, TensorProto.INT8, [4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Decoder", ["x"], ["y"], domain="acme")], "g", [x], [y])
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("acme", 1)]
    onnx.save(helper.make_model(graph, opset_imports=versions, ir_version=9), "m.onnx")
    prove("convert", "m.tflite", "-o", "m.whg")
    for model in "m.tflite", "m.onnx":
        assert prove(model).says("Decoder in Python", "--plugin", "--ignore")
    assert prove("fix", "m.tflite", "-o", "mended.tflite").says("--plugin")
    converted = prove("m.whg")
    assert converted.says("--ignore Decoder") and "--plugin" not in converted.out


def test_a_mend_names_an_unnamed_tensor_by_its_layer(prove):
    assert prove("fix", EXAMPLES / "biased.whg", "--profile", "acc32", "-o", "m.whg").says("0 weights of hidden 1")


def test_words_agree_with_their_numbers(prove):
    codec("m.whg")
    assert prove("m.whg", "--bits", 8).says("1 of 1 claim can be broken")
    report = prover.prove("m.whg")
    first, second, *others = report.claims
    report.claims = [replace(first, verdict="unknown"), second, others[0]]
    assert report.reason == "1 of 3 claims is open"
    report.claims[1] = replace(second, verdict="unknown")
    assert report.reason == "2 of 3 claims are open"
