"""Explanations of small networks, against the big-integer reference and against every input."""

import itertools
import json

import numpy as np
import pytest

import prover
from prover.claims.request import Request
from prover.decide.decider import Settings
from prover.explanation import trial
from prover.explanation.explainer import explain as explain_arrays
from prover_encodings.algebra import signed_bits
from tests.support import onnx_models, reference
from tests.support.kernels import write_table
from tests.support.networks import Network, as_array, random_network, seeded


def sums(sites):
    return {key: list(values.values()) for key, values in sites.items() if key[1].endswith(".acc")}


def wrapped(values, bits):
    return {at: (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1) for at, value in values.items()}


@seeded(40)
def test_an_explanation_agrees_with_the_reference(rng):
    network = random_network(rng, free=rng.random() < 0.3)
    inputs = network.sample(network.sizes[-1], rng)
    results, sites = reference.run(network.steps, inputs)
    bits = max((signed_bits(*values) for values in sums(sites).values()), default=1) - rng.randint(1, 2)
    arrays = {str(place): as_array(values) for place, values in enumerate(inputs)}
    explained = explain_arrays("m", network.graph, Request(bits=max(bits, 1)), arrays, "in", Settings(0))
    failing = [key for key, values in sums(sites).items() if signed_bits(*values) > max(bits, 1)]
    assert [r.claim.key for r in explained.report.claims if r.verdict == "refuted"] == failing
    if not (failure := explained.explanation.failure):
        assert not failing and explained.report.exit_code == 3
        return
    found, total = failure.result.counterexample, failure.sum
    assert failure.result.claim.key == failing[0]
    assert (
        found.value == sites[failing[0]][found.index] == total.bias + total.products == eval(failure.steps[-1].numbers)
    )

    original = reference.int64
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            reference,
            "int64",
            lambda seen, name, x: original(seen, name, wrapped(x, max(bits, 1)) if name.endswith(".acc") else x),
        )
        on_target = reference.run(network.steps, inputs)[0]
    pairs = list(zip(results, on_target, strict=True))[len(inputs) :]
    assert failure.effect.moves == any(exact != target for exact, target in pairs)
    for output, (exact, target) in zip(failure.effect.outputs, pairs, strict=True):
        assert (output.exact, output.target) == (exact[output.index], target[output.index])
        assert output.changed == sum(exact[at] != target[at] for at in exact)
    for link in failure.path:
        held = inputs[int(link.name)] if link.node is None else sites[link.node, "out"]
        assert link.value == held[link.index] or network.steps[link.node][0] == "subpos_split"


@seeded(8)
@pytest.mark.slow
def test_the_shrunk_input_and_the_remedies_hold_for_every_input(rng):
    weights = [[rng.choice([-1, 1]) * rng.randint(2, 9) for _ in range(3)] for _ in range(2)]
    first = {"weights": weights, "bias": [rng.randint(-9, 9) for _ in range(2)]}
    second = {"weights": [[rng.randint(2, 9), -rng.randint(2, 9)]], "bias": [rng.randint(-9, 9)]}
    network = Network([((3,), -4, 4)], [("dense", [0], first), ("relu", [1], {}), ("dense", [2], second)])
    every = {x: sums(network.replay({"0": np.array(x)})) for x in itertools.product(range(-4, 5), repeat=3)}

    def needs(x, keys=None):
        return max(signed_bits(*every[x][key]) for key in keys or every[x])

    worst = max(every, key=needs)
    bits = needs(worst) - 1
    told = explain_arrays("m", network.graph, Request(bits=bits), {"0": np.array(worst)}, "in", Settings())
    failure = told.explanation.failure
    own, small = [failure.result.claim.key], tuple(failure.shrunk.input.arrays["0"].tolist())
    assert needs(small, own) > bits and all(value in (0, given) for value, given in zip(small, worst, strict=True))
    assert failure.shrunk.minimal and failure.shrunk.count == np.count_nonzero(small)
    for place in np.flatnonzero(small):
        less = (*small[:place], 0, *small[place + 1 :])
        assert needs(less, own) <= bits or (own[0][0] > 0 and needs(less, [(0, "dense.acc")]) > bits)

    remedies = {remedy.kind: remedy for remedy in failure.remedies}
    assert remedies["bits"].tight and remedies["bits"].bits == max(needs(x, own) for x in every)
    lo, hi = map(int, remedies["input_range"].options[0].rpartition("=")[2].split(":"))
    keys = own if remedies["input_range"].claims == 1 else None

    def safe(lo, hi):
        return all(needs(x, keys) <= bits for x in every if lo <= min(x) and max(x) <= hi)

    assert safe(lo, hi) and remedies["input_range"].tight
    assert (lo == -4 or not safe(lo - 1, hi)) and (hi == 4 or not safe(lo, hi + 1))

    layer = {name: list(values) for name, values in (first if own[0][0] == 0 else second).items()}
    for channel, factor in zip(remedies["rescale"].channels, remedies["rescale"].values, strict=True):
        layer["weights"][channel] = [int(weight / factor) for weight in layer["weights"][channel]]
        layer["bias"][channel] = int(layer["bias"][channel] / factor)
    steps = [(op, args, layer if node == own[0][0] else given) for node, (op, args, given) in enumerate(network.steps)]
    assert signed_bits(*Network(network.inputs, steps).ends[own[0]]) <= bits


def dense(weights, bias=0, lo=0, hi=10, **scaling):
    builder = prover.Builder()
    return builder.build(builder.dense(builder.input([len(weights)], lo, hi, name="x"), [weights], bias, **scaling))


def test_nothing_is_offered_that_decide_does_not_prove(monkeypatch):
    graph, real = dense([20, 20], 100), trial.decide
    arguments = "m", graph, Request(bits=8), {"x": np.array([1, 1])}, "in", Settings()
    assert len(explain_arrays(*arguments).explanation.failure.remedies) >= 2
    monkeypatch.setattr(trial, "decide", lambda model, graph, request, _: real(model, graph, request, Settings(0)))
    failure = explain_arrays(*arguments).explanation.failure
    assert failure.remedies == () and {"bits", "rescale", "input_range"} <= set(failure.unproved)


@pytest.mark.parametrize(
    ("rule", "target"),
    [
        ('stages = ["acc"]\nsums = "saturating"\norder = "taps"', 127 - 100 + 30),  # 5, 105, 205 -> 127, 27, 57
        ('stages = ["acc"]\nsums = "saturating"\norder = "any"', 127 - 100),
        ('probe = { name = "pair", kind = "pairs" }\nsums = "saturating"', 127 - 70 + 5),
        ('probe = { name = "pair", kind = "pairs" }', 200 - 256 - 70 + 5),
        ('probe = { name = "early", kind = "running", first = 2 }', 200 - 256 - 70 + 5),
        ('stages = ["acc"]', 135 - 256),
    ],
)
def test_a_sum_is_added_up_again_in_the_targets_registers(explain, tmp_path, rule, target):
    (profile := tmp_path / "target.toml").write_text(f"[[rule]]\nbits = 8\n{rule}\n")
    report = explain(dense([10, 10, -10, 3], 5), {"x": np.full(4, 10)}, "--profile", profile, "--timeout", 0)[1]
    (output,) = report["explanation"]["effect"]["outputs"]
    assert (int(output["exact"]), int(output["target"])) == (135, target)


@pytest.mark.parametrize(
    ("stage", "target"), [("bias", 200 - 256 + 1800), ("weight", 200 + (200 - 256) * 9), ("term", 200 + 1800 - 7 * 256)]
)
def test_operands_and_terms_are_held_too(explain, tmp_path, stage, target):
    (profile := tmp_path / "target.toml").write_text(f'[[rule]]\nbits = 8\nstages = ["{stage}"]\n')
    report = explain(dense([200], 200), {"x": np.array([9])}, "--profile", profile, "--timeout", 0)[1]
    (output,) = report["explanation"]["effect"]["outputs"]
    assert int(output["target"]) == target


@pytest.mark.slow
def test_exact_arithmetic_goes_past_the_formats_own_registers(explain):
    graph = dense([1 << 40], hi=1 << 20, multiplier=1 << 10, offset=3, shift=20)
    told = explain(graph, {"x": np.array([1 << 20])})[1]["explanation"]
    (output,) = told["effect"]["outputs"]
    assert (told["site"], told["cause"]["kind"], output["exact"], output["target"]) == (
        "rq.p",
        "scaling",
        str(1 << 50),
        "0",
    )
    assert [step["site"] for step in told["steps"]] == ["dense.acc", "rq.p"]
    assert eval(told["steps"][-1]["numbers"]) == 1 << 70
    assert [remedy["bits"] for remedy in told["remedies"] if remedy["kind"] == "bits"] == ["72"]


def test_a_later_node_can_absorb_a_wrap(explain):
    builder = prover.Builder()
    total = builder.dense(builder.input([1], 0, 10, name="x"), [[30]])
    told = explain(builder.build(builder.clamp(total, 0, 5)), {"x": np.array([10])}, "--bits", 8)[1]["explanation"]
    assert (told["effect"]["moves"], told["effect"]["absorbed"]) == (False, 1)
    assert (told["effect"]["local"]["exact"], told["effect"]["local"]["target"]) == ("300", "44")


def test_a_convolution_shrinks_to_what_one_window_needs(explain):
    builder = prover.Builder()
    graph = builder.build(builder.conv(builder.input(1, 0, 255, name="x"), np.ones((1, 1, 3, 3), int), padding=1))
    image = np.random.default_rng(0).integers(200, 256, (1, 40, 40))
    shrunk = explain(graph, {"x": image}, "--bits", 11)[1]["explanation"]["shrunk"]
    saved = np.load(shrunk["input"])["x"]
    assert shrunk["count"] == np.count_nonzero(saved) == 5
    assert prover.run(graph, {"x": saved}).popitem()[1].max() == int(shrunk["value"]) > 1023


def test_a_shrunk_input_is_not_written_over_itself(explain):
    graph = dense([10, 10, 10])
    first = explain(graph, {"x": np.full(3, 10)}, "--bits", 8)[1]["explanation"]["shrunk"]["input"]
    before = np.load(first)["x"].tolist()
    second = explain(graph, first, "--bits", 7)[1]["explanation"]["shrunk"]["input"]
    assert np.load(first)["x"].tolist() == before != np.load(second)["x"].tolist()


def test_a_certificates_false_range_is_explained_with_a_true_one(explain, tmp_path):
    graph = dense([10, 10], 5)
    certificate = prover.certify(graph)
    certificate["graphs"][0]["nodes"][0]["intermediates"]["dense.acc"]["hi"] = "150"
    (path := tmp_path / "cert.json").write_text(json.dumps(certificate))
    code, report = explain(graph, {"x": np.array([10, 9])}, "--cert", path)
    told = report["explanation"]
    assert (code, told["site"], told["value"], told["effect"]["moves"]) == (1, "dense.acc", "195", False)
    assert any(remedy["text"].startswith("allow 5..205") for remedy in told["remedies"])
    assert explain(graph, {"x": np.array([1, 1])}, "--cert", path)[0] == 3


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"x": np.array([11])}, "outside its range"),
        ({"x": np.zeros(2, int)}, "has shape"),
        ({"x": np.ones(1)}, "dtype"),
    ],
)
def test_an_input_that_the_model_does_not_take_is_refused(explain, arrays, complaint):
    code, said = explain(dense([100]), arrays, "--bits", 4)
    assert code == 2 and complaint in said and "in.npz" in said


def test_a_name_cannot_steer_the_terminal(explain):
    said = explain(dense([100], name="\x1b[2J[red]"), {"x": np.array([9])}, "--bits", 4, "-v", text=True)[1]
    assert "\x1b" not in said and "[red]" in said


def test_a_range_is_offered_only_for_the_input_that_needs_one(explain, tmp_path):
    builder = prover.Builder()
    total = builder.add(builder.input([1], -1000, 1000, name="a b"), builder.input([1], -1, 1, name="c"))
    inputs = {"a b": np.array([500]), "c": np.array([1])}
    told = explain(builder.build(builder.dense(total, [[1]])), inputs, "--bits", 8)[1]["explanation"]
    (remedy,) = (remedy for remedy in told["remedies"] if remedy["kind"] == "input_range")
    assert remedy["options"] == ["--input-range=a b=-127:126"]
    assert remedy["text"].startswith("'--input-range=a b=-127:126'")
    assert [link["name"] for link in told["path"][:1]] == ["a b"]


def test_a_kernel_fails_only_if_every_one_does(explain, tmp_path):
    builder = prover.Builder()
    graph = builder.build(builder.multiply(*(builder.input([1], 0, 1000, name=name) for name in "ab")))
    options = "--kernels", write_table(tmp_path / "tables", "Mul", ["int8", "int16"])
    assert explain(graph, {"a": np.array([100]), "b": np.array([100])}, *options)[0] == 3
    code, report = explain(graph, {"a": np.array([200]), "b": np.array([200])}, *options)
    (output,) = report["explanation"]["effect"]["outputs"]
    assert (code, output["exact"], output["target"]) == (1, "40000", str(40000 - 65536))


def test_an_output_behind_an_unknown_operator_is_not_said_to_stay(explain, tmp_path):
    net = onnx_models.Net()
    net("Det", net("Cast", net("MatMulInteger", net.input("uint8", [2, 2]), np.full((2, 2), 9, np.uint8)), to=1))
    (model := tmp_path / "m.onnx").write_bytes(net.model().SerializeToString())
    effect = explain(model, {"x": np.full((2, 2), 200)}, "--bits", 8, "--timeout", 0)[1]["explanation"]["effect"]
    assert (effect["moves"], effect["outputs"], effect["local"]["exact"]) == (None, [], "3600")
