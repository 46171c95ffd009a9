"""Reads JSON, strict or as relaxed as flatc writes and accepts it."""

import re
from typing import Any

import pyjson5

from prover import limits
from prover.errors import InputError
from prover.formats.files import decode

_FIRST_BRACE = re.compile(r"^[ \t]*\{", re.MULTILINE)
# JSON5 has all of flatc's liberties but one: an enum's name, or inf or nan, as a bare value.
_BARE_VALUE = re.compile(
    r"""  "(?:[^"\\]++|\\.)*+"? | '(?:[^'\\]++|\\.)*+'? | //[^\n]* | /\*.*?(?:\*/|\Z)
        | (:\s*+) (?!(?:true|false|null)\b) (-?[A-Za-z_]\w*)""",
    re.VERBOSE | re.DOTALL,
)


def parse_text(data: bytes) -> Any:
    if len(data) > limits.MOST_TEXT_BYTES:
        raise InputError(
            f"the text is larger than the limit of {limits.MOST_TEXT_BYTES >> 20} MiB; use the binary form"
        )
    text = _without_title(re.sub("\r\n?", "\n", decode(data)))
    text = _BARE_VALUE.sub(lambda found: f'{found[1]}"{found[2]}"' if found[2] else found[0], text)
    try:
        return _without_nulls(pyjson5.decode(text, limits.MOST_NESTING))
    except pyjson5.Json5NestingTooDeep:
        raise InputError(f"the JSON is nested more than {limits.MOST_NESTING} deep") from None
    except pyjson5.Json5Exception as error:
        complaint = re.sub(r"near (\d+)", lambda at: f"near line {_line(text, int(at[1]))}", error.message or "")
        raise InputError(f"it is not valid JSON: {complaint}") from None


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, max(position - 1, 0)) + 1


def _without_title(text: str) -> str:
    """Blanks the lines above the first that opens a brace, so that line numbers stay."""
    brace = _FIRST_BRACE.search(text)
    if brace is None or text.lstrip().startswith(("/*", "[")):
        return text
    return "\n" * text.count("\n", 0, brace.start()) + text[brace.start() :]


def _without_nulls(tree: Any) -> Any:
    """To flatc, a null field is one that was left out."""
    if isinstance(tree, dict):
        return {key: _without_nulls(value) for key, value in tree.items() if value is not None}
    if isinstance(tree, list) and tree and isinstance(tree[0], dict):
        return [_without_nulls(item) for item in tree]
    return tree
