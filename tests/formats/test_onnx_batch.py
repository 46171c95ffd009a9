"""A free first axis is a batch only if nothing mixes along it."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.support.onnx_models import Net, read, runtime

f32, i32, i64 = np.float32, np.int32, np.int64
END = 2**63 - 1


def _count(n, x):
    return n("Slice", n("Shape", x), i64([0]), i64([1]))


def _conv(n, x, size=3):
    y = n("ConvInteger", n("Cast", x, to=TensorProto.UINT8), np.ones((1, 1, size), np.uint8), pads=[size // 2] * 2)
    return n("Reshape", y, i64([-1, 6]))


def _positions(n, x):
    places = n("Range", i64(0), n("Squeeze", _count(n, x)), i64(1))
    return n("Mul", x, n("Cast", n("Unsqueeze", places, i64([1])), to=TensorProto.INT32))


# Each takes int32 rows of 6, and gives one or more values for each row.
APART = {
    "product": lambda n, x: n("MatMul", x, np.ones((6, 2), i32)),
    "window in a row": lambda n, x: _conv(n, n("Reshape", x, i64([0, 1, 6]))),
    "pieces of rows": lambda n, x: _conv(n, n("Reshape", x, i64([-1, 1, 3]))),
    "transposed and back": lambda n, x: n("Transpose", n("MatMul", np.ones((2, 6), i32), n("Transpose", x))),
    "merged behind another axis": lambda n, x: n(
        "Transpose", n("Reshape", n("Neg", n("Reshape", n("Transpose", x), i64([-1]))), i64([6, -1]))
    ),
    "computed shape": lambda n, x: n("Reshape", x, n("Concat", _count(n, x), i64([2, 3]), axis=0)),
    "filled": lambda n, x: n("Add", x, n("Expand", i32([3]), n("Shape", x))),
    "a width as a factor": lambda n, x: n(
        "Mul", x, n("Cast", n("Gather", n("Shape", x), i64(1)), to=TensorProto.INT32)
    ),
    "sliced and padded in a row": lambda n, x: n("Pad", n("Slice", x, i64([0, 1]), i64([END, 4])), i64([0, 1, 0, 2])),
    "joined in a row": lambda n, x: n("Concat", x, x, axis=1),
}
MIXED = {
    "window": lambda n, x: _conv(n, n("Reshape", x, i64([1, 1, -1]))),
    "window too long for one row": lambda n, x: n(
        "ConvInteger", n("Cast", n("Reshape", x, i64([1, 1, -1])), to=TensorProto.UINT8), np.ones((1, 1, 7), np.uint8)
    ),
    "gram": lambda n, x: n("MatMul", n("Transpose", x), x),
    "all pairs": lambda n, x: n("MatMul", x, n("Transpose", x)),
    "broadcast pairs": lambda n, x: n("Sub", n("Unsqueeze", x, i64([0])), n("Unsqueeze", x, i64([1]))),
    "reversed": lambda n, x: n("Sub", x, n("Slice", x, i64([-1]), i64([-END]), i64([0]), i64([-1]))),
    "shifted": lambda n, x: n("Sub", x, n("Pad", x, i64([1, 0, -1, 0]))),
    "first row": lambda n, x: n("Sub", x, n("Gather", x, i64([0]))),
    "neighbours": lambda n, x: n("Sub", *(n("Slice", x, i64([a]), i64([b])) for a, b in ((1, END), (0, -1)))),
    "regrouped": lambda n, x: n("Sub", x, n("Transpose", n("Reshape", x, i64([6, -1])))),
    "the count as a factor": lambda n, x: n("Mul", x, n("Cast", _count(n, x), to=TensorProto.INT32)),
    "positions as factors": _positions,
    "running sum": lambda n, x: n("CumSum", x, i64(0)),
    "largest": lambda n, x: n("Sub", x, n("ReduceMax", x, i64([0]))),
    "against a table of rows": lambda n, x: n("Add", x, np.arange(18, dtype=i32).reshape(3, 6)),
    "softmax": lambda n, x: n("Softmax", n("Cast", x, to=TensorProto.FLOAT), axis=0),
}


@pytest.mark.parametrize("case", [*APART, *MIXED])
def test_an_axis_is_a_batch_just_where_the_runtime_keeps_its_rows_apart(case):
    net = Net()
    y = (APART | MIXED)[case](net, net.input("int32", ("n", 6)))
    graph, run = read(net.model(y)), runtime(net.model(y))
    assert graph.assumes("batch") == (case in APART)
    assert graph.tensors[graph.inputs[0]].shape == (1 if case in APART else None, 6)
    x = net.random.integers(0, 99, (3, 6), i32)
    try:
        singly = np.concatenate([run({"x": row[None]})[y] for row in x])
    except Exception:  # the runtime's own types
        singly = None
    assert np.array_equal(run({"x": x})[y], singly) == (case in APART)


@pytest.mark.parametrize("shape", [[1, 6], [1, -1]])
def test_a_model_that_takes_only_one_row_has_a_batch(shape):
    net = Net()
    net("MatMulInteger", net("Reshape", net.input("uint8", ("n", 6)), i64(shape)), np.ones((6, 2), np.uint8))
    assert read(net.model()).assumes("batch")


def test_one_input_that_takes_only_one_row_says_nothing_of_another():
    net = Net()
    single, x = net("Reshape", net.input("int32", ("m", 6)), i64([6])), net.input("int32", ("n", 6))
    MIXED["first row"](net, net("Add", x, single))
    assert not read(net.model()).assumes("batch")


def test_a_sum_over_the_rows_is_found_beside_another_free_length():
    net = Net()
    x, z = net.input("uint8", ("n", "length")), net.input("uint8", ("n", 2))
    net("MatMulInteger", net("Transpose", x), z)
    assert not read(net.model()).assumes("batch")
