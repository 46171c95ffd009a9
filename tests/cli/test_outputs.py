"""No output replaces an input, another output, or what another run's report points at."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import prover
from prover import limits
from prover.errors import InputError
from prover.formats.files import read_bytes
from tests.support.documents import EXAMPLES

SYNTH = EXAMPLES / "synth.whg"


def dense(path, *weights):
    """A sum for each weight, of an input in 0..100."""
    net = prover.Builder()
    x = net.input([1], 0, 100, name="x")
    prover.save(net.build(*(net.dense(x, [[weight]]) for weight in weights)), path)
    return path


def files(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def split(prove):
    """An ONNX model with each tensor in a file of its own. No node reads `spare`."""
    weights = [numpy_helper.from_array(np.ones((2, 2), np.int8), name) for name in ("weights", "spare")]
    x, y = helper.make_tensor_value_info("x", TensorProto.INT8, [1, 2]), helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([helper.make_node("MatMulInteger", ["x", "weights"], ["y"])], "g", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    np.savez("in.npz", x=np.ones((1, 2), np.int8))
    os.symlink("weights", "link")


@pytest.mark.parametrize("target", ["weights", "spare", "link"])
@pytest.mark.parametrize(
    "words",
    [
        "m.onnx --html", "m.onnx --junit", "widths m.onnx -o", "convert m.onnx -o", "certify m.onnx -o",
        "run m.onnx in.npz -o", "explain m.onnx in.npz --html",
    ],
)  # fmt: skip
def test_no_output_replaces_a_models_data(prove, split, words, target):
    before = files()
    assert prove(*words.split(), target).refuses(f"{target} would overwrite an input")
    assert files() == before


def test_nor_does_the_api(split):
    before = files()
    for target in "m.onnx", "weights":
        with pytest.raises(InputError, match="would overwrite an input"):
            prover.certify("m.onnx", out=target)
    assert files() == before


def test_a_clash_found_late_costs_no_other_report(prove, split):
    weights = Path("weights").read_bytes()
    ran = prove(SYNTH, "m.onnx", "--html", "weights", "--junit", "all.xml")
    assert ran.refuses("would overwrite") and ran.says("proved:") and Path("weights").read_bytes() == weights
    assert "synth.whg" in Path("all.xml").read_text()


def test_no_output_replaces_a_kernel_table(prove):
    Path("tables/chip").mkdir(parents=True)
    Path(table := "tables/chip/add_binary.json").write_text('{"op_type": "Add", "op_list": []}')
    before = files()
    assert prove(SYNTH, "--kernels", "tables", "--junit", table).refuses("would overwrite an input")
    assert files() == before


def test_no_output_replaces_a_bundles_file(prove):
    assert prove(SYNTH, "--proof", "b").code == 0
    before = files()
    for name in before:
        assert prove("check", "b", "--junit", name).refuses("would overwrite an input")
    assert prove("b/graph.whg", "--proof", "b").refuses("would overwrite an input")
    assert prove(SYNTH, "--proof", "b", "--junit", "b/graph.whg").refuses("would overwrite another output")
    assert files() == before
    assert prove(SYNTH, "--proof", "b").code == 0


@pytest.mark.parametrize(
    "words",
    [
        "--html a --junit a", "--html a --junit ./x/../a", "--junit a -o a", "--html a --proof a", "--html out",
        "--proof a --out a", "--html a --out a/b",
    ],
)  # fmt: skip
def test_two_outputs_to_one_path_are_refused_before_any_work(prove, words):
    ran = prove("widths", SYNTH, *words.split())
    assert ran.refuses("would overwrite each other") and not ran.out and not files()


def test_a_device_takes_any_number_of_outputs(prove):
    assert prove(SYNTH, "--html", os.devnull, "--junit", os.devnull).code == 0


def test_an_output_that_fails_costs_no_other(prove):
    Path("page").mkdir()
    assert prove(SYNTH, "--html", "page", "--junit", "all.xml").refuses("cannot write page")
    assert Path("all.xml").is_file()


def found(prove, *arguments):
    return [claim.get("counterexample") for claim in prove(*arguments, "--json").report["claims"]]


def test_each_report_keeps_its_own_input(prove):
    (first,), before = found(prove, dense("a.whg", 3), "--bits", 8), files("out")
    (second,) = found(prove, "a.whg", "--bits", 8, "--input-range", "0:50")
    (third,) = found(prove, dense("b.whg", 3), "--bits", 8, "--input-range", "0:60")
    assert before.items() <= files("out").items()
    assert [np.load(path)["x"].item() for path in (first, second, third)] == [100, 50, 60]
    before = files("out")
    assert found(prove, "a.whg", "--bits", 8) == [first] and files("out") == before


@pytest.mark.parametrize(
    "options",
    [("--bits", 8, "--input-range", "0:1"), ("--bits", 8, "--ignore", "first"), ("--bits", 20), ("--bits", 20, SYNTH)],
)
def test_a_proof_removes_no_earlier_input(prove, options):
    net = prover.Builder()
    x = net.input([1], 0, 100)
    prover.save(net.build(net.dense(x, [[3]], name="first"), net.dense(x, [[1]])), "m.whg")
    assert prove("explain", "m.whg", found(prove, "m.whg", "--bits", 8)[0], "--bits", 8).code == 1
    assert prove("m.whg", dense("fine.whg", 1), "--bits", 8).code == 1
    before = files("out")
    assert prove("m.whg", *options).code == 0
    assert prover.prove("m.whg", bits=20, out="out").verdict == "proved"
    assert len(before) >= 3 and files("out") == before


def piped(data):
    os.mkfifo("pipe")

    def feed():
        with suppress(BrokenPipeError):
            Path("pipe").write_bytes(data)

    threading.Thread(target=feed, daemon=True).start()
    return Path("pipe")


def test_a_pipe_has_the_limit_of_a_file(prove, monkeypatch):
    monkeypatch.setattr(limits, "MOST_TEXT_BYTES", 100)
    assert prove(piped(SYNTH.read_bytes())).code == 0
    os.remove("pipe")
    with pytest.raises(InputError, match="larger than the limit of 2 MiB"):
        read_bytes(piped(bytes((2 << 20) + 1)), 2 << 20)


def test_a_piped_model_may_be_needed_twice(prove):
    assert prove("certify", dense("m.whg", 3), "-o", "cert.json").code == 0
    np.savez("in.npz", x=[1])
    ran = prove("explain", piped(Path("m.whg").read_bytes()), "in.npz", "--cert", "cert.json")
    assert ran.code == 3 and ran.says("no claim fails")
