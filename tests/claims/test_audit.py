"""Every field of a certificate, held against its graph and against the other fields."""

import hashlib
import json

import pytest

import prover
from tests.support.documents import EXAMPLES, command, replaced

SYNTH = EXAMPLES / "synth.whg"
OWN = json.loads((EXAMPLES / "synth.cert.json").read_text())
GRAPH = ["graphs", 0]
INPUT, FIRST, RELU, THIRD = [*GRAPH, "inputs", 0], *([*GRAPH, "nodes", index] for index in range(3))
FIRST_RANGES = [
    *([*FIRST, "intermediates", name] for name in ("convT.term", "convT.acc", "rq.p", "rq.t", "rq.q", "rq.y")),
    [*FIRST, "out", 0],
    [*FIRST, "out", 0, "result"],
]


def plus(step):
    return lambda number: str(int(number) + step)


def messages(report):
    return " ".join(finding.message for finding in report.findings)


@pytest.mark.parametrize("path", FIRST_RANGES, ids=lambda path: ".".join(map(str, path[4:])))
@pytest.mark.parametrize(("field", "step"), [("lo", 1), ("hi", -1), ("bits", -1)])
@pytest.mark.slow
def test_the_first_node_attains_its_figures(path, field, step):
    report = prover.audit(replaced(OWN, [*path, field], plus(step)), SYNTH)
    assert report.verdict == "refuted"
    broken = [result for result in report.claims if result.verdict != "proved"]
    if field == "bits":
        assert not broken and "bits is" in messages(report)
    else:
        (result,) = broken
        assert result.counterexample.value == result.claim.limit[field == "hi"] - step


def test_a_loose_range_is_proved_with_its_slack():
    report = prover.audit(replaced(OWN, [*FIRST, "intermediates", "convT.acc", "hi"], plus(98)), SYNTH)
    (result,) = (r for r in report.claims if r.claim.key == (0, "convT.acc") and r.claim.limit[1] == 21000)
    assert (report.verdict, result.to_dict()["slack"]) == ("proved", {"lo": "0", "hi": "98"})


def test_a_range_tighter_than_the_samples_method_gives_may_still_be_true():
    """That method adds the weights of all four phases."""
    tighter = {"lo": "-400000", "hi": "400000", "bits": "20"}
    assert prover.audit(replaced(OWN, [*THIRD, "intermediates", "convT.acc"], tighter), SYNTH).verdict == "proved"


# The change; the verdicts without and with the graph; and words of the finding, where there is one.
CHANGES = {
    "k_c too high": ([*FIRST, "k_c"], plus(1), "refuted", "refuted", "k_c is 419431"),
    "k_c too low": ([*THIRD, "k_c"], plus(-1), "refuted", "refuted", "k_c is 20553"),
    "bits too high": ([*RELU, "out", 0, "bits"], plus(1), "refuted", "refuted", "bits is 14"),
    "a wrong index": ([*RELU, "index"], "2", "refuted", "refuted", "index is 2"),
    "one number for two tensors": ([*RELU, "out", 0, "tensor"], "1", "refuted", "refuted", "tensor"),
    "a_bits too low for the input": ([*FIRST, "mac", "a_bits"], ["7"], "refuted", "refuted", ""),
    "a_bits too low": ([*THIRD, "mac", "a_bits"], ["12"], "unknown", "refuted", ""),
    "a_bits loose": ([*THIRD, "mac", "a_bits"], ["16"], "unknown", "proved", ""),
    "a_bits past the npu's": ([*THIRD, "mac", "a_bits"], ["17"], "refuted", "refuted", "verdict.npu"),
    "w_bits too low": ([*FIRST, "mac", "w_bits"], "6", "unknown", "refuted", ""),
    "a mac on a relu": ([*RELU, "mac"], {"a_bits": ["13"], "w_bits": "2"}, "unknown", "refuted", "does not multiply"),
    "a range past a claimed profile": (
        [*FIRST, "intermediates", "convT.acc"], {"lo": "-30000", "hi": str(2**31), "bits": "33"},
        "refuted", "refuted", "acc32 is claimed",
    ),
    "another hash": ([*GRAPH, "graph_sha256"], "0" * 64, "unknown", "refuted", "the file's hash"),
    "the hash in capitals": ([*GRAPH, "graph_sha256"], str.upper, "unknown", "proved", ""),
    "another operator": ([*RELU, "op"], "clamp", "unknown", "refuted", "the graph's is 'relu'"),
    "another tensor": ([*RELU, "out", 0, "tensor"], "9", "unknown", "refuted", "tensor 9"),
    "another policy": ([*RELU, "out", 0, "policy"], "saturate", "unknown", "refuted", "policy"),
    "a narrower input": ([*INPUT, "hi"], "100", "unknown", "refuted", "the graph accepts -128..127"),
    "a much wider input": ([*INPUT, "hi"], "100000", "refuted", "refuted", ""),
    "a slightly wider input": ([*INPUT, "lo"], "-129", "refuted", "refuted", ""),
    "no input": ([*GRAPH, "inputs"], [], "unknown", "refuted", "leaves out the input"),
    "a node too few": ([*GRAPH, "nodes"], lambda nodes: nodes[:3], "unknown", "unknown", "lists 3 nodes"),
    "a node too many": ([*GRAPH, "nodes"], lambda nodes: nodes * 2, "refuted", "refuted", "lists 8 nodes"),
    "no output range": ([*RELU, "out"], [], "unknown", "unknown", "no range for the output"),
    "a stage that is not known": (
        [*RELU, "intermediates", "relu.z"], {"lo": "0", "hi": "1", "bits": "2"}, "unknown", "unknown", "no such stage",
    ),
    "a profile that is not known": ([*RELU, "fits"], ["acc16"], "unknown", "unknown", "acc16"),
    "scalars": ([*GRAPH, "scalars"], ["1"], "unknown", "unknown", "scalars"),
    "fits claims nothing": ([*FIRST, "fits"], [], "unknown", "proved", ""),
    "a verdict claims nothing": (["verdict", "npu"], False, "unknown", "proved", ""),
}  # fmt: skip


@pytest.mark.parametrize("case", CHANGES)
@pytest.mark.slow
def test_a_changed_field(case):
    path, value, alone, with_graph, words = CHANGES[case]
    certificate = replaced(OWN, path, value)
    report = prover.audit(certificate, SYNTH)
    assert (prover.audit(certificate).verdict, report.verdict) == (alone, with_graph)
    assert words in messages(report)


def dense(hi, weights):
    net = prover.Builder()
    return net.build(net.dense(net.input([len(weights)], 0, hi), [weights]))


@pytest.mark.parametrize(
    ("graph", "fitting"),
    [
        (dense(2**15 - 1, [127, -128]), {"acc64", "acc32", "npu"}),
        (dense(2**15, [1]), {"acc64", "acc32"}),
        (dense(1, [128]), {"acc64", "acc32"}),
        (dense(2**30, [1, 1]), {"acc64"}),
        (dense(2**62, [1, 1]), set()),
    ],
)
def test_certify_claims_just_the_profiles_that_fit(graph, fitting):
    certificate = prover.certify(graph)
    assert set(certificate["graphs"][0]["nodes"][0]["fits"]) == fitting - {"npu"}
    for profile in "acc64", "acc32", "npu":
        assert certificate["verdict"][profile] == (profile in fitting)
        verdict = prover.audit(replaced(certificate, ["verdict", profile], True), graph).verdict
        assert verdict == ("proved" if profile in fitting else "refuted")


def test_the_figures_must_hold_for_all_the_inputs_that_a_certificate_states(capsys, tmp_path):
    graph = dense(100, [3, 4])
    assert prover.audit(prover.certify(graph), graph).verdict == "proved"
    wider = replaced(prover.certify(graph), [*INPUT, "hi"], "101")
    report = prover.audit(wider, graph)
    (inputs,) = next(r.counterexample for r in report.claims if r.claim.rule == "dense.acc").inputs.values()
    assert (report.verdict, inputs.max()) == ("refuted", 101)
    # The true figures of the wider graph are true of this one.
    true = replaced(prover.certify(dense(101, [3, 4])), [*GRAPH, "graph_sha256"], wider["graphs"][0]["graph_sha256"])
    assert prover.audit(true, graph).verdict == "proved"

    model, certificate = tmp_path / "g.whg", tmp_path / "c.json"
    prover.save(graph, model)
    certificate.write_text(json.dumps(wider))
    assert command(capsys, model, "--cert", certificate, "--out", tmp_path / "out").code == 1
    found = next((tmp_path / "out").rglob("*.npz"))
    assert command(capsys, "explain", model, found, "--cert", certificate, "--out", tmp_path / "out").code == 1


def test_fits_covers_the_running_sums_that_a_certificate_does_not_list():
    net = prover.Builder()
    graph = net.build(net.dense(net.input([3], 2**30, 2**30 + 1), [[1, 1, -1]]))
    report = prover.audit(replaced(prover.certify(graph), [*FIRST, "fits"], ["acc32"]), graph)
    assert [result.site for result in report.claims if result.verdict == "refuted"] == ["dense.partial"]


def test_a_first_node_that_does_not_read_the_input():
    net = prover.Builder()
    x = net.input([1], 0, 10**6)
    graph = net.build(net.add(net.dense(net.constant([1]), [[2]]), x))
    assert prover.audit(prover.certify(graph), graph).verdict == "proved"


def test_an_image_larger_than_the_certificate_allows_refutes_nothing():
    net = prover.Builder()
    graph = net.build(net.conv(net.input(1, 0, 1), [[[[1, 1, 1]]]], padding=(0, 1)))
    tighter = replaced(prover.certify(graph), [*FIRST, "intermediates", "conv.acc", "hi"], "2")
    assert prover.audit(tighter, graph).verdict == "refuted"
    assert prover.audit(replaced(tighter, [*INPUT, "max_w"], "2"), graph, timeout=1).verdict != "refuted"


def test_a_set_of_graphs():
    twins = EXAMPLES / "twins.whg"
    certificate = prover.certify(SYNTH, twins)
    hashes = [hashlib.sha256(path.read_bytes()) for path in (SYNTH, twins)]
    assert [entry["graph_sha256"] for entry in certificate["graphs"]] == [h.hexdigest() for h in hashes]
    assert certificate["set_sha256"] == hashlib.sha256(b"".join(h.digest() for h in hashes)).hexdigest()
    assert prover.audit(certificate, twins, SYNTH).verdict == "proved"
    assert prover.audit(certificate, twins).verdict == prover.audit(certificate, twins, twins).verdict == "unknown"
    assert prover.audit(certificate, SYNTH, twins, EXAMPLES / "needle.whg").verdict == "refuted"
    wrong = replaced(json.loads(json.dumps(certificate)), ["graphs", 1, "nodes", 0, "out", 0, "hi"], plus(-1))
    assert prover.audit(wrong, SYNTH, twins).verdict == "refuted"


def test_a_first_node_that_does_not_read_the_input_is_not_refuted_without_the_graph():
    net = prover.Builder()
    x = net.input([1], 0, 10**6)
    assert prover.audit(prover.certify(net.build(net.add(net.dense(net.constant([1]), [[2]]), x)))).verdict == "unknown"


@pytest.mark.slow
def test_k_c_and_mac_speak_of_all_a_nodes_sums(shared):
    """With so narrow an input, the sums over the state have the larger terms and the wider operands."""
    graph = prover.load(shared / "data/published/tflm_trained_lstm_int8.tflite", input_ranges={"": (-128, -127)})
    certificate = prover.certify(graph)
    lstm = certificate["graphs"][0]["nodes"][0]
    terms = [span for name, span in lstm["intermediates"].items() if name.endswith(".term")]
    largest = max(abs(int(span[end])) for span in terms for end in ("lo", "hi"))
    assert len(terms) == 8 and int(lstm["k_c"]) == (2**31 - 1) // largest < (2**31 - 1) // 128
    assert prover.audit(certificate, graph).verdict == "proved"
    assert prover.audit(replaced(certificate, [*FIRST, "mac", "a_bits"], ["2"]), graph, timeout=10).verdict == "refuted"
