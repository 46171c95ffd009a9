"""Each operator, on small generated files, against the real runtimes."""

import os

import numpy as np
import pytest

from prover.graph.program import Program
from prover.graph.run import Run, run_graph
from tests.support.tflite_cases import CASES, Draw, declined
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import (
    DEFAULTS,
    RUNTIMES,
    assert_same_outputs,
    assert_same_run,
    keeps_every_claim,
    read,
    sample_inputs,
)

KERNELS = [(name, runtime, t) for name, (_, types) in CASES.items() for runtime in types for t in types[runtime]]
MORE_SEEDS = range(*map(int, os.environ.get("TFLITE_SEEDS", "1:3").split(":")))
both_runtimes = pytest.mark.parametrize("runtime", RUNTIMES)


def check(runtime, *ops, seed=0, **options):
    data = write(*ops)
    graph = read(data, runtime)
    random, *_, ends = sample_inputs(graph, seed, randoms=1)
    for arrays in random, ends:
        assert_same_run(data, graph, runtime, arrays, **options)
    return graph


def check_kernel(name, runtime, dtype, seeds):
    for seed in seeds:
        check(runtime, *CASES[name][0](Draw(name, dtype, runtime, seed)), seed=seed)


@pytest.mark.parametrize(("name", "runtime", "dtype"), KERNELS)
def test_kernel(name, runtime, dtype):
    check_kernel(name, runtime, dtype, range(2))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "runtime", "dtype"), KERNELS)
def test_kernel_with_more_options(name, runtime, dtype):
    check_kernel(name, runtime, dtype, range(2, 12))


@pytest.mark.parametrize("seeds", [[0], pytest.param(MORE_SEEDS, marks=pytest.mark.slow)], ids=["one", "more"])
@pytest.mark.parametrize("runtime", DEFAULTS)
@pytest.mark.parametrize("name", [name for name, (_, types) in CASES.items() if types["litert"]])
@pytest.mark.slow
def test_default_kernels(child, name, runtime, seeds):
    """XNNPACK's, if it has one; and then the optimised one."""
    generator, types = CASES[name]
    for seed in seeds:
        for twist in list, declined:
            dtype = types["litert"][(seed + (twist is declined)) % len(types["litert"])]
            graph = read(data := write(*twist(generator(Draw(name, dtype, "litert", seed)))), runtime)
            (random, *_, ends), kind = sample_inputs(graph, seed, randoms=1), graph.nodes[-1].operator.name
            # Past the limit of DIV's last shift, the result is undefined.
            inputs = [x for x in (random, ends) if name != "DIV" or keeps_every_claim(Program(graph), x)]
            results = child.run(runtime, data, *inputs)
            if kind == "kernel_fault":
                assert isinstance(results, str)
            elif twist is list or kind != "foreign":
                assert_same_outputs(graph, inputs, results)


@pytest.mark.parametrize("name", [name for name, (_, types) in CASES.items() if "uint8" in types["litert"]])
def test_no_kernel_of_literts_stands_in_for_one_of_micros(child, name):
    graph = read(data := write(*CASES[name][0](Draw(name, "uint8", "litert", 1))))
    assert bool(graph.missing_kernel) == isinstance(child.run("micro", data, next(sample_inputs(graph))), str)


@both_runtimes
@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
def test_factors_are_worked_out_in_float64(name, runtime):
    """A float32 factor changes about one of these outputs in 5,000."""
    d = Draw(name, "int16", runtime, 1)
    check(runtime, Op(name, [d.tensor((400, 1)), d.tensor((1, 400))], [d.tensor((400, 400), 12)]))


@both_runtimes
def test_every_entry_of_the_int16_softmax_tables(runtime):
    """The runtimes disagree on two of the reciprocals."""
    x = T("int16", (30000, 2), 0.00015)
    check(runtime, Op("SOFTMAX", [x], [T("int16", x.shape, 2**-15)], "Softmax", {"beta": 0.7}))


@both_runtimes
def test_hard_swish_where_the_runtimes_round_its_factors_differently(runtime):
    x, y = T("int8", (1, 3000), 0.08773276954889297, -50), T("int8", (1, 3000), 0.05003964155912399, -100)
    check(runtime, Op("HARD_SWISH", [x], [y]))


@both_runtimes
@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-12, 2**-11, 0.00037])
def test_every_int16_through_a_sigmoid(name, scale, runtime):
    data = write(Op(name, [T("int16", (65536,), scale)], [T("int16", (65536,), 2**-15)]))
    assert_same_run(data, read(data, runtime), runtime, {"t0": np.arange(-32768, 32768, dtype=np.int16)})


@both_runtimes
def test_quantising_sends_ties_away_from_zero(runtime):
    data = write(Op("QUANTIZE", [T("float32", (600,))], [T("int8", (600,), 0.5, 3)]))
    assert_same_run(data, read(data, runtime), runtime, {"t0": np.arange(-300, 300, dtype=np.float32) / 4})


@both_runtimes
@pytest.mark.parametrize("name", ["DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_a_zero_point_on_signed_weights_counts_only_where_the_kernel_reads_it(name, runtime):
    for seed in range(6):
        (op,) = CASES[name][0](Draw(name, "int8", runtime, seed))
        op.inputs[1].zero = 5 if op.inputs[1].dtype == "int8" else 0
        check(runtime, op)


@both_runtimes
@pytest.mark.parametrize("name", ["CONV_2D", "FULLY_CONNECTED"])
def test_the_bias_alone_can_say_how_wide_the_sum_is(name, runtime):
    for seed in range(6):
        (op,) = CASES[name][0](Draw(name, "int16", runtime, seed))
        del op.options["quantizedBiasType"]
        check(runtime, op)


@both_runtimes
def test_shape_arithmetic_is_worked_out_while_reading(runtime):
    x, y = T("int8", (2, 3, 4), 0.1), T("int8", (4, 6), 0.1)
    shape, first, doubled, packed = (T("int32", s) for s in [(3,), (), (), (2,)])
    graph = check(
        runtime,
        Op("SHAPE", [x], [shape], "Shape", {"outType": 2}),
        Op("STRIDED_SLICE", [shape, *map(constant, [[0], [1], [1]])], [first], "StridedSlice", {"shrinkAxisMask": 1}),
        Op("MUL", [first, constant(2)], [doubled], "Mul"),
        Op("PACK", [doubled, constant(-1)], [packed], "Pack", {"valuesCount": 2}),
        Op("RESHAPE", [x, packed], [y]),
        folded=["t1", "t5", "t7", "t9"],
    )
    assert [node.source_op for node in graph.nodes] == ["RESHAPE"]


def test_a_placeholder_shape_gives_way_to_the_real_one():
    rows = T("int8", (1, 4), 0.1, fields={"shapeSignature": [-1, 4]})
    op = Op("RESHAPE", [T("int8", (1, 3, 4), 0.1), constant([-1, 4])], [rows])
    graph = check("litert", op)
    assert graph.tensors[graph.outputs[0]].shape == (3, 4)
    assert read(write(op), "micro").nodes[0].operator.site == "kernel.shape"


def test_free_axes_take_the_given_shape():
    def resizable(shape, signature):
        return T("int8", shape, 0.1, 3, fields={"shapeSignature": signature})

    x, pooled = (resizable((1, 1, 1, 2), [1, -1, -1, 2]) for _ in range(2))
    window = {"filterHeight": 3, "filterWidth": 3, "strideH": 2, "strideW": 2}
    data = write(
        Op("AVERAGE_POOL_2D", [x], [pooled], "Pool2D", window),
        Op("MEAN", [pooled, constant([1, 2])], [T("int8", (1, 2), 0.03)], "Reducer"),
    )
    assert read(data).warnings == ("input 't0' has shape 1x?x?x2, read as 1x1x1x2; see --shape",)
    graph = read(data, "litert", t0=(1, 9, 6, 2))
    assert not graph.warnings
    assert_same_run(data, graph, "litert", next(sample_inputs(graph)))


def test_a_transposed_convolution_sums_in_the_order_of_its_input():
    """The kernel's first product for the middle output is the first input times the last weight."""

    x, weights = T("int8", (1, 1, 2, 1), 1.0), constant([[[[-100], [100]]]], "int8", 1.0)
    y, options = T("int8", (1, 1, 3, 1), 256.0), {"padding": 1, "strideH": 1, "strideW": 1}
    graph = check("micro", Op("TRANSPOSE_CONV", [constant(y.shape), weights, x], [y], "TransposeConv", options))
    program, values = Program(graph), np.array([3, 2], np.int8).reshape(x.shape)
    found = Run.single(program, {graph.inputs[0]: values}).extremes(program.nodes[0].site("convT.partial").stage)
    assert found.hi[0] == 3 * 100
    assert run_graph(graph, {"t2": values})["t3"].ravel().tolist() == [-1, 0, 1]
