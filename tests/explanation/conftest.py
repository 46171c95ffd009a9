import json

import numpy as np
import pytest

import prover
from prover.cli import execute


@pytest.fixture
def explain(tmp_path, capsys):
    """Runs `prove explain` on a file or graph and on a file or arrays. Returns the exit code and the report."""

    def run(model, inputs, *options, text=False):
        if isinstance(model, prover.Graph):
            graph, model = model, tmp_path / "model.whg"
            prover.save(graph, model)
        if isinstance(inputs, dict):
            arrays, inputs = inputs, tmp_path / "in.npz"
            np.savez(inputs, **arrays)
        arguments = ["explain", model, inputs, "--out", tmp_path / "out", *options, *([] if text else ["--json"])]
        code, said = execute(list(map(str, arguments))), capsys.readouterr()
        return code, said.err if code in (2, 4) else said.out if text else json.loads(said.out)

    return run
