"""Shapes, external data, what is claimed and what is not, and bad files."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import prover
from prover.analysis.ranges import RangeAnalysis
from prover.errors import InputError
from prover.formats.models import ReadOptions
from prover.graph.program import Program
from prover.graph.run import run_graph
from tests.support.onnx_models import Net, assert_runs_alike, read, runtime
from tests.support.parsing import parse_model

f32, i64 = np.float32, np.int64


def conv(net, x, size=3, **options):
    weights = net.values("uint8", (4, 3, size, size)), *net.scaling("uint8")
    return net("QLinearConv", x, *net.scaling("uint8"), *weights, *net.scaling("uint8", 9), **options)


def dynamic_product(net, x, depth):
    values, _, zero = net("DynamicQuantizeLinear", x, outputs=3)
    return net("MatMulInteger", values, net.values("int8", (depth, 5)), zero)


def claimed(graph):
    """The source operators of which the format claims something."""
    return {graph.nodes[node].source_op for node, site in Program(graph).sites() if site.limit and site.role != "wrap"}


def not_modelled(graph):
    return [node.source_op for node in graph.nodes if not node.operator.modelled]


def input_shapes(graph):
    return [graph.tensors[index].shape for index in graph.inputs]


def test_a_batch_is_one_and_other_dimensions_stay_free():
    net = Net()
    x = conv(net, net.input("uint8", ("batch", 3, "height", None)), pads=[1] * 4, strides=[2, 2])
    model = net.model(x, net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1))
    graph = read(model)
    assert input_shapes(graph) == [(1, 3, None, None)]
    inputs = [{"x": net.values("uint8", (1, 3, height, width))} for height, width in ((4, 5), (9, 14))]
    assert_runs_alike(model, inputs, graph=graph)


def test_a_given_length_holds_wherever_its_name_is_used():
    net = Net()
    net("Add", net.input("float32", ("batch", "length"), "a"), net.input("float32", ("batch", "length"), "b"))
    assert input_shapes(read(net.model(), {"b": (2, 7)})) == [(2, 7), (2, 7)]


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ({"z": (1, 3)}, "names 'z'"),
        ({"": (1, 3)}, "needs the name"),
        ({"a": (1, 4)}, r"is \?x3, which cannot be 1x4"),
        ({"a": (3,)}, "cannot be 3"),
    ],
)
def test_shapes_that_do_not_suit(shapes, complaint):
    net = Net()
    net("Add", net.input("float32", ("n", 3), "a"), net.input("float32", ("n", 3), "b"))
    with pytest.raises(InputError, match=complaint):
        read(net.model(), shapes)


def test_a_dimension_is_asked_for_when_a_sum_depends_on_it():
    net = Net()
    x = conv(net, net.input("uint8", ("n", 3, "h", "w")))
    net("com.microsoft.QLinearGlobalAveragePool", x, *net.scaling("uint8"), *net.scaling("uint8"), name="pool")
    graph = read(net.model())
    assert claimed(graph) == {"QLinearConv"} and not_modelled(graph) == ["QLinearGlobalAveragePool"]
    assert "'pool'" in graph.warnings[0] and "--shape x=1x3x?x?" in graph.warnings[0]
    assert_runs_alike(net.model(), graph=read(net.model(), {"": (2, 3, 6, 5)}))


def test_a_fused_pool_asks_for_its_dimensions_too():
    net = Net()
    x = net("GlobalAveragePool", net.requantised(net.input("float32", (1, 3, "h", "w")), net.scaling("uint8")))
    net.requantised(net("Reshape", x, i64([1, 3])), net.scaling("uint8"))
    graph = read(net.model())
    assert not_modelled(graph) == ["GlobalAveragePool"] and "--shape" in graph.warnings[0]


@pytest.mark.parametrize("first", ["k", None])
def test_the_depth_of_a_sum_is_not_taken_for_a_batch(first):
    net = Net()
    a, b = net.input("uint8", (2, "k"), "a"), net.input("uint8", (first, 2), "b")
    net("MatMulInteger", a, b)
    graph = read(net.model())
    assert not_modelled(graph) == ["MatMulInteger"] and "--shape" in graph.warnings[0]
    assert claimed(read(net.model(), {"a": (2, 1), "b": (1, 2)})) == {"MatMulInteger"}


def test_a_sum_over_the_batch_asks_for_it():
    net = Net()
    x = net.input("uint8", ("n", 2))
    net("MatMulInteger", net("Transpose", x), x)
    assert not_modelled(read(net.model())) == ["MatMulInteger"]


def reshaping_net():
    """Splits the last axis in two, by shape arithmetic as exporters write it."""
    net = Net()
    x = net.input("float32", ("batch", "length", 12))
    shape = net("Shape", x)
    batch, length = (net("Unsqueeze", net("Gather", shape, i64(axis)), i64([0])) for axis in (0, 1))
    half = net("Div", net("Slice", shape, i64([2]), i64([3])), i64(2))
    dynamic_product(net, net("Reshape", x, net("Concat", batch, net("Mul", length, i64(2)), half, axis=0)), 6)
    return net


@pytest.mark.parametrize("shapes", [{}, {"x": (1, 5, 12)}])
def test_shape_arithmetic_is_folded_and_claims_nothing(shapes):
    net = reshaping_net()
    graph = read(net.model(), shapes)
    assert claimed(graph) == {"MatMulInteger"}
    assert_runs_alike(net.model(), [{"x": net.values("float32", (1, 5, 12))}], graph=graph)


def test_a_sum_is_claimed_behind_an_operator_whose_shape_is_not_known():
    net = Net()
    x = net("com.microsoft.Attention", net.input("float32", (1, 4, 8)), net.values("float32", (8, 24)), num_heads=2)
    dynamic_product(net, net("Tanh", x), 8)
    graph = read(net.model())
    assert claimed(graph) == {"MatMulInteger"} and not not_modelled(graph)


def test_positions_and_masks_claim_nothing():
    net = Net()
    ids, mask = net.input("int64", (1, "n"), "ids"), net.input("int64", (1, "n"), "mask")
    present = net("Cast", net("Not", net("Equal", ids, i64(1))), to=TensorProto.INT32)
    positions = net(
        "Add", net("Cast", net("Mul", net("CumSum", present, i64(1)), present), to=TensorProto.INT64), i64(1)
    )
    hidden = net("Cast", net("Sub", i64(1), net("Unsqueeze", mask, i64([2]))), to=TensorProto.FLOAT)
    x = net("Add", net("Gather", net.values("float32", (20, 6)), positions), hidden)
    best = net("ArgMax", net("Cast", dynamic_product(net, x, 6), to=TensorProto.FLOAT), axis=2)
    net("Mod", net("Add", best, i64(3)), i64(2))
    graph = read(net.model())
    assert claimed(graph) == {"MatMulInteger"} and not not_modelled(graph)
    Program(graph, dict.fromkeys(graph.inputs, (1, 3)))


def test_a_model_with_no_integer_arithmetic_has_no_claims():
    net = Net()
    pixels = net("Cast", net("Transpose", net.input("uint8", (1, 5, 5, 3)), perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = net.requantised(net("Conv", pixels, net.values("float32", (2, 3, 3, 3))), net.scaling("uint8"))
    net("Reshape", net("LRN", x, size=1), net("Mul", net("Shape", x), i64(1)))
    graph = read(net.model())
    assert not claimed(graph) and not not_modelled(graph)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("op", "operands", "options"),
    [
        ("LRN", [], {"size": 3}),
        ("Resize", [None, f32([1, 1, 1.7, 2])], {"mode": "linear"}),
        ("Resize", [None, None, i64([1, 4, 9, 3])], {"mode": "cubic"}),
        (
            "ConvTranspose",
            [(4, 3, 3, 2)],
            {"group": 2, "strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 0]},
        ),
        ("LpPool", [], {"kernel_shape": [3, 2], "strides": [2, 2]}),
        ("ReduceL2", [i64([1, -1])], {"keepdims": 0}),
        ("GlobalLpPool", [], {}),
        ("ArgMax", [], {"axis": 2}),
        ("Greater", [(3, 1, 1, 5)], {}),
        ("Sum", [(5,), (2, 1, 1, 1)], {}),
        ("Cast", [], {"to": TensorProto.INT16}),
        ("GatherElements", [np.zeros((1, 2, 3, 5), i64)], {"axis": 2}),
    ],
)
def test_a_float_operator_that_is_not_modelled_has_the_runtimes_shape(dtype, op, operands, options):
    net = Net()
    x = net.input(dtype, (1, 4, 6, 5))
    y = net(op, x, *(net.values(dtype, a) if isinstance(a, tuple) else a for a in operands), **options)
    graph, real = read(net.model()), runtime(net.model())({x: net.values(dtype, (1, 4, 6, 5))})[y]
    assert (graph.tensors[graph.outputs[0]].dtype, graph.tensors[graph.outputs[0]].shape) == (real.dtype, real.shape)
    assert not not_modelled(graph)


def _branch(net, x):
    body = helper.make_graph([helper.make_node("ReduceL2", [x], ["y"])], "body", [], [onnx.ValueInfoProto(name="y")])
    return net("If", np.array(True), then_branch=body, else_branch=body)


@pytest.mark.parametrize(
    ("op", "make"),
    [
        ("ReduceL2", lambda n, x: n("ReduceL2", x)),
        ("Pow", lambda n, x: n("Pow", x, np.int32(-5))),
        ("Einsum", lambda n, x: n("Einsum", x, equation="ii->i")),
        ("Resize", lambda n, x: n("Resize", n.input("uint8", (1, 1, 2, 2)), None, f32([1, 1, 2, 2]), mode="cubic")),
        ("QMoE", lambda n, x: n("com.microsoft.QMoE", n.input("float32", (1, 2)))),
        ("Relu", lambda n, x: n("org.example.Relu", n.input("float32", (1, 2)))),
        ("ReduceL2", _branch),
    ],
)
def test_integer_arithmetic_that_is_not_modelled_is_named(op, make):
    net = Net()
    make(net, dynamic_product(net, net.input("float32", (2, 3)), 3))
    graph = read(net.model())
    assert not_modelled(graph) == [op] and "MatMulInteger" in claimed(graph)


@pytest.mark.parametrize(
    ("dtype", "ranges", "is_claimed"), [(np.int32, {}, True), (i64, {}, False), (i64, {"x": (0, 9)}, True)]
)
def test_arithmetic_on_the_way_to_an_index_is_claimed_or_assumed(tmp_path, dtype, ranges, is_claimed):
    net = Net()
    net("Gather", net.values("float32", (50, 2)), net("Mul", net.input(dtype, (3,)), dtype(5), name="product"))
    onnx.save(net.model(), tmp_path / "index.onnx")
    graph = prover.load(tmp_path / "index.onnx", input_ranges=ranges)
    assert claimed(graph) == ({"Mul"} if is_claimed else set())
    assert any("'product'" in assumption.text for assumption in graph.assumptions) != is_claimed


@pytest.mark.parametrize(
    ("dtype", "shape", "use", "is_data"),
    [
        (i64, (3,), lambda n, x: x, False),
        (i64, (1, 3), lambda n, x: n("Cast", x, to=TensorProto.FLOAT), False),
        (np.int32, (3,), lambda n, x: n("Not", n("Less", x, x)), False),
        (i64, (1, 3), lambda n, x: x, True),
        (i64, (1, 3), lambda n, x: n("MatMul", x, np.ones((3, 2), i64)), True),
        (i64, (3,), lambda n, x: n("ArgMax", x), True),
        (i64, (3,), lambda n, x: n("Cast", x, to=TensorProto.INT32), True),
        (np.int32, (3,), lambda n, x: n("Greater", x, np.int32(0)), True),
    ],
)
def test_arithmetic_that_may_be_on_data_is_claimed_or_assumed(dtype, shape, use, is_data):
    net = Net()
    use(net, net("Mul", net.input(dtype, shape), dtype(5), name="product"))
    graph = read(net.model())
    assert ("Mul" in claimed(graph)) == is_data
    assert any("'product'" in assumption.text for assumption in graph.assumptions) != is_data


def test_a_table_holds_data_whatever_indexes_it():
    net = Net()
    entry = net("Gather", np.int32([1, 2**30]), net("ArgMax", net.input("float32", (2,))))
    net("Mul", entry, np.int32(4))
    assert claimed(read(net.model())) == {"Gather", "Mul"}


@pytest.mark.parametrize(("factor", "left_out"), [(1, []), (2, ["Mul"])])
def test_constants_are_folded_only_if_they_do_not_wrap(factor, left_out):
    net = Net()
    net("Add", dynamic_product(net, net.input("float32", (2, 3)), 3), net("Mul", np.int32(2**30), np.int32(factor)))
    assert not_modelled(read(net.model())) == left_out


@pytest.mark.parametrize("clamp", [("Relu",), ("Clip", f32(0), f32(6))])
def test_a_nan_that_passes_a_clamp_stays_in_the_proved_range(clamp):
    net = Net()
    x = net("Mul", net("Sqrt", net.input("float32", (1, 20))), f32(2))
    y = net("QuantizeLinear", net(clamp[0], x, *clamp[1:]), f32(0.1), np.uint8(128))
    program = Program(read(net.model()))
    lo, hi = RangeAnalysis(program).ends(program.tensors[program.graph.outputs[0]])
    real = runtime(net.model())({"x": np.full((1, 20), -1, f32)})[y]
    assert lo <= real.min() and real.max() <= hi
    assert_runs_alike(net.model(), [{"x": np.arange(20, dtype=f32)[None] ** 2}])


def test_two_computed_lengths_are_not_taken_for_the_inputs_own():
    net = Net()
    x = net.input("uint8", (1, 3, "h", "w"))
    net("Reshape", x, net("Gather", net("Shape", x), i64([0, 1, 3, 2])))
    arrays = {"x": net.values("uint8", (1, 3, 2, 5))}
    with pytest.raises(InputError, match="Reshape"):
        run_graph(read(net.model()), arrays)
    assert_runs_alike(net.model(), [arrays], graph=read(net.model(), {"x": (1, 3, 2, 5)}))


def test_names_types_and_zero_points_are_the_files():
    net = Net()
    y = conv(net, net.input("uint8", (1, 3, 4, 4), "image"), name="first")
    graph, stored = read(net.model()), [onnx.numpy_helper.to_array(t) for t in net.initialisers]
    ends = [graph.tensors[index] for index in (*graph.inputs, *graph.outputs)]
    assert [(t.name, t.dtype, t.zero_point) for t in ends] == [("image", "uint8", stored[1]), (y, "uint8", stored[6])]
    assert (graph.source, graph.nodes[0].name, graph.nodes[0].source_op) == ("onnx", "first", "QLinearConv")


def test_nodes_may_come_in_any_order():
    net = reshaping_net()
    model = net.model()
    model.graph.node.reverse()
    assert_runs_alike(model, [{"x": net.values("float32", (1, 2, 12))}])


def test_weights_are_views_of_the_file():
    net = Net()
    conv(net, net.input("uint8", (1, 3, 20, 20)), size=20)
    data = net.model().SerializeToString()
    graph = parse_model(data, ReadOptions())
    assert np.shares_memory(graph.tensors[graph.nodes[0].inputs[1]].data, np.frombuffer(data, np.uint8))


@pytest.fixture
def external(tmp_path):
    """Saves a model whose tensors are in a file beside it, after changing how it points there."""
    net, folder = Net(), tmp_path / "model"
    conv(net, net.input("uint8", (1, 3, 4, 4)))
    folder.mkdir()
    onnx.save(net.model(), folder / "m.onnx", save_as_external_data=True, location="data.bin", size_threshold=0)
    (tmp_path / "outside.bin").write_bytes((folder / "data.bin").read_bytes())

    def save(**entries):
        model = onnx.load(folder / "m.onnx", load_external_data=False)
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = entries.get(entry.key, entry.value)
        (folder / "changed.onnx").write_bytes(model.SerializeToString())
        return folder / "changed.onnx"

    return save


def test_external_data_is_read(external):
    path = external()
    (path.parent / "inner").mkdir()
    (path.parent / "inner" / "link.bin").symlink_to("../data.bin")
    for location in "data.bin", "inner/link.bin":
        assert_runs_alike(onnx.load(path.with_name("m.onnx")), graph=prover.load(external(location=location)))


@pytest.mark.parametrize("location", ["../outside.bin", "{}/outside.bin", "link.bin", "up/outside.bin"])
def test_external_data_stays_inside_the_folder(external, tmp_path, location):
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "model" / "up").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside the model's folder"):
        prover.load(external(location=location.format(tmp_path)))


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"location": "absent.bin"}, "cannot be read"),
        ({"location": "a\0b"}, "cannot be read"),
        ({"location": "loop"}, "cannot be read"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "."}, "not a regular file"),
        ({"offset": "100000"}, "does not hold"),
        ({"offset": "-1"}, "does not hold"),
        ({"offset": "ten"}, "cannot be read"),
        ({"length": str(1 << 50)}, "does not hold"),
    ],
)
def test_bad_external_data(external, tmp_path, entries, complaint):
    os.mkfifo(tmp_path / "model" / "pipe")
    (tmp_path / "model" / "loop").symlink_to("loop")
    with pytest.raises(InputError, match=complaint):
        prover.load(external(**entries))


def test_external_data_needs_a_folder(external):
    with pytest.raises(InputError, match="not read from a folder"):
        parse_model(external().read_bytes(), ReadOptions())


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda g: g.initializer[2].dims.append(1 << 40), "initialiser 'c2'.*elements"),
        (lambda g: g.initializer[2].dims.append(2), "holds 108 values, but its shape 4x3x3x3x2 has 216"),
        (lambda g: setattr(g.initializer[2], "data_type", 99), "no data type 99"),
        (lambda g: g.initializer.pop(0), "reads 'c0', which nothing defines"),
        (lambda g: g.initializer.append(g.initializer[0]), "more than one place"),
        (lambda g: g.node[0].input.__setitem__(0, g.node[0].output[0]), "cycle"),
        (lambda g: g.node[0].attribute.append(helper.make_attribute("group", 3)), "do not suit"),
        (lambda g: g.node[0].attribute.append(helper.make_attribute("strides", [0, 1])), "must be positive"),
        (lambda g: g.node[0].attribute.append(helper.make_attribute("pads", "none")), "'pads' has the wrong type"),
        (lambda g: setattr(g.output[0], "name", "other"), "nothing defines the output 'other'"),
    ],
)
def test_a_damaged_model_is_refused_with_its_cause(damage, complaint):
    net = Net()
    conv(net, net.input("uint8", (1, 3, 4, 4)))
    model = net.model()
    damage(model.graph)
    with pytest.raises(InputError, match=complaint):
        read(model)


def test_every_cut_is_refused(shared):
    data = (shared / "data/faults/dead_channel_qdq_safe.onnx").read_bytes()
    model = onnx.ModelProto.FromString(data)
    del model.metadata_props[:], model.opset_import[1:]  # without what it may lack, and still be whole
    data = model.SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(InputError):
            parse_model(data[:length], ReadOptions())


def test_changed_bytes_give_a_graph_or_one_line(shared):
    random, refused = np.random.default_rng(0), 0
    files = [path.read_bytes() for path in sorted(shared.glob("data/faults/*_overflow.onnx"))]
    for original in (*files, reshaping_net().model().SerializeToString()):
        for _ in range(150):
            data = np.frombuffer(original, np.uint8).copy()
            data[random.integers(1, len(data), 2)] = random.integers(0, random.choice([16, 256]), 2)
            try:
                Program(parse_model(data.tobytes(), ReadOptions()))
            except InputError as error:
                refused += 1
                assert "\n" not in str(error)
    assert refused > 300


def test_run_names_the_node_that_it_cannot_compute():
    net = Net()
    dynamic_product(net, net("LRN", net.input("float32", (1, 2, 3)), size=1, name="norm"), 3)
    with pytest.raises(InputError, match="LRN 'norm'"):
        run_graph(read(net.model()), {"x": np.ones((1, 2, 3), f32)})
