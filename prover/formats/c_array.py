"""Arrays of bytes in C or C++ source, as `xxd -i`, converters and people write them."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat

from prover.errors import InputError, within
from prover.words import counted

Span = tuple[int, int]

_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]+|[0-7]{1,3}|\r\n|.)", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv\\'\"?", "\a\b\f\n\r\t\v\\'\"?", strict=True)) | {"\n": "", "\r\n": ""}
_NOT_CODE = re.compile(
    r"""//(?:[^\\\r\n]++|\\\r\n|\\.)*+ | /\*.*?(?:\*/|\Z) | \[\[[^\[\]]*+\]\]
    | \#[ \t]*+(?:pragma|line|undef|warning|error|\d++)\b[^\r\n/]*+ | R"(?P<mark>\w{0,16})\(.*?(?:\)(?P=mark)"|\Z)
    | "(?:[^"\\\r\n]++|\\\r\n|\\.)*+(?P<closed>")? | '(?:[^'\\\r\n]|\\.\w{0,3})'""",
    re.DOTALL | re.VERBOSE,
)
_STRINGS, _STRING = re.compile(r'" *+"(?:[\s\\]*+" *+")*+'), re.compile(r'"( *+)"')
_AFTER_STRINGS = re.compile(r"[ \t]*+[\r\n]\s*+(?:\#\s*+(?:endif|define)|\Z)|[\s\\]*+(?:[;,)}]|\Z)")
_DECLARATOR = re.compile(r"\b(\w++)\s*+(?:\[([^\[\]]*+)\][^\[\];{}]*+|=\s*+\([^()]*+\)|=?)$")
_TEMPLATE = re.compile(r"\barray\s*<[^<>;]*,\s*(\w+)\s*>[^<>;{}]*$")
# What a list holds: anything but braces, other than those of `std::byte{0}`.
_ITEMS = re.compile(r"(?:[^{}]++|(?<=\w)\{[^{},]*+\})*+")
_IFS = r"(?:[\s\\]*+\#[ \t]*+if[^\r\n]*+)*+"
_OPENING, _ENDIFS = re.compile(_IFS), re.compile(r"(?:\#[ \t]*+endif\s*+)++$")
_CLOSING = re.compile(r"(?:\#[ \t]*+endif\s*+)*+\}")
_BARE_LIST = re.compile(_IFS + r"\s*+\d\w*+\s*+,")
_LINE = r"(?:[^\\\r\n]++|\\[ \t]*+\r\n|\\[ \t]*+[\r\n]|\\)*+"
_MACRO = re.compile(rf"\#[ \t]*+define[ \t]++\w++({_LINE})")
_MACRO_LIST = re.compile(r"[\s\\]++\d\w*+\s*+,")
_ELSE = re.compile(r"\#[ \t]*+el")
_TYPE = r"(?:std::)?(?:(?:un)?signed\s+)?(?:char|byte|u?int\d+_t)"
_NUMBER = re.compile(
    rf"""(?:\([A-Za-z_][\w\s:]*\)\s*)? (?:(?:static_cast\s*<[\w\s:]+>|{_TYPE}|U?INT\d+_C)?\s*[({{]\s*)?
    ([-+]?)\s*(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9][0-9]{{0,19}})[uUlL]* (?:\s*[)}}])?""",
    re.VERBOSE,
)
_SPACE = " \t\r\n\f\v\\"
_CHUNK, _REACH = 1 << 20, 400


@dataclass(frozen=True)
class SourceText:
    """`text.encode(encoding)` gives the file back. `code` is that text, place for place, with comments,
    attributes and the insides of strings blank, and with characters as numbers."""

    text: str = field(repr=False)
    encoding: str
    code: str = field(repr=False)

    @staticmethod
    def of(raw: bytes) -> "SourceText":
        """PowerShell's `>` writes UTF-16. In any other file, a character is a byte."""
        encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(raw[:2], "latin-1")
        text = raw.decode(encoding, "replace")
        mark = len(text[:3]) - len(text[:3].lstrip("\ufeff\xef\xbb\xbf"))
        return SourceText(text, encoding, " " * mark + _NOT_CODE.sub(_blank, text[mark:]))

    @cached_property
    def macros(self) -> list[Span]:
        """What each `#define` stands for."""
        return [found.span(1) for found in _MACRO.finditer(self.code)]

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]

    def line(self, place: int) -> str:
        return f"line {bisect_left(self._line_ends, place) + 1}"


@dataclass(frozen=True, eq=False)
class CArray:
    """`span` is where its bytes stand in the source's text: between the braces, or from the first quote of its
    strings to just past the last. Its declaration ends at `opening`."""

    source: SourceText
    opening: int
    span: Span
    is_string: bool = False

    @cached_property
    def _declaration(self) -> Span:
        start = max(self.opening - _REACH, 0)
        return start, start + len(self.source.code[start : self.opening].rstrip(" \t\r\n\\{("))

    @cached_property
    def name(self) -> str:
        found = _DECLARATOR.search(self.source.code, *self._declaration)
        return found[1] if found else ""

    @property
    def is_later_row(self) -> bool:
        return self.source.code.endswith(",", *self._declaration)

    @property
    def is_in_a_macro(self) -> bool:
        return any(start <= self.span[0] < end for start, end in self.source.macros)

    @cached_property
    def width(self) -> int:
        """The bytes in an element. Some generators list little-endian words; a signature, in the first, fills them."""
        if self.is_string:
            return 1
        start, end = self.span
        first = self.source.code[start : min(start + _REACH, end)].split(",")[:4]
        largest = max(_integer(word) or 0 for word in first)
        return next((width for width in (1, 2, 4) if largest < 256**width), 8)

    def head(self, count: int) -> bytes:
        """Its first bytes, as far as they can be read."""
        found = bytearray()
        try:
            for chunk in self._chunks(8 * count):
                found += chunk
                if len(found) >= count:
                    break
        except InputError:
            pass
        return bytes(found[:count])

    @cached_property
    def lengths(self) -> list[Span]:
        """Where the text gives its length as a number: in its brackets, or in a variable or macro named after it."""
        code, (start, end) = self.source.code, self.span
        stated = re.compile(
            rf"\b{self.name}_?(?:len|length|size)\b[ \t]*(?:=\s*|[ \t])(\d\w*)[ \t]*(?:[;\r\n]|$)", re.I
        )
        others = [*stated.finditer(code, 0, start), *stated.finditer(code, end)] if self.name else []
        # Each branch of an `#if` may have an array of this name, and its length.
        near = [f for f in others if not _ELSE.search(code, min(f.end(), end), max(f.start(), start))]
        spans = [found.span(1) for found in near or others]
        if (declarator := _DECLARATOR.search(code, *self._declaration)) and declarator[2]:
            spans.insert(0, declarator.span(2))
        elif template := _TEMPLATE.search(code, *self._declaration):
            spans.insert(0, template.span(1))
        return spans

    def number(self, span: Span) -> int | None:
        return _integer(self.source.code[slice(*span)])

    def read(self) -> bytes:
        """A length that disagrees means that bytes were lost or added, and which is right is not for us to guess."""
        code = self.source.code
        with within(f"array {self.name!r}" if self.name else "the array"):
            if self.is_string and not (self.is_in_a_macro or _AFTER_STRINGS.match(code, self.span[1])):
                raise InputError(f"after {self.source.line(self.span[1])} it goes on with something that is no string")
            if code[self.opening] == "{" and not _CLOSING.match(code, self.span[1]):
                raise InputError("it has no closing brace; the file may be cut short")
            data = b"".join(self._chunks(_CHUNK))
            # A string has a zero at its end, and the last word may be padded.
            unpadded = range(len(data) - self.width + 1, len(data) + self.is_string + 1)
            for start, end in self.lengths:
                if self.number((start, end)) not in (None, *unpadded, len(data) // self.width):
                    stated = f"{self.source.line(start)} gives its length as {code[start:end]}"
                    raise InputError(f"it holds {counted(len(data), 'byte')}, but {stated}; correct whichever is wrong")
        return data

    def _chunks(self, size: int) -> Iterator[bytes]:
        return self._strings() if self.is_string else self._numbers(size)

    def _strings(self) -> Iterator[bytes]:
        for found in _STRING.finditer(self.source.code, *self.span):
            try:
                yield _unescaped(self.source.text[slice(*found.span(1))])
            except (KeyError, ValueError, OverflowError):
                raise InputError(f"{self.source.line(found.start())} has a character that is no byte") from None

    def _numbers(self, size: int) -> Iterator[bytes]:
        code, (start, end) = self.source.code, self.span
        while start < end:
            stop = end if (comma := code.find(",", start + size, end)) < 0 else comma
            words = code[start:stop].split(",")
            if stop == end and not words[-1].strip(_SPACE):
                words.pop()
            values = list(map(_element, words, repeat(self.width)))
            if b"" in values:
                yield b"".join(values[: (bad := values.index(b""))])
                place = start + sum(len(word) + 1 for word in words[:bad]) + len(words[bad]) - len(words[bad].lstrip())
                raise InputError(
                    f"{self.source.line(place)} has {' '.join(words[bad].split())[:30]!r}, which is no byte"
                )
            yield b"".join(values)
            start = stop + 1


def arrays_in(source: SourceText) -> list[CArray]:
    """Every list in braces or in a macro, every string, and the whole file if it is a list for an `#include`."""
    code = source.code
    arrays = [CArray(source, found.start(), found.span(), True) for found in _STRINGS.finditer(code)]
    if _BARE_LIST.match(code):
        arrays.append(CArray(source, 0, _unconditional(code, 0, len(code))))
    arrays += [CArray(source, span[0], span) for span in source.macros if _MACRO_LIST.match(code, *span)]
    end = 0
    while (brace := code.find("{", end)) >= 0:
        end = next(_ITEMS.finditer(code, brace + 1)).end()
        arrays.append(CArray(source, brace, _unconditional(code, brace + 1, end)))
    return sorted(arrays, key=lambda array: array.span)


def _unconditional(code: str, start: int, end: int) -> Span:
    """Inside any `#if` that is around all the bytes. One around only some leaves it open what the bytes are."""
    start = next(_OPENING.finditer(code, start, end)).end()
    endifs = _ENDIFS.search(code, max(start, end - _REACH), end)
    return start, endifs.start() if endifs else end


def _blank(found: re.Match[str]) -> str:
    token = found[0]
    if token[0] == "R":  # a raw string
        return f'"{" " * (len(token) - 2)}"'
    if token[0] == '"':
        return f'"{" " * (len(token) - 2)}"' if found["closed"] else token
    try:
        return (str(ord(_unescaped(token[1:-1]))) if token[0] == "'" else "").ljust(len(token))
    except (KeyError, TypeError, ValueError):
        return token


def _unescaped(text: str) -> bytes:
    return _ESCAPE.sub(lambda found: _character(found[1]), text).encode("latin-1")


@lru_cache(4096)
def _character(escape: str) -> str:
    if escape[0] == "x":
        return chr(int(escape[1:], 16))
    return chr(int(escape, 8)) if escape[0] in "01234567" else _ESCAPED[escape]


def _integer(word: str) -> int | None:
    if not (found := _NUMBER.fullmatch(word.strip(_SPACE))):
        return None
    sign, digits = found.groups()
    return int(sign + digits, 8 if digits[0] == "0" and digits.isdigit() else 0)


@lru_cache(4096)
def _element(word: str, width: int) -> bytes:
    """Empty if it is none. A `char` may be signed."""
    value, count = _integer(word), 256**width
    return (value % count).to_bytes(width, "little") if value is not None and -count // 2 <= value < count else b""
