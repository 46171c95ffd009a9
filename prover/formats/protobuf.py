"""Cuts fields out of a protobuf message unparsed, so that an ONNX file's weights are neither copied nor searched."""

from collections.abc import Iterator

GRAPH, INITIALISER = 7, 5  # field numbers in an ONNX model and in its graph
_RAW_DATA = 9  # and in a tensor
_WORTH_A_VIEW = 4096


class Corrupt(Exception):
    """The bytes are no protobuf message."""


def cut(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """A message without one length-delimited field, and that field's payloads."""
    kept, payloads, done = [], [], 0
    for key, start, payload, end in _fields(message):
        if key == number << 3 | 2:
            kept.append(message[done:start])
            payloads.append(message[payload:end])
            done = end
    return b"".join([*kept, message[done:]]), payloads


def cut_raw_data(tensor: memoryview) -> tuple[bytes, memoryview | None]:
    """A small tensor stays whole."""
    rest, raw = cut(tensor, _RAW_DATA) if len(tensor) > _WORTH_A_VIEW else (bytes(tensor), [])
    return rest, raw[-1] if raw else None


def without_weights(model: bytes) -> bytes:
    """All that an ONNX file says in words, for searching. Of a corrupt file, that is every byte."""
    try:
        rest, graphs = cut(memoryview(model), GRAPH)
        pieces = [rest]
        for graph in graphs:
            rest, tensors = cut(graph, INITIALISER)
            pieces += [rest, *(cut_raw_data(tensor)[0] for tensor in tensors)]
    except Corrupt:
        return model
    return b"".join(pieces)


def varint(message: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for place, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise Corrupt


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's key, and where the field starts, its payload starts, and both end."""
    start = 0
    while start < len(message):
        key, payload = varint(message, start)
        if key & 7 == 0:
            end = varint(message, payload)[1]
        elif key & 7 == 2:
            length, payload = varint(message, payload)
            end = payload + length
        else:
            end = payload + {1: 8, 5: 4}.get(key & 7, len(message))
        if end > len(message) or key < 8:
            raise Corrupt
        yield key, start, payload, end
        start = end
