"""A user's own operators, from the plug-in's file to a bundle that needs it no more."""

import hashlib
import json
import operator

import numpy as np
import onnx
import pytest

import prover
from tests.support import signal_models as signal
from tests.support.documents import EXAMPLES, command
from tests.support.onnx_models import Net
from tests.support.tflite_files import Op, T, constant, write

ACME = EXAMPLES / "acme.py"


@pytest.fixture
def prove(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    return lambda *arguments: command(capsys, *arguments)


def leaky(folder, leak, name="model.tflite"):
    tensors = [T("int16", (2,)), constant([-128, 100], "int16")], [T("uint32", (2,)), T("int8", (2,))]
    (folder / name).write_bytes(write(signal.custom("AcmeLeakyEnergy", *tensors, leak=leak, shift=8, note="v2")))
    return folder / name


def plugin(folder, *body, name="Mine", parameters="op, x"):
    """Its body starts in line 4."""
    lines = ["import numpy as np, prover", f"@prover.operator({name!r})", f"def mine({parameters}):"]
    (folder / "mine.py").write_text("\n".join([*lines, *(f"    {line}" for line in body)]))
    return folder / "mine.py"


def one(folder, inputs=(("int8", (4,)),), output=("int32", (4,))):
    (folder / "one.tflite").write_bytes(write(signal.custom("Mine", [T(*x) for x in inputs], [T(*output)])))
    return folder / "one.tflite"


@pytest.mark.parametrize(("name", "code"), [("acme_safe", 0), ("acme_faulty", 1)])
@pytest.mark.slow
def test_the_recorded_models_are_unknown_until_they_are_described(prove, shared, name, code):
    model, inputs, outputs = (shared / f"data/signal/{name}{end}" for end in (".tflite", ".npz", "_expected.npz"))
    assert prove(model).code == 3
    assert prove(model, "--plugin", ACME).code == code
    assert prove("replay", model, inputs, "--recorded", outputs, "--plugin", ACME).code == 0


def test_a_recording_shows_a_wrong_description(prove, shared, tmp_path):
    (tmp_path / "wrong.py").write_text(ACME.read_text().replace("v * v", "v * v + 1"))
    model, inputs, outputs = (shared / f"data/signal/acme_safe{end}" for end in (".tflite", ".npz", "_expected.npz"))
    assert prove("replay", model, inputs, "--recorded", outputs, "--plugin", "wrong.py").code == 1


def test_its_hash_is_an_assumption(prove, tmp_path):
    (assumed,) = json.loads(prove(leaky(tmp_path, 3), "--plugin", ACME, "--json").out)["assumptions"]
    assert assumed["kind"] == "plugin" and hashlib.sha256(ACME.read_bytes()).hexdigest() in assumed["text"]


@pytest.mark.slow
def test_a_graph_and_a_bundle_hold_the_arithmetic_and_never_run_the_plugin(prove, tmp_path):
    model, mine = leaky(tmp_path, 3), tmp_path / "mine.py"
    mine.write_text(ACME.read_text() + "\nopen('ran', 'w').close()\n")
    assert prove("convert", model, "-o", "m.whg", "--plugin", mine).code == 0
    assert prove(model, "--plugin", mine, "--proof", "proof").code == 0
    (tmp_path / "ran").unlink()
    assert prove("m.whg").code == prove("check", "proof").code == 0
    assert prove("check", "proof", "--model", model).code != 0
    assert not (tmp_path / "ran").exists()
    assert prove("check", "proof", "--model", model, "--plugin", mine).code == 0
    assert prove("check", "proof", "--model", model, "--plugin", ACME).code != 0


@pytest.mark.slow
def test_workers_need_no_plugin(prove, tmp_path):
    from distributed import LocalCluster

    models = leaky(tmp_path, 3, "safe.tflite"), leaky(tmp_path, 5, "faulty.tflite")
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        for spread in ("--jobs", 2), ("--scheduler", cluster.scheduler_address):
            ran = prove(*models, "--plugin", ACME, "--json", *spread)
            assert [json.loads(line)["verdict"] for line in ran.out.splitlines()] == ["proved", "refuted"]


@pytest.mark.parametrize(
    "arguments", [("widths",), ("certify", "-o", "c.json"), ("compare",), ("fix", "-o", "f.tflite")], ids=lambda a: a[0]
)
def test_other_commands_take_it(prove, tmp_path, arguments):
    mine = plugin(tmp_path, 'return op.register("square", x * x, "int16")')
    ran = prove(arguments[0], one(tmp_path), *arguments[1:], "--plugin", mine)
    assert ran.code == 0, ran.out + ran.err


@pytest.mark.slow
def test_a_counterexample_is_explained(prove, tmp_path):
    model = leaky(tmp_path, 5)
    (claim,) = (c for c in json.loads(prove(model, "--plugin", ACME, "--json").out)["claims"] if "counterexample" in c)
    ran = prove("explain", model, claim["counterexample"], "--plugin", ACME, "--timeout", 3)
    assert ran.code == 1 and "level" in ran.out


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        (["y = x + 1", "return z"], 5, "NameError"),
        (["return (x +"], 4, "never closed"),
        (["if x > 0:", "    return x"], 4, "use op.select"),
        (["return x * 0.5"], 4, "integers, not 0.5"),
        (["return x / 2"], 4, "TypeError"),
        (["return x >> -1"], 4, "count must lie"),
        (["return x + [1, 2, 3]"], 4, "do not broadcast"),
        (["return op.register('v', x, 'short')"], 4, "'short' is no type"),
        (["return op.register('out', x, 'int8')"], 4, "cannot be called"),
        (["return np.maximum(x, 0)"], 4, "TypeError"),
        (["raise SystemExit(0)"], 4, "SystemExit"),
        (["op.state('s', 4, 'int8')", "return x"], 2, "never assigned"),
        (["return x, x"], 2, "2 results"),
        (["return x[:2]"], 2, "shape 2"),
        (["x + 1"], 2, "returns nothing"),
    ],
)
def test_a_mistake_gets_one_message_with_its_line(prove, tmp_path, body, line, words):
    ran = prove(one(tmp_path), "--plugin", plugin(tmp_path, *body))
    assert ran.code == 2 and len(ran.err.splitlines()) == 1
    assert f"mine.py, line {line}: " in ran.err and words in ran.err


def test_other_mistakes_are_named(prove, tmp_path):
    model = one(tmp_path)
    assert "'gain'" in prove(model, "--plugin", plugin(tmp_path, "return x", parameters="op, x, *, gain")).err
    (tmp_path / "other.py").write_text(plugin(tmp_path, "return x").read_text())
    assert "described twice" in prove(model, "--plugin", "mine.py", "--plugin", "other.py").err
    (tmp_path / "none.py").write_text("import prover")
    assert "describes no operator" in prove(model, "--plugin", "none.py").err
    assert prove(model, "--plugin", "missing.py").code == 2


def test_it_can_fault_or_decline(prove, tmp_path):
    ran = prove(one(tmp_path), "--plugin", plugin(tmp_path, "op.insist(x.size > 4, 'it needs five')", "return x"))
    assert ran.code == 1 and "it needs five" in ran.out
    ran = prove(one(tmp_path), "--plugin", plugin(tmp_path, "op.need(x.size > 4, 'too few')", "return x"))
    assert ran.code == 3 and "too few" in ran.out + ran.err


BINARY = [
    "add",
    "sub",
    "mul",
    "and_",
    "or_",
    "xor",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "floordiv",
    "mod",
    "lshift",
    "rshift",
]


@pytest.mark.parametrize("name", BINARY)
def test_values_compute_as_integers_do(tmp_path, name):
    body = f"from operator import {name} as f", "return op.concatenate([f(a, b), f(a, 3), f(np.int8(-7), b)])"
    mine = plugin(tmp_path, *body, parameters="op, a, b")
    graph = prover.load(one(tmp_path, [("int8", (60,))] * 2, ("int32", (180,))), plugins=mine)
    a, b = np.arange(-30, 30), np.resize(np.arange(1, 8), 60) - 4 * (BINARY.index(name) < 12)
    (found,) = prover.run(graph, {"t0": a, "t1": b}).values()
    np.testing.assert_array_equal(
        found, np.concatenate([getattr(operator, name)(*x) for x in ((a, b), (a, 3), (-7, b))])
    )


@pytest.mark.parametrize("result", ["100 // x", "1 << x", "op.value([5, 6, 7])[x]", "x[x]"])
def test_an_operation_claims_that_it_means_something(tmp_path, result):
    model, mine = one(tmp_path), plugin(tmp_path, f"return {result}")
    assert prover.prove(prover.load(model, plugins=mine)).verdict == "refuted"
    assert prover.prove(prover.load(model, plugins=mine, input_ranges={"": (1, 2)})).verdict == "proved"


def test_it_takes_the_place_of_a_built_in_kernel(prove, tmp_path):
    x, weights = T("int8", (1, 4), 1.0), constant([[127] * 4], "int8", 0.5)
    dense = Op("FULLY_CONNECTED", [x, weights, None], [T("int8", (1, 1), 128.0)], "FullyConnected")
    (tmp_path / "m.tflite").write_bytes(write(dense))
    body = (
        "assert (bias, fused_activation_function, w.scales, op.outputs[0].scales) == (None, 0, (0.5,), (128,))",
        "return op.register('sum', op.dot(x, w), 'int16') >> 8",
    )
    mine = plugin(tmp_path, *body, name="FULLY_CONNECTED", parameters="op, x, w, bias, *, fused_activation_function")
    assert prove("m.tflite", "--runtime", "micro").code == 0
    ran = prove("m.tflite", "--plugin", mine)
    assert ran.code == 1 and "stage sum" in ran.out
    assert [prove("m.tflite", "--plugin", mine, "--bits", bits).code for bits in (16, 17)] == [1, 0]


@pytest.mark.parametrize(("leak", "code"), [(3, 0), (5, 1)])
def test_it_describes_an_onnx_operator(prove, tmp_path, leak, code):
    net = Net()
    net("com.acme.AcmeLeakyEnergy", net.input("int16", [2]), np.int16([-128, 100]), outputs=2, leak=leak, shift=8)
    model = net.model()
    model.opset_import.append(onnx.helper.make_opsetid("com.acme", 1))
    for output, dtype in zip(model.graph.output, (onnx.TensorProto.UINT32, onnx.TensorProto.INT8), strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, dtype, [2]))
    onnx.save(model, tmp_path / "m.onnx")
    assert prove("m.onnx", "--plugin", ACME).code == code
    stream = {"x": np.random.default_rng(0).integers(-32768, 32768, (9, 2))}
    ours, same = (prover.run(prover.load(m, plugins=ACME), stream) for m in ("m.onnx", leaky(tmp_path, leak)))
    np.testing.assert_array_equal(list(ours.values()), list(same.values()))
