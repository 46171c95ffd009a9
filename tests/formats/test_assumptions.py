"""What reading a model takes for granted is recorded in its graph."""

from dataclasses import replace

import numpy as np
import pytest

import prover
from prover.formats import whg
from prover.sources.source import as_certified, open_model, sha256
from tests.support import tflite_files
from tests.support.onnx_models import Net
from tests.support.tflite_files import Op, T


def assumed(model, **options):
    return [(a.kind, a.text) for a in prover.load(model, **options).assumptions]


def onnx_file(folder, dtype="int8", **shapes):
    net = Net()
    net("Concat", *(net.input(dtype, shape, name) for name, shape in shapes.items()), axis=1)
    (folder / "m.onnx").write_bytes(net.model().SerializeToString())
    return folder / "m.onnx"


def tflite_file(folder, signature):
    x, y = (T("int8", (1, 3), 0.1, 0, fields={"shapeSignature": signature}) for _ in range(2))
    (folder / "m.tflite").write_bytes(tflite_files.write(Op("RELU", [x], [y])))
    return folder / "m.tflite"


@pytest.fixture(params=["onnx", "tflite"])
def batched(request, tmp_path):
    return onnx_file(tmp_path, t0=("n", 3)) if request.param == "onnx" else tflite_file(tmp_path, [-1, 3])


def test_a_free_batch_is_assumed_unless_a_shape_is_given(batched):
    assert assumed(batched) == [("batch", "the free batch of input 't0' is taken as 1")]
    assert assumed(batched, shapes={"": (4, 3)}) == [("shape", "input 't0' has shape 4x3")]


def test_a_run_takes_its_batch_from_its_arrays(batched):
    x = np.arange(12, dtype=np.int8).reshape(4, 3)
    (y,) = prover.run(batched, {"t0": x}).values()
    assert y.tolist() == x.tolist()


def test_a_stored_length_of_a_free_axis_is_assumed(tmp_path):
    assert assumed(tflite_file(tmp_path, [1, -1])) == [("shape", "input 't0' has shape 1x3")]


def test_each_input_has_its_own_assumption(tmp_path):
    model = onnx_file(tmp_path, a=("n", 3), b=("n", 2), c=("m", 2))
    assert assumed(model, shapes={"a": (1, 3)}) == [
        ("shape", "input 'a' has shape 1x3"),
        ("shape", "input 'b' has shape 1x2"),
        ("batch", "the free batch of input 'c' is taken as 1"),
    ]


def test_options_that_narrow_nothing_assume_nothing(tmp_path):
    assert assumed(onnx_file(tmp_path, x=(1, 3)), shapes={"x": (1, 3)}, input_ranges={"x": (-128, 127)}) == []


def test_a_later_range_takes_the_place_of_an_earlier_one(tmp_path):
    graph = prover.load(onnx_file(tmp_path, x=(1, 3)), input_ranges={"": (0, 5)})
    assert assumed(graph) == [("input-range", "input 'x' lies in 0..5")]
    assert assumed(graph, input_ranges={"x": (0, 9)}) == [("input-range", "input 'x' lies in 0..9")]
    assert assumed(graph, input_ranges={"x": (-128, 127)}) == []


def test_a_range_of_floats_is_said_in_floats(tmp_path):
    model = onnx_file(tmp_path, "float32", x=(1, 3))
    assert assumed(model, input_ranges={"x": (-0.1, 2)}) == [("input-range", "input 'x' lies in -0.1..2.0")]


def test_a_graph_answers_to_its_hash_from_before_assumptions(batched):
    graph = prover.load(batched)
    source, former = open_model(graph, hashed=True), sha256(whg.write(replace(graph, assumptions=())))
    assert source.sha256 != former
    assert as_certified(source, [former]).sha256 == former
    assert as_certified(source, ["0" * 64]) is source
    assert as_certified(open_model(batched, hashed=True), [former]).sha256 == sha256(batched.read_bytes())
