"""Processes and clusters give the verdicts of a single process, and a lost worker loses no claim."""

import json
import multiprocessing
import os
import queue
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import pytest

from prover import solver
from prover.cli import batch
from prover.clock import Deadline, OutOfTime
from prover.workers import Processes, WorkerDied
from prover_encodings.bitvectors import Script
from tests.support.documents import EXAMPLES, command

MODELS = [EXAMPLES / "synth.whg", EXAMPLES / "twins.whg"]


def reports(capsys, tmp_path, *arguments):
    ran = command(capsys, *arguments, "--json", "--out", tmp_path)
    return ran.code, [json.loads(line) for line in ran.out.splitlines()]


def dies_once(marker):
    if not marker.exists():
        marker.touch()
        os._exit(9)
    return marker.name


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as started:
        yield started


@pytest.mark.parametrize("models", [MODELS[:1], MODELS])
@pytest.mark.slow
def test_jobs_give_the_same_reports(capsys, tmp_path, models):
    alone = reports(capsys, tmp_path, *models, "--bits", 16)
    assert alone[0] == 1
    assert reports(capsys, tmp_path, *models, "--bits", 16, "--jobs", 2) == alone


@pytest.mark.slow
def test_a_killed_process_costs_no_task(tmp_path):
    with closing(Processes(2)) as workers:
        assert list(workers.map(dies_once, [tmp_path / "a", tmp_path / "b"])) == ["a", "b"]


def test_closing_ends_busy_workers_and_no_other_process():
    with closing(Processes(1)) as bystanders:
        bystander = bystanders.result(bystanders.submit(os.getpid))
        with closing(Processes(1)) as workers:
            worker = workers.result(workers.submit(os.getpid))
            workers.submit(partial(time.sleep, 1000))
        assert {child.pid for child in multiprocessing.active_children()} & {worker, bystander} == {bystander}


@pytest.mark.slow
def test_a_task_that_kills_every_worker_is_never_run_here():
    with closing(Processes(2)) as workers, pytest.raises(WorkerDied):
        list(workers.map(os._exit, [9]))


@pytest.mark.slow
@pytest.mark.parametrize("models", [MODELS[:1], MODELS])
def test_a_cluster_gives_the_same_reports(capsys, tmp_path, cluster, models):
    arguments = *models, "--bits", 16
    assert reports(capsys, tmp_path, *arguments, "--scheduler", cluster.scheduler_address) == reports(
        capsys, tmp_path, *arguments
    )


@pytest.mark.slow
def test_a_worker_killed_on_the_way_costs_no_claim(capsys, tmp_path, cluster):
    from distributed import Client, WorkerPlugin

    marker = tmp_path / "killed"

    class Killer(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and not marker.exists():
                marker.touch()
                os._exit(9)

    arguments = MODELS[0], "--bits", 16
    with Client(cluster) as client:
        client.register_plugin(Killer())
        spread = reports(capsys, tmp_path, *arguments, "--scheduler", cluster.scheduler_address)
    assert marker.exists()
    assert spread == reports(capsys, tmp_path, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("models", [MODELS[:1], MODELS])
@pytest.mark.parametrize("release", ["another", "one with no fingerprint"])
def test_a_worker_with_other_code_is_refused(prove, cluster, models, release):
    from distributed import Client

    def install(release):
        from prover import version

        version.real = getattr(version, "real", None) or version.fingerprint
        version.fingerprint = (lambda: release) if release else version.real
        if release == "one with no fingerprint":
            del version.fingerprint

    with Client(cluster) as client:
        client.run(install, release)
        try:
            ran = prove(*models, "--scheduler", cluster.scheduler_address)
        finally:
            client.run(install, None)
    assert ran.code == 2 and ran.out.splitlines()[-1:] == ["error: of 2 models, 2 with no verdict"] * (len(models) > 1)
    assert ran.err.count("another version of this package") == len(ran.err.splitlines()) == len(models)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Port 8787")
@pytest.mark.parametrize("models", [MODELS[:1], MODELS])
def test_the_deadline_holds_on_a_cluster_with_no_worker(prove, models):
    from distributed import LocalCluster

    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as empty:
        ran = prove(*models, "--scheduler", empty.scheduler_address, "--timeout", 0.5, "--json")
    assert ran.code == 3 and "has no worker" in ran.err and len(ran.err.splitlines()) == 1
    assert [json.loads(line)["stopped"] for line in ran.out.splitlines()] == ["timeout"] * len(models)


@pytest.mark.slow
@pytest.mark.parametrize("models", [MODELS[:1], MODELS])
def test_a_lost_scheduler_costs_one_line_and_no_report(tmp_path, models):
    dying = """
import os, time, distributed

class Dying(distributed.SchedulerPlugin):
    def transition(self, *_, **__):
        os._exit(9)

cluster = distributed.LocalCluster(
    n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
)
cluster.scheduler.add_plugin(Dying())
print(cluster.scheduler_address, flush=True)
time.sleep(120)
"""
    with subprocess.Popen([sys.executable, "-c", dying], stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            arguments = *models, "--json", "--out", tmp_path, "--scheduler", scheduler.stdout.readline().strip()
            ran = subprocess.run([sys.executable, "-m", "prover", *arguments], capture_output=True, text=True)
        finally:
            scheduler.kill()
    assert ran.returncode == 0 and len(ran.stderr.splitlines()) == 1 and "lost the scheduler" in ran.stderr, ran.stderr
    assert [json.loads(line)["verdict"] for line in ran.stdout.splitlines()] == ["proved"] * len(models)


def test_one_bad_model_does_not_lose_the_others(capsys, tmp_path):
    (tmp_path / "bad.whg").write_bytes(b"WHG1")
    code, lines = reports(capsys, tmp_path, MODELS[0], tmp_path / "bad.whg", MODELS[1])
    assert code == 2
    assert [line["verdict"] for line in lines] == ["proved", "error", "proved"]


def test_a_fault_in_the_tool_on_one_model_does_not_lose_the_others(capsys, tmp_path, monkeypatch):
    def perform(job, *rest, real=batch.perform):
        return real(job, *rest) if "twins" in job.source.name else 1 / 0

    monkeypatch.setattr(batch, "perform", perform)
    code, lines = reports(capsys, tmp_path, *MODELS)
    assert (code, [line["verdict"] for line in lines]) == (4, ["error", "proved"])


def test_the_deadline_holds_when_the_solver_never_answers(tmp_path, monkeypatch):
    deaf = tmp_path / "python"
    deaf.write_text(f"#!{sys.executable}\nimport time\ntime.sleep(1000)\n")
    deaf.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(deaf))
    monkeypatch.setattr(solver, "_idle", queue.SimpleQueue())
    script = Script()
    # More than a pipe holds, so that even sending it would block.
    violations = [script.below(script.symbol(8), script.constant(0)) for _ in range(5000)]
    with pytest.raises(OutOfTime):
        solver.solve(script.query(violations), "bits", Deadline(time.monotonic() + 0.3))
