"""The real runtimes in a child process, since a model may make them abort."""

import os
import pickle
import resource
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.litert_emulated import Emulated
from tests.support.tflite_runtimes import DEFAULT_KERNELS, RUNTIMES
from tests.support.tflite_streams import STREAMS

_TIMED_OUT = f"aborted: {signal.SIGALRM.name}"


class Child:
    """One server, which forks for each model so that a crash costs no new start."""

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._server = subprocess.Popen([sys.executable, "-m", __name__], cwd=Path(__file__).parents[2], **pipes)
        self._emulated = {}
        return self

    def __exit__(self, *_):
        self._server.communicate()
        for server in self._emulated.values():
            server.close()

    def on(self, cpu):
        """LiteRT's default interpreter under qemu."""
        if cpu not in self._emulated:
            self._emulated[cpu] = Emulated(cpu)
        return self._emulated[cpu]

    def run(self, runtime, data, *inputs, seconds=20):
        """For each input the tensors by name; or else a string that says how the runtime failed."""
        if runtime == "litert-arm":
            return self.on("cortex-a76").run(data, *inputs)
        pickle.dump((runtime, data, inputs, seconds), self._server.stdin)
        self._server.stdin.flush()
        answer = pickle.load(self._server.stdout)
        if answer == _TIMED_OUT:  # which must not pass for a refusal
            raise TimeoutError(f"{runtime} gave no answer within {seconds} s")
        return answer


def _forked(runtime, data, inputs, seconds):
    run = runtime if callable(runtime) else (RUNTIMES | DEFAULT_KERNELS | STREAMS)[runtime]
    reader, writer = os.pipe()
    if not (child := os.fork()):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            result = [run(data, arrays) for arrays in inputs]
        except Exception as error:
            result = f"refused: {error}"
        with open(writer, "wb") as pipe:
            pickle.dump(result, pipe)
        os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return f"aborted: {signal.Signals(-status).name if status < 0 else status}" if status else pickle.loads(answer)


def _serve():
    import ai_edge_litert.interpreter  # noqa: F401
    import tflite_micro.python.tflite_micro.runtime  # noqa: F401

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the runtimes print
    while sys.stdin.buffer.peek(1):
        pickle.dump(_forked(*pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
