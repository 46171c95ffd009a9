"""Puts a model back into the C source that it came from."""

import re
from collections.abc import Callable

from prover.formats.c_array import CArray

_IN_A_LINE = 12


def with_contents(array: CArray, data: bytes) -> bytes:
    """The file, with other bytes in the array and its stated lengths to match."""
    text, old_length = array.source.text, len(array.read())
    newline = "\r\n" if "\r\n" in text else "\n"
    if array.is_in_a_macro:
        newline = f" \\{newline}"
    lines = [data[start : start + _IN_A_LINE] for start in range(0, len(data), _IN_A_LINE)]
    if array.is_string:
        body = f"{newline}  ".join('"' + "".join(f"\\x{byte:02x}" for byte in line) + '"' for line in lines)
    else:
        form = _form(array)
        body = newline + f",{newline}".join("  " + ", ".join(map(form, line)) for line in lines) + newline
    if array.is_in_a_macro and text[array.span[1] : array.span[1] + 1] != "}":
        body = body.removesuffix(newline)  # or the macro would take in the next line
    pieces = {array.span: body}
    for span in array.lengths:
        if (stated := array.number(span)) is not None and len(data) != old_length:
            pieces[span] = str(stated + len(data) - old_length)
    for (start, end), piece in sorted(pieces.items(), reverse=True):
        text = text[:start] + piece + text[end:]
    return text.encode(array.source.encoding)


def _form(array: CArray) -> Callable[[int], str]:
    """A byte keeps the cast that the first has, as C++ narrows nothing by itself."""
    code, (start, _) = array.source.code, array.span
    first = code[start : code.index(",", start)].strip(" \t\r\n\\")
    before, after = re.split(r"[-+]?\b\d\w*", first)
    if not before and (code.find("-", *array.span) >= 0):  # its type is signed
        return lambda byte: str(byte - 256 * (byte > 127))
    return lambda byte: f"{before}0x{byte:02x}{after}"
