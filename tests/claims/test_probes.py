"""Each kind of probe, against loops over Python integers."""

import itertools

import numpy as np
import pytest

from prover.analysis.ranges import RangeAnalysis
from prover.claims.profile_files import parse_profile
from prover.claims.request import Request
from prover.formats.models import ReadOptions
from prover.graph.run import Run
from tests.support import tflite_files
from tests.support.onnx_models import Net, read
from tests.support.parsing import parse_model
from tests.support.tflite_files import Op, T

CHANNELS, GROUPS, OUTPUTS, SIDE, KERNEL = 6, 2, 4, 3, (3, 2)
X_ZERO, W_ZERO = 200, -7


def probed(graph, keys):
    profile = parse_profile(f'[[rule]]\nbits = 64\nprobe = {{ name = "probe", {keys} }}', "mine")
    program = Request((profile,)).lower(graph)
    (stage,) = (site.stage for _, site in program.sites() if site.name.endswith(".probe"))
    return program, stage


def extremes(program, stage, x):
    found = Run.single(program, {program.graph.inputs[0]: x}).extremes(stage)
    return int(found.lo[0]), int(found.hi[0])


def convolution():
    net = Net()
    weights = net.values(np.int8, (OUTPUTS, CHANNELS // GROUPS, *KERNEL))
    bias, one = net.random.integers(-50000, 50000, OUTPUTS, np.int32), np.float32(1)
    x = net.input("uint8", [1, CHANNELS, SIDE, SIDE])
    operands = x, one, np.uint8(X_ZERO), weights, one, np.int8(W_ZERO), one, np.uint8(0), bias
    net("QLinearConv", *operands, group=GROUPS, pads=[1, 0, 1, 1])
    return read(net.model()), weights.tolist(), bias.tolist()


def taps(x, weights, channel_first):
    """For each output: its channel, and the stored values that it multiplies."""
    order = list(itertools.product(range(KERNEL[0]), range(KERNEL[1]), range(CHANNELS // GROUPS)))
    order.sort(key=lambda tap: tap[2] * channel_first)
    for o, row, column in itertools.product(range(OUTPUTS), range(SIDE), range(SIDE)):
        first = o // (OUTPUTS // GROUPS) * (CHANNELS // GROUPS)
        places = [(first + c, row + i - 1, column + j) for i, j, c in order]
        values = [int(x[0, c, i, j]) if 0 <= i < SIDE and j < SIDE else X_ZERO for c, i, j in places]
        yield o, zip(values, (weights[o][c][i][j] for i, j, c in order), strict=True)


def apart(terms, distance):
    blocks = [terms[start : start + 2 * distance] for start in range(0, len(terms), 2 * distance)]
    return [sum(block[k::distance]) for block in blocks for k in range(min(distance, len(block)))]


KINDS = {
    'kind = "pairs"': lambda t, b: apart(t, 1),
    'kind = "pairs", channel_first = true': lambda t, b: apart(t, 1),
    'kind = "pairs", distance = 8': lambda t, b: apart(t, 8),
    'kind = "pairs", distance = 99': lambda t, b: t,
    'kind = "pairs", taps = [[0, 5, 17], [3], [4, 99]]': lambda t, b: [t[0] + t[5] + t[17], t[3], t[4]],
    'kind = "running"': lambda t, b: itertools.accumulate([0, *t]),
    'kind = "running", first = 5, bias = true': lambda t, b: itertools.accumulate([b, *t[:5]]),
    'kind = "any-order", bias = true': lambda t, b: [sum(side(v, 0) for v in [b, *t]) for side in (min, max)],
}
FORMS = {"centred": (-X_ZERO, -W_ZERO), "stored": (0, 0), "signed": (-128, 0), "unsigned": (0, 128)}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("keys", KINDS)
def test_sums_of_some_terms(keys, form):
    (graph, weights, bias), (dx, dw), random = convolution(), FORMS[form], np.random.default_rng(0)
    program, stage = probed(graph, f'{keys}, input = "{form}", weights = "{form}"')
    lo, hi = RangeAnalysis(program).ends(stage)
    for values in range(256), range(256), [0, 255], [0, 255], [0], [255]:
        x = random.choice(values, (1, CHANNELS, SIDE, SIDE)).astype(np.uint8)
        members = [
            member
            for o, pairs in taps(x, weights, "channel_first" in keys)
            for member in KINDS[keys]([(v + dx) * (w + dw) for v, w in pairs], bias[o])
        ]
        assert extremes(program, stage, x) == (min(members), max(members))
        assert lo <= min(members) and max(members) <= hi


def test_weight_total():
    graph, weights, _ = convolution()
    totals = [sum(abs(w - W_ZERO) for plane in channel for row in plane for w in row) for channel in weights]
    program, stage = probed(graph, 'kind = "weight-total"')
    assert RangeAnalysis(program).ends(stage) == (min(totals), max(totals))


def test_reduced_product():
    weights, bias = tflite_files.constant([[127, -90]], "int8", 0.75), tflite_files.constant([12345], "int64", 0.75)
    dense = Op("FULLY_CONNECTED", [T("int16", (1, 2), 1.0), weights, bias], [T("int16", (1, 1), 8.0)], "FullyConnected")
    program, stage = probed(parse_model(tflite_files.write(dense), ReadOptions()), 'kind = "reduced-product"')
    for a, b in itertools.product([-32768, -97, 0, 32767], repeat=2):
        t = (127 * a - 90 * b + 12345) * (3 << 13) >> 14 + 3  # 0.75 / 8 has the 15-bit multiplier 3 << 13, and shift -3
        assert extremes(program, stage, np.array([[a, b]], np.int16)) == (t + (t > 0),) * 2
