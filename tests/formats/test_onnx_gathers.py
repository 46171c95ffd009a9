"""Gathers and scatters at variable indices, against onnxruntime and against the best rows of their tables."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from prover.cli import execute
from prover_checker.integers import Bounds
from prover_checker.picks import take_rule
from tests.support.onnx_models import Net, assert_runs_alike, counterexample, read, report, runtime

f32, i32, i64 = np.float32, np.int32, np.int64

GATHERS = [
    ("Gather", (2, 3), {"axis": 0}),
    ("Gather", (), {"axis": -1}),
    ("Gather", (5,), {"axis": 1}),
    ("GatherElements", (2, 6, 3), {"axis": 1}),
    ("GatherElements", (5, 2, 4), {"axis": 0}),
    ("GatherElements", (4, 4, 1), {"axis": -1}),
    ("GatherND", (2, 1), {}),
    ("GatherND", (3, 2, 3), {}),
    ("GatherND", (4, 3, 2), {"batch_dims": 1}),
    ("com.microsoft.GatherND", (5, 2), {}),
]


@pytest.mark.parametrize(("op", "shape", "options"), GATHERS)
@pytest.mark.parametrize("constant", ["table", "indices", None])
def test_a_gather_is_the_runtimes(op, shape, options, constant):
    net = Net()
    arrays = {"table": net.values("int16", (4, 4, 4)), "indices": np.asarray(net.random.integers(-4, 4, shape))}
    net(op, *(a if name == constant else net.input(a.dtype, a.shape, name) for name, a in arrays.items()), **options)
    arrays.pop(constant, None)
    graph = assert_runs_alike(net.model(), [arrays])
    assert not {"foreign", "gather"} & {node.operator.name for node in graph.nodes}


@pytest.mark.parametrize("reduction", ["add", "max", "min"])
@pytest.mark.parametrize(
    ("op", "shape", "updates"), [("ScatterElements", (5, 2), (5, 2)), ("ScatterND", (5, 1), (5, 3))]
)
def test_a_scatter_is_the_runtimes(op, shape, updates, reduction):
    net = Net()
    arrays = {"a": net.values("int8", (3, 3)), "b": net.random.integers(-3, 3, shape), "c": net.values("int8", updates)}
    net(op, *(net.input(a.dtype, a.shape, name) for name, a in arrays.items()), reduction=reduction)
    assert_runs_alike(net.model(), [arrays])


@pytest.mark.parametrize(("update", "verdict"), [(2**29 - 1, "proved"), (2**29, "refuted")])
def test_updates_that_can_meet_must_fit_together(tmp_path, update, verdict):
    net = Net()
    net("ScatterElements", np.zeros(6, i32), net.input("int64", (4,)), np.full(4, update, i32), reduction="add")
    assert report(tmp_path, net.model(), {"x": (0, 5)}).verdict == verdict


def _rows(net, table, kind, count):
    """The sum of `count` rows."""
    columns = table.shape[1]
    if kind == "elements":
        rows = net("GatherElements", table, net.input("int64", (count, columns)))
    elif kind == "slices":
        rows = net("GatherND", table, net.input("int64", (count, 1)))
    elif kind == "floats":
        rows = net("Cast", net("Gather", table.astype(f32), net.input("int32", (count,))), to=TensorProto.INT32)
    else:
        rows = net("Cast", net("Gather", table.astype(np.int16), net.input("int64", (count,))), to=TensorProto.INT32)
    return net("ReduceSum", rows, i64([0]))


@pytest.mark.parametrize("kind", ["rows", "elements", "slices", "floats"])
@pytest.mark.parametrize("reach", [(0, 767), (-3, 99)])
def test_a_sum_of_active_rows_is_decided_to_the_last_unit(tmp_path, kind, reach):
    table = np.random.default_rng(0).integers(-1000, 1000, (768, 16), i32)
    table[[200, -2], 5] = 1023
    table[300] = 30000 if reach != (0, 767) else 0  # out of reach
    for top, verdict in (1023, "proved"), (1024, "refuted"):
        net, table[-2, 5] = Net(), top
        y = _rows(net, table.copy(), kind, 32)
        found = report(tmp_path, net.model(), {"x": reach}, bits=16, timeout=20)
        assert found.verdict == verdict
    assert runtime(net.model())(counterexample(found))[y].max() == 2**15


def test_each_slot_reads_only_its_own_rows(tmp_path):
    table = np.zeros((4, 50, 1), i32)
    for top, verdict in (2767, "proved"), (2768, "refuted"):
        net, table[:, 17, 0] = Net(), [30000, 0, top, 0]
        index = net("Add", net.input("int32", (4,)), i32([0, 50, 100, 150]))
        net("ReduceSum", net("Gather", table.reshape(-1, 1), index), i64([0]))
        assert report(tmp_path, net.model(), {"x": (0, 49)}, bits=16).verdict == verdict


def test_an_index_with_no_range_is_assumed_to_lie_inside_and_one_with_a_range_is_claimed_to(tmp_path):
    net = Net()
    y = _rows(net, i32([[1], [20000], [2]]), "rows", 2)
    assert read(net.model()).assumes("unclaimed") and report(tmp_path, net.model()).verdict == "proved"
    assert runtime(net.model())(counterexample(report(tmp_path, net.model(), bits=16)))[y] == 40000
    with pytest.raises(Exception, match="out of data bounds"):
        runtime(net.model())(counterexample(report(tmp_path, net.model(), {"x": (0, 3)})))


def test_indices_of_a_free_length_give_no_more_than_the_table_holds(tmp_path):
    net = Net()
    net("Mul", net("Gather", i32([[5], [-7]]), net.input("int32", (1, "n"))), i32(2**28))
    assert report(tmp_path, net.model()).verdict == "proved"


def test_rows_of_a_batch_that_meet_rows_of_a_table_are_no_batch():
    net = Net()
    net("GatherElements", np.ones((9, 3), i32), net.input("int64", ("n", 2)), axis=1)
    assert not read(net.model()).assumes("batch")


def test_the_range_of_a_pick_is_that_of_the_entries_in_reach():
    lo = np.random.default_rng(0).integers(-99, 99, (1, 3, 5))
    ends = np.array(list(itertools.combinations_with_replacement(range(-1, 7), 2)))
    found = take_rule(Bounds(lo, lo + 2), Bounds(ends[:, :1], ends[:, 1:]))
    for place, (first, last) in enumerate(ends.clip(0, 4)):
        entries = lo[0, :, first : last + 1]
        assert (found.lo[place] == entries.min(1)).all() and (found.hi[place] == entries.max(1) + 2).all()


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_an_input_of_another_type_is_assumed_to_index_inside_too(tmp_path, dtype):
    net = Net()
    net("Neg", net("Gather", i32([5, -7]), net("Cast", net.input(dtype, (3,)), to=TensorProto.INT64)))
    assert report(tmp_path, net.model()).verdict == "proved" and read(net.model()).assumes("unclaimed")


@pytest.mark.parametrize(("last", "code"), [(0, 0), (3, 1)])
def test_an_index_that_is_fed_back_is_claimed_to_lie_inside(tmp_path, monkeypatch, last, code):
    net = Net()
    after = net("Gather", i32([1, 2, last]), net.input("int32", (1,), "now"))
    onnx.save(net.model(after, net("Abs", net.input("uint8", (1,)))), tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    assert execute(["model.onnx", "--state", f"{after}=now"]) == code
