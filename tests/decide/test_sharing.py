"""Graphs that are decided together share their work, and each gets just what it would get alone."""

import numpy as np
import pytest

import prover
from prover import solver
from prover.analysis.ranges import RangeAnalysis, Rulings
from prover.claims.request import Request
from prover.decide.decider import Settings, decide_each
from prover.graph.program import Program
from prover.verdicts import posed
from prover.verdicts.plain import Interner
from prover_checker.checker import Checker
from prover_checker.errors import Rejected
from tests.support.tflite_files import write
from tests.support.tflite_recurrent import Draw, lstm

REQUEST = Request(bits=32)


def network(weight=1, hi=255, shift=6, side=6, bias=0, squares=False, clamp=127):
    """The first weights are too many to be told apart by a hash alone."""
    rng, net = np.random.default_rng(0), prover.Builder()
    first = rng.integers(-9, 10, (24, 20, 3, 3))
    first[7, 3, 1, 2] = weight
    x = net.clamp(net.conv(net.input([20, side, side], 1, hi), first, bias, padding=1, shift=shift), -128, clamp)
    y = net.clamp(x, -128, 127)
    return net.build(net.dense(net.multiply(x, x if squares else y), rng.integers(-9, 10, (3, 24))))


def outcomes(*graphs, request=REQUEST):
    decisions = decide_each("model", [(graph, request) for graph in graphs], Settings(20))
    return [
        ([(r.claim, r.verdict, r.proved) for r in each.report.claims], list(each.judge.sealed.queries))
        for each in decisions
    ]


CHANGES = {"weight": 90, "hi": 254, "shift": 9, "side": 1, "bias": 5, "squares": True, "clamp": 100}


@pytest.mark.parametrize("change", CHANGES)
def test_a_graph_gets_what_it_would_alone(change):
    graphs = network(), network(**{change: CHANGES[change]})
    alone = [outcomes(graph, request=Request())[0] for graph in graphs]
    assert alone[0] != alone[1]
    assert outcomes(*graphs, request=Request()) == alone


@pytest.mark.parametrize("steps", [(2, 3), (3, 2)])
def test_two_loops_that_start_alike_keep_their_own_limits(tmp_path, steps):
    (path := tmp_path / "two.tflite").write_bytes(write(*(lstm(Draw(0), steps=count) for count in steps)))
    program = Program(prover.load(path, runtime="micro"))
    ranges = RangeAnalysis(program, rulings=Rulings(Interner()))
    assert [ranges.ends(carry) for carry in program.nexts if not carry.shape] == [(0, count) for count in steps]


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **more: calls.append(arguments) or real(*arguments, **more))
    return calls


def test_like_nodes_are_checked_and_posed_once(monkeypatch):
    checks, poses = counted(monkeypatch, Checker, "_check_range"), counted(monkeypatch, posed, "pose")
    outcomes(network())
    once = len(checks), len(poses)
    outcomes(network(), network())
    assert min(once) > 0
    assert (len(checks), len(poses)) == (2 * once[0], 2 * once[1])


def test_what_follows_a_difference_is_shared_if_the_ranges_are_equal(monkeypatch):
    checks = counted(monkeypatch, Checker, "_check_range")
    outcomes(network(), network(shift=5))
    assert [checker.program[index].op for checker, index, *_ in checks].count("dot") == 2


@pytest.mark.parametrize("change", [{"bias": 1}, {"hi": 999}, {"shift": 2}, {"side": 6}])
def test_the_checker_stops_a_range_that_is_wrongly_shared(monkeypatch, change):
    known = {}

    def by_place(rulings, stage, args, rule):
        return rule() if stage.data is not None else known.setdefault(stage.index, rule())

    monkeypatch.setattr(Rulings, "of", by_place)
    with pytest.raises(Rejected, match="does not follow"):
        outcomes(network(side=1), network(**{"side": 1} | change))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlperf_kws", "mlperf_resnet8", "silabs_keyword_spotting_on_off_v3"])
def test_each_runtime_of_a_published_model_gets_what_it_would_alone(shared, name):
    (path,) = shared.glob(f"data/*/{name}.tflite")
    graphs = [prover.load(path, runtime=runtime) for runtime in ("micro", "litert", "litert-default", "litert-arm")]
    assert outcomes(*graphs, request=Request()) == [outcomes(graph, request=Request())[0] for graph in graphs]


def test_a_graph_that_was_written_to_is_decided_afresh(tmp_path):
    net = prover.Builder()
    graph = net.build(net.dense(net.add(net.input([1], 0, 1), net.relu(net.constant([5]))), [[1]]))
    assert prover.prove(graph, bits=5).verdict == "proved"
    next(tensor for tensor in graph.tensors if tensor.data is not None and tensor.data.max() == 5).data[...] = 50
    assert prover.prove(graph, bits=5, out=tmp_path).verdict == "refuted"


def test_z3s_early_answers_serve_the_queries_of_the_accepted_ranges(monkeypatch):
    sent = counted(monkeypatch, solver, "prove_valid")
    ((_, queries),) = outcomes(network())
    assert sorted(query for batch, *_ in sent for query in batch) == sorted(queries)
