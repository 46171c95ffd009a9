"""WAI's conformance vectors, and `prove conform`."""

import json

import pytest

from prover.formats.vectors import parse_vectors
from tests.support.documents import command, json_objects, replaced

OUTPUT = ["decodes", 0, "expect", "outputs", 2]


@pytest.fixture(scope="module")
def text(shared):
    return (shared / "data/wai/subpos_split.vectors").read_text()


@pytest.fixture
def conform(tmp_path, capsys):
    def run(*vectors):
        (tmp_path / "some.vectors").write_text("\n".join(map(json.dumps, vectors)))
        return command(capsys, "conform", tmp_path / "some.vectors")

    return run


def test_any_white_space_or_an_array_may_hold_the_vectors(text):
    objects, vectors = json_objects(text), parse_vectors(text)
    assert [vector.id for vector in vectors] == [vector["id"] for vector in objects]
    for other in json.dumps(objects), *(gap.join(map(json.dumps, objects)) for gap in ("", "\r\n\r\n", "\t")):
        assert parse_vectors(other) == vectors


def kind_of(vector):
    if vector["load"] != "ok":
        return "unloadable"
    if "refuse" in vector["decodes"][0]["expect"]:
        return "refused"
    return "plain" if "acc32" in vector["profiles"] else "wide"


@pytest.mark.parametrize(
    ("kind", "path", "value", "words"),
    [
        ("plain", [*OUTPUT, "data", 1], lambda old: str(int(old) + 1), "output 2 at [0, 0, 1]"),
        ("wide", [*OUTPUT, "data", 0], lambda old: str(int(old) + 2**64), "output 2 at [0, 0, 0]"),
        ("plain", [*OUTPUT, "shape"], lambda old: old[::-1], "output 2: expected shape"),
        ("plain", OUTPUT[:-1], lambda old: old[:3], "expected 3 outputs"),
        ("plain", ["decodes", 0, "expect"], {"refuse": "geometry_mismatch"}, "the graph runs"),
        ("plain", ["decodes", 0, "inputs", 0, "data", 0], "99999", "outside its range"),
        ("plain", ["load"], "model_mismatch", "the graph loads"),
        ("plain", ["profiles"], ["acc64"], "acc32 is not listed"),
        ("wide", ["profiles"], ["acc32", "acc64"], "acc32 is listed"),
        ("unloadable", ["load"], "ok", "got model_mismatch"),
        ("refused", ["decodes", 0, "expect", "refuse"], "model_mismatch", "got geometry_mismatch"),
    ],
)
def test_a_wrong_expectation_is_named(kind, path, value, words, text, conform):
    vector = next(vector for vector in json_objects(text) if kind_of(vector) == kind)
    ran = conform(vector, replaced(vector, path, value))
    assert ran.code == 1 and words in ran.out and "1 of 2 vectors passes" in ran.out, ran


@pytest.mark.parametrize(("path", "value"), [(["decodes", 0, "scalars"], ["1"]), (["profiles"], lambda p: [*p, "dsp"])])
def test_what_has_no_known_meaning_does_not_pass(path, value, text, conform):
    assert conform(replaced(json_objects(text)[0], path, value)).code == 3


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (["graph"], "WHG1", "hexadecimal"),
        ([*OUTPUT, "shape"], ["4000000000"] * 3, "do not fill"),
        ([*OUTPUT, "data", 0], "1.5", "data[0]"),
        (["decodes", 0, "expect"], {}, "either"),
        (["note"], "", "note"),
    ],
)
def test_a_bad_vector_gets_one_line(path, value, words, text, conform):
    vector = json_objects(text)[0]
    ran = conform(vector, replaced(vector, path, value))
    assert ran.refuses("some.vectors", "vector 1", words), ran


def test_no_vector_is_no_pass(conform):
    assert conform([]).refuses("no vector")
