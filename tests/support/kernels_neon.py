"""onnxruntime for AArch64, on a Cortex-A72 that qemu presents. `.ci/aarch64` fills the folder that it runs from."""

import os
import pickle
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import kernels_x86


def run_on_a72(cases):
    """The outputs for each (model, inputs)."""
    root = os.environ.get("AARCH64_ROOT")
    if not (root and shutil.which("qemu-aarch64")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs qemu-user, and AARCH64_ROOT from .ci/aarch64")
    python = Path(root, "usr/bin/python3")
    command = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", root, python, "-I", kernels_x86.__file__]
    cases = [(model.SerializeToString(), dict(inputs)) for model, inputs in cases]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, input=pickle.dumps([cases]), stdout=subprocess.PIPE, env=environment, check=True)
    return pickle.loads(done.stdout)
