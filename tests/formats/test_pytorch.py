"""`.pte` and `.pt2` files against what ExecuTorch recorded, and changed or damaged copies of them."""

import io
import json
import pickle
import random
import shutil
import struct
import zipfile

import flatbuffers
import numpy as np
import pytest

import prover
from prover.claims.profile_files import built_in, built_in_names
from prover.errors import InputError
from prover.formats.models import ReadOptions
from prover.formats.pte.storage import Storage
from tests.conftest import SHARED
from tests.support.documents import command
from tests.support.parsing import parse_model

DATA = SHARED / "data" / "pytorch"
CASES = json.loads((DATA / "index.json").read_text())["models"] if DATA.is_dir() else []
RUNTIMES = {"xnnpack": ["xnnpack"], "cortex_m": ["cmsis-nn"], "pt2,": ["xnnpack", "cmsis-nn"]}
GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"

pytestmark = pytest.mark.usefixtures("shared")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])


@each_case
@pytest.mark.slow
def test_each_case_gets_its_verdict(case):
    report = prover.prove(DATA / case["file"], timeout=6 if case["file"] == "sum16_tosa_bad.pte" else 60)
    assert report.verdict == case["verdict"]
    assert [row.name for row in report.runtimes] == RUNTIMES.get(case["backend"].split()[0], [])
    assert not [text for text in report.warnings if "ignored" in text]


@each_case
def test_a_run_gives_the_recorded_output(case):
    recorded = dict(np.load(DATA / case["data"]))
    if "output_0" not in recorded:
        with pytest.raises(InputError, match="cannot run"):
            prover.run(DATA / case["file"], recorded)
    for prefix in ("", "calm_"):
        if f"{prefix}output_0" in recorded:
            inputs = [recorded[name] for name in (f"{prefix}input_0", f"{prefix}input_1") if name in recorded]
            found = prover.run(DATA / case["file"], {f"arr_{place}": x for place, x in enumerate(inputs)})
            ends_in_floats = case["file"] in ("net.pt2", "net_xnnpack.pte", "net_portable.pte")
            np.testing.assert_allclose(found["output_0"], recorded[f"{prefix}output_0"], 0, 1e-6 * ends_in_floats)


def changed(name, folder, change):
    """A copy of a `.pt2` file. The function gets its members by name, with the JSON ones parsed."""
    with zipfile.ZipFile(DATA / name) as archive:
        members = {member.partition("/")[2]: archive.read(member) for member in archive.namelist()}
    members = {key: json.loads(data) if key.endswith(".json") else data for key, data in members.items()}
    change(members)
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for key, data in members.items():
            archive.writestr(f"renamed/{key}", data if isinstance(data, bytes) else json.dumps(data))
    return folder / name


def nodes(members):
    return members[GRAPH]["graph_module"]["graph"]["nodes"]


def with_bias(value):
    def change(members):
        member = f"data/weights/{members[WEIGHTS]['config']['c.bias']['path_name']}"
        members[member] = struct.pack("<f", value) + members[member][4:]

    return change


def test_layers_are_named_by_their_modules():
    names = [node.name for node in prover.load(DATA / "net.pt2").nodes if node.operator.name in ("conv", "dense")]
    assert names == ["c", "d", "p", "f"]


def test_a_program_and_its_lowering_are_equal_up_to_their_float_softmax():
    report = prover.compare(DATA / "net.pt2", DATA / "net_xnnpack.pte", at="softmax")
    assert report.verdict == "proved"


def test_a_float_bias_that_lowering_cannot_store_is_refuted_and_mended(tmp_path):
    path = changed("net.pt2", tmp_path, with_bias(1e6))
    report = prover.prove(path, timeout=10)
    assert "kernel.bias" in {result.site for result in report.claims if result.verdict == "refuted"}
    assert (
        prover.fix(path, tmp_path / "mended.pt2").verdict == prover.prove(tmp_path / "mended.pt2").verdict == "proved"
    )
    tensors = prover.run(tmp_path / "mended.pt2", np.load(DATA / "net_pt2.npz"), every_tensor=True)
    assert (tensors["quantize_per_tensor_1"][:, 0] == 127).all()


def test_a_stored_bias_is_mended_to_the_exact_result(tmp_path):
    assert prover.fix(DATA / "dead_channel_bad.pt2", tmp_path / "mended.pt2").verdict == "proved"
    recorded = np.load(DATA / "dead_channel_bad_pt2.npz")
    assert np.array_equal(prover.run(tmp_path / "mended.pt2", recorded)["output_0"], recorded["exact_0"])


def test_sixteen_bit_activations_are_judged_on_cmsis_nn(tmp_path):
    def widen(members):
        values = members[GRAPH]["graph_module"]["graph"]["tensor_values"]
        for node in (node for node in nodes(members) if "per_tensor" in node["target"]):
            for place, value in (2, {"as_int": 0}), (3, {"as_int": -32767}), (4, {"as_int": 32767}):
                node["inputs"][place]["arg"] = value
            if ".quantize_" in node["target"]:
                values[node["outputs"][0]["as_tensor"]["name"]]["dtype"] = 3

    report = prover.prove(changed("dead_channel_bad.pt2", tmp_path, widen))
    assert [(row.name, row.verdict) for row in report.runtimes] == [("xnnpack", "unsupported"), ("cmsis-nn", "proved")]
    assert any("int64 sums" in each.text for each in report.assumptions)


@pytest.mark.parametrize("target", ["quantized_decomposed.dequantize_per_channel_group", "torchao.dequantize_affine"])
def test_weights_that_are_quantised_in_another_way_are_not_passed_over(tmp_path, target):
    def change(members):
        nodes(members)[0]["target"] = f"torch.ops.{target}.default"
        nodes(members)[0]["inputs"].insert(1, {"name": "block", "arg": {"as_ints": [1, 3]}, "kind": 1})

    assert prover.prove(changed("net.pt2", tmp_path, change), timeout=10).verdict == "unknown"


@pytest.mark.parametrize("op", ["relu", "add", "mul"])
def test_an_operator_in_place_is_the_plain_one(tmp_path, op):
    def change(members):
        for node in nodes(members):
            node["target"] = node["target"].replace(f"aten.{op}.", f"aten.{op}_.")

    plain, in_place = (prover.load(path) for path in (DATA / "net.pt2", changed("net.pt2", tmp_path, change)))
    assert [node.operator for node in plain.nodes] == [node.operator for node in in_place.nodes]


def test_an_operator_that_writes_over_what_is_read_later_is_not_modelled(tmp_path):
    def change(members):
        add, mul = (next(node for node in nodes(members) if f".{op}." in node["target"]) for op in ("add", "mul"))
        add["target"], mul["inputs"][0] = "torch.ops.aten.add_.Tensor", add["inputs"][0]

    assert not all(node.operator.modelled for node in prover.load(changed("net.pt2", tmp_path, change)).nodes)


def test_xnnpack_merges_a_clamp_into_the_layer_in_front(tmp_path):
    """So the first layer is as before, though a quantiser of another scale now parts it from its ReLU."""

    def change(members):
        graph, every = members[GRAPH]["graph_module"]["graph"], nodes(members)
        place = next(place for place, node in enumerate(every) if ".relu." in node["target"])
        pair, source = json.loads(json.dumps(every[place + 1 : place + 3])), every[place]["inputs"][0]["arg"]
        for node, name in zip(pair, ("stored", "real"), strict=True):
            graph["tensor_values"][name] = graph["tensor_values"][node["outputs"][0]["as_tensor"]["name"]]
            node["inputs"][0]["arg"], node["inputs"][1]["arg"] = source, {"as_float": 0.25}
            source = node["outputs"][0] = {"as_tensor": {"name": name}}
        every[place]["inputs"][0]["arg"] = source
        every[place:place] = pair

    plain, parted = (prover.load(path) for path in (DATA / "net.pt2", changed("net.pt2", tmp_path, change)))
    assert [node.operator for node in plain.nodes] == [node.operator for node in parted.nodes]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_a_pickled_entry_is_refused_by_name(capsys, tmp_path):
    def change(members):
        entry = members[WEIGHTS]["config"]["c.bias"]
        entry["use_pickle"], members[f"data/weights/{entry['path_name']}"] = True, pickle.dumps(Trap())

    assert command(capsys, changed("net.pt2", tmp_path, change)).refuses("'c.bias' is pickled")


def test_sample_inputs_are_never_opened(tmp_path):
    path = changed("net.pt2", tmp_path, lambda all: all.update({"data/sample_inputs/model.pt": pickle.dumps(Trap())}))
    assert prover.prove(path).verdict == "proved"


@pytest.mark.parametrize(
    ("member", "words"), [("m/data.pkl", "checkpoint"), ("serialized_state_dict.pt", "save it again")]
)
def test_other_files_of_torch_get_advice(capsys, tmp_path, member, words):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        if "state" in member:
            archive.writestr("serialized_exported_program.json", "{}")
        archive.writestr(member, pickle.dumps(Trap()))
    assert command(capsys, tmp_path / "m.pt").refuses(member, words)


@pytest.mark.parametrize("name", ["net.pt2", "net_xnnpack.pte", "net_cortex_m.pte", "sum16_tosa_safe.pte"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_file_that_is_cut_short_says_so(capsys, tmp_path, name, share):
    data = (DATA / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * share)])
    assert command(capsys, tmp_path / name).refuses("cut short")


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        data[rng.randrange(8, len(data))] = rng.choice([0, 1, 2, 3, 5, 127, 128, 255, rng.randrange(256)])
    return bytes(data)


def with_other_json(data, rng):
    """One value somewhere in the graph or in the weights' list is replaced."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    ending = rng.choice([GRAPH, GRAPH, WEIGHTS])
    name = next(name for name in members if name.endswith(ending))
    document, places = json.loads(members[name]), []
    pending = [document]
    for parent in pending:
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            places += [(parent, key)] * (key not in ("metadata", "device"))
            pending += [parent[key]] * (isinstance(parent[key], dict | list) and key not in ("metadata", "device"))
    (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
    parent[key] = rng.choice(
        [None, 0, -1, 3, 2**70, 1e39, 0.5, "x", [], {}, [0], json.loads(json.dumps(other[other_key]))]
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for member, contents in (members | {name: json.dumps(document)}).items():
            archive.writestr(member, contents)
    return file.getvalue()


@pytest.mark.parametrize("rounds", [10, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name", ["net.pt2", "dead_channel_safe.pt2", "net_xnnpack.pte", "net_cortex_m.pte", "net_portable.pte"]
)
def test_a_damaged_copy_is_read_or_refused_in_one_line(name, rounds):
    data, refusals = (DATA / name).read_bytes(), []
    for seed in range(rounds):
        try:
            copy = (damaged if name.endswith("pte") else with_other_json)(data, random.Random(seed))
            parse_model(copy, ReadOptions(), "cmsis-nn" if name.startswith("dead") else "")
        except InputError as error:
            refusals.append(str(error))
    assert refusals and not [text for text in refusals if "\n" in text]


def external_file(key, data):
    builder = flatbuffers.Builder()
    text, lists = builder.CreateString(key), []
    for is_segment in True, False:
        builder.StartObject(2)
        builder.PrependUint64Slot(1, len(data), 0) if is_segment else builder.PrependUOffsetTRelativeSlot(0, text, 0)
        table = builder.EndObject()
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(table)
        lists.append(builder.EndVector())
    builder.StartObject(3)
    for slot, vector in enumerate(lists, 1):
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
    builder.Finish(builder.EndObject(), b"FT01")
    body = bytes(builder.Output())
    header = b"FH01" + struct.pack("<IQQQQ", 40, 48, len(body) - 8, len(body) + 40, len(data))
    return struct.pack("<I", struct.unpack_from("<I", body)[0] + 40) + b"FT01" + header + body[8:] + data


def test_external_weights_are_found_beside_the_model(capsys, tmp_path):
    data = (DATA / "net_xnnpack.pte").read_bytes()
    storage = Storage(data, None)
    key = storage.program.tables(7)[0].text(0)
    weights, path = bytes(storage.named(key)), tmp_path / "m.pte"
    path.write_bytes(data.replace(key.encode(), b"x" * len(key), 1))
    assert command(capsys, path).refuses(key, "no .ptd file")
    (tmp_path / "weights.ptd").write_bytes(external_file(key, weights))
    inputs = dict(np.load(DATA / "net_xnnpack_pte.npz"))
    expected = prover.run(DATA / "net_xnnpack.pte", inputs)
    assert np.array_equal(prover.run(path, inputs)["output_0"], expected["output_0"])
    (tmp_path / "older.ptd").write_bytes(external_file(key, bytes(len(weights))))
    assert command(capsys, path).refuses("older.ptd and weights.ptd have different weights")


def test_an_ethos_u_delegate_is_named_with_how_to_keep_its_tosa(capsys, tmp_path):
    data = (DATA / "net_xnnpack.pte").read_bytes()
    (tmp_path / "m.pte").write_bytes(data.replace(b"\x0e\0\0\0XnnpackBackend", b"\x0d\0\0\0EthosUBackend\0"))
    ran = command(capsys, tmp_path / "m.pte")
    assert ran.code == 3 and ran.says("Ethos-U", "dump_intermediate_artifacts_to")


def test_a_verdict_says_which_builds_of_cmsis_nn_it_is_for(capsys):
    assert command(capsys, DATA / "net_cortex_m.pte").says("built in plain C or with DSP")


def test_a_lowered_file_takes_only_its_own_runtime(capsys):
    assert command(capsys, DATA / "net_xnnpack.pte", "--runtime", "xnnpack").code == 0
    assert command(capsys, DATA / "net_xnnpack.pte", "--runtime", "cmsis-nn").refuses("lowered for xnnpack")
    assert command(capsys, DATA / "net.pt2", "--runtime", "cmsis-nn").code == 1


@pytest.mark.parametrize("name", [name for name in built_in_names() if built_in(name).runtime])
def test_a_profile_proves_nothing_of_a_runtime_that_does_not_run_the_file(name):
    assert prover.prove(DATA / "bias_xnnpack_safe.pte", profiles=[name]).verdict == "unknown"
    verdict = prover.prove(DATA / "dead_channel_safe.pt2", profiles=[name]).verdict
    assert verdict == ("proved" if name == "cmsis-nn" else "unknown")


@pytest.mark.parametrize("name", ["dead_channel_safe.pt2", "shift_cortex_m_bad.pte", "net_portable.pte"])
def test_a_bundle_is_checked_against_its_model(capsys, tmp_path, name):
    code = command(capsys, DATA / name, "--proof", tmp_path / "proof", "--out", tmp_path / "out").code
    assert command(capsys, "check", tmp_path / "proof", "--model", DATA / name).code == code == ("bad" in name)


def test_a_folder_has_them_among_its_models(capsys, tmp_path):
    for name in "net.pt2", "net_xnnpack.pte":
        shutil.copy(DATA / name, tmp_path)
    words = ",".join(map(str, (DATA / "mul_xnnpack_safe.pte").read_bytes()))
    (tmp_path / "model_pte.h").write_text(f"const unsigned char model_pte[] = {{{words}}};")
    ran = command(capsys, tmp_path)
    assert ran.code == 0 and ran.says("net.pt2", "net_xnnpack.pte", "model_pte.h")


def test_a_recording_from_a_board_is_replayed(capsys, tmp_path):
    recorded = np.load(DATA / "shift_cortex_m_bad_pte.npz")
    np.savez(tmp_path / "in.npz", recorded["input_0"])
    for name, code in ("output_0", 0), ("exact_0", 1):
        np.savez(tmp_path / "out.npz", output_0=recorded[name])
        arguments = DATA / "shift_cortex_m_bad.pte", tmp_path / "in.npz", "--recorded", tmp_path / "out.npz"
        assert command(capsys, "replay", *arguments).code == code
