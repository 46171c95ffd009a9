"""A kernel's limits on its constants are claims, and so is that it computes what the file's scales mean."""

import json

import numpy as np
import pytest

import prover
from prover.cli import execute
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import RUNTIMES, read, sample_inputs

TWINS = "add_abort concat logistic_coarse logistic_fine multiplier8 multiplier16 quantize_inner quantize_mask"
TWINS += " quantize_range relu6_limit softmax_abort"
PUBLISHED = ["bias_type", "long_stride", *(f"{name}_{end}" for name in TWINS.split() for end in ("overflow", "safe"))]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_case_gets_its_verdict(shared, tmp_path, capsys, name):
    folder = shared / "data" / "edges"
    (case,) = (case for case in json.loads((folder / "index.json").read_text()) if case["file"] == f"{name}.tflite")
    runtime = [] if "--runtime" in case["args"] else ["--runtime", prover.load(folder / case["file"]).runtime]
    execute([str(folder / case["file"]), *case["args"], *runtime, "--json", "--out", str(tmp_path)])
    assert json.loads(capsys.readouterr().out)["verdict"] == case["verdict"]


def q(*shape, scale=1.0, zero=0, dtype="int8"):
    return T(dtype, shape, scale, zero)


def q16(*shape, scale=1.0, zero=0):
    return T("int16", shape, scale, zero)


def conv(x, y, taps=1, bias=None, weights=None, name="CONV_2D", **options):
    weights = weights or constant(np.ones((1, 1, taps, 1)), "int8", 1.0)
    bias = bias or constant([0] * y.shape[3], "int64" if x.dtype == "int16" else "int32", x.scale)
    options = {"padding": 1, "strideH": 1, "strideW": 1, **options}
    return Op(name, [x, weights, bias], [y], "Conv2D" if name == "CONV_2D" else "DepthwiseConv2D", options)


def transposed(bias_type):
    inputs = [constant([1, 1, 1, 2]), constant(np.ones((2, 1, 1, 1)), "int8", 1.0), q16(1, 1, 1, 1)]
    bias = constant([5, 7], bias_type, 1.0)
    return Op("TRANSPOSE_CONV", [*inputs, bias], [q16(1, 1, 1, 2)], "TransposeConv", {"strideH": 1, "strideW": 1})


def strided(stride):
    return conv(q(1, 1, stride + 1, 1), q(1, 1, 2, 1), strideW=stride)


def dilated(dilation):
    return conv(q(1, 1, dilation + 1, 1), q(1, 1, 1, 1), 2, dilationWFactor=dilation)


def wide_pool(width):
    options = {"strideH": 1, "strideW": 1, "filterHeight": 1, "filterWidth": width}
    return Op("MAX_POOL_2D", [q(1, 1, 2, 1)], [q(1, 1, 2, 1)], "Pool2D", options)


def depthwise(multiplier):
    weights = constant([[[[1, 2]]]], "int8", 1.0)
    return conv(q(1, 1, 1, 1), q(1, 1, 1, 2), weights=weights, name="DEPTHWISE_CONV_2D", depthMultiplier=multiplier)


def curve(name, scale, steps, zero):
    return Op(name, [q(1, scale=scale)], [q(1, scale=1 / steps, zero=zero)])


def subtraction(scale):
    return Op("SUB", [q(1, scale=scale), constant([3], "int8", scale)], [q(1)], "Sub")


def sliced(start, **masks):
    return Op("STRIDED_SLICE", [q(3), *map(constant, ([start], [start + 1], [1]))], [q()], "StridedSlice", masks)


def plain_sum(fused):
    return Op("ADD", [T("int32", (1,)), constant([0])], [T("int32", (1,))], "Add", {"fusedActivationFunction": fused})


def joined(count):
    return Op("CONCATENATION", [constant([3], "int8", 1.0)] * (count - 1) + [q(1)], [q(count)], "Concatenation")


# The runtime, the site, a model within the limit and its twin past it, and the right output for inputs that are all 3.
LIMITS = [
    ("micro", "stride", strided(32767), strided(32768), [3, 3]),
    ("litert", "stride", strided(32767), strided(32768), [3, 3]),
    ("micro", "dilation", dilated(32767), dilated(32768), [6]),
    ("micro", "padding", wide_pool(65535), wide_pool(65537), [3, 3]),
    ("micro", "bias_type", transposed("int64"), transposed("int32"), [8, 10]),
    ("litert", "bias_type", transposed("int32"), transposed("int16"), [8, 10]),
    ("micro", "depth_multiplier", depthwise(2), depthwise(1), [3, 6]),
    ("micro", "exponent", *(conv(q16(1, 1, 1, 1), q16(1, 1, 1, 1, scale=2.0**-e)) for e in (13.9, 15)), [32767]),
    ("micro", "exponent", *(curve("TANH", scale, 128, 0) for scale in (7.9, 2.0**-30)), None),
    ("litert", "exponent", *(subtraction(2.0**e) for e in (18, 22)), [0]),
    ("micro", "zero_point", *(conv(q16(1, 1, 1, 1, zero=z), q16(1, 1, 1, 1)) for z in (0, 1)), None),
    ("micro", "activation", *(conv(q(1, 1, 1, 1), q(1, 1, 1, 1), fusedActivationFunction=f) for f in (2, 4)), [1]),
    ("litert", "scale", *(curve("LOGISTIC", 1.0, steps, -128) for steps in (256, 255)), [116]),
    ("micro", "activation", *(plain_sum(fused) for fused in (0, 2)), None),
    ("micro", "inputs", joined(10), joined(11), None),
    ("micro", "place", sliced(2, shrinkAxisMask=1), sliced(3, shrinkAxisMask=1), [3]),
    ("litert", "index", *(Op("GATHER", [q(3), constant([i])], [q(1)], "Gather") for i in (2, 3)), [3]),
]


@pytest.mark.parametrize(("runtime", "site", "within", "past", "right"), LIMITS, ids=[row[1] for row in LIMITS])
def test_past_a_limit_the_run_is_refuted_and_the_runtime_is_wrong(child, tmp_path, runtime, site, within, past, right):
    def on_runtime(op):
        data = write(op)
        graph = read(data, runtime)
        arrays = {name: np.full_like(x, 3) for name, x in next(sample_inputs(graph)).items()}
        results = child.run(runtime, data, arrays)
        return graph, results if isinstance(results, str) else next(iter(results[0].values())).ravel().tolist()

    graph, result = on_runtime(within)
    assert prover.prove(graph).verdict == "proved"
    assert result == right or (right is None and not isinstance(result, str))
    graph, result = on_runtime(past)
    assert result != (right or real_result(past))
    (claim,) = prover.prove(graph, out=tmp_path).to_dict()["claims"]
    assert (claim["site"], claim["verdict"]) == (f"kernel.{site}", "refuted")
    assert {"micro": "TFLite Micro", "litert": "LiteRT"}[runtime] in claim["rule"]


def real_result(op):
    """Of the models whose twins differ in their right output."""
    return {"ADD": [1], "TANH": [0], "CONV_2D": [2], "CONCATENATION": [3] * 11}[op.name]


def test_a_run_names_the_limit_that_stops_it():
    with pytest.raises(prover.InputError, match="cannot run: its bias must be the int64"):
        prover.run(read(write(transposed("int32"))), {"t2": np.zeros((1, 1, 1, 1), np.int16)})


def test_a_stride_that_is_never_taken_may_be_long():
    assert prover.prove(read(write(conv(q(1, 1, 9, 1), q(1, 1, 1, 1), strideW=40000)))).verdict == "proved"


def test_a_table_entry_that_does_not_fit_is_refuted_only_where_an_input_reaches_it(child):
    data = write(Op("ELU", [q(1)], [q(1, scale=1e-8)]))
    graph = read(data)
    assert prover.prove(prover.load(graph, input_ranges={"": (-128, 21)})).verdict == "proved"
    assert prover.prove(prover.load(graph, input_ranges={"": (-128, 22)})).verdict == "refuted"
    inputs = [{"t0": np.array([x], np.int8)} for x in (21, 22)]
    assert [found["t1"].item() for found in child.run("micro", data, *inputs)] == [127, -128]
    assert [prover.run(graph, x)["t1"].item() for x in inputs] == [127, -128]


@pytest.mark.slow
def test_literts_int8_tables_saturate_even_an_infinity(child):
    data, x = write(Op("EXP", [q(1)], [q(1)])), {"t0": np.array([127], np.int8)}
    assert prover.prove(read(data, "litert")).verdict == "proved"
    assert prover.run(read(data, "litert"), x)["t1"] == child.run("litert", data, x)[0]["t1"] == 127


def test_a_table_entry_that_hangs_on_the_last_bit_is_an_assumption():
    assert not read(write(curve("TANH", 0.01, 128, 0)), "litert").assumptions
    (assumption,) = read(write(curve("TANH", 2.0**-19, 2**13, 0)), "litert").assumptions
    assert "C library" in assumption.text


def square_weights(axis, scales):
    weights = constant(np.ones((2, 1, 1, 2)), "int8", scales, axis=axis)
    return conv(q(1, 1, 1, 2), q(1, 1, 1, 2), weights=weights)


def with_bias(value, scale):
    return conv(q(1, 1, 1, 1), q(1, 1, 1, 1), bias=constant([value], "int32", scale))


def shifted_weights(zero):
    weights = constant([[[[1]]]], "int8", 1.0, zero)
    return conv(q(1, 1, 1, 1), q(1, 1, 1, 1), weights=weights, name="DEPTHWISE_CONV_2D", depthMultiplier=1)


def moved(scale, zero=0):
    return Op("RESHAPE", [q(2), constant([1, 2])], [q(1, 2, scale=scale, zero=zero)])


# The site, a model within a step of its meaning, its twin that is not, and the twin's meaning for inputs that are 100.
MEANINGS = [
    ("kernel.bias_scale", with_bias(1, 2.0), with_bias(5, 2.0), [110]),
    ("kernel.axis", square_weights(3, [0.5, 0.5]), square_weights(3, [0.5, 0.25]), [75, 75]),
    ("kernel.zero_point", shifted_weights(0), shifted_weights(1), [0]),
    ("meaning.steps", moved(1.005), moved(1.25), [80, 80]),
    ("meaning.steps", moved(1.0, 1), moved(1.0, 2), [102, 102]),
    ("meaning.steps", *(Op("MAXIMUM", [q(1), q(1, zero=z)], [q(1)]) for z in (1, -4)), [104]),
]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(("site", "near", "far", "meant"), MEANINGS, ids=[row[0] for row in MEANINGS])
def test_more_than_a_step_from_what_the_scales_mean_is_refuted(child, runtime, site, near, far, meant):
    assert prover.prove(read(write(near), runtime)).verdict == "proved"
    graph = read(data := write(far), runtime)
    assert {claim.site for claim in prover.prove(graph).claims if claim.verdict != "proved"} == {site}
    arrays = {name: np.full_like(x, 100) for name, x in next(sample_inputs(graph)).items()}
    ((name, real),) = child.run(runtime, data, arrays)[0].items()
    assert np.array_equal(prover.run(graph, arrays)[name], real) and np.abs(real.ravel() - meant).max() > 1


def test_a_scale_that_is_wrong_only_for_values_that_never_come_is_proved():
    graph = read(write(moved(1.25)))
    verdicts = [prover.prove(prover.load(graph, input_ranges={"": (0, most)})).verdict for most in (7, 8)]
    assert verdicts == ["proved", "refuted"]


def test_only_a_kernel_that_ignores_its_outputs_scale_is_refuted_for_it():
    data = write(curve("TANH", 0.1, 100, 0))
    assert [prover.prove(read(data, runtime)).verdict for runtime in ("micro", "litert")] == ["refuted", "proved"]


def test_a_graph_file_keeps_a_nodes_checks(tmp_path):
    prover.save(read(write(moved(1.25))), tmp_path / "m.whg")
    assert prover.prove(tmp_path / "m.whg").verdict == "refuted"
