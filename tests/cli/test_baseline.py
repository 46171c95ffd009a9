"""A gate that a team keeps: what is known passes and is never called proved, and all else fails."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.repository import codec, wake

STORED = Path(__file__).with_name("stored")
MICRO = "--runtime", "micro"


def last(ran):
    return ran.out.splitlines()[-1]


def new(ran):
    return [(each["name"], each["site"], each["runtimes"]) for each in ran.report["baseline"]["new"]]


def test_an_example_repository_goes_through_it_all(prove, tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    wake("models/wake.tflite", broken=[1])
    codec("models/codec.whg")
    settings = 'models = ["models/"]\nruntime = ["micro", "litert"]\n%s[paths."models/*.whg"]\nbits = 16\n'
    Path("prove.toml").write_text(settings % "")
    red = prove()
    assert red.code == 1 and last(red).startswith("refuted: of 2 models, 2 refuted")

    Path("prove.toml").write_text(settings % 'baseline = "known.json"\n')
    assert prove().refuses("known.json")
    assert prove("--save-baseline", "known.json").code == 1
    green = prove()
    assert green.code == 0 and last(green).startswith("passed: no new finding") and "proved" not in last(green)

    shutil.move(tmp_path / "repo", tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    wake("models/wake.tflite", broken=[1], seed=1, in_front=2)
    codec("models/codec.whg", weight=400)
    retrained = prove()
    assert retrained.code == 0 and retrained.says("known: refuted at node 3") and "stale" not in retrained.out

    wake("models/wake.tflite", broken=[0, 1], seed=2)
    faulty = prove()
    assert faulty.code == 1 and faulty.says("refuted (new): node 0 (FULLY_CONNECTED 'first')")
    assert faulty.out.count("(new)") == 1

    wake("models/wake.tflite")
    Path("models/codec.whg").rename("models/other.whg")
    codec("models/other.whg", weight=3)
    mended = prove()
    assert mended.code == 0 and last(mended).startswith("proved: all 2 models")
    assert mended.says("stale in the baseline: FULLY_CONNECTED 'second', dense.acc, on micro was refuted")
    assert mended.says("stale in the baseline: models/codec.whg is gone")


def test_a_red_gate_ends_with_what_is_new_and_what_to_do(prove):
    for name in "old", "worse":
        wake(f"m/{name}.tflite", broken=[1])
    wake("m/safe.tflite")
    prove("m", *MICRO, "--save-baseline", "known.json")
    wake("m/worse.tflite", broken=[0, 1])
    ran = prove("m", *MICRO, "--baseline", "known.json")
    names, step = ran.out.replace("\\\n", "").split("\n\n")[-2].splitlines()
    assert names == "new findings are in m/worse.tflite" and step.startswith("next: prove explain m/worse.tflite")
    assert ran.out.count("headroom") == 1 and prove("m", *MICRO, "-v").out.count("headroom") == 3

    Path("m/old.tflite").rename("m/renamed.tflite")
    renamed = prove("m", *MICRO, "--baseline", "known.json")
    assert renamed.says("next: if this is m/old.tflite under a new name") and "1 of its entries is" in last(renamed)


def test_the_files_of_version_1_keep_their_meaning(prove):
    wake("models/wake.tflite", broken=[1])
    codec("models/codec.whg")
    shutil.copy(STORED / "prove1.toml", "prove.toml")
    shutil.copy(STORED / "baseline1.json", ".")
    ran = prove("--json")
    reports = list(map(json.loads, ran.out.splitlines()))
    assert ran.code == 0 and [report["verdict"] for report in reports] == ["refuted"] * 2
    assert all(report["baseline"]["known"] and not report["baseline"]["stale"] for report in reports)


@pytest.fixture
def gate(prove):
    """The second layer's fault is known on one runtime."""
    wake("m.tflite", broken=[1])
    prove("m.tflite", *MICRO, "--save-baseline", "known.json")
    return lambda *arguments: prove(*arguments, "--baseline", "known.json")


@pytest.mark.slow
def test_a_known_fault_hides_none_on_another_runtime_question_or_model(gate):
    ran = gate("m.tflite", *MICRO, "--runtime", "litert", "--json")
    assert ran.code == 1 and {tuple(runtimes) for _, _, runtimes in new(ran)} == {("litert",)}
    assert {tuple(each["runtimes"]) for each in ran.report["baseline"]["known"]} == {("micro",)}
    assert gate("m.tflite", *MICRO, "--bits", 16).code == 1
    shutil.copy("m.tflite", "copy.tflite")
    assert gate("copy.tflite", *MICRO).code == 1


def test_it_hides_none_at_another_site_or_with_another_verdict(gate):
    recorded = Path("known.json").read_text()
    for old, other in ('"dense.acc"', '"rq.y"'), ('"refuted"', '"unknown"'):
        Path("known.json").write_text(recorded.replace(old, other))
        ran = gate("m.tflite", *MICRO, "--json")
        assert ran.code == 1 and ("second", "dense.acc", ["micro"]) in new(ran)


@pytest.mark.parametrize("name", ["", "same"])
def test_layers_that_no_name_tells_apart_go_by_their_order(prove, name):
    wake("m.tflite", broken=[1], names=[name] * 3)
    prove("m.tflite", *MICRO, "--save-baseline", "known.json")
    for broken, code in ([1], 0), ([0], 1):
        wake("m.tflite", broken, seed=1, names=[name] * 3, in_front=1)
        assert prove("m.tflite", *MICRO, "--baseline", "known.json").code == code


def test_an_unknown_passes_only_if_it_was_recorded_and_only_on_its_runtimes(prove, gate):
    wake("m.tflite", broken=[1], custom=True)
    ran = gate("m.tflite", *MICRO)
    assert ran.code == 3 and last(ran).startswith("unknown: 1 new finding")
    prove("m.tflite", *MICRO, "--save-baseline", "known.json")
    assert gate("m.tflite", *MICRO).code == 0
    assert ("decoded", "not modelled", ["litert"]) in new(gate("m.tflite", *MICRO, "--runtime", "litert", "--json"))


def test_work_that_was_not_done_is_never_known(prove, gate):
    recorded = Path("known.json").read_bytes()
    assert prove("m.tflite", *MICRO, "--timeout", 0, "--save-baseline", "known.json").code == 3
    ran = gate("m.tflite", *MICRO, "--timeout", 0)
    assert ran.code == 3 and "stale" not in ran.out
    Path("m.tflite").write_text("damaged")
    assert gate("m.tflite", *MICRO).code == 2
    ran = prove("m.tflite", "--save-baseline", "known.json")
    assert ran.code == 2 and "is not written" in ran.err and Path("known.json").read_bytes() == recorded


def test_no_output_calls_a_known_finding_proved(gate):
    files = "--junit", "r.xml", "--sarif", "r.sarif", "--markdown", "r.md", "--html", "r.html", "--proof", "proof"
    ran = gate("m.tflite", *MICRO, "--json", *files)
    assert (ran.code, ran.report["verdict"], ran.report["runtimes"][0]["verdict"]) == (0, "refuted", "refuted")
    (test,) = (each for each in ElementTree.parse("r.xml").iter("testcase") if "second dense.acc" in each.get("name"))
    assert test.find("skipped").get("message").startswith("known to be refuted")
    results = json.loads(Path("r.sarif").read_text())["runs"][0]["results"]
    assert {(each["baselineState"], each["properties"]["verdict"]) for each in results} == {("unchanged", "refuted")}
    assert "proved" not in Path("r.md").read_text().lower()
    assert 'class="badge refuted"' in Path("r.html").read_text()
    assert json.loads(Path("proof/manifest.json").read_text())["verdict"] == "refuted"


def test_paths_are_from_the_baselines_folder(prove, gate, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    assert prove(tmp_path / "m.tflite", *MICRO, "--baseline", "../known.json").code == 0


def test_a_baseline_is_never_overwritten_by_the_run_that_reads_it(gate):
    recorded = Path("known.json").read_bytes()
    for option in "--save-baseline", "--sarif", "--markdown":
        assert gate("m.tflite", option, "known.json").refuses("would overwrite an input")
    assert Path("known.json").read_bytes() == recorded


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<<<<<<< HEAD", "not JSON"),
        ('{"report": "prover/1"}', "--save-baseline"),
        ('{"baseline": "prover-baseline/2"}', "this release reads"),
        ('{"baseline": "prover-baseline/1", "findings": [{"model": "m.tflite"}]}', "`site`"),
    ],
)
def test_a_bad_baseline_gets_one_message(gate, text, words):
    Path("known.json").write_text(text)
    assert gate("m.tflite").refuses("known.json", words)
