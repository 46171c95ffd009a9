"""Arrays of bytes in C or C++ source, as `xxd -i`, converters and people write them."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

from prover.errors import InputError, within

Span = tuple[int, int]

_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]+|[0-7]{1,3}|\r\n|.)", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv\\'\"?", "\a\b\f\n\r\t\v\\'\"?", strict=True)) | {"\n": "", "\r\n": ""}
_NOT_CODE = re.compile(
    r"""//(?:[^\\\r\n]++|\\\r\n|\\.)*+ | /\*.*?(?:\*/|\Z) | \[\[[^\[\]]*+\]\]
    | "(?:[^"\\\r\n]++|\\\r\n|\\.)*+(?P<closed>")? | '(?:[^'\\\r\n]|\\.\w{0,3})'""",
    re.DOTALL | re.VERBOSE,
)
_INITIALISER = re.compile(r"""[=\])] \s*+ (?:\{\s*+)*\{ | = \s*+ (?:\([^()]{0,80}\)\s*+)? (?=")""", re.VERBOSE)
_STRINGS, _STRING = re.compile(r'(?:[\s\\]*+" *+")++'), re.compile(r'"( *+)"')
_DECLARATOR = re.compile(r"\b(\w++)\s*+(?:\[([^\[\]]*+)\][^\[\];{}]*+|=)$")
_BRACE = re.compile(r"[{}]|\Z")
_BARE_LIST = re.compile(r"\s*0[xX]\w\w\s*,")
_NUMBER = re.compile(r"(?:\([\w\s:]+\)\s*)?([-+]?)\s*(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9][0-9]{0,19})[uUlL]*")
_CHUNK, _REACH = 1 << 20, 400


@dataclass(frozen=True)
class Source:
    """`text.encode(encoding)` gives the file back. `code` is that text, place for place, with comments,
    attributes and the insides of strings blank, and with characters as numbers."""

    text: str
    encoding: str
    code: str

    @staticmethod
    def of(raw: bytes) -> "Source":
        """PowerShell's `>` writes UTF-16. In any other file, a character is a byte."""
        encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(raw[:2], "latin-1")
        text = raw.decode(encoding, "replace")
        mark = len(text[:3]) - len(text[:3].lstrip("\ufeff\xef\xbb\xbf"))
        return Source(text, encoding, " " * mark + _NOT_CODE.sub(_blank, text[mark:]))

    def line(self, place: int) -> str:
        return f"line {self.text.count(chr(10), 0, place) + 1}"


@dataclass(frozen=True)
class CArray:
    """`span` is where its bytes stand in the source's text: between the braces, or from the first quote of its
    strings to just past the last."""

    source: Source
    name: str
    span: Span
    is_string: bool
    declared: Span | None = None

    def head(self, count: int) -> bytes:
        """Its first bytes, as far as they can be read."""
        found = bytearray()
        try:
            for chunk in islice(self._chunks(8 * count), count):
                found += chunk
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
        return [span for span in (self.declared, *(found.span(1) for found in others)) if span]

    def number(self, span: Span) -> int | None:
        return _integer(self.source.code[slice(*span)])

    def read(self) -> bytes:
        """A length that disagrees means that bytes were lost or added, and which is right is not for us to guess."""
        code = self.source.code
        with within(f"array {self.name!r}" if self.name else "the array"):
            if not self.is_string and self.span[0] and code[self.span[1] : self.span[1] + 1] != "}":
                raise InputError("it has no closing brace; the file may be cut short")
            data = b"".join(self._chunks(_CHUNK))
            for start, end in self.lengths:
                if self.number((start, end)) not in (None, len(data), len(data) + self.is_string):
                    stated = f"{self.source.line(start)} gives its length as {code[start:end]}"
                    raise InputError(f"it holds {len(data)} bytes, but {stated}; correct whichever is wrong")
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
            if stop == end and not words[-1].strip():
                words.pop()
            values = list(map(_byte, words))
            if -1 in values:
                yield bytes(values[: (bad := values.index(-1))])
                place = start + sum(len(word) + 1 for word in words[:bad]) + len(words[bad]) - len(words[bad].lstrip())
                raise InputError(
                    f"{self.source.line(place)} has {' '.join(words[bad].split())[:30]!r}, which is no byte"
                )
            yield bytes(values)
            start = stop + 1


def arrays_in(raw: bytes) -> Iterator[CArray]:
    """Everything that is initialised with a list or a string; or the whole file, if it is a list for an `#include`."""
    source, place = Source.of(raw), 0
    code = source.code
    if _BARE_LIST.match(code):
        yield CArray(source, "", (0, len(code)), False)
    while found := _INITIALISER.search(code, place):
        start, strings = found.end(), _STRINGS.match(code, found.end())
        before = _DECLARATOR.search(code, max(found.start() - _REACH, place), found.start() + 1)
        if strings:
            span = code.index('"', start), strings.end()
        else:
            span = start, next(_BRACE.finditer(code, start)).start()
        declared = before.span(2) if before and _integer(before[2] or "") is not None else None
        yield CArray(source, before[1] if before else "", span, bool(strings), declared)
        place = span[1] if strings else start


def _blank(found: re.Match[str]) -> str:
    token = found[0]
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
    if not (found := _NUMBER.fullmatch(word.strip(" \t\r\n\f\v\\"))):
        return None
    sign, digits = found.groups()
    return int(sign + digits, 8 if digits[0] == "0" and digits.isdigit() else 0)


@lru_cache(4096)
def _byte(word: str) -> int:
    """-1 if it is none. A `char` may be signed."""
    value = _integer(word)
    return value % 256 if value is not None and -128 <= value <= 255 else -1
