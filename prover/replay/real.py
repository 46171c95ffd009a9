"""Runs a model on a real runtime, in a child process, since a model may make it abort or hang."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from prover.replay.drivers import Arrays, Model, NotInstalled, driver
from prover.replay.protocol import Job, Phase

_LONGEST_CAUSE = 400
_DAY = 86400


@dataclass(frozen=True)
class Failed:
    """If `driving` failed, the fault may be ours. `cause` is in the runtime's own words, where it had any."""

    phase: Phase
    cause: str
    timed_out: bool = False


def run_real(
    model: bytes,
    runtime: str,
    inputs: Sequence[Arrays],
    *,
    inner: Collection[str] = (),
    folder: Path | None = None,
    are_streams: bool = False,
    feedback: Mapping[str, str] | None = None,
    seconds: float = 60,
    configuration: str = "",
) -> list[Arrays | Failed]:
    """For each input, from a new interpreter: the outputs by name, and those `inner` tensors that the runtime shows.

    The outputs are always those of the model as it is. Inner tensors come from a second run, and are left out if
    showing them changes an output. `names.real_names` says what the runtime calls a graph's tensors.

    `folder` holds the model's external data. Streams, and their results, have a leading axis of steps. `feedback` names
    for an input the output that it takes after the first step. Each run may take `seconds`.
    Raises `NotInstalled` if the runtime cannot run here.
    """
    launcher = driver(runtime).launcher(runtime)
    plain = Model(model, runtime, folder and folder.absolute(), configuration=configuration)
    models = [plain, replace(plain, inner=tuple(inner))] if inner else [plain]
    limit = min(max(seconds, 1e-3), _DAY)
    jobs = [Job(each, arrays, are_streams, feedback or {}, limit) for each in models for arrays in inputs]
    results: list[Arrays | Failed] = []
    while len(results) < len(jobs):
        results += _until_a_failure(launcher, jobs[len(results) :])
        failed, job = results[-1], jobs[len(results) - 1]
        while isinstance(failed, Failed) and len(results) < len(jobs) and _is_doomed(jobs[len(results)], job, failed):
            results.append(failed)
    return list(map(_with_inner, results[: len(inputs)], results[-len(inputs) :]))


def _is_doomed(job: Job, earlier: Job, failed: Failed) -> bool:
    if failed.timed_out:
        return True
    return failed.phase == "loading" and job.shapes == earlier.shapes and job.model.inner >= earlier.model.inner


def _with_inner(plain: Arrays | Failed, shown: Arrays | Failed) -> Arrays | Failed:
    if isinstance(plain, Failed) or isinstance(shown, Failed):
        return plain
    is_alike = all(np.array_equal(x, shown[name], equal_nan=x.dtype.kind == "f") for name, x in plain.items())
    return shown if is_alike else plain


def _until_a_failure(launcher: Sequence[str], jobs: Sequence[Job]) -> list[Arrays | Failed]:
    """A process in which a runtime has failed is not used again."""
    with TemporaryDirectory(prefix="prove-") as scratch:
        folder = Path(scratch)
        (folder / "jobs").write_bytes(pickle.dumps(jobs))
        status = _run_child(launcher, folder, sum(job.seconds for job in jobs) + 60)
        results: list[Arrays | Failed] = []
        while (answer := folder / f"answer-{len(results)}").exists():
            results.append(pickle.loads(answer.read_bytes()))
        if len(results) == len(jobs):
            return results
        lines = filter(None, map(str.strip, (folder / "log").read_text(errors="replace").splitlines()))
        said = "; ".join(dict.fromkeys(line for line in lines if not line.startswith("INFO:")))[:_LONGEST_CAUSE]
        if not (folder / "phase").exists():
            raise NotInstalled(f"it does not start: {said or _ending(status)}")
        phase: Phase = pickle.loads((folder / "phase").read_bytes())
    if status == -signal.SIGALRM:
        return [*results, Failed(phase, f"no answer within {jobs[0].seconds:g} s", timed_out=True)]
    if status == -signal.SIGKILL:  # which no runtime does to itself
        phase = "driving"
    cause = f"{_ending(status)}: {said}".removesuffix(": ") if status < 0 or not said else said
    return [*results, Failed(phase, cause)]


def _ending(status: int) -> str:
    return signal.Signals(-status).name if status < 0 else f"exit code {status}"


def _run_child(launcher: Sequence[str], folder: Path, seconds: float) -> int:
    """The child keeps each job to its time. This limit is for one that never gets so far."""
    command = [*launcher, sys.executable, "-P", "-m", "prover.replay.child", str(folder)]
    settings = {"TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    with (folder / "log").open("ab") as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | settings, start_new_session=True
        )
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired:
        return -signal.SIGALRM
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)  # with any compiler that a driver has started
        child.wait()
