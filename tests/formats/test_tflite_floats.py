"""Float operators are bounded, so that a later QUANTIZE can be shown to be defined."""

import numpy as np
import pytest

import prover
from prover.analysis.ranges import RangeAnalysis
from prover.formats import whg
from prover.formats.models import ReadOptions
from prover.graph.program import Program
from prover.graph.run import Run, run_graph
from prover.runtimes.tflite.kernels.floats import KERNELS as TRANSLATORS
from prover_encodings.floats import ORDINALS, from_ordinals, to_ordinals
from prover_encodings.primitives.sources import Choice, Opaque
from tests.support.tflite_cases import CASES, Draw
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import RUNTIMES, read

BINARY = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
OPTIONS = {"LEAKY_RELU": ("LeakyRelu", {"alpha": -1.5}), "SOFTMAX": ("Softmax", {"beta": 0.5})}
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "PRELU", "GELU")
LAYERS += ("RESIZE_BILINEAR", "L2_NORMALIZATION")


def floats(*shape):
    return T("float32", shape)


def float_operator(name):
    if name in REDUCTIONS:
        return Op(name, [floats(50, 9), constant([1])], [floats(50)], "Reducer")
    if name in TRANSLATORS and name not in LAYERS:
        return Op(name, [floats(50, 9) for _ in range(1 + (name in BINARY))], [floats(50, 9)], *OPTIONS.get(name, ()))
    (op,) = CASES[name][0](Draw(name, "int8", "litert", 3))
    if name == "TRANSPOSE_CONV":
        op.inputs[0] = constant(op.outputs[0].shape)
    for tensor in (t for t in (*op.inputs, *op.outputs) if t and t.scale is not None):
        tensor.dtype, tensor.scale = "float32", None
        tensor.data = None if tensor.data is None else np.abs(tensor.data.astype(np.float32))
    return op


@pytest.mark.parametrize("name", dict.fromkeys([*TRANSLATORS, *LAYERS]))
def test_the_runtimes_result_lies_within_the_bounds(name):
    """Put in for the unknown result, it passes the bounds unchanged. Only open bounds may hold a NaN."""
    data, random = write(float_operator(name)), np.random.default_rng(0)
    program = Program(read(data, "litert"))
    graph, result = program.graph, program.tensors[program.graph.outputs[0]]
    unknown = [stage for stage in program.stages if isinstance(stage.primitive, Opaque | Choice)][-1:]
    for size in (1e-42, 1e-20, 1e-3, 1, 30, 1e19, 3e37):
        for lowest in (-1, 0.5):
            draws = {i: random.uniform(lowest, 1, graph.tensors[i].shape) * size for i in graph.inputs}
            (theirs,) = RUNTIMES["litert"](data, {graph.labels[i]: np.float32(x) for i, x in draws.items()}).values()
            for nan in ORDINALS:
                wanted = np.where(np.isnan(theirs), nan, to_ordinals(theirs))[None]
                run = Run.single(program, {i: to_ordinals(x) for i, x in draws.items()})
                found = run.given(dict.fromkeys(unknown, wanted)).value(result)
                np.testing.assert_array_equal(found, wanted, err_msg=f"{size} {lowest}")


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", ["ADD", "LEAKY_RELU", "CONV_2D", "DEPTHWISE_CONV_2D"])
def test_a_replayed_operator_is_the_runtimes_to_the_last_bit(name, runtime):
    op, random = float_operator(name), np.random.default_rng(0)
    op.options.pop("fusedActivationFunction", None)
    data = write(op)
    graph = read(data, runtime)
    assert graph.nodes[0].operator.name.startswith("replayed")
    for size in 1e-40, 1, 1e30:
        arrays = {graph.labels[i]: np.float32(random.normal(0, size, graph.tensors[i].shape)) for i in graph.inputs}
        (ours,), (theirs,) = run_graph(graph, arrays).values(), RUNTIMES[runtime](data, arrays).values()
        np.testing.assert_array_equal(ours, theirs, strict=True)


def island(*names, zero=0, scale=0.01):
    """Float operators between a DEQUANTIZE and a QUANTIZE."""
    x = floats(4)
    ops = [Op("DEQUANTIZE", [T("int8", (4,), 0.1, zero)], [x])]
    for name in names:
        ops.append(Op(name, [x, x] if name in BINARY else [x], [x := floats(4)]))
    return read(write(*ops, Op("QUANTIZE", [x], [T("int8", (4,), scale)])), "litert")


@pytest.mark.parametrize(
    ("graph", "verdict"),
    [
        (lambda: island("NEG", "EXP", "TANH"), "proved"),
        (lambda: island("SQRT", zero=-128), "proved"),
        (lambda: island("MUL", "SQRT", "ADD", "GELU"), "proved"),
        (lambda: island("EXP", "RSQRT"), "proved"),
        (lambda: island("SQRT"), "unknown"),  # of a negative number
        (lambda: island("SQRT", "RELU6"), "unknown"),  # the NaN passes the clamp
        (lambda: island("LOG", zero=-128), "unknown"),  # of 0
        (lambda: island("DIV"), "unknown"),
        (lambda: island("EXP", scale=1e-5), "refuted"),
    ],
)
def test_a_conversion_behind_float_operators(graph, verdict):
    report = prover.prove(whg.read(whg.write(graph()), ReadOptions()), timeout=0.2 if verdict == "unknown" else 5)
    assert (report.verdict, {a.kind for a in report.assumptions}) == (verdict, {"tolerance"})


def log_mel(weight):
    """The front end of an audio classifier."""
    spectrum, flat, sizes, mel, logs = (
        T("complex64", (3, 1, 5)),
        T("complex64", (3, 5)),
        *map(floats, [3] * 3, [5, 2, 2]),
    )
    weights, bias = constant(np.full((2, 5), weight), "float32"), constant([1e-3, 1e-3], "float32")
    return write(
        Op("RFFT2D", [floats(3, 1, 8), constant([1, 8])], [spectrum]),
        Op("RESHAPE", [spectrum, constant([3, 5])], [flat]),
        Op("COMPLEX_ABS", [flat], [sizes]),
        Op("FULLY_CONNECTED", [sizes, weights, bias], [mel], "FullyConnected"),
        Op("LOG", [mel], [logs]),
        Op("QUANTIZE", [logs], [T("int8", (3, 2), 0.05)]),
    )


@pytest.mark.parametrize("weight", [0.5, -0.5])
def test_the_logarithm_of_a_spectrum_is_defined_if_its_weights_only_add(weight, tmp_path):
    (path := tmp_path / "mel.tflite").write_bytes(data := log_mel(weight))
    graph = prover.load(path, runtime="litert", input_ranges={"t0": (-1, 1)})
    assert (prover.prove(graph, timeout=0.3 if weight < 0 else 5).verdict == "proved") == (weight > 0)
    ranges = RangeAnalysis(program := Program(graph))
    for level in 0, 1:
        theirs = RUNTIMES["litert"](data, {"t0": np.full((3, 1, 8), level, np.float32)})
        for index in (node.outputs[0] for node in graph.nodes[2:4]):
            lo, hi = from_ordinals(np.array(ranges.ends(program.tensors[index])))
            assert lo <= theirs[graph.labels[index]].min() <= theirs[graph.labels[index]].max() <= hi < 100


def test_a_conversion_that_is_open_for_want_of_a_range_says_so():
    (claim,) = prover.prove(read(log_mel(0.5), "litert"), timeout=1).claims
    assert claim.verdict == "unknown" and "'t0' may be any float, so give its --input-range" in claim.reason


def test_arithmetic_with_a_constant_is_exact_so_its_overflow_is_refuted(tmp_path):
    x, scaled = floats(1), floats(1)
    ops = [Op("MUL", [x, constant([1e6], "float32")], [scaled]), Op("QUANTIZE", [scaled], [T("int8", (1,), 0.1)])]
    data = write(Op("DEQUANTIZE", [T("uint8", (1,), 1.0)], [x]), *ops)
    (claim,) = prover.prove(read(data), out=tmp_path).to_dict()["claims"]
    assert RUNTIMES["micro"](data, dict(np.load(claim["counterexample"])))["t4"].item() == -128
