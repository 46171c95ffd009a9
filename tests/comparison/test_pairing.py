"""What two sides must share, and what each must keep to, before they are called equal or different."""

from dataclasses import replace

import numpy as np
import pytest

import prover
from prover.graph.draft import Draft, Output
from prover.graph.model import Grid, Tensor
from prover_encodings.floats import to_ordinals
from prover_encodings.operators import conversion, fpga
from prover_encodings.operators.faults import KernelFault
from prover_encodings.operators.pointwise import Add, Clamp
from tests.formats.test_hls4ml import convolution
from tests.support.documents import command
from tests.support.hls4ml_designs import saved
from tests.support.qonnx_models import Net


def chain(source, *steps):
    draft = Draft()
    x = draft.input(source)
    for operator, dtype in steps:
        (x,) = draft.node(operator, [x], Output(dtype))
    return draft.finish([x])


def floats(lo, hi, grid=None):
    return Tensor("x", "float32", (30,), limit=tuple(to_ordinals(np.array([lo, hi])).tolist()), grid=grid)


def design(folder, accum):
    net = Net()
    weights = np.random.default_rng(0).integers(-4, 4, (12, 3)) / 4
    net.quant(net("Relu", net("MatMul", net.quant(net.input((1, 12)), 0.5), net.quant(weights, 0.25, 3))), 0.125, 9)
    layers = {"MatMul_0": {"Precision": {"accum": accum}}}
    model = {"Precision": {"default": "fixed<16,8>"}, "ReuseFactor": 1}
    return net.save(folder), "--hls4ml", saved(folder, {"Model": model, "LayerName": layers})


def test_a_design_that_is_wide_enough_equals_its_model(tmp_path, capsys):
    model, *options = design(tmp_path, "fixed<12,9>")
    ran = command(capsys, "compare", model, *options, "--proof", tmp_path / "proof", "--json")
    assert (ran.code, ran.report["claims"][0]["method"]) == (0, "alignment")
    assert command(capsys, "check", tmp_path / "proof", "--model", model, *options).code == 0


def test_a_design_whose_sum_has_the_finer_steps_of_its_bias(tmp_path, capsys):
    config = saved(tmp_path, {"Model": {"Precision": {"default": "fixed<16,8>"}, "ReuseFactor": 1}})
    assert command(capsys, "compare", convolution().save(tmp_path), "--hls4ml", config).code == 0


@pytest.mark.parametrize("accum", ["fixed<7,4>", "fixed<10,9>"])
def test_a_design_that_wraps_or_rounds_differs_on_an_input_of_its_type(tmp_path, capsys, accum):
    model, _, config = design(tmp_path, accum)
    report = command(capsys, "compare", model, "--hls4ml", config, "--out", tmp_path, "--json").report
    assert report["verdict"] == "refuted"
    inputs = dict(np.load(report["counterexample"]))
    assert not (inputs["x"] * 256 % 1).any()
    one, other = (prover.run(side, inputs) for side in (model, prover.load(model, hls4ml=config)))
    assert not np.array_equal(*one.values(), *other.values())


@pytest.mark.parametrize("grid", [Grid(1), Grid(2, 1)])
@pytest.mark.parametrize("order", [1, -1])
def test_only_the_values_of_an_inputs_grid_count(grid, order):
    typed = chain(floats(-7, 7, grid), (conversion.Quantise((1.0,)), "int8"))
    cut, halved = (chain(floats(-9, 9), (op, "int8")) for op in (conversion.Truncate(), conversion.Quantise((2.0,))))
    assert prover.compare(*(typed, cut)[::order]).verdict == "proved"
    x = prover.compare(*(typed, halved)[::order]).counterexample.arrays["x"]
    assert np.array_equal(x, grid.rounded(x)) and np.abs(x).max() <= 7


def test_grids_that_do_not_meet_are_refused():
    sides = (chain(floats(-7, 7, grid), (conversion.Truncate(), "int8")) for grid in (Grid(2), Grid(2, 1)))
    with pytest.raises(prover.InputError, match="neither holds the other's steps"):
        prover.compare(*sides)


def test_integers_keep_to_the_range_of_the_floats_that_they_stand_for():
    clamped = chain(Tensor("x", "int8", (30,), scale=0.5), (Clamp(-4, 6), "int8"))
    verdicts = [
        prover.compare(clamped, chain(floats(-2, most), (conversion.Quantise((0.5,)), "int8"))).verdict
        for most in (3.4, 3.5)
    ]
    assert verdicts == ["proved", "refuted"]


def test_a_cast_of_what_may_be_nan_does_not_equal_itself():
    """An infinity stands for a NaN too."""
    doubtful = conversion.Quantise((1.0,), refuses_nan=True)
    for scale, verdict in (1.0, "proved"), (1e38, "unknown"):
        graph = chain(Tensor("x", "int8", (30,)), (conversion.Dequantise((scale,)), "float32"), (doubtful, "int8"))
        assert prover.compare(graph, graph, timeout=2).verdict == verdict


def doubled(extra=None, outputs=()):
    draft = Draft()
    x = draft.input(Tensor("x", "int8", (30,), limit=(0, 50)))
    (y,) = draft.node(Add(), [x, x], Output("int8"))
    if extra:
        draft.node(extra, [y], *outputs)
    return draft.finish([y])


@pytest.mark.parametrize(("most", "verdict"), [(100, "proved"), (99, "unknown")])
def test_a_declared_type_must_hold(most, verdict):
    typed = fpga.Typed((fpga.Declaration("output", (0, most), "it must fit its type"),))
    report = prover.compare(doubled(), doubled(typed), timeout=5)
    assert report.verdict == verdict
    assert ("it must fit its type" in report.reason) == (verdict == "unknown")


def test_a_kernel_that_aborts_counts_though_no_output_reads_it():
    faulty = doubled(KernelFault("shift", 40, (0, 31), "it aborts"), [Output("int8")])
    assert prover.compare(doubled(), faulty, timeout=5).verdict == "unknown"
    assert prover.compare(doubled(), faulty, at=[faulty.labels[faulty.outputs[0]]]).verdict == "proved"


def test_zero_points_that_differ_are_stated():
    source = Tensor("x", "int8", (3,), scale=0.5)
    sides = (chain(each, (Clamp(-4, 6), "int8")) for each in (source, replace(source, zero_point=3)))
    assert "zero points differ" in prover.compare(*sides).assumptions[0].text
