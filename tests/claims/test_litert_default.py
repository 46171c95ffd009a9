"""The litert-default profile against LiteRT's optimised kernels, alone and under XNNPACK."""

import numpy as np
import pytest

import prover
from tests.support.tflite_child import Child
from tests.support.tflite_layers import Layer
from tests.support.tflite_runtimes import read, sample_inputs

DENSE, WIDE, BYTES = "FULLY_CONNECTED", {"dtype": "int16"}, {"dtype": "uint8", "weights": "uint8"}

CASES = [
    (Layer(DENSE, (1, 600), fill=127, bias=None, **WIDE), "dense.acc"),
    (Layer(DENSE, (1, 516), fill=127, bias=None, **WIDE), ""),
    (Layer(DENSE, (1, 600), fill=127, **WIDE), ""),
    (Layer(DENSE, (1, 600), fill=127, bias=None, weight_zero=1, **WIDE), ""),
    (Layer(DENSE, (1, 10000), fill=7, bias=None, weights="int4", **WIDE), "dense.acc"),
    (Layer("TRANSPOSE_CONV", (1, 2, 2, 600), fill=127, bias=None, **WIDE), ""),
    (Layer("DEPTHWISE_CONV_2D", (1, 30, 30, 2), 1, (30, 30), fill=127, bias=None, **WIDE), ""),
    (Layer("BATCH_MATMUL", (2, 600), other=(600, 2), fill=127, **WIDE), ""),
    (Layer(DENSE, (1, 100), fill=127, bias=None, factor=3.5, **WIDE), ""),
    (Layer(DENSE, (1, 100), fill=127, bias=None, factor=4.5, **WIDE), "dense.shifted"),
    (Layer(DENSE, (1, 100), fill=127, offset=1 << 24, factor=100), "dense.shifted"),
    (Layer("DEPTHWISE_CONV_2D", (1, 3, 3, 2), bias=None), "layer.has_bias"),
    (Layer("DEPTHWISE_CONV_2D", (1, 3, 3, 2), bias=None, **BYTES), "layer.has_bias"),
    *(
        (
            Layer(op, (1, 1, 2, 4), other=(4, 2) * (op == "BATCH_MATMUL"), factor=factor),
            "layer.factor" * (factor == 256),
        )
        for op in (DENSE, "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "BATCH_MATMUL")
        for factor in (255, 256)
    ),
    (Layer("CONV_2D", (1, 1, 1, 4), factor=256, weights="int4"), ""),
    (Layer(DENSE, (1, 4), factor=256, variable=1), ""),
    (Layer(DENSE, (1, 4), factor=256, weight_zero=3), ""),
    (Layer("ADD", (16,), other=(16,), factor=120), ""),
    (Layer("ADD", (16,), other=(16,), factor=130), "rq.y"),
    (Layer("ADD", (15,), other=(15,), factor=130), ""),
    (Layer("ADD", (8,), other=(1,), factor=130, dtype="uint8"), "rq.y"),
    (Layer("ADD", (7,), other=(7,), factor=130, dtype="uint8"), ""),
    (Layer("MUL", (8,), other=(8,), factor=1.5, dtype="uint8"), ""),
    (Layer("MUL", (8,), other=(8,), factor=2.5, dtype="uint8"), "rq.y"),
    (Layer("MUL", (8,), other=(8,), factor=0.9, dtype="uint8", zero=-128), ""),
    (Layer("MUL", (8,), other=(1,), factor=0.9, dtype="uint8", zero=-128), "rq.y"),
    (Layer("MUL", (15,), other=(15,), factor=2.5), ""),
    (Layer("MUL", (16,), other=(16,), factor=2.5), "rq.y"),
    (Layer("MUL", (16,), other=(16,), factor=2.5, zero=-3), "rq.y"),
    (Layer("MUL", (16,), other=(16,), factor=2.5, zero=0), ""),
]


@pytest.fixture(scope="module")
def child():
    with Child() as running:
        yield running


@pytest.mark.parametrize(("layer", "broken"), CASES, ids=[f"{n}-{case[0].op}" for n, case in enumerate(CASES)])
def test_a_claim_is_broken_just_where_the_default_kernels_go_wrong(child, layer, broken):
    graph = read(data := layer.write(), "litert")
    assert prover.prove(graph).verdict == "proved"
    report = prover.prove(graph, profiles="litert-default")
    assert report.verdict == ("refuted" if broken else "proved")
    failures = [result for result in report.claims if result.verdict != "proved"]
    assert {result.site for result in failures} == set(broken.split())

    def is_right(runtime):
        inputs = [failures[0].counterexample.inputs] if failures else list(sample_inputs(graph))
        results = child.run(runtime, data, *inputs)
        return not isinstance(results, str) and all(
            np.abs(real[name].astype(int) - exact).max() <= 1
            for arrays, real in zip(inputs, results, strict=True)
            for name, exact in prover.run(graph, arrays).items()
        )

    assert (is_right("litert-optimised") and is_right("litert-xnnpack")) == (not broken)


@pytest.mark.parametrize(("name", "verdict"), [("overflow", "refuted"), ("safe", "proved")])
def test_the_published_case(shared, name, verdict):
    model = shared / f"data/edges/litert_default_{name}.tflite"
    assert prover.prove(model, profiles="litert-default", runtime="litert").verdict == verdict
