"""A bundle checks only if it is all there and says no more than its evidence shows."""

import hashlib
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import prover
from prover.analysis.facts import ConeBound
from prover.check import bundle, checker
from prover.formats import whg
from prover.formats.npz import pack_arrays
from prover.solver import Answer
from tests.support.documents import command

EXAMPLES = Path(__file__).resolve().parents[2] / "proofs" / "examples"


def correlated(seed=3):
    """Too many inputs to try, and a last sum that only linear bounds keep within 12 bits."""
    rng = np.random.default_rng(seed)
    net = prover.Builder()
    x = net.input([40], -100, 100)
    rows = rng.integers(-9, 10, (12, 40))
    hidden = net.clamp(net.dense(x, np.concatenate([rows, rows + np.eye(12, 40, dtype=int)]), 19000, shift=5), 0, 2000)
    return net.build(net.dense(hidden, [[1] * 12 + [-1] * 12]))


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    from prover.cli import execute

    folder = tmp_path_factory.mktemp("bundles")
    prover.save(correlated(), folder / "correlated.whg")
    net = prover.Builder()
    pair = net.relu(net.dense(net.input([2], 0, 99), [[1, 2]] * 2))
    prover.save(net.build(net.dense(pair, [[900, -900]])), folder / "small.whg")
    runs = {
        "bounds": (0, EXAMPLES / "synth.whg", "--profile", "npu"),
        "audit": (0, EXAMPLES / "synth.whg", "--cert", EXAMPLES / "synth.cert.json"),
        "cone": (0, EXAMPLES / "twins.whg", "--bits", 21),
        "every-input": (0, folder / "small.whg", "--bits", 10),
        "linear": (0, folder / "correlated.whg", "--profile", folder / "last.toml"),
        "refuted": (1, EXAMPLES / "synth.whg", "--bits", 15),
    }
    (folder / "last.toml").write_text('[[rule]]\nnodes = [2]\nstages = ["acc"]\nbits = 12\n')
    for name, (code, *arguments) in runs.items():
        assert execute([*map(str, arguments), "--proof", str(folder / name), "--out", str(folder / "out")]) == code
    return folder


def copy_of(bundles, name, tmp_path):
    return Path(shutil.copytree(bundles / name, tmp_path / name))


def mend(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "manifest.json"]
    manifest["files"] = {p.relative_to(folder).as_posix(): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}
    (folder / "manifest.json").write_text(json.dumps(manifest))


def edit(folder, name, change):
    document = json.loads((folder / name).read_text())
    change(document)
    (folder / name).write_text(json.dumps(document, indent=1, sort_keys=True) + "\n")


@pytest.mark.parametrize("name", ["bounds", "audit", "cone", "every-input", "linear"])
def test_every_way_of_proving_leaves_evidence_that_checks(bundles, capsys, name):
    methods = {fact["method"] for fact in json.loads((bundles / name / "facts.json").read_text())}
    assert name in methods or (name in ("bounds", "audit") and not methods)
    assert command(capsys, "check", bundles / name).code == 0


def test_the_same_run_writes_the_same_bytes(bundles, capsys, tmp_path):
    command(capsys, bundles / "correlated.whg", "--profile", bundles / "last.toml", "--proof", tmp_path / "again")
    assert bundle.read_bundle(tmp_path / "again") == bundle.read_bundle(bundles / "linear")


def test_a_refuted_run_checks_as_refuted_by_replay(bundles, capsys):
    ran = command(capsys, "check", bundles / "refuted", "--json")
    assert ran.code == 1
    assert ran.report["findings"] == []
    assert ran.report["claims"][0]["verdict"] == "refuted"


def test_an_unknown_run_checks_as_unknown(capsys, tmp_path, shared):
    model = shared / "data/models/tflm_dtln.tflite"
    assert command(capsys, model, "--proof", tmp_path / "b").code == 3
    assert command(capsys, "check", tmp_path / "b", "--model", model).code == 3
    edit(tmp_path / "b", "manifest.json", lambda manifest: manifest.update(verdict="proved"))
    assert command(capsys, "check", tmp_path / "b").code == 1


def test_model_ties_the_bundle_to_its_file(bundles, capsys):
    assert command(capsys, "check", bundles / "cone", "--model", EXAMPLES / "twins.whg").code == 0
    ran = command(capsys, "check", bundles / "cone", "--model", EXAMPLES / "needle.whg")
    assert ran.code == 1
    assert "is not about" in ran.out


def test_claim_options_tie_the_bundle_to_a_question(bundles, capsys):
    for name, right, wrong in [
        ("cone", ["--bits", 21], ["--bits", 20]),
        ("bounds", ["--profile", "npu"], ["--profile", "acc32"]),
        ("audit", ["--cert", EXAMPLES / "synth.cert.json"], ["--cert", EXAMPLES / "synth.wrong.cert.json"]),
    ]:
        assert [command(capsys, "check", bundles / name, *options).code for options in (right, wrong)] == [0, 1]


def test_a_weak_profile_cannot_pass_for_a_built_in_one(capsys, tmp_path):
    (weak := tmp_path / "acc32.toml").write_text('[[rule]]\nstages = ["acc"]\nbits = 200\n')
    assert command(capsys, EXAMPLES / "twins.whg", "--profile", weak, "--proof", tmp_path / "b").code == 0
    assert command(capsys, "check", tmp_path / "b").code == 3
    assert command(capsys, "check", tmp_path / "b", "--profile", weak).code == 0


def _graph_edit(folder, change):
    (folder / "graph.whg").write_bytes(whg.write(change(whg.read((folder / "graph.whg").read_bytes()))))


def a_weight(folder, rng):
    def change(graph):
        index = rng.choice([i for i, t in enumerate(graph.tensors) if t.data is not None and t.data.ndim > 1])
        return graph.with_tensor(index, data=np.full_like(graph.tensors[index].data, 127))

    _graph_edit(folder, change)


def a_node_dropped(folder, rng):
    _graph_edit(folder, lambda g: replace(g, nodes=g.nodes[:-1], outputs=g.nodes[-2].outputs))


def a_range(folder, rng):
    def change(ranges):
        entry = rng.choice(ranges)
        entry["hi"] = str(int(entry["hi"]) - 1)

    edit(folder, "ranges.json", change)


def a_claim_dropped(folder, rng):
    edit(folder, "claims.json", lambda claims: claims.pop(rng.randrange(len(claims))))


def a_claim_tightened(folder, rng):
    edit(folder, "claims.json", lambda claims: rng.choice(claims)["required"].update(hi="0"))


def a_harder_question(folder, rng):
    edit(folder, "statement.json", lambda statement: statement["request"].update(bits=4))


def _a_query(folder, rng, kind):
    return rng.choice(sorted((folder / kind).iterdir()))


def a_trivial_query(folder, rng):
    _a_query(folder, rng, "queries").write_text("(set-logic QF_BV)\n(check-sat)\n(assert false)\n(check-sat)\n")


def contradictory_assumptions(folder, rng):
    path = _a_query(folder, rng, rng.choice(["queries", "lemmas"]))
    path.write_text(path.read_text().replace("(check-sat)", "(assert false)\n(check-sat)", 1))


def a_query_dropped(folder, rng):
    _a_query(folder, rng, "queries").unlink()


ALTERATIONS = [
    a_weight, a_node_dropped, a_range, a_claim_dropped, a_claim_tightened, a_harder_question, a_trivial_query,
    contradictory_assumptions, a_query_dropped,
]  # fmt: skip


@pytest.mark.parametrize("alter", ALTERATIONS)
@pytest.mark.parametrize("name", ["bounds", "cone", "linear"])
def test_an_altered_bundle_with_mended_hashes_is_rejected(bundles, capsys, tmp_path, name, alter):
    folder = copy_of(bundles, name, tmp_path)
    alter(folder, random.Random(f"{name} {alter.__name__}"))
    mend(folder)
    assert command(capsys, "check", folder).code in (1, 2)


def test_mending_alone_changes_nothing(bundles, capsys, tmp_path):
    folder = copy_of(bundles, "cone", tmp_path)
    edit(folder, "ranges.json", lambda ranges: None)
    mend(folder)
    assert command(capsys, "check", folder).code == 0


def test_deleting_any_one_file_is_noticed(bundles, capsys, tmp_path):
    folder = copy_of(bundles, "every-input", tmp_path)
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        kept, manifest = path.read_bytes(), (folder / "manifest.json").read_bytes()
        path.unlink()
        assert command(capsys, "check", folder).code in (1, 2), path
        if path.name != "manifest.json" and path.parent.name != "lemmas":
            mend(folder)
            assert command(capsys, "check", folder).code in (1, 2), path
        path.write_bytes(kept)
        (folder / "manifest.json").write_bytes(manifest)


def test_a_counterexample_that_breaks_nothing_is_rejected(bundles, capsys, tmp_path):
    folder = copy_of(bundles, "refuted", tmp_path)
    (folder / "counterexamples/0.npz").write_bytes(pack_arrays({"0": np.zeros((2, 3, 3), np.int64)}))
    mend(folder)
    assert "does not break" in command(capsys, "check", folder).out


def test_a_forger_with_a_lying_solver_is_caught(capsys, tmp_path, monkeypatch):
    """Every file agrees with every other; only solving the queries shows the lie."""
    with monkeypatch.context() as lying:
        lying.setattr("prover.solver.solve", lambda *_, **__: Answer("holds"))
        lying.setattr("prover.decide.attacks.Attacks.attack", lambda *_: None)
        assert command(capsys, EXAMPLES / "needle.whg", "--bits", 16, "--proof", tmp_path / "b").code == 0
    ran = command(capsys, "check", tmp_path / "b")
    assert ran.code == 1
    assert "is not shown to stay" in ran.out


@pytest.mark.parametrize("field", [{"stage": 10**6}, {"bound": "-5"}, {"enumerated": True}, {"start": 10**6}])
def test_a_false_fact_is_rejected(bundles, capsys, tmp_path, field):
    folder, tag = copy_of(bundles, "cone", tmp_path), ConeBound.__struct_config__.tag
    edit(
        folder, "facts.json", lambda facts: next(f for f in facts if f["method"] == tag and f["side"] > 0).update(field)
    )
    mend(folder)
    assert command(capsys, "check", folder).code == 1


def test_a_bundle_replaces_only_a_bundle(bundles, capsys, tmp_path):
    folder = copy_of(bundles, "refuted", tmp_path)
    assert command(capsys, EXAMPLES / "synth.whg", "--proof", folder).code == 0
    assert not (folder / "counterexamples").exists()
    (folder / "notes.txt").write_text("mine")
    assert command(capsys, EXAMPLES / "synth.whg", "--proof", folder).refuses("in use")
    assert (folder / "notes.txt").read_text() == "mine"


def test_what_cvc5_does_not_settle_is_named_and_not_passed(bundles, capsys, monkeypatch):
    monkeypatch.setattr(checker, "_CVC5_SECONDS", 0.2)
    monkeypatch.setattr(checker, "lemmas", lambda real=checker.lemmas: {n: real()[n] for n in ["divide_law_dividend"]})
    ran = command(capsys, "check", bundles / "every-input", "--solver", "cvc5", "--json")
    assert ran.code == 3
    assert "lemmas/divide_law_dividend.smt2 is not cross-checked" in ran.report["findings"][-1]["message"]


@pytest.mark.slow
def test_cvc5_confirms_the_queries(bundles, capsys, monkeypatch):
    monkeypatch.setattr(checker, "lemmas", lambda real=checker.lemmas: {"less": real()["less"]})
    assert command(capsys, "check", bundles / "bounds", "--solver", "cvc5").code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        *(f"models/mlperf_{name}.tflite" for name in ("anomaly", "kws", "resnet8", "vww")),
        "tosa/net_cnn_int8/graph.tosa",
    ],
)
def test_bundles_of_published_models_check(capsys, tmp_path, shared, model):
    assert command(capsys, shared / "data" / model, "--proof", tmp_path / "b").code == 0
    assert command(capsys, "check", tmp_path / "b", "--model", shared / "data" / model).code == 0


@pytest.mark.parametrize("name", ["cone", "linear", "refuted"])
def test_stored_bundles_of_version_1_still_check(capsys, tmp_path, name):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "version1.tar.xz", tmp_path, filter="data")
    report = command(capsys, "check", tmp_path / name, "--json").report
    assert (report["verdict"], report["findings"]) == ("refuted" if name == "refuted" else "proved", [])
