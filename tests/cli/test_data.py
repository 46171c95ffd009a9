"""`--data`: the user's own inputs are read as they are saved, run first, and named when they break a claim."""

import html
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import prover
from prover.data import data_for, load_data
from prover.search.climb import Climber
from tests.support import tflite_files as lite
from tests.support.tflite_runtimes import run_litert

WEIGHTS = np.array([[3, -5, 7], [-2, 4, 1]])
ROWS = np.array([[1, 2, 3], [90, -90, 90], [-20, 30, -40], [0, 0, 0]])


def read_data(sources, graph):
    return data_for(graph, load_data(sources))


def dense(shape=(3,)):
    net = prover.Builder()
    x = net.input(shape, -10000, 10000, name="x")
    return net.build(net.dense(x if len(shape) == 1 else net.reshape(x, [3]), WEIGHTS, name="layer"))


def pair():
    net = prover.Builder()
    return net.build(net.subtract(net.input([2], 0, 9, name="z"), net.input([2], 0, 9, name="a")))


def total():
    net = prover.Builder()
    held = net.state([0], bits=8, name="total")
    net.assign(held, added := net.add(held, net.input([1], 0, 50, name="x")))
    return net.build(added)


def read(graph, *sources):
    return {each.name: {k: v.tolist() for k, v in each.arrays.items()} for each in read_data(sources, graph).inputs}


@pytest.fixture
def model(prove):
    prover.save(dense(), "m.whg")
    np.save("rows.npy", ROWS)
    return "m.whg"


@pytest.mark.parametrize("dtype", ["int8", ">i2", "int64", "float16"])
@pytest.mark.parametrize("shape", [(4, 3), (4, 1, 3), (4, 1, 3, 1), (4, 3, 1)])
def test_a_stack_is_read_with_or_without_axes_of_one(shape, dtype):
    found = read(dense((1, 3, 1)), ROWS.reshape(shape).astype(dtype))
    assert found == {f"data[{n}]": {"x": row.reshape(1, 3, 1).tolist()} for n, row in enumerate(ROWS)}


def test_files_and_folders_name_their_inputs(model):
    Path("set/deep").mkdir(parents=True)
    np.save("set/one.npy", ROWS[0])
    np.savez_compressed("set/deep/both.npz", images=ROWS[1:3], labels=[0, 1])
    np.savez("set/each.npz", ROWS[2], ROWS[3])
    Path("set/notes.txt").write_text("no data")
    Path("set/._one.npy").write_bytes(b"\0\5\x16\7")
    found = {name: arrays["x"] for name, arrays in read(dense(), "set", "set/one.npy").items()}
    names = "deep/both.npz[0]", "deep/both.npz[1]", "each.npz:arr_0", "each.npz:arr_1", "one.npy"
    assert found == {f"set/{name}": ROWS[n].tolist() for name, n in zip(names, (1, 2, 2, 3, 0), strict=True)}
    assert read_data(["set"], dense()).warnings == ["set/deep/both.npz: no input takes 'labels'"]


@pytest.mark.parametrize("keys", [("z", "a"), ("arr_0", "arr_1"), ("z", "arr_0"), ("arr_0", "a")])
def test_numbered_arrays_go_in_input_order(keys):
    arrays = {keys[1]: [[3, 4], [7, 8]], keys[0]: [[1, 2], [5, 6]]}
    assert read(pair(), arrays) == {"data[0]": {"z": [1, 2], "a": [3, 4]}, "data[1]": {"z": [5, 6], "a": [7, 8]}}


@pytest.mark.parametrize(
    ("graph", "source", "cause"),
    [
        (dense, np.zeros((4, 5), int), "shape 4x5"),
        (dense, np.zeros((0, 3), int), "shape 0x3"),
        (dense, ROWS + 0.5, "no scale"),
        (dense, ROWS * np.nan, "NaN"),
        (dense, ROWS.astype(str), "not integers or floats"),
        (dense, {"x": [[1], [2, 3]]}, "not an array"),
        (dense, {}, "no array"),
        (pair, np.zeros(2, int), "each of 'z', 'a'"),
        (pair, {"arr_0": [1, 2]}, "each of 'z', 'a'"),
        (pair, {"z": [[1, 2]] * 3, "a": [[1, 2]] * 2}, "3 for input 'z' and 2 for input 'a'"),
    ],
)
def test_data_that_does_not_suit_is_refused(graph, source, cause):
    with pytest.raises(prover.InputError, match=cause):
        prover.prove(graph(), data=source)


def test_bad_files_are_refused_and_never_unpickled(prove, model):
    class Marker:
        def __reduce__(self):
            return Path.touch, (Path("unpickled"),)

    np.save("objects.npy", np.array([Marker()]), allow_pickle=True)
    Path("none").mkdir()
    for name, cause in (
        ("objects.npy", "not numbers"),
        ("none", "no .npz, .npy or .wav"),
        ("gone.npz", "cannot be read"),
    ):
        assert prove(model, "--data", name).refuses(name, cause)
    assert not Path("unpickled").exists()


FLOATS = np.array([[-1e30, -40, -0.375, -0.125, 0.1, 0.125, 0.375, 0.625, 31.9, 1e30]], np.float32)


def test_floats_are_quantised_as_tflite_does(tmp_path):
    x, q = lite.T("float32", FLOATS.shape), lite.T("int8", FLOATS.shape, 0.25, -7)
    floats = FLOATS.clip(-99, 99)
    (wanted,) = run_litert(lite.write(lite.Op("QUANTIZE", [x], [q])), {"t0": floats}).values()
    (tmp_path / "m").write_bytes(lite.write(lite.Op("DEQUANTIZE", [q], [x])))
    graph = prover.load(tmp_path / "m")
    assert read(graph, FLOATS) == {"data": {"t0": wanted.tolist()}}
    assert "30% of the floats" in read_data([FLOATS], graph).warnings[0]
    with pytest.raises(prover.InputError, match=r"0\.\.255, which does not fit int8"):
        read(graph, np.linspace(0, 255, 10).astype(np.uint8))


def test_floats_are_quantised_as_onnxruntime_does(tmp_path):
    def single(op, *types):
        x, y = (helper.make_tensor_value_info(name, t, FLOATS.shape) for name, t in zip("xy", types, strict=True))
        scaling = [numpy_helper.from_array(np.float32(0.25), "s"), numpy_helper.from_array(np.uint8(100), "z")]
        graph = helper.make_graph([helper.make_node(op, ["x", "s", "z"], ["y"])], "g", [x], [y], scaling)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    types = TensorProto.FLOAT, TensorProto.UINT8
    (wanted,) = onnxruntime.InferenceSession(single("QuantizeLinear", *types).SerializeToString()).run(
        None, {"x": FLOATS}
    )
    onnx.save(single("DequantizeLinear", *types[::-1]), tmp_path / "m.onnx")
    assert read(prover.load(tmp_path / "m.onnx"), FLOATS.astype(float)) == {"data": {"x": wanted.tolist()}}


def test_a_counterexample_that_is_the_users_own_says_which(prove, model):
    ran = prove(model, "--bits", 11, "--data", "rows.npy", "--html", "page", "--junit", "junit")
    assert ran.code == 1 and ran.says("this is your own input rows.npy[1]", "1 by your own data")
    assert all("your own input rows.npy[1]" in Path(name).read_text() for name in ("page", "junit"))
    (claim,) = prove(model, "--bits", 11, "--data", "rows.npy", "--json").report["claims"]
    assert claim["failure"]["data"] == "rows.npy[1]" and claim["failure"]["value"] == str(ROWS[1] @ WEIGHTS[0])
    assert np.load(claim["counterexample"])["x"].tolist() == ROWS[1].tolist()
    np.save("mild.npy", ROWS[0])
    (claim,) = prove(model, "--bits", 11, "--data", "mild.npy", "--json").report["claims"]
    assert claim["verdict"] == "refuted" and "data" not in claim["failure"]


def test_data_outside_the_input_range_refutes_nothing(prove, model):
    narrowed = model, "--data", "rows.npy", "--input-range", "-3:3"
    ran = prove(*narrowed, "--bits", 11)
    assert ran.code == 0 and ran.says("left out", "2 of your 4 inputs", "rows.npy[1]")
    claims = prove("widths", *narrowed, "--json").report["claims"]
    assert {claim["data"]["hi"] for claim in claims if claim["site"] == "dense.acc"} == {"14"}


def test_widths_show_what_the_data_reaches(prove, model):
    sums = ROWS @ WEIGHTS.T
    report = prove("widths", model, "--data", "rows.npy", "--json", "--html", "page").report
    (claim,) = (claim for claim in report["claims"] if claim["site"] == "dense.acc")
    ends = {"lo": str(sums.min()), "hi": str(sums.max()), "lo_input": "rows.npy[2]", "hi_input": "rows.npy[1]"}
    assert claim["data"] == ends | {"bits": "12"} and claim["witnessed"]["hi"] == "150000"
    assert report["data"] == {"inputs": 4, "run": 4}
    shown = f"{sums.min()}..{sums.max()}"
    assert shown in html.unescape(Path("page").read_text()) and prove("widths", model, "--data", "rows.npy").says(shown)


def test_a_stream_is_cut_only_after_its_failure():
    streams = np.array([[1] * 6, [0, 40, 40, 40, 40, 0]])
    assert list(read(total(), streams[1])) == ["data"]
    (failure,) = (c.counterexample for c in prover.prove(total(), data=streams).claims if c.counterexample)
    assert failure.sample.origin == "data[1]" and failure.inputs["x"].ravel().tolist() == [0, 40, 40, 40, 40]


@pytest.mark.parametrize("shape", [1, (1, 5, 7)])
def test_climbs_start_from_the_best_input_at_its_own_size(monkeypatch, shape):
    net, starts, climb = prover.Builder(), [], Climber.climb
    graph = net.build(net.conv(net.input(shape, -9, 9), (np.arange(9) * 5 % 7 - 3).reshape(1, 1, 3, 3) * 17))
    best = np.random.default_rng(0).integers(-9, 10, (1, 5, 7))

    def spy(self, task, deadline):
        starts.extend(values for leaves in task.starts for values in leaves.values())
        return climb(self, task, deadline)

    monkeypatch.setattr(Climber, "climb", spy)
    monkeypatch.setattr("prover.decide.attacks.Attacks.guess", lambda self: None)
    report = prover.widths(graph, data=[np.zeros((1, 3, 4) if shape == 1 else shape, int), best])
    (result,) = (result for result in report.claims if result.site == "conv.acc")
    (output,) = prover.run(graph, {"0": best}).values()
    assert result.reached_by_data == (output.min(), output.max()) and report.data_run == 2
    assert any(np.array_equal(start, best) for start in starts)


def test_data_is_never_overwritten(prove, model):
    Path("set").mkdir()
    np.save("set/a.npy", ROWS)
    assert prove(model, "--data", "set", "--html", "set/a.npy").refuses("would overwrite an input")
    assert np.array_equal(np.load("set/a.npy"), ROWS)


@pytest.mark.slow
def test_workers_get_the_data(prove, model):
    ran = prove(model, model, "--bits", 11, "--data", "rows.npy", "--jobs", 2, "--json")
    assert ran.out.count('"data": "rows.npy[1]"') == 2
