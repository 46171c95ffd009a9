"""However a run ends, it keeps what it had decided, says why it ended, and leaves no process behind."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

import prover
from prover import clock
from prover.decide.attacks import SizedSearch
from prover.decide.cones import Cones
from prover.decide.ledger import Ledger
from prover.decide.lines import Lines
from prover.decide.witnesses import Witnesses
from prover.graph.model import Node
from prover.graph.program import Program
from prover.search.climb import Climber
from prover.sources.parsing import ModelFile
from prover_checker.checker import Checker
from prover_checker.errors import Rejected
from prover_encodings.operators.conversion import Foreign
from tests.support.documents import EXAMPLES

SYNTH = EXAMPLES / "synth.whg"
PROVE = [sys.executable, "-m", "prover"]


@contextmanager
def started(folder, *arguments):
    with subprocess.Popen(
        [*PROVE, *map(str, arguments)],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def busy_family(process, solvers):
    """Its descendants, once so many solvers have long been at work."""
    while process.poll() is None:
        with suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
            if sum("child.py" in str(p.cmdline()) and p.cpu_times().user > 0.5 for p in family) >= solvers:
                return family
        time.sleep(0.05)
    pytest.fail("it ended too soon")


def expect_gone(family):
    def lives(process):
        with suppress(psutil.Error):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = clock.Deadline.after(10)
    while any(map(lives, family)):
        deadline.check()
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("send", "number", "jobs", "code"),
    [
        (os.killpg, signal.SIGINT, 2, 3),
        pytest.param(os.kill, signal.SIGTERM, 2, -signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param(os.kill, signal.SIGTERM, 1, -signal.SIGTERM, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_signal_keeps_every_report_and_leaves_no_process(hard, send, number, jobs, code):
    models = hard, SYNTH, hard, SYNTH, SYNTH
    options = "--bits", 20, "--jobs", jobs, "--json", "--junit", "all.xml", "--html", "all.html"
    with started(hard.parent, *models, *options) as process:
        family = busy_family(process, jobs)
        send(process.pid, number)
        out, err = process.communicate()
    assert (process.returncode, err) == (code, "")
    reports = [json.loads(line) for line in out.splitlines()]
    assert [report["model"] for report in reports] == list(map(str, models))
    assert [claim["verdict"] for claim in reports[0]["claims"]] == ["proved", "unknown"]
    assert reports[1]["verdict"] == ("proved" if jobs > 1 else "unknown")  # it ended while the first still ran
    assert reports[0]["stopped"] == reports[2]["stopped"] == reports[4]["stopped"] == "interrupt"
    assert len(ElementTree.parse(hard.parent / "all.xml").getroot()) == 5 and (hard.parent / "all.html").is_file()
    expect_gone(family)


@pytest.mark.slow
def test_a_killed_run_leaves_no_process(hard):
    with started(hard.parent, hard, hard, "--bits", 20, "--jobs", 2) as process:
        family = busy_family(process, 1)
    expect_gone(family)


@pytest.mark.parametrize("step", [(ModelFile, "graph"), (Program, "_lower")])
def test_the_deadline_holds_while_reading_and_lowering(prove, monkeypatch, step):
    np.savez("in.npz", x=np.zeros((2, 3, 3), int))
    Path("old").write_text("old")
    assert prove(SYNTH, "--proof", "bundle").code == 0
    model = prover.load(SYNTH) if step[0] is Program else SYNTH
    monkeypatch.setattr(clock, "_LEAST_SECONDS", 0.05)
    monkeypatch.setattr(clock, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(*step, lambda *_: time.sleep(100) or 1 // 0)
    for words in (
        [SYNTH, "--html", "page", "--proof", "new"],
        ["widths", SYNTH, "-o", "old"],
        ["certify", SYNTH, "-o", "old"],
        ["audit", EXAMPLES / "synth.cert.json", SYNTH],
        ["explain", SYNTH, "in.npz"],
        ["check", "bundle", "--model", SYNTH],
    ):
        ran = prove(*words, "--timeout", 0)
        assert (ran.code, ran.err) == (3, "") and ran.says("the time ran out"), words
    assert Path("old").read_text() == "old" and "the time ran out" in Path("page").read_text()
    assert prover.prove(model, timeout=0).stopped == prover.widths(model, timeout=0).stopped == "timeout"


def test_the_deadline_leaves_a_programs_own_alarm_alone():
    handler = signal.signal(signal.SIGALRM, own := lambda *_: None)
    signal.alarm(1000)
    try:
        assert prover.prove(SYNTH).verdict == "proved"
        assert signal.getsignal(signal.SIGALRM) is own and signal.alarm(0) > 900
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)


def exhausted(*_):
    raise MemoryError


@pytest.mark.parametrize(
    "step", [(SizedSearch, "__init__"), (Climber, "climb"), (Witnesses, "offer"), (Lines, "tighten")]
)
def test_running_out_of_memory_costs_that_step_alone(prove, hard, monkeypatch, step):
    monkeypatch.setattr(*step, exhausted)
    monkeypatch.setattr(Cones, "work_on", lambda *_: False)
    monkeypatch.setattr("prover.decide.rounds._LAST_ROUND", 1)
    ran = prove(hard, "--bits", 20, "--json")
    easy, still_open = ran.report["claims"]
    assert (ran.code, easy["verdict"], ran.report.get("stopped")) == (3, "proved", None)
    assert "the memory ran out" in still_open["reason"] and "the memory ran out" in ran.report["warnings"][0]


def test_running_out_of_memory_anywhere_else_still_gives_a_report(prove, monkeypatch):
    monkeypatch.setattr(Ledger, "seal", exhausted)
    ran = prove(SYNTH, "--json", "--proof", "bundle")
    assert (ran.code, ran.report["stopped"]) == (3, "memory") and "before a bundle" in ran.report["warnings"][0]
    assert ran.report["claims"][0]["reason"].startswith("the memory ran out")


def test_claims_that_only_ran_out_of_time_share_one_line(prove, monkeypatch):
    def too_late(*_):
        raise clock.OutOfTime

    monkeypatch.setattr(Ledger, "seal", too_late)
    ran = prove(SYNTH, "--junit", "all.xml", "--html", "page.html")
    suite = ElementTree.parse("all.xml").getroot()
    line = f"the time ran out with {suite.get('skipped')} claims still to prove"
    assert ran.code == 3 and (suite.get("failures"), suite.get("errors")) == ("0", "1")
    for shown in ran.out, Path("page.html").read_text(), suite.find(".//error").get("message"):
        assert shown.count("the time ran out") == 1 and line in shown and "more failure" not in shown


@pytest.mark.slow
def test_a_large_image_under_a_real_cap(tmp_path):
    net = prover.Builder()
    x = net.conv(net.input(3, -128, 127), np.ones((1, 3, 1, 1), int))
    prover.save(net.build(net.conv(x, np.full((100, 1, 3, 3), 100))), tmp_path / "wide.whg")
    arguments = "wide.whg", "--bits", "16", "--shape", "3x1080x1920", "--json"
    guessing = "from prover import cli; from prover.decide import rounds; rounds._LAST_ROUND = 0; cli.main()"
    capped = ["sh", "-c", 'ulimit -v 1500000; exec "$@"', "sh", sys.executable, "-c", guessing, *arguments]
    report = json.loads(subprocess.run(capped, cwd=tmp_path, capture_output=True).stdout)
    assert [claim["verdict"] for claim in report["claims"]] == ["proved", "unknown"]
    assert "the memory ran out for a search" in report["warnings"][0]


@pytest.mark.parametrize(
    ("redirection", "code", "complaint"),
    [("<&- >&- 2>&-", 0, ""), (">/dev/full", 2, "prove: cannot write to standard output: No space left on device\n")],
)
def test_files_are_written_whatever_becomes_of_standard_output(tmp_path, redirection, code, complaint):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *PROVE, SYNTH, "--junit", "all.xml"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (code, complaint) and (tmp_path / "all.xml").is_file()


@pytest.mark.parametrize(("arguments", "code"), [([SYNTH], 0), (["--help"], 0), (["--nonsense"], 2)])
def test_a_reader_that_has_gone_changes_no_exit_code(arguments, code):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as gone:
        assert subprocess.run([*PROVE, *arguments], stdout=gone, stderr=gone).returncode == code


@pytest.mark.parametrize("shape", [(1, 2, 2), (1, None, None)])
def test_a_size_that_only_a_run_would_tell_is_no_fault(prove, monkeypatch, shape):
    """A node that is not modelled gives a sum an operand of unknown size."""
    net = prover.Builder()
    x, hidden = net.input(list(shape), -9, 9, name="x"), net.input(1, -9, 9)
    weights = np.full((1, 1, 2, 2), 1000)
    graph = net.build(net.conv(x, weights), net.conv(net.relu(net.conv(hidden, weights)), weights))
    seen, unseen = graph.inputs
    tensors = [replace(t, dtype="int8", limit=None) if i == unseen else t for i, t in enumerate(graph.tensors)]
    nodes = Node(Foreign(), (seen,), (unseen,)), *graph.nodes
    prover.save(replace(graph, tensors=tuple(tensors), nodes=nodes, inputs=(seen,)), "m.whg")
    np.savez("in.npz", x=np.full((1, 2, 2), 9))
    monkeypatch.setattr("prover.decide.rounds._LAST_ROUND", 2)
    for words, code in [
        ("m.whg --bits 12 --html page --proof bundle", 1),
        ("check bundle", 1),
        ("m.whg --bits 18", 3),
        ("widths m.whg --html page", 3),
        ("explain m.whg in.npz --bits 12 --html page", 1),
        ("explain m.whg in.npz --bits 18", 3),
        ("certify m.whg -o cert", 0),
        ("run m.whg in.npz -o out.npz --all", 0),
    ]:
        ran = prove(*words.split())
        assert ran.code == code, (words, ran.err)


@pytest.mark.slow
def test_the_published_lstm_gets_a_verdict(prove, shared, monkeypatch):
    monkeypatch.setattr("prover.decide.rounds._LAST_ROUND", 1)
    assert prove(shared / "data/edges/export_lstm_dynamic.onnx", "--bits", 12).code == 1


@pytest.mark.parametrize("words", [[], ["widths"], ["certify", "-o", "cert.json"], ["--proof", "bundle"]])
def test_evidence_that_the_checker_rejects_is_a_fault_of_the_tool(prove, monkeypatch, words):
    def reject(*_):
        raise Rejected("stage 3 is too narrow")

    monkeypatch.setattr(Checker, "check_ranges", reject)
    ran = prove(*words, SYNTH)
    assert (ran.code, ran.out, os.listdir()) == (4, "", [])
    assert "the checker rejected the prover's own evidence (stage 3 is too narrow)" in ran.err.splitlines()[-1]
