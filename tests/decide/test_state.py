"""Graphs with state and with loops, against plain Python."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

import prover
from prover.graph.draft import Draft, Output
from prover.graph.model import Tensor
from prover.graph.program import checked
from prover_encodings.floats import to_ordinals
from prover_encodings.operators import logic, movement, pointwise
from prover_encodings.operators.conversion import Quantise
from prover_encodings.operators.loops import LoopBegin, LoopEnd
from tests.support.bundles import edit, whg_check
from tests.support.documents import command
from tests.support.machines import Machine


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def leaky(most, by_subtracting=False, channels=1):
    """A total that loses a sixteenth in each step. It settles at 16 times its input, which has no narrow type."""
    net = prover.Builder()
    x, total = net.input([channels], 0, most, name="x"), net.state([0] * channels, bits=32, name="total")
    lost = net.requantise(total, shift=4)
    kept = net.subtract(total, lost) if by_subtracting else net.requantise(total, multiplier=15, shift=4)
    net.assign(total, after := net.add(kept, x, name="y"))
    return net.build(net.dense(after, np.eye(channels, dtype=int), name="read"))


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_runs_as_plain_python_does(seed):
    rng = random.Random(seed)
    machine = Machine.random(rng)
    stream, state, expected = [rng.randint(*machine.inputs) for _ in range(50)], machine.initial, []
    for x in stream:
        _, results, state = machine.step(state, x)
        expected.append(results)
    prover.save(machine.graph, "machine.whg")
    found = prover.run("machine.whg", {"x": np.array(stream)[:, None]})
    assert np.concatenate(list(found.values()), 1).tolist() == expected


def agrees_with_every_state(machine, bits):
    steps = list(machine.explore())
    limit = 1 << bits - 1
    wraps = [length for length, _, results in steps if not all(-128 <= result < 128 for result in results)]
    assert prover.prove(machine.graph).verdict == ("refuted" if wraps else "proved"), machine
    for place, result in enumerate(prover.prove(machine.graph, bits=bits).claims):
        failing = [length for length, sums, _ in steps if not -limit <= sums[place] < limit]
        if failing:
            assert (result.verdict, result.counterexample.steps) == ("refuted", failing[0]), machine
        else:
            # After a state has wrapped, a proof may assume nothing of it.
            assert result.verdict in (("proved", "unknown") if wraps else ("proved",)), machine


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_verdicts_on_small_machines_are_those_of_every_reachable_state(seed):
    rng = random.Random(seed)
    agrees_with_every_state(Machine.random(rng), rng.randint(7, 9))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 40))
def test_verdicts_on_more_small_machines(seed):
    rng = random.Random(seed)
    agrees_with_every_state(Machine.random(rng), rng.randint(7, 9))


def test_the_widths_of_a_small_machine_are_exact():
    machine = Machine((-2, 1), (0, 3), ((2, -3, 9), (3, 2, -5)), (2, 2), (None, None))
    sums = np.array([sums for _, sums, _ in machine.explore()])
    found = [result for result in prover.widths(machine.graph).claims if result.site == "dense.acc"]
    assert [(r.proved, r.reached) for r in found] == [
        ((lo, hi),) * 2 for lo, hi in zip(sums.min(0), sums.max(0), strict=True)
    ]


@pytest.mark.parametrize("by_subtracting", [False, True], ids=["by the rules", "by Z3"])
@pytest.mark.slow
def test_a_leaky_total_needs_an_invariant_and_its_twin_many_steps(capsys, by_subtracting):
    prover.save(leaky(2**19 - 1, by_subtracting), "safe.whg")
    ran = command(capsys, "safe.whg", "--bits", 24, "--json", "--proof", "bundle")
    assert (ran.code, ran.report["claims"][0]["method"]) == (0, "exact cone" if by_subtracting else "invariant")
    (state,) = ran.report["state"]
    assert state["lo"] == "0" and 16 * (2**19 - 2) <= int(state["hi"]) < 2**23
    assert whg_check(capsys, "bundle")[0] == command(capsys, "check", "bundle", "--model", "safe.whg").code == 0

    prover.save(leaky(2**19 + 2**10, by_subtracting), "twin.whg")
    ran = command(capsys, "twin.whg", "--bits", 24, "--json", "--proof", "bundle")
    total, steps = 0, 0
    while total < 2**23:
        total, steps = (total - (total >> 4) if by_subtracting else total * 15 >> 4) + 2**19 + 2**10, steps + 1
    (claim,) = ran.report["claims"]
    assert (ran.code, claim["failure"]["steps"], claim["failure"]["value"]) == (1, steps, str(total))
    assert np.load(claim["counterexample"])["x"].shape == (steps, 1)
    assert whg_check(capsys, "bundle")[1].splitlines()[-1].startswith("bundle: refuted")


def test_each_channel_has_its_own_invariant():
    net = prover.Builder()
    x, total = net.input([2], -10_000, 30_000), net.state([0, 0], bits=32)
    net.assign(total, net.add(net.requantise(total, multiplier=[1, 63], shift=[1, 6]), x))
    report = prover.prove(net.build(net.dense(total, [[32, 0]])), bits=22)
    assert report.verdict == "proved"
    assert [round(int(end) / 30_000) for end in report.state[0].elements["hi"]] == [2, 64]


def test_an_invariant_that_a_step_does_not_keep_is_rejected(capsys, tmp_path):
    prover.save(leaky(2**19 - 1), "safe.whg")
    assert command(capsys, "safe.whg", "--bits", 24, "--proof", "bundle").code == 0
    stage = [stage["op"] for stage in json.loads((tmp_path / "bundle/program.json").read_text())["program"]].index(
        "carry"
    )

    def halve(document):
        hi = dict(map(tuple, document["ranges"]["items"]))[stage]["hi"]
        hi["values"] = [value // 2 for value in hi["values"]]

    edit(tmp_path / "bundle", "ranges.json", halve)
    assert f"stage {stage} (carry, node None) does not follow" in whg_check(capsys, "bundle")[1]


def test_the_search_goes_back_through_a_delay_line():
    """The sum needs a pattern in 64 values and over three steps, which no guess has."""
    rng, net = np.random.default_rng(0), prover.Builder()
    taps = [net.input([64], -100, 100, name="x")]
    for _ in range(2):
        net.assign(delayed := net.state([0] * 64, bits=8), taps[-1])
        taps.append(delayed)
    weights = rng.choice([-1, 1], (1, 192)) * 2
    report = prover.prove(net.build(net.dense(net.concat(taps), weights)), bits=16)
    failure = report.claims[0].counterexample
    assert failure.steps == 3
    assert failure.inputs["x"][::-1].ravel() @ weights[0] == failure.value


@pytest.mark.slow
def test_a_state_that_starts_anywhere_is_proved_for_any_contents():
    graph = leaky(100)
    assert prover.prove(graph, bits=12).verdict == "proved"
    (state,) = graph.states
    anywhere = replace(graph, states=(type(state)(state.tensor, state.initial, state.next, starts_anywhere=True),))
    assert prover.prove(anywhere, bits=12, timeout=2).verdict == "unknown"


def test_explain_stops_at_the_failing_step_and_draws_the_course(capsys, tmp_path):
    net = prover.Builder()
    x, count = net.input([1], 0, 9, name="x"), net.state([0], bits=8, name="count")
    net.assign(count, net.add(count, x))
    prover.save(net.build(net.relu(count)), "count.whg")
    np.savez("stream.npz", x=np.full((40, 1), 9))
    ran = command(capsys, "explain", "count.whg", "stream.npz", "--json", "--html", "page.html", "--timeout", 4)
    story = ran.report["explanation"]
    assert (ran.code, story["step"], story["value"]) == (1, 15, "135")
    assert [(course["name"], course["hi"][-1]) for course in story["courses"]] == [("out", "135"), ("count", "126")]
    assert story["effect"]["moves"] is None, "this step's output is right, but the next one's is not"
    assert "bits" not in [remedy["kind"] for remedy in story["remedies"]], "no width holds a count for ever"
    assert (tmp_path / "page.html").read_text().count('class="band"') == 2


def test_a_certificate_of_a_graph_with_state_is_true():
    graph = leaky(1000)
    assert prover.audit(prover.certify(graph), graph).verdict == "proved"


def test_an_option_carries_an_output_to_an_input(capsys):
    net = prover.Builder()
    x, before = net.input([1], 0, 1000, name="x"), net.input([1], -(2**40), 2**40, name="before")
    prover.save(net.build(net.dense(net.concat([x, before]), [[4, 3]], shift=2, name="after")), "cell.whg")
    tied = ["--state", "after=before"]
    assert command(capsys, "cell.whg", "--bits", 15).code == 1
    ran = command(capsys, "cell.whg", "--bits", 15, *tied, "--json", "--proof", "bundle")
    assert (ran.code, [each["kind"] for each in ran.report["assumptions"]]) == (0, ["state"])
    assert [command(capsys, "check", "bundle", "--model", "cell.whg", *o).code for o in (tied, [])] == [0, 1]
    np.savez("stream.npz", x=[[1000], [1000], [0]])
    assert command(capsys, "run", "cell.whg", "stream.npz", "-o", "out.npz", *tied).code == 0
    assert np.load("out.npz")["after"].tolist() == [[1000], [1750], [1312]]
    assert command(capsys, "cell.whg", "--state", "later=before").refuses("no output 'later'")
    assert command(capsys, "cell.whg", "--state", "after").refuses("OUTPUT=INPUT")
    assert command(capsys, "cell.whg", *tied, "--state", "after=x").refuses("needs an input")


def test_a_state_keeps_its_shape_and_streams_their_length():
    net = prover.Builder()
    x, y, state = net.input([2], 0, 1, name="x"), net.input([2], 0, 1, name="y"), net.state([0], name="s")
    with pytest.raises(prover.InputError, match="streams of 3 and of 4 steps"):
        prover.run(net.build(net.add(x, y)), {"x": np.zeros((3, 2), int), "y": np.zeros((4, 2), int)})
    net.assign(state, x)
    with pytest.raises(prover.InputError, match="state 's' is int64 1, but is assigned int64 2"):
        net.build(state)


def counting_loop(most, step, leaks=False):
    """`total = 0; for (i = 0; i < n; i++) total += step`, in int8."""
    draft, types = Draft(), [Output("int8")] * 3
    n, zero, one = (
        draft.input(Tensor("n", "int8", (), limit=(0, most))),
        *(draft.constant(np.array(v, np.int8)) for v in (0, 1)),
    )
    i, limit, total = draft.node(LoopBegin(), [zero, n, zero], *types)
    (going,) = draft.node(logic.Compare(">"), [n if leaks else limit, i], Output("bool"))
    (later,) = draft.node(pointwise.Add(), [i, one], types[0])
    (more,) = draft.node(pointwise.Add(), [total, draft.constant(np.array(step, np.int8))], Output("int8", "total"))
    finals = draft.node(LoopEnd(), [going, i, limit, total, later, limit, more], *types)
    return checked(draft.finish(finals[2:]))


def test_a_loop_runs_as_often_as_its_input_says():
    assert [next(iter(prover.run(counting_loop(9, 7), {"n": n}).values())) for n in (0, 1, 9)] == [0, 7, 63]


@pytest.mark.parametrize(("most", "verdict"), [(0, "unknown"), (1, "unknown"), (2, "refuted")])
def test_only_a_turn_that_runs_refutes_a_claim(capsys, most, verdict):
    prover.save(counting_loop(most, 100), "loop.whg")
    ran = command(capsys, "loop.whg", "--json", "--timeout", 2, "--proof", "bundle")
    assert [claim["verdict"] for claim in ran.report["claims"] if claim["name"] == "total"] == [verdict]
    assert whg_check(capsys, "bundle")[0] == ran.code


def test_a_body_reads_only_what_its_loop_carries():
    with pytest.raises(prover.InputError, match="crosses the edge of a loop"):
        counting_loop(5, 1, leaks=True)


def test_a_float_that_a_state_keeps_may_be_any_float(tmp_path):
    """The input's own quantiser saturates at 127, where the state's has got to only 32."""
    draft = Draft()
    x = draft.input(Tensor("x", "float32", (1,), limit=(0, int(to_ordinals(1000.0)))))
    kept = draft.state(Tensor("kept", "float32", (1, 1), np.zeros((1, 1), np.float32)))
    draft.assign(kept, *draft.node(movement.Reshape((1, 1)), [x], Output("float32")))
    levels = [draft.node(Quantise((scale,), (0,)), [y], Output("int8"))[0] for y, scale in ((x, 1.0), (kept, 4.0))]
    graph = checked(draft.finish(levels + draft.node(pointwise.Relu(), levels[1:], Output("int8"))))
    (tmp_path / "40.toml").write_text('[[rule]]\nnodes = [3]\nstages = ["out"]\nlo = 0\nhi = 40\n')
    (result,) = prover.prove(graph, profiles=[tmp_path / "40.toml"], timeout=3).claims
    assert result.verdict != "proved"
