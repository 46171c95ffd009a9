"""Integers with no scale, and hybrid kernels, against the real runtimes."""

import json

import numpy as np
import pytest

import prover
from prover.cli import execute
from prover.formats import whg
from prover.formats.models import ReadOptions
from tests.support.tflite_cases import CASES, Draw
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import read, sample_inputs


def ints(*shape, dtype="int32"):
    return T(dtype, shape)


def unary(name, dtype="int32", result=None):
    return Op(name, [ints(40, dtype=dtype)], [ints(40, dtype=result or dtype)])


def binary(name, dtype="int32", result=None, **options):
    table = name.title() if options else ""
    return Op(
        name, [ints(30, 1, dtype=dtype), ints(20, dtype=dtype)], [ints(30, 20, dtype=result or dtype)], table, options
    )


def reduced(name, dtype="int32"):
    return Op(name, [ints(2, 9, 2, dtype=dtype), constant([0, -1])], [ints(9, dtype=dtype)], "Reducer")


def gathered(shape, places, result, **options):
    return Op("GATHER", [T("int8", shape, 1.0), ints(*places)], [T("int8", result, 1.0)], "Gather", options)


def looked_up(table):
    return Op("EMBEDDING_LOOKUP", [ints(5), table], [T("float32", (5, 3))])


ARITHMETIC = ("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "SQUARED_DIFFERENCE")
RELATIONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
SIGNED = [
    *(binary(name) for name in ARITHMETIC),
    *(binary(name, "int64") for name in ("ADD", "SUB", "MUL", "FLOOR_MOD")),
    *(binary(name, fusedActivationFunction=3) for name in ("SUB", "MUL", "DIV")),
    *(binary("SUB", fusedActivationFunction=fused) for fused in (1, 2)),
    binary("FLOOR_DIV", "int16"),
    *(binary(name, result="bool") for name in RELATIONS),
    *(binary(name, "bool") for name in ("LOGICAL_AND", "LOGICAL_OR", "EQUAL")),
    *(reduced(name) for name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")),
    *(reduced(name, "bool") for name in ("REDUCE_ALL", "REDUCE_ANY")),
    *(unary(name) for name in ("ABS", "NEG", "ZEROS_LIKE")),
    unary("ABS", "int16"),
    unary("LOGICAL_NOT", "bool"),
    *(unary("CAST", a, b) for a in ("bool", "int32") for b in ("bool", "uint8", "int16", "float32")),
    *(unary("CAST", "float32", b) for b in ("int8", "uint8", "int32", "int64")),
    Op("ADD_N", [ints(9), ints(9), ints(9)], [ints(9)]),
    Op("CUMSUM", [ints(4, 5), constant(0)], [ints(4, 5)], "Cumsum", {"exclusive": True, "reverse": True}),
    Op("SELECT_V2", [ints(4, 1, dtype="bool"), ints(4, 5), ints(5)], [ints(4, 5)]),
    Op("FILL", [constant([2, 3]), ints()], [ints(2, 3)]),
]
INDEXED = [
    gathered((4, 5, 6), (2, 3), (4, 2, 3, 6), axis=1),
    gathered((4, 5), (), (5,)),
    gathered((2, 5, 6, 3), (2, 7), (2, 5, 7, 3), axis=2, batchDims=1),
    Op("GATHER_ND", [T("int8", (4, 5, 6), 1.0), ints(3, 2)], [T("int8", (3, 6), 1.0)]),
    looked_up(constant(np.arange(12).reshape(4, 3), "float32")),
    looked_up(constant(np.arange(12).reshape(4, 3), "int8", 0.3)),
]


def drawn(graph, values):
    random = np.random.default_rng(0)

    def draw(tensor):
        found = random.choice(values, tensor.shape)
        if tensor.dtype == "float32":
            return np.array(found * 10.0 ** random.integers(-2, 20, tensor.shape), np.float32)
        return np.array(found > 0 if tensor.dtype == "bool" else found, tensor.numpy_type)

    return {graph.labels[i]: draw(graph.tensors[i]) for i in graph.inputs}


def assert_exact(child, data, graph, arrays):
    assert all(node.operator.name not in ("foreign", "kernel_fault") for node in graph.nodes), graph.warnings
    results = child.run(graph.runtime, data, arrays)
    assert isinstance(results, str) == bool(graph.missing_kernel), results
    if graph.missing_kernel:
        return
    for name, ours in prover.run(whg.read(whg.write(graph), ReadOptions()), arrays).items():
        np.testing.assert_array_equal(ours, results[0][name], strict=True)


@pytest.mark.parametrize("runtime", ["micro", "litert"])
@pytest.mark.parametrize("op", SIGNED + INDEXED, ids=lambda op: f"{op.name}-{op.inputs[0].dtype}-{op.outputs[0].dtype}")
def test_plain_integers(child, op, runtime):
    data = write(op)
    graph = read(data, runtime)
    values = [0, 1, 2, 3] if op in INDEXED else [-150, -9, -7, -2, -1, 1, 2, 3, 7, 9, 150]
    assert_exact(child, data, graph, drawn(graph, values))


@pytest.mark.parametrize("name", ["ADD", "MUL"])
def test_litert_has_int16_with_no_scale(child, name):
    data = write(binary(name, "int16"))
    assert_exact(child, data, read(data, "litert"), drawn(read(data, "litert"), range(-150, 150)))


@pytest.mark.parametrize("op", [*INDEXED[:4], binary("FLOOR_MOD"), binary("DIV")], ids=lambda op: op.name)
def test_a_counterexample_stops_the_runtime(child, tmp_path, op):
    data = write(op)
    graph = read(data, "litert")
    ranges = {graph.labels[graph.inputs[1]]: (-1, 3)}
    claims = prover.prove(prover.load(graph, input_ranges=ranges), out=tmp_path).to_dict()["claims"]
    first = next(claim for claim in claims if claim["verdict"] == "refuted")
    assert isinstance(child.run("litert", data, dict(np.load(first["counterexample"]))), str)
    assert prover.prove(prover.load(graph, input_ranges=dict.fromkeys(ranges, (1, 3)))).verdict == "proved"


@pytest.mark.parametrize(("factor", "verdict"), [(48, "proved"), (47, "refuted")])
def test_a_remainder_that_is_spelt_out_indexes_a_row(child, factor, verdict):
    x, quotient, multiple, column = (ints(30) for _ in range(4))
    data = write(
        Op("FLOOR_DIV", [x, constant(48)], [quotient]),
        Op("MUL", [constant(factor), quotient], [multiple], "Mul"),
        Op("SUB", [x, multiple], [column], "Sub"),
        Op("GATHER", [constant(range(48), "int8", 1.0), column], [T("int8", (30,), 1.0)], "Gather"),
    )
    graph = prover.load(read(data, "litert"), input_ranges={"": (0, 2303)})
    assert prover.prove(graph).verdict == verdict
    assert_exact(child, data, graph, drawn(graph, range(0, 2303, 48)))


def test_constants_that_overflow_are_claimed_and_not_folded():
    shape, size = ints(1), ints(1)
    ops = Op("SHAPE", [T("int8", (4,), 1.0)], [shape], "Shape"), Op("MUL", [shape, constant([1 << 29])], [size])
    assert prover.prove(read(write(*ops))).verdict == "refuted"


def test_a_variable_operand_that_is_not_claimed_is_an_assumption():
    op = Op("SLICE", [T("int8", (4,), 1.0), ints(1), constant([2])], [T("int8", (2,), 1.0)])
    assert [a.kind for a in read(write(op), "litert").assumptions] == ["unclaimed"]


def hybrid(name, seed):
    """An int8 layer, with its data and its bias made floats."""
    d = Draw(name, "int8", "litert", seed)
    (op,) = CASES[name][0](d)
    weights = op.inputs[1] = d.filled(op.inputs[1]) if op.inputs[1].data is None else op.inputs[1]
    weights.zero, weights.data = 0, np.maximum(weights.data, -127)
    if name == "DEPTHWISE_CONV_2D":
        weights.dtype = "int8"
    if name == "DEPTHWISE_CONV_2D" or (name == "CONV_2D" and weights.shape[3] < op.inputs[0].shape[3]):
        weights.scale = np.resize(weights.scale, weights.shape[weights.axis])
    if name == "BATCH_MATMUL":
        rows, columns = weights.shape[-2:]
        weights.data = weights.data.reshape(-1, rows, columns)[0]
        weights.shape, (depth, outputs) = (rows, columns), (columns, rows) if op.options["adjY"] else (rows, columns)
        op.inputs[0].shape, op.outputs[0].shape, op.options["adjX"] = (2, 3, depth), (2, 3, outputs), False
    for tensor in (t for t in (*op.inputs, *op.outputs) if t and t is not weights and t.scale is not None):
        tensor.dtype, tensor.scale = "float32", None
        tensor.data = None if tensor.data is None else tensor.data.astype(np.float32) / 1000
    if name in ("FULLY_CONNECTED", "BATCH_MATMUL"):
        op.options["asymmetricQuantizeInputs"] = d.flag()
    return op


@pytest.mark.parametrize("seed", [3, 4, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1, 2, 5, 6, 7))])
@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D"])
def test_hybrid_kernels(child, name, seed):
    data = write(hybrid(name, seed))
    graph = read(data, "litert")
    (x,) = (graph.tensors[i] for i in graph.inputs)
    assert_exact(child, data, graph, {x.name: np.random.default_rng(seed).normal(1, 3, x.shape).astype(np.float32)})
    assert prover.prove(graph).verdict == "proved"


def long_row(length, weight=127, **options):
    x, weights = T("float32", (1, length)), constant(np.full((1, length), weight), "int8", 1.0)
    return Op("FULLY_CONNECTED", [x, weights, None], [T("float32", (1, 1))], "FullyConnected", options)


@pytest.mark.parametrize(
    ("site", "op", "sign"),
    [
        pytest.param("dense.acc", long_row(133_152), 1, marks=pytest.mark.slow),
        ("kernel.weight", long_row(32, -128), -1),
        ("kernel.weight_sum", long_row(2080, asymmetricQuantizeInputs=True), 1),
    ],
)
def test_a_hybrid_kernel_goes_wrong_where_it_is_refuted(child, site, op, sign):
    data, weights = write(op), op.inputs[1].data
    claims = prover.prove(read(data, "litert")).to_dict()["claims"]
    assert site in [claim["site"] for claim in claims if claim["verdict"] == "refuted"]
    (found,) = child.run("litert", data, {"t0": np.full(weights.shape, sign, np.float32)})
    assert abs(found["t2"].item() / (sign * weights.sum()) - 1) > 0.5


PUBLISHED = [f"{name}_{end}" for name in ("int32_add", "rsqrt", "reduce_prod") for end in ("overflow", "safe")]


@pytest.mark.parametrize("name", [*PUBLISHED, "logistic16"])
def test_a_published_case_gets_its_verdict(shared, tmp_path, capsys, name):
    folder = shared / "data" / "edges"
    (case,) = (case for case in json.loads((folder / "index.json").read_text()) if case["file"] == f"{name}.tflite")
    execute([str(folder / case["file"]), *case["args"], "--json", "--out", str(tmp_path)])
    assert json.loads(capsys.readouterr().out)["verdict"] == case["verdict"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dtln_model_quant_1", "tum_ssd", "coral_movenet_single_pose_lightning_ptq"])
def test_a_published_model_is_proved(shared, name):
    assert prover.prove(shared / "data" / "published" / f"{name}.tflite").verdict == "proved"


@pytest.mark.slow
def test_the_traffic_model_is_refuted_and_gives_0_where_it_should_saturate(shared, child):
    data = (shared / "data" / "published" / "coral_traffic_model.tflite").read_bytes()
    graph = read(data, "litert")
    faults = [node for node in graph.nodes if node.operator.name == "kernel_fault"]
    (found,) = child.run("litert", data, next(sample_inputs(graph)))
    a, b, y = (found[graph.labels[i]] for i in (*faults[1].inputs, *faults[1].outputs))
    zeros = [graph.tensors[i].zero_point for i in (*faults[1].inputs, *faults[1].outputs)]
    assert ((a > zeros[0]) & (b > zeros[1]) & (y == zeros[2])).any()
    report = prover.prove(graph).to_dict()
    broken = [claim["site"] for claim in report["claims"] if claim["verdict"] != "proved"]
    assert report["verdict"] == "refuted" and broken == ["kernel.exponent"] * len(faults) and len(faults) == 8
    assert all(claim["verdict"] != "unknown" for claim in report["claims"])
