"""A bundle checks, alone and tied to its model and question, for as long as it is kept."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import prover
from prover.bundles import checking
from prover.bundles.ties import profile_digest, released_profiles
from prover.claims.profile_files import built_in, built_in_names
from prover.solver import Answer
from prover_checker import terms
from prover_checker.bundle import read_files
from tests.conftest import ROOT
from tests.support.bundles import copy_of, edit, whg_check
from tests.support.documents import EXAMPLES, command

STORED = Path(__file__).with_name("stored")
PROVED = ["bounds", "audit", "cone", "every-input", "enumeration", "linear", "split", "widths"]
ALONE = """
import runpy, sys
try:
    runpy.run_module("prover_checker", run_name="__main__")
finally:
    assert not [name for name in sys.modules if name.split(".")[0] in ("prover", "prover_encodings")]
"""


def check_alone(folder):
    """In a process that loads no module of the prover."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "proofs")}
    ran = subprocess.run([sys.executable, "-c", ALONE, folder], capture_output=True, text=True, env=environment)
    assert ran.stderr == ""
    return ran.returncode


def checked(capsys, *arguments):
    capsys.readouterr()
    return command(capsys, "check", *arguments, "--json")


@pytest.mark.parametrize("name", [*PROVED, "invariant", "quadratic"])
@pytest.mark.slow
def test_every_way_of_proving_leaves_evidence_that_checks(bundles, capsys, tmp_path, name):
    method, *arguments = bundles.commands[name]
    ran = command(capsys, *arguments, "--proof", tmp_path / "b", "--out", tmp_path / "out", "--json")
    assert method in {claim["method"] for claim in ran.report["claims"]}
    again = checked(capsys, tmp_path / "b")
    assert (again.code, again.report["findings"]) == (0, [])
    assert [claim["proved"] for claim in again.report["claims"]] == [claim["proved"] for claim in ran.report["claims"]]
    assert check_alone(tmp_path / "b") == 0
    assert read_files(tmp_path / "b") == read_files(bundles / name), "the same run writes the same bytes"


def test_a_refuted_run_checks_as_refuted_by_replay(bundles, capsys):
    ran = checked(capsys, bundles / "refuted")
    assert (ran.code, ran.report["verdict"], ran.report["findings"]) == (1, "refuted", [])
    code, out = whg_check(capsys, bundles / "refuted")
    assert code == 1 and "refuted: convT.acc of node 0 leaves -16384..16383" in out


@pytest.mark.parametrize("options", [["--profile", "x86-avx2"], ["--timeout", 0]])
def test_an_unknown_run_checks_as_unknown(capsys, tmp_path, options):
    assert command(capsys, EXAMPLES / "needle.whg", *options, "--proof", tmp_path / "b").code == 3
    assert checked(capsys, tmp_path / "b", "--model", EXAMPLES / "needle.whg").code == 3
    assert whg_check(capsys, tmp_path / "b")[0] == 3
    edit(tmp_path / "b", "manifest.json", lambda manifest: manifest.update(verdict="proved"))
    assert checked(capsys, tmp_path / "b").report["reason"] == "it says proved, but its evidence says unknown"


def test_a_proof_for_free_sizes_says_what_the_checker_cannot_confirm(bundles, capsys):
    ran = checked(capsys, bundles / "free")
    assert ran.code == 0
    assert ["unchecked" in claim for claim in ran.report["claims"]] == [False, True]
    code, out = whg_check(capsys, bundles / "free")
    assert code == 3 and "not checked in full: dense.acc of node 2" in out


def test_model_ties_the_bundle_to_its_file(bundles, capsys):
    ran = checked(capsys, bundles / "cone", "--model", EXAMPLES / "twins.whg")
    assert ran.code == 0 and any(note.startswith("tied to") for note in ran.report["notes"])
    ran = checked(capsys, bundles / "cone", "--model", EXAMPLES / "needle.whg")
    assert (ran.code, ran.report["verdict"]) == (1, "rejected")
    assert "is not about" in ran.report["reason"]


def test_model_accepts_only_the_assumptions_that_are_given_again(capsys, tmp_path):
    model, narrow = EXAMPLES / "synth.whg", ["--input-range", "0:0"]
    assert command(capsys, model, "--bits", 15, "--out", tmp_path / "out").code == 1
    ran = command(capsys, model, "--bits", 15, *narrow, "--proof", tmp_path / "b")
    assert ran.code == 0 and ran.out.endswith("under 1 assumption\n")
    assert "assumed (input-range)" in whg_check(capsys, tmp_path / "b")[1]
    assert [each["kind"] for each in checked(capsys, tmp_path / "b").report["assumptions"]] == ["input-range"]
    assert checked(capsys, tmp_path / "b", "--model", model, *narrow).code == 0
    for options in [], ["--input-range", "0:1"]:
        ran = checked(capsys, tmp_path / "b", "--model", model, *options)
        assert ran.code == 1 and "it was made assuming that input '0' lies in 0..0" in ran.report["reason"]
    assert command(capsys, "check", tmp_path / "b", *narrow).refuses("need --model")


def test_a_forger_cannot_hide_an_assumption_behind_an_earlier_release(capsys, tmp_path):
    model = EXAMPLES / "synth.whg"
    command(capsys, model, "--bits", 15, "--input-range", "0:0", "--proof", tmp_path / "b")
    edit(tmp_path / "b", "statement.json", lambda statement: statement.update(reading={}))
    assert "its graph is not that of" in checked(capsys, tmp_path / "b", "--model", model).report["reason"]
    edit(tmp_path / "b", "statement.json", lambda statement: statement.update(maker="another"))
    assert checked(capsys, tmp_path / "b", "--model", model).report["verdict"] == "refuted"


def test_claim_options_tie_the_bundle_to_a_question(bundles, capsys):
    for name, right, wrong in [
        ("cone", ["--bits", 21], ["--bits", 20]),
        ("bounds", ["--profile", "npu"], ["--profile", "acc32"]),
        ("audit", ["--cert", EXAMPLES / "synth.cert.json"], ["--cert", EXAMPLES / "synth.wrong.cert.json"]),
    ]:
        assert checked(capsys, bundles / name, *right).code == 0
        assert "and not just what was asked here" in checked(capsys, bundles / name, *wrong).report["reason"]


@pytest.mark.parametrize("options", [[], ["--profile", "native"]])
def test_native_is_the_question_that_no_option_asks(capsys, tmp_path, options):
    assert command(capsys, EXAMPLES / "synth.whg", *options, "--proof", tmp_path / "b").code == 0
    assert checked(capsys, tmp_path / "b", "--profile", "native").code == 0


def test_a_weak_profile_cannot_pass_for_a_built_in_one(capsys, tmp_path):
    (weak := tmp_path / "acc32.toml").write_text('[[rule]]\nstages = ["acc"]\nbits = 200\n')
    assert command(capsys, EXAMPLES / "twins.whg", "--profile", weak, "--proof", tmp_path / "b").code == 0
    assert checked(capsys, tmp_path / "b").report["reason"] == "its profile acc32 is not the built-in one"
    assert checked(capsys, tmp_path / "b", "--profile", weak).code == 0


@pytest.mark.parametrize("name", built_in_names())
def test_each_built_in_profile_is_on_the_list_of_released_ones(name):
    digest = profile_digest(built_in(name))
    assert digest in released_profiles(), f"add '{name} {digest}' to prover/bundles/released_profiles.txt"


def test_stray_files_are_ignored(bundles, capsys, tmp_path):
    folder = copy_of(bundles / "cone", tmp_path)
    for name in ".DS_Store", "queries/.DS_Store", "notes.txt":
        (folder / name).write_bytes(b"\0")
    assert checked(capsys, folder).code == whg_check(capsys, folder)[0] == 0


def test_a_bundle_replaces_only_a_bundle(bundles, capsys, tmp_path):
    folder = copy_of(bundles / "refuted", tmp_path)
    (folder / ".DS_Store").write_bytes(b"\0")
    assert command(capsys, EXAMPLES / "synth.whg", "--proof", folder).code == 0
    assert not (folder / "counterexamples").exists()
    (folder / "notes.txt").write_text("mine")
    assert command(capsys, EXAMPLES / "synth.whg", "--proof", folder).refuses("in use")
    assert (folder / "notes.txt").read_text() == "mine"


def test_writing_the_queries_otherwise_breaks_no_bundle(bundles, capsys, monkeypatch):
    folder, query = bundles / "cone", terms.Script.query

    def renamed(*arguments):
        found = query(*arguments)
        return found._replace(assumptions="(declare-const spare Bool)\n" + found.assumptions)

    monkeypatch.setattr(terms.Script, "query", renamed)
    assert checked(capsys, folder).code == whg_check(capsys, folder)[0] == 0


def test_what_cvc5_does_not_settle_is_named_and_not_passed(bundles, capsys, monkeypatch):
    monkeypatch.setattr(checking.solver, "ask_cvc5", lambda *_: Answer("unknown", "it gave up"))
    ran = checked(capsys, bundles / "bounds", "--solver", "cvc5")
    assert ran.code == 3
    assert ran.report["findings"][-1]["message"].endswith(".smt2 is not cross-checked: it gave up")


def test_cvc5_confirms_the_queries(bundles, capsys):
    ran = checked(capsys, bundles / "bounds", "--solver", "cvc5")
    assert ran.code == 0 and f"confirms {ran.report['queries']} of" in ran.report["notes"][-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        *(f"models/mlperf_{name}.tflite" for name in ("anomaly", "kws", "resnet8", "vww")),
        "tosa/net_cnn_int8/graph.tosa",
        "models/onnxzoo_shufflenet_v2_int8.onnx",
    ],
)
def test_bundles_of_published_models_check(capsys, tmp_path, shared, model):
    path, options = shared / "data" / model, ["--profile", "acc64"] * model.endswith(".onnx")
    assert command(capsys, path, *options, "--proof", tmp_path / "b").code == 0
    assert checked(capsys, tmp_path / "b", "--model", path).code == 0
    assert check_alone(tmp_path / "b") == 0


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for version in "version1", "version2", "version3", "comparisons":
        shutil.unpack_archive(STORED / f"{version}.tar.xz", folder / version, filter="data")
    return folder


@pytest.mark.parametrize("name", [*PROVED, "free", "refuted"])
@pytest.mark.parametrize("version", ["version1", "version2"])
def test_stored_bundles_still_check(capsys, stored, version, name):
    report = checked(capsys, stored / version / name).report
    assert (report["verdict"], report["findings"]) == ("refuted" if name == "refuted" else "proved", [])
    assert ("open_bits" in report) == (name == "widths")
    code, out = whg_check(capsys, stored / version / name)
    if version == "version1":
        assert code == 2 and "`prove check` reads older ones" in out
    else:
        assert code == {"refuted": 1, "free": 3}.get(name, 0)


@pytest.mark.parametrize(("name", "code"), [("invariant", 0), ("stream", 1)])
def test_stored_bundles_with_state_still_check(capsys, stored, name, code):
    ran = checked(capsys, stored / "version2" / name)
    assert (ran.code, ran.report["findings"], whg_check(capsys, stored / "version2" / name)[0]) == (code, [], code)


@pytest.mark.parametrize(("name", "bits", "code"), [("proved", 17, 0), ("refuted", 16, 1)])
def test_stored_bundles_with_parts_still_check(capsys, stored, name, bits, code):
    folder, model = stored / "version3" / name, stored / "version3/dense.tflite"
    for options in [], ["--model", model, "--runtime", "micro", "--runtime", "litert", "--bits", bits]:
        report = checked(capsys, folder, *options).report
        assert (report["verdict"], report["findings"]) == (name, [])
        assert [claim["runtimes"] for claim in report["claims"]] == [["micro", "litert"]]
    assert whg_check(capsys, folder)[0] == code


@pytest.mark.parametrize(
    ("name", "options", "code"),
    [
        ("itself", ["--model", "a.whg", "--other", "a.whg"], 0),
        ("equal", ["--model", "a.whg", "--other", "swapped.whg"], 0),
        ("within", ["--model", "a.whg", "--other", "biased.whg", "--tolerance", 1], 0),
        ("apart", ["--model", "a.whg", "--other", "biased.whg"], 1),
    ],
)
def test_stored_comparisons_still_check(capsys, monkeypatch, stored, name, options, code):
    monkeypatch.chdir(stored / "comparisons")
    for ran in checked(capsys, name), checked(capsys, name, *options):
        assert (ran.code, ran.report["findings"]) == (code, [])
    assert whg_check(capsys, Path(name))[0] == code


@pytest.mark.parametrize("model", ["matmul.onnx", "quantised.tflite"])
def test_a_stored_bundle_is_still_tied_to_its_model(capsys, stored, model):
    folder = stored / "version1" / Path(model).stem
    assert checked(capsys, folder).code == checked(capsys, folder, "--model", stored / "version1" / model).code == 0


def test_a_bundle_of_an_earlier_profile_is_good_for_what_it_asked(capsys, stored):
    """The new rules are a runtime's, whose graph takes the model's file."""
    profile, model = ["--profile", "arm-neon"], ["--model", stored / "version1/matmul.onnx"]
    for options, rules in ([], "old"), (profile, "old"), (profile + model, "new"):
        ran = checked(capsys, stored / "version1/matmul", *options)
        assert ran.code == 0
        assert (
            f"the profile arm-neon has changed since; this is the verdict on its {rules} rules"
            in ran.report["warnings"]
        )


def test_a_false_bundle_of_version_1_is_not_believed(capsys, stored, tmp_path):
    folder = copy_of(stored / "version1/refuted", tmp_path)
    edit(folder, "manifest.json", lambda manifest: manifest.update(verdict="proved"))
    assert checked(capsys, folder).report["verdict"] == "refuted"
    folder = copy_of(stored / "version1/cone", tmp_path)
    edit(folder, "manifest.json", lambda manifest: manifest.update(verdict="refuted"))
    assert checked(capsys, folder).report["reason"] == "it says refuted, but none of its counterexamples breaks a claim"


def test_a_bundle_outlives_a_change_in_how_its_graph_is_lowered(bundles, capsys, tmp_path, monkeypatch):
    folder, lower = copy_of(bundles / "cone", tmp_path), prover.graph.program.Program._lower

    def with_a_spare_stage(program, index, node):
        program._adopt([program.tensors[node.inputs[0]] + 1], index)
        return lower(program, index, node)

    monkeypatch.setattr(prover.graph.program.Program, "_lower", with_a_spare_stage)
    assert checked(capsys, folder).report["reason"] == "its program is not that of its graph"
    monkeypatch.setattr("prover.bundles.ties.maker", lambda: "a later release")
    ran = checked(capsys, folder)
    assert ran.code == 0 and "decided again" in json.dumps(ran.report["notes"])
