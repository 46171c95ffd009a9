"""LiteRT's default interpreter on a CPU that qemu presents. `.ci/aarch64` fills the folder that Arm's runs from.

As a script it is the server in the emulator, so it imports nothing of the project's.
"""

import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CORES = {"cortex-a53": 0xD03, "cortex-a72": 0xD08, "cortex-a76": 0xD0B}
"""With their part numbers. Only the last has dot products."""


def _arm_root(scratch, core):
    """The libraries go by /proc/cpuinfo, and qemu prefers a file under its root."""
    for entry in Path(os.environ["AARCH64_ROOT"]).resolve().iterdir():
        if entry.name != "proc":
            (scratch / entry.name).symlink_to(entry)
    lines = "CPU implementer\t: 0x41", "CPU architecture: 8", "CPU variant\t: 0x1", f"CPU part\t: {CORES[core]:#x}"
    text = "".join("\n".join([f"processor\t: {n}", *lines, "CPU revision\t: 1\n\n"]) for n in range(os.cpu_count()))
    (scratch / "proc").mkdir()
    (scratch / "proc/cpuinfo").write_text(text)
    return scratch


class Emulated:
    """`cpu` is one of the `CORES`, or qemu's name for an x86-64."""

    def __init__(self, cpu):
        import pytest

        qemu = "qemu-aarch64" if cpu in CORES else "qemu-x86_64"
        if not (shutil.which(qemu) and (cpu not in CORES or os.environ.get("AARCH64_ROOT"))):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("it needs qemu-user, and AARCH64_ROOT from .ci/aarch64")
        self._scratch, python = tempfile.TemporaryDirectory(), [sys.executable]
        if cpu in CORES:
            root = _arm_root(Path(self._scratch.name), cpu)
            python = ["-L", root, root / "usr/bin/python3"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        environment = os.environ | {
            "OPENBLAS_NUM_THREADS": "1",
            "OPENBLAS_CORETYPE": "ARMV8" if cpu in CORES else "Nehalem",
        }
        self._server = subprocess.Popen([qemu, "-cpu", cpu, *python, "-I", __file__], env=environment, **pipes)

    def close(self):
        self._server.communicate()
        self._scratch.cleanup()

    def run(self, data, *inputs):
        """For each input the outputs by name; or else a string that says how the runtime failed."""
        pickle.dump((data, inputs), self._server.stdin)
        self._server.stdin.flush()
        return pickle.load(self._server.stdout)


def _outputs(data, arrays):
    from ai_edge_litert.interpreter import Interpreter

    runtime = Interpreter(model_content=data)
    for x in runtime.get_input_details():
        if tuple(x["shape"]) != arrays[x["name"]].shape:  # Arm's Python wrapper crashes on an empty shape
            runtime.resize_tensor_input(x["index"], arrays[x["name"]].shape)
    runtime.allocate_tensors()
    for x in runtime.get_input_details():
        runtime.set_tensor(x["index"], arrays[x["name"]])
    runtime.invoke()
    return {y["name"]: runtime.get_tensor(y["index"]) for y in runtime.get_output_details()}


def _forked(data, inputs):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            result = [_outputs(data, arrays) for arrays in inputs]
        except Exception as error:
            result = f"refused: {error}"
        with open(writer, "wb") as pipe:
            pickle.dump(result, pipe)
        os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return f"aborted: {status}" if status else pickle.loads(answer)


def _serve():
    import ai_edge_litert.interpreter  # noqa: F401

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        pickle.dump(_forked(*pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
