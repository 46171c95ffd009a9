"""`prove` with no model."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from prover.cli.commands import model
from prover.cli.options import long_name
from tests.support.repository import codec

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def configured(prove):
    """Both models need 18 bits."""
    codec("models/a.whg")
    codec("models/deep/b.whg")

    def run(text, *arguments, name="prove.toml"):
        Path(name).write_bytes(text.encode())
        return prove(*arguments)

    return run


def verdicts(ran):
    return {Path(report["model"]).name: report["verdict"] for report in map(json.loads, ran.out.splitlines())}


def test_a_later_pattern_wins_and_the_command_line_wins_over_all(configured):
    text = """models = ["models", "models/**/*.whg"]\nbits = 8\njson = true
        [paths."models/**/*.whg"]\nbits = 16
        [paths."models/deep"]\nbits = 18"""
    ran = configured(text)
    assert (ran.code, len(ran.out.splitlines())) == (1, 2) and verdicts(ran) == {"a.whg": "refuted", "b.whg": "proved"}
    assert set(verdicts(configured(text, "--bits", 17)).values()) == {"refuted"}


def test_options_take_tables_and_false_takes_one_back(configured):
    text = """models = "models"\nbits = 12
        [paths."models/a.whg"]\ninput-range = { x = "-1:1" }
        [paths."models/deep"]\nbits = false"""
    assert configured(text).code == 0


def test_pyproject_serves_if_there_is_no_prove_toml(configured):
    assert configured('[project]\nname = "x"', "--json", name="pyproject.toml").refuses("Missing argument")
    assert configured('[tool.prove]\nmodels = ["models"]\nbits = 8', name="pyproject.toml").code == 1
    assert configured('\ufeffmodels = ["models"]\r\n').code == 0


def test_a_named_model_reads_only_a_named_configuration(configured):
    text = 'models = ["models"]\n[paths."models/a.whg"]\nbits = 8'
    assert configured(text, "models/a.whg").code == 0
    assert verdicts(configured(text, "models/a.whg", "--config", "prove.toml", "--json")) == {"a.whg": "refuted"}


def test_paths_are_from_the_file_which_is_sought_only_within_the_repository(configured, prove, monkeypatch):
    Path("chip.toml").write_text('[[rule]]\nstages = ["acc"]\nbits = 17')
    configured('models = ["models/*.whg"]\nprofile = ["chip.toml", "acc32"]\nsarif = "r.sarif"\nout = "found"')
    Path("r.sarif").unlink()
    monkeypatch.chdir("models/deep")
    ran = prove()
    assert ran.code == 2 and ran.err.startswith("Usage: prove") and "no prove.toml" in ran.err.splitlines()[-1]
    Path("../../.git").mkdir()
    assert prove().code == 1 and sorted(path.name for path in Path().iterdir()) == ["b.whg"]
    (result,) = json.loads(Path("../../r.sarif").read_text())["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "models/a.whg"


def test_a_pattern_of_ignore_must_match_among_the_models_that_it_is_given_for(configured):
    codec("models/a.whg", name="other")
    text = 'models = ["models"]\n%s[paths."models/a.whg"]\ntimeout = 30\n%s'
    assert configured(text % ('ignore = "mix:dense.acc"\n', "")).code == 0
    assert configured(text % ("", 'ignore = "mix:dense.acc"')).refuses("matches no")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('runtimes = ["micro"]', "did you mean 'runtime'?"),
        ('input_range = "0:1"', "did you mean 'input-range'?"),
        ('runtime = ["cmsis_nn"]', "did you mean 'cmsis-nn'?"),
        ('profile = "acc23"', "did you mean 'acc32'?"),
        ('[path."models"]', "did you mean 'paths'?"),
        ('[paths."models/b.whg"]\nbits = 8', "matches none of the models"),
        ('[paths."models"]\nbitz = 8', "did you mean 'bits'?"),
        ('[paths."models"]\nsarif = "r.sarif"', "for the whole run"),
        ('baseline = "known.json"', "write it with --save-baseline"),
        ("bits = [8, 16]", "only one value"),
        ("bits = 0", "bits: 0 is not in the range"),
        ("bits = true", "give a string or a number"),
        ('exhaustive = "no"', "true or false"),
        ("version = 2", "reads version 1"),
        ("bits = ", "not TOML"),
        ('markdown = "prove.toml"', "would overwrite an input"),
        ('junit = "models/a.whg"', "would overwrite an input"),
    ],
)
def test_a_slip_gets_one_message(configured, text, words):
    assert configured(f'models = ["models"]\n{text}').refuses(words)


@pytest.mark.parametrize(
    ("name", "table", "words"),
    [
        ("prove.toml", "[prove]", "take out the line [prove]"),
        ("prove.toml", "[tool.prover]", "did you mean [tool.prove]?"),
        ("pyproject.toml", "[tool.whg_prover]", "did you mean [tool.prove]?"),
        (".prove.toml", "", "is '.prove.toml' meant?"),
        ("prover.toml", "", "is 'prover.toml' meant?"),
    ],
)
def test_a_misnamed_table_or_file_is_pointed_out(configured, name, table, words):
    assert configured(f'{table}\nmodels = ["models"]', "--json", name=name).refuses(words)


def test_another_tools_table_is_no_slip(configured):
    assert configured("[tool.prose]\nwidth = 80", "--json", name="pyproject.toml").refuses("there is no prove.toml")


def test_a_slip_on_the_command_line_gets_the_nearest_word(prove):
    assert prove("widhts", "m.whg").refuses("did you mean 'widths'?")
    assert prove("m.whg", "--runtime", "cmsis_nn").refuses("did you mean 'cmsis-nn'?")
    codec("widhts")
    assert prove("widhts").code == 0


def test_a_gate_over_nothing_does_not_pass(configured):
    assert configured("bits = 8").refuses("names no model")
    assert configured('models = ["models", "modls"]').refuses("matches no file; did you mean 'models'?")


def test_every_long_option_is_a_key(configured):
    keys = [long_name(each)[2:] for each in model.params if each.name not in ("models", "config")]
    assert "plugin" in keys
    assert configured('models = ["models"]\n' + "\n".join(f"{key} = false" for key in keys)).code == 0


def test_the_pre_commit_hook_runs_the_configuration(configured):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, *arguments = shlex.split(hook["entry"])
    assert f'{program} = "prover.cli:main"' in (ROOT / "pyproject.toml").read_text() and not hook["pass_filenames"]
    assert "pre-commit" in hook["stages"] and "commit-msg" not in hook["stages"]
    assert configured('models = ["models"]\nbits = 8', *arguments).code == 1
