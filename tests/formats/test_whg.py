"""WHG1 files: WAI's samples, this project's extension, and damaged ones."""

import random
import struct

import pytest

import prover
from prover.formats import whg
from tests.support import reference
from tests.support.documents import STORED, command, every_operator, json_objects, replaced, with_extension
from tests.support.documents import with_parameters as changed_parameters
from tests.support.networks import as_array, random_network, seeded


def packed(nodes=((0x85, [0], [1]),), tensors=2, lo=-5, hi=5):
    """A file laid out by hand, as the manual describes it: one input, and the last tensor as the output."""
    header = b"WHG1" + struct.pack("<BBHIIHH4xI32x", 1, 1, 0, tensors, len(nodes), 1, 1, 1 << 26)
    records = [struct.pack("<IBBHqq", 3, 0x80, 2, 0, lo, hi)] + [struct.pack("<IBB18x", 3, 0x80, 0)] * (tensors - 1)
    for opcode, inputs, outputs in nodes:
        ids = [*inputs, *outputs]
        records.append(struct.pack(f"<BBBx{len(ids)}II", opcode, len(inputs), len(outputs), *ids, 1) + b"\x80")
    return header + struct.pack("<II", 0, tensors - 1) + b"".join(records)


def patched(offset, new):
    return packed()[:offset] + new + packed()[offset + len(new) :]


def assert_runs_as(network, graph):
    (inputs,) = network.sample(network.sizes[-1], random.Random(0))
    outputs = prover.run(graph, {"0": as_array(inputs)})
    assert [reference.tensor(output.tolist()) for output in outputs.values()] == network.run([inputs])[0][1:]


def test_the_samples_that_load_are_saved_byte_for_byte(shared):
    vectors = json_objects((shared / "data/wai/subpos_split.vectors").read_text())
    files = [bytes.fromhex(vector["graph"]) for vector in vectors if vector["load"] == "ok"]
    assert len(files) > 20
    assert [whg.write(whg.read(data)) for data in files] == files


def test_a_graph_that_needs_no_extension_has_none():
    net = prover.Builder()
    assert whg.write(net.build(net.relu(net.input(3, -5, 5)))) == packed()


@seeded(40)
def test_round_trips(rng):
    graph = random_network(rng, free=rng.random() < 0.5, huge=True).graph
    data = whg.write(graph)
    again = whg.read(data)
    assert whg.write(again) == data
    assert [vars(node) for node in again.nodes] == [vars(node) for node in graph.nodes]
    for ours, theirs in zip(again.tensors, graph.tensors, strict=True):
        assert (ours.dtype, ours.shape, ours.limit) == (theirs.dtype, theirs.shape, theirs.limit)
        assert ours.data is theirs.data is None or ours.data.tolist() == theirs.data.tolist()


def test_names_are_kept(tmp_path):
    net = prover.Builder()
    prover.save(net.build(net.relu(net.input([2], -1, 1, name="größe/x:0"), name="y")), tmp_path / "g.whg")
    assert prover.run(tmp_path / "g.whg", {"größe/x:0": [-1, 1]})["y"].tolist() == [0, 1]


def test_a_file_of_the_first_release_keeps_its_meaning():
    assert_runs_as(every_operator(), prover.load(STORED / "version1.whg"))


def test_a_graph_is_still_written_as_it_was_so_that_certificates_keep_their_hash():
    assert whg.write(every_operator().graph) == (STORED / "version1.whg").read_bytes()


def test_a_file_with_assumptions_keeps_them():
    data = (STORED / "version2.whg").read_bytes()
    graph = whg.read(data)
    assert [(a.kind, a.text) for a in graph.assumptions] == [
        ("shape", "input 'x' has shape 2x3x4"),
        ("input-range", "input 'x' lies in -2..3"),
    ]
    assert prover.run(graph, {"x": [[[-2, 0, 1, 3]] * 3] * 2})["y"].tolist() == [[[0, 0, 1, 3]] * 3] * 2
    assert whg.write(graph) == data


def test_a_file_with_state_keeps_it():
    """The state starts at 7, and each step makes it `(15 * total + 16 * x) >> 4`."""
    data = (STORED / "version2_state.whg").read_bytes()
    graph = whg.read(data)
    assert [(a.kind, a.text) for a in graph.assumptions] == [("input-range", "input 'x' lies in 0..1000")]
    assert prover.run(graph, {"x": [[1000], [0], [16]]})["y"].tolist() == [[1006], [943], [900]]
    assert whg.write(graph) == data


def test_a_file_with_subjects_and_checks_keeps_them():
    """A RESHAPE from scale 0.5 to 0.25, which hands its values on as they are."""
    data = (STORED / "version3.whg").read_bytes()
    graph = whg.read(data)
    assert [(a.kind, a.text, a.subject) for a in graph.assumptions] == [("shape", "it has one row", "t0")]
    assert prover.run(graph, {"t0": [[0, 1]]})["t2"].tolist() == [[0], [1]]
    assert [claim.site for claim in prover.prove(graph).claims if claim.verdict == "refuted"] == ["meaning.steps"]
    assert whg.write(graph) == data


def test_a_file_of_the_first_release_is_saved_again_byte_for_byte():
    assert whg.write(prover.load(STORED / "version1.whg")) == (STORED / "version1.whg").read_bytes()


def test_nodes_may_be_stored_in_any_order():
    graph = whg.read(packed([(0x85, [1], [2]), (0x88, [0, 0], [1])], tensors=3))
    assert prover.run(graph, {"0": [[[-2]], [[3]], [[5]]]})["2"].ravel().tolist() == [0, 6, 10]


def extended(path, value):
    return with_extension(whg.write(every_operator().graph), lambda extension: replaced(extension, path, value))


def assuming(kind):
    data = (STORED / "version2.whg").read_bytes()
    return with_extension(data, lambda extension: replaced(extension, ["assumptions", 0, "kind"], kind))


def reparametrised(node, path, value):
    graph = every_operator().graph
    return changed_parameters(whg.write(graph), graph.nodes[node].operator, lambda old: replaced(old, path, value))


BAD_FILES = {
    "empty": (lambda: b"", ["empty"]),
    "cut in the header": (lambda: packed()[:30], ["cut", "header", "offset 0"]),
    "cut in a node": (lambda: packed()[:-3], ["cut", "node 0", "offset 128"]),
    "cut in the extension": (lambda: whg.write(every_operator().graph)[:-1], ["cut", "the extension", "offset"]),
    "another kind of file": (lambda: b"GIF89a" * 20, ["not a WHG", "GIF89a"]),
    "a later format": (lambda: patched(3, b"2"), ["WHG2", "offset 0"]),
    "a later version": (lambda: patched(4, b"\2"), ["format version 2", "offset 4"]),
    "flags": (lambda: patched(6, b"\1"), ["flags 1", "offset 6"]),
    "a reserved block": (lambda: patched(59, b"\1"), ["reserved block", "offset 28"]),
    "too many tensors": (lambda: patched(8, b"\xff" * 4), ["4294967295 tensors", "offset 8"]),
    "too many nodes": (lambda: patched(12, b"\xff" * 4), ["4294967295 nodes", "offset 12"]),
    "too many inputs": (lambda: patched(16, b"\xff" * 2), ["input list", "offset 60"]),
    "too many parameter bytes": (lambda: patched(128, b"\xff" * 4), ["node 0's parameters", "4294967295"]),
    "too many channels": (lambda: patched(68, b"\xff" * 4), ["tensor 0", "offset 68", "elements"]),
    "no channels": (lambda: patched(68, bytes(4)), ["tensor 0", "0 channels"]),
    "an unknown policy": (lambda: patched(73, b"\1"), ["tensor 0", "policy 1"]),
    "lo above hi": (lambda: packed(lo=6), ["tensor 0", "offset 68", "lo 6 is above hi 5"]),
    "WAI's opcode": (lambda: packed([(0x16, [0], [1])]), ["node 0", "unknown opcode 0x16", "offset 116"]),
    "an unassigned opcode": (lambda: packed([(0x7F, [0], [1])]), ["node 0", "unknown opcode 0x7f"]),
    "an operator with no name": (lambda: packed([(0xFF, [0], [1])]), ["node 0", "bad parameters"]),
    "a cycle": (lambda: packed([(0x88, [0, 2], [1]), (0x85, [1], [2])], 3), ["cycle", "node 0, 1"]),
    "a node that feeds itself": (lambda: packed([(0x85, [1], [1])]), ["cycle", "node 0"]),
    "a missing tensor": (lambda: packed([(0x85, [7], [1])]), ["node 0", "tensor 7"]),
    "an undefined tensor": (lambda: packed([(0x85, [1], [2])], 3), ["node 0", "tensor 1", "nothing defines"]),
    "a tensor written twice": (lambda: packed([(0x85, [0], [1])] * 2), ["tensor 1", "more than one place"]),
    "too few operands": (lambda: packed([(0x88, [0], [1])]), ["node 0", "2 operands, not 1"]),
    "channels that disagree": (lambda: patched(92, b"\4"), ["node 0", "3x?x?", "4x?x?"]),
    "stray bytes": (lambda: packed() + bytes(20), ["stray bytes", "offset 133"]),
    "a later extension": (lambda: packed() + b"WHGX" + struct.pack("<IQ", 4, 0), ["version 4", "offset 133"]),
    "an unknown field": (lambda: extended(["colour"], 1), ["extension", "colour"]),
    "assumptions in version 1": (lambda: extended(["assumptions"], []), ["extension", "assumptions"]),
    "an unknown assumption": (lambda: assuming("luck"), ["extension", "luck"]),
    "short data": (lambda: extended(["tensors", 21, "data"], b"1"), ["tensor 21", "1 byte of data"]),
    "an unknown parameter": (lambda: reparametrised(0, ["colour"], 1), ["node 0 (conv)", "colour", "offset"]),
    "a stride of 0": (lambda: reparametrised(0, ["window", 0, "stride"], 0), ["node 0 (conv)", "stride"]),
    "a negative shift": (lambda: reparametrised(7, ["shift"], -1), ["node 7", "shift"]),
    "an empty clamp": (lambda: reparametrised(11, ["lo"], 101), ["node 11", "lo 101 is above hi 100"]),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_one_line_with_the_cause_and_the_place(case, tmp_path, capsys):
    make, words = BAD_FILES[case]
    (tmp_path / "bad.whg").write_bytes(make())
    ran = command(capsys, tmp_path / "bad.whg")
    assert ran.refuses("bad.whg", *words), ran
    assert not ran.out


def test_a_window_whose_borders_would_take_for_ever_to_list_is_refused():
    net = prover.Builder()
    with pytest.raises(prover.InputError, match="node 0"):
        net.conv(net.input(1, 1, 7), [[[[1, 1]]]], padding=2000)


def test_a_file_cut_anywhere_is_refused():
    data = whg.write(every_operator((2, None, None)).graph)
    for length in range(len(data)):
        with pytest.raises(prover.InputError):
            whg.read(data[:length])
