"""The command line's contract: exit codes, the report's fields, and output that a person can read."""

import html
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import prover
from prover.clock import Deadline, OutOfTime
from prover.decide.ledger import Ledger
from tests.support.documents import EXAMPLES, command

SYNTH, NEEDLE = EXAMPLES / "synth.whg", EXAMPLES / "needle.whg"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ([SYNTH], 0),
        ([SYNTH, "--profile", "acc32", "--profile", "npu", "--bits", 20], 0),
        ([SYNTH, "--bits", 15], 1),
        ([SYNTH, "--bits", 15, "--input-range=-1:1"], 0),
        ([SYNTH, "--bits", 15, "--shape", "2x3x3"], 1),
        ([SYNTH, "--cert", EXAMPLES / "synth.cert.json"], 0),
        ([SYNTH, "--cert", EXAMPLES / "synth.wrong.cert.json"], 1),
        ([SYNTH, "--timeout", 0], 3),
        ([SYNTH, SYNTH, "--bits", 15], 1),
        (["widths", SYNTH, "--timeout", 0], 3),
    ],
)
def test_exit_codes(arguments, code, prove):
    ran = prove(*arguments)
    assert (ran.code, ran.err) == (code, "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.whg"], "absent.whg"),
        (["."], "holds no model"),
        ([SYNTH, "--bits", 0], "--bits"),
        ([SYNTH, "--bist", 8], "--bist"),
        ([SYNTH, "--profile", "acc31"], "acc32"),
        ([SYNTH, "--input-range", "5:4"], "lo 5 is above hi 4"),
        ([SYNTH, "--input-range", "y=0:1"], "no input 'y'"),
        ([SYNTH, "--shape", "3x4x4"], "2x?x?"),
        ([SYNTH, "--timeout", "nan"], "--timeout"),
        (["audit", SYNTH], "synth.whg"),
        (["certify", SYNTH], "--output"),
        (["convert", SYNTH, "-o", SYNTH], "overwrite"),
    ],
)
def test_bad_usage_gets_one_line(arguments, words, prove):
    ran = prove(*arguments)
    assert ran.refuses(words), ran


def test_an_internal_error_is_never_a_refutation(prove, monkeypatch):
    monkeypatch.setattr(Ledger, "seal", lambda *_: 1 // 0)
    ran = prove(SYNTH)
    assert ran.code == 4 and "internal error" in ran.err


def test_no_claim_is_no_proof(prove):
    net = prover.Builder()
    prover.save(net.build(net.relu(net.input(1, 0, 1))), "relu.whg")
    assert (prove("relu.whg").code, prove("relu.whg", "--bits", 8).code) == (0, 3)


def test_the_reports_fields(prove):
    ran = prove(SYNTH, "--bits", 15, "--json", "--out", "found")
    report, claim = ran.report, ran.report["claims"][0]
    assert len(ran.out.splitlines()) == 1
    assert (report["report"], report["verdict"], report["not_modelled"]) == ("prover/1", "refuted", [])
    assert claim == claim | {"node": 0, "name": "1", "op": "conv_transpose", "site": "convT.acc", "verdict": "refuted"}
    assert claim["required"] == {"lo": "-16384", "hi": "16383"}
    assert claim["proved"] == {"lo": "-20730", "hi": "20902", "bits": "16"}
    assert claim["witnessed"]["bits"] == "16" and Path(claim["counterexample"]).parent == Path("found")
    for side, pick in ("lo", np.min), ("hi", np.max):
        assert prove("run", SYNTH, claim["witnessed"][f"{side}_input"], "-o", "all.npz", "--all").code == 0
        assert pick(np.load("all.npz")["1"]) == int(claim["witnessed"][side]) >> 3


def test_one_bad_model_does_not_lose_the_others(prove):
    ran = prove(SYNTH, "absent.whg", NEEDLE, "--json")
    assert ran.code == 2 and ran.out.count('"prover/1"') == len(ran.out.splitlines()) == 3


def test_a_refutation_as_a_person_reads_it(prove):
    ran = prove(NEEDLE, "--bits", 16, "--input-range", "40:210")
    for words in "headroom", "spike", "dense.acc", "channel 0", "100000", "-32768..32767", "-31072":
        assert words in ran.out
    (saved,) = {word for word in ran.out.split() if word.endswith(".npz")}
    assert np.load(saved)["x"].tolist() == [167, 42, 201, 90]


def test_80_columns_and_no_escapes_in_a_pipe(prove):
    net = prover.Builder()
    x = net.input([2], -(2**63), 2**63 - 1, name="input/" * 20)
    prover.save(net.build(net.dense(x, [[2**62, -3]], name="model/[bold]\x1b[31m/" * 12)), "wide.whg")
    Path("synth.whg").write_bytes(SYNTH.read_bytes())
    for arguments in ["wide.whg"], ["wide.whg", "-v"], ["audit", EXAMPLES / "synth.wrong.cert.json", "synth.whg"]:
        ran = prove(*arguments)
        assert ran.code == 1 and "\x1b" not in ran.out
        assert max(map(len, ran.out.splitlines())) <= 80, ran.out


def test_run_takes_any_integer_type_but_no_value_out_of_range(prove):
    np.savez("key.npz", x=np.array([167, 42, 201, 90], np.uint8))
    np.savez("large.npz", x=np.array([256, 0, 0, 0]))
    np.savez("short.npz", x=np.array([1, 2, 3]))
    assert prove("run", NEEDLE, "key.npz", "-o", "out.npz").code == 0
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == {"spike": [100_000]}
    assert prove("run", NEEDLE, "large.npz", "-o", "out.npz").refuses("large.npz", "0..255")
    assert prove("run", NEEDLE, "short.npz", "-o", "out.npz").refuses("short.npz", "shape 3")


def test_a_timeout_keeps_what_was_decided(prove, hard, monkeypatch):
    sealed, seal = [], Ledger.seal

    def check(_):
        if sealed:
            raise OutOfTime

    monkeypatch.setattr(Ledger, "seal", lambda *args: sealed.append(seal(*args)))
    monkeypatch.setattr(Deadline, "check", check)
    ran = prove(hard, "--bits", 20, "--json")
    easy, still_open = ran.report["claims"]
    assert (ran.code, ran.report["stopped"], easy["verdict"]) == (3, "timeout", "proved")
    assert still_open["proved"]["hi"] == str(2**20) and "the time ran out" in still_open["reason"]


def test_a_terminal_shows_progress_and_ctrl_c_keeps_what_was_decided(hard):
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "prover", hard, "--bits", "20", "--out", hard.parent]
    with subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        os.close(terminal)
        shown = b""
        while b"round" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        out = process.communicate()[0]
    os.close(screen)
    assert process.returncode == 3 and "interrupted" in out
    assert [row.split()[-1] for row in out.splitlines() if " dense.acc " in row][:2] == ["proved", "unknown"]


@pytest.mark.parametrize("name", ["prove", "whg-prove"])
def test_the_installed_commands(name):
    ran = subprocess.run([Path(sys.executable).with_name(name), SYNTH], capture_output=True, text=True)
    assert ran.returncode == 0 and ran.stdout.splitlines()[-1].startswith("proved")


@pytest.mark.parametrize("words", [["--junit"], ["--html"], ["widths", "-o"], ["convert", "-o"], ["certify", "-o"]])
def test_no_output_overwrites_the_model(capsys, tmp_path, words):
    net = prover.Builder()
    prover.save(net.build(net.relu(net.input(1, -1, 1))), model := tmp_path / "net.whg")
    before = model.read_bytes()
    assert command(capsys, *words[:-1], model, words[-1], model).refuses("would overwrite")
    assert model.read_bytes() == before


@pytest.mark.parametrize("option", ["--junit", "--html", "--proof", "--profile"])
def test_a_name_that_the_system_refuses_is_bad_input(capsys, tmp_path, option):
    net = prover.Builder()
    prover.save(net.build(net.relu(net.input(1, -1, 1))), model := tmp_path / "net.whg")
    assert command(capsys, model, option, tmp_path / ("x" * 300)).refuses("too long")


def test_widths_end_with_one_figure_for_a_mac_unit(prove):
    """The pool's sum is wider still, but is none of a MAC unit's."""
    net = prover.Builder()
    x = net.input((1, 8, 8), -100, 100)
    layers = [net.conv(x, [[[[weight]]]], name=name) for name, weight in (("slim", 2), ("wide", 11), ("mid", 10))]
    prover.save(net.build(*layers, net.average_pool(x, 8)), "m.whg")
    np.save("own.npy", np.full((1, 8, 8), 3))
    *_, last = prove("widths", "m.whg", "--html", "page").out.splitlines()
    assert last == "12 bits hold all convolution and dense sums, set by node 1 (conv 'wide'); no fewer will do"
    assert last in html.unescape(Path("page").read_text())
    figure = prove("widths", "m.whg", "--ignore", "wide", "--data", "own.npy", "--json").report["mac"]
    assert figure == {"bits": 11, "reached_bits": 11, "data_bits": 6, "node": 2, "name": "mid", "site": "conv.acc"}
    assert "mac" not in prove("m.whg", "--json").report
