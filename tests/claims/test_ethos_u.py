"""The Ethos-U profiles against Vela: which layers it gives the NPU, and how wide their accumulators are there."""

import re

import pytest
import tflite
from ethosu.vela import vela

import prover
from prover.claims.request import claims_request
from prover_encodings.algebra import signed_bits
from tests.support.tflite_layers import Layer
from tests.support.tflite_runtimes import read

ACCELERATORS = {"ethos-u55": "ethos-u55-128", "ethos-u85": "ethos-u85-256"}
IMAGE, WIDE = (1, 9, 9, 2), {"dtype": "int16"}


@pytest.fixture
def compiled(tmp_path, capfd):
    def accumulators(layer, profile):
        """Their widths, in order of use; or None if the layer is left to the CPU."""
        (tmp_path / "m.tflite").write_bytes(layer.write())
        options = ["--accelerator-config", ACCELERATORS[profile], "--verbose-register-command-stream"]
        assert vela.main([str(tmp_path / "m.tflite"), "--output-dir", str(tmp_path), *options]) == 0
        widths = [int(bits) for bits in re.findall(r"ACC_FORMAT_I(\d+)", capfd.readouterr().out)]
        model = tflite.Model.GetRootAs((tmp_path / "m_vela.tflite").read_bytes(), 0)
        codes = {model.OperatorCodes(n).CustomCode() for n in range(model.OperatorCodesLength())}
        return widths if codes == {b"ethos-u"} else None

    return accumulators


def claimed_width(layer, profile):
    """None if the profile leaves the layer to the CPU."""
    request = claims_request([profile], None, None)
    demands = request.demands(request.lower(read(layer.write(), "litert")))
    assert demands.claims and not demands.findings
    (claim,) = (claim for claim in demands.claims if claim.site.endswith(".acc"))
    return None if any("leaves node" in note for note in demands.notes) else signed_bits(*claim.limit)


LAYERS = [
    *(Layer(op, IMAGE, dtype=dtype) for op in ("CONV_2D", "TRANSPOSE_CONV") for dtype in ("int8", "int16")),
    *(Layer("FULLY_CONNECTED", (1, 8), bias=bias, **WIDE) for bias in ("int64", "int32", None)),
    *(Layer("FULLY_CONNECTED", (1, 8), dtype=d, variable=v) for d in ("int8", "int16") for v in (1, 2)),
    *(Layer("BATCH_MATMUL", (2, 4), other=(4, 2), dtype=d, weights=d, variable=1) for d in ("int8", "int16")),
    *(Layer("BATCH_MATMUL", (1, n), other=(n, 1), variable=1) for n in (65536, 65537)),
    Layer("CONV_2D", IMAGE, kernel=(3, 3), stride=(4, 1), **WIDE),
    Layer("CONV_2D", IMAGE, kernel=(3, 3), stride=(4, 1), dilation=(1, 2), **WIDE),
    *(Layer("CONV_2D", IMAGE, kernel=(3, 3), stride=(1, n), same=True, **WIDE) for n in (3, 4, 9)),
    *(Layer("DEPTHWISE_CONV_2D", IMAGE, 1, stride=(n, 1), **WIDE) for n in (3, 4)),
    *(Layer("TRANSPOSE_CONV", IMAGE, 2, (3, 3), step, same=True) for step in ((2, 2), (1, 2), (2, 1), (3, 3))),
    Layer("TRANSPOSE_CONV", (1, 1, 9, 2), 2, (1, 3), (1, 2), same=True),
    *(Layer("TRANSPOSE_CONV", IMAGE, 2, (3, 3), (2, 2), same=same, other=(1, 1)) for same in (False, True)),
    *(Layer("AVERAGE_POOL_2D", (1, *k, 1), kernel=k, **WIDE) for k in ((256, 256), (257, 2), (256, 257))),
    *(Layer("AVERAGE_POOL_2D", IMAGE, kernel=(n, 2), same=True) for n in (8, 9)),
    *(Layer("MEAN", (1, 256, n, 1), other=(1, 2), **WIDE) for n in (256, 257)),
    *(Layer("MEAN", (1, 1, n, 2), other=(2,)) for n in (4096, 4097)),
    *(Layer("MEAN", shape, other=(3,)) for shape in (IMAGE, (1, 1, 9, 2), (2, 1, 9, 2))),
    Layer("SUM", IMAGE, other=(3,), **WIDE),
    *(Layer("SOFTMAX", (1, 256, n, 2), **WIDE) for n in (256, 257)),
]


@pytest.mark.slow
@pytest.mark.parametrize("profile", ACCELERATORS)
def test_a_layer_is_claimed_where_vela_puts_it(compiled, profile):
    for layer in LAYERS:
        widths, claimed = compiled(layer, profile), claimed_width(layer, profile)
        assert (widths is None) == (claimed is None), layer
        if widths and layer.op in ("MEAN", "SUM", "SOFTMAX"):
            assert claimed == 32, layer  # their parts meet in int32 tensors, whatever sums each part
        elif widths:
            assert claimed == max(widths), layer


@pytest.mark.slow
@pytest.mark.parametrize("profile", ACCELERATORS)
@pytest.mark.parametrize("op", ["CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"])
@pytest.mark.parametrize(("dtype", "excess"), [("int8", 0), ("int8", 1), ("int16", 1)])
def test_the_limit_on_a_channels_weights_is_velas(compiled, profile, op, dtype, excess):
    fill = [-128] * (127 << 9) + [excess]
    layer = Layer(op, (1, 1, 1, len(fill)), 1, dtype=dtype, fill=fill, factor=2**-20)
    failures = {r.site for r in prover.prove(read(layer.write()), profiles=profile).claims if r.verdict != "proved"}
    assert {site.partition(".")[2] for site in failures} == (set() if compiled(layer, profile) else {"weight_total"})
    assert bool(failures) == (excess and (dtype, profile) != ("int16", "ethos-u85"))


@pytest.mark.parametrize(("profile", "bits"), [("ethos-u55", 40), ("ethos-u85", 48)])
def test_a_bias_is_refuted_before_vela_refuses_it(compiled, profile, bits):
    """Vela's check lets one bit more through than its encoding holds."""
    layers = [
        Layer("FULLY_CONNECTED", (1, 1), 1, fill=0, offset=n, factor=2**-24, **WIDE)
        for n in (2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits)
    ]
    verdicts = [prover.prove(read(layer.write()), profiles=profile).verdict for layer in layers]
    assert verdicts == ["proved", "refuted", "refuted"]
    assert [bool(compiled(layer, profile)) for layer in layers[::2]] == [True, False]


def test_a_layer_on_the_cpu_has_the_cpus_accumulator():
    for stride, verdict in (3, "proved"), (4, "refuted"):
        layer = Layer("CONV_2D", (1, 9, 9, 80), 1, (3, 3), (stride, 1), same=True, bias="int32", fill=127, **WIDE)
        report = prover.prove(read(layer.write()), profiles="ethos-u55")
        assert (report.verdict, any("leaves node 0" in note for note in report.notes)) == (verdict, stride == 4)


@pytest.mark.parametrize("change", [{"weights": "int4"}, {"variable": 1}])
def test_a_layer_that_crashes_vela_is_unknown(change):
    report = prover.prove(read(Layer("CONV_2D", IMAGE, **change).write()), profiles=list(ACCELERATORS))
    assert report.verdict == "unknown" and [f.source for f in report.findings] == list(ACCELERATORS)
