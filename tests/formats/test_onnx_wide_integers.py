"""Running totals, wide zero points, rarer integer operators and the operands that a profile claims."""

import numpy as np
import pytest
from onnx import TensorProto

import prover
from tests.support.onnx_models import Net, assert_runs_alike, counterexample, read, report, runtime

f32, i8, i16, i32, i64 = np.float32, np.int8, np.int16, np.int32, np.int64
TOP = 2**31 - 1


ZERO_POINTS = {
    "single": lambda n, x: n("DequantizeLinear", x, f32(1), i32(-5)),
    "microsoft": lambda n, x: n("com.microsoft.DequantizeLinear", x, f32(1), i32(-5)),
    "by axis": lambda n, x: n("DequantizeLinear", x, f32([1, 2]), i32([0, -5]), axis=0),
    "blocked": lambda n, x: n("DequantizeLinear", x, np.ones((2, 2), f32), i32([[0, 0], [0, -5]]), block_size=2),
    "float16": lambda n, x: n("DequantizeLinear", x, np.float16(1e-6), i32(-5)),
    "variable scale": lambda n, x: n("DequantizeLinear", x, n("Exp", f32(0)), i32(-5)),
    "moved": lambda n, x: n("Flatten", n("DequantizeLinear", x, f32(1), i32(-5))),
}


@pytest.mark.parametrize("kind", ZERO_POINTS)
def test_an_int32_less_its_zero_point_must_fit(tmp_path, kind):
    net = Net(21)
    y = ZERO_POINTS[kind](net, net.input("int32", (2, 3)))
    assert report(tmp_path, net.model(), {"x": (0, TOP - 5)}).verdict == "proved"
    inputs = counterexample(report(tmp_path, net.model(), {"x": (0, TOP - 4)}))
    assert runtime(net.model())(inputs)[y].min() < 0
    if kind in ("single", "by axis", "moved"):
        assert_runs_alike(net.model())


def test_a_zero_point_that_varies_is_taken_off_too(tmp_path):
    net = Net()
    y = net("DequantizeLinear", i32([TOP - 5]), f32(1), net.input("int32", ()))
    assert report(tmp_path, net.model(), {"x": (-5, 0)}).verdict == "proved"
    assert runtime(net.model())(counterexample(report(tmp_path, net.model(), {"x": (-6, 0)})))[y] < 0


@pytest.mark.parametrize(("zero", "verdict"), [(-5, "proved"), (-6, "refuted")])
def test_a_bias_less_its_zero_point_must_fit(tmp_path, zero, verdict):
    net = Net()
    x = net("DequantizeLinear", net.input("uint8", (1, 1, 1, 1)), f32(1))
    weights = net("DequantizeLinear", np.ones((1, 1, 1, 1), i8), f32(1))
    y = net(
        "QuantizeLinear", net("Conv", x, weights, net("DequantizeLinear", i32([TOP - 5]), f32(1), i32(zero))), f32(1)
    )
    assert report(tmp_path, net.model()).verdict == verdict
    assert runtime(net.model())({"x": np.ones((1, 1, 1, 1), np.uint8)})[y] == (255 if verdict == "proved" else 0)


@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
@pytest.mark.parametrize("dtype", [i32, i64])
def test_running_totals_are_the_runtimes(op, dtype):
    net = Net(26)
    x = net.input(dtype, (1, 5, 4))
    ways = [(axis, exclusive, reverse) for axis in (0, 1, -1) for exclusive in (0, 1) for reverse in (0, 1)]
    assert_runs_alike(net.model(*(net(op, x, i64(axis), exclusive=e, reverse=r) for axis, e, r in ways)))


@pytest.mark.parametrize("dtype", [i32, i64])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_running_totals_are_decided_at_the_end_of_their_type(tmp_path, dtype, exclusive, reverse):
    net, most = Net(), int(np.iinfo(dtype).max) // (7 - exclusive)
    net("CumSum", net.input(dtype, (2, 7)), i32(1), exclusive=exclusive, reverse=reverse)
    assert report(tmp_path, net.model(), {"x": (0, most)}).verdict == "proved"
    assert report(tmp_path, net.model(), {"x": (0, most + 1)}).verdict == "refuted"


def test_a_running_total_must_fit_even_if_the_last_one_does(tmp_path):
    net = Net()
    net("CumSum", net("Add", net.input("int32", (3,)), i32([TOP - 1, 1, -9])), i64(0))
    assert report(tmp_path, net.model(), {"x": (-1, 0)}).verdict == "proved"
    assert report(tmp_path, net.model(), {"x": (0, 1)}).verdict == "refuted"
    assert report(tmp_path, net.model(), {"x": (-1, 0)}, bits=31).verdict == "refuted"


def _cast(net, dtype, to, shape=(2, 3)):
    return net("Cast", net.input(dtype, shape), to=to)


def _shifts(net, direction):
    return net("BitShift", net.input("uint32", (2, 3)), np.uint32([3, 32, 70]), direction=direction)


def _pair(net, dtype="int32"):
    return net.input(dtype, (2, 3)), net.input(dtype, (2, 1))


def _chosen(net, comparison):
    a, b = _pair(net)
    return net("Where", net("Not", net(comparison, a, b)), a, b)


OPERATORS = {
    **{op: (lambda n, op=op: n(op, *_pair(n)), "proved") for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")},
    "BitwiseNot": (lambda n: n("BitwiseNot", n.input("uint16", (2, 3))), "proved"),
    "shift left": (lambda n: _shifts(n, "LEFT"), "refuted"),
    "shift right": (lambda n: _shifts(n, "RIGHT"), "proved"),
    "Sign": (lambda n: n("Mul", n("Sign", n.input("int32", (2, 3))), i32(TOP)), "proved"),
    "Max": (lambda n: n("Neg", n("Max", *_pair(n), i32(-TOP))), "proved"),
    "Min": (lambda n: n("Neg", n("Min", *_pair(n))), "refuted"),
    "Where": (lambda n: n("Neg", _chosen(n, "LessOrEqual")), "refuted"),
    "Clip": (lambda n: n("Neg", n("Clip", n.input("int32", (2, 3)), i32(-9), n.input("int32", ()))), "refuted"),
    "Trilu": (lambda n: n("Abs", n("Trilu", _cast(n, "int16", 6), i64(1), upper=0)), "proved"),
    "OneHot": (lambda n: n("Neg", n("OneHot", _cast(n, "int8", 7), i64(200), i64([2, 5]), axis=1)), "proved"),
    "power that fits": (lambda n: n("Pow", _cast(n, "int8", 6), i32(4)), "proved"),
    "power": (lambda n: n("Pow", _cast(n, "int8", 6), f32(5)), "refuted"),
    "int64 power": (lambda n: n("Pow", _cast(n, "int8", 7), i64(7)), "proved"),
    "power of 0": (lambda n: n("Pow", n.input("int32", (2, 3)), i32(0)), "proved"),
    "fmod": (lambda n: n("Mod", n.input("int64", (2, 3)), i64([10, -1, 2**55 + 3]), fmod=1), "proved"),
    "vector": (lambda n: n("MatMul", _cast(n, "int16", 6, (3,)), n.values("int8", (3, 2)).astype(i32)), "proved"),
    "two vectors": (lambda n: n("MatMul", n.input("int32", (3,)), i32([1, 2, 3])), "refuted"),
    "uint32": (lambda n: n("MatMul", _cast(n, "uint16", 12), np.full((3, 1), 21845, np.uint32)), "proved"),
    "16 bits": (lambda n: n("com.microsoft.MatMulInteger16", n.input("int16", (1, 2)), i16([[-32768]] * 2)), "refuted"),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_integer_operator_is_the_runtimes_and_is_decided(name):
    net, (make, verdict) = Net(), OPERATORS[name]
    make(net)
    assert prover.prove(assert_runs_alike(net.model())).verdict == verdict


@pytest.mark.parametrize(
    "equation", ["ij,jk", "ij,kj->ki", "bij,bjk->bik", "...j,jk->k...", "ij->j", "ij,ij", "i,j->ij", "ijb,jk,kb->i"]
)
def test_einsum(equation):
    net, lengths = Net(), {"b": 2, "i": 3, "j": 4, "k": 5, ".": 2}
    shapes = [[lengths[label] for label in term] for term in equation.partition("->")[0].split(",")]
    net("Einsum", *(_cast(net, "int8", TensorProto.INT32, shape) for shape in shapes), equation=equation)
    assert prover.prove(assert_runs_alike(net.model())).verdict == "proved"


def test_an_einsum_that_wraps_is_refuted(tmp_path):
    net = Net()
    y = net("Einsum", net.input("int32", (2, 3)), np.ones(3, i32), equation="ij,j->i")
    assert report(tmp_path, net.model(), {"x": (0, TOP // 3)}).verdict == "proved"
    assert runtime(net.model())(counterexample(report(tmp_path, net.model(), {"x": (0, TOP // 3 + 1)})))[y].min() < 0


NARROWING = {
    "Clip": lambda n, x: n("Clip", x, i64(-90), i64(90)),
    "Min": lambda n, x: n("Min", x, i64(90)),
    "Max": lambda n, x: n("Max", i64([0, 1]), x),
    "Where": lambda n, x: n("Where", n.input("bool", (2,), "which"), i64(0), x),
    "Greater": lambda n, x: n("Greater", x, i64(0)),
    "Equal": lambda n, x: n("Equal", i64(0), x),
    "Cast": lambda n, x: n("Cast", x, to=TensorProto.INT8),
    "Cast to float": lambda n, x: n("Cast", x, to=TensorProto.FLOAT),
    "Mod": lambda n, x: n("Mod", x, i64(7)),
    "Div": lambda n, x: n("Div", x, i64(2**20)),
    "Abs": lambda n, x: n("Abs", x),
    "Sign": lambda n, x: n("Sign", x),
    "ArgMax": lambda n, x: n("ArgMax", x),
    "TopK": lambda n, x: n("TopK", x, i64([1]), outputs=2),
    "ReduceMin": lambda n, x: n("ReduceMin", x),
    "BitwiseAnd": lambda n, x: n("BitwiseAnd", x, i64(255)),
}
SOURCES = {
    "input": lambda n: n.input("int64", (2,)),
    "moved": lambda n: n("Reshape", n.input("int64", (1, 2)), i64([2])),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("op", NARROWING)
def test_a_profile_claims_an_operand_before_it_is_narrowed(tmp_path, op, source):
    net = Net()
    NARROWING[op](net, SOURCES[source](net))
    assert report(tmp_path, net.model(), {"x": (0, TOP)}, profiles="acc32").verdict == "proved"
    assert counterexample(report(tmp_path, net.model(), {"x": (0, TOP + 1)}, profiles="acc32"))["x"].max() == TOP + 1


def test_an_operand_of_a_free_length_or_with_no_range_is_claimed_too(tmp_path):
    net = Net()
    net("Greater", net.input("int64", (1, "n")), i64(0))
    assert report(tmp_path, net.model(), profiles="acc32").verdict == "refuted"


def test_a_mask_with_no_range_is_named_instead(tmp_path):
    net = Net()
    mask = net("Cast", net.input("int64", (1, 2), "mask"), to=TensorProto.FLOAT, name="as float")
    net("MatMulInteger", net("QuantizeLinear", mask, f32(1)), np.ones((2, 1), np.uint8))
    assert report(tmp_path, net.model(), profiles="acc32").verdict == "proved"
    assert any("'as float'" in assumption.text for assumption in read(net.model()).assumptions)
