"""A kernel whose rounding can move a result by more than a step is not proved. Each error is seen on the runtime."""

import numpy as np
import pytest

import prover
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import RUNTIMES, read

EVERY = np.arange(-128, 128).astype(np.int8)


def inverse_root(y_scale):
    x = np.arange(1, 1 << 15).astype(np.int16)
    return (
        Op("RSQRT", [T("int16", x.shape, 1.0)], [T("int16", x.shape, y_scale)]),
        [x],
        x.astype(float) ** -0.5 / np.float32(y_scale),
    )


def squared(dtype, y_scale):
    a = np.arange(-100, 100).astype(dtype)
    op = Op("SQUARED_DIFFERENCE", [T(dtype, a.shape, 1.0), T(dtype, a.shape, 1.0)], [T(dtype, a.shape, y_scale)])
    return op, [a, np.zeros_like(a)], a.astype(float) ** 2 / y_scale


def stretched(times):
    row = np.resize(np.array([-128, 127], np.int8), (1, 1, 64, 1))
    operands, y = [T("int8", row.shape, 1.0), constant([1, 64 * times])], T("int8", (1, 1, 64 * times, 1), 1.0)
    meant = np.interp(np.arange(64 * times) / times, np.arange(64), row.ravel())
    return Op("RESIZE_BILINEAR", operands, [y], "ResizeBilinear"), [row], meant.reshape(y.shape)


CASES = {
    "RSQRT": (inverse_root(1e-4), "proved"),
    "RSQRT in very fine steps": (inverse_root(4e-7), "unknown"),
    "SQUARED_DIFFERENCE on int8": (squared("int8", 100.0), "proved"),
    "SQUARED_DIFFERENCE on int16": (squared("int16", 4.5), "unknown"),
    "twice as wide": (stretched(2), "proved"),
    "three times as wide": (stretched(3), "unknown"),
}


@pytest.mark.parametrize("name", CASES)
def test_only_a_kernel_within_a_step_is_proved(name):
    (op, inputs, meant), verdict = CASES[name]
    data, limits = write(op), np.iinfo(op.outputs[0].dtype)
    (real,) = RUNTIMES["micro"](data, {f"t{place}": x for place, x in enumerate(inputs)}).values()
    is_near = np.abs(real - np.clip(np.rint(meant), limits.min, limits.max)).max() <= 1
    positive = {"": (0, limits.max)} if op.name == "RSQRT" else {}
    found = prover.prove(prover.load(read(data), input_ranges=positive)).verdict
    assert (found, is_near) == (verdict, verdict == "proved")


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(("scale", "verdict"), [(1 / 255, "proved"), (1 / 2000, "unknown")])
def test_a_comparison_of_fine_steps(runtime, scale, verdict):
    data = write(Op("EQUAL", [T("int8", (256,), scale), T("int8", (256,), scale)], [T("bool", (256,))]))
    confused = RUNTIMES[runtime](data, {"t0": EVERY, "t1": np.roll(EVERY, 2)})["t2"].any()
    assert (prover.prove(read(data, runtime)).verdict, confused) == (verdict, verdict != "proved")
