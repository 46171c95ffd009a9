"""The published models that have state: their streams on the real runtimes, and their verdicts."""

import json

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import prover
from prover.cli import execute
from tests.support.tflite_runtimes import RUNTIMES, read
from tests.support.tflite_streams import assert_same_stream, run_stream, seeded_stream

PROVED = ["published/mww_v2_okay_nabu", "published/mww_v2_vad", "models/tflm_dtln", "published/tflm_trained_lstm_int8"]
KEYWORD, LYRA = "published/tflm_keyword_scrambled", "published/lyra_soundstream_encoder"


def path_of(shared, name):
    return shared / "data" / f"{name}.tflite"


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", [*PROVED, KEYWORD])
def test_a_stream_is_the_runtimes(shared, name, runtime):
    data = path_of(shared, name).read_bytes()
    graph = read(data, runtime)
    assert all(node.operator.modelled for node in graph.nodes)
    assert_same_stream(data, graph)


@pytest.mark.parametrize("name", PROVED)
def test_it_is_proved_for_every_stream(shared, name):
    report = prover.prove(path_of(shared, name), runtime=["micro", "litert"])
    assert report.verdict == "proved" and not report.to_dict()["assumptions"]


@pytest.mark.slow
def test_lyra_is_the_runtimes_through_its_float_layers(shared):
    data = path_of(shared, LYRA).read_bytes()
    graph = read(data)
    assert_same_stream(data, graph, seeded_stream(graph, 3))


def stored(data):
    """The main subgraph, and a way to get a constant's values."""
    tree = schema.ModelT.InitFromPackedBuf(data, 0)
    graph = tree.subgraphs[0]

    def values(index, dtype):
        tensor = graph.tensors[index]
        return tree.buffers[tensor.buffer].data.view(dtype).reshape(tensor.shape).astype(np.int64)

    return graph, values


def refuted(report, site):
    return [claim for claim in report.to_dict()["claims"] if claim["verdict"] == "refuted" and site in claim["site"]]


@pytest.mark.slow
def test_the_keyword_models_time_sums_overflow_on_the_runtime(shared, tmp_path):
    data = path_of(shared, KEYWORD).read_bytes()
    graph, values = stored(data)
    claims = refuted(prover.prove(path_of(shared, KEYWORD), out=tmp_path), "time.acc")
    assert len(claims) == 7
    for claim in claims:
        *_, times, _, state = graph.operators[claim["node"]].inputs
        weights = values(times, np.int16)
        memory = run_stream("micro", data, dict(np.load(claim["counterexample"])))[state][-1]
        sums = (memory.reshape(weights.shape) * weights).sum(1)
        assert sums[claim["failure"]["channel"]] == int(claim["failure"]["value"])
        assert not -(1 << 31) <= int(claim["failure"]["value"]) < 1 << 31


@pytest.mark.slow
def test_17_bits_are_too_few_behind_the_ring_buffers(shared, tmp_path):
    path = path_of(shared, "published/mww_v2_okay_nabu")
    data = path.read_bytes()
    graph, values = stored(data)
    claims = refuted(prover.prove(path, bits=17, runtime="litert", out=tmp_path, timeout=10), ".acc")
    layers = {graph.tensors[op.outputs[0]].name.decode(): op for op in graph.operators if len(op.outputs)}
    assert len(claims) > 1 and any(claim["failure"]["steps"] > 1 for claim in claims)
    for claim in claims:
        (x, weights, bias), channel = layers[claim["name"]].inputs, claim["failure"]["channel"]
        tensors = run_stream("litert", data, dict(np.load(claim["counterexample"])))
        centred = tensors[graph.tensors[x].name.decode()][-1].astype(int) - graph.tensors[x].quantization.zeroPoint[0]
        w = values(weights, np.int8)  # each layer's window covers its whole input
        terms = (
            (centred * w)[..., channel] if "DEPTHWISE" in claim["source_op"] else centred.ravel() * w[channel].ravel()
        )
        total = terms.sum() + values(bias, np.int32)[channel]
        assert total == int(claim["failure"]["value"]) and not -(1 << 16) <= total < 1 << 16


@pytest.mark.parametrize("name", ["svdf_overflow", "svdf_safe", "leaky_total_overflow", "leaky_total_safe"])
def test_a_published_case_gets_its_verdict(shared, tmp_path, capsys, name):
    folder = shared / "data" / "edges"
    (case,) = (case for case in json.loads((folder / "index.json").read_text()) if case["file"] == f"{name}.tflite")
    execute([str(folder / case["file"]), *case["args"], "--runtime", "micro", "--json", "--out", str(tmp_path)])
    report = json.loads(capsys.readouterr().out)
    assert report["verdict"] == case["verdict"]
    data = (folder / case["file"]).read_bytes()
    for claim in (claim for claim in report["claims"] if claim["verdict"] == "refuted"):
        last = [found[-1] for found in run_stream(report["runtime"], data, np.load(claim["counterexample"])).values()]
        assert any(int(claim["failure"]["held"]) in values for values in last)
