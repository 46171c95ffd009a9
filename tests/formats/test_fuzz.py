"""Damaged files go through the whole command. Any verdict will do, but no crash and no huge allocation."""

import io
import json
import tracemalloc

import numpy as np
import pytest

from prover.formats import whg
from tests.support.documents import (
    EXAMPLES,
    command,
    every_operator,
    json_objects,
    replaced,
    with_extension,
    with_parameters,
)
from tests.support.networks import Network, seeded

MOST_BYTES = 400 << 20
NUMBERS = [0, 1, -1, 2, 3, -4, 63, 64, 255, 4000, 2**20, 2**28, 2**31, -(2**31), 2**63 - 1, -(2**63), 2**64 - 1]
ODDITIES = [None, True, 0.5, float("inf"), float("nan"), "", "int8", "float32", "bool", "\x1b[0m\n", [], {}, [[]]]


def with_damaged_bytes(rng, data):
    at = rng.randrange(len(data))
    patch = rng.choice([rng.randbytes(1), bytes([data[at] ^ 1 << rng.randrange(8)]), b"\xff" * 4, bytes(4), b""])
    return data[:at] + patch + data[at + rng.choice([len(patch)] * 5 + [0, 7]) :]


def paths(document):
    yield []
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document))[:3]:
            yield from ([key, *rest] for rest in paths(document[key]))


def with_damaged_value(rng, document):
    """Mostly with a value of the same type, so that it gets past the parser."""

    def damaged(old):
        if rng.random() < 0.15 or isinstance(old, bytes):
            return rng.choice(ODDITIES)
        if isinstance(old, list):
            return rng.choice([old[1:], old * 2, old[::-1], old + old[:1]])
        if isinstance(old, dict):
            dropped = rng.choice([None, *old])
            return {key: value for key, value in old.items() if key != dropped}
        return not old if isinstance(old, bool) else (str if isinstance(old, str) else int)(rng.choice(NUMBERS))

    return replaced(document, rng.choice(list(paths(document))), damaged)


@pytest.fixture
def survives(tmp_path, capsys, monkeypatch):
    def run(data, *arguments):
        (tmp_path / "damaged").write_bytes(data)
        tracemalloc.start()
        try:
            ran, peak = command(capsys, *arguments), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert ran.code in (0, 1, 3) or ran.refuses(), ran.err
        assert peak < MOST_BYTES and "not enough memory" not in ran.err

    monkeypatch.chdir(tmp_path)
    return run


def one_operator(rng):
    """Alone, so that no later node refuses what the damage does to its shape."""
    shape = rng.choice([(4, 4, 4), (4, None, None)])
    operator, operands, arguments = rng.choice(every_operator((2, *shape[1:])).steps)
    shape = shape if operator == "pixel_shuffle" else (1, 4, 4) if operator == "reshape" else (2, *shape[1:])
    return Network([(shape, -8, 7)], [(operator, [0] * len(operands), arguments)]).graph


def prove(rng):
    return "damaged", "--timeout", 0.5, *rng.choice([(), ("--bits", 6), ("--profile", "npu")])


@seeded(100)
@pytest.mark.slow
def test_graph_bytes(survives, rng):
    survives(with_damaged_bytes(rng, whg.write(one_operator(rng))), *prove(rng))


@seeded(100)
@pytest.mark.slow
def test_operator_parameters(survives, rng):
    graph = one_operator(rng)
    if (operator := graph.nodes[0].operator).name != "subpos_split":  # whose parameters are plain bytes
        survives(with_parameters(whg.write(graph), operator, lambda old: with_damaged_value(rng, old)), *prove(rng))


@seeded(60)
def test_the_extension(survives, rng):
    if b"WHGX" in (data := whg.write(one_operator(rng))):
        survives(with_extension(data, lambda old: with_damaged_value(rng, old)), *prove(rng))


def damaged_json(rng, document):
    if rng.random() < 0.2:
        return with_damaged_bytes(rng, json.dumps(document).encode())
    return json.dumps(with_damaged_value(rng, document)).encode()


@seeded(40)
@pytest.mark.slow
def test_certificates(survives, rng):
    data = damaged_json(rng, json.loads((EXAMPLES / "synth.cert.json").read_text()))
    survives(data, "audit", "damaged", *rng.choice([(), (EXAMPLES / "synth.whg",)]), "--timeout", 0.5)


@seeded(60)
def test_vectors(survives, shared, rng):
    vector = rng.choice(json_objects((shared / "data/wai/subpos_split.vectors").read_text()))
    graph = with_damaged_bytes(rng, bytes.fromhex(vector["graph"])).hex()
    data = rng.choice([damaged_json(rng, vector), json.dumps(vector | {"graph": graph}).encode()])
    survives(data, "conform", "damaged", "--timeout", 0.5)


@seeded(100)
def test_arrays(survives, rng):
    array = np.arange(4).astype(rng.choice(["i8", "i8", "u1", ">u8", "?", "f2", "c8", "U3", "M8[s]", "i1,i1"]))
    rng.choice([np.save, np.savez, np.savez_compressed])(file := io.BytesIO(), array)
    data = with_damaged_bytes(rng, file.getvalue()) if rng.random() < 0.9 else file.getvalue()
    survives(data, "run", EXAMPLES / "needle.whg", "damaged", "-o", "outputs.npz")
