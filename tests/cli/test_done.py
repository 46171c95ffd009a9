"""The main jobs from end to end, on the published files."""

import json

import numpy as np

from tests.support.documents import EXAMPLES, json_objects, replaced


def test_all_the_vectors_pass_until_one_value_is_changed(prove, shared, tmp_path):
    path = shared / "data/wai/subpos_split.vectors"
    ran = prove("conform", path)
    assert ran.code == 0 and "32 of 32 vectors pass" in ran.out
    value = [1, "decodes", 0, "expect", "outputs", 3, "data", 5]
    vectors = replaced(json_objects(path.read_text()), value, lambda old: str(int(old) + 1))
    (tmp_path / "changed").write_text(" ".join(map(json.dumps, vectors)))
    ran = prove("conform", "changed", "--json")
    assert (ran.code, ran.report["passed"]) == (1, 31)
    assert [failure["id"] for failure in ran.report["failures"]] == [vectors[1]["id"]]


def test_the_sample_certificate_is_consistent_until_a_k_c_is_changed(prove, shared, tmp_path):
    path = shared / "data/wai/int_synth.cert.json"
    ran = prove("audit", path)
    assert ran.code == 3 and ran.says("consistent", "set_sha256 is not checked")
    changed = replaced(json.loads(path.read_text()), ["graphs", 0, "nodes", 2, "k_c"], "20555")
    (tmp_path / "changed").write_text(json.dumps(changed))
    ran = prove("audit", "changed")
    assert ran.code == 1 and ran.says("k_c is 20555")


def test_a_graph_with_the_samples_figures_but_another_hash_is_not_proved(prove, shared):
    ran = prove("audit", shared / "data/wai/int_synth.cert.json", EXAMPLES / "synth.whg", "--json")
    assert ran.code == 1 and {claim["verdict"] for claim in ran.report["claims"]} == {"proved"}
    assert "graph_sha256" in ran.report["reason"]


def test_certify_writes_the_canonical_form_and_audit_proves_it(prove, tmp_path):
    assert prove("certify", EXAMPLES / "synth.whg", "-o", "own.json").code == 0
    text = (tmp_path / "own.json").read_text()
    assert text == json.dumps(json.loads(text, parse_int=str), sort_keys=True, separators=(",", ":"))
    assert prove("audit", "own.json", EXAMPLES / "synth.whg").code == 0


def test_the_anomaly_detector_needs_22_bits(prove, shared):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    model = shared / "data/models/mlperf_anomaly.tflite"
    assert prove("convert", model, "-o", "anomaly.whg").code == 0
    assert prove("anomaly.whg", "--bits", 22).code == 0
    ran = prove("anomaly.whg", "--bits", 21, "--json")
    first, *others = ran.report["claims"]
    assert (ran.code, first["verdict"], [claim["verdict"] for claim in others]) == (1, "refuted", ["proved"] * 9)

    runtime = Interpreter(
        str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    runtime.allocate_tensors()
    (source,) = runtime.get_input_details()
    runtime.set_tensor(source["index"], np.load(first["counterexample"])[source["name"]])
    runtime.invoke()
    x, weights, bias = (runtime.get_tensor(i).astype(np.int64) for i in runtime._get_ops_details()[0]["inputs"])
    sums = (x - source["quantization"][1]) @ weights.T + bias
    value = sums[0, first["failure"]["channel"]]
    assert value == int(first["failure"]["value"])
    assert not -(2**20) <= value < 2**20 and -(2**21) <= value < 2**21
