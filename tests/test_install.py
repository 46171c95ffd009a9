"""The package works away from the checkout, and starts without its heavy libraries."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "proofs/examples"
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


@pytest.fixture(scope="module")
def wheel(environment):
    call(environment / "venv/bin/pip", "wheel", "--no-deps", "--wheel-dir", "wheels", ROOT, cwd=environment)
    return next((environment / "wheels").glob("*.whl"))


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_packages(wheel):
    packages = ROOT / "prover", ROOT / "encodings/prover_encodings", ROOT / "proofs/prover_checker"
    wanted = {
        path.relative_to(package.parent).as_posix()
        for package in packages
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert "prover/bundles/released_profiles.txt" in wanted
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


@pytest.mark.slow
def test_a_wheel_and_a_git_url_prove_check_and_mend(environment, wheel, shared, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # which could lead back to the checkout
    pip, prove, check = (environment / "venv/bin" / name for name in ("pip", "whg-prove", "whg-check"))
    models = [EXAMPLES / "synth.whg", *(shared / "data" / model for model in MODELS)]
    for source in wheel, f"git+{ROOT.as_uri()}":
        call(pip, "install", source, cwd=environment)
        assert call(prove, *models, cwd=environment).stdout.splitlines()[-1].startswith("proved: all 5 models")
        call(prove, models[0], "--profile", "npu", "--proof", "bundle", "--html", "page.html", cwd=environment)
        call(prove, "check", "bundle", cwd=environment)
        call(check, "bundle", cwd=environment)
        call(prove, "fix", EXAMPLES / "biased.whg", "--profile", "acc32", "-o", "mended.whg", cwd=environment)
        call(pip, "uninstall", "--yes", "whg-prover", cwd=environment)
