"""Each operator, with generated parameters and inputs, against the qonnx package."""

import itertools

import numpy as np
import pytest

import prover
from prover.formats.qonnx import steps
from prover.graph.program import Program
from prover_encodings.primitives.base import Fidelity
from tests.support.qonnx_models import LAST, MODES, Net, agree, sums

SEEDS = range(3)


def check(net, folder, count=0, **inputs):
    """It agrees with qonnx, through integers alone, and has so many sums."""
    path = net.save(folder)
    agree(path, inputs)
    graph = prover.load(path)
    program = Program(graph)
    assert all(program.fidelity[program.tensors[index].index] is Fidelity.EXACT for index in graph.outputs)
    assert sum(site.name.endswith(".acc") for _, site in program.sites()) == count
    return path


@pytest.fixture(params=["thresholds", "arithmetic"])
def either_form(request, monkeypatch):
    """Quantisers with very many levels are not tabulated."""
    if request.param == "arithmetic":
        monkeypatch.setattr(steps, "_FEW_THRESHOLDS", 0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["float", "integer", "constant"])
def test_quant_rounds_and_clamps_in_every_mode(tmp_path, either_form, mode, source):
    rng, net = np.random.default_rng(MODES.index(mode)), Net()
    x = np.tile(np.arange(-80, 80), (1, 2, 1)).astype(np.float32)
    if source != "integer":
        x[0, 1] = rng.normal(size=160) * 10.0 ** rng.integers(-30, 3, 160)
    first = net.input(x.shape, "INT8" if source == "integer" else None)
    parts = []
    for signed, narrow, bits in itertools.product((0, 1), (0, 1), (1, 2, 5)):
        scale, zero = 2.0 ** rng.integers(1, 4, (2, 1)), rng.integers(-2, 3) * (source == "integer" or bits == 2)
        op = rng.choice(["Quant", "IntQuant"])
        parts.append(net.quant(x if source == "constant" else first, scale, bits, zero, signed, narrow, mode, op))
    net("Concat", *parts, first, axis=1)
    agree(net.save(tmp_path), {"x": x})


@pytest.mark.parametrize("bits", [17, 24, 33, 48])
@pytest.mark.parametrize("mode", ["ROUND", "FLOOR", "UP"])
def test_a_quantiser_has_any_width(tmp_path, bits, mode):
    rng, net = np.random.default_rng(bits), Net()
    x = rng.normal(size=(1, 200)) * 2.0 ** rng.integers(-10, bits, 200)
    net.quant(net("Mul", net.input(x.shape), rng.choice([-1, 0, 1], 200)), 0.25, bits, mode=mode)
    check(net, tmp_path, x=x)


def test_bipolar_quant_sends_both_zeros_up(tmp_path):
    net, x = Net(), [[-0.0, 0.0, -1e-40, 1e-40, -3, 3]]
    net("BipolarQuant", net.input((1, 6)), [0.5, 1, 2, 3, 4, 5])
    assert agree(net.save(tmp_path), {"x": x})["BipolarQuant_0_out0"].tolist() == [[0.5, 1, -2, 3, -4, 5]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", [None, "INT9"])
def test_trunc(tmp_path, mode, version, kind):
    rng, net = np.random.default_rng(MODES.index(mode)), Net(version)
    x, zero = np.arange(-256, 256)[None], 4 * rng.integers(-1, 2)
    if version == 1:
        net("Trunc", net.input(x.shape, kind), 2, zero, 8, 5, rounding_mode=mode)
    else:
        flags = {"signed": int(rng.integers(2)), "narrow": int(rng.integers(2))}
        net("Trunc", net.input(x.shape, kind), 2, zero, 8, 15, 4, rounding_mode=mode, **flags)
    check(net, tmp_path, x=x)


@pytest.mark.parametrize(
    ("shape", "layout", "rows"),
    [((2, 3), "", 3), ((1, 3, 4, 5), "", 3), ((1, 4, 5, 3), "NHWC", 3), ((1, 4, 3), "", 3), ((1, 3, 4), "NCW", 3),
     ((1, 3, 4, 5), "NCHW", 1)],
)  # fmt: skip
@pytest.mark.parametrize(("scale", "bias", "kind"), [(1.0, -2.0, "INT3"), (2.0, -1.0, "INT5"), (-0.5, 0.25, "FLOAT32")])
def test_multi_threshold(tmp_path, shape, layout, rows, scale, bias, kind):
    rng, net = np.random.default_rng(len(shape)), Net()
    table = rng.integers(-8, 8, (rows, 5)) / 2  # repeated and unsorted
    x = net("Mul", net.input(shape, "INT4" if scale > 0 else None), -0.5)
    net("MultiThreshold", x, table, out_dtype=kind, out_scale=scale, out_bias=bias, data_layout=layout)
    check(net, tmp_path, x=rng.integers(-8, 8, shape))


@pytest.mark.parametrize("seed", SEEDS)
def test_xnor_popcount(tmp_path, seed):
    rng, net = np.random.default_rng(seed), Net()
    shape = [(2, 7), (1, 3, 8), (1, 2, 2, 9)][seed]
    net("XnorPopcountMatMul", net.input(shape, "BINARY"), rng.integers(0, 2, (shape[-1], 4)))
    path = check(net, tmp_path, 1, x=rng.integers(0, 2, shape))
    assert sums(prover.prove(path))[0].proved == (0, shape[-1])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("signed", "kernel", "stride", "obits"), [(0, 3, 1, 4), (1, 2, 2, 3), (1, 3, 2, 12)])
def test_quant_avg_pool(tmp_path, layout, signed, kernel, stride, obits):
    net, x = Net(), np.random.default_rng(kernel).integers(0, 16, (1, 5, 5, 5)) - 8 * signed
    options = {"kernel": kernel, "stride": stride, "ibits": 4, "obits": obits, "signed": signed, "data_layout": layout}
    net("QuantAvgPool2d", net.input(x.shape, "INT4" if signed else "UINT4"), **options)
    check(net, tmp_path, 1, x=x)


@pytest.mark.parametrize("seed", range(6))
def test_im2col(tmp_path, seed):
    rng, net = np.random.default_rng(seed), Net()
    x, kernel = rng.integers(-8, 8, (1, 7, 6, 3)), rng.integers(1, 4, 2).tolist()
    window = {"stride": rng.integers(1, 3, 2).tolist(), "dilations": rng.integers(1, 3, 2).tolist()}
    padding = {"pad_amount": rng.integers(0, 3, 4).tolist(), "pad_value": seed % 3 - 1}
    patches = net(
        "Im2Col", net.input(x.shape, "INT4"), kernel_size=kernel, input_shape=str(x.shape), **window, **padding
    )
    net("MatMul", patches, rng.integers(-2, 2, (3 * kernel[0] * kernel[1], 2)))
    check(net, tmp_path, 1, x=x)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("groups", "rank"), [(1, 1), (1, 2), (2, 2), (4, 2)])
def test_convolution_normalisation_and_pool_in_either_layout(tmp_path, either_form, last, groups, rank):
    rng, net, domain = np.random.default_rng(groups), Net(), LAST * last

    def laid(values):
        return np.moveaxis(values, 1, -1) if last else values

    ones, x = (1,) * rank, laid(rng.normal(size=(1, 4, *(7,) * rank)))
    scale = laid(rng.uniform(0.2, 0.3, (1, 4, *ones))) if groups == 4 else 0.27
    weights = net.quant(laid(rng.normal(size=(4, 4 // groups, *(3,) * rank))), rng.uniform(0.3, 0.4, (4, 1, *ones)))
    window = {"kernel_shape": [3] * rank, "pads": [1] * 2 * rank, "strides": ones, "dilations": ones, "group": groups}
    y = net("Conv", net.quant(net.input(x.shape), scale, zero=2), weights, rng.normal(size=4), domain=domain, **window)
    y = net.normalise(y, 4, rng, 3, domain=domain, epsilon=1e-3, momentum=0.9)
    # Before the quantiser, so that the falling channels take the least sum.
    y = net("MaxPool", y, kernel_shape=[2] * rank, strides=[2] * rank, pads=[0] * 2 * rank, domain=domain)
    net.quant(net("Relu", y), 0.21, signed=0)
    check(net, tmp_path, 1, x=x)


def test_max_pool_nhwc(tmp_path):
    net, x = Net(), np.random.default_rng(0).integers(-8, 8, (1, 5, 5, 3))
    y = net("MaxPoolNHWC", net.input(x.shape, "INT4"), kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4, ceil_mode=1)
    net("MatMul", y, np.eye(3))
    check(net, tmp_path, 1, x=x)


@pytest.mark.parametrize(("swap_x", "swap_weights"), list(itertools.product((0, 1), repeat=2)))
def test_gemm(tmp_path, swap_x, swap_weights):
    rng, net = np.random.default_rng(0), Net()
    x, weights, scale = rng.normal(size=(2, 5)), rng.normal(size=(5, 3)), rng.uniform(0.2, 0.4, (1, 3))
    x, weights = x.T if swap_x else x, net.quant(*((weights.T, scale.T) if swap_weights else (weights, scale)))
    options = {"transA": swap_x, "transB": swap_weights, "alpha": -0.7, "beta": 1.5}
    net.quant(net("Gemm", net.quant(net.input(x.shape), 0.3), weights, rng.normal(size=3), **options), 0.4)
    check(net, tmp_path, 1, x=x)


def test_transposed_convolution(tmp_path):
    rng, net = np.random.default_rng(0), Net()
    x, weights = rng.normal(size=(1, 2, 4, 4)), net.quant(rng.normal(size=(2, 3, 3, 2)), rng.uniform(0.2, 1, (3, 1, 1)))
    window = {"strides": [2, 2], "pads": [1, 0, 1, 1], "output_padding": [1, 0]}
    net.quant(net("ConvTranspose", net.quant(net.input(x.shape), 0.3), weights, rng.normal(size=3), **window), 0.4)
    check(net, tmp_path, 1, x=x)


def test_both_operands_of_a_product_may_vary(tmp_path):
    rng, net = np.random.default_rng(0), Net()
    a, b = net.quant(net.input((2, 3, 4)), 0.3, 3), net.quant(net.input((2, 4, 5), name="y"), 0.7, 2)
    net("MatMul", a, b)
    path = check(net, tmp_path, 1, x=rng.normal(size=(2, 3, 4)), y=rng.normal(size=(2, 4, 5)))
    assert sums(prover.prove(path))[0].proved == (-4 * 6, 4 * 8)


BETWEEN = {
    "clip": lambda net, y: net("Clip", y, -1.1, 2.3),
    "hard_sigmoid": lambda net, y: net("HardSigmoid", y),
    "leaky_relu": lambda net, y: net("LeakyRelu", y, alpha=0.3),
    "prelu": lambda net, y: net("PRelu", y, np.array([0, 0.1, 0.7, 2]).reshape(4, 1, 1)),
    "sigmoid": lambda net, y: net("Sigmoid", y),
    "tanh": lambda net, y: net("Tanh", net("Neg", y)),
    "max_min": lambda net, y: net("Min", 1.7, net("Max", y, -0.4)),
    "sub_div": lambda net, y: net("Div", net("Sub", 0.3, y), np.array([1.1, -2, 3, -0.4]).reshape(4, 1, 1)),
    "flatten": lambda net, y: net("Flatten", net("Transpose", y, perm=[0, 2, 1, 3])),
    "depth_to_space": lambda net, y: net("DepthToSpace", y, blocksize=2),
    "slice": lambda net, y: net("Slice", y, *map(net.ints, ([1], [3], [1]))),
    "split": lambda net, y: net("Split", y, axis=1, outputs=2)[1],
    "resize": lambda net, y: net("Resize", y, "", [1, 1, 2, 2], mode="nearest"),
    "global_max": lambda net, y: net("GlobalMaxPool", y),
    "add_branch": lambda net, y: net("Add", y, net.quant(y, 0.37)),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_what_lies_between_a_sum_and_its_quantiser_is_one_step_function(tmp_path, name):
    rng, net = np.random.default_rng(1), Net()
    x = rng.integers(-8, 8, (1, 2, 6, 6))
    y = net("Conv", net.input(x.shape, "INT4"), net.quant(rng.normal(size=(4, 2, 2, 2)), 0.31))
    net.quant(BETWEEN[name](net, net.normalise(y, 4, rng, 9)), 0.13, 5)
    check(net, tmp_path, 1, x=x)


BEFORE = {
    "relu": (0, lambda net, y: net("Relu", y)),
    "negation": (0, lambda net, y: net("Mul", y, -1.3)),
    "shift": (0, lambda net, y: net("Add", y, 0.75)),
    "pad": (0, lambda net, y: net("Pad", y, net.ints([0, 0, 1, 0, 0, 0, 2, 1]), 0.5)),
    "concat": (0, lambda net, y: net("Concat", y, net.quant(y, 0.5, 2), axis=2)),
    "residual": (1, lambda net, y: net("Sub", y, net.quant(y, 0.5, 2))),
    "average": (1, lambda net, y: net("AveragePool", y, kernel_shape=[2, 2])),
    "global_average": (1, lambda net, y: net("GlobalAveragePool", y)),
    "mean": (1, lambda net, y: net("ReduceMean", y, axes=[2, 3])),
    "truncated_average": (
        1,
        lambda net, y: net("Trunc", net("Mul", net("AveragePool", y, kernel_shape=[3, 3]), 9), 0.25, 0, 8, 4,
                           rounding_mode="FLOOR"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", BEFORE)
def test_integers_are_followed_from_a_quantiser_to_the_next_sum(tmp_path, name):
    rng, net, (count, operate) = np.random.default_rng(1), Net(), BEFORE[name]
    x = rng.normal(size=(1, 2, 4, 4))
    y = operate(net, net.quant(net.input(x.shape), 0.25))
    net("Conv", y, net.quant(rng.normal(size=(3, 2, 1, 1)), 0.31))
    check(net, tmp_path, count + 1, x=x)
