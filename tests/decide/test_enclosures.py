"""Counterexamples behind float operators hold for every result within the tolerance."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import prover
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay
from prover.cli import execute
from prover.formats.models import ReadOptions
from prover.graph.inputs import bind_inputs
from prover.graph.program import Program, to_integers
from prover.verdicts.enclosed import EnclosedRun
from prover.verdicts.export import Export
from prover_checker.errors import Rejected
from prover_encodings.floats import from_ordinals
from prover_encodings.primitives.base import Fidelity
from tests.support.onnx_models import Net, runtime
from tests.support.parsing import parse_model

F = np.float32
BYTE = F(0.05), np.uint8(128)


def floats(net, *shape):
    return net.random.normal(size=shape).astype(F)


def quantised(net, op, x, **attributes):
    return net(f"com.microsoft.{op}", net("QuantizeLinear", x, *BYTE), *BYTE, F(1 / 256), np.uint8(0), **attributes)


OPERATORS = {
    **{op: lambda net, x, op=op: net(op, x) for op in "Abs Cos Erf Exp Gelu HardSigmoid HardSwish LeakyRelu".split()},  # noqa: SIM905
    **{op: lambda net, x, op=op: net(op, x) for op in "LogSoftmax Neg Reciprocal Sigmoid Sin Softmax Tanh".split()},  # noqa: SIM905
    **{op: lambda net, x, op=op: net(op, net("Abs", x)) for op in ("Log", "Sqrt")},
    **{op: lambda net, x, op=op: net(op, x, net("Sin", x)) for op in ("Add", "Div", "Max", "MatMul", "Mul", "Sub")},
    **{op: lambda net, x, op=op: net(op, x, np.array([-1])) for op in ("ReduceMax", "ReduceMean", "ReduceSum")},
    "Pow": lambda net, x: net("Pow", x, F(3)),
    "AveragePool": lambda net, x: net("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "Conv": lambda net, x: net("Conv", x, floats(net, 3, 2, 3, 3), floats(net, 3), pads=[1] * 4),
    "LayerNormalization": lambda net, x: net("LayerNormalization", x, floats(net, 16), floats(net, 16)),
    "DynamicQuantizeLinear": lambda net, x: net("DynamicQuantizeLinear", net("Tanh", x), outputs=3)[0],
    "QLinearSoftmax": lambda net, x: quantised(net, "QLinearSoftmax", x, opset=13, axis=-1),
    "QLinearAveragePool": lambda net, x: quantised(net, "QLinearAveragePool", x, kernel_shape=[2, 2]),
}


def read(model):
    return parse_model(model.SerializeToString(), ReadOptions())


def enclosed_run(graph, arrays):
    program = Program(graph)
    run = Replay.of(program, RangeAnalysis(program), bind_inputs(graph, arrays)).run
    return program, EnclosedRun(program, Export(program).stages, lambda stage: run.value(stage)[0, ...])


@pytest.mark.parametrize("name", OPERATORS)
def test_an_enclosure_holds_onnxruntimes_result_and_little_more(name):
    net = Net(20)
    model = net.model(OPERATORS[name](net, net.input("float32", (1, 2, 16, 16))))
    graph, session = read(model), onnxruntime.InferenceSession(model.SerializeToString())
    for scale, offset in (1, 0), (1e-3, 0), (30, 0), (1, 300), (1e-22, 0), (1e19, 0):
        arrays = {"x": floats(net, 1, 2, 16, 16) * F(scale) + F(offset)}
        program, run = enclosed_run(graph, arrays)
        (real,), stage = session.run(None, arrays), program.tensors[graph.outputs[0]]
        assert program.fidelity[stage.index] is Fidelity.ENCLOSED
        lo, hi = run.range(stage)
        found = to_integers(graph.tensors[graph.outputs[0]], np.where(real == real, real, np.inf).astype(real.dtype))
        assert np.all((lo <= found) & (found <= hi)), scale
        if (scale, offset) == (1, 0):
            assert np.median(from_ordinals(hi) - from_ordinals(lo) if stage.is_float else hi - lo) < 1e-3


def tanh_and_sum(scale, weight=100):
    net = Net()
    codes = net("QuantizeLinear", net("Tanh", net.input("float32", (1, 4))), F(scale), np.int8(0))
    return read(net.model(net("MatMulInteger", codes, np.full((4, 1), weight, np.int8))))


def test_a_proof_uses_the_bounds_of_a_float_function():
    assert prover.prove(tanh_and_sum(1 / 32), bits=15, timeout=5).verdict == "proved"  # 4 * 100 * 32 < 2^14
    assert prover.prove(tanh_and_sum(1 / 32), bits=14, timeout=5).verdict == "refuted"


@pytest.mark.slow
def test_a_result_on_the_edge_of_its_tolerance_refutes_nothing():
    """Only a tanh that comes within 10^-6 of 1 is rounded to the 32 that it takes to reach 2^13."""
    report = prover.prove(tanh_and_sum((1 - 1e-6) / 31.5, 64), bits=14, timeout=2)
    assert report.verdict == "unknown" and "not for every result of the float operators" in report.claims[0].reason
    assert prover.prove(tanh_and_sum((1 - 1e-4) / 31.5, 64), bits=14, timeout=5).verdict == "refuted"


def test_the_judge_does_not_take_a_likely_result_on_trust(monkeypatch):
    monkeypatch.setattr(Replay, "_enclosed_run", lambda replay, _: replay.run)
    with pytest.raises(Rejected, match="some result of the float operators keeps"):
        prover.prove(tanh_and_sum((1 - 1e-6) / 31.5, 64), bits=14, timeout=2)


def test_the_sums_of_an_attention_block_reach_on_onnxruntime_what_is_reported(shared, tmp_path, capsys):

    path = shared / "data/edges/export_attention_dynamic.onnx"
    options = ["--bits", "14", "--timeout", "20", "--json", "--out", str(tmp_path), "--proof", str(tmp_path / "p")]
    assert execute([str(path), *options]) == 1
    report, model = json.loads(capsys.readouterr().out), onnx.load(path)
    assert [assumption["kind"] for assumption in report["assumptions"]] == ["tolerance"]
    sums = {node.name: node.output[0] for node in model.graph.node if node.op_type == "MatMulInteger"}
    run = runtime(model, sums.values())
    refuted = [claim for claim in report["claims"] if claim["verdict"] == "refuted"]
    for claim in refuted:
        real = run(np.load(claim["counterexample"]))[sums[claim["name"]]]
        assert real[tuple(claim["failure"]["index"])] / int(claim["failure"]["value"]) >= 1
    assert len(refuted) >= 4
    assert execute(["check", str(tmp_path / "p"), "--model", str(path), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["verdict"] == "refuted"
