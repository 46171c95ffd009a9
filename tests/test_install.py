"""The package works away from the checkout, and starts without its heavy libraries."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MODELS = [
    "models/tflm_hello_world.tflite",
    "faults/needle_safe.onnx",
    "tosa/table_2x5x13x14x10_i8.txt",
    "tosa/net_cnn_int8/graph.tosa",
]


def call(*arguments, cwd):
    done = subprocess.run(list(map(str, arguments)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_help_imports_nothing_heavy(tmp_path):
    done = call(sys.executable, "-X", "importtime", "-m", "prover", "--help", cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "z3", "networkx", "onnx", "tflite", "rich", "jinja2", "msgspec"}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    call(sys.executable, "-m", "venv", folder / "venv", cwd=folder)
    return folder


@pytest.mark.slow
def test_a_wheel_and_a_git_url_prove_every_format(environment, shared):
    pip, prove = environment / "venv/bin/pip", environment / "venv/bin/whg-prove"
    call(pip, "wheel", "--no-deps", "--wheel-dir", "wheels", ROOT, cwd=environment)
    models = [ROOT / "proofs/examples/synth.whg", *(shared / "data" / model for model in MODELS)]
    for source in next((environment / "wheels").glob("*.whl")), f"git+{ROOT.as_uri()}":
        call(pip, "install", source, cwd=environment)
        assert call(prove, *models, cwd=environment).stdout.count("\nproved: ") == len(models)
        call(prove, models[0], "--profile", "npu", "--proof", "bundle", "--html", "page.html", cwd=environment)
        call(prove, "check", "bundle", cwd=environment)
        call(pip, "uninstall", "--yes", "whg-prover", cwd=environment)
