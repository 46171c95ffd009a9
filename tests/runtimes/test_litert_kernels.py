"""The builtin LSTM, and BATCH_MATMUL with a scale for each channel."""

import numpy as np
import pytest

import prover
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_recurrent import TANH, Draw, lstm
from tests.support.tflite_runtimes import assert_same_run, read, sample_inputs
from tests.support.tflite_streams import assert_same_stream


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("parts", ["", "coupled", "peephole", "norm", "projection", "peephole norm projection"])
@pytest.mark.slow
def test_the_builtin_lstm(parts, batch):
    op = lstm(Draw(batch), parts=parts.split(), batch=batch)
    for x in op.inputs[0], op.outputs[0]:
        x.shape = x.shape[::2]
    options = {"fusedActivationFunction": TANH, "cellClip": 10}
    data = write(Op("LSTM", op.inputs, op.outputs, "LSTM", options, op.intermediates))
    assert_same_stream(data, read(data, "litert"))


@pytest.mark.parametrize("cells", [2, 3, 7, 16])
@pytest.mark.slow
def test_a_layer_normalisation_of_one_outlier(cells):
    """That comes nearest to the bound on a normalised value, the more so if the others lie at a rail."""
    for bias in 0, 127:
        op = lstm(Draw(0), parts=["norm"], cells=cells)
        for weights, recurrent in zip(op.inputs[1:5], op.inputs[5:9], strict=True):
            weights.data[:], recurrent.data[:] = bias, 0
            weights.data[0, 0] -= 1
        data = write(op)
        assert_same_stream(data, read(data, "litert"))


def test_the_published_lstm(shared):
    data = (shared / "data/reported/litert_lstm_quantized.tflite").read_bytes()
    assert_same_stream(data, read(data, "litert"))


@pytest.mark.parametrize(
    ("runtime", "dtype", "scales", "verdict"),
    [
        ("litert", "int16", [0.01, 0.02], "refuted"),
        ("litert", "int8", [0.01, 0.01], "refuted"),
        ("micro", "int8", [0.01, 0.02], "refuted"),
        ("micro", "int8", [0.01, 0.01], "proved"),
    ],
)
def test_a_product_takes_one_scale_for_all_channels(runtime, dtype, scales, verdict):
    """LiteRT takes 0, and TFLite Micro the first."""
    weights = constant(np.arange(8).reshape(4, 2) * 9, "int8", scales, axis=1)
    data = write(Op("BATCH_MATMUL", [T(dtype, (3, 4), 0.1), weights], [T(dtype, (3, 2), 0.1)], "BatchMatMul"))
    graph = read(data, runtime)
    for arrays in sample_inputs(graph):
        assert_same_run(data, graph, runtime, arrays)
    assert prover.prove(graph).verdict == verdict
