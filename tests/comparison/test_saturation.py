"""onnxruntime's kernels for AVX2 differ from its others only by what a pair of products loses."""

import numpy as np
import pytest

import prover
from prover_checker.bundle import read_evidence, read_files
from prover_checker.errors import Rejected
from prover_checker.runs import Replay
from tests.support.bundles import whg_check
from tests.support.documents import command
from tests.support.onnx_models import Net


@pytest.fixture
def compared(tmp_path, capsys):
    net = Net(13)
    net("MatMulInteger", net.input(np.uint8, (1, 8)), np.full((8, 2), 127, np.int8))
    (model := tmp_path / "model.onnx").write_bytes(net.model().SerializeToString())
    arguments = "--runtime", "onnxruntime", "--runtime", "x86-avx2", "--out", tmp_path, "--proof", tmp_path / "proof"
    return model, command(capsys, "compare", model, *arguments, "--json").report


def test_a_saturating_pair_refutes(compared, tmp_path, capsys):
    model, report = compared
    x = np.load(report["counterexample"])["x"].astype(int)
    pairs = (127 * x).reshape(4, 2).sum(1)
    assert report["steps"]["reached"] == (pairs - pairs.clip(max=32767)).sum() > 0

    code, said = whg_check(capsys, tmp_path / "proof")
    assert code == 1 and "refuted" in said and "what a register holds" in said
    assert prover.check(tmp_path / "proof", model=model).verdict == "refuted"


def test_a_register_that_does_not_overflow_cannot_be_stated(compared, tmp_path):
    evidence = read_evidence(read_files(tmp_path / "proof")[1])
    (example,) = evidence.counterexamples
    quiet = {i: values * (evidence.program[i].op != "input") for i, values in example.inputs.items()}
    with pytest.raises(Rejected, match="does not overflow"):
        Replay(evidence.program, evidence.requirements, example._replace(inputs=quiet), lambda: None)
