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


ADDITIONS = {
    "a note": lambda: Path("p/notes.txt").write_text("mine"),
    "a hidden note": lambda: Path("p/.notes").write_text("mine"),
    "an empty folder": lambda: Path("p/later").mkdir(),
    "a link to a folder": lambda: Path("p/up").symlink_to(".."),
    "a link to nothing": lambda: Path("p/gone").symlink_to("nowhere"),
    "a change": lambda: Path("p/claims.json").write_text("my remarks"),
}


@pytest.mark.parametrize("addition", ADDITIONS)
def test_a_bundle_that_holds_anything_of_the_user_s_is_not_replaced(prove, addition):
    assert prove(SYNTH, "--proof", "p").code == 0
    ADDITIONS[addition]()
    before = files("p"), sorted(os.listdir("p"))
    assert prove(dense("m.whg", 1), "--proof", "p").refuses("in use for other files")
    assert (files("p"), sorted(os.listdir("p"))) == before


def test_a_new_bundle_keeps_a_file_manager_s_settings(prove):
    assert prove(SYNTH, "--proof", "p").code == 0
    Path("p/desktop.ini").write_text("mine")
    assert prove(dense("m.whg", 1), "--proof", "p").code == prove("check", "p", "--model", "m.whg").code == 0
    assert Path("p/desktop.ini").read_text() == "mine"


def test_the_old_bundle_stays_if_the_new_cannot_take_its_place(prove, monkeypatch):
    def rename(path, target):
        if path.name == "new":
            raise OSError(28, "No space left on device")
        os.rename(path, target)

    assert prove(SYNTH, "--proof", "p").code == 0
    before = files("p")
    monkeypatch.setattr(Path, "rename", rename)
    assert prove(dense("m.whg", 1), "--proof", "p").refuses("No space") and files("p") == before


def test_a_private_output_stays_private(prove):
    Path("page").touch(0o600)
    assert prove(SYNTH, "--html", "page").code == 0 and Path("page").stat().st_mode & 0o777 == 0o600


def test_nothing_is_replaced_where_there_are_no_hard_links(prove, monkeypatch):
    def link(draft, path):
        if "-hi-" not in path.name and "-lo-" not in path.name:
            path.write_text("another run's")
        raise PermissionError

    monkeypatch.setattr(os, "link", link)
    (path,) = found(prove, dense("m.whg", 3), "--bits", 8)
    assert np.load(path)["x"] == 100 and Path("out/0-dense.acc-hi.npz").read_text() == "another run's"


def test_a_log_that_is_open_as_an_output_is_added_to(prove):
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        assert prove(SYNTH, "--junit", f"/dev/fd/{log.fileno()}").code == 0
    assert Path("log").read_text().startswith("earlier\n<?xml")


def test_another_name_of_an_output_keeps_what_it_held(prove):
    Path("kept").write_text("mine")
    os.link("kept", "page")
    assert prove(SYNTH, "--html", "page").code == 0 and Path("kept").read_text() == "mine"
    os.link(dense("m.whg", 1), "twin")
    assert prove("m.whg", "--html", "twin").refuses("would overwrite an input")


def test_a_link_among_several_models_bundles_is_not_followed(prove):
    assert prove(SYNTH, "--proof", "signed").code == 0
    before = files("signed")
    Path("p").mkdir()
    Path("p/a").symlink_to("../signed")
    assert prove(dense("a.whg", 1), dense("b.whg", 1), "--proof", "p").refuses("p/a is a link")
    assert files("signed") == before and Path("p/b/manifest.json").exists()


def test_a_link_in_the_folder_of_inputs_is_not_followed(prove):
    Path("out").mkdir()
    Path("out/0-dense.acc-hi.npz").symlink_to("../elsewhere")
    (path,) = found(prove, dense("m.whg", 3), "--bits", 8)
    assert np.load(path)["x"] == 100 and not Path("elsewhere").exists()
