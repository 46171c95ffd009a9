"""A run over a folder accounts for every file in it."""

import gzip
import json
import shutil
import struct
import zipfile
from base64 import b64encode
from pathlib import Path
from xml.etree import ElementTree

import pytest

import prover
from prover.formats.models import read_model
from tests.cli.test_outputs import dense
from tests.mend.test_files import two_convs
from tests.support.tflite_files import write

TFLITE = write(*two_convs())
TFLITE += bytes(-len(TFLITE) % 8)
PTE = b"\x1c\0\0\0BP08" + bytes(99)


def listed(data, form="0x{:02x}", code="<B"):
    return ", ".join(form.format(value) for (value,) in struct.iter_unpack(code, data))


def array(data, name="m"):
    return f"const unsigned char {name}[] = {{{listed(data)}}};\nint {name}_len = {len(data)};\n"


@pytest.fixture
def gate(prove):
    """Puts a file beside a safe model, and gives the exit code and the verdict and reason by model."""
    Path("models").mkdir()
    dense("models/ok.whg", 1)

    def gate(name, content, *options):
        Path("models", name).write_bytes(content.encode() if isinstance(content, str) else content)
        ran = prove("models", "--json", *options)
        reports = [json.loads(line) for line in ran.out.splitlines()]
        return ran.code, {Path(each["model"]).name: (each["verdict"], each["reason"]) for each in reports}

    return gate


def test_the_shared_layouts_are_refuted(prove, shared):
    ran = prove(folder := shared / "data/mishaps/arrays")
    assert ran.code == 1 and ran.says("of 6 models, 5 refuted, 1 proved")
    assert len({read_model(path) for path in folder.iterdir() if path.name != "ok.tflite"}) == 1


READABLE = {
    "m.inl": array(TFLITE),
    "m.cc.txt": array(TFLITE),
    "m.dat": listed(TFLITE, "{}"),
    "braces.inc": f"{{\n{listed(TFLITE)}\n}}",
    "guarded.inc": f"#pragma once\n#ifdef M\n{listed(TFLITE)}\n#endif\n",
    **{f"words{code}.c": f"const T m[] = {{{listed(TFLITE, '{:#x}U', '<' + code)}}};" for code in "HIQ"},
    "counted.c": f"const uint32_t m[{len(TFLITE) // 4}] = {{{listed(TFLITE, '{}', '<I')}}};",
}


@pytest.mark.parametrize("name", READABLE)
def test_a_model_is_found_in_any_source(gate, name):
    code, verdicts = gate(name, READABLE[name], "--bits", 17)
    assert code == 1 and verdicts[name][0] == "refuted" and read_model(Path("models", name)) == TFLITE


UNREADABLE = {
    "macros": f"char m[] = {{{listed(TFLITE, 'B({})')}}};",
    "rows": "char m[][4] = {" + ",".join(f"{{{listed(TFLITE[n : n + 4])}}}" for n in range(0, 400, 4)) + "};",
    "a header": array(b"OTA\1" * 4 + TFLITE),
    "big-endian": f"uint32_t m[] = {{{listed(TFLITE, '{:#x}', '>I')}}};",
    "a first byte": array(TFLITE).replace("{", "{ROOT + ", 1),
    "branches": f"char m[] = {{\n#if A\n{listed(TFLITE)}\n#else\n{listed(TFLITE)}\n#endif\n}};",
    "a second branch": f"char m[] = {{\n#if A\n0\n#else\n{listed(TFLITE)}\n#endif\n}};",
    "compressed": array(gzip.compress(TFLITE, 0)[:15] + bytes(300), "model_tflite_gz"),
    "hex": f'const char *m = "{TFLITE.hex()}";',
    "base64": f'const char *m = R"(\n{b64encode(TFLITE).decode()})";',
    "half a string": 'char m[] = "' + "".join(f"\\x{byte:02x}" for byte in TFLITE) + '" REST;',
    "embedded": 'const char m[] = {\n#embed "../build/m.tflite"\n};',
    "incbin": 'INCBIN(incbin_m, "tflite-model/m.tflite");',
    "assembly": 'asm(".incbin \\"m.tflite\\"");',
    "included": 'const char g_model[] = {\n#include "generated.inc"\n};',
}


@pytest.mark.parametrize("layout", UNREADABLE)
def test_source_that_seems_to_hold_a_model_is_an_error(gate, layout):
    code, verdicts = gate("m.cc", UNREADABLE[layout])
    assert code == 2 and verdicts["m.cc"][0] == "error" and verdicts["ok.whg"][0] == "proved"


HARMLESS = {
    "a.c": "bool f(char *b) { char s[] = {0, 0x54, 0x46, 0x4c, 0x33}; return !memcmp(b, s, 5); }",
    "b.h": "enum { TFLITE = 0x334c4654, " + "".join(f"F{n} = {n}, " for n in range(40)) + "};",
    "c.cc": f'/* {array(TFLITE)} INCBIN(m, "gone.tflite"); */ INCBIN(m, "some/where/ok.whg");',
    "d.cc": array(bytes(range(256)), "g_test_image") + "float model[] = {" + "0.5, " * 300 + "};",
    "e.c": f'puts("GGUF and RKNN {"are not read, " * 9}");',
    "notes.txt": "The TOSA file is elsewhere.",
    "README.md": array(TFLITE[:64]),
    "trained.h5": "\x89HDF",
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_only_speaks_of_models_is_none(gate, name):
    code, verdicts = gate(name, HARMLESS[name])
    assert code == 0 and list(verdicts) == ["ok.whg"]


FOREIGN = {
    **{f"m.{suffix}": bytes(9) for suffix in ("espdl", "rknn", "GGUF", "bpte", "hef", "ort")},
    "m.mlmodel": b"\x08\x04\x12\0",
    "program.bin": PTE,
    "weights": b"GGUF\3\0\0\0",
    "m.xml": '<?xml version="1.0"?>\n<net name="m" version="11">\n<layers>',
    "model_pte.h": array(PTE),
    "network_data_params.c": "const ai_u64 s_network_weights_array_u64[1] = {0x7f972cd17fe9756eU};",
    "m_compiled.cpp": "const TensorInfo_t tensorData[] = {};",
    "m.tflite.gz": gzip.compress(TFLITE),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_model_in_another_format_leaves_the_run_unknown(prove, gate, name):
    code, verdicts = gate(name, FOREIGN[name])
    assert code == 3 and verdicts[name][0] == "unknown" and "is not read" in verdicts[name][1]
    assert prove(f"models/{name}").code == 3
    report = prover.prove("models")
    assert report.verdict == "unknown" and name in report.reason and report.claims


def test_a_model_in_an_archive_is_named(prove, gate):
    with zipfile.ZipFile("export", "w") as archive:
        archive.writestr("lib/m.tflite", TFLITE)
    code, verdicts = gate("export.zip", Path("export").read_bytes())
    assert code == 3 and "lib/m.tflite" in verdicts["export.zip"][1]


def test_every_output_tells_of_both_kinds_of_file(prove, gate):
    assert prove("certify", "models", "-o", "cert").code == 0
    Path("models/.cache").mkdir()
    Path("models/<b>.txt").touch()
    gate("m.rknn", bytes(9))
    others = ["models/.cache", "models/<b>.txt"]
    ran = prove("models", "--html", "page", "--junit", "xml")
    assert ran.says("passed over 2 other files") and ran.says("m.rknn") and not ran.says(".cache")
    assert ran.out.endswith("unknown: of 2 models, 1 unknown, 1 proved\n")
    assert all(part in Path("page").read_text() for part in ("m.rknn", "Rockchip", "2 other files", "&lt;b&gt;.txt"))
    suite = ElementTree.parse("xml").find("testsuite[@name='models/m.rknn']")
    assert suite.get("errors") == "1" and suite.find(".//property[@name='other_files']").get("value") == "2"
    assert prove("models", "-v", "--junit", "xml").says(others[1]) and others[0] in Path("xml").read_text()
    for options, names in ((), {}), (("-v",), {"names": others}):
        lines = prove("models", "--json", *options).out.splitlines()
        assert [json.loads(line)["other_files"] for line in lines] == [{"count": 2, **names}] * 2
    for report in prover.widths("models"), prover.audit("cert", "models"):
        assert (report.verdict, report.other_files) == ("unknown", others) and "m.rknn" in report.reason
    assert prove("audit", "cert", "models").code == prove("certify", "models", "-o", "new").code == 3
    with pytest.raises(prover.InputError, match=r"m\.rknn"):
        prover.certify("models")


def test_another_format_leaves_earlier_widths_alone(prove):
    Path("m.gguf").write_bytes(bytes(9))
    Path("widths.toml").write_text("earlier")
    assert prove("widths", "m.gguf", "-o", "widths.toml").code == 3 and Path("widths.toml").read_text() == "earlier"


def test_a_model_that_lies_in_a_bundle_s_folder_counts(prove, gate):
    assert prove("models", "--proof", "models/p").code == 0
    assert gate("p/m.tflite", TFLITE, "--bits", 17)[1].keys() == {"ok.whg", "m.tflite"}


def test_each_model_in_a_file_has_its_verdict(prove, gate):
    small = Path(shutil.copy("models/ok.whg", "small")).read_bytes()
    text = f"#if SMALL\n{array(small)}#else\n{array(TFLITE)}#endif\n{array(PTE, 'other')}"
    code, verdicts = gate("m.cc", text, "--bits", 17)
    assert code == 1 and [verdicts[f"m.cc:{name}"][0] for name in ("m", "m-2", "other")] == [
        "proved", "refuted", "unknown",
    ]  # fmt: skip
    assert prove("models/m.cc", "--bits", 17).says("of 3 models")
    assert prove("convert", "models/m.cc", "-o", "g").refuses("3 models", "FILE:m")
    assert prove("models/m.cc:n").refuses("no model in an array 'n'")
    assert prove("fix", "models/m.cc:m-2", "--bits", 17, "-o", "models/m.cc").refuses("would overwrite an input")
    assert prove("fix", "models/m.cc:m-2", "--bits", 17, "-o", "new.cc").code == 0
    assert prove("new.cc:m-2", "--bits", 17).code == 0 and read_model(Path("new.cc:m")) == small
