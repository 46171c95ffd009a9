"""The real onnxruntime, as each of our runtimes describes it. `.ci/aarch64` fills the folder that qemu runs it from.

Run as a script, it reads pickled cases and session settings, and writes each model's outputs.
"""

import os
import pickle
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime

RUNTIMES = "onnxruntime", "x86-avx2", "arm-neon"
_CORES = {"arm-neon": "cortex-a72", "arm-dot": "cortex-a76"}


def _run_here(cases, settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for key, value in dict(settings).items():
        options.add_session_config_entry(key, value)
    for model, inputs in cases:
        try:
            session = onnxruntime.InferenceSession(model, options)
            names = [output.name for output in session.get_outputs()]
            yield [dict(zip(names, session.run(None, arrays), strict=True)) for arrays in inputs]
        except Exception as error:
            yield f"refused: {error}"


def _needs(is_there, what):
    import pytest

    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"it needs {what}")


def _command(cpu):
    """That starts Python on the CPU; none if this is the one."""
    import pytest

    if cpu in _CORES:
        root = os.environ.get("AARCH64_ROOT")
        _needs(root and shutil.which("qemu-aarch64"), "qemu-user, and AARCH64_ROOT from .ci/aarch64")
        return ["qemu-aarch64", "-cpu", _CORES[cpu], "-L", root, Path(root, "usr/bin/python3"), "-I"]
    info = Path("/proc/cpuinfo")
    flags = info.read_text() if info.exists() else ""
    if platform.machine() != "x86_64" or (" avx2" if cpu == "x86-avx2" else "avx512_vnni") not in flags:
        pytest.skip("it needs Linux, and a CPU with those instructions")
    if cpu == "onnxruntime" or "vnni" not in flags:
        return []
    _needs(shutil.which("valgrind"), "valgrind, to hide this CPU's VNNI")
    return ["valgrind", "-q", "--tool=none", sys.executable, "-P"]


def run_on(cpu, cases, settings=()):
    """For each (model, list of inputs): the outputs by name for each input, or a string if the runtime gives up.

    `cpu` is a runtime's name, or "arm-dot" for the other CPU that `onnxruntime` covers.
    """
    cases = [(model.SerializeToString(), list(map(dict, inputs))) for model, inputs in cases]
    if not (command := _command(cpu)):
        return list(_run_here(cases, settings))
    given, environment = pickle.dumps((cases, settings)), os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([*command, __file__], input=given, stdout=subprocess.PIPE, env=environment, check=True)
    return pickle.loads(done.stdout)


if __name__ == "__main__":
    pickle.dump(list(_run_here(*pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
