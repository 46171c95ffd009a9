"""onnxruntime's default kernels on a CPU without VNNI: this one, or the one that valgrind presents.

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


def _run_here(cases, settings=()):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for key, value in dict(settings).items():
        options.add_session_config_entry(key, value)
    return [onnxruntime.InferenceSession(model, options).run(None, inputs) for model, inputs in cases]


def run_without_vnni(cases, settings=()):
    """The outputs for each (model, inputs)."""
    import pytest

    info = Path("/proc/cpuinfo")
    flags = info.read_text() if info.exists() else ""
    if platform.machine() != "x86_64" or " avx2" not in flags:
        pytest.skip("it needs Linux and AVX2")
    cases = [(model.SerializeToString(), dict(inputs)) for model, inputs in cases]
    if "vnni" not in flags and not os.environ.get("HIDE_VNNI"):
        return _run_here(cases, settings)
    if not shutil.which("valgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this CPU has VNNI, and it takes valgrind to hide that")
    command = ["valgrind", "-q", "--tool=none", sys.executable, "-P", __file__]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    given = pickle.dumps((cases, settings))
    done = subprocess.run(command, input=given, stdout=subprocess.PIPE, env=environment, check=True)
    return pickle.loads(done.stdout)


if __name__ == "__main__":
    pickle.dump(_run_here(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
