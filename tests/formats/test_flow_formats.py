"""What each format's branches and loops have of their own, and what stays not modelled."""

import numpy as np
import pytest

import prover
from prover.cli import execute
from prover.errors import InputError
from tests.support import onnx_models, tflite_runtimes
from tests.support.flow_onnx import Graph
from tests.support.flow_programs import SAFE, by
from tests.support.flow_tflite import TfliteMaker, like, run_calls, tflite_of
from tests.support.flow_tosa import tosa_of
from tests.support.onnx_models import assert_runs_alike
from tests.support.tflite_files import T, constant


def not_modelled(graph):
    return [node.source_op for node in graph.nodes if not node.operator.modelled]


def recurrent_tflite(turns):
    """A dense layer on int8, again and again. As from the converter, its weights are operands of the loop."""
    random = np.random.default_rng(0)
    m = TfliteMaker(T("int8", (1, 40), 0.1, 3), *([] if turns else [T("int32", (1,))]))

    def body(m, i, x, weights):
        y = m.add("FULLY_CONNECTED", [x, weights, None], T("int8", (1, 40), 0.1, 3), "FullyConnected")
        return [by(m, "sub", i, 1), y, weights]

    count = m.const(turns) if turns else by(m, "min", m.inputs[1], 5)
    weights = constant(random.integers(-127, 128, (40, 40)), "int8", 0.003)
    return m.file(m.loop([count, m.inputs[0], weights], lambda m, i, *_: by(m, "gt", i, 0), body)[1])


@pytest.mark.parametrize("runtime", ["micro", "litert"])
@pytest.mark.parametrize(("turns", "layers"), [(3, 3), (None, 1)])
def test_a_quantised_layer_in_a_loop_runs_as_in_the_runtime(runtime, turns, layers):
    graph = tflite_runtimes.read(data := recurrent_tflite(turns), runtime)
    dense = [node for node in graph.nodes if node.source_op == "FULLY_CONNECTED"]
    assert len(dense) == layers and all(graph.tensors[node.inputs[1]].data is not None for node in dense)
    for arrays in tflite_runtimes.sample_inputs(graph):
        (ours,), ((theirs,),) = prover.run(graph, arrays).values(), run_calls(runtime, data, [arrays.values()])
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.slow
def test_a_long_loop_costs_one_turn():
    graph = tflite_runtimes.read(recurrent_tflite(100_000))
    assert len(graph.nodes) < 15 and prover.prove(graph).verdict == "proved"


def test_a_sum_in_a_loop_is_refuted_only_on_a_turn_that_runs():
    graph = tflite_runtimes.read(recurrent_tflite(None))
    (failure,) = (claim.counterexample for claim in prover.prove(graph, bits=17).claims if claim.counterexample)
    assert failure.inputs[graph.labels[graph.inputs[1]]] > 0
    never = prover.load(graph, input_ranges={graph.labels[graph.inputs[1]]: (-5, 0)})
    assert prover.prove(never, bits=17, timeout=1).verdict != "refuted"


def handing_on(m, x, y):
    return m.loop([x, y], lambda m, x, y: by(m, "gt", x, 0), lambda m, x, y: [by(m, "sub", x, 1), x])[1]


def giving_twice(m, x, y):
    sides = lambda m, x: [by(m, "add", x, 70)] * 2, lambda m, x: [x, x]
    return m.op("add", *m.branch(by(m, "gt", x, 0), [x], *sides))


@pytest.mark.parametrize(("program", "right", "cause"), [(handing_on, 1, "overwrites"), (giving_twice, 146, "once")])
def test_where_litert_mixes_up_buffers_nothing_is_modelled(program, right, cause):
    data, pair = tflite_of(program), np.int32([[3], [5]])
    assert run_calls("micro", data, [pair]) == [[right]] != run_calls("litert", data, [pair])
    assert not not_modelled(tflite_runtimes.read(data, "micro"))
    assert cause in tflite_runtimes.read(data, "litert").warnings[0]


def test_a_graph_with_loops_is_stored_and_its_proof_checked(tmp_path):
    prover.save(tflite_runtimes.read(tflite_of(SAFE["endless if taken"])), path := tmp_path / "loops.whg")
    assert execute([str(path), "--proof", str(tmp_path / "proof")]) == 0
    assert execute(["check", str(tmp_path / "proof"), "--model", str(path)]) == 0


def test_an_operator_that_is_not_modelled_in_a_body_is_named_itself():
    def program(m, x, y):
        return m.branch(m.op("gt", x, y), [x], lambda m, x: [m.add("CUSTOM:Mine", [x], like(x))], lambda m, x: [x])[0]

    graph = tflite_runtimes.read(tflite_of(program))
    assert not_modelled(graph) == ["CUSTOM:Mine"] and prover.prove(graph).verdict == "unknown"


def test_a_tflite_loop_whose_tensor_grows_is_not_modelled():
    def body(m, i, x):
        return [by(m, "sub", i, 1), m.add("CONCATENATION", [x, x], T("int32", (2,)), "Concatenation")]

    data = tflite_of(lambda m, x, y: m.loop([y, x], lambda m, i, x: by(m, "gt", i, 0), body)[1])
    graph = tflite_runtimes.read(data, "litert")
    assert not_modelled(graph) == ["WHILE"] and "a turn makes int32 2 of int32 1" in graph.warnings[0]


def test_a_subgraph_that_never_runs_may_still_keep_a_model_from_loading():
    def refused(m, x):
        m.add("LOGISTIC", [constant([1], "int16", 0.1, 7)], T("int16", (1,), 2**-15))
        return [x]

    data = tflite_of(lambda m, x, y: m.branch(constant([True], "bool"), [x], lambda m, x: [x], refused)[0])
    with pytest.raises(RuntimeError):
        run_calls("litert", data, [])
    graph = tflite_runtimes.read(data, "litert")
    assert not_modelled(graph) == ["IF"] and "may keep the model from loading" in graph.warnings[-1]


@pytest.mark.slow
def test_blocks_that_run_themselves_are_not_followed_for_ever():
    block = tosa_of(SAFE["branch"])
    (branch,) = (entry for entry in block.operators if entry["op"] == "COND_IF")
    for inner in (region["blocks"][0] for region in block.regions):
        inner["tensors"] += [block.tensors[name] for name in branch["outputs"]]
        inner["operators"].append(branch | {"inputs": [branch["inputs"][0], *inner["inputs"]]})
        inner["tensors"].append(block.tensors[branch["inputs"][0]])
    graph = block.graph()
    assert "more than 8 deep" in graph.warnings[0] and set(not_modelled(graph)) == {"COND_IF"}


def test_an_error_in_a_block_names_the_block():
    block = tosa_of(SAFE["branch"])
    block.regions[0]["blocks"][0]["operators"][-1]["op"] = "FROB"
    with pytest.raises(InputError, match=r"COND_IF.*block 'block\d+'.*FROB.*no such operator"):
        block.graph()


def onnx_loop(most, condition, stacks, shape=(2,)):
    """Adds the turn's number and a tensor from outside, while the first total is below 50."""
    net = Graph()
    x = net("Cast", net.input("int8", shape), to=6)
    count = net("Cast", net("Clip", net.input("int8", ()), np.int8(-2), np.int8(9)), to=7) if most == "input" else most
    body = Graph(net)
    turn, going, total = body.input("int64", ()), body.input("bool", ()), body.input("int32", shape)
    total = body("Add", body("Add", total, x), body("Cast", turn, to=6))
    if condition == "computed":
        going = body("Less", body("Reshape", body("Slice", total, [0], [1]), np.int64([])), np.int32(50))
    results = [going, total, *[body("Neg", total)] * stacks]
    first = np.array(True) if condition else None
    return net.model(*net.many("Loop", 1 + stacks, count, first, x, body=body.subgraph(*results)))


@pytest.mark.parametrize(
    ("most", "condition", "stacks"),
    [
        (np.int64(4), None, 0),
        (np.int64(0), None, 0),
        (np.int64(40), "kept", 1),
        (np.int64(7), "computed", 0),
        ("input", None, 0),
        ("input", "computed", 0),
        (None, "computed", 0),
    ],
)
def test_each_form_of_an_onnx_loop_runs_as_in_the_runtime(most, condition, stacks):
    assert_runs_alike(onnx_loop(most, condition, stacks), inner=False)


def test_a_short_counted_loop_has_exact_bounds():
    graph = onnx_models.read(onnx_loop(np.int64(4), None, 0))
    assert prover.prove(graph).claims[-1].proved == (5 * -128 + 6, 5 * 127 + 6)


def test_an_onnx_loop_is_not_modelled_if_a_shape_is_not_fixed():
    stacking = onnx_models.read(onnx_loop("input", None, 1))
    assert not_modelled(stacking) == ["Loop"] and "their number varies" in stacking.warnings[0]
    model = onnx_loop("input", None, 0, ("rows", 2))
    free = onnx_models.read(model)
    assert not_modelled(free) == ["Loop"] and "free shape" in free.warnings[0] and "--shape x0=" in free.warnings[0]
    assert not not_modelled(onnx_models.read(model, {"x0": (3, 2)}))


@pytest.mark.parametrize(
    "ways",
    [
        {},
        {"scan_input_axes": [-1], "scan_input_directions": [1]},
        {"scan_output_axes": [1], "scan_output_directions": [1]},
    ],
)
def test_a_scan_runs_as_in_the_runtime(ways):
    net = Graph()
    body = Graph(net)
    total = body("Add", body.input("int32", (3,)), body("Cast", body.input("int8", (3,)), to=6))
    graph = body.subgraph(total, body("Neg", total))
    scan = net.many("Scan", 2, np.int32([1, 2, 3]), net.input("int8", (3, 3)), body=graph, num_scan_inputs=1, **ways)
    assert prover.prove(assert_runs_alike(net.model(*scan), inner=False)).verdict == "proved"


def qdq_branch(net, x):
    side = Graph(net)
    weights = side("DequantizeLinear", net.values("int8", (8, 8)), np.float32(0.01), np.int8(0))
    product = side("MatMul", side.requantised(x, net.scaling("uint8")), weights)
    return side.subgraph(side.requantised(product, net.scaling("uint8", 0.2)))


def test_a_qdq_group_in_a_branch_is_fused_and_claimed():
    net = Graph()
    x = net.input("float32", (1, 8))
    y = net("If", net.input("bool", ()), then_branch=qdq_branch(net, x), else_branch=qdq_branch(net, x))
    graph = assert_runs_alike(net.model(net("QuantizeLinear", y, *net.scaling("uint8", 0.2))), inner=False)
    report = prover.prove(graph)
    assert report.verdict == "proved" and sum(claim.site.endswith(".acc") for claim in report.claims) == 2


def test_a_for_loop_stops_at_its_bodys_condition_as_in_the_runtime():
    model = onnx_loop(np.int64(7), "computed", 0)
    model.graph.node[-1].input[1] = ""
    assert_runs_alike(model, inner=False)


def test_a_branch_on_a_shape_is_inlined():
    net = Graph()
    x = net.input("int8", (2, 3))
    then, otherwise = ((side := Graph(net)).subgraph(side("Reshape", x, shape)) for shape in ([6], [7]))
    y = net("If", net("Equal", net("Size", x), np.int64(6)), then_branch=then, else_branch=otherwise)
    assert "loop_begin" not in {node.operator.name for node in assert_runs_alike(net.model(y), inner=False).nodes}


def free_branches(bias):
    """As in a merged decoder, both sides work on rows of any number."""
    net = Graph()
    x, condition = net.input("uint8", (1, "rows", 2)), net.input("bool", (1,))
    sides = {}
    for name, extra in ("then_branch", 0), ("else_branch", bias):
        side = Graph(net)
        total = side("Add", side("MatMulInteger", x, np.full((2, 1), 255, np.uint8)), np.int32(extra))
        sides[name] = side.subgraph(total if extra else side("Concat", total, total, axis=1))
    return net.model(net("If", condition, **sides))


@pytest.mark.parametrize(("excess", "verdict"), [(0, "proved"), (1, "unknown")])
def test_both_sides_of_a_free_shape_are_claimed_on_any_values(excess, verdict):
    model = free_branches(2**31 - 1 - 2 * 255 * 255 + excess)
    graph = onnx_models.read(model)
    assert not not_modelled(graph) and prover.prove(graph, timeout=5).verdict == verdict
    (theirs,) = onnx_models.runtime(model)({"x0": np.full((1, 3, 2), 255, np.uint8), "x1": np.array([False])}).values()
    assert (theirs < 0).all() == bool(excess)


def test_a_side_of_a_free_shape_is_never_refuted_by_its_constants():
    net, sides = Graph(), {}
    x, condition = net.input("int32", (1, "rows")), net.input("bool", (1,))
    for name, divisor in ("then_branch", 1), ("else_branch", 0):
        side = Graph(net)
        sides[name] = side.subgraph(side("Div", x, np.int32(divisor)))
    assert prover.prove(onnx_models.read(net.model(net("If", condition, **sides))), timeout=5).verdict == "unknown"
