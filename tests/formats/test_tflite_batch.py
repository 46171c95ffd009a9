"""A free first axis is a batch only if nothing mixes along it."""

import numpy as np
import pytest

import prover
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import RUNTIMES, read


def rows(*shape, axis=0, dtype="int8", scale=1.0, zero=0):
    signature = [-1 if place == axis else n for place, n in enumerate(shape)]
    return T(dtype, shape, None if dtype == "float32" else scale, zero, fields={"shapeSignature": signature})


def fixed(*shape):
    return T("int8", shape, 1.0)


def summed(axis):
    return [Op("SUM", [rows(1, 4), constant([axis])], [rows(1) if axis else fixed(4)], "Reducer")]


def softmax(x):
    y = T("int8", x.shape, 1 / 256, -128, fields=x.fields)
    return Op("SOFTMAX", [x], [y], "Softmax", {"beta": 1.0})


def reshaped(shape):
    y = rows(*(4 if n == -1 and 4 not in shape else abs(n) for n in shape), axis=shape.index(-1))
    return [Op("RESHAPE", [rows(1, 4), constant(shape)], [y]), softmax(y)]


def reversed_along(axis):
    x, y = rows(1, 4), rows(1, 4)
    return [Op("REVERSE_V2", [x, constant([axis])], [y]), Op("SUB", [x, y], [rows(1, 4)], "Sub")]


def convolved(order):
    y = rows(1, 1, 1, 1, axis=order.index(0))
    weights, options = constant(np.ones((1, 2, 1, 1)), "int8", 1.0), {"strideH": 1, "strideW": 1, "dilationHFactor": 8}
    result = rows(1, 1, 1, 1, axis=order.index(0))
    conv = Op("CONV_2D", [y, weights, constant([0], "int32", 1.0)], [result], "Conv2D", options)
    return [Op("TRANSPOSE", [rows(1, 1, 1, 1), constant(order)], [y]), conv]


def product(transposed):
    x = rows(1, 2) if transposed else rows(1, 2, 2)
    y = fixed(2, 2) if transposed else rows(1, 2, 2)
    return [Op("BATCH_MATMUL", [x, x], [y], "BatchMatMul", {"adjX": True})]


def behind_floats(axis):
    x, y = rows(1, 4, dtype="float32"), rows(1, 4)
    total = Op("SUM", [y, constant([axis])], [rows(1) if axis else fixed(4)], "Reducer")
    gelu = Op("GELU", [real := rows(1, 4, dtype="float32")], [x])
    return [Op("DEQUANTIZE", [rows(1, 4)], [real]), gelu, Op("QUANTIZE", [x], [y]), total]


TWINS = {
    "a sum": (summed(1), summed(0)),
    "a reshape": (reshaped([-1, 4]), reshaped([1, -1])),
    "a reversal": (reversed_along(1), reversed_along(0)),
    "a dilated window": (convolved([0, 1, 2, 3]), convolved([1, 0, 2, 3])),
    "a matrix product": (product(False), product(True)),
    "a sum behind floats": (behind_floats(1), behind_floats(0)),
}


def keeps_rows_apart(data):
    """On the runtime: the results for 20 rows are those for each row alone, in some order."""
    graph = read(data, "litert")
    x = np.random.default_rng(0).integers(-3, 4, (20, *graph.tensors[graph.inputs[0]].shape[1:]), np.int8)
    whole, *each = (RUNTIMES["litert"](data, {"t0": part})[graph.labels[graph.outputs[0]]] for part in (x, *x[:, None]))
    return sorted(whole.ravel()) == sorted(np.ravel(each))


@pytest.mark.parametrize("twins", TWINS)
def test_a_first_axis_that_is_mixed_is_no_batch(twins):
    apart, mixed = (write(*ops) for ops in TWINS[twins])
    assert (keeps_rows_apart(apart), keeps_rows_apart(mixed)) == (True, False)
    report = prover.prove(read(apart, "litert"))
    assert report.verdict == "proved" and "batch" in [a.kind for a in report.assumptions]
    report = prover.prove(read(mixed, "litert"))
    assert report.verdict == "unknown" and "batch" not in [a.kind for a in report.assumptions]
    assert "--shape" in report.warnings[-1]


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_may_lie_in_several_runs(axis):
    turned, flat, back = rows(4, 1, axis=1), rows(4), rows(4, 1, axis=1)
    data = write(
        Op("TRANSPOSE", [rows(1, 4), constant([1, 0])], [turned]),
        Op("RESHAPE", [turned, constant([-1])], [flat]),
        Op("RESHAPE", [flat, constant([-1, 4] if axis else [4, -1])], [y := rows(1, 4) if axis else back]),
        Op("SUM", [y, constant([axis])], [rows(1)], "Reducer"),
    )
    assert read(data, "litert").assumes("batch") == keeps_rows_apart(data) == (axis == 0)


def test_a_runtime_that_resizes_nothing_has_only_the_stored_rows():
    assert prover.prove(read(write(*summed(0)), "micro")).verdict == "proved"


def test_a_given_length_decides_it():
    data = write(*reshaped([1, -1]))
    assert [prover.prove(read(data, t0=(n, 4))).verdict for n in (1, 127, 128)] == ["proved", "proved", "refuted"]


def test_a_model_that_takes_no_other_number_of_rows_has_nothing_to_mix():
    y = fixed(1, 4)
    assert prover.prove(read(write(Op("RESHAPE", [rows(1, 4), constant([1, 4])], [y]), softmax(y)))).verdict == "proved"


def test_an_input_that_cannot_grow_does_not_hide_one_that_is_mixed():
    data = write(Op("RESHAPE", [rows(1, 4), constant([1, 4])], [fixed(1, 4)]), *summed(0))
    assert prover.prove(read(data, "litert")).verdict == "unknown"
