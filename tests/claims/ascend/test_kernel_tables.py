import json

import pytest

from prover.claims.ascend.tables import Slot, read_tables
from prover.claims.request import Request, claims_request
from prover.errors import InputError
from prover.formats.documents import canonical_json, parse_json
from tests.support.kernels import binary, entry, mover, slot, write_table


def signatures(folder, op_type="Mul", operands=2, **attrs):
    (table,) = read_tables(folder, [op_type])
    found = (kernel.slots(operands, **attrs) for kernel in table.kernels)
    return list(dict.fromkeys(tuple(s.dtype for s in slots) for slots in found if slots))


def test_the_shared_tables_have_the_listed_kernels(shared):
    tables = read_tables(shared / "data/ascend", ["Mul", "TransData"])
    assert {table.op_type: len(table.kernels) for table in tables} == {"Mul": 16, "TransData": 21}


def test_extra_keys_and_odd_slots_are_accepted(tmp_path):
    busy = slot("int8", index="0", ori_format="ALL", ori_shape=[-2], range=[[1, None]], value_depend="ignore")
    values = {"int": None, "str": "ALL", "listBool": [], "list_float": None}
    attrs = [{"name": kind, "dtype": kind, "value": v, "paramType": "optional"} for kind, v in values.items()]
    entries = [
        entry("busy", [busy, busy, None, slot("bool", paramType="optional")], [busy], attrs=attrs, simplified_key="k"),
        entry("variadic", [[slot("int16", paramType="dynamic"), slot("int8")], slot("int16")], [[slot("int16")]]),
        entry("opaque", [slot("uint1", "NEW_FORMAT")] * 2, [slot("complex32")], attrs=[]),
        entry("no inputs", [], [slot("int32")]),
        entry("no outputs", [slot("int32")] * 2, []),
        entry("a gap", [slot("int32"), None], [slot("int32")]),
        entry("three operands", [slot("int32")] * 3, [slot("int32")]),
    ]
    write_table(tmp_path, "Mul", entries, optional_input_mode="gen_placeholder", optional_output_mode="", _comment="")
    assert signatures(tmp_path) == [("int8",) * 3, ("int16",) * 3, ("uint1", "uint1", "complex32")]


def test_further_types_are_parallel_lists_and_not_all_combinations(tmp_path):
    narrow, wide = (
        slot("int8", dtypeForBinQuery=["uint8", "int16"]),
        slot("int16", dtypeForBinQuery=["uint16", "int32"]),
    )
    write_table(tmp_path, "Mul", [entry("k", [narrow, slot("int8")], [wide])])
    assert signatures(tmp_path) == [("int8", "int8", "int16"), ("uint8", "int8", "uint16"), ("int16", "int8", "int32")]


@pytest.mark.parametrize(
    ("layout", "mode", "fixed", "free"),
    [
        ("ND", "FormatFixed", True, True),
        ("NCHW", "FormatFixed", False, False),
        ("NCHW", None, False, False),
        ("DHWCN", "FormatDefault", True, True),
        ("NC1HWC0", "FormatDefault", False, False),
        ("NHWC", "FormatAgnostic", True, True),
        ("NC1HWC0", "FormatAgnostic", False, True),
    ],
)
def test_format_match_modes(layout, mode, fixed, free):
    found = Slot("int8", layout, format_match_mode=mode)
    assert (found.takes("ND", (2, 3)), found.takes("ND", (2, None))) == (fixed, free)


def test_a_shape_of_minus_ones_fixes_the_rank():
    assert [Slot("int8", shape=(-1, -1)).takes("ND", (4,) * rank) for rank in (1, 2, 3)] == [False, True, False]


@pytest.mark.parametrize("value", [True, 3, 0.5, "NCHW", [1, 2]])
def test_an_attribute_selects_a_kernel_unless_the_key_mode_is_0(tmp_path, value):
    chip = write_table(tmp_path / "chip", "TransData", [mover("int8", attrs=[{"name": "a", "value": value}])])
    assert signatures(chip, "TransData", 1, a=value)
    assert not signatures(chip, "TransData", 1, a="other")
    (chip / "trans_data_simplified_key.ini").write_text("; 注释\n[TransData]\ndefault=0\n", "utf-8")
    assert signatures(chip, "TransData", 1, a="other")
    (chip / "trans_data_simplified_key.ini").write_text("[TransData]\ndefault=0\nchip=1\n")
    assert not signatures(chip, "TransData", 1, a="other")


def test_tables_are_found_among_the_other_files_of_a_source_tree(tmp_path):
    config = write_table(tmp_path / "math/mul/op_host/config/chip", "Mul", ["int8"], name="anything.json")
    write_table(tmp_path / "math/cos", "Cos", ["int32"], name="mul_binary.json")
    (tmp_path / "math/cos/cut_binary.json").write_text('{"op_type": "Cos", "op_list": [')
    (tmp_path / "cases.json").write_text('[{"op_type": "Mul"}]')
    (tmp_path / "settings.json").write_text("// not even JSON")
    (tmp_path / "empty.json").touch()
    (tmp_path / "folder.json").mkdir()
    (config / "._mul_binary.json").write_bytes(b"\0\5\26\7")
    assert signatures(tmp_path) == signatures(config / "anything.json") == [("int8",) * 3]


def test_the_tables_of_different_chips_stay_apart(tmp_path):
    write_table(tmp_path / "old", "Mul", ["int8"])
    write_table(tmp_path / "new", "Mul", ["int16"])
    write_table(tmp_path / "new", "Mul", ["int32"], name="more.json")
    assert {t.chip: len(t.kernels) for t in read_tables(tmp_path, ["Mul"])} == {"new": 2, "old": 1}


def test_linked_folders_are_followed_and_read_once(tmp_path):
    root = write_table(tmp_path / "root/a", "Mul", ["int32"]).parent
    (root / "b").symlink_to(write_table(tmp_path / "elsewhere", "Mul", ["int8"]))
    for name, target in ("again", root / "a"), ("loop", root), ("up", tmp_path):
        (root / name).symlink_to(target)
    assert [len(table.kernels) for table in read_tables(root, ["Mul"])] == [1, 1]
    (root / "c").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="leads nowhere"):
        read_tables(root, ["Mul"])


def test_a_table_saved_on_windows_reads_the_same(tmp_path):
    path = write_table(tmp_path, "Mul", ["int8"]) / "mul_binary.json"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert signatures(tmp_path) == [("int8",) * 3]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "empty"),
        (b'{"op_list": [', "not valid JSON"),
        (b'{"op_type": "Mul"}', "op_list"),
        (b"[]", "Expected `object`"),
        (json.dumps({"op_type": "Mul", "op_list": [binary(8)]}).encode(), r"op_list\[0\].inputs\[0\].dtype"),
        (json.dumps({"op_type": "Mul", "op_list": []}).encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_damaged_table_is_named(tmp_path, data, complaint):
    (tmp_path / "mul_binary.json").write_bytes(data)
    with pytest.raises(InputError, match=f"mul_binary.json: .*{complaint}"):
        read_tables(tmp_path, ["Mul"])


def test_a_folder_must_exist_and_hold_a_table(tmp_path):
    with pytest.raises(InputError, match="no kernel table"):
        read_tables(tmp_path, ["Mul"])
    with pytest.raises(InputError, match="gone: cannot be read"):
        read_tables(tmp_path / "gone", ["Mul"])


def test_a_request_keeps_its_tables_through_json(tmp_path):
    write_table(tmp_path, "TransData", [mover("int8", attrs=[{"name": "sizes", "value": [1, 2]}])])
    request = claims_request(["npu", "x86-avx2"], None, write_table(tmp_path, "Mul", ["int8"]))
    assert len(request.kernels) == 2
    assert parse_json(canonical_json(request).decode(), Request) == request
