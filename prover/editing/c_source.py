"""Puts a model back into the C source that it came from."""

from prover.formats.c_array import CArray

_IN_A_LINE = 12


def with_contents(array: CArray, data: bytes) -> bytes:
    """The file, with other bytes in the array and its stated lengths to match."""
    text, old_length = array.source.text, len(array.read())
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = [data[start : start + _IN_A_LINE] for start in range(0, len(data), _IN_A_LINE)]
    if array.is_string:
        body = f"{newline}  ".join('"' + "".join(f"\\x{byte:02x}" for byte in line) + '"' for line in lines)
    else:
        body = (
            newline + f",{newline}".join("  " + ", ".join(f"0x{byte:02x}" for byte in line) for line in lines) + newline
        )
    pieces = {array.span: body}
    for span in array.lengths:
        if (stated := array.number(span)) is not None and len(data) != old_length:
            pieces[span] = str(stated + len(data) - old_length)
    for (start, end), piece in sorted(pieces.items(), reverse=True):
        text = text[:start] + piece + text[end:]
    return text.encode(array.source.encoding)
