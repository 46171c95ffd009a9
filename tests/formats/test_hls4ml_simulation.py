"""`prove run --hls4ml` against hls4ml's C simulation. Set HLS4ML_SEEDS=FIRST:END to draw more designs."""

import json
import os
import shutil

import numpy as np
import pytest

import prover
from tests.formats.test_hls4ml import audit, binary_depthwise, sized, with_types
from tests.support.documents import command
from tests.support.hls4ml_designs import cleaned, need_a_compiler, ours, simulated
from tests.support.hls4ml_draws import Draw

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ["HLS4ML_SEEDS"].split(":"))) if "HLS4ML_SEEDS" in os.environ else (1, 5, 26)


def extremes(report):
    """The inputs that break a claim, or that take a stage furthest."""
    found = [one for result in report.claims for one in (result.counterexample, *result.witnessed.values()) if one]
    return [next(iter(one.sample.arrays.values())) for one in found]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_gives_what_the_simulation_gives_whether_or_not_it_overflows(tmp_path, seed):
    draw = Draw(seed)
    path = cleaned(draw.net.save(tmp_path))
    config = draw.configuration(path)
    report = audit(path, config, timeout=2)
    if report.not_modelled and "HLS4ML_SEEDS" in os.environ:
        pytest.skip(report.reason)
    inputs = draw.inputs() + extremes(report)
    np.testing.assert_array_equal(ours(path, config, inputs), simulated(path, config, tmp_path / "project", inputs))


def test_replay_confirms_that_a_binary_depthwise_layer_is_wrong(tmp_path, capsys):
    need_a_compiler()
    path, inputs = cleaned(binary_depthwise().save(tmp_path)), {"global_in": np.ones((1, 3, 3, 2), np.float32)}
    assert (prover.run(path, inputs)["global_out"] == 4).all()
    assert not ours(path, with_types("Conv_0"), [*inputs.values()]).any()
    np.savez(tmp_path / "in.npz", **inputs)
    ran = command(capsys, "replay", path, tmp_path / "in.npz", "--hls4ml", tmp_path / "config.json", "--json")
    (row,) = json.loads(ran.out)["runtimes"]
    assert (ran.code, row["name"], row["inputs"][0]["tensors"]["equal"]) == (0, "hls4ml", 1)
    assert row["inputs"][0]["broken"]["site"] == "taps"


def test_the_types_written_for_a_published_model_give_its_own_results(tmp_path, capsys, shared):
    source = tmp_path / "zoo_tfc_1w2a.onnx"
    shutil.copy(shared / "data" / "published" / source.name, source)
    config, rng = sized(capsys, source, "--timeout", 4), np.random.default_rng(0)
    inputs = [array for file in (tmp_path / "out").glob("*.acc-*.npz") for array in np.load(file).values()]
    assert inputs
    inputs += [np.float32(rng.integers(0, 257, (1, 1, 28, 28)) / 256) for _ in range(20)]
    clean = cleaned(source)
    theirs = simulated(clean, config, tmp_path / "project", inputs)
    np.testing.assert_array_equal(ours(clean, config, inputs), theirs)
    exact = prover.load(source)
    np.testing.assert_allclose([prover.run(exact, {"0": x}).popitem()[1][0] for x in inputs], theirs, atol=1e-5)
