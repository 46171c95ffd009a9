"""Bundles for several runtimes. Together their parts must answer all that the reader asks."""

import json
import shutil

import pytest

import prover
from prover.errors import InputError
from prover.sources import source
from tests.support.bundles import copy_of, edit, mend, two_kernels, whg_check
from tests.support.documents import command

BOTH = "--runtime", "micro", "--runtime", "litert"
SECOND = "runtimes/litert/"


@pytest.fixture
def made(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(two_kernels())
    for runtime in "micro", "litert":
        (tmp_path / f"{runtime}.toml").write_text(f'runtime = "{runtime}"\n')

    def make(*options, code=0, name="proof"):
        assert command(capsys, "m.tflite", *options, "--proof", name).code == code
        return tmp_path / name

    return make


def verdict(capsys, folder, *options):
    report = command(capsys, "check", folder, "--model", "m.tflite", *options, "--json").report
    return report["verdict"] if report["verdict"] == "proved" else f"{report['verdict']}: {report.get('reason')}"


def with_parts(folder, parts):
    edit(folder, "manifest.json", lambda manifest: manifest.update(bundle="prover-bundle/3", parts=parts))


def joined(first, second):
    shutil.copytree(second, first / SECOND)
    mend(first)
    with_parts(first, {"": "proved", SECOND: "proved"})
    return first


@pytest.mark.parametrize(
    "options",
    [
        BOTH,
        (*BOTH, "--bits", 17),
        (*BOTH, "--bits", 17, "--profile", "litert.toml"),
        (*BOTH, "--ignore", "RESHAPE"),
        ("--bits", 17, "--profile", "litert.toml"),
        ("--profile", "micro.toml", "--profile", "litert.toml"),
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_a_bundle_checks_with_the_options_that_made_it(capsys, made, options):
    folder = made(*options)
    assert json.loads((folder / "manifest.json").read_text())["parts"] == {"": "proved", SECOND: "proved"}
    assert verdict(capsys, folder, *options) == "proved"
    code, out = whg_check(capsys, folder)
    assert code == 0 and f"part ./{SECOND}: proved" in out


def test_each_part_is_checked(capsys, made):
    folder = made(*BOTH, "--bits", 16, code=1)
    assert verdict(capsys, folder).startswith("refuted") and whg_check(capsys, folder)[0] == 1
    folder = made(*BOTH, "--bits", 17, name="true")
    edit(folder, SECOND + "claims.json", lambda claims: claims["outcomes"][0]["claim"].update(limit=[0, 0]))
    assert "does not prove its claim" in verdict(capsys, folder)
    assert "does not prove its claim" in whg_check(capsys, folder)[1]


def test_a_runtime_that_a_profile_added_was_not_asked_the_rest(capsys, made):
    question = "--bits", 17, "--profile", "litert.toml"
    assert "and not just what was asked" in verdict(capsys, made(*question), *question, "--runtime", "litert")


def test_a_part_cannot_answer_an_easier_question(capsys, made):
    folder = joined(made("--runtime", "micro", "--bits", 17), made("--runtime", "litert", "--bits", 18, name="other"))
    assert "it answers --bits 18, and not just" in verdict(capsys, folder, *BOTH, "--bits", 17)


def test_a_part_cannot_leave_out_the_certificate(capsys, made):
    assert command(capsys, "certify", "m.tflite", "--runtime", "micro", "-o", "m.json").code == 0
    folder = joined(made("--runtime", "micro", "--cert", "m.json"), made("--runtime", "litert", name="other"))
    assert "and not just what was asked" in verdict(capsys, folder, "--runtime", "litert", "--cert", "m.json")


def test_a_part_cannot_set_more_aside(capsys, made):
    folder = joined(made("--runtime", "micro"), made("--runtime", "litert", "--ignore", "FULLY*", name="other"))
    assert "it was made with --ignore 'FULLY*'" in verdict(capsys, folder)


def test_a_bundle_must_cover_the_runtimes_and_profiles_that_are_named(capsys, made):
    folder = made("--runtime", "micro")
    assert "it is for the runtime micro, and not litert" in verdict(capsys, folder, *BOTH)
    assert command(capsys, "check", folder).says("it says nothing of litert")
    assert "does not answer the profile micro" in verdict(capsys, made(*BOTH, name="both"), "--profile", "micro.toml")


def test_one_graph_does_not_stand_for_another(capsys, made):
    edit(folder := made("--runtime", "micro"), "statement.json", lambda statement: statement.update(alike=["litert"]))
    assert "its graph is not that of m.tflite on litert" in verdict(capsys, folder, *BOTH)


def test_one_runtime_has_one_part(capsys, made):
    folder = joined(made("--runtime", "micro"), made("--runtime", "micro", name="other"))
    assert "it answers twice for one runtime" in verdict(capsys, folder)


def test_a_graph_for_no_runtime_is_no_part_and_like_none(bundles, capsys, tmp_path):
    folder = joined(copy_of(bundles / "bounds", tmp_path), bundles / "bounds")
    assert prover.check(folder).reason == "one of its parts is for no runtime"
    edit(folder := copy_of(bundles / "bounds", tmp_path / "b"), "statement.json", lambda s: s.update(alike=["litert"]))
    assert "so none can be like it" in prover.check(folder, model=bundles.commands["bounds"][1]).reason


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m["parts"].pop(SECOND), "runtimes/litert/claims.json belongs to none of its parts"),
        (lambda m: m["parts"].pop(""), "it has no first part"),
        (lambda m: m.update(parts=[""]), "it has no first part"),
        (lambda m: m["parts"].update({SECOND: "unknown"}), "it says proved, but its parts do not"),
        (lambda m: m.update(bundle="prover-bundle/2"), "only format 3 has parts"),
        (lambda m: m.pop("parts"), "only format 3 has parts"),
    ],
)
def test_the_manifest_hides_no_part(capsys, made, change, words):
    edit(folder := made(*BOTH), "manifest.json", change)
    code, out = whg_check(capsys, folder)
    assert code == 1 and words in out
    ran = command(capsys, "check", folder)
    assert (ran.code == 1 and ran.says(words)) or ran.refuses("parts")


def test_a_runtime_that_could_not_be_read_leaves_the_check_unknown(capsys, made, monkeypatch):
    read = source._graph_of

    def refusing(file, reading, options, runtime):
        if runtime == "litert":
            raise InputError("no")
        return read(file, reading, options, runtime)

    monkeypatch.setattr(source, "_graph_of", refusing)
    folder = made(code=3)
    assert whg_check(capsys, folder)[0] == 3
    assert verdict(capsys, folder).startswith("unknown")
    monkeypatch.setattr("prover.bundles.ties.maker", lambda: "a later release")
    assert verdict(capsys, folder).startswith("unknown")


def test_no_bits_is_not_no_question(made):
    with pytest.raises(InputError, match="bits must lie between"):
        prover.check(made("--bits", 17), bits=0)
