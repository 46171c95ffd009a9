"""The search's slopes, against what exact runs do."""

import numpy as np
import pytest

import prover
from prover.search.slopes import slopes
from prover_encodings import stage as stages
from prover_encodings.primitives.sources import Input
from prover_encodings.window import Slide, Taps
from tests.support.tflite_files import Op, T, constant, write

COUNT = 64
TABLE = np.arange(256) ** 2
STAGES = {
    "product": lambda x, y: x * y,
    "shift": lambda x, y: x >> 2,
    "minimum": stages.minimum,
    "maximum": stages.maximum,
    "less": stages.less,
    "lookup": lambda x, y: stages.lookup(TABLE, x),
    "bit length": lambda x, y: stages.bit_length(x),
    "largest": lambda x, y: stages.largest(x, Taps()),
    "padded pool": lambda x, y: stages.largest(x, Taps((Slide(3, 2, before=1, after=1),), groups=8)),
    "peak": lambda x, y: stages.peak(x),
    "index": lambda x, y: stages.take(stages.constant(TABLE[::-1].reshape(1, 1, -1)), x),
}


def source(shape):
    return stages.Stage(Input((0, 255)), (), shape)


def slope(stage, *args, leak=0.01):
    return slopes(stage, np.ones((1, *stage.shape)), leak, *args)


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("name", STAGES)
def test_a_step_along_the_slope_moves_the_exact_value(name, side):
    stage, rng = STAGES[name](source((8, 8)), source((8, 8))), np.random.default_rng(0)
    args = [rng.integers(40, 200, (1, 8, 8)) if arg.data is None else arg.data[None] for arg in stage.args]
    moved = [
        values + np.rint(side * 16 * pull / np.abs(pull).max()).astype(int) if arg.data is None else values
        for arg, values, pull in zip(stage.args, args, slope(stage, *args), strict=True)
    ]
    before, after = (int(stage.primitive.value(stage.shapes, *values).sum()) for values in (args, moved))
    assert side * after > side * before


def test_the_largest_of_many_rises_as_fast_as_all_of_them():
    x = np.random.default_rng(0).integers(0, 100, (1, 1000))
    x[0, :2] = 120, 119
    (pull,) = slope(stages.largest(source((1000,)), Taps()), x, leak=0.1)
    assert pull.sum() == pytest.approx(1)
    assert pull[0, 0] > pull[0, 1] > 0.2


@pytest.mark.parametrize("x", [100, 1 << 20, 1 << 40])
def test_a_bit_length_rises_like_a_logarithm(x):
    pull, _ = slope(stages.bit_length(source((1,))), np.array([[x]]), np.array([0]))
    assert 0.25 < pull.item() * x < 4


def test_an_input_that_levels_a_thousand_logits_is_found(tmp_path):
    rng = np.random.default_rng(0)
    weights, level = rng.integers(-127, 128, (1000, COUNT)), rng.integers(-100, 100, COUNT)
    x, logits = T("int8", (1, COUNT), 1 / 64), T("int8", (1, 1000), 1 / 8)
    operands = [x, constant(weights, "int8", 1 / 128), constant(-weights @ level, scale=1 / 8192)]
    operators = [
        Op("FULLY_CONNECTED", operands, [logits], "FullyConnected"),
        Op("SOFTMAX", [logits], [T("int8", (1, 1000), 1 / 256, -128)], "Softmax", {"beta": 1.0}),
    ]
    (tmp_path / "model.tflite").write_bytes(write(*operators))
    report = prover.prove(tmp_path / "model.tflite", runtime="litert")
    assert [result.site for result in report.claims if result.verdict == "refuted"] == ["softmax.shift"]
