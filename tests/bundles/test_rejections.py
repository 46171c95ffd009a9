"""Each way of forging a bundle, with its hashes mended, is rejected for its own reason."""

import contextlib
import io
import json
import random
from dataclasses import replace

import numpy as np
import pytest

from prover.formats import whg
from prover.formats.npz import pack_arrays
from prover.solver import Answer
from tests.support.bundles import copy_of, edit, mend, whg_check
from tests.support.documents import EXAMPLES, command


def reason(capsys, folder):
    capsys.readouterr()
    ran = command(capsys, "check", folder, "--json")
    assert (ran.code, ran.report["verdict"]) == (1, "rejected")
    return ran.report["reason"]


def array(values):
    return {"type": "array", "shape": np.shape(values), "values": np.ravel(values).tolist()}


def values_of(folder, entry):
    if "values" in entry:
        return np.reshape(entry["values"], entry["shape"])
    return np.load(io.BytesIO((folder / entry["file"]).read_bytes()))[entry["name"]].astype(np.int64)


def changed(folder, holder, key, change):
    holder[key] = array(change(values_of(folder, holder[key])))


def in_file(name, change):
    return lambda folder: edit(folder, name, lambda document: change(folder, document))


def last_certificate(change):
    return in_file("certificates.json", lambda folder, document: change(folder, document["certificates"][-1]))


def in_lines(change):
    return last_certificate(lambda folder, certificate: change(folder, certificate["method"]))


def tighter(folder, certificate):
    """Takes one end all the way to the other."""
    bounds, known = certificate["bounds"], certificate["known"]
    is_upper = (values_of(folder, bounds["hi"]) < values_of(folder, known["hi"])).any()
    bounds.update({"hi": bounds["lo"]} if is_upper else {"lo": bounds["hi"]})


def narrower_premises(folder, certificate):
    for _, premise in certificate["premises"]["items"]:
        premise["lo"] = premise["hi"]


def first_sums_range(folder, document):
    stages = json.loads((folder / "program.json").read_text())["program"]
    ranges = dict(map(tuple, document["ranges"]["items"]))
    changed(folder, ranges[[stage["op"] for stage in stages].index("dot")], "hi", lambda hi: hi - 1)


def heavier_weights(folder, document):
    stages = document["program"]
    (data,) = stages[next(stage for stage in stages if stage["op"] == "dot")["args"][1]]["params"]["items"]
    changed(folder, data, 1, lambda weights: 2 * weights)


def a_cycle(_, document):
    document["program"][-1]["args"][0] = len(document["program"]) - 1


def first_claim(**fields):
    return in_file("claims.json", lambda _, document: document["outcomes"][0]["claim"].update(fields))


def first_range(lo):
    return in_file("ranges.json", lambda _, document: document["ranges"]["items"][0][1].update(lo=lo))


def no_error(folder, lines):
    for _, ramp in lines["ramps"]["items"]:
        changed(folder, ramp["error"], "hi", lambda error: error - (1 << ramp["scale"]))  # noqa: B023


def no_ramps(_, lines):
    for each in lines["ramps"], *(tree["slopes"] for tree in lines["trees"]):
        each["items"] = []


def one_row_fewer(folder, lines):
    lines["rows"].pop()
    for entry in (entry for tree in lines["trees"] for entry in tree["slopes"]["items"]):
        changed(folder, entry, 1, lambda slopes: slopes[:, :-1])


def rows_as_a_mask(_, lines):
    lines["rows"] = [[bool(channel), side] for channel, side in lines["rows"]]


def first_tree(change):
    return in_lines(lambda folder, lines: changed(folder, lines["trees"][0], "splits", change))


def an_example(values):
    def change(folder):
        (folder / "counterexamples/0.npz").write_bytes(pack_arrays({"0": values}))
        mend(folder)

    return change


def no_counterexample(_, document):
    document["counterexamples"] = []


def overruled(folder):
    """A reader of `claims.json` sees a false claim, and a later file holds the true one."""
    outcomes = json.loads((folder / "claims.json").read_text())["outcomes"]
    first_claim(limit=[0, 0])(folder)
    edit(folder, "certificates.json", lambda document: document.update(outcomes=outcomes))


NO_CERTIFICATES = in_file("certificates.json", lambda _, document: document.update(certificates=[]))
IN_THE_EVIDENCE = [
    ("bounds", in_file("ranges.json", first_sums_range), "(dot, node 0) does not follow from those before"),
    ("bounds", in_file("ranges.json", lambda _, d: d["ranges"]["items"].pop()), "not every stage has a range"),
    ("bounds", in_file("program.json", heavier_weights), "(terms, node 0) does not follow from those before"),
    ("bounds", in_file("program.json", a_cycle), "reads a stage that is not before it"),
    ("bounds", in_file("program.json", lambda _, d: d["program"][0].update(op="oracle")), "no primitive 'oracle'"),
    ("bounds", first_claim(limit=[0, 0]), "does not prove its claim"),
    ("bounds", first_claim(limit=[float("-inf"), 1e99]), "it is damaged: -inf has no place"),
    ("bounds", first_claim(after=array(0)), "must be of type int, not ndarray"),
    ("bounds", first_claim(site={"type": "map", "items": []}), "must be of type str, not dict"),
    ("bounds", first_range(array([[[True]]])), "an array holds no integers"),
    ("bounds", first_range(array([0]) | {"shape": [-1, -1, 1]}), "an array has another size"),
    ("bounds", first_range(array([0]) | {"shape": [1, 1, 2]}), "an array has another size"),
    ("bounds", in_file("ranges.json", lambda _, d: d["ranges"]["items"].append("ab")), "of a map is no pair"),
    ("bounds", overruled, "it states something twice"),
    ("cone", NO_CERTIFICATES, "does not follow from those before"),
    ("cone", last_certificate(tighter), "can pass its bound in its cone"),
    ("cone", last_certificate(narrower_premises), "can pass its bound in its cone"),
    ("cone", last_certificate(lambda _, c: c.update(stage=10**6)), "the stage of a certificate cannot be 1000000"),
    ("cone", last_certificate(lambda _, c: c.update(method="trust")), "cannot be 'trust'"),
    ("cone", last_certificate(lambda _, c: c.update(sizes=[])), "it covers no size"),
    ("cone", last_certificate(lambda _, c: c.update(known=c["bounds"])), "does not follow from those before"),
    ("enumeration", last_certificate(tighter), "some values of its cone's leaves take element 0"),
    ("enumeration", last_certificate(narrower_premises), "does not meet a premise"),
    ("enumeration", last_certificate(lambda _, c: c.update(leaves=[c["stage"]])), "holds nothing"),
    (
        "every-input",
        last_certificate(lambda _, c: c["bounds"].update(lo=array([1]), hi=array([2]))),
        "out of its range",
    ),
    ("linear", last_certificate(tighter), "pass its bound"),
    ("linear", in_lines(no_error), "does not enclose it"),
    ("linear", in_lines(lambda _, lines: lines["ramps"].update(items=[])), "which is no ramp"),
    ("linear", in_lines(no_ramps), "neither linear, nor a ramp, nor a leaf"),
    ("linear", in_lines(lambda _, lines: lines["rows"].pop()), "must have two slopes for each row"),
    ("linear", in_lines(one_row_fewer), "has no lines"),
    ("linear", in_lines(rows_as_a_mask), "must be of type int, not bool"),
    ("linear", in_lines(lambda _, lines: lines.update(uses=array([-1]))), "goes below 0"),
    ("split", first_tree(lambda splits: np.array([-1])), "pass its bound"),
    ("split", first_tree(lambda splits: splits[:-1]), "leave a box out"),
    ("refuted", an_example(np.zeros((2, 5, 5), np.int64)), "the counterexample does not break convT.acc of node 0"),
    ("refuted", an_example(np.full((2, 5, 5), 1 << 20)), "lies outside the range of its input"),
    ("refuted", in_file("claims.json", no_counterexample), "a counterexample is missing"),
    ("refuted", lambda folder: edit(folder, "manifest.json", lambda m: m.update(verdict="proved")), "it says proved"),
]


@pytest.mark.parametrize(("name", "forge", "words"), IN_THE_EVIDENCE, ids=[f"{n}: {w}" for n, _, w in IN_THE_EVIDENCE])
def test_false_evidence(bundles, capsys, tmp_path, name, forge, words):
    forge(folder := copy_of(bundles / name, tmp_path))
    assert words in reason(capsys, folder)
    code, out = whg_check(capsys, folder)
    assert code == 1 and out.startswith(f"{folder}: rejected: ") and words in out and out.count("\n") == 1


def in_graph(change):
    def forge(folder):
        (folder / "graph.whg").write_bytes(whg.write(change(whg.read((folder / "graph.whg").read_bytes()))))
        mend(folder)

    return forge


def a_weight(graph):
    index = next(i for i, tensor in enumerate(graph.tensors) if tensor.data is not None and tensor.data.ndim > 1)
    return graph.with_tensor(index, data=np.full_like(graph.tensors[index].data, 127))


def a_narrow_input(_, document):
    document["assumptions"] = [["input-range", "all is well"]]


NOT_ABOUT_THE_QUESTION = [
    ("cone", in_graph(a_weight), "its program is not that of its graph"),
    ("bounds", in_graph(lambda g: replace(g, nodes=g.nodes[:-1], outputs=g.nodes[-2].outputs)), "its program is not"),
    ("bounds", in_file("claims.json", lambda _, d: d["outcomes"].pop()), "its claims are not those of its question"),
    ("bounds", first_claim(limit=[-(1 << 99), 1 << 99]), "its claims are not those of its question"),
    ("cone", in_file("statement.json", lambda _, d: d["request"].update(bits=4)), "its claims are not those"),
    ("cone", in_file("claims.json", a_narrow_input), "its assumptions are not those of its graph"),
    ("cone", in_file("claims.json", lambda _, d: d.update(question="--bits 4")), "does not state its question truly"),
    ("free", last_certificate(lambda _, c: c["sizes"].append(c["sizes"][0])), "do not stand for all"),
]


@pytest.mark.parametrize(("name", "forge", "words"), NOT_ABOUT_THE_QUESTION)
def test_true_evidence_for_something_else(bundles, capsys, tmp_path, name, forge, words):
    forge(folder := copy_of(bundles / name, tmp_path))
    assert words in reason(capsys, folder)


def test_mending_alone_changes_nothing(bundles, capsys, tmp_path):
    folder = copy_of(bundles / "cone", tmp_path)
    for name in "ranges.json", "claims.json", "certificates.json", "program.json", "statement.json":
        edit(folder, name, lambda _: None)
    assert whg_check(capsys, folder)[0] == command(capsys, "check", folder).code == 0


def test_a_missing_or_changed_file_is_named(bundles, capsys, tmp_path):
    folder = copy_of(bundles / "refuted", tmp_path)
    for name in json.loads((folder / "manifest.json").read_text())["files"]:
        kept = (folder / name).read_bytes()
        (folder / name).write_bytes(kept + b" ")
        assert reason(capsys, folder) == f"{name} differs from the manifest"
        (folder / name).unlink()
        assert whg_check(capsys, folder) == (1, f"{folder}: rejected: {name} is missing\n")
        (folder / name).write_bytes(kept)
    (folder / "manifest.json").unlink()
    assert whg_check(capsys, folder) == (2, f"{folder}: error: it is no proof bundle, for it has no manifest.json\n")


@pytest.mark.parametrize("name", ["linear", "refuted", "enumeration"])
def test_damage_of_any_kind_gets_one_line(bundles, capsys, tmp_path, name):
    folder, rng = copy_of(bundles / name, tmp_path), random.Random(name)
    for path in sorted(path for path in folder.glob("*.*") if path.name not in ("graph.whg", "statement.json")):
        kept = path.read_bytes()
        if len(kept) < 100:
            continue
        for data in kept[: rng.randrange(len(kept) - 9)], b"[]", b"\xff\xfe", b"[" * 10**5, b'{"files": 3}':
            path.write_bytes(data)
            if path.name != "manifest.json":
                mend(folder)
            code, out = whg_check(capsys, folder)
            assert code == 1 and "rejected: it is damaged" in out and out.count("\n") == 1, (path.name, data[:20])
        path.write_bytes(kept)
        mend(folder)


def test_damage_that_shows_last_gets_one_line(bundles, capsys, tmp_path):
    edit(folder := copy_of(bundles / "bounds", tmp_path), "claims.json", lambda d: d.update(assumptions=[3]))
    code, out = whg_check(capsys, folder)
    assert code == 1 and "rejected: an entry of the assumptions must be" in out and out.count("\n") == 1


def test_the_reported_forgery(shared, capsys):
    folder = shared / "data/mishaps"
    code, out = whg_check(capsys, folder / "forged.proof")
    assert code == 1 and "must be of type int, not bool" in out
    checked = command(capsys, "check", folder / "forged.proof", "--model", folder / "two.whg", "--bits", 16)
    assert checked.code == 1 and "rejected" in checked.out


def test_half_a_character_in_the_statement(bundles, capsys, tmp_path):
    edit(folder := copy_of(bundles / "bounds", tmp_path), "statement.json", lambda d: d.update(request="\ud800"))
    assert command(capsys, "check", folder).refuses("surrogates not allowed")


def test_a_terminal_that_lacks_a_letter_changes_no_verdict(bundles, capsys, tmp_path):
    folder = copy_of(bundles / "bounds", tmp_path / "\u00e9")
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")):
        assert whg_check(capsys, folder)[0] == 0


def test_a_forger_with_a_lying_solver_is_caught(capsys, tmp_path, monkeypatch):
    """Every file agrees with every other; only solving the queries shows the lie."""
    with monkeypatch.context() as lying:
        lying.setattr("prover.solver._answers", lambda requests, *_: [Answer("holds")] * len(requests))
        lying.setattr("prover.decide.attacks.Attacks.attack", lambda *_: None)
        assert command(capsys, EXAMPLES / "needle.whg", "--bits", 16, "--proof", tmp_path / "b").code == 0
    assert "can pass its bound in its cone" in reason(capsys, tmp_path / "b")
