"""A C array is its bytes. The C++ compiler says what those are."""

import shutil
import subprocess

import pytest

import prover
from prover.editing.c_source import with_contents
from prover.formats.embedded import embedded_model
from prover.formats.models import read_model
from tests.support.documents import EXAMPLES

MODEL = (EXAMPLES / "twins.whg").read_bytes() + bytes(range(256))
SIZE = len(MODEL)


def rows(words, joint=", ", start="  ", end=","):
    words = list(words)
    return "\n".join(start + joint.join(words[n : n + 12]) + end for n in range(0, len(words), 12))


def escaped(byte):
    named = {10: r"\n", 9: r"\t", 34: r"\"", 92: r"\\", 63: r"\?", 39: r"\'"}
    return named.get(byte, chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")


HEX = rows(f"0x{byte:02x}" for byte in MODEL)
XXD = f"unsigned char m[] = {{\n{HEX[:-1]}\n}};\nunsigned int m_len = {SIZE};\n"
CONTINUED = HEX.replace("\n", " \\\n")
STYLES = {
    "xxd": XXD,
    "comments": f"""// old[] = {{1, 2}}; don't \\\n x[] = {{\n/* m_len = 3; */ const char *url = "http://a/*";
        alignas(16) const unsigned char m[{SIZE}] __attribute__((section(".x"), aligned(8))) = {{ // 0x01, }}
        /* 7, */ {HEX} }};""",
    "decimal": f"#define M_SIZE {SIZE}\nstatic const unsigned char m [M_SIZE] {{{rows(f'{b}u' for b in MODEL)}}};",
    "signed": f"const signed char m[] = {{{rows(str(b - 256 * (b > 127)) for b in MODEL)}}};",
    "octal": f"const char m[] = {{{rows(f'(char) 0{b:o}' for b in MODEL)}}};",
    "characters": "const char m[] = {" + rows(f"'{escaped(b)}'" for b in MODEL) + "};",
    "hex strings": "const char m[] =\n" + rows((f"\\x{b:02x}" for b in MODEL), "", '"', '" // a') + "\n;",
    "strings": "int other[3]; const char *const m = "
    + rows(map(escaped, MODEL), "", '"', '"')
    + f";\nint m_len = {SIZE};",
    "beside others": f"char input[] = {{8, 0, 3}}; float s[2] = {{0.5, 1}}; int input_len = 9;\n{XXD}",
    "beside its signature": f'const char magic[] = "WHG1";\n{XXD}',
    "a sum for a length": f"const unsigned char m[{SIZE - 1} + 1] = {{{HEX}}};",
    "attributes": f"[[gnu::aligned(8)]] const unsigned char m[] [[gnu::unused]] = {{{HEX}}};",
    "no equals sign": f"const unsigned char m[] __attribute__((aligned(8))) {{{HEX}}};",
    "template": f"#include <array>\nconstexpr std::array<unsigned char, {SIZE}> m = {{{{\n{HEX}\n}}}};",
    "braces alone": f"alignas(16) constexpr std::array<unsigned char, {SIZE}> m{{\n{HEX}}};",
    "vector": f"const std::vector<unsigned char> m({{{HEX}}});",
    "TFLite Micro's": f"alignas(16) const unsigned char m[] = {{{','.join(map(hex, MODEL))}}};",
    "macros between": f"#define ALIGNED(n)\n#define PROGMEM\nconst unsigned char m[] ALIGNED(8) PROGMEM = {{{HEX}}};",
    "within an if": f"const unsigned char m[] = {{\n#ifndef NONE\n#if 1\n{HEX[:-1]}\n#endif // 1\n#endif\n}};",
    "a pragma": XXD.replace(",\n", ",\n#line 7\n", 1),
    "a macro": f"#define BRACED {{ \\\n{CONTINUED} \\\n}}\nconst unsigned char m[] = BRACED;",
    "a macro with no braces": f"#define BARE \\\n{CONTINUED[:-1]}\nconst unsigned char m[] = {{BARE}};",
    "a macro of strings": "#define TEXT \\\n" + rows(map(escaped, MODEL), "", '"', '" \\') + "\n\nchar m[] = TEXT;",
    "bytes": "const std::byte m[] = {" + rows(f"std::byte{{{b}}}" for b in MODEL) + "};",
    "static casts": "const char m[] = {" + rows(f"static_cast<char>({b:#x})" for b in MODEL) + "};",
    "a member": f"struct {{ unsigned char b[{SIZE}]; }} s = {{.b = {{{HEX}}}}}; auto &m = s.b;",
    "after a raw string": f'const char *help = R"(a " and\n/* )";\n{XXD}',
}


def rewritten(text, data):
    return with_contents(embedded_model(text.encode()), data).decode()


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "m.cc").write_bytes(text.encode(encoding))
        return read_model(tmp_path / "m.cc")

    return read


@pytest.mark.parametrize("style", STYLES)
def test_each_style_gives_the_bytes_however_it_is_saved(read, style):
    text = "// © Zoë\n" + STYLES[style]
    assert read(text) == read(text, "cp1252") == read(text.replace("\n", "\r\n"), "utf-8-sig") == MODEL
    assert read(text, "utf-16") == MODEL


def test_a_bare_list_is_an_array(read):
    assert read(HEX) == read(HEX[:-1], "utf-8-sig") == MODEL


@pytest.mark.parametrize("style", STYLES)
def test_each_style_takes_other_bytes(read, style):
    assert read(rewritten(STYLES[style], MODEL + b"more")) == MODEL + b"more"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
@pytest.mark.parametrize("is_rewritten", [False, True])
def test_the_compiler_agrees_with_every_style(tmp_path, is_rewritten):
    texts = [rewritten(text, MODEL) if is_rewritten else text for text in STYLES.values()]
    spaces = "".join(f"namespace n{n} {{\n{text}\n}}\n" for n, text in enumerate(texts))
    writes = "".join(f"fwrite(&n{n}::m[0], 1, {SIZE}, stdout);" for n in range(len(STYLES)))
    (tmp_path / "a.cc").write_text(
        f"#include <array>\n#include <vector>\n#include <cstddef>\n#include <cstdio>\n{spaces}int main() {{{writes}}}"
    )
    subprocess.run(["g++", "-w", "a.cc"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == MODEL * len(STYLES)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_places_of_the_bytes_and_lengths_let_one_write_back(read, encoding):
    raw = ("// é\n" + XXD).encode(encoding)
    array = embedded_model(raw)
    text, (start, end), ((first, last),) = array.source.text, array.span, array.lengths
    assert text.encode(array.source.encoding) == raw
    changed = text[:start] + HEX + "7" + text[end:first] + str(SIZE + 1) + text[last:]
    assert read(changed, array.source.encoding) == MODEL + b"\7"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (XXD.replace(f"= {SIZE}", "= 99"), f"holds {SIZE} bytes, but line .* gives its length as 99"),
        (XXD.replace("m[]", "m[9999]"), "line 1 gives its length as 9999"),
        (STYLES["braces alone"].replace(f"{SIZE}>", "99>"), "gives its length as 99"),
        (XXD[:900], "no closing brace"),
        (XXD.replace("0xfe", "0x1fe"), "'0x1fe', which is no byte"),
        (XXD.replace("0xfe,", "0xfe"), "which is no byte"),
        (XXD.replace(",\n", ",\n#if A\n", 1), "line 3 has '#if A"),
        (STYLES["hex strings"].replace(r"\xfe", r"\xfea"), "character that is no byte"),
        (XXD + XXD.replace(" m", " n"), "2 models, in the arrays 'm', 'n'"),
        ("extern const unsigned char m[];\nint a[] = {1, 2};", "defines no array of bytes that is a"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_damaged_array_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(prover.InputError, match=cause):
        read(text)
