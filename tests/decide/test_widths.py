"""`prove widths` against trying every input, and against LiteRT's own tensors."""

import numpy as np
import onnx
import pytest

import prover
from prover.clock import Deadline, OutOfTime
from tests.support import onnx_models
from tests.support.documents import command
from tests.support.tflite_runtimes import run_litert

EVERY_INPUT = np.stack(np.meshgrid(np.arange(256), np.arange(256)), -1).reshape(-1, 2)


def layers(seed, width=12):
    rng = np.random.default_rng(seed)
    shapes = (width, 2), (width, width), (3, width)
    return [(rng.integers(-127, 128, shape), rng.integers(-3000, 3000, shape[0])) for shape in shapes]


def as_whg(parameters):
    net = prover.Builder()
    x = net.input([2], 0, 255)
    for weights, bias in parameters:
        x = net.clamp(net.dense(x, weights, bias, shift=7), 0, 255)
    return net.build(x)


def as_onnx(parameters):
    net = onnx_models.Net()
    x, one = net.input("uint8", [1, 2, 1, 1]), np.float32(1)
    for weights, bias in parameters:
        kernel = weights.astype(np.int8)[..., None, None]
        x = net(
            "QLinearConv",
            x,
            one,
            np.uint8(0),
            kernel,
            one,
            np.int8(0),
            np.float32(128),
            np.uint8(0),
            bias.astype(np.int32),
        )
    return net.model()


def true_ranges(parameters, scale):
    x = EVERY_INPUT
    for weights, bias in parameters:
        sums = x @ weights.T + bias
        yield sums.min(), sums.max()
        x = np.clip(scale(sums), 0, 255).astype(int)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["whg", "onnx"])
@pytest.mark.slow
def test_two_inputs_give_exact_ranges(capsys, tmp_path, kind, seed):
    parameters, path = layers(seed), tmp_path / f"net.{kind}"
    if kind == "whg":
        prover.save(as_whg(parameters), path)
    else:
        onnx.save(as_onnx(parameters), path)
    report = command(capsys, "widths", path, "--timeout", 20, "--json", "--out", tmp_path).report
    expected = list(true_ranges(parameters, (lambda s: s >> 7) if kind == "whg" else lambda s: np.rint(s / 128)))
    sums = [claim for claim in report["claims"] if claim["site"].endswith(".acc")]
    for field in "proved", "witnessed":
        assert [(int(claim[field]["lo"]), int(claim[field]["hi"])) for claim in sums] == expected
    assert report["open_bits"] == 0
    assert all("required" not in c and c["proved"]["bits"] == c["witnessed"]["bits"] for c in report["claims"])


def test_the_written_profile_is_proved_and_a_bit_less_is_not(capsys, tmp_path):
    prover.save(as_whg(layers(5, width=4)), model := tmp_path / "net.whg")
    assert command(capsys, "widths", model, "-o", tmp_path / "w.toml", "--out", tmp_path).code == 0
    report = prover.prove(model, profiles=tmp_path / "w.toml")
    assert report.verdict == "proved"
    last = [result for result in report.claims if result.site == "dense.acc"][-1]
    with (tmp_path / "w.toml").open("a") as profile:
        profile.write(f'[[rule]]\nnodes = [{last.node}]\nstages = ["acc"]\nbits = {last.claim.limit[1].bit_length()}\n')
    assert prover.prove(model, profiles=tmp_path / "w.toml").verdict == "refuted"


@pytest.mark.slow
def test_more_time_never_gives_a_worse_answer(monkeypatch):
    """Time is counted here in looks at the clock, so that no machine's speed matters."""
    rng = np.random.default_rng(1)
    net = prover.Builder()
    x = net.input([40], -128, 127)
    for shape in (24, 40), (24, 24), (24, 24):
        x = net.clamp(net.dense(x, rng.integers(-127, 128, shape), shift=9), 0, 255)
    graph = net.build(x)

    def within(looks):
        left = iter(range(looks))

        def check(deadline):
            if next(left, None) is None:
                raise OutOfTime

        monkeypatch.setattr(Deadline, "check", check)
        return [(r.proved, r.reached) for r in prover.widths(graph, seed=4).claims if r.site == "dense.acc"]

    short, long = within(400), within(1500)
    assert short == within(400) != long
    for (proved, reached), (later_proved, later_reached) in zip(short, long, strict=True):
        assert proved[0] <= later_proved[0] <= later_reached[0] <= reached[0]
        assert reached[1] <= later_reached[1] <= later_proved[1] <= proved[1]


@pytest.mark.slow
def test_reached_values_are_in_litert_s_own_tensors(shared):
    path = shared / "data/models/mlperf_anomaly.tflite"
    graph = prover.load(path, runtime="litert")
    sums = [r for r in prover.widths(path, runtime="litert", timeout=10).claims if r.site == "dense.acc"]
    assert len(sums) == 10
    for result in sums:
        x, weights, bias, *_ = (graph.tensors[index] for index in graph.nodes[result.node].inputs)
        for side, witness in result.witnessed.items():
            tensors = witness.sample.arrays | run_litert(path.read_bytes(), witness.sample.arrays)
            acc = (tensors[x.name].astype(int) - x.zero_point) @ weights.data.astype(int).T + bias.data
            assert witness.value == (acc.max() if side > 0 else acc.min())
