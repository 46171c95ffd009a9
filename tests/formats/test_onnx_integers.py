"""Plain integer operators, and sums inside compound operators, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import prover
from prover.graph.program import Program
from prover.graph.run import Run, bind_inputs
from prover_encodings.floats import to_ordinals
from tests.support.onnx_models import Net, assert_runs_alike, read, runtime
from tests.support.onnx_optimised import optimised

f32, i32, i64, u8 = np.float32, np.int32, np.int64, np.uint8


def verdicts(graph):
    return {(claim.source_op, claim.site): claim.verdict for claim in prover.prove(graph).claims}


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_division_and_its_kin(dtype):
    net = Net()
    x, divisors = net.input(dtype, (2, 21)), np.resize([7, 3 if dtype == "uint8" else -3, 1], 21).astype(dtype)
    results = [net("Div", x, divisors), net("Mod", x, divisors), net("Abs", x)]
    for op, operands, options, suits in [
        ("Mod", [divisors], {"fmod": 1}, dtype != "int64"),
        ("Neg", [], {}, dtype != "uint8"),
        *(("Pow", [np.array(n, dtype)], {}, dtype in ("int32", "int64")) for n in (2, 3)),
    ]:
        results += [net(op, x, *operands, **options)] if suits else []
    found = verdicts(assert_runs_alike(net.model(*results)))
    broken = {op for (op, _), verdict in found.items() if verdict != "proved"}
    assert broken == (set() if dtype == "uint8" else {"Abs", "Neg"} if dtype == "int8" else {"Abs", "Neg", "Pow"})


def test_max_and_min_with_a_constant_bound_what_follows():
    net = Net()
    net("Mul", net("Min", i32([2047]), net("Max", net.input("int32", (30,)), i32(-2048))), i32(2**20))
    assert prover.prove(assert_runs_alike(net.model())).verdict == "proved"


def test_a_divisor_that_can_be_zero_is_refuted():
    net = Net()
    net("Div", u8(7), net.input("uint8", (1,)))
    assert verdicts(read(net.model()))["Div", "divide.abs_divisor"] == "refuted"
    with pytest.raises(Exception, match="division by zero"):
        runtime(net.model())({"x": u8([0])})


@pytest.mark.parametrize("op", ["Sum", "Mean", "L1", "SumSquare", "Prod", "Max", "Min"])
@pytest.mark.parametrize("to", [TensorProto.INT32, TensorProto.INT64])
def test_reductions(op, to):
    net = Net()
    x = net("Cast", net.input("int8" if op == "Prod" else "int16", (2, 3, 1 if op == "Prod" else 5)), to=to)
    results = net(f"Reduce{op}", x), net(f"Reduce{op}", x, i64([1])), net(f"Reduce{op}", x, i64([0, -1]), keepdims=0)
    saturates = op in ("Prod", "SumSquare") and to == TensorProto.INT32
    assert prover.prove(assert_runs_alike(net.model(*results))).verdict == ("refuted" if saturates else "proved")


@pytest.mark.parametrize(("top", "verdict"), [(2**52 - 1, "proved"), (2**52 + 1, "refuted")])
def test_an_int64_sum_must_fit_the_float64_that_forms_it(top, verdict):
    net = Net()
    y = net("ReduceSum", net("Add", net("Cast", net.input("bool", (1, 2)), to=TensorProto.INT64), i64(top - 1)))
    assert prover.prove(read(net.model())).verdict == verdict
    assert (runtime(net.model())({"x": np.array([[True, False]])})[y] == 2 * top - 1) == (verdict == "proved")


def test_rounding_to_whole_floats_is_exact():
    net = Net()
    edges = f32([0, 1e-45, 0.5, 1, 1.5, 2.5, 2**22 + 0.5, 2**23, 2**24, 3e38])
    values = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), net.values("float32", 99)])
    x = net.input("float32", (2, len(values)))
    assert_runs_alike(net.model(*(net(op, x) for op in ("Floor", "Ceil", "Round"))), [{x: f32([values, -values])}])


@pytest.mark.parametrize(
    ("op", "lo", "hi", "verdict"),
    [
        ("Floor", 0, 255.9, "proved"),
        ("Floor", -0.1, 255, "refuted"),
        ("Ceil", -0.9, 255, "proved"),
        ("Ceil", 0, 255.1, "refuted"),
        ("Round", -0.5, 255.4, "proved"),
        ("Round", 0, 255.5, "refuted"),
    ],
)
def test_a_rounded_float_is_bounded_exactly(op, lo, hi, verdict):
    net = Net()
    x = net("DequantizeLinear", net.input("int8", (2,)), f32(3))
    net("Cast", net(op, net("Clip", x, f32(lo), f32(hi))), to=TensorProto.UINT8)
    assert prover.prove(read(net.model())).verdict == verdict


def sums_in_a_run(graph, arrays, given=lambda program: {}):
    """Each sum by the name of its node. `given` stands in for floats that the graph does not compute."""
    program = Program(graph)
    run = Run.single(program, bind_inputs(graph, arrays)).given(given(program))
    return lambda name: next(
        run.value(program.tensors[node.outputs[0]])[0]
        for node in graph.nodes
        if node.name == name and node.operator.name == "matmul"
    )


def _step(values):
    return (max(values.max(), 0) - min(values.min(), 0)) / f32(255)


@pytest.mark.parametrize("channels", [(), (12,)])
def test_the_sums_of_a_dynamic_lstm_give_the_runtimes_step(channels):
    net, hidden = Net(), 3
    x, state = net.values("float32", (1, 2, 5)) / f32(3), net.values("float32", (2, 2, hidden)) / f32(3)
    weights = [net.values("uint8", (2, depth, 4 * hidden)) for depth in (5, hidden)]
    scales, zeros = zip(*(net.scaling("uint8", 0.004, (2, *channels)) for _ in weights), strict=True)
    zeros = [np.full_like(zero, zero.flat[0]) if channels else zero for zero in zeros]
    operands = net.input("float32", x.shape), *weights, None, None, state, None, None
    options = {"hidden_size": hidden, "direction": "bidirectional", "name": "lstm"}
    y = net("com.microsoft.DynamicQuantizeLSTM", *operands, scales[0], zeros[0], scales[1], zeros[1], **options)
    graph, real = read(net.model()), runtime(net.model())({"x": x})[y]
    assert prover.prove(graph).verdict == "proved" and graph.tensors[graph.outputs[0]].shape == real.shape

    def states(program):
        sources = [
            node for node in graph.nodes if node.name.startswith("lstm/state") and node.operator.name == "foreign"
        ]
        return {program.tensors[n.outputs[0]]: to_ordinals(h)[None] for n, h in zip(sources, state, strict=True)}

    acc = sums_in_a_run(graph, {"x": x}, states)
    for direction, suffix in enumerate(("", " backwards")):
        gates = acc(f"lstm/input{suffix}")[0] * _step(x) * scales[0][direction]
        gates = gates + acc(f"lstm/state{suffix}") * _step(state[direction]) * scales[1][direction]
        (admitted, shown, _), cell = np.split(1 / (1 + np.exp(-gates[:, :9])), 3, 1), np.tanh(gates[:, 9:])
        np.testing.assert_allclose(shown * np.tanh(admitted * cell), real[0, direction], atol=1e-5)


def test_the_sum_of_a_quantised_attention_gives_the_runtimes_values():
    """With one token, the result is its value."""
    net, x = Net(), {"x": u8([[[3, 250, 99, 7]]])}
    operands = net.input("uint8", (1, 1, 4)), net.values("uint8", (4, 12)), np.zeros(12, f32), f32(1), f32(1), None
    y = net("com.microsoft.QAttention", *operands, u8(9), u8(130), num_heads=2, name="attention")
    graph = read(net.model())
    assert prover.prove(graph).verdict == "proved"
    np.testing.assert_array_equal(sums_in_a_run(graph, x)("attention")[..., 8:], runtime(net.model())(x)[y])


def assert_block_sums_are_the_runtimes(model, block, scales):
    """Every block of the input holds the same whole numbers, whose greatest is 127, so that its scale is 1."""
    graph, values = read(model), np.random.default_rng(0).integers(-127, 128, (1, block))
    values[0, 0] = 127
    depth = graph.tensors[graph.inputs[0]].shape[1]
    source = next(node for node in graph.nodes if graph.tensors[node.outputs[0]].dtype == "int8")
    x = {"x": np.resize(values, (1, depth)).astype(f32)}
    acc = sums_in_a_run(graph, x, lambda program: {program.tensors[source.outputs[0]]: values[None]})("product")
    (real,) = runtime(model)(x).values()
    np.testing.assert_array_equal(scales(acc[0]), real[0])
    assert prover.prove(graph).verdict == prover.prove(read(model, runtime="x86-avx2")).verdict == "proved"


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_the_block_sums_of_few_bits(bits, has_zeros):
    net, scales = Net(), f32([[1, 2, 4]] * 5)
    weights, zeros = net.values("uint8", (5, 3, 4 * bits)), net.values("uint8", (5, -(-3 * bits // 8)))
    options = {"K": 96, "N": 5, "bits": bits, "block_size": 32, "accuracy_level": 4, "name": "product"}
    net("com.microsoft.MatMulNBits", net.input("float32", (1, 96)), weights, scales, *[zeros] * has_zeros, **options)
    assert_block_sums_are_the_runtimes(net.model(), 32, lambda acc: (acc.reshape(5, 3) * scales).sum(1))


def test_few_bits_are_summed_in_floats_unless_int8_is_asked_for():
    net = Net()
    operands = net.input("float32", (1, 32)), net.values("uint8", (5, 1, 16)), np.ones(5, f32)
    net("com.microsoft.MatMulNBits", *operands, K=32, N=5, bits=4, block_size=32)
    assert all(node.operator.modelled and not node.operator.computes for node in read(net.model()).nodes)


@pytest.mark.parametrize("block", [0, 16])
def test_weights_alone_are_summed_in_the_runtimes_blocks(block):
    net, shape = Net(21), (5, 5) if block else (5,)
    scaling, options = (
        (np.ones(shape, f32), net.values("int8", shape)),
        {"axis": 0, "block_size": block} if block else {},
    )
    weights = net("DequantizeLinear", net.values("int8", (72, 5)), *scaling, **options)
    net("MatMul", net.input("float32", (1, 72)), weights, name="product")
    (fused,) = optimised(net.model()).node
    size = onnx.helper.get_node_attr_value(fused, "block_size")
    assert_block_sums_are_the_runtimes(net.model(), size, lambda acc: acc.reshape(-1, 5).sum(0))
