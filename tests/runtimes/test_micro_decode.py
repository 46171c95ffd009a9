"""DECODE against TFLite Micro."""

import numpy as np
import pytest

import prover
from prover.graph.run import run_graph
from tests.support.tflite_catalogue import refusal
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import read, run_micro

TABLE, HUFFMAN, PRUNED = range(3)
SHAPE = 3, 37, 5


def decode(y, codes, values, kind=TABLE, width=0, stride=0, version=1):
    header = [kind, version, 0, 0, 1, width, stride, *[0] * 9]
    ancillary = np.concatenate([np.array(header, np.uint8), values.view(np.uint8)])
    return Op("CUSTOM:TFLM_DECODE", [constant(codes, "uint8"), constant(ancillary, "uint8")], [y])


def result(dtype, axis, zero=0):
    return T(dtype, SHAPE, 1.0 if axis is None else [1.0] * SHAPE[axis], zero, axis=axis or 0)


def assert_same(op):
    (y,) = run_graph(read(write(op)), {}).values()
    np.testing.assert_array_equal(y, run_micro(write(op), {})["t2"], strict=True)
    assert len(np.unique(y)) > 1


@pytest.mark.parametrize("axis", [None, 0, 2])
@pytest.mark.parametrize(("dtype", "width"), [*(("int8", n) for n in range(1, 8)), ("int16", 4), ("int64", 3)])
def test_a_table(dtype, width, axis):
    random = np.random.default_rng(width)
    values = random.integers(-128, 128, 5 << width).astype(dtype)
    assert_same(decode(result(dtype, axis), random.integers(256, size=500), values, TABLE, width, 1 << width))


@pytest.mark.parametrize("axis", [None, 0, 2])
@pytest.mark.parametrize(("dtype", "zero"), [("int8", 0), ("int8", -7), ("int16", 0), ("float32", 0)])
def test_pruned_values(dtype, zero, axis):
    random = np.random.default_rng(0)
    values = random.integers(-128, 128, 555).astype(dtype)
    assert_same(decode(result(dtype, axis, zero), random.integers(256, size=70), values, PRUNED))


def test_decoded_weights_are_constants():
    """All but small weights overflow this bias."""

    def verdict(weight):
        weights = T("int8", (1, 8), 1.0)
        operands = [T("int8", (1, 8), 1.0), weights, constant([(1 << 31) - 2000], "int32", 1.0)]
        layer = Op("FULLY_CONNECTED", operands, [T("int8", (1, 1), 1e8)], "FullyConnected")
        unpack = decode(weights, [0b01010101], np.array([1, weight], np.int8), TABLE, 1, 2)
        return prover.prove(read(write(unpack, layer))).verdict

    assert (verdict(1), verdict(100)) == ("proved", "refuted")


@pytest.mark.parametrize("header", [{"kind": 9}, {"version": 2}])
def test_another_header_has_no_kernel(child, header):
    data = write(decode(result("int8", None), [0] * 70, np.zeros(2, np.int8), width=1, **header))
    assert read(data).missing_kernel
    assert refusal(child, "micro", data)


def test_a_code_past_its_table_is_a_fault():
    (node,) = read(write(decode(result("int8", None), [255] * 140, np.zeros(3, np.int8), width=2))).nodes
    assert node.operator.site == "kernel.index"


def test_a_huffman_code_is_not_modelled():
    (node,) = read(write(decode(result("int8", None), [0] * 70, np.zeros(2, np.int8), HUFFMAN))).nodes
    assert "Huffman" in node.operator.reason
