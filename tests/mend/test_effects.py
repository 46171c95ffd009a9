"""No output moves further than a report says: on every input of small layers, and on the real runtimes."""

import itertools
import os

import msgspec
import numpy as np
import pytest

import prover
from prover.graph.draft import Draft, Output
from prover.graph.model import Graph, Node, Tensor
from prover.mend.effect import Line
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.lanes import Lanes
from prover_encodings.operators.linear import Dense
from prover_encodings.operators.pointwise import Requantise
from prover_encodings.operators.requantisers import Double, Either, Float32, Float64, Reduced, Shift, Short, Single
from tests.support.onnx_models import Net, runtime
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import read

ROUNDS = int(os.environ.get("MEND_ROUNDS", 1))  # more of them make a longer hunt
ANY_LEAVE = 1 << 62
CHANNELS = 4


def assert_within_effect(report, before, after, axis=-1):
    allowed = np.zeros(before.shape[axis], np.int64)
    for change in report.changes:
        allowed[list(change.channels)] = np.maximum(allowed[list(change.channels)], change.steps)
    moved = np.moveaxis(np.abs(before.astype(np.int64) - after), axis, 0).reshape(len(allowed), -1).max(1)
    assert (moved <= allowed).all(), (moved, report.changes)


def random_sum(random, bits, taps):
    """Weights, biases and factors. Some channels are dead, some have no room beside their bias, and some saturate."""
    weights = random.integers(-127, 128, (CHANNELS, taps)) // random.choice([1, 1, 4, 60], (CHANNELS, 1))
    weights *= random.choice([1, 1, 2], (CHANNELS, 1)) ** (np.abs(weights).max(1, keepdims=True) < 64)
    edge = random.choice([-1, 1], CHANNELS) * ((1 << bits - 1) - random.integers(1, 3000, CHANNELS))
    bias = np.where(random.random(CHANNELS) < 0.5, edge, random.integers(-999, 999, CHANNELS))
    return weights, bias, 2.0 ** (random.uniform(3, 11, CHANNELS) - bits)


def requantiser(kind, random, factors):
    ends = {"zero_point": int(random.integers(-128, 128)), "clamp": (int(random.choice([-128, -5])), 127)}
    factors = factors * random.choice([1, 1, 1, 1, 0, 300, 1 if kind in (Reduced, Float64) else -1], CHANNELS)
    if kind in (Float32, Float64):
        return kind(tuple(factors.tolist()), **ends)
    if kind is Shift:
        shift = int(random.choice([14, 20, 45]))
        offset = tuple(random.integers(0, 1 << shift, CHANNELS).tolist())
        ends["clamp"] = ends["clamp"] if random.random() < 0.5 else None
        return Shift(tuple(int(factor * 2**shift) for factor in factors), (shift,), offset, **ends)
    fractions, exponents = np.frexp(factors)
    return kind(tuple(int(f * 2**31) for f in fractions), tuple(exponents.tolist()), **ends)


@pytest.mark.parametrize("seed", range(3 * ROUNDS))
@pytest.mark.parametrize("kind", [Shift, Double, Reduced, Float32, Float64])
def test_every_input_of_a_small_layer(tmp_path, kind, seed):
    random, bits, draft = np.random.default_rng(seed), 14 + seed % 3, Draft()
    weights, bias, factors = random_sum(random, bits, 2)
    lo = int(random.integers(-128, 1))
    every = np.array(list(itertools.product(range(lo, lo + 128), repeat=2)))
    x = draft.input(Tensor("x", "int64", (None, 2), limit=(lo, lo + 127)))
    operands = weights, bias, random.integers(-99, 99, ()), random.integers(-9, 9, CHANNELS)
    layer = Dense(accumulator=Accumulator(), requantiser=requantiser(kind, random, factors))
    graph = draft.finish(draft.node(layer, [x, *(draft.constant(np.array(o)) for o in operands)], Output("int64", "y")))
    report = prover.fix(graph, tmp_path / "out.whg", bits=bits, max_steps=ANY_LEAVE)
    assert report.verdict == "proved", report.unmended
    assert_within_effect(report, *(prover.run(each, {"x": every})["y"] for each in (graph, tmp_path / "out.whg")))


def pictures(random, dtype, shape):
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    return [random.integers(*ends, shape, dtype, endpoint=True), random.choice(np.array(ends, dtype), shape)]


def tflite_layer(random, op, dtype, bits):
    groups = int(random.choice([1, 2])) if op == "CONV_2D" and dtype == "int8" else 1
    depth, kernel = 2, (1, 1) if op == "FULLY_CONNECTED" else (2, 1) if op == "CONV_2D" else (2, 2)
    is_depthwise, zero = op == "DEPTHWISE_CONV_2D", 128 * (dtype == "uint8")
    weights, bias, factors = random_sum(random, bits, np.prod(kernel) * (1 if is_depthwise else depth // groups))
    weights = weights.reshape(CHANNELS, *kernel, -1) + zero
    weights = weights.transpose(3, 1, 2, 0) if is_depthwise else weights
    scales = np.float32(factors if dtype != "uint8" and random.random() < 0.6 else factors[:1])
    scales *= 256 if dtype == "int16" else 1
    x, y = (
        T(dtype, (1, 24, 24, channels), 1.0, 0 if dtype == "int16" else zero + int(random.integers(-128, 128)))
        for channels in (depth, CHANNELS)
    )
    weights = weights.reshape(CHANNELS, depth) if op == "FULLY_CONNECTED" else weights
    weights = constant(weights, "uint8" if zero else "int8", scales, zero, 3 * is_depthwise)
    bias = constant(bias, "int64" if dtype == "int16" else "int32", scales)
    window = {"padding": 0, "strideH": 1, "strideW": 1}
    match op:
        case "CONV_2D":
            return Op(op, [x, weights, bias], [y], "Conv2D", window | {"fusedActivationFunction": groups - 1})
        case "DEPTHWISE_CONV_2D":
            return Op(op, [x, weights, bias], [y], "DepthwiseConv2D", window | {"depthMultiplier": 2})
        case "TRANSPOSE_CONV":
            return Op(op, [constant(y.shape), weights, x, bias], [y], "TransposeConv", window)
    return Op(op, [x, weights, bias], [y], "FullyConnected", {"keepNumDims": True})


TFLITE = [
    (op, dtype, name)
    for op in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
    for dtype, name in [("int8", "micro"), ("int8", "litert"), ("uint8", "litert"), ("int16", "micro")]
]


@pytest.mark.parametrize("seed", range(len(TFLITE) * ROUNDS))
def test_a_tflite_layer_on_its_runtime(mended, child, seed):
    random, (op, dtype, name) = np.random.default_rng(seed), TFLITE[seed % len(TFLITE)]
    bits = int(random.integers(15, 18)) + 8 * (dtype == "int16")
    model = write(tflite_layer(random, op, dtype, bits))
    report, result = mended(model, bits=bits, runtime=name, max_steps=ANY_LEAVE)
    assert report.verdict == "proved", report.unmended
    graph = read(model, name)
    x = graph.tensors[graph.inputs[0]]
    inputs = [{x.name: picture} for picture in pictures(random, dtype, x.shape)]
    for before, after in zip(child.run(name, model, *inputs), child.run(name, result, *inputs), strict=True):
        assert_within_effect(report, *before.values(), *after.values())
    if dtype != "int16":
        assert not any(isinstance(child.run(k, result, inputs[0]), str) for k in ("litert-optimised", "litert-default"))


def onnx_layer(random, op, bits):
    """The model, and the type and shape of its input."""
    net, is_conv, one = Net(int(random.choice([11, 19]))), "Conv" in op, np.float32(1)
    x_type, w_type = [(np.uint8, np.int8), (np.uint8, np.uint8)][random.integers(2)]
    groups, is_by_channel = int(random.choice([1, 2])), random.random() < 0.5 and net.opset > 11
    weights, bias, factors = random_sum(random, bits, 4 // groups if is_conv else 2)
    scales = np.float32(factors * random.choice([1, 1, -1], CHANNELS) if is_by_channel else factors[0])
    w_zero = np.full(scales.shape, 128 * (w_type is np.uint8), w_type)
    weights, bias = (weights + w_zero.max()).astype(w_type), bias.astype(np.int32)
    weights = weights.reshape(CHANNELS, -1, 2, 1) if is_conv else weights.T.copy()
    shape, attributes = ((1, 2, 24, 24), {"group": groups, "pads": [1, 0, 1, 0]}) if is_conv else ((576, 2), {})
    x, x_zero, y_zero = net.input(x_type, shape), net.values(x_type), net.values(x_type)
    match op:
        case "QLinearConv":
            net(op, x, one, x_zero, weights, scales, w_zero, one, y_zero, bias, **attributes)
        case "QLinearMatMul":
            net(op, x, one, x_zero, weights, scales, w_zero, one, y_zero)
        case "QGemm":
            net("com.microsoft.QGemm", x, one, x_zero, weights, scales, w_zero, bias, one, y_zero)
        case _:
            axis = {"axis": int(not is_conv)} if is_by_channel else {}
            operands = [
                net("DequantizeLinear", x, one, x_zero),
                net("DequantizeLinear", weights, scales, w_zero, **axis),
            ]
            if op == "Conv" and random.random() < 0.4:
                operands.append(np.float32(bias * scales))
            elif op != "MatMul":
                operands.append(net("DequantizeLinear", bias, scales, **dict.fromkeys(axis, 0)))
            net("QuantizeLinear", net(op, *operands, **attributes), one, y_zero)
    return net.model(), x_type, shape


ONNX = "QLinearConv", "QLinearMatMul", "QGemm", "Conv", "Gemm", "MatMul"


@pytest.mark.parametrize("seed", range(2 * len(ONNX) * ROUNDS))
def test_an_onnx_layer_on_onnxruntime(mended, seed):
    random, op = np.random.default_rng(seed), ONNX[seed % len(ONNX)]
    model, dtype, shape = onnx_layer(random, op, bits := int(random.integers(14, 17)))
    report, result = mended(model, bits=bits, max_steps=ANY_LEAVE)
    assert report.verdict == "proved", report.unmended
    for picture in pictures(random, dtype, shape):
        before, after = (runtime(each)({"x": picture}) for each in (model, result))
        assert_within_effect(report, *before.values(), *after.values(), axis=1)


@pytest.mark.parametrize("exponent", [-6, 0, 3])
def test_the_default_interpreters_roundings_keep_to_their_lines(exponent):
    single = Single((1518500250,), (exponent,))
    for requantiser in (
        single,
        Double(single.multiplier, single.exponent, upward=Lanes(), coarse=True),
        Either(single, (Short((23170,), (exponent,)),)),
    ):
        requantiser, sums = msgspec.structs.replace(requantiser, clamp=(-128, 127)), np.arange(-400, 400)
        node = Node(Requantise(requantiser, -1), (0,), (1,))
        graph = Graph((Tensor("x", "int32", sums.shape), Tensor("y", "int8", sums.shape)), (node,), (0,), (1,))
        ends = np.array([Line.of(requantiser, 0).outputs((total, total)) for total in sums.tolist()]).T
        found = prover.run(graph, {"x": sums.astype(np.int32)})["y"]
        assert (ends[0] <= found).all() and (found <= ends[1]).all()
