"""A float that is converted to an integer must fit. Only of a float input with no range is that assumed."""

import numpy as np
import pytest

import prover
from prover.graph.draft import Draft, Output
from prover.graph.model import Tensor
from prover.sources.convertible import assume_convertible
from prover_encodings.floats import from_ordinals
from prover_encodings.operators.conversion import Truncate
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import RUNTIMES, read


def quantiser(dtype="int8", scale=0.01, zero=-5, count=4):
    return write(Op("QUANTIZE", [T("float32", (count,))], [T(dtype, (count,), scale, zero)]))


def kinds(graph):
    return [assumption.kind for assumption in graph.assumptions]


@pytest.mark.parametrize(
    ("runtime", "dtype", "zero"),
    [("micro", "int8", -128), ("micro", "int8", 0), ("litert", "int8", 127), ("litert", "uint8", 200)],
)
def test_the_assumed_range_ends_where_the_runtime_changes_rails(runtime, dtype, zero):
    data = quantiser(dtype, zero=zero, count=6)
    graph = read(data, runtime)
    lo, hi = graph.tensors[graph.inputs[0]].limit
    x = {"t0": np.array([-np.inf, *from_ordinals(np.array([lo - 1, lo, hi, hi + 1])), 3e38], np.float32)}
    theirs, rails = RUNTIMES[runtime](data, x)["t1"].tolist(), np.iinfo(dtype)
    stray = rails.max if zero < 0 else rails.min
    assert theirs == [stray, stray, rails.min, rails.max, stray, stray]
    assert prover.run(graph, x)["t1"].tolist() == theirs


def test_a_range_takes_the_place_of_the_assumption(tmp_path):
    prover.save(read(quantiser()), tmp_path / "m.whg")
    assert kinds(prover.load(tmp_path / "m.whg")) == ["conversion"]
    assert prover.prove(tmp_path / "m.whg").verdict == "proved"
    for ends, verdict in ((-2e7, 2e7), "proved"), ((-3e7, 0), "refuted"), ((0, 3e7), "refuted"):
        graph = prover.load(tmp_path / "m.whg", input_ranges={"": ends})
        assert (kinds(graph), prover.prove(graph).verdict) == (["input-range"], verdict)


def test_an_input_that_is_only_moved_is_still_an_input():
    x, moved = T("float32", (4,)), T("float32", (2, 2))
    coarse, fine = T("int8", (4,), 1.0), T("int8", (2, 2), 2**-20)
    ops = Op("QUANTIZE", [x], [coarse]), Op("RESHAPE", [x, constant([2, 2])], [moved]), Op("QUANTIZE", [moved], [fine])
    graph = read(write(*ops))
    assert "lies in -2048.0..2047.9999," in graph.assumptions[0].text
    assert prover.prove(graph).verdict == "proved"


def truncation(dtype):
    draft = Draft()
    x = draft.input(Tensor("x", "float32", (2,)))
    return assume_convertible(draft.finish(draft.node(Truncate(), [x], Output(dtype, "y"))))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_a_plain_cast_is_defined_while_the_whole_part_fits(dtype):
    graph, rails = truncation(dtype), np.iinfo(dtype)
    lo, hi = graph.tensors[0].limit
    below, least, most, above = map(int, from_ordinals(np.array([lo - 1, lo, hi, hi + 1])))
    assert below < rails.min <= least <= most <= rails.max < above
    assert prover.run(graph, {"x": from_ordinals(np.array([lo, hi]))})["y"].tolist() == [least, most]
    assert prover.prove(graph).verdict == "proved"
    assert prover.prove(prover.load(graph, input_ranges={"": (0, float(above))})).verdict == "refuted"
