"""Models that TFLite Micro's Python package runs, and firmware may not. None of them is proved in silence."""

import pytest

import prover
from tests.support.tflite_catalogue import SAMPLES, Typed, assert_true, refusal, said
from tests.support.tflite_files import Op, constant, write
from tests.support.tflite_runtimes import read

INT8, INT16, FLOAT = Typed("int8"), Typed("int16"), Typed("float32")
FIRMWARE = "micro", "cmsis-nn", "esp-nn"


def sample(name, t=INT8):
    return SAMPLES[name](name, t)


def with_axes(name, rank):
    op = sample(name)
    for x in op.inputs[0], *op.outputs:
        x.shape = (1,) * (rank - len(x.shape)) + x.shape
    return write(op)


@pytest.mark.parametrize("runtime", FIRMWARE)
@pytest.mark.parametrize(
    ("name", "wanted"),
    [("SOFTMAX", "miscomputes"), ("RELU", "miscomputes"), ("DEQUANTIZE", "miscomputes"), ("TANH", "unknown")],
)
def test_a_shape_has_room_for_six_axes(runtime, name, wanted):
    assert said(with_axes(name, 7), runtime) == wanted
    assert said(with_axes(name, 6), "micro") == "runs"


def test_six_axes_are_proved_and_seven_refuted():
    assert [prover.prove(read(with_axes("SOFTMAX", rank))).verdict for rank in (6, 7)] == ["proved", "refuted"]


def test_a_kernel_that_copies_no_shape_takes_more(child):
    shape = (1, 1, 1, 1, 1, 2, 2)
    assert assert_true(child, write(Op("RESHAPE", [INT8(4), constant(shape)], [INT8(*shape)])), "micro") == "runs"


def test_a_float_prelu_has_four_axes(child):
    models = (Op("PRELU", [FLOAT(*shape), FLOAT.ones(2)], [FLOAT(*shape)]) for shape in ((2,) * 4, (2,) * 5))
    assert [assert_true(child, write(op), "micro") for op in models] == ["runs", "stops"]


def test_a_slice_reads_its_sizes_in_the_type_of_its_starts():
    op = sample("SLICE")
    op.inputs[1] = constant(op.inputs[1].data, "int64")
    assert said(write(op), "micro") == "miscomputes"


def without_bias(t):
    op = sample("DEPTHWISE_CONV_2D", t)
    del op.inputs[2]
    return op


def with_zero_point(name, t, zero, place=0):
    op = sample(name, t)
    op.inputs[place].zero = zero
    return op


def binary(name, t, zero, other=(4,)):
    return Op(name, [t(4, zero=zero), t(*other)], [t(4)], name.title())


def tanh(scale):
    return Op("TANH", [INT16(4, scale=scale)], [INT16(4, scale=2**-15)])


ASSERTED = {
    "a depthwise layer with no bias": (without_bias(INT8), sample("DEPTHWISE_CONV_2D"), "runs"),
    "one on floats": (without_bias(FLOAT), sample("DEPTHWISE_CONV_2D", FLOAT), "stops"),
    "weights with a zero point": (with_zero_point("FULLY_CONNECTED", INT8, 1, 1), sample("FULLY_CONNECTED"), "stops"),
    "an int8 ADD": (binary("ADD", INT8, 128), binary("ADD", INT8, 127), "unknown"),
    "an int8 SUB": (binary("SUB", INT8, 129), binary("SUB", INT8, 128), "stops"),
    "an int16 SUB": (binary("SUB", INT16, 1), binary("SUB", INT16, 1, other=(1,)), "stops"),
    "a DIV": (binary("DIV", INT8, 129), binary("DIV", INT8, 128), "stops"),
    "a coarse int16 TANH": (tanh(2.67), tanh(2.66), "stops"),
}
"""A model at which an assertion stops, a twin at which none does, and what CMSIS-NN makes of the first."""


@pytest.mark.parametrize("name", ASSERTED)
def test_a_failed_assertion_is_stated_or_claimed(child, name):
    faulty, twin, on_cmsis_nn = ASSERTED[name]
    for op, wanted in (faulty, True), (twin, False):
        assert any("NDEBUG" in each.text for each in read(write(op)).assumptions) == wanted
    assert said(write(faulty), "micro") == "runs" and not refusal(child, "micro", write(faulty))
    assert said(write(faulty), "cmsis-nn") == on_cmsis_nn
    assert said(write(faulty), "esp-nn") != "runs"
