"""Models that torchao quantises and ExecuTorch lowers here, against ExecuTorch's own outputs.

They run only where ExecuTorch is installed, with timm and the extra `ethos-u`: torch is too large for CI.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import prover
from tests.conftest import ROOT
from tests.support.documents import command

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("executorch"), reason="ExecuTorch is not installed")]

ON_XNNPACK = [f"{name}.xnnpack" for name in ("residual", "moves", "gate", "row", "transposed", "dense", "plain")]
ON_XNNPACK += ["moves.per_tensor", "dense.dynamic", "dense.int4", "residual.external", "resnet18.xnnpack"]
ON_CORTEX_M = [f"{name}.cortex_m" for name in ("residual", "arithmetic", "gate", "dense", "plain", "resnet18")]
ON_CORTEX_M += ["residual.helium", "residual.explicit", "row.explicit"]
ONLY_LOWERED = ["arithmetic.xnnpack", "residual.portable", "dense.portable", "residual.tosa", "residual.tosa16"]
OTHERS = ["dense.methods", "dense.resizable", "plain.ethos_u", "plain.tosa16"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Exporting takes minutes, so EXECUTORCH_MODELS may name a folder that keeps the files."""
    path = Path(os.environ.get("EXECUTORCH_MODELS") or tmp_path_factory.mktemp("executorch"))
    if missing := [n for n in ON_XNNPACK + ON_CORTEX_M + ONLY_LOWERED + OTHERS if not (path / f"{n}.npz").exists()]:
        subprocess.run([sys.executable, "-P", ROOT / "tests/support/torch_export.py", path, *missing], check=True)
    return path


@pytest.mark.parametrize(
    "name",
    [f"{name}.{suffix}" for name in ON_XNNPACK + ON_CORTEX_M for suffix in ("pte", "pt2")]
    + [f"{name}.pte" for name in ONLY_LOWERED],
)
def test_it_is_proved_and_runs_as_executorch_does(folder, name):
    recorded, runtime = dict(np.load(folder / f"{name[:-4]}.npz")), "cmsis-nn" if name[:-4] in ON_CORTEX_M else None
    report = prover.prove(folder / name, timeout=300)
    assert report.verdict == "proved" and not [text for text in report.warnings if "ignored" in text]
    ends_in_floats = name.startswith("dense") and not runtime
    for key, found in prover.run(folder / name, recorded, runtime=runtime).items():
        np.testing.assert_allclose(found, recorded[key], 0, 1e-6 * ends_in_floats)


def test_sixteen_bit_activations_come_within_a_step_of_torch(folder):
    recorded, path = dict(np.load(folder / "plain.tosa16.npz")), folder / "plain.tosa16.pt2"
    assert prover.prove(path).verdict == "proved"
    (step,) = prover.load(path).nodes[-1].operator.scale
    assert np.abs(prover.run(path, recorded)["output_0"] - recorded["output_0"]).max() <= 1.01 * step


def test_every_method_is_covered(folder):
    graph = prover.load(folder / "dense.methods.pte")
    assert [graph.labels[index] for index in graph.inputs] == ["first.input_0", "second.input_0"]
    assert sum(node.operator.name == "dense" for node in graph.nodes) == 4
    assert prover.prove(graph).verdict == "proved"


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("residual.helium.pte", 0, "built with Helium"),
        ("dense.resizable.pte", 0, "has shape 2x8x32"),
        ("dense.resizable.pt2", 0, "has shape 2x3x32"),
        ("plain.ethos_u.pte", 3, "dump_intermediate_artifacts_to"),
    ],
)
def test_a_report_says_what_it_covers(capsys, folder, name, code, words):
    ran = command(capsys, folder / name)
    assert ran.code == code and ran.says(words)


@pytest.mark.parametrize(
    "name",
    ["residual.xnnpack.pte", "residual.external.pte", "residual.portable.pte", "dense.methods.pte", "row.xnnpack.pt2"],
)
def test_the_real_runtime_agrees(capsys, folder, tmp_path, name):
    assert command(capsys, "replay", folder / name, "--timeout", 300, "--out", tmp_path).code == 0


@pytest.mark.parametrize("name", ["bias_xnnpack_bad", "factor_xnnpack_bad", "mul_xnnpack_bad"])
def test_the_real_runtime_fails_as_we_say(capsys, shared, name):
    files = (shared / "data" / "pytorch" / f"{name}{ending}" for ending in (".pte", "_pte.npz"))
    assert command(capsys, "replay", *files, "--timeout", 300).code == 0


def test_an_exported_program_is_a_model_and_torch_loads_a_mended_one(shared, tmp_path):
    import torch.ao.quantization.fx._decomposed

    path = shared / "data" / "pytorch" / "dead_channel_bad.pt2"
    report = prover.prove(torch.export.load(path))
    assert [(row.name, row.verdict) for row in report.runtimes] == [("xnnpack", "unsupported"), ("cmsis-nn", "refuted")]
    prover.fix(path, tmp_path / "mended.pt2")
    assert prover.prove(torch.export.load(tmp_path / "mended.pt2")).verdict == "proved"
    with pytest.raises(prover.InputError, match=r"torch\.export\.export"):
        prover.prove(torch.nn.ReLU())
