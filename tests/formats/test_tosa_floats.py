"""A CAST of a NaN is unpredictable."""

import numpy as np
import pytest

import prover
from tests.support.tosa_files import Tosa

SHAPE = (2,)


def cast_after(*steps, type="FP32", source="INT8"):
    """A step is an operator's name, or a name and a constant second operand."""
    g = Tosa()
    x = g.input(source, *SHAPE)
    x = x if source == type else g.op("CAST", [x], type, SHAPE)
    for step in steps:
        name, *constants = (step,) if isinstance(step, str) else step
        operands = [g.const("FP32", np.full(1, c, np.float32).view(np.int32)) for c in constants]
        operands = operands or [x] * (name in ("ADD", "SUB", "MUL"))
        x = g.op(name, [x, *operands, *([g.const("INT8", [0])] if name == "MUL" else [])], type, SHAPE)
    y = g.op("CAST", [x], "INT32", SHAPE)
    g.op("BITWISE_NOT", [y], "INT32", SHAPE)
    return g.graph()


@pytest.mark.parametrize("source", ["INT8", "FP32"])
@pytest.mark.parametrize("steps", [["RSQRT"], ["LOG"], [("SUB", 3), "RSQRT", ("MUL", 2), "TANH", "IDENTITY"]], ids=str)
@pytest.mark.slow
def test_a_root_of_a_negative_number_is_refuted(steps, source):
    (claim,) = (c for c in prover.prove(cast_after(*steps, source=source), timeout=2).claims if c.verdict == "refuted")
    (x,) = claim.counterexample.inputs.values()
    assert claim.site == "cast.negative" and x.min() < (3 if len(steps) > 1 else 0)


@pytest.mark.parametrize(
    ("steps", "options", "verdict"),
    [
        ([("ADD", 129), "RSQRT"], {}, "proved"),
        (["MUL", ("ADD", 1), "LOG", "SIGMOID"], {}, "proved"),
        ([("MUL", 1e30), ("ADD", 3), "EXP"], {"source": "FP32"}, "proved"),  # an infinity saturates
        (["ADD"], {"source": "FP32"}, "proved"),
        (["EXP", "SUB"], {}, "unknown"),  # infinity less infinity
        (["EXP", ("MUL", 0)], {}, "unknown"),
        (["EXP", "SIN"], {}, "unknown"),
        ([("ADD", np.nan)], {}, "unknown"),
        (["RSQRT", ("MAXIMUM", 0)], {}, "unknown"),  # which may ignore the NaN
        (["RSQRT"], {"type": "FP16"}, "unknown"),
    ],
    ids=str,
)
def test_other_floats_are_proved_only_if_they_are_numbers(steps, options, verdict):
    assert prover.prove(cast_after(*steps, **options), timeout=5 if verdict == "proved" else 0.2).verdict == verdict


def test_a_float_input_is_assumed_to_hold_no_nan_unless_it_has_a_range():
    graph = cast_after(source="FP32")
    assert [a.kind for a in graph.assumptions] == ["conversion"]
    assert [a.kind for a in prover.load(graph, input_ranges={"": (0, 1)}).assumptions] == ["input-range"]
