"""The runtime esp-nn on each side of each of its rules.

The cases of padding and of the convolutions' scratch buffers are what the C of ESP-NN d45b843 did for the two chips,
with plain sums in place of the assembly. The others come from its source.
"""

import pytest

import prover
from prover.graph.likeness import are_alike
from tests.support.tflite_layers import Layer
from tests.support.tflite_runtimes import read

CONV, DEPTHWISE, DENSE = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
WIDE, SAME = {"dtype": "int16"}, {"same": True}

CASES = [
    # Every build
    (Layer(DENSE, (1, 65535), 1, fill=1), ""),
    (Layer(DENSE, (1, 65536), 1, fill=1), "kernel.size"),
    (Layer("MAX_POOL_2D", (1, 1, 65536, 1)), "kernel.size"),
    (Layer(CONV, (1, 1, 32768, 1), 1), ""),
    (Layer(CONV, (1, 1, 32769, 1), 1), "kernel.position"),
    (Layer(CONV, (1, 2, 2, 4), bias=None), "kernel.bias"),
    (Layer(DENSE, (1, 4), bias=None), ""),
    (Layer(CONV, (1, 2, 2, 4), groups=2), "kernel.groups"),
    (Layer(CONV, (1, 3, 3, 4), 2, (2, 2), dilation=(2, 2), groups=2), ""),
    (Layer(CONV, (1, 1, 2, 600), fill=127, **WIDE), ""),
    (Layer(CONV, (1, 1, 2, 600), fill=127, bias=None, **WIDE), "conv.partial conv.acc"),
    (Layer(DENSE, (1, 8), bias="int32", **WIDE), "kernel.bias_type"),
    (Layer(DENSE, (1, 8), per_channel=True, **WIDE), "kernel.scales"),
    (Layer("SOFTMAX", (1,) * 7), "kernel.axes"),
    (Layer("SOFTMAX", (1, 9, 12)), ""),
    (Layer("SOFTMAX", (1, 1, 1, 12)), "kernel.scratch"),
    (Layer("SOFTMAX", (1, 512)), "softmax.shift"),
    (Layer(DENSE, (1, 1), fill=0, offset=(1 << 31) - 1, factor=0.9999 / (1 << 20)), "rq.raised"),
    (Layer(DENSE, (1, 1), fill=0, offset=(1 << 30), factor=0.9999 / (1 << 20)), ""),
    # The ESP32-S3
    (Layer(CONV, (1, 9, 9, 8), 2, (5, 5), (2, 2), **SAME), ""),
    (Layer(CONV, (1, 8, 8, 8), 2, (5, 5), (2, 2), **SAME), "kernel.padding"),
    (Layer(CONV, (1, 8, 8, 2), 2, (5, 5), (2, 2), **SAME), ""),
    (Layer(CONV, (1, 12, 12, 16), 9, (1, 5), (2, 2), **SAME), ""),
    (Layer(CONV, (1, 4, 2, 3), 9, (3, 3), (2, 2), **SAME), "kernel.padding"),
    (Layer(DEPTHWISE, (1, 38, 38, 16), 1, (5, 5), **SAME), ""),
    (Layer(DEPTHWISE, (1, 39, 39, 16), 1, (5, 5), **SAME), "kernel.padding"),
    (Layer(DEPTHWISE, (1, 48, 48, 16), 1, (3, 3), (2, 2), **SAME), ""),
    (Layer(DEPTHWISE, (1, 50, 50, 16), 1, (3, 3), (2, 2), **SAME), "kernel.scratch"),
    (Layer(DEPTHWISE, (1, 8, 9, 16), 1, (3, 3), (2, 2), **SAME), "kernel.scratch"),
    # The ESP32-P4
    (Layer(DEPTHWISE, (1, 3, 3, 256), 1, (3, 3)), ""),
    (Layer(DEPTHWISE, (1, 3, 3, 264), 1, (3, 3)), "kernel.channels"),
    (Layer(CONV, (1, 8, 8, 2), 4, (3, 3), **SAME), ""),
    (Layer(CONV, (1, 8, 8, 1), 4, (3, 3), **SAME), "kernel.scratch"),
    (Layer(CONV, (1, 8, 8, 8), 4, (3, 3), (2, 2), **SAME), ""),
    (Layer(CONV, (1, 8, 8, 8), 4, (2, 2), **SAME), "kernel.padding"),
]


@pytest.mark.parametrize(("layer", "broken"), CASES, ids=[f"{n}-{case[0].op}" for n, case in enumerate(CASES)])
def test_a_layer_breaks_just_these_claims(layer, broken):
    report = prover.prove(read(layer.write(), "esp-nn"))
    assert report.verdict == ("refuted" if broken else "proved")
    assert {result.site for result in report.claims if result.verdict != "proved"} == set(broken.split())


@pytest.mark.parametrize("name", ["anomaly", "kws", "resnet8", "vww"])
def test_the_mlperf_models_are_proved(shared, name):
    assert prover.prove(shared / f"data/models/mlperf_{name}.tflite", runtime="esp-nn").verdict == "proved"


def test_a_sound_model_is_as_on_tflite_micro(shared):
    data = (shared / "data/models/mlperf_kws.tflite").read_bytes()
    assert are_alike(read(data, "esp-nn"), read(data))


def test_the_plain_command_leaves_it_out(tmp_path):
    (model := tmp_path / "model.tflite").write_bytes(Layer(DEPTHWISE, (1, 3, 3, 264), 1, (3, 3)).write())
    assert "esp-nn" not in {each.name for each in prover.prove(model).runtimes}
    assert prover.prove(model, runtime="esp-nn").verdict == "refuted"
