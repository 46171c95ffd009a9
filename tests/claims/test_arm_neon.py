"""The arm-neon profile against onnxruntime's own AArch64 build, over drawn layers.

Weights and inputs are mostly -128 or 0, so many lanes wrap, each by -65536. Every output of the runtime must be
the exact one less just those lanes that the profile says wrap. NEON_LAYERS sets how many layers are drawn.
"""

import os

import numpy as np
import pytest

import prover
from prover.claims.request import claims_request
from prover.graph.inputs import bind_inputs
from prover.graph.run import Run
from tests.support.kernels_neon import run_on_a72
from tests.support.onnx_models import Net, read

U8, S8, ONE = np.uint8, np.int8, np.float32(1)
STEP = np.float32(1 << 15)
OPERATORS = ["QLinearConv"] * 5 + ["Conv"] * 2 + ["ConvInteger"] * 2
OPERATORS += ["MatMulInteger", "QLinearMatMul", "com.microsoft.QGemm", "MatMul", "Gemm"]


def stored(signed, dtype):
    return np.asarray(signed + (128 if dtype == U8 else 0)).astype(dtype)


def conv_shapes(pick):
    kernel = pick(
        [(1, 1), (3, 3), (3, 3), (2, 2), (5, 5), (1, 9), (1, 3), (3, 2), (7, 7), (9,), (4,), (25,), (2, 2, 3)]
    )
    groups, channels, outputs = pick([
        (pick([1, 3, 8, 12, 16, 24, 32, 40]), 1, 1),
        (1, pick([56, 64, 68, 72, 80, 88, 128, 136]), pick([4, 8, 12, 16, 24])),
        (pick([1, 1, 2, 8]), pick([1, 2, 3, 8, 9, 17, 24, 72]), pick([1, 2, 5, 8])),
    ])  # fmt: skip
    attributes = {"group": groups, "pads": [pick([0, 0, 1]) * (n > 1) for n in kernel * 2]}
    attributes |= {"strides": [pick([1, 1, 2]) for _ in kernel], "dilations": [pick([1, 1, 1, 2]) for _ in kernel]}
    image = [(n - 1) * d + pick([1, 2, 3]) for n, d in zip(kernel, attributes["dilations"], strict=True)]
    return (pick([1, 1, 2]), groups * channels, *image), (groups * outputs, channels, *kernel), attributes


def drawn(seed):
    """A layer, its inputs, and what one step of its output is worth."""
    net = Net(opset=19, seed=seed)

    def pick(options):
        return options[net.random.integers(len(options))]

    op = OPERATORS[seed % len(OPERATORS)]
    depth = pick([7, 9, 16, 17, 24, 31, 64, 72, 130, 385, 400, 790])
    rows, columns = pick([1, 2, 3, 5, 13]), pick([1, 3, 4, 9, 16])
    x_shape, w_shape, attributes = conv_shapes(pick) if "Conv" in op else ((rows, depth), (depth, columns), {})
    x_type, w_type = pick([(U8, S8), (U8, S8), (S8, S8), (S8, S8), (U8, U8), *[(S8, U8)] * ("Integer" in op)])
    taps = np.prod(w_shape[1:]) if "Conv" in op else depth
    # Few enough products that an 8-bit result holds their sum.
    weights = stored(-128 * (net.random.random(w_shape) < min(0.8, 90 / taps)), w_type)
    inputs = {"x": stored(-128 * (net.random.random(x_shape) < 0.85), x_type)}
    x_zero, w_zero = stored(pick([0, 0, -128]), x_type), stored(pick([0, 0, 0, -1]), w_type)
    y = STEP, stored(0, x_type)

    def operand(value):
        """Now and then a constant is an input of the graph, which sends the runtime to another kernel."""
        if pick([True] + [False] * 5):
            inputs[name := net.input(value.dtype, value.shape)] = value
            return name
        return value

    if op in ("Conv", "MatMul", "Gemm"):
        x = net.requantised(net.input("float32", x_shape), (ONE, x_zero))
        inputs["x"] = inputs["x"].astype(np.float32) - x_zero
        net("QuantizeLinear", net(op, x, net("DequantizeLinear", operand(weights), ONE, w_zero), **attributes), *y)
        return net.model(), inputs, STEP
    x = net.input(x_type, x_shape)
    if op.endswith("Integer") and not any(attributes.get("pads", ())):
        x_zero = operand(x_zero)
    if op.endswith("Integer"):
        net(op, x, operand(weights), x_zero, w_zero, **attributes)
        return net.model(), inputs, 1
    no_bias = [None] * op.endswith("QGemm")
    net(op, x, ONE, x_zero, operand(weights), ONE, w_zero, *no_bias, *y, **attributes)
    return net.model(), inputs, STEP


def wrapped_lanes(graph, inputs):
    """For each output."""
    request = claims_request(["arm-neon"], None, None)
    program = request.lower(graph)
    demands, run = request.demands(program), Run.single(program, bind_inputs(graph, inputs))
    assert demands.claims and not demands.findings and not any(claim.unconfirmed for claim in demands.claims)
    for claim in (claim for claim in demands.claims if claim.site.endswith(".lane")):
        stage = program.nodes[claim.node].site(claim.site).stage
        (x, weights), probe = map(run.value, stage.args[:2]), stage.primitive
        patches = probe.taps.patches(x, probe.fill).astype(int)
        taps, groups = weights[0, 0].size, probe.taps.groups
        products = patches.reshape(-1, groups, 1, taps) * weights.reshape(groups, -1, taps)
        count = (probe.family.fold(products, np.zeros((), int)) > claim.limit[1]).sum(-1)
        shape = stage.shape[:-1]
        return np.moveaxis(count.reshape(probe.taps.channels_last(shape)), -1, probe.taps.axis)
    return 0


@pytest.mark.slow
def test_the_lanes_that_wrap_are_onnxruntimes():
    cases = [drawn(seed) for seed in range(int(os.environ.get("NEON_LAYERS", 280)))]
    results, wrong, wrapping = run_on_a72([case[:2] for case in cases]), [], 0
    for seed, ((model, inputs, step), (real,)) in enumerate(zip(cases, results, strict=True)):
        graph = read(model)
        (exact,), lanes = prover.run(graph, inputs).values(), wrapped_lanes(graph, inputs)
        expected = (exact.astype(int) - lanes * (65536 // int(step))).clip(np.iinfo(real.dtype).min)
        wrapping += bool(np.any(lanes))
        wrong += [seed] * (not np.array_equal(real, expected))
    assert not wrong
    assert len(cases) / 4 < wrapping < len(cases) * 3 / 4
