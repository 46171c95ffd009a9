"""The runtime's process. In the folder that it is given, it writes what it is about to do, and each job's answer."""

import ctypes
import os
import pickle
import resource
import signal
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from prover.replay.drivers import Arrays, driver
from prover.replay.protocol import Job, Phase

_SET_PARENT_DEATH_SIGNAL = 1


def _write(path: Path, value: object) -> None:
    """Whole or not at all."""
    draft = path.with_suffix(".draft")
    draft.write_bytes(pickle.dumps(value))
    draft.replace(path)


def _perform(job: Job, folder: Path) -> Arrays:
    def enter(phase: Phase) -> None:
        _write(folder / "phase", phase)

    enter("loading")
    session = driver(job.model.runtime).load(job.model, job.shapes)

    def call(inputs: Arrays) -> Arrays:
        enter("driving")
        session.set_inputs({name: np.array(array, order="C") for name, array in inputs.items()})
        enter("running")
        session.invoke()
        enter("driving")
        return session.tensors()

    if not job.is_stream:
        return call(job.inputs)
    steps: list[Arrays] = []
    for step in range(max(map(len, job.inputs.values()))):
        fed = {name: steps[-1][output] for name, output in job.feedback.items() if steps}
        steps.append(call({name: fed[name] if name in fed else stream[step] for name, stream in job.inputs.items()}))
    return {name: np.stack([step[name] for step in steps]) for name in steps[0]}


def main(folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # a handler would wait for the runtime to return
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    jobs: list[Job] = pickle.loads((folder / "jobs").read_bytes())
    import_module(driver(jobs[0].model.runtime).MODULE)
    for number, job in enumerate(jobs):
        os.truncate(folder / "log", 0)
        signal.setitimer(signal.ITIMER_REAL, job.seconds)
        _write(folder / f"answer-{number}", _perform(job, folder))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except Exception as error:
        print(str(error) or repr(error), file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
