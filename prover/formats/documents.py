"""JSON documents, checked against typed structs."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from prover import limits
from prover.errors import InputError

T = TypeVar("T")

_DECIMAL = re.compile(r"-?[0-9]{1,80}")
_SPACE = re.compile(r"\s*")


class Decimal(int):
    """An integer that JSON holds as a decimal string, though a number is accepted too."""


def _decimal(kind: type, value: Any) -> Decimal:
    if type(value) is int or (isinstance(value, str) and _DECIMAL.fullmatch(value)):
        if int(value).bit_length() > limits.MOST_BITS:
            raise ValueError(f"a number has more than {limits.MOST_BITS} bits")
        return Decimal(value)
    raise ValueError(f"Expected an integer, got {str(value)[:40]!r}")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:40]!r} appears twice in an object")
    return table


def json_values(text: str) -> Iterator[Any]:
    """The JSON values of a text, with any white space between them."""
    decoder, place = json.JSONDecoder(object_pairs_hook=_unique), 0
    while (place := _SPACE.match(text, place).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, place = decoder.raw_decode(text, place)
        except RecursionError:
            raise InputError("the JSON is nested too deeply") from None
        except ValueError as error:
            raise InputError(f"it is not valid JSON: {error}") from None
        yield value


def converted(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, dec_hook=_decimal)
    except (msgspec.ValidationError, UnicodeError) as error:  # JSON can spell half of a character
        raise InputError(str(error)) from None


def parse_json(text: str, kind: type[T]) -> T:
    values = list(json_values(text))
    if len(values) != 1:
        raise InputError(f"expected one JSON value, but found {len(values)}")
    return converted(values[0], kind)


def plain(document: Any) -> Any:
    """Structs as lists and dicts, with each `Decimal` as a string."""
    return msgspec.to_builtins(document, enc_hook=lambda number: str(int(number)))


def canonical_json(document: Any) -> bytes:
    """Sorted keys, no spaces and no final newline."""
    return json.dumps(plain(document), sort_keys=True, separators=(",", ":")).encode()
