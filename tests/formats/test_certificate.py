"""Reading and writing `wai-ops/1 bounds`."""

import json

import pytest

from prover.formats.certificate import parse_certificate, read_certificate
from prover.formats.documents import canonical_json
from tests.support.documents import EXAMPLES, command, replaced

TEXT = (EXAMPLES / "synth.cert.json").read_text()
ACC = ["graphs", 0, "nodes", 0, "intermediates", "convT.acc"]


def changed(path, value):
    return json.dumps(replaced(json.loads(TEXT), path, value)).encode()


def test_the_sample_is_written_again_byte_for_byte(shared):
    path = shared / "data/wai/int_synth.cert.json"
    assert canonical_json(read_certificate(path)) == path.read_bytes()


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + json.dumps(json.loads(TEXT), indent=2).replace("\n", "\r\n").encode() + b"\r\n",
        json.dumps(dict(reversed(json.loads(TEXT).items()))).encode(),
        changed([*ACC, "hi"], 20902),
    ],
    ids=["from a Windows editor", "keys in another order", "a bare number"],
)
def test_other_spellings_mean_the_same(data, tmp_path):
    (tmp_path / "c.json").write_bytes(data)
    assert read_certificate(tmp_path / "c.json") == parse_certificate(TEXT)


def test_numbers_past_64_bits_are_exact():
    certificate = parse_certificate(changed([*ACC, "hi"], str(2**100 + 1)).decode())
    assert certificate.graphs[0].nodes[0].intermediates["convT.acc"].hi == 2**100 + 1


BAD_FILES = {
    "empty": (b"", ["empty"]),
    "cut": (TEXT[:500].encode(), ["not valid JSON", "column"]),
    "UTF-16": (TEXT.encode("utf-16"), ["UTF-8"]),
    "two of them": (TEXT.encode() * 2, ["one JSON value", "2"]),
    "deep": (b"[" * 100_000, ["nested"]),
    "a key twice": (TEXT.replace('"hi":"127"', '"hi":"1","hi":"127"').encode(), ["'hi'", "twice"]),
    "another kind": (changed(["certificate"], "wai-ops/2 bounds"), ["wai-ops/2 bounds"]),
    "no graph": (changed(["graphs"], []), ["no graph"]),
    "an unknown field": (changed([*ACC, "mean"], "0"), ["mean", "nodes[0].intermediates"]),
    "a missing field": (changed(ACC, {"lo": "0", "bits": "1"}), ["hi", "nodes[0].intermediates"]),
    "lo above hi": (changed([*ACC, "lo"], "30000"), ["node 0", "convT.acc", "lo 30000 is above hi 20902"]),
    "an empty input range": (changed(["graphs", 0, "inputs", 0, "lo"], "128"), ["input 0", "lo 128 is above hi 127"]),
    **{
        f"the number {str(number)[:9]!r}": (changed([*ACC, "hi"], number), ["nodes[0].intermediates", ".hi"])
        for number in ("20,902", "2e4", "0x10", "", 20902.5, True, None, "9" * 5000)
    },
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_certificate_gets_one_line(case, tmp_path, capsys):
    data, words = BAD_FILES[case]
    (tmp_path / "bad.json").write_bytes(data)
    ran = command(capsys, "audit", tmp_path / "bad.json")
    assert ran.refuses("bad.json", *words), ran
