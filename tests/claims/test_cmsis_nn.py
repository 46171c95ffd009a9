"""The cmsis-nn profile on each side of each of its rules.

What is expected is what TFLite Micro 90b983c2 did with CMSIS-NN 99f736a6, built in plain C, with DSP and with MVE,
and run under qemu. A layer with no broken claim gave `prove run`'s result in all three, and each other one failed in
at least one. The exceptions are the rules for reading or writing past a buffer, which come from the source.
"""

import pytest

import prover
from tests.support.tflite_layers import Layer
from tests.support.tflite_runtimes import read

CONV, DEPTHWISE, TRANSPOSED, DENSE = "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"
WIDE, INT4 = {"dtype": "int16"}, {"weights": "int4"}

CASES = [
    # Sums
    (Layer(DENSE, (1, 512), fill=-128, **WIDE), "dense.first512.partial"),
    (Layer(DENSE, (1, 611), 1, fill=[-128] * 511 + [0] + [-128] * 99, **WIDE), ""),
    (Layer(DENSE, (1, 600), fill=127, bias=None, **WIDE), ""),
    (Layer(DENSE, (1, 1), fill=0, offset=1 << 30, factor=1, **WIDE), "dense.scaled"),
    (Layer(DENSE, (1, 1), fill=0, offset=(1 << 30) - 1, factor=1, **WIDE), ""),
    (Layer(CONV, (1, 1, 1, 600), fill=127, **WIDE), "conv.last_pixel"),
    (Layer(CONV, (1, 1, 2, 600), fill=127, **WIDE), ""),
    (Layer(CONV, (1, 1, 2, 600), fill=127, bias=None, **WIDE), "conv.acc conv.shifted"),
    (Layer(DEPTHWISE, (1, 30, 30, 2), 1, (30, 30), fill=127, **WIDE), ""),
    (Layer(TRANSPOSED, (1, 2, 2, 600), 1, fill=127, **WIDE), ""),
    (Layer("BATCH_MATMUL", (2, 600), other=(600, 2), weights="int16", variable=1, **WIDE), ""),
    (Layer("SOFTMAX", (1, 8), **WIDE), ""),
    (Layer("SOFTMAX", (3, 1), **WIDE), "layer.classes"),
    # Biases, groups and types
    (Layer(DENSE, (1, 8), bias="int32", **WIDE), "layer.bias_type"),
    (Layer(CONV, (1, 2, 2, 3), bias="int32", **WIDE), ""),
    (Layer(CONV, (1, 2, 2, 4), groups=2), ""),
    (Layer(CONV, (1, 2, 2, 4), groups=2, bias=None), "layer.has_bias"),
    (Layer(CONV, (1, 2, 2, 4), groups=2, **WIDE), "layer.groups"),
    (Layer(CONV, (1, 2, 2, 4), groups=2, **INT4), "layer.groups"),
    (Layer(DEPTHWISE, (1, 2, 2, 124), 1, bias=None), ""),
    (Layer(DEPTHWISE, (1, 2, 2, 125), 1, bias=None), "layer.has_bias"),
    (Layer(DEPTHWISE, (1, 3, 3, 4), 2, (2, 2), **INT4), ""),
    (Layer(DEPTHWISE, (1, 3, 3, 3), 2, (2, 2), **INT4), "layer.nibbles"),
    (Layer(CONV, (1, 2, 3, 601), 3, **WIDE), "layer.odd_channel"),
    (Layer(CONV, (1, 2, 3, 601), 4, **WIDE), ""),
    (Layer(DENSE, (1, 8), per_channel=True), ""),
    (Layer(DENSE, (1, 8), per_channel=True, **WIDE), "layer.scales"),
    (Layer(DENSE, (1, 1, 1, 1, 8)), "layer.rank"),
    (Layer(TRANSPOSED, (1, 2, 2, 2), activation=1), "layer.activation"),
    # One row, with MVE
    (Layer(CONV, (1, 1, 9, 4), 2, (1, 5), (1, 2)), ""),
    (Layer(CONV, (1, 1, 8, 4), 2, (1, 5), (1, 2)), "layer.row_end"),
    (Layer(CONV, (1, 1, 8, 3), 2, (1, 5), (1, 2)), ""),
    (Layer(CONV, (1, 1, 12, 8), 2, (1, 3), (1, 2), same=True), ""),
    (Layer(CONV, (1, 1, 12, 8), 2, (1, 5), (1, 2), same=True), "layer.row_end"),
    (Layer(CONV, (1, 1, 12, 8), 2, (1, 5), (1, 2), same=True, **INT4), ""),
    (Layer(CONV, (1, 1, 3, 4), 2, (1, 9), same=True), ""),
    (Layer(CONV, (1, 1, 3, 4), 2, (1, 9), same=True, **INT4), "layer.row_end"),
    (Layer(DEPTHWISE, (1, 1, 10, 1), 9, (1, 5), (1, 4)), "layer.row_end"),
    # The ring of a transposed convolution
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (3, 3), (2, 2), same=True), ""),
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (3, 3), (2, 2), other=(1, 1)), ""),
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (3, 3), (2, 2)), "layer.ring"),
    (Layer(TRANSPOSED, (1, 3, 3, 17), 2, (3, 3), (2, 2)), ""),
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (2, 2), (2, 2), same=True, other=(1, 0)), "layer.ring"),
    (Layer(TRANSPOSED, (1, 3, 3, 8), 2, (1, 1), (1, 2), same=True), "layer.ring"),
    # Long axes
    (Layer(CONV, (1, 1, 65535, 1), 1, (1, 3)), ""),
    (Layer(CONV, (1, 1, 65536, 1), 1, (1, 3)), "layer.size"),
    (Layer(CONV, (1, 1, 65536, 1), 1), ""),
    (Layer(CONV, (1, 1, 65536, 1), 1, dilation=(1, 2)), "layer.size"),
    (Layer(TRANSPOSED, (1, 1, 32768, 17), 1, (1, 2), (1, 2), same=True), "layer.size"),
    (Layer(DEPTHWISE, (1, 1, 32768, 2), 1), ""),
    (Layer(DEPTHWISE, (1, 1, 32769, 2), 1), "layer.position"),
    (Layer(DEPTHWISE, (1, 3, 32800, 1), 1, (3, 3)), ""),
    (Layer(DEPTHWISE, (1, 1, 32800, 2), 4, (1, 2)), ""),
    (Layer(DEPTHWISE, (1, 1, 32800, 2), 4, (1, 2), **INT4), "layer.position"),
    # Layers with no sum
    (Layer("TRANSPOSE", (8, 9362), other=(1, 0)), ""),
    (Layer("TRANSPOSE", (8, 9363), other=(1, 0)), "layer.size"),
    (Layer("TRANSPOSE", (5, 3), other=(0, 1)), "layer.order"),
    (Layer("TRANSPOSE", (2,) * 5, other=(1, 0, 2, 3, 4)), "layer.rank"),
    (Layer("MAXIMUM", (3, 4, 1), other=(3, 4, 2)), ""),
    (Layer("MINIMUM", (3, 1, 1), other=(3, 4, 2)), "layer.broadcast"),
]


@pytest.mark.parametrize(("layer", "broken"), CASES, ids=[f"{n}-{case[0].op}" for n, case in enumerate(CASES)])
def test_a_layer_breaks_just_these_claims(layer, broken):
    report = prover.prove(read(layer.write()), profiles="cmsis-nn")
    assert report.verdict == ("refuted" if broken else "proved")
    assert {result.site for result in report.claims if result.verdict != "proved"} == set(broken.split())


@pytest.mark.parametrize(
    "layer",
    [
        Layer(CONV, (1, 2, 2, 20000), 1, (2, 2)),
        Layer(CONV, (1, 1, 8, 1), 2, (1, 5), (1, 4), same=True, **INT4),
        Layer(DEPTHWISE, (2, 4, 4, 3), 1, (3, 3), same=True, **INT4),
    ],
)
def test_a_layer_that_goes_wrong_for_some_sizes_is_unknown(layer):
    report = prover.prove(read(layer.write()), profiles="cmsis-nn")
    assert report.verdict == "unknown" and "CMSIS-NN" in report.reason


def test_it_does_not_speak_for_another_runtime():
    report = prover.prove(read(Layer(DENSE, (1, 1)).write(), "litert"), profiles="cmsis-nn")
    assert (report.verdict, report.reason) == ("unknown", "it needs --runtime micro")


@pytest.mark.parametrize(
    ("profile", "name", "cause"),
    [
        ("cmsis-nn", "edges/svdf_safe", "its own LSTM and SVDF"),
        ("cmsis-nn", "published/tflm_trained_lstm_int8", "its own LSTM and SVDF"),
        ("ethos-u55", "published/tflm_trained_lstm_int8", "Vela splits an LSTM"),
        ("ethos-u85", "published/tflm_trained_lstm_int8", "Vela splits an LSTM"),
    ],
)
def test_a_targets_own_recurrent_kernel_is_unknown(shared, profile, name, cause):
    report = prover.prove(shared / "data" / f"{name}.tflite", profiles=profile)
    assert report.verdict == "unknown" and cause in report.reason
