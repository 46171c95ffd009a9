"""A kernel's limits on its constants are claims, and a breach of the quantisation specification is a warning."""

import json

import numpy as np
import pytest

import prover
from prover.cli import execute
from prover.formats.tflite.kernels import LITERT_LACKS, MICRO
from tests.support.tflite_cases import ALL, CASES, Draw
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import RUNTIMES, oracle_for, read, sample_inputs

TWINS = "add_abort concat logistic_coarse logistic_fine multiplier8 multiplier16 quantize_inner quantize_mask"
TWINS += " quantize_range relu6_limit softmax_abort"
PUBLISHED = ["bias_type", "long_stride", *(f"{name}_{end}" for name in TWINS.split() for end in ("overflow", "safe"))]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_case_gets_its_verdict(shared, tmp_path, capsys, name):
    folder = shared / "data" / "edges"
    (case,) = (case for case in json.loads((folder / "index.json").read_text()) if case["file"] == f"{name}.tflite")
    execute([str(folder / case["file"]), *case["args"], "--json", "--out", str(tmp_path)])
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
    assert {"micro": "TFLite Micro", "litert": "LiteRT"}[runtime] in graph.warnings[0]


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
@pytest.mark.parametrize("name", [name for name in CASES if name != "QUANTIZE"])
def test_the_tables_of_kernels_are_true(child, name):
    for dtype in ALL:
        data = write(*CASES[name][0](Draw(name, dtype, "micro", 1)))
        graph = read(data)
        arrays = next(sample_inputs(graph))
        assert oracle_for(graph) == ("micro" if dtype in MICRO.get(name, ()) else "litert")
        if dtype not in MICRO.get(name, ()):
            assert isinstance(child.run("micro", data, arrays), str)
        if dtype in LITERT_LACKS.get(name, ()):
            assert isinstance(child.run("litert", data, arrays), str)
            assert read(data, "litert").nodes[0].operator.site == "kernel.type"


def test_literts_int8_tables_saturate_even_an_infinity(child):
    data, x = write(Op("EXP", [q(1)], [q(1)])), {"t0": np.array([127], np.int8)}
    assert prover.prove(read(data, "litert")).verdict == "proved"
    assert prover.run(read(data, "litert"), x)["t1"] == child.run("litert", data, x)[0]["t1"] == 127


def test_a_table_entry_that_hangs_on_the_last_bit_is_an_assumption():
    assert not read(write(curve("TANH", 0.01, 128, 0)), "litert").assumptions
    (assumption,) = read(write(curve("TANH", 2.0**-19, 2**13, 0)), "litert").assumptions
    assert "C library" in assumption.text


def square_weights(axis):
    weights = constant(np.ones((2, 1, 1, 2)), "int8", [1.0, 1.0], axis=axis)
    return conv(q(1, 1, 1, 2), q(1, 1, 1, 2), weights=weights)


BREACHES = {
    "is 2, not sx * sw = 1": conv(q(1, 1, 1, 1), q(1, 1, 1, 1), bias=constant([1], "int32", 2.0)),
    "lie along axis 3, not 0": square_weights(3),
    "signed weights have a zero point": conv(q(1, 1, 1, 1), q(1, 1, 1, 1), weights=constant([[[[1]]]], "int8", 1.0, 3)),
    "does not rescale tensor 't1'": Op("CONCATENATION", [q(1), q(1, scale=2.0)], [q(2)], "Concatenation"),
    "from scale 1 and zero point 4": Op("MAXIMUM", [q(1), q(1, zero=4)], [q(1)]),
    "not scale 1/128": curve("TANH", 0.1, 100, 0),
    "is 200, outside int8": Op("RELU", [q(1, zero=200)], [q(1)]),
}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("words", BREACHES)
def test_a_breach_of_the_specification_is_a_warning(words, runtime):
    warnings = read(write(BREACHES[words]), runtime).warnings
    assert [w for w in warnings if "breaks the quantisation specification" in w and words in w]


def test_a_file_that_keeps_the_specification_has_no_warning():
    assert not read(write(square_weights(0))).warnings
