"""The models in C source. What seems to be one, but cannot be read, is an error: a gate must not pass over it."""

import re
from collections import Counter
from collections.abc import Iterator

from prover.errors import InputError
from prover.formats.c_array import CArray, SourceText, arrays_in
from prover.formats.signatures import (
    HEAD_BYTES,
    is_named_as_a_model,
    starts_a_flatbuffer,
    starts_a_model,
    unread,
    unread_format,
)

_SHORTEST_ARRAY = 100  # characters; a shorter one is only a signature that some code compares with
_SHORTEST_UNSIGNED = 256  # bytes of an array that only its name marks as a model

# What a generator defines when it turns a network into code of its own.
_COMPILED = {
    "ST Edge AI": re.compile(r"ai_u(?:8|64)\s+s_\w+_weights(?:_array_u64)?\s*\[[^\[\]]*\]\s*="),
    "Edge Impulse EON": re.compile(r"TensorInfo_t\s+tensorData\s*\[\s*\]\s*="),
}
_MODEL_NAME = re.compile(r"(?:tflite|onnx|tosa)(?:_(?:gz|xz|enc|encrypted))?$|model(?:_?data)?$", re.IGNORECASE)
_INCLUSION = re.compile(r"""(?:\#[ \t]*(?:embed|include)|\.incbin|INCBIN\w*\s*\([^()"]*,)\s*\\?["<]([^"<>\\\r\n]+)""")
_ENCODED = re.compile(
    rb"\0TFL3|(?i:^.{0,16}00 ?54 ?46 ?4c ?33)|(?s:^.{0,80})AAAFRGTD"
)  # behind a header, in hex, in base64


def _spelt(*values: int) -> str:
    """A pattern for those numbers in a list, in any base and within any casts, macros or braces."""
    numbers = (rf"\b(?:0x0*{n:x}|0b0*{n:b}|0+{n:o}|{n})[ul]*\b" for n in values)
    return r"[^,;]{0,200}+,[^,;]{0,200}?".join(numbers)


# TFLite's and TOSA's signatures, as bytes and as words of either order, with more of a list behind them.
_SIGNATURES = [
    _spelt(0, *b"TFL3"),
    _spelt(0, *b"TOSA"),
    _spelt(0x4654, 0x334C),
    _spelt(0x5446, 0x4C33),
    _spelt(0x334C4654),
    _spelt(0x54464C33),
    r"\b0x(?:334c4654\w{8}|\w{7,8}54464c33)",
]
_LISTED_SIGNATURE = re.compile(rf'(?=\d)(?:{"|".join(_SIGNATURES)})(?:[^,;="]{{0,200}}+,){{24}}', re.IGNORECASE)


def embedded_models(raw: bytes) -> dict[str, CArray]:
    """By name. A name that comes again, as in the branches of an `#if`, gets a number."""
    source = SourceText.of(raw)
    for format, mark in _COMPILED.items():
        if mark.search(source.code):
            raise unread(format)
    arrays = [array for array in arrays_in(source) if array.span[1] - array.span[0] >= _SHORTEST_ARRAY]
    models = [array for array in arrays if _is_model(array)]
    for place, what in _unreadable(source, arrays, models):
        raise InputError(f"{source.line(place)} seems to hold a model, but {what}; give the model's own file")
    named, counts = {}, Counter[str]()
    for array in models:
        counts[name := array.name or "array"] += 1
        named[name if counts[name] == 1 else f"{name}-{counts[name]}"] = array
    return named


def embedded_model(data: bytes, name: str = "") -> CArray | None:
    """The array that holds the model, if the file is C source with one."""
    found = {} if _is_no_source(data) else embedded_models(data)
    names = ", ".join(map(repr, found))
    if name and name not in found:
        raise InputError(f"it has no model in an array {name!r}" + f", only in {names}" * bool(found))
    if not name and len(found) > 1:
        raise InputError(f"it holds {len(found)} models, in the arrays {names}; name one, as FILE:{next(iter(found))}")
    array = found[name] if name else next(iter(found.values()), None)
    if array:
        expect_known_array(array)
    return array


def _is_no_source(data: bytes) -> bool:
    """It is a model itself, perhaps as TOSA's JSON. A list for an `#include` may have its braces."""
    return starts_a_model(data) or bool(re.match(rb"\s*(?:\x08|\{\s*[^\s\d])", data[:64]))


def expect_known_array(array: CArray) -> None:
    if format := unread_format(array.head(HEAD_BYTES)):
        raise unread(format)


def included_models(raw: bytes) -> list[str]:
    """The files of models that the compiler or the assembler is to take in."""
    if _is_no_source(raw) or not re.search(rb"embed|include|incbin", raw.replace(b"\0", b""), re.IGNORECASE):
        return []
    source = SourceText.of(raw)
    arrays = (array for array in arrays_in(source) if source.code.find("#", *array.span) >= 0)
    spans = [array.span for array in arrays if _MODEL_NAME.search(array.name)]
    return [
        found[1]
        for found in _INCLUSION.finditer(source.text)
        if source.code[found.start()] != " " or found[0].startswith(".")  # which stands in a string
        if is_named_as_a_model(found[1]) or any(start <= found.start() < end for start, end in spans)
    ]


def _is_model(array: CArray) -> bool:
    """Tables of other numbers abound, and some start as ONNX does. A model is not one row of many, nor of words."""
    head = array.head(HEAD_BYTES)
    if starts_a_flatbuffer(head) or unread_format(head):
        return True
    return starts_a_model(head) and array.width == 1 and not array.is_later_row


def _unreadable(source: SourceText, arrays: list[CArray], models: list[CArray]) -> Iterator[tuple[int, str]]:
    edges = [0, *(edge for array in models for edge in array.span), len(source.code)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if found := _LISTED_SIGNATURE.search(source.code, start, end):
            yield found.start(), "not as one plain list of its bytes"
    for array in (array for array in arrays if array not in models):
        head = array.head(_SHORTEST_UNSIGNED)
        if array.is_string and _ENCODED.search(head):
            yield array.span[0], "not as one plain string of its bytes"
        is_bytes = not array.is_string and array.width == 1 and len(head) == _SHORTEST_UNSIGNED
        if is_bytes and _MODEL_NAME.search(array.name):
            yield array.span[0], f"{array.name!r} does not start as one: it may be compressed, encrypted or damaged"
