"""What is claimed of a QONNX model, what is left out, and bad input."""

import itertools

import numpy as np
import pytest

import prover
from prover.formats import whg
from tests.support.documents import command
from tests.support.qonnx_models import Net, agree, oracle, sums, wrapped

WEIGHTS = np.array([[1, -2], [3, 1], [-1, 2]])


def dense(bias=None, scale=0.3):
    net = Net()
    x, weights = net.quant(net.input((1, 3)), 0.7, 3), net.quant(WEIGHTS * scale, scale)
    net("Gemm", x, weights, *([] if bias is None else [bias]))
    return net


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ((0, 0, 4), "its scale must be positive and finite, not 0"),
        ((-0.5, 0, 4), "its scale must be positive and finite, not -0.5"),
        (([1, np.nan, 1], 0, 4), "its scale must be positive and finite, not nan"),
        ((np.inf, 0, 4), "its scale must be positive and finite, not inf"),
        (([1, 1], 0, 4), "its scale has shape 2, which does not suit its input"),
        (("y", 0, 4), "its scale must be a constant"),
        ((1, np.nan, 4), "its zero point must be finite, not nan"),
        ((1, 0, "y"), "its bit width must be a constant"),
        ((1, 0, 2.5), "its bit width must be a whole number from 1 to 64, not 2.5"),
        ((1, 0, 0), "its bit width must be a whole number from 1 to 64, not 0"),
        ((1, 0), "it lacks input 3"),
    ],
)
def test_a_bad_quantiser_gets_one_message(tmp_path, capsys, operands, message):
    net = Net()
    net.input((), name="y")
    net("Quant", net.input((1, 3)), *operands, signed=1, narrow=0)
    ran = command(capsys, net.save(tmp_path))
    assert ran.code == 2 and ran.err.count("\n") == 1
    assert "node 'Quant_0'" in ran.err and message in ran.err


@pytest.mark.parametrize("op", ["BipolarQuant", "Trunc"])
def test_every_quantiser_checks_its_scale(tmp_path, op):
    net = Net()
    net(op, np.ones(3), 0, *[0, 8, 4] * (op == "Trunc"))
    with pytest.raises(prover.InputError, match="its scale must be positive"):
        prover.load(net.save(tmp_path))


def test_a_bit_width_may_be_computed_from_constants(tmp_path):
    net = Net()
    bits = net("Round", net("Add", net("Pow", 2, 1.4), net("ReduceMax", [0.1, -1], keepdims=0)))
    net("MatMul", net("Quant", net.input((1, 3)), 1, 0, bits, signed=0, narrow=0), WEIGHTS)
    assert sums(prover.prove(net.save(tmp_path)))[0].proved == (-14, 28)


@pytest.mark.parametrize(("bias", "added"), [((100, -7), (100, -7)), ((100, -7.5), (0, 0)), (None, (0, 0))])
def test_a_bias_is_in_the_sum_only_if_it_is_whole_at_its_scale(tmp_path, bias, added):
    path = dense(bias and np.array(bias, np.float32) * (np.float32(0.7) * np.float32(0.3))).save(tmp_path)
    every = np.array(list(itertools.product(range(-4, 4), repeat=3))) @ WEIGHTS + added
    assert sums(prover.prove(path))[0].proved == (every.min(), every.max())
    agree(path, {"x": [[1, -2, 0.4]]})


def test_a_sum_that_passes_int32_is_refuted(tmp_path):
    net = Net()
    net("MatMul", net.quant(net.input((1, 3)), 0.5, 20), net.quant(WEIGHTS * 1000, 1, 13))
    report = prover.prove(net.save(tmp_path))
    found = sums(report)[0].counterexample
    assert report.verdict == "refuted" and abs(found.value) >= 2**31
    assert oracle(wrapped(tmp_path / "net.onnx"), found.inputs)["MatMul_0_out0"][found.index] == pytest.approx(
        found.value / 2
    )


@pytest.mark.parametrize(("kind", "verdict"), [("INT4", "proved"), ("INT3", "refuted"), ("UINT8", "refuted")])
def test_an_annotation_of_a_sum_is_its_claim(tmp_path, kind, verdict):
    net = Net()
    net.annotate(net("MatMul", net.input((1, 3), "BIPOLAR"), WEIGHTS), kind)
    assert prover.prove(net.save(tmp_path)).verdict == verdict


@pytest.mark.parametrize(
    ("kind", "values"),
    [("BIPOLAR", [-1, 1]), ("BINARY", [0, 1]), ("TERNARY", [-1, 0, 1]), ("INT3", range(-4, 4)),
     ("FIXED<3,1>", np.arange(-4, 4) / 4)],
)  # fmt: skip
def test_an_annotated_input_takes_only_the_values_of_its_type(tmp_path, kind, values):
    net = Net()
    net("MatMul", net.input((1, 3), kind), WEIGHTS)
    report = prover.widths(net.save(tmp_path), timeout=5)
    every = np.array(list(itertools.product(values, repeat=3))) @ WEIGHTS * (4 if "FIXED" in kind else 1)
    assert sums(report)[0].proved == sums(report)[0].reached == (every.min(), every.max())
    assert all(set(sample.arrays["x"].flat) <= set(values) for _, sample in report.samples())


def test_bipolar_values_are_never_0(tmp_path):
    """With a 0, the two halves of this sum could both be 1."""
    net = Net()
    x = net("BipolarQuant", net.input((1, 1)), 1)
    sides = net("MultiThreshold", net("MatMul", x, [[1, -1]]), [[0]], out_dtype="BINARY")
    net.annotate(net("MatMul", sides, [[1], [1]]), "BINARY")
    assert prover.prove(net.save(tmp_path)).verdict == "proved"


def test_bipolar_values_that_are_shifted_to_0_and_1_are_summed_as_those(tmp_path):
    net = Net()
    net("MatMul", net("Div", net("Add", net.input((1, 3), "BIPOLAR"), 1), 2), WEIGHTS)
    agree(net.save(tmp_path), {"x": [[1, -1, 1]]})
    assert sums(prover.prove(net.save(tmp_path)))[0].proved == (-2, 4)


def test_a_layer_with_an_unquantised_input_is_stated_to_have_no_claim(tmp_path):
    net = Net()
    first = net("MatMul", net.input((1, 2)), net.quant(WEIGHTS.T))
    net("MatMul", net.quant(first, 0.5, 2), WEIGHTS)
    graph = prover.load(net.save(tmp_path))
    assert [a.text for a in graph.assumptions] == ["MatMul 'MatMul_0' is a float sum, as its input is not quantised"]
    assert [(result.name, result.verdict) for result in sums(prover.prove(graph))] == [("MatMul_1", "proved")]


@pytest.mark.parametrize(
    "layer",
    [
        lambda net, x: net("MatMul", net.quant(x, [0.3, 0.5, 0.7]), WEIGHTS),
        lambda net, x: net("MatMul", net.quant(x, zero=0.3), WEIGHTS),
        lambda net, x: net("MatMul", net("Where", net.constant([1, 0, 1], bool), net.quant(x), 0), WEIGHTS),
        lambda net, x: net("Einsum", net.quant(x), WEIGHTS, equation="ij,jk->ik"),
        lambda net, x: net("Lookup", net.quant(x), WEIGHTS, domain="finn.custom_op.fpgadataflow"),
    ],
)
def test_a_sum_that_is_not_understood_leaves_the_model_unknown(tmp_path, layer):
    net = dense()
    layer(net, "x")
    report = prover.prove(net.save(tmp_path))
    assert report.verdict == "unknown" and len(report.not_modelled) == 1


def test_a_type_that_does_not_exist_is_named(tmp_path):
    net = Net()
    net("Relu", net.input((1, 3), "INT"))
    with pytest.raises(prover.InputError, match="the annotation of 'x': there is no data type 'INT'"):
        prover.load(net.save(tmp_path))


def test_an_input_outside_its_type_is_refused(tmp_path):
    net = Net()
    net("MatMul", net.input((1, 3), "BIPOLAR"), WEIGHTS)
    graph = whg.read(whg.write(prover.load(net.save(tmp_path))))
    with pytest.raises(prover.InputError, match="input 'x' holds 0, which is not a value of its type"):
        prover.run(graph, {"x": np.array([[1, 0, -1]], np.float32)})
    with pytest.raises(prover.InputError, match="the type of input 'x' has no value in"):
        prover.load(graph, input_ranges={"x": (-0.5, 0.5)})


def test_a_range_is_narrowed_to_the_values_of_an_input_s_type(tmp_path):
    net = Net()
    net("MatMul", net.input((1, 3), "UINT4"), WEIGHTS)
    report = prover.widths(prover.load(net.save(tmp_path), input_ranges={"x": (0.4, 99)}), timeout=5)
    assert sums(report)[0].proved == sums(report)[0].reached == (-27, 59)


def test_a_failure_is_explained_with_bipolar_inputs_alone(tmp_path, capsys):
    net, out = Net(), ("--out", tmp_path / "out")
    net.annotate(net("MatMul", net.input((1, 3), "BIPOLAR"), WEIGHTS), "INT3")
    np.savez(tmp_path / "x.npz", x=np.array([[1, 1, -1]], np.float32))
    assert command(capsys, "explain", net.save(tmp_path), tmp_path / "x.npz", *out).code == 1
    assert {value for file in out[1].glob("*.npz") for value in np.load(file)["x"].flat} == {-1, 1}


def test_a_wide_input_s_counterexample_is_whole(tmp_path):
    net = Net()
    net.annotate(net("MatMul", net.input((1, 3), "INT20"), WEIGHTS), "INT22")
    found = sums(prover.prove(net.save(tmp_path)))[0].counterexample
    assert (found.inputs["x"].astype(int) @ WEIGHTS)[found.index] == found.value and not (found.inputs["x"] % 1).any()


@pytest.mark.slow
def test_a_graph_file_and_a_bundle_keep_the_claims(tmp_path, capsys):
    path = dense([0.1, 0.2]).save(tmp_path)
    stored = whg.read(whg.write(prover.load(path)))
    assert [r.proved for r in prover.prove(stored).claims] == [r.proved for r in prover.prove(path).claims]
    assert command(capsys, path, "--proof", tmp_path / "proof").code == 0
    assert command(capsys, "check", tmp_path / "proof", "--model", path).code == 0


@pytest.mark.parametrize("seed", range(4))
def test_widths_enclose_every_input_of_a_small_network(tmp_path, seed):
    rng, net = np.random.default_rng(seed), Net()
    x = np.array(list(itertools.product(range(-2, 2), repeat=4)), np.float32)
    y, scales = net.quant(net.input((None, 4)), 1, 2), []
    for inputs, outputs in (4, 5), (5, 4), (4, 3):
        y = net("MatMul", y, net.quant(rng.normal(size=(inputs, outputs)), 0.5, 3))
        scales.append(0.5 * (0.25 if scales else 1))
        y = net.quant(net.normalise(y, outputs, rng), 0.25, 1 + seed)
    report = prover.widths(net.save(tmp_path), timeout=5)
    net.graph.input[0].type.tensor_type.shape.dim[0].dim_value = len(x)
    theirs = oracle(wrapped(net.save(tmp_path)), {"x": x})
    for result, scale in zip(sums(report), scales, strict=True):
        every = theirs[f"{result.name}_out0"] / scale
        assert (
            result.proved[0] <= every.min() <= result.reached[0] <= result.reached[1] <= every.max() <= result.proved[1]
        )
        assert result.open_bits == 0
