"""The limits of `litert-default` and `litert-arm`, and how their CPUs differ, against the real interpreter."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from msgspec.structs import replace as changed

import prover
from prover.graph.run import run_graph
from prover.runtimes.litert_default import partition
from prover_encodings.operators.requantisers import Either
from prover_encodings.operators.table_softmax import FloatSoftmax
from prover_encodings.stage import constant as staged
from tests.formats.test_tflite_integers import hybrid
from tests.support import tflite_recurrent
from tests.support.tflite_cases import CASES, Draw, declined
from tests.support.tflite_files import Op, T, constant, model, pack, write
from tests.support.tflite_layers import Layer
from tests.support.tflite_runtimes import DEFAULTS, assert_same_outputs, read, sample_inputs
from tests.support.tflite_streams import CALL_ONCE, Variable, write_subgraphs

DENSE, DEPTHWISE = "FULLY_CONNECTED", "DEPTHWISE_CONV_2D"
WIDE, BYTES = {"dtype": "int16"}, {"dtype": "uint8", "weights": "uint8"}
both_runtimes = pytest.mark.parametrize("runtime", DEFAULTS)

LIMITS = [
    (Layer(DENSE, (1, 600), fill=127, bias=None, **WIDE), "dense.acc"),
    (Layer(DENSE, (1, 516), fill=127, bias=None, **WIDE), ""),
    (Layer(DENSE, (1, 600), fill=127, **WIDE), ""),
    (Layer(DENSE, (1, 600), fill=127, bias=None, weight_zero=1, **WIDE), ""),
    (Layer(DENSE, (1, 10000), fill=7, bias=None, weights="int4", **WIDE), "dense.acc"),
    (Layer("TRANSPOSE_CONV", (1, 2, 2, 600), fill=127, bias=None, **WIDE), ""),
    (Layer(DEPTHWISE, (1, 30, 30, 2), 1, (30, 30), fill=127, bias=None, **WIDE), ""),
    (Layer("BATCH_MATMUL", (2, 600), other=(600, 2), fill=127, **WIDE), ""),
    (Layer(DENSE, (1, 100), fill=127, bias=None, factor=3.5, **WIDE), ""),
    (Layer(DENSE, (1, 100), fill=127, offset=1 << 24, factor=100), ""),
    (Layer(DENSE, (1, 100), fill=127, offset=1 << 24, factor=100, weight_zero=1), "rq.shifted"),
    (Layer(DENSE, (1, 32), fill=1, weights="int4", offset=1 << 26, factor=2**-24), ""),
    (Layer(DENSE, (1, 32), fill=1, weights="int4", offset=1 << 27, factor=2**-24), "dense.acc"),
    (Layer(DEPTHWISE, (1, 3, 3, 2), bias=None), "kernel.bias"),
    (Layer(DEPTHWISE, (1, 3, 3, 2), bias=None, **BYTES), "kernel.bias"),
    *(
        (Layer(op, (1, 1, 2, 4), other=(4, 2) * (op == "BATCH_MATMUL"), factor=factor), site)
        for op in (DENSE, "CONV_2D", DEPTHWISE, "TRANSPOSE_CONV", "BATCH_MATMUL")
        for factor, site in [(255, ""), (256, "kernel.factor")]
    ),
    (Layer("CONV_2D", (1, 1, 1, 4), factor=256, weights="int4"), ""),
    (Layer(DENSE, (1, 4), factor=256, variable=1), ""),
    (Layer(DENSE, (1, 4), factor=256, weight_zero=3), ""),
    (Layer("ADD", (16,), other=(16,), factor=255), ""),
    (Layer("ADD", (16,), other=(16,), factor=256), "rq.y16"),
    (Layer("ADD", (15,), other=(15,), factor=256), ""),
    (Layer("ADD", (8,), other=(1,), factor=256), "rq.y16"),
    (Layer("ADD", (8, 2), other=(2,), factor=256), ""),
    (Layer("ADD", (9,), other=(9,), factor=256, dtype="uint8"), "rq.y16"),
    (Layer("ADD", (7,), other=(7,), factor=256, dtype="uint8"), ""),
    (Layer("MUL", (16,), other=(16,), factor=255), ""),
    (Layer("MUL", (8,), other=(8,), factor=256, dtype="uint8"), "rq.y16"),
    (Layer("MUL", (8,), other=(8,), factor=256, dtype="uint8", zero=-128), ""),
    (Layer("MUL", (8,), other=(1,), factor=256, dtype="uint8", zero=-128), "rq.y16"),
    (Layer("MUL", (15,), other=(15,), factor=256), ""),
    (Layer("MUL", (17,), other=(17,), factor=256), "rq.y16"),
    (Layer("MUL", (16,), other=(16,), factor=256, zero=-3), "rq.y16"),
    (Layer("MUL", (16,), other=(16,), factor=256, zero=0), ""),
]
SHIFTED = Layer(DENSE, (1, 100), fill=127, bias=None, factor=4.5, **WIDE)
COARSE = {"outputs": 1, "kernel": (3, 3), "weights": "int4", "fill": [0, 0, 1, 0, 0], "offset": 0}
ON_ARM = [
    *((layer, site, "cortex-a76") for layer, site in LIMITS),
    (SHIFTED, "", "cortex-a76"),
    (Layer(DEPTHWISE, (1, 4, 4, 8), factor=1.7, **COARSE), "", "cortex-a76"),
    (Layer(DEPTHWISE, (1, 4, 4, 8), factor=4.5, **COARSE), "kernel.factor", "cortex-a76"),
    (Layer(DEPTHWISE, (1, 4, 4, 7), factor=4.5, **COARSE), "", "cortex-a76"),
    (Layer(DEPTHWISE, (1, 2, 2, 3), 1, (2, 2), fill=-128), "conv.pair", "cortex-a76"),
    (Layer(DEPTHWISE, (1, 2, 2, 1), 1, (2, 2), fill=[-128, -128, -127, -127]), "", "cortex-a76"),
    (Layer(DENSE, (1, 16), fill=-128, factor=2**-12), "dense.pair", "cortex-a72"),
    (Layer(DENSE, (1, 16), fill=[-128] * 8 + [-127] * 8, factor=2**-12), "", "cortex-a72"),
]


def assert_limit(run, runtime, layer, broken, follows=True):
    """The real result is more than a step from the reference's just where a claim is broken. A run `follows` it."""
    reference, graph = read(data := layer.write(), "litert"), read(data, runtime)
    failures = [result for result in prover.prove(graph).claims if result.verdict == "refuted"]
    assert {result.site for result in failures} == set(broken.split())
    assert broken or prover.prove(graph).verdict == "proved"
    inputs = [*(result.counterexample.inputs for result in failures), *sample_inputs(graph)]
    results = run(data, *inputs)
    if not graph.nodes[0].operator.modelled:
        assert isinstance(results, str)
        return
    if follows:
        assert_same_outputs(graph, inputs, results)
    errors = [
        np.abs(real[name].astype(int) - exact).max()
        for arrays, real in zip(inputs, results, strict=True)
        for name, exact in run_graph(reference, arrays).items()
    ]
    assert (max(errors) > 1) == bool(broken)


def _named(cases):
    return [pytest.param(*case, id=f"{number}-{case[0].op}") for number, case in enumerate(cases)]


@pytest.mark.parametrize(("layer", "broken"), _named([*LIMITS, (SHIFTED, "rq.shifted")]))
def test_a_claim_is_broken_just_where_x86_goes_wrong(child, layer, broken):
    assert_limit(lambda *job: child.run("litert-default", *job), "litert-default", layer, broken)


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "broken", "core"), _named(ON_ARM))
def test_a_claim_is_broken_just_where_arm_goes_wrong(child, layer, broken, core):
    assert_limit(child.on(core).run, "litert-arm", layer, broken, follows=core == "cortex-a76")


LOWEST = {"fill": np.random.default_rng(0).choice([-128, -128, 0], 997), "factor": 2**-15}
LOWEST_BYTES = BYTES | LOWEST | {"fill": LOWEST["fill"] + 128, "weight_zero": 100}
PAIRED = [
    *(Layer(DENSE, (rows, 45), 5, **LOWEST) for rows in (1, 3)),
    *(Layer(DENSE, (rows, 45), outputs, variable=2, **LOWEST) for rows, outputs in [(1, 3), (1, 5), (3, 5)]),
    Layer(DENSE, (3, 45), 5, variable=2, **LOWEST_BYTES),
    Layer(DENSE, (3, 45), 5, **LOWEST_BYTES),
    Layer("BATCH_MATMUL", (2, 3, 28), other=(2, 28, 5), **LOWEST),
    *(Layer("CONV_2D", (1, 4, 4, 28), 5, (2, 3), same=True, variable=place, **LOWEST) for place in (None, 2)),
    Layer("CONV_2D", (1, 4, 4, 4), 4, (2, 3), groups=4, **LOWEST),
    *(Layer("TRANSPOSE_CONV", (1, 3, 3, 28), 5, (2, 3), variable=place, **LOWEST) for place in (None, 2)),
    *(
        Layer(DEPTHWISE, (1, 7, 7, 19), 1, kernel, same=True, zero=-128, **LOWEST)
        for kernel in [(1, 3), (3, 2), (3, 3), (5, 5), (6, 5)]
    ),
    Layer(DEPTHWISE, (1, 4, 4, 3), 2, (3, 3), **LOWEST),
]


@pytest.mark.slow
@pytest.mark.parametrize("layer", PAIRED, ids=lambda layer: layer.op)
def test_just_the_claimed_pairs_wrap_on_a_core_without_dot_products(child, layer):
    graph, random = read(data := layer.write(), "litert-arm"), np.random.default_rng(1)
    inputs = [
        {
            name: x * 0 if x.dtype == np.int32 else np.where(random.random(x.shape) < 0.8, np.iinfo(x.dtype).min, x)
            for name, x in each.items()
        }
        for each in sample_inputs(graph)
    ]
    assert_same_outputs(graph, inputs, child.on("cortex-a76").run(data, *inputs))
    (node,) = graph.nodes
    if pairs := node.operator.pairs:
        node = replace(node, operator=changed(node.operator, pairs=changed(pairs, elsewhere=False)))
    assert_same_outputs(replace(graph, nodes=(node,)), inputs, child.on("cortex-a72").run(data, *inputs))


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 12), marks=pytest.mark.slow)], ids=["few", "more"])
def test_the_delegate_takes_just_what_we_say(monkeypatch, seeds):
    from ai_edge_litert.interpreter import Interpreter

    answers, is_delegated, wrong = [], partition.is_delegated, []
    monkeypatch.setattr(partition, "is_delegated", lambda call: answers.append(is_delegated(call)) or answers[-1])
    for (name, (generator, types)), seed in itertools.product(CASES.items(), seeds):
        if dtypes := [dtype for dtype in ("int8", "uint8") if dtype in types["litert"]]:
            data = write(*generator(Draw(name, dtypes[seed % len(dtypes)], "litert", seed)))
            answers.clear()
            read(data, "litert-default")
            (runtime := Interpreter(model_content=data)).allocate_tensors()
            if answers[0] != any(op["op_name"] == "DELEGATE" for op in runtime._get_ops_details()):
                wrong.append((name, seed, answers[0]))
    assert not wrong


def check(child, runtime, data):
    graph = read(data, runtime)
    inputs = list(sample_inputs(graph))
    assert_same_outputs(graph, inputs, child.run(runtime, data, *inputs))
    return graph


VECTORS = [
    *(
        Layer(
            DEPTHWISE, (2, *image, channels), 1, (3, 3), (stride, stride), same=same, variable=2, factor=0.004, **kind
        )
        for kind in ({"per_channel": True}, BYTES)
        for image, channels, stride, same in [
            ((9, 9), 11, 1, True),
            ((9, 9), 8, 2, True),
            ((8, 8), 16, 2, True),
            ((9, 7), 16, 1, False),
        ]
    ),
    *(
        Layer(DENSE, (rows, depth), outputs, variable=2, factor=0.03, fill=[1, -2, 3, 0, -1], **kind)
        for kind in ({}, BYTES | {"weight_zero": 254})
        for rows, depth, outputs in [(1, 8, 900), (1, 7, 900), (90, 8, 10)]
    ),
    Layer("TRANSPOSE_CONV", (1, 9, 9, 2), 11, (2, 2), variable=2, factor=0.03, fill=[1, -2, 3]),
    Layer("TRANSPOSE_CONV", (1, 9, 9, 2), 11, (2, 2), variable=2, factor=0.03, fill=[1, 2, 3], weight_zero=2, **BYTES),
]


@both_runtimes
@pytest.mark.parametrize("layer", VECTORS, ids=lambda layer: layer.op)
def test_vectors_round_a_sum_in_their_own_way(child, runtime, layer):
    """A variable bias keeps it from XNNPACK."""
    graph = read(data := layer.write(), runtime)
    inputs = [{name: x % 99 if x.dtype == np.int32 else x for name, x in each.items()} for each in sample_inputs(graph)]
    assert_same_outputs(graph, inputs, child.run(runtime, data, *inputs))


@both_runtimes
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_vectors_round_other_operators_in_their_own_way(child, runtime, dtype):
    def tensor(shape, scale):
        return T(dtype, shape, scale, 0 if dtype == "int16" else 7)

    for a, b in [((300, 67), (300, 67)), ((300, 67), (67,)), ((300, 1), (300, 67))]:
        ops = [Op("ADD", [tensor(a, 0.0123), tensor(b, 0.00031)], [tensor((300, 67), 0.0071)], "Add")]
        check(child, runtime, write(*declined(ops)))
    mean = Op("MEAN", [tensor((40, 2, 2, 19), 0.1), constant([1, 2])], [tensor((40, 1, 1, 19), 0.1)], "Reducer")
    check(child, runtime, write(*declined([replace(mean, options={"keepDims": True})])))
    check(child, runtime, write(Op("QUANTIZE", [T("int8", (47,), 0.1, 90)], [tensor((47,), 0.4)])))


@both_runtimes
@pytest.mark.parametrize(("dtype", "length"), [("int8", 7), ("int16", 7), ("int16", 15), ("int16", 16)])
def test_a_float_at_a_tie_is_quantised_as_its_lane_does(child, runtime, dtype, length):
    graph = read(data := write(Op("QUANTIZE", [T("float32", (length,))], [T(dtype, (length,), 0.0371)])), runtime)
    steps = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (12, length)) + 0.5
    inputs = [{"t0": row} for row in (steps * float(np.float32(0.0371))).astype(np.float32)]
    assert_same_outputs(graph, inputs, child.run(runtime, data, *inputs))


@pytest.mark.slow
def test_a_proof_covers_a_tail_wherever_a_free_batch_puts_it(child):
    x, y = (T(*kind, fields={"shapeSignature": [-1, 3]}) for kind in [("int8", (1, 3), 1.0), ("int8", (1, 3), 2**-8)])
    data = write(Op("ADD", [x, x], [y], "Add"))
    assert prover.prove(read(data, "litert-default")).verdict != "proved"
    (real,) = child.run("litert-default", data, {"t0": np.full((6, 3), 100, np.int8)})
    assert real["t1"].ravel().tolist() == [-128] * 16 + [127] * 2


@both_runtimes
def test_a_square_comes_from_a_table_unless_it_is_fused(child, runtime):
    x, y = T("int8", (3000,), 0.05, 3), T("int8", (3000,), 0.005, -128)
    assert check(child, runtime, write(Op("MUL", [x, x], [y], "Mul"))).nodes[0].operator.name == "table"
    graph = read(write(Op("TANH", [T("int8", (3000,), 0.02)], [x]), Op("MUL", [x, x], [y], "Mul")), runtime)
    assert graph.nodes[-1].operator.name == "between"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runtime", "cpu", "layer"),
    [
        ("litert-arm", "cortex-a53", Layer("CONV_2D", (1, 30, 30, 4), 16, (3, 3), weight_zero=128, **BYTES)),
        ("litert-default", "Nehalem", Layer("CONV_2D", (1, 30, 30, 2), 16, weights="int4", factor=0.1)),
        ("litert-default", "Nehalem", Layer(DENSE, (900, 2), 16, bias=None, factor=0.1, fill=[1, -1, 2], **WIDE)),
    ],
)
def test_another_cpu_takes_one_of_the_other_roundings(child, runtime, cpu, layer):
    graph = read(data := layer.write(), runtime)
    (node,), arrays = graph.nodes, next(sample_inputs(graph))
    either, ((real,),) = node.operator.requantiser, (each.values() for each in child.on(cpu).run(data, arrays))
    assert isinstance(either, Either)

    def is_real(rounding):
        operator = changed(node.operator, requantiser=changed(either, usual=rounding))
        return np.array_equal(
            *run_graph(replace(graph, nodes=(replace(node, operator=operator),)), arrays).values(), real
        )

    assert not is_real(either.usual) and any(map(is_real, either.others))


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["Nehalem", "Haswell", "cortex-a72"])
@pytest.mark.parametrize("name", ["ADD", "MUL", "MEAN", "QUANTIZE", "LEAKY_RELU", "RESIZE_BILINEAR", "SOFTMAX"])
def test_other_cpus_agree_on_the_rest(child, cpu, name):
    for seed, dtype in enumerate(["int8", "uint8"]):
        data = write(*CASES[name][0](Draw(name, dtype, "litert", seed)))
        graph = read(data, "litert-arm" if "cortex" in cpu else "litert-default")
        inputs = list(sample_inputs(graph))
        assert_same_outputs(graph, inputs, child.on(cpu).run(data, *inputs))


@pytest.mark.parametrize(("count", "step", "scale"), [(2, 0.01, 2**-8), (10, 0.1, 2**-16), (3000, 0.04, 2**-16)])
def test_a_float_softmaxs_bounds_hold_its_real_result_tightly(child, count, step, scale):
    dtype = "int8" if scale == 2**-8 else "int16"
    x, y = T("int8", (30000 // count, count), step), T(dtype, (30000 // count, count), scale, np.iinfo(dtype).min)
    graph = read(data := write(Op("SOFTMAX", [x], [y], "Softmax", {"beta": 1.0})), "litert-default")
    arrays, operator = next(sample_inputs(graph)), graph.nodes[0].operator
    arrays["t0"][::2] //= 8
    assert isinstance(operator, FloatSoftmax)
    places = staged(arrays["t0"].max(-1, keepdims=True) - arrays["t0"].astype(int))
    lo, hi = (np.minimum(end.known + y.zero, np.iinfo(dtype).max) for end in operator.ends(places))
    (real,) = child.run("litert-default", data, arrays)
    assert (lo <= real["t1"]).all() and (real["t1"] <= hi).all() and (hi - lo).max() <= 1


def assert_close(child, runtime, data, seed=0):
    graph = read(data, runtime)
    (x,) = (graph.tensors[i] for i in graph.inputs if graph.tensors[i].data is None)
    arrays = next(sample_inputs(graph)) | {x.name: np.random.default_rng(seed).normal(1, 3, x.shape).astype(np.float32)}
    results = child.run(runtime, data, arrays)
    assert not isinstance(results, str), results
    for name, ours in run_graph(graph, arrays).items():
        np.testing.assert_allclose(ours, results[0][name], rtol=0, atol=1e-5 * np.abs(ours).max())
    assert prover.prove(graph).verdict == "proved"


@both_runtimes
@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3))])
@pytest.mark.parametrize("name", [DENSE, "BATCH_MATMUL", "CONV_2D", DEPTHWISE, "TRANSPOSE_CONV"])
def test_hybrid_kernels(child, runtime, name, seed):
    op = hybrid(name, seed)
    op.inputs[1].dtype = "int8" if op.inputs[1].shape[-1] % 2 or name != DENSE else op.inputs[1].dtype
    if name == DEPTHWISE and len(op.inputs) < 3:
        assert isinstance(child.run(runtime, write(op), next(sample_inputs(read(write(op), "litert")))), str)
        assert read(write(op), runtime).nodes[0].operator.site == "kernel.bias"
        return
    if name == "TRANSPOSE_CONV":
        op.inputs[0] = constant(op.outputs[0].shape)
        op.inputs[2].shape = op.outputs[0].shape[:3] + op.inputs[2].shape[3:]
        op.options |= {"padding": 0, "strideH": 1, "strideW": 1}
    assert_close(child, runtime, write(op), seed)


def blockwise(size):
    random = np.random.default_rng(size)
    weights, scales = (
        constant(random.integers(-8, 8, (5, 128)), "int4"),
        constant(random.random((5, 128 // size)) + 0.1, "float16"),
    )
    operands = [T("float32", (3, 128)), weights, constant(random.random(5), "float32")]
    tree = model(Op(DENSE, operands, [T("float32", (3, 5))], "FullyConnected", intermediates=[scales]))
    details, quantisation = schema.BlockwiseQuantizationT(), schema.QuantizationParametersT()
    details.scales, details.zeroPoints, details.blockSize = 4, -1, size
    quantisation.detailsType, quantisation.details = schema.QuantizationDetails.BlockwiseQuantization, details
    tree.subgraphs[0].tensors[1].quantization, tree.subgraphs[0].operators[0].intermediates = quantisation, None
    return pack(tree)


@both_runtimes
@pytest.mark.parametrize("size", [32, 128])
def test_weights_with_a_scale_for_each_block(child, runtime, size):
    assert_close(child, runtime, blockwise(size))


@pytest.mark.parametrize("runtime", ["micro", "litert"])
def test_the_reference_kernels_have_no_blocks(child, runtime):
    assert read(data := blockwise(32), runtime).missing_kernel
    assert isinstance(child.run(runtime, data, {"t0": np.ones((3, 128), np.float32)}), str)


@pytest.mark.parametrize("scale", [0.1, 0.10001])
def test_xnnpack_needs_a_variable_to_keep_its_scale(child, scale):
    first, main = Variable(), Variable()
    set_up = [first.open, first.assign(constant([1, 2], "int8", 0.2))]
    data = write_subgraphs(
        [CALL_ONCE, main.open, main.read(T("int8", (2,), 0.1)), main.assign(T("int8", (2,), scale))], set_up
    )
    graph = read(data, "litert-default")
    is_refused = isinstance(child.run("litert-default", data, next(sample_inputs(graph))), str)
    assert is_refused == (scale != 0.1) == any(node.operator.name == "kernel_fault" for node in graph.nodes)


@pytest.mark.parametrize(("old", "new", "verdict"), [(200, 400, "proved"), (300, 313, "refuted")])
def test_the_nearest_neighbour_may_be_the_wrong_one(child, old, new, verdict):
    op = Op(
        "RESIZE_NEAREST_NEIGHBOR",
        [T("int8", (1, 1, old, 1), 1.0), constant([1, new])],
        [T("int8", (1, 1, new, 1), 1.0)],
    )
    graph = check(child, "litert-default", data := write(op))
    arrays = next(sample_inputs(graph))
    assert prover.prove(graph).verdict == verdict
    assert np.array_equal(*(run_graph(g, arrays)["t2"] for g in (graph, read(data, "litert")))) == (verdict == "proved")


@both_runtimes
@pytest.mark.parametrize("parts", [(), ("peephole", "norm"), ("norm", "projection")], ids=str)
@pytest.mark.slow
def test_an_lstm(child, runtime, parts):
    op = tflite_recurrent.lstm(tflite_recurrent.Draw(1), parts=parts, batch=5, steps=12, cells=21)
    for weights in (x for x in op.inputs if x and x.dtype == "int8" and x.data is not None):
        weights.data = np.maximum(weights.data, -127)
    for gate in op.intermediates[:4]:  # so that four squares fit an int32
        gate.scale *= 32
    graph = read(data := write(op), runtime)
    arrays = next(sample_inputs(graph))
    (real,) = child.run(runtime, data, arrays)
    for name, ours in run_graph(graph, {name: x[None] for name, x in arrays.items()}).items():
        np.testing.assert_array_equal(ours[0], real[name])


@pytest.mark.parametrize("runtime", ["litert", *DEFAULTS])
def test_a_float64_past_int32_is_converted_as_the_cpu_does(child, runtime):
    """x86 gives the least int32, and Arm saturates."""
    graph = check(child, runtime, Layer(DENSE, (1, 4), 9, factor=700.3, **WIDE).write())
    assert prover.prove(graph).verdict == ("proved" if runtime == "litert-arm" else "refuted")
